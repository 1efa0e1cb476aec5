//! The Fenchel–Young inequality for each kind of node: f(a) ≥ slopes·a − f*(slopes), reversed if f is concave.

use baresim_core::Generator;
use baresim_model::model::{Interval, UnivariateFunction};

use super::summation::CompensatedSum;
use crate::convex_program::{Node, NodeKind, compute_norm};

/// Moves `slopes` into the domain of the conjugate of `node`, and returns the intercept −f*(`slopes`). It is
/// not finite if no affine function with these slopes bounds the node.
pub(super) fn compute_intercept(node: &Node, slopes: &mut [f64]) -> CompensatedSum {
    match node.kind {
        NodeKind::Identity => slopes[0] = 1.0,
        NodeKind::Univariate(function, range) => {
            let x = invert_derivative(function, range, node.curvature, slopes[0]);
            let x =
                if x.is_nan() || slopes[0].is_nan() { f64::NAN } else { x.max(range.low).min(range.high) };
            let linear_part = if slopes[0] == 0.0 { 0.0 } else { slopes[0] * x };
            return CompensatedSum::from_iter([function.evaluate(x), -linear_part]);
        }
        NodeKind::Max | NodeKind::LogSumExp => {
            slopes.iter_mut().for_each(|slope| *slope = slope.max(0.0));
            let total = slopes.iter().copied().collect::<CompensatedSum>().value();
            slopes.iter_mut().for_each(|slope| *slope /= total);
            if node.kind == NodeKind::LogSumExp {
                let mut entropy: CompensatedSum =
                    slopes.iter().map(|&slope| -UnivariateFunction::XLogX.evaluate(slope)).collect();
                entropy.magnitude += 1.0;
                return entropy;
            }
        }
        NodeKind::PerspectiveLogSumExp => {
            let (last, node) = (slopes.len() - 1, Node { kind: NodeKind::LogSumExp, ..node.clone() });
            let entropy = compute_intercept(&node, &mut slopes[..last]);
            slopes[last] = entropy.value();
        }
        NodeKind::Norm => {
            let divisor =
                slopes.iter().map(|slope| slope * slope).collect::<CompensatedSum>().value().sqrt().max(1.0);
            slopes.iter_mut().for_each(|slope| *slope /= divisor);
        }
        NodeKind::Perspective(generator) => slopes[1] = -evaluate_conjugate(generator, slopes[0]),
        NodeKind::QuadraticOverLinear => slopes[1] = -slopes[0] * slopes[0] / 4.0,
    }
    CompensatedSum::default()
}

/// Sets `slopes` to a subgradient of `node` at `arguments`, or to 0 where the derivative is infinite.
pub(super) fn set_tangent_slopes(node: &Node, arguments: &[f64], slopes: &mut [f64]) {
    let mut set_each = |compute_slope: &dyn Fn(f64) -> f64| {
        slopes.iter_mut().zip(arguments).for_each(|(slope, &x)| *slope = compute_slope(x))
    };
    match node.kind {
        NodeKind::Identity => set_each(&|_| 1.0),
        NodeKind::Univariate(function, _) => set_each(&|x| function.compute_derivatives(x).0),
        NodeKind::Max => {
            let maximum = node.kind.evaluate(arguments);
            set_each(&|x| f64::from(x == maximum))
        }
        NodeKind::Norm => {
            let norm = compute_norm(arguments);
            set_each(&|x| x / norm)
        }
        NodeKind::LogSumExp => {
            let value = node.kind.evaluate(arguments);
            set_each(&|x| (x - value).exp())
        }
        NodeKind::PerspectiveLogSumExp => {
            let (value, t) = (node.kind.evaluate(arguments), arguments[arguments.len() - 1]);
            set_each(&|x| ((x - value) / t).exp())
        }
        NodeKind::Perspective(generator) => set_each(&|x| generator.evaluate_derivative(x / arguments[1])),
        NodeKind::QuadraticOverLinear => set_each(&|x| 2.0 * x / arguments[1]),
    }
    slopes.iter_mut().filter(|slope| !slope.is_finite()).for_each(|slope| *slope = 0.0);
}

fn evaluate_conjugate(generator: Generator, slope: f64) -> f64 {
    let ratio = generator.compute_tilted_mean(slope);
    slope * ratio - generator.evaluate(ratio)
}

/// The argument at which the derivative of `function` equals `slope`, or the end of the domain at which it is
/// nearest to `slope`.
fn invert_derivative(function: UnivariateFunction, range: Interval, curvature: f64, slope: f64) -> f64 {
    match function {
        UnivariateFunction::Exp => slope.max(0.0).ln(),
        UnivariateFunction::Log => 1.0 / slope.max(0.0).abs(),
        UnivariateFunction::XLogX => (slope - 1.0).exp(),
        UnivariateFunction::SQUARE => slope / 2.0,
        UnivariateFunction::Power(exponent) => {
            let is_negative = range.low < 0.0 && (range.high <= 0.0 || slope < 0.0);
            let side = if is_negative { -1.0f64 } else { 1.0 };
            side * (slope * side.powf(exponent + 1.0) / exponent).max(0.0).abs().powf(1.0 / (exponent - 1.0))
        }
        UnivariateFunction::DivergenceTerm(generator, reference) => {
            reference * generator.compute_tilted_mean(slope)
        }
        _ => {
            // Bisection in the order of the bit patterns takes 64 steps on any range.
            let to_ordinal = |x: f64| (x.abs().min(f64::MAX).to_bits() as i64) * if x < 0.0 { -1 } else { 1 };
            let from_ordinal = |ordinal: i64| f64::from_bits(ordinal.unsigned_abs()).copysign(ordinal as f64);
            let (mut low, mut high) = (to_ordinal(range.low), to_ordinal(range.high));
            let compute_excess =
                |ordinal| curvature * (function.compute_derivatives(from_ordinal(ordinal)).0 - slope);
            while low.abs_diff(high) > 1 {
                let middle = low.midpoint(high);
                let excess = compute_excess(middle);
                let is_below = if excess.is_nan() { middle < 0 } else { excess < 0.0 };
                *(if is_below { &mut low } else { &mut high }) = middle;
            }
            let is_stationary = compute_excess(low).abs() <= 1e-9 * slope.abs();
            match (low == to_ordinal(range.low), high == to_ordinal(range.high)) {
                (true, _) => range.low,
                (_, true) => range.high,
                _ if is_stationary => from_ordinal(low),
                _ => f64::NAN,
            }
        }
    }
}
