//! Random objective perturbation, for problems with many concave terms, whose minima lie at vertices.
//!
//! The relaxation replaces each concave term by its secant. Noise on the secant slopes moves the relaxation's
//! minimizer to a different vertex each time, and a local refinement starts from there.

use baresim_core::{Phase, Result};
use baresim_model::model::BranchingVariable;
use baresim_optimize::local;
use baresim_optimize::local::LocalSolveOptions;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::refinement::LocalRefiner;
use crate::solve::context::{HostRng, Stage};
use crate::solve::feasibility::Candidate;
use crate::solve::heuristic::PrimalHeuristic;
use crate::solve::settings::StoppingRule;
use crate::solve::state::SearchState;

/// The noise level is log-uniform between these fractions of the range of a term's derivative.
const MIN_NOISE: f64 = 0.003;
const MAX_NOISE: f64 = 0.3;

/// The number of perturbations that are solved in parallel.
const BATCH_SIZE: usize = 16;

/// Each round refines the minimizers of `BATCH_SIZE` perturbed relaxations.
pub(super) struct ObjectivePerturbation<'a> {
    refiner: &'a LocalRefiner<'a>,
    slope_ranges: Vec<f64>,
}

impl<'a> ObjectivePerturbation<'a> {
    /// Returns `None` if the objective has no concave terms.
    pub(super) fn new(refiner: &'a LocalRefiner<'a>) -> Option<Self> {
        let slope_ranges = compute_slope_ranges(refiner);
        slope_ranges.iter().any(|&range| range != 0.0).then_some(Self { refiner, slope_ranges })
    }
}

impl PrimalHeuristic for ObjectivePerturbation<'_> {
    fn phase(&self) -> Phase {
        Phase::ObjectivePerturbation
    }

    fn stopping_rule(&self, _: &SearchState) -> StoppingRule {
        self.refiner.context.settings.objective_perturbation
    }

    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>> {
        let context = self.refiner.context;
        let best_point = state.best_candidate().map_or(&context.scaling.center, |best| &best.point);
        Ok(context.run_local_searches(&[(); BATCH_SIZE], |index, ()| {
            let rng = context.create_rng(Stage::ObjectivePerturbation, round_index * BATCH_SIZE + index);
            sample_vertex(self.refiner, best_point, &self.slope_ranges, rng)
        }))
    }
}

/// Returns, for each branching variable, the range of the objective's partial derivative over its interval.
fn compute_slope_ranges(refiner: &LocalRefiner) -> Vec<f64> {
    let (model, branching) = (&refiner.context.model, &refiner.branching);
    let secant_errors =
        branching.compute_envelope_gaps(&model.evaluate_variables(&refiner.context.scaling.center));
    // The derivative of a parabola with secant error e on an interval of width w has the range 8e/w.
    let range = |variable_index: usize| match branching.variables[variable_index] {
        BranchingVariable::Spatial(_) => {
            Some(8.0 * secant_errors[variable_index] / branching.root_domain[variable_index].width())
                .filter(|range| range.is_finite())
        }
        BranchingVariable::Disjunction { .. } => None,
    };
    (0..secant_errors.len()).map(|variable_index| range(variable_index).unwrap_or(0.0)).collect()
}

fn sample_vertex(refiner: &LocalRefiner, best_point: &[f64], ranges: &[f64], mut rng: HostRng) -> Candidate {
    let (context, branching) = (refiner.context, &refiner.branching);
    let noise = MIN_NOISE * (MAX_NOISE / MIN_NOISE).powf(rng.random());
    let perturbations: Vec<f64> =
        ranges.iter().map(|range| noise * range * rng.sample::<f64, _>(StandardNormal)).collect();
    let node_domain =
        [&refiner.round_to_assignment(best_point), &branching.root_domain[branching.disjunction_count..]]
            .concat();
    let Some(relaxation) = branching.build_perturbed_relaxation(
        &node_domain,
        &context.model.evaluate_variables(best_point),
        &perturbations,
    ) else {
        // Without a relaxation every round is the same, so this one spends the whole budget.
        let work = context.settings.objective_perturbation.max_work;
        return Candidate { work, ..context.evaluate_point(context.scaling.center.clone()) };
    };
    let local_solution = local::solve_model(
        context.execution,
        &relaxation,
        &LocalSolveOptions::new(best_point, &context.scaling.scales),
    );
    let candidate = refiner.refine_point(&local_solution.point);
    Candidate { work: candidate.work + local_solution.work_units, ..candidate }
}
