//! The dual active-set method of Goldfarb and Idnani (1983) for small quadratic programs.
//!
//! An elastic constraint is represented by an upper bound on its multiplier, so it needs no slack variable.
//! At these dimensions the setup of an interior-point solver alone takes ten times as long.

use baresim_core::linalg::{add_scaled, compute_infinity_norm, dot};
use faer::linalg::triangular_inverse::invert_upper_triangular;
use faer::{Mat, Par, Side};

use super::qp_subproblem::{QpSolution, QpSubproblem};

/// Added to the Hessian diagonal, because the method requires positive definiteness. It is too small to
/// shorten any significant step.
const HESSIAN_REGULARIZATION: f64 = 1e-8;

/// The maximum violation at which a row counts as satisfied.
const FEASIBILITY_TOLERANCE: f64 = 1e-11;

/// A normal is linearly dependent on the active normals if less than this fraction of its squared norm lies
/// outside their span.
const LINEAR_DEPENDENCE_TOLERANCE: f64 = 1e-20;

/// A solution is returned only if it satisfies the KKT conditions to this tolerance.
const KKT_TOLERANCE: f64 = 1e-9;

/// Returns `None` if the method fails because of rounding error.
pub fn solve_qp(subproblem: &QpSubproblem) -> Option<QpSolution> {
    let mut solver = ActiveSetSolver::new(subproblem)?;
    for _ in 0..4 * (solver.variable_count + solver.multipliers.len()) {
        let most_violated = solver.find_most_violated_row().or_else(|| {
            solver.refine_solution();
            solver.find_most_violated_row()
        });
        match most_violated {
            Some(row) => solver.enforce_row(row)?,
            None => return solver.into_solution(),
        }
    }
    None
}

/// Rows are indexed as the constraints of `subproblem`, followed by the lower and upper bound of each
/// variable.
struct ActiveSetSolver<'a> {
    subproblem: &'a QpSubproblem,
    variable_count: usize,
    point: Vec<f64>,
    multipliers: Vec<f64>,
    active_rows: Vec<usize>,
    is_active: Vec<bool>,
    /// The column-major matrix J, where J Jᵀ is the inverse Hessian. Its leading columns correspond to the
    /// active normals.
    basis: Vec<f64>,
    /// The columns of the upper triangular matrix R = Jᵀ N, where N holds the active normals.
    triangular_factor: Vec<Vec<f64>>,
}

impl<'a> ActiveSetSolver<'a> {
    fn new(subproblem: &'a QpSubproblem) -> Option<Self> {
        let variable_count = subproblem.gradient.len();
        let diagonal = |k: usize| subproblem.hessian.diagonal[k] + HESSIAN_REGULARIZATION;
        let mut basis = vec![0.0; variable_count * variable_count];
        if subproblem.hessian.upper_triangle.is_empty() {
            (0..variable_count).for_each(|k| basis[k * variable_count + k] = diagonal(k).sqrt().recip());
        } else {
            let mut hessian =
                Mat::from_fn(variable_count, variable_count, |i, j| if i == j { diagonal(i) } else { 0.0 });
            subproblem.hessian.upper_triangle.iter().for_each(|&(i, j, entry)| hessian[(j, i)] += entry);
            let factor = hessian.llt(Side::Lower).ok()?;
            let inverse =
                faer::MatMut::from_column_major_slice_mut(&mut basis, variable_count, variable_count);
            invert_upper_triangular(inverse, factor.L().transpose(), Par::Seq);
        }
        let mut point = vec![0.0; variable_count];
        for column in basis.chunks(variable_count) {
            add_scaled(&mut point, -dot(column, &subproblem.gradient), column);
        }
        let row_count = subproblem.constraints.len() + 2 * subproblem.lower.len();
        let (multipliers, is_active) = (vec![0.0; row_count], vec![false; row_count]);
        Some(Self {
            subproblem,
            variable_count,
            point,
            multipliers,
            active_rows: vec![],
            is_active,
            basis,
            triangular_factor: vec![],
        })
    }

    /// Returns the variable index and sign of `row`, or `None` if it is not a bound.
    fn decode_bound(&self, row: usize) -> Option<(usize, f64)> {
        let index = row.checked_sub(self.subproblem.constraints.len())?;
        Some((index / 2, if index % 2 == 0 { -1.0 } else { 1.0 }))
    }

    fn dot_normal(&self, row: usize, vector: &[f64]) -> f64 {
        self.decode_bound(row)
            .map_or_else(|| self.subproblem.constraints[row].dot(vector), |(k, sign)| sign * vector[k])
    }

    fn compute_residual(&self, row: usize) -> f64 {
        match self.decode_bound(row) {
            Some((k, ..0.0)) => self.subproblem.lower[k] - self.point[k],
            Some((k, _)) => self.point[k] - self.subproblem.upper[k],
            None => self.dot_normal(row, &self.point) + self.subproblem.constraints[row].constant,
        }
    }

    /// Returns the upper bound on the multiplier of `row` if `direction` is positive, and the lower bound
    /// otherwise.
    fn get_multiplier_bound(&self, row: usize, direction: f64) -> f64 {
        match self.subproblem.constraints.get(row) {
            Some(constraint) if direction > 0.0 || constraint.is_equality => {
                constraint.penalty.copysign(direction)
            }
            None if direction > 0.0 => f64::INFINITY,
            _ => 0.0,
        }
    }

    /// Returns the inactive row with the largest residual, among those whose multiplier is not at its bound
    /// in that direction.
    fn find_most_violated_row(&self) -> Option<usize> {
        let mut most_violated = (FEASIBILITY_TOLERANCE, None);
        for row in (0..self.multipliers.len()).filter(|&row| !self.is_active[row]) {
            let residual = self.compute_residual(row);
            if residual.abs() > most_violated.0
                && self.multipliers[row] != self.get_multiplier_bound(row, residual)
            {
                most_violated = (residual.abs(), Some(row));
            }
        }
        most_violated.1
    }

    /// Changes the multiplier of `row` until the row is satisfied or the multiplier reaches its bound.
    fn enforce_row(&mut self, row: usize) -> Option<()> {
        let sign = self.compute_residual(row).signum();
        loop {
            let active_count = self.active_rows.len();
            let normal: Vec<f64> =
                self.basis.chunks(self.variable_count).map(|column| self.dot_normal(row, column)).collect();
            let null_space_norm_squared = dot(&normal[active_count..], &normal[active_count..]);
            let is_independent =
                null_space_norm_squared > LINEAR_DEPENDENCE_TOLERANCE * dot(&normal, &normal);
            let full_step = if is_independent {
                (sign * self.compute_residual(row) / null_space_norm_squared).max(0.0)
            } else {
                f64::INFINITY
            };
            let step_to_bound = (self.get_multiplier_bound(row, sign) - self.multipliers[row]).abs();
            let dual_direction = self.back_substitute(&normal[..active_count]);
            let (mut step_length, mut blocking_index) = (full_step.min(step_to_bound), None);
            for (active_index, (&active_row, &rate)) in
                self.active_rows.iter().zip(&dual_direction).enumerate()
            {
                let partial_step = (self.get_multiplier_bound(active_row, -sign * rate)
                    - self.multipliers[active_row])
                    / (-sign * rate);
                if rate != 0.0 && partial_step < step_length {
                    (step_length, blocking_index) = (partial_step.max(0.0), Some(active_index));
                }
            }
            step_length.is_finite().then_some(())?;

            self.multipliers[row] += sign * step_length;
            for (&active_row, rate) in self.active_rows.iter().zip(&dual_direction) {
                self.multipliers[active_row] -= sign * step_length * rate;
            }
            if is_independent {
                for (column, entry) in self.basis.chunks(self.variable_count).zip(&normal).skip(active_count)
                {
                    add_scaled(&mut self.point, -sign * step_length * entry, column);
                }
            }
            match blocking_index {
                Some(active_index) => self.deactivate_row(active_index, -sign * dual_direction[active_index]),
                None => {
                    if full_step <= step_to_bound {
                        self.activate_row(row, normal)
                    } else {
                        self.multipliers[row] = self.get_multiplier_bound(row, sign)
                    }
                    return Some(());
                }
            }
        }
    }

    fn back_substitute(&self, right_hand_side: &[f64]) -> Vec<f64> {
        let mut solution = right_hand_side.to_vec();
        for (j, column) in self.triangular_factor.iter().enumerate().rev() {
            solution[j] /= column[j];
            let factor = -solution[j];
            add_scaled(&mut solution[..j], factor, column);
        }
        solution
    }

    /// Applies to columns `column_index` and `column_index + 1` of `basis` the Givens rotation that maps
    /// (`a`, `b`) to (norm, 0). Returns the rotation.
    fn apply_givens_rotation(
        &mut self,
        column_index: usize,
        a: f64,
        b: f64,
    ) -> impl Fn(f64, f64) -> (f64, f64) + use<> {
        let norm = (a * a + b * b).sqrt();
        let (cos, sin) = (a / norm, b / norm);
        let rotate_pair = move |x: f64, y: f64| (cos * x + sin * y, cos * y - sin * x);
        let (left_column, right_column) =
            self.basis[column_index * self.variable_count..].split_at_mut(self.variable_count);
        left_column.iter_mut().zip(right_column).for_each(|(x, y)| (*x, *y) = rotate_pair(*x, *y));
        rotate_pair
    }

    fn activate_row(&mut self, row: usize, mut normal: Vec<f64>) {
        let active_count = self.active_rows.len();
        for j in (active_count..self.variable_count - 1).rev() {
            if normal[j + 1] != 0.0 {
                normal[j] =
                    self.apply_givens_rotation(j, normal[j], normal[j + 1])(normal[j], normal[j + 1]).0;
            }
        }
        normal.truncate(active_count + 1);
        self.triangular_factor.push(normal);
        self.active_rows.push(row);
        self.is_active[row] = true;
    }

    fn deactivate_row(&mut self, active_index: usize, direction: f64) {
        let row = self.active_rows.remove(active_index);
        (self.multipliers[row], self.is_active[row]) = (self.get_multiplier_bound(row, direction), false);
        self.triangular_factor.remove(active_index);
        for j in active_index..self.triangular_factor.len() {
            let rotate_pair =
                self.apply_givens_rotation(j, self.triangular_factor[j][j], self.triangular_factor[j][j + 1]);
            for column in &mut self.triangular_factor[j..] {
                (column[j], column[j + 1]) = rotate_pair(column[j], column[j + 1]);
            }
            self.triangular_factor[j].pop();
        }
    }

    /// The gradient of the Lagrangian.
    fn compute_lagrangian_gradient(&self) -> Vec<f64> {
        let (subproblem, x) = (self.subproblem, &self.point);
        let mut gradient = subproblem.gradient.clone();
        for (k, entry) in subproblem.hessian.diagonal.iter().enumerate() {
            gradient[k] += (entry + HESSIAN_REGULARIZATION) * x[k];
        }
        for &(i, j, entry) in &subproblem.hessian.upper_triangle {
            gradient[i] += entry * x[j];
            gradient[j] += entry * x[i];
        }
        for (row, &multiplier) in self.multipliers.iter().enumerate().filter(|(_, y)| **y != 0.0) {
            match self.decode_bound(row) {
                Some((k, sign)) => gradient[k] += sign * multiplier,
                None => subproblem.constraints[row].add_scaled_to(&mut gradient, 0, multiplier),
            }
        }
        gradient
    }

    /// Iterative refinement: one Newton step on the active set recovers the precision lost by starting from a
    /// distant unconstrained minimum.
    fn refine_solution(&mut self) {
        let lagrangian_gradient = self.compute_lagrangian_gradient();
        let mut primal_corrections: Vec<f64> = self
            .basis
            .chunks(self.variable_count)
            .map(|basis_column| dot(basis_column, &lagrangian_gradient))
            .collect();
        let mut dual_corrections = primal_corrections[..self.active_rows.len()].to_vec();
        for (j, (column, &row)) in self.triangular_factor.iter().zip(&self.active_rows).enumerate() {
            primal_corrections[j] =
                (self.compute_residual(row) - dot(&column[..j], &primal_corrections)) / column[j];
            dual_corrections[j] = primal_corrections[j] - dual_corrections[j];
        }
        for (column, entry) in self.basis.chunks(self.variable_count).zip(primal_corrections) {
            add_scaled(&mut self.point, -entry, column);
        }
        for (active_index, change) in self.back_substitute(&dual_corrections).into_iter().enumerate() {
            let row = self.active_rows[active_index];
            let updated_multiplier = self.multipliers[row] + change;
            self.multipliers[row] = updated_multiplier
                .max(self.get_multiplier_bound(row, -1.0))
                .min(self.get_multiplier_bound(row, 1.0));
        }
    }

    fn into_solution(mut self) -> Option<QpSolution> {
        let QpSubproblem { lower, upper, constraints, .. } = self.subproblem;
        let scale = compute_infinity_norm(self.multipliers.iter().copied()).max(1.0);
        let is_stationary =
            self.compute_lagrangian_gradient().iter().all(|entry| entry.abs() <= KKT_TOLERANCE * scale);
        let is_feasible =
            self.active_rows.iter().all(|&row| self.compute_residual(row).abs() <= KKT_TOLERANCE);
        (is_stationary && is_feasible).then_some(())?;
        for (k, x) in self.point[..lower.len()].iter_mut().enumerate() {
            *x = match self.is_active[constraints.len() + 2 * k..] {
                [true, ..] => lower[k],
                [_, true, ..] => upper[k],
                _ => x.max(lower[k]).min(upper[k]),
            };
        }
        let bound_multipliers = self.multipliers.split_off(constraints.len());
        let reduced_costs = bound_multipliers.chunks(2).map(|pair| pair[0] - pair[1]).collect();
        Some(QpSolution { step: self.point, multipliers: self.multipliers, reduced_costs, error_bound: 0.0 })
    }
}
