//! Primal heuristics, which look for good feasible points and prove nothing, and the loop that runs them.

use baresim_core::{Phase, Result};

use super::feasibility::Candidate;
use super::settings::StoppingRule;
use super::state::SearchState;

/// A search that proceeds in rounds. The loop in [`run_heuristic`] decides when it terminates.
pub(super) trait PrimalHeuristic {
    /// The phase under which its progress and its statistics are recorded.
    fn phase(&self) -> Phase;

    /// The limits that apply in `state`.
    fn stopping_rule(&self, state: &SearchState) -> StoppingRule;

    /// Whether a criterion of its own terminates it.
    fn is_finished(&self) -> bool {
        false
    }

    /// Runs the round with the zero-based `round_index`, and returns its candidates.
    fn run_round(&mut self, state: &SearchState, round_index: usize) -> Result<Vec<Candidate>>;
}

/// Offers the candidates of each round of `heuristic` to `state`, until its stopping rule is met or the search
/// is finished.
pub(super) fn run_heuristic(heuristic: &mut dyn PrimalHeuristic, state: &mut SearchState) -> Result<()> {
    if heuristic.stopping_rule(state).required_confirmation_count.is_some() {
        state.pool.confirmation_count = 0;
    }
    let (mut round_count, mut stall_count, mut work) = (0, 0, 0);
    let reason = loop {
        let rule = heuristic.stopping_rule(state);
        let is_confirmed = |required_count| state.pool.confirmation_count >= required_count;
        match () {
            () if state.should_stop() => break "the search is finished",
            () if round_count < rule.min_round_count => {}
            () if rule.required_confirmation_count.is_some_and(is_confirmed) => {
                break "the incumbent is confirmed";
            }
            () if heuristic.is_finished() => break "its own criterion is met",
            () if stall_count >= rule.max_stall_count => break "the incumbent has stopped improving",
            () if work >= rule.max_work || round_count >= rule.max_round_count => break "its budget is spent",
            () => {}
        }
        let candidates = heuristic.run_round(state, round_count)?;
        round_count += 1;
        work = candidates.iter().fold(work, |total, candidate| total.saturating_add(candidate.work));
        stall_count = if state.offer_candidates(heuristic.phase(), candidates) { 0 } else { stall_count + 1 };
    };
    log::debug!("{}: terminated after {round_count} rounds, because {reason}", heuristic.phase());
    Ok(())
}
