//! Fits a generator to a sample by minimum divergence.
//!
//! ```
//! use baresim::fit::{self, Kind, Model, Sample};
//! use baresim::{Options, Status};
//!
//! // Three in ten of the answers are 1, and the others 0.
//! let answers: Vec<f64> = (0..200).map(|k| f64::from(k % 10 < 3)).collect();
//! let model = Model::expression("z[0] > q[0]")?.bounds(&[(-10.0, 10.0)])?;
//! let fit = fit::estimate(&Sample::new(&answers, 1)?, &model, Kind::Js, &Options::default())?;
//! assert_eq!(fit.status, Status::Solved);
//! assert!((fit.parameters[0] - 0.524).abs() < 0.01);
//! assert_eq!(fit.sample(50, 7)?.len(), 50);
//! # Ok::<(), baresim::Error>(())
//! ```

pub use baresim_stats::fit::{Fit, Kind, Model, Sample, estimate as estimate_in};

use crate::{Engine, Options, Result};

/// Finds the parameters of `model` that minimize the divergence `kind` from `data`. After a stop, it
/// returns the best parameters so far.
///
/// To share an [`Engine`], call [`estimate_in`] inside [`Engine::run`].
pub fn estimate(data: &Sample, model: &Model, kind: Kind, options: &Options) -> Result<Fit> {
    Engine::new().run(options, |context| estimate_in(context, data, model, kind))
}
