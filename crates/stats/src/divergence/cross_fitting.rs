//! Cross-fitting: pools the two samples, splits them into folds, and estimates the difference of held-out
//! means.

use baresim_core::random::{HostRng, create_rng};
use rand::seq::SliceRandom;

use super::encoding::{Atoms, encode_columns};
use super::{Divergence, Kind};
use crate::samples::{Columns, Sample, WhiteningTransform, compute_mean, compute_variance};

pub(super) const FOLD_COUNT: usize = 5;
/// Whitening can amplify a direction in which only a few rows vary, so whitened values are clamped to this
/// many standard deviations.
const MAX_WHITENED_MAGNITUDE: f64 = 6.0;
/// For an estimate within about this many standard errors of 0, the witness is dominated by noise.
const NOISE_Z_SCORE: f64 = 3.0;

/// One vector for the first sample and one for the second.
pub(super) type PerSample<T> = [Vec<T>; 2];

/// The rows of the first sample, followed by those of the second.
pub(super) struct PooledSamples {
    pub(super) original: Columns,
    pub(super) atoms: Vec<Atoms>,
    pub(super) whitening: WhiteningTransform,
    pub(super) whitened: Columns,
    pub(super) folds: Vec<Fold>,
}

/// The indices of the training rows of one witness, in random order, and of the held-out rows that it scores.
pub(super) struct Fold {
    training_rows: PerSample<usize>,
    pub(super) held_out_rows: PerSample<usize>,
    pub(super) rng: HostRng,
}

impl PooledSamples {
    /// Pools `samples`, which must be harmonized.
    pub(super) fn new(samples: &[Sample; 2], seed: u64) -> Self {
        let ((original, atoms), first_row_count) = (encode_columns(samples), samples[0].rows());
        let whitening = WhiteningTransform::new(&original);
        let mut whitened = whitening.compute_whitened_columns();
        whitened
            .iter_mut()
            .flatten()
            .for_each(|x| *x = x.clamp(-MAX_WHITENED_MAGNITUDE, MAX_WHITENED_MAGNITUDE));

        // Input files are often sorted, so rows are assigned to folds at random.
        let mut rng = create_rng(seed, FOLD_COUNT as u64);
        let mut shuffled_rows: PerSample<usize> =
            [0..first_row_count, first_row_count..original[0].len()].map(Iterator::collect);
        shuffled_rows.iter_mut().for_each(|row_indices| row_indices.shuffle(&mut rng));
        let row_indices = |fold: usize, is_held_out: bool| {
            shuffled_rows.each_ref().map(|row_indices| {
                (0..row_indices.len())
                    .filter(|k| (k % FOLD_COUNT == fold) == is_held_out)
                    .map(|k| row_indices[k])
                    .collect()
            })
        };
        let fold = |k| Fold {
            training_rows: row_indices(k, false),
            held_out_rows: row_indices(k, true),
            rng: create_rng(seed, k as u64),
        };
        Self { original, atoms, whitening, whitened, folds: (0..FOLD_COUNT).map(fold).collect() }
    }
}

impl Fold {
    /// At most `max_row_count` training rows of each sample.
    pub(super) fn get_training_rows(&self, max_row_count: usize) -> [&[usize]; 2] {
        self.training_rows.each_ref().map(|rows| &rows[..rows.len().min(max_row_count)])
    }
}

/// Concatenates the held-out scores of `folds`, per sample.
pub(super) fn concatenate_scores(folds: Vec<PerSample<f64>>) -> PerSample<f64> {
    [0, 1].map(|sample_index| folds.iter().flat_map(|fold| &fold[sample_index]).copied().collect())
}

/// The mean of the first sample's held-out scores minus that of the second's. The variance is at least
/// `min_variance`, and `resolution` is the score difference that one unobserved row can contribute.
pub(super) fn estimate_mean_difference(
    kind: Kind,
    [a, b]: &PerSample<f64>,
    min_variance: f64,
    resolution: f64,
) -> Divergence {
    let value = (compute_mean(a) - compute_mean(b)).max(0.0);
    let variance_of_means =
        (compute_variance(a) / a.len() as f64 + compute_variance(b) / b.len() as f64).max(min_variance);
    // Each pair of rows contributes twice, since each trains the witness that scores the other. This doubles
    // the variance due to witness noise, which is all of the variance at `value` = 0 and none of it far from
    // 0.
    let squared_noise_threshold = NOISE_Z_SCORE.powi(2) * variance_of_means;
    let noise_fraction =
        if value > 0.0 { squared_noise_threshold / (squared_noise_threshold + value.powi(2)) } else { 1.0 };
    let std_error =
        (variance_of_means * (1.0 + noise_fraction)).sqrt() + 2.0 * resolution / a.len().min(b.len()) as f64;
    Divergence { kind, value, std_error, lower_bound: None, direction: None }
}
