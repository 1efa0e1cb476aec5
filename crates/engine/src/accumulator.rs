//! Sufficient statistics of importance sampling: the hit count, the sums of the weights, and the best hit.

use std::f64::consts::LN_2;

use super::job::Chunk;
use super::program::SampleEvaluation;
use super::scheduler::Summary;

/// A sample inside the set, with its objective value.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Hit {
    pub objective: f64,
    pub replicate: u64,
}

/// The weights sum to e^`log_scale` · `weight_sum`, and their squares to e^(2 `log_scale`) ·
/// `squared_weight_sum`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct WeightAccumulator {
    pub replicate_count: u64,
    pub hit_count: u64,
    pub log_scale: f64,
    pub weight_sum: f64,
    pub squared_weight_sum: f64,
    pub best_hit: Option<Hit>,
}

/// The replicates of a chunk that f32 cannot evaluate. The offsets are from the chunk's first replicate.
pub(super) struct FlaggedReplicates {
    pub(super) count: u32,
    pub(super) first_offset: u32,
    pub(super) last_offset: u32,
}

impl WeightAccumulator {
    pub const EMPTY: Self = Self {
        replicate_count: 0,
        hit_count: 0,
        log_scale: f64::NEG_INFINITY,
        weight_sum: 0.0,
        squared_weight_sum: 0.0,
        best_hit: None,
    };

    /// Adds one replicate. A miss has a `log_weight` of −∞ or NaN.
    pub fn push(&mut self, log_weight: f64) {
        let miss = Self { replicate_count: 1, ..Self::EMPTY };
        let hit =
            Self { hit_count: 1, log_scale: log_weight, weight_sum: 1.0, squared_weight_sum: 1.0, ..miss };
        *self = self.merge(if log_weight > f64::NEG_INFINITY { hit } else { miss });
    }

    /// Merges the accumulators of two sets of replicates. A tie for `best_hit` goes to the lower replicate
    /// index.
    pub fn merge(self, other: Self) -> Self {
        let (larger, smaller) = if self.log_scale >= other.log_scale { (self, other) } else { (other, self) };
        let factor =
            if smaller.weight_sum == 0.0 { 0.0 } else { (smaller.log_scale - larger.log_scale).exp() };
        let select_best_hit =
            |a: Hit, b: Hit| if (b.objective, b.replicate) < (a.objective, a.replicate) { b } else { a };
        Self {
            replicate_count: larger.replicate_count + smaller.replicate_count,
            hit_count: larger.hit_count + smaller.hit_count,
            log_scale: larger.log_scale,
            weight_sum: larger.weight_sum + factor * smaller.weight_sum,
            squared_weight_sum: larger.squared_weight_sum + factor * factor * smaller.squared_weight_sum,
            best_hit: self.best_hit.into_iter().chain(other.best_hit).reduce(select_best_hit),
        }
    }

    /// The accumulator of one replicate that the host evaluated in f64.
    pub(super) fn from_evaluation(replicate: u64, evaluation: SampleEvaluation) -> Self {
        let mut accumulator = Self::EMPTY;
        accumulator.push(if evaluation.predicate.abs() > 0.0 { evaluation.log_weight } else { f64::NAN });
        let is_rankable = accumulator.hit_count > 0 && evaluation.objective.is_finite();
        Self {
            best_hit: is_rankable.then_some(Hit { objective: evaluation.objective, replicate }),
            ..accumulator
        }
    }

    /// Decodes the accumulator that a kernel computed for `chunk` (see `shaders/wgsl/accumulator.wgsl`), and the
    /// replicates that need reevaluation in f64, which it counts as misses.
    pub(super) fn from_words(chunk: Chunk, words: &[u32]) -> (Self, FlaggedReplicates) {
        let read_float = |index: usize| f64::from(f32::from_bits(words[index]));
        let (hit_count, best_offset) = (words[0], words[5]);
        let best_hit = Hit {
            objective: read_float(4),
            replicate: chunk.first_replicate.wrapping_add(best_offset.into()),
        };
        let accumulator = Self {
            replicate_count: chunk.replicate_count as u64,
            hit_count: hit_count.into(),
            log_scale: if hit_count > 0 { read_float(1) * LN_2 } else { f64::NEG_INFINITY },
            weight_sum: read_float(2),
            squared_weight_sum: read_float(3),
            best_hit: (best_offset != u32::MAX).then_some(best_hit),
        };
        (accumulator, FlaggedReplicates { count: words[6], first_offset: words[7], last_offset: words[8] })
    }
}

impl Default for WeightAccumulator {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Summary for WeightAccumulator {
    fn append(&mut self, next: Self) {
        *self = self.merge(next);
    }
}
