//! Compares the solution of each problem file in `examples/` with the optimum from CVXPY with Clarabel.

use std::fs;

use baresim::{Options, Problem, Status};

use crate::support::resolve_repository_path;

/// Closed-form optimum over the half-space of `rare_event.toml`: 27² / aᵀΣa, with Σ = (I + 11ᵀ)/2.
const RARE_EVENT_OPTIMUM: f64 = 27.0 * 27.0 / 13.75;

/// `index_of_fit` is nonconvex. Its expected value is the minimum over the convex subproblems with fixed
/// mean. That of `pressure_vessel` comes from an enumeration of its integers, and that of
/// `regression_interval` from profiling the empirical likelihood with SciPy.
const EXPECTED_OPTIMA: [(&str, f64); 12] = [
    ("basis_pursuit", 133.653632),
    ("dice", 0.17817837),
    ("empirical_likelihood", 0.01582509),
    ("entropy_balancing", 0.08827357),
    ("index_of_fit", 0.04983707),
    ("pressure_vessel", 6059.714335),
    ("rare_event", RARE_EVENT_OPTIMUM),
    ("regression_interval", 1.96406028),
    ("robust_bound", 0.69696544),
    ("robust_portfolio", -0.0011666536),
    ("stress_test", 0.59930904),
    ("survey_calibration", 0.11476049),
];

#[test]
fn examples_reach_expected_optima() {
    let paths = fs::read_dir(resolve_repository_path("examples")).unwrap().map(|entry| entry.unwrap().path());
    let problem_paths: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "toml")).collect();
    let is_event = |path: &&std::path::PathBuf| Problem::from_file(path).unwrap().has_random_inputs();
    assert_eq!(
        problem_paths.len() - problem_paths.iter().filter(is_event).count(),
        EXPECTED_OPTIMA.len(),
        "every example needs its optimum here: {problem_paths:?}"
    );
    for (name, expected) in EXPECTED_OPTIMA {
        let problem =
            Problem::from_file(resolve_repository_path(&format!("examples/{name}.toml"))).expect(name);
        let solution = problem.solve(&Options::default()).expect(name);
        assert_eq!(solution.status(), Status::Solved, "{name}");
        let actual = solution.value().unwrap();
        assert!((actual / expected - 1.0).abs() < 1e-5, "{name}: {actual}, not {expected}");
    }
}
