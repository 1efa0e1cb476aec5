//! The `probability` and `estimate` commands, and events in the library.

use std::f64::consts::SQRT_2;

use baresim::estimate::{EstimateError, EventEstimate, Route, Settings};
use baresim::{Backend, Domain, Options, Problem, ProblemBuilder, RandomInput};

use crate::support::TempDirectory;

const MARGIN_EVENT: &str = r#"
subject_to = ["resistance <= load"]
[random]
resistance = { distribution = "normal", mean = "capacity", std = 4 }
load = { distribution = "normal", mean = 10, std = 3 }
[data]
capacity = 40
"#;

fn compute_normal_tail(x: f64) -> f64 {
    libm::erfc(x / SQRT_2) / 2.0
}

fn declare_normals(size: usize) -> ProblemBuilder {
    Problem::event().random("z", RandomInput::new("normal").set("mean", 0.0).set("std", 1.0).size(size))
}

fn estimate_event(builder: ProblemBuilder, settings: Settings) -> EventEstimate {
    builder.build().unwrap().probability(&settings.precision(0.02), &Options::default()).unwrap()
}

#[track_caller]
fn assert_probability(estimate: &EventEstimate, expected: f64) {
    let reading = estimate.reading.unwrap();
    let error = (reading.log_probability - expected.ln()).abs();
    assert!(
        error < 4.0 * reading.std_error && reading.std_error < 0.021,
        "{reading:?}, expected {}",
        expected.ln()
    );
}

#[test]
fn structured_events_match_closed_forms() {
    let cases = [
        (2, "all(abs(z) >= 3)", (2.0 * compute_normal_tail(3.0)).powi(2)),
        (3, "count(z >= 5) > 0", 3.0 * compute_normal_tail(5.0)),
        (1, "1 / (1 + exp(-3 * z[0])) >= 0.9999999", compute_normal_tail(9_999_999_f64.ln() / 3.0)),
        (1, "abs(z[0] - 4) ** 1.5 <= 1e-6", compute_normal_tail(3.9999) - compute_normal_tail(4.0001)),
        (10, "all(diff(z) >= 0)", 1.0 / 3_628_800.0),
        (20, "count(z > 0) == 19", 20.0 / 1_048_576.0),
        (4, "all(sum(reshape(z, 2, 2) ** 2, 1) >= 20)", (-20.0_f64).exp()),
        (4, "sum(z ** 2) >= 60", 31.0 * (-30.0_f64).exp()),
        (2, "z[0] / z[1] >= 1e4", 1e-4 / std::f64::consts::PI),
    ];
    for (size, event, expected) in cases {
        println!("{event}");
        assert_probability(
            &estimate_event(declare_normals(size).subject_to(event), Settings::default()),
            expected,
        );
    }
}

#[test]
fn closures_serve_as_events() {
    let expected = 2.0 * compute_normal_tail(5.0);
    let boolean = declare_normals(3).subject_to_fn(|z: &[f64]| (z[0] + z[1]).abs() >= 5.0 * SQRT_2);
    let margin = declare_normals(3).subject_to_margin_fn(|z: &[f64]| z[2].abs() - 5.0);
    for builder in [boolean, margin] {
        assert_probability(&estimate_event(builder, Settings::default()), expected);
    }
}

#[test]
fn poisson_events_keep_strictness_and_cover_every_branch() {
    let compute_tail = |level: i32| {
        (level..99)
            .map(|k| (f64::from(k) * 5_f64.ln() - 5.0 - libm::lgamma(f64::from(k + 1))).exp())
            .sum::<f64>()
    };
    let cases = [
        (2, "q[0] > 1.5", compute_tail(16)),
        (2, "q[0] >= 1.5", compute_tail(15)),
        (70, "max(q) >= 2.45", 70.0 * compute_tail(25)),
        (60, "count(q >= 2.45) >= 3", 34_220.0 * compute_tail(25).powi(3)),
    ];
    for (size, event, expected) in cases {
        println!("{event}");
        let builder = Problem::minimize("kl(q, 0.5)").over(Domain::Positives).size(size).subject_to(event);
        assert_probability(&estimate_event(builder, Settings::default().n(10.0)), expected);
    }
}

#[test]
fn empty_or_thin_event_has_no_estimate() {
    for event in
        ["z[0] + z[1] == 3", "z[0] >= 2 and z[1] >= 2 and z[0] + z[1] <= 3", "sin(z[0]) + sin(z[1]) >= 3"]
    {
        let estimate = estimate_event(declare_normals(2).subject_to(event), Settings::default());
        assert_eq!(estimate.reading, Err(EstimateError::NoHits), "{event}");
    }
}

fn compare_runs(options: [Options; 2]) -> Backend {
    let mut backend = Backend::Cpu;
    for event in ["max(abs(z)) >= 4 and sum(z) >= 2", "z[0] >= 3 + z[1] ** 2 / 10"] {
        let problem = declare_normals(3).subject_to(event).build().unwrap();
        let [first, second] =
            options.each_ref().map(|options| problem.probability(&Settings::default(), options).unwrap());
        assert!(first.reading.is_ok());
        assert_eq!((&first.probability, &first.design_points), (&second.probability, &second.design_points));
        backend = second.backend;
    }
    backend
}

#[test]
fn estimate_is_independent_of_thread_count() {
    compare_runs([1, 3].map(|thread_count| Options::default().threads(thread_count)));
}

#[test]
#[ignore = "needs a GPU adapter"]
fn estimate_is_independent_of_backend() {
    assert_eq!(
        compare_runs([Backend::Cpu, Backend::Gpu].map(|backend| Options::default().backend(backend))),
        Backend::Gpu
    );
}

#[test]
fn probability_command_reports_design_points_and_importance() {
    let directory = TempDirectory::with_files(&[("event.toml", MARGIN_EVENT)]);
    let result = directory.run_command("probability event.toml --json --report event.html").expect_json(0);
    let expected_values = [
        ("/probability", compute_normal_tail(6.0)),
        ("/design_points/0/share", 1.0),
        ("/design_points/0/reliability_index", 6.0),
        ("/design_points/0/point/load", 20.8),
        ("/importance/resistance", 0.64),
    ];
    for (pointer, expected) in expected_values {
        let actual = result.pointer(pointer).and_then(|value| value.as_f64()).unwrap();
        assert!((actual / expected - 1.0).abs() < 1e-3, "{pointer}: {result}");
    }
    assert_eq!(directory.read_file("event.html").matches("<svg").count(), 2);

    let sweep = directory.run_command("probability event.toml --sweep capacity=30:40:3 --json");
    let last: serde_json::Value =
        serde_json::from_str(sweep.expect_stdout(0).lines().nth(2).unwrap()).unwrap();
    assert_eq!((&last["sweep"]["capacity"], &last["probability"]), (&40.0.into(), &result["probability"]));
    let text = directory.run_command("probability event.toml --set capacity=10 --replicates 5000");
    assert!(text.expect_stdout(0).contains("5,000") && text.expect_stdout(0).contains(" 0.5\n"));

    let stopped = directory
        .run_command("probability event.toml --precision 1e-12 --time-limit 0.5 --json")
        .expect_json(5);
    assert_eq!(stopped["converged"], false);
    directory.run_command("probability event.toml --n 3").assert_fails(2, &["`[random]`", "--n"]);
    directory.run_command("estimate event.toml").assert_fails(2, &["no minimum"]);
}

#[test]
fn estimate_matches_solver_on_each_route() {
    let cases = [
        ("hellinger(q, uniform(6))", Route::HitProbability, false),
        ("js(q, uniform(6))", Route::Varadhan, true),
        ("tv(q, uniform(6))", Route::Varadhan, false),
        ("1 + floor(10 * q[0])", Route::Varadhan, false),
    ];
    for (objective, route, has_lower_bound) in cases {
        let builder =
            Problem::minimize(objective).over(Domain::Simplex).subject_to("dot(arange(6), q) >= 3.5");
        let (problem, options) = (builder.build().unwrap(), Options::default());
        let expected = problem.solve(&options).unwrap().value().unwrap();
        let result = problem.estimate(&Settings::default().precision(0.05), &options).unwrap();
        let estimate = result.estimate.expect(objective);
        assert!((estimate.value - expected).abs() < 4.0 * estimate.std_error, "{objective}: {estimate:?}");
        assert!(estimate.std_error < 1e-3 * expected, "{objective}: {estimate:?}");
        assert!(result.best_hit.unwrap().value > expected * (1.0 - 1e-6));
        assert_eq!(
            (result.route, result.lower_bound.is_some_and(|bound| bound.value < expected)),
            (route, has_lower_bound)
        );
    }
}

#[test]
fn estimate_command_reports_readings_and_refuses_equality() {
    let format_problem = |operator: &str| {
        format!("minimize = 'pearson(q, [0.25, 0.75])'\nover = 'reals'\nsubject_to = ['q[0] {operator} 0.5']")
    };
    let directory = TempDirectory::with_files(&[
        ("half.toml", &format_problem(">=")),
        ("line.toml", &format_problem("==")),
    ]);
    let result =
        directory.run_command("estimate half.toml --precision 0.05 --json --report half.html").expect_json(0);
    assert!((result["value"].as_f64().unwrap() - 0.25).abs() < 1e-5, "{result}");
    assert_eq!(result["readings"].as_array().unwrap().len(), 4);
    assert!(directory.read_file("half.html").contains("−(1/n) log Π"));
    directory.run_command("estimate line.toml").assert_fails(2, &["q[0] == 0.5", "no interior"]);
}
