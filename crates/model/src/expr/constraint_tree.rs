//! A predicate read as a tree of `And`, `Or` and `Compare`, and the one pass that turns it into a violation.

use super::graph::{Binary, Graph, NodeId, Op, Reduction, Unary};

/// The violation of an undefined comparison or of a false constant. It is finite in f32.
const MAX_VIOLATION: f64 = 1e15;

/// The relation between the sides of a [`Comparison`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Less,
    LessEqual,
    Equal,
    NotEqual,
}

/// One elementwise comparison. `>` and `>=` are stored with their sides exchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison {
    pub left: NodeId,
    pub right: NodeId,
    pub relation: Relation,
}

impl Comparison {
    /// Returns `None` unless `node` is a comparison.
    pub fn from_node(graph: &Graph, node: NodeId) -> Option<Self> {
        let Op::Binary(function, left, right) = *graph.op(node) else { return None };
        let relation = match function {
            Binary::Less => Relation::Less,
            Binary::LessEqual => Relation::LessEqual,
            Binary::Equal => Relation::Equal,
            Binary::NotEqual => Relation::NotEqual,
            _ => return None,
        };
        Some(Self { left, right, relation })
    }

    pub fn is_equality(self) -> bool {
        self.relation == Relation::Equal
    }

    /// Builds the violation in the units of the sides: negative where the comparison has slack, positive where
    /// it is false, and NaN where it is undefined.
    pub fn build_violation(self, graph: &mut Graph) -> NodeId {
        let difference = graph.add_binary(Binary::Subtract, self.left, self.right);
        self.convert_difference(graph, difference)
    }

    /// Builds the violation from `difference`, a positive multiple of `left` − `right`.
    pub fn convert_difference(self, graph: &mut Graph, difference: NodeId) -> NodeId {
        match self.relation {
            Relation::Less | Relation::LessEqual => difference,
            Relation::Equal => graph.add_unary(Unary::Abs, difference),
            Relation::NotEqual => {
                let (zero, distance) = (graph.add_scalar(0.0), graph.add_unary(Unary::Abs, difference));
                graph.add_binary(Binary::Subtract, zero, distance)
            }
        }
    }
}

/// The role of a node in a predicate. The operands of all but the leaves are predicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConstraintNode {
    /// `and`, or `all` over each segment of the operand.
    And,
    /// `or`, or `any` over each segment of the operand.
    Or,
    /// An index, a broadcast or a list, which only moves entries.
    Rearrange,
    Compare(Comparison),
    /// A leaf of 0s and 1s that is not a comparison, such as a constant.
    BooleanLeaf,
}

impl Graph {
    /// Returns the role of `node`, which must be part of a predicate.
    pub fn classify_predicate(&self, node: NodeId) -> ConstraintNode {
        match self.op(node) {
            Op::Binary(Binary::Minimum, ..) | Op::Reduce(Reduction::Minimum, _) => ConstraintNode::And,
            Op::Binary(Binary::Maximum, ..) | Op::Reduce(Reduction::Maximum, _) => ConstraintNode::Or,
            Op::Gather(..) | Op::Concat(_) => ConstraintNode::Rearrange,
            _ => {
                Comparison::from_node(self, node).map_or(ConstraintNode::BooleanLeaf, ConstraintNode::Compare)
            }
        }
    }

    /// Returns the nodes of `predicates` down to their leaves, in topological order.
    pub fn find_logic_nodes(&self, predicates: &[NodeId]) -> Vec<NodeId> {
        self.find_reachable_through(predicates, |node| {
            !matches!(self.classify_predicate(node), ConstraintNode::Compare(_) | ConstraintNode::BooleanLeaf)
        })
    }

    /// Returns the conjuncts of `predicate`: the nodes whose entries must all be true.
    pub fn find_conjuncts(&self, predicate: NodeId) -> Vec<NodeId> {
        let is_conjunction = |node| {
            self.classify_predicate(node) == ConstraintNode::And || matches!(self.op(node), Op::Concat(_))
        };
        let mut nodes = self.find_reachable_through(&[predicate], is_conjunction);
        nodes.retain(|&node| !is_conjunction(node));
        nodes
    }

    /// Rebuilds the tree of `predicate` bottom-up. `map_leaf` replaces each leaf by a node of the same length,
    /// and `map_connective` adapts each other operation, whose operands have been replaced.
    pub(super) fn map_constraint_tree(
        &mut self,
        predicate: NodeId,
        mut map_leaf: impl FnMut(&mut Self, NodeId, Option<Comparison>) -> NodeId,
        map_connective: impl Fn(Op) -> Op,
    ) -> NodeId {
        let nodes = self.find_logic_nodes(&[predicate]);
        let mut results: Vec<NodeId> = Vec::with_capacity(nodes.len());
        for &node in &nodes {
            results.push(match self.classify_predicate(node) {
                ConstraintNode::Compare(comparison) => map_leaf(self, node, Some(comparison)),
                ConstraintNode::BooleanLeaf => map_leaf(self, node, None),
                ConstraintNode::And | ConstraintNode::Or | ConstraintNode::Rearrange => {
                    let get_result = |operand| results[nodes.partition_point(|&other| other < operand)];
                    self.add_node(map_connective(self.op(node).map_operands(get_result)), self.len(node))
                }
            });
        }
        results[results.len() - 1]
    }

    /// Builds a violation for each entry of `predicate`, which is at most 0 on the closure of its set: the
    /// maximum over an `and`, and the minimum over an `or`. `build_comparison` builds that of one comparison.
    pub fn build_violation(
        &mut self,
        predicate: NodeId,
        build_comparison: impl FnMut(&mut Self, Comparison) -> NodeId,
    ) -> NodeId {
        self.build_limited_violation(predicate, MAX_VIOLATION, build_comparison)
    }

    /// Builds the minimum slack over the entries of `predicate`, in the units of its operands: nonnegative
    /// where it is satisfied, and −∞ where it is undefined. A constant predicate has slack +∞ or −∞.
    pub fn build_slack(&mut self, predicate: NodeId) -> NodeId {
        let [zero, infinity] = [0.0, f64::INFINITY].map(|value| self.add_scalar(value));
        let violations = self.build_limited_violation(predicate, f64::INFINITY, |graph, comparison| {
            // The difference of equal infinities is NaN, although they satisfy `<=`.
            let violation = comparison.build_violation(graph);
            let is_defined = graph.add_binary(Binary::Equal, violation, violation);
            let is_equal = graph.add_binary(Binary::Equal, comparison.left, comparison.right);
            let fallback = graph.add_node(Op::Select(is_equal, zero, infinity), graph.len(violation));
            graph.add_node(Op::Select(is_defined, violation, fallback), graph.len(violation))
        });
        let max_violation = self.add_reduction(Reduction::Maximum, violations);
        self.add_binary(Binary::Subtract, zero, max_violation)
    }

    fn build_limited_violation(
        &mut self,
        predicate: NodeId,
        limit: f64,
        mut build_comparison: impl FnMut(&mut Self, Comparison) -> NodeId,
    ) -> NodeId {
        let is_or = |node| self.classify_predicate(node) == ConstraintNode::Or;
        let has_or = self.find_logic_nodes(&[predicate]).into_iter().any(is_or);
        let (violated, satisfied) = (self.add_scalar(limit), self.add_scalar(-limit));
        let map_leaf = |graph: &mut Self, node: NodeId, comparison: Option<Comparison>| {
            let op = match comparison.map(|comparison| build_comparison(graph, comparison)) {
                // NaN from an undefined comparison must not propagate to the other operand of an `or`.
                Some(violation) if has_or => {
                    Op::Select(graph.add_binary(Binary::LessEqual, violation, violated), violation, violated)
                }
                Some(violation) => return violation,
                None => Op::Select(node, satisfied, violated),
            };
            graph.add_node(op, graph.len(node))
        };
        self.map_constraint_tree(predicate, map_leaf, |op| match op {
            Op::Binary(Binary::Minimum, a, b) => Op::Binary(Binary::Maximum, a, b),
            Op::Binary(Binary::Maximum, a, b) => Op::Binary(Binary::Minimum, a, b),
            Op::Reduce(Reduction::Minimum, a) => Op::Reduce(Reduction::Maximum, a),
            Op::Reduce(Reduction::Maximum, a) => Op::Reduce(Reduction::Minimum, a),
            rearrangement => rearrangement,
        })
    }
}
