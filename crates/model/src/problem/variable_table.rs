//! The variable table: the named parts of the flat vector that the solvers work on.

use std::ops::Range;

use super::Domain;
use crate::expr::{NodeId, Shape};

/// The values that the entries of a variable take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariableKind {
    Real,
    Integer,
    Binary,
    /// A random input. Its part of the flat vector holds independent standard normal scores.
    Random,
}

/// One entry of `[variables]` or `[random]`, or the lone vector `q`.
#[derive(Clone, Debug)]
pub struct NamedVariable {
    pub name: String,
    /// The index of its first entry in the flat vector. A matrix is stored row by row.
    pub offset: usize,
    pub shape: Shape,
    pub domain: Domain,
    pub kind: VariableKind,
    /// The node of its value. For a random input, this is the draw in the input's own units.
    pub node: NodeId,
}

impl NamedVariable {
    /// The indices of its entries in the flat vector.
    pub fn indices(&self) -> Range<usize> {
        self.offset..self.offset + self.shape.entry_count()
    }

    /// Whether its entries are restricted to integers.
    pub fn is_integer(&self) -> bool {
        matches!(self.kind, VariableKind::Integer | VariableKind::Binary)
    }

    /// The expression that selects its entry `index`, such as `w[3]`.
    pub fn format_entry(&self, index: usize) -> String {
        format!("{}{}", self.name, self.shape.format_subscript(index))
    }
}
