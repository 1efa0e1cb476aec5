//! Diagnostics for invalid problems and formulas: kind, message, source span and help text.

use std::fmt;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Error, SourceSpan, find_closest_name, quote_text};

/// The category of a diagnostic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DiagnosticKind {
    /// The text is not valid TOML or not a valid expression.
    Syntax,
    /// An unknown key, function, name, label or domain.
    UnknownName,
    /// A required item, such as the objective or `size`, is missing.
    Missing,
    /// Mismatched lengths, an out-of-range index, or a vector where a scalar is expected.
    Shape,
    /// A construct that is invalid in its context: a number used as a constraint, `q` in the data, a cyclic
    /// definition.
    Semantic,
    /// An out-of-range value: NaN, a negative reference, or a parameter outside the range of its function.
    Value,
    /// A file is missing or cannot be read in the way the problem specifies.
    File,
    /// The problem exceeds a documented limit.
    Limit,
}

/// A mistake in a problem or a formula. It displays as the cause, with the place underlined.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    kind: DiagnosticKind,
    message: String,
    help: Option<String>,
    span: Option<SourceSpan>,
    /// The key or definition that contains the error.
    entry: Option<String>,
}

impl Diagnostic {
    /// The category of the diagnostic.
    pub fn kind(&self) -> DiagnosticKind {
        self.kind
    }

    /// The message, without the source location.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// A suggested fix, if one is known.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The path of the problem file, or `None` if the source is a string passed in code.
    pub fn file(&self) -> Option<&Path> {
        self.span.as_ref()?.path()
    }

    /// The 1-based line number in the file or in the string passed in code.
    pub fn line(&self) -> Option<usize> {
        self.span.as_ref().map(|span| span.line_and_column().0)
    }

    /// The 1-based column number, in characters.
    pub fn column(&self) -> Option<usize> {
        self.span.as_ref().map(|span| span.line_and_column().1)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = self.span.as_ref().map(|span| (span.line_and_column(), span.build_excerpt()));
        let snippet = span.filter(|(_, (excerpt, _))| !excerpt.is_empty());
        let location = match (self.file(), &snippet) {
            (Some(file), Some(((line, column), _))) => format!("{}:{line}:{column}: ", file.display()),
            (Some(file), None) => format!("{}: ", file.display()),
            (None, _) => String::new(),
        };
        let entry =
            self.entry.as_deref().map_or(String::new(), |entry| format!("in {}: ", quote_text(entry)));
        let title = Level::ERROR.no_name().primary_title(format!("{location}{entry}{}", self.message));
        let group =
            Group::with_title(title).elements(snippet.map(|((line, _), (excerpt, highlight_range))| {
                Snippet::source(excerpt)
                    .line_start(line)
                    .annotation(AnnotationKind::Primary.span(highlight_range))
            }));
        let group = group.elements(self.help.iter().map(|help| Level::HELP.message(help)));
        // The excerpt is already truncated, so the renderer's own truncation is disabled.
        formatter.write_str(&Renderer::plain().term_width(usize::from(u16::MAX)).render(&[group]))
    }
}

impl DiagnosticKind {
    /// Creates an error of this kind without a span. Callers attach one with `with_span`.
    pub fn with_message(self, message: impl Into<String>) -> Error {
        let message = message.into();
        Error::Mistake(Box::new(Diagnostic { kind: self, message, help: None, span: None, entry: None }))
    }
}

impl Error {
    /// Creates the error for an unknown `name` in `category`. The help text suggests the closest of
    /// `known_names`, or else lists them if there are at most `MAX_LISTED_NAME_COUNT`.
    pub fn from_unknown_name<'a>(
        category: &str,
        name: &str,
        known_names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        const MAX_LISTED_NAME_COUNT: usize = 60;
        let mut known_names: Vec<&str> = known_names.into_iter().collect();
        known_names.sort_unstable();
        let error =
            DiagnosticKind::UnknownName.with_message(format!("unknown {category} {}", quote_text(name)));
        match find_closest_name(name, known_names.iter().copied()) {
            Some(suggestion) => error.with_help(format!("did you mean {}?", quote_text(suggestion))),
            None if known_names.is_empty() || known_names.len() > MAX_LISTED_NAME_COUNT => error,
            None => {
                let quoted_names: Vec<String> = known_names.into_iter().map(quote_text).collect();
                error.with_help(format!("the choices are {}", quoted_names.join(", ")))
            }
        }
    }

    pub fn kind(&self) -> Option<DiagnosticKind> {
        if let Self::Mistake(diagnostic) = self { Some(diagnostic.kind) } else { None }
    }

    fn map_diagnostic(mut self, update: impl FnOnce(&mut Diagnostic)) -> Self {
        if let Self::Mistake(diagnostic) = &mut self {
            update(diagnostic);
        }
        self
    }

    /// Attaches `help`, unless the diagnostic already has help text.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        self.map_diagnostic(|diagnostic| _ = diagnostic.help.get_or_insert_with(|| help.into()))
    }

    /// Attaches `span`, unless the diagnostic already has a more specific one.
    pub fn with_span(self, span: &SourceSpan) -> Self {
        self.map_diagnostic(|diagnostic| _ = diagnostic.span.get_or_insert_with(|| span.clone()))
    }

    /// Attaches `entry`, the key or definition that contains the error, unless one is already set.
    pub fn with_entry(self, entry: &str) -> Self {
        self.map_diagnostic(|diagnostic| _ = diagnostic.entry.get_or_insert_with(|| entry.to_owned()))
    }
}
