//! Seeded property tests: with either kind of relaxation, no bound passes the value of a feasible point.

use baresim_core::SolveControl;
use baresim_core::random::create_rng;
use baresim_model::model::{BranchingVariables, Model};
use baresim_model::problem::{Domain, Problem};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::{BranchAndBound, ConvexRelaxation, NodeRelaxation, PolyhedralRelaxation};

const DIMENSION: usize = 3;

/// Grammar productions, in which each `#` is a scalar expression. Some are undefined, infinite or
/// discontinuous at points of the grid.
const PRODUCTIONS: [&str; 24] = [
    "(# + #)",
    "(# - 0.75 * #)",
    "(# * #)",
    "(# * # * #)",
    "(# / #)",
    "#**2",
    "#**3",
    "exp(0.25 * #)",
    "log(#)",
    "sqrt(#)",
    "sin(#)",
    "cos(3 * #)",
    "tanh(#)",
    "abs(#)",
    "maximum(#, #)",
    "minimum(#, #)",
    "floor(#)",
    "where(# <= #, #, #)",
    "where(# > 0.5, 1, #)",
    "count(q >= 0.5)",
    "count(q > 0)",
    "count(q == 1)",
    "kl(q, [0, 0.5, 0.25])",
    "kl(q + 2, [1, 2, 3])",
];

fn generate_expression(rng: &mut impl Rng, depth: usize) -> String {
    if depth == 0 || rng.random_bool(0.15) {
        let (scale, offset) =
            ([1.0, 1.0, -1.0, 2.0].choose(rng).unwrap(), [0.0, 0.0, 0.5, -1.0].choose(rng).unwrap());
        return format!("({scale} * q[{}] + {offset})", rng.random_range(0..DIMENSION));
    }
    let mut fragments = PRODUCTIONS.choose(rng).unwrap().split('#');
    let prefix = fragments.next().unwrap().to_owned();
    format!(
        "({})",
        fragments.fold(prefix, |source, fragment| source + &generate_expression(rng, depth - 1) + fragment)
    )
}

/// A random problem on a box, with its source text, and its least finite value on a grid that includes the
/// discontinuities.
fn generate_problem(seed: u64) -> (Problem, String, f64) {
    let rng = &mut create_rng(seed, 0);
    let objective = format!("{} + 0.125 * {}", generate_expression(rng, 2), generate_expression(rng, 1));
    let [a, b] = [(); 2].map(|()| generate_expression(rng, 1 + seed as usize % 2));
    let constraint = match rng.random_range(0..4) {
        0 => format!("{a} <= 1"),
        1 => format!("{a} >= 0.5"),
        2 => format!("{a} <= 0 or {b} >= 1"),
        _ => format!("q[0] == floor(q[0]) and {a} <= 2 and {b} >= -1"),
    };
    let builder = Problem::minimize(&objective).over(Domain::Reals).size(DIMENSION);
    let source = format!("seed {seed}: {objective} subject to {constraint}");
    let problem = builder.subject_to("-2 <= q <= 2").subject_to(&constraint).build().expect(&source);
    let grid =
        (0..9usize.pow(3)).map(|index| [1, 9, 81].map(|stride| (index / stride % 9) as f64 / 2.0 - 2.0));
    let mut values: Vec<_> = grid.map(|point| (problem.objective_at(&point).unwrap(), point)).collect();
    values.retain(|(value, _)| value.is_finite());
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let is_feasible = |point: &[f64]| problem.conditions_at(point).unwrap().iter().all(|&slack| slack >= 0.0);
    let minimum = values.iter().find(|(_, point)| is_feasible(point)).map_or(f64::INFINITY, |entry| entry.0);
    (problem, source, minimum)
}

/// The bound on the objective after a few batches, with the cutoff just above `feasible_value` if possible.
fn compute_bound(model: &Model, relaxation: impl NodeRelaxation, feasible_value: f64) -> f64 {
    let has_transforms = model.apply_objective_transforms(0.3) != (0.3, 1.0);
    let cutoff =
        if has_transforms { f64::INFINITY } else { feasible_value + 1e-3 * (1.0 + feasible_value.abs()) };
    let (control, mut tree) = (SolveControl::default(), BranchAndBound::new(relaxation));
    while tree.can_continue(cutoff) && tree.node_count() < 25 {
        tree.solve_batch(&control, cutoff);
    }
    let bound = tree.lower_bound();
    if bound.is_finite() { model.apply_objective_transforms(bound).0 } else { bound }
}

/// A sum of squares with a reward for each variable that passes a threshold or its neighbor, which perspective
/// cuts relax. The two indicators of each pair of variables can be optimized in closed form.
#[test]
fn perspective_cuts_keep_the_minimum_of_a_separable_problem() {
    for seed in 0..40 {
        let rng = &mut create_rng(seed, 1);
        let [a, b, c, reward]: [f64; 4] = [(); 4].map(|()| rng.random_range(0.1..1.0));
        let objective = format!(
            "1 + (q[0] + {a})**2 + 3 * (q[1] - {b})**2 + (q[2] - {c})**2 - {reward} * count(q[0] >= q[1]) \
             + 0.3 * count(abs(q[2]) > 0.01)"
        );
        let expected = 1.0 + (0.75 * (a + b).powi(2) - reward).min(0.0) + (c - 0.01).powi(2).min(0.3);
        let problem =
            Problem::minimize(&objective).over(Domain::Reals).size(DIMENSION).subject_to("-2 <= q <= 2");
        let model = Model::from_problem(&problem.build().unwrap());
        let relaxation = PolyhedralRelaxation::new(&model, &[0.3; DIMENSION], &[1.0; DIMENSION]).unwrap();
        let bound = compute_bound(&model, relaxation, expected);
        assert!(expected - 1e-4 < bound && bound <= expected, "{objective}: {bound}, expected {expected}");
    }
}

#[test]
fn bounds_of_random_problems_never_pass_a_feasible_value() {
    let (center, scales) = ([0.3; DIMENSION], [1.0; DIMENSION]);
    let mut finite_counts = [0, 0];
    for seed in 0..400 {
        let (problem, source, feasible_value) = generate_problem(seed);
        if feasible_value.is_infinite() {
            continue;
        }
        let model = Model::from_problem(&problem);
        let branching = BranchingVariables::from_model(&model, &center);
        let bounds = [
            PolyhedralRelaxation::new(&model, &center, &scales)
                .map(|x| compute_bound(&model, x, feasible_value)),
            ConvexRelaxation::new(&branching, &center, &scales)
                .map(|x| compute_bound(&model, x, feasible_value)),
        ];
        for (kind, bound) in bounds.into_iter().enumerate() {
            let bound = bound.unwrap_or(f64::NEG_INFINITY);
            let max_bound = feasible_value + 1e-12 * (1.0 + feasible_value.abs());
            assert!(bound <= max_bound, "kind {kind}, {source}: {bound} > {feasible_value}");
            finite_counts[kind] += usize::from(bound.is_finite());
        }
    }
    assert!(finite_counts[0] > 200 && finite_counts[1] > 40, "finite bounds: {finite_counts:?}");
}

#[test]
fn bound_includes_a_point_where_both_sides_of_a_constraint_are_infinite() {
    let problem = Problem::minimize("q[0]").over(Domain::Reals).size(DIMENSION).subject_to("-2 <= q <= 2");
    let problem = problem.subject_to("kl(q, [1, 1, 1]) <= 1 / (q[1] - 0.5)**2").build().unwrap();
    let model = Model::from_problem(&problem);
    let relaxation = PolyhedralRelaxation::new(&model, &[0.3; DIMENSION], &[1.0; DIMENSION]).unwrap();
    assert!(compute_bound(&model, relaxation, -2.0) <= -2.0);
}
