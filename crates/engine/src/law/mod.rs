//! The sampling distributions of the method and the generators of their divergences, in f64.

mod binomial;
mod composite;
mod distribution;
mod sampler_parameters;
mod tilted_stable;
mod validation;

use baresim_core::Generator;
pub use distribution::{Block, Law};
pub use sampler_parameters::{ConstantWriter, SamplerParameters};
