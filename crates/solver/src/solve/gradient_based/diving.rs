//! A diving heuristic for integer variables (Bonami and Gonçalves, 2012): local solves of the continuous
//! relaxation alternate with fixing the variables that are nearest to an integer.

use baresim_model::model::Model;
use baresim_optimize::local::{self, LocalSolveOptions, TerminationStatus};

use super::refinement::LocalRefiner;
use crate::solve::feasibility::Candidate;

/// Each step fixes the integer variables that are this near an integer, and `FIXED_FRACTION` of the others.
const INTEGRALITY_TOLERANCE: f64 = 1e-6;
const FIXED_FRACTION: f64 = 0.25;

/// Dives from `start`, and refines the point that it reaches. Without integer variables, or with other
/// disjunctions, it only refines `start`.
pub(super) fn dive_from_point(refiner: &LocalRefiner, start: &[f64]) -> Candidate {
    let (context, branching) = (refiner.context, &refiner.branching);
    if branching.integer_count() == 0 || branching.integer_count() < branching.disjunction_count {
        return refiner.refine_point(start);
    }
    let mut relaxation: Model = branching.model().clone();
    let mut free_variables = relaxation.find_integer_variables();
    relaxation.rows.retain(|&row| branching.model().match_integrality_row(row).is_none());
    let (mut point, mut work) = (start.to_vec(), 0);
    // The variables that the last step rounded, each with the integer on its other side.
    let mut alternatives: Vec<(usize, f64)> = Vec::new();
    while !free_variables.is_empty() && !context.execution.is_stopped() {
        let solution = local::solve_model(
            context.execution,
            &relaxation,
            &LocalSolveOptions::new(&point, &context.scaling.scales),
        );
        work += solution.work_units;
        if solution.status == TerminationStatus::Infeasible {
            if alternatives.is_empty() {
                break;
            }
            alternatives
                .drain(..)
                .for_each(|(index, value)| fix_variable(&mut relaxation, &mut point, index, value));
            continue;
        }
        point = solution.point;
        let compute_distance = |&index: &usize| (point[index] - point[index].round()).abs();
        free_variables.sort_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b)));
        let integral_count =
            free_variables.partition_point(|index| compute_distance(index) <= INTEGRALITY_TOLERANCE);
        let rounded_count = (FIXED_FRACTION * (free_variables.len() - integral_count) as f64).ceil() as usize;
        alternatives.clear();
        for (rank, index) in free_variables.drain(..integral_count + rounded_count).enumerate() {
            let (lower, upper) =
                (branching.model().lower[index].ceil(), branching.model().upper[index].floor());
            let value = point[index].round().min(upper).max(lower);
            let alternative = (value + (point[index] - value).signum()).min(upper).max(lower);
            alternatives.extend((rank >= integral_count).then_some((index, alternative)));
            fix_variable(&mut relaxation, &mut point, index, value);
        }
    }
    let mut candidate = refiner.refine_point(&point);
    if !candidate.is_feasible() && !alternatives.is_empty() {
        work += candidate.work;
        alternatives.into_iter().for_each(|(index, value)| point[index] = value);
        candidate = refiner.refine_point(&point);
    }
    Candidate { work: work + candidate.work, ..candidate }
}

fn fix_variable(model: &mut Model, point: &mut [f64], index: usize, value: f64) {
    (model.lower[index], model.upper[index], point[index]) = (value, value, value);
}
