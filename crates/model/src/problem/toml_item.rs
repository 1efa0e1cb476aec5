//! A TOML value with its source span, and typed accessors whose errors carry that span.

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};
use toml::Spanned;
use toml::de::DeValue;

use crate::expr::Expression;

#[derive(Clone, Copy)]
pub(super) struct TomlItem<'a> {
    value: &'a Spanned<DeValue<'a>>,
    document: &'a SourceSpan,
}

/// The entries of a table, in source order.
pub(super) struct TomlFields<'a>(pub(super) Vec<(&'a str, TomlItem<'a>)>);

impl<'a> TomlFields<'a> {
    pub(super) fn get(&self, key: &str) -> Option<TomlItem<'a>> {
        self.0.iter().find(|(name, _)| *name == key).map(|&(_, item)| item)
    }
}

impl<'a> TomlItem<'a> {
    pub(super) fn new(value: &'a Spanned<DeValue<'a>>, document: &'a SourceSpan) -> Self {
        Self { value, document }
    }

    pub(super) fn value(self) -> &'a DeValue<'a> {
        self.value.get_ref()
    }

    pub(super) fn span(self) -> SourceSpan {
        self.document.slice(self.value.span())
    }

    pub(super) fn build_type_error(self, expected: &str) -> Error {
        let actual = match self.value() {
            DeValue::String(_) => "a string",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date or a time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        DiagnosticKind::Semantic
            .with_message(format!("expected {expected}, found {actual}"))
            .with_span(&self.span())
    }

    pub(super) fn parse_number(self) -> Result<f64> {
        let number = match self.value() {
            &DeValue::Boolean(flag) => Some(f64::from(flag)),
            DeValue::Integer(integer) if integer.radix() == 10 => integer.as_str().parse().ok(),
            DeValue::Integer(integer) => {
                u128::from_str_radix(integer.as_str(), integer.radix()).ok().map(|n| n as f64)
            }
            DeValue::Float(float) if float.as_str().ends_with("inf") => {
                return Ok(if float.as_str().starts_with('-') { f64::NEG_INFINITY } else { f64::INFINITY });
            }
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => return Err(self.build_type_error("a number")),
        };
        let message = match number {
            Some(number) if number.is_finite() => return Ok(number),
            Some(number) if number.is_nan() => "a problem cannot hold NaN",
            _ => "the number is too large for double precision",
        };
        Err(DiagnosticKind::Value.with_message(message).with_span(&self.span()))
    }

    pub(super) fn parse_string(self) -> Result<&'a str> {
        self.value().as_str().ok_or_else(|| self.build_type_error("a string in quotes"))
    }

    pub(super) fn parse_expression(self) -> Result<Expression> {
        let text = self.value().as_str().ok_or_else(|| self.build_type_error("an expression in quotes"))?;
        Expression::parse(self.span().locate_string_content(text))
    }

    pub(super) fn parse_list(self) -> Result<impl Iterator<Item = Self>> {
        let DeValue::Array(items) = self.value() else { return Err(self.build_type_error("a list")) };
        Ok(items.iter().map(move |value| Self { value, ..self }))
    }

    /// Parses a table. If `allowed_keys` is `Some`, any other key is an error.
    pub(super) fn parse_table(self, allowed_keys: Option<&[&str]>) -> Result<TomlFields<'a>> {
        let DeValue::Table(table) = self.value() else { return Err(self.build_type_error("a table")) };
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);
        let parse_field =
            |(key, value): (&'a Spanned<toml::de::DeString<'a>>, _)| match (&**key.get_ref(), allowed_keys) {
                (name, Some(allowed_keys)) if !allowed_keys.contains(&name) => {
                    Err(Error::from_unknown_name("key", name, allowed_keys.iter().copied())
                        .with_span(&self.document.slice(key.span())))
                }
                (name, _) => Ok((name, Self { value, ..self })),
            };
        entries.into_iter().map(parse_field).collect::<Result<_>>().map(TomlFields)
    }
}
