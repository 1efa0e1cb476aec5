//! Rewrites a convex quadratic form as a sum of squares of linear forms. Tangents then relax it with no
//! branching, and converge far faster than tangents of the whole form (Tawarmalani and Sahinidis, 2005).

use std::collections::{BTreeMap, BTreeSet};

use super::polynomial::{Monomial, Polynomial};

/// A nearly convex form is split into a convex one and small concave squares. These are the sizes of those
/// squares to try, relative to the diagonal.
const DIAGONAL_SHIFTS: [f64; 6] = [0.0, 1e-9, 1e-7, 1e-5, 1e-3, 3e-2];

/// Σ coefficient·xᵢ·xⱼ over entries (i, j, coefficient) whose columns are connected by products.
pub(super) type QuadraticForm = Vec<(usize, usize, f64)>;

/// Σ weight·(Σ coefficient·x)².
pub(super) type SumOfSquares = Vec<(f64, Vec<(usize, f64)>)>;

/// The two columns of a monomial of degree 2.
pub(super) fn match_quadratic_monomial(monomial: &Monomial) -> Option<(usize, usize)> {
    match monomial[..] {
        [(i, exponent)] if f64::from_bits(exponent) == 2.0 => Some((i, i)),
        [(i, a), (j, b)] if [a, b].map(f64::from_bits) == [1.0; 2] => Some((i, j)),
        _ => None,
    }
}

/// The connected components of the quadratic terms of `polynomial` that contain a product of two columns.
pub(super) fn find_quadratic_forms(polynomial: &Polynomial) -> Vec<QuadraticForm> {
    let entries = polynomial.terms.iter().filter_map(|(monomial, &coefficient)| {
        match_quadratic_monomial(monomial).map(|(i, j)| (i, j, coefficient))
    });
    let mut parents: BTreeMap<usize, usize> = BTreeMap::new();
    let find_root = |parents: &BTreeMap<usize, usize>, column: usize| {
        std::iter::successors(Some(column), |column| parents.get(column).copied()).last().unwrap_or(column)
    };
    for (i, j, _) in entries.clone() {
        let (a, b) = (find_root(&parents, i), find_root(&parents, j));
        if a != b {
            parents.insert(a.max(b), a.min(b));
        }
    }
    let mut forms: BTreeMap<usize, QuadraticForm> = BTreeMap::new();
    entries.for_each(|entry| forms.entry(find_root(&parents, entry.0)).or_default().push(entry));
    forms.into_values().filter(|form| form.len() > 2).collect()
}

/// A sum of squares equal to `form` up to the rounding of its coefficients, if `sign`·`form` is convex or
/// nearly so. The weights have the sign `sign`, except for those of the diagonal shift.
pub(super) fn decompose_quadratic_form(form: &QuadraticForm, sign: f64) -> Option<SumOfSquares> {
    let columns = Vec::from_iter(BTreeSet::from_iter(form.iter().flat_map(|&(i, j, _)| [i, j])));
    let diagonal: BTreeMap<usize, f64> = form
        .iter()
        .filter(|&&(i, j, value)| i == j && sign * value > 0.0)
        .map(|entry| (entry.0, entry.2.abs()))
        .collect();
    const MAX_DIMENSION: usize = 500;
    if diagonal.len() < columns.len() || columns.len() > MAX_DIMENSION {
        return None;
    }
    let scales: Vec<f64> = diagonal.values().map(|value| value.sqrt()).collect();
    let mut matrix = vec![vec![0.0; columns.len()]; columns.len()];
    for &(i, j, value) in form {
        let [i, j] = [i, j].map(|column| columns.partition_point(|&other| other < column));
        matrix[i][j] += 0.5 * sign * value / (scales[i] * scales[j]);
        matrix[j][i] += 0.5 * sign * value / (scales[i] * scales[j]);
    }
    let (shift, factors) = DIAGONAL_SHIFTS
        .into_iter()
        .find_map(|shift| Some((shift, factorize_semidefinite(matrix.clone(), shift)?)))?;
    let unscale_factor = |factor: Vec<f64>| {
        let terms =
            factor.iter().zip(&scales).zip(&columns).map(|((value, scale), &column)| (column, value * scale));
        (sign, terms.filter(|term| term.1 != 0.0).collect())
    };
    let shift_squares = diagonal
        .iter()
        .filter(|_| shift > 0.0)
        .map(|(&column, value)| (-sign * shift * value, vec![(column, 1.0)]));
    Some(factors.into_iter().map(unscale_factor).chain(shift_squares).collect())
}

/// The vectors v with Σ vvᵀ = `matrix` + `shift`·I, by the Cholesky factorization with diagonal pivoting, for
/// a `matrix` with a unit diagonal. `None` if more than rounding error remains.
fn factorize_semidefinite(mut matrix: Vec<Vec<f64>>, shift: f64) -> Option<Vec<Vec<f64>>> {
    let dimension = matrix.len();
    let rounding_error = 8.0 * dimension as f64 * f64::EPSILON;
    (0..dimension).for_each(|i| matrix[i][i] += shift);
    let mut factors = Vec::new();
    loop {
        let pivot = (0..dimension).max_by(|&i, &j| matrix[i][i].total_cmp(&matrix[j][j]))?;
        if matrix[pivot][pivot] <= rounding_error {
            return matrix.iter().flatten().all(|value| value.abs() <= rounding_error).then_some(factors);
        }
        let factor: Vec<f64> =
            matrix[pivot].iter().map(|value| value / matrix[pivot][pivot].sqrt()).collect();
        for (row, &multiplier) in matrix.iter_mut().zip(&factor) {
            row.iter_mut().zip(&factor).for_each(|(value, entry)| *value -= multiplier * entry);
            row[pivot] = 0.0;
        }
        matrix[pivot].fill(0.0);
        factors.push(factor);
    }
}
