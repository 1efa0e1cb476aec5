//! The estimators, against exact hit probabilities and known minima.

use baresim::estimate::{Estimate, EstimateError, OwnLaw, Random, Scheme, Simulation, simplex};
use baresim::law::{Generator, Law};
use baresim::{Domain, Engine, ExecutionContext, Options, Problem, Result};
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use serde::Deserialize;

use crate::support::TempDirectory;

const REPLICATE_COUNT: u64 = 100_000;
const FACES: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

/// A problem whose hit probability at n = 1000 is known exactly.
#[derive(Debug, Deserialize)]
struct ExactCase {
    objective: String,
    p: Vec<f64>,
    simplex: bool,
    subject_to: Vec<String>,
    minimum: f64,
    log_probability: f64,
}

fn build_problem(objective: &str, domain: Domain, p: &[f64], constraints: &[impl AsRef<str>]) -> Problem {
    let builder = Problem::minimize(objective).over(domain).data("p", p).data("face", FACES);
    constraints
        .iter()
        .fold(builder, |builder, constraint| builder.subject_to(constraint.as_ref()))
        .build()
        .unwrap()
}

fn build_dice_problem(objective: &str) -> Problem {
    build_problem(objective, Domain::Simplex, &[1.0 / 6.0; 6], &["dot(face, q) >= 4.5"])
}

fn run_on_engine<T: Send>(task: impl FnOnce(&ExecutionContext) -> Result<T> + Send) -> T {
    Engine::new().run(&Options::default(), task).unwrap()
}

fn create_tilted_simulation(problem: &Problem) -> Simulation<'_> {
    run_on_engine(|context| problem.simulation(context)).replicates(REPLICATE_COUNT)
}

fn solve_problem(problem: &Problem) -> (f64, Vec<f64>) {
    let solution = problem.solve(&Options::default()).unwrap();
    (solution.value().unwrap(), solution.minimizer().unwrap().to_vec())
}

#[track_caller]
fn assert_estimate_matches(estimate: &Estimate, expected: f64) {
    let error = (estimate.value - expected).abs();
    assert!(error < 1e-4 && error < 4.0 * estimate.std_error + 2e-6, "{estimate:?} against {expected}");
}

#[test]
fn estimates_match_exact_probabilities_and_minima() {
    let cases: Vec<ExactCase> = serde_json::from_str(include_str!("../data/laws/hits_at_1000.json")).unwrap();
    for case in cases {
        let domain = if case.simplex { Domain::Simplex } else { Domain::Reals };
        let problem = build_problem(&case.objective, domain, &case.p, &case.subject_to);
        let simulation = create_tilted_simulation(&problem)
            .replicates(REPLICATE_COUNT * case.subject_to.len().pow(2) as u64);
        let log_estimate = run_on_engine(|context| simulation.probability(context, 1000.0)).reading.unwrap();
        assert!(
            (log_estimate.log_probability - case.log_probability).abs() < 4.5 * log_estimate.std_error,
            "{log_estimate:?} {case:?}"
        );
        assert_estimate_matches(
            &run_on_engine(|context| simulation.minimum(context, 1000.0)).expect(&case.objective),
            case.minimum,
        );
    }
}

#[test]
fn plain_estimate_bias_decays_as_log_n_over_n() {
    let problem = build_problem("pearson(q, p)", Domain::Reals, &[0.25, 0.75], &["q[0] >= 0.5"]);
    let simulation = create_tilted_simulation(&problem);
    for n in [1e2, 1e3, 1e4, 1e5] {
        let error =
            run_on_engine(|context| simulation.probability(context, n)).plain_estimate().unwrap() - 0.25;
        // Normal tail asymptotics with one active constraint: y(n) = nI + ½ log(4πnI).
        let expected = (std::f64::consts::PI * n).ln() / (2.0 * n);
        assert!((error / expected - 1.0).abs() < 0.03, "{error} at {n}");
    }
}

#[test]
fn naive_monte_carlo_matches_mixture_importance_sampling() {
    let problem = build_problem(
        "reverse_kl(q, p)",
        Domain::Simplex,
        &[0.3, 0.3, 0.4],
        &["q[0] >= 0.5 or q[1] >= 0.51"],
    );
    let naive = Simulation::new(&problem, Scheme::of(&problem).unwrap()).unwrap().replicates(400_000);
    let [naive_estimate, weighted_estimate] = [naive.clone(), create_tilted_simulation(&problem)]
        .map(|simulation| run_on_engine(|context| simulation.probability(context, 50.0)).reading.unwrap());
    let difference = (naive_estimate.log_probability - weighted_estimate.log_probability).abs();
    assert!(
        difference < 4.0 * naive_estimate.std_error.hypot(weighted_estimate.std_error),
        "{naive_estimate:?} {weighted_estimate:?}"
    );
    assert!(weighted_estimate.std_error < 0.01);
    assert_eq!(
        run_on_engine(|context| naive.probability(context, 5000.0)).reading,
        Err(EstimateError::NoHits)
    );
}

#[test]
fn power_family_estimates_minimum_on_simplex() {
    let objectives =
        ["hellinger(q, p)", "pearson(q, p)", "3 * power(q, 2 * p, -0.5)", "renyi(q, 1.5 * p, 0.7)"];
    for problem in objectives.map(build_dice_problem) {
        let simulation = create_tilted_simulation(&problem);
        assert_estimate_matches(
            &run_on_engine(|context| simulation.minimum(context, 4000.0)).unwrap(),
            solve_problem(&problem).0,
        );
    }
    assert_eq!(simplex::divergence(0.5, 2.0), None);
}

#[test]
fn non_power_generator_bounds_minimum_on_simplex() {
    let problem = build_dice_problem("js(q, p)");
    let (simulation, (minimum, point)) = (create_tilted_simulation(&problem), solve_problem(&problem));
    let scheme = Scheme::of(&problem).unwrap();
    let ray_minimum =
        scheme.rate(&point.iter().map(|q| scheme.compute_optimal_mass(&point) * q).collect::<Vec<_>>());
    let bounds = run_on_engine(|context| simulation.bounds(context, 4000.0));
    let (lower, upper) = (bounds.lower.unwrap().value, bounds.upper.unwrap().value);
    assert!((lower - ray_minimum).abs() < 1e-4 && lower < minimum, "{lower} {ray_minimum}");
    assert!(minimum <= upper && upper < minimum + 1e-4, "{upper} {minimum}");
    let error =
        Engine::new().run(&Options::default(), |context| simulation.minimum(context, 4000.0)).unwrap_err();
    assert!(error.to_string().contains("Varadhan"));
}

#[test]
fn bregman_and_mahalanobis_estimates_match_minima() {
    let objectives = ["bregman(q, [0.2, 0.5], p, 0.5)", "mahalanobis(q, [0.2, 0.5], [[2, -0.7], [-0.7, 1]])"];
    for objective in objectives {
        let problem = build_problem(objective, Domain::Positives, &[0.4, 0.6], &["q[0] + 2 * q[1] >= 2.2"]);
        let (simulation, (minimum, _)) = (create_tilted_simulation(&problem), solve_problem(&problem));
        assert_estimate_matches(
            &run_on_engine(|context| simulation.minimum(context, 2000.0)).unwrap(),
            minimum,
        );
        let best = run_on_engine(|context| simulation.argmin(context, 1e5)).unwrap();
        assert!(best.value >= minimum - 1e-9 && best.value < minimum + 1e-5, "{best:?} {minimum}");
    }
    assert!(Scheme::mahalanobis(1.0, &[0.0; 2], &[1.0; 4]).is_err());
}

#[test]
fn varadhan_estimator_supports_objective_without_distribution() {
    for (objective, generator) in
        [("power(q, p, 1.5)", Generator::Power(2.0)), ("4 * js(q, p)", Generator::Power(0.0))]
    {
        let problem = build_dice_problem(objective);
        let (minimum, point) = solve_problem(&problem);
        let scheme = Scheme::new(Law::new(generator).unwrap(), 0.5, &point).unwrap();
        let simulation =
            Simulation::new(&problem, scheme).unwrap().tilted_to(&point).unwrap().replicates(REPLICATE_COUNT);
        assert_estimate_matches(
            &run_on_engine(|context| simulation.varadhan(context, 2000.0)).unwrap(),
            minimum,
        );
    }
}

#[test]
fn custom_distribution_matches_builtin_distribution() {
    let problem = build_dice_problem("reverse_kl(q, p)");
    let custom_distribution = OwnLaw::new(&problem, &[1.0 / 6.0; 6], |rng: &mut Random| rng.sample(Exp1))
        .unwrap()
        .replicates(REPLICATE_COUNT);
    let simulate_with_threads = |thread_count| {
        Engine::new()
            .run(&Options::default().threads(thread_count), |context| {
                custom_distribution.simulate(context, 18)
            })
            .unwrap()
    };
    let (result, simulation) = (simulate_with_threads(2), create_tilted_simulation(&problem));
    assert_eq!(result, simulate_with_threads(1));
    assert_eq!(result.block_sizes, [3; 6]);
    let (naive_estimate, weighted_estimate) =
        (result.probability.reading.unwrap(), run_on_engine(|context| simulation.probability(context, 18.0)));
    assert!(
        (naive_estimate.log_probability - weighted_estimate.log_probability().unwrap()).abs()
            < 4.0 * naive_estimate.std_error
    );
    assert!((0.0..0.03).contains(&(result.argmin.unwrap().value - solve_problem(&problem).0)));

    let wrong_mean_distribution =
        OwnLaw::new(&problem, &[1.0 / 6.0; 6], |rng: &mut Random| rng.random()).unwrap();
    for (n, expected_substring) in [(60, "not 1; divide its values"), (3, "is empty")] {
        let error = Engine::new()
            .run(&Options::default(), |context| wrong_mean_distribution.simulate(context, n))
            .unwrap_err();
        assert!(error.to_string().contains(expected_substring), "{error}");
    }
}

#[test]
fn sampling_error_interval_has_nominal_coverage() {
    const SPARSE_PROBABILITIES: [f64; 6] = [0.3, 0.25, 0.2, 0.15, 0.098, 0.002];
    // The delta method requires nonzero counts in every category where the minimum has a large derivative.
    const DENSE_PROBABILITIES: [f64; 6] = [0.3, 0.25, 0.2, 0.1, 0.1, 0.05];
    let mut rng = Random::seed_from_u64(1);

    for objective in ["kl(q, p)", "hellinger(q, p)", "renyi(q, p, 0.5)", "bregman(q, uniform(6), p, 0)"] {
        let probabilities =
            if objective.starts_with("bregman") { DENSE_PROBABILITIES } else { SPARSE_PROBABILITIES };
        let categorical = rand::distr::weighted::WeightedIndex::new(probabilities).unwrap();
        let solve_for_reference = |p: &[f64]| {
            let builder = Problem::minimize(objective).over(Domain::Simplex).data("p", p).data("face", FACES);
            let constraint =
                if objective.starts_with("bregman") { "dot(face, q) <= 3" } else { "dot(face, q) >= 3" };
            builder
                .subject_to(constraint)
                .observations(1000)
                .build()
                .unwrap()
                .solve(&Options::default())
                .unwrap()
        };
        let true_minimum = solve_for_reference(&probabilities).value().unwrap();
        let interval_covers = |_: &usize| {
            let mut frequencies = [0.0; 6];
            (0..1000).for_each(|_| frequencies[rng.sample(&categorical)] += 1e-3);
            let result = solve_for_reference(&frequencies);
            (result.value().unwrap() - true_minimum).abs() < 2.0 * result.sampling_error().unwrap()
        };
        let covered_count = (0..200).filter(interval_covers).count();
        assert!((180..200).contains(&covered_count), "{objective}: {covered_count} of 200");
    }
}

#[test]
fn probability_command_reports_estimate_or_reason() {
    let format_problem = |objective: &str, constraint: &str| {
        format!("minimize = \"{objective}\"\nover = \"reals\"\nsubject_to = [\"{constraint}\"]\n")
    };
    let normal = "mahalanobis(q, [0, 0], [[1, 0], [0, 4]])";
    let directory = TempDirectory::with_files(&[
        ("tails.toml", &format_problem(normal, "abs(q[1]) >= 20")),
        ("line.toml", &format_problem(normal, "q[0] + q[1] == 3")),
        ("lawless.toml", &format_problem("tv(q, [1, 1])", "q[0] >= 2")),
    ]);
    // Twice the normal tail beyond 40 standard deviations.
    let result =
        directory.run_command("probability tails.toml --n 0.5 --replicates 200000 --json").expect_json(0);
    assert!((result["log_probability"].as_f64().unwrap() + 803.9153).abs() < 0.06, "{result}");
    assert!(
        directory
            .run_command("probability tails.toml --n 0.5 --replicates 200000")
            .expect_stdout(0)
            .contains("e-350")
    );
    for arguments in ["tails.toml --naive", "line.toml"] {
        let result = directory
            .run_command(&format!("probability {arguments} --n 0.5 --replicates 200000 --json"))
            .expect_json(0);
        assert!(result["log_probability"].is_null() && result["reason"].is_string(), "{result}");
    }
    directory.run_command("probability lawless.toml --n 10").assert_fails(2, &["no law"]);
    directory.run_command("probability tails.toml --n -1").assert_fails(2, &["above 0"]);
}
