//! Solves a problem in moment form (see [`baresim_model::moment`]): a search over a few scalars, with dual Newton
//! over the records inside. Every step costs a number of passes over the records that does not depend on their
//! count.

mod box_geometry;
mod box_search;
mod change_points;
mod level_search;
mod local_search;
mod multipliers;
mod scalar_qp;
mod solver;
mod start;
mod subproblem;
mod threshold;

use baresim_core::SolveControl;
use baresim_model::model::RowOrigin;
use baresim_model::moment::{MomentProblem, ScalarKind};
use box_search::{BoxSearch, get_empty_bound};
use local_search::LocalMinimum;
use solver::{MomentSolver, Trial};
use subproblem::Subproblem;

use crate::certificate::{CheckedBound, convert_moment_bound};

/// The number of local minima that are returned, each of which takes a vector of the problem's size.
const MAX_MINIMUM_COUNT: usize = 4;

/// A local minimum of a moment form. It may be infeasible for the original problem.
pub struct MomentMinimum {
    /// The problem's flat vector.
    pub point: Vec<f64>,
    pub is_converged: bool,
    /// The minimized objective of the moment form, rounded up. If that of the original problem is larger, the
    /// relaxation is not exact at `point`.
    pub max_value: f64,
    /// The derivative of the minimized objective with respect to the residual of each constraint's elements.
    pub multipliers: Vec<(RowOrigin, f64)>,
}

pub struct MomentSolution {
    /// The best one comes first. If there is no feasible point, this is one near the reference.
    pub minima: Vec<MomentMinimum>,
    /// A bound on the problem's minimized objective.
    pub bound: CheckedBound,
}

/// Minimizes `problem` to the relative `gap_tolerance`. `flat_start` is the starting point of the original
/// problem, which has `variable_count` entries.
pub fn solve_moment_problem(
    control: &SolveControl,
    problem: &MomentProblem,
    variable_count: usize,
    flat_start: Option<&[f64]>,
    gap_tolerance: f64,
) -> MomentSolution {
    if let Some(max_change_count) = problem.max_change_count {
        let solution = change_points::solve_change_points(
            control,
            problem,
            max_change_count,
            variable_count,
            gap_tolerance,
        );
        return solution.unwrap_or(MomentSolution { minima: Vec::new(), bound: CheckedBound::TRIVIAL });
    }
    let (mut reduced, record_cells) =
        problem.merge_records().map_or_else(|| (problem.clone(), None), |merged| (merged.0, Some(merged.1)));
    reduced.cross_partitions();
    log::debug!(
        "the moment form has {} distinct records, {} rows and {} scalars",
        reduced.record_count(),
        reduced.rows.len(),
        reduced.scalars.len()
    );
    let mut solver = MomentSolver::new(control, &reduced, gap_tolerance);
    let BoxSearch { mut minima, bound } = solver.search(flat_start);
    log::debug!("the moment form took about {} passes over the records", solver.pass_count);
    if minima.is_empty() && bound.is_infeasible() {
        let multipliers =
            if solver.relaxation.is_solved { solver.relaxation.multipliers.clone() } else { Vec::new() };
        minima.push(LocalMinimum {
            trial: Trial { multipliers, ..solver.relaxation.clone() },
            is_converged: false,
        });
    }
    solver.iterate = Default::default();
    let build_minimum = |LocalMinimum { trial, is_converged }: &LocalMinimum| {
        let subproblem = Subproblem::new(&reduced, &solver.statistics, &trial.scalars, &solver.is_included);
        let costs = subproblem.combine_rows(&trial.multipliers, 1.0);
        let mut point = vec![0.0; variable_count];
        let records = &mut point[problem.records.clone()];
        if let Some(cells) = &record_cells {
            let mut ratios = vec![0.0; reduced.record_count()];
            subproblem.pass.tilt_reference(&costs, [&mut ratios, &mut []]);
            ratios
                .iter_mut()
                .zip(reduced.reference.iter())
                .filter(|pair| pair.1 > 0.0)
                .for_each(|(total, p)| *total /= p);
            records
                .iter_mut()
                .zip(cells)
                .zip(problem.reference.iter())
                .for_each(|((q, &cell), p)| *q = p * ratios[cell as usize]);
        } else {
            subproblem.pass.tilt_reference(&costs, [records, &mut []]);
        }
        for (scalar, &value) in problem.scalars.iter().zip(&trial.scalars) {
            if let ScalarKind::Variable(index) = scalar.kind {
                point[index] = if value.is_nan() { 0.0 } else { value };
            }
        }
        let multipliers =
            if *is_converged { solver.label_multipliers(problem, trial, &costs) } else { Vec::new() };
        MomentMinimum {
            point,
            is_converged: *is_converged,
            max_value: solver.compute_max_objective(trial),
            multipliers,
        }
    };
    MomentSolution { minima: minima.iter().rev().take(MAX_MINIMUM_COUNT).map(build_minimum).collect(), bound }
}

impl MomentSolver<'_> {
    /// Returns the local minima, each better than the one before, and a bound on the minimized objective.
    fn search(&mut self, flat_start: Option<&[f64]>) -> BoxSearch {
        let problem = self.problem;
        self.solve_relaxation(flat_start);
        let relaxation = self.relaxation.clone();
        let Some(ranges) = self.build_root_ranges(None) else {
            return BoxSearch { minima: Vec::new(), bound: get_empty_bound() };
        };
        let is_over_budget = self.get_level_index().is_some() && relaxation.value >= 0.0;
        if problem.scalars.is_empty() || !relaxation.is_solved || is_over_budget {
            let bound =
                convert_moment_bound(problem, &ranges, self.check_box(&ranges, &relaxation, f64::INFINITY));
            let minimum = (relaxation.is_solved && !is_over_budget)
                .then_some(LocalMinimum { trial: relaxation, is_converged: true });
            return BoxSearch { minima: Vec::from_iter(minimum), bound };
        }
        let start = Trial { scalars: self.derive_scalars(), ..relaxation.clone() };
        if let Some(level_index) = self.get_level_index() {
            return self.search_levels(level_index, &start);
        }
        let incumbent =
            self.find_local_minimum(&start.scalars, &start.multipliers, &ranges, self.get_max_value());
        let start = incumbent.as_ref().map_or(start, |incumbent| incumbent.trial.clone());
        let BoxSearch { minima, bound } = self.search_boxes(&ranges, start, incumbent);
        let is_weak = bound.value() < relaxation.value;
        let bound =
            if is_weak { bound.max(self.check_box(&ranges, &relaxation, f64::NEG_INFINITY)) } else { bound };
        BoxSearch { minima, bound: convert_moment_bound(problem, &ranges, bound) }
    }
}
