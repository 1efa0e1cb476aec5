// Correctly rounded arithmetic for a device whose `fma` is not fused.

// An optimization barrier: an integer operation that the compiler cannot see to be the identity.
fn apply_barrier(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(opaque_one) - ONE_BITS));
}

fn add_exact(a: f32, b: f32) -> f32 {
    return apply_barrier(a + b);
}

fn subtract_exact(a: f32, b: f32) -> f32 {
    return apply_barrier(a - b);
}

fn multiply_exact(a: f32, b: f32) -> f32 {
    return apply_barrier(a * b);
}

fn apply_f64_barrier(x: f64) -> f64 {
    return bitcast<f64>(bitcast<u64>(x) ^ u64(bitcast<u32>(opaque_one) - ONE_BITS));
}

// The product is exact in f64. Knuth's TwoSum gives the error of the sum, which is then rounded to odd, so
// that the conversion to f32 rounds correctly (Boldo and Melquiond, 2008).
fn fma_exact(a: f32, b: f32, c: f32) -> f32 {
    let product = f64(a) * f64(b);
    let sum = apply_f64_barrier(product + f64(c));
    let product_part = apply_f64_barrier(sum - f64(c));
    let error = (product - product_part) + (f64(c) - (sum - product_part));
    let truncated = bitcast<u64>(sum) - u64(error * sum < 0.0);
    return f32(bitcast<f64>(truncated | u64(abs(error) > 0.0)));
}
