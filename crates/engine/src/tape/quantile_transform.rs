//! Lowers the quantile transform of a named random input to table lookups.

use baresim_model::expr::QuantileTable;
use baresim_shaders::Operation;

use super::SAFE_RANGE;
use super::builder::TapeBuilder;
use super::instruction::Slice;

/// A word offset is an f32 operand of a lookup, so it must be exactly representable.
const MAX_TABLE_END: usize = 1 << 24;

/// A bound on the rounding error of a normal score. One this close to a threshold is reevaluated in f64.
const SCORE_MARGIN: f64 = 2e-6;

impl TapeBuilder {
    pub(super) fn emit_quantile_transform(&mut self, table: &QuantileTable, scores: Slice) -> Option<Slice> {
        match table {
            QuantileTable::Continuous { cells, .. } => self.emit_interpolation(cells, scores),
            QuantileTable::Discrete { min_count, thresholds } => {
                let (rank, min_count) =
                    (self.emit_binary_search(thresholds, scores)?, self.push_scalar(*min_count)?);
                Some(self.emit_elementwise(Operation::Add, &[rank, min_count]))
            }
        }
    }

    /// Evaluates the polynomial of each score's cell by Horner's method. The cells are centered on 0.
    fn emit_interpolation(&mut self, cells: &[[f64; 6]], scores: Slice) -> Option<Slice> {
        let constants =
            self.push_constants([QuantileTable::CELLS_PER_UNIT, 0.0, (cells.len() / 2) as f64])?;
        let [density, zero, middle_index] = [0, 1, 2].map(|index| constants.subslice(index, 1));
        let position = self.emit_elementwise(Operation::Multiply, &[scores, density]);
        let cell = self.emit_elementwise(Operation::Floor, &[position, zero]);
        let offset = self.emit_elementwise(Operation::Subtract, &[position, cell]);
        let index = self.emit_elementwise(Operation::Add, &[cell, middle_index]);
        let mut sum = None;
        for degree in (0..6).rev() {
            let flush_to_zero = |x: f64| if x.abs() < *SAFE_RANGE.start() { 0.0 } else { x };
            let table = self.push_constants(cells.iter().map(|cell| flush_to_zero(cell[degree])))?;
            let coefficient = self.emit_lookup(table, index)?;
            sum = Some(sum.map_or(coefficient, |sum| {
                self.emit_elementwise(Operation::MultiplyAdd, &[sum, offset, coefficient])
            }));
        }
        sum
    }

    /// Counts the ascending `thresholds` below each score, by a branchless binary search.
    fn emit_binary_search(&mut self, thresholds: &[f64], scores: Slice) -> Option<Slice> {
        let padded_len = (thresholds.len() + 1).next_power_of_two();
        let padding = std::iter::repeat(*SAFE_RANGE.end());
        let table = self.push_constants(thresholds.iter().copied().chain(padding).take(padded_len))?;
        let (zero, margin) = (self.push_scalar(0.0)?, self.push_scalar(SCORE_MARGIN)?);
        let mut rank = self.emit_elementwise(Operation::Multiply, &[scores, zero]);
        for step in (0..padded_len.ilog2()).rev().map(|depth| 1 << depth) {
            let threshold = self.emit_lookup(table.subslice(step - 1, padded_len - (step - 1)), rank)?;
            let is_below = self.emit_elementwise(Operation::Less, &[threshold, scores, zero, margin]);
            let step = self.push_scalar(step as f64)?;
            rank = self.emit_elementwise(Operation::MultiplyAdd, &[is_below, step, rank]);
        }
        Some(rank)
    }

    fn emit_lookup(&mut self, table: Slice, index: Slice) -> Option<Slice> {
        let table_offset =
            self.push_scalar(table.offset as f64).filter(|_| table.offset + table.len < MAX_TABLE_END)?;
        let max_index = self.push_scalar((table.len - 1) as f64)?;
        Some(self.emit_elementwise(Operation::Lookup, &[index, table_offset, max_index]))
    }
}
