//! The feasible set Ω and the objective, as functions of the sampled vector.

use baresim_model::expr::{Binary, Evaluator, Graph, NodeId, Reduction};
use baresim_model::problem::{Constraint, Domain, Problem};

/// A problem's expression graph, with the conjunction of its constraints as one node.
#[derive(Clone)]
pub(super) struct Event {
    pub(super) graph: Graph,
    pub(super) variables: NodeId,
    /// The indicator function of Ω: 1 if feasible, and 0 otherwise.
    pub(super) indicator: NodeId,
    /// The objective, negated for a maximization.
    pub(super) cost: NodeId,
}

impl Event {
    /// Creates the event from the constraints of `problem`, ignoring its domain.
    pub(super) fn new(problem: &Problem) -> Self {
        Self::from_predicates(problem, |constraint| constraint.exact_predicate)
    }

    fn from_predicates(problem: &Problem, get_predicate: fn(&Constraint) -> NodeId) -> Self {
        let mut graph = problem.graph.clone();
        let (indicator, cost) = (graph.add_scalar(1.0), problem.build_minimized_objective(&mut graph));
        let mut event = Self { graph, variables: problem.variables, indicator, cost };
        problem.constraints.iter().for_each(|constraint| event.add_constraint(get_predicate(constraint)));
        event
    }

    /// Creates the event from the constraints of `problem`, plus q ≥ 0 if its domain requires it.
    pub(super) fn with_domain(problem: &Problem) -> Self {
        Self::new(problem).restrict_to_domain(problem.domain)
    }

    /// Creates the closure of the event [`with_domain`](Self::with_domain), which is the solver's feasible set.
    pub(super) fn from_closure(problem: &Problem) -> Self {
        Self::from_predicates(problem, |constraint| constraint.predicate).restrict_to_domain(problem.domain)
    }

    fn restrict_to_domain(mut self, domain: Domain) -> Self {
        if domain != Domain::Reals {
            let zero = self.graph.add_scalar(0.0);
            let is_nonnegative = self.graph.add_binary(Binary::LessEqual, zero, self.variables);
            self.add_constraint(is_nonnegative);
        }
        self
    }

    pub(super) fn add_unit_sum_constraint(&mut self) {
        let (total, one) =
            (self.graph.add_reduction(Reduction::Sum, self.variables), self.graph.add_scalar(1.0));
        let has_unit_sum = self.graph.add_binary(Binary::Equal, total, one);
        self.add_constraint(has_unit_sum);
    }

    /// Adds `constraint`, every element of which must hold.
    fn add_constraint(&mut self, constraint: NodeId) {
        let conjunction = self.graph.add_reduction(Reduction::Minimum, constraint);
        let is_unconstrained = self.graph.constant_values(self.indicator) == Some(&[1.0]);
        self.indicator = if is_unconstrained {
            conjunction
        } else {
            self.graph.add_binary(Binary::Minimum, self.indicator, conjunction)
        };
    }

    /// Returns this event applied to the variables divided by their sum.
    pub(super) fn into_normalized(mut self) -> Self {
        let total = self.graph.add_reduction(Reduction::Sum, self.variables);
        let normalized_point = self.graph.add_binary(Binary::Divide, self.variables, total);
        self.substitute_point(normalized_point)
    }

    /// Returns this event applied to `point`, a node that is a function of the variables.
    pub(super) fn substitute_point(mut self, point: NodeId) -> Self {
        self.indicator = self.graph.substitute_variable(self.indicator, point);
        self.cost = self.graph.substitute_variable(self.cost, point);
        self
    }

    pub(super) fn evaluate_cost(&self, point: &[f64]) -> f64 {
        let mut evaluator = Evaluator::<1>::new(&self.graph, &[self.cost]);
        evaluator.evaluate_points(point);
        evaluator.values(self.cost)[0]
    }
}
