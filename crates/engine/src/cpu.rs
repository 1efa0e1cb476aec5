//! The CPU backend: runs the translated shaders on one thread.

use std::sync::LazyLock;

use baresim_shaders::cpu::{Replicates, run_evaluation_kernel, run_sampling_kernel, run_weight_kernel};
use baresim_shaders::{Memory, Register, VECTOR_LANES};
use fearless_simd::Level;

use super::job::{Chunk, Job, MAX_DRAW_CHUNK_LEN, Task};
use super::population_buffer::PopulationBuffer;
use super::tape::Bytecode;

static CONSECUTIVE_OFFSETS: LazyLock<[u32; MAX_DRAW_CHUNK_LEN]> =
    LazyLock::new(|| std::array::from_fn(|offset| offset as u32));

/// Executes chunks on one thread, reusing its register file.
pub(super) struct CpuExecutor {
    simd_level: Level,
    registers: Vec<Register>,
}

impl CpuExecutor {
    pub(super) fn new(simd_level: Level) -> Self {
        Self { simd_level, registers: Vec::new() }
    }

    /// Writes to `output` the same words that the GPU produces for `chunk`.
    pub(super) fn execute_chunk(&mut self, job: Job, chunk: Chunk, output: &mut Vec<u32>) {
        let (simd_level, buffer) = (self.simd_level, &job.populations[chunk.population_index]);
        let Some(tape) = job.tape() else {
            return self.draw_replicates(
                buffer,
                chunk.first_replicate,
                &CONSECUTIVE_OFFSETS[..chunk.replicate_count],
                output,
            );
        };
        let memory = &mut self.create_memory(buffer, &tape.bytecode.words, tape.bytecode.register_count);
        output.clear();
        let replicates = Replicates { first: chunk.first_replicate, count: chunk.replicate_count };
        match job.task {
            Task::Accumulate(_) => run_weight_kernel(simd_level, memory, replicates, output),
            _ => run_evaluation_kernel(simd_level, memory, replicates, output),
        }
    }

    /// Writes to `output` the evaluations of one SIMD vector of replicates, and returns their registers.
    pub(super) fn evaluate_vector(
        &mut self,
        buffer: &PopulationBuffer,
        bytecode: &Bytecode,
        first_replicate: u64,
        output: &mut Vec<u32>,
    ) -> &[Register] {
        output.clear();
        let (simd_level, replicates) =
            (self.simd_level, Replicates { first: first_replicate, count: VECTOR_LANES });
        run_evaluation_kernel(
            simd_level,
            &mut self.create_memory(buffer, &bytecode.words, bytecode.register_count),
            replicates,
            output,
        );
        &self.registers
    }

    /// Writes to `output` the draws of the replicates at `offsets` from `first_replicate`.
    pub(super) fn draw_replicates(
        &mut self,
        buffer: &PopulationBuffer,
        first_replicate: u64,
        offsets: &[u32],
        output: &mut Vec<u32>,
    ) {
        output.clear();
        let simd_level = self.simd_level;
        run_sampling_kernel(
            simd_level,
            &mut self.create_memory(buffer, &[], buffer.block_count()),
            first_replicate,
            offsets,
            output,
        );
    }

    fn create_memory<'a>(
        &'a mut self,
        buffer: &'a PopulationBuffer,
        tape: &'a [i32],
        register_count: usize,
    ) -> Memory<'a> {
        self.registers.resize(register_count.max(self.registers.len()), bytemuck::Zeroable::zeroed());
        Memory { population: &buffer.words, tape, registers: &mut self.registers[..register_count] }
    }
}
