//! The phases that a progress report names.

use std::fmt;

/// What a call is doing. It displays as a few words, for a progress bar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// One solve of a convex model.
    ConvexSolve,
    /// A search over the few scalars whose values make the problem convex.
    ParametricSearch,
    /// Branch and bound.
    BranchAndBound,
    /// Local refinement of a point.
    Refinement,
    /// Simulated annealing over the discrete variables.
    Annealing,
    /// Local refinement of the minimizers of randomly perturbed relaxations.
    ObjectivePerturbation,
    /// The multistart cross-entropy method, with its local searches.
    CrossEntropy,
    /// CMA-ES with restarts.
    EvolutionStrategy,
    /// The search for the likely parts of an event.
    Pilot,
    /// The draws that estimate a probability.
    ImportanceSampling,
    /// The multistart search of a fit.
    FitMultistart,
    /// The final refinement of a fit.
    FitRefinement,
    /// The training of a network.
    NetworkTraining,
    /// The standard errors of a fit.
    StandardErrors,
    /// The estimate of the divergence between two samples.
    SampleComparison,
    /// The comparison of a device's results with the CPU's.
    BackendComparison,
    /// The evaluation of a model before pruning.
    ModelEvaluation,
    /// The removal of a model's weights.
    Pruning,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::ConvexSolve => "convex solve",
            Self::ParametricSearch => "parametric search",
            Self::BranchAndBound => "branch and bound",
            Self::Refinement => "local refinement",
            Self::Annealing => "simulated annealing",
            Self::ObjectivePerturbation => "objective perturbation",
            Self::CrossEntropy => "cross-entropy search",
            Self::EvolutionStrategy => "CMA-ES",
            Self::Pilot => "pilot sampling",
            Self::ImportanceSampling => "importance sampling",
            Self::FitMultistart => "multistart search",
            Self::FitRefinement => "refining the fit",
            Self::NetworkTraining => "training the network",
            Self::StandardErrors => "computing the standard errors",
            Self::SampleComparison => "comparing the samples",
            Self::BackendComparison => "comparing the backends",
            Self::ModelEvaluation => "evaluating the model",
            Self::Pruning => "pruning weights",
        })
    }
}
