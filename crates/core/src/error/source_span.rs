//! Source spans: byte ranges of user input that record the origin of the text.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

struct Source {
    text: String,
    origin: Origin,
}

enum Origin {
    Code,
    File(PathBuf),
    /// The unescaped content of the string literal at this span.
    Unescaped(SourceSpan),
}

/// A byte range in a problem file or in a string passed in code.
#[derive(Clone)]
pub struct SourceSpan {
    source: Arc<Source>,
    range: Range<usize>,
}

impl SourceSpan {
    fn new(text: String, origin: Origin) -> Self {
        Self { range: 0..text.len(), source: Arc::new(Source { text, origin }) }
    }

    pub fn from_code(text: impl Into<String>) -> Self {
        Self::new(text.into(), Origin::Code)
    }

    pub fn from_file(text: String, path: &Path) -> Self {
        Self::new(text, Origin::File(path.to_owned()))
    }

    /// Returns the span of `content`, the unescaped value of the string literal at this span.
    pub fn locate_string_content(&self, content: &str) -> Self {
        let end = [1, 3].into_iter().find_map(|quote_length| {
            let without_closing_quotes = self.text().get(..self.range.len().checked_sub(quote_length)?)?;
            without_closing_quotes.ends_with(content).then_some(without_closing_quotes.len())
        });
        match end {
            Some(end) => self.slice(end - content.len()..end),
            None => Self::new(content.to_owned(), Origin::Unescaped(self.clone())),
        }
    }

    /// Returns the subspan at `range`, relative to the start of this span and extended to character
    /// boundaries.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let text = &self.source.text;
        let start = text.floor_char_boundary(self.range.start + range.start);
        let end = text.ceil_char_boundary(self.range.start + range.end).max(start);
        Self { source: self.source.clone(), range: start..end }
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    pub(super) fn path(&self) -> Option<&Path> {
        match &self.source.origin {
            Origin::Code => None,
            Origin::File(path) => Some(path),
            Origin::Unescaped(literal_span) => literal_span.path(),
        }
    }

    /// The 1-based line and column of the start of the span.
    pub(super) fn line_and_column(&self) -> (usize, usize) {
        if let Origin::Unescaped(literal_span) = &self.source.origin {
            return literal_span.line_and_column();
        }
        (
            self.source.text[..self.range.start].matches('\n').count() + 1,
            self.line_prefix().chars().count() + 1,
        )
    }

    /// The text between the start of the line and the start of the span.
    fn line_prefix(&self) -> &str {
        self.source.text[..self.range.start].rsplit('\n').next().unwrap_or_default()
    }

    /// Returns the line on which the span starts, truncated if it is long, and the byte range of the span in
    /// that excerpt.
    pub(super) fn build_excerpt(&self) -> (String, Range<usize>) {
        const MAX_SEGMENT_BYTES: usize = 64;
        let line = self.source.text[self.range.start..].lines().next().unwrap_or_default();
        let (highlighted, suffix) = line.split_at(self.range.len().min(line.len()));
        let truncate = |text: &str| match text.len() > MAX_SEGMENT_BYTES {
            true => format!("{}...", &text[..text.floor_char_boundary(MAX_SEGMENT_BYTES)]),
            false => text.to_owned(),
        };
        let prefix = match self.line_prefix() {
            long_prefix if long_prefix.len() > MAX_SEGMENT_BYTES => {
                format!(
                    "...{}",
                    &long_prefix[long_prefix.ceil_char_boundary(long_prefix.len() - MAX_SEGMENT_BYTES)..]
                )
            }
            short_prefix => short_prefix.to_owned(),
        };
        let suffix = if highlighted.len() > MAX_SEGMENT_BYTES { String::new() } else { truncate(suffix) };
        let highlighted = truncate(highlighted);
        (format!("{prefix}{highlighted}{suffix}"), prefix.len()..prefix.len() + highlighted.len())
    }
}

impl fmt::Debug for SourceSpan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&super::quote_text(self.text()))
    }
}
