//! Converts the multipliers of the model's rows into the shadow prices of the problem's constraints.

use baresim_model::expr::{Binary, Comparison, NodeId, Op, Unary};
use baresim_model::model::RowOrigin;

use super::context::SolveContext;
use super::feasibility::Candidate;
use super::solution::Multiplier;

/// Returns each constraint's shadow price at `candidate`: the derivative of the optimal value with respect to
/// its right-hand side.
pub(super) fn compute_shadow_prices(
    context: &SolveContext,
    candidate: Option<&Candidate>,
) -> Vec<Option<Multiplier>> {
    let (problem, graph) = (context.problem, &context.problem.graph);
    let Some(candidate @ Candidate { multipliers: Some(row_multipliers), .. }) = candidate else {
        return vec![None; problem.constraints.len()];
    };
    // Multipliers that do not come from the model already refer to the minimized objective.
    let model_value = Some(candidate.model_value).filter(|value| value.is_finite());
    let transform_derivative = problem
        .restore_sense(model_value.map_or(1.0, |value| context.model.apply_objective_transforms(value).1));
    let is_discontinuous = |node: NodeId| {
        matches!(graph.op(node), Op::Unary(Unary::Floor, _) | Op::Quantile { .. } | Op::Call(..))
            || matches!(graph.op(node), Op::Binary(Binary::Less | Binary::LessEqual | Binary::Equal, ..))
    };
    // For a constraint that is a single comparison: the factor on its rows' multipliers, their sums by entry,
    // and whether the derivative exists.
    let create_accumulator = |constraint: &baresim_model::problem::Constraint| {
        let [predicate] = graph.find_conjuncts(constraint.predicate)[..] else { return None };
        let (comparison, right_side) = (Comparison::from_node(graph, predicate)?, constraint.right_side?);
        let is_smooth = !graph
            .find_reachable_nodes(&[comparison.left, comparison.right])
            .into_iter()
            .any(is_discontinuous);
        Some((
            if right_side == comparison.right { -transform_derivative } else { transform_derivative },
            vec![0.0; graph.len(predicate)],
            is_smooth,
        ))
    };
    let mut accumulators: Vec<Option<(f64, Vec<f64>, bool)>> =
        problem.constraints.iter().map(create_accumulator).collect();
    for &(origin, multiplier) in row_multipliers {
        if let RowOrigin::Constraint { constraint_index: index, element_index: entry } = origin
            && let Some((factor, entries, has_derivative)) = &mut accumulators[index as usize]
        {
            entries[entry as usize] += *factor * multiplier;
            // A discontinuous constraint has a derivative only if a row remains after its discrete choices
            // are fixed.
            *has_derivative = true;
        }
    }
    let multiplier = |(_, entries, has_derivative): (f64, Vec<f64>, bool)| {
        has_derivative.then(|| {
            if let [scalar] = entries[..] { Multiplier::Scalar(scalar) } else { Multiplier::Vector(entries) }
        })
    };
    accumulators.into_iter().map(|accumulators| accumulators.and_then(multiplier)).collect()
}
