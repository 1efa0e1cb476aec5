//! Evaluates graph nodes at the samples of a search, within its evaluation budget and its time limit.

use baresim_model::expr::{BulkEvaluator, Graph, NodeId};
use rayon::prelude::*;

use crate::solve::context::SolveContext;
use crate::solve::evaluation_budget::Purpose;

/// The number of points in a parallel task. A stop takes effect between tasks.
pub(super) const CHUNK_SIZE: usize = 8;

/// Evaluates some nodes of a graph.
pub(super) struct BatchEvaluator<'a> {
    context: &'a SolveContext<'a>,
    evaluator: BulkEvaluator<'a>,
    /// The cost of one point, in work units.
    pub(super) work_per_point: usize,
}

impl<'a> BatchEvaluator<'a> {
    pub(super) fn new(context: &'a SolveContext<'a>, graph: &'a Graph, roots: Vec<NodeId>) -> Self {
        const ENTRIES_PER_WORK_UNIT: usize = 100;
        let work_per_point = 1 + graph.estimate_cost(&roots) / ENTRIES_PER_WORK_UNIT;
        Self { context, evaluator: BulkEvaluator::new(graph, roots), work_per_point }
    }

    /// The total number of entries in the nodes.
    pub(super) fn output_count(&self) -> usize {
        self.evaluator.output_count()
    }

    /// Whether the nodes depend on a function of the caller.
    pub(super) fn has_calls(&self) -> bool {
        self.evaluator.has_calls()
    }

    /// Returns all entries of the nodes for each of `points`, in point-major order. They are NaN at the points
    /// for which a function of the caller may no longer be called.
    pub(super) fn evaluate_points(&self, points: &[Vec<f64>]) -> Vec<f64> {
        let SolveContext { execution, evaluations, .. } = self.context;
        let evaluate = |points: &[Vec<f64>]| {
            self.evaluator.evaluate_rows(&points.concat(), self.context.variable_count())
        };
        if !self.has_calls() {
            return evaluate(points);
        }
        let evaluate_unless_stopped = |points: &[Vec<f64>]| {
            let allowed_count =
                if execution.is_stopped() { 0 } else { evaluations.reserve(points.len(), Purpose::Search) };
            let mut outputs = evaluate(&points[..allowed_count]);
            outputs.resize(points.len() * self.output_count(), f64::NAN);
            outputs
        };
        // The batch that reaches the limit runs in order, so that the result does not depend on the threads.
        if self.evaluator.has_vectorized_calls()
            || !evaluations.allows(points.len())
            || points.len() <= CHUNK_SIZE
        {
            return evaluate_unless_stopped(points);
        }
        points.par_chunks(CHUNK_SIZE).flat_map_iter(evaluate_unless_stopped).collect()
    }
}
