//! The published algorithm: a random search that redraws all weights as block sums, applies a magnitude
//! threshold, and recenters on the feasible candidate with the smallest L1 norm.
//!
//! Weight a is drawn as sign(a) · `SHRINK_FACTOR` · Gamma(n·|a|)/n, the one-sided limit of the two-gamma
//! distribution. A gamma variate of small shape is almost always below the threshold, which gives the sparsity.

use baresim_core::Result;
use baresim_core::random::create_rng;
use baresim_engine::ExecutionContext;
use baresim_engine::law::{Block, Law};
use rand::RngExt;
use rayon::prelude::*;

use super::network::Network;
use super::validation::{AccuracyValidator, LabeledTiles, PruningHistory, RoundKind};

/// Weights with a magnitude below this value are removed, as published.
const PRUNING_THRESHOLD: f32 = 1e-6;
/// The ratio of a candidate's expected L1 norm to the incumbent's.
const SHRINK_FACTOR: f64 = 0.97;
/// The range of n times the mean magnitude of the remaining weights, which is sampled log-uniformly.
const MEAN_BLOCK_SIZE_RANGE: (f64, f64) = (0.1, 30.0);
const ROUND_COUNT: usize = 100;
/// A model loses more accuracy on the records that it was trained on than on others. These further rounds raise the
/// limit on the training loss by up to `MAX_RELAXATION` of it. The validation records decide which round is kept.
const RELAXED_ROUND_COUNT: usize = 20;
const MAX_RELAXATION: f64 = 0.25;
/// The number of values of n per round, at effort 1.
const SCALES_PER_ROUND: f64 = 5.0;
/// Candidates that share an n are drawn in one sampling pass, in separate SIMD lanes.
const CANDIDATES_PER_SCALE: u64 = 2;
/// Number of training tiles on which a candidate must be feasible.
const SAMPLE_TILE_COUNT: usize = 96;
/// A candidate is first checked on this many tiles, with `SCREENING_MARGIN` more points of loss: about two
/// standard errors. That rejects most infeasible candidates at a fraction of the cost.
const SCREENING_TILE_COUNT: usize = 12;
const SCREENING_MARGIN: f64 = 3.0;

pub fn minimize_l1_norm(
    original: &Network,
    training_set: &LabeledTiles,
    history: &mut PruningHistory,
    run: &ExecutionContext,
) -> Result<()> {
    let training_subset = training_set.copy_prefix(SAMPLE_TILE_COUNT);
    let validator = AccuracyValidator::new(&training_subset, original, history.max_loss());
    let screening_subset = training_set.copy_prefix(SCREENING_TILE_COUNT);
    let screener = AccuracyValidator::new(&screening_subset, original, history.max_loss());
    let is_feasible = |network: &Network, max_loss: f64| {
        screener.validate_network(network).loss_upper_bound <= max_loss + SCREENING_MARGIN
            && validator.validate_network(network).loss_upper_bound <= max_loss
    };
    let (mut incumbent, mut rng, mut pass_index) = (original.clone(), create_rng(run.seed(), 0), 0);
    for round in 1..=ROUND_COUNT + RELAXED_ROUND_COUNT {
        let relaxation = round.saturating_sub(ROUND_COUNT) as f64 / RELAXED_ROUND_COUNT as f64;
        let max_loss = history.max_loss() * (1.0 + MAX_RELAXATION * relaxation);
        let (mut best_norm, mut best_candidate) = (incumbent.compute_l1_norm(), None);
        if best_norm == 0.0 || run.is_stopped() {
            break;
        }
        let mean_magnitude = best_norm / incumbent.count_nonzero_weights() as f64;
        for _ in (0..(SCALES_PER_ROUND * run.effort()).ceil() as usize).take_while(|_| !run.is_stopped()) {
            let (min_size, max_size) = MEAN_BLOCK_SIZE_RANGE;
            let scale = min_size * (max_size / min_size).powf(rng.random()) / mean_magnitude;
            pass_index += 1;
            for candidate in draw_candidates(&incumbent, scale, pass_index, run)? {
                let norm = candidate.compute_l1_norm();
                if norm < best_norm && is_feasible(&candidate, max_loss) {
                    (best_norm, best_candidate) = (norm, Some(candidate));
                }
            }
        }
        incumbent = best_candidate.unwrap_or(incumbent);
        history.record_round(RoundKind::L1, &incumbent);
    }
    Ok(())
}

/// Draws candidates around `incumbent` with n = `scale`. A stopped run returns fewer.
fn draw_candidates(
    incumbent: &Network,
    scale: f64,
    pass_index: u32,
    run: &ExecutionContext,
) -> Result<Vec<Network>> {
    let build_block = |weight: f32| Block {
        size: scale * f64::from(weight.abs()),
        mean: 1.0,
        scale: SHRINK_FACTOR / scale,
        offset: 0.0,
    };
    let blocks: Vec<Block> = incumbent.weights().map(build_block).collect();
    let draws = run.draw_block_sums(Law::GAMMA, pass_index, &blocks, 0..CANDIDATES_PER_SCALE)?;
    let build_candidate = |magnitudes: &[f64]| {
        let mut candidate = incumbent.clone();
        let weights = candidate.units_mut().flat_map(|unit| unit.prunable_weights_mut());
        weights
            .zip(magnitudes)
            .for_each(|(weight, &magnitude)| *weight = (magnitude as f32).copysign(*weight));
        candidate.prune_below_threshold(PRUNING_THRESHOLD)
    };
    Ok(draws.par_chunks_exact(blocks.len()).map(build_candidate).collect())
}
