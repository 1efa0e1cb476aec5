//! A function that the caller supplies as code. It takes a batch of points, and may fail.

use std::error::Error as StdError;
use std::sync::Arc;

use baresim_core::error::raise_function_error;

/// The error of a [`BatchFunction`]. The caller of the solve gets it back in `Error::Function`.
pub type FunctionError = Box<dyn StdError + Send + Sync>;

type BatchFn = dyn Fn(&[f64], &mut [f64]) -> Result<(), FunctionError> + Send + Sync;
type PointFn = dyn Fn(&[f64]) -> Result<f64, FunctionError> + Send + Sync;

#[derive(Clone)]
enum Callback {
    Batch(Arc<BatchFn>),
    Point(Arc<PointFn>),
}

/// An objective or a constraint function that is evaluated at many points in one call. It must give the same
/// value whenever it gets the same point.
#[derive(Clone)]
#[must_use]
pub struct BatchFunction {
    callback: Callback,
    output_count: usize,
}

impl BatchFunction {
    /// `function(points, values)` gets the points as consecutive rows of K numbers, and writes one value for
    /// each row.
    pub fn new(
        function: impl Fn(&[f64], &mut [f64]) -> Result<(), FunctionError> + Send + Sync + 'static,
    ) -> Self {
        Self { callback: Callback::Batch(Arc::new(function)), output_count: 1 }
    }

    /// `function` gets one point at a time, possibly on several threads at once.
    pub fn from_point_fn(
        function: impl Fn(&[f64]) -> Result<f64, FunctionError> + Send + Sync + 'static,
    ) -> Self {
        Self { callback: Callback::Point(Arc::new(function)), output_count: 1 }
    }

    /// Declares that a constraint function writes `output_count` consecutive values for each row. Separate
    /// values guide the search better than their minimum does.
    pub fn outputs(self, output_count: usize) -> Self {
        Self { output_count, ..self }
    }

    /// Whether one call takes a whole batch.
    #[doc(hidden)]
    pub fn is_vectorized(&self) -> bool {
        matches!(self.callback, Callback::Batch(_))
    }

    pub(crate) fn output_count(&self) -> usize {
        self.output_count
    }

    /// The membership test of the set where this function is positive: 1 inside, and −1 outside.
    pub(crate) fn into_membership_oracle(self) -> Self {
        let to_sign = |value: f64| if value > 0.0 { 1.0 } else { -1.0 };
        let oracle = match self.callback {
            Callback::Point(function) => Self::from_point_fn(move |point| function(point).map(to_sign)),
            Callback::Batch(function) => Self::new(move |points, values| {
                function(points, values)
                    .map(|()| values.iter_mut().for_each(|value| *value = to_sign(*value)))
            }),
        };
        oracle.outputs(self.output_count)
    }

    /// Returns the values at `points`, which are rows of `dimension` numbers. A failure unwinds to the nearest
    /// `catch_function_error`.
    pub(super) fn call(&self, points: &[f64], dimension: usize) -> Vec<f64> {
        let result = match &self.callback {
            Callback::Point(function) => {
                points.chunks_exact(dimension).map(|point| function(point)).collect()
            }
            Callback::Batch(function) => {
                let mut values = vec![f64::NAN; points.len() / dimension * self.output_count];
                function(points, &mut values).map(|()| values)
            }
        };
        result.unwrap_or_else(|error| raise_function_error(error))
    }
}

impl PartialEq for BatchFunction {
    fn eq(&self, other: &Self) -> bool {
        match (&self.callback, &other.callback) {
            (Callback::Batch(a), Callback::Batch(b)) => Arc::ptr_eq(a, b),
            (Callback::Point(a), Callback::Point(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl std::fmt::Debug for BatchFunction {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("BatchFunction").field("outputs", &self.output_count).finish_non_exhaustive()
    }
}
