//! A deterministic work budget, which limits the cost of the local check without depending on wall time.

use baresim_engine::ExecutionContext;
use baresim_model::expr::{Graph, NodeId};

/// The remaining work, in units of one addition (about 0.5 ns).
#[derive(Clone, Copy)]
pub(super) struct WorkBudget(f64);

impl WorkBudget {
    /// About one millisecond, which is negligible for any solve.
    const BASE_WORK: f64 = 1e6;
    /// Additional work for each block that the search sampled: about a tenth of the search time.
    const WORK_PER_SAMPLED_BLOCK: f64 = 0.3;
    /// The work of one normal variate.
    const VARIATE_WORK: f64 = 15.0;
    /// The work of one operation of `Graph::estimate_cost`.
    const WORK_PER_OPERATION: f64 = 2.0;

    pub(super) const UNLIMITED: Self = Self(f64::INFINITY);

    pub(super) fn new(run: &ExecutionContext, dimension: usize) -> Self {
        Self(
            Self::BASE_WORK * run.effort().max(1.0)
                + Self::WORK_PER_SAMPLED_BLOCK * run.replicate_count() as f64 * dimension as f64,
        )
    }

    pub(super) fn has_remaining(self, work: f64) -> bool {
        work <= self.0
    }

    pub(super) fn consume_work(&mut self, work: f64) -> Option<()> {
        self.0 -= work;
        (self.0 >= 0.0).then_some(())
    }

    /// Estimates the work of evaluating `roots` at one point.
    pub(super) fn estimate_evaluation_work(graph: &Graph, roots: &[NodeId]) -> f64 {
        graph.estimate_cost(roots) as f64 * Self::WORK_PER_OPERATION
    }

    /// Estimates the work of sampling one point with `active_count` active constraints and evaluating `roots`
    /// there.
    pub(super) fn estimate_sample_work(
        graph: &Graph,
        roots: &[NodeId],
        dimension: usize,
        active_count: usize,
    ) -> f64 {
        Self::estimate_evaluation_work(graph, roots)
            + dimension as f64 * (Self::VARIATE_WORK + 2.0 * active_count as f64)
    }
}
