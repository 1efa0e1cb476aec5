//! Recognizes t·log Σ c·exp(a/t), the perspective of log-sum-exp. It is convex in the affine a and t > 0, and
//! is the dual form of a worst-case expectation over a Kullback–Leibler ball.

use baresim_model::model::{AffineExpr, UnivariateFunction};

use super::NodeKind;
use super::translation::Translation;

impl Translation<'_> {
    /// The arguments of the only term of `expr` if that is a node of `kind`, with its coefficient and the
    /// constant of `expr`.
    fn match_node(&self, expr: AffineExpr, kind: Option<NodeKind>) -> Option<(&[AffineExpr], f64, f64)> {
        let (index, coefficient) = self.arena.view(expr).as_single_term()?;
        let node = self.get_node(index)?;
        let is_match = match (node.kind, kind) {
            (Some(NodeKind::Univariate(a, _)), Some(NodeKind::Univariate(b, _))) => a == b,
            (a, b) => a == b,
        };
        is_match
            .then(|| (&self.arguments[node.arguments.clone()], coefficient, self.arena.view(expr).constant))
    }

    fn match_univariate(
        &self,
        expr: AffineExpr,
        function: UnivariateFunction,
    ) -> Option<(AffineExpr, f64, f64)> {
        let kind = NodeKind::Univariate(function, function.domain());
        self.match_node(expr, Some(kind)).map(|(arguments, scale, offset)| (arguments[0], scale, offset))
    }

    /// Whether `expr` is a multiple of the reciprocal of an expression.
    pub(super) fn is_reciprocal(&self, expr: AffineExpr) -> bool {
        self.match_univariate(expr, UnivariateFunction::Power(-1.0)).is_some()
    }

    /// The k and d with `expr` = k/`t` + d, for a `t` of one variable.
    fn match_reciprocal(&self, expr: AffineExpr, t: AffineExpr) -> Option<(f64, f64)> {
        let (divisor, scale, offset) = self.match_univariate(expr, UnivariateFunction::Power(-1.0))?;
        let (divisor, t) = (self.arena.view(divisor), self.arena.view(t));
        let ((divisor_index, divisor_scale), (index, t_scale)) =
            (divisor.as_single_term()?, t.as_single_term()?);
        (divisor_index == index && divisor.constant == 0.0 && t.constant == 0.0)
            .then_some((scale * t_scale / divisor_scale, offset))
    }

    /// The affine expression `t`·(`exponent` + `shift`), if `exponent` is an affine expression divided by `t`.
    fn multiply_exponent(&mut self, exponent: AffineExpr, shift: f64, t: AffineExpr) -> Option<AffineExpr> {
        if let Some((constant, offset)) = self.match_reciprocal(exponent, t) {
            return Some(self.arena.create_weighted_sum([(t, offset + shift)], constant));
        }
        let (&[a, b], scale, offset) = self.match_node(exponent, None)? else { return None };
        let (numerator, factor) = [(a, b), (b, a)].into_iter().find_map(|(numerator, reciprocal)| {
            let (factor, 0.0) = self.match_reciprocal(reciprocal, t)? else { return None };
            self.is_affine(numerator).then_some((numerator, factor))
        })?;
        Some(self.arena.create_weighted_sum([(numerator, scale * factor), (t, offset + shift)], 0.0))
    }

    /// Translates `t`·`factor`, for a `t` that cannot be negative, if `factor` is affine in log Σ c·exp(a/`t`).
    pub(super) fn translate_perspective(&mut self, t: AffineExpr, factor: AffineExpr) -> Option<AffineExpr> {
        let (sum, scale, offset) =
            self.match_univariate(factor, UnivariateFunction::Log).filter(|_| self.is_affine(t))?;
        let (terms, constant) = (Vec::from_iter(self.arena.view(sum).terms()), self.arena.view(sum).constant);
        (constant >= 0.0 && terms.iter().all(|term| term.1 > 0.0)).then_some(())?;
        let mut arguments = Vec::new();
        for (index, coefficient) in terms {
            let (exponent, ..) =
                self.match_univariate(AffineExpr::from_variable(index), UnivariateFunction::Exp)?;
            arguments.push(self.multiply_exponent(exponent, coefficient.ln(), t)?);
        }
        if constant > 0.0 {
            arguments.push(self.arena.create_weighted_sum([(t, constant.ln())], 0.0));
        }
        arguments.push(t);
        let perspective = self.push_convex_if(NodeKind::PerspectiveLogSumExp, true, &arguments);
        Some(self.arena.create_weighted_sum([(perspective, scale), (t, offset)], 0.0))
    }
}
