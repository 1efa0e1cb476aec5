// Correctly rounded arithmetic for a device whose `fma` is fused.
//
// Drivers contract and reassociate sums and products, which changes their rounding. Here each is an `fma`
// with an operand that the compiler cannot see, which prevents both and costs no extra instruction.

fn fma_exact(a: f32, b: f32, c: f32) -> f32 {
    return fma(a, b, c);
}

fn add_exact(a: f32, b: f32) -> f32 {
    return fma(a, opaque_one, b);
}

fn subtract_exact(a: f32, b: f32) -> f32 {
    return fma(a, opaque_one, -b);
}

fn multiply_exact(a: f32, b: f32) -> f32 {
    return fma(a, b, opaque_negative_zero);
}
