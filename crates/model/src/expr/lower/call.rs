//! Lowers a function call: checks the arguments against the parameter types, then inlines the body.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{DivergenceCall, Lowering, Operands, Scope, Value};
use crate::expr::prelude::{Function, ParameterType};
use crate::expr::shape::Shape;

pub(super) fn check_argument_count(function: &Function, argument_count: usize) -> Result<()> {
    let max_count = function.parameters.len();
    let min_count = function
        .parameters
        .iter()
        .filter(|(_, parameter_type)| *parameter_type != ParameterType::Optional)
        .count();
    let is_variadic = matches!(function.parameters.last(), Some((_, ParameterType::Columns)));
    if (min_count..=max_count).contains(&argument_count) || is_variadic && argument_count > max_count {
        return Ok(());
    }
    let expected_count = match (min_count, max_count) {
        (1, 1) => "1 argument".to_owned(),
        _ if min_count == max_count => format!("{max_count} arguments"),
        _ => format!("{min_count} or {max_count} arguments"),
    };
    let error = DiagnosticKind::Syntax.with_message(format!(
        "`{}` takes {expected_count}, not {argument_count}",
        function.format_signature()
    ));
    Err(match function.name {
        "max" | "min" => {
            error.with_help(format!("write `{0}([a, b, c])`, or `{0}imum(a, b)`", function.name))
        }
        _ => error,
    })
}

impl Lowering {
    /// Lowers a call of the prelude function `name`, which may be private.
    pub(crate) fn call_function(&mut self, name: &str, arguments: &[Value]) -> Result<Value> {
        self.lower_call(
            Function::from_name(name, true)?,
            Operands { values: arguments, spans: &[], source_span: None },
        )
    }

    pub(super) fn lower_call(
        &mut self,
        function: &'static Function,
        operands: Operands<'_>,
    ) -> Result<Value> {
        let mut arguments = Vec::with_capacity(operands.values.len());
        for (argument_index, (value, &(name, parameter_type))) in operands
            .values
            .iter()
            .zip(function.parameters.iter().chain(function.parameters.last().into_iter().cycle()))
            .enumerate()
        {
            let argument = Argument {
                function,
                name,
                parameter_type,
                value,
                preceding_arguments: &operands.values[..argument_index],
            };
            arguments.push((
                name,
                self.validate_argument(&argument)
                    .map_err(operands.attach_span(argument_index, argument_index))?,
            ));
        }
        let divergence_variable = self.find_divergence_variable(function, operands.values);
        if let (Some((variable_index, _)), Some(reference)) =
            (&divergence_variable, self.reference_override.clone())
            && operands.source_span.is_some()
            && reference.instruction_index == self.lowered_instruction_count
        {
            arguments[1 - variable_index].1 =
                self.add_constant(reference.values, operands.values[*variable_index].shape);
        }
        self.check_precondition(function, &arguments)?;
        let Some(body) = &function.body else {
            return self.lower_primitive(
                function.name,
                &Vec::from_iter(arguments.into_iter().map(|(_, value)| value)),
            );
        };
        let result = self.lower_program(body, &arguments.as_slice(), None)?;
        if let Some((variable_index, indices)) = divergence_variable {
            let (other_argument, extra_arguments) =
                (arguments[1 - variable_index].1.clone(), operands.values[2..].to_vec());
            self.divergence_calls.push(DivergenceCall {
                name: function.name,
                instruction_index: self.lowered_instruction_count,
                indices,
                is_forward: variable_index == 0,
                other_argument,
                extra_arguments,
                result: result.lazy_node,
            });
        }
        Ok(result)
    }

    /// If `function` is a divergence of a variable, the position of that argument and the variable's indices.
    fn find_divergence_variable(
        &self,
        function: &Function,
        arguments: &[Value],
    ) -> Option<(usize, std::ops::Range<usize>)> {
        let (_, ParameterType::Reference | ParameterType::SameShape) = function.parameters.get(1)? else {
            return None;
        };
        (0..2).find_map(|position| {
            let (_, indices) =
                self.variable_parts.iter().find(|(node, _)| *node == arguments[position].lazy_node)?;
            Some((position, indices.clone()))
        })
    }

    fn check_precondition(&mut self, function: &Function, arguments: &[(&str, Value)]) -> Result<()> {
        let Some(precondition) = &function.precondition else { return Ok(()) };
        let is_satisfied = self.lower_program(precondition, &arguments, None)?;
        if self.lazy_graph.evaluate_constant(is_satisfied.lazy_node)?[0] != 0.0 {
            return Ok(());
        }
        let requirement = precondition.source_span.text().replace("_known(c)", "c");
        let mut message = format!("`{}` needs {requirement}", function.format_signature());
        if let Some((name, _)) = precondition.list_name_references().next()
            && let Some(value) = Scope::get(&arguments, name)
        {
            message += &format!(", but {name} is {}", self.require_finite_scalar(value, name)?);
        }
        Err(DiagnosticKind::Value.with_message(message))
    }

    fn validate_argument(&mut self, argument: &Argument<'_>) -> Result<Value> {
        let Argument { parameter_type, value, .. } = *argument;
        if !matches!(parameter_type, ParameterType::Array | ParameterType::Column | ParameterType::Columns) {
            value.require_numeric()?;
        }
        argument.check_shape()?;
        let depends_on_variable = self.lazy_graph.depends_on_variable(value.lazy_node);
        match parameter_type {
            ParameterType::Predicate => return self.coerce_to_predicate(value),
            ParameterType::Number
            | ParameterType::Points
            | ParameterType::Column
            | ParameterType::Columns
            | ParameterType::SquareMatrix
                if depends_on_variable =>
            {
                return Err(DiagnosticKind::Semantic.with_message(format!("{argument} cannot depend on `q`")));
            }
            ParameterType::Number
            | ParameterType::Points
            | ParameterType::SquareMatrix
            | ParameterType::Reference
                if !depends_on_variable =>
            {
                let is_invalid = |entry: f64| {
                    !entry.is_finite() || parameter_type == ParameterType::Reference && entry < 0.0
                };
                let entries = self.lazy_graph.evaluate_constant(value.lazy_node)?;
                if let Some(index) = entries.iter().position(|&entry| is_invalid(entry)) {
                    let requirement =
                        if entries[index].is_finite() { "cannot be negative" } else { "must be finite" };
                    let invalid_entry =
                        if entries.len() == 1 { "it".to_owned() } else { format!("entry {index}") };
                    let message =
                        format!("{argument} {requirement}, but {invalid_entry} is {}", entries[index]);
                    return Err(DiagnosticKind::Value.with_message(message));
                }
            }
            _ => {}
        }
        Ok(value.clone())
    }
}

struct Argument<'a> {
    function: &'a Function,
    name: &'a str,
    parameter_type: ParameterType,
    value: &'a Value,
    preceding_arguments: &'a [Value],
}

impl Argument<'_> {
    fn check_shape(&self) -> Result<()> {
        let shape = self.value.shape;
        let preceding_shape =
            self.preceding_arguments.iter().map(|value| value.shape).find(|&shape| shape != Shape::Scalar);
        let is_vector = matches!(shape, Shape::Vector(1..));
        let expected = match (self.parameter_type, preceding_shape) {
            (ParameterType::Number, _) if shape != Shape::Scalar => Shape::Scalar.to_string(),
            (ParameterType::Array, _) if shape == Shape::Scalar => "a vector or a matrix".to_owned(),
            (
                ParameterType::Vector
                | ParameterType::Column
                | ParameterType::Columns
                | ParameterType::Points,
                _,
            ) if !is_vector => "a vector with entries".to_owned(),
            (ParameterType::SameShape | ParameterType::Reference, _) if shape == Shape::Scalar => {
                return Ok(());
            }
            (
                ParameterType::SameShape
                | ParameterType::Reference
                | ParameterType::SameLength
                | ParameterType::Points,
                Some(preceding_shape),
            ) if shape != preceding_shape => {
                format!("{preceding_shape}, to match the arguments before it")
            }
            (ParameterType::SquareMatrix, Some(Shape::Vector(len))) if shape != Shape::Matrix(len, len) => {
                Shape::Matrix(len, len).to_string()
            }
            _ => return Ok(()),
        };
        Err(DiagnosticKind::Shape.with_message(format!("{self} is {shape}, but must be {expected}")))
    }
}

impl std::fmt::Display for Argument<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let category = if self.parameter_type == ParameterType::Reference { "reference" } else { "argument" };
        write!(formatter, "the {category} `{}` of `{}`", self.name, self.function.format_signature())
    }
}
