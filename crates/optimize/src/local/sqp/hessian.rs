//! The convexified Hessian of the Lagrangian, in the scaled variables of a QP subproblem.
//!
//! It is a sum of outer products of gradients, one for each nonlinear atom. A diagonal Hessian is stored as
//! such. A small one has its negative eigenvalues clipped to 0. A large one keeps only its convex terms, with
//! an auxiliary variable for each long gradient, so that the cost stays linear in K.

use baresim_core::linalg::compute_eigendecomposition;
use baresim_model::model::{AffineExpr, Atom};
use faer::{Mat, Side};

use super::linearization::Linearization;

/// The maximum number of nonlinear variables for a dense block: without bilinear terms, and with them, in
/// which case there is no good sparse approximation.
const MAX_DENSE_DIMENSION: usize = 100;
const MAX_DENSE_DIMENSION_WITH_PRODUCTS: usize = 600;

/// The outer product of a gradient with more terms than this uses an auxiliary variable.
const MAX_EXPANDED_TERM_COUNT: usize = 6;

/// A positive semi-definite matrix.
pub(super) struct Hessian {
    pub(super) diagonal: Vec<f64>,
    /// (row, column, value) triplets above the diagonal. Duplicate entries are summed.
    pub(super) upper_triangle: Vec<(usize, usize, f64)>,
}

/// The triple (weight, a, b), which represents weight·(a bᵀ + b aᵀ)/2.
type OuterProduct = (f64, AffineExpr, AffineExpr);

impl Hessian {
    /// `active_gradients` holds the gradients of the rows and bounds that are expected to be active.
    /// Curvature along these normals does not change the step, so any amount may be added.
    pub(super) fn new(
        linearization: &mut Linearization,
        adjoints: &[f64],
        active_gradients: &[AffineExpr],
    ) -> Self {
        let mut diagonal = vec![0.0; linearization.step_scales.len()];
        let mut terms = collect_second_order_terms(linearization, adjoints);
        terms.retain(|&(weight, a, b)| {
            match (linearization.arena.view(a).as_single_term(), linearization.arena.view(b).as_single_term())
            {
                (Some((i, x)), Some((j, y))) if i == j => {
                    diagonal[i] +=
                        weight * (x * linearization.step_scales[i]) * (y * linearization.step_scales[i]);
                    false
                }
                _ => true,
            }
        });
        let mut block_indices = vec![usize::MAX; diagonal.len()];
        let mut nonlinear_variables = Vec::new();
        for (variable, _) in terms
            .iter()
            .flat_map(|term| [term.1, term.2])
            .flat_map(|expression| linearization.arena.view(expression).terms())
        {
            if block_indices[variable] == usize::MAX {
                block_indices[variable] = nonlinear_variables.len();
                nonlinear_variables.push(variable);
            }
        }
        let has_products = terms.iter().any(|term| term.1 != term.2);
        let mut hessian = Self { diagonal, upper_triangle: Vec::new() };
        if nonlinear_variables.len()
            > if has_products { MAX_DENSE_DIMENSION_WITH_PRODUCTS } else { MAX_DENSE_DIMENSION }
        {
            hessian.add_convex_terms(linearization, &terms);
        } else if !nonlinear_variables.is_empty() {
            hessian.add_convexified_block(
                linearization,
                &terms,
                active_gradients,
                &nonlinear_variables,
                &block_indices,
            );
        }
        hessian
            .diagonal
            .iter_mut()
            .for_each(|entry| *entry = if entry.is_finite() { entry.max(0.0) } else { 0.0 });
        hessian
    }

    pub(super) fn divide_by(mut self, scale: f64) -> Self {
        self.diagonal
            .iter_mut()
            .chain(self.upper_triangle.iter_mut().map(|entry| &mut entry.2))
            .for_each(|entry| *entry /= scale);
        self
    }

    /// Returns ½ xᵀHx.
    pub(super) fn evaluate_quadratic_form(&self, x: &[f64]) -> f64 {
        let diagonal_sum: f64 = self.diagonal.iter().zip(x).map(|(entry, x)| entry * x * x).sum();
        diagonal_sum / 2.0 + self.upper_triangle.iter().map(|&(i, j, entry)| entry * x[i] * x[j]).sum::<f64>()
    }

    fn add_convex_terms(&mut self, linearization: &mut Linearization, terms: &[OuterProduct]) {
        self.diagonal.iter_mut().for_each(|entry| *entry = entry.max(0.0));
        for &(weight, mut gradient, _) in terms.iter().filter(|term| term.0 > 0.0 && term.1 == term.2) {
            if linearization.arena.view(gradient).len() > MAX_EXPANDED_TERM_COUNT {
                gradient = linearization.define_auxiliary_variable(gradient);
                self.diagonal.push(0.0);
            }
            let scaled_terms: Vec<_> = linearization
                .arena
                .view(gradient)
                .terms()
                .map(|(i, x)| (i, x * linearization.step_scales[i]))
                .collect();
            for (index, &(i, x)) in scaled_terms.iter().enumerate() {
                self.diagonal[i] += weight * x * x;
                self.upper_triangle
                    .extend(scaled_terms[index + 1..].iter().map(|&(j, y)| (i, j, weight * x * y)));
            }
        }
    }

    fn add_convexified_block(
        &mut self,
        linearization: &Linearization,
        terms: &[OuterProduct],
        active_gradients: &[AffineExpr],
        nonlinear_variables: &[usize],
        block_indices: &[usize],
    ) {
        let dimension = nonlinear_variables.len();
        let scaled_terms = |expression| {
            linearization
                .arena
                .view(expression)
                .terms()
                .map(|(i, x)| (block_indices[i], x * linearization.step_scales[i]))
        };
        let add_outer_product = |matrix: &mut Mat<f64>, (weight, a, b): OuterProduct| {
            let a: Vec<(usize, f64)> = scaled_terms(a).collect();
            for (j, y) in scaled_terms(b) {
                let column = matrix.col_as_slice_mut(j);
                a.iter().for_each(|&(i, x)| column[i] += weight * x * y);
            }
        };
        let mut unsymmetrized = Mat::zeros(dimension, dimension);
        terms.iter().for_each(|&term| add_outer_product(&mut unsymmetrized, term));
        let diagonal_entry =
            |i: usize, j: usize| if i == j { self.diagonal[nonlinear_variables[i]] } else { 0.0 };
        let mut matrix = Mat::from_fn(dimension, dimension, |i, j| {
            unsymmetrized[(i, j)].midpoint(unsymmetrized[(j, i)]) + diagonal_entry(i, j)
        });

        if matrix.llt(Side::Lower).is_err() {
            let Some((eigenvalues, _)) = compute_eigendecomposition(&matrix) else { return };
            for &row in
                active_gradients.iter().filter(|&&row| scaled_terms(row).all(|term| term.0 < dimension))
            {
                let norm_squared: f64 = scaled_terms(row).map(|term| term.1 * term.1).sum();
                if norm_squared.is_normal() && eigenvalues[0] < 0.0 {
                    add_outer_product(&mut matrix, (-10.0 * eigenvalues[0] / norm_squared, row, row));
                }
            }
            let Some((eigenvalues, eigenvectors)) = compute_eigendecomposition(&matrix) else { return };
            let factor = Mat::from_fn(dimension, dimension, |i, j| {
                eigenvectors[(i, j)] * eigenvalues[j].max(0.0).sqrt()
            });
            matrix = &factor * factor.transpose();
        }
        for (i, &row) in nonlinear_variables.iter().enumerate() {
            self.diagonal[row] = matrix[(i, i)];
            let entries = (0..i).filter(|&j| matrix[(i, j)] != 0.0);
            self.upper_triangle.extend(
                entries.map(|j| {
                    (row.min(nonlinear_variables[j]), row.max(nonlinear_variables[j]), matrix[(i, j)])
                }),
            );
        }
    }
}

fn collect_second_order_terms(linearization: &mut Linearization, adjoints: &[f64]) -> Vec<OuterProduct> {
    let (model, values) = (linearization.model, linearization.values);
    let evaluate_expression = |expression| model.view(expression).evaluate(values);
    let mut terms = Vec::new();
    for (atom, &adjoint) in
        model.atoms.iter().zip(&adjoints[model.variable_count()..]).filter(|(_, adjoint)| **adjoint != 0.0)
    {
        let rank_one_term = |weight, gradient| (adjoint * weight, gradient, gradient);
        terms.push(match *atom {
            Atom::Univariate(function, a) => rank_one_term(
                function.compute_derivatives(evaluate_expression(a)).1,
                linearization.compute_gradient(a),
            ),
            Atom::Product(a, b) => {
                (2.0 * adjoint, linearization.compute_gradient(a), linearization.compute_gradient(b))
            }
            Atom::Perspective(generator, a, b) => {
                let ratio = evaluate_expression(a) / evaluate_expression(b);
                let ratio_direction =
                    [(linearization.compute_gradient(a), 1.0), (linearization.compute_gradient(b), -ratio)];
                rank_one_term(
                    1.0 / (evaluate_expression(b) * generator.compute_tilted_variance(ratio)),
                    linearization.arena.create_weighted_sum(ratio_direction, 0.0),
                )
            }
            _ => continue,
        });
    }
    let is_nonzero = |expression| !linearization.arena.view(expression).is_empty();
    terms.retain(|&(weight, a, b)| weight.is_normal() && is_nonzero(a) && is_nonzero(b));
    terms
}
