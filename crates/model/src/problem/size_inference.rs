//! Infers the dimension K of `q` when the problem does not specify `size`.
//!
//! A first pass, with `q` of unknown length, records the lengths of the constants that are combined with `q`.
//! K is the one among them for which every expression passes shape checking.

use std::mem;

use baresim_core::error::{DiagnosticKind, quote_text};
use baresim_core::{Error, Result};

use super::compile::{Compiler, LoweredClauses};
use crate::expr::validate_variable_count;

/// Each trial lowers the whole problem, so only this many of the largest candidate lengths are tried.
const MAX_TRIAL_COUNT: usize = 64;

const SIZE_HELP: &str = "give it as `size`, which in a file goes above `[data]` and `[let]`";

/// Lowers the problem at the dimension that passes shape checking. `start_length` breaks a tie.
pub(super) fn infer_size(compiler: &mut Compiler<'_>, start_length: Option<usize>) -> Result<LoweredClauses> {
    compiler.lower_clauses(None)?;
    let length_spans = mem::take(&mut compiler.lowering.candidate_lengths);
    let mut lengths =
        Vec::from_iter(length_spans.keys().copied().rev().take(MAX_TRIAL_COUNT).chain(start_length));
    lengths.sort_unstable();
    lengths.dedup();
    // A `q` of length 1 broadcasts against any shape, so that length is tried only if there is no larger
    // candidate.
    let min_length = if lengths.last() == Some(&1) { 1 } else { 2 };
    lengths.retain(|&len| len >= min_length);

    let (mut valid_lengths, mut last_clauses, mut failures) = (Vec::new(), None, Vec::new());
    for len in lengths {
        let source = length_spans.get(&len);
        let trial =
            validate_variable_count(len).map_err(|error| source.into_iter().fold(error, Error::with_span));
        match trial.and_then(|len| compiler.lower_clauses(Some(len))) {
            Ok(clauses) => {
                valid_lengths.push(len);
                last_clauses = Some(clauses);
            }
            Err(error) => {
                last_clauses = None;
                failures.push((compiler.lowering.lowered_instruction_count, len, error));
            }
        }
    }
    let size = match (&valid_lengths[..], start_length) {
        (&[unique_length], _) => unique_length,
        (_, Some(len)) if valid_lengths.contains(&len) => len,
        ([], _) => {
            // A wrong length fails early with a shape mismatch; any other error is independent of the length.
            let is_mismatch = |error: &Error| error.kind() == Some(DiagnosticKind::Shape);
            let most_likely_failure =
                failures.into_iter().max_by_key(|(progress, _, error)| (!is_mismatch(error), *progress));
            return Err(match most_likely_failure {
                Some((_, len, error)) if is_mismatch(&error) => {
                    let source =
                        length_spans.get(&len).map_or("`start`".to_owned(), |span| quote_text(span.text()));
                    error.with_help(format!(
                        "`q` has length {len}, from {source}; if that is wrong, give `size`"
                    ))
                }
                Some((.., error)) => compiler.with_objective_span(error),
                None => compiler.with_objective_span(build_unknown_size_error(
                    "nothing settles the length of `q`".to_owned(),
                )),
            });
        }
        (ambiguous_lengths, _) => {
            return Err(compiler.with_objective_span(build_unknown_size_error(format!(
                "the length of `q` could be any of {ambiguous_lengths:?}"
            ))));
        }
    };
    match last_clauses {
        Some(clauses) if valid_lengths.last() == Some(&size) => Ok(clauses),
        _ => compiler.lower_clauses(Some(size)),
    }
}

fn build_unknown_size_error(message: String) -> Error {
    DiagnosticKind::Missing.with_message(message).with_help(SIZE_HELP)
}
