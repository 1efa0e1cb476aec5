//! A constant vector that shares the storage of the expression graph.

use std::sync::Arc;

use crate::model::Interval;

/// Two entries that differ by at most this fraction of their magnitude differ only by rounding.
const ROUNDING_TOLERANCE: f64 = 4.0 * f64::EPSILON;

/// `scale` times a range of a shared vector, or times a vector of ones.
#[derive(Clone, Debug)]
pub struct Column {
    pub scale: f64,
    /// The vector and the offset of the range.
    storage: Option<(Arc<Vec<f64>>, usize)>,
    len: usize,
}

impl Column {
    pub fn from_constant(value: f64, len: usize) -> Self {
        Self { scale: value, storage: None, len }
    }

    pub(super) fn from_shared(values: &Arc<Vec<f64>>) -> Self {
        Self { scale: 1.0, storage: Some((values.clone(), 0)), len: values.len() }.simplify()
    }

    /// Drops the storage if all entries are equal.
    fn simplify(self) -> Self {
        match self.values() {
            Some(values @ &[first, ..]) if values.iter().all(|&x| x == first) => {
                Self::from_constant(self.scale * first, self.len)
            }
            _ => self,
        }
    }

    /// The entries before multiplication by `scale`, or `None` if they are all 1.
    pub fn values(&self) -> Option<&[f64]> {
        self.storage.as_ref().map(|(values, offset)| &values[*offset..][..self.len])
    }

    pub fn entry_count(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        self.storage.as_ref().map_or(self.scale, |(values, offset)| self.scale * values[offset + index])
    }

    pub fn iter(&self) -> impl Iterator<Item = f64> + Clone {
        let (values, scale) = (self.values(), self.scale);
        (0..self.len).map(move |index| values.map_or(scale, |values| scale * values[index]))
    }

    /// The value of every entry, if they are all equal.
    pub fn as_constant(&self) -> Option<f64> {
        self.storage.is_none().then_some(self.scale)
    }

    pub(super) fn slice(&self, offset: usize, len: usize) -> Self {
        let storage = self.storage.as_ref().map(|(values, start)| (values.clone(), start + offset));
        Self { scale: self.scale, storage, len }.simplify()
    }

    /// Broadcasts a column of length 1 to `len` entries.
    pub(super) fn broadcast(&self, len: usize) -> Self {
        if self.len == len { self.clone() } else { Self::from_constant(self.scale, len) }
    }

    pub(super) fn scale_by(&self, factor: f64) -> Self {
        Self { scale: self.scale * factor, ..self.clone() }
    }

    pub(super) fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        match self.as_constant() {
            Some(value) => Self::from_constant(function(value), self.len),
            None => self.iter().map(function).collect(),
        }
    }

    pub(super) fn multiply(&self, other: &Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (Some(factor), _) => other.scale_by(factor),
            (_, Some(factor)) => self.scale_by(factor),
            _ => self.iter().zip(other.iter()).map(|(a, b)| a * b).collect(),
        }
    }

    pub(super) fn add(&self, other: &Self) -> Self {
        match (self.as_constant(), other.as_constant()) {
            (Some(0.0), _) => other.clone(),
            (Some(a), Some(b)) => Self::from_constant(a + b, self.len),
            _ => self.iter().zip(other.iter()).map(|(a, b)| a + b).collect(),
        }
    }

    pub(super) fn gather(&self, indices: &[u32]) -> Self {
        match self.as_constant() {
            Some(value) => Self::from_constant(value, indices.len()),
            None => indices.iter().map(|&index| self.get(index as usize)).collect(),
        }
    }

    pub fn compute_sum(&self) -> f64 {
        // Summing in blocks keeps the rounding error near that of one block.
        let sum_blocks = |values: &[f64]| values.chunks(256).map(|block| block.iter().sum::<f64>()).sum();
        self.scale * self.values().map_or(self.len as f64, sum_blocks)
    }

    /// The interval hull of the entries, which is the whole line if one is NaN.
    pub fn compute_range(&self) -> Interval {
        let Some(values) = self.values() else { return Interval::from_values([self.scale]) };
        let (mut low, mut high, mut has_nan) = (f64::INFINITY, f64::NEG_INFINITY, false);
        for &x in values {
            (low, high) = (if x < low { x } else { low }, if x > high { x } else { high });
            has_nan |= x.is_nan();
        }
        if has_nan { Interval::REALS } else { Interval::from_values([self.scale * low, self.scale * high]) }
    }

    /// The factor with `self` = factor·`other` up to rounding.
    pub(super) fn find_ratio(&self, other: &Self) -> Option<f64> {
        let pivot = other.iter().position(|x| x != 0.0)?;
        let ratio = self.get(pivot) / other.get(pivot);
        let is_close = |(x, y): (f64, f64)| (ratio * y - x).abs() <= ROUNDING_TOLERANCE * x.abs();
        self.iter().zip(other.iter()).all(is_close).then_some(ratio)
    }

    /// The (slope, offset) with `self` = slope·`other` + offset up to rounding. `extreme_indices` are the
    /// indices of the minimum and the maximum of `other`.
    pub(super) fn find_affine_relation(
        &self,
        other: &Self,
        extreme_indices: [usize; 2],
    ) -> Option<(f64, f64)> {
        let [low, high] = extreme_indices;
        let slope = (self.get(high) - self.get(low)) / (other.get(high) - other.get(low));
        let offset = self.get(low) - slope * other.get(low);
        let magnitude = self.get(low).abs().max(self.get(high).abs()).max(offset.abs());
        let is_close =
            |(x, y): (f64, f64)| (slope * y + offset - x).abs() <= 2.0 * ROUNDING_TOLERANCE * magnitude;
        if let Some(ratio) = self.find_ratio(other) {
            return Some((ratio, 0.0));
        }
        // An absolute tolerance would hide the small entries of a column that spans many magnitudes, unless the
        // offset has already rounded them.
        (offset.abs() >= 1e-3 * magnitude && self.iter().zip(other.iter()).all(is_close))
            .then_some((slope, offset))
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len && self.iter().eq(other.iter())
    }
}

impl FromIterator<f64> for Column {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self::from_shared(&Arc::new(values.into_iter().collect()))
    }
}
