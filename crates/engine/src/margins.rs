//! Keeps f32 from deciding a hit that is within its rounding error of a boundary.
//!
//! A pilot sample is evaluated both by the tape and in f64, which measures the error of the operands of each
//! comparison and floor. The tape then requests f64 for any replicate within a multiple of that error.

use baresim_model::expr::{Evaluator, NodeId};
use baresim_shaders::VECTOR_LANES;

use super::ExecutionContext;
use super::cpu::CpuExecutor;
use super::population_buffer::PopulationBuffer;
use super::program::Projection;
use super::tape::{Discontinuity, Slice, Storage, Tape};

/// The pilot has one SIMD vector of replicates from each population, within these limits.
const MIN_PILOT_VECTOR_COUNT: usize = 4;
const MAX_PILOT_VECTOR_COUNT: usize = 16;

/// The pilot stores an observation for each replicate and entry, and has fewer vectors rather than exceed this.
const MAX_OBSERVATION_COUNT: usize = 1 << 21;

/// The margin, as a multiple of the largest error in the pilot, which is about two standard deviations.
const MARGIN_FACTOR: f64 = 4.0;

/// The largest absolute error of a log weight that the tape may compute.
const MAX_LOG_WEIGHT_ERROR: f64 = 1e-4;

/// Operands are unequal in f64 if they differ by more than this fraction of their magnitude.
const MAX_TRUE_TIE_DISTANCE: f64 = 1e-10;

/// One entry of a discontinuity at one pilot replicate.
#[derive(Clone, Copy)]
struct Observation {
    /// The distance from the boundary, and the magnitude of the operands, in f64.
    distance: f64,
    magnitude: f64,
    error: f64,
    is_tie_in_f32: bool,
}

impl ExecutionContext<'_> {
    /// Sets the margins of `tape` for `populations`. Returns `None` if the host must evaluate every replicate.
    pub(super) fn calibrate_margins(
        &self,
        mut tape: Tape,
        projection: &Projection,
        populations: &[PopulationBuffer],
    ) -> Option<Tape> {
        let operands = tape
            .discontinuities
            .iter()
            .flat_map(|discontinuity| [Some(discontinuity.left), discontinuity.right]);
        let (nodes, slices): (Vec<NodeId>, Vec<Slice>) =
            operands.chain([tape.point_log_weight]).flatten().unzip();
        let bytecode = tape.encode_with_outputs(slices.into_iter())?;
        let entry_count: usize =
            tape.discontinuities.iter().map(|discontinuity| discontinuity.margins.len).sum();
        let vector_count = (populations.len().clamp(MIN_PILOT_VECTOR_COUNT, MAX_PILOT_VECTOR_COUNT))
            .min((MAX_OBSERVATION_COUNT / VECTOR_LANES / entry_count.max(1)).max(1));

        let mut evaluator: Evaluator = Evaluator::new(&tape.graph, &nodes);
        let (mut cpu, mut draws, mut words) =
            (CpuExecutor::new(self.engine.simd_level), Vec::new(), Vec::new());
        // The layout is [replicate][entry].
        let mut observations = Vec::new();
        for vector_index in (0..vector_count).take_while(|_| !self.is_stopped()) {
            let buffer = &populations[vector_index * populations.len() / vector_count];
            let first_replicate = (vector_index * VECTOR_LANES) as u64;
            cpu.draw_replicates(
                buffer,
                first_replicate,
                &std::array::from_fn::<_, VECTOR_LANES, _>(|lane| lane as u32),
                &mut draws,
            );
            let registers = cpu.evaluate_vector(buffer, &bytecode, first_replicate, &mut words);
            for (lane, draws) in draws.chunks_exact(buffer.block_count()).enumerate() {
                if super::worker::is_flagged(&words, lane) {
                    continue;
                }
                evaluator.evaluate_points(&buffer.decode_point(draws, projection));
                // The entry of an operand in f64 and in f32.
                let read_entry = |(node, slice): (NodeId, Slice), index: usize| {
                    let address = bytecode.get_address(slice) + index.min(slice.len - 1);
                    let value = match slice.storage {
                        Storage::Register(_) => registers[address].0[lane],
                        Storage::Tape => bytemuck::cast(bytecode.words[address]),
                    };
                    let values = evaluator.values(node);
                    (values[index.min(values.len() - 1)], f64::from(value))
                };
                if let Some((expected, actual)) = tape.point_log_weight.map(|operand| read_entry(operand, 0))
                    && (actual - expected).abs() > MAX_LOG_WEIGHT_ERROR
                {
                    log::debug!(
                        "the host evaluates every replicate in f64: the log weight {expected} is {actual} in f32"
                    );
                    return None;
                }
                for Discontinuity { left, right, tolerance, margins } in &tape.discontinuities {
                    let tolerance = tolerance
                        .map_or(0.0, |slice| bytemuck::cast::<_, f32>(bytecode.words[slice.offset]).into());
                    observations.extend((0..margins.len).map(|index| {
                        Observation::new(
                            read_entry(*left, index),
                            right.map(|right| read_entry(right, index)),
                            tolerance,
                        )
                    }));
                }
            }
        }

        let entries = (tape.discontinuities.iter()).flat_map(|discontinuity| {
            (0..discontinuity.margins.len).map(move |index| (discontinuity, index))
        });
        for (position, (discontinuity, index)) in entries.enumerate() {
            let column = observations.iter().skip(position).step_by(entry_count);
            let mut column =
                Vec::from_iter(column.copied().filter(|observation| observation.error.is_finite()));
            tape.bytecode.words[discontinuity.margins.offset + index] =
                bytemuck::cast(compute_margin(&mut column));
            if let Some(tolerance) = discontinuity.tolerance.filter(|_| has_false_tie(&column)) {
                tape.bytecode.words[tolerance.offset] = 0;
            }
        }
        Some(tape)
    }
}

impl Observation {
    /// Each operand is given in f64 and in f32. Without `right`, the boundaries are the integers.
    fn new(left: (f64, f64), right: Option<(f64, f64)>, tolerance: f64) -> Self {
        let right = right.unwrap_or((left.0.round(), left.0.round()));
        let (expected, actual) = (left.0 - right.0, left.1 - right.1);
        Self {
            distance: expected.abs(),
            magnitude: left.0.abs() + right.0.abs(),
            error: (actual - expected).abs(),
            is_tie_in_f32: actual.abs() <= tolerance * right.1.abs(),
        }
    }
}

/// Errors far from the boundary can be much larger than near it, so of the farther half of `observations` only
/// those count whose error is comparable to their distance.
fn compute_margin(observations: &mut [Observation]) -> f32 {
    observations.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    let relevant = observations.iter().enumerate().filter(|(rank, observation)| {
        2 * rank <= observations.len() || MARGIN_FACTOR * observation.error >= observation.distance
    });
    let margin = MARGIN_FACTOR * relevant.map(|(_, observation)| observation.error).fold(0.0, f64::max);
    if margin > 0.0 { margin.clamp(1e-30, 1e30) as f32 } else { 0.0 }
}

/// Whether f32 finds operands equal that are not, as where a function saturates.
fn has_false_tie(observations: &[Observation]) -> bool {
    let max_magnitude = observations.iter().map(|observation| observation.magnitude).fold(0.0, f64::max);
    observations.iter().any(|observation| {
        observation.is_tie_in_f32 && observation.distance > MAX_TRUE_TIE_DISTANCE * max_magnitude
    })
}
