//! Sampling distributions and their block sums.

use baresim_core::Result;
use baresim_shaders::Sampler;

use super::Generator;
use super::binomial::{build_binomial_sampler, build_negative_binomial_sampler};
use super::composite::{build_blended_sampler, build_compound_poisson_sampler, build_two_gamma_sampler};
use super::sampler_parameters::{
    ConstantWriter, SamplerParameters, build_gamma_sampler, build_inverse_gaussian_sampler,
    build_poisson_sampler,
};
use super::tilted_stable::build_stable_sampler;

/// A parameter within this distance of a limiting case of its family gives the limiting distribution, to f32
/// precision.
const LIMIT_TOLERANCE: f64 = 1e-10;

/// One component of a sample: V = `offset` + `scale`·S, where S is a block sum of size `size`, tilted to the
/// mean `size`·`mean`. If `size` is 0, V is `offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub size: f64,
    pub mean: f64,
    pub scale: f64,
    pub offset: f64,
}

/// The distribution of a random variable W with mean 1, identified by the generator of its divergence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Law(Generator);

impl Law {
    /// The normal distribution, which corresponds to Pearson's chi-square.
    pub const NORMAL: Self = Self(Generator::Power(2.0));
    /// The Poisson distribution, which corresponds to the Kullback–Leibler divergence.
    pub const POISSON: Self = Self(Generator::Power(1.0));
    /// The exponential distribution, which corresponds to the reverse Kullback–Leibler divergence. Its sums
    /// are gamma distributed.
    pub const GAMMA: Self = Self(Generator::Power(0.0));
    /// The inverse Gaussian distribution, which corresponds to Neyman's chi-square.
    pub const INVERSE_GAUSSIAN: Self = Self(Generator::Power(-1.0));

    /// Returns the distribution that corresponds to `generator`, or an error if there is none.
    pub fn new(generator: Generator) -> Result<Self> {
        super::validation::require_sampler(generator).map(Self)
    }

    /// The generator of the corresponding divergence.
    pub fn generator(self) -> Generator {
        self.0
    }

    /// Whether every block sum is an integer.
    pub fn is_lattice(self) -> bool {
        matches!(self.0, Generator::Power(1.0) | Generator::GeneralizedKl(_))
    }

    /// The variance of the sum of `block`, before its scale.
    pub(crate) fn compute_block_variance(self, block: &Block) -> f64 {
        if block.size > 0.0 { block.size * self.0.compute_tilted_variance(block.mean) } else { 0.0 }
    }

    /// Selects the sampler for a block sum of size `size`, tilted to the mean `size`·`mean`, and appends its
    /// constants to `constants`.
    pub(crate) fn build_sampler_parameters(
        self,
        size: f64,
        mean: f64,
        constants: &mut ConstantWriter,
    ) -> SamplerParameters {
        let block_mean = size * mean;
        let is_near = |parameter: f64, limit: f64| (parameter - limit).abs() < LIMIT_TOLERANCE;
        match self.0 {
            _ if !(size > 0.0 && block_mean.is_finite()) => SamplerParameters::from_constant(block_mean),
            Generator::Power(2.0) => SamplerParameters::new(Sampler::Normal, block_mean, size.sqrt()),
            Generator::TwoGamma(a) => build_two_gamma_sampler(a, size, mean, constants),
            Generator::Blended(b) if is_near(b, 0.0) => SamplerParameters::new(
                Sampler::Normal,
                block_mean,
                (size * self.0.compute_tilted_variance(mean)).sqrt(),
            ),
            Generator::Blended(b) if mean > self.0.domain().0 => {
                build_blended_sampler(b, size, mean, constants)
            }
            Generator::Blended(_) => SamplerParameters::from_constant(block_mean),
            _ if block_mean <= 0.0 => SamplerParameters::from_constant(block_mean),
            Generator::Power(order) if is_near(order, 1.0) => build_poisson_sampler(block_mean, constants),
            Generator::Power(order) if is_near(order, 0.0) => {
                build_gamma_sampler(size, block_mean, constants)
            }
            Generator::Power(-1.0) => build_inverse_gaussian_sampler(size / mean, block_mean, constants),
            Generator::Power(order) if order > 0.0 && order < 1.0 => {
                build_compound_poisson_sampler(order, size, mean, constants)
            }
            Generator::Power(order) => build_stable_sampler(order, size, mean, constants),
            Generator::GeneralizedKl(a) if is_near(a * mean, 0.0) => {
                build_poisson_sampler(block_mean, constants)
            }
            Generator::GeneralizedKl(a) if a > 0.0 => {
                build_negative_binomial_sampler(size / a, a * mean, constants)
            }
            Generator::GeneralizedKl(a) => build_binomial_sampler((size / -a).round(), -a * mean, constants),
        }
    }
}
