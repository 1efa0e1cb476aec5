//! Dense linear algebra routines shared by the solvers.

use faer::{Mat, Side};

/// Computes Σ f(aᵢ, bᵢ) with eight accumulators, so that it vectorises and is bitwise reproducible across
/// platforms.
pub fn sum_pairs(a: &[f64], b: &[f64], f: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a_chunks, a_remainder), (b_chunks, b_remainder)) =
        (a.as_chunks::<8>(), b[..a.len()].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + f(a[lane], b[lane]));
    }
    sums.iter().sum::<f64>() + a_remainder.iter().zip(b_remainder).map(|(&a, &b)| f(a, b)).sum::<f64>()
}

/// Computes the dot product Σ aᵢbᵢ.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    sum_pairs(a, b, |a, b| a * b)
}

/// Returns the maximum absolute value of `values`, or 0 if it is empty.
pub fn compute_infinity_norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, |maximum, x| x.abs().max(maximum))
}

/// Adds `factor` times `step` to `target`.
pub fn add_scaled(target: &mut [f64], factor: f64, step: &[f64]) {
    target.iter_mut().zip(step).for_each(|(target, step)| *target += factor * step);
}

/// Linear interpolation: returns `from + fraction * (to - from)`.
pub fn interpolate_points(from: &[f64], to: &[f64], fraction: f64) -> Vec<f64> {
    from.iter().zip(to).map(|(from, to)| from + fraction * (to - from)).collect()
}

/// Returns the eigenvalues of the symmetric `matrix` in ascending order, and its eigenvectors as columns.
/// Only the lower triangle is used. Returns `None` if `matrix` has a non-finite entry.
pub fn compute_eigendecomposition(matrix: &Mat<f64>) -> Option<(Vec<f64>, Mat<f64>)> {
    let decomposition = matrix.is_all_finite().then(|| matrix.self_adjoint_eigen(Side::Lower).ok())??;
    Some((decomposition.S().column_vector().iter().copied().collect(), decomposition.U().to_owned()))
}
