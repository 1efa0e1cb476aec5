//! Adds atoms to a model, with constant folding and algebraic simplification.

use baresim_core::Generator;

use super::{AffineArena, AffineExpr, Atom, Model, UnivariateFunction};
use crate::expr::SpecialFunction;

/// An expression with more terms than this is replaced by an [`Atom::Auxiliary`] before it is used
/// repeatedly.
const MAX_INLINE_TERM_COUNT: usize = 32;

impl Model {
    /// A model with the variable bounds `lower` and `upper`, no rows and an objective of 0.
    pub(super) fn from_bounds(
        original_variable_count: usize,
        is_simplex: bool,
        lower: Vec<f64>,
        upper: Vec<f64>,
    ) -> Self {
        let mut arena = AffineArena::default();
        Self {
            objective: arena.create_constant(0.0),
            original_variable_count,
            is_simplex,
            lower,
            upper,
            arena,
            atoms: Vec::new(),
            objective_transforms: Vec::new(),
            rows: Vec::new(),
            bounds: Vec::new(),
            presolve_infeasibility: 0.0,
            has_objective: true,
            omitted_constraints: Vec::new(),
            is_restriction: false,
        }
    }

    pub(super) fn push_atom(&mut self, atom: Atom) -> AffineExpr {
        let mut is_constant = true;
        atom.for_each_argument(|expr| is_constant &= self.view(expr).is_empty());
        if is_constant {
            let value = atom.evaluate(&self.arena, &[]);
            return self.arena.create_constant(value);
        }
        self.atoms.push(atom);
        AffineExpr::from_variable(self.variable_count() + self.atoms.len() - 1)
    }

    /// The (atom, coefficient, constant) of `expr`, if its only term is an atom.
    pub(super) fn as_single_atom(&self, expr: AffineExpr) -> Option<(&Atom, f64, f64)> {
        let (variable_index, coefficient) = self.view(expr).as_single_term()?;
        Some((self.get_atom(variable_index)?, coefficient, self.view(expr).constant))
    }

    /// An equivalent of `expr` that is cheap to copy: an auxiliary variable if `expr` has more than
    /// `MAX_INLINE_TERM_COUNT` terms.
    pub(super) fn share_if_long(&mut self, expr: AffineExpr) -> AffineExpr {
        if self.view(expr).len() > MAX_INLINE_TERM_COUNT {
            self.push_atom(Atom::Auxiliary(expr))
        } else {
            expr
        }
    }

    /// `a` − `b`, or 0 if that is a constant within the rounding error of their own constants.
    pub(super) fn build_residual(&mut self, a: AffineExpr, b: AffineExpr) -> AffineExpr {
        let (residual, tolerance) =
            (self.arena.create_difference(a, b), 16.0 * f64::EPSILON * self.view(a).constant.abs());
        match self.arena.as_constant(residual) {
            Some(value) if value.abs() < tolerance => self.arena.create_constant(0.0),
            _ => residual,
        }
    }

    pub(super) fn build_negation(&mut self, expr: AffineExpr) -> AffineExpr {
        self.arena.scale_and_shift(expr, -1.0, 0.0)
    }

    pub(super) fn build_univariate(
        &mut self,
        function: UnivariateFunction,
        argument: AffineExpr,
    ) -> AffineExpr {
        match (function, self.as_single_atom(argument)) {
            (UnivariateFunction::Power(0.0), _) => self.arena.create_constant(1.0),
            (UnivariateFunction::Power(1.0), _) => argument,
            (
                UnivariateFunction::SQUARE,
                Some((&Atom::Univariate(UnivariateFunction::Power(0.5), inner), scale, 0.0)),
            ) if self.is_nonnegative(inner) => self.arena.scale_and_shift(inner, scale * scale, 0.0),
            // The composition is concave, although the distribution function is not.
            (
                UnivariateFunction::Log,
                Some((
                    &Atom::Univariate(UnivariateFunction::Special(SpecialFunction::NormalCdf), inner),
                    1.0,
                    0.0,
                )),
            ) => self.build_univariate(UnivariateFunction::Special(SpecialFunction::LogNormalCdf), inner),
            _ => self.push_atom(Atom::Univariate(function, argument)),
        }
    }

    pub(super) fn build_product(&mut self, a: AffineExpr, b: AffineExpr) -> AffineExpr {
        for (a, b) in [(a, b), (b, a)] {
            if let Some(factor) = self.arena.as_constant(a) {
                return self.arena.scale_and_shift(b, factor, 0.0);
            }
            // Recognizes x·(`scale`·log(`ratio`·x) + `constant`), the usual form of an entropy term.
            if let Some((&Atom::Univariate(UnivariateFunction::Log, inner), scale, constant)) =
                self.as_single_atom(b)
                && let Some((ratio, 0.0)) = self.arena.find_affine_relation(inner, a)
            {
                let entropy = self.build_univariate(UnivariateFunction::XLogX, inner);
                return self.arena.create_weighted_sum([(entropy, scale / ratio), (a, constant)], 0.0);
            }
        }
        match self.arena.find_affine_relation(b, a) {
            Some((ratio, offset)) => {
                let square = self.build_univariate(UnivariateFunction::SQUARE, a);
                self.arena.create_weighted_sum([(square, ratio), (a, offset)], 0.0)
            }
            None => self.push_atom(Atom::Product(a, b)),
        }
    }

    pub(super) fn build_quotient(&mut self, a: AffineExpr, b: AffineExpr) -> AffineExpr {
        let inverse = self.build_univariate(UnivariateFunction::Power(-1.0), b);
        self.build_product(a, inverse)
    }

    pub(super) fn build_divergence_term(
        &mut self,
        generator: Generator,
        a: AffineExpr,
        b: AffineExpr,
    ) -> AffineExpr {
        // The term is infinite for a negative `b`, so the swap must not admit one.
        let reverse_generator = crate::expr::find_adjoint_generator(generator)
            .filter(|adjoint| adjoint.domain().0 >= 0.0 || self.is_nonnegative(b));
        match (self.arena.as_constant(a), self.arena.as_constant(b), reverse_generator) {
            (_, Some(reference), _) => {
                self.build_univariate(UnivariateFunction::DivergenceTerm(generator, reference), a)
            }
            (Some(reference @ 0.0..), _, Some(reverse_generator)) => {
                self.build_univariate(UnivariateFunction::DivergenceTerm(reverse_generator, reference), b)
            }
            _ => self.push_atom(Atom::Perspective(generator, a, b)),
        }
    }

    pub(super) fn build_maximum(&mut self, branches: impl IntoIterator<Item = AffineExpr>) -> AffineExpr {
        let (mut remaining_branches, mut max_constant) = (Vec::new(), f64::NEG_INFINITY);
        for branch in branches {
            match self.arena.as_constant(branch) {
                Some(value) => max_constant = max_constant.max(value),
                None => remaining_branches.push(branch),
            }
        }
        if max_constant == f64::INFINITY {
            remaining_branches.clear();
        }
        if max_constant > f64::NEG_INFINITY || remaining_branches.is_empty() {
            remaining_branches.push(self.arena.create_constant(max_constant));
        }
        if let [single_branch] = remaining_branches[..] {
            single_branch
        } else {
            self.push_atom(Atom::Max(remaining_branches.into()))
        }
    }

    pub(super) fn build_minimum(&mut self, branches: impl IntoIterator<Item = AffineExpr>) -> AffineExpr {
        let negated_branches: Vec<AffineExpr> =
            branches.into_iter().map(|branch| self.build_negation(branch)).collect();
        let maximum = self.build_maximum(negated_branches);
        self.build_negation(maximum)
    }

    pub(super) fn build_absolute_value(&mut self, expr: AffineExpr) -> AffineExpr {
        if self.is_nonnegative(expr) {
            return expr;
        }
        let negated = self.build_negation(expr);
        self.build_maximum([expr, negated])
    }

    pub(super) fn build_select(&mut self, [condition, a, b]: [AffineExpr; 3]) -> AffineExpr {
        match [condition, a, b].map(|expr| self.arena.as_constant(expr)) {
            [Some(condition), ..] => [b, a][usize::from(condition != 0.0)],
            [_, Some(a), Some(b)] if (a - b).is_finite() => self.arena.scale_and_shift(condition, a - b, b),
            _ => self.push_atom(Atom::Select([condition, a, b])),
        }
    }

    /// Whether `expr` is provably nonnegative from the signs of its terms.
    pub fn is_nonnegative(&self, expr: AffineExpr) -> bool {
        let is_nonnegative_variable = |variable_index| match self.get_atom(variable_index) {
            None => self.lower[variable_index] >= 0.0,
            Some(Atom::Univariate(UnivariateFunction::Power(exponent), _)) => exponent.abs() % 2.0 != 1.0,
            Some(atom) => {
                matches!(
                    atom,
                    Atom::Univariate(UnivariateFunction::Exp | UnivariateFunction::DivergenceTerm(..), _)
                        | Atom::Perspective(..)
                )
            }
        };
        let view = self.view(expr);
        view.constant >= 0.0
            && view.terms().all(|(variable_index, coefficient)| {
                coefficient > 0.0 && is_nonnegative_variable(variable_index)
            })
    }
}
