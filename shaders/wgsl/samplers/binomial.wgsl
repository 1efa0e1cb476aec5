// The binomial distribution at moderate variances, and any integer distribution at large ones.

// A trial is rejected with probability below ⅓, so no draw needs this many.
const MAX_BINOMIAL_TRIALS = 48;

// t log t − t + 1, at t = 1 + d.
fn compute_poisson_rate(d: f32) -> f32 {
    let l = log1p(d);
    return fma(l, d, -select(d - l, compute_exp_remainder(l), abs(l) < MAX_SERIES_EXPONENT));
}

// Transformed rejection, BTRS (Hörmann, 1993), for a mean of at least 32 and a success probability of at
// most ½. The log mass is the rate plus Stirling's remainder, whose terms do not cancel. The count is
// returned minus an integer. Constants: the mean minus that integer; Hörmann's a, b and α; the expected
// successes and failures, and their reciprocals; and the log mass at the mode.
fn draw_binomial(block: Block, stream: ptr<function, Stream>) -> f32 {
    let successes = read_constant(block, 4);
    let failures = read_constant(block, 5);
    var count = 0.0;
    var is_accepted = false;
    for (var trial = 0; (trial < MAX_BINOMIAL_TRIALS) & !is_accepted; trial++) {
        let u = next_uniform(stream) - 0.5;
        let slope = reciprocal(0.5 - abs(u));
        let proposal = floor(fma(fma(2.0 * block.b, slope, block.c), u, block.a + 0.5));
        let height = next_uniform(stream) * read_constant(block, 3) * reciprocal(fma(block.b * slope, slope, block.c));
        let deviation = proposal - block.a;
        // The probability of no success, or of no failure, is below 1e-13.
        if (successes + deviation > 0.5) & (failures - deviation > 0.5) {
            let success_change = deviation * read_constant(block, 6);
            let failure_change = -deviation * read_constant(block, 7);
            let rate = fma(successes, compute_poisson_rate(success_change), failures * compute_poisson_rate(failure_change));
            let prefactor = rsqrt((1.0 + success_change) * (1.0 + failure_change));
            let remainder = (read_constant(block, 6) + read_constant(block, 7)) * (prefactor * prefactor);
            is_accepted = height < prefactor * exponential(-(fma(remainder, 1.0 / 12.0, rate) + read_constant(block, 8)));
            count = select(0.0, proposal, is_accepted);
        }
    }
    return count;
}

// The rounded Cornish–Fisher expansion, minus an integer. Constants: those of the expansion, the mean minus
// that integer, and the standard deviation.
fn draw_rounded_expansion(block: Block, word: u32) -> f32 {
    return floor(fma(read_constant(block, 6), draw_expansion(block, word), read_constant(block, 5) + 0.5));
}
