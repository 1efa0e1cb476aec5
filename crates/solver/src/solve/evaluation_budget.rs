//! Counts the points at which the caller's functions are evaluated, and enforces `max_evaluations`.

use std::sync::atomic::{AtomicU64, Ordering};

/// What an evaluation is for. The last evaluations of the budget are reserved for the later purposes, so that
/// the best sample can still be checked and reported.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Search,
    Check,
    Report,
}

impl Purpose {
    fn reserved_count(self) -> u64 {
        match self {
            Self::Search => 4,
            Self::Check => 1,
            Self::Report => 0,
        }
    }
}

/// The evaluation count of one solve.
pub(super) struct EvaluationBudget {
    count: AtomicU64,
    limit: Option<u64>,
}

impl EvaluationBudget {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self { count: AtomicU64::new(0), limit }
    }

    pub(super) fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    pub(super) fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether no evaluation is left for the search.
    pub(super) fn is_exhausted(&self) -> bool {
        !self.allows(1)
    }

    /// Whether the search may evaluate `requested_count` more points.
    pub(super) fn allows(&self, requested_count: usize) -> bool {
        self.get_remaining_count(self.count(), Purpose::Search) >= requested_count as u64
    }

    /// Counts up to `requested_count` evaluations, and returns how many are allowed.
    pub(super) fn reserve(&self, requested_count: usize, purpose: Purpose) -> usize {
        let get_allowed_count = |count| self.get_remaining_count(count, purpose).min(requested_count as u64);
        let previous_count =
            self.count.update(Ordering::Relaxed, Ordering::Relaxed, |count| count + get_allowed_count(count));
        get_allowed_count(previous_count) as usize
    }

    fn get_remaining_count(&self, count: u64, purpose: Purpose) -> u64 {
        self.limit.unwrap_or(u64::MAX).saturating_sub(count + purpose.reserved_count())
    }
}
