//! One task of the search: a depth-first dive from an open node, with reliability branching (Achterberg, Koch
//! and Martin, 2005). It reads the shared state and returns its changes, so dives run in parallel.

use std::sync::Arc;

use baresim_core::SolveControl;

use super::node::{Branch, Node};
use super::pseudocost::{Observation, Pseudocosts};
use super::relaxation::{
    BranchingCandidate, HeuristicStart, NodeEffort, NodeRelaxation, NodeRequest, NodeSolution, StartQuality,
};

/// A variable's pseudocosts are reliable after this many observations on each side.
const RELIABILITY_THRESHOLD: usize = 2;

/// At most this many candidates of a node are evaluated by strong branching.
const MAX_PROBED_CANDIDATE_COUNT: usize = 6;

/// Strong branching ends once the dive has done this much work.
const MAX_PROBING_WORK: usize = 1_000_000;

/// The changes that a dive makes to the tree.
pub(super) struct DiveResult<State> {
    pub(super) open_nodes: Vec<Node<State>>,
    pub(super) observations: Vec<Observation>,
    pub(super) starts: Vec<HeuristicStart>,
    /// The lowest bound of the nodes that could be neither pruned nor branched.
    pub(super) leaf_bound: f64,
    pub(super) node_count: usize,
    pub(super) work_units: usize,
    pub(super) tightening_work: usize,
}

pub(super) struct Dive<'a, Relaxation: NodeRelaxation> {
    control: &'a SolveControl,
    relaxation: &'a Relaxation,
    pseudocosts: Pseudocosts,
    cutoff: f64,
    result: DiveResult<Relaxation::State>,
}

impl<'a, Relaxation: NodeRelaxation> Dive<'a, Relaxation> {
    pub(super) fn new(
        control: &'a SolveControl,
        relaxation: &'a Relaxation,
        pseudocosts: Pseudocosts,
        cutoff: f64,
    ) -> Self {
        let result = DiveResult {
            open_nodes: Vec::new(),
            observations: Vec::new(),
            starts: Vec::new(),
            leaf_bound: f64::INFINITY,
            node_count: 0,
            work_units: 0,
            tightening_work: 0,
        };
        Self { control, relaxation, pseudocosts, cutoff, result }
    }

    /// Solves `node` with `effort`, and then one child after another while the bound is at most `max_bound`
    /// and the work is below `max_work`.
    pub(super) fn descend_from(
        mut self,
        node: Node<Relaxation::State>,
        mut effort: NodeEffort,
        max_bound: f64,
        max_work: usize,
    ) -> DiveResult<Relaxation::State> {
        let mut next_node = Some(node);
        while let Some(node) = next_node.take() {
            self.result.node_count += 1;
            let Some(mut solution) = self.solve_child(&node.parent, node.bound, node.branch, effort) else {
                break;
            };
            effort = NodeEffort::Normal;
            let is_feasible =
                solution.start.as_ref().is_some_and(|start| start.quality <= StartQuality::Feasible);
            self.result.starts.extend(solution.start.take());
            let Some((candidate, child_bounds)) = self.select_candidate(&solution) else {
                self.result.leaf_bound = solution.bound;
                break;
            };
            let should_continue =
                !is_feasible && self.result.work_units < max_work && !self.control.is_stopped();
            let parent = Arc::new(solution.state);
            let mut children: Vec<_> = (0..child_bounds.len())
                .filter(|&child_index| child_bounds[child_index] < self.cutoff)
                .map(|child_index| Node {
                    parent: Arc::clone(&parent),
                    branch: Some(Branch::from_candidate(&candidate, child_index, solution.bound)),
                    bound: child_bounds[child_index],
                    sequence_number: 0,
                })
                .collect();
            children.sort_by_key(|child| {
                child.branch.map(|branch| branch.child_index == candidate.preferred_child)
            });
            next_node = children.pop_if(|child| should_continue && child.bound <= max_bound);
            self.result.open_nodes.extend(children);
        }
        self.result
    }

    /// Solves a child of `parent` whose bound is at least `known_bound`, and records the gain.
    fn solve_child(
        &mut self,
        parent: &Relaxation::State,
        known_bound: f64,
        branch: Option<Branch>,
        effort: NodeEffort,
    ) -> Option<NodeSolution<Relaxation::State>> {
        let (control, cutoff) = (self.control, self.cutoff);
        let restriction = branch.map(|branch| (branch.variable_index, branch.interval));
        let request = NodeRequest { control, parent, parent_bound: known_bound, restriction, cutoff, effort };
        let solution = self.relaxation.solve_node(request, &mut self.result.work_units);
        let solution =
            solution.map(|solution| NodeSolution { bound: solution.bound.max(known_bound), ..solution });
        self.result.tightening_work += solution.as_ref().map_or(0, |solution| solution.tightening_work);
        if let Some(Branch { variable_index, child_index, distance, parent_bound, .. }) = branch
            && effort != NodeEffort::Tighten
        {
            let gain = solution.as_ref().map_or(cutoff, |solution| solution.bound.min(cutoff)) - parent_bound;
            let observation = Observation { variable_index, child_index, gain, distance };
            self.pseudocosts.record_observation(observation);
            self.result.observations.push(observation);
        }
        solution
    }

    /// The candidate with the largest product of gains, and a checked bound for each of its children.
    fn select_candidate(
        &mut self,
        solution: &NodeSolution<Relaxation::State>,
    ) -> Option<(BranchingCandidate, Vec<f64>)> {
        let (bound, candidates) = (solution.bound, &solution.candidates);
        let gap =
            if self.cutoff.is_finite() { self.cutoff - bound } else { bound.abs().max(f64::MIN_POSITIVE) };
        let (mut best, mut best_score, mut probed_count) = (None, f64::NEG_INFINITY, 0);
        for candidate in candidates {
            let mut child_bounds = vec![bound; candidate.children.len()];
            if candidates.len() == 1 || !bound.is_finite() {
                return Some((candidate.clone(), child_bounds));
            }
            let is_reliable =
                self.pseudocosts.count_observations(candidate.variable_index) >= RELIABILITY_THRESHOLD;
            let gains = if is_reliable
                || probed_count == MAX_PROBED_CANDIDATE_COUNT
                || self.result.work_units > MAX_PROBING_WORK
                || self.control.is_stopped()
            {
                self.pseudocosts.predict_gains(candidate)
            } else {
                probed_count += 1;
                for (child_index, child_bound) in child_bounds.iter_mut().enumerate() {
                    let branch = Branch::from_candidate(candidate, child_index, bound);
                    let child = self.solve_child(&solution.state, bound, Some(branch), NodeEffort::Probe);
                    *child_bound = child.map_or(f64::INFINITY, |child| child.bound);
                }
                child_bounds.iter().map(|child_bound| child_bound - bound).collect()
            };
            let score: f64 = gains.iter().map(|gain| (gain / gap).clamp(1e-6, 1.0)).product();
            if score > best_score || best.is_none() {
                (best, best_score) = (Some((candidate, child_bounds)), score);
            }
            if best_score >= 1.0 {
                break;
            }
        }
        best.map(|(candidate, child_bounds)| (candidate.clone(), child_bounds))
    }
}
