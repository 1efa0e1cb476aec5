//! The CPU's implementations of `fma` and of the memory access functions of `wgsl/gpu/memory.wgsl`.

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;
use fearless_simd::{f32x16, mask32x16, u32x16};

use crate::kernels::{Block, Instruction, POPULATION_BLOCKS, Quad};

/// The number of replicates per SIMD vector, on every CPU. Where that takes two hardware registers, as with
/// AVX2, their dependency chains overlap, which is about a third faster than one register at a time.
pub const VECTOR_LANES: usize = 16;

/// One f32 value per lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Register(pub [f32; VECTOR_LANES]);

/// The memory that a kernel accesses for one SIMD vector of replicates.
pub struct Memory<'a> {
    pub population: &'a [i32],
    pub tape: &'a [i32],
    pub registers: &'a mut [Register],
}

/// `a`·`b` + `c` with one rounding. An x86 CPU without AVX2 emulates it out of line, which limits code size.
#[inline(always)]
pub(super) fn fma<S: Simd>(simd: S, a: f32x16<S>, b: f32x16<S>, c: f32x16<S>) -> f32x16<S> {
    #[inline(never)]
    fn emulate_fma<S: Simd>(a: f32x16<S>, b: f32x16<S>, c: f32x16<S>) -> f32x16<S> {
        a.mul_add_precise(b, c)
    }
    let is_emulated = cfg_select! {
        any(target_arch = "x86", target_arch = "x86_64") => simd.level().as_avx2().is_none(),
        _ => simd.level().is_fallback(),
    };
    if is_emulated { emulate_fma(a, b, c) } else { a.mul_add_precise(b, c) }
}

#[inline(always)]
fn to_usize(index: i32) -> usize {
    index as u32 as usize
}

#[inline(always)]
fn broadcast_word<S: Simd>(simd: S, word: i32) -> f32x16<S> {
    f32x16::splat(simd, f32::from_bits(word as u32))
}

#[inline(always)]
fn read_quad<S: Simd>(simd: S, words: &[i32], index: i32) -> Quad<S> {
    let quad: &[i32; 4] = &words.as_chunks().0[to_usize(index)];
    Quad {
        a: broadcast_word(simd, quad[0]),
        b: broadcast_word(simd, quad[1]),
        c: broadcast_word(simd, quad[2]),
        d: broadcast_word(simd, quad[3]),
        simd,
    }
}

#[inline(always)]
pub(super) fn read_population_word<S: Simd>(_: S, memory: &Memory, _: mask32x16<S>, index: i32) -> i32 {
    memory.population[to_usize(index)]
}

#[inline(always)]
pub(super) fn read_population_quad<S: Simd>(
    simd: S,
    memory: &Memory,
    _: mask32x16<S>,
    index: i32,
) -> Quad<S> {
    read_quad(simd, memory.population, index)
}

#[inline(always)]
pub(super) fn read_block<S: Simd>(simd: S, memory: &Memory, _: mask32x16<S>, index: i32) -> Block<S> {
    let Quad { a, b, c, .. } = read_quad(simd, memory.population, POPULATION_BLOCKS + index);
    let descriptor = memory.population.as_chunks::<4>().0[to_usize(POPULATION_BLOCKS + index)][3];
    Block { a, b, c, descriptor, simd }
}

#[inline(always)]
pub(super) fn read_tape_word<S: Simd>(_: S, memory: &Memory, _: mask32x16<S>, offset: i32) -> i32 {
    memory.tape[to_usize(offset)]
}

#[inline(always)]
pub(super) fn read_tape_quad<S: Simd>(simd: S, memory: &Memory, _: mask32x16<S>, index: i32) -> Quad<S> {
    read_quad(simd, memory.tape, index)
}

#[inline(always)]
pub(super) fn gather_tape_values<S: Simd>(
    simd: S,
    memory: &Memory,
    _: mask32x16<S>,
    offsets: u32x16<S>,
) -> f32x16<S> {
    let mut values = [0.0; VECTOR_LANES];
    for (lane, value) in values.iter_mut().enumerate() {
        *value = f32::from_bits(memory.tape[offsets[lane] as usize] as u32);
    }
    f32x16::from_slice(simd, &values)
}

#[inline(always)]
pub(super) fn read_instruction<S: Simd>(
    simd: S,
    memory: &Memory,
    _: mask32x16<S>,
    offset: i32,
) -> Instruction<S> {
    let words =
        memory.tape[to_usize(offset)..].first_chunk().expect("the tape ends with a whole instruction");
    let &[opcode, destination, a, b, c, d, parameter, count] = words;
    Instruction { opcode, destination, a, b, c, d, parameter, count, simd }
}

#[inline(always)]
pub(super) fn read_register<S: Simd>(simd: S, memory: &Memory, _: mask32x16<S>, address: i32) -> f32x16<S> {
    f32x16::from_slice(simd, &memory.registers[to_usize(address)].0)
}

/// Ignores the mask: the shaders write a register only when all lanes are active.
#[inline(always)]
pub(super) fn write_register<S: Simd>(
    _: S,
    memory: &mut Memory,
    _: mask32x16<S>,
    address: i32,
    value: f32x16<S>,
) {
    value.store_slice(&mut memory.registers[to_usize(address)].0);
}
