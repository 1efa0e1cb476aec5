//! Dinkelbach's method (1967) for a ratio over a square root, such as a Sharpe ratio.
//!
//! The minimized ratio N/D is at least v if and only if N − v·D is nonnegative on the feasible set. For v < 0 and a
//! norm D, that function is convex, so the convex solver and branch and bound can minimize it and bound it.

use baresim_core::Phase;
use baresim_model::expr::{Binary, Graph, NodeId, Op, Unary};
use baresim_model::model::Interval;
use baresim_model::problem::Problem;
use baresim_optimize::certificate::CheckedBound;

use super::context::SolveContext;
use super::feasibility::{Candidate, evaluate_scalars};
use super::state::SearchState;
use super::{convex, gradient_based};

const MAX_ITERATIONS: usize = 12;

/// The number of subproblems that may end without a proof before the method is abandoned.
const MAX_UNPROVED_COUNT: usize = 3;

/// The level is this fraction of the gap tolerance below the incumbent. That exceeds the fraction at which a
/// subproblem prunes its nodes, so its bound is positive at the optimum.
const GAP_FRACTION: f64 = 0.8;

/// The minimized objective `factor`·`numerator`/`root`.
struct Ratio {
    factor: f64,
    numerator: NodeId,
    root: NodeId,
}

/// Splits the scalar `node` into a constant factor and the rest.
fn split_factor(graph: &Graph, node: NodeId) -> (f64, NodeId) {
    let get_constant = |node| graph.constant_values(node).map(|values| values[0]);
    let split = match *graph.op(node) {
        Op::Binary(Binary::Multiply, a, b) => {
            get_constant(a).map(|x| (x, b)).or(get_constant(b).map(|x| (x, a)))
        }
        Op::Binary(Binary::Divide, a, b) => get_constant(b).map(|x| (x.recip(), a)),
        _ => None,
    };
    split.map_or((1.0, node), |(factor, inner)| {
        let (inner_factor, rest) = split_factor(graph, inner);
        (factor * inner_factor, rest)
    })
}

impl Ratio {
    fn from_problem(problem: &Problem) -> Option<Self> {
        let (outer_factor, quotient) = split_factor(&problem.graph, problem.objective);
        let &Op::Binary(Binary::Divide, numerator, denominator) = problem.graph.op(quotient) else {
            return None;
        };
        let (divisor, root) = split_factor(&problem.graph, denominator);
        let factor = problem.restore_sense(outer_factor / divisor);
        (matches!(problem.graph.op(root), Op::Unary(Unary::Power(0.5), _)) && factor.is_normal())
            .then_some(Self { factor, numerator, root })
    }

    /// The minimization of 1 + (`factor`·`numerator` − `level`·`root`)/`unit`. The offset gives it a relative gap.
    fn build_subproblem(&self, problem: &Problem, level: f64, unit: f64) -> Problem {
        let mut graph = problem.graph.clone();
        let mut objective = graph.add_scalar(1.0);
        for (node, weight) in [(self.numerator, self.factor / unit), (self.root, -level / unit)] {
            let weight = graph.add_scalar(weight);
            let term = graph.add_binary(Binary::Multiply, weight, node);
            objective = graph.add_binary(Binary::Add, objective, term);
        }
        problem.derive(graph, objective, problem.constraints.clone())
    }
}

/// Offers the iterates and the bound of the method, if the objective is such a ratio and is negative at the center.
pub(super) fn minimize_ratio(context: &SolveContext, state: &mut SearchState) {
    let Some(ratio) = Ratio::from_problem(context.problem) else { return };
    let evaluate_root = |point: &[f64]| evaluate_scalars(&context.problem.graph, &[ratio.root], point)[0];
    let center = context.evaluate_point(context.scaling.center.clone());
    let (mut value, mut root, mut unproved_count) = (center.value, evaluate_root(&center.point), 0);
    for _ in 0..MAX_ITERATIONS {
        let (level, unit) = (value * (1.0 + GAP_FRACTION * context.settings.gap_tolerance), -value * root);
        if !(unit.is_normal() && unit > 0.0) || unproved_count == MAX_UNPROVED_COUNT || state.should_stop() {
            return;
        }
        let subproblem = ratio.build_subproblem(context.problem, level, unit);
        let subcontext = SolveContext::new(context.execution, &subproblem);
        let mut substate = SearchState::new(&subcontext);
        convex::solve_convex(&subcontext, &mut substate);
        if !substate.should_stop() {
            gradient_based::run_initial_tree_search(&subcontext, &mut substate);
        }
        unproved_count += usize::from(!substate.should_stop());
        if substate.get_lower_bound().is_some_and(|bound| bound >= 1.0) {
            state.offer_bound(CheckedBound::from_enclosure(Interval::new(level, f64::INFINITY)));
        }
        let Some(solution) = substate.incumbent().filter(|solution| !solution.is_unbounded) else { return };
        let candidate = context.evaluate_point(solution.point.clone());
        root = evaluate_root(&candidate.point);
        // The subproblem's minimizer is stationary for the ratio only at a fixed point of the iteration.
        let is_fixed_point = (candidate.value - value).abs() <= (level - value).abs();
        let multipliers = solution.multipliers.as_ref().filter(|_| is_fixed_point);
        let multipliers =
            multipliers.map(|rows| Vec::from_iter(rows.iter().map(|&(origin, y)| (origin, y * unit / root))));
        value = candidate.value;
        let is_converged = solution.is_converged && is_fixed_point;
        state.offer_candidates(
            Phase::ParametricSearch,
            [Candidate { is_converged, multipliers, ..candidate }],
        );
        if is_fixed_point {
            return;
        }
    }
}
