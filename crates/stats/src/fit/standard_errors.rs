//! Bootstrap standard errors, by refitting the linearized generator to resampled data.
//!
//! Each refit also uses a different scramble of the noise, so the simulation error is included.

use baresim_core::linalg::{add_scaled, dot};
use baresim_core::{Generator, SolveControl};
use baresim_optimize::cma_es::{Score, Search};
use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};
use rayon::prelude::*;

use super::linearization::Linearization;
use super::objective::Objective;
use crate::samples::{compute_variance, minimize_with_cma_es, project_points};

/// Refits by CMA-ES are expensive, so there are fewer. They give the standard errors to within 9%.
const CMA_ES_REFIT_COUNT: usize = 64;
/// A refit lies about half a basis step from the fit and needs two digits of accuracy.
const INITIAL_STEP_SIZE: f64 = 0.5;
const GENERATIONS_PER_DIRECTION: usize = 4;
const MIN_GENERATION_COUNT: usize = 10;

/// Returns the standard error of each parameter, or `None` if a refit fails.
pub(super) fn compute_std_errors(
    control: &SolveControl,
    objective: &Objective,
    linearization: &Linearization,
) -> Option<Vec<f64>> {
    let generated_histograms =
        linearization.rescrambled_histograms.iter().chain([&linearization.histogram]).cycle();
    let replicates: Vec<BootstrapReplicate> = objective
        .bootstrap_histograms()
        .iter()
        .zip(generated_histograms)
        .map(|(a, b)| [&a[..], &b[..]])
        .collect();
    let refits = match objective.kind.generator() {
        Some((generator, _)) => refit_with_newton(generator, objective, linearization, &replicates)?,
        None => refit_with_cma_es(control, objective, linearization, &replicates[..CMA_ES_REFIT_COUNT])?,
    };
    let shifts: Vec<Vec<f64>> =
        refits.iter().map(|refit| project_points(&linearization.basis, refit)).collect();
    let compute_std_dev =
        |k: usize| compute_variance(&shifts.iter().map(|shift| shift[k]).collect::<Vec<f64>>()).sqrt();
    Some((0..shifts[0].len()).map(compute_std_dev).collect())
}

/// The histograms of the data and of the generator in one refit.
type BootstrapReplicate<'a> = [&'a [f64]; 2];

/// One Newton step on Σ b φ(a/b) for each of `replicates`. This is equivalent to the sandwich estimator,
/// which is also valid for a misspecified generator.
fn refit_with_newton(
    generator: Generator,
    objective: &Objective,
    linearization: &Linearization,
    replicates: &[BootstrapReplicate],
) -> Option<Vec<Vec<f64>>> {
    let pseudocount = objective.pseudocount();
    // With t = a/b, the derivative of b φ(t) with respect to b decreases by t φ″(t)/b per unit of a − t b.
    let compute_knot_terms = |(a, b): (&f64, &f64)| {
        let ratio = (a + pseudocount) / (b + pseudocount);
        (ratio, ratio / generator.compute_tilted_variance(ratio) / (b + pseudocount))
    };
    let knot_terms: Vec<(f64, f64)> =
        objective.observed_histogram.iter().zip(&linearization.histogram).map(compute_knot_terms).collect();
    let (jacobian, direction_count) = (&linearization.jacobian, linearization.jacobian.len());
    let hessian_entry = |i: usize, j: usize| {
        knot_terms
            .iter()
            .enumerate()
            .map(|(k, (ratio, sensitivity))| ratio * sensitivity * jacobian[i][k] * jacobian[j][k])
            .sum()
    };
    let hessian =
        Mat::<f64>::from_fn(direction_count, direction_count, hessian_entry).llt(Side::Lower).ok()?;
    let refit = |[a, b]: &BootstrapReplicate| {
        let weighted_residuals: Vec<f64> = knot_terms
            .iter()
            .enumerate()
            .map(|(k, (ratio, sensitivity))| sensitivity * (a[k] - ratio * b[k]))
            .collect();
        hessian
            .solve(Col::from_fn(direction_count, |i| dot(&jacobian[i], &weighted_residuals)))
            .iter()
            .copied()
            .collect()
    };
    Some(replicates.iter().map(refit).collect())
}

/// One CMA-ES run for each of `replicates`, for nonsmooth divergences.
fn refit_with_cma_es(
    control: &SolveControl,
    objective: &Objective,
    linearization: &Linearization,
    replicates: &[BootstrapReplicate],
) -> Option<Vec<Vec<f64>>> {
    let direction_count = linearization.jacobian.len();
    let refit = |(k, &[observed, generated]): (usize, &BootstrapReplicate)| {
        let score = |refit: &Vec<f64>| {
            let mut histogram = project_points(&linearization.jacobian, refit);
            add_scaled(&mut histogram, 1.0, generated);
            histogram.iter_mut().for_each(|mass| *mass = mass.max(0.0));
            Score::from(objective.compute_divergence(observed, &histogram))
        };
        let mut search = Search::new(
            &vec![0.0; direction_count],
            &vec![INITIAL_STEP_SIZE; direction_count],
            control.seed() ^ k as u64,
        )
        .ok()?;
        let max_generations = MIN_GENERATION_COUNT + GENERATIONS_PER_DIRECTION * direction_count;
        Some(
            minimize_with_cma_es(control, &mut search, max_generations, |population| {
                population.iter().map(score).collect()
            })
            .point,
        )
    };
    replicates.par_iter().enumerate().map(refit).collect()
}
