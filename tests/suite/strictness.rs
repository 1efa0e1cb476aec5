//! A strict comparison means the closure of the set that it defines.

use baresim::{Domain, Options, Problem, Status};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Functions of three variables that are constant on a region, each with the value that it has there.
const PLATEAUS: [(&str, &str); 24] = [
    ("count(q > a)", "2"),
    ("count(q > a) / 3", "2 / 3"),
    ("0.1 * count(q > a) + 0.7", "0.7 + 0.1 * 2"),
    ("dot([0.31, 1.7, 2.93], q > a)", "1.7"),
    ("dot(exp([0.1, 0.2, 0.3]), q > a)", "exp(0.2)"),
    ("count(q > a) - count(q < -a)", "0"),
    ("count(q > a) ** 2", "4"),
    ("sqrt(count(q > a))", "1"),
    ("log(1 + count(q > a))", "log(3)"),
    ("floor(q[0])", "1"),
    ("floor(q[0]) * floor(q[1])", "0"),
    ("sum(floor(2 * q)) / 2", "0.5"),
    ("maximum(q[0] - a, 0)", "0"),
    ("3 - 2 * maximum(q[0] - a, 0)", "3"),
    ("maximum(q[0] - a, 0) ** 2", "0"),
    ("maximum(q[0], q[1])", "q[1]"),
    ("minimum(maximum(q[0], -a), a)", "a"),
    ("max(minimum(q, a))", "a"),
    ("sum(maximum(q - a, 0))", "0"),
    ("dot([1, 0, 2], maximum(q - a, 0))", "0"),
    ("norm2(maximum(q - a, 0))", "0"),
    ("maximum(q[0], 0) + maximum(q[1], 0)", "0"),
    ("maximum(q[0], 0) * q[1]", "0"),
    ("where(q[0] > a, 1, q[1])", "1"),
];

fn build_problem(objective: &str, domain: Domain, size: usize, constraints: &[&str]) -> Problem {
    let builder = Problem::minimize(objective).over(domain).size(size);
    constraints.iter().fold(builder, |builder, &constraint| builder.subject_to(constraint)).build().unwrap()
}

/// A set and its closure differ by a boundary, which a random point does not lie on.
#[test]
fn closure_agrees_with_strict_comparison_at_random_points() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for (function, level) in PLATEAUS {
        for form in ["F < L", "F > L", "not (F >= L)", "not (F == L)"] {
            let constraint = form.replace('F', &format!("({function})")).replace('L', &format!("({level})"));
            let builder = Problem::minimize(format!("count({constraint})")).over(Domain::Reals).size(3);
            let problem =
                builder.data("a", rng.random_range(0.1..1.0)).subject_to(&constraint).build().unwrap();
            for _ in 0..200 {
                let point: [f64; 3] = std::array::from_fn(|_| rng.random_range(-2.0..2.0));
                let is_in_set = problem.objective_at(&point).unwrap() == 1.0;
                let slack = problem.conditions_at(&point).unwrap()[0];
                assert_eq!(slack >= 0.0, is_in_set, "{constraint} has the slack {slack} at {point:?}");
            }
        }
    }
}

#[test]
fn strict_comparisons_reach_infimum() {
    let minimum_kl = 0.01 * 0.04f64.ln() + 0.99 * 1.32f64.ln();
    for (objective, domain, size, constraints, expected) in [
        ("-q[0]", Domain::Reals, 1, &["q[0] < 3"][..], -3.0),
        ("-q[0]", Domain::Positives, 1, &["floor(q[0]) < 3"], -3.0),
        ("-q[0]", Domain::Positives, 1, &["q < 3", "q == floor(q)"], -2.0),
        ("-sum(q)", Domain::Positives, 2, &["2 * q[0] + 4 * q[1] < 10", "q == floor(q)"], -4.0),
        ("q[0]", Domain::Positives, 1, &["maximum(q[0] - 5, 0) > 0"], 5.0),
        ("sum(q)", Domain::Positives, 2, &["sum(maximum(q - [5, 4], 0)) > 0"], 4.0),
        ("kl(q, uniform(4))", Domain::Simplex, 4, &["count(q > 0.01) < 4"], minimum_kl),
        ("kl(q, uniform(4))", Domain::Simplex, 4, &["not (count(q > 0.01) >= 4)"], minimum_kl),
    ] {
        let solution =
            build_problem(objective, domain, size, constraints).solve(&Options::default()).unwrap();
        let actual = solution.value().unwrap_or(f64::NAN);
        assert!((actual / expected - 1.0).abs() < 1e-6, "{constraints:?}: expected {expected}, got {actual}");
    }
}

#[test]
fn comparison_that_only_equality_could_satisfy_is_infeasible() {
    for (domain, constraint) in [
        (Domain::Positives, "q[0] < 0"),
        (Domain::Simplex, "q[0] > 1"),
        (Domain::Simplex, "sum(q) < 1"),
        (Domain::Reals, "abs(q[0] - 1) < 0"),
        (Domain::Reals, "minimum(q[0], 2) > 2"),
        (Domain::Reals, "count(q > 0) > 2"),
    ] {
        let solution =
            build_problem("sum(q**2)", domain, 2, &[constraint]).solve(&Options::default()).unwrap();
        assert_eq!(solution.status(), Status::Infeasible, "{constraint}");
    }
}
