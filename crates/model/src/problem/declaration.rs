//! The entries of `[variables]` and `[random]`, before their expressions are evaluated.

use baresim_core::error::{DiagnosticKind, SourceSpan, quote_text};
use baresim_core::{Error, Result};

use super::Domain;
use super::data::Data;
use super::definition::Definition;

/// The keys whose value is a word, not an expression.
const KEYWORD_KEYS: [&str; 3] = ["over", "type", "distribution"];

/// A named decision variable, as in `[variables]`. The default is one unbounded real number.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Variable(pub(super) Vec<(String, Data)>);

impl Variable {
    /// One unbounded real number.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets any key of an entry of `[variables]`, such as `set("shape", [3.0, 4.0])` for a matrix.
    pub fn set(mut self, key: &str, value: impl Into<Data>) -> Self {
        self.0.push((key.to_owned(), value.into()));
        self
    }

    /// Sets the domain.
    pub fn over(self, domain: Domain) -> Self {
        self.set("over", domain.name())
    }

    /// Makes the variable a vector of `len` entries.
    pub fn size(self, len: usize) -> Self {
        self.set("shape", len as f64)
    }

    /// Restricts every entry to the integers.
    pub fn integer(self) -> Self {
        self.set("type", "integer")
    }

    /// Restricts every entry to 0 and 1.
    pub fn binary(self) -> Self {
        self.set("type", "binary")
    }

    /// Sets the lower bound: one number, one for each entry, or an expression over the data.
    pub fn lower(self, bound: impl Into<Data>) -> Self {
        self.set("lower", bound)
    }

    /// Sets the upper bound, in the forms of [`lower`](Self::lower).
    pub fn upper(self, bound: impl Into<Data>) -> Self {
        self.set("upper", bound)
    }

    /// Sets the start of the search, in the forms of [`lower`](Self::lower).
    pub fn start(self, point: impl Into<Data>) -> Self {
        self.set("start", point)
    }
}

/// A named random input, as in `[random]`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RandomInput(pub(super) Vec<(String, Data)>);

impl RandomInput {
    /// An input with the named `distribution`, such as `"gumbel"`.
    pub fn new(distribution: &str) -> Self {
        Self::default().set("distribution", distribution)
    }

    /// Sets a parameter, such as `mean`, or any other key of an entry of `[random]`.
    pub fn set(mut self, key: &str, value: impl Into<Data>) -> Self {
        self.0.push((key.to_owned(), value.into()));
        self
    }

    /// Makes the input a vector of `len` entries.
    pub fn size(self, len: usize) -> Self {
        self.set("shape", len as f64)
    }
}

/// An entry of `[variables]` or `[random]`.
#[derive(Clone, Debug)]
pub(super) struct Declaration {
    pub(super) name: String,
    pub(super) span: Option<SourceSpan>,
    pub(super) is_random: bool,
    /// Each key with its value. The definition is named `name.key`.
    pub(super) fields: Vec<(String, Definition)>,
}

impl Declaration {
    pub(super) fn from_code(name: String, is_random: bool, entries: Vec<(String, Data)>) -> Result<Self> {
        let build_field = |(key, data): (String, Data)| {
            Definition::from_code(format!("{name}.{key}"), data.0, false).map(|definition| (key, definition))
        };
        let fields = entries.into_iter().map(build_field).collect::<Result<_>>()?;
        Ok(Self { name, span: None, is_random, fields })
    }

    pub(super) fn table_name(&self) -> &'static str {
        if self.is_random { "`[random]`" } else { "`[variables]`" }
    }

    /// Attaches this declaration's name and span to `error`.
    pub(super) fn annotate_error(&self, error: Error) -> Error {
        self.span.iter().fold(error.with_entry(&self.name), Error::with_span)
    }

    /// The last value that was given for `key`.
    pub(super) fn get(&self, key: &str) -> Option<&Definition> {
        self.fields.iter().rfind(|(name, _)| name == key).map(|(_, definition)| definition)
    }

    /// The fields whose values are numbers or expressions.
    pub(super) fn list_numeric_fields(&self) -> impl Iterator<Item = &Definition> {
        self.fields.iter().filter(|(key, _)| !KEYWORD_KEYS.contains(&key.as_str())).map(|(_, field)| field)
    }

    /// Returns an error for the first key that is not one of `allowed_keys`.
    pub(super) fn check_keys(&self, allowed_keys: &[&str]) -> Result<()> {
        let Some((key, field)) = self.fields.iter().find(|(key, _)| !allowed_keys.contains(&key.as_str()))
        else {
            return Ok(());
        };
        Err(field.annotate_error(Error::from_unknown_name("key", key, allowed_keys.iter().copied())))
    }

    /// Looks up the word that `key` has in `choices`. `category` names the choices in an error.
    pub(super) fn parse_keyword<T: Copy>(
        &self,
        key: &str,
        category: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>> {
        let Some(field) = self.get(key) else { return Ok(None) };
        let error = match field.datum.expression().map(|expression| expression.source_span.text().trim()) {
            Some(word) => match choices.iter().find(|(name, _)| *name == word) {
                Some(&(_, choice)) => return Ok(Some(choice)),
                None => Error::from_unknown_name(category, word, choices.iter().map(|&(name, _)| name)),
            },
            None => DiagnosticKind::Semantic
                .with_message(format!("expected a word, such as {}", quote_text(choices[0].0))),
        };
        Err(field.annotate_error(error))
    }
}
