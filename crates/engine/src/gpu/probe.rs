//! Tests a device's arithmetic on hard roundings, infinities and NaN, against the CPU's.

use baresim_core::random::create_rng;
use baresim_core::{CancellationToken, Result};
use baresim_shaders::kernels::CHUNK_LANES;
use rand::RngExt;

use super::Device;
use super::buffers::ScratchKind;
use super::device::{Bindings, EMULATION_FEATURES};
use crate::kernel::{Arithmetic, Kernel};

const PROBE_WORKGROUP_COUNT: usize = 16;

impl Device {
    /// Returns the fastest arithmetic with which the device computes the CPU's bits.
    pub(super) fn probe_arithmetic(&self) -> Result<Arithmetic> {
        let can_emulate = self.device.features().contains(EMULATION_FEATURES);
        for arithmetic in [Arithmetic::Native].into_iter().chain(can_emulate.then_some(Arithmetic::Emulated))
        {
            let mismatch_count = self.count_probe_mismatches(arithmetic, PROBE_WORKGROUP_COUNT)?;
            log::debug!("{arithmetic:?} arithmetic has {mismatch_count} mismatches on {}", self.adapter.name);
            if mismatch_count == 0 {
                return Ok(arithmetic);
            }
        }
        Err(self.create_error("its multiply-add is not correctly rounded, and cannot be emulated on it"))
    }

    /// Returns the number of results of `probe_arithmetic` in the shaders that differ from the CPU's.
    pub(super) fn count_probe_mismatches(
        &self,
        arithmetic: Arithmetic,
        workgroup_count: usize,
    ) -> Result<usize> {
        let pipeline = self.compile_module(&Kernel::PROBE.link_module(arithmetic), false)?;
        let operands = create_probe_operands(workgroup_count * CHUNK_LANES as usize);
        let tape = &self.upload_words(bytemuck::cast_slice(&operands));
        let [registers, results] = &[(ScratchKind::Registers, 0), (ScratchKind::Results, 3 * operands.len())]
            .map(|(kind, word_count)| self.scratch_buffers.get_or_create(&self.device, kind, word_count));
        let job = &self.upload_job(0, std::iter::repeat_n([0; 4], workgroup_count));
        let mut encoder = self.device.create_command_encoder(&Default::default());
        self.encode_dispatch(
            &mut encoder,
            &pipeline,
            Bindings { job, populations: tape, tape, registers, results },
            workgroup_count,
        );
        let submission = self.submit_commands(encoder, &[(results, 0..3 * operands.len())])?;
        let actual = self.wait_for_results(submission, &CancellationToken::default())?;
        let expected = operands.iter().flat_map(|&[a, b, c, _]| [a.mul_add(b, c), a * b + c, (a + c) - c]);
        let is_mismatch =
            |&(expected, actual): &(f32, f32)| expected != actual && !(expected.is_nan() && actual.is_nan());
        Ok(expected.zip(actual.into_iter().map(f32::from_bits)).filter(is_mismatch).count())
    }
}

/// Returns quads that start with the operands a, b and c of a multiply-add.
fn create_probe_operands(count: usize) -> Vec<[f32; 4]> {
    const SPECIAL_VALUES: [f32; 5] = [0.0, -1.5, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let mut rng = create_rng(0, 0);
    let create_operands = |index: usize| {
        let mut draw_signed = |max_exponent: i32| {
            let sign = if rng.random() { 1.0 } else { -1.0 };
            sign * rng.random_range(1.0..2.0) * 2f32.powi(rng.random_range(-max_exponent..=max_exponent))
        };
        let (a, b, c, near_one) = (draw_signed(20), draw_signed(20), draw_signed(40), draw_signed(0));
        let [a, b, c] = match index % 5 {
            0 => [a, b, c],
            // The result is the rounding error of the product.
            1 => [a, b, -(a * b)],
            // The product is halfway between two f32 values, and an addend below the precision of f64 breaks the tie.
            2 => {
                let [a, b] = [near_one, b].map(|x| f32::from_bits(x.to_bits() & 0xff90_0000 | 1 << 11));
                [a, b, (a * b).copysign(c) * 2f32.powi(-60)]
            }
            // The product is half an ulp of the addend, minus an amount below the precision of f64.
            3 => [1.0 + f32::EPSILON, (1.0 - f32::EPSILON).copysign(b) * (f32::EPSILON / 2.0), near_one],
            _ => [5, 25, 125].map(|period| SPECIAL_VALUES[index / period % 5]),
        };
        [a, b, c, 0.0]
    };
    (0..count).map(create_operands).collect()
}
