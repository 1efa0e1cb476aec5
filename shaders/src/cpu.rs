//! The CPU counterparts of `wgsl/gpu/entry_points.wgsl`: loops over the translated kernels.
//!
//! The entry points are not generic, so each kernel is compiled here, once for each instruction set.

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16, mask32x16, u32x16};

use crate::kernels::{self, ACCUMULATOR_WORDS, Accumulator, CHUNK_LANES, Evaluation, Replicate};
use crate::{Memory, VECTOR_LANES};

const CHUNK_LANE_COUNT: usize = CHUNK_LANES as usize;

/// A range of consecutive replicates.
#[derive(Clone, Copy)]
pub struct Replicates {
    /// The index of the first replicate.
    pub first: u64,
    /// The number of replicates.
    pub count: usize,
}

/// `fearless_simd::dispatch`, without SSE4.2, which would gain little over SSE2 because it emulates `fma` too.
macro_rules! dispatch {
    ($level:expr, $simd:ident => $call:expr) => {
        cfg_select! {
            target_arch = "x86_64" => {
                if let Some($simd) = $level.as_avx512() {
                    $simd.vectorize(#[inline(always)] || $call)
                } else if let Some($simd) = $level.as_avx2() {
                    $simd.vectorize(#[inline(always)] || $call)
                } else {
                    let $simd = $level.as_sse2().expect("x86-64 includes SSE2");
                    $simd.vectorize(#[inline(always)] || $call)
                }
            }
            _ => fearless_simd::dispatch!($level, $simd => $call),
        }
    };
}

/// Appends the accumulator of the importance weights of `replicates` to `output`.
#[inline(never)]
pub fn run_weight_kernel(
    simd_level: Level,
    memory: &mut Memory,
    replicates: Replicates,
    output: &mut Vec<u32>,
) {
    dispatch!(simd_level, simd => accumulate_chunk(simd, memory, replicates, output));
}

/// Appends the tape's outputs for each of `replicates` to `output`.
#[inline(never)]
pub fn run_evaluation_kernel(
    simd_level: Level,
    memory: &mut Memory,
    replicates: Replicates,
    output: &mut Vec<u32>,
) {
    dispatch!(simd_level, simd => evaluate_chunk(simd, memory, replicates, output));
}

/// Appends the draws of the replicates at `offsets` from `first_replicate` to `output`. `memory` must have
/// exactly one register for each block.
#[inline(never)]
pub fn run_sampling_kernel(
    simd_level: Level,
    memory: &mut Memory,
    first_replicate: u64,
    offsets: &[u32],
    output: &mut Vec<u32>,
) {
    dispatch!(simd_level, simd => collect_draws(simd, memory, first_replicate, offsets, output));
}

/// Calls a kernel with all lanes active.
macro_rules! kernel {
    ($name:ident($simd:ident, $memory:ident $(, $argument:expr)*)) => {
        kernels::$name($simd, $memory, mask32x16::splat($simd, true) $(, $argument)*)
    };
}

#[inline(always)]
fn get_replicates<S: Simd>(simd: S, memory: &mut Memory, first: u64, offsets: u32x16<S>) -> Replicate<S> {
    let (low, high) = (u32x16::splat(simd, first as u32), u32x16::splat(simd, (first >> 32) as u32));
    kernel!(offset_replicate(simd, memory, Replicate { low, high, simd }, offsets))
}

/// Returns the offsets and the evaluations of one SIMD vector of replicates.
#[inline(always)]
fn evaluate_lanes<S: Simd>(
    simd: S,
    memory: &mut Memory,
    first_replicate: u64,
    start_offset: usize,
) -> (u32x16<S>, Evaluation<S>) {
    let offsets = u32x16::from_fn(simd, |lane| lane as u32) + u32x16::splat(simd, start_offset as u32);
    let replicates = get_replicates(simd, memory, first_replicate, offsets);
    (offsets, kernel!(interpret_tape(simd, memory, replicates)))
}

#[inline(always)]
fn collect_draws<S: Simd>(
    simd: S,
    memory: &mut Memory,
    first_replicate: u64,
    offsets: &[u32],
    output: &mut Vec<u32>,
) {
    // Adding 0.0 converts −0.0 to +0.0.
    let to_canonical_bits = |draw: &f32| (draw + 0.0).to_bits();
    for offsets in offsets.chunks(VECTOR_LANES) {
        let is_full = offsets.len() == VECTOR_LANES;
        let lane_offsets = match is_full {
            true => u32x16::from_slice(simd, offsets),
            false => u32x16::from_fn(simd, |lane| offsets.get(lane).copied().unwrap_or(0)),
        };
        let replicates = get_replicates(simd, memory, first_replicate, lane_offsets);
        kernel!(sample_replicate(simd, memory, replicates));
        match &*memory.registers {
            [register] if is_full => output.extend(register.0.iter().map(to_canonical_bits)),
            registers => (0..offsets.len()).for_each(|lane| {
                output.extend(registers.iter().map(|register| to_canonical_bits(&register.0[lane])))
            }),
        }
    }
}

#[inline(always)]
fn evaluate_chunk<S: Simd>(simd: S, memory: &mut Memory, chunk: Replicates, output: &mut Vec<u32>) {
    for start_offset in (0..chunk.count).step_by(VECTOR_LANES) {
        let (_, Evaluation { predicate, objective, needs_f64, .. }) =
            evaluate_lanes(simd, memory, chunk.first, start_offset);
        let predicate = kernel!(encode_output(simd, memory, predicate, needs_f64));
        let objective = kernel!(encode_output(simd, memory, objective, needs_f64));
        let flag_bits = needs_f64.to_bitmask();
        for lane in 0..VECTOR_LANES.min(chunk.count - start_offset) {
            output.extend([predicate[lane], objective[lane], (flag_bits >> lane & 1) as u32]);
        }
    }
}

/// The accumulator words of each lane, padded so that a whole vector can be loaded from any lane.
type LaneAccumulators = [[u32; CHUNK_LANE_COUNT + VECTOR_LANES]; ACCUMULATOR_WORDS as usize];

#[inline(always)]
fn accumulate_chunk<S: Simd>(simd: S, memory: &mut Memory, chunk: Replicates, output: &mut Vec<u32>) {
    let (mut accumulators, replicate_count) = ([[0; _]; _], u32x16::splat(simd, chunk.count as u32));
    for lane in (0..CHUNK_LANE_COUNT).step_by(VECTOR_LANES) {
        let mut accumulator = kernel!(create_accumulator(simd, memory));
        for start_offset in (lane..chunk.count).step_by(CHUNK_LANE_COUNT) {
            let (offsets, evaluation) = evaluate_lanes(simd, memory, chunk.first, start_offset);
            accumulator = kernel!(accumulate_replicate(
                simd,
                memory,
                accumulator,
                evaluation,
                offsets,
                replicate_count
            ));
        }
        store_accumulator(&mut accumulators, lane, accumulator);
    }
    for stride in (0..CHUNK_LANE_COUNT.ilog2()).rev().map(|depth| 1 << depth) {
        for lane in (0..stride).step_by(VECTOR_LANES) {
            let left = load_accumulator(simd, &accumulators, lane);
            let right = load_accumulator(simd, &accumulators, lane + stride);
            store_accumulator(
                &mut accumulators,
                lane,
                kernel!(merge_accumulators(simd, memory, left, right)),
            );
        }
    }
    output.extend(accumulators.iter().map(|lanes| lanes[0]));
}

#[inline(always)]
fn store_accumulator<S: Simd>(accumulators: &mut LaneAccumulators, lane: usize, accumulator: Accumulator<S>) {
    let words = [
        accumulator.hit_count,
        accumulator.scale.to_bits(),
        accumulator.weight_sum.to_bits(),
        accumulator.squared_weight_sum.to_bits(),
        accumulator.best_objective.to_bits(),
        accumulator.best_offset,
        accumulator.flagged_count,
        accumulator.first_flagged_offset,
        accumulator.last_flagged_offset,
    ];
    for (lanes, word) in accumulators.iter_mut().zip(words) {
        word.store_slice(&mut lanes[lane..][..VECTOR_LANES]);
    }
}

#[inline(always)]
fn load_accumulator<S: Simd>(simd: S, accumulators: &LaneAccumulators, lane: usize) -> Accumulator<S> {
    let load_word = |index: usize| u32x16::from_slice(simd, &accumulators[index][lane..][..VECTOR_LANES]);
    Accumulator {
        hit_count: load_word(0),
        scale: f32x16::from_bits(load_word(1)),
        weight_sum: f32x16::from_bits(load_word(2)),
        squared_weight_sum: f32x16::from_bits(load_word(3)),
        best_objective: f32x16::from_bits(load_word(4)),
        best_offset: load_word(5),
        flagged_count: load_word(6),
        first_flagged_offset: load_word(7),
        last_flagged_offset: load_word(8),
        simd,
    }
}
