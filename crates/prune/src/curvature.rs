//! Estimates each unit's Gauss-Newton Hessian and regrowth candidates by perturbing one unit at a time.

use faer::Mat;
use rayon::prelude::*;

use super::forward_selection::{ForwardSelection, select_top_indices};
use super::network::{Activations, Network, Unit};
use super::perturbation::PerturbationPass;
use super::tile::{LANE_COUNT, Row, compute_cross_moments, compute_second_moments, compute_variances};

/// Finite-difference step relative to the unit's RMS output: far above the rounding error, and small enough
/// to cross few ReLU kinks.
const RELATIVE_PERTURBATION: f32 = 0.02;
/// Ridge term, relative to the diagonal, that keeps the Hessian invertible in f32.
const RIDGE: f32 = 1e-4;
/// Damping, relative to the unit's mean curvature, that penalizes updates along input directions absent from
/// the sample.
const DAMPING: f32 = 0.02;
/// Maximum number of tiles in a Hessian estimate, whose cost per tile is quadratic in the unit's fan-in.
const MAX_HESSIAN_TILE_COUNT: usize = 96;
/// Minimum number of unconnected inputs considered for regrowth, per unit.
const MIN_CANDIDATE_COUNT: usize = 24;

/// A tile of features and its target probabilities.
pub type TrainingBatch<'a> = (&'a [Row], &'a [Row]);

/// Quadratic approximation of the loss in the weights of one unit.
pub struct QuadraticModel {
    /// The mean curvature with respect to the unit's pre-activation.
    pub sensitivity: f32,
    /// The Hessian with respect to the weights of the existing inputs, followed by those of
    /// `regrowth_candidates`.
    pub hessian: Mat<f32>,
    /// Candidate input rows in selection order, each with its predicted loss reduction.
    pub regrowth_candidates: Vec<(usize, f32)>,
}

/// Returns the quadratic model of each unit, grouped by layer.
pub fn estimate_curvature(network: &Network, batches: &[TrainingBatch]) -> Vec<Vec<QuadraticModel>> {
    let tile_derivatives: Vec<TileDerivatives> = batches
        .par_iter()
        .map_init(
            || PerturbationPass::new(network),
            |pass, &batch| estimate_tile_derivatives(network, pass, batch),
        )
        .collect();
    let build_layer_models = |(layer, units): (usize, &Vec<Unit>)| {
        let inputs: Vec<&[Row]> = match layer {
            0 => batches.iter().map(|batch| batch.0).collect(),
            _ => {
                tile_derivatives.iter().map(|derivatives| derivatives.outputs[layer - 1].as_slice()).collect()
            }
        };
        let unit_gradients: Vec<&[Row]> =
            tile_derivatives.iter().map(|derivatives| derivatives.unit_gradients[layer].as_slice()).collect();
        let (gradients, variances) =
            rayon::join(|| compute_cross_moments(&inputs, &unit_gradients), || compute_variances(&inputs));
        let build_unit_model = |(index, unit)| {
            let sqrt_curvatures: Vec<&Row> = tile_derivatives
                .iter()
                .map(|derivatives| &derivatives.sqrt_curvatures[layer][index])
                .collect();
            build_quadratic_model(unit, &inputs, &variances, gradients.col_as_slice(index), &sqrt_curvatures)
        };
        units.par_iter().enumerate().map(build_unit_model).collect()
    };
    network.layers.iter().enumerate().map(build_layer_models).collect()
}

/// Finite-difference derivatives on one tile, indexed by layer and unit.
struct TileDerivatives {
    outputs: Activations,
    unit_gradients: Vec<Vec<Row>>,
    /// The square root of the curvature with respect to each unit's pre-activation.
    sqrt_curvatures: Vec<Vec<Row>>,
}

fn estimate_tile_derivatives(
    network: &Network,
    pass: &mut PerturbationPass,
    (features, targets): TrainingBatch,
) -> TileDerivatives {
    pass.run_baseline(network, features, targets);
    let mut sqrt_curvatures = Vec::new();
    for (layer, units) in network.layers[..network.output_layer_index()].iter().enumerate() {
        let perturb_unit = |unit: usize| {
            let output = &pass.outputs[layer][unit + 1];
            let step = (RELATIVE_PERTURBATION * (output.dot(output) / LANE_COUNT as f32).sqrt())
                .max(f32::MIN_POSITIVE);
            pass.perturb_units(network, layer, &[(unit, step)]);
            let (std_dev, inverse_step) = (pass.compute_logit_std_dev(), step.recip());
            Row::from_fn(|lane| std_dev[lane] * inverse_step)
        };
        sqrt_curvatures.push((0..units.len()).map(perturb_unit).collect());
    }
    let compute_logit_sqrt_curvature =
        |probability: &Row| Row::from_fn(|lane| (probability[lane] * (1.0 - probability[lane])).sqrt());
    sqrt_curvatures.push(pass.probabilities.iter().map(compute_logit_sqrt_curvature).collect());
    TileDerivatives {
        outputs: pass.outputs.clone(),
        unit_gradients: pass.unit_gradients.clone(),
        sqrt_curvatures,
    }
}

fn build_quadratic_model(
    unit: &Unit,
    inputs: &[&[Row]],
    variances: &[f32],
    gradients: &[f32],
    sqrt_curvatures: &[&Row],
) -> QuadraticModel {
    let sensitivity = sqrt_curvatures.iter().map(|row| row.dot(row)).sum::<f32>()
        / (sqrt_curvatures.len() * LANE_COUNT) as f32;
    let rows = select_candidate_rows(unit, variances, gradients);
    let sampled_tiles = &inputs[..inputs.len().min(MAX_HESSIAN_TILE_COUNT)];
    let mut hessian = compute_second_moments(sampled_tiles, &rows, |tile| *sqrt_curvatures[tile]);

    for (index, &row) in rows.iter().enumerate() {
        let variance = if row == 0 { 0.1 } else { variances[row] };
        hessian[(index, index)] += RIDGE * hessian[(index, index)] + DAMPING * sensitivity * variance + 1e-20;
    }
    let (existing_input_count, cross_moments) =
        (unit.inputs.len(), Mat::from_fn(rows.len(), 1, |index, _| gradients[rows[index]]));
    let ForwardSelection { selected, gains, .. } = ForwardSelection::new(
        hessian.as_ref(),
        cross_moments.as_ref(),
        existing_input_count,
        (rows.len() - existing_input_count).div_ceil(2),
    );
    QuadraticModel {
        sensitivity,
        hessian: Mat::from_fn(selected.len(), selected.len(), |i, j| hessian[(selected[i], selected[j])]),
        regrowth_candidates: selected
            .iter()
            .zip(gains)
            .skip(existing_input_count)
            .map(|(&index, gain)| (rows[index], gain / 2.0))
            .collect(),
    }
}

/// Returns the unit's inputs, followed by the unconnected rows with the largest squared gradient relative to
/// their variance.
fn select_candidate_rows(unit: &Unit, variances: &[f32], gradients: &[f32]) -> Vec<usize> {
    let compute_score = |(gradient, &variance): (&f32, &f32)| {
        if variance > 0.0 { gradient * gradient / variance } else { 0.0 }
    };
    let mut scores: Vec<f32> = gradients.iter().zip(variances).map(compute_score).collect();
    unit.inputs.iter().for_each(|&row| scores[row] = 0.0);
    [unit.inputs.clone(), select_top_indices(&scores, MIN_CANDIDATE_COUNT + unit.inputs.len() / 4)].concat()
}
