//! The matrix of each linear primitive.

use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction};
use baresim_model::model::{AffineArena, AffineExpr, AffineView};

/// The matrix of a prefix sum is triangular, with a quadratic term count, so only short scans are converted.
const MAX_LINEARIZED_SCAN_LEN: usize = 16;

/// A primitive as linear expressions in the concatenated entries of `operands`.
pub(super) struct LinearMap {
    pub(super) operands: Vec<NodeId>,
    arena: AffineArena,
    rows: Vec<AffineExpr>,
}

impl LinearMap {
    /// Returns the map of `op`, which has `len` entries, if it is linear in its nonconstant operands.
    pub(super) fn from_op(graph: &Graph, op: &Op, len: usize) -> Option<Self> {
        // An operand of length 1 is broadcast.
        let broadcast_index = |node, index: usize| index.min(graph.len(node) - 1);
        let sum_terms = |segment: std::ops::Range<usize>| segment.map(|index| (index, 1.0));
        Some(match *op {
            Op::Binary(function @ (Binary::Add | Binary::Subtract), a, b) => {
                let sign = if function == Binary::Add { 1.0 } else { -1.0 };
                let build_row_terms =
                    |i| [(broadcast_index(a, i), 1.0), (graph.len(a) + broadcast_index(b, i), sign)];
                Self::from_rows(vec![a, b], (0..len).map(build_row_terms))
            }
            Op::Binary(Binary::Multiply, a, b) => {
                let (constant, operand) = if graph.constant_values(a).is_some() { (a, b) } else { (b, a) };
                let factors = graph.constant_values(constant)?;
                let build_row_terms =
                    |i| [(broadcast_index(operand, i), factors[broadcast_index(constant, i)])];
                Self::from_rows(vec![operand], (0..len).map(build_row_terms))
            }
            Op::Gather(a, ref indices) => {
                Self::from_rows(vec![a], indices.iter().map(|&index| [(index as usize, 1.0)]))
            }
            Op::Scatter(a, ref indices) => {
                let mut rows = vec![Vec::new(); len];
                indices
                    .iter()
                    .enumerate()
                    .for_each(|(i, &row)| rows[row as usize].push((broadcast_index(a, i), 1.0)));
                Self::from_rows(vec![a], rows)
            }
            Op::Concat(ref operands) => Self::from_rows(operands.clone(), (0..len).map(|i| [(i, 1.0)])),
            Op::Reduce(Reduction::Sum, a) => {
                let segment_len = graph.len(a) / len.max(1);
                Self::from_rows(vec![a], (0..len).map(|i| sum_terms(i * segment_len..(i + 1) * segment_len)))
            }
            Op::Scan(a) if len <= MAX_LINEARIZED_SCAN_LEN => {
                Self::from_rows(vec![a], (0..len).map(|i| sum_terms(0..i + 1)))
            }
            Op::MatMul { left, right, inner_dimension } => {
                let column_count = graph.len(right).checked_div(inner_dimension)?;
                let is_left_constant = graph.constant_values(left).is_some();
                let (matrix, operand) = if is_left_constant { (left, right) } else { (right, left) };
                let matrix = graph.constant_values(matrix)?;
                let build_row_terms = |i: usize| {
                    (0..inner_dimension).map(move |k| {
                        let (left_index, right_index) =
                            (i / column_count * inner_dimension + k, k * column_count + i % column_count);
                        if is_left_constant {
                            (right_index, matrix[left_index])
                        } else {
                            (left_index, matrix[right_index])
                        }
                    })
                };
                Self::from_rows(vec![operand], (0..len).map(build_row_terms))
            }
            _ => return None,
        })
    }

    fn from_rows<T: IntoIterator<Item = (usize, f64)>>(
        operands: Vec<NodeId>,
        rows: impl IntoIterator<Item = T>,
    ) -> Self {
        let mut arena = AffineArena::default();
        let create_row = |terms: T| {
            let terms =
                terms.into_iter().map(|(index, coefficient)| (AffineExpr::from_variable(index), coefficient));
            arena.create_weighted_sum(terms, 0.0)
        };
        let rows = rows.into_iter().map(create_row).collect();
        Self { operands, arena, rows }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = AffineView<'_>> {
        self.rows.iter().map(|&row| self.arena.view(row))
    }
}
