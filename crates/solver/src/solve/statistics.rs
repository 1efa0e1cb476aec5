//! What each phase of a solve cost and gained.

use baresim_core::Phase;

/// The totals of one phase of a solve.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct PhaseStatistics {
    /// The phase.
    pub phase: Phase,
    /// The number of points that it offered as solutions.
    pub candidate_count: usize,
    /// The number of its batches of candidates that improved the best value.
    pub improvement_count: usize,
    /// Its wall-clock time.
    pub seconds: f64,
}

/// Adds a batch of candidates to the entry of `phase` in `statistics`, which is in order of first appearance.
pub(super) fn record_batch(
    statistics: &mut Vec<PhaseStatistics>,
    phase: Phase,
    candidate_count: usize,
    has_improved: bool,
    elapsed_seconds: f64,
) {
    let seconds = elapsed_seconds - statistics.iter().map(|entry| entry.seconds).sum::<f64>();
    let index = statistics.iter().position(|entry| entry.phase == phase).unwrap_or_else(|| {
        statistics.push(PhaseStatistics { phase, candidate_count: 0, improvement_count: 0, seconds: 0.0 });
        statistics.len() - 1
    });
    statistics[index].candidate_count += candidate_count;
    statistics[index].improvement_count += usize::from(has_improved);
    statistics[index].seconds += seconds;
}
