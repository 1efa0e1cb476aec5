//! Sparse polynomials and rational functions in moments and scalars.

use super::{Extraction, require};
use crate::model::Interval;

const MAX_DEGREE: usize = 8;

/// A product of polynomials may have at most this many terms before they are merged.
const MAX_TERM_COUNT: usize = 1 << 14;

const SCALAR_TAG: u32 = 1 << 30;
const SYMBOL_TAG: u32 = 1 << 31;
const NO_FACTOR: u32 = u32::MAX;

/// A variable of a polynomial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Factor {
    Moment(usize),
    Scalar(usize),
    /// A function of the other factors. It occurs only during extraction.
    Symbol(usize),
}

impl Factor {
    fn encode(self) -> u32 {
        match self {
            Self::Moment(index) => index as u32,
            Self::Scalar(index) => index as u32 | SCALAR_TAG,
            Self::Symbol(index) => index as u32 | SYMBOL_TAG,
        }
    }

    fn decode(code: u32) -> Self {
        match code {
            ..SCALAR_TAG => Self::Moment(code as usize),
            SCALAR_TAG..SYMBOL_TAG => Self::Scalar((code ^ SCALAR_TAG) as usize),
            _ => Self::Symbol((code ^ SYMBOL_TAG) as usize),
        }
    }
}

/// A product of factors, in ascending order and with repetitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Monomial([u32; MAX_DEGREE]);

impl Monomial {
    pub const ONE: Self = Self([NO_FACTOR; MAX_DEGREE]);

    fn from_factors(factors: impl IntoIterator<Item = Factor>) -> Extraction<Self> {
        let mut codes = Self::ONE.0;
        for (position, factor) in factors.into_iter().enumerate() {
            *codes.get_mut(position).ok_or("a polynomial has a degree above 8")? = factor.encode();
        }
        codes.sort_unstable();
        Ok(Self(codes))
    }

    pub fn factors(self) -> impl Iterator<Item = Factor> + Clone {
        self.0.into_iter().take_while(|&code| code != NO_FACTOR).map(Factor::decode)
    }

    /// The index of the first moment among the factors.
    pub fn moment(self) -> Option<usize> {
        (self.0[0] < SCALAR_TAG).then_some(self.0[0] as usize)
    }

    pub fn scalars(self) -> impl Iterator<Item = usize> + Clone {
        self.factors()
            .filter_map(|factor| if let Factor::Scalar(index) = factor { Some(index) } else { None })
    }

    /// The only factor of a monomial of degree 1.
    pub fn as_single_factor(self) -> Option<Factor> {
        (self.0[0] != NO_FACTOR && self.0[1] == NO_FACTOR).then(|| Factor::decode(self.0[0]))
    }

    /// The number of times that `factor` occurs.
    pub fn get_exponent(self, factor: Factor) -> usize {
        self.factors().filter(|&other| other == factor).count()
    }
}

/// A sum of distinct monomials with nonzero coefficients, in ascending order. The constant comes last.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Polynomial(Vec<(Monomial, f64)>);

impl Polynomial {
    pub(super) fn from_terms(terms: impl IntoIterator<Item = (Monomial, f64)>) -> Self {
        let mut terms = Vec::from_iter(terms);
        terms.sort_by_key(|term| term.0);
        terms.dedup_by(|next, first| {
            first.1 += if next.0 == first.0 { next.1 } else { 0.0 };
            next.0 == first.0
        });
        terms.retain(|term| term.1 != 0.0);
        Self(terms)
    }

    pub(super) fn from_constant(value: f64) -> Self {
        Self::from_terms([(Monomial::ONE, value)])
    }

    pub(super) fn from_factor(factor: Factor) -> Self {
        let mut monomial = Monomial::ONE;
        monomial.0[0] = factor.encode();
        Self(vec![(monomial, 1.0)])
    }

    pub fn terms(&self) -> &[(Monomial, f64)] {
        &self.0
    }

    pub fn has_moments(&self) -> bool {
        self.0.first().is_some_and(|term| term.0.moment().is_some())
    }

    pub fn contains(&self, factor: Factor) -> bool {
        self.0.iter().any(|term| term.0.get_exponent(factor) > 0)
    }

    pub(super) fn as_constant(&self) -> Option<f64> {
        match self.0[..] {
            [] => Some(0.0),
            [(Monomial::ONE, value)] => Some(value),
            _ => None,
        }
    }

    /// The (factor, slope, constant) of an affine function of one factor.
    pub(super) fn as_single_factor(&self) -> Option<(Factor, f64, f64)> {
        match self.0[..] {
            [(monomial, slope)] => Some((monomial.as_single_factor()?, slope, 0.0)),
            [(monomial, slope), (Monomial::ONE, constant)] => {
                Some((monomial.as_single_factor()?, slope, constant))
            }
            _ => None,
        }
    }

    pub(super) fn scale_by(&self, factor: f64) -> Self {
        Self::from_terms(self.0.iter().map(|&(monomial, coefficient)| (monomial, factor * coefficient)))
    }

    /// `self` + `factor`·`other`.
    pub(super) fn add_scaled(&self, factor: f64, other: &Self) -> Self {
        let scaled = other.0.iter().map(|&(monomial, coefficient)| (monomial, factor * coefficient));
        Self::from_terms(self.0.iter().copied().chain(scaled))
    }

    pub(super) fn multiply(&self, other: &Self) -> Extraction<Self> {
        let term_count = self.0.len() * other.0.len();
        require(term_count <= MAX_TERM_COUNT.max(self.0.len()).max(other.0.len()), "a product is too long")?;
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let products =
            pairs.map(|(a, b)| Ok((Monomial::from_factors(a.0.factors().chain(b.0.factors()))?, a.1 * b.1)));
        Ok(Self::from_terms(products.collect::<Extraction<Vec<_>>>()?))
    }

    /// Replaces each factor by the one that `replace` returns.
    pub(super) fn rename_factors(
        &self,
        mut replace: impl FnMut(Factor) -> Extraction<Factor>,
    ) -> Extraction<Self> {
        let mut rename_term = |&(monomial, coefficient): &(Monomial, f64)| {
            let factors: Vec<Factor> = monomial.factors().map(&mut replace).collect::<Extraction<_>>()?;
            Ok((Monomial::from_factors(factors)?, coefficient))
        };
        Ok(Self::from_terms(self.0.iter().map(&mut rename_term).collect::<Extraction<Vec<_>>>()?))
    }

    pub fn evaluate(&self, moments: &[f64], scalars: &[f64]) -> f64 {
        let evaluate_factor = |factor| get_factor_value(factor, moments, scalars);
        self.0.iter().map(|term| term.1 * term.0.factors().map(evaluate_factor).product::<f64>()).sum()
    }

    /// Adds `weight` times the partial derivatives with respect to the scalars to `gradient`.
    pub fn add_scalar_gradient(&self, moments: &[f64], scalars: &[f64], weight: f64, gradient: &mut [f64]) {
        for &(monomial, coefficient) in &self.0 {
            for (position, factor) in monomial.factors().enumerate() {
                if let Factor::Scalar(index) = factor {
                    let others = monomial.factors().enumerate().filter(|other| other.0 != position);
                    let product: f64 =
                        others.map(|other| get_factor_value(other.1, moments, scalars)).product();
                    gradient[index] += weight * coefficient * product;
                }
            }
        }
    }

    /// The natural interval extension of the sum of `terms`, widened by its rounding error.
    pub fn enclose_terms(
        terms: impl IntoIterator<Item = (Monomial, f64)>,
        get_range: impl Fn(Factor) -> Interval,
    ) -> Interval {
        const RELATIVE_ERROR: f64 = 16.0 * f64::EPSILON;
        terms.into_iter().fold(Interval::from_point(0.0), |sum, (monomial, coefficient)| {
            let start = Interval::from_point(coefficient);
            let term = monomial.factors().fold(start, |product, factor| product.multiply(get_range(factor)));
            Interval::new(
                sum.low + term.low - RELATIVE_ERROR * term.low.abs(),
                sum.high + term.high + RELATIVE_ERROR * term.high.abs(),
            )
        })
    }
}

fn get_factor_value(factor: Factor, moments: &[f64], scalars: &[f64]) -> f64 {
    match factor {
        Factor::Moment(index) => moments[index],
        Factor::Scalar(index) => scalars[index],
        Factor::Symbol(_) => f64::NAN,
    }
}

/// `numerator` divided by the product of `denominators`, none of which is constant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rational {
    pub(super) numerator: Polynomial,
    pub(super) denominators: Vec<Polynomial>,
}

impl From<Polynomial> for Rational {
    fn from(numerator: Polynomial) -> Self {
        Self { numerator, denominators: Vec::new() }
    }
}

impl Rational {
    pub(super) fn from_constant(value: f64) -> Self {
        Polynomial::from_constant(value).into()
    }

    pub(super) fn from_factor(factor: Factor) -> Self {
        Polynomial::from_factor(factor).into()
    }

    pub(super) fn as_polynomial(&self) -> Option<&Polynomial> {
        self.denominators.is_empty().then_some(&self.numerator)
    }

    pub(super) fn as_constant(&self) -> Option<f64> {
        self.as_polynomial()?.as_constant()
    }

    pub(super) fn scale_by(&self, factor: f64) -> Self {
        Self { numerator: self.numerator.scale_by(factor), denominators: self.denominators.clone() }
    }

    /// `self` + `factor`·`other`, over the least common multiple of the two lists of denominators.
    pub(super) fn add_scaled(&self, factor: f64, other: &Self) -> Extraction<Self> {
        let (mut sum, mut unmatched) = (self.clone(), Vec::from_iter(&self.denominators));
        for denominator in &other.denominators {
            if let Some(position) = unmatched.iter().position(|&own| own == denominator) {
                unmatched.swap_remove(position);
            } else {
                sum.numerator = sum.numerator.multiply(denominator)?;
                sum.denominators.push(denominator.clone());
            }
        }
        let addend = unmatched.into_iter().try_fold(other.numerator.clone(), |x, y| x.multiply(y))?;
        sum.numerator = sum.numerator.add_scaled(factor, &addend);
        Ok(sum)
    }

    /// The sum of `addends`, in time linear in their total length if none has a denominator.
    pub(super) fn from_sum(addends: Vec<Self>) -> Extraction<Self> {
        let (polynomials, ratios): (Vec<_>, Vec<_>) =
            addends.into_iter().partition(|x| x.denominators.is_empty());
        let sum = Polynomial::from_terms(polynomials.into_iter().flat_map(|x| x.numerator.0));
        ratios.iter().try_fold(sum.into(), |sum: Self, ratio| sum.add_scaled(1.0, ratio))
    }

    pub(super) fn multiply(&self, other: &Self) -> Extraction<Self> {
        let denominators = [&self.denominators[..], &other.denominators].concat();
        Ok(Self { numerator: self.numerator.multiply(&other.numerator)?, denominators })
    }

    pub(super) fn invert(&self) -> Extraction<Self> {
        let numerator =
            self.denominators.iter().try_fold(Polynomial::from_constant(1.0), |x, y| x.multiply(y))?;
        Ok(match self.numerator.as_constant() {
            Some(constant) => numerator.scale_by(constant.recip()).into(),
            None => Self { numerator, denominators: vec![self.numerator.clone()] },
        })
    }

    pub fn evaluate(&self, moments: &[f64], scalars: &[f64]) -> f64 {
        let divisor: f64 = self.denominators.iter().map(|factor| factor.evaluate(moments, scalars)).product();
        self.numerator.evaluate(moments, scalars) / divisor
    }
}
