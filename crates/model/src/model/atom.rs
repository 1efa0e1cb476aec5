//! The nonlinear operations of a model. Each is a function of a few affine expressions in variables of lower
//! index.

use baresim_core::Generator;

use super::affine::{AffineArena, AffineExpr};
use super::univariate::UnivariateFunction;
use crate::expr::{Binary, find_quantile_index};

/// One nonlinear operation.
#[derive(Clone, Debug)]
pub enum Atom {
    /// An auxiliary variable defined by a long affine expression, so that its terms are not copied at each
    /// use.
    Auxiliary(AffineExpr),
    Univariate(UnivariateFunction, AffineExpr),
    Product(AffineExpr, AffineExpr),
    /// The perspective of a generator: a divergence term whose reference is also variable.
    Perspective(Generator, AffineExpr, AffineExpr),
    /// The only continuous nonsmooth atom: `abs`, minima, `and` and `or` are lowered to it.
    Max(Box<[AffineExpr]>),
    Floor(AffineExpr),
    /// 1 if `residual` < 0, or if `residual` = 0 and not `is_strict`; otherwise 0.
    Indicator {
        residual: AffineExpr,
        is_strict: bool,
    },
    /// The second expression if the first is nonzero, otherwise the third.
    Select([AffineExpr; 3]),
    Quantile(Box<Quantile>),
}

/// The smallest of `values` whose cumulative weight reaches the fraction `level` of the total. Constant
/// `values` are strictly increasing.
#[derive(Clone, Debug)]
pub struct Quantile {
    pub(crate) values: Vec<AffineExpr>,
    pub(crate) weights: Vec<AffineExpr>,
    pub(crate) level: f64,
}

impl Quantile {
    /// The index of the quantile in `self.values`.
    pub(crate) fn find_index(&self, arena: &AffineArena, variable_values: &[f64]) -> Option<usize> {
        let evaluate_all = |exprs: &[AffineExpr]| {
            exprs.iter().map(|&expr| arena.view(expr).evaluate(variable_values)).collect::<Vec<_>>()
        };
        find_quantile_index(&evaluate_all(&self.values), &evaluate_all(&self.weights), self.level)
    }
}

/// The index of the largest of `branches`. Ties go to the lowest index, and NaN is never preferred to a
/// number.
pub(crate) fn find_max_branch(
    branches: &[AffineExpr],
    arena: &AffineArena,
    variable_values: &[f64],
) -> usize {
    let branch_values =
        branches.iter().map(|&branch| arena.view(branch).evaluate(variable_values)).enumerate();
    branch_values.fold((0, f64::NEG_INFINITY), |best, next| if next.1 > best.1 { next } else { best }).0
}

impl Atom {
    pub fn for_each_argument(&self, mut visit: impl FnMut(AffineExpr)) {
        match *self {
            Self::Auxiliary(a)
            | Self::Univariate(_, a)
            | Self::Floor(a)
            | Self::Indicator { residual: a, .. } => visit(a),
            Self::Product(a, b) | Self::Perspective(_, a, b) => [a, b].into_iter().for_each(visit),
            Self::Max(ref branches) => branches.iter().copied().for_each(visit),
            Self::Select(arguments) => arguments.into_iter().for_each(visit),
            Self::Quantile(ref quantile) => {
                quantile.values.iter().chain(&quantile.weights).copied().for_each(visit)
            }
        }
    }

    /// The same operation on the results of `map` for its arguments.
    pub(crate) fn map_arguments(&self, mut map: impl FnMut(AffineExpr) -> AffineExpr) -> Self {
        let mut atom = self.clone();
        let replace = |expr: &mut AffineExpr| *expr = map(*expr);
        match &mut atom {
            Self::Auxiliary(a)
            | Self::Univariate(_, a)
            | Self::Floor(a)
            | Self::Indicator { residual: a, .. } => [a].into_iter().for_each(replace),
            Self::Product(a, b) | Self::Perspective(_, a, b) => [a, b].into_iter().for_each(replace),
            Self::Max(branches) => branches.iter_mut().for_each(replace),
            Self::Select(arguments) => arguments.iter_mut().for_each(replace),
            Self::Quantile(quantile) => {
                quantile.values.iter_mut().chain(&mut quantile.weights).for_each(replace)
            }
        }
        atom
    }

    /// The atom's value, given the values of all variables of lower index.
    pub(crate) fn evaluate(&self, arena: &AffineArena, variable_values: &[f64]) -> f64 {
        let evaluate = |expr: AffineExpr| arena.view(expr).evaluate(variable_values);
        match *self {
            Self::Auxiliary(a) => evaluate(a),
            Self::Univariate(function, a) => function.evaluate(evaluate(a)),
            Self::Product(a, b) => evaluate(a) * evaluate(b),
            Self::Perspective(generator, a, b) => generator.evaluate_term(evaluate(a), evaluate(b)),
            Self::Max(ref branches) => branches
                .iter()
                .fold(f64::NEG_INFINITY, |maximum, &branch| Binary::Maximum.apply(maximum, evaluate(branch))),
            Self::Floor(a) => evaluate(a).floor(),
            Self::Indicator { residual, is_strict } => {
                f64::from(if is_strict { evaluate(residual) < 0.0 } else { evaluate(residual) <= 0.0 })
            }
            Self::Select([condition, a, b]) => evaluate(if evaluate(condition) != 0.0 { a } else { b }),
            Self::Quantile(ref quantile) => {
                quantile.find_index(arena, variable_values).map_or(f64::NAN, |i| evaluate(quantile.values[i]))
            }
        }
    }

    /// The arguments on which the atom depends locally, each with its partial derivative. A nonsmooth atom
    /// takes the derivative of its active branch, and a piecewise constant atom has none.
    pub fn compute_partials(
        &self,
        arena: &AffineArena,
        variable_values: &[f64],
    ) -> impl Iterator<Item = (AffineExpr, f64)> + use<> {
        let evaluate = |expr: AffineExpr| arena.view(expr).evaluate(variable_values);
        let single_partial = |expr, derivative| [Some((expr, derivative)), None];
        let partials = match *self {
            Self::Auxiliary(a) => single_partial(a, 1.0),
            Self::Univariate(function, a) => single_partial(a, function.compute_derivatives(evaluate(a)).0),
            Self::Product(a, b) => [Some((a, evaluate(b))), Some((b, evaluate(a)))],
            Self::Perspective(generator, a, b) => {
                let ratio = evaluate(a) / evaluate(b);
                let generator_derivative = generator.evaluate_derivative(ratio);
                [
                    Some((a, generator_derivative)),
                    Some((b, generator.evaluate(ratio) - ratio * generator_derivative)),
                ]
            }
            Self::Max(ref branches) => {
                single_partial(branches[find_max_branch(branches, arena, variable_values)], 1.0)
            }
            Self::Floor(_) | Self::Indicator { .. } => [None, None],
            Self::Select([condition, a, b]) => {
                single_partial(if evaluate(condition) != 0.0 { a } else { b }, 1.0)
            }
            Self::Quantile(ref quantile) => {
                [quantile.find_index(arena, variable_values).map(|i| (quantile.values[i], 1.0)), None]
            }
        };
        partials.into_iter().flatten()
    }
}
