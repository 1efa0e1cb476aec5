// Elementary functions with bit-identical results on every device.
//
// WGSL leaves the accuracy of division, roots and logarithms to the driver, so they are built from
// + − ×, `fma` and integer operations. The polynomials are minimax fits, evaluated by Estrin's
// scheme for its short dependency chains. Arguments are finite, and normal or 0.

const SIGN_BIT = 0x80000000u;
const ONE_BITS = 0x3f800000u;
const LN_2 = 0.6931471805599453;
const LOG2_E = 1.4426950408889634;
const PI = 3.141592653589793;

// Adding 1.5 · 2²³ rounds a value to an integer, which it leaves in the low bits of the mantissa.
const ROUNDING_BIAS = 12582912.0;
const EXPONENT_ROUNDING_BIAS = ROUNDING_BIAS + 127.0;

// a + bx + cx² + dx³.
fn evaluate_cubic(x: f32, a: f32, b: f32, c: f32, d: f32) -> f32 {
    return fma(x * x, fma(d, x, c), fma(b, x, a));
}

// The same by Horner's method, which has one product fewer and a longer dependency chain.
fn evaluate_cubic_horner(x: f32, a: f32, b: f32, c: f32, d: f32) -> f32 {
    return fma(x, fma(x, fma(x, d, c), b), a);
}

// low + x⁴ · high, which joins two cubics into a polynomial of degree 7.
fn join_cubics(x: f32, low: f32, high: f32) -> f32 {
    let square = x * x;
    return fma(square * square, high, low);
}

// 2ⁿ, for an integer n from −126 to 127.
fn exp2_integer(n: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(n + EXPONENT_ROUNDING_BIAS) << 23u);
}

// 1/x, for x ≠ 0: an initial estimate from the bits, within 13%, and three Newton iterations.
fn reciprocal(x: f32) -> f32 {
    let initial = bitcast<f32>(0x7ef311c7u - bitcast<u32>(x));
    let first = initial * fma(-x, initial, 2.0);
    let second = first * fma(-x, first, 2.0);
    return fma(second, fma(-x, second, 1.0), second);
}

// 1/√x to 5e-6: an initial estimate from the bits (Lomont, 2003) and two Newton iterations.
fn approximate_rsqrt(x: f32) -> f32 {
    let negative_half = -0.5 * x;
    let initial = bitcast<f32>(0x5f375a86u - (bitcast<u32>(x) >> 1u));
    let first = initial * fma(negative_half * initial, initial, 1.5);
    return first * fma(negative_half * first, first, 1.5);
}

// 1/√x, for x > 0.
fn rsqrt(x: f32) -> f32 {
    let estimate = approximate_rsqrt(x);
    return fma(0.5 * estimate, fma(-(x * estimate), estimate, 1.0), estimate);
}

// √x, for x ≥ 0.
fn square_root(x: f32) -> f32 {
    let inverse = approximate_rsqrt(x);
    let estimate = x * inverse;
    return fma(0.5 * inverse, fma(-estimate, estimate, x), estimate);
}

// log x, for x > 0. It keeps its relative accuracy near 1.
fn logarithm(x: f32) -> f32 {
    // x = 2^exponent (1 + f), with 1 + f between √½ and √2.
    let sqrt_half_bits = 0x3f3504f3u;
    let shifted = bitcast<u32>(x) + (ONE_BITS - sqrt_half_bits);
    let exponent = f32(shifted >> 23u) - 127.0;
    let f = bitcast<f32>((shifted & 0x7fffffu) + sqrt_half_bits) - 1.0;
    let remainder = join_cubics(
        f,
        evaluate_cubic(f, -0.499999916, 0.333339502, -0.25001755, 0.199620713),
        evaluate_cubic(f, -0.165705141, 0.149179888, -0.14307483, 0.0873475053),
    );
    return fma(f * f, remainder, fma(exponent, LN_2, f));
}

// log₂ x to an absolute error of 3e-7 and one rounding, for 0 < x ≤ 1.
fn log2_of_fraction(x: f32) -> f32 {
    // x = 2^−shift (1 + f), with 1 + f between √½ and √2.
    let shift = (0x3fb504f3u - bitcast<u32>(x)) >> 23u;
    let f = bitcast<f32>(bitcast<u32>(x) + (shift << 23u)) - 1.0;
    let square = f * f;
    let odd_terms = evaluate_cubic_horner(square, 1.44269967, 0.480465025, 0.297262907, 0.170632824);
    let even_terms = fma(square, fma(square, -0.272697538, -0.35896188), -0.721375883);
    return fma(f, odd_terms, fma(square, even_terms, -f32(shift)));
}

// log(1 + x), for x > −1. The second term corrects the rounding error of 1 + x.
fn log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    return fma(x - (sum - 1.0), reciprocal(sum), logarithm(sum));
}

// e^r − 1, for |r| ≤ ½ log 2.
fn expm1_reduced(r: f32) -> f32 {
    let cubic = evaluate_cubic(r, 0.166665429, 0.0416662816, 0.00836660173, 0.00139464786);
    return fma(r * r, fma(r, cubic, 0.5), r);
}

// e^x = power_of_two (1 + remainder).
struct ExponentialParts {
    power_of_two: f32,
    remainder: f32,
}

// Exponentials saturate at e^±69, about 2^±100, so they are neither subnormal nor infinite.
const MAX_EXP_ARGUMENT = 69.0;

fn split_exponential(argument: f32) -> ExponentialParts {
    let x = clamp(argument, -MAX_EXP_ARGUMENT, MAX_EXP_ARGUMENT);
    let biased = fma(x, LOG2_E, EXPONENT_ROUNDING_BIAS);
    let n = biased - EXPONENT_ROUNDING_BIAS;
    // Argument reduction with log 2 in two parts (Cody and Waite, 1980).
    let r = fma(n, 1.90465430e-9, fma(n, -LN_2, x));
    return ExponentialParts(bitcast<f32>(bitcast<u32>(biased) << 23u), expm1_reduced(r));
}

fn exponential(x: f32) -> f32 {
    let parts = split_exponential(x);
    return fma(parts.power_of_two, parts.remainder, parts.power_of_two);
}

fn expm1(x: f32) -> f32 {
    let parts = split_exponential(x);
    return fma(parts.power_of_two, parts.remainder, parts.power_of_two - 1.0);
}

// The largest argument of `sine` and `cosine` for which the argument reduction is accurate.
const MAX_ANGLE = 8192.0;

// sin(x − nπ), negated if the lowest bit of `biased_quotient` is set.
fn sine_reduced(x: f32, n: f32, biased_quotient: f32) -> f32 {
    let r = fma(n, 8.74227766e-8, fma(n, -PI, x));
    let square = r * r;
    let cubic = evaluate_cubic(square, -0.166666602, 0.00833307954, -1.98104122e-4, 2.60725211e-6);
    return bitcast<f32>(bitcast<u32>(fma(r * square, cubic, r)) ^ (bitcast<u32>(biased_quotient) << 31u));
}

fn sine(x: f32) -> f32 {
    let biased_quotient = fma(x, 1.0 / PI, ROUNDING_BIAS);
    return sine_reduced(x, biased_quotient - ROUNDING_BIAS, biased_quotient);
}

fn cosine(x: f32) -> f32 {
    let biased_quotient = fma(x, 1.0 / PI, 0.5) + ROUNDING_BIAS;
    return sine_reduced(x, (biased_quotient - ROUNDING_BIAS) - 0.5, biased_quotient);
}

// The magnitude of `magnitude`, which is not negative, with the sign of `x`.
fn copy_sign(magnitude: f32, x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(magnitude) | (bitcast<u32>(x) & SIGN_BIT));
}

fn arctangent(x: f32) -> f32 {
    let is_inverted = abs(x) > 1.0;
    let r = select(abs(x), reciprocal(max(abs(x), 1.0)), is_inverted);
    let square = r * r;
    let remainder = join_cubics(
        square,
        evaluate_cubic(square, -0.333331674, 0.199941367, -0.142142057, 0.106789291),
        evaluate_cubic(square, -0.07580553, 0.0435532406, -0.016580997, 0.00297454325),
    );
    let angle = fma(r, square * remainder, r);
    return copy_sign(select(angle, 0.5 * PI - angle, is_inverted), x);
}
