// The tilted stable distributions: the power family below order 0 and above order 2.
//
// Tilting Zolotarev's representation gives the variate as y ρ(u), where y > 0 and 0 < u < π have a
// density proportional to y^(γ−1) exp(−λ φ(y) − λ y |ρ(u) − 1|/|γ − 1|). A trial samples y from an
// envelope that the host has fitted, a constant with two exponential tails, and then u. The engine's
// `law/tilted_stable.rs` computes the constants.

const STABLE_ORDER = 0;
// The envelope, in the offset from the mode: of log y below order 0, and of y over its mode above order 2.
const STABLE_ENVELOPE_START = 1;
const STABLE_ENVELOPE_AREA = 2;
const STABLE_FLAT_START = 3;
const STABLE_FLAT_END = 4;
const STABLE_LEFT_TAIL_SCALE = 5;
const STABLE_RIGHT_TAIL_SCALE = 6;
// The terms of λφ(y) in y^γ and in y at the mode, and the logarithm of the magnitude of the second.
const STABLE_POWER_TERM = 7;
const STABLE_LINEAR_TERM = 8;
const STABLE_LOG_LINEAR_TERM = 9;
// 0 if u is uniform. Otherwise u is this times a half-normal variate, over √(λy/|γ − 1|).
const STABLE_ANGLE_SCALE = 10;
// α, 1 − α and 1/α, and the largest u at which the series of log ρ is accurate.
const STABLE_INDEX = 11;
const STABLE_MAX_SERIES_ANGLE = 14;
const STABLE_LOG_MODE = 15;
const STABLE_IS_LOGARITHMIC = 16;
const STABLE_SERIES = 17;

// A trial is accepted with probability above 0.4, so no draw needs this many.
const MAX_STABLE_TRIALS = 96;

// Just below π, where the computed sine is still positive.
const MAX_STABLE_ANGLE = 3.1415922;

const MAX_SERIES_EXPONENT = 0.35;

// e^x − 1 − x, for |x| < MAX_SERIES_EXPONENT.
fn compute_exp_remainder(x: f32) -> f32 {
    let square = x * x;
    return square * fma(square, evaluate_cubic(x, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0), fma(x, 1.0 / 6.0, 0.5));
}

// factor (e^x − 1 − x), where `scaled_exp` is factor e^x.
fn compute_scaled_exp_remainder(factor: f32, x: f32, scaled_exp: f32) -> f32 {
    let clamped = clamp(x, -MAX_SERIES_EXPONENT, MAX_SERIES_EXPONENT);
    return select(fma(-factor, 1.0 + x, scaled_exp), factor * compute_exp_remainder(clamped), clamped == x);
}

// ρ(u) = factor e^exponent. It can exceed the range of f32, and above order 2 it can be negative.
struct Zolotarev {
    factor: f32,
    exponent: f32,
}

// ρ(u) = sinc(αu)/sinc((1 − α)u) times the ratio of sinc((1 − α)u) to sinc u, to the power 1/α.
fn evaluate_zolotarev(block: Block, u: f32) -> Zolotarev {
    let index = read_constant(block, STABLE_INDEX);
    let complement = read_constant(block, STABLE_INDEX + 1);
    let inverse_index = read_constant(block, STABLE_INDEX + 2);
    let complement_sine = sine(complement * u);
    let inverse_sine = reciprocal(complement * sine(u));
    var log_ratio: f32;
    if index < 0.125 {
        // The ratio is close to 1, and the power would magnify its rounding error.
        let half_angle = 0.5 * index * u;
        log_ratio = log1p(fma(index, reciprocal(complement), -2.0 * cosine(u - half_angle) * sine(half_angle) * inverse_sine));
    } else {
        log_ratio = logarithm(complement_sine * inverse_sine);
    }
    return Zolotarev(sine(index * u) * (complement * inverse_index) * reciprocal(complement_sine), log_ratio * inverse_index);
}

// Four consecutive terms of the series of log ρ(u)/u² in `square`, which is u².
fn evaluate_zolotarev_cubic(block: Block, first: i32, square: f32) -> f32 {
    let a = read_constant(block, first);
    return evaluate_cubic(square, a, read_constant(block, first + 1), read_constant(block, first + 2), read_constant(block, first + 3));
}

// log ρ(u), for a small u.
fn evaluate_zolotarev_series(block: Block, u: f32) -> f32 {
    let square = max(u * u, 0x1p-24);
    let low = evaluate_zolotarev_cubic(block, STABLE_SERIES, square);
    return (u * u) * join_cubics(square, low, evaluate_zolotarev_cubic(block, STABLE_SERIES + 4, square));
}

// An offset from the envelope, and the difference between the envelope's maximum and its value there, in logarithms.
struct EnvelopeSample {
    offset: f32,
    log_deficit: f32,
}

fn sample_stable_envelope(block: Block, stream: ptr<function, Stream>) -> EnvelopeSample {
    let position = fma(next_uniform(stream), read_constant(block, STABLE_ENVELOPE_AREA), read_constant(block, STABLE_ENVELOPE_START));
    let clamped = clamp(position, read_constant(block, STABLE_FLAT_START), read_constant(block, STABLE_FLAT_END));
    let log_deficit = select(-logarithm(next_uniform(stream)), 0.0, clamped == position);
    let tail_scale = select(read_constant(block, STABLE_RIGHT_TAIL_SCALE), read_constant(block, STABLE_LEFT_TAIL_SCALE), position < clamped);
    return EnvelopeSample(fma(log_deficit, tail_scale, clamped), log_deficit);
}

// Below order 0: log Y, or Y − 1. Above order 2: Y over the mode of y, minus 1.
fn draw_stable(block: Block, stream: ptr<function, Stream>) -> f32 {
    let order = read_constant(block, STABLE_ORDER);
    var offset = 0.0;
    var rho = Zolotarev(1.0, 0.0);
    var is_accepted = false;
    for (var trial = 0; (trial < MAX_STABLE_TRIALS) & !is_accepted; trial++) {
        let proposal = sample_stable_envelope(block, stream);
        offset = proposal.offset;
        var log_y = offset;
        if order > 0.0 {
            log_y = log1p(max(offset, -0.9999999));
        }
        // The angle's density decays at the rate λy/|γ − 1|.
        let log_rate = read_constant(block, STABLE_LOG_LINEAR_TERM) + log_y;
        let rate = exponential(log_rate);
        let power_term = read_constant(block, STABLE_POWER_TERM);
        var log_acceptance = proposal.log_deficit
            - compute_scaled_exp_remainder(power_term, order * log_y, power_term * exponential(order * log_y))
            - compute_scaled_exp_remainder(read_constant(block, STABLE_LINEAR_TERM), log_y, select(rate, -rate, order > 0.0));

        var u: f32;
        if read_constant(block, STABLE_ANGLE_SCALE) == 0.0 {
            u = PI * next_uniform(stream);
        } else {
            let x = next_normal(stream);
            u = abs(x) * read_constant(block, STABLE_ANGLE_SCALE) * rsqrt(rate);
            log_acceptance = fma(0.5 * x, x, log_acceptance);
        }
        if u < read_constant(block, STABLE_MAX_SERIES_ANGLE) {
            rho = Zolotarev(1.0, evaluate_zolotarev_series(block, u));
            log_acceptance = fma(-rate, abs(expm1(rho.exponent)), log_acceptance);
        } else {
            rho = evaluate_zolotarev(block, min(u, MAX_STABLE_ANGLE));
            log_acceptance = log_acceptance - abs(fma(rho.factor, exponential(log_rate + rho.exponent), -rate));
        }
        is_accepted = (logarithm(next_uniform(stream)) < log_acceptance) & (u < MAX_STABLE_ANGLE) & ((order < 0.0) | (offset > -1.0));
    }

    var variate: f32;
    if order > 0.0 {
        variate = fma(1.0 + offset, fma(rho.factor, expm1(rho.exponent), rho.factor - 1.0), offset);
    } else {
        variate = (read_constant(block, STABLE_LOG_MODE) + offset) + (logarithm(rho.factor) + rho.exponent);
        variate = select(expm1(variate), variate, read_constant(block, STABLE_IS_LOGARITHMIC) != 0.0);
    }
    return variate;
}
