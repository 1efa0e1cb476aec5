//! Loop fusion: groups a tape's instructions into as few loops as their dependencies allow.
//!
//! It is greedy list scheduling: each instruction joins the earliest loop of its length that follows its
//! operands. A vector that is produced and consumed entry by entry within one loop is never stored in full.

use std::collections::HashMap;

use super::builder::{MAX_DENSE_ROW_COUNT, TapeBuilder};
use super::instruction::{Instruction, Slice};

/// The number of sums that one loop may accumulate, which a GPU thread keeps in registers.
const MAX_ACCUMULATOR_COUNT: usize = MAX_DENSE_ROW_COUNT + 16;

/// Instructions of one length, which run in order on each entry.
pub(crate) struct Loop {
    pub(crate) len: usize,
    pub(crate) instructions: Vec<Instruction>,
    accumulator_count: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct VirtualRegister {
    pub(crate) len: usize,
    /// Whether each entry is used only in the iteration that produces it.
    pub(crate) is_temporary: bool,
    /// The last loop that writes the register, if any does.
    writer_loop: Option<usize>,
}

pub(crate) struct Schedule {
    pub(crate) loops: Vec<Loop>,
    pub(crate) registers: Vec<VirtualRegister>,
    /// The values that are live after the last loop.
    pub(crate) outputs: Vec<Slice>,
}

impl Schedule {
    pub(super) fn new(builder: &TapeBuilder, outputs: Vec<Slice>) -> Self {
        let create_register = |&len: &usize| VirtualRegister { len, is_temporary: false, writer_loop: None };
        let registers = builder.register_lens.iter().map(create_register).collect();
        let mut schedule = Self { loops: Vec::new(), registers, outputs };
        // Whether iteration i of one instruction writes entry i of the register, for all its entries.
        let mut is_streamed = vec![false; builder.register_lens.len()];
        let mut loops_by_len: HashMap<usize, Vec<usize>> = HashMap::new();
        for instruction in &builder.instructions {
            let is_aligned = |operand: Slice, register: usize| {
                is_streamed[register]
                    && instruction.reads_elementwise()
                    && [operand.len, builder.register_lens[register]] == [instruction.len; 2]
            };
            let inputs =
                || instruction.operands.iter().filter_map(|&operand| Some((operand, operand.register()?)));
            let get_earliest_loop = |(operand, register): (Slice, usize)| {
                let writer_loop = schedule.registers[register].writer_loop?;
                let can_share_loop = is_aligned(operand, register) || schedule.loops[writer_loop].len == 1;
                Some(writer_loop + usize::from(!can_share_loop))
            };
            let earliest_loop = inputs().filter_map(get_earliest_loop).max().unwrap_or(0);
            let loop_index = schedule.append_instruction(
                instruction,
                earliest_loop,
                loops_by_len.entry(instruction.len).or_default(),
            );
            for (operand, register) in inputs() {
                let is_local = schedule.registers[register].writer_loop == Some(loop_index);
                schedule.registers[register].is_temporary &= is_local && is_aligned(operand, register);
            }
            if let Some(index) = instruction.destination.register() {
                let register = &mut schedule.registers[index];
                is_streamed[index] = instruction.accumulator_count() == 0 && instruction.len == register.len;
                register.is_temporary = is_streamed[index];
                register.writer_loop = register.writer_loop.max(Some(loop_index));
            }
        }
        for register in schedule.outputs.iter().filter_map(|output| output.register()) {
            schedule.registers[register].is_temporary = false;
        }
        schedule
    }

    /// Appends `instruction` to the first of `candidate_loops` from `earliest_loop` on that has capacity for it,
    /// or to a new loop. Returns the loop's index.
    fn append_instruction(
        &mut self,
        instruction: &Instruction,
        earliest_loop: usize,
        candidate_loops: &mut Vec<usize>,
    ) -> usize {
        let accumulator_count = if instruction.len > 1 { instruction.accumulator_count() } else { 0 };
        let mut candidates = candidate_loops
            [candidate_loops.partition_point(|&index| index < earliest_loop)..]
            .iter()
            .copied();
        let existing_loop = candidates
            .find(|&index| self.loops[index].accumulator_count + accumulator_count <= MAX_ACCUMULATOR_COUNT);
        let loop_index = existing_loop.unwrap_or_else(|| {
            candidate_loops.push(self.loops.len());
            self.loops.push(Loop { len: instruction.len, instructions: Vec::new(), accumulator_count: 0 });
            self.loops.len() - 1
        });
        self.loops[loop_index].accumulator_count += accumulator_count;
        self.loops[loop_index].instructions.push(instruction.clone());
        loop_index
    }

    pub(crate) fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.loops.iter().flat_map(|fused_loop| &fused_loop.instructions)
    }
}
