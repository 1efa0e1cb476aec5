//! Conversions between a problem's objective and a scheme's rate function.

use baresim_core::{Error, Generator, Result};
use baresim_model::expr::{Binary, Graph};
use baresim_model::problem::{Constraint, Divergence, DivergenceForm, Domain, Problem};

use super::{Scheme, simplex};

/// The sum of terms c·p·φ(q/p) that equals the objective, or of which the objective is an increasing
/// function.
pub(super) struct DivergenceTerms<'a> {
    pub(super) generator: Generator,
    pub(super) scale: f64,
    pub(super) reference: &'a [f64],
    /// The center of a Bregman divergence.
    pub(super) center: Option<&'a [f64]>,
}

impl<'a> DivergenceTerms<'a> {
    pub(super) fn from_problem(problem: &'a Problem) -> Option<Self> {
        Self::from_divergence(problem.divergence.as_ref()?)
    }

    pub(super) fn from_divergence(Divergence { reference, scale, form, .. }: &'a Divergence) -> Option<Self> {
        let (generator, reference, center) = match *form {
            DivergenceForm::Terms(generator) => (generator, reference, None),
            DivergenceForm::Bregman { generator, ref base } => (generator, base, Some(reference.as_slice())),
            DivergenceForm::Renyi { order } if order > 0.0 => (Generator::Power(order), reference, None),
            _ => return None,
        };
        Some(Self { generator, scale: *scale, reference, center })
    }
}

pub(super) fn is_renyi(problem: &Problem) -> bool {
    matches!(problem.find_divergence(), Some(Divergence { form: DivergenceForm::Renyi { .. }, .. }))
}

impl Scheme {
    /// Returns the function that maps the minimum rate to the minimum of the objective, or an error if the
    /// rate does not determine it.
    pub(super) fn build_rate_to_objective_map(
        &self,
        problem: &Problem,
    ) -> Result<impl Fn(f64) -> Option<f64>> {
        let is_renyi = is_renyi(problem);
        let order = self.get_power_order().filter(|_| problem.domain == Domain::Simplex);
        let error_reason = if Scheme::of(problem)? != *self {
            Some("the scheme is not the objective's own")
        } else if self.reference.contains(&0.0) && self.generator().recession_slope().is_finite() {
            Some("an empty cell can take mass, but its block is always 0")
        } else if problem.domain == Domain::Simplex && order.is_none() {
            Some("on the simplex it bounds this divergence only from below")
        } else {
            (is_renyi && order.is_none()).then_some("the sum of q is free")
        };
        if let Some(error_reason) = error_reason {
            return Err(Error::Input(format!(
                "the rate does not give the minimum: {error_reason}; take the Varadhan route"
            )));
        }
        let (scale, mass) = (self.scale, self.total_mass());
        Ok(move |rate: f64| {
            let Some(order) = order else { return Some(rate) };
            let normalized_divergence = simplex::divergence(order, rate / (mass * scale))?;
            let divergence = mass.powf(1.0 - order) * normalized_divergence
                + Generator::Power(order).evaluate_term(1.0, mass);
            let renyi = ((order - 1.0) * (order * divergence + 1.0 - mass)).ln_1p() / (order - 1.0);
            Some(scale * if is_renyi { renyi } else { divergence })
        })
    }

    /// Whether the least rate of this scheme, which must be that of `problem`, is at most its minimum.
    pub(super) fn has_lower_rate(&self, problem: &Problem) -> bool {
        !is_renyi(problem) && !self.reference.contains(&0.0)
    }

    /// Builds the problem of minimizing the rate at `mass`·q subject to `constraints`, which are nodes of
    /// `graph`. `self` must be the scheme of the objective of `problem`.
    pub(super) fn build_rate_problem(
        &self,
        problem: &Problem,
        mut graph: Graph,
        mut constraints: Vec<Constraint>,
        mass: f64,
    ) -> Problem {
        let variables = problem.variables;
        let mut objective =
            if is_renyi(problem) { self.build_rate_node(&mut graph, variables) } else { problem.objective };
        if mass != 1.0 {
            let mass = graph.add_scalar(mass);
            let point = graph.add_binary(Binary::Multiply, mass, variables);
            objective = graph.substitute_variable(objective, point);
        }
        let zero_reference_indices: Vec<u32> =
            (0..).zip(&self.reference).filter(|&(_, &p)| p == 0.0).map(|(k, _)| k).collect();
        if !zero_reference_indices.is_empty() {
            let (entries, zero) =
                (graph.add_gather(variables, zero_reference_indices), graph.add_scalar(0.0));
            constraints.push(Constraint::from_predicate("", graph.add_binary(Binary::Equal, entries, zero)));
        }
        problem.derive(graph, objective, constraints)
    }
}
