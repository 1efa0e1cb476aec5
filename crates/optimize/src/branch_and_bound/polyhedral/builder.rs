//! Creates the columns and rows of a formulation from polynomials, with one column for each distinct
//! definition.

use std::collections::HashMap;

use baresim_model::model::{Interval, Locks, UnivariateFunction};

use super::formulation::{Definition, Formulation, Integrality, Operand};
use super::interval_arithmetic::{add_intervals, is_empty};
use super::polynomial::{Monomial, Polynomial};
use super::quadratic::{decompose_quadratic_form, find_quadratic_forms, match_quadratic_monomial};
use crate::simplex::LinearRow;

/// Identifies a definition by the bits of its numbers.
#[derive(PartialEq, Eq, Hash)]
enum DefinitionKey {
    Linear(Vec<(usize, u64)>, u64),
    /// The index of the function in `FormulationBuilder::functions`, and the operand.
    Univariate(usize, usize, [u64; 2]),
    Product(usize, usize),
}

#[derive(Default)]
pub(super) struct FormulationBuilder {
    pub(super) formulation: Formulation,
    columns_by_key: HashMap<DefinitionKey, usize>,
    functions: Vec<UnivariateFunction>,
}

impl FormulationBuilder {
    pub(super) fn push_column(
        &mut self,
        definition: Definition,
        bounds: Interval,
        integrality: Integrality,
    ) -> usize {
        let formulation = &mut self.formulation;
        formulation.bounds.push(definition.enclose_range(&formulation.bounds).intersect(bounds));
        formulation.definitions.push(definition);
        formulation.integrality.push(integrality);
        formulation.locks.push(Locks::NONE);
        formulation.is_in_redundant_row.push(false);
        formulation.column_count() - 1
    }

    /// A column that is an integer if `is_integer`, with no bounds but those of its `definition`.
    pub(super) fn push_definition(&mut self, definition: Definition, is_integer: bool) -> usize {
        self.push_column(
            definition,
            Interval::REALS,
            if is_integer { Integrality::Implied } else { Integrality::Continuous },
        )
    }

    /// Adds the constraint Σ coefficient·x ∈ `range`, and locks its columns.
    pub(super) fn push_constraint(&mut self, terms: Vec<(usize, f64)>, range: Interval) {
        let locks = Locks { up: range.high.is_finite(), down: range.low.is_finite() };
        terms
            .iter()
            .for_each(|&(column, coefficient)| self.add_locks(column, locks.apply_sign(Some(coefficient))));
        match terms[..] {
            [(column, scale)] if self.try_restrict_operand(Operand { column, scale, offset: 0.0 }, range) => {
            }
            _ => self.formulation.rows.push(LinearRow { terms, range }),
        }
    }

    /// Adds Σ coefficient·x = 0, which the definitions and the other rows imply.
    pub(super) fn push_identity(&mut self, terms: Vec<(usize, f64)>) {
        terms.iter().for_each(|term| self.formulation.is_in_redundant_row[term.0] = true);
        self.formulation.rows.push(LinearRow { terms: merge_terms(terms), range: Interval::from_point(0.0) });
    }

    /// Confines `operand` to `range` by its column's bounds, unless they would cross. Returns whether it did.
    pub(super) fn try_restrict_operand(&mut self, operand: Operand, range: Interval) -> bool {
        let bounds = &mut self.formulation.bounds[operand.column];
        let restricted = bounds.intersect(operand.enclose_preimage(range));
        if !is_empty(restricted) {
            *bounds = restricted;
        }
        !is_empty(restricted)
    }

    pub(super) fn add_locks(&mut self, column: usize, locks: Locks) {
        self.formulation.locks[column].up |= locks.up;
        self.formulation.locks[column].down |= locks.down;
    }

    /// Adds the constraint `polynomial` ∈ `range`.
    pub(super) fn constrain_polynomial(&mut self, polynomial: &Polynomial, range: Interval) {
        let terms =
            self.linearize(polynomial, Locks { up: range.high.is_finite(), down: range.low.is_finite() });
        self.push_constraint(terms, add_intervals(range, Interval::from_point(-polynomial.constant)));
    }

    /// The terms of `polynomial`, without its constant, as a linear form in ascending order of column. `locks`
    /// select the form whose relaxation is tightest on the sides that matter.
    pub(super) fn linearize(&mut self, polynomial: &Polynomial, locks: Locks) -> Vec<(usize, f64)> {
        let (mut terms, mut replaced_columns) = (Vec::new(), Vec::new());
        for form in find_quadratic_forms(polynomial) {
            let signs = [(locks.up, 1.0), (locks.down, -1.0)].into_iter().filter(|side| side.0);
            let Some(squares) = signs.filter_map(|(_, sign)| decompose_quadratic_form(&form, sign)).next()
            else {
                continue;
            };
            let first_square = terms.len();
            for (weight, linear_form) in squares {
                let base = self.build_linear_operand(linear_form, 0.0);
                terms.push((self.build_power(base.column, 2.0), weight * base.scale * base.scale));
            }
            replaced_columns.extend(form.iter().map(|entry| entry.0));
            if locks == Locks::BOTH {
                // The other side is tighter with the envelopes of the original products.
                let mut identity = terms[first_square..].to_vec();
                identity.extend(form.iter().map(|&(i, j, value)| (self.build_product(i, j), -value)));
                self.push_identity(identity);
            }
        }
        replaced_columns.sort_unstable();
        for (monomial, &coefficient) in &polynomial.terms {
            if match_quadratic_monomial(monomial)
                .is_none_or(|(i, _)| replaced_columns.binary_search(&i).is_err())
            {
                terms.push((self.build_monomial(monomial), coefficient));
            }
        }
        merge_terms(terms)
    }

    /// `polynomial` as an affine function of one column.
    pub(super) fn build_operand(&mut self, polynomial: &Polynomial, locks: Locks) -> Operand {
        let terms = self.linearize(polynomial, locks);
        self.build_linear_operand(terms, polynomial.constant)
    }

    /// `polynomial` as a multiple of one column, which includes its constant.
    pub(super) fn build_multiple(&mut self, polynomial: &Polynomial, locks: Locks) -> Operand {
        let terms = self.linearize(polynomial, locks);
        match polynomial.constant {
            0.0 => self.build_linear_operand(terms, 0.0),
            constant => Operand::from_column(self.build_linear_column(terms, constant)),
        }
    }

    fn build_linear_operand(&mut self, mut terms: Vec<(usize, f64)>, offset: f64) -> Operand {
        match terms[..] {
            [] => Operand { column: 0, scale: 0.0, offset },
            [(column, scale)] => Operand { column, scale, offset },
            [(_, first_coefficient), ..] => {
                // A form and its negative share a column.
                let scale = first_coefficient.signum();
                terms.iter_mut().for_each(|term| term.1 *= scale);
                Operand { column: self.build_linear_column(terms, 0.0), scale, offset }
            }
        }
    }

    fn build_linear_column(&mut self, terms: Vec<(usize, f64)>, constant: f64) -> usize {
        let key = DefinitionKey::Linear(
            terms.iter().map(|term| (term.0, term.1.to_bits())).collect(),
            constant.to_bits(),
        );
        self.find_or_push(key, |builder| {
            let is_integer = constant.fract() == 0.0
                && terms.iter().all(|term| builder.formulation.is_integer(term.0) && term.1.fract() == 0.0);
            let column = builder.push_definition(Definition::Linear(terms.clone(), constant), is_integer);
            let terms = terms.into_iter().chain([(column, -1.0)]).collect();
            builder.formulation.rows.push(LinearRow { terms, range: Interval::from_point(-constant) });
            column
        })
    }

    pub(super) fn build_univariate(&mut self, function: UnivariateFunction, operand: Operand) -> usize {
        // The most recent functions are the likeliest to recur, and a missed one costs only a column.
        const MAX_COMPARED_COUNT: usize = 64;
        let recent = self.functions.iter().enumerate().rev().take(MAX_COMPARED_COUNT);
        let function_index = recent.filter(|entry| *entry.1 == function).map(|entry| entry.0).next();
        let function_index = function_index.unwrap_or_else(|| {
            self.functions.push(function);
            self.functions.len() - 1
        });
        let numbers = [operand.scale, operand.offset + 0.0].map(f64::to_bits);
        self.find_or_push(DefinitionKey::Univariate(function_index, operand.column, numbers), |builder| {
            let is_integer = matches!(function, UnivariateFunction::Power(exponent @ 0.0..) if exponent.fract() == 0.0)
                && builder.formulation.is_integer_operand(operand);
            builder.push_definition(Definition::Univariate(function, operand), is_integer)
        })
    }

    fn build_power(&mut self, column: usize, exponent: f64) -> usize {
        let is_binary = self.formulation.is_integer(column)
            && self.formulation.bounds[column].low >= 0.0
            && self.formulation.bounds[column].high <= 1.0;
        if exponent == 1.0 || is_binary && exponent > 0.0 {
            return column;
        }
        self.build_univariate(UnivariateFunction::Power(exponent), Operand::from_column(column))
    }

    pub(super) fn find_product(&self, a: usize, b: usize) -> Option<usize> {
        let square_index =
            || self.functions.iter().position(|&function| function == UnivariateFunction::SQUARE);
        let key = match a == b {
            true => DefinitionKey::Univariate(square_index()?, a, [1.0, 0.0].map(f64::to_bits)),
            false => DefinitionKey::Product(a.min(b), a.max(b)),
        };
        self.columns_by_key.get(&key).copied()
    }

    pub(super) fn build_product(&mut self, a: usize, b: usize) -> usize {
        if a == b {
            return self.build_power(a, 2.0);
        }
        self.find_or_push(DefinitionKey::Product(a.min(b), a.max(b)), |builder| {
            let is_integer = builder.formulation.is_integer(a) && builder.formulation.is_integer(b);
            builder.push_definition(Definition::Product(a, b), is_integer)
        })
    }

    fn build_monomial(&mut self, monomial: &Monomial) -> usize {
        if let [(a, first_exponent), (b, second_exponent)] = monomial[..]
            && [first_exponent, second_exponent].map(f64::from_bits) == [1.0; 2]
            && let Definition::Univariate(UnivariateFunction::Log, argument) = self.formulation.definitions[b]
            && argument == Operand::from_column(a)
        {
            return self.build_univariate(UnivariateFunction::XLogX, argument);
        }
        if let Some(logarithm) = self.find_convex_logarithm(monomial) {
            let operand = self.build_operand(&logarithm, Locks::BOTH);
            return self.build_univariate(UnivariateFunction::Exp, operand);
        }
        let powers: Vec<usize> = monomial
            .iter()
            .map(|&(column, exponent)| self.build_power(column, f64::from_bits(exponent)))
            .collect();
        powers[1..].iter().fold(powers[0], |product, &power| self.build_product(product, power))
    }

    /// The logarithm of a product of exponentials and of negative powers of positive columns. It is convex, so
    /// tangents alone relax the product from below.
    fn find_convex_logarithm(&mut self, monomial: &Monomial) -> Option<Polynomial> {
        let get_exponent = |builder: &Self, column: usize| match builder.formulation.definitions[column] {
            Definition::Univariate(UnivariateFunction::Exp, exponent) => Some(exponent),
            _ => None,
        };
        let is_convex_factor = |&(column, power): &(usize, u64)| {
            get_exponent(self, column).is_some()
                || f64::from_bits(power) < 0.0 && self.formulation.bounds[column].low > 0.0
        };
        (monomial.len() > 1 && monomial.iter().all(is_convex_factor)).then_some(())?;
        let mut logarithm = Polynomial::default();
        for &(column, power) in monomial {
            let log = get_exponent(self, column).unwrap_or_else(|| {
                Operand::from_column(
                    self.build_univariate(UnivariateFunction::Log, Operand::from_column(column)),
                )
            });
            logarithm.add_scaled(&log.into(), f64::from_bits(power));
        }
        Some(logarithm).filter(|logarithm| !logarithm.terms.is_empty())
    }

    fn find_or_push(&mut self, key: DefinitionKey, push: impl FnOnce(&mut Self) -> usize) -> usize {
        if let Some(&column) = self.columns_by_key.get(&key) {
            return column;
        }
        let column = push(self);
        self.columns_by_key.insert(key, column);
        column
    }
}

/// Sorts `terms` by column, and sums those of equal column.
pub(super) fn merge_terms(mut terms: Vec<(usize, f64)>) -> Vec<(usize, f64)> {
    terms.sort_by_key(|term| term.0);
    let sums =
        terms.chunk_by(|a, b| a.0 == b.0).map(|group| (group[0].0, group.iter().map(|term| term.1).sum()));
    sums.filter(|term: &(usize, f64)| term.1 != 0.0).collect()
}
