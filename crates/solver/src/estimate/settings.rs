//! The settings of a probability estimate.

use baresim_core::{Error, Result};

/// How a probability is estimated. Each builder method returns the updated settings.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use = "each method returns the changed settings"]
pub struct Settings {
    pub(super) n: Option<f64>,
    pub(super) precision: f64,
    pub(super) replicate_count: Option<u64>,
    pub(super) is_naive: bool,
    /// The factor on the work after which sampling stops short of `precision`.
    pub(super) work_factor: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            n: None,
            precision: Self::DEFAULT_PRECISION,
            replicate_count: None,
            is_naive: false,
            work_factor: 1.0,
        }
    }
}

impl Settings {
    /// The default standard error of the log probability.
    pub const DEFAULT_PRECISION: f64 = 0.005;

    /// Sets the size n of the objective's random vector V_n. An event of random inputs has none. For the
    /// estimate of a minimum, it is the smallest size, which by default follows from the problem.
    pub fn n(self, n: f64) -> Self {
        Self { n: Some(n), ..self }
    }

    /// Sets the standard error of the log probability at which sampling stops.
    pub fn precision(self, precision: f64) -> Self {
        Self { precision, ..self }
    }

    /// Fixes the number of draws, whatever their precision.
    pub fn replicates(self, replicate_count: u64) -> Self {
        Self { replicate_count: Some(replicate_count), ..self }
    }

    /// Counts the hits of the true law, with no importance sampling.
    pub fn naive(self, is_naive: bool) -> Self {
        Self { is_naive, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        for (name, value) in [("n", self.n.unwrap_or(1.0)), ("precision", self.precision)] {
            if !(value > 0.0 && value.is_finite()) {
                return Err(Error::Input(format!("`{name}` must be a positive number, not {value}")));
            }
        }
        (self.replicate_count != Some(0))
            .then_some(())
            .ok_or_else(|| Error::Input("`replicates` must be at least 1, not 0".into()))
    }
}
