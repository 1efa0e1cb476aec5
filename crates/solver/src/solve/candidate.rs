//! An evaluated point, and the tolerances that classify it.

use baresim_model::model::RowOrigin;

/// A point is feasible if no constraint's relative violation exceeds this value.
pub(super) const FEASIBILITY_TOLERANCE: f64 = 1e-9;

/// A constraint is active if its relative slack is below this value.
pub(super) const ACTIVE_TOLERANCE: f64 = 1e-6;

/// An evaluated point, with metadata from the search that produced it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Candidate {
    pub(super) point: Vec<f64>,
    /// The objective, negated for `maximize`.
    pub(super) value: f64,
    /// The largest relative violation. Infinite if `value` is +∞ or NaN.
    pub(super) violation: f64,
    /// The objective in the model's units if a local solve converged to `point`, and infinite otherwise.
    pub(super) model_value: f64,
    /// Whether a local search converged to `point`.
    pub(super) is_converged: bool,
    /// Whether a search converged at the coarse tolerance and was stopped because `value` is much worse than
    /// the incumbent's.
    pub(super) is_dominated: bool,
    pub(super) is_unbounded: bool,
    /// Whether `value` may be −∞ only because of overflow or underflow, which proves nothing.
    pub(super) has_range_error: bool,
    pub(super) multipliers: Option<Vec<(RowOrigin, f64)>>,
    /// The cost of finding it, in the work units of `LocalSolution::work`.
    pub(super) work: usize,
}

impl Candidate {
    /// A point that no local search has converged to.
    pub(super) fn new(point: Vec<f64>, value: f64, violation: f64) -> Self {
        Self {
            point,
            value,
            violation,
            model_value: f64::INFINITY,
            is_converged: false,
            is_dominated: false,
            is_unbounded: value == f64::NEG_INFINITY && violation <= FEASIBILITY_TOLERANCE,
            has_range_error: false,
            multipliers: None,
            work: 0,
        }
    }

    pub(super) fn is_feasible(&self) -> bool {
        self.violation <= FEASIBILITY_TOLERANCE
    }

    /// Whether this improves on `other` by more than `relative_tolerance`: in `value` if both are feasible,
    /// in `violation` if neither is.
    pub(super) fn is_better_than(&self, other: &Self, relative_tolerance: f64) -> bool {
        match (self.is_feasible(), other.is_feasible()) {
            (true, true) => self.value < other.value - relative_tolerance * other.value.abs(),
            (false, false) => self.violation < other.violation * (1.0 - relative_tolerance),
            (is_feasible, _) => is_feasible,
        }
    }
}
