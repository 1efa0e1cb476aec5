//! Proofs by branch and bound: optima on discontinuities and outside function domains, integers, and general
//! nonconvex expressions. Each expected value is a closed form or the result of an enumeration.

use baresim::{Domain, Options, Problem, Solution, Status};

fn solve_problem(objective: &str, domain: Domain, size: usize, constraints: &[&str]) -> Solution {
    let builder = Problem::minimize(objective).over(domain).size(size);
    let builder = constraints.iter().fold(builder, |builder, &text| builder.subject_to(text));
    builder.build().unwrap().solve(&Options::default()).unwrap()
}

#[track_caller]
fn assert_proved_minimum(
    objective: &str,
    domain: Domain,
    size: usize,
    constraints: &[&str],
    expected: f64,
) -> Solution {
    let solution = solve_problem(objective, domain, size, constraints);
    let (actual, bound, tolerance) = (solution.value().unwrap(), solution.bound(), 1e-7 * expected.abs());
    assert!((actual - expected).abs() <= tolerance, "{objective}: {actual}, expected {expected}");
    assert!(
        solution.proved() && bound.unwrap() <= expected + 1e-2 * tolerance,
        "{objective}: bound {bound:?}"
    );
    solution
}

#[test]
fn optimum_on_a_discontinuity_is_found_and_proved() {
    let pearson = 0.01 / 0.4 + 0.01 / 0.6;
    assert_proved_minimum("pearson(q, [0.4, 0.6]) - count(q >= 0.5)", Domain::Simplex, 2, &[], pearson - 2.0);
    assert_proved_minimum(
        "pearson(q, [0.4, 0.6]) - sum(floor(2 * q))",
        Domain::Simplex,
        2,
        &[],
        pearson - 2.0,
    );
    assert_proved_minimum("sum(q**2) - count(q >= 0.25)", Domain::Simplex, 4, &[], 0.25 - 4.0);
    assert_proved_minimum("(q[0] - 3)**2 - where(q[0] == 2, 5, 0)", Domain::Reals, 1, &["0 <= q <= 9"], -4.0);
}

#[test]
fn margin_of_a_discontinuity_follows_units_and_origin() {
    for (unit, origin) in [(1.0, 0.0), (1e-9, 0.0), (1e9, 0.0), (1.0, 1e6)] {
        let x = format!("((q[0] - {origin:e}) / {unit:e})");
        let objective = format!("({x} - 1)**2 + 3 - 2 * floor({x} / 2)");
        assert_proved_minimum(&objective, Domain::Reals, 1, &[&format!("0 <= {x} <= 3")], 2.0);
    }
}

#[test]
fn points_outside_a_function_domain_are_kept() {
    assert_proved_minimum("where(sqrt(q[0]) <= 1, 1, q[0])", Domain::Reals, 1, &["-3 <= q <= 3"], -3.0);
    assert_proved_minimum("q[0] + count(log(q[0] + 1) <= 9)", Domain::Reals, 1, &["-3 <= q <= 3"], -3.0);
    assert_proved_minimum("q[0]", Domain::Reals, 1, &["-3 <= q <= 3", "sqrt(q[0]) >= 1 or q[0] <= -2"], -3.0);
    let (objective, constraint) = ("1 + sum((q - [0.1, 0.45, 0.45])**2)", "kl(q, [0, 0.5, 0.5]) >= 0.1");
    assert_proved_minimum(objective, Domain::Simplex, 3, &[constraint], 1.0);
}

#[test]
fn nested_nonconvex_expressions_are_proved() {
    assert_proved_minimum("-prod(q)", Domain::Simplex, 3, &[], -1.0 / 27.0);
    let camel = "(4 - 2.1 * q[0]**2 + q[0]**4 / 3) * q[0]**2 + q[0] * q[1] + (4 * q[1]**2 - 4) * q[1]**2";
    assert_proved_minimum(camel, Domain::Reals, 2, &["-3 <= q <= 3"], -1.031_628_453_5);
    assert_proved_minimum("exp(sin(q[0] * q[1]))", Domain::Reals, 2, &["1 <= q <= 3"], (-1f64).exp());
    assert_proved_minimum(
        "q[0] / q[1] + q[1] / q[0]",
        Domain::Reals,
        2,
        &["1 <= q <= 5", "q[0] >= 2 * q[1]"],
        2.5,
    );
}

#[test]
fn integer_optimum_matches_enumeration_and_is_exact() {
    let compute_objective =
        |[x, y, z]: [f64; 3]| (x * y - 17.3).powi(2) + (y - 2.0 * z + 0.4).powi(2) + 0.1 * x * z;
    let points = (0..1000).map(|index| [index % 10, index / 10 % 10, index / 100].map(f64::from));
    let expected =
        points.filter(|[x, y, z]| x + y + z <= 12.0).map(compute_objective).fold(f64::MAX, f64::min);
    let objective = "(q[0] * q[1] - 17.3)**2 + (q[1] - 2 * q[2] + 0.4)**2 + 0.1 * q[0] * q[2]";
    let constraints = ["q == floor(q)", "q <= 9", "sum(q) <= 12"];
    let solution = assert_proved_minimum(objective, Domain::Positives, 3, &constraints, expected);
    assert!(solution.minimizer().unwrap().iter().all(|x| x.fract() == 0.0));
}

#[test]
fn integers_satisfy_rounded_data_and_large_offsets() {
    assert_proved_minimum("-q[0]", Domain::Positives, 1, &["q == floor(q)", "0.1 * q[0] <= 0.3"], -3.0);
    let solution = solve_problem("(q[0] - 1000000000.4)**2", Domain::Reals, 1, &["q == floor(q)"]);
    assert_eq!(solution.minimizer(), Some(&[1e9][..]));
}

#[test]
fn infeasibility_of_nonconvex_and_integer_problems_is_proved() {
    for constraints in [["q == floor(q)", "2 * q[0] + 4 * q[1] == 7"], ["q[0] * q[1] >= 26", "sum(q) <= 10"]]
    {
        let solution = solve_problem("sum(q)", Domain::Positives, 2, &constraints);
        assert_eq!((solution.status(), solution.proved()), (Status::Infeasible, true), "{constraints:?}");
    }
}

#[test]
fn result_is_independent_of_thread_count() {
    let problem =
        Problem::minimize("sum(sin(3 * q) * cumsum(q)) + 0.1 * prod(q)").over(Domain::Reals).size(4);
    let problem = problem.subject_to("-2 <= q <= 2").subject_to("q[0] == floor(q[0])").build().unwrap();
    let [a, b] = [1, 3].map(|thread_count| problem.solve(&Options::default().threads(thread_count)).unwrap());
    assert!(a.proved());
    assert_eq!((a.minimizer(), a.bound()), (b.minimizer(), b.bound()));
}
