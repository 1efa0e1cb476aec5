// The distributions that are composed of gamma and Poisson variates.

// The deviation of `variate` if `is_centered` is not 0, and otherwise its value, which is never subnormal.
fn select_gamma_form(variate: GammaVariate, is_centered: f32) -> f32 {
    return select(max(variate.value, MIN_DRAW), variate.deviation, is_centered != 0.0);
}

// The power family for orders between 0 and 1: a gamma variate whose shape is proportional to a Poisson
// count. Constants: the factor, the integer part and the fraction of the count's mean, whether to
// subtract the mean, whether the count comes from a table, padding to two quads, and the count's constants.
fn draw_compound_poisson(block: Block, stream: ptr<function, Stream>) -> f32 {
    let count_constants = read_population_quad(get_pool_index(block) + 2);
    var deviation: f32;
    if read_constant(block, 4) != 0.0 {
        deviation = search_table(get_pool_index(block) + 3, next_word(stream)) - count_constants.a;
    } else {
        deviation = compute_poisson_quantile(next_normal(stream), count_constants.a, count_constants.b, count_constants.c);
    }
    let shape = max(block.b + deviation, 0.0) * block.a;
    let is_centered = read_constant(block, 3);
    let variate = select(0.0, select_gamma_form(sample_gamma(shape, stream), is_centered), shape > 0.0);
    return fma(is_centered, (deviation - block.c) * block.a, variate);
}

// A Poisson count with a gamma mean, minus an integer. Constants: the gamma shape, whether to center the
// gamma variate, its factor, the integer, and the remainder of the mean.
fn draw_negative_binomial(block: Block, stream: ptr<function, Stream>) -> f32 {
    let variate = select_gamma_form(sample_gamma(block.a, stream), block.b);
    return sample_poisson(read_constant(block, 3), fma(block.c, variate, read_constant(block, 4)), stream);
}

// The difference of two gamma variates. Constants: their shape, whether to center them, and their
// factors, whose magnitudes are at most 1.
fn draw_two_gamma(block: Block, stream: ptr<function, Stream>) -> f32 {
    var difference = 0.0;
    for (var index = 2; index < 4; index++) {
        let variate = select_gamma_form(sample_gamma(block.a, stream), block.b);
        difference = fma(read_constant(block, index), variate, difference);
    }
    return select(difference, 0.0, abs(difference) <= 2.0 * MIN_DRAW);
}
