//! Sparse representation of a model's dense layers: each unit lists its remaining inputs.

use std::collections::BTreeMap;

use super::tile::{CONSTANT_ROW, LANE_COUNT, Row, compute_weighted_sum};

/// One output of a layer.
#[derive(Clone, Debug)]
pub struct Unit {
    /// Index of the unit in the original layer.
    pub original_index: usize,
    /// Row indices into the input tile. Row k + 1 is unit k of the previous layer. The bias, if any, comes
    /// first, as the constant row.
    pub inputs: Vec<usize>,
    pub weights: Vec<f32>,
}

impl Unit {
    /// 1 if the unit has a bias, otherwise 0. Biases are neither counted as weights nor pruned.
    pub fn bias_count(&self) -> usize {
        usize::from(self.inputs.first() == Some(&CONSTANT_ROW))
    }

    /// The weights other than the bias.
    pub fn prunable_weights(&self) -> &[f32] {
        &self.weights[self.bias_count()..]
    }

    pub fn prunable_weights_mut(&mut self) -> &mut [f32] {
        let bias_count = self.bias_count();
        &mut self.weights[bias_count..]
    }
}

/// Layers with a ReLU between them. The output layer produces the logits, and its units are never removed.
#[derive(Clone, Debug)]
pub struct Network {
    pub layers: Vec<Vec<Unit>>,
}

/// The outputs of each layer on one tile.
pub type Activations = Vec<Vec<Row>>;

impl Network {
    /// Returns the number of nonzero weights, excluding biases.
    pub fn count_nonzero_weights(&self) -> usize {
        self.weights().filter(|&weight| weight != 0.0).count()
    }

    pub fn compute_l1_norm(&self) -> f64 {
        self.weights().map(|weight| f64::from(weight.abs())).sum()
    }

    pub fn weights(&self) -> impl Iterator<Item = f32> {
        self.units().flat_map(Unit::prunable_weights).copied()
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.layers.iter().flatten()
    }

    pub fn units_mut(&mut self) -> impl Iterator<Item = &mut Unit> {
        self.layers.iter_mut().flatten()
    }

    /// The index of the layer that produces the logits.
    pub fn output_layer_index(&self) -> usize {
        self.layers.len() - 1
    }

    /// The lower bound on the outputs of `layer`: 0 after a ReLU, and negative infinity for the output layer.
    pub fn min_activation(&self, layer: usize) -> f32 {
        if layer == self.output_layer_index() { f32::NEG_INFINITY } else { 0.0 }
    }

    /// Allocates the output buffers for [`Self::run_forward_pass`].
    pub fn allocate_activations(&self) -> Activations {
        self.layers.iter().map(|units| vec![Row::ONES; units.len() + 1]).collect()
    }

    /// Evaluates the layers from `first_layer` onwards. `outputs` holds buffers for those layers only.
    pub fn run_forward_pass<'a>(&self, first_layer: usize, mut rows: &'a [Row], outputs: &'a mut [Vec<Row>]) {
        for (layer, output) in (first_layer..).zip(outputs) {
            apply_layer(&self.layers[layer], rows, self.min_activation(layer), output);
            rows = output;
        }
    }

    /// Returns the outputs of every layer for the tile `features`.
    pub fn compute_activations(&self, features: &[Row]) -> Activations {
        let mut outputs = self.allocate_activations();
        self.run_forward_pass(0, features, &mut outputs);
        outputs
    }

    /// Removes the hidden units that have no outgoing weights, and reindexes the rest.
    pub fn remove_unused_units(&mut self) {
        for layer in (0..self.output_layer_index()).rev() {
            let mut is_used = vec![false; self.layers[layer].len() + 1];
            is_used[CONSTANT_ROW] = true;
            self.layers[layer + 1].iter().flat_map(|unit| &unit.inputs).for_each(|&row| is_used[row] = true);
            let used_rows: Vec<usize> = (0..is_used.len()).filter(|&row| is_used[row]).collect();
            for input in self.layers[layer + 1].iter_mut().flat_map(|unit| &mut unit.inputs) {
                *input = used_rows.partition_point(|row| row < input);
            }
            self.layers[layer] =
                used_rows[1..].iter().map(|row| self.layers[layer][row - 1].clone()).collect();
        }
    }

    /// Returns a copy with its logits multiplied by `factor`, which preserves the predicted classes.
    pub fn with_logits_scaled(&self, factor: f32) -> Self {
        let mut network = self.clone();
        let weights = network.layers[self.output_layer_index()].iter_mut().flat_map(|unit| &mut unit.weights);
        weights.for_each(|weight| *weight *= factor);
        network
    }

    /// Converts one logit z to the pair (0, z), or a pair (a, b) to (0, b − a). Both preserve the probabilities.
    pub fn with_reference_logit(mut self) -> Self {
        let output_layer_index = self.output_layer_index();
        let units = &mut self.layers[output_layer_index];
        let mut terms = BTreeMap::new();
        for (unit, sign) in units.iter().rev().zip([1.0, -1.0]) {
            for (&row, weight) in unit.inputs.iter().zip(&unit.weights) {
                *terms.entry(row).or_insert(0.0) += sign * weight;
            }
        }
        let (inputs, weights) = terms.into_iter().unzip();
        let logit = Unit { original_index: 0, inputs, weights };
        let bias_count = logit.bias_count();
        let reference = Unit {
            original_index: 1,
            inputs: vec![CONSTANT_ROW; bias_count],
            weights: vec![0.0; bias_count],
        };
        *units = vec![reference, logit];
        self
    }

    /// Returns a copy without the weights whose magnitude is below `threshold`.
    pub fn prune_below_threshold(&self, threshold: f32) -> Self {
        let mut network = self.clone();
        for unit in network.units_mut() {
            let terms = unit.inputs.iter().copied().zip(unit.weights.iter().copied());
            (unit.inputs, unit.weights) =
                terms.filter(|&(row, weight)| row == CONSTANT_ROW || weight.abs() >= threshold).unzip();
        }
        network.remove_unused_units();
        network
    }
}

/// Evaluates one layer. Row 0 of `output` is not modified.
pub fn apply_layer(units: &[Unit], rows: &[Row], min_activation: f32, output: &mut [Row]) {
    for (unit, output) in units.iter().zip(&mut output[1..]) {
        compute_weighted_sum(rows, &unit.inputs, &unit.weights, min_activation, output);
    }
}

/// Returns the logits in `outputs`: one row per class.
pub fn get_logits(outputs: &[Vec<Row>]) -> &[Row] {
    &outputs[outputs.len() - 1][1..]
}

/// Returns the argmax of `logits` for each record. Ties resolve to the lowest class index.
pub fn predict_classes(logits: &[Row]) -> [usize; LANE_COUNT] {
    let (mut classes, mut max_logit) = ([0; LANE_COUNT], logits[0]);
    for (class, row) in logits.iter().enumerate().skip(1) {
        for lane in 0..LANE_COUNT {
            if row[lane] > max_logit[lane] {
                (classes[lane], max_logit[lane]) = (class, row[lane]);
            }
        }
    }
    classes
}

/// The softmax of the logits.
pub fn compute_softmax(logits: &[Row]) -> Vec<Row> {
    /// Prevents products of probabilities from becoming subnormal, which is slow.
    const MIN_EXPONENT: f32 = -20.0;
    let max_logit = Row::elementwise_max(logits);
    let exponentiate_row =
        |row: &Row| Row::from_fn(|lane| (row[lane] - max_logit[lane]).max(MIN_EXPONENT).exp());
    let mut rows: Vec<Row> = logits.iter().map(exponentiate_row).collect();
    let sum = rows.iter().fold(Row::ZEROS, |sum, row| Row::from_fn(|lane| sum[lane] + row[lane]));
    rows.iter_mut().for_each(|row| *row = Row::from_fn(|lane| row[lane] / sum[lane]));
    rows
}
