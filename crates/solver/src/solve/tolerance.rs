//! The scale against which the violation of a comparison is measured: the magnitude of its terms.

use baresim_model::expr::{Binary, Comparison, Graph, NodeId, Op, Reduction, Unary};

/// A square or a product inherits this fraction of the magnitude of the terms that cancel in its factors, so
/// that `(q[0] - 1)**2 <= 0` can be satisfied despite rounding.
const INHERITED_MAGNITUDE_FACTOR: f64 = 1e-6;

/// Builds the violation of `comparison` divided by the largest term magnitude on either side.
pub(super) fn build_relative_violation(graph: &mut Graph, comparison: Comparison) -> NodeId {
    let [left, right] = build_term_magnitudes(graph, [comparison.left, comparison.right]);
    let (min_scale, max_scale) = (graph.add_scalar(f64::MIN_POSITIVE), graph.add_scalar(f64::MAX));
    let right = graph.add_binary(Binary::Maximum, right, min_scale);
    let scale = graph.add_binary(Binary::Maximum, left, right);
    let scale = graph.add_binary(Binary::Minimum, scale, max_scale);
    let violation = comparison.build_violation(graph);
    graph.add_binary(Binary::Divide, violation, scale)
}

/// Builds, for each entry of `roots`, the magnitude of the terms that sum to it.
fn build_term_magnitudes(graph: &mut Graph, roots: [NodeId; 2]) -> [NodeId; 2] {
    let nodes = graph.find_reachable_nodes(&roots);
    let index_of = |node: NodeId| nodes.partition_point(|&other_node| other_node < node);
    let inherited_factor = graph.add_scalar(INHERITED_MAGNITUDE_FACTOR);
    let mut magnitudes: Vec<NodeId> = Vec::new();
    for &node in &nodes {
        let magnitude_of = |operand: NodeId| magnitudes[index_of(operand)];
        let is_constant = |operand| graph.constant_values(operand).is_some();
        let op = match graph.op(node).clone() {
            Op::Constant(values) if values.iter().all(|&x| x >= 0.0) => Op::Constant(values),
            Op::Unary(Unary::Abs, a) => Op::Unary(Unary::Abs, magnitude_of(a)),
            Op::Unary(Unary::Power(0.5), a) => Op::Unary(Unary::Power(0.5), magnitude_of(a)),
            Op::Binary(Binary::Add | Binary::Subtract, a, b) => {
                Op::Binary(Binary::Maximum, magnitude_of(a), magnitude_of(b))
            }
            Op::Binary(Binary::Maximum | Binary::Minimum, a, b) => {
                Op::Select(graph.add_binary(Binary::Equal, node, a), magnitude_of(a), magnitude_of(b))
            }
            Op::Binary(Binary::Divide, a, b) => {
                Op::Binary(Binary::Divide, magnitude_of(a), graph.add_unary(Unary::Abs, b))
            }
            Op::Binary(Binary::Multiply, a, b) if is_constant(a) || is_constant(b) => {
                Op::Binary(Binary::Multiply, magnitude_of(a), magnitude_of(b))
            }
            Op::Binary(Binary::Multiply, a, b) | Op::Unary(Unary::Power(2.0), a @ b) => {
                let [a, b] = [a, b]
                    .map(|factor| graph.add_binary(Binary::Multiply, magnitude_of(factor), inherited_factor));
                let magnitude_floor = graph.add_binary(Binary::Multiply, a, b);
                Op::Binary(Binary::Maximum, graph.add_unary(Unary::Abs, node), magnitude_floor)
            }
            Op::Select(predicate, a, b) => Op::Select(predicate, magnitude_of(a), magnitude_of(b)),
            Op::Gather(a, indices) => Op::Gather(magnitude_of(a), indices),
            Op::Scatter(a, indices) => Op::Scatter(magnitude_of(a), indices),
            Op::Concat(operands) => Op::Concat(operands.into_iter().map(magnitude_of).collect()),
            Op::Reduce(Reduction::Sum, a) => Op::Reduce(Reduction::Sum, magnitude_of(a)),
            Op::Reduce(Reduction::Maximum | Reduction::Minimum, a) => {
                Op::Reduce(Reduction::Maximum, magnitude_of(a))
            }
            Op::Scan(a) => Op::Scan(magnitude_of(a)),
            Op::MatMul { left, right, inner_dimension: inner } => {
                Op::MatMul { left: magnitude_of(left), right: magnitude_of(right), inner_dimension: inner }
            }
            _ => Op::Unary(Unary::Abs, node),
        };
        magnitudes.push(graph.add_node(op, graph.len(node)));
    }
    roots.map(|root| magnitudes[index_of(root)])
}
