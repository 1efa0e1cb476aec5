//! A named value of a problem.

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};

use super::data::Datum;
use crate::expr::{Lowering, Shape, Value};

/// Lowers a field over the data of the problem.
pub(super) type LowerField<'a> = dyn Fn(&mut Lowering, &Definition) -> Result<Value> + 'a;

/// An entry of `[data]` or `[let]`, the start point, or a field of a declaration.
#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub(super) name: String,
    /// The source span of the value.
    pub(super) span: Option<SourceSpan>,
    pub(super) datum: Datum,
    pub(super) is_let: bool,
}

impl Definition {
    pub(super) fn from_code(name: String, datum: Result<Datum>, is_let: bool) -> Result<Self> {
        let datum = datum.map_err(|error| error.with_entry(&name))?;
        let span = datum.expression().map(|expression| expression.source_span.clone());
        Ok(Self { name, span, datum, is_let })
    }

    /// Attaches this definition's name and span to `error`.
    pub(super) fn annotate_error(&self, error: Error) -> Error {
        self.span.iter().fold(error.with_entry(&self.name), Error::with_span)
    }
}

/// The shape of a declaration: `declared_shape`, to which its `fields` must broadcast, or else the shape to
/// which they broadcast together.
pub(super) fn unify_shapes<'a>(
    declared_shape: Option<Shape>,
    fields: impl Iterator<Item = (&'a Definition, &'a Value)>,
) -> Result<Shape> {
    let mut shape = declared_shape.unwrap_or(Shape::Scalar);
    for (field, value) in fields {
        let value = value.require_numeric().map_err(|error| field.annotate_error(error))?;
        shape = match shape.broadcast(value.shape) {
            Ok(joint_shape)
                if declared_shape.is_none_or(|shape| shape == joint_shape)
                    && joint_shape.entry_count() > 0 =>
            {
                joint_shape
            }
            _ => {
                let message = format!("this is {}, but the variable is {shape}", value.shape);
                return Err(field.annotate_error(DiagnosticKind::Shape.with_message(message)));
            }
        };
    }
    Ok(shape)
}
