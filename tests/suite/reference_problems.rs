//! The problems in `tests/data/problems` and their reference solutions.

use std::collections::BTreeMap;
use std::fs;

use baresim::Problem;
use serde::Deserialize;

use crate::support::resolve_repository_path;

#[derive(Debug, Deserialize)]
pub struct ReferenceSolution {
    /// `None` if the problem has an optimum.
    pub status: Option<String>,
    pub value: Option<f64>,
    pub size: Option<usize>,
    pub minimizer: Option<Vec<f64>>,
}

/// Loads the reference solutions, keyed by problem name.
pub fn load_reference_solutions() -> BTreeMap<String, ReferenceSolution> {
    let text = fs::read_to_string(resolve_repository_path("tests/data/problems/answers.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

pub fn load_reference_problem(name: &str) -> Problem {
    let path = resolve_repository_path(&format!("tests/data/problems/{name}.toml"));
    Problem::from_file(path).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn problems_match_reference_dimension_and_objective() {
    for (name, reference) in load_reference_solutions() {
        let problem = load_reference_problem(&name);
        if reference.value.is_some() {
            let expected_size = reference.size.or(reference.minimizer.as_ref().map(Vec::len));
            assert_eq!(Some(problem.size()), expected_size, "{name}");
        }
        if let (Some(expected), Some(point)) = (reference.value, reference.minimizer) {
            let actual = problem.objective_at(&point).unwrap();
            assert!(
                (actual - expected).abs() <= 1e-7 * expected.abs() + 1e-15,
                "{name}: {actual}, not {expected}"
            );
        }
    }
}
