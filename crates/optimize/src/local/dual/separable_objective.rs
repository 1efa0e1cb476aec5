//! A separable objective: a sum of one convex term per variable, all with the same generator.

use baresim_core::Generator;
use baresim_model::model::{AffineExpr, Atom, Model, UnivariateFunction};

/// `constant` + Σ weight·φ((q − offset)/scale) + `linear_cost`·q.
///
/// A variable with weight 0 is fixed, or is a cell whose reference is 0. Its value is its offset.
#[derive(Clone, Debug)]
pub struct SeparableObjective {
    pub(crate) generator: Generator,
    pub(crate) weights: Vec<f64>,
    pub(crate) scales: Vec<f64>,
    pub(crate) offsets: Vec<f64>,
    pub(crate) linear_cost: Vec<f64>,
    pub(crate) constant: f64,
}

/// The minimizer of one variable's term plus a linear cost.
pub(super) struct TermMinimum {
    pub(super) value: f64,
    /// The decrease in `value` per unit increase in the cost.
    pub(super) inverse_curvature: f64,
    /// weight·φ at `value`.
    pub(super) divergence: f64,
}

impl SeparableObjective {
    /// Creates the objective Σ ½ `curvature`·q² + `linear_cost`·q.
    pub fn from_quadratic(curvature: Vec<f64>, linear_cost: Vec<f64>) -> Self {
        let (scales, offsets) = (vec![1.0; linear_cost.len()], vec![-1.0; linear_cost.len()]);
        Self {
            generator: Generator::Power(2.0),
            weights: curvature,
            scales,
            offsets,
            linear_cost,
            constant: 0.0,
        }
    }

    /// Returns `None` unless `expression` has exactly one convex term for each variable that is not fixed.
    pub fn from_expression(model: &Model, expression: AffineExpr) -> Option<Self> {
        let (variable_count, view) = (model.variable_count(), model.view(expression));
        if view.has_only_indices_below(variable_count) {
            return None;
        }
        // Zero-initialized pages use no memory until they are written, so each term writes only its nonzero
        // fields.
        let [weights, scales, offsets, linear_cost] = std::array::from_fn(|_| vec![0.0; variable_count]);
        let mut objective = Self {
            generator: Generator::Power(1.0),
            weights,
            scales,
            offsets,
            linear_cost,
            constant: view.constant,
        };
        let mut generator = None;
        let mut pending = vec![(expression, 1.0)];
        while let Some((expression, factor)) = pending.pop() {
            for (index, coefficient) in model.view(expression).terms() {
                match model.get_atom(index) {
                    None => objective.linear_cost[index] += factor * coefficient,
                    Some(&Atom::Univariate(function, argument)) => {
                        let term_generator =
                            objective.add_term(model, function, argument, factor * coefficient)?;
                        (term_generator.is_none()
                            || *generator.get_or_insert(term_generator) == term_generator)
                            .then_some(())?;
                    }
                    Some(&Atom::Auxiliary(inner)) if pending.is_empty() && factor == 1.0 => {
                        objective.constant += coefficient * model.view(inner).constant;
                        pending.push((inner, coefficient));
                    }
                    Some(_) => return None,
                }
            }
        }
        objective.generator = generator??;
        for k in (0..variable_count).filter(|&k| objective.weights[k] == 0.0) {
            (model.lower[k] == model.upper[k] || objective.scales[k] != 0.0 && model.lower[k].is_finite())
                .then_some(())?;
            objective.offsets[k] = model.lower[k];
        }
        Some(objective)
    }

    /// Adds `factor`·`function`(`argument`). Returns `None` if the term is unsupported, `Some(None)` if it
    /// has no curvature, and its generator otherwise.
    fn add_term(
        &mut self,
        model: &Model,
        function: UnivariateFunction,
        argument: AffineExpr,
        factor: f64,
    ) -> Option<Option<Generator>> {
        let ((k, scale), shift) = (model.view(argument).as_single_term()?, model.view(argument).constant);
        let (&lower, &upper) = (model.lower.get(k)?, model.upper.get(k)?);
        if lower == upper {
            self.constant += factor * function.evaluate(scale * lower + shift);
            return Some(None);
        }
        // function(u) = amplitude·φ(u/reference) + slope·u + intercept.
        let (generator, reference, amplitude, slope, intercept) = match function {
            UnivariateFunction::DivergenceTerm(generator, 0.0)
                if scale * lower + shift >= 0.0 && scale > 0.0 =>
            {
                (generator, 1.0, 0.0, generator.recession_slope(), 0.0)
            }
            UnivariateFunction::DivergenceTerm(_, 0.0) => return None,
            UnivariateFunction::DivergenceTerm(generator, reference) => {
                (generator, reference, reference, 0.0, 0.0)
            }
            UnivariateFunction::XLogX => (Generator::Power(1.0), 1.0, 1.0, 1.0, -1.0),
            UnivariateFunction::Log => (Generator::Power(0.0), 1.0, -1.0, 1.0, -1.0),
            UnivariateFunction::SQUARE => {
                self.set_term(k, 2.0 * factor * scale * scale, 1.0, -shift / scale - 1.0)?;
                return Some(Some(Generator::Power(2.0)));
            }
            UnivariateFunction::Power(exponent) if (scale * lower).min(scale * upper) + shift >= 0.0 => {
                (Generator::Power(exponent), 1.0, exponent * (exponent - 1.0), exponent, 1.0 - exponent)
            }
            _ => return None,
        };
        self.set_term(k, factor * amplitude, reference / scale, -shift / scale)?;
        if slope != 0.0 {
            self.linear_cost[k] += factor * slope * scale;
            self.constant += factor * (slope * shift + intercept);
        }
        Some((amplitude != 0.0).then_some(generator))
    }

    fn set_term(&mut self, k: usize, weight: f64, scale: f64, offset: f64) -> Option<()> {
        (self.scales[k] == 0.0 && weight >= 0.0 && (weight + scale + offset).is_finite()).then(|| {
            (self.weights[k], self.scales[k]) = (weight, scale);
            if offset != 0.0 {
                self.offsets[k] = offset;
            }
        })
    }

    /// Minimizes the term of variable `k` plus `cost`·q over [`lower`, `upper`]. `cost` includes
    /// `linear_cost[k]`.
    #[inline]
    pub(super) fn minimize_term(&self, k: usize, cost: f64, lower: f64, upper: f64) -> TermMinimum {
        let (weight, scale, offset) = (self.weights[k], self.scales[k], self.offsets[k]);
        if weight == 0.0 {
            return TermMinimum { value: offset, inverse_curvature: 0.0, divergence: 0.0 };
        }
        let tilt = -cost * (scale / weight);
        let ratio = self.generator.compute_tilted_mean(tilt);
        let unconstrained_value = if self.generator == Generator::Power(2.0) {
            (offset + scale) + scale * tilt
        } else {
            offset + scale * ratio
        };
        if !(lower < unconstrained_value && unconstrained_value < upper) {
            let value = unconstrained_value.max(lower).min(upper);
            let (min_ratio, max_ratio) = self.generator.domain();
            let divergence =
                weight * self.generator.evaluate(((value - offset) / scale).max(min_ratio).min(max_ratio));
            return TermMinimum { value, inverse_curvature: 0.0, divergence };
        }
        let generator_value = match self.generator {
            Generator::Power(1.0) => ratio * tilt - (ratio - 1.0),
            Generator::Power(2.0) => tilt * tilt / 2.0,
            other => other.evaluate(ratio),
        };
        TermMinimum {
            value: unconstrained_value,
            inverse_curvature: self.compute_inverse_curvature(k, ratio),
            divergence: weight * generator_value,
        }
    }

    /// Returns the reciprocal of the second derivative of the term of variable `k` at `ratio`.
    #[inline]
    pub fn compute_inverse_curvature(&self, k: usize, ratio: f64) -> f64 {
        if self.weights[k] == 0.0 {
            0.0
        } else {
            self.scales[k]
                * (self.scales[k] / self.weights[k])
                * self.generator.compute_tilted_variance(ratio)
        }
    }

    /// Returns the argument t of φ when variable `k` equals `value`.
    pub(crate) fn compute_ratio(&self, k: usize, value: f64) -> f64 {
        (value - self.offsets[k]) / self.scales[k]
    }

    /// Returns the partial derivative of the objective with respect to variable `k` at `value`.
    pub(crate) fn compute_derivative(&self, k: usize, value: f64) -> f64 {
        let divergence_derivative = || {
            self.weights[k] / self.scales[k]
                * self.generator.evaluate_derivative(self.compute_ratio(k, value))
        };
        self.linear_cost[k] + if self.weights[k] == 0.0 { 0.0 } else { divergence_derivative() }
    }

    /// Evaluates the objective at `point`.
    pub fn evaluate(&self, point: &[f64]) -> f64 {
        let evaluate_term = |k: usize| {
            if self.weights[k] == 0.0 {
                0.0
            } else {
                self.weights[k] * self.generator.evaluate(self.compute_ratio(k, point[k]))
            }
        };
        self.constant
            + (0..point.len()).map(|k| evaluate_term(k) + self.linear_cost[k] * point[k]).sum::<f64>()
    }
}
