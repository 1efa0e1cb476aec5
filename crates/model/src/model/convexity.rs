//! Convexity detection by the rules of disciplined convex programming (Grant, Boyd and Ye, 2006).
//!
//! In addition it recognizes convex quadratics by their eigenvalues, norms, log-sum-exp and
//! quadratic-over-linear functions. A negative result means only that convexity was not proved.

use std::collections::BTreeMap;

use baresim_core::linalg::compute_eigendecomposition;
use faer::Mat;

use super::propagation::IntervalPropagation;
use super::{AffineExpr, Atom, Model, UnivariateFunction};

/// The largest dimension of a quadratic form whose eigenvalues are computed.
const MAX_QUADRATIC_DIMENSION: usize = 2000;

/// After scaling to a unit diagonal, a negative eigenvalue of at most this magnitude counts as rounding
/// error.
const EIGENVALUE_TOLERANCE: f64 = 1e-11;

/// The proved curvature of a function. An affine function is both convex and concave.
#[derive(Clone, Copy, PartialEq)]
struct Curvature {
    is_convex: bool,
    is_concave: bool,
}

impl Curvature {
    const AFFINE: Self = Self { is_convex: true, is_concave: true };
    const CONVEX: Self = Self { is_convex: true, is_concave: false };
    const UNKNOWN: Self = Self { is_convex: false, is_concave: false };

    fn scale_by(self, factor: f64) -> Self {
        if factor < 0.0 { Self { is_convex: self.is_concave, is_concave: self.is_convex } } else { self }
    }

    fn add_term(self, other: Self) -> Self {
        Self { is_convex: self.is_convex && other.is_convex, is_concave: self.is_concave && other.is_concave }
    }
}

impl Model {
    /// Whether the model is proved convex, so that every local minimum is global.
    pub fn is_convex(&self) -> bool {
        let is_used = self.compute_used_mask(|_| true);
        let mut analysis = CurvatureAnalysis {
            propagation: IntervalPropagation::from_model(self),
            curvatures: vec![Curvature::AFFINE; self.variable_count()],
        };
        for (atom, &is_used) in self.atoms.iter().zip(&is_used[self.variable_count()..]) {
            analysis.curvatures.push(if is_used {
                analysis.compute_atom_curvature(atom)
            } else {
                Curvature::UNKNOWN
            });
        }
        let is_convex = |expr, is_equality| {
            if is_equality {
                analysis.compute_termwise_curvature(expr) == Curvature::AFFINE
            } else {
                analysis.is_convex_with_sign(expr, 1.0)
            }
        };
        is_convex(self.objective, false) && self.rows.iter().all(|row| is_convex(row.expr, row.is_equality))
    }
}

struct CurvatureAnalysis<'a> {
    propagation: IntervalPropagation<'a>,
    curvatures: Vec<Curvature>,
}

impl CurvatureAnalysis<'_> {
    fn compute_termwise_curvature(&self, expr: AffineExpr) -> Curvature {
        let terms = self.propagation.model.view(expr).terms();
        terms.fold(Curvature::AFFINE, |curvature, (variable_index, coefficient)| {
            curvature.add_term(self.curvatures[variable_index].scale_by(coefficient))
        })
    }

    fn is_affine(&self, expr: AffineExpr) -> bool {
        self.compute_termwise_curvature(expr) == Curvature::AFFINE
    }

    /// Whether `sign`·`expr` is convex.
    fn is_convex_with_sign(&self, expr: AffineExpr, sign: f64) -> bool {
        if self.compute_termwise_curvature(expr).scale_by(sign).is_convex {
            return true;
        }
        let mut products = Vec::new();
        for (variable_index, coefficient) in self.propagation.model.view(expr).terms() {
            match self.get_affine_factors(variable_index) {
                Some((a, b)) => products.push((a, b, sign * coefficient)),
                None if self.curvatures[variable_index].scale_by(sign * coefficient).is_convex => {}
                None => return false,
            }
        }
        self.is_positive_semidefinite(&products, None)
    }

    /// The two affine factors of the variable at `variable_index`, if it is such a product.
    fn get_affine_factors(&self, variable_index: usize) -> Option<(AffineExpr, AffineExpr)> {
        let (a, b) = match *self.propagation.model.get_atom(variable_index)? {
            Atom::Univariate(UnivariateFunction::SQUARE, a) => (a, a),
            Atom::Product(a, b) => (a, b),
            _ => return None,
        };
        (self.is_affine(a) && self.is_affine(b)).then_some((a, b))
    }

    fn compute_atom_curvature(&self, atom: &Atom) -> Curvature {
        let convex_if = |is_convex| if is_convex { Curvature::CONVEX } else { Curvature::UNKNOWN };
        match *atom {
            Atom::Auxiliary(a) => Curvature {
                is_convex: self.is_convex_with_sign(a, 1.0),
                is_concave: self.is_convex_with_sign(a, -1.0),
            },
            Atom::Univariate(UnivariateFunction::Power(0.5), a)
                if !self.is_affine(a) && self.is_squared_norm(a) =>
            {
                Curvature::CONVEX
            }
            Atom::Univariate(UnivariateFunction::Log, a) if self.is_sum_of_exponentials(a) => {
                Curvature::CONVEX
            }
            Atom::Univariate(function, a) => {
                let range = self.propagation.compute_range(a);
                let Some(curvature) = function.classify_curvature(range) else { return Curvature::UNKNOWN };
                // If the argument may leave the function's domain, the set on which it stays inside must also
                // be convex.
                let is_defined = range.intersect(function.domain()) == range;
                let is_valid_composition = |monotonicity: f64| {
                    self.is_convex_with_sign(a, curvature * monotonicity)
                        && (is_defined || curvature * monotonicity < 0.0)
                };
                convex_if(
                    self.is_affine(a)
                        || function.classify_monotonicity(range).is_some_and(is_valid_composition),
                )
                .scale_by(curvature)
            }
            Atom::Product(a, b) => {
                convex_if(self.is_quadratic_over_linear(a, b) || self.is_quadratic_over_linear(b, a))
            }
            Atom::Perspective(_, a, b) => convex_if(self.is_affine(a) && self.is_affine(b)),
            Atom::Max(ref branches) => {
                convex_if(branches.iter().all(|&branch| self.is_convex_with_sign(branch, 1.0)))
            }
            Atom::Floor(_) | Atom::Indicator { .. } | Atom::Select(_) | Atom::Quantile(_) => {
                Curvature::UNKNOWN
            }
        }
    }

    fn is_quadratic_over_linear(&self, numerator: AffineExpr, inverse_denominator: AffineExpr) -> bool {
        let model = self.propagation.model;
        matches!(model.as_single_atom(numerator), Some((&Atom::Univariate(UnivariateFunction::SQUARE, a), 0.0.., 0.0)) if self.is_affine(a))
            && matches!(model.as_single_atom(inverse_denominator), Some((&Atom::Univariate(UnivariateFunction::Power(-1.0), b), 0.0.., 0.0))
                if self.is_affine(b) && self.propagation.compute_range(b).low >= 0.0)
    }

    fn is_sum_of_exponentials(&self, expr: AffineExpr) -> bool {
        let model = self.propagation.model;
        let is_exponential = |variable_index| matches!(model.get_atom(variable_index), Some(&Atom::Univariate(UnivariateFunction::Exp, a)) if self.is_convex_with_sign(a, 1.0));
        model.view(expr).constant >= 0.0
            && model
                .view(expr)
                .terms()
                .all(|(variable_index, coefficient)| coefficient > 0.0 && is_exponential(variable_index))
    }

    /// Whether `expr` is a nonnegative quadratic.
    fn is_squared_norm(&self, expr: AffineExpr) -> bool {
        let view = self.propagation.model.view(expr);
        let (mut products, mut linear_terms) = (Vec::new(), Vec::new());
        for (variable_index, coefficient) in view.terms() {
            match self.get_affine_factors(variable_index) {
                Some((a, b)) => products.push((a, b, coefficient)),
                None if self.curvatures[variable_index] == Curvature::AFFINE => {
                    linear_terms.push((variable_index, coefficient))
                }
                None => return false,
            }
        }
        let is_sum_of_squares = products.iter().all(|&(a, b, coefficient)| a == b && coefficient > 0.0);
        is_sum_of_squares && linear_terms.is_empty() && view.constant >= 0.0
            || self.is_positive_semidefinite(&products, Some((&linear_terms, view.constant)))
    }

    /// Whether Σ weight·a·b over `products` is a convex quadratic. If `affine_part` gives the linear terms
    /// and the constant, whether the complete quadratic is nonnegative.
    fn is_positive_semidefinite(
        &self,
        products: &[(AffineExpr, AffineExpr, f64)],
        affine_part: Option<(&[(usize, f64)], f64)>,
    ) -> bool {
        const CONSTANT_KEY: usize = usize::MAX;
        let model = self.propagation.model;
        let get_terms = |expr| {
            model.view(expr).terms().chain(affine_part.map(|_| (CONSTANT_KEY, model.view(expr).constant)))
        };
        let (linear_terms, constant) = affine_part.unwrap_or((&[], 0.0));
        let all_terms = products
            .iter()
            .flat_map(|&(a, b, _)| get_terms(a).chain(get_terms(b)))
            .chain(linear_terms.iter().copied());
        let mut matrix_indices: BTreeMap<usize, usize> =
            all_terms.map(|(variable_index, _)| (variable_index, 0)).chain([(CONSTANT_KEY, 0)]).collect();
        if matrix_indices.len() > MAX_QUADRATIC_DIMENSION {
            return false;
        }
        matrix_indices
            .values_mut()
            .enumerate()
            .for_each(|(matrix_index, variable_index)| *variable_index = matrix_index);
        let get_indexed_terms = |expr| {
            get_terms(expr)
                .map(|(variable_index, coefficient)| (matrix_indices[&variable_index], coefficient))
                .collect::<Vec<_>>()
        };

        let (dimension, constant_index) = (matrix_indices.len(), matrix_indices[&CONSTANT_KEY]);
        let mut matrix = Mat::<f64>::zeros(dimension, dimension);
        for &(a, b, weight) in products {
            let a = get_indexed_terms(a);
            get_indexed_terms(b)
                .into_iter()
                .for_each(|(j, y)| a.iter().for_each(|&(i, x)| matrix[(i, j)] += weight * x * y));
        }
        linear_terms.iter().for_each(|(variable_index, coefficient)| {
            matrix[(matrix_indices[variable_index], constant_index)] += coefficient
        });
        matrix[(constant_index, constant_index)] += constant;
        let diagonal_scale = |i: usize| matrix[(i, i)].abs().max(f64::MIN_POSITIVE).sqrt();
        let scaled_matrix = Mat::from_fn(dimension, dimension, |i, j| {
            matrix[(i, j)].midpoint(matrix[(j, i)]) / diagonal_scale(i) / diagonal_scale(j)
        });
        // A negative diagonal entry disproves semidefiniteness without a factorization.
        (0..dimension).all(|i| scaled_matrix[(i, i)] >= 0.0)
            && compute_eigendecomposition(&scaled_matrix)
                .is_some_and(|(eigenvalues, _)| eigenvalues[0] >= -EIGENVALUE_TOLERANCE)
    }
}
