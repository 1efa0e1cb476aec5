//! The order of a population's candidates, and the selection of its elites on either backend.

use std::time::Instant;

use baresim_core::Result;
use baresim_shaders::kernels::EVALUATION_WORDS;

use super::ExecutionContext;
use super::gpu::{DeviceJob, Throughput};
use super::job::Job;

/// The sample size of each population and its elite selection parameters.
#[derive(Clone, Copy, Debug)]
pub struct EliteSelection {
    pub candidate_count: usize,
    /// Epsilon-constraint handling: this many of the least violated candidates are ranked as feasible.
    pub epsilon_feasible_count: usize,
    pub elite_count: usize,
}

/// Sort key of a candidate: those with a NaN or +∞ value come last, and the order is otherwise by
/// `violation`, `objective` and `index`. `shaders/wgsl/gpu/selection.wgsl` has the same order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(super) struct RankKey {
    is_invalid: bool,
    violation: i64,
    objective: i64,
    index: u32,
}

impl RankKey {
    pub(super) fn new(index: u64, violation: f64, objective: f64) -> Self {
        let is_invalid = !(violation < f64::INFINITY && objective < f64::INFINITY);
        Self {
            is_invalid,
            violation: to_ordered_bits(violation),
            objective: to_ordered_bits(objective),
            index: index as u32,
        }
    }

    /// Decodes `words`, the output of `Task::Evaluate` for the candidates from `first_index` on.
    pub(super) fn from_evaluations(first_index: u64, words: &[u32]) -> Vec<Self> {
        let evaluations = (first_index..).zip(words.as_chunks::<{ EVALUATION_WORDS as usize }>().0);
        evaluations
            .map(|(index, &[violation, objective, _])| Self::from_f32_bits(index, violation, objective))
            .collect()
    }

    fn from_f32_bits(index: u64, violation: u32, objective: u32) -> Self {
        Self::new(index, f32::from_bits(violation).into(), f32::from_bits(objective).into())
    }
}

/// Maps `x` to an integer with the same ordering, with NaN last. Both signed zeros map to 0.
fn to_ordered_bits(x: f64) -> i64 {
    let magnitude = x.abs().to_bits().cast_signed();
    if x.is_nan() {
        i64::MAX
    } else if x < 0.0 {
        -magnitude
    } else {
        magnitude
    }
}

impl EliteSelection {
    /// Returns the indices of the elites, best first.
    pub(super) fn select_indices(self, mut rank_keys: Vec<RankKey>) -> Vec<u32> {
        if let Some(last_index) = self.epsilon_feasible_count.min(rank_keys.len()).checked_sub(1) {
            rank_keys.select_nth_unstable(last_index);
            let valid_keys = rank_keys[..=last_index].iter_mut().filter(|key| !key.is_invalid);
            valid_keys.for_each(|key| key.violation = key.violation.min(0));
        }
        if self.elite_count < rank_keys.len() {
            rank_keys.select_nth_unstable(self.elite_count);
            rank_keys.truncate(self.elite_count);
        }
        sort_indices(rank_keys)
    }

    /// Selects the elites of `populations` on the device. A population has `None` if the host must select its
    /// elites: the CPU is the backend, a dispatch cannot hold the population, or a candidate needs f64.
    pub(super) fn select_on_device(
        self,
        context: &ExecutionContext,
        job: Job,
        populations: &[usize],
    ) -> Result<Vec<Option<Vec<u32>>>> {
        let (mut elites, start_time) = (Vec::new(), Instant::now());
        let replicate_count = (self.candidate_count * populations.len()) as f64;
        if job.tape().is_some()
            && self.elite_count > 0
            && let Some(mut device_job) = context.offload_job(job, replicate_count)?
        {
            let result = self.dispatch_populations(context, job, &mut device_job, populations, &mut elites);
            context.recover_from_failure(&device_job, result)?;
            let replicate_count = self.candidate_count * elites.iter().flatten().count();
            context.add_replicates(replicate_count as u64);
            context.record_gpu_work(
                job,
                Throughput {
                    replicate_count: replicate_count as f64,
                    seconds: start_time.elapsed().as_secs_f64(),
                },
            );
        }
        elites.resize(populations.len(), None);
        Ok(elites)
    }

    /// Appends to `elites` those of as many of `populations` as the device can take.
    pub(super) fn dispatch_populations(
        self,
        context: &ExecutionContext,
        job: Job,
        device_job: &mut DeviceJob,
        populations: &[usize],
        elites: &mut Vec<Option<Vec<u32>>>,
    ) -> Result<()> {
        let Self { candidate_count, .. } = self;
        let (epsilon_feasible_count, elite_count) =
            (self.epsilon_feasible_count.min(candidate_count), self.elite_count.min(candidate_count));
        while !context.is_stopped() {
            let batch_len = device_job.max_batch_len() / candidate_count.div_ceil(job.chunk_len());
            let batch = populations[elites.len()..].iter().take(batch_len);
            let chunks = Vec::from_iter(
                batch.flat_map(|&population| job.split_into_chunks(population, 0..candidate_count as u64)),
            );
            if chunks.is_empty() {
                break;
            }
            let dispatch = device_job
                .submit_chunks(chunks, Some(Self { candidate_count, epsilon_feasible_count, elite_count }))?;
            let (_, words) = device_job.finish_dispatch(context, dispatch)?;
            elites.extend(words.chunks(1 + EVALUATION_WORDS as usize * elite_count).map(|words| {
                let decode_key = |&[index, violation, objective]: &[u32; 3]| {
                    RankKey::from_f32_bits(index.into(), violation, objective)
                };
                (words[0] == 0)
                    .then(|| sort_indices(words[1..].as_chunks().0.iter().map(decode_key).collect()))
            }));
        }
        Ok(())
    }
}

fn sort_indices(mut rank_keys: Vec<RankKey>) -> Vec<u32> {
    rank_keys.sort_unstable();
    rank_keys.iter().map(|key| key.index).collect()
}
