//! The ranking pass of the search: samples candidates from many populations and selects the elites of each.

use std::sync::OnceLock;

use baresim_core::Result;
use baresim_model::expr::{Graph, NodeId};
use rayon::prelude::*;

use super::ExecutionContext;
use super::elite_selection::{EliteSelection, RankKey};
use super::job::{Chunk, Job, Task};
use super::population_buffer::PopulationBuffer;
use super::program::{Program, Projection};
use super::scheduler::SamplingPass;
use super::tape::Tape;
use super::worker::{Worker, find_flagged_offsets};
use crate::law::{Block, Law};

/// The blocks that define one population's sampling distribution.
#[derive(Clone, Debug)]
pub struct Population {
    pub blocks: Vec<Block>,
}

/// The ranking criteria: two scalar nodes of `graph`, compared lexicographically, `violation` first.
pub struct RankingSpec<'a> {
    pub graph: &'a Graph,
    pub objective: NodeId,
    pub violation: NodeId,
    pub law: Law,
    pub projection: Projection,
}

/// The elites of a population, projected and best first. After cancellation there are fewer, or none.
#[derive(Clone, Debug)]
pub struct Elites {
    pub points: Vec<Vec<f64>>,
}

/// A `RankingSpec` that is compiled in its first pass and reused in later ones.
pub struct Ranker<'a> {
    context: &'a ExecutionContext<'a>,
    spec: RankingSpec<'a>,
    compiled: OnceLock<(Program<'a>, Option<Tape>)>,
}

impl ExecutionContext<'_> {
    pub fn create_ranker<'a>(&'a self, spec: RankingSpec<'a>) -> Result<Ranker<'a>> {
        Ok(Ranker { context: self, spec, compiled: OnceLock::new() })
    }
}

impl Ranker<'_> {
    /// Returns the elites of each population. Each pass index selects an independent random stream.
    pub fn select_elites(
        &self,
        pass: u32,
        populations: &[Population],
        selection: EliteSelection,
    ) -> Result<Vec<Elites>> {
        let Some(first_population) = populations.first() else { return Ok(Vec::new()) };
        let (program, tape) = self.compiled.get_or_init(|| {
            let RankingSpec { graph, objective, violation: predicate, law, ref projection } = self.spec;
            let (projection, block_count) = (projection.clone(), first_population.blocks.len());
            let program = Program {
                graph,
                predicate,
                objective,
                law,
                projection,
                block_count,
                log_weight_count: 0,
                point_log_weight: None,
                sums_log_weight: None,
            };
            let tape = Tape::compile(&program);
            (program, tape)
        });
        let buffer = |(index, population): (usize, &Population)| {
            PopulationBuffer::new(
                self.context.stream_key(pass, index),
                program,
                tape.as_ref(),
                &population.blocks,
                &[],
            )
        };
        let buffers: Vec<PopulationBuffer> = populations.par_iter().enumerate().map(buffer).collect();
        let worker = || Worker::new(self.context);
        let job = Job::new(tape.as_ref().map_or(Task::DrawForHost, Task::Evaluate), &buffers);
        let pass = SamplingPass {
            job,
            create_worker: &worker,
            summarize_chunk: &|worker, chunk, words| {
                let buffer = &buffers[chunk.population_index];
                if tape.is_some() {
                    return compute_rank_keys(worker, program, buffer, chunk, words);
                }
                let evaluations =
                    (chunk.first_replicate..).zip(worker.evaluate_draws(program, buffer, words));
                evaluations
                    .map(|(index, evaluation)| {
                        RankKey::new(index, evaluation.predicate, evaluation.objective)
                    })
                    .collect()
            },
        };
        // Each MPI rank processes whole populations, so that only the elites' indices are transferred.
        let elite_indices = self.context.distribute_tasks(buffers.len(), |local_populations| {
            let device_elites = selection.select_on_device(self.context, job, local_populations)?;
            let mut ranges = vec![0..0; buffers.len()];
            for (&population, _) in
                local_populations.iter().zip(&device_elites).filter(|(_, elites)| elites.is_none())
            {
                ranges[population].end = selection.candidate_count as u64;
            }
            let mut keys_by_population: Vec<Vec<RankKey>> = pass.execute(self.context, &ranges)?;
            let local_keys = Vec::from_iter(
                local_populations
                    .iter()
                    .map(|&population| std::mem::take(&mut keys_by_population[population])),
            );
            let select_on_host = |(elites, rank_keys): (Option<Vec<u32>>, _)| {
                elites.unwrap_or_else(|| selection.select_indices(rank_keys))
            };
            Result::Ok(device_elites.into_par_iter().zip(local_keys).map(select_on_host).collect())
        })?;
        let regenerate_elites = |worker: &mut Worker, (indices, buffer): (Vec<u32>, &PopulationBuffer)| {
            let draws = worker.regenerate_draws(buffer, 0, &indices);
            let points = draws
                .chunks_exact(buffer.block_count())
                .map(|draws| buffer.decode_point(draws, &program.projection));
            Elites { points: points.collect() }
        };
        Ok(elite_indices.into_par_iter().zip(&buffers).map_init(worker, regenerate_elites).collect())
    }
}

/// Decodes the sort keys of `chunk` from the tape's output `words`, reevaluating flagged replicates in f64.
fn compute_rank_keys<'a>(
    worker: &mut Worker<'a>,
    program: &'a Program,
    buffer: &PopulationBuffer,
    chunk: Chunk,
    words: &[u32],
) -> Vec<RankKey> {
    let mut rank_keys = RankKey::from_evaluations(chunk.first_replicate, words);
    for (offset, evaluation) in
        worker.reevaluate_in_f64(program, buffer, chunk.first_replicate, find_flagged_offsets(words))
    {
        rank_keys[offset as usize] = RankKey::new(
            chunk.first_replicate + u64::from(offset),
            evaluation.predicate,
            evaluation.objective,
        );
    }
    rank_keys
}
