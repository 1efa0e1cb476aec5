//! The penalty function: one continuous violation measure for the whole problem, which ranks infeasible
//! samples.

use std::collections::HashMap;

use baresim_model::expr::{Binary, Comparison, Evaluator, Graph, NodeId, Op, Reduction};
use baresim_model::problem::Problem;

/// A cardinality constraint that allows more entries than this gets no continuous measure, because each
/// allowed entry costs one pass.
const MAX_CARDINALITY: f64 = 16.0;

/// The weight of the count's own violation relative to the distances, which do not separate tied entries.
const COUNT_WEIGHT: f64 = 0.01;

/// One conjunct of a constraint. All of its entries must be satisfied.
pub(in crate::solve) struct PenaltyTerm {
    pub(in crate::solve) constraint_index: usize,
    /// A scalar that is 0 if the conjunct is satisfied and about 1 for a typical violation.
    pub(in crate::solve) violation: NodeId,
    /// For an equality, the difference of its sides divided by its robust scale.
    pub(in crate::solve) residual: Option<NodeId>,
}

/// The problem's graph, extended with the nodes that rank samples.
pub(in crate::solve) struct PenaltyFunction {
    pub(in crate::solve) graph: Graph,
    /// Negated for `maximize`.
    pub(in crate::solve) objective: NodeId,
    pub(in crate::solve) terms: Vec<PenaltyTerm>,
}

impl PenaltyFunction {
    /// Scales each comparison by its median absolute deviation over `points`.
    pub(super) fn new(problem: &Problem, points: &[Vec<f64>]) -> Self {
        let mut graph = problem.graph.clone();
        let objective = problem.build_minimized_objective(&mut graph);
        let mut scaler = ConstraintScaler { points, cache: HashMap::new() };
        let predicates = Vec::from_iter(problem.constraints.iter().map(|constraint| constraint.predicate));
        let comparisons = graph
            .find_logic_nodes(&predicates)
            .into_iter()
            .filter_map(|node| Comparison::from_node(&graph, node));
        let comparisons = Vec::from_iter(comparisons);
        scaler.scale_differences(&mut graph, &comparisons);
        let mut terms = Vec::new();
        for (constraint_index, constraint) in problem.constraints.iter().enumerate() {
            for predicate in graph.find_conjuncts(constraint.predicate) {
                let comparison = Comparison::from_node(&graph, predicate);
                let residual = comparison
                    .filter(|equality| equality.is_equality())
                    .map(|equality| scaler.build_scaled_difference(&mut graph, equality));
                let violation = if constraint.is_membership_oracle {
                    let one = graph.add_scalar(1.0);
                    let failures = graph.add_binary(Binary::Subtract, one, predicate);
                    graph.add_reduction(Reduction::Sum, failures)
                } else {
                    let signed_violations = graph.build_violation(predicate, |graph, comparison| {
                        scaler.build_continuous_violation(graph, comparison)
                    });
                    let positive_violations = build_positive_part(&mut graph, signed_violations);
                    graph.add_reduction(Reduction::Sum, positive_violations)
                };
                terms.push(PenaltyTerm { constraint_index, violation, residual });
            }
        }
        Self { graph, objective, terms }
    }

    /// Builds the sum of the violations of the terms that satisfy `is_included`.
    pub(in crate::solve) fn build_total_violation(
        &mut self,
        is_included: impl Fn(&PenaltyTerm) -> bool,
    ) -> NodeId {
        let zero = self.graph.add_scalar(0.0);
        let violations = self.terms.iter().filter(|term| is_included(term)).map(|term| term.violation);
        violations.reduce(|sum, next| self.graph.add_binary(Binary::Add, sum, next)).unwrap_or(zero)
    }
}

struct ConstraintScaler<'a> {
    points: &'a [Vec<f64>],
    cache: HashMap<NodeId, NodeId>,
}

impl ConstraintScaler<'_> {
    /// Builds the difference of the sides of `comparison`, with each entry divided by its median absolute
    /// deviation.
    fn build_scaled_difference(&mut self, graph: &mut Graph, comparison: Comparison) -> NodeId {
        let difference = graph.add_binary(Binary::Subtract, comparison.left, comparison.right);
        self.scale_differences(graph, &[comparison]);
        self.cache.get(&difference).copied().unwrap_or(difference)
    }

    /// Adds the scaled differences of `comparisons` to the cache, with one evaluation at each point.
    fn scale_differences(&mut self, graph: &mut Graph, comparisons: &[Comparison]) {
        let mut differences = Vec::new();
        for comparison in comparisons {
            let difference = graph.add_binary(Binary::Subtract, comparison.left, comparison.right);
            // The scale of a function of the caller is not worth its evaluations.
            if !self.cache.contains_key(&difference) && !matches!(graph.op(comparison.right), Op::Call(..)) {
                differences.push(difference);
            }
        }
        if differences.is_empty() {
            return;
        }
        let mut evaluator: Evaluator = Evaluator::new(graph, &differences);
        let sample = |point: &Vec<f64>| {
            evaluator.evaluate_points(point);
            differences.iter().flat_map(|&difference| evaluator.values(difference)).copied().collect()
        };
        let samples: Vec<Vec<f64>> = self.points.iter().map(sample).collect();
        let mut factors =
            (0..).map(|entry: usize| 1.0 / compute_robust_scale(samples.iter().map(|sample| sample[entry])));
        for difference in differences {
            let factors = graph.add_constant(Vec::from_iter(factors.by_ref().take(graph.len(difference))));
            self.cache.insert(difference, graph.add_binary(Binary::Multiply, difference, factors));
        }
    }

    fn build_scaled_violation(&mut self, graph: &mut Graph, comparison: Comparison) -> NodeId {
        let difference = self.build_scaled_difference(graph, comparison);
        comparison.convert_difference(graph, difference)
    }

    /// Builds the violation of `comparison`. A count is piecewise constant and gives no search direction, so
    /// for a cardinality constraint it is the total distance that the entries closest to switching must move.
    fn build_continuous_violation(&mut self, graph: &mut Graph, comparison: Comparison) -> NodeId {
        let violation = self.build_scaled_violation(graph, comparison);
        let Some((predicate, sign, allowed_count)) = match_cardinality_constraint(graph, comparison) else {
            return violation;
        };
        let entry_violations = graph
            .build_violation(predicate, |graph, comparison| self.build_scaled_violation(graph, comparison));
        let (zero, sign, weight) =
            (graph.add_scalar(0.0), graph.add_scalar(sign), graph.add_scalar(COUNT_WEIGHT));
        let signed_violations = graph.add_binary(Binary::Multiply, sign, entry_violations);
        let mut distances = build_positive_part(graph, signed_violations);
        for _ in 0..allowed_count {
            let max_distance = graph.add_reduction(Reduction::Maximum, distances);
            let is_below_max = graph.add_binary(Binary::Less, distances, max_distance);
            distances = graph.add_node(Op::Select(is_below_max, distances, zero), graph.len(distances));
        }
        let (distance, count_violation) =
            (graph.add_reduction(Reduction::Sum, distances), build_positive_part(graph, violation));
        let count_violation = graph.add_binary(Binary::Multiply, weight, count_violation);
        graph.add_binary(Binary::Add, distance, count_violation)
    }
}

/// Matches `count(c) <= m` or `count(c) >= m`. Returns c, the sign of the violations of the entries that
/// count against the bound, and how many of those are allowed.
fn match_cardinality_constraint(graph: &Graph, comparison: Comparison) -> Option<(NodeId, f64, usize)> {
    let match_count = |node| match *graph.op(node) {
        Op::Reduce(Reduction::Sum, c)
            if graph.len(node) == 1 && Comparison::from_node(graph, c).is_some() =>
        {
            Some(c)
        }
        _ => None,
    };
    let (match_count, sign, allowed_count) =
        match (graph.constant_values(comparison.left), graph.constant_values(comparison.right)) {
            (_, Some(&[max_count])) => (match_count(comparison.left)?, -1.0, max_count),
            (Some(&[min_count]), _) => {
                match_count(comparison.right).map(|c| (c, 1.0, graph.len(c) as f64 - min_count))?
            }
            _ => return None,
        };
    (!comparison.is_equality() && (0.0..=MAX_CARDINALITY).contains(&allowed_count)).then_some((
        match_count,
        sign,
        allowed_count as usize,
    ))
}

fn build_positive_part(graph: &mut Graph, node: NodeId) -> NodeId {
    let zero = graph.add_scalar(0.0);
    graph.add_binary(Binary::Maximum, node, zero)
}

/// Returns the median absolute deviation of the finite `values`, falling back to the median's magnitude if it
/// is 0, and then to 1.
fn compute_robust_scale(values: impl Iterator<Item = f64>) -> f64 {
    let median = |values: &mut [f64]| *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1;
    let mut values: Vec<f64> = values.filter(|x| x.is_finite()).collect();
    if values.is_empty() {
        return 1.0;
    }
    let center = median(&mut values);
    values.iter_mut().for_each(|x| *x = (*x - center).abs());
    [median(&mut values), center.abs()]
        .into_iter()
        .find(|x| x.is_normal() && *x > 1e-12 * center.abs())
        .unwrap_or(1.0)
}
