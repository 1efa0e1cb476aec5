//! Parses a TOML problem file and validates its keys and values.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::data::Datum;
use super::declaration::Declaration;
use super::definition::Definition;
use super::spec::{Clause, ProblemSpec};
use super::toml_item::{TomlFields, TomlItem};
use super::{Domain, data_entry};
use crate::expr::{Expression, check_allocation, validate_variable_count};

const KEYS: [&str; 13] = [
    "minimize",
    "maximize",
    "over",
    "subject_to",
    "size",
    "index",
    "start",
    "observations",
    "correlation",
    "variables",
    "random",
    "data",
    "let",
];

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The memory, in bytes, that the TOML parser allocates per list item: the value, and the tokens and events
/// of the item, its comma and its whitespace.
const PARSER_BYTES_PER_ITEM: usize = 256;

pub(super) fn read_spec(path: &Path) -> Result<ProblemSpec> {
    let file_span = SourceSpan::from_file(String::new(), path);
    let parsed = read_text(path).and_then(|text| parse_spec(&SourceSpan::from_file(text, path), path));
    parsed.map_err(|error| error.with_span(&file_span))
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    // A pipe has no length in its metadata, so the limit is enforced by reading at most `MAX_FILE_BYTES + 1`
    // bytes.
    let read_result = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read_result
        .map_err(|error| DiagnosticKind::File.with_message(format!("cannot read the file: {error}")))?
        as u64
        > MAX_FILE_BYTES
    {
        let error = DiagnosticKind::Limit.with_message("the problem file is larger than the limit of 64 MiB");
        return Err(error.with_help("keep large data in .csv or .npy files"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid_prefix = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line_number = 1 + valid_prefix.iter().filter(|&&byte| byte == b'\n').count();
        DiagnosticKind::File
            .with_message(format!("line {line_number} is not UTF-8 text"))
            .with_help("save the file as UTF-8")
    })
}

pub(super) fn convert_toml_error(error: &toml::de::Error, document: &SourceSpan) -> Error {
    let message = format!("this is not TOML: {}", error.message());
    let diagnostic =
        DiagnosticKind::Syntax.with_message(message).with_span(&document.slice(error.span().unwrap_or(0..0)));
    match error.message() {
        parser_message if parser_message.contains("must be quoted") => {
            diagnostic.with_help("an expression goes in quotes, as in `p = \"uniform(6)\"`")
        }
        parser_message if parser_message.contains("escape") || parser_message.contains("unicode") => {
            diagnostic.with_help("in a path write `/`, or use single quotes")
        }
        _ => diagnostic,
    }
}

fn parse_spec(document: &SourceSpan, path: &Path) -> Result<ProblemSpec> {
    let item_count = document.text().bytes().filter(|byte| b",\n".contains(byte)).count();
    check_allocation(item_count * PARSER_BYTES_PER_ITEM, || format!("to read {}", path.display()))?;
    let root = DeTable::parse(document.text()).map_err(|error| convert_toml_error(&error, document))?;
    let root = Spanned::new(root.span(), DeValue::Table(root.into_inner()));
    let fields = TomlItem::new(&root, document).parse_table(Some(&KEYS))?;

    let mut spec = parse_objective(&fields)?;
    spec.inputs.push(path.to_owned());
    let parse_definition = |name: &str, item: TomlItem<'_>, is_let| {
        let datum = data_entry::parse_entry(item, Some(path)).map_err(|error| error.with_entry(name))?;
        Ok(Definition { name: name.to_owned(), span: Some(item.span()), datum, is_let })
    };
    for &(key, item) in &fields.0 {
        match key {
            "over" => item.parse_string().and_then(Domain::from_str).map(|domain| spec.domain = Some(domain)),
            "subject_to" => parse_constraints(item).map(|constraints| spec.constraints = constraints),
            "size" => parse_size(item).map(|size| spec.size = Some(size)),
            "start" => parse_definition(key, item, false).map(|start| spec.start = Some(start)),
            "index" => item
                .parse_expression()
                .and_then(|_| parse_definition(key, item, false))
                .map(|index| spec.index = Some(index)),
            "correlation" => parse_definition(key, item, false).map(|matrix| spec.correlation = Some(matrix)),
            "variables" | "random" => {
                parse_declarations(item, key == "random", path).and_then(|declarations| {
                    declarations.into_iter().try_for_each(|declaration| spec.add_declaration(declaration))
                })
            }
            "observations" => item
                .parse_number()
                .and_then(validate_observation_count)
                .map(|count| spec.observation_count = Some(count)),
            "data" | "let" => item.parse_table(None).and_then(|table| {
                let mut entries = table.0.into_iter();
                entries.try_for_each(|(name, item)| {
                    spec.add_definition(parse_definition(name, item, key == "let")?)
                })
            }),
            _ => Ok(()),
        }
        .map_err(|error| error.with_entry(key).with_span(&item.span()))?;
    }
    if spec.domain.is_none() && spec.declarations.is_empty() {
        return Err(build_missing_key_error("`over`", "over = \"simplex\""));
    }
    spec.validate().map(|()| spec)
}

fn parse_declarations(table: TomlItem<'_>, is_random: bool, path: &Path) -> Result<Vec<Declaration>> {
    let parse_declaration = |(name, item): (&str, TomlItem<'_>)| {
        let parse_field = |(key, item): (&str, TomlItem<'_>)| {
            let name = format!("{name}.{key}");
            let datum = if key == "shape" {
                parse_shape(item, path)
            } else {
                data_entry::parse_entry(item, Some(path))
            };
            let datum = datum.map_err(|error| error.with_entry(&name))?;
            Ok((key.to_owned(), Definition { name, span: Some(item.span()), datum, is_let: false }))
        };
        let fields = item.parse_table(None).map_err(|error| {
            error.with_entry(name).with_help("keys such as `subject_to` go above the first table")
        })?;
        let fields = fields.0.into_iter().map(parse_field).collect::<Result<_>>()?;
        Ok(Declaration { name: name.to_owned(), span: Some(item.span()), is_random, fields })
    };
    let entries = table.parse_table(None)?.0;
    if entries.is_empty() {
        return Err(DiagnosticKind::Missing.with_message("the table declares nothing"));
    }
    entries.into_iter().map(parse_declaration).collect()
}

/// Parses `shape`, in which a list of strings holds expressions and not labels.
fn parse_shape(item: TomlItem<'_>, path: &Path) -> Result<Datum> {
    let axes = item.parse_list().map(Vec::from_iter).unwrap_or_default();
    if !axes.iter().any(|axis| axis.value().is_str()) {
        return data_entry::parse_entry(item, Some(path));
    }
    let format_axis = |axis: &TomlItem<'_>| match axis.value().as_str() {
        Some(text) => axis.parse_expression().map(|_| text.to_owned()),
        None => axis.parse_number().map(|length| length.to_string()),
    };
    let axes = axes.iter().map(format_axis).collect::<Result<Vec<_>>>()?;
    Expression::parse(SourceSpan::from_code(format!("[{}]", axes.join(", ")))).map(Datum::Expression)
}

fn build_missing_key_error(keys: &str, example: &str) -> Error {
    let error = DiagnosticKind::Missing.with_message(format!("the problem needs {keys}"));
    error.with_help(format!("write a line such as `{example}`, above `[data]` and `[let]`"))
}

fn parse_objective(fields: &TomlFields<'_>) -> Result<ProblemSpec> {
    let (item, is_maximum) = match ["minimize", "maximize"].map(|key| fields.get(key)) {
        [Some(item), None] => (item, false),
        [None, Some(item)] => (item, true),
        [None, None] if fields.get("random").is_some() => return Ok(ProblemSpec::new(None, false)),
        [None, None] => {
            return Err(build_missing_key_error("`minimize` or `maximize`", "minimize = \"kl(q, p)\""));
        }
        [Some(_), Some(item)] => {
            let error = DiagnosticKind::Semantic.with_message("give only one of `minimize` and `maximize`");
            return Err(error.with_span(&item.span()));
        }
    };
    Ok(ProblemSpec::new(Some(Clause::Expression(item.parse_expression()?)), is_maximum))
}

/// Accepts a list of constraints, or a single constraint as a string.
fn parse_constraints(item: TomlItem<'_>) -> Result<Vec<Clause>> {
    let items = if item.value().is_str() { vec![item] } else { item.parse_list()?.collect() };
    items.into_iter().map(|item| item.parse_expression().map(Clause::Expression)).collect()
}

fn parse_size(item: TomlItem<'_>) -> Result<usize> {
    match item.parse_number()? {
        size if size.fract() == 0.0 || size.is_infinite() => validate_variable_count(size as usize),
        size => Err(DiagnosticKind::Value
            .with_message(format!("the length of `q` must be a whole number, not {size}"))),
    }
}

pub(super) fn validate_observation_count(count: f64) -> Result<f64> {
    if count >= 1.0 && count.is_finite() {
        return Ok(count);
    }
    Err(DiagnosticKind::Value
        .with_message(format!("the number of observations must be at least 1, not {count}")))
}
