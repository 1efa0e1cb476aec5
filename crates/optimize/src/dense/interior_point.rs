//! Mehrotra's predictor-corrector method (1992) for a [`DenseProgram`]. The hinge variables are eliminated from the
//! Newton system, so an iteration costs one weighted Gram matrix of the hinges and one Cholesky factorization.

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, compute_infinity_norm, dot};
use faer::linalg::solvers::{Llt, Solve};
use faer::{Col, ColRef, Mat, Side};

use super::program::{DenseProgram, add_gram_matrix};

/// The iteration limit is `BASE_ITERATIONS`, plus one for each `HINGES_PER_ITERATION` hinges, since a constraint on a
/// sum of many hinges allows only short steps.
const BASE_ITERATIONS: usize = 80;
const HINGES_PER_ITERATION: usize = 40;
const MAX_ITERATIONS: usize = 600;

/// The target for the duality gap, relative to the objective, and for the relative residuals.
const TOLERANCE: f64 = 1e-10;

/// The same for a gap relative to its initial value, which applies if the optimum is 0.
const GAP_REDUCTION: f64 = 1e-15;

/// The error up to which the last iterate is returned when the method can make no more progress.
const ACCEPTABLE_ERROR: f64 = 1e4;

const BOUNDARY_FRACTION: f64 = 0.995;

/// The inequality `sign`·(x − `limit`) ≤ 0 on the variable at `index`.
pub(super) struct Bound {
    pub(super) index: usize,
    pub(super) sign: f64,
    pub(super) limit: f64,
}

/// A primal and dual point, or a step between two. The inequalities are in this order: the sloped and the flat
/// branch of each hinge, the bounds, and the rows. An equality row has the slack 0.
#[derive(Clone)]
pub(super) struct Iterate {
    /// The decision variables x, followed by the hinge variables u.
    pub(super) primal: Vec<f64>,
    pub(super) slacks: Vec<f64>,
    pub(super) duals: Vec<f64>,
}

pub(super) struct InteriorPoint<'a> {
    pub(super) program: &'a DenseProgram,
    pub(super) bounds: Vec<Bound>,
    pub(super) is_equality: Vec<bool>,
    /// The variables whose bounds are equal.
    pub(super) fixed_indices: Vec<usize>,
}

/// The factorization of the Newton system at one iterate.
struct Factorization {
    /// The ratio of dual to slack of each inequality other than a row.
    weights: Vec<f64>,
    variable_factor: Llt<f64>,
    /// The rows in terms of x, after the hinge variables are eliminated.
    reduced_rows: Mat<f64>,
    solved_rows: Mat<f64>,
    row_factor: Llt<f64>,
}

fn to_vector(column: Col<f64>) -> Vec<f64> {
    column.iter().copied().collect()
}

/// The Cholesky factorization of the lower triangle of `matrix`, with the least ridge that makes it succeed.
fn factorize_with_ridge(mut matrix: Mat<f64>) -> Option<Llt<f64>> {
    [1e-15, 1e-12, 1e-9].into_iter().find_map(|ridge| {
        (0..matrix.nrows()).for_each(|i| matrix[(i, i)] += ridge * matrix[(i, i)] + 1e-300);
        matrix.llt(Side::Lower).ok()
    })
}

impl InteriorPoint<'_> {
    /// The numbers of variables and of hinges, and the position of the first row among the inequalities.
    fn get_dimensions(&self) -> (usize, usize, usize) {
        let (variable_count, hinge_count) = self.program.hinges.shape();
        (variable_count, hinge_count, 2 * hinge_count + self.bounds.len())
    }

    /// The linear part of each constraint at `primal`.
    fn apply_constraints(&self, primal: &[f64]) -> Vec<f64> {
        let (x, u) = primal.split_at(self.get_dimensions().0);
        let (hinges, rows) = (
            self.program.hinges.transpose() * ColRef::from_slice(x),
            self.program.rows.transpose() * ColRef::from_slice(primal),
        );
        let branches = hinges.iter().zip(u).map(|(hinge, u)| hinge - u).chain(u.iter().map(|u| -u));
        branches
            .chain(self.bounds.iter().map(|bound| bound.sign * x[bound.index]))
            .chain(rows.iter().copied())
            .collect()
    }

    /// The transpose of [`Self::apply_constraints`].
    fn combine_constraints(&self, duals: &[f64]) -> Vec<f64> {
        let (variable_count, hinge_count, row_start) = self.get_dimensions();
        let mut sum = to_vector(&self.program.rows * ColRef::from_slice(&duals[row_start..]));
        add_scaled(
            &mut sum,
            1.0,
            &to_vector(&self.program.hinges * ColRef::from_slice(&duals[..hinge_count])),
        );
        (0..hinge_count).for_each(|i| sum[variable_count + i] -= duals[i] + duals[hinge_count + i]);
        self.bounds
            .iter()
            .zip(&duals[2 * hinge_count..])
            .for_each(|(bound, dual)| sum[bound.index] += bound.sign * dual);
        sum
    }

    fn evaluate_constraints(&self, primal: &[f64]) -> Vec<f64> {
        let (program, hinge_count) = (self.program, self.get_dimensions().1);
        let constants = program.hinge_constants.iter().copied().chain(std::iter::repeat_n(0.0, hinge_count));
        let constants = constants
            .chain(self.bounds.iter().map(|bound| -bound.sign * bound.limit))
            .chain(program.row_constants.iter().copied());
        self.apply_constraints(primal)
            .into_iter()
            .zip(constants)
            .map(|(value, constant)| value + constant)
            .collect()
    }

    /// The objective and its gradient.
    fn evaluate_objective(&self, primal: &[f64]) -> (f64, Vec<f64>) {
        let mut gradient = to_vector(self.program.costs.clone());
        let product = to_vector(self.program.multiply_hessian(&primal[..self.get_dimensions().0]));
        let value = self.program.constant + dot(&gradient, primal) + 0.5 * dot(&product, primal);
        add_scaled(&mut gradient, 1.0, &product);
        (value, gradient)
    }

    fn is_inequality(&self, position: usize) -> bool {
        position.checked_sub(self.get_dimensions().2).is_none_or(|row| !self.is_equality[row])
    }

    /// The sum of the absolute values of the terms of `row` at `primal`.
    fn compute_row_magnitude(&self, row: usize, primal: &[f64]) -> f64 {
        let terms = self.program.rows.col_as_slice(row).iter().zip(primal);
        terms.map(|(a, x)| (a * x).abs()).sum::<f64>() + self.program.row_constants[row].abs()
    }

    /// A start at `point`, which is strictly inside the bounds. `scales` has the unit of each variable.
    pub(super) fn create_start(&self, point: &[f64], scales: &[f64]) -> Iterate {
        let (variable_count, hinge_count, row_start) = self.get_dimensions();
        let mut primal = [point, &vec![0.0; hinge_count]].concat();
        let (values, mut units) = (self.evaluate_constraints(&primal), scales.to_vec());
        for (i, value) in values[..hinge_count].iter().enumerate() {
            let terms = self.program.hinges.col_as_slice(i).iter().zip(scales);
            units
                .push(value.abs() + terms.map(|(a, scale)| (a * scale).powi(2)).sum::<f64>().sqrt() + 1e-300);
            primal[variable_count + i] = value.max(0.0) + units[variable_count + i];
        }
        let gradient = self.evaluate_objective(&primal).1;
        let variation: f64 = gradient.iter().zip(&units).map(|(slope, unit)| (slope * unit).abs()).sum();
        let mut slacks = Vec::from_iter(self.evaluate_constraints(&primal).iter().map(|value| -value));
        // Each group of inequalities starts with a share of the gap that equals the objective's variation.
        let share = if variation > 0.0 { variation } else { 1.0 };
        let mut duals = vec![0.0; slacks.len()];
        for (position, (slack, dual)) in slacks.iter_mut().zip(&mut duals).enumerate() {
            let group_size = match position.checked_sub(row_start) {
                None if position < 2 * hinge_count => 2 * hinge_count,
                None => self.bounds.len(),
                Some(row) => {
                    *slack = if self.is_equality[row] {
                        0.0
                    } else {
                        slack.max(self.compute_row_magnitude(row, &units)) + 1e-300
                    };
                    self.is_equality.len()
                }
            };
            *dual = if *slack > 0.0 { share / (group_size as f64 * *slack) } else { 0.0 };
        }
        Iterate { primal, slacks, duals }
    }

    /// Returns the solution and the number of iterations, or `None` if the method does not converge.
    pub(super) fn solve(
        &self,
        control: &SolveControl,
        mut iterate: Iterate,
        scales: &[f64],
    ) -> Option<(Iterate, usize)> {
        let inequalities =
            Vec::from_iter((0..iterate.slacks.len()).filter(|&position| self.is_inequality(position)));
        let (initial_gap, mut best) =
            (dot(&iterate.slacks, &iterate.duals), (f64::INFINITY, iterate.clone(), 0));
        let (variable_count, hinge_count, row_start) = self.get_dimensions();
        // Every residual decreases by the same factor in a step.
        let mut residual_fraction = 1.0;
        let iteration_limit = MAX_ITERATIONS.min(BASE_ITERATIONS + hinge_count / HINGES_PER_ITERATION);
        for iteration in (0..iteration_limit).take_while(|_| !control.is_stopped()) {
            let (value, mut dual_residuals) = self.evaluate_objective(&iterate.primal);
            add_scaled(&mut dual_residuals, 1.0, &self.combine_constraints(&iterate.duals));
            self.fixed_indices.iter().for_each(|&index| dual_residuals[index] = 0.0);
            let mut residuals = self.evaluate_constraints(&iterate.primal);
            add_scaled(&mut residuals, 1.0, &iterate.slacks);
            let gap = dot(&iterate.slacks, &iterate.duals);
            let dual_error: f64 =
                dual_residuals[..variable_count].iter().zip(scales).map(|(x, scale)| (x * scale).abs()).sum();
            let row_errors = (0..self.is_equality.len())
                .map(|row| residuals[row_start + row] / self.compute_row_magnitude(row, &iterate.primal));
            let error = ((gap + 1e-2 * dual_error)
                / (TOLERANCE * value.abs()).max(GAP_REDUCTION * initial_gap))
            .max(compute_infinity_norm(row_errors).min(residual_fraction) / (1e-3 * TOLERANCE));
            if error < best.0 {
                best = (error, iterate.clone(), iteration);
            }
            if error <= 1.0 || best.0 <= ACCEPTABLE_ERROR && iteration >= best.2 + 2 {
                break;
            }
            let Some(factorization) = self.factorize(&iterate) else { break };
            let mut products =
                Vec::from_iter(iterate.slacks.iter().zip(&iterate.duals).map(|(slack, dual)| slack * dual));
            let predictor =
                self.compute_step(&iterate, &factorization, &dual_residuals, &residuals, &products);
            let length = self.find_max_step_length(&iterate, &predictor, &inequalities).min(1.0);
            let predict_product = |&i: &usize| {
                (iterate.slacks[i] + length * predictor.slacks[i])
                    * (iterate.duals[i] + length * predictor.duals[i])
            };
            let centering = (inequalities.iter().map(predict_product).sum::<f64>() / gap).powi(3).min(1.0);
            for &i in &inequalities {
                products[i] += length * predictor.slacks[i] * predictor.duals[i]
                    - centering * gap / inequalities.len() as f64;
            }
            let step = self.compute_step(&iterate, &factorization, &dual_residuals, &residuals, &products);
            let length =
                (BOUNDARY_FRACTION * self.find_max_step_length(&iterate, &step, &inequalities)).min(1.0);
            add_scaled(&mut iterate.primal, length, &step.primal);
            add_scaled(&mut iterate.slacks, length, &step.slacks);
            add_scaled(&mut iterate.duals, length, &step.duals);
            residual_fraction *= 1.0 - length;
        }
        log::debug!("dense interior point: {:.1e} times the tolerance after {} iterations", best.0, best.2);
        (best.0 <= ACCEPTABLE_ERROR).then_some((best.1, best.2))
    }

    fn find_max_step_length(&self, iterate: &Iterate, step: &Iterate, inequalities: &[usize]) -> f64 {
        let rates = inequalities
            .iter()
            .flat_map(|&i| [-step.slacks[i] / iterate.slacks[i], -step.duals[i] / iterate.duals[i]]);
        rates.fold(0.0, f64::max).recip()
    }

    fn factorize(&self, iterate: &Iterate) -> Option<Factorization> {
        let (program, (variable_count, hinge_count, row_start)) = (self.program, self.get_dimensions());
        let weights = Vec::from_iter((0..row_start).map(|i| iterate.duals[i] / iterate.slacks[i]));
        let get_total = |i: usize| weights[i] + weights[hinge_count + i];
        let mut matrix = program.hessian.clone();
        add_gram_matrix(
            &mut matrix,
            &program.hinges,
            &Vec::from_iter((0..hinge_count).map(|i| weights[i] / get_total(i) * weights[hinge_count + i])),
        );
        self.bounds
            .iter()
            .zip(&weights[2 * hinge_count..])
            .for_each(|(bound, weight)| matrix[(bound.index, bound.index)] += weight);
        self.fixed_indices.iter().for_each(|&index| matrix[(index, index)] = 1e150);
        let variable_factor = factorize_with_ridge(matrix)?;

        let (row_count, hinge_rows) =
            (self.is_equality.len(), program.rows.subrows(variable_count, hinge_count));
        let scale_hinge_rows = |get_factor: &dyn Fn(usize) -> f64| {
            Mat::from_fn(hinge_count, row_count, |i, j| hinge_rows[(i, j)] * get_factor(i))
        };
        let reduced_rows = program.rows.subrows(0, variable_count)
            + &program.hinges * scale_hinge_rows(&|i| weights[i] / get_total(i));
        let solved_rows = variable_factor.solve(&reduced_rows);
        let mut complement = reduced_rows.transpose() * &solved_rows
            + hinge_rows.transpose() * scale_hinge_rows(&|i| get_total(i).recip());
        for row in (0..row_count).filter(|&row| !self.is_equality[row]) {
            complement[(row, row)] += iterate.slacks[row_start + row] / iterate.duals[row_start + row];
        }
        Some(Factorization {
            weights,
            variable_factor,
            reduced_rows,
            solved_rows,
            row_factor: factorize_with_ridge(complement)?,
        })
    }

    /// The Newton step that removes the residuals, and changes each product of a slack and a dual by −`products`.
    fn compute_step(
        &self,
        iterate: &Iterate,
        factorization: &Factorization,
        dual_residuals: &[f64],
        residuals: &[f64],
        products: &[f64],
    ) -> Iterate {
        let (program, (variable_count, hinge_count, row_start)) = (self.program, self.get_dimensions());
        let Factorization { weights, variable_factor, reduced_rows, solved_rows, row_factor } = factorization;
        let get_total = |i: usize| weights[i] + weights[hinge_count + i];
        // The step of a dual is its weight times the change in its constraint, plus this offset.
        let get_offset = |i: usize| {
            if i < row_start { weights[i] * residuals[i] - products[i] / iterate.slacks[i] } else { 0.0 }
        };
        let offsets = Vec::from_iter((0..residuals.len()).map(get_offset));
        let mut gradient = self.combine_constraints(&offsets);
        add_scaled(&mut gradient, 1.0, dual_residuals);
        let hinge_offsets = Col::from_fn(hinge_count, |i| -gradient[variable_count + i] / get_total(i));
        let hinge_rows = program.rows.subrows(variable_count, hinge_count);
        let free_step = variable_factor.solve(
            &program.hinges * Col::from_fn(hinge_count, |i| weights[i] * hinge_offsets[i])
                - ColRef::from_slice(&gradient[..variable_count]),
        );
        let get_row_offset = |row: usize| {
            let position = row_start + row;
            residuals[position]
                - if self.is_equality[row] { 0.0 } else { products[position] / iterate.duals[position] }
        };
        let row_step = row_factor.solve(
            reduced_rows.transpose() * &free_step
                + hinge_rows.transpose() * &hinge_offsets
                + Col::from_fn(self.is_equality.len(), get_row_offset),
        );
        let mut variable_step = free_step - solved_rows * &row_step;
        self.fixed_indices.iter().for_each(|&index| variable_step[index] = 0.0);
        let (hinge_changes, row_forces) =
            (program.hinges.transpose() * &variable_step, hinge_rows * &row_step);
        let hinge_steps = (0..hinge_count)
            .map(|i| (weights[i] * hinge_changes[i] - row_forces[i]) / get_total(i) + hinge_offsets[i]);
        let primal = Vec::from_iter(variable_step.iter().copied().chain(hinge_steps));
        let changes = self.apply_constraints(&primal);
        let slacks = (0..changes.len())
            .map(|i| if self.is_inequality(i) { -residuals[i] - changes[i] } else { 0.0 })
            .collect();
        let duals = (0..row_start)
            .map(|i| weights[i] * changes[i] + offsets[i])
            .chain(row_step.iter().copied())
            .collect();
        Iterate { primal, slacks, duals }
    }
}
