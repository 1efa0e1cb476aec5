//! The JSON forms of a comparison of two samples, and of a fit.

use std::collections::BTreeMap;

use serde::Serialize;

use super::get_status_name;
use crate::divergence::{ColumnComparison, Comparison, Divergence, Kind, LowerBound};
use crate::fit::Fit;

/// The output of `baresim divergence --json --by-column`: one entry for each kind, and `columns`.
#[derive(Serialize)]
pub struct ComparisonJson<'a> {
    #[serde(flatten)]
    estimates: BTreeMap<&'static str, DivergenceJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<ColumnJson<'a>>>,
}

#[derive(Serialize)]
struct DivergenceJson<'a> {
    value: f64,
    std_error: f64,
    lower_bound: bool,
    reason: Option<&'static str>,
    direction: Option<&'a [f64]>,
    p_value: Option<f64>,
}

#[derive(Serialize)]
struct ColumnJson<'a> {
    name: &'a str,
    p_value: f64,
    category: &'a str,
    fractions: [f64; 2],
}

impl<'a> ComparisonJson<'a> {
    /// Describes `comparison`.
    pub fn new(comparison: &'a Comparison) -> Self {
        let convert_estimate = |estimate: &'a Divergence| {
            let &Divergence { kind, value, std_error, lower_bound, .. } = estimate;
            let json = DivergenceJson {
                value,
                std_error,
                lower_bound: lower_bound.is_some(),
                reason: lower_bound.map(LowerBound::description),
                direction: estimate.direction.as_deref(),
                p_value: comparison.p_value,
            };
            (kind.name(), json)
        };
        let convert_column = |column: &'a ColumnComparison| ColumnJson {
            name: &column.name,
            p_value: column.p_value,
            category: &column.category,
            fractions: column.fractions,
        };
        Self {
            estimates: comparison.estimates.iter().map(convert_estimate).collect(),
            columns: Some(comparison.columns.iter().map(convert_column).collect()),
        }
    }

    /// Omits `columns`, so that every key is a kind.
    pub fn without_columns(self) -> Self {
        Self { columns: None, ..self }
    }
}

/// The output of `baresim fit --json`.
#[derive(Serialize)]
pub struct FitJson<'a> {
    status: &'static str,
    parameters: &'a [f64],
    parameter_names: &'a [String],
    std_errors: Option<&'a [f64]>,
    value: f64,
    chance_value: f64,
    p_value: Option<f64>,
    divergence: &'static str,
    notices: &'a [String],
}

impl<'a> FitJson<'a> {
    /// Describes `fit`, which minimized the divergence `kind`.
    pub fn new(fit: &'a Fit, kind: Kind) -> Self {
        Self {
            status: get_status_name(fit.status),
            parameters: &fit.parameters,
            parameter_names: fit.parameter_names(),
            std_errors: fit.std_errors.as_deref(),
            value: fit.value,
            chance_value: fit.null_divergence,
            p_value: fit.p_value,
            divergence: kind.name(),
            notices: &fit.notices,
        }
    }
}
