//! Evaluates nodes at any number of points, with one call of each [`BatchFunction`](super::BatchFunction).

use super::evaluate::Evaluator;
use super::graph::{Graph, NodeId, Op};

/// The number of points that one pass over the nodes evaluates with SIMD instructions.
const LANE_COUNT: usize = 8;

/// Evaluates `roots` at a batch of points whose size is known only at run time.
pub struct BulkEvaluator<'a> {
    graph: &'a Graph,
    roots: Vec<NodeId>,
    /// The calls that `roots` depend on. Their arguments depend on no other call.
    calls: Vec<NodeId>,
}

impl<'a> BulkEvaluator<'a> {
    pub fn new(graph: &'a Graph, roots: Vec<NodeId>) -> Self {
        let mut calls = graph.find_reachable_nodes(&roots);
        calls.retain(|&node| matches!(graph.op(node), Op::Call(..)));
        Self { graph, roots, calls }
    }

    /// The total number of entries in the roots.
    pub fn output_count(&self) -> usize {
        self.roots.iter().map(|&root| self.graph.len(root)).sum()
    }

    /// Whether the roots depend on a function of the caller.
    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Whether one of those functions takes a whole batch in one call.
    pub fn has_vectorized_calls(&self) -> bool {
        self.calls
            .iter()
            .any(|&call| matches!(self.graph.op(call), Op::Call(function, _) if function.is_vectorized()))
    }

    /// Returns a row with all entries of the roots for each row of `points`, whose length is `dimension`.
    pub fn evaluate_rows(&self, points: &[f64], dimension: usize) -> Vec<f64> {
        if points.is_empty() {
            return Vec::new();
        }
        let evaluate_call = |&call: &NodeId| match self.graph.op(call) {
            Op::Call(function, argument) if *self.graph.op(*argument) == Op::Variable => {
                function.call(points, dimension)
            }
            Op::Call(function, argument) => {
                let arguments = Self::new(self.graph, vec![*argument]).evaluate_rows(points, dimension);
                function.call(&arguments, self.graph.len(*argument))
            }
            _ => unreachable!("`calls` holds only calls"),
        };
        let call_values: Vec<Vec<f64>> = self.calls.iter().map(evaluate_call).collect();
        let mut evaluator = Evaluator::<LANE_COUNT>::from_inputs(self.graph, &self.roots, &self.calls);
        let output_count = self.output_count();
        let mut outputs = vec![0.0; points.len() / dimension * output_count];
        for (chunk_index, chunk) in points.chunks(LANE_COUNT * dimension).enumerate() {
            let rows = chunk_index * LANE_COUNT..chunk_index * LANE_COUNT + chunk.len() / dimension;
            for (&call, values) in self.calls.iter().zip(&call_values) {
                let len = self.graph.len(call);
                evaluator.set_input(call, &values[rows.start * len..rows.end * len]);
            }
            evaluator.evaluate_points(chunk);
            let entries =
                self.roots.iter().flat_map(|&root| (0..self.graph.len(root)).map(move |index| (root, index)));
            for (column, (root, index)) in entries.enumerate() {
                for (row, value) in rows.clone().zip(evaluator.get_entry(root, index)) {
                    outputs[row * output_count + column] = value;
                }
            }
        }
        outputs
    }
}
