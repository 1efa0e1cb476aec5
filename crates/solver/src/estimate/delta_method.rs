//! The sampling error of a minimum whose reference is an empirical distribution.
//!
//! By the envelope theorem, the derivative of the minimum with respect to the reference equals that of the
//! divergence at the minimizer. The delta method then gives its variance under multinomial sampling.

use baresim_core::Generator;
use baresim_model::problem::Problem;

use super::divergence_terms::{DivergenceTerms, is_renyi};

/// A standard deviation below this fraction of the scale is rounding error in a minimum of 0.
const MIN_RELATIVE_STD_DEV: f64 = 1e-7;

/// Returns the standard error of the minimum due to the finite number of `observations` in `problem`.
///
/// It is valid if `minimizer` is unique and the constraints do not depend on the reference. Returns `None` if
/// `observations` is not set, if the objective is not a smooth divergence, or if the reference is feasible,
/// in which case the minimum is not asymptotically normal.
pub fn sampling_error(problem: &impl AsRef<Problem>, minimizer: &[f64]) -> Option<f64> {
    let problem = problem.as_ref();
    let observation_count = problem.observation_count.filter(|_| minimizer.len() == problem.size())?;
    let DivergenceTerms { generator, scale, reference, center } =
        DivergenceTerms::from_divergence(problem.find_divergence()?)?;
    let minimizer = &minimizer[problem.find_divergence()?.indices.clone()];
    let mass: f64 = reference.iter().sum();
    // A cell with zero reference is never observed, so it contributes no variance.
    let support = || (0..reference.len()).filter(|&k| reference[k] > 0.0);
    let reference_derivative = |k: usize| {
        let ratio = minimizer[k] / reference[k];
        match center {
            Some(center) => {
                compute_cumulant(generator, center[k] / reference[k], ratio)
                    - compute_cumulant(generator, ratio, ratio)
            }
            None => -compute_cumulant(generator, ratio, ratio),
        }
    };
    let mean: f64 = support().map(|k| reference[k] / mass * reference_derivative(k)).sum();
    let std_dev =
        support().map(|k| reference[k] / mass * (reference_derivative(k) - mean).powi(2)).sum::<f64>().sqrt();
    // The Rényi divergence is log(H)/(a − 1), where H is an affine function of the power divergence with
    // slope a(a − 1).
    let outer_derivative = match generator {
        Generator::Power(order) if is_renyi(problem) => {
            order / support().map(|k| reference[k] * (minimizer[k] / reference[k]).powf(order)).sum::<f64>()
        }
        _ => 1.0,
    };
    (std_dev > MIN_RELATIVE_STD_DEV && std_dev.is_finite())
        .then(|| outer_derivative * scale * mass * std_dev / observation_count.sqrt())
}

/// Returns the negated derivative with respect to p of p·[φ(x/p) + φ′(x/p)(q − x)/p], at x/p = `center_ratio`
/// and q/p = `ratio`. If both equal t, it is Λ(φ′(t)) = tφ′(t) − φ(t).
fn compute_cumulant(generator: Generator, center_ratio: f64, ratio: f64) -> f64 {
    if center_ratio == 0.0 {
        return -generator.evaluate(0.0);
    }
    let curvature_term = if ratio == center_ratio {
        0.0
    } else {
        center_ratio * (ratio - center_ratio) / generator.compute_tilted_variance(center_ratio)
    };
    center_ratio * generator.evaluate_derivative(center_ratio) - generator.evaluate(center_ratio)
        + curvature_term
}
