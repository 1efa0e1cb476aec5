//! Solves a convex model to a checked bound. Solvers are tried in turn until the gap closes: dual Newton, SQP
//! and the conic solver, which is restarted in coordinates centered on its last point.

use baresim_core::SolveControl;
use baresim_model::model::{Atom, Model, Row, UnivariateFunction};

use super::multipliers::label_multipliers;
use super::sqp::{CONVEX_RADIUS, POLISH_RADIUS, refine_in_rotated_coordinates, run_sqp};
use super::violation::compute_relative_violation;
use super::{LocalSolution, LocalSolveOptions, SETUP_WORK_UNITS, TerminationStatus, solve_without_sqp};
use crate::certificate::{
    CheckedBound, Claim, DualPoint, check_dual_point, check_ray, compute_reduced_costs,
};
use crate::conic::{ConicOutcome, compute_variable_scales, solve_conic};
use crate::convex_program::{ConvexProgram, NodeKind};
use crate::dense::{is_dense_program, solve_dense};

/// Above this many variables, a linear, quadratic or second-order cone program goes to the conic solver
/// first. SQP is faster below it, and more accurate on exponential and power cones.
const MAX_SQP_FIRST_VARIABLE_COUNT: usize = 150;

const MAX_CONIC_SOLVE_COUNT: usize = 6;

/// After a stop, the last iterate is checked for a bound only if the model has at most this many nonzeros.
const MAX_STOPPED_CHECK_SIZE: usize = 50_000;

/// A solver has diverged beyond this multiple of a variable's scale. The rounding error of the objective there
/// is no property of the problem, so it cannot close a gap.
const DIVERGENCE_THRESHOLD: f64 = 1e12;
const MAX_DIVERGED_ERROR: f64 = 1e-9;

/// The relative violation up to which a point is feasible: after SQP, and straight from the conic solver.
const FEASIBILITY_TOLERANCE: f64 = 1e-10;
const CONIC_FEASIBILITY_TOLERANCE: f64 = 1e-12;

/// Values that differ by less than this fraction are equal, and the point from SQP is then preferred.
const VALUE_TOLERANCE: f64 = 1e-10;

/// Returns `None` if `model` is not proved convex.
pub fn solve_convex(
    control: &SolveControl,
    model: &Model,
    options: &LocalSolveOptions,
) -> Option<LocalSolution> {
    let has_many_inequalities = is_quadratic_with_sparse_inequalities(model);
    let direct_solution =
        if has_many_inequalities { None } else { solve_without_sqp(control, model, options) };
    if control.is_stopped() && model.nonzero_count() > MAX_STOPPED_CHECK_SIZE {
        return direct_solution;
    }
    if direct_solution
        .as_ref()
        .is_some_and(|solution| is_settled(model, options, solution.dual_bound, solution.value))
    {
        return direct_solution;
    }
    let Some(program) = ConvexProgram::from_model(model) else { return direct_solution };
    let mut search = ConvexSearch {
        control,
        program: &program,
        options,
        best: None,
        bound: CheckedBound::TRIVIAL,
        work_units: SETUP_WORK_UNITS + model.nonzero_count(),
    };
    direct_solution.into_iter().for_each(|solution| search.offer_solution(solution, FEASIBILITY_TOLERANCE));
    let is_second_order = program.nodes.iter().all(|node| {
        matches!(
            node.kind,
            NodeKind::Identity | NodeKind::Max | NodeKind::Norm | NodeKind::QuadraticOverLinear
        ) || matches!(node.kind, NodeKind::Univariate(UnivariateFunction::SQUARE, _))
    });
    let clamp_start =
        |k: usize| options.start.get(k).copied().unwrap_or(0.0).max(model.lower[k]).min(model.upper[k]);
    let start: Vec<f64> = (0..model.variable_count()).map(clamp_start).collect();
    let is_conic_first = has_many_inequalities
        || is_second_order && model.variable_count() > MAX_SQP_FIRST_VARIABLE_COUNT
        || is_dense_program(&program);
    if is_conic_first {
        search.run_conic_solver(&start, false, false);
    }
    // An infeasible model still needs a least infeasible point, unless it is a node of a tree.
    let needs_point = search.best.is_none() && options.cutoff == f64::INFINITY && !control.is_stopped();
    if needs_point || !search.is_finished() {
        search.run_sqp(options, CONVEX_RADIUS);
    }
    let mut center = search.get_feasible_solution().map(|solution| solution.point.clone());
    let mut has_used_start = is_conic_first;
    for _ in 0..MAX_CONIC_SOLVE_COUNT {
        if search.is_finished() || center.is_none() && has_used_start {
            break;
        }
        log::debug!("the checked bound {:e} leaves a gap, so the conic solver is run", search.bound.value());
        has_used_start |= center.is_none();
        let previous_gap = search.get_gap();
        let point = search.run_conic_solver(center.as_deref().unwrap_or(&start), center.is_some(), true);
        center = point.filter(|_| !previous_gap.is_finite() || search.get_gap() < previous_gap / 2.0);
    }
    if let Some(point) = search.get_unfinished_point() {
        // The caller's scales may be wrong by any factor, and some nodes have no conic representation.
        let scales = compute_variable_scales(&program, &point, options.variable_scales);
        search.run_sqp(
            &LocalSolveOptions { start: &point, variable_scales: &scales, ..*options },
            CONVEX_RADIUS,
        );
    }
    if let Some(point) = search.get_unfinished_point().filter(|_| search.get_feasible_solution().is_none()) {
        search.run_conic_solver(&point, true, false);
    }
    if !search.is_finished()
        && let Some((best, _)) = &mut search.best
        && let Some(point) = refine_in_rotated_coordinates(control, model, options, best)
    {
        search.run_sqp(&LocalSolveOptions { start: &point, ..*options }, POLISH_RADIUS);
    }
    Some(search.finish(start))
}

/// Whether `model` is like an isotonic regression. Dual Newton finds its large active set only a few rows at a
/// time, while its sparse rows make an interior-point iteration cheap.
fn is_quadratic_with_sparse_inequalities(model: &Model) -> bool {
    const MIN_ROW_COUNT: usize = 300;
    const MAX_TERM_COUNT: usize = 4;
    let is_sparse_inequality = |row: &&Row| !row.is_equality && model.view(row.expr).len() <= MAX_TERM_COUNT;
    model.presolve_infeasibility == 0.0
        && model.rows.iter().filter(is_sparse_inequality).count() >= MIN_ROW_COUNT
        && model.atoms.iter().all(|atom| matches!(atom, Atom::Univariate(UnivariateFunction::SQUARE, _)))
}

/// Whether `bound` makes further solves pointless, given a feasible point of objective `value`.
fn is_settled(model: &Model, options: &LocalSolveOptions, bound: CheckedBound, value: f64) -> bool {
    let original_value = model.apply_objective_transforms(value).0;
    bound.value() > options.cutoff
        || bound.is_infeasible()
        || value.is_finite()
            && (bound.closes_gap(value, 0.0)
                || bound.apply_objective_transforms(model).closes_gap(original_value, options.gap_tolerance))
}

struct ConvexSearch<'a> {
    control: &'a SolveControl,
    program: &'a ConvexProgram<'a>,
    options: &'a LocalSolveOptions<'a>,
    /// The best solution so far, with its relative violation, which is 0 if it is feasible.
    best: Option<(LocalSolution, f64)>,
    bound: CheckedBound,
    work_units: usize,
}

impl ConvexSearch<'_> {
    fn get_feasible_solution(&self) -> Option<&LocalSolution> {
        self.best.as_ref().filter(|best| best.1 == 0.0).map(|best| &best.0)
    }

    /// The best point, feasible or not, unless the search is finished.
    fn get_unfinished_point(&self) -> Option<Vec<f64>> {
        self.best.as_ref().filter(|_| !self.is_finished()).map(|best| best.0.point.clone())
    }

    fn get_value(&self) -> f64 {
        self.get_feasible_solution().map_or(f64::INFINITY, |solution| solution.value)
    }

    fn get_gap(&self) -> f64 {
        self.get_value() - self.bound.value()
    }

    fn is_finished(&self) -> bool {
        is_settled(self.program.model, self.options, self.bound, self.get_value())
            || self.best.as_ref().is_some_and(|best| best.0.status == TerminationStatus::Unbounded)
            || self.control.is_stopped()
    }

    fn offer_solution(&mut self, mut solution: LocalSolution, tolerance: f64) {
        let model = self.program.model;

        self.work_units += solution.work_units;
        let values = model.evaluate_variables(&solution.point);
        solution.value = model.view(model.objective).evaluate(&values);
        let has_diverged = (solution.point.iter().zip(self.options.start).zip(self.options.variable_scales))
            .any(|((x, start), scale)| (x - start).abs() > DIVERGENCE_THRESHOLD * scale);
        if !has_diverged || solution.dual_bound.rounding_error() <= MAX_DIVERGED_ERROR * solution.value.abs()
        {
            self.bound = self.bound.max(solution.dual_bound);
        }
        let violation = match compute_relative_violation(model, &values, self.options.variable_scales) {
            _ if solution.status == TerminationStatus::Unbounded => 0.0,
            _ if solution.value.is_nan() || solution.value == f64::INFINITY => f64::INFINITY,
            violation if violation <= tolerance => 0.0,
            violation => violation,
        };
        let is_better = self.best.as_ref().is_none_or(|(best, best_violation)| {
            let preference = f64::from(solution.status == TerminationStatus::Converged)
                - f64::from(best.status == TerminationStatus::Converged);
            let is_lower = solution.value < best.value + preference * VALUE_TOLERANCE * best.value.abs();
            violation < *best_violation
                || violation == 0.0 && (is_lower || solution.status == TerminationStatus::Unbounded)
        });
        if is_better {
            self.best = Some((solution, violation));
        }
    }

    fn run_sqp(&mut self, options: &LocalSolveOptions, radius: f64) {
        let (program, model) = (self.program, self.program.model);
        let (mut solution, multipliers) = run_sqp(self.control, model, options, radius);
        if solution.status != TerminationStatus::Unbounded
            && (model.nonzero_count() <= MAX_STOPPED_CHECK_SIZE || !self.control.is_stopped())
        {
            let evaluation = program.evaluate(&solution.point);
            let mut dual =
                DualPoint::from_tangents(program, &evaluation, &multipliers.row_multipliers, |index| {
                    multipliers.expand_branch_weights(model, index)
                });
            let claim = if solution.status == TerminationStatus::Infeasible {
                Claim::Infeasible
            } else {
                Claim::Optimal
            };
            solution.dual_bound = check_dual_point(program, &evaluation, claim, &mut dual);
        }
        log::debug!(
            "SQP: {:?} at {:e}, checked bound {:e}",
            solution.status,
            solution.value,
            solution.dual_bound.value()
        );
        self.offer_solution(solution, FEASIBILITY_TOLERANCE);
    }

    /// Returns the conic solver's point, if it has one. SQP refines it if the gap stays open, or in any case
    /// if `should_polish`.
    fn run_conic_solver(
        &mut self,
        center: &[f64],
        is_near_optimal: bool,
        should_polish: bool,
    ) -> Option<Vec<f64>> {
        let (program, model) = (self.program, self.program.model);
        let conic = (!is_near_optimal && is_dense_program(program))
            .then(|| solve_dense(self.control, program, center, self.options.variable_scales))
            .flatten()
            .or_else(|| {
                solve_conic(self.control, program, center, self.options.variable_scales, is_near_optimal)
            })?;
        self.work_units += conic.work_units;
        let (point, snapped_point, mut dual) = match conic.outcome {
            ConicOutcome::Optimal { point, snapped_point, dual } => (point, snapped_point, dual),
            ConicOutcome::Infeasible(mut dual) => {
                let bound =
                    check_dual_point(program, &program.evaluate(center), Claim::Infeasible, &mut dual);
                self.bound = self.bound.max(bound);
                return None;
            }
            ConicOutcome::Unbounded { direction } => {
                let (best, _) = self.best.as_mut().filter(|best| best.1 == 0.0)?;
                best.status =
                    check_ray(model, &best.point, &direction).then_some(TerminationStatus::Unbounded)?;
                return None;
            }
        };
        let (evaluation, mut unrepaired_dual) = (program.evaluate(&point), dual.clone());
        let dual_bound = check_dual_point(program, &evaluation, Claim::Optimal, &mut dual);
        let reduced_costs = compute_reduced_costs(program, &mut dual);
        for point in [&snapped_point, &point] {
            let solution = LocalSolution {
                point: point.clone(),
                value: f64::INFINITY,
                status: TerminationStatus::Stalled,
                dual_bound,
                multipliers: label_multipliers(model, point, &dual.multipliers, &reduced_costs, |_| None),
                work_units: model.nonzero_count(),
            };
            self.offer_solution(solution, CONIC_FEASIBILITY_TOLERANCE);
            if self.is_finished() {
                break;
            }
        }
        if self.get_feasible_solution().is_none() && !self.is_finished() {
            // On an infeasible program the multipliers diverge, whatever status the solver ends with.
            self.bound = self.bound.max(check_dual_point(
                program,
                &evaluation,
                Claim::Infeasible,
                &mut unrepaired_dual,
            ));
        }
        log::debug!(
            "conic solver: best value {:e}, checked bound {:e}",
            self.get_value(),
            dual_bound.value()
        );
        let is_polish_useful =
            should_polish && self.bound.value() <= self.options.cutoff && !self.control.is_stopped();
        if is_polish_useful || !self.is_finished() {
            let scales: Vec<f64> =
                conic.variable_scales.iter().map(|scale| scale.max(f64::MIN_POSITIVE)).collect();
            self.run_sqp(
                &LocalSolveOptions { start: &snapped_point, variable_scales: &scales, ..*self.options },
                POLISH_RADIUS,
            );
        }
        Some(point)
    }

    /// The best solution, with a status that agrees with the checked bound.
    fn finish(self, start: Vec<f64>) -> LocalSolution {
        let (value, dual_bound) = (self.get_value(), self.bound);
        let (point, multipliers, solver_status) = match self.best {
            Some((solution, _)) => (solution.point, solution.multipliers, solution.status),
            None => (start, Vec::new(), TerminationStatus::Stalled),
        };
        let without_cutoff = LocalSolveOptions { cutoff: f64::INFINITY, ..*self.options };
        let status = match solver_status {
            _ if dual_bound.is_infeasible() => TerminationStatus::Infeasible,
            TerminationStatus::Unbounded => solver_status,
            _ if is_settled(self.program.model, &without_cutoff, dual_bound, value) => {
                TerminationStatus::Converged
            }
            _ if dual_bound.value() > self.options.cutoff => TerminationStatus::Cutoff,
            TerminationStatus::Converged if value.is_finite() => solver_status,
            _ => TerminationStatus::Stalled,
        };
        let value = if matches!(status, TerminationStatus::Infeasible | TerminationStatus::Cutoff) {
            dual_bound.value()
        } else {
            value
        };
        LocalSolution { point, value, status, dual_bound, multipliers, work_units: self.work_units }
    }
}
