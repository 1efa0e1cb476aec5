//! Integer draws. A population is sampled from a continuous distribution, and each sample is ranked with its
//! integer variables rounded. The rounding is part of the ranked expression, so it runs on every backend.

use baresim_model::expr::{Binary, Graph, NodeId, Op, Unary};

use crate::solve::context::SolveContext;

/// Returns nodes that compute `roots` with each of `integer_variables` rounded to the nearest integer.
pub(super) fn round_integer_inputs(
    context: &SolveContext,
    graph: &mut Graph,
    roots: [NodeId; 2],
    integer_variables: &[usize],
) -> [NodeId; 2] {
    if integer_variables.is_empty() {
        return roots;
    }
    let (variables, mut mask) = (context.problem.variables, vec![0.0; context.variable_count()]);
    integer_variables.iter().for_each(|&index| mask[index] = 1.0);
    let (mask, half) = (graph.add_constant(mask), graph.add_scalar(0.5));
    let shifted = graph.add_binary(Binary::Add, variables, half);
    let rounded = graph.add_unary(Unary::Floor, shifted);
    let inputs = graph.add_node(Op::Select(mask, rounded, variables), context.variable_count());
    roots.map(|root| graph.substitute_variable(root, inputs))
}

/// Rounds `point` as the nodes of `round_integer_inputs` do.
pub(super) fn round_integer_entries(point: &mut [f64], integer_variables: &[usize]) {
    integer_variables.iter().for_each(|&index| point[index] = (point[index] + 0.5).floor());
}
