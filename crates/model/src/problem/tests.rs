//! Tests of named variables, random inputs and the matrix and special functions.

use super::{Domain, Problem, ProblemBuilder, RandomInput, Variable};
use crate::expr::Evaluator;

fn start_event() -> ProblemBuilder {
    ProblemBuilder::from_event().subject_to("sum(x) >= 0")
}

fn build_input(distribution: &str, parameters: &[(&str, f64)]) -> RandomInput {
    parameters.iter().fold(RandomInput::new(distribution), |input, &(name, value)| input.set(name, value))
}

/// The draws of all inputs at the independent normal `scores`.
fn evaluate_inputs(problem: &Problem, scores: &[f64]) -> Vec<f64> {
    let nodes = Vec::from_iter(problem.variable_table.iter().map(|input| input.node));
    let mut evaluator: Evaluator = Evaluator::new(&problem.graph, &nodes);
    evaluator.evaluate_points(scores);
    nodes.iter().flat_map(|&node| evaluator.values(node).to_vec()).collect()
}

#[test]
fn quantiles_match_reference_values_in_both_tails() {
    // The outer scores have a tail probability of 1e-30. The values are from SciPy's `ppf` and `isf`.
    const SCORES: [f64; 4] = [-11.47, -0.33, 1.07, 11.47];
    type Case<'a> = (&'a str, &'a [(&'a str, f64)], [f64; 4]);
    let cases: &[Case] = &[
        (
            "lognormal",
            &[("mean", 300.0), ("std", 30.0)],
            [9.5074365557e01, 2.8884475543e02, 3.3213491223e02, 9.3725485697e02],
        ),
        (
            "gumbel",
            &[("mean", 150.0), ("std", 20.0)],
            [7.4939456913e01, 1.4111849607e02, 1.7022159116e02, 1.2192663619e03],
        ),
        (
            "gamma",
            &[("mean", 3.0), ("std", 1.0)],
            [6.3686690364e-04, 2.5787718026e00, 4.0669134316e00, 3.1688459058e01],
        ),
        (
            "gamma",
            &[("mean", 1.0), ("std", 2.0)],
            [2.0484375718e-120, 5.1510827700e-02, 2.1676420867e00, 2.5887864807e02],
        ),
        (
            "gamma",
            &[("mean", 100.0), ("std", 1.0)],
            [8.8961168584e01, 9.9667036002e01, 1.0107046560e02, 1.1190910700e02],
        ),
        (
            "uniform",
            &[("lower", 0.0), ("upper", 5.0)],
            [4.6664821188e-30, 1.8534999053e00, 4.2884517282e00, 5.0],
        ),
        (
            "exponential",
            &[("rate", 2.0)],
            [4.6664821188e-31, 2.3157357918e-01, 9.7487496555e-01, 3.4573292604e01],
        ),
        (
            "weibull",
            &[("scale", 2.0), ("exponent", 1.5)],
            [1.9100426438e-20, 1.1972256096e00, 3.1213988889e00, 3.3693321082e01],
        ),
        (
            "student_t",
            &[("df", 3.0)],
            [-1.0571591739e10, -3.6192408827e-01, 1.2994954503e00, 1.0571591739e10],
        ),
        (
            "student_t",
            &[("df", 5000.0)],
            [-1.1546449063e01, -3.3001829751e-01, 1.0701147646e00, 1.1546449063e01],
        ),
        (
            "beta",
            &[("a", 0.5), ("b", 40.0)],
            [1.7210098788e-62, 2.9266048641e-03, 2.6715060084e-02, 8.1188488452e-01],
        ),
        (
            "beta",
            &[("a", 200.0), ("b", 300.0)],
            [1.8009971321e-01, 3.9264842257e-01, 4.2345904785e-01, 6.5213483018e-01],
        ),
        ("poisson", &[("mean", 3.5)], [0.0, 3.0, 6.0, 42.0]),
        ("poisson", &[("mean", 900.0)], [578.0, 890.0, 932.0, 1265.0]),
        ("bernoulli", &[("p", 0.2)], [0.0, 0.0, 1.0, 1.0]),
    ];
    for (distribution, parameters, expected) in cases {
        let problem =
            start_event().random("x", build_input(distribution, parameters).size(4)).build().unwrap();
        for (actual, expected) in evaluate_inputs(&problem, &SCORES).into_iter().zip(expected) {
            assert!(
                (actual - expected).abs() <= 2e-9 * expected.abs(),
                "{distribution} {parameters:?}: {actual} for {expected}"
            );
        }
    }
}

#[test]
fn quantiles_increase_at_the_limits_of_their_parameters() {
    let scores = Vec::from_iter((-400..=400).map(|step| 0.1037 * f64::from(step)));
    let limits = [1e-3, 0.05, 1.0, 1e9];
    let mut inputs = Vec::from_iter(limits.map(|df| build_input("student_t", &[("df", df)])));
    for a in limits {
        inputs.push(build_input("gamma", &[("mean", 1.0), ("std", (0.999 * a + 1e-5).sqrt().recip())]));
        inputs.extend(limits.map(|b| build_input("beta", &[("a", a), ("b", b)])));
    }
    for input in inputs {
        let problem = start_event().random("x", input.clone().size(scores.len())).build().unwrap();
        assert!(evaluate_inputs(&problem, &scores).is_sorted(), "{input:?}");
    }
}

#[test]
fn each_entry_takes_its_own_parameters() {
    let input = RandomInput::new("poisson").set("mean", [50.0, 0.0, 2.0, 50.0]);
    let problem = start_event().random("x", input).build().unwrap();
    assert_eq!(evaluate_inputs(&problem, &[0.0; 4]), [50.0, 0.0, 2.0, 50.0]);
}

#[test]
fn copula_and_covariance_correlate_the_scores() {
    let standard = build_input("normal", &[("mean", 0.0), ("std", 1.0)]);
    let copula = start_event()
        .random("x", standard.clone())
        .random("y", standard)
        .correlation([[1.0, 0.6], [0.6, 1.0]]);
    let covariance = build_input("normal", &[("mean", 0.0)]).set("covariance", [[1.0, 0.6], [0.6, 1.0]]);
    for builder in [copula, start_event().random("x", covariance)] {
        let draws = evaluate_inputs(&builder.build().unwrap(), &[1.0, 2.0]);
        assert!(draws[0] == 1.0 && (draws[1] - 2.2).abs() < 1e-15, "{draws:?}");
    }
}

#[test]
fn variables_are_laid_out_in_order_with_their_constraints() {
    let problem = Problem::minimize("kl(w, p) + a + sum(lots[1, :])")
        .data("p", [0.25, 0.75])
        .variable("w", Variable::new().over(Domain::Simplex).set("shape", "len(p)"))
        .variable("a", Variable::new().lower(2.0).upper(4.0))
        .variable("lots", Variable::new().set("shape", [2.0, 2.0]).integer().upper([5.0, f64::INFINITY]))
        .build()
        .unwrap();
    let texts = Vec::from_iter(problem.constraints.iter().map(|constraint| constraint.text.as_str()));
    assert_eq!(texts, ["w >= 0", "sum(w) == 1", "a >= 2", "a <= 4", "lots <= upper", "lots == floor(lots)"]);
    assert_eq!(problem.start.as_deref(), Some(&[0.5, 0.5, 3.0, 0.0, 0.0, 0.0, 0.0][..]));
    let point = [0.25, 0.75, 5.0, 1.0, 9.0, 4.0, 20.5];
    assert_eq!(problem.objective_at(&point).unwrap(), 29.5);
    assert_eq!(problem.conditions_at(&point).unwrap(), [0.25, 0.0, 3.0, -1.0, 1.0, -0.5]);
}

#[test]
fn lone_named_variable_keeps_its_domain_and_divergence() {
    let weights = Variable::new().over(Domain::Simplex).size(4);
    let problem = Problem::minimize("kl(w, 0.25)").variable("w", weights).build().unwrap();
    assert!(
        problem.domain == Domain::Simplex && problem.divergence.is_some() && problem.constraints.is_empty()
    );
}

#[test]
fn invalid_declarations_name_the_entry_and_the_cause() {
    let declare = |variable| Problem::minimize("sum(x)").variable("x", variable);
    let normal = || build_input("normal", &[("mean", 0.0), ("std", 1.0)]);
    let correlate = |matrix: [[f64; 2]; 2]| start_event().random("x", normal().size(2)).correlation(matrix);
    for (builder, expected) in [
        (declare(Variable::new().size(2).lower([0.0, 3.0]).upper(1.0)), "`x[1]`, the lower bound 3 is above"),
        (declare(Variable::new().size(3).start([0.0, 1.0])), "`x.start`: this is a vector of length 2"),
        (declare(Variable::new().integer().lower(0.2).upper(0.8)), "no integer lies between"),
        (declare(Variable::new().set("shape", 2.5)), "whole number"),
        (declare(Variable::new().set("shape", 1e30)), "10,000,000"),
        (declare(Variable::new().set("type", "intger")), "did you mean `integer`"),
        (declare(Variable::new().set("lowr", 0.0)), "did you mean `lower`"),
        (declare(Variable::new().lower("x - 1")), "`x` is a variable"),
        (declare(Variable::new().over(Domain::Simplex)), "needs a `shape`"),
        (declare(Variable::new()).over(Domain::Reals), "`over` cannot be used with `[variables]`"),
        (declare(Variable::new()).subject_to("q >= 0"), "unknown name `q`"),
        (declare(Variable::new()).data("x", 1.0), "`x` is a variable"),
        (start_event().random("x", RandomInput::new("gumble")), "did you mean `gumbel`"),
        (start_event().random("x", build_input("weibull", &[("scale", 1.0)])), "`exponent` is missing"),
        (start_event().random("x", normal().set("std", [1.0, -1.0])), "at least 0, but entry 1 is -1"),
        (
            start_event().random("x", build_input("uniform", &[("lower", 2.0), ("upper", 1.0)])),
            "`upper` - `lower`",
        ),
        (correlate([[1.0, 0.5], [0.4, 1.0]]), "`correlation` is not symmetric"),
        (correlate([[1.0, 1.5], [1.5, 1.0]]), "not positive semi-definite"),
        (correlate([[2.0, 0.5], [0.5, 1.0]]), "the diagonal of `correlation` must be 1"),
        (start_event().random("x", normal()).correlation("eye(2)"), "have 1 entries"),
    ] {
        let message = builder.build().expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn matrix_and_special_functions_have_their_values() {
    let evaluate = |text: &str| {
        let builder =
            Problem::minimize(text).over(Domain::Reals).size(2).data("A", [[4e-20, 2.0], [2.0, 2e20]]);
        builder.build().and_then(|problem| problem.objective_at(&[1.0, 3.0]))
    };
    for (text, expected) in [
        ("log2(2 ** 29 * q[0]) + log10(1000)", 32.0),
        ("log1p(1e-20 * q[0]) / expm1(2e-20)", 0.5),
        ("tan(atan(q[1]))", 3.0),
        ("normal_quantile(normal_cdf(-q[1])) + erf(q[0])", -2.157_299_207_050_285),
        ("logsumexp(1000 * q)", 3000.0),
        ("sum(diag(diag(q) @ eye(2)))", 4.0),
        ("(inv(A) @ A)[1, 1] + solve(A, A @ [1e20, 5])[1]", 6.0),
        ("solve(A, q)[0]", 5e19 - 1.5),
        ("cholesky(A)[1, 0]", 1e10),
        ("covariance([2021, 2023], [5, 1], q)", -1.5),
        ("correlation([2021, 2023], [5, 1], q)", -1.0),
    ] {
        let actual = evaluate(text).unwrap();
        assert!((actual / expected - 1.0).abs() < 1e-14, "{text} is {actual}");
    }
    for (text, expected) in [
        ("sum(inv([[1, 2], [2, 4]]))", "singular"),
        ("sum(cholesky([[1, 1], [1, 1]]))", "singular"),
        ("sum(inv(diag(q)))", "cannot depend"),
        ("sum(solve(A, [1, 2, 3]))", "cannot solve"),
    ] {
        assert!(evaluate(text).unwrap_err().to_string().contains(expected), "{text}");
    }
}
