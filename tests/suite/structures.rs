//! The structures of `docs/structures.md`, against references that do not use the code that recognizes them.

use baresim::{Domain, Multiplier, Options, Phase, Problem, ProblemBuilder, Solution, Status};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// Linear problems of this size are solved on the model, and nonlinear ones in moment form.
const RECORD_COUNT: usize = 400;

fn draw_normals(seed: u64, count: usize) -> Vec<f64> {
    Xoshiro256PlusPlus::seed_from_u64(seed).sample_iter(StandardNormal).take(count).collect()
}

/// Adds two correlated columns `x` and `y`, a column `z` with three modes, and an uneven reference `p`.
fn add_data(builder: ProblemBuilder, record_count: usize) -> ProblemBuilder {
    let [x, noise, log_weights] = [1, 2, 3].map(|seed| draw_normals(seed, record_count));
    let y: Vec<f64> = x.iter().zip(&noise).map(|(x, noise)| 0.6 * x + noise).collect();
    let mode = |k: usize| [(-3.0, 0.8), (-3.0, 0.8), (0.5, 1.0), (4.0, 0.15)][k % 4];
    let z: Vec<f64> = (0..record_count).map(|k| mode(k).0 + mode(k).1 * noise[k]).collect();
    let total: f64 = log_weights.iter().map(|x| (0.3 * x).exp()).sum();
    let p: Vec<f64> = log_weights.iter().map(|x| (0.3 * x).exp() / total).collect();
    builder.data("x", x).data("y", y).data("z", z).data("p", p)
}

/// An `objective` that starts with `max ` is maximized.
fn build_problem(objective: &str, constraints: &[&str], record_count: usize) -> Problem {
    let builder =
        objective.strip_prefix("max ").map_or_else(|| Problem::minimize(objective), Problem::maximize);
    let builder =
        constraints.iter().fold(builder.over(Domain::Simplex), |builder, text| builder.subject_to(*text));
    add_data(builder, record_count).build().unwrap()
}

fn solve(objective: &str, constraints: &[&str]) -> Solution {
    build_problem(objective, constraints, RECORD_COUNT).solve(&Options::default()).unwrap()
}

/// Asserts that the moment form alone solved the problem, and returns its value.
fn get_moment_value(solution: &Solution) -> f64 {
    let phases: Vec<Phase> = solution.statistics().iter().map(|statistics| statistics.phase).collect();
    assert_eq!(
        (solution.status(), &phases[..]),
        (Status::Solved, &[Phase::ParametricSearch][..]),
        "{:?}",
        solution.conditions()
    );
    solution.value().unwrap()
}

fn prove_optimum(objective: &str, constraints: &[&str]) -> f64 {
    let solution = solve(objective, constraints);
    assert!(solution.proved(), "{objective} under {constraints:?} has the gap {:?}", solution.gap());
    get_moment_value(&solution)
}

#[track_caller]
fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance * expected.abs(), "{actual}, not {expected}");
}

/// The minimum of `function` on an interval: a grid search, and a ternary search around its best point.
fn minimize_on_interval(low: f64, high: f64, function: impl Fn(f64) -> f64) -> f64 {
    let step = (high - low) / 24.0;
    let samples = (0..=24).map(|index| low + step * f64::from(index)).map(|x| (x, function(x)));
    let best = samples.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0;
    let (mut low, mut high) = (best - step, best + step);
    for _ in 0..26 {
        let [left, right] = [0.48, 0.52].map(|fraction| low + fraction * (high - low));
        if function(left) < function(right) { high = right } else { low = left }
    }
    function(low)
}

/// The minimum under linear `constraints`, or infinity if they are infeasible.
fn solve_linear(objective: &str, constraints: &[String]) -> f64 {
    solve(objective, &Vec::from_iter(constraints.iter().map(String::as_str))).value().unwrap_or(f64::INFINITY)
}

#[test]
fn variance_cap_finds_the_best_mode_in_every_spelling() {
    let expected = minimize_on_interval(-4.0, 4.5, |mean| {
        solve_linear("kl(q, p)", &[format!("dot((z - ({mean}))**2, q) <= 0.04")])
    });
    for (objective, constraint) in [
        ("kl(q, p)", "variance(z, q) <= 0.04"),
        ("kl(q, p)", "sqrt(252) * sqrt(variance(z + 2000, q)) <= sqrt(252) * 0.2"),
        ("sum(q * log(q / p))", "dot((z - dot(z, q))**2, q) <= 0.04"),
        ("-entropy(q) - dot(q, log(p))", "log(dot(z**2, q) - dot(z, q)**2) <= log(0.04)"),
        ("kl(q, p)", "1 / variance(z, q) >= 25"),
    ] {
        assert_close(prove_optimum(objective, &[constraint]), expected, 1e-7);
    }
}

#[test]
fn written_out_divergences_equal_the_named_ones() {
    for (named, written_out) in [
        ("pearson(q, p)", "sum((q - p)**2 / p)"),
        ("neyman(q, p)", "sum((q - p)**2 / q)"),
        ("hellinger(q, p)", "sum((sqrt(q) - sqrt(p))**2)"),
        ("reverse_kl(q, p)", "dot(p, log(p / q))"),
        ("renyi(q, p, 2)", "log(sum(q**2 / p))"),
    ] {
        let [expected, actual] =
            [named, written_out].map(|objective| prove_optimum(objective, &["variance(x, q) <= 0.7"]));
        assert_close(actual, expected, 1e-8);
    }
}

#[test]
fn covariance_target_matches_a_search_over_one_mean() {
    let fix_mean = |mean: f64| [format!("dot(z, q) == {mean}"), format!("dot((z - ({mean})) * x, q) == 1.5")];
    let expected = minimize_on_interval(-2.5, 3.0, |mean| solve_linear("hellinger(q, p)", &fix_mean(mean)));
    assert_close(prove_optimum("hellinger(q, p)", &["covariance(z, x, q) == 1.5"]), expected, 1e-7);
}

#[test]
fn cvar_views_match_a_search_over_the_threshold() {
    let solve_at = |t: f64, relation: &str| {
        solve_linear("kl(q, p)", &[format!("{t} + dot(maximum(x - {t}, 0), q) / 0.1 {relation}")])
    };
    let floor = -minimize_on_interval(1.0, 2.0, |t| -solve_at(t, ">= 2.1"));
    let cap = minimize_on_interval(0.3, 1.1, |t| solve_at(t, "<= 1.2"));
    for (constraint, expected) in [(">= 2.1", floor), ("== 2.1", floor), ("<= 1.2", cap), ("== 1.2", cap)] {
        assert_close(prove_optimum("kl(q, p)", &[&format!("cvar(x, q, 0.9) {constraint}")]), expected, 2e-6);
    }
}

#[test]
fn quantile_views_equal_their_tail_probabilities() {
    for (view, probability) in [("<= 0.8", "dot(x <= 0.8, q) >= 0.9"), (">= 1.7", "dot(x >= 1.7, q) >= 0.1")]
    {
        let expected = solve_linear("kl(q, p)", &[probability.into()]);
        assert_close(prove_optimum("kl(q, p)", &[&format!("quantile(x, q, 0.9) {view}")]), expected, 1e-7);
    }
}

#[test]
fn worst_cases_exhaust_the_budget() {
    for statistic in [
        "cvar(x, q, 0.9)",
        "sqrt(variance(z, q))",
        "dot(y + 5, q) / dot(exp(x), q)",
        "covariance(x, y, q) / variance(x, q)",
    ] {
        for (sense, relation) in [("max ", ">="), ("", "<=")] {
            let value = prove_optimum(&format!("{sense}{statistic}"), &["reverse_kl(q, p) <= 0.01"]);
            let view = solve("reverse_kl(q, p)", &[&format!("{statistic} {relation} {value}")]);
            assert_close(view.value().unwrap(), 0.01, 1e-4);
        }
    }
    let quantile = prove_optimum("max quantile(x, q, 0.9)", &["kl(q, p) <= 0.02"]);
    let cost_of_tail =
        |relation: &str| solve_linear("kl(q, p)", &[format!("dot(x {relation} {quantile}, q) >= 0.1")]);
    assert!(cost_of_tail(">=") <= 0.02 && cost_of_tail(">") > 0.02);
}

#[test]
fn weight_ratio_matches_a_search_over_the_least_weight() {
    let fix_minimum =
        |least: f64| ["dot(y, q) == 0.2".into(), format!("{least} * p <= q <= 1.8 * {least} * p")];
    let expected = minimize_on_interval(0.7, 0.8, |least| solve_linear("kl(q, p)", &fix_minimum(least)));
    for ratio in ["max(q / p) / min(q / p) <= 1.8", "q / p <= 1.8 * min(q / p)"] {
        assert_close(prove_optimum("kl(q, p)", &["dot(y, q) == 0.2", ratio]), expected, 1e-7);
    }
}

#[test]
fn nuisance_parameters_give_the_interval_of_the_explicit_slope() {
    let builder = Problem::maximize("b")
        .variable("w", baresim::Variable::new().over(Domain::Simplex).size(RECORD_COUNT))
        .variable("a", baresim::Variable::new())
        .variable("b", baresim::Variable::new())
        .subject_to("reverse_kl(w, p) <= 0.005")
        .subject_to("dot(w, y - a - b * x) == 0")
        .subject_to("dot(w, x * (y - a - b * x)) == 0");
    let solution = add_data(builder, RECORD_COUNT).build().unwrap().solve(&Options::default()).unwrap();
    let expected = prove_optimum("max covariance(x, y, q) / variance(x, q)", &["reverse_kl(q, p) <= 0.005"]);
    assert_close(get_moment_value(&solution), expected, 1e-8);
}

#[test]
fn shadow_prices_match_finite_differences() {
    for (objective, sides, limits) in [
        ("2 * kl(q, p)", ["dot(x, q) ==", "sqrt(variance(x, q)) >="], [0.2, 1.2]),
        ("sqrt(pearson(q, p))", ["dot(y, q) / dot(exp(x), q) >=", "max(q / p) <="], [0.3, 1.6]),
        ("kl(q, p)", ["dot(y, q) >=", "max(q / p) / min(q / p) <="], [0.2, 1.8]),
        ("max cvar(x, q, 0.9)", ["2 * kl(q, p) <=", "dot(y, q) =="], [0.05, 0.0]),
    ] {
        let solve_at = |limits: [f64; 2]| {
            solve(
                objective,
                &[0, 1].map(|i| format!("{} {}", sides[i], limits[i])).each_ref().map(String::as_str),
            )
        };
        let solution = solve_at(limits);
        for (index, side) in sides.iter().enumerate() {
            let [below, above] = [-1e-5, 1e-5].map(|step| {
                solve_at([0, 1].map(|i| limits[i] + if i == index { step } else { 0.0 })).value().unwrap()
            });
            let Some(Multiplier::Scalar(actual)) = solution.conditions()[index].multiplier else {
                panic!("{side}")
            };
            assert_close(actual, (above - below) / 2e-5, 2e-3);
        }
    }
}

#[test]
fn cantelli_conflict_is_proved() {
    let solution = solve(
        "kl(q, p)",
        &["dot(x, q) == 0", "variance(x, q) == 0.2", "cvar(x, q, 0.95) == 2", "dot(y, q) <= 1"],
    );
    assert_eq!((solution.status(), solution.proved()), (Status::Infeasible, true));
    assert!(!solution.conditions()[3].clashes);
}

#[test]
fn raking_to_dependent_margins_matches_iterative_proportional_fitting() {
    let (record_count, mut rng) = (40_000, Xoshiro256PlusPlus::seed_from_u64(5));
    let districts: Vec<usize> = (0..record_count).map(|k| k % 3500).collect();
    let ages: Vec<usize> = (0..record_count).map(|_| rng.random_range(0..3)).collect();
    let columns = [districts.clone(), districts.iter().map(|district| district / 100).collect(), ages];
    let sum_by = |weights: &[f64], column: &[usize]| {
        let mut totals = vec![0.0; column.iter().max().unwrap() + 1];
        column.iter().zip(weights).for_each(|(&level, weight)| totals[level] += weight);
        totals
    };
    let [design, population]: [Vec<f64>; 2] =
        [(); 2].map(|()| (0..record_count).map(|_| rng.random_range(1.0..3.0)).collect());
    let mut builder = Problem::minimize("kl(q, p)").over(Domain::Positives).data("p", design.clone());
    for (index, column) in columns.iter().enumerate() {
        builder = builder
            .data(format!("g{index}"), Vec::from_iter(column.iter().map(|&level| level as f64)))
            .data(format!("t{index}"), sum_by(&population, column))
            .subject_to(format!("totals(q, g{index}) == t{index}"));
    }
    let mut expected = design;
    for column in columns.iter().cycle().take(60) {
        let (targets, totals) = (sum_by(&population, column), sum_by(&expected, column));
        expected
            .iter_mut()
            .zip(column)
            .for_each(|(weight, &level)| *weight *= targets[level] / totals[level]);
    }
    let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
    assert!(solution.proved() && get_moment_value(&solution) > 0.0);
    solution
        .minimizer()
        .unwrap()
        .iter()
        .zip(expected)
        .for_each(|(&actual, expected)| assert_close(actual, expected, 1e-9));
}

#[test]
fn thread_count_does_not_change_the_bits() {
    let problem = build_problem("kl(q, p)", &["variance(x, q) <= 0.7", "dot(y, q) == 0.1"], 40_000);
    let [one, three] = [1, 3].map(|count| problem.solve(&Options::default().threads(count)).unwrap());
    assert_eq!((one.minimizer(), one.bound()), (three.minimizer(), three.bound()));
    assert!(one.proved());
}

#[test]
fn quadratic_that_is_convex_on_the_simplex_is_proved() {
    let builder = Problem::minimize(
        "2 * mean(abs(reshape(x, len(x), 1) - y), 1) @ q - q @ abs(reshape(x, len(x), 1) - x) @ q",
    );
    let solution =
        add_data(builder.over(Domain::Simplex), 120).build().unwrap().solve(&Options::default()).unwrap();
    assert!(solution.proved(), "{:?}", solution.gap());
}

#[test]
fn cvar_portfolio_has_the_same_frontier_as_objective_and_as_constraint() {
    let solve_portfolio = |builder: ProblemBuilder, constraint: String| {
        let builder =
            builder.over(Domain::Simplex).data("draws", draw_normals(7, 6000)).subject_to(constraint);
        let builder = builder.data("gain", Vec::from_iter((0..12).map(f64::from))).size(12);
        let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
        assert!(solution.proved(), "{:?}", solution.gap());
        solution.value().unwrap()
    };
    let risk = "cvar(reshape(draws, 500, 12) @ q, uniform(500), 0.9)";
    let least_risk = solve_portfolio(Problem::minimize(risk), "dot(gain, q) >= 8".into());
    assert_close(
        solve_portfolio(Problem::maximize("dot(gain, q)"), format!("{risk} <= {least_risk}")),
        8.0,
        1e-6,
    );
}

#[test]
fn change_points_match_enumeration() {
    const COUNT: usize = 40;
    let reference = Vec::from_iter(draw_normals(9, COUNT).iter().map(|x| (0.5 * x).exp() / COUNT as f64));
    let minimize_on_segments = |ends: [usize; 4]| {
        let get_mass = |pair: &[usize]| {
            let segment = &reference[pair[0]..pair[1]];
            segment.len() as f64
                * (segment.iter().map(|p| p.ln()).sum::<f64>() / segment.len().max(1) as f64).exp()
        };
        reference.iter().sum::<f64>() - 1.0 - ends.windows(2).map(get_mass).sum::<f64>().ln()
    };
    let all_ends = (0..COUNT).flat_map(|first| (first..COUNT).map(move |second| [0, first, second, COUNT]));
    let expected = all_ends.map(minimize_on_segments).fold(f64::INFINITY, f64::min);
    let builder = Problem::minimize("kl(q, p)").over(Domain::Simplex).data("p", reference.clone());
    let solution = builder
        .subject_to("count(abs(diff(q)) > 0) < 3")
        .build()
        .unwrap()
        .solve(&Options::default())
        .unwrap();
    assert!(solution.proved());
    assert_close(get_moment_value(&solution), expected, 1e-10);
    for objective in ["pearson(q, p)", "reverse_kl(q, p)", "hellinger(q, p)"] {
        let solution =
            solve(objective, &["count(abs(diff(q)) > 0) <= 4", "dot(arange(400), q) == 230", "q <= 0.0035"]);
        assert!(
            get_moment_value(&solution) > 0.0 && solution.gap().unwrap() < 1e-2,
            "{objective}: {:?}",
            solution.gap()
        );
    }
}

#[test]
fn inexact_relaxation_is_not_reported_as_the_optimum() {
    let problem = build_problem("max max(q)", &["pearson(q, p) <= 0.01"], 100);
    let solution = problem.solve(&Options::default().effort(0.05)).unwrap();
    let largest_reference = problem.reference().unwrap().iter().copied().fold(0.0, f64::max);
    assert!(solution.value().unwrap() > 1.2 * largest_reference);
}

#[test]
fn sharpe_ratio_with_minimum_holdings_matches_enumeration() {
    let solve_sharpe = |constraint: &str| {
        let builder =
            Problem::maximize("sqrt(12) * dot(gain, q) / sqrt(dot(risk, q**2) + 0.01 * dot(beta, q)**2)")
                .over(Domain::Simplex)
                .data("gain", [0.05, 0.09, 0.03, 0.12])
                .data("risk", [0.01, 0.05, 0.012, 0.2])
                .data("beta", [0.8, 1.1, 0.5, 1.6]);
        builder.subject_to(constraint).build().unwrap().solve(&Options::default()).unwrap()
    };
    let solve_subset = |subset: u32| {
        let is_held = [0, 1, 2, 3].map(|index| subset >> index & 1);
        solve_sharpe(&format!("0.24 * {is_held:?} <= q <= {is_held:?}")).value().unwrap()
    };
    let solution = solve_sharpe("all(q == 0 or q >= 0.24)");
    assert!(solution.proved(), "{:?}", solution.gap());
    assert_close(solution.value().unwrap(), (1..16).map(solve_subset).fold(0.0, f64::max), 1e-6);
}
