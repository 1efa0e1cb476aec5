//! Differential test of the backends: runs every kernel on the GPU and on the CPU, and compares the results
//! bitwise.

pub(super) mod random_expressions;

use std::sync::Arc;

use baresim_core::random::create_rng;
use baresim_core::{Error, Generator, Phase, Result};
use baresim_model::problem::{Domain, Problem};
use random_expressions::{VARIABLE_COUNT, generate_expression};
use rayon::prelude::*;

use super::cpu::CpuExecutor;
use super::elite_selection::RankKey;
use super::gpu::{Device, DeviceJob};
use super::job::{Chunk, Job, Task};
use super::kernel::{Arithmetic, Kernel};
use super::population_buffer::PopulationBuffer;
use super::program::{Program, Projection};
use super::tape::Tape;
use super::worker::find_flagged_offsets;
use super::{Adapter, EliteSelection, ExecutionContext, LogWeight, lock};
use crate::law::{Block, Law};

/// Generators whose distributions, over all block sizes, exercise every sampler.
const GENERATORS: [Generator; 11] = [
    Generator::Power(2.0),
    Generator::Power(1.0),
    Generator::Power(0.0),
    Generator::Power(-1.0),
    Generator::Power(0.5),
    Generator::Power(-2.0),
    Generator::Power(3.0),
    Generator::GeneralizedKl(1.0),
    Generator::GeneralizedKl(-0.5),
    Generator::Blended(0.5),
    Generator::TwoGamma(0.5),
];

/// The distributions of the tapes' test cases, which cover plain, lattice and logarithmic draws.
const TAPE_LAWS: [Law; 3] = [Law::NORMAL, Law::POISSON, Law::GAMMA];

/// The number of random expressions. Each is compiled to a kernel of its own.
const RANDOM_EXPRESSION_COUNT: u32 = 8;

/// The number of blocks per population, chosen to span more than one tile.
const BLOCK_COUNT: usize = 80;

/// The number of draws compared over all distributions, and the number of replicates per distribution and
/// tape.
const DRAW_COUNT: u64 = 10_000_000;
const TAPE_REPLICATE_COUNT: u64 = 2000;

/// The first replicate index, chosen so that the indices cross 2³².
const FIRST_REPLICATE: u64 = (1 << 32) - 1000;

/// Objectives that together cover every instruction. Each is short, because a software adapter's compile time
/// grows faster than the size of a kernel.
const OBJECTIVES: [&str; 6] = [
    "dot(arange(80), q) * q[3] - q[0]",
    "kl(q, ones(80)) + quantile(arange(80), q, 0.3)",
    "sum(sin(q) * cos(q) + sqrt(q) + floor(q)) + count(q * q < 0.5) + count(q == 0)",
    "sum(exp(-abs(q)) + tanh(q) + abs(q) ** 0.7) + prod(1 + q[:5] ** 2) + max([q[0] * q[1], 1 / q[2]])",
    "max(sin(outer(arange(10), arange(80))) @ q) + min(sum(reshape(q * q, 8, 10), 0)) + log1p(q[0]) + expm1(q[1])",
    "atan(q[0]) + erf(q[1]) + normal_quantile(normal_cdf(q[2] - 1))",
];

/// The first this many objectives run on all of `TAPE_LAWS`, and with importance weights.
const FULL_CASE_COUNT: u32 = 2;

/// The result of a bitwise comparison of the GPU and CPU backends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendComparison {
    /// The adapter that was compared with the CPU.
    pub adapter: Adapter,
    /// Whether the adapter lacks fused multiply-add, so that the kernels emulate it.
    pub is_fma_emulated: bool,
    /// The number of 32-bit values compared.
    pub compared_count: u64,
    /// The number of values that differ in any bit.
    pub mismatch_count: u64,
}

impl BackendComparison {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let is_fma_emulated = device.get_arithmetic()? == Arithmetic::Emulated;
        Ok(Self { adapter: device.adapter.clone(), is_fma_emulated, compared_count: 0, mismatch_count: 0 })
    }

    fn compare_words(&mut self, expected: &[u32], actual: &[u32]) {
        self.compared_count += expected.len() as u64;
        self.mismatch_count +=
            expected.iter().zip(actual).filter(|(expected, actual)| expected != actual).count() as u64;
    }
}

impl ExecutionContext<'_> {
    /// Runs every sampler, instruction and reduction, and kernels for random expressions, on the selected adapter
    /// and on the CPU, regardless of the backend in the options. It compares the results bitwise, and returns early
    /// on cancellation.
    pub fn compare_backends(&self) -> Result<BackendComparison> {
        let device = lock(&self.engine.gpu).get_or_open_device()?;
        let mut comparison = BackendComparison::new(&device)?;
        let result = self.for_each_test_job(|job, replicate_count| {
            self.report_progress(Phase::BackendComparison, None);
            self.emit_kernel(job)?;
            self.compare_job(
                &device,
                job,
                &Kernel::generate(job, !device.adapter.is_software),
                replicate_count,
                &mut comparison,
            )?;
            if matches!(job.task, Task::Evaluate(_)) && job.block_count() == BLOCK_COUNT {
                self.compare_job(
                    &device,
                    job,
                    &Kernel::create_interpreter(job),
                    replicate_count / 10,
                    &mut comparison,
                )?;
            }
            Ok(())
        });
        // Cancellation can abandon a dispatch.
        if self.is_stopped() { Ok(comparison) } else { result.map(|()| comparison) }
    }

    /// Calls `visit_job` with each job of the comparison and its replicate count per population.
    pub(super) fn for_each_test_job(&self, mut visit_job: impl FnMut(Job, u64) -> Result<()>) -> Result<()> {
        let laws: Vec<Law> =
            GENERATORS.into_iter().filter_map(|generator| Law::new(generator).ok()).collect();
        for (index, &law) in laws.iter().enumerate().take_while(|_| !self.is_stopped()) {
            let buffer = PopulationBuffer::for_sampling(
                self.stream_key(0, index),
                law,
                &create_test_blocks(law, BLOCK_COUNT, 1e-3, 1e12),
            );
            visit_job(
                Job::new(Task::DrawForHost, &[buffer]),
                DRAW_COUNT.div_ceil((BLOCK_COUNT * laws.len()) as u64),
            )?;
        }

        let mut rng = create_rng(self.seed(), 0);
        let random_cases =
            (0..RANDOM_EXPRESSION_COUNT).map(|_| (generate_expression(&mut rng, 'S', 2), VARIABLE_COUNT));
        let cases =
            OBJECTIVES.map(|objective| (objective.to_owned(), BLOCK_COUNT)).into_iter().chain(random_cases);
        for (pass_index, (objective, block_count)) in (1..).zip(cases).take_while(|_| !self.is_stopped()) {
            let problem = Problem::minimize(&objective).over(Domain::Reals).size(block_count);
            let problem = problem.subject_to("q[1] + q[5] >= 2 * q[3]").build()?;
            let program = create_test_program(&problem, pass_index);
            let is_random = block_count == VARIABLE_COUNT;
            let tape = match Tape::compile(&program) {
                Some(tape) => tape,
                // A random expression can have a constant outside the safe range.
                None if is_random => continue,
                None => return Err(Error::System(format!("cannot compile {objective} to a tape"))),
            };
            let create_log_weight = |index: usize| LogWeight {
                constant: index as f64,
                coefficients: vec![0.3 - 0.1 * index as f64; block_count],
            };
            let log_weights: Vec<LogWeight> = (0..program.log_weight_count).map(create_log_weight).collect();
            let pack_population = |(index, &law)| {
                let (program, blocks) = (
                    Program { law, ..create_test_program(&problem, pass_index) },
                    create_test_blocks(law, block_count, 0.5, 1e6),
                );
                PopulationBuffer::new(
                    self.stream_key(pass_index, index),
                    &program,
                    Some(&tape),
                    &blocks,
                    &log_weights,
                )
            };
            let buffers: Vec<PopulationBuffer> = TAPE_LAWS
                [..if pass_index <= FULL_CASE_COUNT { TAPE_LAWS.len() } else { 1 }]
                .iter()
                .enumerate()
                .map(pack_population)
                .collect();
            let Some(tape) = self.calibrate_margins(tape, &program.projection, &buffers) else { continue };
            visit_job(Job::new(Task::Evaluate(&tape), &buffers), TAPE_REPLICATE_COUNT)?;
            if pass_index <= FULL_CASE_COUNT {
                visit_job(Job::new(Task::Accumulate(&tape), &buffers), TAPE_REPLICATE_COUNT)?;
            }
        }
        Ok(())
    }

    /// Compares the results of `kernel` on `device` with those of the CPU, and for evaluations also the elites.
    pub(super) fn compare_job(
        &self,
        device: &Arc<Device>,
        job: Job,
        kernel: &Kernel,
        replicate_count: u64,
        comparison: &mut BackendComparison,
    ) -> Result<()> {
        let mut device_job = DeviceJob::upload(device.clone(), device.get_or_compile_pipeline(kernel)?, job);
        let execute_on_cpu = |chunks: &[Chunk]| -> Vec<Vec<u32>> {
            let execute_chunk = |cpu: &mut CpuExecutor, &chunk| {
                let mut words = Vec::new();
                cpu.execute_chunk(job, chunk, &mut words);
                words
            };
            chunks.par_iter().map_init(|| CpuExecutor::new(self.engine.simd_level), execute_chunk).collect()
        };
        let previous_mismatch_count = comparison.mismatch_count;
        let mut pending_chunks = create_test_chunks(job, replicate_count).into_iter();
        while pending_chunks.len() > 0 && !self.is_stopped() {
            let dispatch = device_job
                .submit_chunks(pending_chunks.by_ref().take(device_job.max_batch_len()).collect(), None)?;
            let expected = execute_on_cpu(&dispatch.chunks);
            let (_, words) = device_job.wait_for_dispatch(self, dispatch)?;
            expected
                .iter()
                .zip(words.chunks(job.result_stride()))
                .for_each(|(expected, actual)| comparison.compare_words(expected, actual));
        }
        if comparison.mismatch_count > previous_mismatch_count {
            log::debug!(
                "{} mismatches in {} with {:?}",
                comparison.mismatch_count - previous_mismatch_count,
                kernel.entry_point,
                job.samplers
            );
        } else if matches!(job.task, Task::Evaluate(_)) {
            let candidate_count = replicate_count as usize;
            let selection = EliteSelection {
                candidate_count,
                epsilon_feasible_count: candidate_count / 3 * 2,
                elite_count: candidate_count / 10,
            };
            let mut elites = Vec::new();
            selection.dispatch_populations(self, job, &mut device_job, &[0], &mut elites)?;
            let words =
                execute_on_cpu(&Vec::from_iter(job.split_into_chunks(0, 0..replicate_count))).concat();
            if let [actual] = &elites[..] {
                comparison.compare_words(
                    &[find_flagged_offsets(&words).is_empty().into()],
                    &[actual.is_some().into()],
                );
                let expected = selection.select_indices(RankKey::from_evaluations(0, &words));
                actual.iter().for_each(|actual| comparison.compare_words(&expected, actual));
            }
        }
        Ok(())
    }
}

pub(super) fn create_test_chunks(job: Job, replicate_count: u64) -> Vec<Chunk> {
    (0..job.populations.len())
        .flat_map(|population_index| {
            job.split_into_chunks(population_index, FIRST_REPLICATE..FIRST_REPLICATE + replicate_count)
        })
        .collect()
}

/// The projection and the number of log weights vary with `pass_index`.
fn create_test_program(problem: &Problem, pass_index: u32) -> Program<'_> {
    let block_count = problem.size();
    let (lower, upper) = if pass_index.is_multiple_of(3) {
        (vec![0.0; block_count], vec![3.0; block_count])
    } else {
        Default::default()
    };
    Program {
        graph: &problem.graph,
        predicate: problem.constraints[0].predicate,
        objective: problem.objective,
        law: Law::POISSON,
        projection: Projection { lower, upper, normalize: pass_index % 6 < 3 },
        block_count,
        log_weight_count: [1, 6, 2][pass_index as usize % 3],
        point_log_weight: None,
        sums_log_weight: None,
    }
}

/// Returns blocks with means near 1 and sizes spaced logarithmically from `min_size` to `max_size`.
fn create_test_blocks(law: Law, block_count: usize, min_size: f64, max_size: f64) -> Vec<Block> {
    let create_block = |index: usize| {
        let size = min_size * (max_size / min_size).powf(index as f64 / (block_count - 1) as f64);
        // The binomial distribution requires an integer trial count.
        let size = if law.generator().domain().1.is_finite() { size.ceil() } else { size };
        Block { size, mean: 0.7 + 0.1 * (index % 7) as f64, scale: 1.0 / size, offset: 0.0 }
    };
    (0..block_count).map(create_block).collect()
}
