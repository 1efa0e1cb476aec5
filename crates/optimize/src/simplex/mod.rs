//! The revised simplex method with bounded variables, for the relaxations of branch and bound.
//!
//! It restarts from the basis of another program and returns multipliers whatever its status, a Farkas vector
//! included. No result is trusted: a bound exists only once the certificate checker accepts the multipliers.
//!
//! Row i is stored as aᵢ·z + sᵢ = 0, in variables z that are shifted and scaled as the caller specifies, so
//! the tolerances do not depend on units or origins. Variable indices number the columns, then the slacks.

mod dual;
mod factorization;
mod primal;
mod sparse_matrix;
#[cfg(test)]
mod tests;

use baresim_core::SolveControl;
use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::Interval;
use factorization::Factorization;
use sparse_matrix::SparseMatrix;

/// The largest accepted violation of a scaled bound.
pub(crate) const PRIMAL_TOLERANCE: f64 = 1e-9;

/// The largest accepted scaled reduced cost of the wrong sign.
const DUAL_TOLERANCE: f64 = 1e-11;

/// The smallest accepted magnitude of a pivot.
const PIVOT_TOLERANCE: f64 = 1e-10;

/// The basis is factorized again after this many pivots.
const MAX_UPDATE_COUNT: usize = 40;

/// The number of multiply-add operations in one work unit.
const OPERATIONS_PER_WORK_UNIT: usize = 50;

/// A solve stalls after this many operations, so that the cost of one node is bounded.
const MAX_OPERATION_COUNT: usize = 100_000_000;

/// The constraint Σ coefficient·x ∈ `range`, over the (column, coefficient) pairs in `terms`.
#[derive(Clone, Debug)]
pub(crate) struct LinearRow {
    pub(crate) terms: Vec<(usize, f64)>,
    pub(crate) range: Interval,
}

impl LinearRow {
    pub(crate) fn compute_activity(&self, point: &[f64]) -> f64 {
        self.terms.iter().map(|&(column, coefficient)| coefficient * point[column]).sum()
    }

    /// The largest change of the activity when one column moves by its entry of `scales`.
    pub(crate) fn compute_scale(&self, scales: &[f64]) -> f64 {
        self.terms.iter().fold(0.0, |maximum, term| (term.1 * scales[term.0]).abs().max(maximum))
    }
}

/// The feasible set of a linear program, and the coordinates in which it is solved.
#[derive(Clone, Copy)]
pub(crate) struct Polyhedron<'a> {
    pub(crate) rows: &'a [&'a LinearRow],
    pub(crate) bounds: &'a [Interval],
    /// A point within `bounds`, near which the solution is expected.
    pub(crate) origin: &'a [f64],
    pub(crate) scales: &'a [f64],
    /// Artificial bounds confine each column to this many of its `scales` around `origin`.
    pub(crate) radius: f64,
}

/// The role of a column or of a row's slack variable in a basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BasisStatus {
    Basic,
    AtLower,
    AtUpper,
    /// Nonbasic between its bounds, with a reduced cost of 0.
    AtOrigin,
}

/// The reason why the simplex method terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SimplexStatus {
    Optimal,
    /// The multipliers are a Farkas vector.
    Infeasible,
    /// The dual objective exceeds the cutoff.
    Cutoff,
    /// The iteration limit was reached, or the solve was stopped.
    Stalled,
}

pub(crate) struct Simplex<'a> {
    control: &'a SolveControl,
    polyhedron: Polyhedron<'a>,
    rows: SparseMatrix,
    columns: SparseMatrix,
    row_scales: Vec<f64>,
    cost_scale: f64,
    cost_at_origin: f64,
    costs: Vec<f64>,
    bounds: Vec<Interval>,
    values: Vec<f64>,
    reduced_costs: Vec<f64>,
    statuses: Vec<BasisStatus>,
    /// The basic variable of each row.
    basic_variables: Vec<usize>,
    factorization: Factorization,
    /// The scaled multipliers of the last solve.
    multipliers: Vec<f64>,
    /// The row of the basis inverse, and its sign, if that is what `multipliers` holds.
    farkas_row: Option<(usize, f64)>,
    operation_count: usize,
}

impl<'a> Simplex<'a> {
    /// Starts from the basis `statuses`, which is repaired if it is singular. Missing slacks are basic.
    pub(crate) fn new(
        control: &'a SolveControl,
        polyhedron: Polyhedron<'a>,
        statuses: &[BasisStatus],
    ) -> Self {
        let Polyhedron { origin, scales, radius, .. } = polyhedron;
        let (column_count, row_count) = (origin.len(), polyhedron.rows.len());
        let variable_count = column_count + row_count;
        let mut bounds = Vec::with_capacity(variable_count);
        bounds.extend(polyhedron.bounds.iter().zip(origin).zip(scales).map(|((bound, origin), scale)| {
            Interval::new(
                ((bound.low - origin) / scale).max(-radius),
                ((bound.high - origin) / scale).min(radius),
            )
        }));
        let nonzero_count = polyhedron.rows.iter().map(|row| row.terms.len()).sum();
        let mut rows = SparseMatrix::with_capacity(row_count, nonzero_count);
        let mut row_scales = Vec::with_capacity(row_count);
        for row in polyhedron.rows {
            let (activity, scale) = (row.compute_activity(origin), row.compute_scale(scales));
            let factor = if scale.is_normal() { scale.recip() } else { 1.0 };
            rows.push_vector(
                row.terms.iter().map(|&(column, value)| (column, value * scales[column] * factor)),
            );
            // The artificial bounds of a slack variable follow from those of the columns.
            let max_slack = 2.0 * radius * row.terms.len() as f64;
            let (low, high) = ((activity - row.range.high) * factor, (activity - row.range.low) * factor);
            bounds.push(Interval::new(low.max(-max_slack).min(high), high.min(max_slack).max(low)));
            row_scales.push(factor);
        }
        let mut statuses = statuses.to_vec();
        statuses.resize(statuses.len().max(column_count), BasisStatus::AtOrigin);
        statuses.resize(variable_count, BasisStatus::Basic);
        let mut simplex = Self {
            control,
            polyhedron,
            columns: rows.transpose(column_count),
            rows,
            row_scales,
            cost_scale: 1.0,
            cost_at_origin: 0.0,
            costs: vec![0.0; variable_count],
            bounds,
            values: vec![0.0; variable_count],
            reduced_costs: vec![0.0; variable_count],
            statuses,
            basic_variables: Vec::new(),
            factorization: Factorization::default(),
            multipliers: vec![0.0; row_count],
            farkas_row: None,
            operation_count: 1000 + 8 * (nonzero_count + variable_count),
        };
        simplex.factorize_basis();
        simplex
    }

    /// Sets the objective to Σ coefficient·x over `terms`.
    pub(crate) fn set_objective(&mut self, terms: &[(usize, f64)]) {
        let Polyhedron { origin, scales, .. } = self.polyhedron;
        let scale = terms.iter().fold(0.0, |maximum, term| (term.1 * scales[term.0]).abs().max(maximum));
        self.cost_scale = if scale.is_normal() { scale } else { 1.0 };
        self.cost_at_origin = terms.iter().map(|&(column, cost)| cost * origin[column]).sum();
        self.costs.fill(0.0);
        terms.iter().for_each(|&(column, cost)| self.costs[column] = cost * scales[column] / self.cost_scale);
    }

    /// The value of each column, clamped to its bounds.
    pub(crate) fn extract_point(&self) -> Vec<f64> {
        let Polyhedron { bounds, origin, scales, radius, .. } = self.polyhedron;
        let unscale = |column: usize| match (self.statuses[column], self.values[column]) {
            (BasisStatus::AtLower, value) if value > -radius => bounds[column].low,
            (BasisStatus::AtUpper, value) if value < radius => bounds[column].high,
            (_, value) => {
                (origin[column] + scales[column] * value).max(bounds[column].low).min(bounds[column].high)
            }
        };
        (0..origin.len()).map(unscale).collect()
    }

    /// The multiplier of each row: positive where the low end of its range is active.
    pub(crate) fn extract_multipliers(&self) -> Vec<f64> {
        self.multipliers
            .iter()
            .zip(&self.row_scales)
            .map(|(y, factor)| y * factor * self.cost_scale)
            .collect()
    }

    /// Applies a step of iterative refinement to the multipliers, and sets those that are only rounding errors
    /// to 0. The reduced cost of an unbounded basic column must vanish to its last bits for a finite bound.
    pub(crate) fn refine_multipliers(&mut self) {
        const RELATIVE_NOISE: f64 = 1e-14;
        let compute_residual = |(row, &variable): (usize, &usize)| {
            let target = match self.farkas_row {
                Some((farkas_row, sign)) => {
                    if row == farkas_row {
                        sign
                    } else {
                        0.0
                    }
                }
                None => self.costs[variable],
            };
            target
                - match variable.checked_sub(self.columns.len()) {
                    Some(slack_row) => self.multipliers[slack_row],
                    None => self.columns.compute_dot_product(variable, &self.multipliers),
                }
        };
        let mut corrections: Vec<f64> =
            self.basic_variables.iter().enumerate().map(compute_residual).collect();
        self.factorization.solve_transposed(&mut corrections);
        let noise = RELATIVE_NOISE * compute_infinity_norm(self.multipliers.iter().copied());
        for (multiplier, correction) in self.multipliers.iter_mut().zip(corrections) {
            *multiplier =
                if (*multiplier + correction).abs() > noise { *multiplier + correction } else { 0.0 };
        }
    }

    pub(crate) fn statuses(&self) -> &[BasisStatus] {
        &self.statuses
    }

    /// The work since the last call, in units of about 0.1 µs.
    pub(crate) fn take_work_units(&mut self) -> usize {
        std::mem::take(&mut self.operation_count) / OPERATIONS_PER_WORK_UNIT
    }

    fn factorize_basis(&mut self) {
        let column_count = self.columns.len();
        let basic_columns: Vec<usize> =
            (0..column_count).filter(|&column| self.statuses[column] == BasisStatus::Basic).collect();
        let is_open =
            self.statuses[column_count..].iter().map(|&status| status != BasisStatus::Basic).collect();
        let pivot_columns = self.factorization.factorize(&self.columns, &self.rows, &basic_columns, is_open);
        basic_columns.iter().for_each(|&column| self.statuses[column] = BasisStatus::AtOrigin);
        self.basic_variables.clear();
        for (row, pivot_column) in pivot_columns.into_iter().enumerate() {
            let variable = pivot_column.unwrap_or(column_count + row);
            self.basic_variables.push(variable);
            self.statuses[variable] = BasisStatus::Basic;
        }
        let factor_size = self.factorization.nonzero_count();
        self.operation_count += 4 * self.rows.nonzero_count() + factor_size * (4 + factor_size.isqrt() / 4);
    }

    /// Computes the multipliers and the reduced costs from the factorization.
    fn compute_duals(&mut self) {
        let column_count = self.columns.len();
        self.farkas_row = None;
        for (multiplier, &variable) in self.multipliers.iter_mut().zip(&self.basic_variables) {
            *multiplier = self.costs[variable];
        }
        self.factorization.solve_transposed(&mut self.multipliers);
        self.reduced_costs.copy_from_slice(&self.costs);
        for (row, &multiplier) in self.multipliers.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
            self.rows.add_scaled_vector(row, -multiplier, &mut self.reduced_costs);
            self.reduced_costs[column_count + row] -= multiplier;
        }
    }

    /// Computes the value of every variable from the statuses and the factorization.
    fn compute_values(&mut self) {
        for ((value, bound), status) in self.values.iter_mut().zip(&self.bounds).zip(&self.statuses) {
            *value = match status {
                BasisStatus::Basic => 0.0,
                BasisStatus::AtLower => bound.low,
                BasisStatus::AtUpper => bound.high,
                BasisStatus::AtOrigin => 0f64.max(bound.low).min(bound.high),
            };
        }
        let slacks = &self.values[self.columns.len()..];
        let mut basic_values: Vec<f64> = (0..slacks.len())
            .map(|row| -slacks[row] - self.rows.compute_dot_product(row, &self.values))
            .collect();
        self.factorization.solve(&mut basic_values);
        self.basic_variables
            .iter()
            .zip(basic_values)
            .for_each(|(&variable, value)| self.values[variable] = value);
    }

    /// Writes the column of `variable`, in terms of the basis, to `solved_column`.
    fn solve_column(&self, variable: usize, solved_column: &mut [f64]) {
        solved_column.fill(0.0);
        match variable.checked_sub(self.columns.len()) {
            Some(row) => solved_column[row] = 1.0,
            None => self.columns.add_scaled_vector(variable, 1.0, solved_column),
        }
        self.factorization.solve(solved_column);
    }

    /// Changes the nonbasic `variable` by `step`, and the basic variables with it.
    fn move_variable(&mut self, variable: usize, step: f64, solved_column: &[f64]) {
        self.values[variable] += step;
        for (&basic_variable, entry) in self.basic_variables.iter().zip(solved_column) {
            self.values[basic_variable] -= step * entry;
        }
    }

    /// Exchanges the basic variable of `row`, which takes `leaving_status`, for `entering`.
    fn exchange_variables(
        &mut self,
        row: usize,
        entering: usize,
        leaving_status: BasisStatus,
        column: &[f64],
    ) {
        self.statuses[self.basic_variables[row]] = leaving_status;
        self.statuses[entering] = BasisStatus::Basic;
        self.basic_variables[row] = entering;
        self.factorization.replace_column(row, column);
    }

    /// Counts the work of an iteration. Returns whether `iteration` is within the limits.
    fn begin_iteration(&mut self, iteration: usize) -> bool {
        self.operation_count +=
            4 * self.values.len() + self.rows.nonzero_count() / 2 + self.factorization.nonzero_count();
        iteration < 100 + 3 * self.values.len()
            && self.operation_count < MAX_OPERATION_COUNT
            && !(iteration % 64 == 63 && self.control.is_stopped())
    }
}
