//! Knowledge distillation (Hinton, Vinyals and Dean, 2015), with the original network as the teacher.
//!
//! The sparse networks are fitted to its probabilities, which carry more information than labels. The scale
//! of its logits depends on its training, and may make the probabilities nearly uniform or saturated.
//! Temperature scaling therefore calibrates its mean confidence to approximately its accuracy.

use rayon::prelude::*;

use super::network::{Network, compute_softmax, get_logits, predict_classes};
use super::tile::{LANE_COUNT, Row};
use super::validation::LabeledTiles;

/// Ratio of the teacher's mean top-class probability to its accuracy. It is below 1 because accuracy on
/// training records is optimistic, and softer targets are more informative.
const CONFIDENCE_RATIO: f32 = 0.95;
/// The base-2 logarithm of the scale is searched within ±`MAX_LOG2_SCALE`, in `BISECTION_COUNT` bisection
/// steps.
const MAX_LOG2_SCALE: f32 = 24.0;
const BISECTION_COUNT: usize = 12;
/// Number of tiles used for calibration.
const SAMPLE_TILE_COUNT: usize = 96;

pub struct Teacher {
    /// The original network, with its logits multiplied by `logit_scale`.
    pub network: Network,
    pub logit_scale: f32,
    /// The teacher's probabilities on each training tile.
    pub targets: Vec<Vec<Row>>,
}

impl Teacher {
    pub fn new(original: &Network, training_set: &LabeledTiles) -> Self {
        let logits: Vec<Vec<Row>> = training_set
            .tiles
            .par_iter()
            .map(|tile| get_logits(&original.compute_activations(tile)).to_vec())
            .collect();
        let classes = logits.iter().flat_map(|tile| predict_classes(tile));
        let correct_count =
            classes.zip(&training_set.labels).filter(|(class, label)| class == *label).count();
        let accuracy = correct_count as f32 / training_set.labels.len() as f32;
        // The lower bound prevents labels unrelated to the teacher's predictions from making its
        // probabilities uniform.
        let target_confidence = (CONFIDENCE_RATIO * accuracy).max(0.5 + 0.5 / logits[0].len() as f32);
        let logit_scale =
            calibrate_logit_scale(target_confidence, &logits[..logits.len().min(SAMPLE_TILE_COUNT)]);
        let targets = logits.par_iter().map(|tile| compute_scaled_softmax(tile, logit_scale)).collect();
        Self { network: original.with_logits_scaled(logit_scale), logit_scale, targets }
    }
}

/// Returns the factor on `logits` at which the mean top-class probability equals `target_confidence`.
fn calibrate_logit_scale(target_confidence: f32, logits: &[Vec<Row>]) -> f32 {
    let (mut low, mut high) = (-MAX_LOG2_SCALE, MAX_LOG2_SCALE);
    for _ in 0..BISECTION_COUNT {
        let midpoint = f32::midpoint(low, high);
        let sum_confidences =
            |tile: &Vec<Row>| Row::elementwise_max(&compute_scaled_softmax(tile, midpoint.exp2())).sum();
        let mean_confidence =
            logits.iter().map(sum_confidences).sum::<f32>() / (logits.len() * LANE_COUNT) as f32;
        (low, high) = if mean_confidence < target_confidence { (midpoint, high) } else { (low, midpoint) };
    }
    high.exp2()
}

fn compute_scaled_softmax(logits: &[Row], logit_scale: f32) -> Vec<Row> {
    compute_softmax(
        &logits.iter().map(|row| Row::from_fn(|lane| logit_scale * row[lane])).collect::<Vec<_>>(),
    )
}
