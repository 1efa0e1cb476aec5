//! Parses the TOML forms of an entry of `[data]`.

use std::path::Path;

use baresim_core::error::{DiagnosticKind, SourceSpan, quote_text};
use baresim_core::{Error, Result};
use baresim_data::{ReadOptions, parse_separator};
use toml::de::DeValue;

use super::data::Datum;
use super::data_file::{ColumnSelection, DataFile, MissingValuePolicy};
use super::toml_item::{TomlFields, TomlItem};
use crate::expr::{Expression, Shape, TargetRow};

const TABLE_KEYS: [&str; 12] = [
    "file",
    "sheet",
    "column",
    "columns",
    "labels",
    "by",
    "values",
    "header",
    "decimal",
    "separator",
    "missing",
    "na",
];

const TARGET_POLICIES: [(&str, MissingValuePolicy); 1] = [("keep", MissingValuePolicy::Keep)];

/// Parses an entry. Relative paths are resolved against the directory of `problem_file`.
pub(super) fn parse_entry(item: TomlItem<'_>, problem_file: Option<&Path>) -> Result<Datum> {
    match item.value() {
        DeValue::String(_) => item.parse_expression().map(Datum::Expression),
        DeValue::Array(_) => parse_list(item),
        DeValue::Table(_) => parse_table(&item.parse_table(Some(&TABLE_KEYS))?, problem_file),
        _ => Datum::from_numbers(vec![item.parse_number()?], Shape::Scalar),
    }
    .map_err(|error| error.with_span(&item.span()))
}

/// Parses `text` as a TOML value, or else as an unquoted expression.
pub(super) fn parse_entry_text(text: &str, problem_file: Option<&Path>) -> Result<Datum> {
    let span = SourceSpan::from_code(text.trim());
    match DeValue::parse(span.text()) {
        Ok(value) => parse_entry(TomlItem::new(&value, &span), problem_file),
        Err(error) if span.text().starts_with('{') => {
            Err(super::toml_file::convert_toml_error(&error, &span))
        }
        Err(_) => Expression::parse(span.clone()).map(Datum::Expression),
    }
}

/// Parses a list of numbers, booleans, rows or labels, according to the type of its first element.
fn parse_list(item: TomlItem<'_>) -> Result<Datum> {
    let parse_numbers = |list: TomlItem<'_>| {
        let help = "a list of expressions is one string, as in \"[1 / 3, 2 / 3]\"";
        let parse_number = |item: TomlItem<'_>| match item.value() {
            DeValue::String(_) => Err(item.build_type_error("a number").with_help(help)),
            _ => item.parse_number(),
        };
        list.parse_list()?.map(parse_number).collect::<Result<Vec<f64>>>()
    };
    match item.parse_list()?.next().map(TomlItem::value) {
        None => Err(DiagnosticKind::Shape.with_message("the list is empty")),
        Some(DeValue::Array(_)) => {
            Datum::from_rows(&item.parse_list()?.map(parse_numbers).collect::<Result<Vec<_>>>()?)
        }
        Some(DeValue::String(_)) => Ok(Datum::from_labels(
            &item.parse_list()?.map(TomlItem::parse_string).collect::<Result<Vec<_>>>()?,
        )),
        Some(_) if item.parse_list()?.all(|flag| flag.value().is_bool()) => {
            super::Data::from_mask(parse_numbers(item)?.into_iter().map(|flag| flag != 0.0)).0
        }
        Some(_) => super::Data::from(parse_numbers(item)?).0,
    }
}

fn parse_table(fields: &TomlFields<'_>, problem_file: Option<&Path>) -> Result<Datum> {
    let missing_item = fields.get("missing");
    match ["file", "by", "values"].map(|key| fields.get(key)) {
        [Some(file), by, None] => {
            let mut options = parse_read_options(fields)?;
            let selection = match (parse_column_selection(fields)?, by) {
                (selection, None) => selection,
                (ColumnSelection::Column(column), Some(by)) => {
                    // The records decide whether a key such as `NA` is a label.
                    options.missing_markers.get_or_insert_default();
                    ColumnSelection::Targets { by: parse_key_columns(by)?, column }
                }
                _ => return Err(DiagnosticKind::Missing.with_message("`by` needs `column`, the column of the targets")),
            };
            let choices: &[_] = match selection {
                ColumnSelection::Labels(_) => &[("level", MissingValuePolicy::Level)],
                ColumnSelection::Targets { .. } => &TARGET_POLICIES,
                _ => &[("mean", MissingValuePolicy::Mean)],
            };
            let missing_value_policy = missing_item.map(|item| parse_missing_value_policy(item, choices)).transpose()?;
            let base_directory = problem_file.and_then(Path::parent).unwrap_or(Path::new(""));
            let path = base_directory.join(file.parse_string()?);
            Ok(Datum::File(DataFile { path, options, selection, missing_value_policy }))
        }
        [None, Some(by), Some(values)] if fields.0.len() == 2 + usize::from(missing_item.is_some()) => {
            let (by, mut rows) = (parse_key_columns(by)?, Vec::new());
            collect_target_rows(values, by.len(), &mut Vec::new(), &mut rows)?;
            let policy = missing_item.map(|item| parse_missing_value_policy(item, &TARGET_POLICIES)).transpose()?;
            Ok(Datum::Targets { by, rows, keeps_missing: policy.is_some() })
        }
        _ => Err(DiagnosticKind::Semantic.with_message("a table has either `file`, or else `by` and `values`").with_help(
            "write `{ file = \"x.csv\", column = \"age\" }` or `{ by = \"sex\", values = { F = 0.5, M = 0.5 } }`",
        )),
    }
}

/// Parses `by`: one column, or a list of them.
fn parse_key_columns(item: TomlItem<'_>) -> Result<Vec<Expression>> {
    let items = if item.value().is_str() { vec![item] } else { item.parse_list()?.collect() };
    items.into_iter().map(TomlItem::parse_expression).collect()
}

/// Flattens `item`, which has one level of nested tables for each of `key_count` columns.
fn collect_target_rows(
    item: TomlItem<'_>,
    key_count: usize,
    keys: &mut Vec<String>,
    rows: &mut Vec<TargetRow>,
) -> Result<()> {
    if keys.len() == key_count.max(1) {
        rows.push((keys.clone(), item.parse_number()?));
        return Ok(());
    }
    for (level, value) in item.parse_table(None)?.0 {
        keys.push(level.to_owned());
        collect_target_rows(value, key_count, keys, rows)?;
        keys.pop();
    }
    Ok(())
}

/// Parses `missing`: one of `choices`, or a number wherever the mean is a choice.
fn parse_missing_value_policy(
    item: TomlItem<'_>,
    choices: &[(&str, MissingValuePolicy)],
) -> Result<MissingValuePolicy> {
    if !item.value().is_str() && choices.iter().any(|&(_, policy)| policy == MissingValuePolicy::Mean) {
        return item.parse_number().map(MissingValuePolicy::Constant);
    }
    let word = item.parse_string()?;
    choices.iter().find(|&&(name, _)| name == word).map(|&(_, policy)| policy).ok_or_else(|| {
        let help = "it is \"level\" with `labels`, \"keep\" with `by`, and a number or \"mean\" for numbers";
        build_value_error(item, &format!("`missing` cannot be {} here", quote_text(word))).with_help(help)
    })
}

fn parse_read_options(fields: &TomlFields<'_>) -> Result<ReadOptions> {
    let parse_header =
        |item: TomlItem<'_>| item.value().as_bool().ok_or_else(|| item.build_type_error("true or false"));
    let parse_decimal =
        |item: TomlItem<'_>| item.parse_string()?.parse().map_err(|cause| build_value_error(item, cause));
    let parse_delimiter = |item: TomlItem<'_>| {
        parse_separator(item.parse_string()?).map_err(|cause| build_value_error(item, cause))
    };
    let parse_markers = |item: TomlItem<'_>| item.parse_list()?.map(parse_owned_string).collect();
    Ok(ReadOptions {
        sheet: fields.get("sheet").map(parse_owned_string).transpose()?,
        header: fields.get("header").map(parse_header).transpose()?,
        decimal: fields.get("decimal").map(parse_decimal).transpose()?,
        separator: fields.get("separator").map(parse_delimiter).transpose()?,
        missing_markers: fields.get("na").map(parse_markers).transpose()?,
    })
}

fn build_value_error(item: TomlItem<'_>, message: &str) -> Error {
    DiagnosticKind::Value.with_message(message).with_span(&item.span())
}

fn parse_column_selection(fields: &TomlFields<'_>) -> Result<ColumnSelection> {
    match ["column", "columns", "labels"].map(|key| fields.get(key)) {
        [None, None, None] => Ok(ColumnSelection::All),
        [Some(name), None, None] => parse_owned_string(name)
            .map(ColumnSelection::Column)
            .map_err(|error| error.with_help("`column` is one name, and `columns` a list")),
        [None, Some(names), None] => {
            match names.parse_list()?.map(parse_owned_string).collect::<Result<Vec<_>>>()? {
                empty_names if empty_names.is_empty() => {
                    Err(DiagnosticKind::Shape.with_message("`columns` is empty").with_span(&names.span()))
                }
                names => Ok(ColumnSelection::Columns(names)),
            }
        }
        [None, None, Some(name)] => parse_owned_string(name).map(ColumnSelection::Labels),
        _ => Err(DiagnosticKind::Semantic.with_message("give only one of `column`, `columns` and `labels`")),
    }
}

fn parse_owned_string(item: TomlItem<'_>) -> Result<String> {
    item.parse_string().map(str::to_owned)
}
