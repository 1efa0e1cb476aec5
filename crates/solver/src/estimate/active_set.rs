//! Detection of the active set at a minimizer: active constraints, bounds, kinks and discontinuities.
//!
//! Each is the zero set of a *switching function*, an element of a graph node whose sign selects between
//! formulas. They are detected from function values only, independently of the solver whose solution is being
//! verified.

use std::collections::{HashMap, HashSet};

use baresim_core::linalg::dot;
use baresim_model::expr::{Binary, Evaluator, Graph, NodeId, Op, Reduction, Unary};

use super::event::Event;
use super::gram_schmidt::{LINEAR_DEPENDENCE_TOLERANCE, NormalBasis};
use super::{LANE_COUNT, Random, sample_standard_normals};

/// The finite-difference step, in scaled coordinates.
const FINITE_DIFFERENCE_STEP: f64 = 1e-5;
/// A switching function is active if its zero set is within this distance of the point. This is about the
/// accuracy of a solve without local refinement.
const ACTIVITY_TOLERANCE: f64 = 1e-6;
/// A constraint counts as satisfied up to this distance beyond its boundary, so that equalities can hold.
pub(super) const FEASIBILITY_TOLERANCE: f64 = 1e-10;

/// Dimensionless coordinates u, in which a point is `center` + `scales`·u.
pub(super) struct ScaledCoordinates {
    pub(super) center: Vec<f64>,
    pub(super) scales: Vec<f64>,
}

impl ScaledCoordinates {
    /// Adds `factor` times `displacement`, given in scaled coordinates, to `point`.
    pub(super) fn displace_point(&self, point: &mut [f64], factor: f64, displacement: &[f64]) {
        point
            .iter_mut()
            .zip(&self.scales)
            .zip(displacement)
            .for_each(|((x, scale), u)| *x += factor * scale * u);
    }
}

/// A switching function that is zero at the point.
pub(super) struct ActiveConstraint {
    pub(super) node: NodeId,
    pub(super) element_index: usize,
    /// The norm of the switching function's gradient. The function's value divided by it is the signed
    /// distance to the boundary.
    pub(super) gradient_norm: f64,
    /// 1 or −1: the side of the boundary whose formula the graph applies at the point itself.
    pub(super) side_sign: f64,
    pub(super) normal: Vec<f64>,
}

/// Detects the active set of a problem at one point.
pub(super) struct ActiveSetDetector {
    /// The event with each comparison relaxed by [`FEASIBILITY_TOLERANCE`].
    pub(super) event: Event,
    /// The active constraints, whose normals are not yet computed.
    active_constraints: Vec<ActiveConstraint>,
}

impl ActiveSetDetector {
    pub(super) fn new(mut event: Event, coordinates: &ScaledCoordinates, rng: &mut Random) -> Self {
        let graph = &mut event.graph;
        let topological_order = graph.find_reachable_nodes(&[event.cost, event.indicator]);
        let boolean_nodes = find_boolean_nodes(graph, &topological_order);
        let mut switching_functions: Vec<_> = topological_order
            .iter()
            .filter_map(|&node| build_switching_function(graph, node, &boolean_nodes))
            .collect();
        switching_functions.sort_unstable();
        switching_functions.dedup_by_key(|&mut (node, _)| node);

        let nodes: Vec<_> = switching_functions.iter().map(|&(node, _)| node).collect();
        let mut tolerances = HashMap::new();
        let mut active_constraints = Vec::new();
        for (&(node, sign_at_zero), values_and_slopes) in
            switching_functions.iter().zip(estimate_slopes(graph, &nodes, coordinates, rng))
        {
            for (element_index, &(value, slope)) in values_and_slopes.iter().enumerate() {
                if value.abs() < ACTIVITY_TOLERANCE * slope {
                    let side_sign = if value == 0.0 { f64::from(sign_at_zero) } else { value.signum() };
                    active_constraints.push(ActiveConstraint {
                        node,
                        element_index,
                        gradient_norm: slope,
                        side_sign,
                        normal: Vec::new(),
                    });
                }
            }
            tolerances.insert(
                node,
                values_and_slopes.iter().map(|&(_, slope)| FEASIBILITY_TOLERANCE * slope).collect(),
            );
        }
        event.indicator = relax_comparisons(graph, event.indicator, &boolean_nodes, &tolerances);
        Self { event, active_constraints }
    }

    pub(super) fn active_count(&self) -> usize {
        self.active_constraints.len()
    }

    /// Returns the active constraints with linearly independent normals, and their basis. At a kink, the
    /// central difference gives the mean of the two one-sided gradients.
    pub(super) fn extract_independent_constraints(
        &mut self,
        coordinates: &ScaledCoordinates,
    ) -> (Vec<ActiveConstraint>, NormalBasis) {
        let mut constraints = std::mem::take(&mut self.active_constraints);
        let nodes: Vec<_> = constraints.iter().map(|constraint| constraint.node).collect();
        let mut evaluator = Evaluator::<LANE_COUNT>::new(&self.event.graph, &nodes);
        let dimension = coordinates.center.len();
        for first_index in (0..dimension).step_by(LANE_COUNT / 2) {
            let coordinate_count = (dimension - first_index).min(LANE_COUNT / 2);
            let mut points = coordinates.center.repeat(2 * coordinate_count);
            for (lane, point) in points.chunks_exact_mut(dimension).enumerate() {
                point[first_index + lane / 2] += [FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP][lane % 2]
                    * coordinates.scales[first_index + lane / 2];
            }
            evaluator.evaluate_points(&points);
            for constraint in &mut constraints {
                let values = evaluator.get_entry(constraint.node, constraint.element_index);
                let pairs = values.as_chunks::<2>().0.iter().take(coordinate_count);
                constraint
                    .normal
                    .extend(pairs.map(|pair| (pair[0] - pair[1]) / (2.0 * FINITE_DIFFERENCE_STEP)));
            }
        }
        let mut basis = NormalBasis::default();
        constraints.retain_mut(|constraint| {
            let norm = dot(&constraint.normal, &constraint.normal).sqrt();
            let has_zero_gradient = norm < LINEAR_DEPENDENCE_TOLERANCE * constraint.gradient_norm;
            constraint.normal.iter_mut().for_each(|x| *x /= norm);
            constraint.gradient_norm = norm;
            !has_zero_gradient && basis.add_normal(&constraint.normal)
        });
        (constraints, basis)
    }
}

/// Returns the Boolean nodes: comparisons, and the logical operations on them.
fn find_boolean_nodes(graph: &Graph, topological_order: &[NodeId]) -> HashSet<NodeId> {
    use Binary::{Equal, Less, LessEqual, Maximum, Minimum, NotEqual};
    let mut boolean_nodes = HashSet::new();
    for &node in topological_order {
        let op = graph.op(node);
        let is_boolean = match op {
            Op::Binary(Less | LessEqual | Equal | NotEqual, ..) => true,
            Op::Binary(Minimum | Maximum, ..)
            | Op::Reduce(Reduction::Minimum | Reduction::Maximum, _)
            | Op::Gather(..)
            | Op::Concat(_) => {
                op.operands().iter().all(|x| boolean_nodes.contains(x) || graph.constant_values(*x).is_some())
            }
            _ => false,
        };
        if is_boolean {
            boolean_nodes.insert(node);
        }
    }
    boolean_nodes
}

/// Returns the switching function of `node`, and the sign of the side whose formula applies where that
/// function is exactly 0.
fn build_switching_function(
    graph: &mut Graph,
    node: NodeId,
    boolean_nodes: &HashSet<NodeId>,
) -> Option<(NodeId, i8)> {
    let (left, right, side_sign) = match *graph.op(node) {
        Op::Unary(Unary::Abs, operand) => return Some((operand, 1)),
        Op::Binary(Binary::Less, left, right) => (left, right, 1),
        Op::Binary(Binary::LessEqual | Binary::Equal, left, right) => (left, right, -1),
        Op::Binary(Binary::Minimum | Binary::Maximum, left, right) if !boolean_nodes.contains(&node) => {
            (left, right, 1)
        }
        _ => return None,
    };
    Some((graph.add_binary(Binary::Subtract, left, right), side_sign))
}

/// Returns the value and approximate gradient magnitude of each element of `nodes`. The magnitude is 0 for a
/// discontinuous element, such as a count, which is detected by comparing two step lengths.
fn estimate_slopes(
    graph: &Graph,
    nodes: &[NodeId],
    coordinates: &ScaledCoordinates,
    rng: &mut Random,
) -> Vec<Vec<(f64, f64)>> {
    let directions: Vec<_> =
        (0..LANE_COUNT).map(|_| sample_standard_normals(rng, coordinates.center.len())).collect();
    let [at_center, short_step, long_step] =
        [0.0, FINITE_DIFFERENCE_STEP / 4.0, FINITE_DIFFERENCE_STEP].map(|step| {
            let mut points = coordinates.center.repeat(LANE_COUNT);
            for (point, direction) in points.chunks_exact_mut(coordinates.center.len()).zip(&directions) {
                coordinates.displace_point(point, step, direction);
            }
            let mut evaluator = Evaluator::<LANE_COUNT>::new(graph, nodes);
            evaluator.evaluate_points(&points);
            evaluator
        });
    let estimate_element_slope = |node: NodeId, index: usize| {
        let value = at_center.get_entry(node, index)[0];
        let max_change =
            |values: [f64; LANE_COUNT]| values.iter().fold(0.0, |maximum, x| (x - value).abs().max(maximum));
        let (short_step, long_step) = (
            4.0 * max_change(short_step.get_entry(node, index)),
            max_change(long_step.get_entry(node, index)),
        );
        (
            value,
            if (short_step - long_step).abs() < long_step / 2.0 {
                long_step / FINITE_DIFFERENCE_STEP
            } else {
                0.0
            },
        )
    };
    nodes
        .iter()
        .map(|&node| (0..graph.len(node)).map(|index| estimate_element_slope(node, index)).collect())
        .collect()
}

/// Rebuilds `indicator` with each comparison relaxed by the entry of `tolerances` for its switching function.
fn relax_comparisons(
    graph: &mut Graph,
    indicator: NodeId,
    boolean_nodes: &HashSet<NodeId>,
    tolerances: &HashMap<NodeId, Vec<f64>>,
) -> NodeId {
    let mut relaxed_nodes = HashMap::new();
    for node in
        graph.find_reachable_nodes(&[indicator]).into_iter().filter(|node| boolean_nodes.contains(node))
    {
        let op = match *graph.op(node) {
            Op::Binary(comparison @ (Binary::LessEqual | Binary::Equal), left, right) => {
                let difference = graph.add_binary(Binary::Subtract, left, right);
                let tolerance = graph.add_constant(tolerances[&difference].clone());
                let violation = if comparison == Binary::Equal {
                    graph.add_unary(Unary::Abs, difference)
                } else {
                    difference
                };
                Op::Binary(Binary::LessEqual, violation, tolerance)
            }
            ref logical_op => {
                logical_op.map_operands(|operand| relaxed_nodes.get(&operand).copied().unwrap_or(operand))
            }
        };
        relaxed_nodes.insert(node, graph.add_node(op, graph.len(node)));
    }
    relaxed_nodes.get(&indicator).copied().unwrap_or(indicator)
}
