//! The importance sampling pass of the estimators: sums the weights of the samples that lie in a set.

use baresim_core::Result;
use baresim_model::expr::{Graph, NodeId};
use rayon::prelude::*;

use super::accumulator::FlaggedReplicates;
use super::job::{Chunk, Job, Task};
use super::population_buffer::PopulationBuffer;
use super::program::{LogWeight, Program, Projection};
use super::scheduler::SamplingPass;
use super::tape::Tape;
use super::worker::{Worker, find_flagged_offsets};
use super::{ExecutionContext, WeightAccumulator};
use crate::law::{Block, Law};

/// The event and the weights to evaluate at each sample, as scalar nodes of `graph`.
#[derive(Clone, Copy)]
pub struct IntegrandSpec<'a> {
    pub graph: &'a Graph,
    pub law: Law,
    /// Whether the point is V divided by its sum, instead of V.
    pub normalize: bool,
    /// A sample is a hit where this node is neither 0 nor NaN.
    pub indicator: NodeId,
    /// The best hit is the one that minimizes this node.
    pub objective: Option<NodeId>,
    /// Additional log weights, as functions of the point and of V. The host evaluates every sample in f64 if
    /// the second is set, or if the first is inaccurate in f32.
    pub point_log_weight: Option<NodeId>,
    pub sums_log_weight: Option<NodeId>,
}

/// A proposal distribution. A sample's weight is 1/Σ exp(−l) over the `log_weights` l, or 1 if there are
/// none.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub blocks: Vec<Block>,
    pub log_weights: Vec<LogWeight>,
    pub replicate_count: u64,
}

impl<'a> IntegrandSpec<'a> {
    pub(super) fn to_program(self, proposals: &[Proposal]) -> Program<'a> {
        Program {
            graph: self.graph,
            predicate: self.indicator,
            objective: self.objective.unwrap_or(self.indicator),
            law: self.law,
            projection: Projection { normalize: self.normalize, ..Projection::default() },
            block_count: proposals.first().map_or(0, |proposal| proposal.blocks.len()),
            log_weight_count: proposals.iter().map(|proposal| proposal.log_weights.len()).max().unwrap_or(0),
            point_log_weight: self.point_log_weight,
            sums_log_weight: self.sums_log_weight,
        }
    }
}

impl ExecutionContext<'_> {
    /// Returns the accumulated importance weights of each proposal. After cancellation, they cover fewer
    /// replicates than requested.
    pub fn accumulate_weights(
        &self,
        integrand: &IntegrandSpec,
        pass: u32,
        proposals: &[Proposal],
    ) -> Result<Vec<WeightAccumulator>> {
        let program = &integrand.to_program(proposals);
        let tape = if proposals.is_empty() { None } else { Tape::compile(program) };
        let buffer = |(index, proposal): (usize, &Proposal)| {
            PopulationBuffer::new(
                self.stream_key(pass, index),
                program,
                tape.as_ref(),
                &proposal.blocks,
                &proposal.log_weights,
            )
        };
        let buffers: Vec<PopulationBuffer> = proposals.par_iter().enumerate().map(buffer).collect();
        let tape = tape.and_then(|tape| self.calibrate_margins(tape, &program.projection, &buffers));
        let job = Job::new(tape.as_ref().map_or(Task::DrawForHost, Task::Accumulate), &buffers);
        let pass = SamplingPass {
            job,
            create_worker: &|| Worker::new(self),
            summarize_chunk: &|worker, chunk, words| match &tape {
                Some(tape) => {
                    accumulate_chunk(worker, program, Job { task: Task::Evaluate(tape), ..job }, chunk, words)
                }
                None => (chunk.first_replicate..)
                    .zip(worker.evaluate_draws(program, &buffers[chunk.population_index], words))
                    .fold(WeightAccumulator::EMPTY, |accumulator, (index, evaluation)| {
                        accumulator.merge(WeightAccumulator::from_evaluation(index, evaluation))
                    }),
            },
        };
        let restore_log_scale = |(accumulator, buffer): (WeightAccumulator, &PopulationBuffer)| {
            WeightAccumulator { log_scale: accumulator.log_scale + buffer.log_weight_offset, ..accumulator }
        };
        Ok(pass
            .execute(self, &proposals.iter().map(|proposal| 0..proposal.replicate_count).collect::<Vec<_>>())?
            .into_iter()
            .zip(&buffers)
            .map(restore_log_scale)
            .collect())
    }

    /// Regenerates the point of `replicate` for the proposal at `proposal_index` in pass `pass_index`.
    pub fn regenerate_point(
        &self,
        integrand: &IntegrandSpec,
        pass_index: u32,
        proposal_index: usize,
        proposal: &Proposal,
        replicate: u64,
    ) -> Vec<f64> {
        let buffer = PopulationBuffer::for_sampling(
            self.stream_key(pass_index, proposal_index),
            integrand.law,
            &proposal.blocks,
        );
        buffer.decode_point(
            &Worker::new(self).regenerate_draws(&buffer, replicate, &[0]),
            &integrand.to_program(&[]).projection,
        )
    }
}

/// Decodes the accumulator that the tape computed for `chunk`, and adds the replicates that need reevaluation
/// in f64.
fn accumulate_chunk<'a>(
    worker: &mut Worker<'a>,
    program: &'a Program,
    evaluation_job: Job,
    chunk: Chunk,
    words: &[u32],
) -> WeightAccumulator {
    let (accumulator, flagged) = WeightAccumulator::from_words(chunk, words);
    let flagged_offsets = match flagged {
        FlaggedReplicates { count: 0, .. } => return accumulator,
        FlaggedReplicates { count: 1, first_offset, .. } => vec![first_offset],
        FlaggedReplicates { count: 2, first_offset, last_offset } => vec![first_offset, last_offset],
        _ => {
            let mut evaluation_words = Vec::new();
            worker.cpu.execute_chunk(evaluation_job, chunk, &mut evaluation_words);
            find_flagged_offsets(&evaluation_words)
        }
    };
    let buffer = &evaluation_job.populations[chunk.population_index];
    let reevaluated = worker.reevaluate_in_f64(program, buffer, chunk.first_replicate, flagged_offsets);
    // Cancellation may have skipped some reevaluations, and those replicates must not count as misses.
    if worker.context.is_stopped() {
        return WeightAccumulator::EMPTY;
    }
    reevaluated.into_iter().fold(accumulator, |accumulator, (offset, evaluation)| {
        accumulator.merge(WeightAccumulator {
            replicate_count: 0,
            ..WeightAccumulator::from_evaluation(chunk.first_replicate + u64::from(offset), evaluation)
        })
    })
}
