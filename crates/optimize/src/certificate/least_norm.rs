//! The least-norm solution of an underdetermined linear system, which may be rank deficient.

use baresim_core::linalg::{add_scaled, dot};

use clarabel::qdldl::{QDLDLFactorisation, QDLDLSettings};
use faer::Mat;

use crate::linalg::build_csc_matrix;

/// A dense QR factorization is used while unknowns × equations² is at most this value plus
/// `DENSE_WORK_PER_ENTRY` for each entry and equation.
const MAX_DENSE_WORK: usize = 2_000_000;
const DENSE_WORK_PER_ENTRY: usize = 4;

/// The regularization of the normal equations, whose diagonal is 1.
const REGULARIZATION: f64 = 1e-13;
const MAX_CONJUGATE_GRADIENT_ITERATIONS: usize = 20;

/// Linear equations in coordinate format.
#[derive(Default)]
pub struct SparseSystem {
    /// (unknown, equation, coefficient). Duplicates are summed.
    pub entries: Vec<(usize, usize, f64)>,
    right_hand_sides: Vec<f64>,
    /// The residual that each equation may keep.
    tolerances: Vec<f64>,
}

impl SparseSystem {
    /// Returns the index of the new equation.
    pub fn add_equation(&mut self, right_hand_side: f64, tolerance: f64) -> usize {
        self.right_hand_sides.push(right_hand_side);
        self.tolerances.push(tolerance);
        self.tolerances.len() - 1
    }

    /// Returns `None` if there are no entries or the data are not finite. Inconsistent equations are ignored.
    pub fn solve_least_norm(mut self, unknown_count: usize) -> Option<Vec<f64>> {
        let equation_count = self.tolerances.len();
        let mut norms = vec![0.0f64; equation_count];
        self.entries.iter().for_each(|&(_, equation, entry)| norms[equation] = norms[equation].hypot(entry));
        self.entries.retain(|entry| entry.2 != 0.0);
        self.entries.iter_mut().for_each(|(_, equation, entry)| *entry /= norms[*equation]);
        for (equation, norm) in norms.iter().enumerate() {
            let factor = if *norm > 0.0 { norm.recip() } else { 0.0 };
            self.right_hand_sides[equation] *= factor;
            self.tolerances[equation] *= factor;
        }
        let is_finite = norms.iter().chain(&self.right_hand_sides).all(|x| x.is_finite());
        (is_finite && !self.entries.is_empty()).then_some(())?;
        let dense_work = unknown_count.saturating_mul(equation_count * equation_count);
        let solution =
            if dense_work <= MAX_DENSE_WORK + DENSE_WORK_PER_ENTRY * self.entries.len() * equation_count {
                self.solve_dense(unknown_count)
            } else {
                self.solve_sparse(unknown_count)?
            };
        solution.iter().all(|x| x.is_finite()).then_some(solution)
    }

    /// By QR factorization with column pivoting. An equation that already holds within its tolerance adds
    /// nothing to the solution, so that nearly dependent equations do not amplify rounding error.
    fn solve_dense(&self, unknown_count: usize) -> Vec<f64> {
        let mut matrix = Mat::<f64>::zeros(unknown_count, self.tolerances.len());
        self.entries.iter().for_each(|&(unknown, equation, entry)| matrix[(unknown, equation)] += entry);
        let factorization = matrix.col_piv_qr();
        let (triangle, order) = (factorization.thin_R(), factorization.P().arrays().0);
        let mut coordinates = Mat::<f64>::zeros(triangle.nrows(), 1);
        for i in (0..triangle.nrows()).take_while(|&i| triangle[(i, i)].abs() > 8.0 * f64::EPSILON) {
            let terms = (0..i).map(|j| triangle[(j, i)] * coordinates[(j, 0)]);
            let residual = self.right_hand_sides[order[i]] - terms.clone().sum::<f64>();
            if residual.abs()
                > self.tolerances[order[i]] + 8.0 * f64::EPSILON * terms.map(f64::abs).sum::<f64>()
            {
                coordinates[(i, 0)] = residual / triangle[(i, i)];
            }
        }
        (factorization.compute_thin_Q() * coordinates).col(0).iter().copied().collect()
    }

    /// By conjugate gradients on the normal equations, preconditioned by the sparse LDLᵀ factorization of the
    /// regularized augmented system.
    fn solve_sparse(&self, unknown_count: usize) -> Option<Vec<f64>> {
        let size = unknown_count + self.tolerances.len();
        let diagonal = (0..size).map(|i| (i, i, if i < unknown_count { -1.0 } else { REGULARIZATION }));
        let entries =
            self.entries.iter().map(|&(unknown, equation, entry)| (unknown, unknown_count + equation, entry));

        let settings = QDLDLSettings {
            Dsigns: Some((0..size).map(|i| if i < unknown_count { -1 } else { 1 }).collect()),
            regularize_eps: REGULARIZATION / 10.0,
            regularize_delta: REGULARIZATION,
            ..QDLDLSettings::default()
        };
        let matrix = build_csc_matrix(size, size, diagonal.chain(entries));
        let mut factorization = QDLDLFactorisation::new(&matrix, Some(settings)).ok()?;
        let (mut solution, mut residual) = (vec![0.0; unknown_count], self.right_hand_sides.clone());
        let (mut direction, mut previous_product) = (vec![0.0; unknown_count], f64::INFINITY);
        let initial_norm = dot(&residual, &residual).sqrt();
        let mut best = (initial_norm, solution.clone());
        for _ in 0..MAX_CONJUGATE_GRADIENT_ITERATIONS {
            let mut preconditioned = [&vec![0.0; unknown_count][..], &residual].concat();
            factorization.solve(&mut preconditioned);
            let preconditioned = &preconditioned[unknown_count..];
            let product = dot(&residual, preconditioned);
            direction.iter_mut().for_each(|entry| *entry *= product / previous_product);
            self.entries
                .iter()
                .for_each(|&(i, equation, entry)| direction[i] += entry * preconditioned[equation]);
            let step_length = product / dot(&direction, &direction);
            add_scaled(&mut solution, step_length, &direction);
            self.entries
                .iter()
                .for_each(|&(i, equation, entry)| residual[equation] -= step_length * entry * direction[i]);
            previous_product = product;
            let excesses =
                residual.iter().zip(&self.tolerances).map(|(x, tolerance)| (x.abs() - tolerance).max(0.0));
            let norm = excesses.map(|excess| excess * excess).sum::<f64>().sqrt();
            if norm < best.0 {
                best = (norm, solution.clone());
            }
            if norm.is_nan() || norm <= 1e-9 * initial_norm {
                break;
            }
        }
        Some(best.1)
    }
}
