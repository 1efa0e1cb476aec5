//! Partitions a sampling pass, schedules the partitions on MPI ranks, the GPU and CPU threads, and reduces
//! their summaries in a fixed order, so that the result is independent of the schedule.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use baresim_core::Result;
use rayon::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ExecutionContext;
use super::gpu::{DeviceJob, Throughput};
use super::job::{Chunk, Job};
use super::worker::Worker;

/// The maximum number of partitions per population. Memory use grows with the partition count, not with the
/// replicate count.
const MAX_PARTITION_COUNT: u64 = 1024;

/// The number of dispatches in flight: the device has work while the host checks and summarizes results.
const MAX_PENDING_DISPATCH_COUNT: usize = 3;

/// While a job may move to the GPU, the CPU executes it in time slices. The first measures its throughput.
const FIRST_TIME_SLICE: Duration = Duration::from_millis(5);
const TIME_SLICE: Duration = Duration::from_millis(50);

/// The reduced result of consecutive replicates.
pub(super) trait Summary: Default + Send + Serialize + DeserializeOwned {
    /// Appends `next`, the summary of the replicates that follow.
    fn append(&mut self, next: Self);
}

impl<T: Send + Serialize + DeserializeOwned> Summary for Vec<T> {
    fn append(&mut self, mut next: Self) {
        if self.is_empty() { *self = next } else { Vec::append(self, &mut next) }
    }
}

/// A range of one population's replicates, whose chunks are reduced sequentially.
struct Partition<T> {
    population_index: usize,
    remaining: Range<u64>,
    summary: T,
}

impl<T: Summary> Partition<T> {
    fn remaining_chunks(&self, job: Job) -> impl Iterator<Item = Chunk> + use<T> {
        job.split_into_chunks(self.population_index, self.remaining.clone())
    }

    fn append_chunk(&mut self, chunk: Chunk, summary: T) {
        self.remaining.start += chunk.replicate_count as u64;
        self.summary.append(summary);
    }
}

/// Splits `ranges` into partitions of whole chunks. The result depends only on `ranges` and `chunk_len`.
fn partition_ranges(ranges: &[Range<u64>], chunk_len: usize) -> Vec<(usize, Range<u64>)> {
    let partition_range = |(population_index, range): (usize, &Range<u64>)| {
        let (end, chunk_count) =
            (range.end, range.end.saturating_sub(range.start).div_ceil(chunk_len as u64));
        let partition_len = chunk_count.div_ceil(MAX_PARTITION_COUNT).max(1).saturating_mul(chunk_len as u64);
        let starts = std::iter::successors(Some(range.start), move |start| start.checked_add(partition_len));
        starts
            .take_while(move |&start| start < end)
            .map(move |start| (population_index, start..end.min(start.saturating_add(partition_len))))
    };
    ranges.iter().enumerate().flat_map(partition_range).collect()
}

/// A job and the function that reduces each chunk's output words to a summary.
pub(super) struct SamplingPass<'a, T> {
    pub(super) job: Job<'a>,
    pub(super) create_worker: &'a (dyn Fn() -> Worker<'a> + Sync),
    pub(super) summarize_chunk: &'a (dyn Fn(&mut Worker<'a>, Chunk, &[u32]) -> T + Sync),
}

impl<T: Summary> SamplingPass<'_, T> {
    /// Returns the summary of the replicates in `ranges[i]` for each population i. After cancellation, some
    /// replicates are missing.
    pub(super) fn execute(&self, context: &ExecutionContext, ranges: &[Range<u64>]) -> Result<Vec<T>> {
        context.emit_kernel(self.job)?;
        let partitions = partition_ranges(ranges, self.job.chunk_len());
        let partial_summaries = context.distribute_tasks(partitions.len(), |indices| {
            let create_partition = |&index: &usize| {
                let (population_index, remaining) = partitions[index].clone();
                Partition { population_index, remaining, summary: T::default() }
            };
            let mut local_partitions: Vec<Partition<T>> = indices.iter().map(create_partition).collect();
            self.execute_partitions(context, &mut local_partitions)?;
            Result::Ok(local_partitions.into_iter().map(|partition| partition.summary).collect())
        })?;
        let mut summaries: Vec<T> = ranges.iter().map(|_| T::default()).collect();
        partitions.iter().zip(partial_summaries).for_each(|((population_index, _), partial_summary)| {
            summaries[*population_index].append(partial_summary)
        });
        Ok(summaries)
    }

    /// Executes `partitions` on the backend that the context selects, which can change between chunks.
    fn execute_partitions(&self, context: &ExecutionContext, partitions: &mut [Partition<T>]) -> Result<()> {
        let mut time_slice = FIRST_TIME_SLICE;
        loop {
            let remaining_count = partitions
                .iter()
                .map(|partition| (partition.remaining.end - partition.remaining.start) as f64)
                .sum();
            if remaining_count == 0.0 || context.is_stopped() {
                return Ok(());
            }
            if let Some(mut device_job) = context.offload_job(self.job, remaining_count)? {
                let result = self.execute_on_gpu(context, &mut device_job, partitions);
                context.recover_from_failure(&device_job, result)?;
            } else if context.may_offload_later(self.job) {
                let start_time = Instant::now();
                let replicate_count =
                    self.execute_on_cpu(context, partitions, Some(start_time + time_slice)) as f64;
                context.record_cpu_work(
                    self.job,
                    Throughput { replicate_count, seconds: start_time.elapsed().as_secs_f64() },
                );
                // Threads are idle at the end of a slice, so one that overruns is followed by a longer one.
                time_slice = TIME_SLICE.max(8 * start_time.elapsed().saturating_sub(time_slice));
            } else {
                self.execute_on_cpu(context, partitions, None);
            }
        }
    }

    /// Executes `partitions` on the GPU. Chunks remain pending if it fails or is slower than the CPU.
    fn execute_on_gpu(
        &self,
        context: &ExecutionContext,
        device_job: &mut DeviceJob,
        partitions: &mut [Partition<T>],
    ) -> Result<()> {
        let chunks_by_partition =
            Vec::from_iter(partitions.iter().map(|partition| partition.remaining_chunks(self.job)));
        let mut unsubmitted_chunks = chunks_by_partition.into_iter().flatten().peekable();
        let (mut pending_dispatches, mut partition_index) = (VecDeque::new(), 0);
        let (mut should_continue, mut start_time) = (true, Instant::now());
        loop {
            while should_continue
                && pending_dispatches.len() < MAX_PENDING_DISPATCH_COUNT
                && unsubmitted_chunks.peek().is_some()
            {
                let batch = unsubmitted_chunks.by_ref().take(device_job.max_batch_len()).collect();
                pending_dispatches.push_back(device_job.submit_chunks(batch, None)?);
            }
            let Some(dispatch) = pending_dispatches.pop_front() else { return Ok(()) };
            let (chunks, words) = device_job.finish_dispatch(context, dispatch)?;
            let results = words.par_chunks(self.job.result_stride()).zip(&chunks);
            let summaries = results.map_init(self.create_worker, |worker, (words, &chunk)| {
                (self.summarize_chunk)(worker, chunk, &words[..self.job.result_len(chunk.replicate_count)])
            });
            for (summary, &chunk) in summaries.collect::<Vec<T>>().into_iter().zip(&chunks) {
                while partitions[partition_index].remaining.is_empty() {
                    partition_index += 1;
                }
                partitions[partition_index].append_chunk(chunk, summary);
            }
            let replicate_count: u64 = chunks.iter().map(|chunk| chunk.replicate_count as u64).sum();
            context.add_replicates(replicate_count);
            let seconds = std::mem::replace(&mut start_time, Instant::now()).elapsed().as_secs_f64();
            should_continue &= context
                .record_gpu_work(self.job, Throughput { replicate_count: replicate_count as f64, seconds })
                && !context.is_stopped();
        }
    }

    /// Executes `partitions` on the CPU until `deadline`, and returns the number of replicates.
    fn execute_on_cpu(
        &self,
        context: &ExecutionContext,
        partitions: &mut [Partition<T>],
        deadline: Option<Instant>,
    ) -> u64 {
        let should_continue =
            |_: &Chunk| !context.is_stopped() && deadline.is_none_or(|deadline| Instant::now() < deadline);
        let create_thread_state = || ((self.create_worker)(), Vec::new());
        let replicate_counts =
            partitions.par_iter_mut().map_init(create_thread_state, |(worker, words), partition| {
                let first_replicate = partition.remaining.start;
                for chunk in partition.remaining_chunks(self.job).take_while(should_continue) {
                    worker.cpu.execute_chunk(self.job, chunk, words);
                    partition.append_chunk(chunk, (self.summarize_chunk)(worker, chunk, words));
                }
                context.add_replicates(partition.remaining.start - first_replicate);
                partition.remaining.start - first_replicate
            });
        replicate_counts.sum()
    }
}
