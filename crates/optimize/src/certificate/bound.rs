//! The result of every check: a lower bound that no code outside the checker can construct from a solver's
//! status.

use baresim_model::model::{Interval, Model};

use super::summation::{CompensatedSum, TERM_ERROR};

/// A Farkas certificate must exceed its rounding error by this factor, because the data of a constraint are
/// often the result of a short computation.
const INFEASIBILITY_MARGIN: f64 = 8.0;

/// A verified lower bound on the objective of a model over its feasible set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CheckedBound {
    pub(super) value: f64,
    /// A difference from `value` that rounding alone explains.
    pub(super) rounding_error: f64,
}

impl CheckedBound {
    /// The bound −∞, which is the result of a failed check.
    pub const TRIVIAL: Self = Self { value: f64::NEG_INFINITY, rounding_error: 0.0 };

    pub(super) const INFEASIBLE: Self = Self { value: f64::INFINITY, rounding_error: 0.0 };

    /// The bound given by `range`, an outward-rounded enclosure of the objective over the feasible set. An
    /// empty `range` proves infeasibility.
    pub fn from_enclosure(range: Interval) -> Self {
        match range.low {
            low if low > range.high => Self::INFEASIBLE,
            low if low.is_finite() => Self { value: low, rounding_error: TERM_ERROR * low.abs() },
            _ => Self::TRIVIAL,
        }
    }

    /// The bound `dual_value`, less its rounding error.
    pub(super) fn from_dual_value(dual_value: CompensatedSum) -> Self {
        let margin = TERM_ERROR * dual_value.magnitude;
        let value = dual_value.value() - margin;
        if !value.is_finite() {
            return Self::TRIVIAL;
        }
        // The rounding of the constraints closes a gap only at an optimum of 0, where no relative gap exists.
        Self { value, rounding_error: if value.abs() <= 4.0 * margin { 4.0 * margin } else { 0.0 } }
    }

    /// `INFEASIBLE` if `min_violation`, the minimum of a weighted sum of the constraints, is positive.
    pub(super) fn from_min_violation(min_violation: CompensatedSum) -> Self {
        let is_positive = min_violation.value() > INFEASIBILITY_MARGIN * TERM_ERROR * min_violation.magnitude;
        if is_positive { Self::INFEASIBLE } else { Self::TRIVIAL }
    }

    /// The bound, which is +∞ if the model is infeasible.
    pub fn value(self) -> f64 {
        self.value
    }

    pub fn rounding_error(self) -> f64 {
        self.rounding_error
    }

    pub fn is_infeasible(self) -> bool {
        self.value == f64::INFINITY
    }

    /// The bound for the union of two feasible sets.
    pub fn min(self, other: Self) -> Self {
        if other.value < self.value { other } else { self }
    }

    /// The stronger of two bounds for one feasible set.
    pub fn max(self, other: Self) -> Self {
        if other.value > self.value { other } else { self }
    }

    /// Converts a bound on `model.objective` to one on the minimized objective of the problem.
    pub fn apply_objective_transforms(self, model: &Model) -> Self {
        let transform = |inner_value| model.apply_objective_transforms(inner_value).0;
        let value = transform(self.value);
        match value {
            _ if model.is_restriction => Self::TRIVIAL,
            _ if self.is_infeasible() => self,
            _ if value.is_finite() => {
                let rounding_error = transform(self.value + self.rounding_error) - value;
                Self { value, rounding_error: if rounding_error.is_finite() { rounding_error } else { 0.0 } }
            }
            _ => Self::TRIVIAL,
        }
    }

    /// Whether no feasible point improves on `objective_value` by more than `relative_gap` or rounding error.
    pub fn closes_gap(self, objective_value: f64, relative_gap: f64) -> bool {
        let gap = objective_value - self.value;
        let tolerance = relative_gap * objective_value.abs().max(self.value.abs());
        self.is_infeasible() || gap.is_finite() && gap <= tolerance.max(self.rounding_error)
    }
}
