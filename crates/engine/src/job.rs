//! The unit of work of both backends: one task applied to chunks of replicates, producing 32-bit words.

use std::ops::Range;

use baresim_shaders::gpu::SamplerSet;
use baresim_shaders::kernels::{ACCUMULATOR_WORDS, CHUNK_LANES, EVALUATION_WORDS};

use super::population_buffer::PopulationBuffer;
use super::tape::Tape;

/// The work of one lane of a chunk. It amortizes the chunk's reduction, and keeps a GPU's waves short.
const ACCUMULATION_STEPS_PER_LANE: usize = 8192;
const EVALUATION_STEPS_PER_LANE: usize = 512;

/// The maximum number of weights that one lane sums in f32.
const MAX_WEIGHTS_PER_LANE: usize = 256;
const MAX_EVALUATIONS_PER_LANE: usize = 4;

/// Host evaluation can be slow, so draws are produced in small chunks for load balancing across threads.
const MIN_DRAW_CHUNK_LEN: usize = 16;

/// The number of draws that amortizes the overhead of a chunk.
const MIN_DRAWS_PER_CHUNK: usize = 256;

pub(super) const MAX_DRAW_CHUNK_LEN: usize = 2048;

/// The operation applied to each replicate.
#[derive(Clone, Copy)]
pub(super) enum Task<'a> {
    /// Outputs the f32 bits of each block's draw, for evaluation on the host.
    DrawForHost,
    /// Same output as `DrawForHost`. The caller does not evaluate it, so chunks can be longer.
    DrawOnly,
    /// Outputs the predicate, the objective, and a flag that requests reevaluation in f64.
    Evaluate(&'a Tape),
    /// Outputs one weight accumulator for the whole chunk.
    Accumulate(&'a Tape),
}

/// Consecutive replicates of one population.
#[derive(Clone, Copy, Debug)]
pub(super) struct Chunk {
    pub(super) population_index: usize,
    pub(super) first_replicate: u64,
    pub(super) replicate_count: usize,
}

/// A task and the populations to apply it to, all with the same block count.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub(super) task: Task<'a>,
    pub(super) populations: &'a [PopulationBuffer],
    /// The samplers of all populations.
    pub(super) samplers: SamplerSet,
    /// Approximate upper bounds on the loop iterations for one replicate: in the samplers, and in total.
    pub(super) sampler_step_count: usize,
    pub(super) step_count: usize,
}

impl<'a> Job<'a> {
    pub(super) fn new(task: Task<'a>, populations: &'a [PopulationBuffer]) -> Self {
        let samplers =
            populations.iter().map(|buffer| buffer.samplers).fold(SamplerSet::default(), SamplerSet::union);
        let sampler_step_count = populations.iter().map(|buffer| buffer.step_count).max().unwrap_or(0);
        let job = Self { task, populations, samplers, sampler_step_count, step_count: 0 };
        Self {
            step_count: sampler_step_count + job.tape().map_or(job.block_count(), Tape::step_count) + 8,
            ..job
        }
    }

    pub(super) fn tape(&self) -> Option<&'a Tape> {
        match self.task {
            Task::DrawForHost | Task::DrawOnly => None,
            Task::Evaluate(tape) | Task::Accumulate(tape) => Some(tape),
        }
    }

    /// K, the number of blocks.
    pub(super) fn block_count(&self) -> usize {
        self.populations.first().map_or(0, PopulationBuffer::block_count)
    }

    /// The number of replicates in a full chunk. The rounding of weight sums depends on it, so it is a
    /// function of the job only, never of the hardware.
    pub(super) fn chunk_len(&self) -> usize {
        let lane_count = CHUNK_LANES as usize;
        match self.task {
            Task::DrawForHost if self.block_count() * MIN_DRAW_CHUNK_LEN >= MIN_DRAWS_PER_CHUNK => {
                MIN_DRAW_CHUNK_LEN
            }
            Task::DrawForHost => lane_count,
            Task::DrawOnly => (MAX_DRAW_CHUNK_LEN / self.block_count().max(1))
                .next_multiple_of(MIN_DRAW_CHUNK_LEN)
                .max(MIN_DRAW_CHUNK_LEN),
            Task::Evaluate(_) => {
                lane_count * (EVALUATION_STEPS_PER_LANE / self.step_count).clamp(1, MAX_EVALUATIONS_PER_LANE)
            }
            Task::Accumulate(_) => {
                lane_count * (ACCUMULATION_STEPS_PER_LANE / self.step_count).clamp(1, MAX_WEIGHTS_PER_LANE)
            }
        }
    }

    /// Splits `range`, a range of one population's replicates, into chunks.
    pub(super) fn split_into_chunks(
        &self,
        population_index: usize,
        range: Range<u64>,
    ) -> impl Iterator<Item = Chunk> + use<> {
        let (len, end) = (self.chunk_len(), range.end);
        range.step_by(len).map(move |first_replicate| Chunk {
            population_index,
            first_replicate,
            replicate_count: (end - first_replicate).min(len as u64) as usize,
        })
    }

    /// The number of output words for a chunk of `replicate_count` replicates.
    pub(super) fn result_len(&self, replicate_count: usize) -> usize {
        match self.task {
            Task::DrawForHost | Task::DrawOnly => replicate_count * self.block_count(),
            Task::Evaluate(_) => replicate_count * EVALUATION_WORDS as usize,
            Task::Accumulate(_) => ACCUMULATOR_WORDS as usize,
        }
    }

    /// The number of words that each chunk has in a GPU's results.
    pub(super) fn result_stride(&self) -> usize {
        self.result_len(self.chunk_len())
    }
}
