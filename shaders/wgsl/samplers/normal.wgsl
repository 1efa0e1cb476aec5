// The normal distribution, and the distributions that a polynomial of one normal variate approximates.

// A standard normal variate from one word, by inversion, to a relative error of 5e-7. It reaches ±6.3.
// The lowest bit is the sign. One draw in 800 is in the tail, which uses all the other bits.
fn to_normal(word: u32) -> f32 {
    let mass = to_unit_interval(word);
    var magnitude = compute_central_quantile(mass);
    if mass > MAX_CENTRAL_MASS {
        magnitude = compute_tail_quantile(fma(f32(~word >> 1u), 0x1p-32, 0x1p-33));
    }
    return bitcast<f32>(bitcast<u32>(magnitude) + (word << 31u));
}

fn next_normal(stream: ptr<function, Stream>) -> f32 {
    return to_normal(next_word(stream));
}

fn draw_normal(block: Block, word: u32) -> f32 {
    return to_normal(word);
}

// The Cornish–Fisher expansion of order 3. Constants: the five coefficients of its polynomial.
fn draw_expansion(block: Block, word: u32) -> f32 {
    let x = to_normal(word);
    return fma(x, evaluate_cubic(x, block.b, block.c, read_constant(block, 3), read_constant(block, 4)), block.a);
}

// A block of variance 0. It does not advance the stream.
fn draw_fixed(block: Block, stream: ptr<function, Stream>) -> f32 {
    return 0.0;
}
