//! The authoritative evaluation of a point: the original objective and constraints, in f64.
//!
//! A violation is tolerated if it is small against the constraint's terms and, unless it is a rounding error,
//! also against the amount by which the constraint varies. An offset in the data or in a variable enlarges the
//! terms but not the variation, so it does not loosen the test.

use baresim_core::random::create_rng;
use baresim_model::expr::{Binary, Evaluator, Graph, NodeId, Op, Unary};
use baresim_model::problem::{Domain, Problem};
use rand::RngExt;

pub(super) use super::candidate::{ACTIVE_TOLERANCE, Candidate, FEASIBILITY_TOLERANCE};
use super::tolerance::build_relative_violation;

/// A violation must not exceed this fraction of the constraint's variation between the point and a probe.
const VARIATION_TOLERANCE: f64 = 1e-6;

/// The relative violation that is recorded for a point that fails only that test.
const MARGINAL_VIOLATION: f64 = 2.0 * FEASIBILITY_TOLERANCE;

/// The number of probes that are tried before a point is rejected.
const PROBE_COUNT: usize = 8;

/// One conjunct of a constraint, as nodes with one violation per entry.
struct Conjunct {
    constraint_index: usize,
    /// Relative to the magnitude of the terms.
    relative_violations: NodeId,
    /// In the constraint's units.
    violations: NodeId,
}

/// An entry of a conjunct whose violation is small against its terms, but is more than rounding error.
struct MarginalEntry {
    node: NodeId,
    index: usize,
    violation: f64,
    /// The largest change in `violation` at any probe so far.
    variation: f64,
}

/// The state of each constraint at a point, and the values of the problem's named scalars there.
pub(super) struct PointReport {
    /// The largest relative violation of each constraint. It is negative if the constraint has slack.
    pub(super) violations: Vec<f64>,
    pub(super) slacks: Vec<f64>,
    pub(super) named_values: Vec<f64>,
}

/// Evaluates the objective and the constraint violations of the original problem.
pub(super) struct FeasibilityChecker {
    /// A copy of the problem, whose graph also has the nodes of `conjuncts`.
    problem: Problem,
    conjuncts: Vec<Conjunct>,
}

impl FeasibilityChecker {
    pub(super) fn new(problem: &Problem) -> Self {
        let (mut problem, mut conjuncts) = (problem.clone(), Vec::new());
        let graph = &mut problem.graph;
        for (constraint_index, constraint) in problem.constraints.iter().enumerate() {
            for predicate in graph.find_conjuncts(constraint.predicate) {
                conjuncts.push(Conjunct {
                    constraint_index,
                    relative_violations: graph.build_violation(predicate, build_relative_violation),
                    violations: graph
                        .build_violation(predicate, |graph, comparison| comparison.build_violation(graph)),
                });
            }
        }
        Self { problem, conjuncts }
    }

    /// Evaluates `point`, which must be in the domain. `get_center` returns the point that the search started
    /// from, and is called only if nearby probes leave the feasibility open.
    pub(super) fn evaluate_point<'a>(
        &self,
        point: Vec<f64>,
        get_center: impl Fn() -> &'a [f64],
    ) -> Candidate {
        let nodes =
            self.conjuncts.iter().flat_map(|conjunct| [conjunct.relative_violations, conjunct.violations]);
        let mut evaluator: Evaluator =
            Evaluator::new(&self.problem.graph, &Vec::from_iter(nodes.chain([self.problem.objective])));
        evaluator.evaluate_points(&point);
        let value = self.problem.restore_sense(evaluator.values(self.problem.objective)[0]);
        let has_range_error = value == f64::NEG_INFINITY && !is_at_pole(&self.problem, &evaluator);
        let is_valid = value < f64::INFINITY && point.iter().all(|x| x.is_finite());
        let mut violation = if is_valid {
            self.collect_violations(&evaluator).into_iter().fold(0.0, f64::max)
        } else {
            f64::INFINITY
        };
        if violation <= FEASIBILITY_TOLERANCE {
            let marginal_entries = self.find_marginal_entries(&evaluator);
            drop(evaluator);
            violation = violation.max(self.test_variation(marginal_entries, &point, get_center));
        }
        Candidate { has_range_error, ..Candidate::new(point, value, violation) }
    }

    /// Evaluates all that the report shows of `point`, in one pass.
    pub(super) fn build_report(&self, point: &[f64]) -> PointReport {
        let mut graph = self.problem.graph.clone();
        let slacks = Vec::from_iter(
            self.problem.constraints.iter().map(|constraint| constraint.build_slack(&mut graph)),
        );
        let named_nodes = Vec::from_iter(self.problem.reported_scalars.iter().map(|(_, node)| *node));
        let violations = Vec::from_iter(self.conjuncts.iter().map(|conjunct| conjunct.relative_violations));
        let mut evaluator: Evaluator =
            Evaluator::new(&graph, &[&violations[..], &slacks, &named_nodes].concat());
        evaluator.evaluate_points(point);
        let get_scalars = |nodes: &[NodeId]| nodes.iter().map(|&node| evaluator.values(node)[0]).collect();
        PointReport {
            violations: self.collect_violations(&evaluator),
            slacks: get_scalars(&slacks),
            named_values: get_scalars(&named_nodes),
        }
    }

    /// Estimates the rounding error of the objective at `point`, if each operation has the relative error
    /// `unit_roundoff`. Returns 0 if there is no finite estimate.
    pub(super) fn estimate_objective_error(&self, point: &[f64], unit_roundoff: f64) -> f64 {
        let mut graph = self.problem.graph.clone();
        let error = graph.build_rounding_error(self.problem.objective, unit_roundoff);
        Some(evaluate_scalars(&graph, &[error], point)[0]).filter(|error| error.is_finite()).unwrap_or(0.0)
    }

    /// Returns each constraint's largest relative violation, which is infinite if an entry is undefined.
    fn collect_violations(&self, evaluator: &Evaluator) -> Vec<f64> {
        let mut violations = vec![f64::NEG_INFINITY; self.problem.constraints.len()];
        for conjunct in &self.conjuncts {
            let entries = evaluator.values(conjunct.relative_violations).iter();
            let maximum = &mut violations[conjunct.constraint_index];
            *maximum = entries
                .map(|&entry| if entry.is_nan() { f64::INFINITY } else { entry })
                .fold(*maximum, f64::max);
        }
        violations
    }

    fn find_marginal_entries(&self, evaluator: &Evaluator) -> Vec<MarginalEntry> {
        // The rounding errors of a sum of K terms grow like a random walk.
        let rounding_error = f64::EPSILON * (2.0 + (self.problem.size() as f64).sqrt());
        let mut entries = Vec::new();
        for &Conjunct { relative_violations, violations: node, .. } in &self.conjuncts {
            let pairs = evaluator.values(relative_violations).iter().zip(evaluator.values(node)).enumerate();
            let marginal_pairs =
                pairs.filter(|(_, (relative_violation, _))| **relative_violation > rounding_error);
            entries.extend(marginal_pairs.map(|(index, (_, &violation))| MarginalEntry {
                node,
                index,
                violation,
                variation: 0.0,
            }));
        }
        entries
    }

    /// Returns 0 if the violation of each of `entries` is small against its variation, and otherwise
    /// `MARGINAL_VIOLATION`.
    fn test_variation<'a>(
        &self,
        mut entries: Vec<MarginalEntry>,
        point: &[f64],
        get_center: impl Fn() -> &'a [f64],
    ) -> f64 {
        for probe_index in 0..PROBE_COUNT {
            if entries.is_empty() {
                break;
            }
            let nodes = Vec::from_iter(entries.iter().map(|entry| entry.node));
            let mut evaluator: Evaluator = Evaluator::new(&self.problem.graph, &nodes);
            evaluator.evaluate_points(&self.build_probe(probe_index, point, &get_center));
            entries.retain_mut(|entry| {
                let change = evaluator.values(entry.node)[entry.index] - entry.violation;
                entry.variation = entry.variation.max(change.abs());
                entry.violation > VARIATION_TOLERANCE * entry.variation
            });
        }
        if entries.is_empty() { 0.0 } else { MARGINAL_VIOLATION }
    }

    /// Returns a point of the domain whose distance from `point` does not depend on the origin. On the simplex,
    /// the probes alternately reweight the entries and move halfway to a vertex. Elsewhere the first one moves
    /// each variable by at most 1, and the others by up to its distance from the center.
    fn build_probe<'a>(
        &self,
        probe_index: usize,
        point: &[f64],
        get_center: impl Fn() -> &'a [f64],
    ) -> Vec<f64> {
        let mut rng = create_rng(0, probe_index as u64);
        if self.problem.domain == Domain::Simplex {
            let mut probe = point.to_vec();
            match probe_index % 2 {
                0 => probe.iter_mut().for_each(|x| *x *= rng.random::<f64>()),
                _ => probe[rng.random_range(0..point.len())] += 1.0,
            }
            let sum: f64 = probe.iter().sum();
            return probe.into_iter().map(|x| x / sum).collect();
        }
        let center = (probe_index > 0).then(get_center);
        let move_entry = |(k, &x): (usize, &f64)| {
            let step = center.map_or(-x.clamp(-1.0, 1.0), |center| center[k] - x);
            x + step * rng.random::<f64>()
        };
        point.iter().enumerate().map(move_entry).collect()
    }
}

/// Whether every infinity in the objective arises at an exact pole, such as log 0 or 1/0, and no exponential or
/// power has underflowed to 0. `evaluator` holds the values of its nodes.
fn is_at_pole(problem: &Problem, evaluator: &Evaluator) -> bool {
    let has_infinity = |node| evaluator.values(node).iter().any(|x| x.is_infinite());
    let has_zero = |node| evaluator.values(node).contains(&0.0);
    problem.graph.find_reachable_nodes(&[problem.objective]).into_iter().all(|node| {
        let op = problem.graph.op(node);
        let creates_infinity = has_infinity(node) && !op.operands().into_iter().any(has_infinity);
        match *op {
            Op::Constant(_) | Op::Unary(Unary::Log, _) => true,
            Op::Unary(Unary::Exp, a) => has_infinity(a) || !creates_infinity && !has_zero(node),
            Op::Unary(Unary::Power(exponent), a) if exponent > 0.0 => {
                !creates_infinity && (has_zero(a) || !has_zero(node))
            }
            Op::Unary(Unary::Power(_) | Unary::Special(_), a) | Op::Binary(Binary::Divide, _, a) => {
                !creates_infinity || has_zero(a)
            }
            Op::Binary(Binary::DivergenceTerm(_), a, b) => !creates_infinity || has_zero(a) || has_zero(b),
            _ => !creates_infinity,
        }
    })
}

/// Evaluates the scalar `nodes` at `point`.
pub(super) fn evaluate_scalars(graph: &Graph, nodes: &[NodeId], point: &[f64]) -> Vec<f64> {
    let mut evaluator: Evaluator = Evaluator::new(graph, nodes);
    evaluator.evaluate_points(point);
    nodes.iter().map(|&node| evaluator.values(node)[0]).collect()
}
