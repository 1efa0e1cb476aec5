//! The estimators of the method: hit probabilities, and the minimum that they imply.
//!
//! A [`Scheme`] says which random vector V_n is drawn. A [`Simulation`] holds it against a
//! problem's set, and gives the hit probability, the argmin and the minimum.
//! `Problem::simulation` makes one that is tilted to every minimiser.
//! [`OwnLaw`] runs the textbook scheme with a sampler of the caller's.

mod active_set;
mod custom_distribution;
mod delta_method;
mod divergence_terms;
mod dominating_points;
mod event;
mod event_estimate;
mod event_tree;
mod extrapolation;
mod gram_schmidt;
mod local;
mod minimum;
mod mixture;
mod normal_space;
mod probability;
mod results;
mod rounds;
mod scheme;
mod settings;
pub mod simplex;
mod simulation;
mod splitting;
mod standardization;
mod varadhan_event;

pub use custom_distribution::{OwnLaw, OwnLawResult};
pub use delta_method::sampling_error;

pub use event_estimate::{DesignPoint, EventEstimate};
pub use extrapolation::{Estimate, LogProbabilityEstimate};
pub(crate) use local::estimate_local_minimum;
pub use minimum::{MinimumEstimate, Route, estimate_minimum};
pub use probability::{build_tilted_simulation, estimate_probability};
use rand::RngExt;
use rand_distr::StandardNormal;
pub use results::{Argmin, Bounds, EstimateError, EstimateResult, Probability};
pub use scheme::Scheme;
pub use settings::Settings;
pub use simulation::Simulation;

/// The host's random number generator, from the `rand` crate.
pub type Random = baresim_core::random::HostRng;

/// The number of points that the host evaluates in one batch.
const LANE_COUNT: usize = 8;

fn sample_standard_normals(rng: &mut Random, count: usize) -> Vec<f64> {
    (0..count).map(|_| rng.sample(StandardNormal)).collect()
}
