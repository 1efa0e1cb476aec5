//! The state of a search: the candidates and the checked bound that its stages have offered. The gap, the
//! proof and the reason for termination are derived from these alone.

use std::sync::OnceLock;

use baresim_core::{Phase, Progress, Status, StopReason};
use baresim_optimize::certificate::CheckedBound;

use super::context::SolveContext;
use super::feasibility::Candidate;
use super::solution_pool::SolutionPool;
use super::statistics::{self, PhaseStatistics};

/// The relative error of each operation, in the estimate of the objective's rounding error.
const UNIT_ROUNDOFF: f64 = 4.0 * f64::EPSILON;

/// The same for the test that the objective is 0, as in an exact fit. There the value consists of nothing
/// but the solver's rounding errors, which conditioning amplifies.
const ZERO_TEST_ROUNDOFF: f64 = 256.0 * f64::EPSILON;

/// Nodes are pruned at this fraction of the gap tolerance, so that the final bound passes the test of the
/// gap despite rounding.
const CUTOFF_FRACTION: f64 = 0.5;

/// Why a search terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Termination {
    /// The gap is closed.
    ProvedOptimal,
    /// The bound is +∞.
    ProvedInfeasible,
    Unbounded,
    /// A search without derivatives followed feasible points beyond the divergence threshold, or the objective overflowed.
    /// Neither proves anything.
    Diverged,
    /// The heuristics have terminated, and the incumbent is a local minimum.
    LocallyOptimal,
    /// The heuristics have terminated without a feasible point.
    NoFeasiblePoint,
    /// The work budget or `max_evaluations` was exhausted before a local search converged to the incumbent.
    WorkLimit,
    Stopped(StopReason),
}

impl Termination {
    pub(super) fn is_proved(self) -> bool {
        matches!(self, Self::ProvedOptimal | Self::ProvedInfeasible)
    }

    pub(super) fn to_status(self) -> Status {
        match self {
            Self::ProvedOptimal | Self::LocallyOptimal => Status::Solved,
            Self::ProvedInfeasible | Self::NoFeasiblePoint => Status::Infeasible,
            Self::Unbounded => Status::Unbounded,
            Self::Stopped(StopReason::Cancelled) => Status::Interrupted,
            Self::Diverged | Self::WorkLimit | Self::Stopped(_) => Status::NotConverged,
        }
    }
}

/// What the stages of one solve have found so far.
pub(super) struct SearchState<'a> {
    context: &'a SolveContext<'a>,
    pub(super) pool: SolutionPool<'a>,
    /// The greatest checked lower bound on the minimized objective.
    lower_bound: f64,
    /// The rounding error of `lower_bound`.
    bound_error: f64,
    /// The rounding error of the incumbent's value, computed on demand.
    rounding_error: OnceLock<f64>,
    /// Whether the heuristics terminated by their own rules.
    has_finished_heuristics: bool,
    pub(super) history: Vec<Progress>,
    pub(super) statistics: Vec<PhaseStatistics>,
}

impl<'a> SearchState<'a> {
    pub(super) fn new(context: &'a SolveContext<'a>) -> Self {
        Self {
            context,
            pool: SolutionPool::new(context),
            lower_bound: f64::NEG_INFINITY,
            bound_error: 0.0,
            rounding_error: OnceLock::new(),
            has_finished_heuristics: false,
            history: Vec::new(),
            statistics: Vec::new(),
        }
    }

    /// The best feasible point.
    pub(super) fn incumbent(&self) -> Option<&Candidate> {
        self.pool.minima.first()
    }

    /// The incumbent, or the least infeasible point if there is none.
    pub(super) fn best_candidate(&self) -> Option<&Candidate> {
        self.incumbent().or(self.pool.least_infeasible.as_ref())
    }

    /// Adds `candidates` to the pool and reports progress. Returns whether the incumbent improved.
    pub(super) fn offer_candidates(
        &mut self,
        phase: Phase,
        candidates: impl IntoIterator<Item = Candidate>,
    ) -> bool {
        let execution = self.context.execution;
        let previous_value = self.incumbent().map(|incumbent| incumbent.value);
        let (mut candidate_count, mut has_improved) = (0, false);
        for candidate in candidates {
            candidate_count += 1;
            has_improved |= self.pool.add_candidate(candidate);
        }
        let value = self.incumbent().map(|incumbent| incumbent.value);
        if value != previous_value {
            self.rounding_error.take();
        }
        statistics::record_batch(
            &mut self.statistics,
            phase,
            candidate_count,
            has_improved,
            execution.elapsed_seconds(),
        );
        let best = value.map(|value| self.context.problem.restore_sense(value));
        let mut progress = execution.make_progress(phase, best);
        progress.bound = self.get_lower_bound().map(|bound| self.context.problem.restore_sense(bound));
        progress.gap = self.compute_gap();
        execution.send_progress(&progress);
        if self.history.last().is_none_or(|last_entry| {
            has_improved || last_entry.phase != phase || last_entry.replicates < execution.replicate_count()
        }) {
            self.history.push(progress);
        }
        has_improved
    }

    /// Records a checked lower bound on the minimized objective. +∞ proves that the problem is infeasible.
    pub(super) fn offer_bound(&mut self, bound: CheckedBound) {
        if bound.value() > self.lower_bound {
            (self.lower_bound, self.bound_error) = (bound.value(), bound.rounding_error());
        }
    }

    /// The lower bound to report, at most the incumbent's value. Returns `None` if there is no finite one, or
    /// if it exceeds that value by more than the gap tolerance, since the two then contradict each other.
    pub(super) fn get_lower_bound(&self) -> Option<f64> {
        let bound = Some(self.lower_bound).filter(|bound| bound.is_finite())?;
        let Some(incumbent) = self.incumbent() else { return Some(bound) };
        (bound <= incumbent.value || self.is_gap_closed()).then(|| bound.min(incumbent.value))
    }

    /// The relative gap between the incumbent's value and [`Self::get_lower_bound`].
    pub(super) fn compute_gap(&self) -> Option<f64> {
        self.compute_gap_to(self.get_lower_bound()?)
    }

    /// The value of the minimized objective at or above which a region of the search space is pruned.
    pub(super) fn compute_cutoff(&self) -> f64 {
        self.incumbent().map_or(f64::INFINITY, |incumbent| {
            let tolerance = self.context.settings.gap_tolerance * incumbent.value.abs();
            incumbent.value - CUTOFF_FRACTION * tolerance.max(self.get_rounding_error(incumbent))
        })
    }

    /// Whether the search must terminate: the result is proved or the execution was stopped.
    pub(super) fn should_stop(&self) -> bool {
        self.find_conclusion().is_some() || self.context.is_stopped()
    }

    /// Records that the heuristics have terminated, unless a stop interrupted them. A time limit that is reached
    /// later only ends the improvement of the bound, and does not change the status.
    pub(super) fn finish_heuristics(&mut self) {
        self.has_finished_heuristics |= !self.context.execution.is_stopped();
    }

    /// Why the search terminates, if no stage continues it.
    pub(super) fn get_termination(&self) -> Termination {
        let is_premature =
            |&reason: &StopReason| reason == StopReason::Cancelled || !self.has_finished_heuristics;
        let stop = self.context.execution.stop_reason().filter(is_premature).map(Termination::Stopped);
        self.find_conclusion().or(stop).unwrap_or(match self.incumbent() {
            Some(incumbent) if incumbent.is_converged => Termination::LocallyOptimal,
            Some(_) => Termination::WorkLimit,
            None if self.context.evaluations.is_exhausted() => Termination::WorkLimit,
            None => Termination::NoFeasiblePoint,
        })
    }

    fn find_conclusion(&self) -> Option<Termination> {
        match self.incumbent() {
            Some(incumbent) if incumbent.is_unbounded => {
                let is_checked = !incumbent.has_range_error
                    && (self.context.settings.uses_derivatives || incumbent.value == f64::NEG_INFINITY);
                Some(if is_checked { Termination::Unbounded } else { Termination::Diverged })
            }
            Some(_) => self.is_gap_closed().then_some(Termination::ProvedOptimal),
            None => (self.lower_bound == f64::INFINITY).then_some(Termination::ProvedInfeasible),
        }
    }

    fn is_gap_closed(&self) -> bool {
        self.compute_gap_to(self.lower_bound).is_some_and(|gap| gap <= self.context.settings.gap_tolerance)
    }

    /// |value − `bound`| / max(|value|, |`bound`|), or 0 if the two differ by the objective's rounding error.
    fn compute_gap_to(&self, bound: f64) -> Option<f64> {
        let incumbent =
            self.incumbent().filter(|incumbent| incumbent.value.is_finite() && bound.is_finite())?;
        let (difference, magnitude) =
            ((incumbent.value - bound).abs(), incumbent.value.abs().max(bound.abs()));
        // The rounding error costs a pass over the objective, so it is computed only if it decides the proof.
        let is_rounding = difference <= UNIT_ROUNDOFF * magnitude
            || difference > self.context.settings.gap_tolerance * magnitude
                && (difference <= self.bound_error || difference <= self.get_rounding_error(incumbent));
        Some(if is_rounding { 0.0 } else { difference / magnitude })
    }

    fn get_rounding_error(&self, incumbent: &Candidate) -> f64 {
        *self.rounding_error.get_or_init(|| {
            let error = self.context.checker().estimate_objective_error(&incumbent.point, ZERO_TEST_ROUNDOFF);
            // To first order, the error is proportional to the unit roundoff.
            if incumbent.value.abs() <= error { error } else { error * UNIT_ROUNDOFF / ZERO_TEST_ROUNDOFF }
        })
    }
}
