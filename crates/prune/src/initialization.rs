//! Builds the initial sparse network by regression, from size hyperparameters that CMA-ES selects.
//!
//! The hyperparameters are the width of each hidden layer and the fan-in of each layer. The highest-ranked
//! units are kept, and each is fitted to its original output from the preceding sparse layers.

use baresim_core::Result;
use baresim_engine::ExecutionContext;
use baresim_optimize::cma_es::{Score, Search};
use faer::Mat;
use rayon::prelude::*;

use super::forward_selection::{ForwardSelection, select_top_indices};
use super::network::{Activations, Network, Unit, apply_layer, compute_softmax, get_logits, predict_classes};
use super::tile::{
    CONSTANT_ROW, LANE_COUNT, Row, as_slices, compute_cross_moments, compute_second_moments,
    compute_variances,
};

/// Maximum number of tiles on which the regressions are fitted.
const SAMPLE_TILE_COUNT: usize = 96;
/// Maximum number of candidate rows in a regression, whose memory use is quadratic in that number.
const MAX_CANDIDATE_COUNT: usize = 4096;
/// Upper bounds of the search. Later rounds may increase a unit's fan-in.
const MAX_LAYER_WIDTH: usize = 192;
const MAX_FAN_IN: usize = 192;
/// The search runs in log space, and is short and coarse because later pruning rounds correct its errors.
const SEARCH_STD_DEV: f64 = 0.5;
const SEARCH_GENERATION_COUNT: usize = 8;
const SEARCH_POPULATION_SIZE: usize = 12;

/// State shared by all candidates for the initial network.
pub struct InitialNetworkBuilder<'a> {
    original: &'a Network,
    features: Vec<&'a [Row]>,
    /// For each layer, the units that may be kept, in descending order of importance.
    ranked_units: Vec<Vec<Unit>>,
    /// For each layer and tile, the pre-activations of `ranked_units`.
    targets: Vec<Vec<Vec<Row>>>,
    /// The first layer's inputs are constant, so its regressions are computed once.
    first_layer_regressions: LayerRegressions,
    probabilities: Vec<Vec<Row>>,
}

impl<'a> InitialNetworkBuilder<'a> {
    pub fn new(original: &'a Network, tiles: &'a [Vec<Row>]) -> Self {
        let features: Vec<&[Row]> =
            as_slices(tiles).into_iter().step_by(tiles.len().div_ceil(SAMPLE_TILE_COUNT)).collect();
        let outputs: Vec<Activations> =
            features.par_iter().map(|tile| original.compute_activations(tile)).collect();
        let get_layer_inputs = |layer: usize| match layer {
            0 => features.clone(),
            _ => outputs.iter().map(|outputs| outputs[layer - 1].as_slice()).collect(),
        };
        let mut ranked_units = original.layers.clone();
        let mut targets = vec![Vec::new(); ranked_units.len()];
        for layer in (0..ranked_units.len()).rev() {
            targets[layer] = run_layer(&ranked_units[layer], &get_layer_inputs(layer), f32::NEG_INFINITY);
            if layer > 0 {
                let rows = rank_input_rows(&ranked_units[layer], &get_layer_inputs(layer), &targets[layer]);
                ranked_units[layer - 1] =
                    rows.iter().map(|row| ranked_units[layer - 1][row - 1].clone()).collect();
            }
        }
        let rows = select_candidate_rows(&ranked_units[0], &features);
        let first_layer_regressions =
            LayerRegressions::new(&ranked_units[0], &features, rows, &targets[0], MAX_FAN_IN);
        let probabilities = outputs.iter().map(|outputs| compute_softmax(get_logits(outputs))).collect();
        Self { original, features, ranked_units, targets, first_layer_regressions, probabilities }
    }

    /// Returns the smallest network found whose expected accuracy loss before refitting is at most `max_loss`
    /// percentage points.
    pub fn search_smallest_network(&self, max_loss: f64, run: &ExecutionContext) -> Result<Network> {
        let upper_bounds = self.compute_log_upper_bounds();
        let initial_mean: Vec<f64> =
            upper_bounds.iter().map(|upper_bound| (upper_bound - 1.0).max(0.0)).collect();
        let mut search = Search::new(&initial_mean, &vec![SEARCH_STD_DEV; upper_bounds.len()], run.seed())?
            .within(&vec![0.0; upper_bounds.len()], &upper_bounds)?
            .population(SEARCH_POPULATION_SIZE);
        let score = |log_sizes: &Vec<f64>| {
            let (network, loss) = self.build_network(log_sizes);
            Score { violation: (loss - max_loss).max(0.0), value: network.count_nonzero_weights() as f64 }
        };
        for _ in (0..SEARCH_GENERATION_COUNT).take_while(|_| !run.is_stopped()) {
            let scores: Vec<Score> = search.ask().par_iter().map(score).collect();
            search.tell(&scores);
        }
        let feasible = search.best().filter(|(_, score)| score.violation == 0.0);
        Ok(self.build_network(feasible.map_or(&upper_bounds, |(log_sizes, _)| log_sizes)).0)
    }

    /// Builds the network at the upper bounds of the search.
    pub fn build_largest_network(&self) -> Network {
        self.build_network(&self.compute_log_upper_bounds()).0
    }

    /// Returns the logarithms of the maximum fan-in of each layer, followed by those of the maximum width of
    /// each hidden layer.
    fn compute_log_upper_bounds(&self) -> Vec<f64> {
        let widths = self.ranked_units[..self.original.output_layer_index()].iter().map(Vec::len);
        let fan_ins = [self.first_layer_regressions.rows.len()].into_iter().chain(widths.clone());
        // `max_count + 0.49` still rounds to `max_count`, and keeps the upper bound strictly above the lower
        // bound.
        let to_log_bound = |max_count: usize| (max_count.max(1) as f64 + 0.49).ln();
        fan_ins.map(|fan_ins| fan_ins.min(MAX_FAN_IN)).chain(widths).map(to_log_bound).collect()
    }

    /// Returns the network whose fan-ins and widths have the logarithms `log_sizes`, and its expected
    /// accuracy loss.
    fn build_network(&self, log_sizes: &[f64]) -> (Network, f64) {
        let sizes: Vec<usize> = log_sizes.iter().map(|log_size| log_size.exp().round() as usize).collect();
        let (fan_ins, widths) = sizes.split_at(self.ranked_units.len());
        let (mut layers, mut outputs) = (Vec::new(), Vec::new());
        for (layer, (ranked_units, &fan_in)) in self.ranked_units.iter().zip(fan_ins).enumerate() {
            let units = &ranked_units
                [..widths.get(layer).map_or(ranked_units.len(), |&width| width.min(ranked_units.len()))];
            let inputs = if layer == 0 { self.features.clone() } else { as_slices(&outputs) };
            let units = if layer == 0 {
                self.first_layer_regressions.fit_units(units, fan_in)
            } else {
                let rows = (1 - get_bias_count(units)..inputs[0].len()).collect();
                LayerRegressions::new(units, &inputs, rows, &self.targets[layer], fan_in)
                    .fit_units(units, fan_in)
            };
            outputs = run_layer(&units, &inputs, self.original.min_activation(layer));
            layers.push(units);
        }
        let mut network = Network { layers };
        network.remove_unused_units();
        (network, self.compute_expected_loss(&outputs))
    }

    /// Returns the accuracy loss in percentage points, treating the original network's probabilities as
    /// ground truth. Labels would be noisier, and biased towards the original, which may have been trained on
    /// these records.
    fn compute_expected_loss(&self, outputs: &[Vec<Row>]) -> f64 {
        let mut loss = 0.0;
        for (output, original_probabilities) in outputs.iter().zip(&self.probabilities) {
            let (original_classes, predicted_classes) =
                (predict_classes(original_probabilities), predict_classes(&output[1..]));
            loss += (0..LANE_COUNT)
                .map(|lane| {
                    f64::from(
                        original_probabilities[original_classes[lane]][lane]
                            - original_probabilities[predicted_classes[lane]][lane],
                    )
                })
                .sum::<f64>();
        }
        100.0 * loss / (outputs.len() * LANE_COUNT) as f64
    }
}

/// The forward selection of inputs for each unit of a layer.
struct LayerRegressions {
    rows: Vec<usize>,
    selections: Vec<ForwardSelection>,
}

impl LayerRegressions {
    fn new(
        units: &[Unit],
        inputs: &[&[Row]],
        rows: Vec<usize>,
        targets: &[Vec<Row>],
        max_fan_in: usize,
    ) -> Self {
        let (moments, cross_moments) = build_normal_equations(inputs, &rows, targets, units.len());
        let select_inputs = |unit| {
            ForwardSelection::new(
                moments.as_ref(),
                cross_moments.subcols(unit, 1),
                get_bias_count(units),
                max_fan_in,
            )
        };
        Self { rows, selections: (0..units.len()).into_par_iter().map(select_inputs).collect() }
    }

    fn fit_units(&self, units: &[Unit], fan_in: usize) -> Vec<Unit> {
        let fit_unit = |(unit, selection): (&Unit, &ForwardSelection)| {
            let weights = selection.solve_weights(unit.bias_count() + fan_in);
            let inputs = selection.selected[..weights.len()].iter().map(|&index| self.rows[index]).collect();
            Unit { original_index: unit.original_index, inputs, weights }
        };
        units.iter().zip(&self.selections).map(fit_unit).collect()
    }
}

/// A layer has a bias in every unit, or in none.
fn get_bias_count(units: &[Unit]) -> usize {
    units.first().map_or(0, Unit::bias_count)
}

fn run_layer(units: &[Unit], inputs: &[&[Row]], min_activation: f32) -> Vec<Vec<Row>> {
    let run_tile = |rows: &&[Row]| {
        let mut output = vec![Row::ONES; units.len() + 1];
        apply_layer(units, rows, min_activation, &mut output);
        output
    };
    inputs.par_iter().map(run_tile).collect()
}

/// Returns the second moments of `rows`, and their cross moments with the first `target_count` targets.
fn build_normal_equations(
    inputs: &[&[Row]],
    rows: &[usize],
    targets: &[Vec<Row>],
    target_count: usize,
) -> (Mat<f32>, Mat<f32>) {
    let targets: Vec<&[Row]> = targets.iter().map(|tile| &tile[1..=target_count]).collect();
    let (moments, cross_moments) = rayon::join(
        || compute_second_moments(inputs, rows, |_| Row::ONES),
        || compute_cross_moments(inputs, &targets),
    );
    (moments, Mat::from_fn(rows.len(), target_count, |index, target| cross_moments[(rows[index], target)]))
}

/// Returns the constant row, if `units` have a bias, followed by the rows that contribute the most variance
/// to their pre-activations.
fn select_candidate_rows(units: &[Unit], inputs: &[&[Row]]) -> Vec<usize> {
    let variances = compute_variances(inputs);
    let mut importances = vec![0.0; variances.len()];
    for (&row, weight) in units.iter().flat_map(|unit| unit.inputs.iter().zip(&unit.weights)) {
        importances[row] += weight * weight * variances[row];
    }
    [vec![CONSTANT_ROW; get_bias_count(units)], select_top_indices(&importances, MAX_CANDIDATE_COUNT)]
        .concat()
}

/// Returns the rows that best explain `targets` jointly, in forward-selection order.
fn rank_input_rows(units: &[Unit], inputs: &[&[Row]], targets: &[Vec<Row>]) -> Vec<usize> {
    let rows = select_candidate_rows(units, inputs);
    let (moments, cross_moments) = build_normal_equations(inputs, &rows, targets, units.len());
    let selection = ForwardSelection::new(
        moments.as_ref(),
        cross_moments.as_ref(),
        get_bias_count(units),
        MAX_LAYER_WIDTH,
    );
    selection.selected[get_bias_count(units)..].iter().map(|&index| rows[index]).collect()
}
