//! The feasibility tolerance does not depend on the origin of the data or of the variables.

use baresim::{Domain, Options, Problem, ProblemBuilder, Solution, Status};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const OFFSETS: [f64; 4] = [0.0, 1e6, 1e9, 1e12];

fn solve_with_offset(builder: ProblemBuilder, offset: f64) -> Solution {
    builder.data("offset", offset).build().unwrap().solve(&Options::default()).unwrap()
}

#[test]
fn data_offset_does_not_make_empty_set_feasible() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    for offset in OFFSETS {
        let builder = Problem::minimize("kl(q, uniform(3))").over(Domain::Simplex).size(3);
        let builder = builder.data("target", rng.random_range(2.1..3.0));
        let solution =
            solve_with_offset(builder.subject_to("dot(offset + [0, 1, 2], q) >= offset + target"), offset);
        assert_eq!(solution.status(), Status::Infeasible, "offset {offset}");
    }
}

#[test]
fn data_offset_does_not_change_minimum() {
    for offset in OFFSETS {
        let builder = Problem::minimize("kl(q, uniform(2))").over(Domain::Simplex).size(2);
        let solution =
            solve_with_offset(builder.subject_to("dot(offset + [0, 1], q) >= offset + 0.75"), offset);
        let (actual, expected) = (solution.value().unwrap(), 0.75 * 1.5f64.ln() + 0.25 * 0.5f64.ln());
        assert!((actual - expected).abs() < 1e-7 + 2e-15 * offset, "offset {offset}: got {actual}");
    }
}

#[test]
fn centering_preserves_weighted_sums() {
    let sums = "sum(q * (1e9 + [0, 1, 3])) + (A @ q)[0] + 2 * (A @ q)[1] + 4 * (q @ transpose(A))[1]";
    let builder = Problem::minimize(sums).over(Domain::Simplex).data("A", "[[1, 2, 3], 1e9 + [4, 0, 2]]");
    assert_eq!(
        builder.build().unwrap().objective_at(&[0.5, 0.25, 0.25]).unwrap(),
        7e9 + 1.0 + 1.75 + 6.0 * 2.5
    );
}

#[test]
fn variable_offset_does_not_admit_violated_constraint() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(3);
    for offset in OFFSETS {
        let distance = rng.random_range(0.2..1.0);
        let builder =
            Problem::minimize("sum((q - offset)**2)").over(Domain::Reals).size(2).data("distance", distance);
        let solution = solve_with_offset(builder.subject_to("q[0] >= q[1] + distance"), offset);
        let (actual, expected) = (solution.value().unwrap(), distance * distance / 2.0);
        assert!(
            (actual - expected).abs() < 1e-6 + 2e-15 * offset,
            "offset {offset}: expected {expected}, got {actual}"
        );
    }
}

#[test]
fn fraction_is_not_integer_at_any_magnitude() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(4);
    for offset in OFFSETS {
        let builder = Problem::minimize("(q[0] - (offset + fraction))**2").over(Domain::Reals).size(1);
        let builder = builder.data("fraction", rng.random_range(0.05..0.45)).subject_to("q == floor(q)");
        let actual = solve_with_offset(builder, offset).minimizer().unwrap()[0];
        assert!((actual - offset).abs() < 1e-9, "expected {offset}, got {actual}");
    }
}

#[test]
fn large_constants_that_differ_are_not_equal() {
    let builder =
        Problem::minimize("q[0]").over(Domain::Simplex).size(2).subject_to("offset * sum(q) >= offset + 1");
    assert_eq!(solve_with_offset(builder, 1e12).status(), Status::Infeasible);
}
