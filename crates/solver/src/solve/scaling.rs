//! Variable scaling: a center and a scale for each decision variable, derived from the problem.

use std::collections::BTreeMap;

use baresim_model::model::{Atom, Model, UnivariateFunction};
use baresim_model::problem::Problem;

/// Bounds whose range exceeds this multiple of the variable's natural scale are treated as infinite.
const MAX_BOX_TO_SCALE_RATIO: f64 = 1e4;

/// A scale is replaced by the one that the arguments of the atoms imply if they differ by this factor.
const MAX_UNIT_RATIO: f64 = 1e3;

/// A center within the bounds, and the expected range of movement of each variable.
pub(super) struct VariableScaling {
    pub(super) center: Vec<f64>,
    pub(super) scales: Vec<f64>,
}

impl VariableScaling {
    pub(super) fn from_problem(problem: &Problem, model: &Model) -> Self {
        let variable_count = model.original_variable_count;
        let mut center = problem.start.clone().unwrap_or_else(|| compute_term_minimizers(model));
        if model.is_simplex {
            let uniform_mass = 1.0 / variable_count as f64;
            center.iter_mut().for_each(|x| *x = if x.is_nan() { uniform_mass } else { x.max(0.0) });
            let sum: f64 = center.iter().sum();
            center.iter_mut().for_each(|x| *x = if sum.is_normal() { *x / sum } else { uniform_mass });
            let scales = center.iter().map(|x| x.max(uniform_mass)).collect();
            return Self { center, scales };
        }
        let (mut scales, argument_scales) = (compute_row_scales(model), compute_argument_scales(model));
        let mean_magnitude = center.iter().map(|x| x.abs().max(0.0)).sum::<f64>() / variable_count as f64;
        for (k, (center, scale)) in center.iter_mut().zip(&mut scales).enumerate() {
            let (lower, upper) = (model.lower[k], model.upper[k]);
            let natural_scale =
                scale.max(center.abs()).max(mean_magnitude).max(0f64.max(lower).min(upper).abs());
            let natural_scale = if natural_scale.is_normal() { natural_scale } else { 1.0 };
            let natural_scale = match argument_scales.get(&k).map_or(1.0, |unit| unit / natural_scale) {
                ratio if ratio * MAX_UNIT_RATIO < 1.0 || ratio > MAX_UNIT_RATIO && *scale == 0.0 => {
                    (ratio * natural_scale).max(center.abs()).max(0f64.max(lower).min(upper).abs())
                }
                _ => natural_scale,
            };
            let is_bounded = lower < upper && upper - lower < MAX_BOX_TO_SCALE_RATIO * natural_scale.max(1.0);
            *scale = if is_bounded { (upper - lower) / 3.0 } else { natural_scale };
            if center.is_nan() {
                *center = if is_bounded {
                    lower.midpoint(upper)
                } else {
                    0f64.max(lower + natural_scale).min(upper - natural_scale)
                };
            }
            *center = center.max(lower).min(upper);
        }
        Self { center, scales }
    }
}

/// Returns the minimizer of each variable's univariate term, such as a divergence's reference, or NaN if it
/// has none.
fn compute_term_minimizers(model: &Model) -> Vec<f64> {
    let mut minimizers = vec![f64::NAN; model.original_variable_count];
    // The objective's atoms come last, so they take precedence.
    for atom in &model.atoms {
        let (argument, optimal_argument) = match *atom {
            Atom::Univariate(UnivariateFunction::DivergenceTerm(_, reference), argument) => {
                (argument, reference)
            }
            Atom::Univariate(UnivariateFunction::SQUARE, argument) => (argument, 0.0),
            Atom::Max(ref branches) if branches.len() == 2 => (branches[0], 0.0),
            _ => continue,
        };
        let expression = model.view(argument);
        if let Some((k, coefficient)) =
            expression.as_single_term().filter(|term| term.0 < model.original_variable_count)
            && (optimal_argument != expression.constant
                || matches!(atom, Atom::Univariate(UnivariateFunction::DivergenceTerm(..), _)))
        {
            minimizers[k] = (optimal_argument - expression.constant) / coefficient;
        }
    }
    minimizers
}

/// Returns, for each variable, the maximum of |constant| / Σ|coefficient| over the linear rows that contain
/// it.
fn compute_row_scales(model: &Model) -> Vec<f64> {
    let mut scales = vec![0.0f64; model.original_variable_count];
    for expression in model
        .rows
        .iter()
        .map(|row| model.view(row.expr))
        .filter(|expression| expression.has_only_indices_below(model.original_variable_count))
    {
        let scale = expression.constant.abs() / expression.terms().map(|term| term.1.abs()).sum::<f64>();
        expression.terms().for_each(|(k, _)| scales[k] = scales[k].max(scale));
    }
    scales
}

/// Returns, for each variable in a linear predictor such as a regression's, the geometric mean of the changes
/// that alter the predictors by their own size: their constant, or 1 inside a transcendental function.
fn compute_argument_scales(model: &Model) -> BTreeMap<usize, f64> {
    let mut log_sums: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
    for atom in &model.atoms {
        let (argument, min_size) = match *atom {
            Atom::Univariate(UnivariateFunction::SQUARE, argument) => (argument, 0.0),
            Atom::Max(ref branches) if branches.len() == 2 => (branches[0], 0.0),
            Atom::Univariate(
                UnivariateFunction::Exp | UnivariateFunction::Tanh | UnivariateFunction::Special(_),
                argument,
            ) => (argument, 1.0),
            _ => continue,
        };
        let view = model.view(argument);
        let size = view.constant.abs().max(min_size);
        if view.len() > 1 && size > 0.0 && view.has_only_indices_below(model.original_variable_count) {
            for (k, coefficient) in view.terms() {
                let (sum, count) = log_sums.entry(k).or_default();
                (*sum, *count) = (*sum + (size / coefficient.abs()).ln(), *count + 1.0);
            }
        }
    }
    let scales = log_sums.into_iter().map(|(k, (sum, count))| (k, (sum / count).exp()));
    scales.filter(|entry| entry.1.is_normal()).collect()
}
