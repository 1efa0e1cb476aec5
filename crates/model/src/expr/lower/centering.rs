//! Centers the coefficients of a weighted sum over a simplex: c·q = (c − m)·q + m, since q sums to 1.
//!
//! With a large common offset m, the uncentered sum is nearly parallel to Σq, and a rounding error in that sum
//! outweighs the differences between the coefficients.

use super::Lowering;
use crate::expr::graph::{Binary, Graph, NodeId, Op, Reduction};
use crate::expr::lazy_graph::LazyNodeId;

/// Coefficients are centered if their magnitude exceeds this multiple of their range.
const MIN_OFFSET_RATIO: f64 = 1e3;

impl Lowering {
    /// Returns the lazy node `sums`, of `len` entries, with its coefficients centered if it needs that.
    pub(super) fn center_weighted_sums(&mut self, sums: LazyNodeId, len: usize) -> LazyNodeId {
        if self.unit_sum_nodes.is_empty() || !self.lazy_graph.depends_on_variable(sums) {
            return sums;
        }
        let operands = [&[sums], &self.unit_sum_nodes[..]].concat();
        self.lazy_graph.defer_node(len, &operands, |graph, nodes| {
            build_centered_sums(graph, nodes[0], &nodes[1..]).unwrap_or(nodes[0])
        })
    }
}

/// Returns `None` unless `sums` is a product of one of `simplices` with constants that have a large offset.
fn build_centered_sums(graph: &mut Graph, sums: NodeId, simplices: &[NodeId]) -> Option<NodeId> {
    let (product, sum_count) = match *graph.op(sums) {
        Op::Reduce(Reduction::Sum, terms)
            if graph.len(sums) == 1 && matches!(graph.op(terms), Op::Binary(Binary::Multiply, ..)) =>
        {
            (terms, 1)
        }
        Op::MatMul { .. } => (sums, graph.len(sums)),
        _ => return None,
    };
    let [left, right] = graph.op(product).operands()[..] else { return None };
    let (constant, weights) =
        [(left, right), (right, left)].into_iter().find(|(_, weights)| simplices.contains(weights))?;
    let (coefficients, weight_count) = (graph.constant_values(constant)?, graph.len(weights));
    (coefficients.len() == sum_count * weight_count).then_some(())?;
    // The coefficients of one sum are a row of a left factor, and a column of a right one.
    let (sum_stride, weight_stride) = if constant == left { (weight_count, 1) } else { (1, sum_count) };
    let find_offset = |sum_index: usize| {
        let mut entries =
            coefficients[sum_index * sum_stride..].iter().step_by(weight_stride).take(weight_count);
        let first = coefficients[sum_index * sum_stride];
        let has_offset = entries.clone().all(|entry| MIN_OFFSET_RATIO * (entry - first).abs() < first.abs());
        if has_offset && entries.any(|&entry| entry != first) { first } else { 0.0 }
    };
    let offsets = Vec::from_iter((0..sum_count).map(find_offset));
    offsets.iter().any(|&offset| offset != 0.0).then_some(())?;
    let centered =
        coefficients.iter().enumerate().map(|(index, entry)| entry - offsets[index / sum_stride % sum_count]);
    let centered = graph.add_constant(Vec::from_iter(centered));
    let product_op =
        graph.op(product).map_operands(|operand| if operand == constant { centered } else { operand });
    let centered_product = graph.add_node(product_op, graph.len(product));
    let centered_sums = if product == sums {
        centered_product
    } else {
        graph.add_reduction(Reduction::Sum, centered_product)
    };
    let offsets = graph.add_constant(offsets);
    Some(graph.add_binary(Binary::Add, centered_sums, offsets))
}
