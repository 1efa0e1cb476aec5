//! Removes as many dense weights from a trained classifier as its accuracy allows.

mod curvature;
mod dataset;
mod forward_selection;
mod idx;
mod initialization;
mod iterative_pruning;
mod l1_search;
mod network;
mod onnx;
mod perturbation;
mod prune_regrow;
mod refit;
mod teacher;
mod tile;
mod validation;

use std::fmt::Display;
use std::path::Path;

use baresim_core::{Error, Result, Status};
use baresim_engine::{Engine, ExecutionContext, Options};
pub use dataset::Dataset;
pub use onnx::Model;
use validation::{AccuracyValidator, LabeledTiles, PruningHistory};
pub use validation::{PruningRound, RoundKind};

/// Maximum number of elements in a dataset file, and in the dense-layer input features of all its records.
const MAX_ELEMENT_COUNT: usize = 1_000_000_000;

/// The pruning algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Iterative pruning: each round removes weights and refits the rest with gradients estimated by node
    /// perturbation.
    #[default]
    Refit,
    /// The published algorithm: a random search over all weights that reduces their L1 norm, with no refitting.
    L1,
}

/// Pruning configuration. Each builder method consumes `self` and returns the updated configuration.
#[derive(Clone, Copy, Debug)]
pub struct Pruning {
    max_loss: f64,
    validation_count: Option<usize>,
    method: Method,
}

impl Pruning {
    /// Allows the accuracy to decrease by at most `max_loss` percentage points.
    pub fn new(max_loss: f64) -> Self {
        Self { max_loss, validation_count: None, method: Method::default() }
    }

    /// Reserves the last `count` records for validation only. The default is one sixth of the dataset.
    pub fn validation(self, count: usize) -> Self {
        Self { validation_count: Some(count), ..self }
    }

    /// Sets the pruning algorithm.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Prunes `model`. A stopped run returns the smallest network so far that satisfies the accuracy
    /// constraint, which may be the original.
    pub fn run(&self, model: &Model, dataset: &Dataset, options: &Options) -> Result<Pruned> {
        Engine::new().run(options, |run| self.run_in(run, model, dataset))
    }

    /// Prunes the model as [`run`](Self::run) does, on an engine that the caller keeps.
    pub fn run_in(&self, run: &ExecutionContext, model: &Model, dataset: &Dataset) -> Result<Pruned> {
        if !(0.0..=100.0).contains(&self.max_loss) {
            return Err(Error::Input(format!("`max_loss` must be 0 to 100 points, got {}", self.max_loss)));
        }
        let fitting = dataset.compute_training_count(self.validation_count, model.class_count())?;
        let (count, features) = (dataset.record_count(), model.feature_count());
        if count.saturating_mul(features) > MAX_ELEMENT_COUNT {
            return Err(Error::Input(format!(
                "{count} records of {features} dense inputs are past the limit of {MAX_ELEMENT_COUNT} entries"
            )));
        }
        self.prune_model(model, dataset, fitting, run)
    }

    fn prune_model(
        &self,
        model: &Model,
        dataset: &Dataset,
        training: usize,
        run: &ExecutionContext,
    ) -> Result<Pruned> {
        let extract_features = |values, labels: &[usize], run| {
            Ok(LabeledTiles {
                tiles: model.extract_features(values, &dataset.shape, run)?,
                labels: labels.to_vec(),
            })
        };
        let values = dataset.values.split_at(dataset.values.len() / dataset.record_count() * training);
        let labels = dataset.labels.split_at(training);
        run.report_progress(baresim_core::Phase::ModelEvaluation, None);
        let (original, validation_set) = (model.to_network(), extract_features(values.1, labels.1, None)?);
        validation_set
            .check_above_chance(&original, model.class_count())
            .map_err(|cause| create_input_error(model.name(), cause))?;
        let mut tracker = PruningHistory::new(
            AccuracyValidator::new(&validation_set, &original, self.max_loss),
            &original,
            model.has_single_logit(),
            run,
        );
        let training = extract_features(values.0, labels.0, Some(run))?;
        match self.method {
            _ if run.is_stopped() => {}
            Method::Refit => iterative_pruning::prune_iteratively(&original, &training, &mut tracker, run)?,
            Method::L1 => l1_search::minimize_l1_norm(&original, &training, &mut tracker, run)?,
        }
        let status = match (run.is_cancelled(), run.is_stopped()) {
            (true, _) => Status::Interrupted,
            (_, true) => Status::NotConverged,
            _ => Status::Solved,
        };
        let PruningHistory { rounds: history, best_network, best_index, .. } = tracker;
        Ok(Pruned {
            status,
            onnx: model.encode_network(&best_network)?,
            history,
            best_index,
            validation_count: validation_set.labels.len(),
        })
    }
}

/// The smallest network that satisfied the accuracy constraint, and the history of pruning rounds.
#[derive(Clone, Debug)]
pub struct Pruned {
    status: Status,
    onnx: Vec<u8>,
    history: Vec<PruningRound>,
    /// Index of the pruned network in `history`.
    best_index: usize,
    validation_count: usize,
}

impl Pruned {
    /// `Solved`, unless the cancel flag or the time limit ended the run.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The encoded ONNX file: the same graph and shapes, with the removed weights set to zero.
    pub fn onnx(&self) -> &[u8] {
        &self.onnx
    }

    /// Metrics of the original network.
    pub fn before(&self) -> &PruningRound {
        &self.history[0]
    }

    /// Metrics of the pruned network.
    pub fn after(&self) -> &PruningRound {
        &self.history[self.best_index]
    }

    /// Metrics of every validated network, starting with the original.
    pub fn history(&self) -> &[PruningRound] {
        &self.history
    }

    /// The number of validation records.
    pub fn validation_count(&self) -> usize {
        self.validation_count
    }
}

fn create_input_error(source_name: impl Display, cause: impl Display) -> Error {
    Error::Input(format!("{source_name}: {cause}"))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| match error.kind() {
        std::io::ErrorKind::OutOfMemory => {
            Error::System(format!("{}: too little memory to read it", path.display()))
        }
        _ => Error::from_path_failure(format!("{}: cannot read the file", path.display()), error),
    })
}
