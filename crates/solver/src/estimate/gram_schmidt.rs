//! An orthonormal basis and a dual basis for the span of the active constraint normals.

use baresim_core::linalg::{add_scaled, dot};

/// A unit normal is linearly dependent if its component outside the span of the previous normals has a
/// smaller norm than this.
pub(super) const LINEAR_DEPENDENCE_TOLERANCE: f64 = 1e-5;

/// Incremental Gram-Schmidt orthogonalization of unit normals.
#[derive(Clone, Default)]
pub(super) struct NormalBasis {
    pub(super) orthonormal_vectors: Vec<Vec<f64>>,
    /// Dual vector j has inner product 1 with normal j, and 0 with every other normal.
    pub(super) dual_vectors: Vec<Vec<f64>>,
    /// The log volume of the parallelotope that the normals span.
    pub(super) log_volume: f64,
}

impl NormalBasis {
    /// Subtracts from `vector` its projection onto the span of the normals.
    pub(super) fn project_to_null_space(&self, vector: &mut [f64]) {
        self.orthonormal_vectors.iter().for_each(|axis| add_scaled(vector, -dot(axis, vector), axis));
    }

    /// Adds `normal` unless it is linearly dependent on the previous normals. Returns whether it was added.
    pub(super) fn add_normal(&mut self, normal: &[f64]) -> bool {
        let mut residual = normal.to_vec();
        // Reorthogonalization: one pass loses orthogonality if the normals are nearly parallel.
        self.project_to_null_space(&mut residual);
        self.project_to_null_space(&mut residual);
        let norm = dot(&residual, &residual).sqrt();
        let is_independent = norm > LINEAR_DEPENDENCE_TOLERANCE;
        if is_independent {
            let dual_vector: Vec<f64> = residual.iter().map(|x| x / (norm * norm)).collect();
            for previous_dual in &mut self.dual_vectors {
                let inner_product = dot(normal, previous_dual);
                add_scaled(previous_dual, -inner_product, &dual_vector);
            }
            self.dual_vectors.push(dual_vector);
            self.orthonormal_vectors.push(residual.iter().map(|x| x / norm).collect());
            self.log_volume += norm.ln();
        }
        is_independent
    }
}
