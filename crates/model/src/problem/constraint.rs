//! The constraints of a problem.

use super::Domain;
use crate::expr::{Comparison, Graph, LabeledShape, NodeId};

/// One entry of `subject_to`, or a constraint that `[variables]` implies.
#[derive(Clone, Debug)]
pub struct Constraint {
    pub text: String,
    /// The constraint is satisfied where every entry of this node is 1. It is built from comparisons and
    /// constants by minima, maxima, gathers and concatenations. The predicate of a closure is `0 <= Call`.
    pub predicate: NodeId,
    /// `predicate` is the closure of this node, in which a strict comparison is strict. An event uses this one.
    pub exact_predicate: NodeId,
    /// For a single comparison, the node of its right-hand side as written in the source.
    pub right_side: Option<NodeId>,
    /// The slack of a single comparison that is constant on the domain, such as `sum(q) <= 2` on the simplex.
    pub fixed_slack: Option<f64>,
    /// Whether this is a boolean callback, which returns 1 for feasible and −1 for infeasible.
    pub is_membership_oracle: bool,
    /// Whether `[variables]` implies it. These follow the entries of `subject_to`.
    pub is_implied: bool,
    /// The shape and the labels of the predicate, if the problem states the constraint.
    pub labels: Option<LabeledShape>,
}

impl Constraint {
    /// A constraint that a solver or an estimator adds. `predicate` is used as it is, so it should be closed.
    pub fn from_predicate(text: impl Into<String>, predicate: NodeId) -> Self {
        Self {
            text: text.into(),
            predicate,
            exact_predicate: predicate,
            right_side: None,
            fixed_slack: None,
            is_membership_oracle: false,
            is_implied: false,
            labels: None,
        }
    }

    /// Builds the least slack over the constraint's entries, in its own units.
    pub fn build_slack(&self, graph: &mut Graph) -> NodeId {
        match self.fixed_slack {
            Some(slack) => graph.add_scalar(slack),
            None => graph.build_slack(self.predicate),
        }
    }
}

/// Sets the `predicate` of each of `constraints` to the closure of its `exact_predicate`.
pub(super) fn close_constraints(
    graph: &mut Graph,
    constraints: &mut [Constraint],
    variables: NodeId,
    domain: Domain,
) {
    let range = match domain {
        Domain::Simplex => (0.0, 1.0),
        Domain::Positives => (0.0, f64::INFINITY),
        Domain::Reals => (f64::NEG_INFINITY, f64::INFINITY),
    };
    let predicates = Vec::from_iter(constraints.iter().map(|constraint| constraint.exact_predicate));
    let closures = graph.build_closures(&predicates, variables, range);
    for (constraint, closure) in constraints.iter_mut().zip(closures) {
        let get_sides = |predicate| {
            let [conjunct] = graph.find_conjuncts(predicate)[..] else { return None };
            Comparison::from_node(graph, conjunct).map(|comparison| (comparison.left, comparison.right))
        };
        // A closure that moves or splits the comparison has no derivative with respect to its right side.
        if closure != constraint.exact_predicate
            && get_sides(closure) != get_sides(constraint.exact_predicate)
        {
            constraint.right_side = None;
        }
        constraint.predicate = closure;
    }
}
