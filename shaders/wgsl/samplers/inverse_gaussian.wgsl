// The inverse Gaussian distribution of mean 1 (Michael, Schucany and Haas, 1976).
//
// The two roots of their quadratic are r² and 1/r², with r = h + √(1 + h²) and h = |x|/(2√shape).
// This form has no cancellation at any shape.

// Constants: 1/(2√shape), and whether to subtract the mean.
fn draw_inverse_gaussian(block: Block, stream: ptr<function, Stream>) -> f32 {
    let h = abs(next_normal(stream)) * block.a;
    let r = h + square_root(fma(h, h, 1.0));
    let is_larger_root = next_uniform(stream) * fma(r, r, 1.0) < 1.0;
    let signed_root = select(-reciprocal(r), r, is_larger_root);
    return signed_root * select(signed_root, h + h, block.b != 0.0);
}
