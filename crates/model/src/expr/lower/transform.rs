//! Lowers a tabulated quantile transform, with one table for each distinct tuple of parameters.

use std::collections::BTreeMap;
use std::sync::Arc;

use baresim_core::Result;
use baresim_core::error::DiagnosticKind;

use super::{Lowering, Value};
use crate::expr::graph::{Graph, NodeId, Op};
use crate::expr::quantile_table::QuantileTable;

/// The limit on the table entries of one input: 160 MB, or about 16,000 continuous distributions.
const MAX_TABLE_ENTRY_COUNT: usize = 20_000_000;

impl Lowering {
    /// Maps each of `scores` through the table that `build_table` makes of its constant `parameters`.
    pub(super) fn lower_transform<const N: usize>(
        &mut self,
        scores: &Value,
        parameters: [&Value; N],
        build_table: fn([f64; N]) -> QuantileTable,
    ) -> Result<Value> {
        let len = scores.shape.entry_count();
        let mut columns = Vec::new();
        for parameter in parameters {
            let column = self.broadcast_to_shape(parameter, scores.shape);
            columns.push(self.require_constant(&column, "a parameter of a distribution")?);
        }
        let mut indices_by_parameters = BTreeMap::<[u64; N], Vec<u32>>::new();
        for index in 0..len {
            let key = std::array::from_fn(|column| columns[column][index].to_bits());
            indices_by_parameters.entry(key).or_default().push(index as u32);
        }
        let (group_count, mut groups, mut entry_count) = (indices_by_parameters.len(), Vec::new(), 0);
        for (key, indices) in indices_by_parameters {
            let table = build_table(key.map(f64::from_bits));
            entry_count += table.entry_count();
            // The tables are in ascending order of size, so this extrapolation refuses early.
            if entry_count + (group_count - groups.len() - 1) * table.entry_count() > MAX_TABLE_ENTRY_COUNT {
                return Err(DiagnosticKind::Limit.with_message(format!(
                    "the quantile tables of {group_count} distinct parameter values exceed the limit of 20,000,000 entries"
                )));
            }
            groups.push((Arc::new(table), indices));
        }
        let build = move |graph: &mut Graph, operands: &[NodeId]| {
            if let [(table, _)] = &groups[..] {
                return graph.add_node(Op::Transform(table.clone(), operands[0]), len);
            }
            let transform_group = |(table, indices): &(Arc<QuantileTable>, Vec<u32>)| {
                let scores = graph.add_gather(operands[0], indices.clone());
                graph.add_node(Op::Transform(table.clone(), scores), indices.len())
            };
            let parts = groups.iter().map(transform_group).collect();
            let grouped = graph.add_node(Op::Concat(parts), len);
            let mut positions = vec![0; len];
            for (position, &index) in (0..).zip(groups.iter().flat_map(|(_, indices)| indices)) {
                positions[index as usize] = position;
            }
            graph.add_gather(grouped, positions)
        };
        Ok(Value::new_numeric(self.lazy_graph.defer_node(len, &[scores.lazy_node], build), scores.shape))
    }
}
