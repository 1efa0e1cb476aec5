//! The rows that contain only scalars: their violation, and quadratic programs under their linearization.

use baresim_model::model::Interval;
use baresim_model::moment::MomentRow;
use faer::Mat;

use super::solver::MomentSolver;
use crate::local::{DualProblem, LinearConstraint, SeparableObjective, TerminationStatus};

/// A row without moments is satisfied if its relative violation is at most this.
pub(super) const SCALAR_ROW_TOLERANCE: f64 = 1e-12;

/// The solution of a quadratic program in the scalars.
pub(super) struct ScalarStep {
    pub(super) step: Vec<f64>,
    /// The multiplier of each row of the problem. It is 0 for a row with moments.
    pub(super) multipliers: Vec<f64>,
}

impl MomentSolver<'_> {
    fn list_scalar_rows(&self) -> impl Iterator<Item = (usize, &MomentRow)> {
        self.problem.rows.iter().enumerate().filter(|(_, row)| !row.residual.has_moments())
    }

    /// The value of `row` at `scalars`, and its gradient.
    fn linearize_row(row: &MomentRow, scalars: &[f64]) -> (f64, Vec<f64>) {
        let mut gradient = vec![0.0; scalars.len()];
        row.residual.add_scalar_gradient(&[], scalars, 1.0, &mut gradient);
        (row.residual.evaluate(&[], scalars), gradient)
    }

    /// The largest relative violation of a row without moments, and the sum of the violations times the absolute
    /// values of `multipliers`.
    pub(super) fn measure_scalar_violation(&self, scalars: &[f64], multipliers: &[f64]) -> (f64, f64) {
        self.list_scalar_rows().fold((0.0, 0.0), |(maximum, sum), (row_index, row)| {
            let (value, gradient) = Self::linearize_row(row, scalars);
            let violation = if row.is_equality { value.abs() } else { value.max(0.0) };
            let magnitude: f64 = (0..scalars.len())
                .map(|i| gradient[i].abs() * (scalars[i].abs() + 1e-3 * self.scales[i]))
                .sum();
            (
                f64::max(maximum, violation / magnitude),
                sum + violation * multipliers.get(row_index).map_or(0.0, |y| y.abs()),
            )
        })
    }

    /// Minimizes `gradient`·d + |u|²/2 over the steps d = `basis`·u that satisfy the linearized rows and, unless
    /// `ranges` is empty, stay in it. Returns `None` if there is no such step.
    pub(super) fn solve_scalar_qp(
        &self,
        scalars: &[f64],
        gradient: &[f64],
        basis: &Mat<f64>,
        ranges: &[Interval],
    ) -> Option<ScalarStep> {
        let dimension = basis.ncols();
        let transform = |vector: &[f64]| -> Vec<f64> {
            (0..dimension)
                .map(|j| {
                    (0..scalars.len())
                        .filter(|&i| basis[(i, j)] != 0.0)
                        .map(|i| vector[i] * basis[(i, j)])
                        .sum()
                })
                .collect()
        };
        let (mut constraints, mut row_indices) = (Vec::new(), Vec::new());
        let mut add_constraint =
            |coefficients: Vec<f64>, constant: f64, is_equality: bool, row_index: Option<usize>| {
                if constant.is_finite() && coefficients.iter().any(|&x| x != 0.0) {
                    let mut constraint =
                        LinearConstraint::new(dimension, coefficients.iter().copied().enumerate(), constant);
                    constraint.is_equality = is_equality;
                    constraints.push(constraint);
                    row_indices.push(row_index);
                }
            };
        for (row_index, row) in self.list_scalar_rows() {
            let (value, row_gradient) = Self::linearize_row(row, scalars);
            add_constraint(transform(&row_gradient), value, row.is_equality, Some(row_index));
        }
        for (i, range) in ranges.iter().enumerate() {
            for (sign, end) in [(1.0, range.high), (-1.0, range.low)] {
                add_constraint(
                    (0..dimension).map(|j| sign * basis[(i, j)]).collect(),
                    sign * (scalars[i] - end),
                    false,
                    None,
                );
            }
        }
        let objective = SeparableObjective::from_quadratic(vec![1.0; dimension], transform(gradient));
        let (lower, upper) = (vec![f64::NEG_INFINITY; dimension], vec![f64::INFINITY; dimension]);
        let program =
            DualProblem { objective: &objective, lower: &lower, upper: &upper, constraints: &constraints };
        let (iterate, status) = program.solve(self.control, &[], f64::INFINITY);
        let step: Vec<f64> = (0..scalars.len())
            .map(|i| (0..dimension).map(|j| basis[(i, j)] * iterate.point[j]).sum())
            .collect();
        let mut multipliers = vec![0.0; self.problem.rows.len()];
        for (row_index, &multiplier) in row_indices.iter().zip(&iterate.multipliers) {
            row_index.inspect(|&row_index| multipliers[row_index] = multiplier);
        }
        (status != TerminationStatus::Infeasible && step.iter().all(|x| x.is_finite()))
            .then_some(ScalarStep { step, multipliers })
    }

    /// `multipliers`, completed by those of the rows without moments. These come from a proximal step along
    /// `gradient` that is about `step_lengths` long, and stays in `ranges` unless that is empty.
    pub(super) fn complete_multipliers(
        &self,
        scalars: &[f64],
        multipliers: &[f64],
        gradient: &[f64],
        step_lengths: &[f64],
        ranges: &[Interval],
    ) -> Vec<f64> {
        let decrease: f64 = gradient
            .iter()
            .zip(step_lengths)
            .filter(|pair| *pair.1 > 0.0)
            .map(|(slope, length)| (slope * length).abs())
            .sum();
        let solution = (decrease.is_normal() && self.list_scalar_rows().next().is_some()).then(|| {
            self.solve_scalar_qp(
                scalars,
                gradient,
                &create_diagonal(step_lengths, decrease.sqrt().recip()),
                ranges,
            )
        });
        match solution.flatten() {
            Some(solution) => multipliers.iter().zip(solution.multipliers).map(|(a, b)| a + b).collect(),
            None => multipliers.to_vec(),
        }
    }
}

/// The diagonal matrix of `factor` times `entries`.
pub(super) fn create_diagonal(entries: &[f64], factor: f64) -> Mat<f64> {
    Mat::from_fn(entries.len(), entries.len(), |i, j| if i == j { factor * entries[i] } else { 0.0 })
}
