// Classification of f32 values, and detection of the replicates that f32 cannot evaluate.
//
// WGSL lets a compiler assume that no value is NaN or infinite, so those are classified by their bits.
//
// A device may flush subnormals, and f32 overflows long before f64. The safe range is therefore 0,
// infinity, NaN, and the magnitudes from 2⁻⁶² to 2⁶², on which no + − × leaves the normal range. A
// replicate with any other intermediate value is flagged, and the host reevaluates it in f64.

const SAFE_EXPONENT: i32 = 62;

const INFINITY_BITS = 0x7f800000u;
const NAN_BITS = 0x7fc00000u;

// A function, because a constant expression may not be infinite.
fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn get_magnitude_bits(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN_BIT;
}

fn is_nan(x: f32) -> bool {
    return get_magnitude_bits(x) > INFINITY_BITS;
}

fn is_finite(x: f32) -> bool {
    return get_magnitude_bits(x) < INFINITY_BITS;
}

fn is_zero(x: f32) -> bool {
    return get_magnitude_bits(x) == 0u;
}

fn is_positive_and_finite(x: f32) -> bool {
    return bitcast<u32>(x) - 1u < INFINITY_BITS - 1u;
}

// The bits of x, with one pattern for both zeros, because a device may lose the sign of a zero.
fn to_canonical_bits(x: f32) -> u32 {
    return select(bitcast<u32>(x), 0u, is_zero(x));
}

// The extreme magnitudes so far, as bits shifted left by one. They are offset so that 0 wraps to the
// top, and infinity and NaN to the bottom, where they have no effect.
struct RangeTracker {
    min_bits: u32,
    max_bits: u32,
}

const EXPONENT_UNIT = 0x1000000u;

fn create_range_tracker() -> RangeTracker {
    return RangeTracker(~0u, 0u);
}

// Returns x.
fn track_range(x: f32, range: ptr<function, RangeTracker>) -> f32 {
    let shifted = bitcast<u32>(x) << 1u;
    *range = RangeTracker(min((*range).min_bits, shifted - 1u), max((*range).max_bits, shifted + EXPONENT_UNIT));
    return x;
}

fn request_f64_if(condition: bool, range: ptr<function, RangeTracker>) {
    (*range).min_bits = select((*range).min_bits, 0u, condition);
}

fn needs_f64(range: RangeTracker) -> bool {
    return (range.min_bits < u32(127 - SAFE_EXPONENT) * EXPONENT_UNIT - 1u)
        | (range.max_bits > u32(128 + SAFE_EXPONENT) * EXPONENT_UNIT);
}

// The outputs of a tape. `predicate` is a violation in ranking, and an indicator in importance sampling.
struct Evaluation {
    predicate: f32,
    objective: f32,
    log_weight: f32,
    needs_f64: bool,
}

// The result words of an evaluated replicate: the predicate, the objective and `needs_f64`.
const EVALUATION_WORDS: i32 = 3;

// The bits of the output x, with one pattern for 0, and one for NaN and for every flagged replicate.
fn encode_output(x: f32, is_flagged: bool) -> u32 {
    return select(to_canonical_bits(x), NAN_BITS, is_flagged | is_nan(x));
}
