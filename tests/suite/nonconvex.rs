//! Nonconvex problems with closed-form minima.

use std::f64::consts::PI;

use baresim::{Domain, Options, Problem, Status};

const COEFFICIENTS: [f64; 12] = [0.3, -1.7, 2.2, 0.05, -0.6, 1.1, -2.9, 0.8, 0.45, -0.2, 1.4, -0.95];

fn assert_minimum(
    objective: &str,
    domain: Domain,
    variable_count: usize,
    constraints: &[&str],
    expected: f64,
) {
    let ranks = Vec::from_iter((1..=variable_count).map(|rank| rank as f64));
    let builder = Problem::minimize(objective)
        .over(domain)
        .size(variable_count)
        .data("c", COEFFICIENTS)
        .data("rank", ranks);
    let problem =
        constraints.iter().fold(builder, |problem, &text| problem.subject_to(text)).build().unwrap();
    for seed in 0..3 {
        let solution = problem.solve(&Options::default().seed(seed)).unwrap();
        assert_eq!(solution.status(), Status::Solved, "seed {seed}");
        let actual = solution.value().unwrap();
        assert!((actual - expected).abs() <= 1e-6 * expected.abs(), "seed {seed}: {actual}, not {expected}");
    }
}

/// KL divergence of Bernoulli(`q`) from Bernoulli(`p`): the minimum `kl` that changes a subset's mass from
/// `p` to `q`.
fn compute_bernoulli_kl(q: f64, p: f64) -> f64 {
    q * (q / p).ln() + (1.0 - q) * ((1.0 - q) / (1.0 - p)).ln()
}

#[test]
fn concave_objective_is_minimized_at_vertex() {
    assert_minimum("-sum(q**2)", Domain::Simplex, 8, &["q <= 0.3"], -(3.0 * 0.09 + 0.01));
}

#[test]
fn lower_bound_on_max_raises_one_variable() {
    assert_minimum(
        "kl(q, uniform(10))",
        Domain::Simplex,
        10,
        &["max(q) >= 0.4"],
        compute_bernoulli_kl(0.4, 0.1),
    );
}

#[test]
fn product_constraint_attains_am_gm_bound() {
    assert_minimum("sum(q**2)", Domain::Reals, 3, &["q[0] * q[1] * q[2] >= 8"], 12.0);
}

#[test]
fn cardinality_constraint_keeps_largest_entries() {
    let dropped_squared_norm = COEFFICIENTS.iter().filter(|c| c.abs() < 1.5).map(|c| c * c).sum();
    assert_minimum("sum((q - c)**2)", Domain::Reals, 12, &["sum(abs(q) > 0) <= 3"], dropped_squared_norm);
}

#[test]
fn excluded_interval_projects_to_nearest_endpoint() {
    let squared_distance = COEFFICIENTS.iter().map(|c| (1.0 - c.abs()).max(0.0).powi(2)).sum();
    assert_minimum("sum((q - c)**2)", Domain::Reals, 12, &["abs(q) >= 1"], squared_distance);
}

#[test]
fn l0_penalty_gives_hard_thresholding() {
    let expected = COEFFICIENTS.iter().map(|c| (c * c).min(0.5)).sum();
    assert_minimum("sum((q - c)**2) + 0.5 * sum(abs(q) > 0)", Domain::Reals, 12, &[], expected);
}

#[test]
fn linear_objective_on_sphere_attains_cauchy_schwarz_bound() {
    let norm = COEFFICIENTS.iter().map(|c| c * c).sum::<f64>().sqrt();
    assert_minimum("dot(c, q)", Domain::Reals, 12, &["sum(q**2) == 4"], -2.0 * norm);
}

#[test]
fn rayleigh_quotient_minimum_is_smallest_eigenvalue() {
    let quadratic_form = "sum((q[1:6] - q[0:5])**2) + q[0]**2 + q[5]**2";
    assert_minimum(quadratic_form, Domain::Reals, 6, &["sum(q**2) == 1"], 2.0 - 2.0 * (PI / 7.0).cos());
}

#[test]
fn median_constraint_matches_bernoulli_kl() {
    let constraint = "quantile(rank, q, 0.5) >= 15";
    assert_minimum("kl(q, uniform(20))", Domain::Simplex, 20, &[constraint], compute_bernoulli_kl(0.5, 0.7));
}

#[test]
fn bilinear_mass_constraint_has_symmetric_minimum() {
    let mass = 0.2_f64.sqrt();
    let expected = compute_bernoulli_kl(2.0 * mass, 0.6);
    assert_minimum(
        "kl(q, uniform(10))",
        Domain::Simplex,
        10,
        &["sum(q[0:3]) * sum(q[3:6]) >= 0.2"],
        expected,
    );
}

#[test]
fn tv_ball_complement_minimum_matches_best_subset() {
    let subset_masses = (1..=4).map(|subset_size| f64::from(subset_size) / 7.0);
    let expected =
        subset_masses.map(|mass| compute_bernoulli_kl(mass + 0.3, mass)).fold(f64::INFINITY, f64::min);
    assert_minimum("kl(q, uniform(7))", Domain::Simplex, 7, &["tv(q, uniform(7)) >= 0.3"], expected);
}

#[test]
fn ratio_in_disjunction_is_not_certified_infeasible() {
    // Only the second ratio can reach 1/2 at a small objective value: q[2] = q[3] = 1.1.
    let objective = "sum((q - [4, 1, 1.2, 1])**2)";
    let constraint = "q[0] / (q[0] + q[1]) <= 0.5 or q[2] / (q[2] + q[3]) <= 0.5";
    assert_minimum(objective, Domain::Positives, 4, &[constraint], 0.02);
}

#[test]
fn fractional_constraint_is_certified_with_correct_multiplier() {
    let solve = |target: f64| {
        let problem = Problem::minimize("kl(q, uniform(6))").over(Domain::Simplex).data("target", target);
        let problem = problem.subject_to("dot([1, 2, 3], q[0:3]) / sum(q[0:3]) == target").build().unwrap();
        problem.solve(&Options::default()).unwrap()
    };
    let (solution, step) = (solve(2.5), 1e-5);
    assert!(solution.proved());
    let finite_difference =
        (solve(2.5 + step).value().unwrap() - solve(2.5 - step).value().unwrap()) / (2.0 * step);
    let multiplier = &solution.conditions()[0].multiplier;
    assert!(
        matches!(multiplier, Some(baresim::Multiplier::Scalar(multiplier)) if (multiplier - finite_difference).abs() < 1e-5),
        "{multiplier:?}"
    );
}

#[test]
fn zero_denominator_violates_constraint() {
    // With the denominator multiplied out, the constraint holds at 0, where the objective is lower.
    let constraints = ["q[0] / (q[0] + q[1]) >= 0.75", "sum(q) >= 1 or sum(q) <= 0"];
    assert_minimum("q[0] + 2 * q[1]", Domain::Positives, 2, &constraints, 1.0);

    // The fractional reformulation is convex here, and is feasible only if the first three variables are 0.
    let problem = Problem::minimize("kl(q, uniform(6))").over(Domain::Simplex);
    let problem = problem.subject_to("dot([1, 2, 3], q[0:3]) / sum(q[0:3]) >= 3.5").build().unwrap();
    assert_eq!(problem.solve(&Options::default()).unwrap().status(), Status::Infeasible);
}
