//! The proposal distribution of the displacements: exponential in the distance from each active constraint,
//! and Gaussian in the tangent space.
//!
//! This is the limit of the conditional distribution of V_n given a hit, so the weights are nearly equal for
//! any number of active constraints. A tilted distribution, which has mass on both sides of each boundary,
//! loses a factor of √n per constraint.

use std::f64::consts::TAU;

use baresim_core::linalg::{add_scaled, compute_eigendecomposition, dot};
use faer::Mat;
use rand::RngExt;
use rand_distr::Exp1;

use super::retraction::Retraction;
use crate::estimate::gram_schmidt::NormalBasis;
use crate::estimate::{LANE_COUNT, Random, sample_standard_normals};

/// The finite-difference steps for slopes and curvatures, both much larger than the retraction tolerance.
const SLOPE_STEP: f64 = 1e-7;
const CURVATURE_STEP: f64 = 1e-4;
/// A directional derivative below this, away from an active constraint, shows that the point is not a
/// minimizer.
const MIN_OPTIMAL_SLOPE: f64 = -1e-5;
/// A smaller slope away from an active constraint would require too large an n, so samples are conditioned on
/// that boundary.
const MIN_SAMPLED_SLOPE: f64 = 1e-3;
/// A smaller curvature is rounding error: the minimizer is not isolated, and κ cannot be determined by
/// varying n.
const MIN_CURVATURE: f64 = 1e-4;
/// An isotropic curvature is used if it adds at most this standard deviation to the log weights.
const MAX_ANISOTROPY_STD_DEV: f64 = 0.15;
/// The fraction of the samples that cross the boundary of a one-sided constraint, to detect any feasible
/// region beyond it.
const CROSSING_PROBABILITY: f64 = 0.125;

/// The exponential distribution of the distance from one active constraint.
struct ExponentialComponent {
    constraint_index: usize,
    /// The reciprocal of the objective's slope on the positive and on the negative side, or 0 for an
    /// infeasible side.
    inverse_slopes: [f64; 2],
}

/// The distribution of the displacements, parameterized by `scaled_n`.
pub(super) struct Proposal {
    components: Vec<ExponentialComponent>,
    /// The indices into `components` of those with only one feasible side.
    one_sided_indices: Vec<usize>,
    tangent_distribution: TangentDistribution,
    /// The term of every log weight that is independent of `scaled_n` and of the sample.
    log_constant: f64,
}

/// The standard deviations in the tangent space, at `scaled_n` = 1.
enum TangentDistribution {
    Isotropic(f64),
    PrincipalAxes(Vec<Vec<f64>>),
}

impl Proposal {
    /// Estimates the slopes and the curvature by finite differences. Returns `None` if they are inconsistent
    /// with a minimum.
    pub(super) fn fit(retraction: &mut Retraction, rng: &mut Random) -> Option<Self> {
        let baseline = retraction.evaluate_increases(&vec![0.0; retraction.dimension()])?[0];
        let components = fit_exponential_components(retraction, baseline)?;
        if components.is_empty() && retraction.tangent_dimension() == 0 {
            return None;
        }
        let (tangent_distribution, log_std_dev_sum) =
            match estimate_isotropic_curvature(retraction, baseline, rng)? {
                Some(curvature) => (
                    TangentDistribution::Isotropic(curvature.powf(-0.5)),
                    -0.5 * curvature.ln() * retraction.tangent_dimension() as f64,
                ),
                None => compute_principal_axes(retraction, baseline)?,
            };
        // The distribution is conditioned on the active constraints that have no exponential component.
        let mut conditioned_basis = NormalBasis::default();
        for (_, constraint) in retraction
            .active_constraints
            .iter()
            .enumerate()
            .filter(|(i, _)| components.iter().all(|component| component.constraint_index != *i))
        {
            conditioned_basis.add_normal(&constraint.normal);
        }
        let log_inverse_slope_sum: f64 = components
            .iter()
            .map(|component| (component.inverse_slopes[0] + component.inverse_slopes[1]).ln())
            .sum();
        let log_constant = log_std_dev_sum + log_inverse_slope_sum + conditioned_basis.log_volume
            - retraction.basis.log_volume;
        let one_sided_indices =
            (0..components.len()).filter(|&i| components[i].inverse_slopes.contains(&0.0)).collect();
        Some(Self { components, one_sided_indices, tangent_distribution, log_constant })
    }

    /// Appends one displacement to `displacements`. Returns whether it crosses a boundary to the infeasible
    /// side, and its log weight before `scaled_n` times the objective's increase is subtracted.
    pub(super) fn sample_displacement(
        &self,
        retraction: &Retraction,
        scaled_n: f64,
        rng: &mut Random,
        displacements: &mut Vec<f64>,
    ) -> (bool, f64) {
        let start_index = displacements.len();
        let mut negative_log_density =
            self.tangent_distribution.sample_displacement(retraction, scaled_n, rng, displacements);
        let crossing_probability = if self.one_sided_indices.is_empty() { 0.0 } else { CROSSING_PROBABILITY };
        let crossed_index = rng
            .random_bool(crossing_probability)
            .then(|| self.one_sided_indices[rng.random_range(..self.one_sided_indices.len())]);
        for (
            index,
            &ExponentialComponent { constraint_index, inverse_slopes: [positive_scale, negative_scale] },
        ) in self.components.iter().enumerate()
        {
            let exponential_variate: f64 = rng.sample(Exp1);
            let signed_scale = if rng.random::<f64>() * (positive_scale + negative_scale) < positive_scale {
                positive_scale
            } else {
                -negative_scale
            };
            let signed_scale = if crossed_index == Some(index) { -signed_scale } else { signed_scale };
            add_scaled(
                &mut displacements[start_index..],
                exponential_variate * signed_scale / scaled_n,
                &retraction.basis.dual_vectors[constraint_index],
            );
            negative_log_density += exponential_variate;
        }
        let branch_probability = if crossed_index.is_some() {
            crossing_probability / self.one_sided_indices.len() as f64
        } else {
            1.0 - crossing_probability
        };
        (crossed_index.is_some(), negative_log_density - branch_probability.ln())
    }

    /// Returns the logarithm of the factor common to all weights at `scaled_n`.
    pub(super) fn compute_log_normalizer(&self, scaled_n: f64) -> f64 {
        self.log_constant - 0.5 * self.components.len() as f64 * (TAU * scaled_n).ln()
    }
}

impl TangentDistribution {
    /// Appends a Gaussian tangent vector to `displacements`, and returns half its squared standardized norm.
    fn sample_displacement(
        &self,
        retraction: &Retraction,
        scaled_n: f64,
        rng: &mut Random,
        displacements: &mut Vec<f64>,
    ) -> f64 {
        let start_index = displacements.len();
        displacements.resize(start_index + retraction.dimension(), 0.0);
        let (displacement, size_factor) = (&mut displacements[start_index..], scaled_n.sqrt().recip());
        let standard_normals = match self {
            Self::Isotropic(std_dev) => {
                let tangent = sample_tangent_vector(retraction, rng);
                add_scaled(displacement, std_dev * size_factor, &tangent);
                tangent
            }
            Self::PrincipalAxes(axes) => {
                let standard_normals = sample_standard_normals(rng, axes.len());
                axes.iter()
                    .zip(&standard_normals)
                    .for_each(|(axis, x)| add_scaled(displacement, x * size_factor, axis));
                standard_normals
            }
        };
        dot(&standard_normals, &standard_normals) / 2.0
    }
}

/// Samples a standard normal vector in the tangent space of the active constraints.
fn sample_tangent_vector(retraction: &Retraction, rng: &mut Random) -> Vec<f64> {
    let mut vector = sample_standard_normals(rng, retraction.dimension());
    retraction.basis.project_to_null_space(&mut vector);
    vector
}

/// Returns the objective's increase over `baseline` at `step` and −`step` along each of `directions`.
fn evaluate_two_sided_increases(
    retraction: &mut Retraction,
    baseline: f64,
    step: f64,
    directions: &[Vec<f64>],
) -> Option<Vec<[f64; 2]>> {
    let scale_direction =
        |direction: &Vec<f64>| [step, -step].map(|step| direction.iter().map(|x| step * x).collect());
    let displacements: Vec<Vec<f64>> = directions.iter().flat_map(scale_direction).collect();
    let increases = retraction.evaluate_increases(&displacements.concat())?;
    baseline.is_finite().then(|| {
        increases.as_chunks::<2>().0.iter().map(|pair| [pair[0] - baseline, pair[1] - baseline]).collect()
    })
}

/// Returns a component for each active constraint from whose boundary samples deviate. Samples stay on the
/// other boundaries, such as those of equalities.
fn fit_exponential_components(
    retraction: &mut Retraction,
    baseline: f64,
) -> Option<Vec<ExponentialComponent>> {
    let dual_vectors = retraction.basis.dual_vectors.clone();
    let mut components = Vec::new();
    for (constraint_index, increases) in
        evaluate_two_sided_increases(retraction, baseline, SLOPE_STEP, &dual_vectors)?.into_iter().enumerate()
    {
        let min_slope = increases[0].min(increases[1])
            / SLOPE_STEP
            / dot(&dual_vectors[constraint_index], &dual_vectors[constraint_index]).sqrt();
        if min_slope < MIN_OPTIMAL_SLOPE {
            return None;
        }
        if min_slope > MIN_SAMPLED_SLOPE && min_slope.is_finite() {
            components.push(ExponentialComponent {
                constraint_index,
                inverse_slopes: increases.map(|increase| SLOPE_STEP / increase),
            });
        }
    }
    Some(components)
}

/// Estimates the second derivative of the objective along each of `directions` by central differences.
fn estimate_curvatures(
    retraction: &mut Retraction,
    baseline: f64,
    directions: &[Vec<f64>],
) -> Option<Vec<f64>> {
    let increases = evaluate_two_sided_increases(retraction, baseline, CURVATURE_STEP, directions)?;
    Some(increases.iter().map(|[forward, backward]| (forward + backward) / CURVATURE_STEP.powi(2)).collect())
}

/// Returns the curvature in the tangent space if it is isotropic, as it is for a divergence under linear
/// constraints. Returns `Some(None)` if it is anisotropic, and `None` if it is not above `MIN_CURVATURE` or
/// the budget is exhausted.
fn estimate_isotropic_curvature(
    retraction: &mut Retraction,
    baseline: f64,
    rng: &mut Random,
) -> Option<Option<f64>> {
    if retraction.tangent_dimension() == 0 {
        return Some(Some(1.0));
    }
    let normalize = |vector: Vec<f64>| {
        let norm = dot(&vector, &vector).sqrt();
        vector.into_iter().map(|x| x / norm).collect()
    };
    let directions: Vec<_> =
        (0..LANE_COUNT).map(|_| normalize(sample_tangent_vector(retraction, rng))).collect();
    let curvatures = estimate_curvatures(retraction, baseline, &directions)?;
    let mean = curvatures.iter().sum::<f64>() / LANE_COUNT as f64;
    let relative_std_dev =
        (curvatures.iter().map(|x| (x / mean - 1.0).powi(2)).sum::<f64>() / LANE_COUNT as f64).sqrt();
    (mean > MIN_CURVATURE && mean.is_finite()).then(|| {
        (relative_std_dev * retraction.tangent_dimension() as f64 / 2.0 < MAX_ANISOTROPY_STD_DEV)
            .then_some(mean)
    })
}

/// Returns the principal axes of the reduced Hessian in the tangent space, and the log of the product of
/// their lengths.
fn compute_principal_axes(retraction: &mut Retraction, baseline: f64) -> Option<(TangentDistribution, f64)> {
    let (dimension, tangent_dimension) = (retraction.dimension(), retraction.tangent_dimension());
    retraction.has_budget_for(tangent_dimension * (tangent_dimension + 1)).then_some(())?;
    let mut basis = retraction.basis.clone();
    for coordinate_index in 0..dimension {
        basis.add_normal(&(0..dimension).map(|k| f64::from(k == coordinate_index)).collect::<Vec<_>>());
    }
    let tangents = basis.orthonormal_vectors.get(dimension - tangent_dimension..dimension)?;
    let diagonal = estimate_curvatures(retraction, baseline, tangents)?;
    let mut hessian = Mat::zeros(tangent_dimension, tangent_dimension);
    for (row, tangent) in tangents.iter().enumerate() {
        let add_tangent =
            |other_tangent: &Vec<f64>| tangent.iter().zip(other_tangent).map(|(a, b)| a + b).collect();
        let summed_directions: Vec<_> = tangents[..row].iter().map(add_tangent).collect();
        for (column, combined_curvature) in
            estimate_curvatures(retraction, baseline, &summed_directions)?.into_iter().enumerate()
        {
            hessian[(row, column)] = (combined_curvature - diagonal[row] - diagonal[column]) / 2.0;
        }
        hessian[(row, row)] = diagonal[row];
    }
    let (eigenvalues, eigenvectors) =
        compute_eigendecomposition(&hessian).filter(|(eigenvalues, _)| eigenvalues[0] > MIN_CURVATURE)?;
    let axis = |column: usize| {
        let mut axis = vec![0.0; dimension];
        for (row, tangent) in tangents.iter().enumerate() {
            add_scaled(&mut axis, eigenvectors[(row, column)] / eigenvalues[column].sqrt(), tangent);
        }
        axis
    };
    Some((
        TangentDistribution::PrincipalAxes((0..tangent_dimension).map(axis).collect()),
        eigenvalues.iter().map(|eigenvalue| -0.5 * eigenvalue.ln()).sum(),
    ))
}
