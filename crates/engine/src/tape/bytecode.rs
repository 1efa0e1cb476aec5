//! Allocates a schedule's registers, and encodes it for the interpreter of `shaders/wgsl/interpreter.wgsl`.

use std::collections::HashMap;

use baresim_model::expr::Reduction;
use baresim_shaders::kernels as wgsl;

use super::builder::MAX_WORD_COUNT;
use super::instruction::{Instruction, Opcode, Slice, Storage};
use super::schedule::Schedule;

/// A program that needs more is evaluated on the host. A register takes 64 bytes per thread.
const MAX_REGISTER_COUNT: usize = 1 << 22;

const TILE_LEN: usize = wgsl::TILE_LENGTH as usize;

/// An encoded tape.
pub(crate) struct Bytecode {
    pub(crate) words: Vec<i32>,
    /// The number of registers that one replicate needs.
    pub(crate) register_count: usize,
    /// The first physical register of each virtual register.
    base_addresses: Vec<usize>,
}

impl Bytecode {
    /// Appends the loops of `schedule` to `constant_words`. Returns `None` if the result is too large.
    pub(super) fn encode(schedule: &Schedule, constant_words: Vec<i32>) -> Option<Self> {
        let (base_addresses, register_count) = allocate_registers(schedule);
        let mut bytecode = Self { words: constant_words, register_count, base_addresses };
        bytecode.words[wgsl::TAPE_START as usize] = bytecode.words.len() as i32;
        for fused_loop in &schedule.loops {
            let word_count = wgsl::LOOP_HEADER_WORDS as usize
                + fused_loop.instructions.len() * wgsl::INSTRUCTION_WORDS as usize;
            bytecode
                .words
                .extend([fused_loop.len, bytecode.words.len() + word_count].map(|word| word as i32));
            for instruction in &fused_loop.instructions {
                bytecode.words.extend(bytecode.encode_instruction(schedule, instruction));
            }
        }
        bytecode.words[wgsl::TAPE_END as usize] = bytecode.words.len() as i32;
        for (index, &output) in schedule.outputs.iter().take(3).enumerate() {
            bytecode.words[wgsl::TAPE_OUTPUTS as usize + index] =
                bytecode.encode_operand(schedule, output, false);
        }
        bytecode.words.resize(bytecode.words.len().next_multiple_of(4), 0);
        (register_count <= MAX_REGISTER_COUNT && bytecode.words.len() <= MAX_WORD_COUNT).then_some(bytecode)
    }

    /// The physical register or the word offset of the first entry of `slice`.
    pub(crate) fn get_address(&self, slice: Slice) -> usize {
        slice.offset + slice.register().map_or(0, |register| self.base_addresses[register])
    }

    fn encode_operand(&self, schedule: &Schedule, slice: Slice, is_elementwise: bool) -> i32 {
        let is_vector = is_elementwise && slice.len > 1;
        let is_temporary = slice.register().is_some_and(|register| schedule.registers[register].is_temporary);
        (self.get_address(slice) as i32).wrapping_mul(wgsl::OPERAND_ADDRESS_FACTOR)
            | (wgsl::OPERAND_IS_VECTOR * i32::from(is_vector))
            | (wgsl::OPERAND_IS_STORED * i32::from(is_vector && !is_temporary))
            | (wgsl::OPERAND_IS_CONSTANT * i32::from(slice.storage == Storage::Tape))
    }

    fn encode_instruction(
        &self,
        schedule: &Schedule,
        instruction: &Instruction,
    ) -> [i32; wgsl::INSTRUCTION_WORDS as usize] {
        let encode_reduction = |reduction| match reduction {
            Reduction::Sum => wgsl::REDUCTION_SUM,
            Reduction::Product => wgsl::REDUCTION_PRODUCT,
            Reduction::Maximum => wgsl::REDUCTION_MAXIMUM,
            Reduction::Minimum => wgsl::REDUCTION_MINIMUM,
        } as usize;
        let (opcode, parameter, count) = match instruction.opcode {
            Opcode::Sample => (wgsl::OPCODE_SAMPLE, 0, 0),
            Opcode::Elementwise(operation) => (wgsl::OPCODE_ELEMENTWISE, operation as usize, 0),
            Opcode::Deviate { first_quad } => (wgsl::OPCODE_DEVIATE, first_quad, 0),
            Opcode::AddCenter { first_quad } => (wgsl::OPCODE_ADD_CENTER, first_quad, 0),
            Opcode::Reduce(reduction) => (wgsl::OPCODE_REDUCE, encode_reduction(reduction), 0),
            Opcode::ReduceSegments { reduction, segment_len } => {
                (wgsl::OPCODE_REDUCE_SEGMENTS, encode_reduction(reduction), segment_len)
            }
            Opcode::Scan => (wgsl::OPCODE_SCAN, 0, 0),
            Opcode::SparseProduct { table_offset, .. } => (wgsl::OPCODE_SPARSE_PRODUCT, table_offset, 0),
            Opcode::DenseProduct { first_quad, is_in_population } => {
                let opcode = if is_in_population {
                    wgsl::OPCODE_POPULATION_PRODUCT
                } else {
                    wgsl::OPCODE_DENSE_PRODUCT
                };
                (opcode, first_quad, instruction.destination.len)
            }
        };
        let destination =
            self.encode_operand(schedule, instruction.destination, instruction.accumulator_count() == 0);
        let [a, b, c, d] = std::array::from_fn(|index| {
            let operand = instruction.operands.get(index);
            operand
                .map_or(0, |&operand| self.encode_operand(schedule, operand, instruction.reads_elementwise()))
        });
        [opcode, destination, a, b, c, d, parameter as i32, count as i32]
    }
}

/// Linear-scan register allocation (Poletto and Sarkar, 1999): returns the first physical register of each
/// virtual register, and the total count. Reuse keeps a replicate's working set in cache.
fn allocate_registers(schedule: &Schedule) -> (Vec<usize>, usize) {
    // Live intervals, in instruction positions. A loop of several tiles repeats, so a stored register that it
    // references is live throughout it.
    let mut intervals = vec![(usize::MAX, 0); schedule.registers.len()];
    let mut sizes = Vec::from_iter(
        schedule
            .registers
            .iter()
            .map(|register| if register.is_temporary { register.len.min(TILE_LEN) } else { register.len }),
    );
    let mut loop_start = 0;
    for fused_loop in &schedule.loops {
        let loop_end = loop_start + fused_loop.instructions.len();
        for (position, instruction) in (loop_start..).zip(&fused_loop.instructions) {
            for register in instruction
                .operands
                .iter()
                .chain([&instruction.destination])
                .filter_map(|slice| slice.register())
            {
                let spans_loop = fused_loop.len > TILE_LEN && !schedule.registers[register].is_temporary;
                let (start, end) = if spans_loop { (loop_start, loop_end) } else { (position, position + 1) };
                intervals[register] = (intervals[register].0.min(start), intervals[register].1.max(end));
            }
            if let (Opcode::DenseProduct { .. }, Some(register)) =
                (instruction.opcode, instruction.destination.register())
            {
                sizes[register] = sizes[register].next_multiple_of(4);
            }
        }
        loop_start = loop_end;
    }
    schedule
        .outputs
        .iter()
        .filter_map(|output| output.register())
        .for_each(|register| intervals[register].1 = usize::MAX);

    // At equal positions, the end of an interval sorts before the start of another.
    let mut events: Vec<(usize, bool, usize)> = (intervals.iter().enumerate())
        .filter(|(_, (start, end))| start < end)
        .flat_map(|(register, &(start, end))| [(start, true, register), (end, false, register)])
        .collect();
    events.sort_unstable();
    let (mut base_addresses, mut register_count) = (vec![0; sizes.len()], 0);
    let mut free_lists: HashMap<usize, Vec<usize>> = HashMap::new();
    for (_, is_start, register) in events {
        let free_list = free_lists.entry(sizes[register]).or_default();
        if is_start {
            base_addresses[register] = free_list.pop().unwrap_or_else(|| {
                register_count += sizes[register];
                register_count - sizes[register]
            });
        } else {
            free_list.push(base_addresses[register]);
        }
    }
    (base_addresses, register_count)
}
