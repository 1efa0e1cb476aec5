//! A precedence-climbing parser with Python's operator precedence.

use baresim_core::error::{DiagnosticKind, SourceSpan, quote_text};
use baresim_core::{Error, Result};

use super::lexer::{self, Token};
use super::{Instruction, MAX_NESTING_DEPTH, Opcode, Operator, Span, Subscript};

/// Operator precedence levels, in ascending order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Lowest,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Power,
}

impl Operator {
    fn precedence(self) -> Precedence {
        match self {
            Self::Or => Precedence::Or,
            Self::And => Precedence::And,
            Self::Compare(_) => Precedence::Comparison,
            Self::Add | Self::Subtract => Precedence::Sum,
            Self::Multiply | Self::Divide | Self::MatMul => Precedence::Product,
            Self::Power => Precedence::Power,
        }
    }
}

pub(super) fn parse_program(source_span: &SourceSpan) -> Result<Vec<Instruction>> {
    let text = source_span.text();
    let mut parser = Parser {
        source_span,
        text,
        token: Token::End,
        span: 0..0,
        consumed_end: 0,
        depth: 0,
        program: Vec::new(),
    };
    parser.advance();
    parser.parse_above_precedence(Precedence::Lowest)?;
    match parser.token {
        Token::End => Ok(parser.program),
        _ => Err(parser.build_unexpected_token_error("an operator")),
    }
}

struct Parser<'a> {
    source_span: &'a SourceSpan,
    text: &'a str,
    /// The lookahead token. `span` is its byte range.
    token: Token,
    span: Span,
    /// The end offset of the last consumed token.
    consumed_end: usize,
    /// The number of open brackets.
    depth: usize,
    program: Vec<Instruction>,
}

impl Parser<'_> {
    fn advance(&mut self) {
        self.consumed_end = self.span.end;
        let mut rest = self.text[self.consumed_end..].trim_start();
        while rest.starts_with('#') {
            rest = rest.split_once('\n').map_or("", |(_comment, after)| after.trim_start());
        }
        let start = self.text.len() - rest.len();
        self.token = lexer::lex_token(&mut rest);
        self.span = start..self.text.len() - rest.len();
    }

    fn consume_token(&mut self, token: Token) -> bool {
        let is_match = self.token == token;
        if is_match {
            self.advance();
        }
        is_match
    }

    fn emit_instruction(&mut self, opcode: Opcode, start: usize) {
        self.program.push(Instruction { opcode, span: start..self.consumed_end });
    }

    /// Returns the lookahead operator if its precedence exceeds `precedence_bound`.
    fn peek_operator_above(&self, precedence_bound: Precedence) -> Option<Operator> {
        match self.token {
            Token::Operator(operator) if operator.precedence() > precedence_bound => Some(operator),
            _ => None,
        }
    }

    /// Parses an expression whose operators all have a precedence above `precedence_bound`.
    fn parse_above_precedence(&mut self, precedence_bound: Precedence) -> Result<()> {
        let start = self.span.start;
        if self.token == Token::Not && precedence_bound <= Precedence::And {
            self.parse_negation()?;
        } else {
            self.parse_signed_power()?;
        }
        while let Some(precedence) = self.peek_operator_above(precedence_bound).map(Operator::precedence) {
            let mut operators = Vec::new();
            while let Some(operator) = self
                .peek_operator_above(precedence_bound)
                .filter(|next_operator| next_operator.precedence() == precedence)
            {
                operators.push(operator);
                self.advance();
                self.parse_above_precedence(precedence)?;
            }
            self.emit_instruction(Opcode::Chain(operators), start);
        }
        Ok(())
    }

    fn parse_negation(&mut self) -> Result<()> {
        let (start, mut negation_count) = (self.span.start, 0);
        while self.consume_token(Token::Not) {
            negation_count += 1;
            self.check_nesting(negation_count)?;
        }
        self.parse_above_precedence(Precedence::And)?;
        (0..negation_count).for_each(|_| self.emit_instruction(Opcode::Not, start));
        Ok(())
    }

    /// Parses signs and powers, which are right-associative: `-a ** -b ** c` is `-(a ** -(b ** c))`.
    fn parse_signed_power(&mut self) -> Result<()> {
        let mut pending_operators = Vec::new();
        loop {
            let start = self.span.start;
            if self.consume_token(Token::Operator(Operator::Subtract)) {
                pending_operators.push((Opcode::Negate, start));
            } else if !self.consume_token(Token::Operator(Operator::Add)) {
                self.parse_index_expression()?;
                if !self.consume_token(Token::Operator(Operator::Power)) {
                    break;
                }
                pending_operators.push((Opcode::Chain(vec![Operator::Power]), start));
            }
            self.check_nesting(pending_operators.len())?;
        }
        pending_operators.into_iter().rev().for_each(|(opcode, start)| self.emit_instruction(opcode, start));
        Ok(())
    }

    fn parse_index_expression(&mut self) -> Result<()> {
        let start = self.span.start;
        self.parse_atom()?;
        while self.token == Token::Punctuation('[') {
            let subscripts = self.parse_delimited_items(']', Self::parse_subscript)?;
            self.emit_instruction(Opcode::Index(subscripts), start);
        }
        Ok(())
    }

    fn parse_subscript(&mut self) -> Result<Subscript> {
        let has_start = self.token != Token::Punctuation(':');
        if has_start {
            self.parse_expression()?;
        }
        if !self.consume_token(Token::Punctuation(':')) {
            return Ok(Subscript::Single);
        }
        let has_end = !matches!(self.token, Token::Punctuation(',' | ']' | ':'));
        if has_end {
            self.parse_expression()?;
        }
        if self.token == Token::Punctuation(':') {
            let help = "a slice has no step: every second entry is `reshape(q, -1, 2)[:, 0]`";
            return Err(self.build_unexpected_token_error("`]`").with_help(help));
        }
        Ok(Subscript::Slice { has_start, has_end })
    }

    fn parse_expression(&mut self) -> Result<()> {
        self.parse_above_precedence(Precedence::Lowest)
    }

    fn parse_atom(&mut self) -> Result<()> {
        let first_span = self.span.clone();
        let opcode = match self.token {
            Token::Punctuation('(') => return self.parse_parenthesized(),
            Token::Punctuation('[') => {
                Opcode::List(self.parse_delimited_items(']', Self::parse_expression)?.len())
            }
            Token::Number(value) => self.consume_leaf(Opcode::Number(value)),
            Token::Label => self.consume_leaf(Opcode::Label),
            Token::Name => match self.consume_leaf(Opcode::Name) {
                _ if self.token == Token::Punctuation('(') => Opcode::Call {
                    name: first_span.clone(),
                    argument_count: self.parse_delimited_items(')', Self::parse_expression)?.len(),
                },
                name => name,
            },
            _ => return Err(self.build_unexpected_token_error("a value")),
        };
        self.emit_instruction(opcode, first_span.start);
        Ok(())
    }

    fn consume_leaf(&mut self, opcode: Opcode) -> Opcode {
        self.advance();
        opcode
    }

    fn parse_parenthesized(&mut self) -> Result<()> {
        let opening = self.open_bracket()?;
        self.parse_expression()?;
        self.close_bracket(opening, ')')
    }

    /// Parses comma-separated items between brackets. A trailing comma is allowed.
    fn parse_delimited_items<T>(
        &mut self,
        closing: char,
        parse_item: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let opening = self.open_bracket()?;
        let mut items = Vec::new();
        while self.token != Token::Punctuation(closing) && self.token != Token::End {
            items.push(parse_item(self)?);
            if !self.consume_token(Token::Punctuation(',')) {
                break;
            }
        }
        self.close_bracket(opening, closing)?;
        Ok(items)
    }

    fn open_bracket(&mut self) -> Result<Span> {
        let opening = self.span.clone();
        self.depth += 1;
        self.check_nesting(0)?;
        self.advance();
        Ok(opening)
    }

    fn close_bracket(&mut self, opening: Span, closing: char) -> Result<()> {
        self.depth -= 1;
        if self.consume_token(Token::Punctuation(closing)) {
            Ok(())
        } else if self.token == Token::End {
            let message = format!("this `{}` is never closed by a `{closing}`", &self.text[opening.clone()]);
            Err(DiagnosticKind::Syntax.with_message(message).with_span(&self.source_span.slice(opening)))
        } else {
            Err(self.build_unexpected_token_error(&format!("an operator or `{closing}`")))
        }
    }

    /// Returns an error if the bracket depth or `operator_count`, the number of consecutive signs, powers or
    /// `not`s, exceeds `MAX_NESTING_DEPTH`.
    fn check_nesting(&self, operator_count: usize) -> Result<()> {
        if self.depth.max(operator_count) <= MAX_NESTING_DEPTH {
            return Ok(());
        }
        let message = format!("the expression is nested more deeply than the limit of {MAX_NESTING_DEPTH}");
        Err(DiagnosticKind::Limit.with_message(message).with_span(&self.source_span.slice(self.span.clone())))
    }

    fn build_unexpected_token_error(&self, expected: &str) -> Error {
        let actual = match self.token {
            Token::End => "the end of the expression".to_owned(),
            _ => quote_text(&self.text[self.span.clone()]),
        };
        let error = DiagnosticKind::Syntax.with_message(format!("expected {expected}, found {actual}"));
        let is_operand = matches!(self.token, Token::Name | Token::Number(_) | Token::Punctuation('('));
        let help = lexer::find_syntax_hint(&self.text[self.span.start..])
            .or(is_operand.then_some("a product needs `*`, as in `2 * x`"));
        help.into_iter().fold(error, Error::with_help).with_span(&self.source_span.slice(self.span.clone()))
    }
}
