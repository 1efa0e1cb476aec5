// The gamma distribution (Marsaglia and Tsang, 2000), in a form that is accurate in f32 at every shape.
//
// With d = shape − ⅓ and a normal x, the proposal is d (1 + s)³, where s = x/(3√d).

// A trial is rejected with probability at most 0.05, so no draw needs this many.
const MAX_GAMMA_TRIALS: i32 = 32;

// The log acceptance probability of s: 3d (log(1 + s) − s + s²/2 − s³/3).
fn compute_gamma_log_acceptance(d: f32, s: f32) -> f32 {
    let series = join_cubics(
        s,
        evaluate_cubic(s, -1.0 / 4.0, 1.0 / 5.0, -1.0 / 6.0, 1.0 / 7.0),
        evaluate_cubic(s, -1.0 / 8.0, 1.0 / 9.0, -1.0 / 10.0, 1.0 / 11.0),
    );
    let closed_form = fma(-s, fma(s, fma(s, 1.0 / 3.0, -0.5), 1.0), logarithm(max(1.0 + s, 0x1p-24)));
    let square = s * s;
    return select(closed_form * (3.0 * d), ((3.0 * d) * square) * (square * series), abs(s) < 0.25);
}

// An accepted s, for a shape of at least 1. `normal_scale` is 1/(3√d).
fn sample_gamma_offset(d: f32, normal_scale: f32, stream: ptr<function, Stream>) -> f32 {
    var s = 0.0;
    var is_accepted = false;
    for (var trial = 0; (trial < MAX_GAMMA_TRIALS) & !is_accepted; trial++) {
        let x = next_normal(stream);
        let u = next_uniform(stream);
        s = x * normal_scale;
        // A squeeze from log u ≤ u − 1, which accepts nearly every trial that the exact test would.
        let product = x * s;
        is_accepted = (1.0 - u) * fma(12.0, min(s, 0.0), 12.0) > product * product;
        if !is_accepted {
            is_accepted = (s > -1.0) & (logarithm(u) < compute_gamma_log_acceptance(d, s));
        }
    }
    return s;
}

// (1 + s)³.
fn compute_cube(s: f32) -> f32 {
    let sum = 1.0 + s;
    return sum * sum * sum;
}

// (1 + s)³ − 1, with no cancellation.
fn compute_cube_minus_one(s: f32) -> f32 {
    return s * fma(s, 3.0 + s, 3.0);
}

// A gamma variate, and its deviation from its shape. Each is accurate where the other is not.
struct GammaVariate {
    value: f32,
    deviation: f32,
}

// Gamma(shape), for a shape that may differ between lanes. A shape of 0 gives 0.
fn sample_gamma(shape: f32, stream: ptr<function, Stream>) -> GammaVariate {
    let is_small = shape < 1.0;
    let d = shape + select(-1.0 / 3.0, 2.0 / 3.0, is_small);
    let s = sample_gamma_offset(d, rsqrt(9.0 * d), stream);
    var variate = GammaVariate(d * compute_cube(s), fma(d, compute_cube_minus_one(s), -1.0 / 3.0));
    if is_small {
        let log_factor = logarithm(next_uniform(stream)) * reciprocal(max(shape, 1e-30));
        let value = select(0.0, max(variate.value, 0x1p-24) * exponential(log_factor), shape > 0.0);
        variate = GammaVariate(value, value - shape);
    }
    return variate;
}

// G/d, for a shape of at least 1. Constants: d, the normal's scale, and whether to subtract 1.
fn draw_gamma(block: Block, stream: ptr<function, Stream>) -> f32 {
    let s = sample_gamma_offset(block.a, block.b, stream);
    return select(compute_cube(s), compute_cube_minus_one(s), block.c != 0.0);
}

// log(G/d), for a shape below 1, where G itself may underflow. It uses G(shape) = G(shape + 1) U^(1/shape).
// Constants: d and the normal's scale for shape + 1, and 1/shape.
fn draw_small_gamma(block: Block, stream: ptr<function, Stream>) -> f32 {
    let s = sample_gamma_offset(block.a, block.b, stream);
    return fma(logarithm(next_uniform(stream)), block.c, 3.0 * logarithm(1.0 + s));
}
