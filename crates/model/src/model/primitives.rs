//! Lowers each primitive operation of the expression graph to the model's atoms.

use super::atom::Quantile;
use super::{AffineExpr, Atom, Model, UnivariateFunction};
use crate::expr::{Binary, Reduction, SpecialFunction, Unary};

impl Model {
    pub(super) fn lower_unary(&mut self, function: Unary, a: AffineExpr) -> AffineExpr {
        let univariate = match function {
            Unary::Abs => return self.build_absolute_value(a),
            Unary::Floor => return self.push_atom(Atom::Floor(a)),
            Unary::Exp => UnivariateFunction::Exp,
            Unary::Log => UnivariateFunction::Log,
            Unary::Sin => UnivariateFunction::Sin,
            Unary::Cos => UnivariateFunction::Cos,
            Unary::Tanh => UnivariateFunction::Tanh,
            Unary::XLogX => UnivariateFunction::XLogX,
            Unary::Power(exponent) => UnivariateFunction::Power(exponent),
            Unary::Special(function) => return self.lower_special_function(function, a),
        };
        self.build_univariate(univariate, a)
    }

    /// Lowers `function` to `exp` or `log` where that is possible, since more rules apply to those.
    fn lower_special_function(&mut self, function: SpecialFunction, a: AffineExpr) -> AffineExpr {
        let (univariate, argument_offset, scale, offset) = match function {
            SpecialFunction::StabilizingShift => return self.arena.create_constant(0.0),
            SpecialFunction::Log2 => (UnivariateFunction::Log, 0.0, std::f64::consts::LOG2_E, 0.0),
            SpecialFunction::Log10 => (UnivariateFunction::Log, 0.0, std::f64::consts::LOG10_E, 0.0),
            SpecialFunction::Log1p => (UnivariateFunction::Log, 1.0, 1.0, 0.0),
            SpecialFunction::Expm1 => (UnivariateFunction::Exp, 0.0, 1.0, -1.0),
            _ => (UnivariateFunction::Special(function), 0.0, 1.0, 0.0),
        };
        let argument = self.arena.scale_and_shift(a, 1.0, argument_offset);
        let value = self.build_univariate(univariate, argument);
        self.arena.scale_and_shift(value, scale, offset)
    }

    pub(super) fn lower_binary(&mut self, function: Binary, a: AffineExpr, b: AffineExpr) -> AffineExpr {
        match function {
            Binary::Add => self.arena.create_weighted_sum([(a, 1.0), (b, 1.0)], 0.0),
            Binary::Subtract => self.arena.create_difference(a, b),
            Binary::Multiply => self.build_product(a, b),
            Binary::Divide => self.build_quotient(a, b),
            Binary::Power => match self.arena.as_constant(b) {
                Some(exponent) => self.build_univariate(UnivariateFunction::Power(exponent), a),
                None => {
                    let log = self.build_univariate(UnivariateFunction::Log, a);
                    let exponent = self.build_product(b, log);
                    self.build_univariate(UnivariateFunction::Exp, exponent)
                }
            },
            Binary::Maximum => self.build_maximum([a, b]),
            Binary::Minimum => self.build_minimum([a, b]),
            Binary::DivergenceTerm(generator) => self.build_divergence_term(generator, a, b),
            Binary::Less | Binary::LessEqual => {
                let residual = self.arena.create_difference(a, b);
                self.push_atom(Atom::Indicator { residual, is_strict: function == Binary::Less })
            }
            Binary::Equal | Binary::NotEqual => {
                let difference = self.arena.create_difference(a, b);
                let distance = self.build_absolute_value(difference);
                let is_strict = function == Binary::NotEqual;
                let residual = if is_strict { self.build_negation(distance) } else { distance };
                self.push_atom(Atom::Indicator { residual, is_strict })
            }
        }
    }

    pub(super) fn lower_reduction(&mut self, reduction: Reduction, operands: &[AffineExpr]) -> AffineExpr {
        match (reduction, operands) {
            (Reduction::Sum, _) => {
                self.arena.create_weighted_sum(operands.iter().map(|&operand| (operand, 1.0)), 0.0)
            }
            (Reduction::Maximum, _) => self.build_maximum(operands.iter().copied()),
            (Reduction::Minimum, _) => self.build_minimum(operands.iter().copied()),
            (Reduction::Product, []) => self.arena.create_constant(1.0),
            (Reduction::Product, &[single_operand]) => single_operand,
            (Reduction::Product, _) => {
                let (left, right) = operands.split_at(operands.len() / 2);
                let (left, right) =
                    (self.lower_reduction(reduction, left), self.lower_reduction(reduction, right));
                self.build_product(left, right)
            }
        }
    }

    /// The prefix sums of weight·expr over `operands`.
    pub(super) fn build_prefix_sums(
        &mut self,
        operands: impl Iterator<Item = (AffineExpr, f64)>,
    ) -> Vec<AffineExpr> {
        let mut prefix_sum = self.arena.create_constant(0.0);
        let accumulate = |operand| {
            prefix_sum = self.share_if_long(prefix_sum);
            prefix_sum = self.arena.create_weighted_sum([(prefix_sum, 1.0), operand], 0.0);
            prefix_sum
        };
        operands.map(accumulate).collect()
    }

    /// A `Quantile` of `values` and `weights`. Constant `values` are sorted, and the weights of ties are
    /// summed.
    pub(super) fn build_quantile(
        &mut self,
        values: Vec<AffineExpr>,
        weights: Vec<AffineExpr>,
        level: f64,
    ) -> Quantile {
        let constants: Option<Vec<f64>> = values.iter().map(|&value| self.arena.as_constant(value)).collect();
        let Some(constants) = constants else { return Quantile { values, weights, level } };
        let mut pairs: Vec<(f64, AffineExpr)> = constants.into_iter().zip(weights).collect();
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let merge_ties = |ties: &[(f64, AffineExpr)]| {
            (
                self.arena.create_constant(ties[0].0),
                self.arena.create_weighted_sum(ties.iter().map(|tie| (tie.1, 1.0)), 0.0),
            )
        };
        let (values, weights) = pairs.chunk_by(|a, b| a.0 == b.0).map(merge_ties).unzip();
        Quantile { values, weights, level }
    }

    /// Conditional value at risk: the minimum over t of t + Σ w max(x − t, 0)/(1 − level) (Rockafellar and
    /// Uryasev, 2000). For constant values, t ranges over the values themselves; otherwise t is the decision
    /// variable `threshold`, or the quantile if that is `None`.
    pub(super) fn lower_cvar(&mut self, quantile: Quantile, threshold: Option<AffineExpr>) -> AffineExpr {
        let Quantile { values, weights, level } = quantile.clone();
        let total_weight = self.build_weight_sum(&weights);
        let tail_weight = self.arena.scale_and_shift(total_weight, 1.0 - level, 0.0);
        let inverse_tail_weight = self.build_univariate(UnivariateFunction::Power(-1.0), tail_weight);
        let build_objective = |model: &mut Self, threshold: AffineExpr, tail_excess: AffineExpr| {
            let mean_excess = model.build_product(tail_excess, inverse_tail_weight);
            model.arena.create_weighted_sum([(threshold, 1.0), (mean_excess, 1.0)], 0.0)
        };
        if let Some(support_points) =
            values.iter().map(|&value| self.arena.as_constant(value)).collect::<Option<Vec<_>>>()
        {
            // In descending order of value, each spacing times the weight above it is added to the tail
            // excess.
            let tail_weights = self.build_prefix_sums(weights.iter().rev().map(|&weight| (weight, 1.0)));
            let spacings = support_points.windows(2).rev().map(|pair| pair[1] - pair[0]);
            let mut tail_excess = vec![self.arena.create_constant(0.0)];
            tail_excess.extend(self.build_prefix_sums(tail_weights.into_iter().zip(spacings)));
            let candidates: Vec<AffineExpr> = values
                .iter()
                .zip(tail_excess.into_iter().rev())
                .map(|(&t, tail_excess)| build_objective(self, t, tail_excess))
                .collect();
            return self.build_minimum(candidates);
        }
        let threshold = threshold.unwrap_or_else(|| self.push_atom(Atom::Quantile(Box::new(quantile))));
        let zero = self.arena.create_constant(0.0);
        let weighted_excess = |(&value, &weight): (&AffineExpr, &AffineExpr)| {
            let excess = self.arena.create_difference(value, threshold);
            let positive_part = self.build_maximum([excess, zero]);
            self.build_product(weight, positive_part)
        };
        let operands: Vec<AffineExpr> = values.iter().zip(&weights).map(weighted_excess).collect();
        let tail_excess = self.lower_reduction(Reduction::Sum, &operands);
        build_objective(self, threshold, tail_excess)
    }

    /// The sum of `weights`, folded to a constant if the simplex constraint determines it.
    pub(super) fn build_weight_sum(&mut self, weights: &[AffineExpr]) -> AffineExpr {
        let total = self.lower_reduction(Reduction::Sum, weights);
        let view = self.view(total);
        let covers_all_variables = self.is_simplex
            && view.len() == self.original_variable_count
            && view.has_only_indices_below(self.original_variable_count);
        if covers_all_variables && view.terms().all(|(_, coefficient)| coefficient == 1.0) {
            return self.arena.create_constant(1.0 + view.constant);
        }
        total
    }

    /// The dual form of the bounded Lipschitz (Dudley) norm, for given `flows` between adjacent support
    /// points: the maximum of the unmatched mass and the transport cost.
    pub(super) fn lower_bounded_lipschitz(
        &mut self,
        mass_differences: &[AffineExpr],
        flows: &[AffineExpr],
        spacings: &[f64],
    ) -> AffineExpr {
        let unmatched_masses = |(k, &mass): (usize, &AffineExpr)| {
            let (inflow, outflow) =
                (k.checked_sub(1).map(|k| (flows[k], 1.0)), flows.get(k).map(|&flow| (flow, -1.0)));
            let imbalance = self
                .arena
                .create_weighted_sum([Some((mass, 1.0)), inflow, outflow].into_iter().flatten(), 0.0);
            self.build_absolute_value(imbalance)
        };
        let unmatched_masses: Vec<AffineExpr> =
            mass_differences.iter().enumerate().map(unmatched_masses).collect();
        let transport_terms: Vec<(AffineExpr, f64)> = flows
            .iter()
            .zip(spacings)
            .map(|(&flow, &spacing)| (self.build_absolute_value(flow), spacing))
            .collect();
        let branches = [
            self.lower_reduction(Reduction::Sum, &unmatched_masses),
            self.arena.create_weighted_sum(transport_terms, 0.0),
        ];
        self.build_maximum(branches)
    }
}
