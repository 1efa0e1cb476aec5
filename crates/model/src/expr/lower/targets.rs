//! Arranges a table of targets, keyed by labels, in the order of the crossed levels of its key columns.

use std::collections::HashMap;

use baresim_core::error::{DiagnosticKind, find_closest_name, quote_text};
use baresim_core::{Error, Result};
use unicode_normalization::UnicodeNormalization;

use super::labels::{Crossing, MISSING_LEVEL};
use super::{Lowering, Value};
use crate::expr::axis_labels::Factor;
use crate::expr::shape::Shape;

const MAX_LISTED_LEVEL_COUNT: usize = 10;

/// One row of a table of targets: a level of each key column, and the value.
pub(crate) type TargetRow = (Vec<String>, f64);

/// Finds a level by its text or else by its numeric value, because pandas writes the code 1 as `1.0` in a
/// column that has gaps.
struct LevelLookup {
    index_by_text: HashMap<String, usize>,
    /// `None` where several levels have the same value.
    index_by_bits: HashMap<u64, Option<usize>>,
}

impl LevelLookup {
    fn new(factor: &Factor) -> Self {
        let index_by_text: HashMap<_, _> =
            (0..factor.values.len()).map(|index| (factor.format_value(index), index)).collect();
        let mut index_by_bits = HashMap::new();
        for (text, &index) in &index_by_text {
            if let Some(bits) = parse_bits(text) {
                index_by_bits.entry(bits).and_modify(|index| *index = None).or_insert(Some(index));
            }
        }
        Self { index_by_text, index_by_bits }
    }

    fn find_index(&self, key: &str) -> Option<usize> {
        let exact_index = self.index_by_text.get(&String::from_iter(key.nfc())).copied();
        // R writes the missing level as `NA`.
        let find_missing_level = || self.index_by_text.get(MISSING_LEVEL).copied().filter(|_| key == "NA");
        exact_index.or_else(|| *self.index_by_bits.get(&parse_bits(key)?)?).or_else(find_missing_level)
    }

    fn build_unknown_level_error(&self, key: &str, value: f64, factor: &Factor) -> Error {
        let column = if factor.name.is_empty() { "the column".to_owned() } else { quote_text(&factor.name) };
        let message = format!(
            "unknown level {}: its target is {value}, but no record of {column} has it",
            quote_text(key)
        );
        let error = DiagnosticKind::UnknownName.with_message(message);
        match find_closest_name(key, self.index_by_text.keys().map(String::as_str)) {
            Some(suggestion) => error.with_help(format!("did you mean {}?", quote_text(suggestion))),
            None => error.with_help(format!(
                "the levels are {}",
                format_level_list((0..factor.values.len()).map(|index| factor.format_value(index)))
            )),
        }
    }
}

/// Parses `text` as a number or a boolean, and returns the bits of its value.
fn parse_bits(text: &str) -> Option<u64> {
    let number = text.parse().ok().or_else(|| text.to_lowercase().parse::<bool>().ok().map(f64::from));
    // Adding 0 turns −0 into 0.
    number.map(|number: f64| (number + 0.0).to_bits())
}

fn format_level_list(mut levels: impl Iterator<Item = String>) -> String {
    let listed_levels =
        Vec::from_iter(levels.by_ref().take(MAX_LISTED_LEVEL_COUNT).map(|level| quote_text(&level)));
    match levels.count() {
        0 => listed_levels.join(", "),
        remaining_count => format!("{} and {remaining_count} more", listed_levels.join(", ")),
    }
}

impl Lowering {
    /// Converts `rows` to a vector over the crossed levels of `columns`. If `keeps_missing`, a `missing` level
    /// without targets keeps its share of the records.
    pub(crate) fn lower_targets(
        &mut self,
        columns: &[Value],
        rows: &[TargetRow],
        keeps_missing: bool,
    ) -> Result<Value> {
        if let Some(column) = columns.iter().find(|column| !matches!(column.shape, Shape::Vector(1..))) {
            return Err(
                DiagnosticKind::Shape.with_message(format!("`by` names {}, not a column", column.shape))
            );
        }
        let crossing = self.cross_columns(columns)?;
        let (labels, record_counts) = (crossing.to_labels(), crossing.count_records());
        let mut targets = match_rows(&crossing, rows)?;
        if keeps_missing {
            (0..columns.len())
                .for_each(|axis| allocate_missing_share(&crossing, axis, &record_counts, &mut targets));
        }
        let list_cells = |is_listed: fn(Option<f64>, bool) -> bool| {
            let cells =
                (0..targets.len()).filter(|&cell| is_listed(targets[cell], record_counts[cell] > 0.0));
            format_level_list(cells.map(|cell| labels.format_label(cell)))
        };
        let untargeted_cells = list_cells(|target, has_records| target.is_none() && has_records);
        if !untargeted_cells.is_empty() {
            let message = format!("every level needs a target, and there is none for {untargeted_cells}");
            let error = DiagnosticKind::Missing.with_message(message);
            return Err(match untargeted_cells.contains(MISSING_LEVEL) && !keeps_missing {
                true => error.with_help(
                    "add `missing = \"keep\"`, and the records with gaps keep their share of the sample",
                ),
                false => error,
            });
        }
        let empty_cells =
            list_cells(|target, has_records| target.is_some_and(|target| target != 0.0) && !has_records);
        if !empty_cells.is_empty() {
            let message = format!("there is a target, but no record, for {empty_cells}");
            let help = "no weights can fill an empty cell: merge it with a neighbouring level, or cross fewer columns";
            return Err(DiagnosticKind::Value.with_message(message).with_help(help));
        }
        let shape = Shape::Vector(targets.len());
        let values = Vec::from_iter(targets.into_iter().map(Option::unwrap_or_default));
        Ok(self.add_constant(values, shape).with_axes([None, Some(labels)]))
    }
}

/// Returns the target of each cell of `crossing`. A target of 0 for a level that no record has is ignored.
fn match_rows(crossing: &Crossing, rows: &[TargetRow]) -> Result<Vec<Option<f64>>> {
    let lookups = Vec::from_iter(crossing.factors.iter().map(LevelLookup::new));
    let mut targets = vec![None; crossing.cell_count];
    'rows: for (keys, value) in rows {
        let format_keys = || quote_text(&keys.join(", "));
        if keys.len() != lookups.len() || value.is_nan() {
            let message = format!(
                "the target for {} needs a number, and a level for each of {} columns",
                format_keys(),
                lookups.len()
            );
            return Err(DiagnosticKind::Shape.with_message(message));
        }
        let mut cell = 0;
        for ((key, lookup), factor) in keys.iter().zip(&lookups).zip(&crossing.factors) {
            match lookup.find_index(key) {
                Some(level) => cell = cell * factor.values.len() + level,
                None if *value == 0.0 => continue 'rows,
                None => return Err(lookup.build_unknown_level_error(key, *value, factor)),
            }
        }
        if targets[cell].replace(*value).is_some() {
            return Err(
                DiagnosticKind::Semantic.with_message(format!("the level {} is given twice", format_keys()))
            );
        }
    }
    Ok(targets)
}

/// For each combination of the other factors' levels, moves to the `missing` level of factor `axis` the share
/// of the targets that it has of the records. The totals over `axis` are unchanged.
fn allocate_missing_share(
    crossing: &Crossing,
    axis: usize,
    record_counts: &[f64],
    targets: &mut [Option<f64>],
) {
    let factor = &crossing.factors[axis];
    let level_count = factor.values.len();
    let Some(missing_level) = (0..level_count).find(|&level| factor.format_value(level) == MISSING_LEVEL)
    else {
        return;
    };
    let stride: usize = crossing.factors[axis + 1..].iter().map(|factor| factor.values.len()).product();
    for first_cell in (0..targets.len()).filter(|cell| (cell / stride).is_multiple_of(level_count)) {
        let cells = || (0..level_count).map(|level| first_cell + level * stride);
        let missing_cell = first_cell + missing_level * stride;
        let Some(total) = cells().filter_map(|cell| targets[cell]).reduce(|sum, target| sum + target) else {
            continue;
        };
        if targets[missing_cell].is_none() {
            let share =
                record_counts[missing_cell] / cells().map(|cell| record_counts[cell]).sum::<f64>().max(1.0);
            cells().for_each(|cell| targets[cell] = targets[cell].map(|target| target * (1.0 - share)));
            targets[missing_cell] = Some(total * share);
        }
    }
}
