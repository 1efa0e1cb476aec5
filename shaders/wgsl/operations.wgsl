// The elementwise operations of a tape, defined at every argument, including 0, infinity and NaN.
//
// The build collects each function `op_NAME` as a variant of `Operation`. It takes up to four operands
// in the safe range, and tracks its result if that can leave the range.

// +∞ at +∞, `value_at_zero` at 0, and NaN elsewhere: log and √ outside the positive finite numbers.
fn extend_from_positives(x: f32, value_at_zero: f32) -> f32 {
    return select(select(from_bits(NAN_BITS), x, bitcast<u32>(x) == INFINITY_BITS), value_at_zero, is_zero(x));
}

fn extended_log(x: f32) -> f32 {
    return select(extend_from_positives(x, from_bits(SIGN_BIT | INFINITY_BITS)), logarithm(x), is_positive_and_finite(x));
}

fn extended_exp(x: f32) -> f32 {
    let limit = select(x, 0.0, bitcast<u32>(x) == (SIGN_BIT | INFINITY_BITS));
    return select(limit, exponential(x), is_finite(x));
}

fn op_add(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(a + b, range);
}

// One step of a sum, whose total the caller tracks. A partial sum of safe values is normal or 0.
fn op_partial_sum(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return a + b;
}

fn op_subtract(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(a - b, range);
}

fn op_multiply(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(a * b, range);
}

fn op_multiply_add(a: f32, b: f32, c: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(fma(a, b, c), range);
}

fn op_maximum(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return select(b, a, is_nan(a) | ((a >= b) & !is_nan(b)));
}

fn op_minimum(a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    return select(b, a, is_nan(a) | ((a <= b) & !is_nan(b)));
}

// All three are false if an operand is NaN.
struct Ordering {
    is_less: bool,
    is_equal: bool,
    is_unequal: bool,
}

// Operands within `tolerance` times |b| of each other are equal. Any others that are closer than
// `margin`, the bound on their rounding error, request f64. So do equal ones if `tolerance` is 0.
fn compare(a: f32, b: f32, tolerance: f32, margin: f32, range: ptr<function, RangeTracker>) -> Ordering {
    let max_bits = max(get_magnitude_bits(a), get_magnitude_bits(b));
    let distance = abs(a - b);
    let is_tie = (a == b) | ((max_bits < INFINITY_BITS) & (distance <= tolerance * abs(b)));
    request_f64_if((max_bits < INFINITY_BITS) & (distance < margin) & !(is_tie & (tolerance > 0.0)), range);
    let is_defined = max_bits <= INFINITY_BITS;
    return Ordering(is_defined & !is_tie & (a < b), is_defined & is_tie, is_defined & !is_tie);
}

fn op_less(a: f32, b: f32, tolerance: f32, margin: f32, range: ptr<function, RangeTracker>) -> f32 {
    return f32(compare(a, b, tolerance, margin, range).is_less);
}

fn op_less_equal(a: f32, b: f32, tolerance: f32, margin: f32, range: ptr<function, RangeTracker>) -> f32 {
    let ordering = compare(a, b, tolerance, margin, range);
    return f32(ordering.is_less | ordering.is_equal);
}

fn op_equal(a: f32, b: f32, tolerance: f32, margin: f32, range: ptr<function, RangeTracker>) -> f32 {
    return f32(compare(a, b, tolerance, margin, range).is_equal);
}

fn op_not_equal(a: f32, b: f32, tolerance: f32, margin: f32, range: ptr<function, RangeTracker>) -> f32 {
    return f32(compare(a, b, tolerance, margin, range).is_unequal);
}

// An operand that is closer than `margin` to an integer requests f64.
fn op_floor(a: f32, margin: f32, range: ptr<function, RangeTracker>) -> f32 {
    request_f64_if(is_finite(a) & (abs(a - round(a)) < margin), range);
    return select(a, floor(a), is_finite(a));
}

fn op_select(condition: f32, if_true: f32, if_false: f32, range: ptr<function, RangeTracker>) -> f32 {
    return select(if_true, if_false, is_zero(condition));
}

fn op_copy(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(a, range);
}

fn op_abs(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return from_bits(get_magnitude_bits(a));
}

// A device may lose the sign of a zero, so 1/0 is +∞ for both.
fn op_reciprocal(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let inverse = select(select(0.0, a, is_nan(a)), reciprocal(a), is_finite(a));
    return select(inverse, from_bits(INFINITY_BITS), is_zero(a));
}

fn op_sqrt(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return select(extend_from_positives(a, 0.0), square_root(a), is_positive_and_finite(a));
}

fn op_exp(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return track_range(extended_exp(a), range);
}

fn op_log(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return extended_log(a);
}

// Returns `value`, a sine or cosine of `angle`, if the angle is within MAX_ANGLE.
fn check_angle(angle: f32, value: f32, range: ptr<function, RangeTracker>) -> f32 {
    let is_reducible = get_magnitude_bits(angle) <= get_magnitude_bits(MAX_ANGLE);
    request_f64_if(!is_reducible & is_finite(angle), range);
    return select(from_bits(NAN_BITS), value, is_reducible);
}

fn op_sin(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return check_angle(a, sine(a), range);
}

fn op_cos(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return check_angle(a, cosine(a), range);
}

fn op_tanh(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let numerator = expm1(clamp(a + a, -20.0, 20.0));
    return select(numerator * reciprocal(numerator + 2.0), a, is_nan(a));
}

fn op_power(base: f32, exponent: f32, range: ptr<function, RangeTracker>) -> f32 {
    let magnitude = extended_exp(exponent * extended_log(abs(base)));
    let is_integer = floor(exponent) == exponent;
    let is_odd = is_integer & (floor(0.5 * exponent) != 0.5 * exponent);
    let signed_power = select(select(magnitude, -magnitude, is_odd), from_bits(NAN_BITS), is_finite(base) & !is_integer);
    let is_one = is_zero(exponent) | (bitcast<u32>(base) == ONE_BITS)
        | ((get_magnitude_bits(base) == ONE_BITS) & (get_magnitude_bits(exponent) == INFINITY_BITS));
    return track_range(select(select(magnitude, signed_power, base < 0.0), 1.0, is_one), range);
}

// The power generator φ(t) of `order`. `factor` is 1/order for an order above ½, and otherwise
// 1/(1 − order). It is written in t − 1 and log t, because the minimizer is often near t = 1.
fn op_power_generator(t: f32, order: f32, factor: f32, range: ptr<function, RangeTracker>) -> f32 {
    let is_high_order = order > 0.5;
    let exponent = select(order, order - 1.0, is_high_order);
    var box_cox = logarithm(t);
    if exponent != 0.0 {
        box_cox = expm1(exponent * box_cox) * reciprocal(exponent);
    }
    var value = factor * select((t - 1.0) - box_cox, fma(t, box_cox, 1.0 - t), is_high_order);
    if !is_positive_and_finite(t) {
        let outside_value = select(from_bits(INFINITY_BITS), t, is_nan(t));
        value = select(outside_value, reciprocal(order), is_zero(t) & (order > 0.0));
    }
    return track_range(value, range);
}

fn op_log1p(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let limit = extend_from_positives(1.0 + a, from_bits(SIGN_BIT | INFINITY_BITS));
    return select(limit, log1p(a), is_positive_and_finite(1.0 + a));
}

fn op_expm1(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let limit = select(a, -1.0, bitcast<u32>(a) == (SIGN_BIT | INFINITY_BITS));
    return track_range(select(limit, expm1(a), is_finite(a)), range);
}

// Returns x if it is finite. Otherwise it requests f64 and returns ½.
fn require_finite(x: f32, range: ptr<function, RangeTracker>) -> f32 {
    request_f64_if(!is_finite(x), range);
    return select(0.5, x, is_finite(x));
}

fn op_atan(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    return arctangent(require_finite(a, range));
}

fn op_erf(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let x = require_finite(a, range);
    let square = min(x * x, 0.25);
    let series = join_cubics(
        square,
        evaluate_cubic(square, 1.0, -1.0 / 3.0, 1.0 / 10.0, -1.0 / 42.0),
        fma(square, -1.0 / 1320.0, 1.0 / 216.0),
    );
    let from_tail = copy_sign(fma(-2.0, compute_normal_tail(1.4142135623730951 * x), 1.0), x);
    return track_range(select(from_tail, (1.1283791670955126 * x) * series, square < 0.25), range);
}

fn op_normal_cdf(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let x = require_finite(a, range);
    let tail = compute_normal_tail(x);
    return track_range(select(tail, 1.0 - tail, x > 0.0), range);
}

fn op_log_normal_cdf(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let tail = track_range(compute_normal_tail(require_finite(a, range)), range);
    return select(logarithm(tail), log1p(-tail), a > 0.0);
}

fn op_normal_quantile(a: f32, range: ptr<function, RangeTracker>) -> f32 {
    let is_interior = is_positive_and_finite(a) & (bitcast<u32>(a) < ONE_BITS);
    request_f64_if(!is_interior, range);
    let probability = select(0.5, a, is_interior);
    let signed_mass = fma(2.0, probability, -1.0);
    var magnitude = compute_central_quantile(min(abs(signed_mass), MAX_CENTRAL_MASS));
    if abs(signed_mass) > 0.9 {
        // The rounding error of `signed_mass` is too large for a lower tail, so one Newton step follows.
        let tail = min(probability, 1.0 - probability);
        magnitude = select(magnitude, compute_tail_quantile(tail), abs(signed_mass) > MAX_CENTRAL_MASS);
        let scaled_tail = tail * exponential(0.5 * (magnitude * magnitude));
        magnitude = fma(2.5066282746310002, compute_scaled_normal_tail(magnitude) - scaled_tail, magnitude);
    }
    return copy_sign(magnitude, signed_mass);
}

// The entry at ⌊`index`⌋ of the table that starts at the tape's word `table_offset`. An index outside the
// table, which ends at `max_index`, requests f64.
fn op_lookup(index: f32, table_offset: f32, max_index: f32, range: ptr<function, RangeTracker>) -> f32 {
    let is_inside = is_finite(index) & (index >= 0.0) & (index < max_index + 1.0);
    request_f64_if(!is_inside, range);
    return gather_tape_values(u32(table_offset) + u32(select(0.0, index, is_inside)));
}

// The deviation of a draw from its origin, clipped to a box. `parameters` holds the scale and the bounds.
fn compute_deviation(variate: f32, parameters: Quad, range: ptr<function, RangeTracker>) -> f32 {
    let scaled = track_range(variate, range) * parameters.a;
    return track_range(min(max(scaled, parameters.b), parameters.c), range);
}

// center + factor · `deviation`. `parameters` holds the center, the factor, a tolerance, and the value
// that replaces a result within that tolerance of 0.
fn add_center(deviation: f32, parameters: Quad, range: ptr<function, RangeTracker>) -> f32 {
    let sum = fma(parameters.b, deviation, parameters.a);
    return track_range(select(sum, parameters.d, abs(sum) <= parameters.c), range);
}
