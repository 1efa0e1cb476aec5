//! The state of the search over the scalars, and the value function that it minimizes.

use std::cell::OnceCell;

use baresim_core::SolveControl;
use baresim_core::linalg::dot;
use baresim_model::moment::{Goal, MomentProblem, ScalarKind, Threshold};

use super::subproblem::{ReferenceStatistics, Subproblem};
use crate::local::{DualIterate, DualLimits, DualNewton, TerminationStatus};
use crate::records::{RecordPass, TiltSums};

/// The target for the relative residual of a row. The sums over records are not more accurate than this.
const ROW_TOLERANCE: f64 = 1e-13;

/// The same while `is_coarse`. The error of the dual value is about its square.
const COARSE_ROW_TOLERANCE: f64 = 1e-6;

/// Scalars at which the value exceeds that of the relaxation by this multiple of the reference's mass are treated
/// as infeasible. No Kullback-Leibler divergence on the simplex is that large.
const MAX_DIVERGENCE_FACTOR: f64 = 1000.0;

/// The result of the subproblem at one value of the scalars.
#[derive(Clone, Debug, Default)]
pub(super) struct Trial {
    pub(super) scalars: Vec<f64>,
    /// The multiplier of each row. It is 0 for a row without moments.
    pub(super) multipliers: Vec<f64>,
    /// The dual value: the minimum if `is_solved`, and a lower bound on it otherwise.
    pub(super) value: f64,
    /// The divergence plus the cost at the point.
    pub(super) primal_value: f64,
    pub(super) sums: TiltSums,
    pub(super) is_solved: bool,
    pub(super) is_infeasible: bool,
}

pub(super) struct MomentSolver<'a> {
    pub(super) control: &'a SolveControl,
    pub(super) problem: &'a MomentProblem,
    pub(super) gap_tolerance: f64,
    pub(super) statistics: ReferenceStatistics,
    /// The iterate of the last solve.
    pub(super) iterate: DualIterate<TiltSums>,
    /// The rows that the subproblem includes.
    pub(super) is_included: Vec<bool>,
    /// The solution under only the rows without scalars.
    pub(super) relaxation: Trial,
    /// For each scalar, a change that costs a divergence of about the reference's mass.
    pub(super) scales: Vec<f64>,
    /// For each threshold, the distinct values of its data in ascending order.
    supports: Vec<OnceCell<Vec<f64>>>,
    /// For each threshold, the last estimate of the derivative of the logarithm of its tail probability.
    pub(super) tail_slopes: Vec<Option<f64>>,
    /// Whether solves may be inexact, because the level is still far from its solution.
    pub(super) is_coarse: bool,
    /// The number of passes over the records so far, approximately.
    pub(super) pass_count: usize,
}

impl<'a> MomentSolver<'a> {
    pub(super) fn new(control: &'a SolveControl, problem: &'a MomentProblem, gap_tolerance: f64) -> Self {
        let scalar_count = problem.scalars.len();
        Self {
            control,
            problem,
            gap_tolerance,
            statistics: ReferenceStatistics::default(),
            iterate: DualIterate::new(problem.record_count()),
            is_included: vec![true; problem.rows.len()],
            relaxation: Trial::default(),
            scales: vec![1.0; scalar_count],
            supports: vec![OnceCell::new(); scalar_count],
            tail_slopes: vec![None; scalar_count],
            is_coarse: false,
            pass_count: 0,
        }
    }

    /// Computes `statistics` at `scalars`. It overwrites the curvatures of `iterate`.
    pub(super) fn update_statistics(&mut self, scalars: &[f64]) {
        let (problem, weights) = (self.problem, &mut self.iterate.inverse_hessian_diagonal);
        weights.iter_mut().zip(problem.reference.iter()).for_each(|(weight, p)| *weight = p);
        let pass = RecordPass { problem, scalars };
        self.statistics = ReferenceStatistics {
            mass: problem.reference.compute_sum(),
            absolute_moments: pass.sum_moments(weights, f64::abs),
            second_moments: pass.sum_moments(weights, |x| x * x),
        };
    }

    pub(super) fn get_threshold(&self, scalar_index: usize) -> Option<&'a Threshold> {
        if let ScalarKind::Threshold(threshold) = &self.problem.scalars[scalar_index].kind {
            Some(threshold)
        } else {
            None
        }
    }

    pub(super) fn is_quantile(&self, scalar_index: usize) -> bool {
        self.get_threshold(scalar_index).is_some_and(|threshold| threshold.tail_moments.is_none())
    }

    pub(super) fn get_level_index(&self) -> Option<usize> {
        if let Goal::Budget { level_index, .. } = self.problem.goal { Some(level_index) } else { None }
    }

    pub(super) fn get_support(&self, scalar_index: usize) -> &[f64] {
        self.supports[scalar_index].get_or_init(|| {
            let mut support =
                Vec::from_iter(self.get_threshold(scalar_index).iter().flat_map(|x| x.values.iter()));
            support.sort_unstable_by(f64::total_cmp);
            support.dedup();
            support
        })
    }

    /// The dual value above which scalars are treated as infeasible.
    pub(super) fn get_max_value(&self) -> f64 {
        self.relaxation.value + MAX_DIVERGENCE_FACTOR * self.statistics.mass
    }

    /// The minimized objective at `trial`, plus the error that the tolerances of the search allow.
    pub(super) fn compute_max_objective(&self, trial: &Trial) -> f64 {
        let (value, unit) = match self.problem.goal {
            Goal::Objective { scale } => (scale * trial.value, scale * self.problem.reference.compute_sum()),
            Goal::Budget { level_index, .. } => (trial.scalars[level_index], self.scales[level_index]),
        };
        self.problem.apply_transforms(value + 1e-7 * value.abs() + 1e-10 * unit).0
    }

    pub(super) fn create_limits(&self, cutoff: f64) -> DualLimits {
        DualLimits {
            tolerance: if self.is_coarse { COARSE_ROW_TOLERANCE } else { ROW_TOLERANCE },
            ..DualLimits::from_cutoff(cutoff)
        }
    }

    /// The mean cost of a record in `trial`'s solution, if its multipliers were applied at `scalars`.
    pub(super) fn compute_mean_cost(&self, trial: &Trial, scalars: &[f64]) -> f64 {
        let subproblem = Subproblem::new(self.problem, &self.statistics, scalars, &self.is_included);
        dot(&subproblem.combine_rows(&trial.multipliers, 1.0), &trial.sums.moments)
    }

    /// The multipliers of `trial`, with that of Σq = 1 adjusted so that the mean cost is the same at `scalars`.
    pub(super) fn transfer_multipliers(&self, trial: &Trial, scalars: &[f64]) -> Vec<f64> {
        let mut multipliers = trial.multipliers.clone();
        if let Some(row) = self.problem.find_simplex_row() {
            multipliers[row] +=
                self.compute_mean_cost(trial, &trial.scalars) - self.compute_mean_cost(trial, scalars);
        }
        multipliers
    }

    /// Solves the subproblem at `scalars`, starting from `multipliers`.
    pub(super) fn solve_subproblem(
        &mut self,
        scalars: &[f64],
        multipliers: &[f64],
        limits: DualLimits,
    ) -> Trial {
        let subproblem = Subproblem::new(self.problem, &self.statistics, scalars, &self.is_included);
        let variances = subproblem.combine_second_moments(&self.statistics.second_moments);
        let newton =
            DualNewton { function: &subproblem, variances: &variances, total_weight: self.statistics.mass };
        let iterate = &mut self.iterate;
        newton.move_to(iterate, |row| multipliers.get(row).copied().unwrap_or(0.0));
        // A warm start that is far worse than the relaxation's multipliers would take many iterations.
        let is_usable = iterate.dual_value >= self.relaxation.value - 0.1 * self.statistics.mass;
        if !is_usable && !multipliers.is_empty() {
            newton.move_to(iterate, |row| self.relaxation.multipliers.get(row).copied().unwrap_or(0.0));
        }
        let status = newton.maximize(self.control, iterate, limits);
        self.pass_count += 2 * std::mem::take(&mut iterate.evaluation_count);
        Trial {
            scalars: scalars.to_vec(),
            multipliers: iterate.multipliers.clone(),
            value: iterate.dual_value,
            primal_value: iterate.dual_value - dot(&iterate.multipliers, &iterate.residuals),
            sums: iterate.details.clone(),
            is_solved: status == TerminationStatus::Converged,
            is_infeasible: status == TerminationStatus::Infeasible,
        }
    }

    /// The gradient of the Lagrangian with respect to the scalars. By the envelope theorem it is that of the
    /// subproblem's minimum.
    pub(super) fn compute_gradient(&self, scalars: &[f64], multipliers: &[f64], sums: &TiltSums) -> Vec<f64> {
        let mut gradient = sums.bound_gradient.clone();
        for (polynomial, &weight) in self.problem.list_polynomials().zip(multipliers.iter().chain(&[1.0])) {
            polynomial.add_scalar_gradient(&sums.moments, scalars, weight, &mut gradient);
        }
        for (index, slope) in gradient.iter_mut().enumerate() {
            if let Some(&Threshold { level, tail_moments: Some((_, above)), .. }) = self.get_threshold(index)
            {
                *slope *= 1.0 - sums.moments[above] / (1.0 - level);
            }
        }
        gradient
    }
}
