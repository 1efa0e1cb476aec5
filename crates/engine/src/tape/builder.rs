//! Collects a tape's instructions and constants.

use baresim_model::expr::Reduction;
use baresim_model::model::AffineView;
use baresim_shaders::Operation;
use baresim_shaders::kernels::TAPE_HEADER_WORDS;

use super::SAFE_RANGE;
use super::instruction::{Instruction, Opcode, Slice, Storage};

/// An encoded operand holds an address below this limit. A longer program is evaluated on the host.
pub(super) const MAX_WORD_COUNT: usize = 1 << 28;

/// The number of rows of one dense product instruction. A GPU thread keeps their sums in registers.
pub(super) const MAX_DENSE_ROW_COUNT: usize = 64;

/// A matrix is stored densely if at least this fraction of its padded entries is not 0. A sparse term costs
/// several times as much as a dense one.
const MIN_DENSITY: f64 = 0.125;

/// A tape before scheduling. The methods that add constants return `None` if one is outside `SAFE_RANGE`.
pub(super) struct TapeBuilder {
    /// The header, which is still empty, and the constant pool.
    pub(super) words: Vec<i32>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) register_lens: Vec<usize>,
}

impl TapeBuilder {
    pub(super) fn new() -> Self {
        let words = vec![0; TAPE_HEADER_WORDS as usize];
        Self { words, instructions: Vec::new(), register_lens: Vec::new() }
    }

    pub(super) fn create_register(&mut self, len: usize) -> Slice {
        self.register_lens.push(len);
        Slice { storage: Storage::Register(self.register_lens.len() - 1), offset: 0, len }
    }

    pub(super) fn push_constants(&mut self, values: impl IntoIterator<Item = f64>) -> Option<Slice> {
        let offset = self.words.len();
        for value in values {
            let word = encode_constant(value).filter(|_| self.words.len() < MAX_WORD_COUNT)?;
            self.words.push(word);
        }
        Some(Slice { storage: Storage::Tape, offset, len: self.words.len() - offset })
    }

    pub(super) fn push_scalar(&mut self, value: f64) -> Option<Slice> {
        self.push_constants([value])
    }

    /// Appends an instruction of `len` iterations, and returns `destination`.
    pub(super) fn emit_into(
        &mut self,
        opcode: Opcode,
        len: usize,
        destination: Slice,
        operands: &[Slice],
    ) -> Slice {
        if len > 0 {
            self.instructions.push(Instruction { opcode, len, destination, operands: operands.to_vec() });
        }
        destination
    }

    /// Appends an instruction that writes a new register of `len` entries, one in each iteration.
    pub(super) fn emit_instruction(&mut self, opcode: Opcode, len: usize, operands: &[Slice]) -> Slice {
        let destination = self.create_register(len);
        self.emit_into(opcode, len, destination, operands)
    }

    pub(super) fn emit_elementwise(&mut self, operation: Operation, operands: &[Slice]) -> Slice {
        let len = operands.iter().map(|operand| operand.len).find(|&len| len != 1).unwrap_or(1);
        self.emit_instruction(Opcode::Elementwise(operation), len, operands)
    }

    /// Reduces each of `segment_count` equal segments of `source`, which is not empty.
    pub(super) fn emit_reduction(
        &mut self,
        reduction: Reduction,
        segment_count: usize,
        source: Slice,
    ) -> Option<Slice> {
        if segment_count > 1 {
            let opcode = Opcode::ReduceSegments { reduction, segment_len: source.len / segment_count };
            return Some(self.emit_instruction(opcode, segment_count, &[source]));
        }
        let (identity, destination) =
            (self.push_scalar(reduction.operator_and_identity().1)?, self.create_register(1));
        Some(self.emit_into(Opcode::Reduce(reduction), source.len, destination, &[source, identity]))
    }

    /// Multiplies `source` by the linear parts of `rows`. Zero coefficients are multiplied too only if
    /// `allows_zeros`, because 0 times infinity is NaN.
    pub(super) fn emit_linear_map(
        &mut self,
        rows: &[AffineView],
        source: Slice,
        allows_zeros: bool,
    ) -> Option<Slice> {
        if let Some((entries, factors)) = match_diagonal(rows, source, allows_zeros) {
            if factors.iter().all(|&factor| factor == 1.0) {
                return Some(entries);
            }
            let factors = self.push_constants(factors)?;
            return Some(self.emit_elementwise(Operation::Multiply, &[entries, factors]));
        }
        let term_count: usize = rows.iter().map(|row| row.len()).sum();
        let padded_entry_count = rows.len().next_multiple_of(4) * source.len;
        if allows_zeros && term_count as f64 >= MIN_DENSITY * padded_entry_count as f64 {
            let first_quad = self.push_dense_matrix(rows, source.len)?;
            let destination = self.create_register(rows.len());
            self.instructions.extend(split_dense_product(first_quad, false, source, destination));
            return Some(destination);
        }
        let table_offset = self.push_sparse_matrix(rows)?;
        Some(self.emit_instruction(Opcode::SparseProduct { table_offset, term_count }, rows.len(), &[source]))
    }

    /// Returns the index of the matrix's first quad.
    fn push_dense_matrix(&mut self, rows: &[AffineView], column_count: usize) -> Option<usize> {
        let start = self.words.len().next_multiple_of(4);
        let end = Some(start + rows.len().next_multiple_of(4) * column_count)
            .filter(|&end| end <= MAX_WORD_COUNT)?;
        self.words.resize(end, 0);
        for (row_index, row) in rows.iter().enumerate() {
            for (column, coefficient) in row.terms() {
                self.words[start + get_dense_offset(row_index, column, column_count)] =
                    encode_constant(coefficient)?;
            }
        }
        Some(start / 4)
    }

    /// Returns the word offset of the matrix's row offsets.
    fn push_sparse_matrix(&mut self, rows: &[AffineView]) -> Option<usize> {
        let table_offset = self.words.len();
        self.words.resize(table_offset + rows.len() + 1, 0);
        self.words[table_offset] = self.words.len() as i32;
        for (row_index, row) in rows.iter().enumerate() {
            for (column, coefficient) in row.terms() {
                self.words.push(column as i32);
                self.push_scalar(coefficient)?;
            }
            self.words[table_offset + row_index + 1] = self.words.len() as i32;
        }
        Some(table_offset)
    }
}

fn encode_constant(value: f64) -> Option<i32> {
    let is_safe = !value.is_finite() || value == 0.0 || SAFE_RANGE.contains(&value.abs());
    is_safe.then(|| bytemuck::cast(value as f32))
}

/// The word offset of an entry in a dense matrix, which is stored in panels of four rows.
pub(crate) fn get_dense_offset(row: usize, column: usize, column_count: usize) -> usize {
    4 * (row / 4 * column_count + column) + row % 4
}

/// Returns the instructions that multiply `source` by the dense matrix at `first_quad`.
pub(super) fn split_dense_product(
    first_quad: usize,
    is_in_population: bool,
    source: Slice,
    destination: Slice,
) -> impl Iterator<Item = Instruction> {
    (0..destination.len).step_by(MAX_DENSE_ROW_COUNT).map(move |row| Instruction {
        opcode: Opcode::DenseProduct { first_quad: first_quad + row / 4 * source.len, is_in_population },
        len: source.len,
        destination: destination.subslice(row, MAX_DENSE_ROW_COUNT.min(destination.len - row)),
        operands: vec![source],
    })
}

/// If `rows` only scale consecutive entries of `source`, returns those entries and the factors.
pub(super) fn match_diagonal(
    rows: &[AffineView],
    source: Slice,
    allows_zeros: bool,
) -> Option<(Slice, Vec<f64>)> {
    let (row_index, (column, _)) =
        rows.iter().enumerate().find_map(|(index, row)| Some((index, row.terms().next()?)))?;
    let first_column = column.checked_sub(row_index).filter(|first| first + rows.len() <= source.len)?;
    let get_factor = |(expected_column, row): (usize, &AffineView)| match row.as_single_term() {
        Some((column, factor)) => (column == expected_column).then_some(factor),
        None => (allows_zeros && row.is_empty()).then_some(0.0),
    };
    Some((
        source.subslice(first_column, rows.len()),
        (first_column..).zip(rows).map(get_factor).collect::<Option<_>>()?,
    ))
}
