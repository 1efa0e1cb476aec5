//! Prune and regrow: adds the candidate inputs with the largest gain, and removes the weights and units with
//! the lowest saliency.
//!
//! Weights are removed by Optimal Brain Surgeon (Hassibi and Stork, 1993), applied per unit: the unit's other
//! weights, including the regrown ones, are updated to compensate.

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::DenseSolveCore;
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

use super::curvature::QuadraticModel;
use super::forward_selection::select_top_indices;
use super::network::{Network, Unit};

/// One unit's block of the inverse Gauss-Newton Hessian, which scales its perturbations and preconditions its
/// weight updates.
pub struct InverseHessian {
    /// The mean curvature of the loss with respect to the unit's pre-activation.
    pub sensitivity: f32,
    /// The inverse Hessian with respect to the unit's weights.
    pub matrix: Mat<f32>,
}

/// Adds up to `regrowth_count` zero-valued weights, then removes others until `target_weight_count` remain.
/// Returns the inverse Hessian of each remaining unit, in order.
pub fn prune_and_regrow(
    network: &mut Network,
    quadratic_models: &[Vec<QuadraticModel>],
    regrowth_count: usize,
    target_weight_count: usize,
) -> Vec<InverseHessian> {
    let gain_threshold = compute_gain_threshold(quadratic_models, regrowth_count);
    let create_states = |(units, layer_models): (&Vec<Unit>, &Vec<QuadraticModel>)| {
        units
            .par_iter()
            .zip(layer_models)
            .map(|(unit, quadratic_model)| UnitPruningState::new(unit, quadratic_model, gain_threshold))
            .collect()
    };
    let mut layers: Vec<Vec<UnitPruningState>> =
        network.layers.iter().zip(quadratic_models).map(create_states).collect();
    while layers.iter().flatten().map(|state| state.weight_count).sum::<usize>() > target_weight_count {
        match select_removal(&layers) {
            Some(Removal::Weight { layer, unit }) => layers[layer][unit].remove_least_salient_weight(),
            Some(Removal::Unit { layer, unit }) => {
                layers[layer + 1].iter_mut().for_each(|consumer| consumer.remove_input(unit + 1));
                layers[layer][unit].remove_all_weights();
            }
            None => break,
        }
    }
    let mut inverse_hessians: Vec<Vec<(usize, InverseHessian)>> = Vec::new();
    for (units, states) in network.layers.iter_mut().zip(&layers) {
        let layer_hessians;
        (*units, layer_hessians) = states
            .iter()
            .map(UnitPruningState::to_pruned_unit)
            .map(|(unit, inverse_hessian)| {
                let original_index = unit.original_index;
                (unit, (original_index, inverse_hessian))
            })
            .unzip();
        inverse_hessians.push(layer_hessians);
    }
    network.remove_unused_units();
    let remaining = network.layers.iter().zip(inverse_hessians).flat_map(|(units, inverse_hessians)| {
        inverse_hessians
            .into_iter()
            .filter(|(original_index, _)| units.iter().any(|unit| unit.original_index == *original_index))
    });
    remaining.map(|(_, inverse_hessian)| inverse_hessian).collect()
}

/// Returns the smallest gain among the `regrowth_count` best regrowth candidates.
fn compute_gain_threshold(quadratic_models: &[Vec<QuadraticModel>], regrowth_count: usize) -> f32 {
    let gains: Vec<f32> = quadratic_models
        .iter()
        .flatten()
        .flat_map(|quadratic_model| &quadratic_model.regrowth_candidates)
        .map(|candidate| candidate.1)
        .collect();
    select_top_indices(&gains, regrowth_count).last().map_or(f32::INFINITY, |&index| gains[index])
}

enum Removal {
    Weight { layer: usize, unit: usize },
    Unit { layer: usize, unit: usize },
}

/// Returns the removal with the smallest loss increase per removed weight.
fn select_removal(layers: &[Vec<UnitPruningState>]) -> Option<Removal> {
    let mut best_removal = (f64::INFINITY, None);

    for (layer, states) in layers.iter().enumerate() {
        let outgoing =
            layers.get(layer + 1).map(|consumers| compute_outgoing_saliencies(consumers, states.len()));
        for (unit, state) in states.iter().enumerate() {
            if state.least_salient.1 < best_removal.0 {
                best_removal = (state.least_salient.1, Some(Removal::Weight { layer, unit }));
            }
            let Some((saliency, consumers)) = outgoing.as_ref().map(|outgoing| outgoing[unit + 1]) else {
                continue;
            };
            let removed_count = state.weight_count + consumers;
            let is_constant =
                state.weight_count == 0 && consumers > 0 && layers[layer + 1][0].unit.bias_count() > 0;
            let saliency = if is_constant { 0.0 } else { saliency / removed_count as f64 };
            if removed_count > 0 && saliency < best_removal.0 {
                best_removal = (saliency, Some(Removal::Unit { layer, unit }));
            }
        }
    }
    best_removal.1
}

/// Returns, for each input row of `consumers`, the total saliency of its outgoing weights and their count.
fn compute_outgoing_saliencies(consumers: &[UnitPruningState], unit_count: usize) -> Vec<(f64, usize)> {
    let mut outgoing = vec![(0.0, 0); unit_count + 1];
    for consumer in consumers {
        for (&row, saliency) in consumer.unit.inputs.iter().zip(&consumer.saliencies) {
            if let Some(saliency) = saliency {
                outgoing[row] = (outgoing[row].0 + saliency, outgoing[row].1 + 1);
            }
        }
    }
    outgoing
}

/// The Optimal Brain Surgeon state of one unit.
struct UnitPruningState {
    unit: Unit,
    sensitivity: f32,
    inverse_hessian: Mat<f64>,
    /// The loss increase from removing each weight, or `None` for a removed weight.
    saliencies: Vec<Option<f64>>,
    /// Weights from this index onwards are regrown, and are exempt from individual removal until they have
    /// been refitted.
    existing_input_count: usize,
    /// The number of remaining weights, excluding the bias. `least_salient` is the index and saliency of the
    /// least salient pre-existing one.
    weight_count: usize,
    least_salient: (usize, f64),
}

impl UnitPruningState {
    fn new(unit: &Unit, quadratic_model: &QuadraticModel, gain_threshold: f32) -> Self {
        let (mut unit, existing_input_count) = (unit.clone(), unit.inputs.len());
        unit.inputs.extend(
            quadratic_model
                .regrowth_candidates
                .iter()
                .take_while(|candidate| candidate.1 >= gain_threshold)
                .map(|candidate| candidate.0),
        );
        let input_count = unit.inputs.len();
        unit.weights.resize(input_count, 0.0);
        let inverse_hessian =
            invert_hessian(quadratic_model.hessian.submatrix(0, 0, input_count, input_count));
        let (sensitivity, saliencies) = (quadratic_model.sensitivity, vec![Some(0.0); input_count]);
        let mut state = Self {
            unit,
            sensitivity,
            inverse_hessian,
            saliencies,
            existing_input_count,
            weight_count: 0,
            least_salient: (0, 0.0),
        };
        state.update_saliencies();
        state
    }

    fn update_saliencies(&mut self) {
        (self.weight_count, self.least_salient) = (0, (0, f64::INFINITY));
        for index in self.unit.bias_count()..self.saliencies.len() {
            let Some(saliency) = &mut self.saliencies[index] else { continue };
            *saliency =
                f64::from(self.unit.weights[index]).powi(2) / (2.0 * self.inverse_hessian[(index, index)]);
            self.weight_count += 1;
            if index < self.existing_input_count && *saliency < self.least_salient.1 {
                self.least_salient = (index, *saliency);
            }
        }
    }

    fn remove_weight(&mut self, index: usize) {
        if self.saliencies[index].take().is_none() {
            return;
        }
        let column = self.inverse_hessian.col(index).to_owned();
        let step_size = f64::from(self.unit.weights[index]) / column[index];
        self.unit
            .weights
            .iter_mut()
            .zip(column.iter())
            .for_each(|(weight, entry)| *weight -= (step_size * entry) as f32);
        let transposed_column = column.as_mat().transpose();
        matmul(
            &mut self.inverse_hessian,
            Accum::Add,
            column.as_mat(),
            transposed_column,
            -column[index].recip(),
            Par::Seq,
        );
        self.update_saliencies();
    }

    fn remove_least_salient_weight(&mut self) {
        self.remove_weight(self.least_salient.0);
    }

    fn remove_input(&mut self, row: usize) {
        if let Some(index) = self.unit.inputs.iter().position(|&input| input == row) {
            self.remove_weight(index);
        }
    }

    fn remove_all_weights(&mut self) {
        self.saliencies[self.unit.bias_count()..].fill(None);
        self.update_saliencies();
    }

    fn to_pruned_unit(&self) -> (Unit, InverseHessian) {
        let remaining_indices: Vec<usize> =
            (0..self.saliencies.len()).filter(|&index| self.saliencies[index].is_some()).collect();
        let (inputs, weights) = remaining_indices
            .iter()
            .map(|&index| (self.unit.inputs[index], self.unit.weights[index]))
            .unzip();
        let matrix = Mat::from_fn(remaining_indices.len(), remaining_indices.len(), |i, j| {
            self.inverse_hessian[(remaining_indices[i], remaining_indices[j])] as f32
        });
        (
            Unit { original_index: self.unit.original_index, inputs, weights },
            InverseHessian { sensitivity: self.sensitivity, matrix },
        )
    }
}

/// Returns the inverse of `hessian`, or of its diagonal if rounding error has made it indefinite.
fn invert_hessian(hessian: MatRef<f32>) -> Mat<f64> {
    let input_count = hessian.nrows();
    let hessian_f64 = Mat::from_fn(input_count, input_count, |i, j| f64::from(hessian[(i, j)]));
    match hessian_f64.llt(Side::Lower) {
        Ok(cholesky) => cholesky.inverse(),
        Err(_) => {
            Mat::from_fn(
                input_count,
                input_count,
                |i, j| if i == j { hessian_f64[(i, i)].recip() } else { 0.0 },
            )
        }
    }
}
