//! The default method: prunes, refits and validates in rounds, until `MAX_STALL_COUNT` rounds have failed to
//! improve the best network.

use baresim_core::Result;
use baresim_engine::ExecutionContext;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::curvature::{TrainingBatch, estimate_curvature};
use super::initialization::InitialNetworkBuilder;
use super::network::Network;
use super::prune_regrow::prune_and_regrow;
use super::refit::refit_weights;
use super::teacher::Teacher;
use super::validation::{LabeledTiles, PruningHistory, RoundKind};

/// Maximum accuracy loss of the initial network, in percentage points. Pruning rounds reduce a network better
/// than the initial regressions do, so it starts well above the target size.
const MAX_INITIAL_LOSS: f64 = 1.0;
/// Maximum number of rounds that fail to produce a smaller feasible network. Each round is an additional test
/// that can pass by chance, which the margin of one standard error must cover.
const MAX_STALL_COUNT: usize = 4;
/// The accuracy loss scales approximately as the weight count to the power −0.6. A round targets two thirds
/// of the distance, in log space, to the weight count at which this power law predicts `max_loss`.
const RETENTION_EXPONENT: f64 = 0.4;
/// Minimum and maximum fraction of the weights that a round retains.
const RETENTION_BOUNDS: (f64, f64) = (0.8, 0.93);
/// Maximum number of weights that a round regrows in place of existing ones, as a fraction of the weight
/// count.
const REGROWTH_FRACTION: f64 = 0.1;
/// Number of tiles per curvature estimate. Half as many select worse inputs, and twice as many bring no
/// improvement.
const CURVATURE_TILE_COUNT: usize = 384;
/// Number of gradient steps per refit at an effort of 1.
const REFIT_STEP_COUNT: f64 = 500.0;
/// Number of bisection steps in magnitude pruning, which resolve the weight count to 1/256 of the total.
const MAGNITUDE_BISECTION_COUNT: usize = 8;

pub fn prune_iteratively(
    original: &Network,
    training_set: &LabeledTiles,
    history: &mut PruningHistory,
    run: &ExecutionContext,
) -> Result<()> {
    let teacher = Teacher::new(original, training_set);
    if run.is_stopped() {
        return Ok(());
    }
    let builder = InitialNetworkBuilder::new(&teacher.network, &training_set.tiles);
    let initial_network = builder.search_smallest_network(history.max_loss().min(MAX_INITIAL_LOSS), run)?;
    let initial_weight_count = initial_network.count_nonzero_weights();

    run_pruning_rounds(initial_network, &teacher, training_set, history, run);
    if !history.has_pruned() && !run.is_stopped() {
        let largest_network = builder.build_largest_network();
        if largest_network.count_nonzero_weights() > initial_weight_count {
            run_pruning_rounds(largest_network, &teacher, training_set, history, run);
        }
    }
    if !history.has_pruned() {
        prune_by_magnitude(original, history, run);
    }
    Ok(())
}

/// Repeatedly prunes, regrows, refits and validates `network`. The target weight count decreases after each
/// round that satisfies the accuracy constraint.
fn run_pruning_rounds(
    mut network: Network,
    teacher: &Teacher,
    training_set: &LabeledTiles,
    history: &mut PruningHistory,
    run: &ExecutionContext,
) {
    let pairs = training_set.tiles.iter().zip(&teacher.targets);
    let mut batches: Vec<TrainingBatch> =
        pairs.map(|(features, targets)| (&features[..], &targets[..])).collect();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(run.seed());
    let step_count = (REFIT_STEP_COUNT * run.effort()).ceil() as usize;
    let (mut fraction, mut stall_count) = (1.0, 0);
    while stall_count < MAX_STALL_COUNT && !run.is_stopped() {
        let to_weight_count = |fraction: f64| (fraction * network.count_nonzero_weights() as f64) as usize;
        let (regrowth_count, target_weight_count, best_weight_count) = (
            to_weight_count(REGROWTH_FRACTION),
            to_weight_count(fraction),
            history.best_round().nonzero_count,
        );
        batches.shuffle(&mut rng);
        let quadratic_models =
            estimate_curvature(&network, &batches[..batches.len().min(CURVATURE_TILE_COUNT)]);
        let inverse_hessians =
            prune_and_regrow(&mut network, &quadratic_models, regrowth_count, target_weight_count);
        refit_weights(&mut network, &inverse_hessians, &mut batches, step_count, &mut rng, run);
        let result =
            history.record_round(RoundKind::Refit, &network.with_logits_scaled(teacher.logit_scale.recip()));

        stall_count += usize::from(history.best_round().nonzero_count == best_weight_count);
        let loss_ratio = result.loss_upper_bound.max(0.0) / history.max_loss().max(f64::MIN_POSITIVE);
        fraction = if result.is_feasible {
            loss_ratio.powf(RETENTION_EXPONENT).clamp(RETENTION_BOUNDS.0, RETENTION_BOUNDS.1)
        } else {
            1.0
        };
    }
}

/// Magnitude pruning without refitting. It is the fallback when `max_loss` is so small, or the network needs
/// so many units, that no network built by regression satisfies the accuracy constraint.
fn prune_by_magnitude(original: &Network, history: &mut PruningHistory, run: &ExecutionContext) {
    let mut magnitudes: Vec<f32> = original.weights().map(f32::abs).collect();
    magnitudes.sort_by(f32::total_cmp);
    let (mut feasible_count, mut infeasible_count) = (0_usize, magnitudes.len());
    for _ in (0..MAGNITUDE_BISECTION_COUNT).take_while(|_| !run.is_stopped()) {
        let removed_count = feasible_count.midpoint(infeasible_count);
        if removed_count == feasible_count {
            break;
        }
        match history
            .record_round(RoundKind::Magnitude, &original.prune_below_threshold(magnitudes[removed_count]))
            .is_feasible
        {
            true => feasible_count = removed_count,
            false => infeasible_count = removed_count,
        }
    }
}
