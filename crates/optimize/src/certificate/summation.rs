//! Compensated summation that also tracks the scale of its rounding error.

/// The relative error that is allowed for each term of a sum. It covers the term's own evaluation and the
/// rounding of its coefficient when the model was built.
pub(super) const TERM_ERROR: f64 = 4.0 * f64::EPSILON;

/// A sum by Knuth's error-free addition. Its error does not grow with the number of terms.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CompensatedSum {
    sum: f64,
    compensation: f64,
    /// The sum of the absolute values of the terms, including any that cancelled inside a term.
    pub(crate) magnitude: f64,
}

impl CompensatedSum {
    #[inline]
    pub(crate) fn add(&mut self, term: f64) {
        self.add_with_magnitude(term, term.abs());
    }

    /// Adds `term`, which was itself computed from terms whose absolute values sum to `magnitude`.
    #[inline]
    pub(crate) fn add_with_magnitude(&mut self, term: f64, magnitude: f64) {
        let sum = self.sum + term;
        let rounded_term = sum - self.sum;
        self.compensation += (self.sum - (sum - rounded_term)) + (term - rounded_term);
        self.sum = sum;
        self.magnitude += magnitude;
    }

    #[inline]
    pub(crate) fn value(self) -> f64 {
        if self.sum.is_finite() { self.sum + self.compensation } else { self.sum }
    }

    /// Whether the sum is within the rounding error of its own terms. The test is invariant to scaling.
    #[inline]
    pub(crate) fn is_rounding_error(self) -> bool {
        self.value().abs() <= 4.0 * TERM_ERROR * self.magnitude && self.magnitude.is_finite()
    }
}

impl FromIterator<f64> for CompensatedSum {
    fn from_iter<I: IntoIterator<Item = f64>>(terms: I) -> Self {
        let mut sum = Self::default();
        terms.into_iter().for_each(|term| sum.add(term));
        sum
    }
}
