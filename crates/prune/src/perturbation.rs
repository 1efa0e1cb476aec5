//! Estimates the loss gradient of each unit by node perturbation: perturbs unit outputs and evaluates the
//! subsequent layers.
//!
//! The loss is the cross-entropy against target probabilities. To first order, it changes by the dot product
//! of the logit changes with the residuals (probability minus target). One forward pass therefore evaluates a
//! perturbation, without backpropagation.

use super::network::{Activations, Network, compute_softmax, get_logits};
use super::tile::{Row, compute_lanewise_dot};

/// The forward pass of one tile through a network, with buffers for perturbed passes.
pub struct PerturbationPass {
    pub outputs: Activations,
    pub probabilities: Vec<Row>,
    /// For each layer and unit, the derivative of each record's loss with respect to the unit's
    /// pre-activation.
    pub unit_gradients: Vec<Vec<Row>>,
    perturbed_outputs: Activations,
    baseline_loss: Row,
}

impl PerturbationPass {
    pub fn new(network: &Network) -> Self {
        let unit_gradients = network.layers.iter().map(|units| vec![Row::ZEROS; units.len()]).collect();
        let (outputs, perturbed_outputs) = (network.allocate_activations(), network.allocate_activations());
        Self {
            outputs,
            probabilities: Vec::new(),
            unit_gradients,
            perturbed_outputs,
            baseline_loss: Row::ZEROS,
        }
    }

    /// Runs the unperturbed forward pass and sets `unit_gradients` for the output layer.
    pub fn run_baseline(&mut self, network: &Network, features: &[Row], targets: &[Row]) {
        network.run_forward_pass(0, features, &mut self.outputs);
        self.probabilities = compute_softmax(get_logits(&self.outputs));
        let residuals = &mut self.unit_gradients[network.output_layer_index()];
        for ((residual, probability), target) in residuals.iter_mut().zip(&self.probabilities).zip(targets) {
            *residual = Row::from_fn(|lane| probability[lane] - target[lane]);
        }
        self.baseline_loss = compute_lanewise_dot(residuals, get_logits(&self.outputs));
    }

    /// Applies the `(unit, step)` pairs of `perturbations` to hidden layer `layer` simultaneously, and sets
    /// those units' gradients. The whole loss change is attributed to each unit: with random signs, the other
    /// units' contributions have mean 0.
    pub fn perturb_units(&mut self, network: &Network, layer: usize, perturbations: &[(usize, f32)]) {
        let rows = &mut self.outputs[layer];
        for &(unit, step) in perturbations {
            self.perturbed_outputs[layer][unit + 1] = rows[unit + 1];
            rows[unit + 1].iter_mut().for_each(|output| *output += if *output > 0.0 { step } else { 0.0 });
        }
        network.run_forward_pass(layer + 1, rows, &mut self.perturbed_outputs[layer + 1..]);
        let perturbed_loss = compute_lanewise_dot(
            &self.unit_gradients[network.output_layer_index()],
            get_logits(&self.perturbed_outputs),
        );
        let loss_delta = Row::from_fn(|lane| perturbed_loss[lane] - self.baseline_loss[lane]);
        for &(unit, step) in perturbations {
            let (output, inverse_step) = (&self.perturbed_outputs[layer][unit + 1], step.recip());
            self.unit_gradients[layer][unit] =
                Row::from_fn(|lane| if output[lane] > 0.0 { loss_delta[lane] * inverse_step } else { 0.0 });
            rows[unit + 1] = *output;
        }
    }

    /// Returns the standard deviation, under `probabilities`, of the logit changes caused by the last
    /// perturbation. Its square is the Gauss-Newton curvature of the loss along that perturbation.
    pub fn compute_logit_std_dev(&self) -> Row {
        let (mut mean, mut second_moment) = (Row::ZEROS, Row::ZEROS);
        let logit_pairs = get_logits(&self.perturbed_outputs).iter().zip(get_logits(&self.outputs));
        for ((perturbed_logit, baseline_logit), probability) in logit_pairs.zip(&self.probabilities) {
            for lane in 0..mean.len() {
                let logit_delta = perturbed_logit[lane] - baseline_logit[lane];
                mean[lane] += probability[lane] * logit_delta;
                second_moment[lane] += probability[lane] * logit_delta * logit_delta;
            }
        }
        Row::from_fn(|lane| (second_moment[lane] - mean[lane] * mean[lane]).max(0.0).sqrt())
    }
}
