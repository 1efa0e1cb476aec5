//! What the reports need besides the numbers: the labels of entries, and the arrays of `[let]`.

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::Problem;
use super::definition::Definition;
use crate::expr::{AxisLabels, Evaluator, LabeledShape, Lowering, NodeId, Shape, Value};

/// A vector or a matrix with more entries than this is not reported entry by entry.
pub const MAX_REPORTED_ENTRY_COUNT: usize = 10_000;

/// A vector or a matrix of `[let]`.
#[derive(Clone, Debug)]
pub struct ReportedArray {
    pub name: String,
    pub node: NodeId,
    pub labels: LabeledShape,
}

#[derive(Clone, Debug, Default)]
pub struct Annotations {
    /// The name of the column that `index` selects.
    pub index_name: Option<String>,
    /// The labels of each entry of the variable table.
    pub variable_labels: Vec<LabeledShape>,
    pub arrays: Vec<ReportedArray>,
}

impl Annotations {
    /// `variables` are in the order of the variable table.
    pub(super) fn new<'a>(
        lowering: &mut Lowering,
        index: Option<&Definition>,
        variables: &[&Value],
        definitions: impl Iterator<Item = (&'a Definition, &'a Value)>,
    ) -> Result<Self> {
        let mut variable_labels =
            Vec::from_iter(variables.iter().map(|variable| variable.to_labeled_shape()));
        if let Some(index) = index
            && !variable_labels.iter().any(LabeledShape::has_labels)
        {
            let message = "the length of the index column is not the length of any variable";
            return Err(index.annotate_error(DiagnosticKind::Shape.with_message(message)));
        }
        // Without an index, `kl(q, frequencies(region))` has one variable for each region.
        let mut references =
            lowering.divergence_calls.iter().map(|call| call.other_argument.to_labeled_shape());
        if let ([labels], None) = (&mut variable_labels[..], index)
            && let Some(reference) =
                references.find(|reference| reference.shape == labels.shape && reference.has_labels())
        {
            *labels = reference;
        }
        let mut arrays = Vec::new();
        for (definition, value) in definitions.filter(|(definition, _)| definition.is_let) {
            if value.shape != Shape::Scalar
                && value.shape.entry_count() <= MAX_REPORTED_ENTRY_COUNT
                && value.require_numeric().is_ok()
            {
                let node = lowering.lazy_graph.build_node(value.lazy_node)?;
                arrays.push(ReportedArray {
                    name: definition.name.clone(),
                    node,
                    labels: value.to_labeled_shape(),
                });
            }
        }
        let index_name = index.and_then(|index| index.datum.expression());
        let index_name = index_name.map(|expression| expression.source_span.text().trim().to_owned());
        Ok(Self { index_name, variable_labels, arrays })
    }
}

impl Problem {
    /// Evaluates each reported array of `[let]` at `point`, with its name.
    pub fn evaluate_arrays(&self, point: &[f64]) -> Vec<(String, Vec<f64>)> {
        let arrays = &self.annotations.arrays;
        let mut evaluator =
            Evaluator::<1>::new(&self.graph, &Vec::from_iter(arrays.iter().map(|array| array.node)));
        evaluator.evaluate_points(point);
        arrays.iter().map(|array| (array.name.clone(), evaluator.values(array.node).to_vec())).collect()
    }
}

/// Labels the first axis of `variable` by the `index` column, if their lengths agree.
pub(super) fn apply_index(variable: Value, index: Option<&(usize, AxisLabels)>) -> Value {
    match (variable.shape, index) {
        (Shape::Vector(len), Some((index_len, labels))) if len == *index_len => {
            variable.with_axes([None, Some(labels.clone())])
        }
        (Shape::Matrix(len, _), Some((index_len, labels))) if len == *index_len => {
            variable.with_axes([Some(labels.clone()), None])
        }
        _ => variable,
    }
}
