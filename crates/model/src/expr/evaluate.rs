//! Evaluates the graph in f64, at one point or a batch of points. This defines the semantics of each
//! primitive.
//!
//! A batch has the layout `[entry][lane]`, with one lane per point, so that the inner loops vectorise. Each
//! lane executes the same operations in the same order as a single-point evaluation, so the results are
//! bitwise identical.

use super::graph::{Binary, Graph, NodeId, Op, Reduction, Unary};
use super::statistics::{compute_bounded_lipschitz_norm, compute_cvar, find_quantile_index};

impl Unary {
    #[inline(always)]
    pub(crate) fn apply(self, x: f64) -> f64 {
        match self {
            Unary::Abs => x.abs(),
            Unary::Floor => x.floor(),
            Unary::Exp => x.exp(),
            Unary::Log => x.ln(),
            Unary::Sin => x.sin(),
            Unary::Cos => x.cos(),
            Unary::Tanh => x.tanh(),
            Unary::XLogX if x == 0.0 => 0.0,
            Unary::XLogX => x * x.ln(),
            Unary::Power(1.0) => x,
            Unary::Power(2.0) => x * x,
            Unary::Power(3.0) => x * x * x,
            Unary::Power(4.0) => (x * x) * (x * x),
            Unary::Power(0.5) => x.sqrt(),
            Unary::Power(-1.0) => 1.0 / x,
            Unary::Power(exponent) => x.powf(exponent),
            Unary::Special(function) => function.evaluate(x),
        }
    }
}

impl Binary {
    #[inline(always)]
    pub(crate) fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Binary::Add => a + b,
            Binary::Subtract => a - b,
            Binary::Multiply => a * b,
            Binary::Divide => a / b,
            Binary::Power => a.powf(b),
            Binary::Maximum if a >= b || a.is_nan() => a,
            Binary::Minimum if a <= b || a.is_nan() => a,
            Binary::Maximum | Binary::Minimum => b,
            Binary::Less => f64::from(a < b),
            Binary::LessEqual => f64::from(a <= b),
            Binary::Equal => f64::from(a == b),
            Binary::NotEqual => f64::from((a - b).abs() > 0.0),
            Binary::DivergenceTerm(generator) => generator.evaluate_term(a, b),
        }
    }
}

impl Reduction {
    /// The binary operator of the reduction and its identity element.
    pub fn operator_and_identity(self) -> (Binary, f64) {
        match self {
            Reduction::Sum => (Binary::Add, 0.0),
            Reduction::Product => (Binary::Multiply, 1.0),
            Reduction::Maximum => (Binary::Maximum, f64::NEG_INFINITY),
            Reduction::Minimum => (Binary::Minimum, f64::INFINITY),
        }
    }
}

/// Evaluates the given roots of a graph at `LANES` points at a time, and stores the value of every node.
#[derive(Clone)]
pub struct Evaluator<'a, const LANES: usize = 1> {
    graph: &'a Graph,
    evaluation_order: Vec<NodeId>,
    values: Vec<Vec<[f64; LANES]>>,
}

impl<'a, const LANES: usize> Evaluator<'a, LANES> {
    pub fn new(graph: &'a Graph, roots: &[NodeId]) -> Self {
        Self::from_inputs(graph, roots, &[])
    }

    /// An evaluator that does not compute the nodes `inputs`, but takes their values from `set_input`.
    pub(super) fn from_inputs(graph: &'a Graph, roots: &[NodeId], inputs: &[NodeId]) -> Self {
        let mut evaluation_order = graph.find_reachable_through(roots, |node| !inputs.contains(&node));
        evaluation_order.retain(|&node| graph.constant_values(node).is_none());
        let mut values = vec![Vec::new(); graph.node_count()];
        evaluation_order.iter().for_each(|&node| values[node.index()] = vec![[0.0; LANES]; graph.len(node)]);
        evaluation_order.retain(|node| !inputs.contains(node));
        Self { graph, evaluation_order, values }
    }

    /// Sets the entries of the input `node` from `rows`, which has a row for each point.
    pub(super) fn set_input(&mut self, node: NodeId, rows: &[f64]) {
        copy_rows_to_lanes(rows, &mut self.values[node.index()]);
    }

    /// Evaluates at 1 to `LANES` points, stored contiguously in `points`. A batch function is called once.
    pub fn evaluate_points(&mut self, points: &[f64]) {
        let mut active_lane_count = LANES;
        for &node in &self.evaluation_order {
            let (preceding_values, remaining_values) = self.values.split_at_mut(node.index());
            let output = &mut remaining_values[0];
            if *self.graph.op(node) == Op::Variable {
                active_lane_count = points.len() / output.len();
                copy_rows_to_lanes(points, output);
            } else {
                apply_op(
                    self.graph.op(node),
                    |id| Operand::from_node(self.graph, preceding_values, id),
                    output,
                    active_lane_count,
                );
            }
        }
    }

    /// Returns entry `index` of `node` at each point of the last evaluation.
    pub fn get_entry(&self, node: NodeId, index: usize) -> [f64; LANES] {
        Operand::from_node(self.graph, &self.values, node).get_entry(index)
    }
}

impl Evaluator<'_> {
    /// The entries of `node` at the point of the last evaluation.
    pub fn values(&self, node: NodeId) -> &[f64] {
        self.graph.constant_values(node).unwrap_or_else(|| self.values[node.index()].as_flattened())
    }
}

fn copy_rows_to_lanes<const LANES: usize>(rows: &[f64], output: &mut [[f64; LANES]]) {
    for (lane, row) in rows.chunks_exact(output.len()).enumerate() {
        output.iter_mut().zip(row).for_each(|(entry, &x)| entry[lane] = x);
    }
}

/// Constant folding: evaluates `op`, whose operands are all constant.
pub(super) fn fold_constants(graph: &Graph, op: &Op, len: usize) -> Vec<f64> {
    let mut output = vec![[0.0]; len];
    apply_op(op, |id| Operand::from_node(graph, &[], id), &mut output, 1);
    output.into_flattened()
}

#[derive(Clone, Copy)]
enum Operand<'a, const LANES: usize> {
    Constant(&'a [f64]),
    Varying(&'a [[f64; LANES]]),
}

impl<'a, const LANES: usize> Operand<'a, LANES> {
    fn from_node(graph: &'a Graph, values: &'a [Vec<[f64; LANES]>], node: NodeId) -> Self {
        graph.constant_values(node).map_or_else(|| Self::Varying(&values[node.index()]), Self::Constant)
    }

    fn len(self) -> usize {
        match self {
            Self::Constant(values) => values.len(),
            Self::Varying(values) => values.len(),
        }
    }

    /// Returns entry `index`. An operand of length 1 is broadcast.
    #[inline(always)]
    fn get_entry(self, index: usize) -> [f64; LANES] {
        match self {
            Self::Constant(values) => [values[index.min(values.len() - 1)]; LANES],
            Self::Varying(values) => values[index.min(values.len() - 1)],
        }
    }

    fn extract_lane(self, lane: usize) -> Vec<f64> {
        (0..self.len()).map(|index| self.get_entry(index)[lane]).collect()
    }
}

#[inline(always)]
fn apply_binary<const LANES: usize>(function: Binary, a: [f64; LANES], b: [f64; LANES]) -> [f64; LANES] {
    // Cheap operations have specialised loops, with no dispatch on `function` inside.
    match function {
        Binary::Add => std::array::from_fn(|lane| a[lane] + b[lane]),
        Binary::Subtract => std::array::from_fn(|lane| a[lane] - b[lane]),
        Binary::Multiply => std::array::from_fn(|lane| a[lane] * b[lane]),
        Binary::Maximum => std::array::from_fn(|lane| Binary::Maximum.apply(a[lane], b[lane])),
        _ => std::array::from_fn(|lane| function.apply(a[lane], b[lane])),
    }
}

fn apply_op<'a, const LANES: usize>(
    op: &Op,
    operand: impl Fn(NodeId) -> Operand<'a, LANES>,
    output: &mut [[f64; LANES]],
    active_lane_count: usize,
) {
    fn fill_with_index<T>(output: &mut [T], mut entry: impl FnMut(usize) -> T) {
        output.iter_mut().enumerate().for_each(|(index, slot)| *slot = entry(index));
    }
    match *op {
        Op::Variable | Op::Constant(_) => {}
        Op::Unary(Unary::Power(2.0), a) => {
            let a = operand(a);
            fill_with_index(output, |i| apply_binary(Binary::Multiply, a.get_entry(i), a.get_entry(i)));
        }
        Op::Unary(function, a) => {
            let a = operand(a);
            fill_with_index(output, |i| a.get_entry(i).map(|x| function.apply(x)));
        }
        Op::Transform(ref table, a) => {
            let a = operand(a);
            fill_with_index(output, |i| a.get_entry(i).map(|score| table.evaluate(score)));
        }
        Op::Binary(function, a, b) => {
            let (a, b) = (operand(a), operand(b));
            fill_with_index(output, |i| apply_binary(function, a.get_entry(i), b.get_entry(i)));
        }
        Op::Select(mask, a, b) => {
            let (mask, a, b) = (operand(mask), operand(a), operand(b));
            fill_with_index(output, |i| {
                let (mask, a, b) = (mask.get_entry(i), a.get_entry(i), b.get_entry(i));
                std::array::from_fn(|lane| if mask[lane] != 0.0 { a[lane] } else { b[lane] })
            });
        }
        Op::Gather(a, ref indices) => {
            let a = operand(a);
            fill_with_index(output, |i| a.get_entry(indices[i] as usize));
        }
        Op::Scatter(a, ref indices) => {
            let a = operand(a);
            output.fill([0.0; LANES]);
            for (i, &target_index) in indices.iter().enumerate() {
                output[target_index as usize] =
                    apply_binary(Binary::Add, output[target_index as usize], a.get_entry(i));
            }
        }
        Op::Concat(ref parts) => {
            let parts = parts.iter().map(|&part| operand(part));
            let entries = parts.flat_map(|part| (0..part.len()).map(move |i| part.get_entry(i)));
            output.iter_mut().zip(entries).for_each(|(slot, entry)| *slot = entry);
        }
        Op::Reduce(reduction, a) => {
            let (a, (function, identity)) = (operand(a), reduction.operator_and_identity());
            let segment_length = a.len() / output.len().max(1);
            fill_with_index(output, |i| {
                (i * segment_length..(i + 1) * segment_length)
                    .fold([identity; LANES], |x, j| apply_binary(function, x, a.get_entry(j)))
            });
        }
        Op::Scan(a) => {
            let (a, mut total) = (operand(a), [0.0; LANES]);
            fill_with_index(output, |i| {
                total = apply_binary(Binary::Add, total, a.get_entry(i));
                total
            });
        }
        Op::MatMul { left, right, inner_dimension } => {
            multiply_matrices(operand(left), operand(right), inner_dimension, output)
        }
        Op::Quantile { values, weights, level } => {
            fill_with_index(&mut output[0][..active_lane_count], |lane| {
                let values = operand(values).extract_lane(lane);
                find_quantile_index(&values, &operand(weights).extract_lane(lane), level)
                    .map_or(f64::NAN, |i| values[i])
            })
        }
        Op::Cvar { values, weights, level } => fill_with_index(&mut output[0][..active_lane_count], |lane| {
            compute_cvar(&operand(values).extract_lane(lane), &operand(weights).extract_lane(lane), level)
        }),
        Op::BoundedLipschitz { signed_masses, spacings } => {
            fill_with_index(&mut output[0][..active_lane_count], |lane| {
                compute_bounded_lipschitz_norm(
                    &operand(signed_masses).extract_lane(lane),
                    &operand(spacings).extract_lane(lane),
                )
            })
        }
        Op::Call(ref function, a) => {
            let points =
                Vec::from_iter((0..active_lane_count).flat_map(|lane| operand(a).extract_lane(lane)));
            copy_rows_to_lanes(&function.call(&points, operand(a).len()), output);
        }
    }
}

fn multiply_matrices<const LANES: usize>(
    left: Operand<'_, LANES>,
    right: Operand<'_, LANES>,
    inner_dimension: usize,
    output: &mut [[f64; LANES]],
) {
    output.fill([0.0; LANES]);
    let Some(column_count @ 1..) = right.len().checked_div(inner_dimension) else { return };
    if let (Operand::Constant(matrix), Operand::Varying(vector), 1) = (left, right, column_count) {
        // The same order of summation as below, with the sum in a register.
        for (sum, row) in output.iter_mut().zip(matrix.chunks_exact(inner_dimension)) {
            *sum = row
                .iter()
                .zip(vector)
                .fold(*sum, |sum, (a, x)| std::array::from_fn(|lane| sum[lane] + a * x[lane]));
        }
        return;
    }
    for (row, sums) in output.chunks_exact_mut(column_count).enumerate() {
        for k in 0..inner_dimension {
            let factor = left.get_entry(row * inner_dimension + k);
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum = apply_binary(
                    Binary::Add,
                    *sum,
                    apply_binary(Binary::Multiply, factor, right.get_entry(k * column_count + column)),
                );
            }
        }
    }
}
