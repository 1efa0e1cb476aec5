//! Batches, ranges and bootstraps.

use baresim::{Domain, Engine, Options, Problem, ProblemBuilder, Variable};
use rand::{RngExt, SeedableRng};

use crate::support::TempDirectory;

const DICE_PROBLEM: &str = include_str!("../../examples/dice.toml");

/// The test that a die with these `counts` has the mean 3.5.
fn start_mean_test(counts: [f64; 6]) -> ProblemBuilder {
    Problem::minimize("kl(normalize(counts), q)")
        .over(Domain::Simplex)
        .data("counts", counts)
        .observations(counts.iter().sum::<f64>() as usize)
        .subject_to("dot(arange(6) + 1, q) == 3.5")
}

#[test]
fn batch_replaces_a_vector_and_matches_separate_solves() {
    let problem = start_mean_test([1.0; 6]).build().unwrap();
    let get_counts = |index: usize| [5.0, 3.0, 8.0, 1.0 + index as f64, 2.0, 9.0];
    let mut values = Vec::new();
    let build_problem = |index| problem.with_data("counts", get_counts(index));
    Engine::new()
        .solve_batch(9, build_problem, &Options::default(), |_, result| values.push(result.unwrap().value()))
        .unwrap();
    let solve = |index| {
        start_mean_test(get_counts(index)).build().unwrap().solve(&Options::default()).unwrap().value()
    };
    assert_eq!(values, Vec::from_iter((0..9).map(solve)));
}

#[test]
fn parameter_may_change_the_inferred_size() {
    let problem =
        Problem::minimize("kl(q, uniform(n))").over(Domain::Simplex).data("n", 3.0).build().unwrap();
    assert_eq!([5.0, 1.0].map(|size| problem.with("n", size).unwrap().size()), [5, 1]);
}

#[test]
fn range_gives_both_ends_of_a_chi_square_ball() {
    let problem =
        "maximize = 'dot([1, 2, 6], q)'\nover = 'simplex'\nsubject_to = 'pearson(q, uniform(3)) <= 0.06'";
    let directory = TempDirectory::with_files(&[("ball.toml", problem)]);
    let result =
        directory.run_command("solve ball.toml --range --json --output q.csv --report q.html").expect_json(0);
    // By Cauchy and Schwarz, the mean moves by at most √(radius · variance).
    let half_width = (0.06 * 14.0 / 3.0_f64).sqrt();
    for (side, expected) in [("min", 3.0 - half_width), ("max", 3.0 + half_width)] {
        assert!((result[side]["value"].as_f64().unwrap() - expected).abs() < 1e-7, "{result}");
        assert_eq!(result[side]["proved"], true);
    }
    assert!(directory.read_file("q.csv").starts_with("min,max\n"));
    assert!(directory.read_file("q.html").contains("The maximum"));
    assert!(directory.run_command("solve ball.toml --range").expect_stdout(0).starts_with("Range: 2.47084"));
}

#[test]
fn bootstrap_agrees_with_the_chi_square_limit() {
    let problem = start_mean_test([90.0, 95.0, 100.0, 100.0, 105.0, 110.0]).build().unwrap();
    let (solution, bootstrap) = Engine::new().bootstrap(&problem, 2000, &Options::default()).unwrap();
    let (value, bootstrap) = (solution.value().unwrap(), bootstrap.unwrap());
    // By Wilks' theorem, 2N times the minimum has one degree of freedom.
    let expected = libm::erfc((600.0 * value).sqrt());
    assert!((bootstrap.p_value - expected).abs() < 0.025, "{bootstrap:?} for {expected}");
    assert!(bootstrap.interval[0] == 0.0 && bootstrap.interval[1] > value && bootstrap.failures == 0);
}

#[test]
fn bootstrap_p_values_are_uniform_under_the_null() {
    const SAMPLE_COUNT: usize = 100;
    let (engine, mut rng) = (Engine::new(), rand::rngs::Xoshiro256PlusPlus::seed_from_u64(1));
    let compute_p_value = |seed| {
        let mut counts = [0.0; 6];
        (0..300).for_each(|_| counts[rng.random_range(0..6)] += 1.0);
        let problem = start_mean_test(counts).build().unwrap();
        engine.bootstrap(&problem, 39, &Options::default().seed(seed as u64)).unwrap().1.unwrap().p_value
    };
    let mut p_values = Vec::from_iter((0..SAMPLE_COUNT).map(compute_p_value));
    p_values.sort_by(f64::total_cmp);
    let distances =
        p_values.iter().enumerate().map(|(rank, p)| (p - (rank as f64 + 0.5) / SAMPLE_COUNT as f64).abs());
    // The Kolmogorov–Smirnov limit at the level 0.001, plus the spacing of the p-values.
    assert!(distances.fold(0.0, f64::max) < 0.195 + 0.025, "{p_values:?}");
}

#[test]
fn divergence_of_one_variable_among_several_has_its_sampling_error() {
    let counts = [50.0, 70.0, 100.0, 100.0, 130.0, 150.0];
    let with_mean = Problem::minimize("kl(normalize(counts), w)")
        .data("counts", counts)
        .observations(600)
        .variable("mean_face", Variable::new().upper(3.5))
        .variable("w", Variable::new().over(Domain::Simplex).size(6))
        .subject_to("dot(arange(6) + 1, w) == mean_face");
    let [actual, expected] = [with_mean, start_mean_test(counts)].map(|builder| {
        let (solution, bootstrap) =
            Engine::new().bootstrap(&builder.build().unwrap(), 40, &Options::default()).unwrap();
        [solution.sampling_error().unwrap(), bootstrap.unwrap().interval[1]]
    });
    assert!(
        actual.iter().zip(expected).all(|(actual, expected)| (actual / expected - 1.0).abs() < 1e-4),
        "{actual:?}"
    );
}

#[test]
fn bootstrap_command_needs_observations() {
    let sampled = format!("observations = 50\n{DICE_PROBLEM}");
    let directory = TempDirectory::with_files(&[("dice.toml", DICE_PROBLEM), ("sampled.toml", &sampled)]);
    directory.run_command("solve dice.toml --bootstrap 99").assert_fails(2, &["`observations`"]);
    directory.run_command("solve sampled.toml --bootstrap 0").assert_fails(2, &["between 1 and"]);
    let result = directory.run_command("solve sampled.toml --bootstrap 99 --json").expect_json(0);
    assert_eq!((&result["status"], &result["bootstrap"]["p_value"]), (&"solved".into(), &0.01.into()));
    let feasible =
        directory.run_command("solve sampled.toml --bootstrap 99 --json --set target=3").expect_json(0);
    assert_eq!(feasible["bootstrap"]["p_value"], 1.0);
}
