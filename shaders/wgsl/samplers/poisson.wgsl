// The Poisson distribution, by inversion at every mean: one word for each draw, and no rejection.
//
// A count is returned minus an integer near the mean, so that it is exact in f32.

// From this mean on, `compute_poisson_quantile` is within 1e-7 of the distribution in total variation.
const MIN_LARGE_POISSON_MEAN: i32 = 32;

// The quantile at the normal score x, minus an integer. The mean is that integer plus `fraction`, and
// `std_dev` is its square root.
//
// The continuous quantile has the form mean · R(s) + C₀(s) + C₁(s)/mean in s = x/std_dev (Temme's
// expansion, as used by Giles, 2016). The polynomials are a least-squares fit to exact quantiles.
fn compute_poisson_quantile(x: f32, fraction: f32, std_dev: f32, inverse_std_dev: f32) -> f32 {
    let s = x * inverse_std_dev;
    let skew = join_cubics(
        s,
        evaluate_cubic(s, 0.166666132, -0.013887401, 0.00374106134, -0.00135947323),
        evaluate_cubic(s, 5.49131228e-4, -2.18656773e-4, 2.11096836e-4, -1.38052245e-4),
    );
    let shift = fma(
        inverse_std_dev * inverse_std_dev,
        evaluate_cubic(s, -0.0198261912, 0.0175285747, -0.00647729159, 0.00451848124),
        evaluate_cubic(s, 0.333334611, -0.0277837704, 0.00850959041, -0.00343669005),
    );
    return floor(fma(x, std_dev, fma(x * x, skew, shift + fraction)));
}

// Constants: the fraction, the standard deviation and its reciprocal.
fn draw_large_poisson(block: Block, word: u32) -> f32 {
    return compute_poisson_quantile(to_normal(word), block.a, block.b, block.c);
}

// A table is searched this many thresholds at a time.
const TABLE_STRIDE: i32 = 8;

fn count_exceeded(word: u32, thresholds: Quad) -> u32 {
    return (u32(word > bitcast<u32>(thresholds.a)) + u32(word > bitcast<u32>(thresholds.b)))
        + (u32(word > bitcast<u32>(thresholds.c)) + u32(word > bitcast<u32>(thresholds.d)));
}

// Inversion by a table that starts at the population's quad `table_index`. For each count it holds the
// largest word that maps to at most that count. Its last stride ends with the largest u32.
fn search_table(table_index: i32, word: u32) -> f32 {
    var count = 0u;
    var is_searching = true;
    for (var index = table_index; is_searching; index += 2) {
        let upper_thresholds = read_population_quad(index + 1);
        count += count_exceeded(word, read_population_quad(index)) + count_exceeded(word, upper_thresholds);
        is_searching = word > bitcast<u32>(upper_thresholds.d);
    }
    return f32(count);
}

// Any distribution on the small integers. Constants: the integer to subtract, padded to a quad, and the table.
fn draw_table(block: Block, word: u32) -> f32 {
    return search_table(get_pool_index(block) + 1, word) - block.a;
}

// Sequential search, for a small mean that differs between lanes.
fn sample_small_poisson(mean: f32, stream: ptr<function, Stream>) -> f32 {
    var mass = exponential(-mean);
    var remainder = next_uniform(stream) - mass;
    var count = 0.0;
    // The f32 masses may sum to slightly less than 1, so the search also ends when they are negligible.
    for (var next = 1; (remainder > 0.0) & ((mass > 0x1p-26) | (count < mean)); next++) {
        count = f32(next);
        mass = mass * (mean * reciprocal(count));
        remainder = remainder - mass;
    }
    return count;
}

// A count minus `integer_part`, for the mean `integer_part + fraction`, which may differ between lanes.
fn sample_poisson(integer_part: f32, fraction: f32, stream: ptr<function, Stream>) -> f32 {
    let mean = max(integer_part + fraction, 0.0);
    var deviation: f32;
    if mean < f32(MIN_LARGE_POISSON_MEAN) {
        deviation = sample_small_poisson(select(mean, 0.0, mean < 0x1p-60), stream) - integer_part;
    } else {
        let inverse_std_dev = rsqrt(mean);
        deviation = compute_poisson_quantile(next_normal(stream), fraction, mean * inverse_std_dev, inverse_std_dev);
    }
    return deviation;
}
