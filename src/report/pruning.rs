//! The JSON form of a pruning result.

use serde::Serialize;

use super::get_status_name;
use crate::prune::{Model, Pruned, PruningRound};

/// The output of `baresim prune --json`.
#[derive(Serialize)]
pub struct PrunedJson {
    status: &'static str,
    weights: usize,
    kept: usize,
    accuracy_before: f64,
    accuracy_after: f64,
    l1_before: f64,
    l1_after: f64,
    validation: usize,
    seed: u64,
    path: Vec<RoundJson>,
}

#[derive(Serialize)]
struct RoundJson {
    step: String,
    kept: usize,
    accuracy: f64,
    l1: f64,
    met: bool,
}

impl PrunedJson {
    /// Describes `pruned`, the result of pruning `model` with `seed`.
    pub fn new(model: &Model, pruned: &Pruned, seed: u64) -> Self {
        let convert_round = |round: &PruningRound| RoundJson {
            step: round.kind.to_string(),
            kept: round.nonzero_count,
            accuracy: round.accuracy,
            l1: round.l1_norm,
            met: round.is_feasible,
        };
        let (before, after) = (pruned.before(), pruned.after());
        Self {
            status: get_status_name(pruned.status()),
            weights: model.weight_count(),
            kept: after.nonzero_count,
            accuracy_before: before.accuracy,
            accuracy_after: after.accuracy,
            l1_before: before.l1_norm,
            l1_after: after.l1_norm,
            validation: pruned.validation_count(),
            seed,
            path: pruned.history().iter().map(convert_round).collect(),
        }
    }
}
