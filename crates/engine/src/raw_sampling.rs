//! The sampling pass that returns the draws without evaluating them.

use std::ops::Range;

use baresim_core::Result;

use super::ExecutionContext;
use super::job::{Job, Task};
use super::population_buffer::PopulationBuffer;
use super::scheduler::SamplingPass;
use super::worker::Worker;
use crate::law::{Block, Law};

impl ExecutionContext<'_> {
    /// Returns the vectors V of the replicates in `range`, concatenated. After cancellation, some are
    /// missing.
    pub fn draw_block_sums(
        &self,
        law: Law,
        pass: u32,
        blocks: &[Block],
        range: Range<u64>,
    ) -> Result<Vec<f64>> {
        let buffer = PopulationBuffer::for_sampling(self.stream_key(pass, 0), law, blocks);
        let pass = SamplingPass {
            job: Job::new(Task::DrawOnly, std::slice::from_ref(&buffer)),
            create_worker: &|| Worker::new(self),
            summarize_chunk: &|_, _, draws| buffer.decode_draws_to_vec(draws),
        };
        Ok(pass.execute(self, &[range])?.pop().unwrap_or_default())
    }
}
