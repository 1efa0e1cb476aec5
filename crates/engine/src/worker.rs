//! Per-thread state for postprocessing a chunk on the host: regenerates replicates and evaluates them in f64.

use baresim_shaders::kernels::EVALUATION_WORDS;

use super::ExecutionContext;
use super::cpu::CpuExecutor;
use super::population_buffer::PopulationBuffer;
use super::program::{HostEvaluator, Program, SampleEvaluation};

pub(super) struct Worker<'a> {
    pub(super) cpu: CpuExecutor,
    pub(super) context: &'a ExecutionContext<'a>,
    /// Initialized lazily. Most tapes never need it.
    host_evaluator: Option<HostEvaluator<'a>>,
}

impl<'a> Worker<'a> {
    pub(super) fn new(context: &'a ExecutionContext) -> Self {
        Self { cpu: CpuExecutor::new(context.engine.simd_level), context, host_evaluator: None }
    }

    /// Regenerates the draws of the replicates at `offsets` from `first_replicate`.
    pub(super) fn regenerate_draws(
        &mut self,
        buffer: &PopulationBuffer,
        first_replicate: u64,
        offsets: &[u32],
    ) -> Vec<u32> {
        let mut draws = Vec::new();
        self.cpu.draw_replicates(buffer, first_replicate, offsets, &mut draws);
        draws
    }

    /// Evaluates each replicate of `draws` in f64. Returns early on cancellation.
    pub(super) fn evaluate_draws(
        &mut self,
        program: &'a Program,
        buffer: &PopulationBuffer,
        draws: &[u32],
    ) -> Vec<SampleEvaluation> {
        let evaluator = self.host_evaluator.get_or_insert_with(|| HostEvaluator::new(program));
        let (block_count, mut points, mut evaluations) = (buffer.block_count(), Vec::new(), Vec::new());
        for batch in
            draws.chunks(evaluator.batch_size() * block_count).take_while(|_| !self.context.is_stopped())
        {
            points.clear();
            batch.chunks_exact(block_count).for_each(|draws| points.extend(buffer.decode_draws(draws)));
            evaluator.evaluate_samples(&mut points, &mut evaluations);
        }
        for (evaluation, draws) in evaluations.iter_mut().zip(draws.chunks_exact(block_count)) {
            evaluation.log_weight += buffer.compute_log_weight(draws);
        }
        evaluations
    }

    /// Returns the offset and the f64 evaluation of each replicate at `flagged_offsets` from `first_replicate`.
    pub(super) fn reevaluate_in_f64(
        &mut self,
        program: &'a Program,
        buffer: &PopulationBuffer,
        first_replicate: u64,
        flagged_offsets: Vec<u32>,
    ) -> Vec<(u32, SampleEvaluation)> {
        if flagged_offsets.is_empty() {
            return Vec::new();
        }
        let draws = self.regenerate_draws(buffer, first_replicate, &flagged_offsets);
        flagged_offsets.into_iter().zip(self.evaluate_draws(program, buffer, &draws)).collect()
    }
}

/// Whether the replicate at `offset` needs f64. `words` is the output of `Task::Evaluate`.
pub(super) fn is_flagged(words: &[u32], offset: usize) -> bool {
    words[(offset + 1) * EVALUATION_WORDS as usize - 1] != 0
}

pub(super) fn find_flagged_offsets(words: &[u32]) -> Vec<u32> {
    (0..words.len() as u32 / EVALUATION_WORDS as u32)
        .filter(|&offset| is_flagged(words, offset as usize))
        .collect()
}
