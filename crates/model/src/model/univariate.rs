//! Smooth univariate functions: derivatives, domains, interval images, curvature and monotonicity.

use baresim_core::Generator;

use crate::expr::{SpecialFunction, Unary};

/// A closed interval, whose endpoints may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const REALS: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    pub const NONNEGATIVE: Self = Self::new(0.0, f64::INFINITY);

    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    pub const fn from_point(x: f64) -> Self {
        Self::new(x, x)
    }

    /// The interval hull of `values`. A NaN extends it to `REALS`.
    pub(crate) fn from_values(values: impl IntoIterator<Item = f64>) -> Self {
        let extend = |interval: Self, x: f64| {
            if x.is_nan() { Self::REALS } else { Self::new(interval.low.min(x), interval.high.max(x)) }
        };
        values.into_iter().fold(Self::new(f64::INFINITY, f64::NEG_INFINITY), extend)
    }

    pub fn width(self) -> f64 {
        self.high - self.low
    }

    pub fn contains(self, x: f64) -> bool {
        self.low <= x && x <= self.high
    }

    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub(crate) fn multiply(self, other: Self) -> Self {
        let product = |a: f64, b: f64| if a == 0.0 || b == 0.0 { 0.0 } else { a * b };
        let endpoint_products = |a| [product(a, other.low), product(a, other.high)];
        Self::from_values(endpoint_products(self.low).into_iter().chain(endpoint_products(self.high)))
    }

    pub fn scale_and_shift(self, scale: f64, offset: f64) -> Self {
        let scaled = self.multiply(Self::from_point(scale));
        Self::new(scaled.low + offset, scaled.high + offset)
    }

    /// 1 if the interval is nonnegative, or −1 if it is nonpositive.
    pub(crate) fn sign(self) -> Option<f64> {
        if self.low >= 0.0 { Some(1.0) } else { (self.high <= 0.0).then_some(-1.0) }
    }
}

/// A univariate function that is smooth in the interior of its domain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnivariateFunction {
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    XLogX,
    Power(f64),
    Special(SpecialFunction),
    /// A divergence term with the given generator and constant reference.
    DivergenceTerm(Generator, f64),
}

impl UnivariateFunction {
    pub const SQUARE: Self = Self::Power(2.0);

    pub fn evaluate(self, x: f64) -> f64 {
        let operation = match self {
            Self::DivergenceTerm(generator, reference) => return generator.evaluate_term(x, reference),
            Self::Special(function) => Unary::Special(function),
            Self::Exp => Unary::Exp,
            Self::Log => Unary::Log,
            Self::Sin => Unary::Sin,
            Self::Cos => Unary::Cos,
            Self::Tanh => Unary::Tanh,
            Self::XLogX => Unary::XLogX,
            Self::Power(exponent) => Unary::Power(exponent),
        };
        operation.apply(x)
    }

    /// The first and second derivatives at `x`.
    pub fn compute_derivatives(self, x: f64) -> (f64, f64) {
        match self {
            Self::Special(function) => function.compute_derivatives(x),
            Self::Exp => (x.exp(), x.exp()),
            Self::Log => (1.0 / x, -1.0 / (x * x)),
            Self::Sin => (x.cos(), -x.sin()),
            Self::Cos => (-x.sin(), -x.cos()),
            Self::Tanh => (x.cosh().powi(-2), -2.0 * x.tanh() * x.cosh().powi(-2)),
            Self::XLogX => (x.ln() + 1.0, 1.0 / x),
            Self::SQUARE => (2.0 * x, 2.0),
            Self::Power(exponent) => (
                exponent * Self::Power(exponent - 1.0).evaluate(x),
                exponent * (exponent - 1.0) * Self::Power(exponent - 2.0).evaluate(x),
            ),
            Self::DivergenceTerm(..) if self.domain().width() == 0.0 => (0.0, 0.0),
            Self::DivergenceTerm(generator, 0.0) => (generator.recession_slope().copysign(x), 0.0),
            Self::DivergenceTerm(generator, reference) => (
                generator.evaluate_derivative(x / reference),
                1.0 / (reference * generator.compute_tilted_variance(x / reference)),
            ),
        }
    }

    /// The smallest closed interval that contains every argument at which the function is finite.
    pub fn domain(self) -> Interval {
        match self {
            Self::Special(function) => Interval::new(function.domain().0, function.domain().1),
            Self::Log | Self::XLogX => Interval::NONNEGATIVE,
            Self::Power(exponent) if exponent.fract() != 0.0 => Interval::NONNEGATIVE,
            Self::DivergenceTerm(generator, 0.0) => {
                let endpoint = |side: f64| {
                    if generator.evaluate_term(side, 0.0).is_finite() { side * f64::INFINITY } else { 0.0 }
                };
                Interval::new(endpoint(-1.0), endpoint(1.0))
            }
            Self::DivergenceTerm(generator, reference) => {
                let (low, high) = generator.domain();
                Interval::new(low * reference, high * reference)
            }
            _ => Interval::REALS,
        }
    }

    fn has_pole_in(self, interval: Interval) -> bool {
        matches!(self, Self::Power(exponent) if exponent < 0.0) && interval.low < 0.0 && interval.high >= 0.0
    }

    /// An enclosure of the function's values on `interval`.
    pub(crate) fn compute_image(self, interval: Interval) -> Interval {
        let interval = interval.intersect(self.domain());
        let stationary_point = match self {
            Self::Sin | Self::Cos => return Interval::new(-1.0, 1.0),
            _ if self.has_pole_in(interval) => return Interval::REALS,
            Self::XLogX => (-1f64).exp(),
            Self::DivergenceTerm(_, reference) => reference,
            _ => 0.0,
        };
        Interval::from_values(
            [interval.low, interval.high, stationary_point.max(interval.low).min(interval.high)]
                .map(|x| self.evaluate(x)),
        )
    }

    /// 1 if the function is convex on `interval`, or −1 if it is concave.
    pub fn classify_curvature(self, interval: Interval) -> Option<f64> {
        let interval = interval.intersect(self.domain());
        match self {
            Self::Exp | Self::XLogX | Self::DivergenceTerm(..) => Some(1.0),
            Self::Log => Some(-1.0),
            Self::Special(function) => function.classify_curvature(interval.low, interval.high),
            Self::Sin | Self::Cos => None,
            Self::Tanh => interval.sign().map(|sign| -sign),
            Self::Power(_) if self.has_pole_in(interval) => None,
            Self::Power(exponent) if exponent % 2.0 == 0.0 => Some(1.0),
            Self::Power(exponent) => {
                interval.sign().map(|sign| sign * (exponent * (exponent - 1.0)).signum())
            }
        }
    }

    /// 1 if the function is increasing on `interval`, or −1 if it is decreasing.
    pub fn classify_monotonicity(self, interval: Interval) -> Option<f64> {
        let interval = interval.intersect(self.domain());
        match self {
            Self::Exp | Self::Log | Self::Tanh | Self::Special(_) => Some(1.0),
            Self::Sin | Self::Cos => None,
            Self::XLogX => interval.scale_and_shift(1.0, -(-1f64).exp()).sign(),
            Self::DivergenceTerm(_, reference) => interval.scale_and_shift(1.0, -reference).sign(),
            Self::Power(_) if self.has_pole_in(interval) => None,
            Self::Power(exponent) if exponent % 2.0 == 0.0 => {
                interval.sign().map(|sign| sign * exponent.signum())
            }
            Self::Power(exponent) => Some(exponent.signum()),
        }
    }

    /// A linear underestimator and overestimator, each as (slope, intercept), on a finite `interval`. Their
    /// distance is quadratic in its width.
    pub(crate) fn compute_linear_estimators(self, interval: Interval) -> [(f64, f64); 2] {
        let interval = interval.intersect(self.domain());
        let line_through = |x: f64, slope: f64, offset: f64| (slope, self.evaluate(x) - slope * x + offset);
        let midpoint = interval.low.midpoint(interval.high);
        let tangent = |offset| line_through(midpoint, self.compute_derivatives(midpoint).0, offset);
        let secant = line_through(
            interval.low,
            (self.evaluate(interval.high) - self.evaluate(interval.low)) / interval.width(),
            0.0,
        );
        let estimators = match self.classify_curvature(interval) {
            Some(1.0) => [tangent(0.0), secant],
            Some(_) => [secant, tangent(0.0)],
            None if self.has_pole_in(interval) => [(f64::NAN, f64::NAN); 2],
            None => {
                // |f″| is largest at an endpoint for an odd power and Φ⁻¹, and at most 1 for the others.
                let max_curvature = [interval.low, interval.high]
                    .iter()
                    .fold(1.0, |maximum, &x| self.compute_derivatives(x).1.abs().max(maximum));
                let max_error = max_curvature * interval.width().powi(2) / 8.0;
                [tangent(-max_error), tangent(max_error)]
            }
        };
        let image = self.compute_image(interval);
        let finite_or_constant =
            |line: (f64, f64), bound| if (line.0 + line.1).is_finite() { line } else { (0.0, bound) };
        [finite_or_constant(estimators[0], image.low), finite_or_constant(estimators[1], image.high)]
    }
}
