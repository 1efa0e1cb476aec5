//! An open node of the tree.

use std::cmp::Ordering;
use std::sync::Arc;

use baresim_model::model::Interval;

use super::relaxation::BranchingCandidate;

/// The restriction that distinguishes a node from its parent.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub(super) variable_index: usize,
    pub(super) child_index: usize,
    pub(super) interval: Interval,
    pub(super) distance: f64,
    pub(super) parent_bound: f64,
}

impl Branch {
    pub(super) fn from_candidate(
        candidate: &BranchingCandidate,
        child_index: usize,
        parent_bound: f64,
    ) -> Self {
        let (interval, distance) = candidate.children[child_index];
        Self { variable_index: candidate.variable_index, child_index, interval, distance, parent_bound }
    }
}

pub(super) struct Node<State> {
    pub(super) parent: Arc<State>,
    /// `None` at the root.
    pub(super) branch: Option<Branch>,
    pub(super) bound: f64,
    pub(super) sequence_number: usize,
}

/// The greatest node has the lowest bound. Among equal bounds it is the newest, which continues a dive,
/// unless the bound is −∞: a dive along an unbounded ray would never return.
impl<State> Ord for Node<State> {
    fn cmp(&self, other: &Self) -> Ordering {
        let age_order = self.sequence_number.cmp(&other.sequence_number);
        other.bound.total_cmp(&self.bound).then(if self.bound.is_finite() {
            age_order
        } else {
            age_order.reverse()
        })
    }
}

impl<State> PartialOrd for Node<State> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<State> PartialEq for Node<State> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<State> Eq for Node<State> {}
