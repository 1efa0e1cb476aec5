//! The generator, an expression or a network, and the quasi-Monte Carlo noise on which it is fitted.

use baresim_model::expr::Formula;
pub(super) use baresim_model::expr::special::{compute_normal_cdf, compute_normal_quantile};

use super::network::Network;
use crate::samples::{Columns, Sample};

/// The maximum sequence length of `sobol_burley`.
pub(super) const MAX_NOISE_POINT_COUNT: usize = 1 << 16;
/// `sobol_burley` returns multiples of 2⁻²³. Adding half of that excludes 0.
const HALF_SPACING: f64 = 1.0 / (1 << 24) as f64;

/// A function from parameters and standard normal noise to observations.
#[derive(Clone, Debug)]
pub(super) enum Generator {
    Formula(Formula),
    Network(Network),
}

/// Noise for `row_count` observations, in the memory layout that its generator reads.
pub(super) struct Noise {
    pub(super) row_count: usize,
    entries: Vec<f64>,
}

impl Generator {
    pub(super) fn output_count(&self) -> usize {
        match self {
            Self::Formula(formula) => formula.outputs(),
            Self::Network(network) => network.output_count,
        }
    }

    pub(super) fn noise_dimension(&self) -> usize {
        match self {
            Self::Formula(formula) => formula.noises(),
            Self::Network(network) => network.noise_dimension(),
        }
    }

    /// Builds noise whose value at each row and coordinate is `entry(row, coordinate)`.
    pub(super) fn build_noise(&self, row_count: usize, mut entry: impl FnMut(usize, usize) -> f64) -> Noise {
        let noise_dimension = self.noise_dimension();
        let entry_at = |k: usize| match self {
            Self::Formula(_) => entry(k / noise_dimension, k % noise_dimension),
            Self::Network(_) => entry(k % row_count, k / row_count),
        };
        Noise { row_count, entries: (0..row_count * noise_dimension).map(entry_at).collect() }
    }

    /// Generates normal noise from scrambled Sobol points, whose sample means have much lower error than
    /// those of independent samples.
    pub(super) fn generate_sobol_noise(&self, row_count: usize, scramble_seed: u32) -> Noise {
        self.build_noise(row_count, |row, k| {
            // Dimensions beyond the sequence's last are padded with another scramble.
            let (block_index, k) =
                (k as u32 / sobol_burley::NUM_DIMENSIONS, k as u32 % sobol_burley::NUM_DIMENSIONS);
            let probability = sobol_burley::sample(row as u32, k, scramble_seed.wrapping_add(block_index));
            compute_normal_quantile(f64::from(probability) + HALF_SPACING)
        })
    }

    pub(super) fn generate_samples(&self, parameters: &[f64], noise: &Noise) -> Columns {
        match self {
            Self::Formula(formula) => {
                let outputs =
                    formula.evaluate(parameters, &noise.entries).expect("both were made for this formula");
                let output_count = formula.outputs();
                (0..output_count)
                    .map(|k| outputs[k..].iter().step_by(output_count).copied().collect())
                    .collect()
            }
            Self::Network(network) => network.generate_samples(parameters, &noise.entries),
        }
    }
}

/// The number of levels of each categorical column of `data`.
pub(super) fn count_levels(data: &Sample) -> Vec<Option<usize>> {
    (0..data.dimension()).map(|index| data.levels(index).map(<[String]>::len)).collect()
}

/// Rounds each generated categorical column to the nearest level index.
pub(super) fn round_to_levels(columns: &mut Columns, level_counts: &[Option<usize>]) {
    for (column, level_count) in columns.iter_mut().zip(level_counts) {
        if let &Some(level_count) = level_count {
            column.iter_mut().for_each(|code| *code = code.round().clamp(0.0, (level_count - 1) as f64));
        }
    }
}
