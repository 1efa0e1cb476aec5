//! Legalization: rewrites a graph using only the primitives that the shaders implement.

use std::collections::HashMap;
use std::f64::consts::{LOG2_E, LOG10_E};

use baresim_core::Generator;
use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction, SpecialFunction, Unary};

/// Integer exponents up to this magnitude use exponentiation by squaring, which is faster and more accurate.
const MAX_UNROLLED_EXPONENT: f64 = 16.0;

/// A matrix product with more terms would not fit in a tape.
const MAX_MATMUL_TERM_COUNT: usize = 1 << 26;

/// Returns the rewritten graph and its roots, or `None` if only the host can evaluate some node.
///
/// In the result, every `DivergenceTerm` is a power generator with reference 1, and there is no division.
pub(super) fn expand_graph(graph: &Graph, roots: &[NodeId]) -> Option<(Graph, Vec<NodeId>)> {
    let (mut expander, mut node_map) = (Expander(Graph::default()), HashMap::new());
    for node in graph.find_reachable_nodes(roots) {
        let op = graph.op(node).map_operands(|operand| node_map[&operand]);
        node_map.insert(node, expander.expand_node(op, graph.len(node))?);
    }
    Some((expander.0, roots.iter().map(|root| node_map[root]).collect()))
}

struct Expander(Graph);

impl Expander {
    fn expand_node(&mut self, op: Op, len: usize) -> Option<NodeId> {
        Some(match op {
            Op::Unary(Unary::Power(exponent), x) => self.expand_power(x, exponent),
            Op::Unary(Unary::XLogX, x) => {
                let log = self.0.add_unary(Unary::Log, x);
                let product = self.emit_multiply(x, log);
                self.emit_select(x, product, x)
            }
            Op::Unary(Unary::Special(SpecialFunction::StabilizingShift), x) => x,
            Op::Unary(Unary::Special(function @ (SpecialFunction::Log2 | SpecialFunction::Log10)), x) => {
                let log = self.0.add_unary(Unary::Log, x);
                self.emit_scalar_op(
                    Binary::Multiply,
                    log,
                    if function == SpecialFunction::Log2 { LOG2_E } else { LOG10_E },
                )
            }
            Op::Binary(Binary::Divide, a, b) => self.emit_divide(a, b),
            Op::Binary(Binary::DivergenceTerm(generator), q, p) => {
                self.expand_divergence_term(generator, q, p)
            }
            Op::MatMul { inner_dimension: inner, .. }
                if len.saturating_mul(inner) > MAX_MATMUL_TERM_COUNT =>
            {
                return None;
            }
            Op::MatMul { left, right, inner_dimension: inner @ 1.. }
                if self.0.constant_values(left).or(self.0.constant_values(right)).is_none() =>
            {
                self.expand_matmul(left, right, inner, len)
            }
            Op::Quantile { values, weights, level } => self.expand_quantile(values, weights, level)?,
            Op::Cvar { values, weights, level } => self.expand_cvar(values, weights, level)?,
            Op::BoundedLipschitz { .. } | Op::Call(..) => return None,
            op => self.0.add_node(op, len),
        })
    }

    fn emit_multiply(&mut self, a: NodeId, b: NodeId) -> NodeId {
        self.0.add_binary(Binary::Multiply, a, b)
    }

    fn emit_divide(&mut self, a: NodeId, b: NodeId) -> NodeId {
        let inverse = self.expand_power(b, -1.0);
        self.emit_multiply(a, inverse)
    }

    /// Applies `function` to the node `x` and the constant `scalar`.
    fn emit_scalar_op(&mut self, function: Binary, x: NodeId, scalar: f64) -> NodeId {
        let scalar = self.0.add_scalar(scalar);
        self.0.add_binary(function, x, scalar)
    }

    /// `factor`·`x` + `constant`.
    fn emit_affine(&mut self, factor: f64, x: NodeId, constant: f64) -> NodeId {
        let scaled = self.emit_scalar_op(Binary::Multiply, x, factor);
        self.emit_scalar_op(Binary::Add, scaled, constant)
    }

    fn emit_select(&mut self, condition: NodeId, if_true: NodeId, if_false: NodeId) -> NodeId {
        let len =
            [condition, if_true, if_false].map(|node| self.0.len(node)).into_iter().find(|&len| len != 1);
        self.0.add_node(Op::Select(condition, if_true, if_false), len.unwrap_or(1))
    }

    /// +∞ where `a` < `b`, and `otherwise` elsewhere.
    fn emit_infinity_if_less(&mut self, a: NodeId, b: NodeId, otherwise: NodeId) -> NodeId {
        let (is_less, infinity) = (self.0.add_binary(Binary::Less, a, b), self.0.add_scalar(f64::INFINITY));
        self.emit_select(is_less, infinity, otherwise)
    }

    fn expand_power(&mut self, x: NodeId, exponent: f64) -> NodeId {
        let is_unrolled = exponent.fract() == 0.0 && exponent.abs() <= MAX_UNROLLED_EXPONENT;
        match exponent {
            1.0 => x,
            0.5 | -1.0 => self.0.add_unary(Unary::Power(exponent), x),
            _ if !is_unrolled || exponent == 0.0 => self.emit_scalar_op(Binary::Power, x, exponent),
            ..0.0 => {
                let positive_power = self.expand_power(x, -exponent);
                self.expand_power(positive_power, -1.0)
            }
            _ => {
                let half = (exponent / 2.0).floor();
                let (low, high) = (self.expand_power(x, half), self.expand_power(x, exponent - half));
                self.emit_multiply(low, high)
            }
        }
    }

    /// The perspective p φ(q/p), with the limit cases of [`Generator::term`].
    fn expand_divergence_term(&mut self, generator: Generator, q: NodeId, p: NodeId) -> NodeId {
        let (ratio, difference) = (self.emit_divide(q, p), self.0.add_binary(Binary::Subtract, q, p));
        let ratio_minus_one = self.emit_divide(difference, p);
        let value = self.expand_generator(generator, ratio, ratio_minus_one);
        let perspective = self.emit_multiply(p, value);
        if self.0.constant_values(p).is_some_and(|p| p.iter().all(|&p| p > 0.0)) {
            return perspective;
        }
        let (zero, magnitude) = (self.0.add_scalar(0.0), self.0.add_unary(Unary::Abs, q));
        let mut recession_term =
            self.emit_scalar_op(Binary::Multiply, magnitude, generator.recession_slope());
        if !matches!(generator, Generator::TwoGamma(_)) {
            recession_term = self.emit_infinity_if_less(q, zero, recession_term);
        }
        let zero_reference_value = self.emit_select(q, recession_term, q);
        let extended_value = self.emit_select(p, perspective, zero_reference_value);
        self.emit_infinity_if_less(p, zero, extended_value)
    }

    /// φ(`t`). `ratio_minus_one` is `t` − 1, which is more precise near `t` = 1.
    fn expand_generator(&mut self, generator: Generator, t: NodeId, ratio_minus_one: NodeId) -> NodeId {
        let square = self.emit_multiply(ratio_minus_one, ratio_minus_one);
        match generator {
            Generator::Power(2.0) | Generator::Blended(0.0) => {
                self.emit_scalar_op(Binary::Multiply, square, 0.5)
            }
            Generator::Power(_) => self.emit_scalar_op(Binary::DivergenceTerm(generator), t, 1.0),
            Generator::Blended(b) => {
                let blend = self.emit_affine(2.0 * b, t, 2.0 * (1.0 - b));
                let blend = self.emit_scalar_op(Binary::Maximum, blend, 0.0);
                self.emit_divide(square, blend)
            }
            Generator::GeneralizedKl(a) => {
                let mixture = self.emit_affine(a / (1.0 + a), t, 1.0 / (1.0 + a));
                let [ratio_kl, mixture_kl] = [t, mixture]
                    .map(|x| self.emit_scalar_op(Binary::DivergenceTerm(Generator::Power(1.0)), x, 1.0));
                let mixture_kl = self.emit_scalar_op(Binary::Multiply, mixture_kl, (1.0 + a) / a);
                let (value, zero) =
                    (self.0.add_binary(Binary::Subtract, ratio_kl, mixture_kl), self.0.add_scalar(0.0));
                self.emit_infinity_if_less(t, zero, value)
            }
            // With u = (√(1 + x²) − 1)/2, φ = a(2u − log(1 + u)) = a(u + r(1 + u)), where r is the reverse KL
            // generator.
            Generator::TwoGamma(a) => {
                let x_squared = self.emit_scalar_op(Binary::Multiply, square, 1.0 / (a * a));
                let hypotenuse = self.emit_scalar_op(Binary::Add, x_squared, 1.0);
                let hypotenuse = self.expand_power(hypotenuse, 0.5);
                let denominator = self.emit_affine(2.0, hypotenuse, 2.0);
                let u = self.emit_divide(x_squared, denominator);
                let is_infinite = self.emit_scalar_op(Binary::Equal, x_squared, f64::INFINITY);
                let u = self.emit_select(is_infinite, x_squared, u);
                let u_plus_one = self.emit_scalar_op(Binary::Add, u, 1.0);
                let reverse_kl =
                    self.emit_scalar_op(Binary::DivergenceTerm(Generator::Power(0.0)), u_plus_one, 1.0);
                let sum = self.0.add_binary(Binary::Add, u, reverse_kl);
                self.emit_scalar_op(Binary::Multiply, sum, a)
            }
        }
    }

    /// Expands a product of two matrices that both depend on `q` into elementwise products and a segmented
    /// sum.
    fn expand_matmul(&mut self, left: NodeId, right: NodeId, inner: usize, len: usize) -> NodeId {
        let column_count = self.0.len(right) / inner;
        let terms = (0..len)
            .flat_map(|entry| (0..inner).map(move |k| (entry / column_count, k, entry % column_count)));
        let (left_indices, right_indices) = terms
            .map(|(row, k, column)| ((row * inner + k) as u32, (k * column_count + column) as u32))
            .unzip();
        let (left, right) = (self.0.add_gather(left, left_indices), self.0.add_gather(right, right_indices));
        let products = self.emit_multiply(left, right);
        self.0.add_node(Op::Reduce(Reduction::Sum, products), len)
    }

    /// Expands the weighted quantile of constant `values`, which are sorted once, at compile time.
    fn expand_quantile(&mut self, values: NodeId, weights: NodeId, level: f64) -> Option<NodeId> {
        let constant_values = self
            .0
            .constant_values(values)
            .filter(|constant_values| !constant_values.iter().any(|x| x.is_nan()))?;
        let mut order: Vec<u32> = (0..constant_values.len() as u32).collect();
        order.sort_by(|&i, &j| constant_values[i as usize].total_cmp(&constant_values[j as usize]));
        let max_value = self.0.add_scalar(constant_values[*order.last()? as usize]);
        let weight_indices = if self.0.len(weights) == 1 { vec![0; order.len()] } else { order.clone() };
        let (sorted, weights) =
            (self.0.add_gather(values, order), self.0.add_gather(weights, weight_indices));
        let cumulative_weights = self.0.add_node(Op::Scan(weights), self.0.len(weights));
        let total = self.0.add_gather(cumulative_weights, vec![self.0.len(weights) as u32 - 1]);
        let (cdf, level) = (self.emit_divide(cumulative_weights, total), self.0.add_scalar(level));
        let is_reached = self.0.add_binary(Binary::LessEqual, level, cdf);
        let candidates = self.emit_select(is_reached, sorted, max_value);
        let min_candidate = self.0.add_reduction(Reduction::Minimum, candidates);
        // NaN if `total` is 0 or not finite, and otherwise 0.
        let normalized_total = self.emit_divide(total, total);
        let nan_if_invalid = self.emit_scalar_op(Binary::Multiply, normalized_total, 0.0);
        Some(self.0.add_binary(Binary::Add, min_candidate, nan_if_invalid))
    }

    fn expand_cvar(&mut self, values: NodeId, weights: NodeId, level: f64) -> Option<NodeId> {
        let quantile = self.expand_quantile(values, weights, level)?;
        let exceedance = self.0.add_binary(Binary::Subtract, values, quantile);
        let exceedance = self.emit_scalar_op(Binary::Maximum, exceedance, 0.0);
        let weighted = self.emit_multiply(weights, exceedance);
        let [sum, total] = [weighted, weights].map(|node| self.0.add_reduction(Reduction::Sum, node));
        let tail_weight = self.emit_scalar_op(Binary::Multiply, total, 1.0 - level);
        let mean_exceedance = self.emit_divide(sum, tail_weight);
        Some(self.0.add_binary(Binary::Add, quantile, mean_exceedance))
    }
}
