//! Semantics of the expression language, checked against analytically derived values.

use std::f64::consts::LN_2;

use baresim::{Domain, Formula, Problem, ProblemBuilder};

const TEST_POINT: [f64; 4] = [0.5, 0.25, 0.25, 0.0];

fn create_builder(objective: &str) -> ProblemBuilder {
    Problem::minimize(objective)
        .over(Domain::Reals)
        .data("x", [4.0, 1.0, 2.0, 8.0])
        .data("p", "uniform(4)")
        .data("A", [[1.0, 2.0, 3.0, 4.0], [0.0, -1.0, 0.0, 1.0]])
        .labels("side", ["west", "east", "west", "caf\u{e9}"])
}

fn build_problem(builder: ProblemBuilder) -> Problem {
    builder.build().unwrap_or_else(|error| panic!("{error}"))
}

fn assert_values(cases: &[(&str, f64)]) {
    for &(expression, expected) in cases {
        let actual = build_problem(create_builder(expression).size(4)).objective_at(&TEST_POINT).unwrap();
        assert!(
            actual == expected || (actual - expected).abs() < 1e-12,
            "{expression} is {actual}, not {expected}"
        );
    }
}

#[test]
fn operator_precedence_matches_python() {
    assert_values(&[
        ("-2 ** 2", -4.0),
        ("2 ^ 3 ** 2", 512.0),
        ("2 ** -1 * 6", 3.0),
        ("10 - 4 - 3 + 8 / 4 / 2", 4.0),
        ("1_000 * .5e-2  # a comment\n + 1.", 6.0),
        ("count(not x > 1 or x > 2 and x < 8)", 2.0),
        ("count(1 < x <= 4)", 2.0),
        ("sum(2 * A @ q)", 3.0),
    ]);
}

#[test]
fn indexing_and_broadcasting_match_numpy() {
    assert_values(&[
        ("q[-3] + sum(x[1:3]) + sum(x[:-3]) + sum(q[2:2])", 7.25),
        ("A[0, 2] + sum(A[:, 3]) + sum(A[0, :]) + A[1][1]", 17.0),
        ("sum(q[x > 1.5])", 0.75),
        ("sum(A * q)", 1.5),
        ("sum(A * reshape([1, 10], 2, 1) * q)", -0.75),
        ("([1, 2] @ A)[3] + (A @ transpose(A))[0, 1]", 8.0),
        ("sum(A, 0)[3] + max(A, 1)[1] + mean(A, 1)[0] + prod(x)", 72.5),
        ("reshape(q, 2, 2)[1, 0] + outer(x, q)[3, 1]", 2.25),
        ("cumsum(q)[1] + diff(x)[0] + len(A)", -0.25),
        ("linspace(1, 2, 5)[3] + arange(4)[3] + normalize(x)[0] * 15", 8.75),
        ("norm1(A[1]) + norm2([3, 4]) + log2(x[3]) + floor(-0.5)", 9.0),
        ("sum(minimum(x, 3)) + sum(maximum(q, p))", 10.25),
    ]);
}

#[test]
fn statistics_are_weighted_by_q() {
    assert_values(&[
        ("variance(x, 2 * q)", 1.6875),
        ("variance(x + 1e9, q)", 1.6875),
        ("quantile(x, q, 0.5)", 2.0),
        ("cvar(x, q, 0.25)", 10.0 / 3.0),
        ("entropy(q)", 1.5 * LN_2),
        ("totals(q, side) @ [1, 10, 100]", 77.5),
        ("dot(side != 'west', q) + count(side == \"cafe\u{301}\")", 1.25),
        ("frequencies([3, 1, 3, 3]) @ levels([3, 1, 3, 3])", 2.5),
    ]);
}

#[test]
fn divergences_equal_their_limits_at_zero() {
    let sqrt_half = 0.5f64.sqrt();
    assert_values(&[
        ("kl(q, p)", 0.5 * LN_2),
        ("kl(q, 0.25)", 0.5 * LN_2),
        ("reverse_kl(p, q)", 0.5 * LN_2),
        ("kl(p, q)", f64::INFINITY),
        ("kl(-q, p)", f64::INFINITY),
        ("pearson(-q, p)", 4.5),
        ("neyman(p, q + [0, 0, 0, 0.25])", 0.25),
        ("hellinger(q, p)", 1.0 - sqrt_half),
        ("power(q, p, 3)", 0.25),
        ("js(q, p) - (kl(q, (q + p) / 2) + kl(p, (q + p) / 2)) / 2", 0.0),
        ("triangular(q, p)", 1.0 / 3.0),
        ("blended_chi2(q, p, 0)", 0.25),
        ("renyi(q, p, 2)", 1.5f64.ln()),
        ("renyi(q, p, 1)", 0.5 * LN_2),
        ("renyi(q, [0.5, 0.25, 0.25, 0], 3) + renyi(q, [0.5, 0, 0.5, 0], 0)", 0.0),
        ("tv(q, p) + kolmogorov(q, p)", 0.5),
        ("bregman(q, p, 1, 2)", 0.0625),
        ("bregman(q, q[0] * ones(4), 1, 2)", 0.1875),
        ("mahalanobis(q, p, outer(x, x))", 1.0),
        ("wasserstein(q, p, x)", 1.0),
        ("bounded_lipschitz(q, p, x)", 1.0 / 3.0),
        ("sum(where(q > 0, q * log(q), 0))", -1.5 * LN_2),
    ]);
}

#[test]
fn constraint_slack_is_minimum_over_elements() {
    for (constraint, expected_slack) in [
        ("q <= 0.75", 0.25),
        ("0.125 <= q <= 1", -0.125),
        ("q[0] < 0.5", 0.0),
        ("dot(x, q) == 3", -0.25),
        ("any(q >= 0.375)", 0.125),
        ("not (q[0] <= 1 and q[1] <= 0.125)", 0.125),
        ("all(q <= 0.125 or q >= 0.5)", -0.125),
        ("not log(q[3] - 1) > 0", f64::NEG_INFINITY),
        ("log(q[3] - 1) > 0 or q[1] >= 0", 0.25),
        ("count(q < 0.5) >= 3", 0.0),
        ("sum(q) <= 3", 2.0),
    ] {
        let problem = build_problem(create_builder("kl(q, p)").over(Domain::Simplex).subject_to(constraint));
        assert_eq!(problem.conditions_at(&TEST_POINT).unwrap(), [expected_slack], "{constraint}");
    }
}

#[test]
fn dimension_is_inferred_from_shapes() {
    for (objective, expected_size) in [
        ("sum(A @ q)", 4),
        ("sum(q @ A)", 2),
        ("sum(sum(reshape(q, 4, 3), 1) * x)", 12),
        ("dot(q[:2], [1, 2]) + dot(q, x)", 4),
        ("sum(q * [2]) + sum(q[x > 1])", 4),
        ("dot([2], q)", 1),
    ] {
        assert_eq!(build_problem(create_builder(objective)).size(), expected_size, "{objective}");
    }
    assert_eq!(build_problem(create_builder("dot(q[:4], x)").start([0.0; 7])).size(), 7);
}

#[test]
fn operator_chains_do_not_count_toward_nesting_limit() {
    let terms = Vec::from_iter((0..20_000).map(|term_index| format!("q[{}]", term_index % 4)));
    assert_values(&[
        (&terms.join(" - "), -4999.0),
        (&format!("q[0]{}", " / 2 * 2".repeat(10_000)), 0.5),
        (&format!("count({} > 0.4)", terms.join(" > 0.4 or ")), 1.0),
        (&format!("{}q[0]{}", "abs(".repeat(255), ")".repeat(255)), 0.5),
    ]);
}

#[test]
fn formula_evaluates_any_number_of_noise_rows() {
    let formula = Formula::parse("q[0] + sum(q[1:3] * z[0:2])").unwrap();
    assert_eq!((formula.parameters(), formula.noises(), formula.outputs()), (3, 2, 1));
    let noise = Vec::from_iter((0..70).flat_map(|row_index| [f64::from(row_index), 1.0]));
    let expected = Vec::from_iter((0..70).map(|row_index| f64::from(2 * row_index + 4)));
    assert_eq!(formula.evaluate(&[1.0, 2.0, 3.0], &noise).unwrap(), expected);
    assert!(formula.evaluate(&[1.0], &noise).is_err());
    assert!(Formula::parse("q[0] + 1").is_err());
}
