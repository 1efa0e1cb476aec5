//! The boundaries of the domains of a model's functions, such as 0 for `log`. Derivatives are infinite there,
//! so steps near a boundary are shortened and stay strictly inside it.

use baresim_model::model::{AffineExpr, Atom, Interval, Model, UnivariateFunction};

/// Fraction-to-boundary rule: a step covers at most this fraction of the distance to a domain boundary.
pub(super) const FRACTION_TO_BOUNDARY: f64 = 0.99;

/// The minimum distance from a domain boundary, relative to the variable's scale: for the starting point, and
/// for any iterate.
const INITIAL_BOUNDARY_DISTANCE: f64 = 1e-6;
const MIN_BOUNDARY_DISTANCE: f64 = 1e-15;

/// A starting point within this fraction of an affine argument's terms from its boundary is moved inside, by
/// at most `START_MARGIN` variable scales.
const MIN_START_DISTANCE: f64 = 1e-12;
const START_MARGIN: f64 = 0.05;
const MAX_RELAXATION_SWEEPS: i32 = 100;

/// The domain boundaries of a model.
pub(super) struct DomainBoundaries {
    /// For each variable, the interval between its domain boundaries.
    intervals: Vec<Interval>,
    /// Affine expressions of several variables, each with the lower bound of its domain.
    pub(super) affine_bounds: Vec<(AffineExpr, f64)>,
}

impl DomainBoundaries {
    pub(super) fn from_model(model: &Model, is_used: &[bool]) -> Self {
        let mut boundaries =
            Self { intervals: vec![Interval::REALS; model.variable_count()], affine_bounds: Vec::new() };
        let is_affine_variable = model.compute_affine_mask();
        let mut restrict_domain =
            |expression: AffineExpr, interval: Interval| match model.view(expression).as_single_term() {
                Some((k, scale)) if k < model.variable_count() => {
                    boundaries.intervals[k] = boundaries.intervals[k].intersect(
                        interval.scale_and_shift(1.0 / scale, -model.view(expression).constant / scale),
                    );
                }
                _ if interval.low.is_finite() && model.is_affine(expression, &is_affine_variable) => {
                    boundaries.affine_bounds.push((expression, interval.low))
                }
                _ => {}
            };
        for (atom, _) in
            model.atoms.iter().zip(&is_used[model.variable_count()..]).filter(|(_, is_used)| **is_used)
        {
            match *atom {
                Atom::Univariate(UnivariateFunction::DivergenceTerm(_, 0.0), _) => {}
                Atom::Univariate(UnivariateFunction::Power(..0.0), a) if model.is_nonnegative(a) => {
                    restrict_domain(a, Interval::NONNEGATIVE)
                }
                Atom::Univariate(function, a) => restrict_domain(a, function.domain()),
                Atom::Perspective(generator, a, b) => {
                    restrict_domain(b, Interval::NONNEGATIVE);
                    restrict_domain(
                        a,
                        if generator.domain().0 == 0.0 { Interval::NONNEGATIVE } else { Interval::REALS },
                    );
                }
                _ => {}
            }
        }
        boundaries
    }

    /// Returns the distance from `value` to the nearer domain boundary of variable `k`.
    pub(super) fn compute_distance(&self, k: usize, value: f64) -> f64 {
        (value - self.intervals[k].low).min(self.intervals[k].high - value).max(0.0)
    }

    /// Returns the domain boundary of variable `k`, or 0, if it is within `tolerance` of `value`.
    pub(super) fn snap_to_singularity(&self, k: usize, value: f64, tolerance: f64) -> f64 {
        let candidates = [self.intervals[k].low, self.intervals[k].high, 0.0];
        candidates.into_iter().find(|x| (x - value).abs() <= tolerance).unwrap_or(value)
    }

    /// Moves `point` strictly inside `affine_bounds`, by the relaxation method of Agmon, Motzkin and
    /// Schoenberg. A point that is already inside stays.
    pub(super) fn enter_affine_domains(&self, model: &Model, variable_scales: &[f64], point: &mut [f64]) {
        for sweep in 0..MAX_RELAXATION_SWEEPS {
            let mut is_inside = true;
            for &(expression, boundary) in &self.affine_bounds {
                let view = model.view(expression);
                if !view.has_only_indices_below(point.len()) {
                    continue;
                }
                let distance = view.evaluate(point) - boundary;
                if distance > MIN_START_DISTANCE * view.compute_magnitude(point) {
                    continue;
                }
                is_inside = false;
                let can_move = |&(k, coefficient): &(usize, f64)| {
                    point[k]
                        != self.clamp_to_bounds(model, k, coefficient * f64::INFINITY, variable_scales[k])
                };
                let gradient: Vec<(usize, f64)> = view
                    .terms()
                    .filter(can_move)
                    .map(|(k, coefficient)| (k, coefficient * variable_scales[k]))
                    .collect();
                let norm = gradient.iter().map(|term| term.1 * term.1).sum::<f64>().sqrt();
                // The margin shrinks, in case the common interior is thin.
                let step_length = START_MARGIN * 0.8f64.powi(sweep) - distance / norm;
                for (k, slope) in gradient {
                    let value = point[k] + step_length * slope / norm * variable_scales[k];
                    point[k] = self.clamp_to_bounds(model, k, value, variable_scales[k]);
                }
            }
            if is_inside {
                break;
            }
        }
    }

    /// Like `clamp_to_interior`, and within the variable bounds of `model`.
    pub(super) fn clamp_to_bounds(&self, model: &Model, k: usize, value: f64, variable_scale: f64) -> f64 {
        self.clamp_to_interior(k, value, variable_scale).max(model.lower[k]).min(model.upper[k])
    }

    /// Returns the valid starting value of variable `k` that is nearest to `value`.
    fn clamp_to_interior(&self, k: usize, value: f64, variable_scale: f64) -> f64 {
        let distance = (INITIAL_BOUNDARY_DISTANCE * variable_scale).min(self.intervals[k].width() / 4.0);
        value.max(self.intervals[k].low + distance).min(self.intervals[k].high - distance)
    }

    /// Returns the interval of steps that variable `k` may take from `value`.
    pub(super) fn compute_step_bounds(&self, k: usize, value: f64, variable_scale: f64) -> Interval {
        let max_step = |distance: f64| {
            (FRACTION_TO_BOUNDARY * distance).min(distance - MIN_BOUNDARY_DISTANCE * variable_scale).max(0.0)
        };
        Interval::new(-max_step(value - self.intervals[k].low), max_step(self.intervals[k].high - value))
    }
}
