//! Rewrites each f32 sum, difference, product and `fma` as a call of a correctly rounded function.
//!
//! Drivers contract and reassociate arithmetic, which changes the rounding. The functions in
//! `wgsl/gpu/*_arithmetic.wgsl` are optimization barriers against both.

use std::ops::Range;

use naga::valid::ModuleInfo;
use naga::{BinaryOperator, Expression, MathFunction, Module, ScalarKind};

use super::{ShaderError, fail_at};

/// Returns `source`, the start of the text of `module`, with the calls inserted.
pub(super) fn insert_barriers(
    source: &str,
    module: &Module,
    info: &ModuleInfo,
) -> Result<String, ShaderError> {
    // Each edit is its range, a key that puts the outer of two calls first, and its text.
    let mut edits: Vec<(Range<usize>, usize, &str)> = Vec::new();
    for (function_handle, function) in module.functions.iter() {
        for (handle, expression) in function.expressions.iter() {
            let span = function.expressions.get_span(handle);
            let Range { start, end } = span.to_range().unwrap_or_default();
            let scalar_kind = info[function_handle][handle].ty.inner_with(&module.types).scalar_kind();
            if end > source.len() || scalar_kind != Some(ScalarKind::Float) {
                continue;
            }
            let (symbol, call) = match expression {
                Expression::Binary { op: BinaryOperator::Add, .. } => (b'+', "add_exact("),
                Expression::Binary { op: BinaryOperator::Subtract, .. } => (b'-', "subtract_exact("),
                Expression::Binary { op: BinaryOperator::Multiply, .. } => (b'*', "multiply_exact("),
                Expression::Math { fun: MathFunction::Fma, .. } => {
                    let name_end = start + "fma".len();
                    edits.push((name_end..name_end, 0, "_exact"));
                    continue;
                }
                _ => continue,
            };
            let Some(operator_offset) = find_root_operator(&source[start..end], symbol) else {
                return fail_at(span, "write x = x + y for an f32, with spaces around the operator");
            };
            let left_len = source[start..][..operator_offset].trim_end().len();
            edits.extend([
                (start..start, usize::MAX - end, call),
                (start + left_len..start + operator_offset + 1, usize::MAX, ","),
                (end..end, 0, ")"),
            ]);
        }
    }
    edits.sort_by_key(|(range, order, _)| (range.start, *order));
    let (mut output, mut copied_len) = (String::new(), 0);
    for (range, _, text) in edits {
        output.extend([&source[copied_len..range.start], text]);
        copied_len = range.end;
    }
    Ok(output + &source[copied_len..])
}

/// Returns the offset of the last binary `symbol` outside parentheses, which is the root of a left-associative
/// `expression`. A binary operator is followed by a space, unlike a sign.
fn find_root_operator(expression: &str, symbol: u8) -> Option<usize> {
    let mut depth = 0;
    expression.as_bytes().windows(2).enumerate().fold(None, |root_offset, (offset, pair)| {
        depth += i32::from(pair[0] == b'(') - i32::from(pair[0] == b')');
        if depth == 0 && pair == [symbol, b' '] { Some(offset) } else { root_offset }
    })
}
