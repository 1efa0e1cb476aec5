//! Assigns an index to each distinct moment, scalar and symbol of a problem during extraction.

use std::sync::Arc;

use super::entries::{Basis, Entries, EntryTerm};
use super::{
    Column, Extraction, Factor, Feature, MASS_MOMENT, MomentProblem, Partition, Polynomial, Rational, Scalar,
    ScalarKind, require,
};
use crate::model::{Interval, UnivariateFunction};

/// Each scalar costs a pass over the records in every iteration of the outer search.
pub(super) const MAX_SCALAR_COUNT: usize = 32;

/// A column is centered if its midpoint exceeds this multiple of its width, since it is then nearly parallel
/// to the column of ones.
const MAX_OFFSET_RATIO: f64 = 2.0;

/// A column is stored as triplets if at most one entry in this many is nonzero.
const SPARSITY_RATIO: usize = 8;

/// A function of the moments and scalars that is not rational.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Symbol {
    Divergence,
    /// An increasing function.
    Function(UnivariateFunction, Rational),
    Tail {
        values: Column,
        level: f64,
        is_cvar: bool,
    },
    /// The maximum or minimum of q/`limits`.
    Extreme {
        limits: Column,
        is_maximum: bool,
    },
}

/// The problem under construction.
pub(super) struct Registry {
    pub(super) problem: MomentProblem,
    pub(super) symbols: Vec<Symbol>,
    /// The scalar that stands for each symbol other than a `Tail`, once it is needed.
    pub(super) symbol_scalars: Vec<Option<usize>>,
    /// The moment index of each data column, with the column and the indices of its minimum and maximum.
    data_columns: Vec<(usize, Column, [usize; 2])>,
}

impl Registry {
    pub(super) fn new(problem: MomentProblem) -> Self {
        let mut registry =
            Self { problem, symbols: Vec::new(), symbol_scalars: Vec::new(), data_columns: Vec::new() };
        let ones = Column::from_constant(1.0, registry.problem.record_count());
        registry.add_feature(Feature::Data(ones), Interval::from_point(1.0));
        registry
    }

    /// Allocates `count` moments whose coefficients are in `range`, and returns the first index.
    fn add_moments(&mut self, count: usize, range: Interval) -> usize {
        let first_index = self.problem.moment_count();
        self.problem.coefficient_ranges.resize(first_index + count, range);
        first_index
    }

    pub(super) fn add_feature(&mut self, feature: Feature, range: Interval) -> usize {
        let moment_index = self.add_moments(1, range);
        self.problem.features.push((moment_index, feature));
        moment_index
    }

    pub(super) fn add_scalar(&mut self, kind: ScalarKind, range: Interval) -> Extraction<usize> {
        require(self.problem.scalars.len() < MAX_SCALAR_COUNT, "more than 32 scalars must be fixed")?;
        self.problem.scalars.push(Scalar { kind, range });
        Ok(self.problem.scalars.len() - 1)
    }

    pub(super) fn add_symbol(&mut self, symbol: Symbol) -> Extraction<Rational> {
        let index = self.symbols.iter().position(|other| *other == symbol).unwrap_or_else(|| {
            self.symbols.push(symbol);
            self.symbol_scalars.push(None);
            self.symbols.len() - 1
        });
        require(index < 4 * MAX_SCALAR_COUNT, "there are too many nonlinear functions of moments")?;
        Ok(Rational::from_factor(Factor::Symbol(index)))
    }

    /// Σq.
    pub(super) fn get_mass(&self) -> Polynomial {
        match self.problem.is_simplex {
            true => Polynomial::from_constant(1.0),
            false => Polynomial::from_factor(Factor::Moment(MASS_MOMENT)),
        }
    }

    /// `column`·q. Columns that are affine functions of each other share one moment.
    pub(super) fn build_moment(&mut self, column: &Column) -> Extraction<Polynomial> {
        let range = compute_finite_range(column)?;
        if range.width() == 0.0 {
            return Ok(self.get_mass().scale_by(range.low));
        }
        let find_relation = |(moment_index, other, extreme_indices): &(usize, Column, [usize; 2])| {
            Some((*moment_index, column.find_affine_relation(other, *extreme_indices)?))
        };
        let (moment_index, (slope, offset)) =
            self.data_columns.iter().find_map(find_relation).unwrap_or_else(|| {
                let midpoint = range.low.midpoint(range.high);
                let offset = if midpoint.abs() > MAX_OFFSET_RATIO * range.width() { midpoint } else { 0.0 };
                let extreme_indices =
                    [range.low, range.high].map(|end| column.iter().position(|x| x == end).unwrap_or(0));
                let column = if offset == 0.0 { column.clone() } else { column.map(|x| x - offset) };
                let moment_index =
                    self.add_feature(Feature::Data(column.clone()), range.scale_and_shift(1.0, -offset));
                self.data_columns.push((moment_index, column, extreme_indices));
                (moment_index, (1.0, offset))
            });
        Ok(self
            .get_mass()
            .scale_by(offset)
            .add_scaled(slope, &Polynomial::from_factor(Factor::Moment(moment_index))))
    }

    /// The sum of `entries`.
    pub(super) fn sum_entries(&mut self, entries: &Entries) -> Extraction<Rational> {
        let (mut addends, mut nonlinear_terms) = (Vec::new(), Vec::new());
        for term in &entries.terms {
            let sum = if term.basis == Basis::ONE {
                Polynomial::from_constant(term.data.compute_sum())
            } else if term.basis != Basis::LINEAR {
                nonlinear_terms.push(term);
                continue;
            } else if is_sparse(term, self.problem.record_count()) {
                Polynomial::from_factor(Factor::Moment(self.add_triplets(term, |_| 0, 1)?))
            } else {
                self.build_moment(&self.arrange_by_record(term))?
            };
            addends.push(term.coefficient.multiply(&sum.into())?);
        }
        if !nonlinear_terms.is_empty() {
            addends.push(self.sum_nonlinear_terms(&nonlinear_terms)?);
        }
        Rational::from_sum(addends)
    }

    /// The coefficient of each record in the sum of the linear `term`.
    fn arrange_by_record(&self, term: &EntryTerm) -> Column {
        let Some(record_indices) = &term.record_indices else { return term.data.clone() };
        let mut coefficients = vec![0.0; self.problem.record_count()];
        record_indices
            .iter()
            .zip(term.data.iter())
            .for_each(|(&record, x)| coefficients[record as usize] += x);
        Column::from_shared(&Arc::new(coefficients))
    }

    /// The sum of `entries` over each of `group_count` groups. `groups` has the group of each entry.
    pub(super) fn sum_groups(
        &mut self,
        entries: &Entries,
        groups: &Arc<Vec<u32>>,
        group_count: usize,
    ) -> Extraction<Vec<Rational>> {
        let mut sums = vec![Rational::default(); group_count];
        for term in &entries.terms {
            let term_sums: Vec<Polynomial> = if term.basis == Basis::ONE {
                let mut totals = vec![0.0; group_count];
                groups.iter().zip(term.data.iter()).for_each(|(&group, x)| totals[group as usize] += x);
                totals.into_iter().map(Polynomial::from_constant).collect()
            } else {
                require(term.basis == Basis::LINEAR, "a nonlinear function of q is summed by group")?;
                let (first_index, scale) = match term.record_indices {
                    None => self.add_partition(&term.data, groups, group_count)?,
                    Some(_) => (self.add_triplets(term, |index| groups[index], group_count)?, 1.0),
                };
                let build_sum =
                    |group| Polynomial::from_factor(Factor::Moment(first_index + group)).scale_by(scale);
                (0..group_count).map(build_sum).collect()
            };
            for (sum, term_sum) in sums.iter_mut().zip(term_sums) {
                *sum = sum.add_scaled(1.0, &term.coefficient.multiply(&term_sum.into())?)?;
            }
        }
        Ok(sums)
    }

    /// Returns the index of the moment of group 0, and the factor that turns each moment into its sum.
    fn add_partition(
        &mut self,
        data: &Column,
        groups: &Arc<Vec<u32>>,
        count: usize,
    ) -> Extraction<(usize, f64)> {
        let (weights, scale) = data.as_constant().map_or((Some(data.clone()), 1.0), |value| (None, value));
        let is_equal = |other: &&Partition| {
            other.cell_count == count && other.cells == *groups && other.weights == weights
        };
        if let Some(partition) = self.problem.partitions.iter().find(is_equal) {
            return Ok((partition.memberships[0].1 as usize, scale));
        }
        let range = weights.as_ref().map_or(Ok(Interval::from_point(1.0)), compute_finite_range)?;
        let first_index = self.add_moments(count, Interval::from_values([0.0, range.low, range.high]));
        let memberships = (0..count as u32).zip(first_index as u32..).collect();
        self.problem.partitions.push(Partition {
            cells: groups.clone(),
            cell_count: count,
            weights,
            memberships,
        });
        Ok((first_index, scale))
    }

    /// Stores the sums of the linear `term` over groups as triplets, and returns the index of the first moment.
    fn add_triplets(
        &mut self,
        term: &EntryTerm,
        get_group: impl Fn(usize) -> u32,
        count: usize,
    ) -> Extraction<usize> {
        compute_finite_range(&term.data)?;
        let first_index = self.add_moments(count, Interval::from_point(0.0));
        for (index, x) in term.data.iter().enumerate().filter(|entry| entry.1 != 0.0) {
            let moment_index = first_index + get_group(index) as usize;
            // A record may occur several times in one group, so the coefficients of each sign are summed.
            let range = &mut self.problem.coefficient_ranges[moment_index];
            *(if x < 0.0 { &mut range.low } else { &mut range.high }) += x;
            self.problem.triplets.push((term.get_record(index), moment_index as u32, x));
        }
        Ok(first_index)
    }
}

fn is_sparse(term: &EntryTerm, record_count: usize) -> bool {
    term.data.iter().filter(|&x| x != 0.0).nth(record_count / SPARSITY_RATIO).is_none()
}

pub(super) fn compute_finite_range(column: &Column) -> Extraction<Interval> {
    let range = column.compute_range();
    require(range.width().is_finite(), "a coefficient is not finite").map(|()| range)
}
