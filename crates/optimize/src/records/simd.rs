//! Loops and elementary functions that the compiler vectorizes for the processor's instruction set. They use
//! no fused multiply-add, so every instruction set gives the same bits.

use std::f64::consts::LOG2_E;
use std::sync::LazyLock;

use fearless_simd::{Level, dispatch};

static LEVEL: LazyLock<Level> = LazyLock::new(Level::new);

/// log 2, split so that the product of the first part and an exponent is exact.
const LN_2_HIGH: f64 = f64::from_bits(0x3fe6_2e42_fee0_0000);
const LN_2_LOW: f64 = f64::from_bits(0x3dea_39ef_3579_3c76);

const TWO_TO_52: f64 = (1u64 << 52) as f64;

/// Runs `operation`, which must be `#[inline(always)]`, with the best instruction set enabled.
#[inline(always)]
pub(super) fn vectorize<R>(operation: impl FnOnce() -> R) -> R {
    dispatch!(*LEVEL, _simd => operation())
}

/// Replaces each entry of `target` by `update`(entry, x), with the matching x of `source`. `update` must capture by
/// value: a reference might alias `target`, which prevents vectorization.
pub(super) fn update_entries(
    target: &mut [f64],
    source: &[f64],
    update: impl Fn(f64, f64) -> f64 + Copy + 'static,
) {
    vectorize(
        #[inline(always)]
        move || {
            let update = update;
            for (entry, &x) in target.iter_mut().zip(source) {
                *entry = update(*entry, x);
            }
        },
    )
}

/// Σ `combine`(a, b), with 16 accumulators.
pub(crate) fn sum_products(a: &[f64], b: &[f64], combine: impl Fn(f64, f64) -> f64) -> f64 {
    vectorize(
        #[inline(always)]
        || {
            let ((a_blocks, a_rest), (b_blocks, b_rest)) =
                (a.as_chunks::<16>(), b[..a.len()].as_chunks::<16>());
            let mut sums = [0.0; 16];
            for (a, b) in a_blocks.iter().zip(b_blocks) {
                for lane in 0..16 {
                    sums[lane] += combine(a[lane], b[lane]);
                }
            }
            let sum: f64 = std::hint::black_box(sums).iter().sum();
            sum + a_rest.iter().zip(b_rest).map(|(&a, &b)| combine(a, b)).sum::<f64>()
        },
    )
}

/// Σ `coefficients`[i]·xⁱ, by Horner's rule.
#[inline(always)]
fn evaluate_polynomial<const N: usize>(coefficients: [f64; N], x: f64) -> f64 {
    let mut value = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        value = value * x + coefficients[index];
    }
    value
}

/// eˣ to 2 ulps, by range reduction and a Taylor polynomial. Subnormal results are 0.
#[inline(always)]
pub(super) fn compute_exp(x: f64) -> f64 {
    const EVEN: [f64; 6] =
        [1.0 / 2.0, 1.0 / 24.0, 1.0 / 720.0, 1.0 / 40320.0, 1.0 / 3628800.0, 1.0 / 479001600.0];
    const ODD: [f64; 6] =
        [1.0 / 6.0, 1.0 / 120.0, 1.0 / 5040.0, 1.0 / 362880.0, 1.0 / 39916800.0, 1.0 / 6227020800.0];
    // Adding this constant rounds to an integer, and leaves the biased exponent in the low bits.
    const SHIFT: f64 = 1.5 * TWO_TO_52 + 1023.0;
    let shifted = x * LOG2_E + SHIFT;
    let exponent = shifted - SHIFT;
    let r = (x - exponent * LN_2_HIGH) - exponent * LN_2_LOW;
    let square = r * r;
    let tail = square * (evaluate_polynomial(EVEN, square) + r * evaluate_polynomial(ODD, square));
    let value = (1.0 + (r + tail)) * f64::from_bits(shifted.to_bits() << 52);
    let value = if x > 709.0 { f64::INFINITY } else { value };
    if x < -708.0 { 0.0 } else { value }
}

/// log x to 2 ulps for a normal x > 0, by the series of artanh. For 0 and subnormals it is about −709.
#[inline(always)]
pub(super) fn compute_log(x: f64) -> f64 {
    const EVEN: [f64; 5] = [2.0 / 3.0, 2.0 / 7.0, 2.0 / 11.0, 2.0 / 15.0, 2.0 / 19.0];
    const ODD: [f64; 5] = [2.0 / 5.0, 2.0 / 9.0, 2.0 / 13.0, 2.0 / 17.0, 2.0 / 21.0];
    const SQRT_HALF_BITS: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let bits = x.to_bits().wrapping_add(1f64.to_bits() - SQRT_HALF_BITS);
    let exponent = f64::from_bits(TWO_TO_52.to_bits() | bits >> 52) - (TWO_TO_52 + 1023.0);
    let offset = f64::from_bits((bits & ((1 << 52) - 1)) + SQRT_HALF_BITS) - 1.0;
    let s = offset / (2.0 + offset);
    let square = s * s;
    let series =
        evaluate_polynomial(EVEN, square * square) + square * evaluate_polynomial(ODD, square * square);
    // 2s = offset − s·offset, which keeps the leading term exact.
    exponent * LN_2_HIGH + (offset - (s * (offset - square * series) - exponent * LN_2_LOW))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_and_log_match_the_standard_library() {
        for index in -20_000..20_000 {
            for x in [f64::from(index) * 0.035, f64::from(index) * 1e-7] {
                let expected = x.exp();
                assert!((compute_exp(x) - expected).abs() <= 2.0 * f64::EPSILON * expected, "exp({x})");
                let error = (compute_log(expected) - expected.ln()).abs();
                assert!(error <= 2.0 * f64::EPSILON * expected.ln().abs(), "log({expected})");
            }
        }
        assert_eq!([-1e300, f64::NEG_INFINITY, 1e300].map(compute_exp), [0.0, 0.0, f64::INFINITY]);
        assert!(compute_exp(f64::NAN).is_nan());
    }
}
