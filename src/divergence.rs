//! Divergences between two distributions that are known only through samples.
//!
//! ```
//! use baresim::Options;
//! use baresim::divergence::{self, Kind, Sample};
//!
//! let make_grid = |start: f64| (0..500).map(|k| start + f64::from(k) / 500.0).collect::<Vec<f64>>();
//! let (a, b) = (Sample::new(&make_grid(0.25), 1)?, Sample::new(&make_grid(0.0), 1)?);
//! let estimates = divergence::estimate(&a, &b, &[Kind::Wasserstein], &Options::default())?;
//! assert!((estimates[0].value - 0.25).abs() < 0.01);
//! # Ok::<(), baresim::Error>(())
//! ```

pub use baresim_stats::divergence::{
    ColumnComparison, Comparison, Divergence, Kind, LowerBound, Sample, compare as compare_in,
    estimate as estimate_in,
};

use crate::{Engine, Options, Result};

/// Estimates each of `kinds` between the samples `a` and `b`. After a stop, unfinished kinds are omitted.
///
/// To share an [`Engine`], call [`estimate_in`] inside [`Engine::run`].
pub fn estimate(a: &Sample, b: &Sample, kinds: &[Kind], options: &Options) -> Result<Vec<Divergence>> {
    Engine::new().run(options, |context| estimate_in(context, a, b, kinds))
}

/// Estimates `kinds`, or all that apply if it is empty, and tests whether and in which columns `a` and `b` differ.
pub fn compare(a: &Sample, b: &Sample, kinds: &[Kind], options: &Options) -> Result<Comparison> {
    Engine::new().run(options, |context| compare_in(context, a, b, kinds))
}
