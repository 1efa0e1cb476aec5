//! The intermediate representation of a tape: vector instructions on virtual registers.

use baresim_model::expr::Reduction;
use baresim_shaders::Operation;

/// The array that a [`Slice`] is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    /// The virtual register with this index.
    Register(usize),
    /// The tape's words.
    Tape,
}

/// Consecutive values. As an operand, a slice of length 1 is broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub(crate) storage: Storage,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Slice {
    pub(crate) fn subslice(self, offset: usize, len: usize) -> Self {
        Self { offset: self.offset + offset, len, ..self }
    }

    pub(crate) fn register(self) -> Option<usize> {
        match self.storage {
            Storage::Register(register) => Some(register),
            Storage::Tape => None,
        }
    }
}

/// What an instruction computes. `shaders/wgsl/interpreter.wgsl` defines each, and its data layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Opcode {
    Sample,
    Elementwise(Operation),
    Deviate {
        first_quad: usize,
    },
    AddCenter {
        first_quad: usize,
    },
    /// The second operand is the identity.
    Reduce(Reduction),
    ReduceSegments {
        reduction: Reduction,
        segment_len: usize,
    },
    /// The second operand is the interpreter's carry register.
    Scan,
    SparseProduct {
        table_offset: usize,
        term_count: usize,
    },
    DenseProduct {
        first_quad: usize,
        is_in_population: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub(crate) opcode: Opcode,
    /// The iteration count: the length of the first operand for a reduction or a dense product, and otherwise
    /// of the destination.
    pub(crate) len: usize,
    pub(crate) destination: Slice,
    pub(crate) operands: Vec<Slice>,
}

impl Instruction {
    /// Whether iteration i reads only entry i of each vector operand.
    pub(crate) fn reads_elementwise(&self) -> bool {
        !matches!(self.opcode, Opcode::ReduceSegments { .. } | Opcode::SparseProduct { .. })
    }

    /// The number of results that are accumulated over all iterations. If it is 0, iteration i writes entry i.
    pub(crate) fn accumulator_count(&self) -> usize {
        match self.opcode {
            Opcode::Reduce(_) | Opcode::DenseProduct { .. } => self.destination.len,
            _ => 0,
        }
    }

    /// The total iteration count of the loops inside the instruction.
    pub(crate) fn inner_iteration_count(&self) -> usize {
        match self.opcode {
            Opcode::ReduceSegments { segment_len, .. } => self.len * segment_len,
            Opcode::SparseProduct { term_count, .. } => self.len + term_count,
            _ => 0,
        }
    }
}
