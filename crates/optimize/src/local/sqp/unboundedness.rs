//! Turns the iterates of a diverging solve into paths for the checker.

use super::SqpSolver;
use crate::certificate::{check_curve, check_pole, check_ray};

/// A variable or a component of a step below this fraction of its scale is taken for 0 in a ray or a pole.
const ZERO_FRACTION: f64 = 1e-9;

/// The ratios of the variables' growth rates are raised to each of these powers, so that a curved row that is
/// active on the iterates is strictly satisfied in its leading term.
const ORDER_EXPONENTS: [f64; 2] = [1.25, 0.8];

impl SqpSolver<'_> {
    /// Whether the step from `previous_point` is a ray of unboundedness from `base`, as it is or without its
    /// components that do not diverge.
    pub(super) fn is_step_a_ray(&self, base: &[f64], previous_point: &[f64]) -> bool {
        let step: Vec<f64> =
            self.values.iter().zip(previous_point).map(|(x, previous)| x - previous).collect();
        let min_length = ZERO_FRACTION.sqrt() * self.compute_scaled_norm(&step);
        let remove_small = |(x, scale): (&f64, &f64)| if x.abs() < min_length * scale { 0.0 } else { *x };
        let direction: Vec<f64> = step.iter().zip(&self.variable_scales).map(remove_small).collect();
        min_length > 0.0
            && (check_ray(self.model, base, &direction)
                || direction != step && check_ray(self.model, base, &step))
    }

    /// Whether the objective tends to −∞ between `interior_point` and the singular point next to the iterate.
    pub(super) fn is_at_pole(&self, interior_point: &[f64]) -> bool {
        let snap = |(k, (&x, &scale)): (usize, (&f64, &f64))| {
            self.boundaries.snap_to_singularity(k, x, ZERO_FRACTION * scale)
        };
        let pole: Vec<f64> = self.values.iter().zip(&self.variable_scales).enumerate().map(snap).collect();
        let iterate = &self.values[..pole.len()];
        (pole != iterate && check_pole(self.model, &pole, iterate))
            || (pole != iterate || !self.boundaries.affine_bounds.is_empty())
                && check_pole(self.model, &pole, interior_point)
    }

    /// Whether the variables grow as different powers of one parameter, on a curve of unboundedness from `base`.
    pub(super) fn is_step_on_curve(&self, base: &[f64], previous_point: &[f64]) -> bool {
        let rates: Vec<f64> =
            self.values.iter().zip(previous_point).map(|(x, previous)| (x / previous).ln()).collect();
        let is_growing = |k: usize| rates[k].is_finite() && rates[k] > 0.01;
        let min_rate =
            (0..rates.len()).filter(|&k| is_growing(k)).map(|k| rates[k]).fold(f64::INFINITY, f64::min);
        let direction: Vec<f64> =
            (0..rates.len()).map(|k| if is_growing(k) { self.values[k] } else { 0.0 }).collect();
        ORDER_EXPONENTS.iter().any(|&exponent| {
            let orders: Vec<f64> =
                rates.iter().map(|rate| (rate / min_rate).max(1.0).powf(exponent)).collect();
            check_curve(self.model, base, &direction, &orders)
        })
    }
}
