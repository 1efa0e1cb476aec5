//! Baseline implementation of the benchmark workloads on `rand_distr`, with its fastest random number
//! generator and each block's sampler constructed once.

use std::hint::black_box;

use baresim::{Error, Result};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Gamma, InverseGaussian, Normal, Poisson};

use super::Workload;

/// A block-sum distribution that `rand_distr` implements.
#[derive(Clone, Copy)]
pub enum BaselineSampler {
    Normal,
    Gamma,
    Poisson,
    InverseGaussian,
}

impl BaselineSampler {
    /// Draws `draw_count` sums of size `block_size`.
    pub fn draw_sums(self, block_size: f64, draw_count: u64) -> Result<()> {
        self.run_benchmark(&[block_size], DrawBenchmark(draw_count))
    }

    /// Runs one sampling pass. The blocks are not tilted, which does not affect any sampler's cost.
    pub(super) fn run_sampling_pass(self, workload: &Workload, replicate_count: u64) -> Result<()> {
        self.run_benchmark(&workload.block_sizes, SamplingPassBenchmark(workload, replicate_count))
    }

    fn run_benchmark(self, block_sizes: &[f64], benchmark: impl Benchmark) -> Result<()> {
        let block_sizes = block_sizes.iter().copied();
        let result = match self {
            Self::Normal => benchmark.try_run_with_samplers(
                block_sizes.map(|block_size| Normal::new(block_size, block_size.sqrt()).ok()),
            ),
            Self::Gamma => benchmark
                .try_run_with_samplers(block_sizes.map(|block_size| Gamma::new(block_size, 1.0).ok())),
            Self::Poisson => {
                benchmark.try_run_with_samplers(block_sizes.map(|block_size| Poisson::new(block_size).ok()))
            }
            Self::InverseGaussian => benchmark.try_run_with_samplers(
                block_sizes.map(|block_size| InverseGaussian::new(block_size, block_size * block_size).ok()),
            ),
        };
        result.ok_or_else(|| Error::Input("rand_distr has no sampler for blocks of this size".into()))
    }
}

/// A benchmark that is monomorphized for each sampler, to avoid dynamic dispatch per draw.
trait Benchmark: Sized {
    fn run_with_samplers(self, samplers: &[impl Distribution<f64>], rng: &mut SmallRng);

    fn try_run_with_samplers(
        self,
        samplers: impl Iterator<Item = Option<impl Distribution<f64>>>,
    ) -> Option<()> {
        samplers
            .collect::<Option<Vec<_>>>()
            .map(|samplers| self.run_with_samplers(&samplers, &mut SmallRng::seed_from_u64(0)))
    }
}

struct DrawBenchmark(u64);

impl Benchmark for DrawBenchmark {
    fn run_with_samplers(self, samplers: &[impl Distribution<f64>], rng: &mut SmallRng) {
        black_box((0..self.0).map(|_| samplers[0].sample(rng)).sum::<f64>());
    }
}

struct SamplingPassBenchmark<'a>(&'a Workload, u64);

impl Benchmark for SamplingPassBenchmark<'_> {
    fn run_with_samplers(self, samplers: &[impl Distribution<f64>], rng: &mut SmallRng) {
        let Self(workload, replicate_count) = self;
        let threshold: f64 =
            workload.coefficients.iter().zip(&workload.block_sizes).map(|(a, size)| a * size).sum();
        let scale = threshold.sqrt().recip();
        let (mut weight_sum, mut squared_weight_sum) = (0.0, 0.0);
        for _ in 0..replicate_count {
            // On a half-space the log weight is proportional to the constraint's linear function. About half
            // of the replicates are hits, as under the tilted distribution.
            let linear_value: f64 =
                samplers.iter().zip(&workload.coefficients).map(|(sampler, a)| a * sampler.sample(rng)).sum();
            if linear_value >= threshold {
                let weight = ((threshold - linear_value) * scale).exp();
                (weight_sum, squared_weight_sum) =
                    (weight_sum + weight, squared_weight_sum + weight * weight);
            }
        }
        black_box((weight_sum, squared_weight_sum));
    }
}
