//! Running error analysis (Higham, "Accuracy and Stability of Numerical Algorithms", section 3.3): how far
//! rounding can move the value of a node.

use super::graph::{Binary, Graph, NodeId, Op, Reduction, Unary};

impl Graph {
    /// Builds an estimate of the absolute error in each entry of `root`, if every constant, variable and
    /// result has the relative error `unit_roundoff`. A jump, as in `floor` or a comparison, adds no error.
    pub fn build_rounding_error(&mut self, root: NodeId, unit_roundoff: f64) -> NodeId {
        let nodes = self.find_reachable_nodes(&[root]);
        let (unit_roundoff, zero) = (self.add_scalar(unit_roundoff), self.add_scalar(0.0));
        let mut errors: Vec<NodeId> = Vec::with_capacity(nodes.len());
        for &node in &nodes {
            let error_of = |operand: NodeId| errors[nodes.partition_point(|&other| other < operand)];
            let propagated_error = self.build_propagated_error(node, unit_roundoff, error_of).unwrap_or(zero);
            let magnitude = self.add_unary(Unary::Abs, node);
            let own_error = self.add_binary(Binary::Multiply, magnitude, unit_roundoff);
            errors.push(self.add_binary(Binary::Add, own_error, propagated_error));
        }
        errors[errors.len() - 1]
    }

    /// Builds the error that `node` inherits from its operands. Returns `None` if it inherits none.
    fn build_propagated_error(
        &mut self,
        node: NodeId,
        unit_roundoff: NodeId,
        error_of: impl Fn(NodeId) -> NodeId,
    ) -> Option<NodeId> {
        let op = match self.op(node).clone() {
            Op::Unary(Unary::Floor, _) => return None,
            Op::Unary(Unary::Abs, a) => return Some(error_of(a)),
            Op::Unary(function, a) => {
                // A step away from 0 stays in the domain of a logarithm or a root, and is the larger one for
                // an even power.
                let zero = self.add_scalar(0.0);
                let [below, above] =
                    [Binary::Subtract, Binary::Add].map(|step| self.add_binary(step, a, error_of(a)));
                let is_negative = self.add_binary(Binary::Less, a, zero);
                let argument = self.add_node(Op::Select(is_negative, below, above), self.len(a));
                let perturbed = self.add_unary(function, argument);
                Op::Unary(Unary::Abs, self.add_binary(Binary::Subtract, perturbed, node))
            }
            Op::Binary(Binary::Add | Binary::Subtract, a, b) => {
                Op::Binary(Binary::Add, error_of(a), error_of(b))
            }
            Op::Binary(Binary::Maximum | Binary::Minimum, a, b) => {
                Op::Select(self.add_binary(Binary::Equal, node, a), error_of(a), error_of(b))
            }
            Op::Binary(Binary::Multiply, a, b) => {
                self.build_product_error(node, [a, b], error_of, |a, b| Op::Binary(Binary::Multiply, a, b))
            }
            Op::MatMul { left, right, inner_dimension } => {
                self.build_product_error(node, [left, right], error_of, |left, right| Op::MatMul {
                    left,
                    right,
                    inner_dimension,
                })
            }
            Op::Binary(Binary::Divide, a, b) => {
                Op::Binary(Binary::Divide, error_of(a), self.add_unary(Unary::Abs, b))
            }
            // The terms of p φ(q/p) have the magnitudes of q and p, and cancel where the two are equal.
            Op::Binary(Binary::DivergenceTerm(_), q, p) => {
                let [q, p] = [q, p].map(|operand| self.add_unary(Unary::Abs, operand));
                Op::Binary(Binary::Multiply, self.add_binary(Binary::Add, q, p), unit_roundoff)
            }
            Op::Select(mask, a, b) => Op::Select(mask, error_of(a), error_of(b)),
            Op::Reduce(Reduction::Maximum | Reduction::Minimum, a) if self.len(node) == 1 => {
                // Only the entries that their error can make the extremum contribute.
                let difference = self.add_binary(Binary::Subtract, a, node);
                let distance = self.add_unary(Unary::Abs, difference);
                let excess = self.add_binary(Binary::Subtract, error_of(a), distance);
                Op::Reduce(Reduction::Maximum, excess)
            }
            op @ (Op::Gather(..)
            | Op::Scatter(..)
            | Op::Concat(_)
            | Op::Scan(_)
            | Op::Reduce(Reduction::Sum, _)) => op.map_operands(error_of),
            _ => return None,
        };
        Some(self.add_node(op, self.len(node)))
    }

    /// Builds (|a| + error a) · error b + error a · |b|, where `multiply` is the product that `node` computes.
    fn build_product_error(
        &mut self,
        node: NodeId,
        [a, b]: [NodeId; 2],
        error_of: impl Fn(NodeId) -> NodeId,
        multiply: impl Fn(NodeId, NodeId) -> Op,
    ) -> Op {
        let [a_magnitude, b_magnitude] = [a, b].map(|factor| self.add_unary(Unary::Abs, factor));
        let a_bound = self.add_binary(Binary::Add, a_magnitude, error_of(a));
        let first_term = self.add_node(multiply(a_bound, error_of(b)), self.len(node));
        let second_term = self.add_node(multiply(error_of(a), b_magnitude), self.len(node));
        Op::Binary(Binary::Add, first_term, second_term)
    }
}
