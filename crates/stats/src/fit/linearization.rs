//! Linearization of the generator's histogram in the parameters, at a fit.
//!
//! The Jacobian uses central differences over a few standard errors, so the generator may be discontinuous.
//! If parameters are nearly collinear, the differences are recomputed along the principal axes.

use rayon::prelude::*;

use super::objective::Objective;
use crate::samples::{Columns, build_basis_vector, compute_principal_axes, project_points};

/// The χ² distance of a step, as a multiple of the noise floor: two standard errors.
const STEP_DISTANCE: f64 = 4.0;
const MAX_ITERATIONS: usize = 3;
/// If the smallest eigenvalue is below this fraction of the largest, errors in the Jacobian dominate it.
const MIN_EIGENVALUE_RATIO: f64 = 0.05;
/// Parameters are collinear if their joint step exceeds their individual steps by this factor.
const MAX_STEP_RATIO: f64 = 1e5;
/// The linearization is invalid if the second difference exceeds this multiple of the first.
const MAX_NONLINEARITY: f64 = 1.5;

/// The histogram as a linear function of the parameters.
pub(super) struct Linearization {
    /// The histogram at the fitted parameters.
    pub(super) histogram: Vec<f64>,
    /// The same histogram under other scrambles of the noise.
    pub(super) rescrambled_histograms: Vec<Vec<f64>>,
    /// Parameter displacements that span the free parameters.
    pub(super) basis: Columns,
    /// The change in the histogram per vector of `basis`.
    pub(super) jacobian: Columns,
}

/// Finite differences of the histogram at `point`.
pub(super) struct FiniteDifferences<'a> {
    objective: &'a Objective<'a>,
    point: &'a [f64],
    histogram: Vec<f64>,
    rescrambled_histograms: Vec<Vec<f64>>,
    target_distance: f64,
}

impl<'a> FiniteDifferences<'a> {
    /// Returns `None` if the generator is undefined at `point`.
    pub(super) fn new(objective: &'a Objective, point: &'a [f64]) -> Option<Self> {
        let (histogram, rescrambled_histograms) =
            (objective.compute_histogram(point).ok()?, objective.compute_rescrambled_histograms(point));
        let target_distance =
            STEP_DISTANCE * objective.compute_noise_floor(&histogram, &rescrambled_histograms);
        Some(Self { objective, point, histogram, rescrambled_histograms, target_distance })
    }

    /// Returns the step length for parameter `k` alone, or `None` if it has no effect.
    pub(super) fn find_parameter_step(&self, k: usize) -> Option<f64> {
        let initial_step = if self.point[k] == 0.0 { 1.0 } else { self.point[k].abs() / 16.0 };
        self.objective.find_step_length(
            self.point,
            &build_basis_vector(self.point.len(), k),
            initial_step,
            self.target_distance,
        )
    }

    /// Builds the linearization from `steps`, the index and step length of each free parameter. On failure,
    /// the error is the index of the parameter with the largest step ratio.
    pub(super) fn build_linearization(self, steps: &[(usize, f64)]) -> Result<Linearization, usize> {
        let scale_direction =
            |direction: &[f64], step: f64| direction.iter().map(|x| x * step).collect::<Vec<f64>>();
        let find_max_step_ratio = |displacement: &[f64]| {
            let step_ratios = steps.iter().map(|&(k, step)| (k, displacement[k].abs() / step));
            step_ratios.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, 0.0))
        };
        let mut basis: Columns = steps
            .iter()
            .map(|&(k, step)| scale_direction(&build_basis_vector(self.point.len(), k), step))
            .collect();
        for _ in 0..MAX_ITERATIONS {
            let (jacobian, nonlinearities): (Columns, Vec<f64>) =
                basis.par_iter().map(|displacement| self.compute_central_difference(displacement)).unzip();
            let axes = compute_principal_axes(
                &jacobian
                    .iter()
                    .map(|difference| self.standardize_difference(difference))
                    .collect::<Columns>(),
            );
            if axes.iter().all(|axis| axis.0 > MIN_EIGENVALUE_RATIO * axes[0].0) {
                let is_regular = |k: &usize| {
                    nonlinearities[*k] < MAX_NONLINEARITY
                        && find_max_step_ratio(&basis[*k]).1 < MAX_STEP_RATIO
                };
                return match (0..basis.len()).rfind(|k| !is_regular(k)) {
                    Some(k) => Err(find_max_step_ratio(&basis[k]).0),
                    None => Ok(Linearization {
                        histogram: self.histogram,
                        rescrambled_histograms: self.rescrambled_histograms,
                        basis,
                        jacobian,
                    }),
                };
            }
            let step_along_axis = |(eigenvalue, axis): &(f64, Vec<f64>)| {
                let (direction, initial_step) =
                    (project_points(&basis, axis), (axes[0].0 / eigenvalue).sqrt().min(MAX_STEP_RATIO));
                let step = self.objective.find_step_length(
                    self.point,
                    &direction,
                    initial_step,
                    self.target_distance,
                );
                step.map(|step| scale_direction(&direction, step)).ok_or(find_max_step_ratio(&direction).0)
            };
            basis = axes.iter().map(step_along_axis).collect::<Result<_, usize>>()?;
        }
        Err(find_max_step_ratio(&basis[basis.len() - 1]).0)
    }

    /// Returns the central difference of the histogram over `displacement`, and the relative size of the
    /// second difference.
    fn compute_central_difference(&self, displacement: &[f64]) -> (Vec<f64>, f64) {
        let shifted_histograms = self.objective.compute_central_histograms(self.point, displacement, 1.0);
        let step_count = shifted_histograms.iter().flatten().count().max(1) as f64;
        let [backward, forward] = shifted_histograms
            .each_ref()
            .map(|shifted_histogram| shifted_histogram.as_ref().unwrap_or(&self.histogram));
        let midpoint: Vec<f64> =
            backward.iter().zip(forward).map(|(backward, forward)| backward.midpoint(*forward)).collect();
        let squared_nonlinearity = 4.0
            * self.objective.compute_chi_square_distance(&midpoint, &self.histogram)
            / self.objective.compute_chi_square_distance(backward, forward);
        (
            backward
                .iter()
                .zip(forward)
                .map(|(backward, forward)| (forward - backward) / step_count)
                .collect(),
            squared_nonlinearity.sqrt(),
        )
    }

    /// Divides `difference` by each bin's sampling noise. Adding `target_distance` to each mass regularizes
    /// nearly empty bins.
    fn standardize_difference(&self, difference: &[f64]) -> Vec<f64> {
        difference
            .iter()
            .zip(&self.histogram)
            .map(|(change, mass)| change / (mass + self.target_distance).sqrt())
            .collect()
    }
}
