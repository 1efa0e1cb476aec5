//! What a solution claims: its status, proof, bound, gap, estimate and alternatives.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use baresim::{Domain, Options, Phase, Problem, Solution, Status};

use crate::support::{TempDirectory, resolve_repository_path};

fn solve_dice(options: &Options) -> baresim::Result<Solution> {
    Problem::from_file(resolve_repository_path("examples/dice.toml"))?.solve(options)
}

#[test]
fn proved_minimum_has_bound_gap_and_estimate() {
    let solution = solve_dice(&Options::default()).unwrap();
    let (value, bound) = (solution.value().unwrap(), solution.bound().unwrap());
    assert!(solution.proved() && solution.gap().unwrap() <= 1e-6);
    assert!((value * (1.0 - 1e-6)..=value).contains(&bound), "value {value}, bound {bound}");
    let estimate = solution.estimate().unwrap();
    assert!((estimate.value - value).abs() <= 5.0 * estimate.std_error + 1e-6 * value, "{estimate:?}");
}

#[test]
fn maximum_has_upper_bound() {
    let builder = Problem::maximize("sum(sqrt(q))").over(Domain::Simplex).size(4);
    let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
    let (value, bound) = (solution.value().unwrap(), solution.bound().unwrap());
    assert!(
        solution.proved() && value <= bound && (bound - 2.0).abs() <= 2e-6,
        "value {value}, bound {bound}"
    );
}

#[test]
fn exact_fit_is_proved_with_zero_gap() {
    let builder = Problem::minimize("sum((A @ q - A @ [0.1, 0.7])**2)").over(Domain::Reals).size(2);
    let problem = builder.data("A", "[[1, 0.3], [0.7, 1.1], [1.9, 0.2]]").build().unwrap();
    let solution = problem.solve(&Options::default()).unwrap();
    assert_eq!((solution.proved(), solution.gap()), (true, Some(0.0)), "{solution:?}");
}

#[test]
fn search_without_derivatives_proves_nothing() {
    let solution = solve_dice(&Options::default().sharpen(false)).unwrap();
    assert_eq!((solution.status(), solution.proved()), (Status::Solved, false));
    assert_eq!((solution.bound(), solution.gap()), (None, None));
    assert!(
        solution
            .statistics()
            .iter()
            .any(|entry| entry.phase == Phase::CrossEntropy && entry.improvement_count > 0)
    );
}

#[test]
fn cancelled_search_is_interrupted_and_not_proved() {
    let solution =
        solve_dice(&Options::default().sharpen(false).cancel(Arc::new(AtomicBool::new(true)))).unwrap();
    assert_eq!((solution.status(), solution.proved()), (Status::Interrupted, false));
}

#[test]
fn gap_outside_unit_interval_is_refused() {
    for gap in [-1e-6, 1.0, f64::NAN] {
        assert!(solve_dice(&Options::default().gap(gap)).unwrap_err().to_string().contains("`gap`"));
    }
}

#[test]
fn second_local_minimum_is_reported_as_alternative() {
    let builder = Problem::minimize("(q[0] - 0.25)**2")
        .over(Domain::Reals)
        .size(1)
        .subject_to("q[0] >= 1 or q[0] <= -1");
    let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
    let [alternative] = solution.alternatives() else { panic!("expected one alternative: {solution:?}") };
    assert!((alternative.value - 1.5625).abs() < 1e-6 && (alternative.minimizer[0] + 1.0).abs() < 1e-6);
}

#[test]
fn unbounded_problem_exits_with_code_4() {
    let problem =
        "minimize = 'q[0] - 2 * q[1]'\nover = 'positives'\nsize = 2\nsubject_to = ['q[1] <= q[0] + 1']";
    let result = TempDirectory::with_files(&[("ray.toml", problem)])
        .run_command("solve ray.toml --json")
        .expect_json(4);
    assert_eq!(result["status"], "unbounded");
    assert!(result["bound"].is_null() && result["gap"].is_null());
}

#[test]
fn overflow_is_not_unboundedness_but_pole_is() {
    for (objective, expected) in [("-exp(q[0])", Status::NotConverged), ("log(q[0])", Status::Unbounded)] {
        let builder = Problem::minimize(objective).over(Domain::Reals).size(1).subject_to("0 <= q <= 1000");
        let solution = builder.build().unwrap().solve(&Options::default()).unwrap();
        assert_eq!(solution.status(), expected, "{objective}");
    }
}

#[test]
fn verbose_option_logs_stages_on_standard_error() {
    let directory = TempDirectory::with_files(&[("dice.toml", include_str!("../../examples/dice.toml"))]);
    let output = directory.run_command("solve dice.toml --json --verbose --gap 1e-3");
    assert!(output.expect_json(0)["gap"].as_f64().unwrap() <= 1e-3);
    assert!(output.stderr.contains("ProvedOptimal"), "{}", output.stderr);
}
