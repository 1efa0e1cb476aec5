//! Operand substitution in the expression graph.

use std::collections::HashMap;

use super::graph::{Graph, NodeId, Op};

impl Op {
    /// Returns the same operation with `map_operand` applied to each operand.
    pub fn map_operands(&self, map_operand: impl Fn(NodeId) -> NodeId) -> Self {
        let mut op = self.clone();
        let operands = match &mut op {
            Op::Variable | Op::Constant(_) => vec![],
            Op::Unary(_, a) | Op::Gather(a, _) | Op::Scatter(a, _) => vec![a],
            Op::Reduce(_, a) | Op::Scan(a) | Op::Transform(_, a) | Op::Call(_, a) => vec![a],
            Op::Binary(_, a, b) | Op::MatMul { left: a, right: b, .. } => vec![a, b],
            Op::Quantile { values, weights, .. } | Op::Cvar { values, weights, .. } => vec![values, weights],
            Op::BoundedLipschitz { signed_masses: excess, spacings: gaps } => vec![excess, gaps],
            Op::Select(a, b, c) => vec![a, b, c],
            Op::Concat(parts) => parts.iter_mut().collect(),
        };
        operands.into_iter().for_each(|operand| *operand = map_operand(*operand));
        op
    }
}

impl Graph {
    /// Returns a node that computes `root` with `replacement` substituted for the decision variable.
    pub fn substitute_variable(&mut self, root: NodeId, replacement: NodeId) -> NodeId {
        let mut copies = HashMap::new();
        for node in self.find_reachable_nodes(&[root]) {
            let copy = match self.op(node) {
                Op::Variable => replacement,
                op => self.add_node(op.map_operands(|operand| copies[&operand]), self.len(node)),
            };
            copies.insert(node, copy);
        }
        copies[&root]
    }
}
