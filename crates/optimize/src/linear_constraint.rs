//! A linear constraint, stored in dense or sparse format according to its density.

use baresim_core::linalg::{add_scaled, dot};

/// `coefficients`·q + `constant` ≤ 0, or = 0 if `is_equality`.
#[derive(Clone, Debug)]
pub struct LinearConstraint {
    /// Variable indices in ascending order. `None` for dense storage, which has a coefficient for every
    /// variable.
    indices: Option<Vec<u32>>,
    coefficients: Vec<f64>,
    pub(crate) constant: f64,
    pub(crate) is_equality: bool,
    /// The cost per unit of violation, and therefore the upper bound on the multiplier. Infinite for a hard
    /// constraint.
    pub(crate) penalty: f64,
}

impl LinearConstraint {
    /// Creates a hard inequality over `variable_count` variables. `terms` must be sorted by variable index.
    pub fn new(
        variable_count: usize,
        terms: impl Iterator<Item = (usize, f64)> + Clone,
        constant: f64,
    ) -> Self {
        let (indices, coefficients) = if 4 * terms.clone().count() > variable_count {
            let mut dense = vec![0.0; variable_count];
            terms.for_each(|(index, coefficient)| dense[index] = coefficient);
            (None, dense)
        } else {
            let (indices, coefficients) =
                terms.map(|(index, coefficient)| (index as u32, coefficient)).unzip();
            (Some(indices), coefficients)
        };
        Self { indices, coefficients, constant, is_equality: false, penalty: f64::INFINITY }
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = (usize, f64)> + Clone {
        let variable_index =
            |position: usize| self.indices.as_ref().map_or(position, |indices| indices[position] as usize);
        self.coefficients
            .iter()
            .enumerate()
            .filter(|term| *term.1 != 0.0)
            .map(move |(position, &coefficient)| (variable_index(position), coefficient))
    }

    pub(crate) fn stored_count(&self) -> usize {
        self.coefficients.len()
    }

    /// Returns Σ `map_term`(coefficient, entry) over the constraint's variables. `map_term` must return 0 for
    /// a coefficient of 0.
    pub(crate) fn sum_mapped_terms(&self, entries: &[f64], map_term: impl Fn(f64, f64) -> f64) -> f64 {
        match &self.indices {
            None => baresim_core::linalg::sum_pairs(&self.coefficients, entries, map_term),
            Some(indices) => indices
                .iter()
                .zip(&self.coefficients)
                .map(|(&k, &coefficient)| map_term(coefficient, entries[k as usize]))
                .sum(),
        }
    }

    pub fn dot(&self, entries: &[f64]) -> f64 {
        if self.indices.is_none() {
            dot(&self.coefficients, entries)
        } else {
            self.sum_mapped_terms(entries, |coefficient, x| coefficient * x)
        }
    }

    /// Returns the constraint violation at `point`.
    pub(crate) fn compute_violation(&self, point: &[f64]) -> f64 {
        let value = self.dot(point) + self.constant;
        if self.is_equality { value.abs() } else { value.max(0.0) }
    }

    /// Adds `factor` times the coefficients to `chunk`, whose first element belongs to variable
    /// `first_index`.
    pub(crate) fn add_scaled_to(&self, chunk: &mut [f64], first_index: usize, factor: f64) {
        let Some(indices) = &self.indices else {
            return add_scaled(chunk, factor, &self.coefficients[first_index..]);
        };
        let (start, end) =
            (indices.partition_point(|&index| (index as usize) < first_index), first_index + chunk.len());
        let terms = indices[start..].iter().zip(&self.coefficients[start..]);
        terms
            .take_while(|term| (*term.0 as usize) < end)
            .for_each(|(&k, coefficient)| chunk[k as usize - first_index] += factor * coefficient);
    }

    /// Calls `visit` with the variable index and coefficient of each stored term whose index is in `range`.
    #[inline]
    pub(crate) fn for_each_term_in(&self, range: std::ops::Range<usize>, mut visit: impl FnMut(usize, f64)) {
        let Some(indices) = &self.indices else {
            return range
                .clone()
                .zip(&self.coefficients[range])
                .for_each(|(k, &coefficient)| visit(k, coefficient));
        };
        let start = indices.partition_point(|&index| (index as usize) < range.start);
        let terms = indices[start..].iter().map(|&k| k as usize).zip(&self.coefficients[start..]);
        terms.take_while(|term| term.0 < range.end).for_each(|(k, &coefficient)| visit(k, coefficient));
    }

    /// Sets the element of `entries` for each variable of the constraint to `map_term`(index, coefficient).
    pub(crate) fn scatter_terms(&self, entries: &mut [f64], map_term: impl Fn(usize, f64) -> f64) {
        match &self.indices {
            None => (0..)
                .zip(entries)
                .zip(&self.coefficients)
                .for_each(|((k, entry), &coefficient)| *entry = map_term(k, coefficient)),
            Some(_) => self.terms().for_each(|(k, coefficient)| entries[k] = map_term(k, coefficient)),
        }
    }
}
