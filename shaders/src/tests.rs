//! Tests of the translated shader functions: known-answer tests of the random number generator, and error
//! bounds of the elementary functions.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, mask32x16, u32x16};

use super::kernels::{self, Stream};
use super::{Memory, gpu};

/// Returns the initial generator state for `key` and `counter`, and its first four output words.
fn generate_stream_prefix<S: Simd>(simd: S, key: [u32; 4], counter: [u32; 4]) -> ([u32; 4], [u32; 4]) {
    let (memory, full_mask) =
        (&mut Memory { population: &[], tape: &[], registers: &mut [] }, mask32x16::splat(simd, true));
    let [key, counter] = [key, counter].map(|words| {
        let [a, b, c, d] = words.map(|word| u32x16::splat(simd, word));
        Stream { a, b, c, d, simd }
    });
    let mut stream = kernels::open_stream(simd, memory, full_mask, key, counter);
    let state = [stream.a[0], stream.b[0], stream.c[0], stream.d[0]];
    (state, [(); 4].map(|()| kernels::next_word(simd, memory, full_mask, &mut stream)[0]))
}

#[test]
fn rng_matches_threefry_seeded_xoshiro() {
    // The first threefry4x32 test vector at 13 rounds in the known-answer tests of Random123.
    let (state, words) = dispatch!(Level::baseline(), simd => generate_stream_prefix(simd, [0; 4], [0; 4]));
    assert_eq!(state, [0x531c7e4f, 0x39491ee5, 0x2c855a92, 0x3d6abf9a]);
    let mut reference_rng: rand::rngs::Xoshiro128PlusPlus =
        rand::SeedableRng::from_seed(bytemuck::cast(state.map(u32::to_le)));
    assert_eq!(words, [(); 4].map(|()| rand::Rng::next_u32(&mut reference_rng)));
}

type Kernel<S> = fn(S, &mut Memory, mask32x16<S>, f32x16<S>) -> f32x16<S>;

fn assert_math_accuracy<S: Simd>(simd: S) {
    let (memory, full_mask) =
        (&mut Memory { population: &[], tape: &[], registers: &mut [] }, mask32x16::splat(simd, true));
    let mut assert_accuracy = |name: &str,
                               kernel: Kernel<S>,
                               reference: fn(f64) -> f64,
                               max_magnitude: f32,
                               sign: f32,
                               min_error_scale: f64| {
        for step in 0..4000 {
            let x = sign * max_magnitude * (-0.009 * step as f32).exp();
            let (actual, expected) =
                (kernel(simd, memory, full_mask, f32x16::splat(simd, x))[0], reference(x.into()));
            assert!(
                (f64::from(actual) - expected).abs() <= 2.5e-7 * expected.abs().max(min_error_scale),
                "{name}({x}) = {actual}"
            );
        }
    };
    assert_accuracy("square_root", kernels::square_root, f64::sqrt, 1e9, 1.0, 0.0);
    assert_accuracy("rsqrt", kernels::rsqrt, |x| x.sqrt().recip(), 1e9, 1.0, 0.0);
    assert_accuracy("logarithm", kernels::logarithm, f64::ln, 1e9, 1.0, 0.0);
    for sign in [1.0, -1.0] {
        assert_accuracy("reciprocal", kernels::reciprocal, f64::recip, 1e9, sign, 0.0);
        assert_accuracy("log1p", kernels::log1p, f64::ln_1p, 0.999, sign, 0.0);
        assert_accuracy("exponential", kernels::exponential, f64::exp, 69.0, sign, 0.0);
        assert_accuracy("expm1", kernels::expm1, f64::exp_m1, 69.0, sign, 0.0);
        assert_accuracy("arctangent", kernels::arctangent, f64::atan, 1e9, sign, 0.0);
        assert_accuracy("sine", kernels::sine, f64::sin, 8192.0, sign, 1e-3);
        assert_accuracy("cosine", kernels::cosine, f64::cos, 8192.0, sign, 1e-3);
    }
}

#[test]
fn elementary_functions_are_accurate_to_few_ulps() {
    dispatch!(Level::baseline(), simd => assert_math_accuracy(simd));
}

fn assert_normal_function_accuracy<S: Simd>(simd: S) {
    let (memory, full_mask) =
        (&mut Memory { population: &[], tape: &[], registers: &mut [] }, mask32x16::splat(simd, true));
    let range = &mut kernels::create_range_tracker(simd, memory, full_mask);
    let cdf = |x: f64| 0.5 * libm::erfc(-x / std::f64::consts::SQRT_2);
    for x in (-850..500).map(|step| step as f32 / 100.0 + 0.003) {
        let (argument, x) = (f32x16::splat(simd, x), f64::from(x));
        // The functions magnify the rounding of x² by up to x².
        let assert_close = |name: &str, actual: f32x16<S>, expected: f64| {
            assert!(
                (f64::from(actual[0]) / expected - 1.0).abs() < 1e-6 + 1e-7 * x * x,
                "{name}({x}) = {}, expected {expected}",
                actual[0]
            );
        };
        assert_close("erf", kernels::op_erf(simd, memory, full_mask, argument, range), libm::erf(x));
        assert_close("normal_cdf", kernels::op_normal_cdf(simd, memory, full_mask, argument, range), cdf(x));
        assert_close(
            "log_normal_cdf",
            kernels::op_log_normal_cdf(simd, memory, full_mask, argument, range),
            cdf(x).ln(),
        );
        let probability = cdf(x) as f32;
        let quantile =
            kernels::op_normal_quantile(simd, memory, full_mask, f32x16::splat(simd, probability), range);
        let tail = cdf(-f64::from(quantile[0].abs()));
        assert!(
            (tail / f64::from(probability.min(1.0 - probability)) - 1.0).abs() < 1.5e-6 + 6e-7 * x * x,
            "normal_quantile({probability})"
        );
    }
    assert!(!kernels::needs_f64(simd, memory, full_mask, *range).any_true());
}

#[test]
fn normal_functions_keep_relative_accuracy_in_tails() {
    dispatch!(Level::baseline(), simd => assert_normal_function_accuracy(simd));
}

#[test]
fn library_with_all_samplers_is_valid() {
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    let dispatch = gpu::SamplerSet(u64::MAX).generate_dispatch() + &super::Operation::generate_dispatch([]);
    let evaluator =
        "fn evaluate_replicate(replicate: Replicate) -> Evaluation { return interpret_tape(replicate); }";
    let [native, emulated] = [gpu::NATIVE_ARITHMETIC, gpu::EMULATED_ARITHMETIC]
        .map(|arithmetic| ["enable wgpu_f64;\n", gpu::LIBRARY, arithmetic, &dispatch, evaluator].concat());
    for source in [&native, &emulated, gpu::SELECTION_KERNEL] {
        let module = naga::front::wgsl::parse_str(source)
            .unwrap_or_else(|error| panic!("{}", error.emit_to_string(source)));
        Validator::new(ValidationFlags::all(), Capabilities::FLOAT64 | Capabilities::SHADER_INT64)
            .validate(&module)
            .unwrap();
    }
}
