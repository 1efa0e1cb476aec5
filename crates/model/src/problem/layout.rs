//! Lays out the declared variables or random inputs in one flat vector.
//!
//! Bounds, integrality and the domains of several variables become ordinary constraints, so every solver
//! and the feasibility check handle them with no further case.

use std::collections::HashMap;
use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::Domain;
use super::declaration::Declaration;
use super::definition::{LowerField, unify_shapes};
use super::distribution::Distribution;
use super::variable_table::{NamedVariable, VariableKind};
use crate::expr::{Lowering, Shape, Value, validate_variable_count};

const VARIABLE_KEYS: [&str; 6] = ["over", "shape", "type", "lower", "upper", "start"];
const VARIABLE_KINDS: [(&str, VariableKind); 3] =
    [("real", VariableKind::Real), ("integer", VariableKind::Integer), ("binary", VariableKind::Binary)];

/// A declaration whose fields have been evaluated.
struct Block<'a> {
    declaration: &'a Declaration,
    offset: usize,
    shape: Shape,
    domain: Domain,
    kind: VariableKind,
    distribution: Option<Distribution>,
    /// The lower bound, the upper bound and the start of each entry, where they are given.
    columns: [Option<Arc<Vec<f64>>>; 3],
}

/// The blocks of the flat vector, in the order of their declarations.
pub(super) struct Layout<'a> {
    blocks: Vec<Block<'a>>,
    pub(super) size: usize,
}

impl<'a> Layout<'a> {
    pub(super) fn new(
        declarations: &'a [Declaration],
        lowering: &mut Lowering,
        lower_field: &LowerField,
    ) -> Result<Self> {
        let mut layout = Self { blocks: Vec::new(), size: 0 };
        for declaration in declarations {
            let block = Block::new(declaration, layout.size, lowering, lower_field)
                .map_err(|error| declaration.annotate_error(error))?;
            layout.size += block.shape.entry_count();
            layout.blocks.push(block);
        }
        Ok(layout)
    }

    /// The tightest domain that contains the flat vector.
    pub(super) fn find_domain(&self) -> Domain {
        match &self.blocks[..] {
            [block] => block.domain,
            blocks if blocks.iter().all(|block| block.domain != Domain::Reals) => Domain::Positives,
            _ => Domain::Reals,
        }
    }

    /// The start of the flat vector, or `None` where the solver's own start is as good.
    pub(super) fn build_start(&self) -> Option<Vec<f64>> {
        let needs_start = |block: &Block| {
            block.columns[2].is_some() || block.domain == Domain::Simplex && self.blocks.len() > 1
        };
        self.blocks
            .iter()
            .any(needs_start)
            .then(|| self.blocks.iter().flat_map(Block::list_start_entries).collect())
    }

    /// Lowers the value of each block from the flat `vector`.
    pub(super) fn lower_values(&self, lowering: &mut Lowering, vector: &Value) -> Result<Vec<Value>> {
        let lower_value = |block: &Block| {
            let (offset, len) = (block.offset, block.shape.entry_count());
            let part = match self.blocks.len() {
                1 => Value { shape: block.shape, ..vector.clone() },
                _ => lowering.create_view(vector, block.shape, (1, len), move |_, index| offset + index),
            };
            let Some(distribution) = &block.distribution else {
                lowering.variable_parts.push((part.lazy_node, offset..offset + len));
                return Ok(part);
            };
            distribution
                .transform_scores(lowering, part)
                .map_err(|error| block.declaration.annotate_error(error))
        };
        self.blocks.iter().map(lower_value).collect()
    }

    /// Builds the variable table, given the lowered `values` of the blocks by name.
    pub(super) fn build_table(
        &self,
        lowering: &mut Lowering,
        values: &HashMap<&str, Value>,
    ) -> Result<Vec<NamedVariable>> {
        let build_entry = |&Block { declaration, offset, shape, domain, kind, .. }: &Block| {
            let node = lowering.lazy_graph.build_node(values[declaration.name.as_str()].lazy_node)?;
            Ok(NamedVariable { name: declaration.name.clone(), offset, shape, domain, kind, node })
        };
        self.blocks.iter().map(build_entry).collect()
    }

    /// Lowers the constraints that the declarations imply, each with its text. `values` are the blocks' values.
    pub(super) fn lower_constraints(
        &self,
        lowering: &mut Lowering,
        values: &[Value],
    ) -> Result<Vec<(String, Value)>> {
        let (flat_domain, mut constraints) = (self.find_domain(), Vec::new());
        for (block, value) in self.blocks.iter().zip(values).filter(|(block, _)| block.distribution.is_none())
        {
            let name = &block.declaration.name;
            let floor = if block.domain != Domain::Reals && flat_domain == Domain::Reals {
                0.0
            } else {
                f64::NEG_INFINITY
            };
            let bounds =
                Vec::from_iter((0..block.shape.entry_count()).map(|index| block.get_declared_bounds(index)));
            let sides = [
                (">=", "lower", "_at_least", Vec::from_iter(bounds.iter().map(|bound| bound.0.max(floor)))),
                ("<=", "upper", "_at_most", Vec::from_iter(bounds.iter().map(|bound| bound.1))),
            ];
            for (operator, key, function, limits) in sides {
                let indices =
                    Arc::new(Vec::from_iter((0..limits.len()).filter(|&index| limits[index].is_finite())));
                if indices.is_empty() {
                    continue;
                }
                let is_uniform = limits.iter().all(|&limit| limit == limits[0]);
                let text = format!(
                    "{name} {operator} {}",
                    if is_uniform { limits[0].to_string() } else { key.to_owned() }
                );
                let (len, shape) = (indices.len(), Shape::Vector(indices.len()));
                let limits =
                    lowering.add_constant(Vec::from_iter(indices.iter().map(|&index| limits[index])), shape);
                let entries =
                    lowering.create_view(value, shape, (1, len), move |_, position| indices[position]);
                constraints.push((text, lowering.call_function(function, &[entries, limits])?));
            }
            let argument = std::slice::from_ref(value);
            if block.kind != VariableKind::Real {
                constraints.push((
                    format!("{name} == floor({name})"),
                    lowering.call_function("_is_integer", argument)?,
                ));
            }
            if block.domain == Domain::Simplex && flat_domain != Domain::Simplex {
                constraints
                    .push((format!("sum({name}) == 1"), lowering.call_function("_sums_to_one", argument)?));
                lowering.declare_unit_sum(value);
            }
        }
        Ok(constraints)
    }
}

impl<'a> Block<'a> {
    fn new(
        declaration: &'a Declaration,
        offset: usize,
        lowering: &mut Lowering,
        lower_field: &LowerField,
    ) -> Result<Self> {
        let declared_shape = declaration.get("shape").map(|field| {
            lower_field(lowering, field)
                .and_then(|value| evaluate_shape(lowering, &value))
                .map_err(|error| field.annotate_error(error))
        });
        let declared_shape = declared_shape.transpose()?;
        let mut block = Self {
            declaration,
            offset,
            shape: Shape::Scalar,
            domain: Domain::Reals,
            kind: VariableKind::Random,
            distribution: None,
            columns: [None, None, None],
        };
        if declaration.is_random {
            let distribution = Distribution::new(declaration, declared_shape, lowering, lower_field)?;
            validate_variable_count(offset.saturating_add(distribution.shape.entry_count()))?;
            return Ok(Self { shape: distribution.shape, distribution: Some(distribution), ..block });
        }
        declaration.check_keys(&VARIABLE_KEYS)?;
        block.domain =
            declaration.parse_keyword("over", "domain", &Domain::BY_NAME)?.unwrap_or(Domain::Reals);
        block.kind =
            declaration.parse_keyword("type", "type", &VARIABLE_KINDS)?.unwrap_or(VariableKind::Real);
        let mut fields = Vec::new();
        for (column, key) in ["lower", "upper", "start"].into_iter().enumerate() {
            if let Some(field) = declaration.get(key) {
                fields.push((column, field, lower_field(lowering, field)?));
            }
        }
        block.shape = unify_shapes(declared_shape, fields.iter().map(|(_, field, value)| (*field, value)))?;
        validate_variable_count(offset.saturating_add(block.shape.entry_count()))?;
        if block.domain == Domain::Simplex && block.shape == Shape::Scalar {
            let error = DiagnosticKind::Missing.with_message("a variable on the simplex needs a `shape`");
            return Err(error.with_help("give its length, as in `shape = \"len(p)\"`"));
        }
        for (column, field, value) in fields {
            let value = lowering.broadcast_to_shape(&value, block.shape);
            let entries = lowering.lazy_graph.evaluate_constant(value.lazy_node)?;
            let permitted_infinity = [f64::NEG_INFINITY, f64::INFINITY, 0.0][column];
            if let Some(index) =
                entries.iter().position(|&entry| !entry.is_finite() && entry != permitted_infinity)
            {
                let message = format!("entry {index} is {}", entries[index]);
                return Err(field.annotate_error(DiagnosticKind::Value.with_message(message)));
            }
            block.columns[column] = Some(entries);
        }
        block.check_bounds().map(|()| block)
    }

    /// The bounds of entry `index` from `lower`, `upper` and `type`.
    fn get_declared_bounds(&self, index: usize) -> (f64, f64) {
        let get_bound =
            |column: usize, default| self.columns[column].as_ref().map_or(default, |entries| entries[index]);
        let (lower, upper) = (get_bound(0, f64::NEG_INFINITY), get_bound(1, f64::INFINITY));
        if self.kind == VariableKind::Binary { (lower.max(0.0), upper.min(1.0)) } else { (lower, upper) }
    }

    /// The bounds of entry `index`, with those of the domain.
    fn get_bounds(&self, index: usize) -> (f64, f64) {
        let (lower, upper) = self.get_declared_bounds(index);
        (if self.domain == Domain::Reals { lower } else { lower.max(0.0) }, upper)
    }

    fn check_bounds(&self) -> Result<()> {
        for index in 0..self.shape.entry_count() {
            let (lower, upper) = self.get_bounds(index);
            let cause = if lower > upper {
                format!("the lower bound {lower} is above the upper bound {upper}")
            } else if self.kind != VariableKind::Real && lower.ceil() > upper {
                format!("no integer lies between the bounds {lower} and {upper}")
            } else {
                continue;
            };
            let entry = format!("{}{}", self.declaration.name, self.shape.format_subscript(index));
            return Err(DiagnosticKind::Value.with_message(format!("for `{entry}`, {cause}")));
        }
        Ok(())
    }

    /// The declared start, or else a point in the interior of the bounds.
    fn list_start_entries(&self) -> impl Iterator<Item = f64> {
        let len = self.shape.entry_count();
        (0..len).map(move |index| match (&self.columns[2], self.get_bounds(index)) {
            (Some(start), _) => start[index],
            (None, (lower, upper)) if self.domain == Domain::Simplex => {
                (len as f64).recip().clamp(lower, upper)
            }
            (None, (lower, upper)) if (upper - lower).is_finite() => lower.midpoint(upper),
            (None, (lower, upper)) => 0f64.max(lower + 1.0).min(upper - 1.0),
        })
    }
}

/// Evaluates `shape`: a length, or `[rows, columns]`.
fn evaluate_shape(lowering: &mut Lowering, value: &Value) -> Result<Shape> {
    if !matches!(value.require_numeric()?.shape, Shape::Scalar | Shape::Vector(1 | 2)) {
        let message = format!("a shape is a length or `[rows, columns]`, not {}", value.shape);
        return Err(DiagnosticKind::Shape.with_message(message));
    }
    let lengths = lowering.lazy_graph.evaluate_constant(value.lazy_node)?;
    if let Some(length) = lengths.iter().find(|&&length| !(length >= 1.0 && length.fract() == 0.0)) {
        return Err(DiagnosticKind::Value
            .with_message(format!("a length must be a whole number from 1, not {length}")));
    }
    Shape::from_axes(&Vec::from_iter(lengths.iter().map(|&length| length as usize)))
}
