//! Parses text into a program in postfix order.
//!
//! A flat program is lowered, searched and dropped iteratively. Only the parser recurses, and only into
//! brackets, whose depth is at most [`MAX_NESTING_DEPTH`].

mod lexer;
mod parser;

use std::ops::Range;

use baresim_core::Result;
use baresim_core::error::SourceSpan;

/// The maximum nesting depth of an expression, and the maximum length of a chain of definitions.
pub const MAX_NESTING_DEPTH: usize = 256;

/// Whether `text` is a valid identifier in an expression.
pub fn is_identifier(mut text: &str) -> bool {
    lexer::lex_token(&mut text) == lexer::Token::Name && text.is_empty()
}

/// A range of bytes in an expression's text.
pub(super) type Span = Range<usize>;

/// A binary operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Compare(Comparison),
    Add,
    Subtract,
    Multiply,
    Divide,
    MatMul,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
}

/// The subscript of one axis in an index expression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subscript {
    /// An index or a mask.
    Single,
    Slice {
        has_start: bool,
        has_end: bool,
    },
}

impl Subscript {
    pub(super) fn operand_count(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Slice { has_start, has_end } => usize::from(has_start) + usize::from(has_end),
        }
    }
}

/// A stack machine operation: pops its operands and pushes one value.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Opcode {
    Number(f64),
    /// A string literal. The span of the instruction covers its text, including the quotes.
    Label,
    /// An identifier. The span of the instruction covers its text.
    Name,
    Negate,
    Not,
    /// A sequence of infix operators of equal precedence.
    Chain(Vec<Operator>),
    List(usize),
    /// The first operand is the indexed value.
    Index(Vec<Subscript>),
    Call {
        name: Span,
        argument_count: usize,
    },
}

impl Opcode {
    pub(super) fn operand_count(&self) -> usize {
        match self {
            Self::Number(_) | Self::Label | Self::Name => 0,
            Self::Negate | Self::Not => 1,
            Self::Chain(operators) => operators.len() + 1,
            Self::List(count) | Self::Call { argument_count: count, .. } => *count,
            Self::Index(subscripts) => 1 + subscripts.iter().map(|axis| axis.operand_count()).sum::<usize>(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub(super) opcode: Opcode,
    /// The span of the subexpression that the instruction evaluates, including its operands.
    pub(super) span: Span,
}

/// A parsed expression.
#[derive(Clone, Debug)]
pub struct Expression {
    pub(crate) source_span: SourceSpan,
    pub(super) program: Vec<Instruction>,
}

impl Expression {
    pub(crate) fn parse(source_span: SourceSpan) -> Result<Self> {
        Ok(Self { program: parser::parse_program(&source_span)?, source_span })
    }

    pub(super) fn get_text(&self, span: &Span) -> &str {
        &self.source_span.text()[span.clone()]
    }

    /// Returns each identifier reference, excluding function names, with its byte range in the text.
    pub(crate) fn list_name_references(&self) -> impl Iterator<Item = (&str, Range<usize>)> {
        let references = self.program.iter().filter(|instruction| instruction.opcode == Opcode::Name);
        references.map(|instruction| (self.get_text(&instruction.span), instruction.span.clone()))
    }
}
