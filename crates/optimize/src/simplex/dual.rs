//! The dual simplex method, with Devex pricing and the two-pass ratio test (both Harris, 1973). Every
//! variable has finite bounds, so any basis becomes dual feasible by moving variables to their other bound.

use super::{
    BasisStatus, DUAL_TOLERANCE, MAX_UPDATE_COUNT, PIVOT_TOLERANCE, PRIMAL_TOLERANCE, Simplex, SimplexStatus,
};

/// The relative difference between the two computations of a pivot above which the factorization is stale.
const MAX_PIVOT_ERROR: f64 = 1e-6;

/// A longer step leaves rounding errors near the primal tolerance, so the values are computed again.
const MAX_ACCURATE_STEP: f64 = 1e5;

/// After this many pivots that leave the objective unchanged, the costs are perturbed by about
/// `COST_PERTURBATION` to break the ties of the ratio test.
const MAX_DEGENERATE_PIVOT_COUNT: usize = 10;
const COST_PERTURBATION: f64 = 1e-7;

impl Simplex<'_> {
    /// Minimizes the objective, or stops once the minimum is known to exceed `cutoff`.
    pub(crate) fn solve_dual(&mut self, cutoff: f64) -> SimplexStatus {
        let mut original_costs = None;
        let status = self.iterate_dual(cutoff, &mut original_costs);
        let is_perturbed = original_costs.map(|costs| self.costs = costs).is_some();
        match status {
            SimplexStatus::Optimal if is_perturbed => return self.solve_primal(),
            SimplexStatus::Infeasible => {}
            _ => self.compute_duals(),
        }
        status
    }

    /// Accepts the infeasibility that ended the last solve, by widening the violated bound, unless it exceeds
    /// `max_infeasibility`. Returns whether it did. This serves rows that are inconsistent only by rounding.
    pub(crate) fn accept_infeasibility(&mut self, max_infeasibility: f64) -> bool {
        let Some(variable) = self.farkas_row.map(|(row, _)| self.basic_variables[row]) else { return false };
        let (value, bound) = (self.values[variable], &mut self.bounds[variable]);
        let is_small = (bound.low - value).max(value - bound.high) <= max_infeasibility;
        if is_small {
            (bound.low, bound.high) = (bound.low.min(value), bound.high.max(value));
        }
        is_small
    }

    /// Moves each nonbasic reduced cost away from 0 by a different amount, from a Weyl sequence.
    fn perturb_costs(&mut self) {
        for (variable, status) in self.statuses.iter().enumerate() {
            let sign = match status {
                BasisStatus::AtLower => 1.0,
                BasisStatus::AtUpper => -1.0,
                BasisStatus::Basic | BasisStatus::AtOrigin => continue,
            };
            let perturbation =
                sign * COST_PERTURBATION * (1.0 + (variable as f64 * std::f64::consts::SQRT_2).fract());
            self.costs[variable] += perturbation;
            self.reduced_costs[variable] += perturbation;
        }
    }

    /// Runs the iterations. If it perturbs the costs, it saves them in `original_costs`.
    fn iterate_dual(&mut self, cutoff: f64, original_costs: &mut Option<Vec<f64>>) -> SimplexStatus {
        let (column_count, row_count) = (self.columns.len(), self.rows.len());
        let cutoff = (cutoff - self.cost_at_origin) / self.cost_scale + PRIMAL_TOLERANCE;
        let mut weights = vec![1.0; row_count];
        let (mut inverse_row, mut solved_column) = (vec![0.0; row_count], vec![0.0; row_count]);
        let (mut pivot_row, mut candidates) = (vec![0.0; self.values.len()], Vec::new());
        let mut objective = self.restore_dual_feasibility();
        let (mut iteration, mut degenerate_count, mut max_step) = (0, 0, 0.0f64);
        loop {
            let Some((row, infeasibility)) = self.select_leaving_row(&weights) else {
                if std::mem::take(&mut max_step) <= MAX_ACCURATE_STEP {
                    break SimplexStatus::Optimal;
                }
                self.factorize_basis();
                objective = self.restore_dual_feasibility();
                continue;
            };
            if objective > cutoff {
                break SimplexStatus::Cutoff;
            }
            if !self.begin_iteration(iteration) {
                break SimplexStatus::Stalled;
            }
            iteration += 1;
            // With this sign, an increase of a variable with a positive entry reduces the infeasibility.
            inverse_row.fill(0.0);
            inverse_row[row] = infeasibility.signum();
            self.factorization.solve_transposed(&mut inverse_row);
            pivot_row[..column_count].fill(0.0);
            pivot_row[column_count..].copy_from_slice(&inverse_row);
            for (index, &factor) in inverse_row.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
                self.rows.add_scaled_vector(index, factor, &mut pivot_row);
            }
            let Some(entering) = self.select_entering_variable(&pivot_row, &mut candidates) else {
                if std::mem::take(&mut max_step) > MAX_ACCURATE_STEP {
                    self.factorize_basis();
                    objective = self.restore_dual_feasibility();
                    continue;
                }
                (self.multipliers, self.farkas_row) = (inverse_row, Some((row, infeasibility.signum())));
                return SimplexStatus::Infeasible;
            };
            self.solve_column(entering, &mut solved_column);
            let pivot = solved_column[row];
            let pivot_error = (pivot * infeasibility.signum() / pivot_row[entering] - 1.0).abs();
            let is_stale = pivot_error > MAX_PIVOT_ERROR && self.factorization.update_count() > 0;
            if !is_stale {
                if !pivot.is_normal() {
                    break SimplexStatus::Stalled;
                }
                let dual_step = (self.reduced_costs[entering] / pivot_row[entering]).max(0.0);
                if dual_step > 0.0 {
                    self.reduced_costs
                        .iter_mut()
                        .zip(&pivot_row)
                        .for_each(|(cost, x)| *cost -= dual_step * x);
                    objective += dual_step * infeasibility.abs();
                }
                degenerate_count += usize::from(dual_step <= DUAL_TOLERANCE);
                self.reduced_costs[entering] = 0.0;
                max_step = max_step.max(infeasibility.abs()).max((infeasibility / pivot).abs());
                self.move_variable(entering, infeasibility / pivot, &solved_column);
                let status = if infeasibility > 0.0 { BasisStatus::AtUpper } else { BasisStatus::AtLower };
                self.exchange_variables(row, entering, status, &solved_column);
                let pivot_weight = weights[row] / (pivot * pivot);
                for (weight, entry) in weights.iter_mut().zip(&solved_column) {
                    *weight = weight.max(pivot_weight * entry * entry);
                }
                weights[row] = pivot_weight.max(1.0);
            }
            if is_stale || self.factorization.update_count() >= MAX_UPDATE_COUNT {
                self.factorize_basis();
                weights.fill(1.0);
                objective = self.restore_dual_feasibility();
            }
            if degenerate_count == MAX_DEGENERATE_PIVOT_COUNT && original_costs.is_none() {
                *original_costs = Some(self.costs.clone());
                self.perturb_costs();
            }
        }
    }

    /// Moves each nonbasic variable to the bound that its reduced cost requires. Returns the objective.
    fn restore_dual_feasibility(&mut self) -> f64 {
        self.compute_duals();
        let radius = self.polyhedron.radius;
        for ((status, bound), &cost) in self.statuses.iter_mut().zip(&self.bounds).zip(&self.reduced_costs) {
            // A move to an artificial bound costs accuracy, so it takes more than a rounding error.
            let tolerance = if bound.width() < radius { 10.0 * DUAL_TOLERANCE } else { 1e3 * DUAL_TOLERANCE };
            *status = match *status {
                BasisStatus::Basic => continue,
                _ if cost > tolerance => BasisStatus::AtLower,
                _ if cost < -tolerance => BasisStatus::AtUpper,
                BasisStatus::AtUpper if bound.high < radius => continue,
                _ if bound.low > -radius => BasisStatus::AtLower,
                _ if bound.high < radius => BasisStatus::AtUpper,
                _ => BasisStatus::AtOrigin,
            };
        }
        self.compute_values();
        self.costs.iter().zip(&self.values).map(|(cost, value)| cost * value).sum()
    }

    /// The row whose basic variable is furthest outside its bounds, and the signed distance.
    fn select_leaving_row(&self, weights: &[f64]) -> Option<(usize, f64)> {
        let (mut selected, mut best_score) = (None, 0.0);
        for (row, (&variable, weight)) in self.basic_variables.iter().zip(weights).enumerate() {
            let (value, bound) = (self.values[variable], self.bounds[variable]);
            let infeasibility = if value < bound.low - PRIMAL_TOLERANCE {
                value - bound.low
            } else if value > bound.high + PRIMAL_TOLERANCE {
                value - bound.high
            } else {
                continue;
            };
            let score = infeasibility * infeasibility / weight;
            if score >= best_score {
                (selected, best_score) = (Some((row, infeasibility)), score);
            }
        }
        selected
    }

    /// The ratio test. `None` if no variable can reduce the infeasibility.
    fn select_entering_variable(
        &self,
        pivot_row: &[f64],
        candidates: &mut Vec<(usize, f64)>,
    ) -> Option<usize> {
        candidates.clear();
        let mut max_step = f64::INFINITY;
        for (variable, &entry) in pivot_row.iter().enumerate().filter(|entry| entry.1.abs() > PIVOT_TOLERANCE)
        {
            let can_move = match self.statuses[variable] {
                BasisStatus::Basic => false,
                BasisStatus::AtLower => entry > 0.0,
                BasisStatus::AtUpper => entry < 0.0,
                BasisStatus::AtOrigin => true,
            };
            if can_move && self.bounds[variable].width() > 0.0 {
                let step = (self.reduced_costs[variable] / entry).max(0.0);
                max_step = max_step.min(step + DUAL_TOLERANCE / entry.abs());
                candidates.push((variable, step));
            }
        }
        let eligible =
            candidates.iter().filter(|candidate| candidate.1 <= max_step).map(|candidate| candidate.0);
        eligible.max_by(|&a, &b| pivot_row[a].abs().total_cmp(&pivot_row[b].abs()))
    }
}
