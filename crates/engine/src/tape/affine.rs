//! The nodes that are affine in the point. They stay symbolic until an instruction needs them.

use std::collections::HashMap;

use baresim_model::expr::{Graph, NodeId, Op};
use baresim_model::model::{AffineArena, AffineExpr, AffineView};

use super::linear_map::LinearMap;

/// The total number of terms that composition may write. It bounds the compile time.
const MAX_SYMBOLIC_TERM_COUNT: usize = 1 << 23;

/// A composition may cost this many more terms than applying the two maps separately.
const MAX_FILL_IN_TERMS: usize = 256;

#[derive(Default)]
pub(super) struct AffineNodes {
    pub(super) arena: AffineArena,
    pub(super) rows_by_node: HashMap<NodeId, Vec<AffineExpr>>,
    written_term_count: usize,
}

impl AffineNodes {
    /// Returns the entries of `op` as affine expressions in the point, unless it is not affine or the
    /// composition costs more than applying `op` separately.
    pub(super) fn compose_op(&mut self, graph: &Graph, op: &Op, len: usize) -> Option<Vec<AffineExpr>> {
        if *op == Op::Variable {
            return Some((0..len).map(AffineExpr::from_variable).collect());
        }
        let is_affine =
            |node: &NodeId| self.rows_by_node.contains_key(node) || graph.constant_values(*node).is_some();
        let map =
            op.operands().iter().all(is_affine).then(|| LinearMap::from_op(graph, op, len)).flatten()?;
        let mut inner_rows = Vec::new();
        for node in &map.operands {
            match graph.constant_values(*node) {
                Some(values) => {
                    inner_rows.extend(values.iter().map(|&value| self.arena.create_constant(value)))
                }
                None => inner_rows.extend(&self.rows_by_node[node]),
            }
        }
        let count_terms = |row: AffineExpr| self.arena.view(row).len();
        let separate_cost = map.rows().map(|row| 1 + row.len()).sum::<usize>()
            + inner_rows.iter().map(|&row| 1 + count_terms(row)).sum::<usize>();
        let composed_cost: usize =
            map.rows().flat_map(AffineView::terms).map(|(index, _)| count_terms(inner_rows[index])).sum();
        if composed_cost > separate_cost + MAX_FILL_IN_TERMS
            || self.written_term_count + separate_cost > MAX_SYMBOLIC_TERM_COUNT
        {
            return None;
        }
        self.written_term_count += separate_cost;
        let rows: Vec<AffineExpr> = map
            .rows()
            .map(|row| self.arena.substitute_variables(row, |index, _| inner_rows[index]))
            .collect();
        let is_finite =
            |row: AffineView| row.constant.is_finite() && row.terms().all(|term| term.1.is_finite());
        rows.iter().all(|&row| is_finite(self.arena.view(row))).then_some(rows)
    }
}
