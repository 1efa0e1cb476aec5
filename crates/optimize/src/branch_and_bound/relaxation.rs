//! The interface between the tree and a kind of node relaxation.

use baresim_core::SolveControl;
use baresim_model::model::{Interval, Model, Row};

/// A way to bound a model on the subsets that branching creates.
pub trait NodeRelaxation: Sync {
    /// What a node passes to its children: its domain and a warm start.
    type State: Send + Sync;

    /// The state from which the root is solved.
    fn create_root_state(&self) -> Self::State;

    /// The approximate size in bytes of one state.
    fn estimate_state_size(&self) -> usize;

    /// Bounds the model on one node, and adds the cost to `work_units`. Returns `None` only if a checked
    /// certificate shows that the node has no feasible point with an objective below `request.cutoff`.
    fn solve_node(
        &self,
        request: NodeRequest<'_, Self::State>,
        work_units: &mut usize,
    ) -> Option<NodeSolution<Self::State>>;
}

/// A node to be solved.
pub struct NodeRequest<'a, State> {
    pub(super) control: &'a SolveControl,
    pub(super) parent: &'a State,
    pub(super) parent_bound: f64,
    /// The index of the branching variable and its interval in this node. `None` at the root.
    pub(super) restriction: Option<(usize, Interval)>,
    pub(super) cutoff: f64,
    pub(super) effort: NodeEffort,
}

/// How much work a relaxation may spend on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeEffort {
    /// Strong branching: only the bound is used.
    Probe,
    Normal,
    /// The domain may be tightened by optimization.
    Tighten,
}

/// A node that could not be pruned.
pub struct NodeSolution<State> {
    /// A checked lower bound on the model's objective in the node, or −∞.
    pub(super) bound: f64,
    pub(super) state: State,
    /// In descending order of priority. Empty if branching cannot improve `bound`.
    pub(super) candidates: Vec<BranchingCandidate>,
    pub(super) start: Option<HeuristicStart>,
    /// The part of the work that tightened the domain by optimization.
    pub(super) tightening_work: usize,
}

/// A way to partition a node.
#[derive(Clone, Debug)]
pub(super) struct BranchingCandidate {
    pub(super) variable_index: usize,
    /// The intervals that cover the variable's domain, in ascending order. Each has its distance: a measure of
    /// the infeasibility that it removes, to which the gain in the bound is assumed proportional.
    pub(super) children: Vec<(Interval, f64)>,
    /// The index in `children` at which a dive continues.
    pub(super) preferred_child: usize,
}

/// The minimizer of a relaxation, as a starting point for a local solve.
#[derive(Clone, Debug)]
pub struct HeuristicStart {
    /// The decision variables, with the integer variables rounded.
    pub point: Vec<f64>,
    /// The value of each disjunction, if the node fixes them all.
    pub assignment: Option<Vec<Interval>>,
    pub quality: StartQuality,
    /// The model's objective at `point` if that is feasible, and otherwise the bound of the node.
    pub estimate: f64,
}

/// How near a [`HeuristicStart`] is to a solution, in descending order of promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StartQuality {
    /// The relaxation is exact at the point, so the node is closed only by a solution of this value.
    Exact,
    /// The point satisfies the model, with an objective below the cutoff.
    Feasible,
    /// No integer variable had to be rounded.
    Integral,
    Fractional,
}

impl HeuristicStart {
    /// The start at `point`: feasible if it satisfies `model` with an objective below `cutoff`, and otherwise
    /// of `quality`, with the node's `bound` as its estimate.
    pub(super) fn from_point(
        model: &Model,
        point: Vec<f64>,
        cutoff: f64,
        bound: f64,
        quality: StartQuality,
    ) -> Self {
        const FEASIBILITY_TOLERANCE: f64 = 1e-9;
        let values = model.evaluate_variables(&point);
        let objective = model.view(model.objective).evaluate(&values);
        let is_satisfied = |row: &Row| {
            let view = model.view(row.expr);
            row.compute_violation(view.evaluate(&values))
                <= FEASIBILITY_TOLERANCE * view.compute_magnitude(&values)
        };
        let is_feasible = objective < cutoff && model.rows.iter().all(is_satisfied);
        let (quality, estimate) =
            if is_feasible { (StartQuality::Feasible, objective) } else { (quality, bound) };
        Self { point, assignment: None, quality, estimate }
    }
}
