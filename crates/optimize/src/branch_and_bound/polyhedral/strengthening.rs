//! The last passes over a formulation: redundant rows that tighten its relaxation, and the locks of its columns.

use std::collections::{BTreeMap, BTreeSet};

use baresim_model::model::{Interval, Locks};

use super::builder::FormulationBuilder;
use super::formulation::{Definition, Operand};
use crate::simplex::LinearRow;

/// At most this many product rows are added.
const MAX_PRODUCT_ROW_COUNT: usize = 400;

impl FormulationBuilder {
    /// The reformulation-linearization technique (Sherali and Adams, 1999): multiplies each linear equality by
    /// each column for which all of the products but at most one, and at least two, have columns already.
    pub(super) fn add_product_rows(&mut self) {
        let mut partners: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for definition in &self.formulation.definitions {
            if let Definition::Product(a, b) = *definition {
                partners.entry(a).or_default().insert(b);
                partners.entry(b).or_default().insert(a);
            }
        }
        let equalities: Vec<LinearRow> =
            self.formulation.rows.iter().filter(|row| row.range.width() == 0.0).cloned().collect();
        let max_row_count = self.formulation.rows.len() + MAX_PRODUCT_ROW_COUNT;
        for LinearRow { terms, range } in equalities {
            let factors: BTreeSet<usize> =
                terms.iter().filter_map(|term| partners.get(&term.0)).flatten().copied().collect();
            for factor in factors {
                let mut missing_terms =
                    terms.iter().filter(|term| self.find_product(term.0, factor).is_none());
                let missing_count = missing_terms.clone().count();
                let is_decision_variable =
                    |column: usize| matches!(self.formulation.definitions[column], Definition::Independent);
                let can_add_product =
                    missing_count <= 1 && missing_terms.all(|term| is_decision_variable(term.0));
                // A product with an infinite value, which a decision variable cannot have, may be undefined.
                let is_finite = |column: usize| {
                    is_decision_variable(column) || self.formulation.bounds[column].width().is_finite()
                };
                if !can_add_product
                    || terms.len() < missing_count + 2
                    || self.formulation.rows.len() >= max_row_count
                    || !(is_finite(factor) && terms.iter().all(|term| is_finite(term.0)))
                {
                    continue;
                }
                let mut products: Vec<_> =
                    terms.iter().map(|term| (self.build_product(term.0, factor), term.1)).collect();
                products.push((factor, -range.low));
                self.push_identity(products);
            }
        }
    }

    /// Propagates the locks of each column to its operands.
    pub(super) fn propagate_locks(&mut self) {
        for column in (0..self.formulation.column_count()).rev() {
            let (definition, locks) =
                (self.formulation.definitions[column].clone(), self.formulation.locks[column]);
            let mut operand_locks = Vec::new();
            definition.for_each_operand(|operand| {
                let sign = self.find_partial_derivative_sign(&definition, operand);
                operand_locks.push((operand.column, locks.apply_sign(sign.map(|sign| sign * operand.scale))));
            });
            operand_locks.into_iter().for_each(|(column, locks)| self.add_locks(column, locks));
        }
    }

    fn find_partial_derivative_sign(&self, definition: &Definition, operand: Operand) -> Option<f64> {
        let bounds = &self.formulation.bounds;
        let get_sign =
            |range: Interval| if range.low >= 0.0 { Some(1.0) } else { (range.high <= 0.0).then_some(-1.0) };
        match *definition {
            Definition::Linear(..) | Definition::Max(_) => Some(1.0),
            Definition::Univariate(function, _) => {
                function.classify_monotonicity(operand.enclose_range(bounds))
            }
            Definition::Product(a, b) => get_sign(bounds[if operand.column == a { b } else { a }]),
            _ => None,
        }
    }
}

/// Whether the relaxation must keep a column from falling below (`sign` 1) or rising above (−1) its definition.
pub(super) fn is_side_enforced(locks: Locks, sign: f64) -> bool {
    if sign > 0.0 { locks.up } else { locks.down }
}
