//! The result of a solve and its diagnostics.

use std::ops::Range;

use baresim_core::{Progress, Status};
use baresim_engine::{Backend, ExecutionContext};

use super::conflict::Conflict;
use super::statistics::PhaseStatistics;
use crate::estimate::Estimate;

/// A shadow price: the derivative of the optimal value with respect to the right-hand side of a constraint.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Multiplier {
    /// For a scalar comparison.
    Scalar(f64),
    /// For a vector comparison, one per entry.
    Vector(Vec<f64>),
}

/// The state of one constraint at the returned point.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct ConditionReport {
    /// The source text of the constraint.
    pub text: String,
    /// The smallest slack over its entries, in the constraint's units; negative if violated. If no feasible
    /// point was found, it is evaluated at the least infeasible point.
    pub slack: f64,
    /// Whether the constraint is active.
    pub binds: bool,
    /// Whether the constraint belongs to the infeasible subset.
    pub clashes: bool,
    /// The derivative of the optimal value with respect to the right-hand side, if it exists.
    pub multiplier: Option<Multiplier>,
}

/// A local minimum other than the best.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Alternative {
    /// The objective value at `minimizer`, with the sign of the original problem.
    pub value: f64,
    /// The local minimizer.
    pub minimizer: Vec<f64>,
}

/// The result of a solve and its diagnostics.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Solution {
    pub(super) status: Status,
    pub(super) best: Option<Alternative>,
    pub(super) proved: bool,
    pub(super) bound: Option<f64>,
    pub(super) gap: Option<f64>,
    pub(super) violation: Option<f64>,
    pub(super) conditions: Vec<ConditionReport>,
    pub(super) conflict: Option<Conflict>,
    /// The name of each variable, and its part of the minimizer.
    pub(super) variable_ranges: Vec<(String, Range<usize>)>,
    pub(super) lets: Vec<(String, f64)>,
    pub(super) let_arrays: Vec<(String, Vec<f64>)>,
    pub(super) alternatives: Vec<Alternative>,
    pub(crate) estimate: Option<Estimate>,
    pub(crate) sampling_error: Option<f64>,
    pub(super) notices: Vec<String>,
    #[serde(skip)]
    pub(super) history: Vec<Progress>,
    pub(super) statistics: Vec<PhaseStatistics>,
    pub(super) replicates: u64,
    pub(super) evaluations: u64,
    pub(super) seed: u64,
    pub(super) backend: Backend,
    pub(super) seconds: f64,
}

impl Solution {
    /// The termination status.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The original objective at the best feasible point.
    pub fn value(&self) -> Option<f64> {
        self.best.as_ref().map(|best| best.value)
    }

    /// The best feasible point that was found.
    pub fn minimizer(&self) -> Option<&[f64]> {
        self.best.as_ref().map(|best| best.minimizer.as_slice())
    }

    /// Whether [`gap`](Self::gap) is at most `Options::gap`, or a checked certificate shows that the problem is
    /// infeasible.
    pub fn proved(&self) -> bool {
        self.proved
    }

    /// A checked bound on the optimum: a lower bound for a minimization, and an upper bound for a
    /// maximization. An unconverged or interrupted solve may have one too.
    pub fn bound(&self) -> Option<f64> {
        self.bound
    }

    /// |value − bound| / max(|value|, |bound|). It is 0 where the two differ only by the rounding of the
    /// objective's terms.
    pub fn gap(&self) -> Option<f64> {
        self.gap
    }

    /// The largest relative constraint violation, at the minimizer or the least infeasible point.
    pub fn violation(&self) -> Option<f64> {
        self.violation
    }

    /// One report per constraint, in input order. A constraint that `[variables]` implies follows if it clashes.
    pub fn conditions(&self) -> &[ConditionReport] {
        &self.conditions
    }

    /// The value of each named scalar at the minimizer.
    pub fn lets(&self) -> &[(String, f64)] {
        &self.lets
    }

    /// The entries of each named vector or matrix at the minimizer, row by row, if it has at most 10,000.
    pub fn let_arrays(&self) -> &[(String, Vec<f64>)] {
        &self.let_arrays
    }

    /// The name and the entries of each variable at the minimizer. A matrix is stored row by row.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &[f64])> {
        self.variable_ranges
            .iter()
            .filter_map(|(name, range)| Some((name.as_str(), &self.minimizer()?[range.clone()])))
    }

    /// The entries of the variable `name` at the minimizer.
    pub fn variable(&self, name: &str) -> Option<&[f64]> {
        self.variables().find(|&(candidate, _)| candidate == name).map(|(_, entries)| entries)
    }

    /// Why the problem is infeasible, if a subset of its constraints has been proved to be.
    pub fn conflict(&self) -> Option<&Conflict> {
        self.conflict.as_ref()
    }

    /// The other local minima that were found, best first.
    pub fn alternatives(&self) -> &[Alternative] {
        &self.alternatives
    }

    /// The minimum estimated from the hit probability: an independent check of this local minimum. `None` if
    /// the effective sample size is too small.
    pub fn estimate(&self) -> Option<&Estimate> {
        self.estimate.as_ref()
    }

    /// The standard error of the value that comes from the problem's `observations`.
    pub fn sampling_error(&self) -> Option<f64> {
        self.sampling_error
    }

    /// Warnings for the caller, such as a fallback to the CPU after device loss.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Adds the time, the replicates and the warnings of a stage that ran after the report was built.
    pub(crate) fn update_totals(&mut self, execution: &ExecutionContext) {
        self.notices = execution.notices();
        self.replicates = execution.replicate_count();
        self.seconds = execution.elapsed_seconds();
    }

    /// Whether the search was interrupted or did not converge.
    pub(crate) fn is_unfinished(&self) -> bool {
        matches!(self.status, Status::Interrupted | Status::NotConverged)
    }

    /// The best value after each stage of the search.
    pub fn history(&self) -> &[Progress] {
        &self.history
    }

    /// The cost and the gain of each phase of the search, in order of first use.
    pub fn statistics(&self) -> &[PhaseStatistics] {
        &self.statistics
    }

    /// The number of random vectors that were sampled.
    pub fn replicates(&self) -> u64 {
        self.replicates
    }

    /// The number of points at which the problem's closures and batch functions were evaluated. No function
    /// got more.
    pub fn evaluations(&self) -> u64 {
        self.evaluations
    }

    /// The seed of the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// [`Backend::Gpu`] if a device executed any sampling pass, and otherwise [`Backend::Cpu`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The elapsed time in seconds, excluding loading the problem.
    pub fn seconds(&self) -> f64 {
        self.seconds
    }
}
