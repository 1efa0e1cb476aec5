//! The graph of primitives that every expression is lowered to.
//!
//! A node is a flat array of numbers; matrices are row-major, and only the front end tracks shapes. Nodes are
//! in topological order, so every pass is one loop. Adding a node performs constant folding and common
//! subexpression elimination.
//!
//! A predicate is a node of 0s and 1s in negation normal form: `not` is pushed down into the comparisons,
//! each of which is 0 if an operand is NaN. `and` and `all` are minima; `or` and `any` are maxima.

use std::collections::{BinaryHeap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use baresim_core::Generator;

use super::batch_function::BatchFunction;
use super::evaluate;
use super::quantile_table::QuantileTable;
use super::special::SpecialFunction;

/// The index of a node in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An elementwise function of one operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Floor,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    /// x log x, which is 0 at 0.
    XLogX,
    /// A power with a constant exponent. The square root is `Power(0.5)`.
    Power(f64),
    Special(SpecialFunction),
}

/// An elementwise function of two operands. NaN propagates through all but the comparisons.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
    Maximum,
    Minimum,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    /// p φ(q/p) of the operands (q, p): one term of a divergence.
    DivergenceTerm(Generator),
}

/// The operator that reduces a segment of entries to one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reduction {
    Sum,
    Product,
    Maximum,
    Minimum,
}

/// The operation of a node. An operand of an elementwise operation has the length of the node or length 1.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The vector `q` of decision variables.
    Variable,
    Constant(Arc<Vec<f64>>),
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    /// The second operand where the first is not 0, and the third elsewhere.
    Select(NodeId, NodeId, NodeId),
    /// Entry i is entry `indices[i]` of the operand. Implements indexing, transposition and broadcasting.
    Gather(NodeId, Arc<Vec<u32>>),
    /// Entry i of the operand is added to entry `indices[i]`. Implements `totals`.
    Scatter(NodeId, Arc<Vec<u32>>),
    Concat(Vec<NodeId>),
    /// Segmented reduction: entry i reduces the i-th of the operand's consecutive segments of equal length.
    Reduce(Reduction, NodeId),
    /// Inclusive prefix sums.
    Scan(NodeId),
    /// The product of a matrix with `inner_dimension` columns and one with `inner_dimension` rows.
    MatMul {
        left: NodeId,
        right: NodeId,
        inner_dimension: usize,
    },
    /// The smallest of `values` whose cumulative fraction of `weights` reaches `level`.
    Quantile {
        values: NodeId,
        weights: NodeId,
        level: f64,
    },
    /// Conditional value at risk: the weighted mean of the tail of `values` above the quantile at `level`.
    Cvar {
        values: NodeId,
        weights: NodeId,
        level: f64,
    },
    /// The Dudley norm of `signed_masses`, on ascending points whose consecutive distances are `spacings`.
    BoundedLipschitz {
        signed_masses: NodeId,
        spacings: NodeId,
    },
    /// Maps standard normal scores to another distribution, elementwise.
    Transform(Arc<QuantileTable>, NodeId),
    /// The outputs of a function of the caller at the operand. Only the host can evaluate it.
    Call(BatchFunction, NodeId),
}

impl Op {
    pub fn operands(&self) -> Vec<NodeId> {
        match *self {
            Op::Variable | Op::Constant(_) => vec![],
            Op::Unary(_, a) | Op::Gather(a, _) | Op::Scatter(a, _) => vec![a],
            Op::Reduce(_, a) | Op::Scan(a) | Op::Transform(_, a) | Op::Call(_, a) => vec![a],
            Op::Binary(_, a, b) | Op::MatMul { left: a, right: b, .. } => vec![a, b],
            Op::Quantile { values, weights, .. } | Op::Cvar { values, weights, .. } => vec![values, weights],
            Op::BoundedLipschitz { signed_masses, spacings } => vec![signed_masses, spacings],
            Op::Select(a, b, c) => vec![a, b, c],
            Op::Concat(ref parts) => parts.clone(),
        }
    }

    /// Equal operations have equal hashes. For a long constant, at most `SAMPLE_COUNT` entries are hashed.
    fn compute_hash(&self, len: usize) -> u64 {
        const SAMPLE_COUNT: usize = 16;
        let mut hasher = DefaultHasher::new();
        (std::mem::discriminant(self), len, self.operands()).hash(&mut hasher);
        let stride = len.div_ceil(SAMPLE_COUNT).max(1);
        match self {
            Op::Constant(values) => values.iter().step_by(stride).for_each(|x| x.to_bits().hash(&mut hasher)),
            Op::Gather(_, indices) => indices.iter().step_by(stride).for_each(|i| i.hash(&mut hasher)),
            _ => {}
        }
        hasher.finish()
    }
}

/// Nodes in topological order. Clones share the constant data.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<(Op, usize)>,
    nodes_by_hash: HashMap<u64, Vec<NodeId>>,
}

impl Graph {
    pub fn op(&self, node: NodeId) -> &Op {
        &self.nodes[node.index()].0
    }

    /// The number of entries in a node.
    pub fn len(&self, node: NodeId) -> usize {
        self.nodes[node.index()].1
    }

    pub(crate) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The entries of `node`, or `None` if it depends on `q`.
    pub fn constant_values(&self, node: NodeId) -> Option<&[f64]> {
        match self.op(node) {
            Op::Constant(values) => Some(values),
            _ => None,
        }
    }

    /// Returns `roots` and their transitive operands, in topological order.
    pub fn find_reachable_nodes(&self, roots: &[NodeId]) -> Vec<NodeId> {
        self.find_reachable_through(roots, |_| true)
    }

    /// Estimates the number of scalar operations needed to evaluate `roots`.
    pub fn estimate_cost(&self, roots: &[NodeId]) -> usize {
        let node_cost = |node: NodeId| match *self.op(node) {
            Op::Constant(_) => 0,
            Op::MatMul { inner_dimension, .. } => self.len(node) * inner_dimension,
            Op::Quantile { values, .. } | Op::Cvar { values, .. } => 10 * self.len(values),
            Op::BoundedLipschitz { signed_masses, .. } => 300 * self.len(signed_masses),
            Op::Unary(..) | Op::Transform(..) | Op::Binary(Binary::DivergenceTerm(_) | Binary::Power, ..) => {
                5 * self.len(node)
            }
            Op::Reduce(_, a) | Op::Scatter(a, _) | Op::Call(_, a) => self.len(a),
            _ => self.len(node),
        };
        self.find_reachable_nodes(roots).into_iter().map(node_cost).sum()
    }

    /// Returns `roots` and the nodes below those for which `should_descend` is true, in topological order. The
    /// cost depends on the size of the result, not on that of the graph.
    pub(super) fn find_reachable_through(
        &self,
        roots: &[NodeId],
        should_descend: impl Fn(NodeId) -> bool,
    ) -> Vec<NodeId> {
        // Operands precede their users, so the heap yields all copies of a node consecutively.
        let (mut pending, mut nodes) = (BinaryHeap::from(roots.to_vec()), Vec::new());
        while let Some(node) = pending.pop() {
            if nodes.last() != Some(&node) {
                nodes.push(node);
                if should_descend(node) {
                    pending.extend(self.op(node).operands());
                }
            }
        }
        nodes.reverse();
        nodes
    }

    /// Returns a node of `len` entries that computes `op`, after constant folding and deduplication.
    pub fn add_node(&mut self, op: Op, len: usize) -> NodeId {
        let operands = op.operands();
        if !operands.is_empty() && operands.iter().all(|&operand| self.constant_values(operand).is_some()) {
            let folded = evaluate::fold_constants(self, &op, len);
            return self.add_constant(folded);
        }
        let bucket = self.nodes_by_hash.entry(op.compute_hash(len)).or_default();
        let is_equivalent =
            |node: &&NodeId| self.nodes[node.index()].1 == len && self.nodes[node.index()].0 == op;
        if let Some(&node) = bucket.iter().find(is_equivalent) {
            return node;
        }
        let node = NodeId(self.nodes.len() as u32);
        bucket.push(node);
        self.nodes.push((op, len));
        node
    }

    pub fn add_constant(&mut self, values: impl Into<Arc<Vec<f64>>>) -> NodeId {
        let values = values.into();
        let len = values.len();
        self.add_node(Op::Constant(values), len)
    }

    pub fn add_scalar(&mut self, value: f64) -> NodeId {
        self.add_constant(vec![value])
    }

    pub fn add_unary(&mut self, function: Unary, operand: NodeId) -> NodeId {
        self.add_node(Op::Unary(function, operand), self.len(operand))
    }

    pub fn add_binary(&mut self, function: Binary, left: NodeId, right: NodeId) -> NodeId {
        let len = if self.len(left) == 1 { self.len(right) } else { self.len(left) };
        self.add_node(Op::Binary(function, left, right), len)
    }

    /// Reduces all entries of `operand` to a scalar.
    pub fn add_reduction(&mut self, reduction: Reduction, operand: NodeId) -> NodeId {
        if self.len(operand) == 1 { operand } else { self.add_node(Op::Reduce(reduction, operand), 1) }
    }

    pub fn add_gather(&mut self, operand: NodeId, indices: Vec<u32>) -> NodeId {
        let len = indices.len();
        self.add_node(Op::Gather(operand, Arc::new(indices)), len)
    }
}
