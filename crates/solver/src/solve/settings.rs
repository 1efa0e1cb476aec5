//! The tolerances of one solve, its work budget, and each heuristic's stopping rule.

use baresim_engine::ExecutionContext;

/// The work units that the primal heuristics may spend in total, at effort 1. A unit is about 0.1 µs.
const HEURISTIC_WORK_BUDGET: f64 = 7e8;

/// When [`run_heuristic`](super::heuristic::run_heuristic) terminates a heuristic.
#[derive(Clone, Copy, Debug)]
pub(super) struct StoppingRule {
    /// This many rounds run regardless of the other limits.
    pub(super) min_round_count: usize,
    pub(super) max_round_count: usize,
    /// The limit on consecutive rounds that do not improve the incumbent.
    pub(super) max_stall_count: usize,
    /// The heuristic terminates when this many of its local searches have reached the incumbent's value.
    pub(super) required_confirmation_count: Option<usize>,
    /// The heuristic's part of the work budget, in work units.
    pub(super) max_work: usize,
}

/// The settings of one solve, scaled by the `effort` option.
#[derive(Clone, Copy, Debug)]
pub(super) struct SearchSettings {
    /// The relative gap at which the incumbent is proved optimal.
    pub(super) gap_tolerance: f64,
    /// The relative tolerance within which the values of two local minima are equal.
    pub(super) value_tolerance: f64,
    pub(super) uses_derivatives: bool,
    pub(super) annealing: StoppingRule,
    pub(super) objective_perturbation: StoppingRule,
    /// Effort enlarges the populations of the cross-entropy method, so only `max_work` is scaled.
    pub(super) cross_entropy: StoppingRule,
    /// Replaces `cross_entropy.max_stall_count` while the problem appears unimodal.
    pub(super) unimodal_stall_count: usize,
    pub(super) restarts: StoppingRule,
    /// The restarts of CMA-ES terminate when this many global runs have ended at the incumbent, or this many in
    /// a row have not improved it.
    pub(super) restart_agreement_count: usize,
    pub(super) restart_stall_count: usize,
}

impl SearchSettings {
    pub(super) fn new(execution: &ExecutionContext, has_calls: bool) -> Self {
        let uses_derivatives = execution.allows_derivatives() && !has_calls;
        let scale = |count: f64| (count * execution.effort()).ceil() as usize;
        let create_rule = |stall_count: f64, confirmation_count: f64, budget_fraction: f64| StoppingRule {
            min_round_count: 1,
            max_round_count: usize::MAX,
            max_stall_count: scale(stall_count),
            required_confirmation_count: Some(scale(confirmation_count)),
            max_work: scale(budget_fraction * HEURISTIC_WORK_BUDGET),
        };
        Self {
            gap_tolerance: execution.gap_tolerance(),
            value_tolerance: if uses_derivatives { 1e-7 } else { 1e-5 },
            uses_derivatives,
            annealing: create_rule(8.0, 6.0, 0.36),
            objective_perturbation: create_rule(63.0, 8.0, 0.21),
            cross_entropy: StoppingRule {
                min_round_count: 2,
                max_round_count: 120,
                // Without derivatives, the restarts are the only global stage.
                max_stall_count: if uses_derivatives {
                    8
                } else if has_calls {
                    14
                } else {
                    29
                },
                required_confirmation_count: None,
                max_work: scale(0.43 * HEURISTIC_WORK_BUDGET),
            },
            unimodal_stall_count: if uses_derivatives {
                1
            } else if has_calls {
                2
            } else {
                5
            },
            restarts: StoppingRule {
                min_round_count: 1,
                max_round_count: scale(2000.0),
                max_stall_count: usize::MAX,
                required_confirmation_count: None,
                max_work: if execution.max_evaluations().is_some() {
                    usize::MAX
                } else {
                    scale(HEURISTIC_WORK_BUDGET)
                },
            },
            restart_agreement_count: scale(3.0),
            restart_stall_count: scale(5.0),
        }
    }
}
