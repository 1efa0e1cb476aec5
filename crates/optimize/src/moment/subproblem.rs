//! The convex subproblem at fixed scalars: the divergence under linear constraints, solved by dual Newton.

use baresim_core::linalg::{add_scaled, dot};
use baresim_model::moment::{MASS_MOMENT, MomentProblem, MomentRow, Polynomial, ScalarKind};
use faer::Mat;

use crate::local::{DualFunction, DualIterate};
use crate::records::{RecordPass, TiltSums};

/// A Hessian with up to this many rows beyond twice the number of dense moments is always factorized.
const MAX_SPARSE_ROW_COUNT: usize = 24;

/// So is one that takes at most this many multiplications.
const MAX_HESSIAN_WORK: usize = 30_000_000;

const MAX_FACTORIZED_ROW_COUNT: usize = 1000;

/// The minimum violation, relative to the magnitude of the constraints, at which a solve gives up.
const INFEASIBILITY_TOLERANCE: f64 = 1e-9;

/// The size of each moment under the reference p.
#[derive(Default)]
pub(super) struct ReferenceStatistics {
    /// Σ p.
    pub(super) mass: f64,
    /// Σ p |a|.
    pub(super) absolute_moments: Vec<f64>,
    /// Σ p a².
    pub(super) second_moments: Vec<f64>,
}

/// An affine function of the moments.
#[derive(Default)]
struct LinearRow {
    terms: Vec<(usize, f64)>,
    constant: f64,
}

impl LinearRow {
    fn from_polynomial(polynomial: &Polynomial, scalars: &[f64]) -> Self {
        let mut row = Self::default();
        for &(monomial, coefficient) in polynomial.terms() {
            let value = monomial.scalars().fold(coefficient, |product, index| product * scalars[index]);
            match (monomial.moment(), row.terms.last_mut()) {
                (Some(moment), Some(last)) if last.0 == moment => last.1 += value,
                (Some(moment), _) => row.terms.push((moment, value)),
                (None, _) => row.constant += value,
            }
        }
        row
    }

    /// Σ `map_term`(coefficient, moment index).
    fn sum_terms(&self, map_term: impl Fn(f64, usize) -> f64) -> f64 {
        self.terms.iter().map(|&(moment, coefficient)| map_term(coefficient, moment)).sum()
    }

    fn add_scaled_to(&self, costs: &mut [f64], factor: f64) {
        self.terms.iter().for_each(|&(moment, coefficient)| costs[moment] += factor * coefficient);
    }
}

pub(super) struct Subproblem<'a> {
    pub(super) pass: RecordPass<'a>,
    statistics: &'a ReferenceStatistics,
    /// A row that has no moment, or is left out, is empty and has the multiplier 0.
    rows: Vec<LinearRow>,
    cost: LinearRow,
}

impl<'a> Subproblem<'a> {
    /// `is_included` selects the rows.
    pub(super) fn new(
        problem: &'a MomentProblem,
        statistics: &'a ReferenceStatistics,
        scalars: &'a [f64],
        is_included: &[bool],
    ) -> Self {
        let build_row = |(row, &is_included): (&MomentRow, &bool)| {
            if !(is_included && row.residual.has_moments()) {
                return LinearRow::default();
            }
            let linear_row = LinearRow::from_polynomial(&row.residual, scalars);
            LinearRow { constant: linear_row.constant + row.margin, ..linear_row }
        };
        let rows = problem.rows.iter().zip(is_included).map(build_row).collect();
        Self {
            pass: RecordPass { problem, scalars },
            statistics,
            rows,
            cost: LinearRow::from_polynomial(&problem.cost, scalars),
        }
    }

    /// The coefficient of each moment in `cost_weight`·`cost` plus the rows, each times its multiplier.
    pub(super) fn combine_rows(&self, multipliers: &[f64], cost_weight: f64) -> Vec<f64> {
        let mut costs = vec![0.0; self.pass.problem.moment_count()];
        self.cost.add_scaled_to(&mut costs, cost_weight);
        self.rows
            .iter()
            .zip(multipliers)
            .for_each(|(row, &multiplier)| row.add_scaled_to(&mut costs, multiplier));
        costs
    }

    /// Approximates Σ w a² for each row from the same sums for the moments, as if those were orthogonal.
    pub(super) fn combine_second_moments(&self, second_moments: &[f64]) -> Vec<f64> {
        self.rows.iter().map(|row| row.sum_terms(|c, moment| c * c * second_moments[moment])).collect()
    }
}

impl DualFunction for Subproblem<'_> {
    type Details = TiltSums;

    fn get_multiplier_bounds(&self, row: usize) -> (f64, f64) {
        match (self.rows[row].terms.is_empty(), self.pass.problem.rows[row].is_equality) {
            (true, _) => (0.0, 0.0),
            (_, true) => (f64::NEG_INFINITY, f64::INFINITY),
            _ => (0.0, f64::INFINITY),
        }
    }

    fn evaluate(&self, iterate: &mut DualIterate<TiltSums>) {
        let (problem, costs) = (self.pass.problem, self.combine_rows(&iterate.multipliers, 1.0));
        // Only tails and extremes are computed from the point itself.
        let needs_point = problem
            .scalars
            .iter()
            .any(|scalar| matches!(scalar.kind, ScalarKind::Threshold(_) | ScalarKind::Extreme(_)));
        let point: &mut [f64] = if needs_point { &mut iterate.point } else { &mut [] };
        let sums = self.pass.tilt_reference(&costs, [point, &mut iterate.inverse_hessian_diagonal]);
        let mass_ratio =
            if problem.is_nonnegative { sums.moments[MASS_MOMENT] / self.statistics.mass } else { 1.0 };
        let get_magnitude = |moment: usize| {
            let range = problem.coefficient_ranges[moment];
            let can_cancel = !problem.is_nonnegative || range.low < 0.0 && range.high > 0.0;
            sums.moments[moment].abs()
                + if can_cancel { mass_ratio * self.statistics.absolute_moments[moment] } else { 0.0 }
        };
        let evaluate_row = |row: &LinearRow| {
            let magnitude = row.sum_terms(|c, moment| c.abs() * get_magnitude(moment)) + row.constant.abs();
            (
                row.sum_terms(|c, moment| c * sums.moments[moment]) + row.constant,
                magnitude.max(f64::MIN_POSITIVE),
            )
        };
        (iterate.residuals, iterate.row_magnitudes) = self.rows.iter().map(evaluate_row).unzip();
        let (cost, cost_magnitude) = evaluate_row(&self.cost);
        iterate.dual_value = sums.divergence + cost + dot(&iterate.multipliers, &iterate.residuals);
        let row_terms = iterate.multipliers.iter().zip(&iterate.row_magnitudes);
        iterate.dual_value_magnitude = sums.divergence.abs()
            + 1e-3 * self.statistics.mass
            + cost_magnitude
            + row_terms.map(|(y, magnitude)| y.abs() * magnitude).sum::<f64>();
        iterate.details = sums;
    }

    fn compute_hessian(&self, iterate: &DualIterate<TiltSums>, rows: &[usize]) -> Mat<f64> {
        let expand_row = |&row: &usize| {
            let mut factors = vec![0.0; self.pass.problem.moment_count()];
            self.rows[row].add_scaled_to(&mut factors, 1.0);
            factors
        };
        self.pass.compute_gram_matrix(&iterate.inverse_hessian_diagonal, rows.iter().map(expand_row))
    }

    fn should_factorize(&self, row_count: usize) -> bool {
        let problem = self.pass.problem;
        row_count <= (MAX_SPARSE_ROW_COUNT + 2 * problem.features.len()).min(MAX_FACTORIZED_ROW_COUNT)
            || row_count.pow(2).saturating_mul(problem.record_count() + problem.moment_count() + row_count)
                <= MAX_HESSIAN_WORK
    }

    fn multiply_hessian(&self, iterate: &DualIterate<TiltSums>, vector: &[f64]) -> Vec<f64> {
        let product = self
            .pass
            .multiply_gram_matrix(&iterate.inverse_hessian_diagonal, &self.combine_rows(vector, 0.0));
        self.rows.iter().map(|row| row.sum_terms(|c, moment| c * product[moment])).collect()
    }

    fn compute_hessian_diagonal(&self, iterate: &DualIterate<TiltSums>) -> Vec<f64> {
        let mut second_moments = self.pass.sum_moments(&iterate.inverse_hessian_diagonal, |x| x * x);
        // This keeps the step finite for a cell whose records are all at their bounds.
        add_scaled(&mut second_moments, 1e-12, &self.statistics.second_moments);
        self.combine_second_moments(&second_moments)
    }

    fn has_flat_rows(&self) -> bool {
        !self.pass.problem.bounds.is_empty() && !self.pass.problem.partitions.is_empty()
    }

    fn proves_infeasibility(&self, iterate: &DualIterate<TiltSums>) -> bool {
        let constant: f64 = self.rows.iter().zip(&iterate.multipliers).map(|(row, y)| y * row.constant).sum();
        let (minimum, _) = self.pass.minimize_linear_cost(&self.combine_rows(&iterate.multipliers, 0.0));
        minimum + constant > INFEASIBILITY_TOLERANCE * iterate.dual_value_magnitude
    }
}
