//! The solution pool: the distinct local minima found so far, and the least infeasible point.

use baresim_core::linalg::interpolate_points;

use super::context::SolveContext;
use super::feasibility::Candidate;

/// Limits on the number of stored minima and on their total number of entries.
const MAX_MINIMA_COUNT: usize = 64;
const MAX_ENTRY_COUNT: usize = 4_000_000;

/// Points are duplicates if every entry differs by at most this fraction of its variable's scale.
const DUPLICATE_TOLERANCE: f64 = 1e-3;

/// The best candidates of one solve.
pub(super) struct SolutionPool<'a> {
    context: &'a SolveContext<'a>,
    /// The relative tolerance within which two objective values are equal.
    pub(super) value_tolerance: f64,
    /// Feasible candidates, in ascending order of `value`.
    pub(super) minima: Vec<Candidate>,
    pub(super) least_infeasible: Option<Candidate>,
    /// The number of local searches that converged to the incumbent's value.
    pub(super) confirmation_count: usize,
}

impl<'a> SolutionPool<'a> {
    pub(super) fn new(context: &'a SolveContext<'a>) -> Self {
        Self {
            context,
            value_tolerance: context.settings.value_tolerance,
            minima: Vec::new(),
            least_infeasible: None,
            confirmation_count: 0,
        }
    }

    /// Whether local searches have converged to more than one objective value.
    pub(super) fn has_multiple_minima(&self) -> bool {
        self.minima.iter().any(|other| {
            (other.is_converged || other.is_dominated) && !self.has_equal_value(other, &self.minima[0])
        })
    }

    fn has_equal_value(&self, a: &Candidate, b: &Candidate) -> bool {
        // A relative tolerance vanishes at a minimum of 0, so the worst stored value provides a floor.
        let worst = self.minima.last().map_or(0.0, |worst| worst.value.abs().min(1.0));
        (a.value - b.value).abs() <= self.value_tolerance * a.value.abs().max(b.value.abs()).max(1e-6 * worst)
    }

    /// Two converged candidates of equal value are distinct only if their midpoint is worse or infeasible.
    fn is_duplicate(&self, a: &Candidate, b: &Candidate) -> bool {
        let is_near = |k: usize| {
            (a.point[k] - b.point[k]).abs() <= DUPLICATE_TOLERANCE * self.context.scaling.scales[k]
        };
        let has_no_barrier = || {
            let midpoint = self.context.evaluate_point(interpolate_points(&a.point, &b.point, 0.5));
            midpoint.is_feasible() && (midpoint.value <= a.value || self.has_equal_value(&midpoint, a))
        };
        self.has_equal_value(a, b)
            && ((0..a.point.len()).all(is_near) || !(a.is_converged && b.is_converged) || has_no_barrier())
    }

    /// Stores `candidate` unless a better duplicate is stored. Returns whether it improves the best value.
    pub(super) fn add_candidate(&mut self, candidate: Candidate) -> bool {
        if !candidate.is_feasible() {
            if self.least_infeasible.as_ref().is_none_or(|previous| candidate.violation < previous.violation)
            {
                self.least_infeasible = Some(candidate);
            }
            return false;
        }
        let equals_incumbent =
            self.minima.first().is_some_and(|incumbent| self.has_equal_value(&candidate, incumbent));
        let has_improved = !equals_incumbent
            && self.minima.first().is_none_or(|incumbent| candidate.value < incumbent.value);
        if has_improved || equals_incumbent {
            self.confirmation_count =
                usize::from(candidate.is_converged) + if has_improved { 0 } else { self.confirmation_count };
        }
        match self.minima.iter().position(|stored| self.is_duplicate(stored, &candidate)) {
            Some(index) => {
                let sort_key = |candidate: &Candidate| {
                    (!candidate.is_unbounded, !candidate.is_converged, candidate.value)
                };
                if sort_key(&candidate) < sort_key(&self.minima[index]) {
                    self.minima[index] = candidate;
                }
            }
            None => self.minima.push(candidate),
        }
        self.minima.sort_by(|a, b| b.is_unbounded.cmp(&a.is_unbounded).then(a.value.total_cmp(&b.value)));
        self.minima.truncate((MAX_ENTRY_COUNT / self.context.variable_count()).clamp(1, MAX_MINIMA_COUNT));
        has_improved
    }
}
