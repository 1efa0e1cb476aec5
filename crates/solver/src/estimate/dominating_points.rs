//! Finds the points to tilt the law to: the minimizers of the rate function on each branch of the event.
//!
//! A nonlinear branch may have any number of them. After each one, a cutting plane removes the half-space
//! that its tilt covers, until the rest is empty or negligible (Bai, Huang, Lam and Zhao, 2022).

use baresim_core::Result;
use baresim_core::linalg::dot;
use baresim_engine::ExecutionContext;
use baresim_model::expr::{Binary, Graph, NodeId, Op};
use baresim_model::problem::{Constraint, Domain, Problem};

use super::Scheme;
use super::event::Event;
use super::event_tree::{Leaf, TreeBuilder};
use crate::solve::find_local_minima;

/// Each iteration gains about one digit of the optimal mass, and the tilt needs only a few digits.
const MAX_MASS_ITERATIONS: usize = 8;
const MASS_TOLERANCE: f64 = 1e-4;
/// The limits on the number of tilts, and on its square times the dimension, which is the size of their weights.
const MAX_TILT_COUNT: usize = 1024;
const MAX_WEIGHT_ENTRY_COUNT: usize = 10_000_000;
const MAX_CUT_COUNT: usize = 24;
/// A cutting plane lies this many nats of weight before its point.
const CUT_DEPTH: f64 = 2.0;
/// A point is negligible if n times its rate is more than this above the least.
const MAX_EXPONENT_GAP: f64 = 16.0;

/// Returns the local minimizers of the rate subject to `constraints`, which are nodes of `graph`.
pub(super) fn minimize_rate(
    execution: &ExecutionContext,
    problem: &Problem,
    scheme: &Scheme,
    graph: &Graph,
    constraints: &[Constraint],
) -> Result<Vec<Vec<f64>>> {
    // On the simplex the rate is the minimum over m of D(mq), which has the minimizers of D only in the
    // power family. For other divergences, m and q are found by alternating minimization.
    let is_mass_invariant = problem.domain != Domain::Simplex || scheme.get_power_order().is_some();
    let (mut mass, mut points) = (1.0, Vec::new());
    for _ in 0..MAX_MASS_ITERATIONS {
        points = find_local_minima(
            execution,
            &scheme.build_rate_problem(problem, graph.clone(), constraints.to_vec(), mass),
        )?;
        match points
            .first()
            .filter(|_| !is_mass_invariant)
            .map(|minimizer| scheme.compute_optimal_mass(minimizer))
        {
            Some(optimal_mass) if (optimal_mass / mass - 1.0).abs() > MASS_TOLERANCE => mass = optimal_mass,
            _ => break,
        }
    }
    Ok(points)
}

/// The branches of an event: conjunctions of constraints that are nodes of `graph`.
pub(super) struct Branches {
    graph: Graph,
    /// The constraints of each branch, and whether all of them are linear.
    branches: Vec<(Vec<Constraint>, bool)>,
    max_point_count: usize,
}

impl Branches {
    /// Returns `None` if the event of `problem` has more branches than a mixture can have tilts.
    pub(super) fn from_problem(problem: &Problem) -> Option<Self> {
        let event = Event::new(problem);
        let (tree, mut graph) =
            (TreeBuilder::new(&event.graph).build_tree(event.indicator), event.graph.clone());
        let max_point_count = (MAX_WEIGHT_ENTRY_COUNT / problem.size()).isqrt().clamp(4, MAX_TILT_COUNT);
        let branches = match &tree.expand_branches(max_point_count)?[..] {
            [leaves] => vec![(problem.constraints.clone(), are_linear(leaves))],
            branches => Vec::from_iter(branches.iter().map(|leaves| {
                let build_constraint =
                    |leaf: &&Leaf| build_leaf_constraint(&mut graph, problem.variables, leaf);
                (leaves.iter().map(build_constraint).collect(), are_linear(leaves))
            })),
        };
        Some(Self { graph, branches, max_point_count })
    }

    pub(super) fn is_polyhedral(&self) -> bool {
        self.branches.iter().all(|branch| branch.1)
    }

    /// Returns points whose tilts together cover the event at the size `n`, or `None` if they are too many.
    pub(super) fn find_points(
        mut self,
        execution: &ExecutionContext,
        problem: &Problem,
        scheme: &Scheme,
        n: f64,
    ) -> Result<Option<Vec<Vec<f64>>>> {
        let (mut points, mut min_exponent, mut cut_count) = (Vec::<Vec<f64>>::new(), f64::INFINITY, 0);
        for (mut constraints, is_linear) in self.branches {
            while !execution.is_stopped() {
                let minima = minimize_rate(execution, problem, scheme, &self.graph, &constraints)?;
                let Some(point) = minima.into_iter().next() else { break };
                let mass =
                    if problem.domain == Domain::Simplex { scheme.compute_optimal_mass(&point) } else { 1.0 };
                let sums = scheme.map_scaled_point_to_sums(&point, mass);
                let exponent = n * scheme.compute_rate_of_sums(&sums);
                min_exponent = min_exponent.min(exponent);
                if exponent > min_exponent + MAX_EXPONENT_GAP {
                    break;
                }
                let is_duplicate = points
                    .iter()
                    .any(|other| other.iter().zip(&point).all(|(a, b)| (a - b).abs() <= 1e-9 * a.abs()));
                points.extend((!is_duplicate).then_some(point));
                if is_linear || exponent < CUT_DEPTH {
                    break;
                }
                constraints.push(build_cut(&mut self.graph, problem.variables, scheme, (&sums, mass), n));
                cut_count += usize::from(
                    constraints.iter().filter(|constraint| constraint.text == CUT_TEXT).count() > 1,
                );
                if cut_count > MAX_CUT_COUNT || points.len() > self.max_point_count {
                    log::debug!("{} tilts do not cover the event", points.len());
                    return Ok(None);
                }
            }
        }
        Ok(Some(points))
    }
}

const CUT_TEXT: &str = "cutting plane";

fn are_linear(leaves: &[&Leaf]) -> bool {
    leaves.iter().all(|leaf| leaf.as_half_space().is_some())
}

/// Builds Σ coefficient·entry ≥ `bound`, where `terms` holds the nodes of the entries with their coefficients.
fn build_inequality(graph: &mut Graph, terms: Vec<(NodeId, Vec<f64>)>, bound: f64, text: &str) -> Constraint {
    let mut sum = graph.add_scalar(0.0);
    for (right, coefficients) in terms {
        let (inner_dimension, left) = (coefficients.len(), graph.add_constant(coefficients));
        let product = graph.add_node(Op::MatMul { left, right, inner_dimension }, 1);
        sum = graph.add_binary(Binary::Add, sum, product);
    }
    let bound = graph.add_scalar(bound);
    Constraint::from_predicate(text, graph.add_binary(Binary::LessEqual, bound, sum))
}

fn build_leaf_constraint(graph: &mut Graph, variables: NodeId, leaf: &Leaf) -> Constraint {
    let (terms, bound) = match leaf {
        Leaf::HalfSpace(face) => {
            (vec![(graph.add_gather(variables, face.indices.clone()), face.normal.clone())], face.offset)
        }
        Leaf::Nonlinear(inequality) => {
            let gather_terms = |terms: &[((NodeId, u32), f64)]| {
                (
                    graph.add_gather(terms[0].0.0, terms.iter().map(|term| term.0.1).collect()),
                    terms.iter().map(|term| term.1).collect(),
                )
            };
            (
                inequality.form.terms.chunk_by(|a, b| a.0.0 == b.0.0).map(gather_terms).collect(),
                -inequality.form.constant,
            )
        }
    };
    build_inequality(graph, terms, bound, "branch")
}

/// Builds the constraint that the weight under the tilt to `sums`, which is `mass` times a point, exceeds
/// its value at `sums` by `CUT_DEPTH` nats.
fn build_cut(
    graph: &mut Graph,
    variables: NodeId,
    scheme: &Scheme,
    (sums, mass): (&[f64], f64),
    n: f64,
) -> Constraint {
    // The tilt to an endpoint of the support is infinite, or undefined after rounding.
    const ENDPOINT_SLOPE: f64 = 30.0;
    let compute_slope =
        |(k, (sum, &p)): (usize, (&f64, &f64))| match -scheme.compute_tilt_parameter(k, sum / p) {
            _ if p == 0.0 => 0.0,
            slope if slope.is_finite() => slope,
            _ => ENDPOINT_SLOPE.copysign(scheme.mean[k] - sum),
        };
    let slopes = Vec::from_iter(sums.iter().zip(&scheme.reference).enumerate().map(compute_slope));
    // The sums are an affine function of the point.
    let origin_term = dot(&slopes, &scheme.map_scaled_point_to_sums(sums, 0.0));
    let bound = (dot(&slopes, sums) - origin_term + CUT_DEPTH / (n * scheme.scale)) / mass;
    build_inequality(graph, vec![(variables, scheme.pull_back_gradient(slopes))], bound, CUT_TEXT)
}
