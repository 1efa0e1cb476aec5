//! Seeded property tests of the convex solve and of the convexity rules.

use baresim_core::random::create_rng;
use baresim_model::model::Model;
use baresim_model::problem::{Domain, Problem};
use rand::seq::IndexedRandom;
use rand::{Rng, RngExt};

use super::TerminationStatus;
use crate::conic::{ConicOutcome, solve_conic};
use crate::convex_program::ConvexProgram;
use crate::test_problems::{
    CONVEX_FAMILIES, Coordinates, DIMENSION, Family, build_model, create_control, solve_from_origin,
};

const ALL_COORDINATES: [Coordinates; 3] = [Coordinates::Natural, Coordinates::Scaled, Coordinates::Shifted];

#[test]
fn optimum_and_proof_are_invariant_to_units_and_origins() {
    let mut failures = Vec::new();
    for (family, seed) in
        CONVEX_FAMILIES.into_iter().flat_map(|family| (0..3).map(move |seed| (family, seed)))
    {
        let expected = solve_from_origin(&build_model(family, seed, Coordinates::Natural)).value;
        for coordinates in ALL_COORDINATES {
            let solution = solve_from_origin(&build_model(family, seed, coordinates));
            let (value, bound) = (solution.value, solution.dual_bound);
            let tolerance = 1e-6 * expected.abs() + 1e-9;
            if !((value - expected).abs() <= tolerance && (bound.value() - expected).abs() <= tolerance) {
                failures.push(format!(
                    "{family:?}, seed {seed}, {coordinates:?}: {value}, {bound:?}, expected {expected}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn conic_solver_alone_reaches_the_optimum() {
    for family in CONVEX_FAMILIES.into_iter().filter(|family| !family.0.contains("normal_cdf")) {
        let model = build_model(family, 0, Coordinates::Natural);
        let program = ConvexProgram::from_model(&model).unwrap();
        let center: Vec<f64> = (0..model.variable_count()).map(|k| 0.1 / (1 + k) as f64).collect();
        let solution = solve_conic(&create_control(), &program, &center, &[1.0; DIMENSION], false).unwrap();
        let ConicOutcome::Optimal { point, .. } = solution.outcome else {
            panic!("{family:?} has an optimum")
        };
        let actual = model.view(model.objective).evaluate(&model.evaluate_variables(&point));
        let expected = solve_from_origin(&model).value;
        assert!(
            (actual - expected).abs() <= 1e-5 * (1.0 + expected.abs()),
            "{family:?}: {actual}, expected {expected}"
        );
    }
}

#[test]
fn infeasibility_and_unboundedness_are_proved_in_any_coordinates() {
    let cases: [(Family, TerminationStatus); 5] = [
        (("sum(x**2)", &["norm2(A @ x - y) <= 0.01"]), TerminationStatus::Infeasible),
        (("dot(c, x)", &["A @ x <= -1", "A @ x >= -0.5"]), TerminationStatus::Infeasible),
        (("-log(x[0] - x[1])", &["x[0] <= x[1] - 1"]), TerminationStatus::Infeasible),
        (("dot(c, x)", &["A[:2] @ x <= 1"]), TerminationStatus::Unbounded),
        (("sum((A[:2] @ x - 1)**2) + dot(c, x)", &[]), TerminationStatus::Unbounded),
    ];
    let mut failures = Vec::new();
    for (family, expected) in cases {
        for (seed, coordinates) in
            (0..3).flat_map(|seed| ALL_COORDINATES.map(|coordinates| (seed, coordinates)))
        {
            let solution = solve_from_origin(&build_model(family, seed, coordinates));
            if solution.status != expected {
                failures.push(format!("{family:?}, seed {seed}, {coordinates:?}: {solution:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Grammar productions, in which each `#` is a scalar expression.
const PRODUCTIONS: [&str; 18] = [
    "(# + #)",
    "(# - #)",
    "(# * #)",
    "(-#)",
    "#**2",
    "#**3",
    "#**1.5",
    "(1 / #)",
    "(#**2 / #)",
    "exp(#)",
    "log(#)",
    "log(exp(#) + exp(#))",
    "sqrt(#)",
    "sqrt(#**2 + #**2)",
    "abs(#)",
    "maximum(#, #)",
    "minimum(#, #)",
    "kl(#, #)",
];

fn generate_expression(rng: &mut impl Rng, depth: usize) -> String {
    if depth == 0 || rng.random_bool(0.3) {
        return format!("(q[{}] + {})", rng.random_range(0..2), [0.0, 0.5, -1.0, 2.0].choose(rng).unwrap());
    }
    let mut fragments = PRODUCTIONS.choose(rng).unwrap().split('#');
    let prefix = fragments.next().unwrap().to_owned();
    format!(
        "({})",
        fragments.fold(prefix, |source, fragment| source + &generate_expression(rng, depth - 1) + fragment)
    )
}

#[test]
fn convex_verdicts_satisfy_jensens_inequality_and_bounds_hold() {
    let mut convex_count = 0;
    for seed in 0..600 {
        let mut rng = create_rng(seed, 0);
        let source = format!("{} + 0.5 * q[0]", generate_expression(&mut rng, 3));
        let low = *[-2.0, 0.0].choose(&mut rng).unwrap();
        let builder =
            Problem::minimize(&source).over(Domain::Reals).size(2).subject_to(format!("{low} <= q <= 2"));
        let Ok(problem) = builder.build() else { continue };
        let model = Model::from_problem(&problem);
        let is_canonical = ConvexProgram::from_model(&model).is_some();
        if !(is_canonical || model.is_convex()) {
            continue;
        }
        convex_count += 1;
        let bound = is_canonical
            .then(|| solve_from_origin(&model).dual_bound.apply_objective_transforms(&model).value());
        let evaluate = |point: [f64; 2]| problem.objective_at(&point).unwrap();
        for _ in 0..40 {
            let [a, b] = [(); 2].map(|()| [(); 2].map(|()| rng.random_range(low..2.0)));
            let (value_a, value_b) = (evaluate(a), evaluate(b));
            if value_a.is_finite() && value_b.is_finite() {
                let tolerance = 1e-9 * (1.0 + value_a.abs() + value_b.abs());
                let midpoint_value = evaluate([0, 1].map(|k| a[k].midpoint(b[k])));
                assert!(
                    midpoint_value <= value_a.midpoint(value_b) + tolerance,
                    "{source} between {a:?} and {b:?}"
                );
                assert!(
                    bound.is_none_or(|bound| bound <= value_a + tolerance),
                    "{source}: {bound:?} passes {value_a}"
                );
            }
        }
    }
    assert!(convex_count >= 100, "only {convex_count} expressions were convex");
}
