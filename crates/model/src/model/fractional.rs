//! Fractional reformulation: multiplies out the denominators of rows such as a/b ≤ c, the usual form of a
//! weighted mean.

use super::{AffineExpr, Atom, Model, RowOrigin, UnivariateFunction};

/// A model in which each row a/b ≤ c with nonnegative b is replaced by a ≤ c·b. Its feasible set is the
/// original's, plus possibly points where a denominator is 0.
pub struct FractionalReformulation {
    pub model: Model,
    denominators: Vec<(RowOrigin, AffineExpr)>,
}

impl Model {
    /// `None` if no row is a ratio.
    pub fn reformulate_fractions(&self) -> Option<FractionalReformulation> {
        let mut reformulation = None;
        for (row_index, row) in self.rows.iter().enumerate() {
            if let Some((&Atom::Product(numerator, inverse), scale, constant)) = self.as_single_atom(row.expr)
                && let Some((&Atom::Univariate(UnivariateFunction::Power(-1.0), denominator), factor, 0.0)) =
                    self.as_single_atom(inverse)
                && self.is_nonnegative(denominator)
            {
                let FractionalReformulation { model, denominators } =
                    reformulation.get_or_insert_with(|| FractionalReformulation {
                        model: self.clone(),
                        denominators: Vec::new(),
                    });
                model.rows[row_index].expr = model
                    .arena
                    .create_weighted_sum([(numerator, scale * factor), (denominator, constant)], 0.0);
                denominators.push((row.origin, denominator));
            }
        }
        reformulation
    }
}

impl FractionalReformulation {
    /// Rescales `multipliers` at `point` to those of the original rows.
    pub fn restore_multipliers(&self, point: &[f64], multipliers: &mut [(RowOrigin, f64)]) {
        let values = self.model.evaluate_variables(point);
        // `denominators` and `multipliers` are both in row order.
        let mut remaining_multipliers = multipliers.iter_mut();
        for &(origin, denominator) in &self.denominators {
            if let Some((_, multiplier)) = remaining_multipliers.find(|(row_origin, _)| *row_origin == origin)
            {
                *multiplier *= self.model.view(denominator).evaluate(&values);
            }
        }
    }
}
