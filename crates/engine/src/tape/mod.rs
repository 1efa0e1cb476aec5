//! Compiles graph nodes to a tape, which either backend evaluates in f32.
//!
//! `expand` rewrites the graph with the shaders' primitives, `lower` translates each to instructions,
//! `schedule` fuses those into loops, and `bytecode` encodes the loops for the interpreter. Expressions that
//! are affine in the draws stay symbolic (`affine`): the host computes the center of each in f64, and the tape
//! computes only the deviation from it.

mod affine;
mod builder;
mod bytecode;
mod expand;
mod instruction;
mod linear_map;
mod lower;
mod quantile_transform;
mod schedule;

use std::ops::RangeInclusive;

use baresim_model::expr::{Graph, NodeId};
use baresim_model::model::{AffineArena, AffineExpr};
use builder::TapeBuilder;
pub(super) use builder::get_dense_offset;
pub(super) use bytecode::Bytecode;
pub(super) use instruction::{Instruction, Opcode, Slice, Storage};
pub(super) use schedule::{Loop, Schedule};

use super::program::Program;

/// The nonzero magnitudes for which no sum or product of two values leaves the normal range of f32.
pub(super) const SAFE_RANGE: RangeInclusive<f64> = {
    let max_magnitude = (1u64 << baresim_shaders::kernels::SAFE_EXPONENT) as f64;
    1.0 / max_magnitude..=max_magnitude
};

/// A compiled program.
pub(super) struct Tape {
    pub(super) schedule: Schedule,
    pub(super) bytecode: Bytecode,
    pub(super) parameters: ParameterLayout,
    /// The expanded graph, which `discontinuities` and `point_log_weight` refer to.
    pub(super) graph: Graph,
    pub(super) discontinuities: Vec<Discontinuity>,
    /// The program's `point_log_weight`, as a node and as a value of the tape.
    pub(super) point_log_weight: Option<(NodeId, Slice)>,
    builder: TapeBuilder,
}

/// The parameters that a tape reads from each population. They follow the blocks, in this order: a quad for
/// each draw's deviation unless `is_fused`, a quad for the center of each log weight and each affine output,
/// and the dense matrix of the fused expressions.
#[derive(Default)]
pub(super) struct ParameterLayout {
    /// Whether `affine_outputs` are rows of the population's matrix, and so fused into the sampling loop.
    /// Otherwise the tape computes them from the deviations. The log weights are always the first rows.
    pub(super) is_fused: bool,
    pub(super) log_weight_count: usize,
    pub(super) arena: AffineArena,
    /// Expressions in the draws, each with the factor that the tape's value of it still lacks. If the point is
    /// normalized, an expression's constant is the coefficient of the sum of the draws.
    pub(super) affine_outputs: Vec<(AffineExpr, f64)>,
}

impl ParameterLayout {
    pub(super) fn fused_count(&self) -> usize {
        self.log_weight_count + if self.is_fused { self.affine_outputs.len() } else { 0 }
    }
}

/// A comparison or a floor, whose result a rounding error can change by a whole unit.
pub(super) struct Discontinuity {
    /// The operands, as nodes and as values of the tape, which have the same difference. A floor has no second.
    pub(super) left: (NodeId, Slice),
    pub(super) right: Option<(NodeId, Slice)>,
    /// The constants of a comparison's tie tolerance, and of each entry's margin, which starts as 0.
    pub(super) tolerance: Option<Slice>,
    pub(super) margins: Slice,
}

impl Tape {
    /// Compiles `program`. Returns `None` if only the host can evaluate it: it contains a closure, a sort, or
    /// a constant outside `SAFE_RANGE`.
    pub(super) fn compile(program: &Program) -> Option<Self> {
        let tape = Self::compile_graph(program);
        if tape.is_none() {
            log::debug!(
                "the host evaluates every replicate in f64: the kernels lack an operation or the range"
            );
        }
        tape
    }

    fn compile_graph(program: &Program) -> Option<Self> {
        if program.sums_log_weight.is_some() {
            return None;
        }
        let (graph, roots) = expand::expand_graph(program.graph, &program.roots())?;
        let lower = |is_fused| lower::lower_graph(program, &graph, &roots, is_fused);
        (!program.projection.has_bounds()).then(|| lower(true)).flatten().or_else(|| lower(false))
    }

    /// Encodes the same instructions so that `values` are still in their registers at the end.
    pub(super) fn encode_with_outputs(&self, values: impl Iterator<Item = Slice>) -> Option<Bytecode> {
        let outputs = self.schedule.outputs.iter().copied().chain(values).collect();
        let constant_count = self.bytecode.words[baresim_shaders::kernels::TAPE_START as usize] as usize;
        Bytecode::encode(
            &Schedule::new(&self.builder, outputs),
            self.bytecode.words[..constant_count].to_vec(),
        )
    }

    /// The approximate number of loop iterations of the interpreter for one replicate, without the samplers'.
    pub(super) fn step_count(&self) -> usize {
        let count_steps = |instruction: &Instruction| {
            let pass_count = instruction.accumulator_count().div_ceil(4).max(1);
            pass_count * (instruction.len + instruction.len / 16 + 2) + instruction.inner_iteration_count()
        };
        self.schedule.instructions().map(count_steps).sum()
    }
}
