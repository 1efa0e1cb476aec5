//! The first derivatives of a model at a point, as linear expressions in the variables of one QP subproblem.
//!
//! Those variables are the steps in the decision variables; one epigraph variable for each maximum whose
//! active branch can change within the trust region, constrained to be at least each branch; and one
//! auxiliary variable for each long gradient that would otherwise be duplicated many times.

use baresim_core::linalg::compute_infinity_norm;
use baresim_model::model::{AffineArena, AffineExpr, Atom, Model};

/// Up to this many decision variables, long gradients are duplicated instead of replaced by auxiliary
/// variables.
const MAX_DENSE_DIMENSION: usize = 128;

/// A gradient gets an auxiliary variable if its term count and its atom's use count both exceed this.
const AUXILIARY_VARIABLE_THRESHOLD: usize = 32;

/// A hard constraint of the subproblem: `gradient`·step + `value` ≤ 0, or = 0 if `is_equality`.
pub(super) struct LinkingConstraint {
    pub(super) gradient: AffineExpr,
    pub(super) value: f64,
    pub(super) is_equality: bool,
    /// For an epigraph constraint: the variable index of the maximum, and the branch.
    pub(super) branch: Option<(usize, AffineExpr)>,
}

/// The gradients of a model's atoms. The constant terms of these expressions are unused.
pub(super) struct Linearization<'a> {
    pub(super) model: &'a Model,
    pub(super) values: &'a [f64],
    pub(super) arena: AffineArena,
    /// Indexed by model variable, atoms included.
    gradients: Vec<AffineExpr>,
    /// The maximum change of each variable within the trust region.
    pub(super) step_scales: Vec<f64>,
    pub(super) linking_constraints: Vec<LinkingConstraint>,
}

impl<'a> Linearization<'a> {
    /// `use_counts` holds the number of references to each variable or atom.
    pub(super) fn new(
        model: &'a Model,
        values: &'a [f64],
        use_counts: &[usize],
        step_scales: Vec<f64>,
    ) -> Self {
        let mut arena = AffineArena::default();
        let zero = arena.create_constant(0.0);
        let gradients = step_scales
            .iter()
            .enumerate()
            .map(|(k, &step_scale)| if step_scale > 0.0 { AffineExpr::from_variable(k) } else { zero })
            .collect();
        let mut linearization =
            Self { model, values, arena, gradients, step_scales, linking_constraints: Vec::new() };
        for (index, atom) in (model.variable_count()..).zip(&model.atoms) {
            let mut gradient = match atom {
                _ if use_counts[index] == 0 => zero,
                Atom::Max(branches) => linearization.reformulate_as_epigraph(index, branches),
                _ => {
                    let chain_rule_terms = atom
                        .compute_partials(&model.arena, values)
                        .map(|(expression, partial)| (linearization.compute_gradient(expression), partial));
                    let chain_rule_terms: Vec<(AffineExpr, f64)> = chain_rule_terms.collect();
                    linearization.arena.create_weighted_sum(chain_rule_terms, 0.0)
                }
            };
            let is_repeated =
                use_counts[index] > AUXILIARY_VARIABLE_THRESHOLD || matches!(atom, Atom::Auxiliary(_));
            if is_repeated
                && model.variable_count() > MAX_DENSE_DIMENSION
                && linearization.arena.view(gradient).len() > AUXILIARY_VARIABLE_THRESHOLD
            {
                gradient = linearization.define_auxiliary_variable(gradient);
            }
            linearization.gradients.push(gradient);
        }
        linearization
    }

    /// Returns the gradient of `expression`, which belongs to the model.
    pub(super) fn compute_gradient(&mut self, expression: AffineExpr) -> AffineExpr {
        self.arena.substitute_variables(self.model.view(expression), |index, _| self.gradients[index])
    }

    /// Returns the maximum change of `gradient`·step within the trust region.
    pub(super) fn compute_max_change(&self, gradient: AffineExpr) -> f64 {
        self.scale_coefficients(gradient).map(f64::abs).sum()
    }

    /// Returns the maximum change of `gradient`·step that a single variable can cause.
    pub(super) fn compute_scale(&self, gradient: AffineExpr) -> f64 {
        compute_infinity_norm(self.scale_coefficients(gradient))
    }

    fn scale_coefficients(&self, gradient: AffineExpr) -> impl Iterator<Item = f64> {
        self.arena
            .view(gradient)
            .terms()
            .map(|(variable, coefficient)| coefficient * self.step_scales[variable])
    }

    /// Adds a variable, and a linking constraint that sets it equal to `gradient`·step.
    pub(super) fn define_auxiliary_variable(&mut self, gradient: AffineExpr) -> AffineExpr {
        let variable = self.add_variable(self.compute_max_change(gradient));
        let gradient = self.arena.create_difference(gradient, variable);
        self.linking_constraints.push(LinkingConstraint {
            gradient,
            value: 0.0,
            is_equality: true,
            branch: None,
        });
        variable
    }

    fn add_variable(&mut self, step_scale: f64) -> AffineExpr {
        self.step_scales.push(step_scale.max(f64::MIN_POSITIVE));
        AffineExpr::from_variable(self.step_scales.len() - 1)
    }

    fn reformulate_as_epigraph(&mut self, index: usize, branches: &[AffineExpr]) -> AffineExpr {
        let linearize_branch = |&branch: &AffineExpr| {
            let gradient = self.compute_gradient(branch);
            (
                branch,
                gradient,
                self.model.view(branch).evaluate(self.values) - self.values[index],
                self.compute_max_change(gradient),
            )
        };
        let mut candidates: Vec<(AffineExpr, AffineExpr, f64, f64)> =
            branches.iter().map(linearize_branch).collect();
        let lower_bound = candidates
            .iter()
            .map(|&(_, _, offset, max_change)| offset - max_change)
            .fold(f64::NEG_INFINITY, f64::max);
        candidates.retain(|&(_, _, offset, max_change)| offset + max_change >= lower_bound);
        if let [(_, gradient, ..)] = candidates[..] {
            return gradient;
        }
        let variable =
            self.add_variable(compute_infinity_norm(candidates.iter().map(|candidate| candidate.3)));
        for (branch, gradient, value, _) in candidates {
            let gradient = self.arena.create_difference(gradient, variable);
            self.linking_constraints.push(LinkingConstraint {
                gradient,
                value,
                is_equality: false,
                branch: Some((index, branch)),
            });
        }
        variable
    }
}
