//! Validation of the accuracy constraint, and the history of validated networks.

use std::fmt;

use baresim_engine::ExecutionContext;
use rayon::prelude::*;

use super::network::{Network, get_logits, predict_classes};
use super::tile::{LANE_COUNT, Row};

/// The input features of the first dense layer, with their class labels.
pub struct LabeledTiles {
    /// The last tile is padded with repeated records.
    pub tiles: Vec<Vec<Row>>,
    pub labels: Vec<usize>,
}

impl LabeledTiles {
    /// Returns a copy of the first `tile_count` tiles and their labels.
    pub fn copy_prefix(&self, tile_count: usize) -> Self {
        let labels = self.labels.iter().copied().take(tile_count * LANE_COUNT).collect();
        Self { tiles: self.tiles.iter().take(tile_count).cloned().collect(), labels }
    }

    fn predict_labels(&self, network: &Network) -> Vec<usize> {
        let predict_tile = |tile: &Vec<Row>| predict_classes(get_logits(&network.compute_activations(tile)));
        let classes: Vec<_> = self.tiles.par_iter().map(predict_tile).collect();
        classes.into_iter().flatten().take(self.labels.len()).collect()
    }

    /// Returns whether `network` classifies each record correctly.
    fn check_predictions(&self, network: &Network) -> Vec<bool> {
        self.predict_labels(network).iter().zip(&self.labels).map(|(class, label)| class == label).collect()
    }

    /// Returns an error message if the accuracy of `network` is near that of predictions that are independent of
    /// the labels. The accuracy constraint would then hold for any network.
    pub fn check_above_chance(&self, network: &Network, class_count: usize) -> Result<(), String> {
        /// The minimum of Cohen's kappa: the fraction of the errors of chance that the network avoids.
        const MIN_KAPPA: f64 = 0.1;
        /// With many classes, this multiple of the chance accuracy suffices.
        const MIN_ACCURACY_RATIO: f64 = 5.0;
        let (mut counts, mut correct_count) = (vec![[0.0; 2]; class_count], 0.0);
        for (class, &label) in self.predict_labels(network).into_iter().zip(&self.labels) {
            counts[class][0] += 1.0;
            counts[label][1] += 1.0;
            correct_count += f64::from(class == label);
        }
        let record_count = self.labels.len() as f64;
        let accuracy = correct_count / record_count;
        let chance =
            counts.iter().map(|[predicted, actual]| predicted * actual).sum::<f64>() / record_count.powi(2);
        if accuracy >= (chance + MIN_KAPPA * (1.0 - chance)).min(MIN_ACCURACY_RATIO * chance)
            && accuracy > 0.0
        {
            return Ok(());
        }
        Err(format!(
            "its accuracy before pruning is {:.1}%, and chance gives {:.1}%; check the scale of the records, the \
             numbering of the labels, and that the output (`--logits`) holds the class scores",
            100.0 * accuracy,
            100.0 * chance
        ))
    }
}

/// A network's accuracy and its loss relative to the original, in percentage points.
#[derive(Clone, Copy, Debug)]
pub struct ValidationResult {
    pub accuracy: f64,
    /// The accuracy loss plus one standard error of that loss.
    pub loss_upper_bound: f64,
    pub is_feasible: bool,
}

/// Checks the accuracy constraint on one dataset.
pub struct AccuracyValidator<'a> {
    dataset: &'a LabeledTiles,
    original_correctness: Vec<bool>,
    max_loss: f64,
}

impl<'a> AccuracyValidator<'a> {
    pub fn new(dataset: &'a LabeledTiles, original: &Network, max_loss: f64) -> Self {
        Self { dataset, original_correctness: dataset.check_predictions(original), max_loss }
    }

    pub fn validate_network(&self, network: &Network) -> ValidationResult {
        self.compare_with_original(&self.dataset.check_predictions(network))
    }

    /// Paired comparison: both networks classify the same records, so only discordant records contribute to
    /// the standard error.
    fn compare_with_original(&self, correctness: &[bool]) -> ValidationResult {
        let record_count = correctness.len() as f64;
        let count_correct =
            |correctness: &[bool]| correctness.iter().filter(|&&is_correct| is_correct).count() as f64;
        let discordant_count = correctness
            .iter()
            .zip(&self.original_correctness)
            .filter(|(is_now_correct, was_correct)| is_now_correct != was_correct)
            .count() as f64;
        let net_loss_count = count_correct(&self.original_correctness) - count_correct(correctness);
        let loss_upper_bound = 100.0
            * (net_loss_count
                + (discordant_count - net_loss_count * net_loss_count / record_count).max(0.0).sqrt())
            / record_count;
        ValidationResult {
            accuracy: 100.0 * count_correct(correctness) / record_count,
            loss_upper_bound,
            is_feasible: loss_upper_bound <= self.max_loss,
        }
    }
}

/// The operation that produced a round's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundKind {
    /// The unmodified input model.
    Original,
    /// Weights were pruned and regrown, and the remaining weights refitted.
    Refit,
    /// Magnitude pruning, used because no refitted network satisfied the accuracy constraint.
    Magnitude,
    /// A round of the published L1-norm random search.
    L1,
}

impl fmt::Display for RoundKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Original => "original",
            Self::Refit => "refit",
            Self::Magnitude => "magnitude",
            Self::L1 => "l1",
        })
    }
}

/// Metrics of the network after one round, measured on the validation records.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct PruningRound {
    /// The operation that produced the network.
    pub kind: RoundKind,
    /// The number of nonzero dense weights, excluding biases.
    pub nonzero_count: usize,
    /// The sum of their absolute values.
    pub l1_norm: f64,
    /// The percentage of validation records classified correctly.
    pub accuracy: f64,
    /// Whether the network satisfies the accuracy constraint with a margin of one standard error.
    pub is_feasible: bool,
}

/// The completed rounds, and the smallest of their networks that satisfies the accuracy constraint.
pub struct PruningHistory<'a> {
    validator: AccuracyValidator<'a>,
    run: &'a ExecutionContext<'a>,
    /// `rounds[0]` describes the original network.
    pub rounds: Vec<PruningRound>,
    pub best_network: Network,
    /// Index of `best_network` in `rounds`.
    pub best_index: usize,
    /// Whether the model stores only the difference of the two logits.
    has_single_logit: bool,
}

impl<'a> PruningHistory<'a> {
    pub fn new(
        validator: AccuracyValidator<'a>,
        original: &Network,
        has_single_logit: bool,
        run: &'a ExecutionContext,
    ) -> Self {
        let round = summarize_round(
            RoundKind::Original,
            original,
            validator.compare_with_original(&validator.original_correctness),
        );
        Self {
            validator,
            run,
            rounds: vec![round],
            best_network: original.clone(),
            best_index: 0,
            has_single_logit,
        }
    }

    pub fn max_loss(&self) -> f64 {
        self.validator.max_loss
    }

    pub fn best_round(&self) -> PruningRound {
        self.rounds[self.best_index]
    }

    pub fn has_pruned(&self) -> bool {
        self.best_round().nonzero_count < self.rounds[0].nonzero_count
    }

    /// Validates `network`, appends its round and updates `best_network`.
    pub fn record_round(&mut self, kind: RoundKind, network: &Network) -> ValidationResult {
        let stored_network = self.has_single_logit.then(|| network.clone().with_reference_logit());
        let network = stored_network.as_ref().unwrap_or(network);
        let result = self.validator.validate_network(network);
        let (round, best) = (summarize_round(kind, network, result), self.best_round());
        if round.is_feasible && (round.nonzero_count, round.l1_norm) < (best.nonzero_count, best.l1_norm) {
            (self.best_network, self.best_index) = (network.clone(), self.rounds.len());
        }
        self.rounds.push(round);
        self.run.report_progress(baresim_core::Phase::Pruning, Some(self.best_round().nonzero_count as f64));
        result
    }
}

fn summarize_round(kind: RoundKind, network: &Network, result: ValidationResult) -> PruningRound {
    let ValidationResult { accuracy, is_feasible, .. } = result;
    PruningRound {
        kind,
        nonzero_count: network.count_nonzero_weights(),
        l1_norm: network.compute_l1_norm(),
        accuracy,
        is_feasible,
    }
}
