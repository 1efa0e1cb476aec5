//! An event as a monotone Boolean function of half-spaces and nonlinear inequalities.
//!
//! The tree exposes the unions and intersections that hide inside `max`, `min`, `abs`, `where` and `count`.
//! It only guides the proposal: it must contain the event, and the original graph decides each hit.

mod builder;
mod half_space;
mod linear_form;
mod tree;

use std::sync::Arc;

pub(super) use builder::TreeBuilder;
pub(super) use half_space::{HalfSpace, project_origin};
pub(super) use linear_form::{Entry, LinearForm};
pub(super) use tree::Tree;

/// `form` ≥ 0, or `form` > 0.
#[derive(Clone, Debug)]
pub(super) struct Inequality {
    pub(super) form: LinearForm,
    pub(super) rule: ComparisonRule,
}

/// How an inequality treats a tie and an undefined value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ComparisonRule {
    pub(super) is_strict: bool,
    /// Set for the complement of a comparison, which is false at NaN.
    pub(super) holds_at_nan: bool,
}

impl ComparisonRule {
    /// Maps the `value` of a form to a finite margin that is nonnegative exactly where the inequality holds.
    pub(super) fn compute_margin(self, value: f64) -> f64 {
        const MAX_MARGIN: f64 = 1e150;
        match value {
            _ if value.is_nan() => [-MAX_MARGIN, MAX_MARGIN][usize::from(self.holds_at_nan)],
            0.0 if self.is_strict => -1.0 / MAX_MARGIN,
            _ => value.clamp(-MAX_MARGIN, MAX_MARGIN),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Leaf {
    HalfSpace(Arc<HalfSpace>),
    Nonlinear(Arc<Inequality>),
}

impl Leaf {
    pub(super) fn as_half_space(&self) -> Option<&Arc<HalfSpace>> {
        match self {
            Self::HalfSpace(half_space) => Some(half_space),
            Self::Nonlinear(_) => None,
        }
    }
}

pub(super) type EventTree = Tree<Leaf>;

impl EventTree {
    pub(super) fn from_half_space(half_space: HalfSpace) -> Self {
        match half_space.offset {
            f64::NEG_INFINITY => Self::Constant(true),
            offset if offset.is_finite() => Self::Leaf(Leaf::HalfSpace(Arc::new(half_space))),
            _ => Self::Constant(false),
        }
    }

    /// Whether every leaf is a half-space.
    pub(super) fn is_polyhedral(&self) -> bool {
        self.collect_leaves().iter().all(|leaf| leaf.as_half_space().is_some())
    }
}
