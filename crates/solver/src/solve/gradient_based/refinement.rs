//! Local refinement from any point to a local minimum. It alternates between a local solve with the discrete
//! variables fixed and a neighborhood search over their assignment, until neither improves.

use baresim_model::model::{BranchingVariable, BranchingVariables, Interval, RowOrigin};
use baresim_optimize::local;
use baresim_optimize::local::{LocalSolveOptions, TerminationStatus};

use crate::solve::context::SolveContext;
use crate::solve::feasibility::Candidate;

const MAX_MOVE_COUNT: usize = 40;

/// At a local minimum, at most this many active branching constraints are flipped.
const MAX_FLIP_COUNT: usize = 4;

/// The distance that a subproblem keeps from each discontinuity, relative to the magnitude of its terms. The
/// first value exceeds the error of a local solve. The others reach an optimum that lies on a discontinuity.
const RELATIVE_MARGINS: [f64; 3] = [1e-10, 1e-14, 0.0];

/// A move is accepted only if it improves the value by this fraction.
const MIN_RELATIVE_IMPROVEMENT: f64 = 1e-9;

/// A violation up to this value is rounding error.
const MAX_ROUNDING_VIOLATION: f64 = 1e-13;

/// Whether `candidate` is feasible only by the tolerance, and no local solve converged to it. The minimizer of a
/// relaxation seeks out such points, whose values can be well below the minimum if the multipliers are large.
pub(super) fn exploits_tolerance(candidate: &Candidate) -> bool {
    candidate.is_feasible() && !candidate.is_converged && candidate.violation > MAX_ROUNDING_VIOLATION
}

/// Gradient-based local refinement for one solve.
pub(super) struct LocalRefiner<'a> {
    pub(super) context: &'a SolveContext<'a>,
    pub(super) branching: BranchingVariables<'a>,
}

impl<'a> LocalRefiner<'a> {
    pub(super) fn new(context: &'a SolveContext<'a>) -> Self {
        Self { context, branching: BranchingVariables::from_model(&context.model, &context.scaling.center) }
    }

    /// Refines `start`, beginning with the assignment that it implies.
    pub(super) fn refine_point(&self, start: &[f64]) -> Candidate {
        self.refine_with_assignment(self.round_to_assignment(start), start)
    }

    /// Solves with `assignment` fixed, as near to the discontinuities as the point stays feasible. Stops at
    /// the first margin whose solution has a value of at most `target` in the model's units.
    pub(super) fn approach_discontinuities(
        &self,
        assignment: &[Interval],
        start: &[f64],
        target: f64,
    ) -> Candidate {
        let (mut best, mut work) = (self.context.evaluate_point(start.to_vec()), 0);
        let has_discontinuities = self.branching.disjunction_count > self.branching.integer_count();
        for margin in
            RELATIVE_MARGINS.into_iter().take(if has_discontinuities { RELATIVE_MARGINS.len() } else { 1 })
        {
            let candidate = self.solve_subproblem(assignment, start, margin, f64::INFINITY, &mut work);
            let tolerance = if best.is_converged { 0.0 } else { MIN_RELATIVE_IMPROVEMENT };
            let is_preferred = |candidate: &Candidate| {
                !best.is_better_than(candidate, tolerance)
                    || candidate.is_feasible() && exploits_tolerance(&best)
            };
            best = candidate.filter(is_preferred).unwrap_or(best);
            if best.is_feasible() && best.model_value <= target {
                break;
            }
        }
        Candidate { work, ..best }
    }

    /// Refines `start`, beginning with `assignment`.
    pub(super) fn refine_with_assignment(&self, mut assignment: Vec<Interval>, start: &[f64]) -> Candidate {
        let mut work = 0;
        let initial_result =
            self.solve_subproblem(&assignment, start, RELATIVE_MARGINS[0], f64::INFINITY, &mut work);
        let Some(mut best) = initial_result.filter(|candidate| {
            candidate.is_feasible() || !self.context.evaluate_point(start.to_vec()).is_feasible()
        }) else {
            return Candidate { work, ..self.context.evaluate_point(start.to_vec()) };
        };
        for _ in (0..MAX_MOVE_COUNT)
            .take_while(|_| self.branching.disjunction_count > 0 && !self.context.execution.is_stopped())
        {
            let cutoff = if best.is_feasible() { best.model_value } else { f64::INFINITY };
            let updated_assignment =
                Some(self.round_to_assignment(&best.point)).filter(|updated_assignment| {
                    *updated_assignment != assignment || !self.branching.is_exhaustive
                });
            let min_improvement = if best.is_feasible() { MIN_RELATIVE_IMPROVEMENT } else { 0.01 };
            let improvement = updated_assignment
                .into_iter()
                .chain(self.generate_flip_neighbors(&assignment, &best))
                .find_map(|neighbor| {
                    let candidate = self.solve_subproblem(
                        &neighbor,
                        &best.point,
                        RELATIVE_MARGINS[0],
                        cutoff,
                        &mut work,
                    )?;
                    candidate.is_better_than(&best, min_improvement).then_some((neighbor, candidate))
                });
            let Some(improvement) = improvement.filter(|_| !best.is_unbounded) else { break };
            (assignment, best) = improvement;
        }
        Candidate { work, ..best }
    }

    /// Returns the assignment that `point` implies. If presolve finds it infeasible, as with an exceeded
    /// count, the binary variables closest to switching are flipped until it passes.
    pub(super) fn round_to_assignment(&self, point: &[f64]) -> Vec<Interval> {
        if self.branching.disjunction_count == 0 {
            return Vec::new();
        }
        let variable_values = self.context.model.evaluate_variables(point);
        let nearest_assignment = self.branching.fix_disjunctions(&variable_values);
        let passes_presolve = |assignment: &[Interval]| {
            self.branching
                .build_restriction(assignment, &variable_values, RELATIVE_MARGINS[0])
                .is_none_or(|relaxation| relaxation.presolve_infeasibility == 0.0)
        };
        let mut binary_indices: Vec<usize> = (0..nearest_assignment.len())
            .filter(|&variable_index| self.branching.is_indicator(variable_index))
            .collect();
        if binary_indices.is_empty() || passes_presolve(&nearest_assignment) {
            return nearest_assignment;
        }
        let branching_scores =
            self.branching.compute_branching_scores(&self.branching.root_domain, &variable_values);
        binary_indices.retain(|&variable_index| branching_scores[variable_index] > 0.0);
        binary_indices.sort_by(|&a, &b| branching_scores[a].total_cmp(&branching_scores[b]));
        let flip_first = |flip_count: usize| {
            let mut assignment = nearest_assignment.clone();
            binary_indices[..flip_count].iter().for_each(|&variable_index| {
                assignment[variable_index] =
                    Interval::from_point(1.0 - nearest_assignment[variable_index].low)
            });
            assignment
        };
        let flip_counts: Vec<usize> = (0..binary_indices.len()).collect();
        flip_first(flip_counts.partition_point(|&flip_count| !passes_presolve(&flip_first(flip_count))))
    }

    /// Returns the active branching constraints in descending order of multiplier magnitude, each as a
    /// variable index and the adjacent value across the constraint.
    pub(super) fn find_active_branches(
        &self,
        assignment: &[Interval],
        multipliers: &[(RowOrigin, f64)],
    ) -> Vec<(usize, Interval)> {
        let to_adjacent_branch = |&(origin, multiplier): &(RowOrigin, f64)| {
            let RowOrigin::Branching { branching_index: variable_index, side } = origin else { return None };
            let (variable_index, adjacent_value) =
                (variable_index as usize, assignment.get(variable_index as usize)?.low + f64::from(side));
            let is_in_domain =
                matches!(self.branching.variables[variable_index], BranchingVariable::Disjunction { .. })
                    && self.branching.root_domain[variable_index].contains(adjacent_value);
            (is_in_domain && multiplier != 0.0)
                .then_some((multiplier.abs(), (variable_index, Interval::from_point(adjacent_value))))
        };
        let mut branches: Vec<_> = multipliers.iter().filter_map(to_adjacent_branch).collect();
        branches.sort_by(|a, b| b.0.total_cmp(&a.0));
        branches.into_iter().map(|branch| branch.1).collect()
    }

    fn generate_flip_neighbors(
        &self,
        assignment: &[Interval],
        candidate: &Candidate,
    ) -> impl Iterator<Item = Vec<Interval>> {
        let active_branches =
            self.find_active_branches(assignment, candidate.multipliers.as_deref().unwrap_or(&[]));
        active_branches.into_iter().take(MAX_FLIP_COUNT).map(|(variable_index, interval)| {
            let mut neighbor = assignment.to_vec();
            neighbor[variable_index] = interval;
            neighbor
        })
    }

    /// Solves with `assignment` fixed. Returns `None` if the subproblem cannot improve on `cutoff` or is
    /// trivially infeasible.
    fn solve_subproblem(
        &self,
        assignment: &[Interval],
        start: &[f64],
        relative_margin: f64,
        cutoff: f64,
        work: &mut usize,
    ) -> Option<Candidate> {
        let SolveContext { execution: run, model, scaling: frame, .. } = self.context;
        let relaxation = if assignment.is_empty() {
            None
        } else {
            Some(self.branching.build_restriction(
                assignment,
                &model.evaluate_variables(start),
                relative_margin,
            )?)
        };
        let solve_options = LocalSolveOptions { cutoff, ..LocalSolveOptions::new(start, &frame.scales) };
        let local_solution = local::solve_model(run, relaxation.as_ref().unwrap_or(model), &solve_options);
        *work += local_solution.work_units + model.nonzero_count();
        let is_pruned = local_solution.status == TerminationStatus::Cutoff
            || local_solution.status == TerminationStatus::Infeasible && cutoff.is_finite();
        (!is_pruned).then(|| self.context.evaluate_local_solution(local_solution))
    }
}
