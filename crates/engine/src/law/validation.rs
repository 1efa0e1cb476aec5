//! Validates that a generator has a distribution and that a block sum can be sampled.

use baresim_core::{Error, Result};

use super::{Generator, Law};

/// The maximum absolute order at which the tilted stable sampler is accurate in f32.
const MAX_ORDER: f64 = 100.0;
/// These limits keep block sums, and the factors inside their samplers, within the range of f32.
const MAX_BLOCK_SUM: f64 = 1e30;
const MAX_SAMPLER_FACTOR: f64 = 1e15;
/// The relative tolerance within which a trial count is treated as an integer.
const INTEGER_TOLERANCE: f64 = 1e-9;

/// Returns the generator if it is the convex conjugate of the cumulant generating function of a
/// distribution that can be sampled.
pub(super) fn require_sampler(generator: Generator) -> Result<Generator> {
    match generator.validate_parameter()? {
        Generator::Power(order) if order > 1.0 && order < 2.0 => Err(Error::Input(format!(
            "there is no law of order {order}: the power family has none between 1 and 2. \
                 Solving for such a divergence takes the Varadhan route"
        ))),
        Generator::Power(order) if order.abs() > MAX_ORDER => Err(Error::Input(format!(
            "the power family can be sampled at orders from -{MAX_ORDER} to {MAX_ORDER}, not {order}"
        ))),
        generator => Ok(generator),
    }
}

impl Law {
    /// Whether the distribution is infinitely divisible, so that a block may have any size. Only the binomial
    /// distribution, which needs an integer trial count, is not.
    pub fn is_divisible(self) -> bool {
        !matches!(self.generator(), Generator::GeneralizedKl(a) if a < 0.0)
    }

    /// Whether a block sum can be negative.
    pub fn can_be_negative(self) -> bool {
        self.generator().domain().0 < 0.0
            || matches!(self.generator(), Generator::Power(order) if order > 2.0)
    }

    /// Returns an error if the distribution has no block sum of size `size` tilted to the mean `size`·`mean`.
    pub fn validate_block(self, size: f64, mean: f64) -> Result<()> {
        let (generator, (lower_bound, upper_bound)) = (self.generator(), self.generator().domain());
        let reason = match generator {
            _ if !(size > 0.0 && size.is_finite()) => {
                format!("the size must be a number above 0, not {size}")
            }
            _ if !(lower_bound < mean && mean < upper_bound) => {
                format!(
                    "no tilt gives the mean {mean}: it must lie strictly between {lower_bound} and {upper_bound}"
                )
            }
            Generator::GeneralizedKl(a)
                if a < 0.0 && (size / a - (size / a).round()).abs() > INTEGER_TOLERANCE * size / -a =>
            {
                format!(
                    "a block of size {size} would have {} trials; the size must be a multiple of {}",
                    size / -a,
                    -a
                )
            }
            _ if !self.fits_f32(size, mean) => {
                format!("a block of size {size:e} and mean {mean:e} is too large")
            }
            _ => return Ok(()),
        };
        Err(Error::Input(format!("for the law {generator}, {reason}")))
    }

    fn fits_f32(self, size: f64, mean: f64) -> bool {
        let factor = match self.generator() {
            Generator::GeneralizedKl(a) => a * mean,
            Generator::TwoGamma(a) => (mean - 1.0).abs() / a,
            _ => 0.0,
        };
        factor <= MAX_SAMPLER_FACTOR && size * mean.abs() <= MAX_BLOCK_SUM
    }
}
