//! Proofs and multipliers through the public interface, on problems whose answers are known.

use baresim::{Domain, Multiplier, Options, Problem, Solution, Status};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn solve_problem(objective: &str, domain: Domain, size: usize, constraints: &[&str]) -> Solution {
    let builder = Problem::minimize(objective).over(domain).size(size);
    let builder = constraints.iter().fold(builder, |builder, &constraint| builder.subject_to(constraint));
    builder.build().unwrap().solve(&Options::default()).unwrap()
}

fn assert_proves_minimum(objective: &str, domain: Domain, size: usize, constraints: &[&str], expected: f64) {
    let solution = solve_problem(objective, domain, size, constraints);
    let (actual, bound) = (solution.value().unwrap(), solution.bound());
    let context =
        format!("{objective} subject to {constraints:?}: {actual}, bound {bound:?}, expected {expected}");
    assert!(solution.proved() && (actual - expected).abs() <= 1e-6 * expected.abs(), "{context}");
    assert!(bound.unwrap() <= expected + 1e-8 * expected.abs(), "{context}");
}

#[test]
fn regression_minimum_is_independent_of_origin_and_unit_of_the_predictor() {
    for (origin, unit) in [(0.0, 1.0), (2020.0, 1.0), (0.0, 1e6), (2020.0, 1e-6), (-300.0, 1e4)] {
        let x = [1.0, 2.0, 3.0, 4.0].map(|step| (origin + step) * unit);
        let residuals = format!("[1, 3, 2, 4] - q[0] - q[1] * {x:?} - q[2] * {x:?}**2");
        assert_proves_minimum(&format!("sum(({residuals})**2)"), Domain::Reals, 3, &[], 1.8);
        assert_proves_minimum(&format!("norm2({residuals})"), Domain::Reals, 3, &[], 1.8f64.sqrt());
        assert_proves_minimum(&format!("sum(abs({residuals}))"), Domain::Reals, 3, &[], 2.0);
    }
}

#[test]
fn badly_scaled_linear_programs_are_solved() {
    assert_proves_minimum(
        "sum(q)",
        Domain::Positives,
        24,
        &["q[0] >= 1", "q[1:] >= 2 * q[:-1]"],
        16_777_215.0,
    );
    assert_proves_minimum("dot([1e10, 2, 1], q)", Domain::Simplex, 3, &[], 1.0);
    assert_proves_minimum("-q[0]", Domain::Positives, 1, &["q[0] <= 1e14"], -1e14);
    let wedge = ["q[0] + q[1] >= 1", "q[0] + (1 + 1e-7) * q[1] <= 0"];
    assert_proves_minimum("sum(abs(q))", Domain::Reals, 2, &wedge, 20_000_001.0);
}

#[test]
fn start_on_the_boundary_of_a_domain_reaches_the_minimum() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(5);
    for _ in 0..10 {
        let (unit, radius) = (10f64.powi(rng.random_range(-6..7)), 10f64.powf(rng.random_range(-3.0..3.0)));
        let (argument, limit) = (format!("{unit} * (q[0] - q[1])"), format!("-{radius} <= q <= {radius}"));
        let maximum = 2.0 * unit * radius;
        assert_proves_minimum(&format!("-sqrt({argument})"), Domain::Simplex, 2, &[], -unit.sqrt());
        assert_proves_minimum(&format!("-log({argument})"), Domain::Reals, 2, &[&limit], -maximum.ln());
        assert_proves_minimum(
            &format!("-({argument})**0.3"),
            Domain::Reals,
            2,
            &[&limit],
            -maximum.powf(0.3),
        );
    }
}

#[test]
fn minimum_exactly_on_a_jump_is_found() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(6);
    for _ in 0..10 {
        let (p, threshold) = (rng.random_range(0.4..0.6), f64::from(rng.random_range(3..6)) / 8.0);
        let objective = format!("pearson(q, [{p}, 1 - {p}]) - count(q >= [{threshold}, 1 - {threshold}])");
        assert_proves_minimum(
            &objective,
            Domain::Simplex,
            2,
            &[],
            (threshold - p).powi(2) / (p * (1.0 - p)) - 2.0,
        );
    }
}

#[test]
fn unbounded_status_needs_a_divergent_objective() {
    let cases: [(&str, &[&str], Status); 7] = [
        ("-q[0]", &["q[0] - q[1] <= 1"], Status::Unbounded),
        ("-q[0]", &["q[0]**2 <= q[1]"], Status::Unbounded),
        ("q[0] * q[1]", &["q[0] >= 1"], Status::Unbounded),
        ("log(q[0]) + q[1]**2", &[], Status::Unbounded),
        ("-log(q[0]) - log(q[1])", &[], Status::Unbounded),
        ("1 + exp(q[0])", &[], Status::Solved),
        ("-q[0]", &["q[0] - q[1] >= 1e-5", "q[0] - q[1] <= 0"], Status::Infeasible),
    ];
    for (objective, constraints, expected) in cases {
        let actual = solve_problem(objective, Domain::Reals, 2, constraints).status();
        assert_eq!(actual, expected, "{objective} subject to {constraints:?}");
    }
}

#[test]
fn power_with_negative_base_gets_no_false_bound() {
    let constraints = ["-2 <= q[0] <= 2", "1 <= q[1] <= 3", "q[1] == floor(q[1])"];
    let solution = solve_problem("q[0]**q[1]", Domain::Reals, 2, &constraints);
    assert!(
        solution.bound().is_none_or(|bound| bound <= -8.0),
        "the minimum is -8, got {:?}",
        solution.bound()
    );
}

#[test]
fn multipliers_match_central_differences() {
    const STEP: f64 = 1e-4;
    let objectives = [
        "kl(q, [0.2, 0.3, 0.5])",
        "sum((q - [0.2, 0.3, 0.5])**4) + q[0]",
        "norm2(q - [0.1, 0.3, 0.7])",
        "dot([1, 3, 2], q) + sum(q**2)",
    ];
    let left_sides = [
        "q[0] ==",
        "-2 * q[1] + 0.6 ==",
        "q[0] >=",
        "q[2] <=",
        "min(q) ==",
        "q[2] - q[0] * 0.1 ==",
        "q[2]**2 + q[1]**2 <=",
    ];
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    for (objective, left_side) in
        objectives.iter().flat_map(|objective| left_sides.map(|left_side| (objective, left_side)))
    {
        for domain in [Domain::Simplex, Domain::Positives] {
            let level = rng.random_range(0.22..0.28);
            let solve_at =
                |level: f64| solve_problem(objective, domain, 3, &[&format!("{left_side} {level}")]);
            let expected = (solve_at(level + STEP).value().unwrap()
                - solve_at(level - STEP).value().unwrap())
                / (2.0 * STEP);
            let actual = solve_at(level).conditions()[0].multiplier.clone();
            assert!(
                matches!(actual, Some(Multiplier::Scalar(x)) if (x - expected).abs() <= 1e-3 * (1.0 + expected.abs())),
                "{objective} over {domain:?} subject to {left_side} {level}: expected {expected}, got {actual:?}"
            );
        }
    }
}
