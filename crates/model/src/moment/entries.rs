//! The algebra of long vectors: each is a short sum of terms coefficient · data · basis(q).

use std::sync::Arc;

use baresim_core::Generator;

use super::{Column, Extraction, Rational, require};

const MAX_TERM_COUNT: usize = 1024;

/// An elementwise function of q.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Basis {
    /// q to the power `exponent`, times log q if `has_log`.
    Power { exponent: f64, has_log: bool },
    /// p φ(q/p), with the reference p.
    DivergenceTerm(Generator, Column),
}

impl Basis {
    pub(super) const ONE: Self = Self::Power { exponent: 0.0, has_log: false };
    pub(super) const LINEAR: Self = Self::Power { exponent: 1.0, has_log: false };
}

#[derive(Clone, Debug)]
pub(super) struct EntryTerm {
    pub(super) coefficient: Rational,
    pub(super) data: Column,
    pub(super) basis: Basis,
    /// The record of each entry, unless it equals the entry's index or `basis` is constant.
    pub(super) record_indices: Option<Arc<Vec<u32>>>,
}

impl EntryTerm {
    fn multiply(&self, other: &Self) -> Extraction<Self> {
        let (basis, record_indices) = match (&self.basis, &other.basis) {
            (basis, _) if *basis == Basis::ONE => (other.basis.clone(), other.record_indices.clone()),
            (_, basis) if *basis == Basis::ONE => (self.basis.clone(), self.record_indices.clone()),
            (
                &Basis::Power { exponent: a, has_log: a_log },
                &Basis::Power { exponent: b, has_log: b_log },
            ) if !(a_log && b_log) && self.record_indices == other.record_indices => {
                (Basis::Power { exponent: a + b, has_log: a_log || b_log }, self.record_indices.clone())
            }
            _ => return Err("a product of entries of q is not separable"),
        };
        let coefficient = self.coefficient.multiply(&other.coefficient)?;
        Ok(Self { coefficient, data: self.data.multiply(&other.data), basis, record_indices })
    }

    /// `data` times `coefficient`, if that is constant.
    pub(super) fn fold_coefficient(&self) -> Option<Column> {
        Some(self.data.scale_by(self.coefficient.as_constant()?))
    }

    pub(super) fn get_record(&self, entry_index: usize) -> u32 {
        self.record_indices.as_ref().map_or(entry_index as u32, |indices| indices[entry_index])
    }
}

/// A vector of `len` entries.
#[derive(Clone, Debug)]
pub(super) struct Entries {
    pub(super) len: usize,
    pub(super) terms: Vec<EntryTerm>,
}

impl Entries {
    pub(super) fn from_term(coefficient: Rational, data: Column, basis: Basis) -> Self {
        Self {
            len: data.entry_count(),
            terms: vec![EntryTerm { coefficient, data, basis, record_indices: None }],
        }
    }

    pub(super) fn from_data(data: Column) -> Self {
        Self::from_term(Rational::from_constant(1.0), data, Basis::ONE)
    }

    pub(super) fn from_records(record_count: usize) -> Self {
        Self::from_term(Rational::from_constant(1.0), Column::from_constant(1.0, record_count), Basis::LINEAR)
    }

    /// `self` + `factor`·`other`.
    pub(super) fn add_scaled(mut self, factor: f64, other: &Self) -> Extraction<Self> {
        self.terms.extend(
            other.terms.iter().map(|term| EntryTerm { data: term.data.scale_by(factor), ..term.clone() }),
        );
        self.terms.retain(|term| term.data.as_constant() != Some(0.0));
        require(self.terms.len() <= MAX_TERM_COUNT, "a vector has too many terms").map(|()| self)
    }

    pub(super) fn multiply(&self, other: &Self) -> Extraction<Self> {
        require(self.terms.len() * other.terms.len() <= MAX_TERM_COUNT, "a vector has too many terms")?;
        let products = self.terms.iter().flat_map(|a| other.terms.iter().map(|b| a.multiply(b)));
        Ok(Self { len: self.len, terms: products.collect::<Extraction<_>>()? })
    }

    pub(super) fn gather(&self, indices: &Arc<Vec<u32>>) -> Self {
        let gather_term = |term: &EntryTerm| EntryTerm {
            coefficient: term.coefficient.clone(),
            data: term.data.gather(indices),
            basis: match &term.basis {
                Basis::DivergenceTerm(generator, reference) => {
                    Basis::DivergenceTerm(*generator, reference.gather(indices))
                }
                basis => basis.clone(),
            },
            record_indices: (term.basis != Basis::ONE).then(|| match term.record_indices {
                None => indices.clone(),
                Some(_) => Arc::new(indices.iter().map(|&index| term.get_record(index as usize)).collect()),
            }),
        };
        Self { len: indices.len(), terms: self.terms.iter().map(gather_term).collect() }
    }

    /// The (data, exponent, term) of a vector that is data · q to a constant power.
    pub(super) fn as_monomial(&self) -> Option<(Column, f64, &EntryTerm)> {
        let [term @ EntryTerm { basis: Basis::Power { exponent, has_log: false }, .. }] = &self.terms[..]
        else {
            return None;
        };
        Some((term.fold_coefficient()?, *exponent, term))
    }

    /// The elementwise power. `is_nonnegative` states that q ≥ 0.
    pub(super) fn raise_to_power(&self, power: f64, is_nonnegative: bool) -> Extraction<Self> {
        if let Some((data, exponent, term)) = self.as_monomial()
            && (power.fract() == 0.0 || is_nonnegative && data.compute_range().low >= 0.0)
        {
            let data = if power == -1.0 { data.map(f64::recip) } else { data.map(|x| x.powf(power)) };
            let basis = Basis::Power { exponent: exponent * power, has_log: false };
            let term = EntryTerm { coefficient: Rational::from_constant(1.0), data, basis, ..term.clone() };
            return Ok(Self { len: self.len, terms: vec![term] });
        }
        require([2.0, 3.0, 4.0].contains(&power), "a power of a vector is not a polynomial")?;
        (1..power as usize).try_fold(self.clone(), |product, _| product.multiply(self))
    }

    /// The elementwise logarithm, for q ≥ 0.
    pub(super) fn take_logarithm(&self) -> Extraction<Self> {
        let (data, exponent, term) =
            self.as_monomial().ok_or("a logarithm is not that of a multiple of q")?;
        let logarithm = EntryTerm {
            coefficient: Rational::from_constant(exponent),
            data: Column::from_constant(1.0, self.len),
            basis: Basis::Power { exponent: 0.0, has_log: true },
            record_indices: term.record_indices.clone(),
        };
        Self { len: self.len, terms: vec![logarithm] }.add_scaled(1.0, &Self::from_data(data.map(f64::ln)))
    }

    /// The terms `reference` · φ(`self`/`reference`), where `self` is a positive multiple of q.
    pub(super) fn apply_generator(&self, generator: Generator, reference: &Column) -> Extraction<Self> {
        match self.as_monomial() {
            Some((data, 1.0, term)) if data.as_constant().is_some_and(|multiple| multiple > 0.0) => {
                let basis = Basis::DivergenceTerm(generator, reference.scale_by(data.scale.recip()));
                let term =
                    EntryTerm { coefficient: Rational::from_constant(1.0), data, basis, ..term.clone() };
                Ok(Self { len: self.len, terms: vec![term] })
            }
            _ => Err("the argument of a divergence is not a multiple of q"),
        }
    }
}
