//! Formats the final state of a search, and the analyses of its best point, as a [`Solution`].

use baresim_engine::Backend;

use super::conflict::{Conflict, mark_clashes};
use super::context::SolveContext;
use super::feasibility::{ACTIVE_TOLERANCE, Candidate, FEASIBILITY_TOLERANCE, PointReport};
use super::solution::{Alternative, ConditionReport, Multiplier, Solution};
use super::state::{SearchState, Termination};

const MAX_ALTERNATIVE_COUNT: usize = 10;

/// The results of the stages that follow the search. Each vector has an entry per constraint.
pub(super) struct Analysis {
    pub(super) point_report: PointReport,
    pub(super) max_violation: f64,
    pub(super) conflict: Option<Conflict>,
    pub(super) multipliers: Vec<Option<Multiplier>>,
}

pub(super) fn build_solution(
    context: &SolveContext,
    state: SearchState,
    termination: Termination,
    analysis: Analysis,
) -> Solution {
    let SolveContext { execution, problem, .. } = *context;
    if termination == Termination::NoFeasiblePoint && !context.model.omitted_constraints.is_empty() {
        execution.add_warning(
            "if a closure hides an equality, no sample can satisfy it: write it as an expression".into(),
        );
    }
    let clashes = mark_clashes(analysis.conflict.as_ref(), termination, &analysis.point_report.violations);
    let is_reported = |&(index, _): &(usize, _)| !problem.constraints[index].is_implied || clashes[index];
    if termination == Termination::Diverged {
        execution.add_warning(
            "the objective kept improving until it overflowed or the point diverged, so it may be unbounded"
                .into(),
        );
    }
    let build_report = |(index, multiplier): (usize, Option<Multiplier>)| ConditionReport {
        text: problem.constraints[index].text.clone(),
        slack: analysis.point_report.slacks[index],
        binds: (-ACTIVE_TOLERANCE..=FEASIBILITY_TOLERANCE).contains(&analysis.point_report.violations[index]),
        clashes: clashes[index],
        multiplier,
    };
    let names = problem.reported_scalars.iter().map(|(name, _)| name.clone());
    let named_values =
        analysis.point_report.named_values.iter().copied().filter(|_| state.incumbent().is_some());
    let lets = names.zip(named_values).collect();
    let let_arrays = state.incumbent().map_or_default(|incumbent| problem.evaluate_arrays(&incumbent.point));
    let (bound, gap) =
        (state.get_lower_bound().map(|bound| problem.restore_sense(bound)), state.compute_gap());
    let to_alternative = |candidate: Candidate| Alternative {
        value: problem.restore_sense(candidate.value),
        minimizer: candidate.point,
    };
    let mut minima = state.pool.minima.into_iter();
    Solution {
        status: termination.to_status(),
        best: minima.next().map(to_alternative),
        proved: termination.is_proved(),
        bound,
        gap,
        violation: Some(analysis.max_violation),
        conditions: analysis
            .multipliers
            .into_iter()
            .enumerate()
            .filter(is_reported)
            .map(build_report)
            .collect(),
        conflict: analysis.conflict,
        variable_ranges: problem
            .variable_table
            .iter()
            .map(|variable| (variable.name.clone(), variable.indices()))
            .collect(),
        lets,
        let_arrays,
        alternatives: minima
            .filter(|other| other.is_converged)
            .take(MAX_ALTERNATIVE_COUNT)
            .map(to_alternative)
            .collect(),
        estimate: None,
        sampling_error: None,
        notices: execution.notices(),
        replicates: execution.replicate_count(),
        evaluations: context.evaluations.count(),
        seed: execution.seed(),
        backend: if execution.backend() == "gpu" { Backend::Gpu } else { Backend::Cpu },
        seconds: execution.elapsed_seconds(),
        history: state.history,
        statistics: state.statistics,
    }
}
