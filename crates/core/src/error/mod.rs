//! Error types. The outcome of a search is a [`Status`](crate::Status), not an error.

mod diagnostic;
mod function_error;
mod source_span;

use std::io;
use std::sync::Arc;

pub use diagnostic::{Diagnostic, DiagnosticKind};
pub use function_error::{catch_function_error, raise_function_error};
pub use source_span::SourceSpan;

/// The result type of fallible calls.
pub type Result<T> = std::result::Result<T, Error>;

/// The error type of this crate.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An invalid problem or formula, described by a diagnostic with a kind and a source span.
    #[error("{0}")]
    Mistake(Box<Diagnostic>),
    /// An invalid option or other input. The message gives the location and the cause.
    #[error("{0}")]
    Input(String),
    /// A file or stream could not be read or written.
    #[error("{context}: {source}")]
    Io {
        /// The path and the operation that failed.
        context: String,
        /// The operating system's error.
        source: Arc<io::Error>,
        /// Whether the caller named a wrong path, as opposed to a failure such as a full disk.
        is_invalid_input: bool,
    },
    /// The error that a function of the caller returned.
    #[error("a function of the problem failed: {0}")]
    Function(#[source] Arc<dyn std::error::Error + Send + Sync>),
    /// A resource or device failure: no adapter, device loss or insufficient memory.
    #[error("{0}")]
    System(String),
}

impl Error {
    /// Whether the error is caused by invalid input rather than by a system failure.
    pub fn is_invalid_input(&self) -> bool {
        !matches!(self, Self::System(_) | Self::Io { is_invalid_input: false, .. })
    }

    /// The error for a path that the caller named and that cannot be opened.
    pub fn from_path_failure(context: impl Into<String>, source: io::Error) -> Self {
        Self::Io { context: context.into(), source: Arc::new(source), is_invalid_input: true }
    }

    /// The error for an I/O failure that the input did not cause.
    pub fn from_io_failure(context: impl Into<String>, source: io::Error) -> Self {
        Self::Io { context: context.into(), source: Arc::new(source), is_invalid_input: false }
    }
}

/// Returns the candidate with the smallest optimal string alignment distance to `name`, among those that are
/// within the distance threshold or match by prefix. Case is ignored.
pub fn find_closest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let length = name.chars().count();
    // Allow one edit per three characters, the threshold that compilers use.
    let max_distance = length.div_ceil(3);
    let edit_distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let is_comparable = length <= MAX_QUOTE_LENGTH && candidate.chars().count() <= MAX_QUOTE_LENGTH;
        let edit_distance = is_comparable.then(|| strsim::osa_distance(&name, &candidate))?;
        let is_prefix_match = length.min(candidate.len()) >= 3
            && (candidate.starts_with(&name) || name.starts_with(&candidate));
        (edit_distance < length && edit_distance <= max_distance || is_prefix_match).then_some(edit_distance)
    };
    let close_matches =
        candidates.into_iter().filter_map(|candidate| Some((edit_distance(candidate)?, candidate)));
    close_matches.min().map(|(_, candidate)| candidate)
}

/// The maximum number of characters of user input quoted in a message.
const MAX_QUOTE_LENGTH: usize = 80;

/// Wraps `text` in backticks, truncated to `MAX_QUOTE_LENGTH` characters.
pub fn quote_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTE_LENGTH) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

#[cfg(test)]
mod tests {
    use super::find_closest_name;

    #[test]
    fn suggests_only_names_within_edit_distance() {
        let names = ["income", "age", "p", "minimize", "maximize"];
        assert_eq!(find_closest_name("incmoe", names), Some("income"));
        assert_eq!(find_closest_name("minimise", names), Some("minimize"));
        assert_eq!(find_closest_name("AGE", names), Some("age"));
        assert_eq!(find_closest_name("max", names), Some("maximize"));
        assert_eq!(find_closest_name("x", names), None);
        assert_eq!(find_closest_name("region", names), None);
    }
}
