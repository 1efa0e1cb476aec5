//! Seeded property tests: no certificate, however wrong, yields a false claim.

use baresim_core::Generator;
use baresim_core::random::create_rng;
use baresim_model::model::{Interval, Model};
use baresim_model::problem::{Domain, Problem};
use rand::RngExt;

use super::lagrangian::Minorant;
use super::*;
use crate::convex_program::ConvexProgram;
use crate::linear_constraint::LinearConstraint;
use crate::test_problems::{CONVEX_FAMILIES, Coordinates, build_model, solve_from_origin};

fn build_small_model(objective: &str, constraints: &[&str]) -> Model {
    let builder = Problem::minimize(objective).over(Domain::Reals).size(2);
    Model::from_problem(
        &constraints.iter().fold(builder, |builder, &text| builder.subject_to(text)).build().unwrap(),
    )
}

#[test]
fn corrupted_certificate_never_passes_a_feasible_value() {
    let mut finite_count = 0;
    for (seed, family) in (0..).zip(CONVEX_FAMILIES) {
        let model = build_model(family, seed, Coordinates::Natural);
        let (solution, program) = (solve_from_origin(&model), ConvexProgram::from_model(&model).unwrap());
        let limit = solution.value + 1e-9 * (1.0 + solution.value.abs());
        let multipliers: Vec<f64> =
            solution.multipliers[..model.rows.len()].iter().map(|entry| entry.1).collect();
        let mut rng = create_rng(seed, 1);
        for noise in [1e-9, 1e-5, 1e-2, 1.0, 1e3].repeat(3) {
            let mut corrupt = |entries: &[f64]| -> Vec<f64> {
                entries.iter().map(|x| x + noise * rng.random_range(-1.0..1.0)).collect()
            };
            let (point, multipliers) = (corrupt(&solution.point), corrupt(&multipliers));
            let repaired_bound = check_bound(&model, &point, &multipliers);
            let mut dual =
                DualPoint::from_tangents(&program, &program.evaluate(&point), &multipliers, |_| None);
            dual.slopes = corrupt(&dual.slopes);
            let raw_bound = CheckedBound::from_dual_value(
                Minorant::new(&program, 1.0, &mut dual).minimize(&program, &point),
            );
            for bound in [repaired_bound, raw_bound, check_infeasibility(&model, &point, &multipliers)] {
                assert!(
                    bound.value() <= limit,
                    "{family:?}, noise {noise}: {bound:?} passes {}",
                    solution.value
                );
                finite_count += usize::from(bound.value().is_finite());
            }
        }
    }
    assert!(finite_count >= 200, "only {finite_count} bounds were finite");
}

#[test]
fn small_gradient_along_a_flat_direction_proves_nothing() {
    // The point is optimal in the second variable alone, with the value 0.2. The minimum is 0.
    let model = build_small_model("(q[0] + 1e7 * q[1] - 2)**2 + (q[0] + 2e7 * q[1] - 3)**2", &[]);
    assert!(check_bound(&model, &[0.0, 1.6e-7], &[]).value() <= 1e-20);
    let model = build_small_model("1 + (q[0] - q[1])**2 - 1e-12 * q[0]", &[]);
    assert_eq!(check_bound(&model, &[0.0, 0.0], &[]), CheckedBound::TRIVIAL);
}

#[test]
fn canceling_multipliers_do_not_hide_the_objective() {
    let model = build_small_model("q[0]", &["q[0] - q[1] <= 0", "q[1] - q[0] <= 0"]);
    assert_eq!(check_bound(&model, &[0.0, 0.0], &[1e20, 1e20]), CheckedBound::TRIVIAL);
}

#[test]
fn nearly_parallel_rows_are_no_farkas_certificate() {
    let model = build_small_model("0 * q[0]", &["q[0] + q[1] >= 1", "q[0] + (1 + 1e-12) * q[1] <= 0"]);
    assert!(!check_infeasibility(&model, &[0.0, 0.0], &[1.0, 1.0]).is_infeasible());
    let model = build_small_model("0 * q[0]", &["q[0] + q[1] >= 1", "q[0] + q[1] <= 0"]);
    assert!(check_infeasibility(&model, &[0.0, 0.0], &[1.0, 1.001]).is_infeasible());
}

#[test]
fn linear_bound_is_exact_at_the_dual_optimum_and_lower_elsewhere() {
    // The minimum of x + 2y subject to x + y ≥ 1 on [0, 4]² is 1, with the multiplier −1.
    let program = LinearProgram { cost: &[1.0, 2.0], constant: 0.0, lower: &[0.0; 2], upper: &[4.0; 2] };
    let check = |multiplier| {
        let range = Interval::new(1.0, f64::INFINITY);
        program.check_bound([WeightedRow { terms: [(0, 1.0), (1, 1.0)], range, multiplier }]).value()
    };
    assert!((1.0 - 1e-14..=1.0).contains(&check(-1.0)));
    for multiplier in [-1.1, -0.9, 0.0, 5.0, f64::NAN, f64::NEG_INFINITY] {
        assert!(check(multiplier) < 0.95, "multiplier {multiplier}");
    }
}

#[test]
fn separable_bound_is_exact_at_the_dual_optimum_and_lower_elsewhere() {
    // The minimum of kl(q, [1, 1]) subject to q₀ + q₁ ≤ 1 is 1 − log 2, with the multiplier log 2.
    let (generator, upper) = (Generator::Power(1.0), f64::INFINITY);
    let term = SeparableTerm {
        generator,
        weight: 1.0,
        scale: 1.0,
        offset: 0.0,
        linear_cost: 0.0,
        lower: 0.0,
        upper,
    };
    let constraints = [LinearConstraint::new(2, [(0, 1.0), (1, 1.0)].into_iter(), -1.0)];
    let check = |multiplier| check_separable(2, |_| term, 0.0, &constraints, &[multiplier]).value();
    let expected = 1.0 - 2f64.ln();
    assert!((expected - 1e-14..=expected).contains(&check(2f64.ln())));
    for multiplier in [0.5, 1.0, -3.0, f64::NAN, f64::INFINITY] {
        assert!(check(multiplier) < expected - 0.01, "multiplier {multiplier}");
    }
}

#[test]
fn ray_is_accepted_only_if_the_objective_diverges_on_it() {
    let cases: [(&str, &[&str], bool); 10] = [
        ("-q[0]", &["q[0] - q[1] <= 1"], true),
        ("sin(q[0]) - log(1 + q[1])", &[], true),
        ("q[0]**2 - q[1]**3", &[], true),
        ("-q[0]", &["q[0] <= 1e14"], false),
        ("-q[0]", &["q[0] - 0.9999 * q[1] <= 1"], false),
        ("-q[0]", &["q[0] - q[1] <= -1"], false),
        ("1 + exp(-q[0])", &[], false),
        ("1e-30 * q[0]**2 - q[1]", &[], false),
        ("exp(q[0]) - exp(0.5 * q[1])", &[], false),
        ("-q[0] + sqrt(1e20 - q[1] - q[0])", &[], false),
    ];
    for (objective, constraints, expected) in cases {
        let model = build_small_model(objective, constraints);
        assert_eq!(
            check_ray(&model, &[0.0, 0.0], &[1.0, 1.0]),
            expected,
            "{objective} subject to {constraints:?}"
        );
    }
}

#[test]
fn curve_and_pole_must_stay_feasible() {
    let parabola = build_small_model("-q[0]", &["q[0]**2 <= q[1]"]);
    assert!(check_curve(&parabola, &[0.0, 0.0], &[1.0, 1.0], &[1.0, 2.5]));
    assert!(!check_curve(&parabola, &[0.0, 0.0], &[1.0, 1.0], &[1.0, 1.5]));
    for (limit, expected) in [("q[0] >= 0", true), ("q[0] >= 1e-20", false)] {
        let model = build_small_model("log(q[0]) + q[1]**2", &[limit]);
        assert_eq!(check_pole(&model, &[0.0, 0.0], &[1.0, 0.0]), expected, "{limit}");
    }
}
