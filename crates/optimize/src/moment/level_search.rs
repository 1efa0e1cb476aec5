//! Optimizes a function of the moments under a budget on the divergence, through the profile of the divergence:
//! its minimum as a function of a limit (the level) on the objective. The optimum is the level at which the
//! profile equals the budget, as the end of a likelihood-ratio interval is.

use baresim_core::linalg::interpolate_points;
use baresim_model::moment::Goal;

use super::box_search::{BoxSearch, get_empty_bound};
use super::local_search::LocalMinimum;
use super::solver::{MomentSolver, Trial};
use crate::certificate::{CheckedBound, convert_moment_bound};

const MAX_NEWTON_ITERATIONS: usize = 50;
const MAX_BISECTION_ITERATIONS: usize = 200;
const MAX_RESTART_COUNT: usize = 30;

/// A solution leaves between none and twice this fraction of the budget unused, beyond rounding.
const UNUSED_FRACTION: f64 = 1e-10;

/// The subproblems are solved inexactly until the profile is within this fraction of the budget.
const COARSE_FRACTION: f64 = 0.01;

/// The first step from the objective's value at the relaxation, relative to an estimate of the whole distance.
const FIRST_STEP_FRACTION: f64 = 0.3;

/// The limit on the ratio of successive distances from that value.
const MAX_GROWTH_FACTOR: f64 = 30.0;

/// The proof is attempted at this fraction of the gap tolerance below the solution, and no closer than
/// `MIN_DISTANCE_FRACTION` of the distance from the relaxation.
const GAP_FRACTION: f64 = 0.5;
const MIN_DISTANCE_FRACTION: f64 = 1e-8;

impl MomentSolver<'_> {
    /// Returns the local minima, each better than the one before, and a bound on the minimized objective.
    pub(super) fn search_levels(&mut self, level_index: usize, start: &Trial) -> BoxSearch {
        if (0..start.scalars.len()).any(|index| self.is_quantile(index)) {
            return self.bisect_levels(level_index, start);
        }
        let (origin, mut minima) = (start.scalars[level_index], Vec::new());
        let first_step = FIRST_STEP_FRACTION
            * self.scales[level_index]
            * (-2.0 * self.relaxation.value / self.statistics.mass).sqrt();
        let (mut previous, mut level) = (start.clone(), origin - first_step);
        for _ in 0..MAX_RESTART_COUNT {
            self.is_coarse = true;
            let minimum = self.find_level(level_index, origin, previous, level);
            self.is_coarse = false;
            let Some(minimum) = minimum else { break };
            level = minimum.trial.scalars[level_index];
            level -= self.compute_level_tolerance(level, origin);
            let (mut improvements, bound) = self.test_level(level, minimum.trial.clone());
            minima.push(minimum);
            match improvements.pop() {
                Some(improvement) => previous = improvement.trial,
                None => return BoxSearch { minima, bound },
            }
        }
        BoxSearch { minima, bound: CheckedBound::TRIVIAL }
    }

    /// The amount by which a proof may be below `level`.
    fn compute_level_tolerance(&self, level: f64, origin: f64) -> f64 {
        let (objective, derivative) = self.problem.apply_transforms(level);
        let tolerance = GAP_FRACTION * self.gap_tolerance * objective.abs() / derivative;
        tolerance.max(MIN_DISTANCE_FRACTION * (origin - level).abs()).max(4.0 * f64::EPSILON * level.abs())
    }

    /// Searches for a point within the budget at `level`. If there is none, the bound is that level.
    fn test_level(&mut self, level: f64, start: Trial) -> (Vec<LocalMinimum>, CheckedBound) {
        let mut ranges = Vec::from_iter(self.problem.scalars.iter().map(|scalar| scalar.range));
        self.get_level_index().inspect(|&index| ranges[index].high = level);
        let BoxSearch { minima, bound } = match self.build_root_ranges(Some(level)) {
            Some(root_ranges) => self.search_boxes(&root_ranges, start, None),
            None => BoxSearch { minima: Vec::new(), bound: get_empty_bound() },
        };
        (minima, convert_moment_bound(self.problem, &ranges, bound))
    }

    /// The derivative of the profile with respect to the level, and the multipliers of all rows.
    pub(super) fn differentiate_profile(&self, trial: &Trial) -> (f64, Vec<f64>) {
        let gradient = self.compute_gradient(&trial.scalars, &trial.multipliers, &trial.sums);
        // A short proximal step gives the multipliers of the rows that are active at `trial`.
        let is_smooth = |index| self.get_threshold(index).is_none() && Some(index) != self.get_level_index();
        let step_lengths = Vec::from_iter(
            (0..gradient.len()).map(|i| if is_smooth(i) { 1e-6 * self.scales[i] } else { 0.0 }),
        );
        let multipliers =
            self.complete_multipliers(&trial.scalars, &trial.multipliers, &gradient, &step_lengths, &[]);
        let slope = self
            .get_level_index()
            .map(|index| self.compute_gradient(&trial.scalars, &multipliers, &trial.sums)[index]);
        (slope.unwrap_or(0.0), multipliers)
    }

    /// Newton's method on the square root of the profile's excess over the relaxation, which is nearly linear in
    /// the level. `previous` is a solution at some level, and `level` is the first one to try.
    fn find_level(
        &mut self,
        level_index: usize,
        origin: f64,
        mut previous: Trial,
        mut level: f64,
    ) -> Option<LocalMinimum> {
        let (budget, floor) = (-self.relaxation.value, self.relaxation.value);
        let tolerance = UNUSED_FRACTION * budget + 1e-16 * self.statistics.mass;
        let (mut low, mut high, mut older) = (f64::NEG_INFINITY, f64::INFINITY, None::<Trial>);
        for _ in (0..MAX_NEWTON_ITERATIONS).take_while(|_| !self.control.is_stopped()) {
            let previous_level = previous.scalars[level_index];
            // The solutions are extrapolated linearly from the last two levels.
            let fraction = older.as_ref().map_or(0.0, |older| {
                (level - previous_level) / (older.scalars[level_index] - previous_level)
            });
            let extrapolate = |get_values: fn(&Trial) -> &[f64]| match &older {
                Some(older) if fraction.is_finite() => {
                    interpolate_points(get_values(&previous), get_values(older), fraction)
                }
                _ => get_values(&previous).to_vec(),
            };
            let (mut scalars, multipliers) =
                (extrapolate(|trial| &trial.scalars), extrapolate(|trial| &trial.multipliers));
            scalars[level_index] = level;
            let cutoff = 100.0 * budget + 0.1 * self.statistics.mass;
            let minimum = self
                .build_root_ranges(Some(level))
                .and_then(|ranges| self.find_local_minimum(&scalars, &multipliers, &ranges, cutoff));
            let Some(minimum) = minimum else {
                (level, older) = (previous_level + 0.3 * (level - previous_level), None);
                continue;
            };
            let value = if self.is_coarse { minimum.trial.value } else { minimum.trial.primal_value };
            let residual = value + tolerance;
            if self.is_coarse && residual.abs() <= COARSE_FRACTION * budget {
                self.is_coarse = false;
            } else {
                *(if residual > 0.0 { &mut low } else { &mut high }) = level;
                let is_exhausted = residual <= tolerance && high - low <= 4.0 * f64::EPSILON * level.abs();
                if !self.is_coarse && (residual.abs() <= tolerance || is_exhausted) {
                    return Some(minimum);
                }
            }
            let (excess, slope) = ((value - floor).max(0.0), self.differentiate_profile(&minimum.trial).0);
            let step =
                -2.0 * residual * excess.sqrt() / (excess.sqrt() + (budget - tolerance).sqrt()) / slope;
            let max_step = MAX_GROWTH_FACTOR * (origin - level).abs().max(1e-9 * self.scales[level_index]);
            let step = if slope < 0.0 && excess > 0.0 {
                step.clamp(-max_step, max_step)
            } else {
                0.1 * max_step.copysign(residual)
            };
            let estimate = if residual > 0.0 {
                (level + step).max(level.next_up())
            } else {
                (level + step).min(level.next_down())
            };
            level = if low < estimate && estimate < high { estimate } else { low.midpoint(high) };
            older = Some(std::mem::replace(&mut previous, minimum.trial));
        }
        log::debug!("no level exhausts the budget on the divergence");
        None
    }

    /// Bisection on the level, for a profile that has jumps because of a quantile.
    fn bisect_levels(&mut self, level_index: usize, start: &Trial) -> BoxSearch {
        let Goal::Budget { objective, .. } = &self.problem.goal else {
            unreachable!("only a budget has a level")
        };
        let (origin, mut step) = (start.scalars[level_index], 0.05 * self.scales[level_index]);
        let (mut low, mut high, mut level) = (f64::NEG_INFINITY, f64::INFINITY, origin);
        let mut search = BoxSearch { minima: Vec::new(), bound: CheckedBound::TRIVIAL };
        for iteration in (0..MAX_BISECTION_ITERATIONS).take_while(|_| !self.control.is_stopped()) {
            let start = search.minima.last().map_or(start, |minimum| &minimum.trial).clone();
            let (mut improvements, bound) = self.test_level(level, start);
            search.bound = search.bound.max(bound);
            match improvements.pop() {
                Some(minimum) => {
                    high = objective.evaluate(&minimum.trial.sums.moments, &minimum.trial.scalars).min(level);
                    search.minima = vec![minimum];
                }
                None if bound == CheckedBound::TRIVIAL && search.minima.is_empty() => break,
                None => low = level,
            }
            step *= 2.0;
            let last_level = high - self.compute_level_tolerance(high, origin);
            level = match (low.is_finite(), high.is_finite()) {
                (true, true) if low >= last_level => break,
                // The objective may take only a few values, so a proof is tried regularly.
                (true, true) if iteration % 4 == 0 => last_level,
                (true, true) => low.midpoint(high).min(last_level),
                (_, true) => high - step,
                _ => low + step,
            };
        }
        search
    }
}
