//! The description of a conflict that a [`Solution`](crate::solve::Solution) carries.

use serde::{Deserialize, Serialize};

/// Constraints, or entries of them, that are proved not to hold together on the domain. No member can be
/// removed, unless the work budget of the analysis ran out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// The pattern of the conflict.
    pub cause: ConflictCause,
    /// The constraints that have targets, followed by any bounds on the variables.
    pub members: Vec<ConflictMember>,
    /// New targets with which every constraint can hold, chosen to minimize a chi-square distance.
    /// Empty if none are known.
    pub target_changes: Vec<TargetChange>,
}

/// The pattern of a [`Conflict`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ConflictCause {
    /// The entry of the first member does not depend on the variables, as for a cell without records.
    ConstantEntry {
        /// The value that the entry always has.
        value: f64,
        /// The value that the constraint asks for.
        target: f64,
    },
    /// The entry of the first member cannot reach its target within the bounds and the domain.
    OutOfRange {
        /// The attainable value that is nearest to the target.
        limit: f64,
        /// The value that the constraint asks for.
        target: f64,
    },
    /// The targets of two members must have equal sums, or those of one member the sum that the simplex gives.
    UnequalSums {
        /// The sum of the first member's targets.
        sum: f64,
        /// The sum that the second member or the simplex requires.
        required_sum: f64,
    },
    /// The bounds keep the variables of the simplex from summing to 1.
    BoundSum {
        /// The attainable sum that is nearest to 1.
        sum: f64,
    },
    /// Any other conflict.
    General,
}

/// The part of one constraint that belongs to a [`Conflict`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConflictMember {
    /// The position of the constraint in `subject_to`. Those that `[variables]` implies follow.
    pub constraint_index: usize,
    /// The row-major indices of its entries, in ascending order. Empty for the whole constraint.
    pub entries: Vec<usize>,
}

/// A new target for one entry of a constraint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetChange {
    /// As in [`ConflictMember`].
    pub constraint_index: usize,
    /// The row-major index of the entry.
    pub entry: usize,
    /// The target as the problem states it.
    pub target: f64,
    /// The target that can be met.
    pub new_target: f64,
}
