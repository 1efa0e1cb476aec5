//! Moves the threshold of each `cvar` to the quantile of the subproblem's solution, which is the stationarity
//! condition for a cap and for a floor alike.

use baresim_model::moment::Threshold;

use super::solver::{MomentSolver, Trial};
use crate::local::DualLimits;
use crate::records::sum_products;

const MAX_ITERATIONS: usize = 60;
const MAX_SWEEP_COUNT: usize = 30;

/// The number of thresholds without a solution after which the search for one is abandoned.
const MAX_FAILURE_COUNT: usize = 10;

/// The tolerance on the logarithm of the ratio of the tail probability to its target.
const TAIL_TOLERANCE: f64 = 1e-10;

/// The same for a solve that may be inexact. The error of the value is about its square.
const COARSE_TAIL_TOLERANCE: f64 = 3e-3;

impl MomentSolver<'_> {
    /// Solves the subproblem, and maximizes its value over the thresholds of the floors. If `moves_caps`, also
    /// minimizes it locally over those of the caps.
    pub(super) fn solve_with_thresholds(
        &mut self,
        scalars: &[f64],
        multipliers: &[f64],
        limits: DualLimits,
        moves_caps: bool,
    ) -> Trial {
        let is_movable =
            |threshold: &Threshold| threshold.tail_moments.is_some() && (moves_caps || !threshold.is_capped);
        let indices = Vec::from_iter(
            (0..scalars.len()).filter(|&index| self.get_threshold(index).is_some_and(is_movable)),
        );
        let exact_limits = DualLimits { comparison_value: None, ..limits };
        let mut trial = self.solve_subproblem(
            scalars,
            multipliers,
            if indices.is_empty() { limits } else { exact_limits },
        );
        let tolerance = if self.is_coarse || limits.comparison_value.is_some() {
            COARSE_TAIL_TOLERANCE
        } else {
            TAIL_TOLERANCE
        };
        for _ in 0..MAX_SWEEP_COUNT {
            let previous_scalars = trial.scalars.clone();
            for &index in &indices {
                trial = self.find_threshold(index, trial, exact_limits, tolerance);
            }
            if indices.len() == 1 || trial.scalars == previous_scalars || !trial.is_solved {
                break;
            }
        }
        trial
    }

    /// The weight of the records of the last solve whose value is at least `limit`.
    pub(super) fn compute_tail_probability(&self, threshold: &Threshold, limit: f64) -> f64 {
        let (values, scale) = (threshold.values.values().unwrap_or_default(), threshold.values.scale);
        sum_products(
            values,
            &self.iterate.point,
            move |x, weight| if scale * x >= limit { weight } else { 0.0 },
        )
    }

    /// A safeguarded secant method on the logarithm of the tail probability. That function jumps at each value
    /// of the data, so the iterates are such values until the root is bracketed between two adjacent ones.
    fn find_threshold(
        &mut self,
        index: usize,
        mut trial: Trial,
        limits: DualLimits,
        tolerance: f64,
    ) -> Trial {
        let Some(threshold @ &Threshold { level, tail_moments: Some((excess, above)), is_capped, .. }) =
            self.get_threshold(index)
        else {
            return trial;
        };
        let (mut low, mut high, mut failure_count) = (f64::NEG_INFINITY, f64::INFINITY, 0);
        let mut previous_sample: Option<(f64, f64)> = None;
        let mut multipliers =
            if trial.is_solved { trial.multipliers.clone() } else { self.relaxation.multipliers.clone() };
        for _ in 0..MAX_ITERATIONS {
            let position = trial.scalars[index];
            let mut estimate = f64::NAN;
            if trial.is_solved {
                let (open_tail, target) = (trial.sums.moments[above], 1.0 - level);
                let tail = if open_tail > target {
                    open_tail
                } else {
                    self.compute_tail_probability(threshold, position).min(target)
                };
                let residual = (tail / target).ln();
                if residual.abs() <= tolerance {
                    break;
                }
                *(if residual > 0.0 { &mut low } else { &mut high }) = position;
                let secant = previous_sample
                    .replace((position, residual))
                    .map(|(x, y)| ((residual - y) / (position - x), y));
                let secant = secant.filter(|&(slope, _)| slope < 0.0 && slope.is_finite());
                if let Some((slope, _)) = secant.filter(|&(_, y)| (residual - y).abs() > 1e-2) {
                    self.tail_slopes[index] = Some(slope);
                }
                // Without a secant, the tail is taken to be exponential.
                let slope = secant
                    .map(|secant| secant.0)
                    .or(self.tail_slopes[index])
                    .unwrap_or(-open_tail / trial.sums.moments[excess]);
                (estimate, multipliers) = (position - residual / slope, trial.multipliers.clone());
            } else if is_capped && failure_count < MAX_FAILURE_COUNT {
                // A cap on the `cvar` is also a cap on its threshold.
                (high, failure_count) = (position, failure_count + 1);
            } else {
                break;
            }
            let Some(next_position) = self.choose_threshold(index, estimate, low, high) else { break };
            trial.scalars[index] = next_position;
            trial = self.solve_subproblem(&trial.scalars, &multipliers, limits);
        }
        trial
    }

    /// A point strictly between `low` and `high`: the value of the data that is nearest to `estimate`, if there is
    /// one. An estimate outside the bracket is replaced by bisection.
    fn choose_threshold(&self, index: usize, estimate: f64, low: f64, high: f64) -> Option<f64> {
        let (support, is_inside) = (self.get_support(index), |x: &f64| low < *x && *x < high);
        let candidates = &support[support.partition_point(|&x| x <= low)..];
        let candidates = &candidates[..candidates.partition_point(|&x| x < high)];
        match (candidates.len(), Some(estimate).filter(is_inside)) {
            (0, estimate) => estimate.or(Some(low.midpoint(high))).filter(is_inside),
            (count, None) => Some(candidates[count / 2]),
            (count, Some(estimate)) => {
                let position = candidates.partition_point(|&x| x < estimate);
                let (below, above) =
                    (candidates[position.saturating_sub(1)], candidates[position.min(count - 1)]);
                Some(if estimate - below < above - estimate { below } else { above })
            }
        }
    }
}
