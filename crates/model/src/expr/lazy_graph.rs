//! A lazily built expression graph.
//!
//! Lowering records lazy nodes, so that all shapes and limits are checked before memory is allocated. A
//! constant is evaluated on first use, and its large intermediate values are freed immediately. Only the lazy
//! nodes that a problem uses are added to its graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use baresim_core::{Error, Result};

use super::graph::{Graph, NodeId, Op};

/// An intermediate value with at least this many entries is freed after its last use.
const MIN_EARLY_FREE_LENGTH: usize = 1 << 14;

/// The index of a lazy node in its `LazyGraph`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LazyNodeId(usize);

/// Adds the node of a lazy node to a graph, given the nodes of its operands.
type NodeBuilder = Box<dyn Fn(&mut Graph, &[NodeId]) -> Result<NodeId>>;

#[derive(Default)]
struct LazyNode {
    operands: Vec<LazyNodeId>,
    len: usize,
    /// Whether the node depends on the decision variable.
    depends_on_variable: bool,
    build: Option<NodeBuilder>,
    values: Option<Arc<Vec<f64>>>,
    node: Option<NodeId>,
    /// During a pass, the number of pending lazy nodes that use this one as an operand.
    pending_user_count: usize,
}

#[derive(Default)]
pub(crate) struct LazyGraph {
    lazy_nodes: Vec<LazyNode>,
    pub(crate) graph: Graph,
}

impl LazyGraph {
    fn push_node(&mut self, lazy_node: LazyNode) -> LazyNodeId {
        self.lazy_nodes.push(lazy_node);
        LazyNodeId(self.lazy_nodes.len() - 1)
    }

    pub(super) fn add_variable(&mut self, len: usize) -> LazyNodeId {
        let build: NodeBuilder = Box::new(move |graph, _| Ok(graph.add_node(Op::Variable, len)));
        self.push_node(LazyNode { len, depends_on_variable: true, build: Some(build), ..LazyNode::default() })
    }

    pub(super) fn add_constant(&mut self, values: impl Into<Arc<Vec<f64>>>) -> LazyNodeId {
        let values = values.into();
        self.push_node(LazyNode { len: values.len(), values: Some(values), ..LazyNode::default() })
    }

    /// Adds a constant of `len` entries that `read` loads from a file on first use.
    pub(super) fn defer_constant(
        &mut self,
        len: usize,
        read: impl Fn() -> Result<Arc<Vec<f64>>> + 'static,
    ) -> LazyNodeId {
        let build: NodeBuilder = Box::new(move |graph, _| Ok(graph.add_constant(read()?)));
        self.push_node(LazyNode { len, build: Some(build), ..LazyNode::default() })
    }

    /// Adds a lazy node of `len` entries. If `len` is 0 it is a constant, so no pass has to handle an empty
    /// loop.
    pub(super) fn defer_node(
        &mut self,
        len: usize,
        operands: &[LazyNodeId],
        build: impl Fn(&mut Graph, &[NodeId]) -> NodeId + 'static,
    ) -> LazyNodeId {
        if len == 0 {
            return self.add_constant(Vec::new());
        }
        let (depends_on_variable, operands) =
            (operands.iter().any(|&node_id| self.depends_on_variable(node_id)), operands.to_vec());
        let build: NodeBuilder = Box::new(move |graph, nodes| Ok(build(graph, nodes)));
        self.push_node(LazyNode {
            operands,
            len,
            depends_on_variable,
            build: Some(build),
            ..LazyNode::default()
        })
    }

    /// Adds a lazy node that consists of a single operation.
    pub(super) fn defer_op(
        &mut self,
        len: usize,
        operands: &[LazyNodeId],
        op: impl Fn(&[NodeId]) -> Op + 'static,
    ) -> LazyNodeId {
        self.defer_node(len, operands, move |graph, nodes| graph.add_node(op(nodes), len))
    }

    pub(crate) fn depends_on_variable(&self, node_id: LazyNodeId) -> bool {
        self.lazy_nodes[node_id.0].depends_on_variable
    }

    /// Removes `first_removed` and all later lazy nodes.
    pub(super) fn truncate(&mut self, first_removed: LazyNodeId) {
        self.lazy_nodes.truncate(first_removed.0);
    }

    /// The graph node of `node_id`, if it has been built.
    pub(crate) fn built_node(&self, node_id: LazyNodeId) -> Option<NodeId> {
        self.lazy_nodes[node_id.0].node
    }

    /// Evaluates `root`, which must not depend on the decision variable.
    pub(crate) fn evaluate_constant(&mut self, root: LazyNodeId) -> Result<Arc<Vec<f64>>> {
        for node_id in self.collect_pending_nodes(root, |lazy_node| lazy_node.values.is_none()) {
            self.fold_node(node_id)?;
        }
        Ok(self.lazy_nodes[root.0].values.clone().unwrap_or_default())
    }

    fn fold_node(&mut self, node_id: LazyNodeId) -> Result<()> {
        let mut scratch_graph = Graph::default();
        let mut nodes = Vec::new();
        for operand_index in 0..self.lazy_nodes[node_id.0].operands.len() {
            let LazyNodeId(index) = self.lazy_nodes[node_id.0].operands[operand_index];
            let operand = &mut self.lazy_nodes[index];
            nodes.push(scratch_graph.add_constant(operand.values.clone().unwrap_or_default()));
            if operand.pending_user_count == 1 && operand.len >= MIN_EARLY_FREE_LENGTH {
                operand.values = None;
            }
            operand.pending_user_count = operand.pending_user_count.saturating_sub(1);
        }
        let node = self.lazy_nodes[node_id.0].add_to_graph(&mut scratch_graph, &nodes)?;
        if let Op::Constant(values) = scratch_graph.op(node) {
            self.lazy_nodes[node_id.0].values = Some(values.clone());
        }
        Ok(())
    }

    /// Adds `root` and its transitive operands to the graph.
    pub(crate) fn build_node(&mut self, root: LazyNodeId) -> Result<NodeId> {
        for node_id in self.collect_pending_nodes(root, |lazy_node| {
            lazy_node.depends_on_variable && lazy_node.node.is_none()
        }) {
            let operands = self.lazy_nodes[node_id.0].operands.clone();
            let nodes =
                operands.into_iter().map(|operand| self.build_node(operand)).collect::<Result<Vec<_>>>()?;
            let lazy_node = &mut self.lazy_nodes[node_id.0];
            lazy_node.node = Some(lazy_node.add_to_graph(&mut self.graph, &nodes)?);
        }
        if let Some(node) = self.built_node(root) {
            return Ok(node);
        }
        let values = self.evaluate_constant(root)?;
        Ok(*self.lazy_nodes[root.0].node.insert(self.graph.add_constant(values)))
    }

    /// Checks that memory can be allocated for the values of all non-constant nodes, which an evaluator
    /// stores simultaneously.
    pub(crate) fn check_evaluation_memory(&self) -> Result<()> {
        let nodes = self
            .lazy_nodes
            .iter()
            .filter(|lazy_node| lazy_node.depends_on_variable)
            .filter_map(|lazy_node| lazy_node.node);
        let entry_count: usize =
            BTreeSet::from_iter(nodes).into_iter().map(|node| self.graph.len(node)).sum();
        check_allocation(entry_count.saturating_mul(size_of::<f64>()), || {
            format!("for {entry_count} entries")
        })
    }

    /// Returns the pending lazy nodes that `root` depends on, in topological order, and sets the
    /// `pending_user_count` of each.
    fn collect_pending_nodes(
        &mut self,
        root: LazyNodeId,
        is_pending: fn(&LazyNode) -> bool,
    ) -> Vec<LazyNodeId> {
        let mut pending_nodes = Vec::from_iter(is_pending(&self.lazy_nodes[root.0]).then_some(root));
        let mut visited_count = 0;
        while let Some(&LazyNodeId(user_index)) = pending_nodes.get(visited_count) {
            visited_count += 1;
            let (preceding_nodes, remaining_nodes) = self.lazy_nodes.split_at_mut(user_index);
            for &node_id in &remaining_nodes[0].operands {
                let operand = &mut preceding_nodes[node_id.0];
                if is_pending(operand) {
                    operand.pending_user_count += 1;
                    pending_nodes.extend((operand.pending_user_count == 1).then_some(node_id));
                }
            }
        }
        pending_nodes.sort_unstable();
        pending_nodes
    }
}

impl LazyNode {
    fn add_to_graph(&self, graph: &mut Graph, operands: &[NodeId]) -> Result<NodeId> {
        // Memory for the entries and for the indices of a gather.
        let byte_count = self.len.saturating_mul(size_of::<f64>() + size_of::<u32>());
        check_allocation(byte_count, || format!("for {} entries", self.len))?;
        self.build.as_ref().expect("a step without values has a way to be built")(graph, operands)
    }
}

/// Checks that a large block of `byte_count` bytes can be allocated, because a failed allocation aborts the
/// process.
pub fn check_allocation(byte_count: usize, purpose: impl FnOnce() -> String) -> Result<()> {
    const MIN_CHECKED_BYTES: usize = 1 << 24;
    if byte_count >= MIN_CHECKED_BYTES
        && std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(byte_count).is_err()
    {
        return Err(Error::System(format!("there is too little memory {}", purpose())));
    }
    Ok(())
}
