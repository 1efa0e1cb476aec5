//! The lexer, and hints for syntax that belongs to other languages.

use winnow::Parser;
use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, opt};
use winnow::error::EmptyError;
use winnow::token::{any, one_of, take_till, take_while};

use super::{Comparison, Operator};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Number(f64),
    Label,
    Name,
    Operator(Operator),
    Not,
    /// A bracket, a comma, a colon, or a character that the language does not use.
    Punctuation(char),
    End,
}

type LexResult<T> = Result<T, EmptyError>;

/// Consumes the token at the start of `text`, without skipping whitespace.
pub(super) fn lex_token(text: &mut &str) -> Token {
    let punctuation = any.map(Token::Punctuation);
    alt((
        lex_number,
        lex_identifier,
        build_label_lexer('"'),
        build_label_lexer('\''),
        lex_operator,
        punctuation,
    ))
    .parse_next(text)
    .unwrap_or(Token::End)
}

fn lex_number(text: &mut &str) -> LexResult<Token> {
    let digits = || (digit1, take_while(0.., ('0'..='9', '_')));
    let mantissa = alt(((digits(), opt(('.', digit0))).void(), ('.', digit1).void()));
    let exponent = opt((one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1));
    let parse_literal = |literal: &str| literal.replace('_', "").parse().ok().map(Token::Number);
    (mantissa, exponent).take().verify_map(parse_literal).parse_next(text)
}

fn lex_identifier(text: &mut &str) -> LexResult<Token> {
    let first = one_of(|character: char| character.is_alphabetic() || character == '_');
    let rest = take_while(0.., |character: char| character.is_alphanumeric() || character == '_');
    Ok(match (first, rest).take().parse_next(text)? {
        "and" => Token::Operator(Operator::And),
        "or" => Token::Operator(Operator::Or),
        "not" => Token::Not,
        _ => Token::Name,
    })
}

fn build_label_lexer<'a>(quote: char) -> impl Parser<&'a str, Token, EmptyError> {
    (quote, take_till(0.., quote), quote).value(Token::Label)
}

fn lex_operator(text: &mut &str) -> LexResult<Token> {
    let comparison = alt((
        "<=".value(Comparison::LessEqual),
        ">=".value(Comparison::GreaterEqual),
        "==".value(Comparison::Equal),
        "!=".value(Comparison::NotEqual),
        '<'.value(Comparison::Less),
        '>'.value(Comparison::Greater),
    ));
    let operator = alt((
        comparison.map(Operator::Compare),
        alt(("**", "^")).value(Operator::Power),
        '+'.value(Operator::Add),
        '-'.value(Operator::Subtract),
        '*'.value(Operator::Multiply),
        '/'.value(Operator::Divide),
        '@'.value(Operator::MatMul),
    ));
    operator.map(Token::Operator).parse_next(text)
}

/// Returns a hint for `text`, which starts with an unexpected token.
pub(super) fn find_syntax_hint(text: &str) -> Option<&'static str> {
    const HINTS: &[(&[&str], &str)] = &[
        (&["=>", "≥"], "write `>=`"),
        (&["=<", "≤"], "write `<=`"),
        (&["= "], "to compare, write `==`"),
        (&["=="], "a comparison needs a value on each side"),
        (&["="], "to compare, write `==`; arguments have no names, as in `sum(A, 0)`"),
        (&["&", "AND "], "write `and`"),
        (&["|", "OR "], "write `or`, or `abs(x)` for an absolute value"),
        (&["!=", "≠"], "`!=` compares two constants"),
        (&["!", "~"], "write `not`"),
        (&["%*%"], "the matrix product is `@`"),
        (&["%"], "write a percentage as a fraction; a remainder is `a - b * floor(a / b)`"),
        (&["−", "–"], "this is not the minus sign `-`"),
        (&["×", "·"], "write `*`"),
        (&["\"", "'"], "a label needs a quote at each end; a transpose is `transpose(A)`"),
        (&["."], "there are no methods: write `sum(q)` or `transpose(A)`"),
        (&[",", ";"], "decimals take a point, and conditions are joined by `and`"),
        (&["if "], "write `where(condition, a, b)`"),
        (&["for "], "there are no loops: operators work entry by entry"),
    ];
    let matches_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    HINTS.iter().find(|(prefixes, _)| matches_prefix(prefixes)).map(|&(_, hint)| hint)
}
