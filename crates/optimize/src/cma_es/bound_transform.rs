//! Box-constraint handling: maps the real line onto an interval, so that a minimum on a bound becomes a
//! smooth unconstrained minimum.
//!
//! The map is the identity in the interior, quadratic within `margin` of each bound, and a reflection beyond,
//! as in the boundary transformation of Hansen's CMA-ES.

/// The transform for the bounds of one variable.
#[derive(Clone, Copy, Debug)]
pub(super) struct BoundTransform {
    lower: f64,
    upper: f64,
    margin: f64,
}

impl BoundTransform {
    pub(super) fn new(lower: f64, upper: f64, deviation: f64) -> Self {
        Self { lower, upper, margin: (deviation / 4.0).min((upper - lower) / 4.0) }
    }

    /// Maps the unconstrained coordinate `x` into `[lower, upper]`.
    pub(super) fn apply(self, mut x: f64) -> f64 {
        let Self { lower, upper, margin } = self;
        let (left, right) = (lower - margin, upper + margin);
        if margin == 0.0 {
            return x.clamp(lower, upper);
        }
        if x < left || x > right {
            let period = 2.0 * (right - left);
            x = if period.is_finite() { left + (x - left).rem_euclid(period) } else { x };
            x = if x < left { 2.0 * left - x } else { x.min(2.0 * right - x) };
        }
        if x < lower + margin {
            lower + (x - left).powi(2) / (4.0 * margin)
        } else if x > upper - margin {
            upper - (x - right).powi(2) / (4.0 * margin)
        } else {
            x
        }
    }

    /// Returns a preimage under `apply` of `point` clamped to `[lower, upper]`.
    pub(super) fn invert(self, point: f64) -> f64 {
        let Self { lower, upper, margin } = self;
        let point = point.clamp(lower, upper);
        if point < lower + margin {
            lower - margin + 2.0 * (margin * (point - lower)).sqrt()
        } else if point > upper - margin {
            upper + margin - 2.0 * (margin * (upper - point)).sqrt()
        } else {
            point
        }
    }
}
