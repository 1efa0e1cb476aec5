//! Abstract interpretation of the graph: an interval and an arithmetic progression that contain the values of
//! each entry of a node. The closure of a strict comparison depends on both.

use std::collections::{HashMap, HashSet};

use super::graph::{Binary, Graph, NodeId, Op, Unary};

/// Steps that have no common divisor above this fraction of the larger one are given that fraction.
const MIN_RELATIVE_STEP: f64 = 1e-6;

/// A remainder below this fraction of a step is rounding error.
const STEP_TOLERANCE: f64 = 1e-9;

/// The numbers `offset` + k·`step`, for integer k, from `low` to `high`. A continuous quantity has the step 0,
/// and a constant has an infinite step.
#[derive(Clone, Copy, Debug)]
pub(super) struct ValueSet {
    pub(super) low: f64,
    pub(super) high: f64,
    offset: f64,
    step: f64,
}

impl ValueSet {
    const REALS: Self = Self::from_interval(f64::NEG_INFINITY, f64::INFINITY);
    const BOOLEAN: Self = Self { low: 0.0, high: 1.0, offset: 0.0, step: 1.0 };

    pub(super) const fn from_interval(low: f64, high: f64) -> Self {
        let (low, high) = (low.max(f64::NEG_INFINITY), high.min(f64::INFINITY));
        Self { low, high, offset: 0.0, step: 0.0 }
    }

    fn from_constant(value: f64) -> Self {
        Self { offset: value, step: f64::INFINITY, ..Self::from_interval(value, value) }
    }

    pub(super) fn restrict_to_integers(self) -> Self {
        Self { offset: 0.0, step: 1.0, ..self }
    }

    fn is_discrete(self) -> bool {
        self.step > 0.0 && self.step.is_finite()
    }

    /// The distance from 0 to the greatest negative member of the progression, or 0 if there is no progression.
    pub(super) fn compute_distance_below_zero(self) -> f64 {
        if !self.is_discrete() || !self.offset.is_finite() {
            return 0.0;
        }
        let remainder = (-self.offset).rem_euclid(self.step);
        let distance =
            if remainder <= STEP_TOLERANCE * self.step { remainder + self.step } else { remainder };
        // Integers are exact. Otherwise the member must not be lost to rounding.
        if self.step.fract() == 0.0 { distance } else { distance * (1.0 - STEP_TOLERANCE) }
    }

    fn add(self, other: Self) -> Self {
        let (offset, step) = (self.offset + other.offset, compute_common_step(self.step, other.step));
        Self { offset, step, ..Self::from_interval(self.low + other.low, self.high + other.high) }
    }

    pub(super) fn subtract(self, other: Self) -> Self {
        self.add(other.multiply(Self::from_constant(-1.0)))
    }

    fn multiply(self, other: Self) -> Self {
        let product = |a: f64, b: f64| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| product(a, b)));
        let fold = |join: fn(f64, f64) -> f64| corners.into_iter().flatten().fold(f64::NAN, join);
        let interval = Self::from_interval(fold(f64::min), fold(f64::max));
        if interval.low == interval.high {
            return Self::from_constant(interval.low);
        }
        // (a + i·s)(b + j·t) = ab + i·sb + j·ta + ij·st, where a term with the factor 0 or ∞ is absent.
        let steps = [self.step * other.offset.abs(), other.step * self.offset.abs(), self.step * other.step];
        let step = steps.into_iter().filter(|&step| step > 0.0).fold(f64::INFINITY, compute_common_step);
        let is_continuous = self.step == 0.0 || other.step == 0.0;
        Self { offset: self.offset * other.offset, step: if is_continuous { 0.0 } else { step }, ..interval }
    }

    /// The union of the progressions, with the endpoints `join_low` and `join_high` of those of both sets.
    fn join(self, other: Self, join_low: fn(f64, f64) -> f64, join_high: fn(f64, f64) -> f64) -> Self {
        let distance = Some((self.offset - other.offset).abs()).filter(|&distance| distance > 0.0);
        let step = distance.into_iter().fold(compute_common_step(self.step, other.step), compute_common_step);
        Self { low: join_low(self.low, other.low), high: join_high(self.high, other.high), step, ..self }
    }

    fn apply_unary(self, function: Unary) -> Self {
        let magnitude = self.join(Self::from_constant(0.0).subtract(self), f64::max, f64::max);
        let magnitude = Self { low: magnitude.low.max(0.0), ..magnitude };
        let map_increasing =
            |set: Self| Self::from_interval(function.apply(set.low), function.apply(set.high));
        match function {
            _ if self.low == self.high => Self::from_constant(function.apply(self.low)),
            Unary::Abs => magnitude,
            Unary::Floor => map_increasing(self).restrict_to_integers(),
            Unary::Power(2.0) => magnitude.multiply(magnitude),
            Unary::Power(exponent) if exponent > 0.0 && exponent % 2.0 != 1.0 => map_increasing(magnitude),
            Unary::Power(0.0..) | Unary::Exp | Unary::Log | Unary::Tanh => map_increasing(self),
            Unary::Sin | Unary::Cos => Self::from_interval(-1.0, 1.0),
            _ => Self::REALS,
        }
    }

    fn apply_binary(self, function: Binary, other: Self) -> Self {
        match function {
            Binary::Add => self.add(other),
            Binary::Subtract => self.subtract(other),
            Binary::Multiply => self.multiply(other),
            Binary::Divide if other.low == other.high => self.multiply(Self::from_constant(1.0 / other.low)),
            Binary::Maximum => self.join(other, f64::max, f64::max),
            Binary::Minimum => self.join(other, f64::min, f64::min),
            Binary::Less | Binary::LessEqual | Binary::Equal | Binary::NotEqual => Self::BOOLEAN,
            _ => Self::REALS,
        }
    }
}

/// The greatest common divisor of two steps, by Euclid's algorithm with a tolerance.
fn compute_common_step(a: f64, b: f64) -> f64 {
    let (mut larger, mut smaller) = (a.max(b), a.min(b));
    if smaller == 0.0 || larger == f64::INFINITY {
        return smaller;
    }
    let is_integral = larger.fract() == 0.0 && smaller.fract() == 0.0;
    let (min_step, tolerance) =
        if is_integral { (1.0, 0.0) } else { (MIN_RELATIVE_STEP * larger, STEP_TOLERANCE * larger) };
    while smaller > tolerance {
        (larger, smaller) = (smaller, (larger - smaller * (larger / smaller).round()).abs());
    }
    larger.max(min_step.min(a.min(b)))
}

/// The value sets of the nodes that have been analyzed.
pub(super) struct ValueSets {
    variables: Vec<ValueSet>,
    by_node: HashMap<NodeId, Vec<ValueSet>>,
    plateau_nodes: HashSet<NodeId>,
}

impl ValueSets {
    pub(super) fn new(variables: Vec<ValueSet>) -> Self {
        Self { variables, by_node: HashMap::new(), plateau_nodes: HashSet::new() }
    }

    /// Returns the set of entry `index` of an analyzed `node`. A node of length 1 broadcasts.
    pub(super) fn get(&self, graph: &Graph, node: NodeId, index: usize) -> ValueSet {
        let index = index.min(graph.len(node) - 1);
        match graph.op(node) {
            Op::Constant(values) => ValueSet::from_constant(values[index]),
            _ => self.by_node[&node][index],
        }
    }

    /// Analyzes `roots` and the nodes that they depend on.
    pub(super) fn analyze_nodes(&mut self, graph: &Graph, roots: &[NodeId]) {
        for node in graph.find_reachable_through(roots, |node| !self.by_node.contains_key(&node)) {
            let op = graph.op(node);
            if matches!(op, Op::Constant(_)) || self.by_node.contains_key(&node) {
                continue;
            }
            let sets = self.compute_sets(graph, node);
            if matches!(op, Op::Binary(Binary::Maximum | Binary::Minimum, ..) | Op::Select(..))
                || sets.iter().any(|set| set.is_discrete())
                || op.operands().into_iter().any(|operand| self.has_plateau(operand))
            {
                self.plateau_nodes.insert(node);
            }
            self.by_node.insert(node, sets);
        }
    }

    /// Whether the analyzed `node` may be constant on a region.
    pub(super) fn has_plateau(&self, node: NodeId) -> bool {
        self.plateau_nodes.contains(&node)
    }

    fn compute_sets(&self, graph: &Graph, node: NodeId) -> Vec<ValueSet> {
        let (len, zero) = (graph.len(node), ValueSet::from_constant(0.0));
        let get = |operand, index| self.get(graph, operand, index);
        let get_all = |operand| (0..graph.len(operand)).map(move |index| get(operand, index));
        let unite = |a: ValueSet, b: ValueSet| a.join(b, f64::min, f64::max);
        let build = |entry: &dyn Fn(usize) -> ValueSet| (0..len).map(entry).collect();
        match *graph.op(node) {
            Op::Variable => self.variables.clone(),
            Op::Unary(function, a) => build(&|i| get(a, i).apply_unary(function)),
            Op::Binary(function, a, b) => build(&|i| get(a, i).apply_binary(function, get(b, i))),
            Op::Select(_, a, b) => build(&|i| unite(get(a, i), get(b, i))),
            Op::Gather(a, ref indices) => build(&|i| get(a, indices[i] as usize)),
            Op::Concat(ref parts) => parts.iter().flat_map(|&part| get_all(part)).collect(),
            Op::Scatter(a, ref indices) => {
                let mut sums = vec![zero; len];
                get_all(a)
                    .zip(indices.iter())
                    .for_each(|(set, &i)| sums[i as usize] = sums[i as usize].add(set));
                sums
            }
            Op::Scan(a) => {
                let accumulate = |sum: &mut ValueSet, set| {
                    *sum = sum.add(set);
                    Some(*sum)
                };
                get_all(a).scan(zero, accumulate).collect()
            }
            Op::Reduce(reduction, a) => build(&|i| {
                let (segment_length, (function, _)) = (graph.len(a) / len, reduction.operator_and_identity());
                let segment = (i * segment_length..(i + 1) * segment_length).map(|j| get(a, j));
                segment.reduce(|result, set| result.apply_binary(function, set)).unwrap_or(ValueSet::REALS)
            }),
            Op::MatMul { left, right, inner_dimension } => build(&|i| {
                let column_count = (graph.len(right) / inner_dimension.max(1)).max(1);
                let (row, column) = (i / column_count, i % column_count);
                let term =
                    |k| get(left, row * inner_dimension + k).multiply(get(right, k * column_count + column));
                (0..inner_dimension).map(term).fold(zero, ValueSet::add)
            }),
            Op::Quantile { values, .. } => vec![get_all(values).reduce(unite).unwrap_or(ValueSet::REALS)],
            _ => vec![ValueSet::REALS; len],
        }
    }
}
