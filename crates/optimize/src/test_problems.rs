//! Seeded convex problems for the property tests, each in any units and origin of its variables.

use baresim_core::random::create_rng;
use baresim_core::{CancellationToken, SolveControl};
use baresim_model::model::Model;
use baresim_model::problem::{Domain, Problem};
use rand::RngExt;

use crate::local::{LocalSolution, LocalSolveOptions, solve_convex};

pub(crate) const DIMENSION: usize = 4;
const ROW_COUNT: usize = 12;

/// An objective and its constraints in the vector `x`. `A` has full rank, `D` does not, and `Q` is positive
/// definite. `y` is noise, `s` its sign, and `c` a cost.
pub(crate) type Family = (&'static str, &'static [&'static str]);

/// Together these use every kind of node, free and bounded variables, and optima of 0.
pub(crate) const CONVEX_FAMILIES: [Family; 24] = [
    ("sum((A @ x - y)**2)", &[]),
    ("sum((D @ x - y)**2)", &[]),
    ("sum((A @ x - A @ c)**2)", &[]),
    ("norm2(A @ x - A @ c)", &[]),
    ("sum((A @ x - y)**2) + 3 * sum(abs(x))", &[]),
    ("sum(abs(A @ x - y))", &[]),
    ("max(abs(A @ x - y))", &[]),
    ("sum(maximum(0.3 * (y - A @ x), 0.7 * (A @ x - y)))", &[]),
    ("sum(log(1 + exp(-s * (A @ x)))) + 0.1 * sum(x**2)", &[]),
    ("0.1 * sum(x**2) - sum(log(normal_cdf(s * (A @ x))))", &[]),
    ("sum(abs(A @ x - y)**1.5)", &[]),
    ("dot(x, Q @ x) - dot(c, x)", &["sum(x) == 1", "x >= 0"]),
    ("sqrt(dot(x, Q @ x))", &["sum(x) == 1"]),
    ("norm2(A @ x - y) + 2 * norm2(x[:2]) + 2 * norm2(x[2:])", &[]),
    ("dot(c, x)", &["A @ x <= 1 + abs(y)", "A @ x >= -1"]),
    ("dot(c, x)", &["norm2(A @ x - y) <= 1.2 * norm2(y)"]),
    ("-sum(log(1 + abs(y) - A @ x)) - sum(log(1 + A @ x))", &[]),
    ("cvar(A @ x, uniform(12), 0.75)", &["sum(x) == 1", "-1 <= x <= 1"]),
    ("sum(x * log(x)) + dot(c, x)", &["sum(x) == 1", "x >= 0"]),
    ("-sqrt(x[0] - x[1]) - log(x[2] - x[3] - x[0])", &["-2 <= x <= 2"]),
    ("kl(x[:2], x[2:]) + sum((x - abs(c))**2)", &["x >= 0"]),
    ("dot(c, x)", &["hellinger(x, 1 + abs(c)) <= 0.1", "x >= 0"]),
    ("smooth_l1(x, 1 + abs(c), 0.5) + js(x, [1, 2, 3, 4])", &["sum(x) <= 3", "x >= 0"]),
    ("power(x, 1 + abs(c), 3) + neyman(x, [1, 2, 3, 4])", &["sum(x) <= 3", "x >= 0"]),
];

/// How `x` depends on the decision variables.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Coordinates {
    Natural,
    /// Units that differ by up to 1e12.
    Scaled,
    /// The same, with origins up to 1e4 units away.
    Shifted,
}

pub(crate) fn build_problem(
    (objective, constraints): Family,
    seed: u64,
    coordinates: Coordinates,
) -> Problem {
    let mut rng = create_rng(seed, 0);
    let mut draw_vector =
        |len: usize| -> Vec<f64> { (0..len).map(|_| rng.random_range(-1.0..1.0)).collect() };
    let matrix: Vec<Vec<f64>> = (0..ROW_COUNT).map(|_| draw_vector(DIMENSION)).collect();
    let dependent_matrix: Vec<[f64; 4]> =
        matrix.iter().map(|row| [row[0], row[1], row[2], row[1] + 2.0 * row[2]]).collect();
    let (noise, costs) = (draw_vector(ROW_COUNT), draw_vector(DIMENSION));
    let signs: Vec<f64> = noise.iter().map(|x| x.signum()).collect();
    let units: Vec<f64> = draw_vector(DIMENSION).iter().map(|x| 1e6f64.powf(*x)).collect();
    let origins: Vec<f64> = draw_vector(DIMENSION).iter().map(|x| x * 1e4f64.powf(x.abs())).collect();
    let definition = match coordinates {
        Coordinates::Natural => "q".to_owned(),
        Coordinates::Scaled => format!("q * {units:?}"),
        Coordinates::Shifted => format!("q * {units:?} + {origins:?}"),
    };
    let builder = Problem::minimize(objective)
        .over(Domain::Reals)
        .size(DIMENSION)
        .define("x", definition)
        .define("A", format!("{matrix:?}"))
        .define("D", format!("{dependent_matrix:?}"))
        .define("Q", "transpose(A) @ A")
        .define("y", format!("{noise:?}"))
        .define("s", format!("{signs:?}"))
        .define("c", format!("{costs:?}"));
    constraints
        .iter()
        .fold(builder, |builder, &constraint| builder.subject_to(constraint))
        .build()
        .expect(objective)
}

pub(crate) fn build_model(family: Family, seed: u64, coordinates: Coordinates) -> Model {
    Model::from_problem(&build_problem(family, seed, coordinates))
}

pub(crate) fn create_control() -> SolveControl {
    SolveControl::new(0, 1.0, CancellationToken::default(), None)
}

/// Solves `model` from the origin with unit scales, which are wrong unless its coordinates are natural.
pub(crate) fn solve_from_origin(model: &Model) -> LocalSolution {
    let (start, scales) =
        (vec![0.0; model.original_variable_count], vec![1.0; model.original_variable_count]);
    solve_convex(&create_control(), model, &LocalSolveOptions::new(&start, &scales))
        .expect("the model is convex")
}
