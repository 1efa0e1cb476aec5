//! The kernel compiler: specializes the shaders to one job, for the GPU.

mod generate;
mod link;

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use baresim_core::{Error, Result, lock};
use baresim_shaders::gpu::{EMULATED_ARITHMETIC, LIBRARY, NATIVE_ARITHMETIC, SELECTION_KERNEL};
use baresim_shaders::kernels::TILE_LENGTH;
use baresim_shaders::{Operation, Sampler};

use super::ExecutionContext;
use super::job::{Job, Task};
use super::tape::{Instruction, Opcode, Tape};

/// A longer tape is interpreted, because a driver would take seconds to compile it.
const MAX_COMPILED_INSTRUCTION_COUNT: usize = 400;

/// A software adapter runs every case of a `switch` under a mask, so each loop in them costs an iteration. These
/// bound that cost for one block of a compiled kernel, for one of the interpreter, and for one instruction
/// without the elementwise operations.
const COMPILED_BLOCK_OVERHEAD: usize = 6;
const INTERPRETED_BLOCK_OVERHEAD: usize = 12;
const INSTRUCTION_OVERHEAD: usize = 28;

const INTERPRETED_EVALUATOR: &str = "
fn evaluate_replicate(replicate: Replicate) -> Evaluation {
    return interpret_tape(replicate);
}
";

/// How a device computes `fma` with one rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Native,
    Emulated,
}

/// The part of a GPU kernel that is specific to a job. It contains no data, so it is the key of a pipeline.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub(super) entry_point: &'static str,
    source: String,
    /// The number of values that each thread stores in the register buffer.
    pub(super) register_count: usize,
    /// The approximate number of loop iterations for one replicate, without the samplers'.
    pub(super) iteration_count: usize,
}

impl Kernel {
    /// The kernel that tests a device's arithmetic.
    pub(super) const PROBE: Self = Self {
        entry_point: "probe_arithmetic",
        source: String::new(),
        register_count: 0,
        iteration_count: 0,
    };

    /// `unrolls_loops` trades compile time for speed, which pays on a hardware device.
    pub(super) fn generate(job: Job, unrolls_loops: bool) -> Self {
        let estimate_size = |instruction: &Instruction| 1 + instruction.accumulator_count() / 8;
        match job.tape() {
            Some(tape)
                if tape.schedule.instructions().map(estimate_size).sum::<usize>()
                    <= MAX_COMPILED_INSTRUCTION_COUNT =>
            {
                Self::compile_tape(job, tape, unrolls_loops)
            }
            _ => Self::create_interpreter(job),
        }
    }

    fn compile_tape(job: Job, tape: &Tape, unrolls_loops: bool) -> Self {
        let has_logarithms = job.populations.iter().any(|buffer| buffer.has_logarithms());
        let has_cheap_sampler = [Sampler::Normal, Sampler::Expansion, Sampler::LargePoisson]
            .into_iter()
            .any(|sampler| job.samplers.is_only(sampler));
        let options = generate::GeneratorOptions { has_logarithms, unrolls_loops, has_cheap_sampler };
        let (evaluator, register_count) = generate::generate_evaluator(&tape.schedule, options);
        let iteration_count =
            tape.schedule.loops.iter().map(|fused_loop| fused_loop.len + fused_loop.len / 16).sum::<usize>()
                + tape.schedule.instructions().map(Instruction::inner_iteration_count).sum::<usize>();
        Self::new(
            job,
            &evaluator,
            register_count,
            iteration_count + COMPILED_BLOCK_OVERHEAD * job.block_count(),
        )
    }

    /// Returns the interpreter, with only the samplers and the operations that `job` uses.
    pub(super) fn create_interpreter(job: Job) -> Self {
        let sampling_count = INTERPRETED_BLOCK_OVERHEAD * job.block_count();
        let Some(tape) = job.tape() else {
            return Self::new(job, "", job.block_count(), sampling_count + job.block_count());
        };
        let operations = tape.schedule.instructions().filter_map(|instruction| match instruction.opcode {
            Opcode::Elementwise(operation) => Some(operation),
            _ => None,
        });
        let operations: HashSet<Operation> = operations.collect();
        let tile_count: usize = tape
            .schedule
            .instructions()
            .map(|instruction| instruction.len.div_ceil(TILE_LENGTH as usize))
            .sum();
        let iteration_count =
            sampling_count + tape.step_count() + tile_count * (INSTRUCTION_OVERHEAD + operations.len());
        let evaluator = Operation::generate_dispatch(operations) + INTERPRETED_EVALUATOR;
        Self::new(job, &evaluator, tape.bytecode.register_count, iteration_count)
    }

    fn new(job: Job, evaluator: &str, register_count: usize, iteration_count: usize) -> Self {
        let entry_point = match job.task {
            Task::DrawForHost | Task::DrawOnly => "sample_chunk",
            Task::Evaluate(_) => "evaluate_chunk",
            Task::Accumulate(_) => "accumulate_chunk",
        };
        Self {
            entry_point,
            source: job.samplers.generate_dispatch() + evaluator,
            register_count,
            iteration_count,
        }
    }

    /// Returns the kernel as one self-contained WGSL module.
    pub(super) fn link_module(&self, arithmetic: Arithmetic) -> String {
        let (directives, arithmetic_source) = match arithmetic {
            Arithmetic::Native => ("", NATIVE_ARITHMETIC),
            Arithmetic::Emulated => ("enable wgpu_f64;\n", EMULATED_ARITHMETIC),
        };
        directives.to_owned()
            + &link::link_sources(&[LIBRARY, arithmetic_source, &self.source], self.entry_point)
    }
}

impl ExecutionContext<'_> {
    /// Writes the kernels of `job` to the directory that the options name, if they name one.
    pub(super) fn emit_kernel(&self, job: Job) -> Result<()> {
        let Some(directory) = &self.options.wgsl_directory else { return Ok(()) };
        let write_module = |name: &str, generate_source: &dyn Fn() -> String| {
            let path = directory.join(format!("{name}.wgsl"));
            if !lock(&self.emitted_paths).insert(path.clone()) {
                return Ok(());
            }
            std::fs::create_dir_all(directory)
                .and_then(|()| std::fs::write(&path, generate_source()))
                .map_err(|error| {
                    Error::from_path_failure(format!("cannot write the kernel {}", path.display()), error)
                })
        };
        if matches!(job.task, Task::Evaluate(_)) {
            write_module("select_elites", &|| SELECTION_KERNEL.into())?;
        }
        let kernel = Kernel::generate(job, true);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&kernel);
        write_module(&format!("{}_{hash:016x}", kernel.entry_point), &|| {
            kernel.link_module(Arithmetic::Native)
        })
    }
}
