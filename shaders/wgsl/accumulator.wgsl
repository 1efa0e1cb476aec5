// Reduces the evaluations of a chunk of replicates to the sums of their importance weights.
//
// The replicates of a chunk are assigned round-robin to CHUNK_LANES lanes. Each lane accumulates its
// own in order, and then lane i merges lane i + 32, i + 16, and so on. Both backends use this order.

const CHUNK_LANES: i32 = 64;

// The weights sum to 2^scale · weight_sum, and their squares to 4^scale · squared_weight_sum. The scale
// is an integer, so that rescaling is exact. An offset is a replicate's index in the chunk.
struct Accumulator {
    hit_count: u32,
    scale: f32,
    weight_sum: f32,
    squared_weight_sum: f32,
    // The hit with the lowest objective.
    best_objective: f32,
    best_offset: u32,
    // The replicates that need f64, which count as misses here.
    flagged_count: u32,
    first_flagged_offset: u32,
    last_flagged_offset: u32,
}

const ACCUMULATOR_WORDS: i32 = 9;

const MAX_LOG_WEIGHT = 1e30;
const NO_SCALE = -2e30;
const NO_OBJECTIVE = 1e38;
const NO_OFFSET = 0xffffffffu;

// A weight may exceed 2^scale by this power of two before the sums are rescaled, so rescaling is rare.
const MAX_EXPONENT_EXCESS = 16.0;

fn create_accumulator() -> Accumulator {
    return Accumulator(0u, NO_SCALE, 0.0, 0.0, NO_OBJECTIVE, NO_OFFSET, 0u, NO_OFFSET, 0u);
}

// 2^(exponent − scale). Below 2⁻⁶⁰ a term has no effect, and its square would be subnormal.
fn compute_scale_factor(exponent: f32, scale: f32) -> f32 {
    return exp2_integer(clamp(exponent - scale, -60.0, MAX_EXPONENT_EXCESS));
}

fn rescale_sums(accumulator: Accumulator, scale: f32) -> Accumulator {
    let factor = compute_scale_factor(accumulator.scale, scale);
    var result = accumulator;
    result.scale = from_bits(to_canonical_bits(scale));
    result.weight_sum = accumulator.weight_sum * factor;
    result.squared_weight_sum = accumulator.squared_weight_sum * (factor * factor);
    return result;
}

fn merge_accumulators(left: Accumulator, right: Accumulator) -> Accumulator {
    let a = rescale_sums(left, max(left.scale, right.scale));
    let b = rescale_sums(right, max(left.scale, right.scale));
    let is_b_best = (b.best_objective < a.best_objective)
        | ((b.best_objective == a.best_objective) & (b.best_offset < a.best_offset));
    return Accumulator(
        a.hit_count + b.hit_count,
        a.scale,
        a.weight_sum + b.weight_sum,
        a.squared_weight_sum + b.squared_weight_sum,
        from_bits(to_canonical_bits(select(a.best_objective, b.best_objective, is_b_best))),
        select(a.best_offset, b.best_offset, is_b_best),
        a.flagged_count + b.flagged_count,
        min(a.first_flagged_offset, b.first_flagged_offset),
        max(a.last_flagged_offset, b.last_flagged_offset),
    );
}

// Adds the replicate at `offset`, if that is below `replicate_count`. A NaN predicate or weight is a miss.
fn accumulate_replicate(accumulator: Accumulator, evaluation: Evaluation, offset: u32, replicate_count: u32) -> Accumulator {
    var result = accumulator;
    let is_counted = offset < replicate_count;
    if is_counted & evaluation.needs_f64 {
        result.flagged_count += 1u;
        result.first_flagged_offset = min(result.first_flagged_offset, offset);
        result.last_flagged_offset = offset;
    }
    let is_true = get_magnitude_bits(evaluation.predicate) - 1u < INFINITY_BITS;
    let is_hit = is_counted & !evaluation.needs_f64 & is_true & !is_nan(evaluation.log_weight);
    let log2_weight = clamp(select(0.0, evaluation.log_weight, is_hit), -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT) * LOG2_E;
    let exponent = round(log2_weight);
    if is_hit & (exponent - result.scale > MAX_EXPONENT_EXCESS) {
        result = rescale_sums(result, exponent);
    }
    let factor = select(0.0, compute_scale_factor(exponent, result.scale), is_hit);
    let weight = fma(factor, expm1_reduced((log2_weight - exponent) * LN_2), factor);
    result.hit_count += u32(is_hit);
    result.weight_sum = result.weight_sum + weight;
    result.squared_weight_sum = fma(weight, weight, result.squared_weight_sum);
    let is_best = is_hit & is_finite(evaluation.objective) & (evaluation.objective < result.best_objective);
    result.best_objective = select(result.best_objective, evaluation.objective, is_best);
    result.best_offset = select(result.best_offset, offset, is_best);
    return result;
}
