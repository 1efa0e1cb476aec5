//! Label columns, and the levels and crossings of any columns.
//!
//! Labels are compared in Unicode Normalization Form C, so that precomposed and decomposed `é` are equal.

use std::collections::HashMap;
use std::sync::Arc;

use baresim_core::error::DiagnosticKind;
use baresim_core::{Error, Result};
use unicode_normalization::UnicodeNormalization;

use super::{Lowering, Value, ValueKind};
use crate::expr::axis_labels::{AxisLabels, Factor};
use crate::expr::graph::Op;
use crate::expr::shape::Shape;
use crate::expr::syntax::Comparison;

/// The level that missing labels form.
pub(crate) const MISSING_LEVEL: &str = "missing";

/// The maximum number of combinations of levels.
const MAX_CELL_COUNT: usize = 10_000_000;

/// Sorts distinct `levels` by code point. If every level that contains a digit is a number, the numbers come
/// first, in numeric order.
pub fn sort_levels(levels: &mut [String]) {
    let parse_number = |level: &String| level.parse::<f64>().ok().filter(|number| number.is_finite());
    levels.sort_unstable();
    if levels
        .iter()
        .all(|level| parse_number(level).is_some() || !level.contains(|c: char| c.is_ascii_digit()))
    {
        levels.sort_by(|a, b| {
            let [a, b] = [a, b].map(|level| parse_number(level).unwrap_or(f64::INFINITY));
            a.total_cmp(&b)
        });
    }
}

/// The cross-classification of records by one or more columns. A cell is a combination of their levels.
pub(super) struct Crossing {
    pub(super) factors: Vec<Factor>,
    pub(super) cell_count: usize,
    /// The cell of each record.
    cells: Vec<u32>,
}

impl Crossing {
    pub(super) fn to_labels(&self) -> AxisLabels {
        AxisLabels::Levels(Arc::new(self.factors.clone()))
    }

    pub(super) fn count_records(&self) -> Vec<f64> {
        let mut record_counts = vec![0.0; self.cell_count];
        self.cells.iter().for_each(|&cell| record_counts[cell as usize] += 1.0);
        record_counts
    }
}

/// Returns the sorted distinct values of `entries`, and the rank of each entry among them.
fn rank_entries(entries: &[f64]) -> (Vec<f64>, Vec<u32>) {
    // Codes take a counting sort, in linear time.
    let code_count = 2 * entries.len() + 1;
    if entries.iter().all(|&entry| f64::from(entry as u32) == entry && entry < code_count as f64) {
        let mut ranks =
            vec![None; entries.iter().fold(0, |max_code, &entry| max_code.max(entry as usize)) + 1];
        entries.iter().for_each(|&entry| ranks[entry as usize] = Some(0));
        let mut distinct_values = Vec::new();
        for (code, rank) in ranks.iter_mut().enumerate().filter(|(_, rank)| rank.is_some()) {
            *rank = Some(distinct_values.len() as u32);
            distinct_values.push(code as f64);
        }
        return (distinct_values, entries.iter().filter_map(|&entry| ranks[entry as usize]).collect());
    }
    // Adding 0 turns −0 into 0.
    let mut distinct_values = Vec::from_iter(entries.iter().map(|entry| entry + 0.0));
    distinct_values.sort_unstable_by(f64::total_cmp);
    distinct_values.dedup();
    distinct_values.shrink_to_fit();
    let ranks =
        entries.iter().map(|entry| distinct_values.partition_point(|level| level < entry) as u32).collect();
    (distinct_values, ranks)
}

impl Lowering {
    pub(super) fn lower_label(&mut self, text: &str) -> Value {
        Value { kind: ValueKind::Labels(Arc::new(vec![text.nfc().collect()])), ..self.add_scalar(0.0) }
    }

    /// Converts both operands of `comparison` to numbers: labels become indices into a common list.
    pub(super) fn encode_comparison_operands(
        &mut self,
        comparison: Comparison,
        a: &Value,
        b: &Value,
    ) -> Result<(Value, Value)> {
        let (ValueKind::Labels(a_labels), ValueKind::Labels(b_labels)) = (&a.kind, &b.kind) else {
            let help = "a label is compared with a label, as in `region == \"north\"`";
            let mixed_type_error =
                |_| DiagnosticKind::Semantic.with_message("labels are compared with numbers").with_help(help);
            return Ok((
                a.require_numeric().map_err(mixed_type_error)?.clone(),
                b.require_numeric().map_err(mixed_type_error)?.clone(),
            ));
        };
        if !matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            return Err(
                DiagnosticKind::Semantic.with_message("labels have no order: compare them by `==` or `!=`")
            );
        }
        if a.shape == Shape::Scalar && b.shape != Shape::Scalar {
            return self.encode_comparison_operands(comparison, b, a);
        }
        let codes = self.lazy_graph.evaluate_constant(b.lazy_node)?;
        let index_by_text: HashMap<&String, usize> = a_labels.iter().zip(0..).collect();
        let recode = |&code: &f64| {
            let text = &b_labels[code as usize];
            match index_by_text.get(text) {
                Some(&index) => Ok(index as f64),
                // A label that occurs in no record is treated as a misspelling, because it would silently
                // select nothing.
                None if b.shape == Shape::Scalar && a.shape != Shape::Scalar => {
                    Err(Error::from_unknown_name("label", text, a_labels.iter().map(String::as_str)))
                }
                None => Ok(-1.0),
            }
        };
        let codes = codes.iter().map(recode).collect::<Result<Vec<f64>>>()?;
        Ok((Value::new_numeric(a.lazy_node, a.shape), self.add_constant(codes, b.shape)))
    }

    /// Evaluates the constant `column`.
    fn read_column(&mut self, column: &Value) -> Result<Factor> {
        let values = self.require_constant(column, "a column")?;
        if values.iter().any(|entry| entry.is_nan()) {
            return Err(DiagnosticKind::Value.with_message("the column holds NaN"));
        }
        let texts = if let ValueKind::Labels(texts) = &column.kind { Some(texts.clone()) } else { None };
        Ok(Factor { name: column.annotation.name.clone().unwrap_or_default(), values, texts })
    }

    /// Returns the length of the `index` column, and its entries as labels.
    pub(crate) fn lower_index_column(&mut self, column: &Value) -> Result<(usize, AxisLabels)> {
        let Shape::Vector(len) = column.shape else {
            return Err(
                DiagnosticKind::Shape.with_message(format!("`index` names {}, not a column", column.shape))
            );
        };
        Ok((len, AxisLabels::Records(Arc::new(self.read_column(column)?))))
    }

    /// Crosses the nonempty list of vectors `columns`.
    pub(super) fn cross_columns(&mut self, columns: &[Value]) -> Result<Crossing> {
        let shape = columns[0].shape;
        let mut crossing =
            Crossing { factors: Vec::new(), cell_count: 1, cells: vec![0; shape.entry_count()] };
        for column in columns {
            if column.shape != shape {
                let message = format!(
                    "crossed columns must have one length, but one is {shape} and another {}",
                    column.shape
                );
                return Err(DiagnosticKind::Shape.with_message(message));
            }
            let column = self.read_column(column)?;
            let (levels, ranks) = rank_entries(&column.values);
            crossing.cell_count = crossing.cell_count.saturating_mul(levels.len());
            if crossing.cell_count > MAX_CELL_COUNT.max(ranks.len()) {
                let message = format!(
                    "the columns have {} combinations of levels, past the limit of 10,000,000",
                    crossing.cell_count
                );
                return Err(DiagnosticKind::Limit.with_message(message));
            }
            crossing
                .cells
                .iter_mut()
                .zip(ranks)
                .for_each(|(cell, rank)| *cell = *cell * levels.len() as u32 + rank);
            crossing.factors.push(Factor { values: Arc::new(levels), ..column });
        }
        Ok(crossing)
    }

    pub(super) fn lower_levels(&mut self, column: &Value) -> Result<Value> {
        let crossing = self.cross_columns(std::slice::from_ref(column))?;
        let kind =
            if let ValueKind::Labels(_) = column.kind { column.kind.clone() } else { ValueKind::Number };
        let levels =
            self.add_constant(crossing.factors[0].values.clone(), Shape::Vector(crossing.cell_count));
        Ok(Value { kind, ..levels.with_axes([None, Some(crossing.to_labels())]) })
    }

    pub(super) fn lower_frequencies(&mut self, columns: &[Value]) -> Result<Value> {
        let crossing = self.cross_columns(columns)?;
        let mut shares = crossing.count_records();
        shares.iter_mut().for_each(|share| *share /= crossing.cells.len() as f64);
        Ok(self
            .add_constant(shares, Shape::Vector(crossing.cell_count))
            .with_axes([None, Some(crossing.to_labels())]))
    }

    pub(super) fn lower_totals(&mut self, q: &Value, columns: &[Value]) -> Result<Value> {
        if q.shape != columns[0].shape {
            let message = format!("`totals` adds up {}, but the column is {}", q.shape, columns[0].shape);
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        let crossing = self.cross_columns(columns)?;
        let (labels, cells) = (crossing.to_labels(), Arc::new(crossing.cells));
        let totals = self.defer_numeric_op(Shape::Vector(crossing.cell_count), [q], move |q| {
            Op::Scatter(q[0], cells.clone())
        });
        Ok(totals.with_axes([None, Some(labels)]))
    }
}
