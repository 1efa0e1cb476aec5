//! Sums of monomials in the columns. Products are kept in this form until a row needs their columns, so that
//! equal products share a column however they were written, and quadratic forms can be recognized.

use std::collections::BTreeMap;

/// A product of powers: each column, in ascending order, with the bits of its nonzero exponent.
pub(super) type Monomial = Vec<(usize, u64)>;

pub(super) fn create_power(column: usize, exponent: f64) -> Monomial {
    vec![(column, exponent.to_bits())]
}

fn multiply_monomials(a: &Monomial, b: &Monomial) -> Monomial {
    let mut factors = [a.as_slice(), b].concat();
    factors.sort_by_key(|factor| factor.0);
    let add_exponents = |group: &[(usize, u64)]| {
        let exponent: f64 = group.iter().map(|factor| f64::from_bits(factor.1)).sum();
        (exponent != 0.0).then_some((group[0].0, exponent.to_bits()))
    };
    factors.chunk_by(|a, b| a.0 == b.0).filter_map(add_exponents).collect()
}

#[derive(Clone, Debug, Default)]
pub(super) struct Polynomial {
    /// The nonzero coefficient of each nonempty monomial.
    pub(super) terms: BTreeMap<Monomial, f64>,
    pub(super) constant: f64,
}

impl Polynomial {
    pub(super) fn from_constant(constant: f64) -> Self {
        Self { terms: BTreeMap::new(), constant }
    }

    pub(super) fn from_monomial(monomial: Monomial, coefficient: f64) -> Self {
        let mut polynomial = Self::default();
        polynomial.add_term(monomial, coefficient);
        polynomial
    }

    pub(super) fn from_column(column: usize) -> Self {
        Self::from_monomial(create_power(column, 1.0), 1.0)
    }

    /// The monomial and its coefficient, if there is exactly one.
    pub(super) fn as_single_term(&self) -> Option<(&Monomial, f64)> {
        self.terms
            .first_key_value()
            .filter(|_| self.terms.len() == 1)
            .map(|(monomial, &value)| (monomial, value))
    }

    /// The column and its coefficient, if the polynomial is an affine function of one column.
    pub(super) fn as_single_column(&self) -> Option<(usize, f64)> {
        let (monomial, coefficient) = self.as_single_term()?;
        (*monomial == create_power(monomial[0].0, 1.0)).then_some((monomial[0].0, coefficient))
    }

    pub(super) fn add_term(&mut self, monomial: Monomial, coefficient: f64) {
        if monomial.is_empty() {
            self.constant += coefficient;
            return;
        }
        match self.terms.remove(&monomial).unwrap_or(0.0) + coefficient {
            0.0 => {}
            sum => _ = self.terms.insert(monomial, sum),
        }
    }

    pub(super) fn add_scaled(&mut self, other: &Self, factor: f64) {
        self.constant += factor * other.constant;
        other
            .terms
            .iter()
            .for_each(|(monomial, coefficient)| self.add_term(monomial.clone(), factor * coefficient));
    }

    pub(super) fn subtract(&self, other: &Self) -> Self {
        let mut difference = self.clone();
        difference.add_scaled(other, -1.0);
        difference
    }

    pub(super) fn multiply(&self, other: &Self) -> Self {
        let mut product = Self::default();
        product.add_scaled(other, self.constant);
        for (monomial, coefficient) in &self.terms {
            product.add_term(monomial.clone(), coefficient * other.constant);
            for (other_monomial, other_coefficient) in &other.terms {
                product
                    .add_term(multiply_monomials(monomial, other_monomial), coefficient * other_coefficient);
            }
        }
        product
    }
}
