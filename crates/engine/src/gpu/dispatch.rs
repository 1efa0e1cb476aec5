//! The dispatches of one job on a device: their size, their submission, and the CPU's spot checks.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use baresim_core::Result;
use baresim_shaders::kernels::{CHUNK_LANES, EVALUATION_WORDS};
use rayon::prelude::*;

use super::buffers::ScratchKind;
use super::device::{Bindings, Submission};
use super::{Device, Pipeline};
use crate::cpu::CpuExecutor;
use crate::job::{Chunk, Job};
use crate::kernel::Kernel;
use crate::{EliteSelection, ExecutionContext};

/// The target duration of a dispatch. A desktop's GPU watchdog resets a device that is busy for too long.
const TARGET_DISPATCH_DURATION: Duration = Duration::from_millis(40);

/// A dispatch of fewer workgroups leaves most of a hardware GPU idle, and is no faster.
const MIN_HARDWARE_BATCH_LEN: usize = 256;

/// The limits on one thread's loop iterations. Mesa's software driver silently terminates a thread's loops
/// after 65,535 iterations in total.
const MAX_HARDWARE_ITERATION_COUNT: usize = 1 << 22;
const MAX_SOFTWARE_ITERATION_COUNT: usize = 48_000;

/// The CPU recomputes this many chunks of a pipeline's first dispatch, and one chunk of each later dispatch.
const INITIAL_CHECKED_CHUNK_COUNT: usize = 4;

/// A job whose populations and tape are on the device.
pub(crate) struct DeviceJob<'a> {
    pub(super) device: Arc<Device>,
    pipeline: Arc<Pipeline>,
    job: Job<'a>,
    populations: wgpu::Buffer,
    tape: wgpu::Buffer,
    /// The quad index of each population in `populations`.
    population_indices: Vec<i32>,
    /// When the results of the previous dispatch arrived.
    last_completion_time: Instant,
}

/// A dispatch in flight.
pub(crate) struct PendingDispatch {
    pub(crate) chunks: Vec<Chunk>,
    submission: Submission,
    submission_time: Instant,
    /// The number of result words. The results of `checked_chunks` follow them.
    result_len: usize,
    checked_chunks: Vec<Chunk>,
}

impl Device {
    /// Whether the buffers and each chunk of `job` are within the device's limits.
    pub(super) fn is_within_limits(&self, job: Job, kernel: &Kernel) -> bool {
        let max_iteration_count = if self.adapter.is_software {
            MAX_SOFTWARE_ITERATION_COUNT
        } else {
            MAX_HARDWARE_ITERATION_COUNT
        };
        let word_counts = [
            job.populations.iter().map(|buffer| buffer.words.len()).sum(),
            job.tape().map_or(0, |tape| tape.bytecode.words.len()),
            CHUNK_LANES as usize * kernel.register_count,
            job.result_stride(),
        ];
        let replicates_per_lane = job.chunk_len().div_ceil(CHUNK_LANES as usize);
        replicates_per_lane * (job.sampler_step_count + kernel.iteration_count) <= max_iteration_count
            && word_counts.iter().all(|&word_count| word_count <= self.max_buffer_words)
    }
}

impl<'a> DeviceJob<'a> {
    pub(crate) fn upload(device: Arc<Device>, pipeline: Arc<Pipeline>, job: Job<'a>) -> Self {
        let mut population_words = Vec::new();
        let append_population = |words: &Vec<i32>| {
            population_words.extend_from_slice(words);
            ((population_words.len() - words.len()) / 4) as i32
        };
        let population_indices =
            job.populations.iter().map(|buffer| &buffer.words).map(append_population).collect();
        let populations = device.upload_words(&population_words);
        let tape = device.upload_words(job.tape().map_or(&[], |tape| &tape.bytecode.words));
        Self {
            device,
            pipeline,
            job,
            populations,
            tape,
            population_indices,
            last_completion_time: Instant::now(),
        }
    }

    /// The number of chunks that fit the step budget and the device's limits, which is at least 1.
    pub(crate) fn max_batch_len(&self) -> usize {
        let Self { device, pipeline, job, .. } = self;
        let min_batch_len = if device.adapter.is_software { 1 } else { MIN_HARDWARE_BATCH_LEN };
        let chunk_word_count =
            (CHUNK_LANES as usize * pipeline.register_count).max(job.result_stride()).max(8);
        (pipeline.step_budget.load(Ordering::Relaxed) / (job.step_count * job.chunk_len()))
            .max(min_batch_len)
            .min(device.max_workgroup_count)
            .min(device.max_buffer_words / chunk_word_count)
    }

    /// Starts one dispatch of `chunks`. Its results are those of each chunk, padded to the job's result stride.
    ///
    /// With a `selection`, `chunks` must be whole populations, and the results are those of
    /// `shaders/wgsl/gpu/selection.wgsl`.
    pub(crate) fn submit_chunks(
        &self,
        chunks: Vec<Chunk>,
        selection: Option<EliteSelection>,
    ) -> Result<PendingDispatch> {
        let (device, stride) = (&self.device, self.job.result_stride());
        let get_scratch =
            |kind, word_count| device.scratch_buffers.get_or_create(&device.device, kind, word_count);
        let encode_chunk = |chunk: &Chunk| {
            let Chunk { population_index, first_replicate, replicate_count } = *chunk;
            [
                self.population_indices[population_index],
                first_replicate as i32,
                (first_replicate >> 32) as i32,
                replicate_count as i32,
            ]
        };
        let job = &device.upload_job(stride, chunks.iter().map(encode_chunk));
        let registers = &get_scratch(
            ScratchKind::Registers,
            chunks.len() * CHUNK_LANES as usize * self.pipeline.register_count,
        );
        let results = &get_scratch(ScratchKind::Results, chunks.len() * stride);
        let mut encoder = device.device.create_command_encoder(&Default::default());
        let bindings = Bindings { job, populations: &self.populations, tape: &self.tape, registers, results };
        device.encode_dispatch(&mut encoder, &self.pipeline.compute_pipeline, bindings, chunks.len());

        let (output, result_len) = match selection {
            None => (results.clone(), chunks.len() * stride),
            Some(selection) => {
                let chunks_per_population = selection.candidate_count.div_ceil(self.job.chunk_len());
                let population_count = chunks.len() / chunks_per_population;
                let result_len = population_count * (1 + EVALUATION_WORDS as usize * selection.elite_count);
                let parameters = [
                    selection.candidate_count,
                    selection.epsilon_feasible_count,
                    selection.elite_count,
                    chunks_per_population * stride,
                ];
                let (job, elites) = (
                    &device.upload_words(&parameters.map(|word| word as i32)),
                    get_scratch(ScratchKind::Elites, result_len),
                );
                let bindings =
                    Bindings { job, populations: results, tape: results, registers, results: &elites };
                device.encode_dispatch(
                    &mut encoder,
                    &device.get_selection_pipeline()?,
                    bindings,
                    population_count,
                );
                (elites, result_len)
            }
        };

        let is_first_dispatch = !self.pipeline.has_dispatched.swap(true, Ordering::Relaxed);
        let check_count = if is_first_dispatch { INITIAL_CHECKED_CHUNK_COUNT.min(chunks.len()) } else { 1 };
        // The position varies between dispatches with their replicates and their stream key.
        let first_position = (chunks[0].first_replicate as usize / 61)
            .wrapping_add(self.job.populations[0].pass_index() as usize * 1_000_003)
            % chunks.len();
        let checked_positions = Vec::from_iter(
            (0..check_count)
                .map(|check| (first_position + check * chunks.len() / check_count) % chunks.len()),
        );
        let mut outputs = vec![(&output, 0..result_len)];
        outputs.extend(
            checked_positions.iter().map(|position| (results, position * stride..(position + 1) * stride)),
        );
        let submission = device.submit_commands(encoder, &outputs)?;
        let checked_chunks = checked_positions.iter().map(|&position| chunks[position]).collect();
        Ok(PendingDispatch {
            chunks,
            submission,
            submission_time: Instant::now(),
            result_len,
            checked_chunks,
        })
    }

    /// Returns the results of `dispatch` if the CPU computes the same bits for a sample of its chunks, which WGSL
    /// does not guarantee. The CPU computes them while the device is still working.
    pub(crate) fn finish_dispatch(
        &mut self,
        context: &ExecutionContext,
        dispatch: PendingDispatch,
    ) -> Result<(Vec<Chunk>, Vec<u32>)> {
        let compute_expected = |&chunk: &Chunk| {
            let mut words = Vec::new();
            CpuExecutor::new(context.engine.simd_level).execute_chunk(self.job, chunk, &mut words);
            words
        };
        let expected: Vec<Vec<u32>> = dispatch.checked_chunks.par_iter().map(compute_expected).collect();
        let result_len = dispatch.result_len;
        let (chunks, mut words) = self.wait_for_dispatch(context, dispatch)?;
        let actual = words[result_len..].chunks(self.job.result_stride());
        if !actual.zip(&expected).all(|(actual, expected)| actual.starts_with(expected)) {
            return Err(self.device.create_error("its results differ from the CPU's"));
        }
        words.truncate(result_len);
        context.record_gpu_use();
        Ok((chunks, words))
    }

    /// Returns the chunks of `dispatch` and its unchecked results, and rescales the step budget by its duration.
    pub(crate) fn wait_for_dispatch(
        &mut self,
        context: &ExecutionContext,
        dispatch: PendingDispatch,
    ) -> Result<(Vec<Chunk>, Vec<u32>)> {
        let words = self.device.wait_for_results(dispatch.submission, context.token())?;
        let elapsed = dispatch.submission_time.max(self.last_completion_time).elapsed();
        self.last_completion_time = Instant::now();
        let step_count =
            self.job.step_count * dispatch.chunks.iter().map(|chunk| chunk.replicate_count).sum::<usize>();
        let scaled_budget =
            (step_count as f64 * TARGET_DISPATCH_DURATION.div_duration_f64(elapsed).min(4.0)) as usize;
        match elapsed > TARGET_DISPATCH_DURATION {
            true => self.pipeline.step_budget.store(scaled_budget, Ordering::Relaxed),
            false => drop(self.pipeline.step_budget.fetch_max(scaled_budget, Ordering::Relaxed)),
        }
        Ok((dispatch.chunks, words))
    }
}
