//! Translates a model to a [`ConvexProgram`], by the composition rules of disciplined convex programming
//! (Grant, Boyd and Ye, 2006).

use baresim_model::model::{AffineArena, AffineExpr, Atom, Interval, Model, UnivariateFunction};

use super::quadratic::{Product, factorize_quadratic};
use super::{ConvexProgram, Node, NodeKind};

/// The weights, relative to a quadratic form, of the squared equality rows that may make it semidefinite.
const AUGMENTATION_WEIGHTS: [f64; 2] = [2.0, 1e3];

/// What is known of a function of the decision variables.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Affine,
    Convex,
    Concave,
    Unknown,
}

impl Shape {
    fn from_sign(sign: f64) -> Self {
        if sign > 0.0 { Self::Convex } else { Self::Concave }
    }

    fn scale_by(self, factor: f64) -> Self {
        match self {
            Self::Convex => Self::from_sign(factor),
            Self::Concave => Self::from_sign(-factor),
            _ => self,
        }
    }

    fn add_term(self, other: Self) -> Self {
        match (self, other) {
            (Self::Affine, shape) | (shape, Self::Affine) => shape,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }

    fn is_convex(self) -> bool {
        matches!(self, Self::Affine | Self::Convex)
    }
}

/// A node under construction. A product has no `kind`: it must become part of another node or of a quadratic
/// form.
pub(super) struct PendingNode {
    pub(super) kind: Option<NodeKind>,
    shape: Shape,
    pub(super) arguments: std::ops::Range<usize>,
    atom_index: Option<usize>,
}

pub(super) struct Translation<'a> {
    model: &'a Model,
    pub(super) arena: AffineArena,
    nodes: Vec<PendingNode>,
    pub(super) arguments: Vec<AffineExpr>,
    /// The translation of each variable of the model.
    substitutes: Vec<AffineExpr>,
    domain_rows: Vec<(AffineExpr, bool)>,
}

impl<'a> ConvexProgram<'a> {
    /// Returns `None` if the rules do not prove `model` convex.
    pub(crate) fn from_model(model: &'a Model) -> Option<Self> {
        let variable_count = model.variable_count();
        let is_used = model.compute_used_mask(|_| true);
        let used_atoms = || (variable_count..).zip(&model.atoms).filter(|&(index, _)| is_used[index]);
        let is_continuous = |atom: &Atom| {
            !matches!(atom, Atom::Floor(_) | Atom::Indicator { .. } | Atom::Select(_) | Atom::Quantile(_))
        };
        used_atoms().all(|(_, atom)| is_continuous(atom)).then_some(())?;
        let mut translation = Translation {
            model,
            arena: AffineArena::default(),
            nodes: Vec::new(),
            arguments: Vec::new(),
            substitutes: (0..is_used.len()).map(AffineExpr::from_variable).collect(),
            domain_rows: Vec::new(),
        };
        let compute_range = model.analyze_ranges();
        for (index, atom) in used_atoms() {
            translation.substitutes[index] = translation.translate_atom(index, atom, &compute_range)?;
        }
        let mut rows = Vec::new();
        for row in &model.rows {
            let expr = translation.translate_expression(row.expr);
            let shape = translation.compute_shape(expr);
            (shape == Shape::Affine || shape == Shape::Convex && !row.is_equality).then_some(())?;
            rows.push((expr, row.is_equality));
        }
        let objective = translation.translate_objective(&rows)?;
        rows.append(&mut translation.domain_rows);
        translation.finish(objective, rows)
    }
}

impl<'a> Translation<'a> {
    pub(super) fn get_node(&self, index: usize) -> Option<&PendingNode> {
        index.checked_sub(self.model.variable_count()).map(|position| &self.nodes[position])
    }

    fn compute_shape(&self, expr: AffineExpr) -> Shape {
        self.arena.view(expr).terms().fold(Shape::Affine, |shape, (index, coefficient)| {
            shape
                .add_term(self.get_node(index).map_or(Shape::Affine, |node| node.shape.scale_by(coefficient)))
        })
    }

    fn push_node(&mut self, kind: Option<NodeKind>, shape: Shape, arguments: &[AffineExpr]) -> AffineExpr {
        let start = self.arguments.len();
        self.arguments.extend(arguments);
        self.nodes.push(PendingNode {
            kind,
            shape,
            arguments: start..self.arguments.len(),
            atom_index: None,
        });
        AffineExpr::from_variable(self.model.variable_count() + self.nodes.len() - 1)
    }

    pub(super) fn is_affine(&self, expr: AffineExpr) -> bool {
        self.compute_shape(expr) == Shape::Affine
    }

    pub(super) fn push_convex_if(
        &mut self,
        kind: NodeKind,
        is_convex: bool,
        arguments: &[AffineExpr],
    ) -> AffineExpr {
        self.push_node(Some(kind), if is_convex { Shape::Convex } else { Shape::Unknown }, arguments)
    }

    fn substitute(&mut self, expr: AffineExpr) -> AffineExpr {
        self.arena.substitute_variables(self.model.view(expr), |index, _| self.substitutes[index])
    }

    fn translate_expression(&mut self, expr: AffineExpr) -> AffineExpr {
        let expr = self.substitute(expr);
        if self.compute_shape(expr) != Shape::Unknown {
            return expr;
        }
        [1.0, -1.0].into_iter().find_map(|sign| self.convert_to_squares(expr, sign, &[])).unwrap_or(expr)
    }

    /// A quadratic objective need only be convex on the null space of the equality rows.
    fn translate_objective(&mut self, rows: &[(AffineExpr, bool)]) -> Option<AffineExpr> {
        let expr = self.substitute(self.model.objective);
        if self.compute_shape(expr).is_convex() {
            return Some(expr);
        }
        let converted = self.convert_to_squares(expr, 1.0, &[]).or_else(|| {
            let equalities: Vec<AffineExpr> = rows.iter().filter(|row| row.1).map(|row| row.0).collect();
            let weights = if equalities.is_empty() { &[][..] } else { &AUGMENTATION_WEIGHTS };
            weights.iter().find_map(|&weight| {
                let weighted_rows: Vec<_> = equalities.iter().map(|&row| (row, weight)).collect();
                self.convert_to_squares(expr, 1.0, &weighted_rows)
            })
        });
        converted.filter(|&expr| self.compute_shape(expr).is_convex())
    }

    /// Rewrites the products of affine factors in `expr` as `sign` times a sum of squares.
    fn convert_to_squares(
        &mut self,
        expr: AffineExpr,
        sign: f64,
        equalities: &[(AffineExpr, f64)],
    ) -> Option<AffineExpr> {
        let view = self.arena.view(expr);
        let (mut products, mut linear_terms, mut operands) = (Vec::new(), Vec::new(), Vec::new());
        for (index, coefficient) in view.terms() {
            let Some(node) = self.get_node(index).filter(|node| node.shape != Shape::Affine) else {
                linear_terms.push((index, sign * coefficient));
                continue;
            };
            let factors = &self.arguments[node.arguments.clone()];
            if matches!(node.kind, None | Some(NodeKind::Univariate(UnivariateFunction::SQUARE, _)))
                && factors.iter().all(|&factor| self.compute_shape(factor) == Shape::Affine)
            {
                products.push(Product {
                    factors: [factors[0], factors[factors.len() - 1]],
                    weight: sign * coefficient,
                });
            } else {
                node.shape.scale_by(sign * coefficient).is_convex().then_some(())?;
                operands.push((AffineExpr::from_variable(index), coefficient));
            }
        }
        let constant = sign * view.constant;
        let (roots, remainder) =
            factorize_quadratic(&mut self.arena, products, &linear_terms, constant, equalities)?;
        let square = NodeKind::Univariate(UnivariateFunction::SQUARE, Interval::REALS);
        operands.extend(roots.into_iter().map(|root| (self.push_convex_if(square, true, &[root]), sign)));
        Some(self.arena.create_weighted_sum(operands.into_iter().chain([(remainder, sign)]), 0.0))
    }

    /// The (argument, coefficient) of each term of `expr`, if all are positive multiples of `function` of an
    /// argument, each is convex, and the constant is nonnegative.
    fn match_positive_sum(
        &self,
        expr: AffineExpr,
        function: UnivariateFunction,
    ) -> Option<Vec<(AffineExpr, f64)>> {
        let view = self.arena.view(expr);
        let match_term = |(index, coefficient): (usize, f64)| {
            let node =
                self.get_node(index).filter(|node| node.shape == Shape::Convex && coefficient > 0.0)?;
            matches!(node.kind, Some(NodeKind::Univariate(inner, _)) if inner == function)
                .then(|| (self.arguments[node.arguments.start], coefficient))
        };
        (view.constant >= 0.0).then(|| view.terms().map(match_term).collect())?
    }

    /// Builds `kind` over the terms of a positive sum. `map_term` gives the scale and shift that absorb a
    /// coefficient, and `unit_argument` is the argument at which the summed function is 1.
    fn push_reduction(
        &mut self,
        kind: NodeKind,
        (mut terms, constant): (Vec<(AffineExpr, f64)>, f64),
        unit_argument: f64,
        map_term: impl Fn(f64) -> (f64, f64),
    ) -> AffineExpr {
        if constant > 0.0 || terms.is_empty() {
            terms.push((self.arena.create_constant(unit_argument), constant));
        }
        let absorb_coefficient = |(argument, coefficient)| {
            let (scale, shift) = map_term(coefficient);
            self.arena.create_weighted_sum([(argument, scale)], shift)
        };
        let arguments: Vec<AffineExpr> = terms.into_iter().map(absorb_coefficient).collect();
        self.push_convex_if(kind, true, &arguments)
    }

    fn translate_composite(
        &mut self,
        function: UnivariateFunction,
        argument: AffineExpr,
    ) -> Option<AffineExpr> {
        let match_sum = |translation: &Self, expr, inner_function| {
            Some((
                translation.match_positive_sum(expr, inner_function)?,
                translation.arena.view(expr).constant,
            ))
        };
        match function {
            UnivariateFunction::Log => {
                let sum = match_sum(self, argument, UnivariateFunction::Exp)?;
                Some(
                    self.push_reduction(NodeKind::LogSumExp, sum, 0.0, |coefficient| (1.0, coefficient.ln())),
                )
            }
            UnivariateFunction::Power(0.5) if self.compute_shape(argument) == Shape::Convex => {
                let sum = match_sum(self, argument, UnivariateFunction::SQUARE).or_else(|| {
                    let completed_square = self.convert_to_squares(argument, 1.0, &[])?;
                    match_sum(self, completed_square, UnivariateFunction::SQUARE)
                })?;
                Some(self.push_reduction(NodeKind::Norm, sum, 1.0, |coefficient| (coefficient.sqrt(), 0.0)))
            }
            _ => None,
        }
    }

    fn translate_univariate(
        &mut self,
        function: UnivariateFunction,
        argument: AffineExpr,
        range: Interval,
    ) -> Option<AffineExpr> {
        if let Some(composite) = self.translate_composite(function, argument) {
            return Some(composite);
        }
        let (domain, argument_shape) = (function.domain(), self.compute_shape(argument));
        let curvature = function.classify_curvature(range)?;
        // If the argument may leave the domain, the set on which it stays inside must also be convex.
        let is_valid_composition = |monotonicity: f64| {
            argument_shape.scale_by(curvature * monotonicity) == Shape::Convex
                && (range.intersect(domain) == range || curvature * monotonicity < 0.0)
        };
        let is_valid = argument_shape == Shape::Affine
            || function.classify_monotonicity(range).is_some_and(is_valid_composition);
        if is_valid && self.arena.view(argument).len() > 1 {
            for (is_reachable, sign, limit) in
                [(range.low < domain.low, -1.0, domain.low), (range.high > domain.high, 1.0, domain.high)]
            {
                if is_reachable && argument_shape.scale_by(sign).is_convex() {
                    let row = self.arena.create_weighted_sum([(argument, sign)], -sign * limit);
                    self.domain_rows.push((row, false));
                }
            }
        }
        if let UnivariateFunction::DivergenceTerm(generator, 0.0) = function {
            // With a reference of 0 the term is a multiple of the absolute value on its domain.
            let slope = if domain.width() > 0.0 { generator.recession_slope() } else { 0.0 };
            let absolute_value = if domain.low == 0.0 {
                argument
            } else {
                self.push_convex_if(NodeKind::Norm, true, &[argument])
            };
            return is_valid.then(|| self.arena.create_weighted_sum([(absolute_value, slope)], 0.0));
        }
        let shape = if is_valid { Shape::from_sign(curvature) } else { Shape::Unknown };
        Some(self.push_node(
            Some(NodeKind::Univariate(function, range.intersect(domain))),
            shape,
            &[argument],
        ))
    }

    /// Recognizes the product of a multiple of a² and a multiple of 1/b, for affine a and b ≥ 0.
    fn translate_quadratic_over_linear(
        &mut self,
        square: AffineExpr,
        inverse: AffineExpr,
    ) -> Option<AffineExpr> {
        let match_factor = |expr, function| {
            let (index, coefficient) = self.arena.view(expr).as_single_term()?;
            let node = self.get_node(index).filter(|_| self.arena.view(expr).constant == 0.0)?;
            let argument = self.arguments[node.arguments.start];
            (matches!(node.kind, Some(NodeKind::Univariate(inner, _)) if inner == function)
                && node.shape == Shape::Convex
                && self.compute_shape(argument) == Shape::Affine)
                .then_some((argument, coefficient))
        };
        let (a, square_factor) = match_factor(square, UnivariateFunction::SQUARE)?;
        let (b, inverse_factor) = match_factor(inverse, UnivariateFunction::Power(-1.0))?;
        let ratio = self.push_convex_if(NodeKind::QuadraticOverLinear, true, &[a, b]);
        Some(self.arena.create_weighted_sum([(ratio, square_factor * inverse_factor)], 0.0))
    }

    fn translate_atom(
        &mut self,
        index: usize,
        atom: &Atom,
        compute_range: &impl Fn(AffineExpr) -> Interval,
    ) -> Option<AffineExpr> {
        let mut arguments = Vec::new();
        atom.for_each_argument(|expr| arguments.push(self.translate_expression(expr)));
        let are_affine = arguments.iter().all(|&expr| self.compute_shape(expr) == Shape::Affine);
        Some(match *atom {
            Atom::Auxiliary(_) => {
                self.push_node(Some(NodeKind::Identity), self.compute_shape(arguments[0]), &arguments)
            }
            Atom::Univariate(function, a) => {
                self.translate_univariate(function, arguments[0], compute_range(a))?
            }
            Atom::Product(a, b) => self
                .translate_quadratic_over_linear(arguments[0], arguments[1])
                .or_else(|| self.translate_quadratic_over_linear(arguments[1], arguments[0]))
                .or_else(|| {
                    let mut orders =
                        [(a, 0, 1), (b, 1, 0)].into_iter().filter(|order| compute_range(order.0).low >= 0.0);
                    orders.find_map(|(_, t, factor)| {
                        self.translate_perspective(arguments[t], arguments[factor])
                    })
                })
                .or_else(|| {
                    let may_be_absorbed =
                        are_affine || arguments.iter().any(|&expr| self.is_reciprocal(expr));
                    may_be_absorbed.then(|| self.push_node(None, Shape::Unknown, &arguments))
                })?,
            Atom::Perspective(generator, ..) => {
                self.push_convex_if(NodeKind::Perspective(generator), are_affine, &arguments)
            }
            Atom::Max(_) => {
                let is_absolute_value = are_affine && arguments.len() == 2 && {
                    let (a, b) = (self.arena.view(arguments[0]), self.arena.view(arguments[1]));
                    a.constant == -b.constant
                        && a.terms().eq(b.terms().map(|(k, coefficient)| (k, -coefficient)))
                };
                let is_convex = arguments.iter().all(|&expr| self.compute_shape(expr).is_convex());
                let node = match is_absolute_value {
                    true => self.push_convex_if(NodeKind::Norm, true, &arguments[..1]),
                    false => self.push_convex_if(NodeKind::Max, is_convex, &arguments),
                };
                self.nodes.last_mut()?.atom_index = Some(index);
                node
            }
            _ => return None,
        })
    }

    /// Keeps the nodes that `objective` or `rows` depend on.
    fn finish(self, objective: AffineExpr, rows: Vec<(AffineExpr, bool)>) -> Option<ConvexProgram<'a>> {
        let Self { model, arena, nodes: pending_nodes, arguments, .. } = self;
        let index_count = model.variable_count() + pending_nodes.len();
        let mut is_used = vec![false; index_count];
        let mark_used = |is_used: &mut [bool], expr| {
            arena.view(expr).terms().for_each(|(index, _)| is_used[index] = true)
        };
        rows.iter().map(|row| row.0).chain([objective]).for_each(|expr| mark_used(&mut is_used, expr));
        let mut nodes = Vec::new();
        for (index, node) in (model.variable_count()..index_count).zip(pending_nodes).rev() {
            if is_used[index] {
                arguments[node.arguments.clone()].iter().for_each(|&expr| mark_used(&mut is_used, expr));
                let kind = node.kind?;
                let curvature = match kind {
                    NodeKind::Identity => 0.0,
                    NodeKind::Univariate(function, range) => function.classify_curvature(range)?,
                    _ => 1.0,
                };
                nodes.push(Node {
                    index,
                    kind,
                    curvature,
                    arguments: node.arguments,
                    atom_index: node.atom_index,
                });
            }
        }
        nodes.reverse();
        Some(ConvexProgram { model, arena, nodes, arguments, index_count, objective, rows })
    }
}
