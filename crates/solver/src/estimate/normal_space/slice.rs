//! Program slicing: extracts from a graph the computation of some linear forms, on the variables they use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use baresim_model::expr::{Binary, Graph, NodeId, Op};

use crate::estimate::event_tree::LinearForm;

/// Returns the indices of the variables on which `forms` may depend.
pub(super) fn find_support(source: &Graph, forms: &[&LinearForm]) -> BTreeSet<u32> {
    let mut slicer = Slicer::new(source, None);
    slicer.build_forms(forms);
    slicer.used_indices
}

/// Returns a graph whose variables are those of `source` at the ascending indices `support`, and its node
/// with one entry for each of `forms`.
pub(super) fn slice_forms(source: &Graph, forms: &[&LinearForm], support: &[u32]) -> (Graph, NodeId) {
    let mut slicer = Slicer::new(source, Some(support));
    let root = slicer.build_forms(forms);
    (slicer.target, root)
}

struct Slicer<'a> {
    source: &'a Graph,
    support: Option<&'a [u32]>,
    target: Graph,
    slices: HashMap<(NodeId, Vec<u32>), NodeId>,
    used_indices: BTreeSet<u32>,
}

impl<'a> Slicer<'a> {
    fn new(source: &'a Graph, support: Option<&'a [u32]>) -> Self {
        Self {
            source,
            support,
            target: Graph::default(),
            slices: HashMap::new(),
            used_indices: BTreeSet::new(),
        }
    }

    fn build_forms(&mut self, forms: &[&LinearForm]) -> NodeId {
        let mut terms_by_node = BTreeMap::<NodeId, (Vec<u32>, Vec<f64>, Vec<u32>)>::new();
        for (form_index, form) in (0..).zip(forms) {
            for &((node, index), coefficient) in &form.terms {
                terms_by_node.entry(node).or_default().extend([(index, coefficient, form_index)]);
            }
        }
        let mut sum = self.target.add_constant(Vec::from_iter(forms.iter().map(|form| form.constant)));
        for (node, (indices, coefficients, form_indices)) in terms_by_node {
            let (entries, term_count) = (self.slice_entries(node, &indices), indices.len());
            let coefficients = self.target.add_constant(coefficients);
            let part = if forms.len() == 1 {
                self.target.add_node(
                    Op::MatMul { left: coefficients, right: entries, inner_dimension: term_count },
                    1,
                )
            } else {
                let products = self.target.add_binary(Binary::Multiply, coefficients, entries);
                self.target.add_node(Op::Scatter(products, Arc::new(form_indices)), forms.len())
            };
            sum = self.target.add_binary(Binary::Add, sum, part);
        }
        sum
    }

    fn gather_entries(&mut self, node: NodeId, indices: Vec<u32>) -> NodeId {
        let is_identity = indices.iter().copied().eq(0..self.target.len(node) as u32);
        if is_identity { node } else { self.target.add_gather(node, indices) }
    }

    /// Returns a node of the target with the entries of `node` at `indices`, in any order and with repeats.
    fn slice_entries(&mut self, node: NodeId, indices: &[u32]) -> NodeId {
        let mut distinct = indices.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        let positions = find_positions(&distinct, indices);
        let key = (node, distinct);
        let slice = self.slices.get(&key).copied().unwrap_or_else(|| {
            let slice = self.build_slice(node, &key.1);
            self.slices.insert(key, slice);
            slice
        });
        self.gather_entries(slice, positions)
    }

    /// As `slice_entries`, for ascending `indices`.
    fn build_slice(&mut self, node: NodeId, indices: &[u32]) -> NodeId {
        let (source, len) = (self.source, indices.len());
        let (op, is_whole) = (source.op(node), len == source.len(node));
        match *op {
            _ if len == 0 => self.target.add_constant(Vec::new()),
            Op::Constant(ref values) if is_whole => self.target.add_constant(values.clone()),
            Op::Constant(ref values) => {
                self.target.add_constant(Vec::from_iter(indices.iter().map(|&k| values[k as usize])))
            }
            Op::Variable => {
                self.used_indices.extend(indices);
                let variables =
                    self.target.add_node(Op::Variable, self.support.map_or(source.len(node), <[u32]>::len));
                let positions =
                    self.support.map_or_else(|| indices.to_vec(), |support| find_positions(support, indices));
                self.gather_entries(variables, positions)
            }
            Op::Gather(a, ref map) => {
                self.slice_entries(a, &Vec::from_iter(indices.iter().map(|&k| map[k as usize])))
            }
            Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Transform(..) => self.rebuild_op(
                op,
                len,
                |operand| if source.len(operand) == 1 { vec![0] } else { indices.to_vec() },
            ),
            Op::Concat(ref parts) => {
                let (mut start, mut slices) = (0, Vec::new());
                for &part in parts {
                    let end = start + source.len(part) as u32;
                    let [first, last] = [start, end].map(|bound| indices.partition_point(|&k| k < bound));
                    if first < last {
                        slices.push(self.slice_entries(
                            part,
                            &Vec::from_iter(indices[first..last].iter().map(|k| k - start)),
                        ));
                    }
                    start = end;
                }
                if let [slice] = slices[..] { slice } else { self.target.add_node(Op::Concat(slices), len) }
            }
            Op::Scatter(a, ref targets) => {
                let find_target =
                    |(k, target): (u32, &u32)| Some((k, indices.binary_search(target).ok()? as u32));
                let (sources, positions): (Vec<u32>, Vec<u32>) =
                    (0..).zip(targets.iter()).filter_map(find_target).unzip();
                let entries = self.slice_entries(a, &sources);
                self.target.add_node(Op::Scatter(entries, Arc::new(positions)), len)
            }
            Op::Reduce(_, a) => {
                let length = (source.len(a) / source.len(node)) as u32;
                self.rebuild_op(op, len, |_| {
                    indices.iter().flat_map(|k| k * length..(k + 1) * length).collect()
                })
            }
            Op::MatMul { left, right, inner_dimension }
                if source.len(right) == inner_dimension
                    && let Some(matrix) = source.constant_values(left) =>
            {
                self.slice_product(indices, right, |row, k| matrix[row * inner_dimension + k])
            }
            Op::MatMul { left, right, inner_dimension }
                if source.len(left) == inner_dimension
                    && let Some(matrix) = source.constant_values(right) =>
            {
                self.slice_product(indices, left, |column, k| matrix[k * source.len(node) + column])
            }
            _ => {
                let whole = self
                    .rebuild_op(op, source.len(node), |operand| (0..source.len(operand) as u32).collect());
                self.gather_entries(whole, indices.to_vec())
            }
        }
    }

    /// Adds `op` with `len` entries, on the entries of each operand that `select_indices` returns.
    fn rebuild_op(&mut self, op: &Op, len: usize, select_indices: impl Fn(NodeId) -> Vec<u32>) -> NodeId {
        let slice_operand = |operand| (operand, self.slice_entries(operand, &select_indices(operand)));
        let slices: HashMap<NodeId, NodeId> = op.operands().into_iter().map(slice_operand).collect();
        self.target.add_node(op.map_operands(|operand| slices[&operand]), len)
    }

    /// Builds the `rows` of the product of a constant matrix and `vector`, without the columns that are 0.
    fn slice_product(
        &mut self,
        rows: &[u32],
        vector: NodeId,
        get_entry: impl Fn(usize, usize) -> f64,
    ) -> NodeId {
        let is_used = |&k: &u32| rows.iter().any(|&row| get_entry(row as usize, k as usize) != 0.0);
        let columns = Vec::from_iter((0..self.source.len(vector) as u32).filter(is_used));
        let entries = rows.iter().flat_map(|&row| columns.iter().map(move |&k| (row as usize, k as usize)));
        let left = self.target.add_constant(Vec::from_iter(entries.map(|(row, k)| get_entry(row, k))));
        let right = self.slice_entries(vector, &columns);
        self.target.add_node(Op::MatMul { left, right, inner_dimension: columns.len() }, rows.len())
    }
}

/// Returns the position of each of `indices` in the ascending list `sorted`.
pub(super) fn find_positions(sorted: &[u32], indices: &[u32]) -> Vec<u32> {
    indices.iter().map(|index| sorted.partition_point(|other| other < index) as u32).collect()
}
