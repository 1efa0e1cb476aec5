//! Refits the remaining weights by preconditioned stochastic gradient descent, with gradients estimated by
//! node perturbation.
//!
//! Perturbing all weights at once yields almost no gradient information, but there are few units, and each
//! record is a separate trial. A unit's estimated gradient times its inputs is the gradient of its weights.

use baresim_engine::ExecutionContext;
use faer::linalg::matmul::matmul;
use faer::{Accum, ColMut, ColRef, Par};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::curvature::TrainingBatch;
use super::network::{Network, Unit};
use super::perturbation::PerturbationPass;
use super::prune_regrow::InverseHessian;
use super::tile::compute_dot_products;

const MINIBATCH_TILE_COUNT: usize = 8;
/// Initial step size, before division by the square root of the weight count.
const INITIAL_STEP_SIZE: f32 = 0.3;
const MOMENTUM: f32 = 0.9;
/// Magnitude of a unit's random perturbation, in units of the square root of the loss increase that it
/// causes.
const PERTURBATION_SCALE: f32 = 0.01;
/// Maximum number of perturbation groups per layer. Each group costs one forward pass.
const MAX_GROUP_COUNT: usize = 12;

/// Takes `step_count` steps, one per minibatch. The step size decays linearly to zero to suppress gradient
/// noise.
pub fn refit_weights(
    network: &mut Network,
    inverse_hessians: &[InverseHessian],
    batches: &mut [TrainingBatch],
    step_count: usize,
    rng: &mut Xoshiro256PlusPlus,
    run: &ExecutionContext,
) {
    let minibatch_tile_count = MINIBATCH_TILE_COUNT.min(batches.len());
    let step_size = INITIAL_STEP_SIZE / (network.count_nonzero_weights().max(1) as f32).sqrt();
    let mut estimators: Vec<GradientEstimator> =
        (0..minibatch_tile_count).map(|_| GradientEstimator::new(network, inverse_hessians, rng)).collect();
    let mut optimizer_states: Vec<UnitOptimizerState> =
        network.units().map(UnitOptimizerState::new).collect();
    let mut remaining_count = 0;
    for step in (0..step_count).take_while(|_| !run.is_stopped()) {
        if remaining_count < minibatch_tile_count {
            batches.shuffle(rng);
            remaining_count = batches.len();
        }
        remaining_count -= minibatch_tile_count;
        estimators
            .par_iter_mut()
            .zip(&batches[remaining_count..])
            .for_each(|(estimator, &batch)| estimator.estimate_gradients(network, batch));
        let compute_unit_direction =
            |(unit, (state, inverse_hessian)): (usize, (&mut UnitOptimizerState, &InverseHessian))| {
                state.compute_direction(unit, &estimators, inverse_hessian)
            };
        let direction_norm = optimizer_states
            .iter_mut()
            .zip(inverse_hessians)
            .enumerate()
            .map(compute_unit_direction)
            .sum::<f32>()
            .sqrt();
        if !direction_norm.is_normal() {
            continue;
        }
        let step_size = step_size * (1.0 - step as f32 / step_count as f32);
        for (unit, state) in network.units_mut().zip(&mut optimizer_states) {
            for ((weight, velocity), direction) in
                unit.weights.iter_mut().zip(&mut state.velocity).zip(&state.direction)
            {
                *velocity += (1.0 - MOMENTUM) * (direction / direction_norm - *velocity);
                *weight -= step_size * *velocity;
            }
        }
    }
}

/// Estimates the gradient on one tile of each minibatch.
struct GradientEstimator {
    pass: PerturbationPass,
    /// For each hidden layer, the `(unit, step)` pairs, whose order and signs are randomized for each tile.
    perturbations: Vec<Vec<(usize, f32)>>,
    /// For each unit, the estimated gradient of the tile's total loss with respect to its weights.
    gradients: Vec<Vec<f32>>,
    rng: Xoshiro256PlusPlus,
}

impl GradientEstimator {
    fn new(network: &Network, inverse_hessians: &[InverseHessian], rng: &mut Xoshiro256PlusPlus) -> Self {
        let mut perturbation_sizes = inverse_hessians
            .iter()
            .map(|inverse_hessian| PERTURBATION_SCALE / inverse_hessian.sensitivity.max(1e-20).sqrt());
        let hidden_layers = &network.layers[..network.output_layer_index()];
        Self {
            pass: PerturbationPass::new(network),
            perturbations: hidden_layers
                .iter()
                .map(|units| (0..units.len()).zip(&mut perturbation_sizes).collect())
                .collect(),
            gradients: network.units().map(|unit| vec![0.0; unit.weights.len()]).collect(),
            rng: Xoshiro256PlusPlus::from_rng(rng),
        }
    }

    fn estimate_gradients(&mut self, network: &Network, (features, targets): TrainingBatch) {
        self.pass.run_baseline(network, features, targets);
        for (layer, perturbations) in self.perturbations.iter_mut().enumerate() {
            perturbations.shuffle(&mut self.rng);
            perturbations
                .iter_mut()
                .for_each(|(_, step)| *step *= if self.rng.random() { 1.0 } else { -1.0 });
            for group in perturbations.chunks(perturbations.len().div_ceil(MAX_GROUP_COUNT).max(1)) {
                self.pass.perturb_units(network, layer, group);
            }
        }
        let mut gradients = self.gradients.iter_mut();
        for (layer, units) in network.layers.iter().enumerate() {
            let rows = if layer == 0 { features } else { &self.pass.outputs[layer - 1] };
            for ((unit, unit_gradient), gradients) in
                units.iter().zip(&self.pass.unit_gradients[layer]).zip(&mut gradients)
            {
                compute_dot_products(rows, &unit.inputs, unit_gradient, gradients);
            }
        }
    }
}

/// The optimizer state for the weights of one unit.
struct UnitOptimizerState {
    gradient: Vec<f32>,
    direction: Vec<f32>,
    velocity: Vec<f32>,
}

impl UnitOptimizerState {
    fn new(unit: &Unit) -> Self {
        let zeros = vec![0.0; unit.weights.len()];
        Self { gradient: zeros.clone(), direction: zeros.clone(), velocity: zeros }
    }

    /// Sets `direction` to the Newton direction of unit `unit_index` alone, and returns its squared norm in
    /// the Hessian metric, which measures its effect on the network's output.
    fn compute_direction(
        &mut self,
        unit_index: usize,
        estimators: &[GradientEstimator],
        inverse_hessian: &InverseHessian,
    ) -> f32 {
        self.gradient.fill(0.0);
        for estimator in estimators {
            self.gradient
                .iter_mut()
                .zip(&estimator.gradients[unit_index])
                .for_each(|(sum, derivative)| *sum += derivative);
        }
        let (direction, gradient) =
            (ColMut::from_slice_mut(&mut self.direction), ColRef::from_slice(&self.gradient));
        matmul(direction, Accum::Replace, &inverse_hessian.matrix, gradient, 1.0, Par::Seq);
        self.direction.iter().zip(&self.gradient).map(|(direction, derivative)| direction * derivative).sum()
    }
}
