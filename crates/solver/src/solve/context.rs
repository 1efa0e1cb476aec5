//! The state that all stages of one solve share: problem, model, variable scaling and feasibility checker.

use std::convert::Infallible;
use std::sync::OnceLock;

pub(super) use baresim_core::random::HostRng;
use baresim_engine::ExecutionContext;
use baresim_model::expr::Op;
use baresim_model::problem::{Domain, Problem};
use baresim_optimize::local::{LocalSolution, TerminationStatus};
use rayon::prelude::*;

use super::evaluation_budget::{EvaluationBudget, Purpose};
use super::feasibility::{Candidate, FeasibilityChecker};
use super::lazy_model::{LazyModel, LazyScaling};
use super::projection::project_onto_rows;
use super::settings::SearchSettings;

/// A point whose sum is within this tolerance of 1 is not normalized, because the division would move entries
/// off their bounds.
const SUM_TOLERANCE: f64 = 1e-11;

/// An entry below this fraction of its variable's scale may be a zero with rounding error.
const ZERO_TOLERANCE: f64 = 1e-11;

/// The result of a local solve is projected onto the constraints if its violation is at most this. A longer
/// step could leave the minimum.
const MAX_PROJECTED_VIOLATION: f64 = 1e-8;

/// The stages that sample on the host. Each has independent random streams.
#[derive(Clone, Copy)]
pub(super) enum Stage {
    Annealing,
    ObjectivePerturbation,
    CrossEntropy,
    LocalSearch,
    PenaltyScaling,
    Confirmation,
    NeighborhoodSearch,
}

/// The shared state of one solve.
pub(super) struct SolveContext<'a> {
    pub(super) execution: &'a ExecutionContext<'a>,
    pub(super) problem: &'a Problem,
    pub(super) model: LazyModel<'a>,
    pub(super) scaling: LazyScaling<'a>,
    pub(super) settings: SearchSettings,
    /// Whether the problem has a closure or a batch function.
    pub(super) has_calls: bool,
    pub(super) evaluations: EvaluationBudget,
    /// Initialized lazily: it may copy the data, so it is built after the first local solve has freed its own
    /// copy.
    checker: OnceLock<FeasibilityChecker>,
}

impl<'a> SolveContext<'a> {
    pub(super) fn new(execution: &'a ExecutionContext<'a>, problem: &'a Problem) -> Self {
        let model = LazyModel::new(problem);
        let is_opaque = |node| matches!(problem.graph.op(node), Op::Call(..));
        let has_calls = problem.find_used_nodes().into_iter().any(is_opaque);
        Self {
            execution,
            problem,
            scaling: LazyScaling::new(model.clone()),
            settings: SearchSettings::new(execution, has_calls),
            has_calls,
            evaluations: EvaluationBudget::new(execution.max_evaluations()),
            model,
            checker: OnceLock::new(),
        }
    }

    pub(super) fn variable_count(&self) -> usize {
        self.problem.size()
    }

    pub(super) fn checker(&self) -> &FeasibilityChecker {
        self.checker.get_or_init(|| FeasibilityChecker::new(self.problem))
    }

    /// Whether the search must terminate: the execution was stopped, or `max_evaluations` is reached.
    pub(super) fn is_stopped(&self) -> bool {
        self.execution.is_stopped() || self.evaluations.is_exhausted()
    }

    /// Counts one evaluation of the caller's functions, if there are any. Returns whether it is allowed.
    pub(super) fn reserve_evaluation(&self, purpose: Purpose) -> bool {
        !self.has_calls || self.evaluations.reserve(1, purpose) == 1
    }

    /// Multiplies `base_budget` by the `effort` option, rounding up.
    pub(super) fn scale_budget(&self, base_budget: usize) -> usize {
        (base_budget as f64 * self.execution.effort()).ceil() as usize
    }

    pub(super) fn create_rng(&self, stage: Stage, stream: usize) -> HostRng {
        baresim_core::random::create_rng(self.execution.seed(), (stage as u64) << 56 ^ stream as u64)
    }

    /// Runs `search` on each of `tasks` in parallel and returns the results in task order. Searches that
    /// call the caller's functions run in sequence, because they share the evaluation budget.
    pub(super) fn run_local_searches<T: Sync>(
        &self,
        tasks: &[T],
        search: impl Fn(usize, &T) -> Candidate + Sync,
    ) -> Vec<Candidate> {
        let search = |&index: &usize| search(index, &tasks[index]);
        if self.has_calls {
            return (0..tasks.len()).map(|index| search(&index)).collect();
        }
        let Ok(candidates) = self.execution.distribute_tasks(tasks.len(), |indices| {
            Ok::<_, Infallible>(indices.par_iter().with_max_len(1).map(search).collect())
        });
        candidates
    }

    /// Maps `point` into the domain: clamps negative entries and, on the simplex, normalizes the sum.
    pub(super) fn project_to_domain(&self, point: &mut [f64]) {
        if self.problem.domain != Domain::Reals {
            point.iter_mut().filter(|x| **x <= 0.0).for_each(|x| *x = 0.0);
        }
        let sum: f64 = point.iter().sum();
        if self.problem.domain == Domain::Simplex && (sum - 1.0).abs() > SUM_TOLERANCE {
            point.iter_mut().for_each(|x| *x /= sum);
        }
    }

    /// Maps `point` into the domain and evaluates it. Near-zero entries are snapped to 0 if that makes it
    /// feasible.
    pub(super) fn evaluate_point(&self, mut point: Vec<f64>) -> Candidate {
        point.truncate(self.variable_count());
        self.project_to_domain(&mut point);
        if !self.reserve_evaluation(Purpose::Check) {
            return Candidate::new(point, f64::INFINITY, f64::INFINITY);
        }
        let get_center = || self.scaling.center.as_slice();
        let candidate = self.checker().evaluate_point(point, get_center);
        let is_near_zero = |(x, scale): (&f64, &f64)| *x != 0.0 && x.abs() < ZERO_TOLERANCE * scale;
        let entries = || candidate.point.iter().zip(&self.scaling.scales);
        if candidate.is_feasible() || !entries().any(is_near_zero) || !self.reserve_evaluation(Purpose::Check)
        {
            return candidate;
        }
        let snapped = self.checker().evaluate_point(
            entries().map(|entry| if is_near_zero(entry) { 0.0 } else { *entry.0 }).collect(),
            get_center,
        );
        if snapped.is_feasible() { snapped } else { candidate }
    }

    /// Evaluates the result of a local solve on the original problem.
    pub(super) fn evaluate_local_solution(&self, local_solution: LocalSolution) -> Candidate {
        let is_converged = local_solution.status == TerminationStatus::Converged;
        let mut candidate = self.evaluate_point(local_solution.point.clone());
        if is_converged && !candidate.is_feasible() && candidate.violation <= MAX_PROJECTED_VIOLATION {
            let mut point = local_solution.point;
            point.resize(self.model.variable_count(), 0.0);
            let projection = project_onto_rows(&self.model, point, &self.scaling.scales);
            candidate = projection
                .map(|point| self.evaluate_point(point))
                .filter(Candidate::is_feasible)
                .unwrap_or(candidate);
        }
        Candidate {
            model_value: if is_converged { local_solution.value } else { f64::INFINITY },
            is_converged,
            is_unbounded: candidate.is_unbounded
                || local_solution.status == TerminationStatus::Unbounded && candidate.is_feasible(),
            has_range_error: candidate.has_range_error
                && local_solution.status != TerminationStatus::Unbounded,
            multipliers: is_converged.then_some(local_solution.multipliers),
            work: local_solution.work_units + self.model.nonzero_count() / 4,
            ..candidate
        }
    }
}
