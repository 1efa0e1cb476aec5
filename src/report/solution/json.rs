//! JSON serialization of a solution. The vectors are borrowed, so they are written without a copy.

use crate::{ConditionReport, Multiplier, Problem, Solution, Status};
use baresim_model::expr::{LabeledShape, Shape};
use baresim_model::problem as model;
use serde::{Serialize, Serializer};

use super::constraints::compute_entry_slacks;
use super::json_values::{ArrayJson, ConflictJson, LabelsJson, WeightingJson};
use super::weighting::Weighting;
use crate::report::get_status_name;

/// The JSON report of a solution.
#[derive(Default, Serialize)]
pub struct SolutionJson<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "serialize_as_object")]
    sweep: Vec<(String, f64)>,
    status: &'static str,
    value: Option<f64>,
    minimizer: Option<&'a [f64]>,
    #[serde(serialize_with = "serialize_as_object")]
    variables: Vec<(&'a str, ArrayJson<'a>)>,
    proved: bool,
    bound: Option<f64>,
    gap: Option<f64>,
    violation: Option<f64>,
    conditions: Vec<ConstraintJson<'a>>,
    #[serde(rename = "let", serialize_with = "serialize_as_object")]
    let_bindings: Vec<(&'a str, ArrayJson<'a>)>,
    #[serde(serialize_with = "serialize_as_object")]
    labels: Vec<(&'a str, LabelsJson<'a>)>,
    weighting: Option<WeightingJson<'a>>,
    conflict: Option<ConflictJson<'a>>,
    estimate: Option<EstimateJson>,
    sampling_error: Option<f64>,
    alternatives: Vec<LocalOptimumJson<'a>>,
    replicates: u64,
    evaluations: u64,
    seed: u64,
    backend: &'a str,
    seconds: f64,
}

#[derive(Serialize)]
struct ConstraintJson<'a> {
    text: &'a str,
    slack: f64,
    multiplier: Option<MultiplierJson<'a>>,
    binds: bool,
    clashes: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    slacks: Option<Vec<f64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum MultiplierJson<'a> {
    Scalar(f64),
    Vector(&'a [f64]),
}

#[derive(Serialize)]
struct EstimateJson {
    value: f64,
    std_error: f64,
    n: f64,
    effective_samples: f64,
    hit_rate: f64,
}

#[derive(Serialize)]
struct LocalOptimumJson<'a> {
    value: f64,
    minimizer: &'a [f64],
}

impl<'a> SolutionJson<'a> {
    /// Creates the report of `solution`, which must be a solution of `problem`.
    pub fn from_solution(problem: &'a Problem, solution: &'a Solution) -> Self {
        let problem: &model::Problem = problem.as_ref();
        let alternatives = solution.alternatives().iter();
        let mut conditions = Vec::from_iter(solution.conditions().iter().map(ConstraintJson::from_report));
        for (index, slacks) in compute_entry_slacks(problem, solution) {
            let labels = problem.constraints[index].labels.as_ref().filter(|labels| labels.has_labels());
            conditions[index].labels =
                labels.map(|labels| (0..slacks.len()).map(|entry| labels.format_label(entry)).collect());
            conditions[index].slacks = Some(slacks);
        }
        let scalars = solution
            .lets()
            .iter()
            .map(|(name, value)| (name.as_str(), ArrayJson(Shape::Scalar, std::slice::from_ref(value))));
        let variables = solution.variables().zip(&problem.annotations.variable_labels);
        let arrays = solution.let_arrays().iter().zip(&problem.annotations.arrays);
        let arrays = arrays.map(|((name, values), array)| ((name.as_str(), &values[..]), &array.labels));
        let (variables, arrays) = (Vec::from_iter(variables), Vec::from_iter(arrays));
        let to_json = |&((name, values), labels): &((&'a str, &'a [f64]), &LabeledShape)| {
            (name, ArrayJson(labels.shape, values))
        };
        let labeled_arrays = variables.iter().chain(&arrays).filter(|(_, labels)| labels.has_labels());
        Self {
            sweep: Vec::new(),
            status: get_status_name(solution.status()),
            value: solution.value(),
            minimizer: solution.minimizer(),
            variables: variables.iter().map(to_json).collect(),
            proved: solution.proved(),
            bound: solution.bound(),
            gap: solution.gap(),
            violation: solution.violation(),
            conditions,
            let_bindings: scalars.chain(arrays.iter().map(to_json)).collect(),
            labels: labeled_arrays.map(|&((name, _), labels)| (name, LabelsJson(labels))).collect(),
            weighting: Weighting::new(problem, solution).map(WeightingJson::from),
            conflict: solution.conflict().map(|conflict| ConflictJson::new(problem, conflict)),
            estimate: solution.estimate().map(
                |&crate::Estimate { value, std_error, n, effective_samples, hit_rate, .. }| EstimateJson {
                    value,
                    std_error,
                    n,
                    effective_samples,
                    hit_rate,
                },
            ),
            sampling_error: solution.sampling_error(),
            alternatives: alternatives
                .map(|local_optimum| LocalOptimumJson {
                    value: local_optimum.value,
                    minimizer: &local_optimum.minimizer,
                })
                .collect(),
            replicates: solution.replicates(),
            evaluations: solution.evaluations(),
            seed: solution.seed(),
            backend: solution.backend().as_str(),
            seconds: solution.seconds(),
        }
    }

    /// Creates the result of a run that stopped before the search started.
    pub fn from_status(status: Status, seed: u64) -> Self {
        Self { status: get_status_name(status), seed, backend: "cpu", ..Self::default() }
    }

    /// Tags the result with the sweep parameter's `name` and `value`.
    pub fn with_sweep_value(self, name: &str, value: f64) -> Self {
        Self { sweep: vec![(name.to_owned(), value)], ..self }
    }
}

impl<'a> ConstraintJson<'a> {
    fn from_report(report: &'a ConditionReport) -> Self {
        let multiplier = match &report.multiplier {
            Some(Multiplier::Scalar(scalar)) => Some(MultiplierJson::Scalar(*scalar)),
            Some(Multiplier::Vector(vector)) => Some(MultiplierJson::Vector(vector)),
            _ => None,
        };
        Self {
            text: &report.text,
            slack: report.slack,
            multiplier,
            binds: report.binds,
            clashes: report.clashes,
            slacks: None,
            labels: None,
        }
    }
}

fn serialize_as_object<S: Serializer>(
    entries: &[(impl Serialize, impl Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(name, value)| (name, value)))
}
