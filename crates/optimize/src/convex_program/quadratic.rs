//! Writes a positive semidefinite quadratic as a sum of squares, by Cholesky factorization with diagonal
//! pivoting (Higham, 1990).

use std::collections::BTreeSet;

use baresim_core::linalg::{add_scaled, compute_infinity_norm};
use baresim_model::model::{AffineArena, AffineExpr};

/// The largest dimension that is factorized. The matrix is dense.
const MAX_DIMENSION: usize = 2500;

/// After scaling to a unit diagonal, a pivot below this value times the dimension is rounding error.
const PIVOT_TOLERANCE: f64 = 4.0 * f64::EPSILON;

/// The matrix is semidefinite if no entry that remains after the last pivot exceeds this many pivot
/// tolerances.
const REMAINDER_FACTOR: f64 = 64.0;

/// The term `weight` times the product of `factors`.
pub(super) struct Product {
    pub(super) factors: [AffineExpr; 2],
    pub(super) weight: f64,
}

/// A row of the Cholesky factor, with the position of its pivot.
type FactorRow = (usize, Vec<f64>);

/// Returns `roots` and an affine `remainder` such that Σ root² + `remainder` equals the sum of `products`,
/// `linear_terms` and `constant` wherever `equalities` are 0. Each of `equalities` is squared and added with
/// its relative weight. Returns `None` if the sum is not convex.
pub(super) fn factorize_quadratic(
    arena: &mut AffineArena,
    mut products: Vec<Product>,
    linear_terms: &[(usize, f64)],
    constant: f64,
    equalities: &[(AffineExpr, f64)],
) -> Option<(Vec<AffineExpr>, AffineExpr)> {
    let factors = products.iter().flat_map(|product| product.factors);
    let indices: BTreeSet<usize> =
        factors.flat_map(|expr| arena.view(expr).terms().map(|term| term.0)).collect();
    (1..=MAX_DIMENSION).contains(&indices.len()).then_some(())?;
    let indices: Vec<usize> = indices.into_iter().collect();
    let dimension = indices.len();
    let find_position = |index: usize| indices.binary_search(&index).ok();
    let get_terms = |expr| -> Option<Vec<(usize, f64)>> {
        arena
            .view(expr)
            .terms()
            .map(|(index, coefficient)| Some((find_position(index)?, coefficient)))
            .collect()
    };
    let (mut matrix, mut diagonal_magnitudes) = (vec![vec![0.0; dimension]; dimension], vec![0.0; dimension]);
    let mut add_product = |matrix: &mut [Vec<f64>], product: &Product| {
        let (a, b) = (get_terms(product.factors[0])?, get_terms(product.factors[1])?);
        for (&(i, x), &(j, y)) in a.iter().flat_map(|a_term| b.iter().map(move |b_term| (a_term, b_term))) {
            let entry = product.weight * x * y;
            matrix[i.max(j)][i.min(j)] += if i == j { entry } else { entry / 2.0 };
            diagonal_magnitudes[i] += if i == j { entry.abs() } else { 0.0 };
        }
        Some(())
    };
    products.iter().try_for_each(|product| add_product(&mut matrix, product))?;
    let largest_entry = compute_infinity_norm(matrix.iter().flatten().copied());
    for &(row, relative_weight) in equalities {
        let largest_coefficient = compute_infinity_norm(arena.view(row).terms().map(|term| term.1));
        let weight = relative_weight * largest_entry / largest_coefficient.powi(2);
        let product = Product { factors: [row, row], weight };
        products.extend(add_product(&mut matrix, &product).map(|()| product));
    }
    let factor = compute_cholesky_factor(matrix, &diagonal_magnitudes)?;

    // The value and gradient at `center`, each with the magnitude of its terms.
    let expand_about = |center: &[f64]| {
        let (mut value, mut gradient) = ((constant, constant.abs()), vec![(0.0, 0.0); dimension]);
        let accumulate = |sum: &mut (f64, f64), term: (f64, f64), factor: f64| {
            *sum = (sum.0 + factor * term.0, sum.1 + factor.abs() * term.1)
        };
        for (i, coefficient) in linear_terms.iter().filter_map(|term| Some((find_position(term.0)?, term.1)))
        {
            accumulate(&mut value, (center[i], center[i].abs()), coefficient);
            accumulate(&mut gradient[i], (1.0, 1.0), coefficient);
        }
        for &Product { factors, weight } in &products {
            let [a, b] = factors.map(|expr| {
                let (terms, constant) = (get_terms(expr).unwrap_or_default(), arena.view(expr).constant);
                let mut sum = (constant, constant.abs());
                terms.iter().for_each(|&(i, x)| accumulate(&mut sum, (center[i], center[i].abs()), x));
                (terms, sum)
            });
            accumulate(&mut value, a.1, weight * b.1.0);
            for (terms, other) in [(&a.0, b.1), (&b.0, a.1)] {
                terms.iter().for_each(|&(i, x)| accumulate(&mut gradient[i], other, weight * x));
            }
        }
        let remove_rounding = |(sum, magnitude): (f64, f64)| {
            if sum.abs() <= 8.0 * PIVOT_TOLERANCE * magnitude { 0.0 } else { sum }
        };
        (remove_rounding(value), gradient.into_iter().map(remove_rounding).collect::<Vec<f64>>())
    };
    // Completing the square avoids cancellation if the minimizer is far from the origin and the minimum is
    // small, and causes it if the minimum is very negative.
    let origin = vec![0.0; dimension];
    let at_origin = expand_about(&origin);
    let minimizer = find_minimizer(&factor, &at_origin.1);
    let at_minimizer = expand_about(&minimizer);
    let (center, (value, gradient)) = if at_minimizer.0.abs() <= at_origin.0.abs() {
        (minimizer, at_minimizer)
    } else {
        (origin, at_origin)
    };

    let mut create_expression = |coefficients: &[f64], other_terms: &[(usize, f64)], value: f64| {
        let terms =
            indices.iter().copied().zip(coefficients.iter().copied()).chain(other_terms.iter().copied());
        let operands = terms.map(|(index, coefficient)| (AffineExpr::from_variable(index), coefficient));
        arena.create_weighted_sum(operands, value - baresim_core::linalg::dot(coefficients, &center))
    };
    let roots = factor.iter().map(|(_, row)| create_expression(row, &[], 0.0)).collect();
    let other_terms: Vec<_> =
        linear_terms.iter().copied().filter(|term| find_position(term.0).is_none()).collect();
    Some((roots, create_expression(&gradient, &other_terms, value)))
}

/// Factorizes the symmetric matrix whose lower triangle is in `matrix`.
fn compute_cholesky_factor(mut matrix: Vec<Vec<f64>>, diagonal_magnitudes: &[f64]) -> Option<Vec<FactorRow>> {
    let dimension = matrix.len();
    let tolerance = PIVOT_TOLERANCE * dimension as f64;
    let scales: Vec<f64> = diagonal_magnitudes.iter().map(|x| x.max(f64::MIN_POSITIVE).sqrt()).collect();
    let mut remaining: Vec<usize> = (0..dimension).collect();
    let mut factor = Vec::new();
    let get_scaled =
        |matrix: &[Vec<f64>], i: usize, j: usize| matrix[i.max(j)][i.min(j)] / scales[i] / scales[j];
    while let Some(&pivot) =
        remaining.iter().max_by(|&&i, &&j| get_scaled(&matrix, i, i).total_cmp(&get_scaled(&matrix, j, j)))
        && get_scaled(&matrix, pivot, pivot) > tolerance
    {
        remaining.iter().all(|&i| get_scaled(&matrix, i, i) >= -REMAINDER_FACTOR * tolerance).then_some(())?;
        let (mut row, root) = (vec![0.0; dimension], matrix[pivot][pivot].sqrt());
        remaining.iter().for_each(|&i| row[i] = matrix[i.max(pivot)][i.min(pivot)] / root);
        remaining.retain(|&i| i != pivot);
        for &i in remaining.iter().filter(|&&i| row[i] != 0.0) {
            add_scaled(&mut matrix[i][..=i], -row[i], &row);
        }
        factor.push((pivot, row));
    }
    let is_negligible = |i: usize, j: usize| get_scaled(&matrix, i, j).abs() <= REMAINDER_FACTOR * tolerance;
    remaining.iter().all(|&i| remaining.iter().all(|&j| is_negligible(i, j))).then_some(factor)
}

/// Minimizes |`factor`·x|² + `gradient`·x over the pivot variables.
fn find_minimizer(factor: &[FactorRow], gradient: &[f64]) -> Vec<f64> {
    let mut residual = gradient.to_vec();
    let eliminate = |(pivot, row): &FactorRow| {
        let offset = residual[*pivot] / row[*pivot];
        add_scaled(&mut residual, -offset, row);
        offset / 2.0
    };
    let offsets: Vec<f64> = factor.iter().map(eliminate).collect();
    let mut minimizer = vec![0.0; gradient.len()];
    for ((pivot, row), offset) in factor.iter().zip(offsets).rev() {
        minimizer[*pivot] = -(offset + baresim_core::linalg::dot(row, &minimizer)) / row[*pivot];
    }
    minimizer
}
