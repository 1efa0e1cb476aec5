//! The open nodes and the global bound: best-first search in batches of parallel dives.

use std::collections::BinaryHeap;
use std::sync::Arc;

use baresim_core::SolveControl;
use rayon::prelude::*;

use super::dive::Dive;
use super::node::Node;
use super::pseudocost::Pseudocosts;
use super::relaxation::{HeuristicStart, NodeEffort, NodeRelaxation};

/// A batch has one dive for this many open nodes, up to `MAX_BATCH_SIZE`. The thread count has no influence
/// on it, and so none on the result.
const OPEN_NODES_PER_DIVE: usize = 4;
const MAX_BATCH_SIZE: usize = 64;

/// The first dive of a batch ends after this much work. The others share a fraction of the work so far, so
/// that new incumbents and work limits take effect soon.
const MAX_DIVE_WORK: usize = 150_000;
const BATCH_WORK_DIVISOR: usize = 8;

/// A dive continues while its bound is within this fraction of the gap above the global bound.
const MAX_DIVE_GAP_FRACTION: f64 = 0.3;

/// The fraction of the work that may tighten domains by optimization.
const MAX_TIGHTENING_FRACTION: f64 = 0.15;

/// The limit in bytes on the states of the open nodes.
const MAX_MEMORY: usize = 1 << 30;

/// A branch-and-bound search. The caller owns the incumbent: it passes a cutoff to each batch, and gets
/// starting points in return. All values are those of the model's objective, before its monotone transforms.
pub struct BranchAndBound<Relaxation: NodeRelaxation> {
    relaxation: Relaxation,
    open_nodes: BinaryHeap<Node<Relaxation::State>>,
    pseudocosts: Pseudocosts,
    /// A lower bound on everything outside the open nodes: the lowest cutoff, or the bound of a leaf.
    closed_bound: f64,
    created_count: usize,
    node_count: usize,
    work_units: usize,
    tightening_work: usize,
}

impl<Relaxation: NodeRelaxation> BranchAndBound<Relaxation> {
    pub fn new(relaxation: Relaxation) -> Self {
        let parent = Arc::new(relaxation.create_root_state());
        let root = Node { parent, branch: None, bound: f64::NEG_INFINITY, sequence_number: 0 };
        Self {
            relaxation,
            open_nodes: BinaryHeap::from([root]),
            pseudocosts: Pseudocosts::default(),
            closed_bound: f64::INFINITY,
            created_count: 0,
            node_count: 0,
            work_units: 0,
            tightening_work: 0,
        }
    }

    /// A checked lower bound on the model's objective. It is +∞ if the model is infeasible.
    pub fn lower_bound(&self) -> f64 {
        self.open_bound().min(self.closed_bound)
    }

    /// The lowest bound of the open nodes.
    pub fn open_bound(&self) -> f64 {
        self.open_nodes.peek().map_or(f64::INFINITY, |node| node.bound)
    }

    /// The number of nodes solved so far.
    pub fn node_count(&self) -> usize {
        self.node_count
    }

    /// The number of open nodes.
    pub fn open_count(&self) -> usize {
        self.open_nodes.len()
    }

    /// The cost so far, in units of about 0.1 µs.
    pub fn work_units(&self) -> usize {
        self.work_units
    }

    /// Whether an open node has a bound below `cutoff`, and there is memory for its children.
    pub fn can_continue(&self, cutoff: f64) -> bool {
        self.open_bound() < cutoff && self.open_count() * self.relaxation.estimate_state_size() < MAX_MEMORY
    }

    /// Dives from the open nodes of lowest bound, and discards what cannot have an objective below `cutoff`.
    /// Returns starting points for local solves, the most promising first.
    pub fn solve_batch(&mut self, control: &SolveControl, cutoff: f64) -> Vec<HeuristicStart> {
        if cutoff < self.closed_bound {
            self.closed_bound = cutoff;
            self.open_nodes.retain(|node| node.bound < cutoff);
        }
        let global_bound = self.open_bound();
        let max_bound = match (global_bound.is_finite(), cutoff.is_finite()) {
            (true, true) => global_bound + MAX_DIVE_GAP_FRACTION * (cutoff - global_bound),
            // No bound compares with NaN, so nothing dives along an unbounded ray.
            (false, true) => f64::NAN,
            (_, false) => f64::INFINITY,
        };
        let batch_size =
            (self.open_count().min(self.node_count / 4) / OPEN_NODES_PER_DIVE).clamp(1, MAX_BATCH_SIZE);
        let batch: Vec<_> = std::iter::from_fn(|| self.open_nodes.pop()).take(batch_size).collect();
        let may_tighten = self.tightening_work as f64 <= MAX_TIGHTENING_FRACTION * self.work_units as f64;
        let effort = if may_tighten { NodeEffort::Tighten } else { NodeEffort::Normal };
        let shared_work = (self.work_units / BATCH_WORK_DIVISOR / batch_size).min(MAX_DIVE_WORK);
        let run_dive = |(index, node)| {
            let max_work = if index == 0 { MAX_DIVE_WORK } else { shared_work };
            Dive::new(control, &self.relaxation, self.pseudocosts.clone(), cutoff)
                .descend_from(node, effort, max_bound, max_work)
        };
        let results: Vec<_> = batch.into_par_iter().enumerate().with_max_len(1).map(run_dive).collect();
        let mut starts = Vec::new();
        for result in results {
            for node in result.open_nodes {
                self.created_count += 1;
                self.open_nodes.push(Node { sequence_number: self.created_count, ..node });
            }
            result
                .observations
                .into_iter()
                .for_each(|observation| self.pseudocosts.record_observation(observation));
            starts.extend(result.starts);
            self.closed_bound = self.closed_bound.min(result.leaf_bound);
            self.node_count += result.node_count;
            self.work_units += result.work_units;
            self.tightening_work += result.tightening_work;
        }
        starts.sort_by(|a, b| a.quality.cmp(&b.quality).then(a.estimate.total_cmp(&b.estimate)));
        starts
    }
}
