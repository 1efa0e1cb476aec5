//! The distributions of `[random]`: their parameters, and the Gaussian copula that joins them.
//!
//! The prelude defines each distribution as an increasing function of a standard normal score.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::declaration::Declaration;
use super::definition::{Definition, LowerField, unify_shapes};
use crate::expr::distribution_family::{FAMILIES, FINITE, Family, NONNEGATIVE, ParameterRange, TABULATED};
use crate::expr::{Lowering, Shape, Value};

const MULTIVARIATE_NORMAL: Family = ("_correlated_normal", &[("mean", FINITE)]);

/// A distribution whose parameters have been checked.
pub(super) struct Distribution {
    pub(super) shape: Shape,
    function: &'static str,
    parameters: Vec<Value>,
}

impl Distribution {
    pub(super) fn new(
        declaration: &Declaration,
        mut declared_shape: Option<Shape>,
        lowering: &mut Lowering,
        lower_field: &LowerField,
    ) -> Result<Self> {
        let Some(family) = declaration.parse_keyword("distribution", "distribution", &FAMILIES)? else {
            let error = DiagnosticKind::Missing.with_message("a random input needs a `distribution`");
            return Err(error.with_help("write `{ distribution = \"normal\", mean = 0, std = 1 }`"));
        };
        let covariance = declaration.get("covariance").filter(|_| family.0 == "_normal");
        let (function, ranges) = if covariance.is_some() { MULTIVARIATE_NORMAL } else { family };
        let parameter_names =
            Vec::from_iter(ranges.iter().map(|&(name, _)| name).chain(covariance.map(|_| "covariance")));
        let help = format!("this distribution takes `{}`", parameter_names.join("` and `"));
        let allowed_keys = [&["distribution", "shape"], &parameter_names[..]].concat();
        declaration.check_keys(&allowed_keys).map_err(|error| error.with_help(&help))?;
        let mut fields = Vec::new();
        for &(name, range) in ranges {
            let field = declaration.get(name).ok_or_else(|| {
                DiagnosticKind::Missing
                    .with_message(format!("the parameter `{name}` is missing"))
                    .with_help(&help)
            })?;
            let value = lower_field(lowering, field)?;
            check_range(lowering, &value, &format!("`{name}`"), range)
                .map_err(|error| field.annotate_error(error))?;
            fields.push((field, value));
        }
        let factor = covariance.map(|field| {
            let matrix = lower_field(lowering, field)?;
            let factor = lowering
                .factorize_covariance(&matrix, "`covariance`")
                .map_err(|error| field.annotate_error(error))?;
            let shape = Shape::Vector(factor.shape.axes()[0]);
            match declared_shape.replace(shape).filter(|&declared| declared != shape) {
                Some(declared) => Err(DiagnosticKind::Shape
                    .with_message(format!("`covariance` is {}, but `shape` gives {declared}", matrix.shape))),
                None => Ok(factor),
            }
        });
        let factor = factor.transpose()?;
        let shape = unify_shapes(declared_shape, fields.iter().map(|(field, value)| (*field, value)))?;
        let parameters = Vec::from_iter(fields.into_iter().map(|(_, value)| value).chain(factor));
        let joint_range = match function {
            "_uniform" => Some(("_width", "`upper` - `lower`", NONNEGATIVE)),
            "_gamma" => Some(("_gamma_shape", "the shape (`mean` / `std`)²", TABULATED)),
            _ => None,
        };
        if let Some((function, description, range)) = joint_range {
            let value = lowering.call_function(function, &parameters)?;
            check_range(lowering, &value, description, range)?;
        }
        Ok(Self { shape, function, parameters })
    }

    /// Lowers the draws that correspond to the standard normal `scores`.
    pub(super) fn transform_scores(&self, lowering: &mut Lowering, scores: Value) -> Result<Value> {
        lowering.call_function(self.function, &[&[scores], &self.parameters[..]].concat())
    }
}

fn check_range(
    lowering: &mut Lowering,
    value: &Value,
    description: &str,
    (is_valid, requirement): ParameterRange,
) -> Result<()> {
    let entries = lowering.lazy_graph.evaluate_constant(value.require_numeric()?.lazy_node)?;
    let Some(index) = entries.iter().position(|&entry| !is_valid(entry)) else { return Ok(()) };
    let entry = if value.shape == Shape::Scalar { "it".to_owned() } else { format!("entry {index}") };
    Err(DiagnosticKind::Value
        .with_message(format!("{description} must be {requirement}, but {entry} is {}", entries[index])))
}

/// Lowers scores with the correlation matrix `matrix`, which `definition` gives, from independent `scores`.
pub(super) fn correlate_scores(
    lowering: &mut Lowering,
    scores: &Value,
    definition: &Definition,
    matrix: &Value,
) -> Result<Value> {
    const DIAGONAL_TOLERANCE: f64 = 1e-9;
    let len = scores.shape.entry_count();
    let mut lower_scores = || {
        if matrix.require_numeric()?.shape != Shape::Matrix(len, len) {
            let message =
                format!("`correlation` is {}, but the random inputs have {len} entries in all", matrix.shape);
            let help = format!("give {}, in the order of `[random]`", Shape::Matrix(len, len));
            return Err(DiagnosticKind::Shape.with_message(message).with_help(help));
        }
        let diagonal = lowering.call_function("diag", std::slice::from_ref(matrix))?;
        check_range(
            lowering,
            &diagonal,
            "the diagonal of `correlation`",
            (|x| (x - 1.0).abs() <= DIAGONAL_TOLERANCE, "1"),
        )?;
        let factor = lowering.factorize_covariance(matrix, "`correlation`")?;
        lowering.call_function("dot", &[factor, scores.clone()])
    };
    lower_scores().map_err(|error| definition.annotate_error(error))
}
