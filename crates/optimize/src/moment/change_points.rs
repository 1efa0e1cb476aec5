//! Minimizes a divergence over piecewise constant q, by Lagrangian relaxation of the rows: dynamic programming gives
//! the change points and a bound for fixed multipliers, and dual Newton gives the multipliers for fixed change points.

use std::collections::BTreeMap;

use baresim_core::SolveControl;
use baresim_core::linalg::interpolate_points;
use baresim_model::moment::{Goal, MomentProblem, SegmentOrder};

use super::solver::{MomentSolver, Trial};
use super::subproblem::Subproblem;
use super::{MomentMinimum, MomentSolution};
use crate::certificate::{CheckedBound, check_segmentation, convert_moment_bound};

/// The range of the number of dynamic programs, and their budget in pairs of records.
const MIN_ITERATIONS: usize = 6;
const MAX_ITERATIONS: usize = 60;
const PAIR_BUDGET: usize = 400_000_000;

/// If a duality gap remains, each change point of this many of the best segmentations is moved by these distances.
const POLISHED_COUNT: usize = 4;
const SHIFTS: [isize; 6] = [-1, 1, -3, 3, -9, 9];
const MAX_POLISH_SOLVE_COUNT: usize = 2000;

struct ChangePointSearch<'a> {
    control: &'a SolveControl,
    problem: &'a MomentProblem,
    order: SegmentOrder,
    /// The solution for each list of segment ends that has been tried.
    trials: BTreeMap<Vec<usize>, Trial>,
}

impl ChangePointSearch<'_> {
    /// The minimum for the segments with these `ends`, or infinity if it was not found.
    fn solve_segments(&mut self, ends: &[usize]) -> f64 {
        let trial = self.trials.entry(ends.to_vec()).or_insert_with(|| {
            let (merged, offset) = self.problem.merge_segments(self.order, ends);
            let mut solver = MomentSolver::new(self.control, &merged, 0.0);
            solver.update_statistics(&[]);
            let trial = solver.solve_subproblem(&[], &[], solver.create_limits(solver.get_max_value()));
            Trial { value: trial.value + offset, ..trial }
        });
        if trial.is_solved { trial.value } else { f64::INFINITY }
    }

    /// The ends and the solution of each feasible segmentation, in ascending order of value.
    fn rank_trials(&self) -> Vec<(&Vec<usize>, &Trial)> {
        let mut trials = Vec::from_iter(self.trials.iter().filter(|entry| entry.1.is_solved));
        trials.sort_by(|a, b| a.1.value.total_cmp(&b.1.value));
        trials
    }

    /// Moves one change point at a time while the value decreases.
    fn polish_ends(&mut self, mut ends: Vec<usize>) {
        let mut value = self.solve_segments(&ends);
        loop {
            let previous_value = value;
            for (position, shift) in
                (0..ends.len() - 1).flat_map(|position| SHIFTS.map(|shift| (position, shift)))
            {
                let mut moved = ends.clone();
                moved[position] = moved[position].saturating_add_signed(shift);
                let may_continue = self.trials.len() < MAX_POLISH_SOLVE_COUNT && !self.control.is_stopped();
                if may_continue
                    && moved[0] > 0
                    && moved.is_sorted_by(|a, b| a < b)
                    && self.solve_segments(&moved) < value
                {
                    (value, ends) = (self.solve_segments(&moved), moved);
                }
            }
            if value == previous_value {
                return;
            }
        }
    }

    fn build_minimum(&self, ends: &[usize], trial: &Trial, variable_count: usize) -> MomentMinimum {
        let (merged, _) = self.problem.merge_segments(self.order, ends);
        let solver = MomentSolver::new(self.control, &merged, 0.0);
        let subproblem = Subproblem::new(&merged, &solver.statistics, &[], &solver.is_included);
        let (costs, mut totals) = (subproblem.combine_rows(&trial.multipliers, 1.0), vec![0.0; ends.len()]);
        subproblem.pass.tilt_reference(&costs, [&mut totals, &mut []]);
        let mut point = vec![0.0; variable_count];
        for ((&start, &end), total) in [0].iter().chain(ends).zip(ends).zip(totals) {
            point[self.problem.records.clone()][start..end].fill(total / (end - start) as f64);
        }
        MomentMinimum {
            point,
            is_converged: true,
            max_value: solver.compute_max_objective(trial),
            multipliers: solver.label_multipliers(&merged, trial, &costs),
        }
    }
}

/// Solves `problem`, which has no scalars, with at most `max_change_count` change points.
pub(super) fn solve_change_points(
    control: &SolveControl,
    problem: &MomentProblem,
    max_change_count: usize,
    variable_count: usize,
    gap_tolerance: f64,
) -> Option<MomentSolution> {
    let (order, Goal::Objective { scale }) = (problem.get_segment_order()?, &problem.goal) else {
        return None;
    };
    let mut solver = MomentSolver::new(control, problem, gap_tolerance);
    solver.solve_relaxation(None);
    solver.relaxation.is_solved.then_some(())?;
    let mut search = ChangePointSearch { control, problem, order, trials: BTreeMap::new() };
    let (mut bound, mut best_value) = (CheckedBound::TRIVIAL, f64::INFINITY);
    // The multipliers move from those of the best bound toward those of its segmentation, with backtracking.
    let (mut center, mut target, mut fraction) =
        (solver.relaxation.multipliers.clone(), solver.relaxation.multipliers, 1.0);
    let is_proved = |bound: CheckedBound, value: f64| {
        convert_moment_bound(problem, &[], bound)
            .closes_gap(problem.apply_transforms(scale * value).0, 0.5 * gap_tolerance)
    };
    for _ in 0..(PAIR_BUDGET / problem.record_count().pow(2)).clamp(MIN_ITERATIONS, MAX_ITERATIONS) {
        let multipliers = interpolate_points(&center, &target, fraction);
        let result = check_segmentation(control, problem, order, max_change_count + 1, &multipliers);
        if let Some((_, ends)) = &result {
            best_value = best_value.min(search.solve_segments(ends));
        }
        match result {
            Some((next_bound, ends)) if next_bound.value() > bound.value() => {
                (bound, center, target) = (next_bound, multipliers, search.trials[&ends].multipliers.clone());
                fraction = (2.0 * fraction).min(1.0);
            }
            _ => fraction *= 0.3,
        }
        if is_proved(bound, best_value) || fraction < 1e-5 {
            break;
        }
    }
    if !is_proved(bound, best_value) {
        let best_ends = Vec::from_iter(
            search.rank_trials().into_iter().take(POLISHED_COUNT).map(|entry| entry.0.clone()),
        );
        best_ends.into_iter().for_each(|ends| search.polish_ends(ends));
    }
    let minimum =
        search.rank_trials().first().map(|(ends, trial)| search.build_minimum(ends, trial, variable_count));
    Some(MomentSolution { minima: Vec::from_iter(minimum), bound: convert_moment_bound(problem, &[], bound) })
}
