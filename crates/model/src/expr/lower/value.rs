//! The value of an expression during lowering: a lazy node, a shape and a kind.

use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::Lowering;
use super::annotation::Annotation;
use crate::expr::graph::Op;
use crate::expr::lazy_graph::{LazyGraph, LazyNodeId};
use crate::expr::shape::Shape;

#[derive(Clone, Debug)]
pub struct Value {
    /// For a predicate, its numeric value: 1 where it is true as written (without closure), and 0 elsewhere.
    pub(crate) lazy_node: LazyNodeId,
    pub(crate) shape: Shape,
    pub(crate) kind: ValueKind,
    pub(crate) annotation: Annotation,
}

#[derive(Clone, Debug)]
pub enum ValueKind {
    Number,
    Predicate(PredicateVariants),
    /// The entries are indices into these distinct strings, which are in level order.
    Labels(Arc<Vec<String>>),
    /// The value depends on `q`, whose length has not been inferred yet.
    UnknownShape,
}

/// The negation of a predicate, and the tolerant variants of both. All are lazy nodes, and only those in use are built.
///
/// If an operand is NaN, a comparison and its negation are both false, so `not` swaps variants and cannot be
/// computed as 1 − x. `subject_to` uses the tolerant variants, in which nearly equal constants are equal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PredicateVariants {
    pub(super) negated: LazyNodeId,
    pub(crate) tolerant: LazyNodeId,
    pub(super) negated_tolerant: LazyNodeId,
    /// For a single comparison, its right-hand side as written.
    pub(crate) right_side: Option<LazyNodeId>,
    /// For a single comparison of constants, the minimum slack over its entries, which constant folding would
    /// discard.
    pub(crate) constant_slack: Option<LazyNodeId>,
    /// Whether `or` or `not` was applied elementwise, with no subsequent `all` or `any`.
    pub(crate) is_ambiguous: bool,
}

impl Value {
    pub(super) fn new_numeric(lazy_node: LazyNodeId, shape: Shape) -> Self {
        Self { lazy_node, shape, kind: ValueKind::Number, annotation: Annotation::default() }
    }

    /// Creates a predicate from `lazy_nodes`, in the order: predicate, negated, tolerant, negated tolerant.
    pub(super) fn new_predicate(lazy_nodes: [LazyNodeId; 4], shape: Shape, is_ambiguous: bool) -> Self {
        let [lazy_node, negated, tolerant, negated_tolerant] = lazy_nodes;
        let is_ambiguous = is_ambiguous && shape.entry_count() > 1;
        let variants = PredicateVariants {
            negated,
            tolerant,
            negated_tolerant,
            right_side: None,
            constant_slack: None,
            is_ambiguous,
        };
        Self { kind: ValueKind::Predicate(variants), ..Self::new_numeric(lazy_node, shape) }
    }

    /// The lazy nodes of a predicate, in the order of `new_predicate`, and whether it is ambiguous.
    pub(super) fn predicate_variants(&self) -> Option<([LazyNodeId; 4], bool)> {
        let ValueKind::Predicate(variants) = self.kind else { return None };
        Some((
            [self.lazy_node, variants.negated, variants.tolerant, variants.negated_tolerant],
            variants.is_ambiguous,
        ))
    }

    /// Converts the value to data. A predicate becomes a plain mask, whose tolerant variants equal the original
    /// ones.
    pub(crate) fn into_data(self) -> Self {
        match self.predicate_variants() {
            Some(([predicate, negated, ..], _)) => {
                Self::new_predicate([predicate, negated, predicate, negated], self.shape, false)
                    .with_axes(self.annotation.axes)
            }
            None => self,
        }
    }

    /// Returns an error if the value contains labels.
    pub(crate) fn require_numeric(&self) -> Result<&Self> {
        if matches!(self.kind, ValueKind::Labels(_)) {
            let error =
                DiagnosticKind::Semantic.with_message("labels are text, and cannot be used as numbers");
            return Err(error.with_help("they serve in `==`, `!=`, `levels`, `frequencies` and `totals`"));
        }
        Ok(self)
    }

    /// Returns a value of the same kind and the given `shape`, with `map_node` applied to each lazy node.
    fn map_nodes(&self, shape: Shape, mut map_node: impl FnMut(LazyNodeId) -> LazyNodeId) -> Self {
        match self.predicate_variants() {
            Some((lazy_nodes, is_ambiguous)) => {
                Self::new_predicate(lazy_nodes.map(map_node), shape, is_ambiguous)
            }
            None => Self { kind: self.kind.clone(), ..Self::new_numeric(map_node(self.lazy_node), shape) },
        }
    }
}

impl Lowering {
    pub(crate) fn add_constant(&mut self, values: impl Into<Arc<Vec<f64>>>, shape: Shape) -> Value {
        Value::new_numeric(self.lazy_graph.add_constant(values), shape)
    }

    /// Adds a constant that `read` loads on first use.
    pub(crate) fn defer_constant(
        &mut self,
        shape: Shape,
        read: impl Fn() -> Result<Arc<Vec<f64>>> + 'static,
    ) -> Value {
        Value::new_numeric(self.lazy_graph.defer_constant(shape.entry_count(), read), shape)
    }

    /// Evaluates `value`, which has `len` entries or one, as `len` entries. Returns `None` if it is not constant.
    pub(crate) fn evaluate_constant_point(
        &mut self,
        value: &Value,
        len: usize,
    ) -> Result<Option<Arc<Vec<f64>>>> {
        if self.lazy_graph.depends_on_variable(value.lazy_node) {
            return Ok(None);
        }
        let point = self.broadcast_to_shape(value, Shape::Vector(len));
        self.lazy_graph.evaluate_constant(point.lazy_node).map(Some)
    }

    pub(super) fn add_scalar(&mut self, value: f64) -> Value {
        self.add_constant(vec![value], Shape::Scalar)
    }

    /// Evaluates `value`, or returns an error that names `description` if it depends on `q`.
    pub(super) fn require_constant(&mut self, value: &Value, description: &str) -> Result<Arc<Vec<f64>>> {
        if self.lazy_graph.depends_on_variable(value.lazy_node) {
            return Err(DiagnosticKind::Semantic.with_message(format!("{description} cannot depend on `q`")));
        }
        self.lazy_graph.evaluate_constant(value.lazy_node)
    }

    pub(super) fn require_finite_scalar(&mut self, value: &Value, description: &str) -> Result<f64> {
        if value.require_numeric()?.shape != Shape::Scalar {
            return Err(DiagnosticKind::Shape
                .with_message(format!("{description} must be a scalar, not {}", value.shape)));
        }
        match self.require_constant(value, description)?[0] {
            number if number.is_finite() => Ok(number),
            non_finite => {
                Err(DiagnosticKind::Value
                    .with_message(format!("{description} must be finite, not {non_finite}")))
            }
        }
    }

    /// Evaluates `value` as an integer, allowing for rounding error such as that of `0.1 * 30`.
    pub(super) fn require_integer(&mut self, value: &Value, description: &str) -> Result<i64> {
        const RELATIVE_TOLERANCE: f64 = 1e-12;
        let number = self.require_finite_scalar(value, description)?;
        if (number - number.round()).abs() > RELATIVE_TOLERANCE * number.abs() {
            return Err(DiagnosticKind::Value
                .with_message(format!("{description} must be a whole number, not {number}")));
        }
        Ok(number.round() as i64)
    }

    /// Returns a view whose entry at (`row`, `column`) within `dimensions` is entry `source_index(row,
    /// column)` of `value`.
    pub(crate) fn create_view(
        &mut self,
        value: &Value,
        shape: Shape,
        dimensions: (usize, usize),
        source_index: impl Fn(usize, usize) -> usize + Clone + 'static,
    ) -> Value {
        value.map_nodes(shape, |lazy_node| {
            defer_gather(&mut self.lazy_graph, lazy_node, dimensions, source_index.clone())
        })
    }

    /// Broadcasts `value` to `shape`, which must be compatible.
    pub(crate) fn broadcast_to_shape(&mut self, value: &Value, shape: Shape) -> Value {
        if value.shape.entry_count() == shape.entry_count() {
            return Value { shape, ..value.clone() };
        }
        let (row_count, column_count) = value.shape.matrix_dimensions();
        self.create_view(value, shape, shape.matrix_dimensions(), move |row, column| {
            row % row_count * column_count + column % column_count
        })
    }

    /// Prepares an operand of an elementwise operation: broadcasts `value` to `shape` unless it has length 1.
    pub(super) fn broadcast_operand(&mut self, value: &Value, shape: Shape) -> Value {
        if value.shape.entry_count() == 1 { value.clone() } else { self.broadcast_to_shape(value, shape) }
    }
}

fn defer_gather(
    lazy_graph: &mut LazyGraph,
    lazy_node: LazyNodeId,
    (row_count, column_count): (usize, usize),
    source_index: impl Fn(usize, usize) -> usize + 'static,
) -> LazyNodeId {
    lazy_graph.defer_node(row_count * column_count, &[lazy_node], move |graph, nodes| {
        let mut indices = Vec::with_capacity(row_count * column_count);
        (0..row_count)
            .for_each(|row| indices.extend((0..column_count).map(|column| source_index(row, column) as u32)));
        let mut source = nodes[0];
        if let Op::Gather(inner_source, inner_indices) = graph.op(source) {
            indices.iter_mut().for_each(|source_index| *source_index = inner_indices[*source_index as usize]);
            source = *inner_source;
        }
        let is_identity = indices.iter().copied().eq(0..graph.len(source) as u32);
        if is_identity { source } else { graph.add_gather(source, indices) }
    })
}
