// Elite selection on the device, by radix select. A workgroup reads the evaluations of one population and
// writes only its elites, in no particular order.

struct Selection {
    candidate_count: u32,
    // This many of the best candidates are ranked as feasible.
    epsilon_feasible_count: u32,
    elite_count: u32,
    // The number of words of `evaluations` for each population.
    evaluation_stride: u32,
}

@group(0) @binding(0) var<storage, read> selection: Selection;
@group(0) @binding(1) var<storage, read> evaluations: array<u32>;
// For each population: the number of candidates that need f64, then each elite's index, violation and objective.
@group(0) @binding(6) var<storage, read_write> elites: array<u32>;

// One thread for each value of an 8-bit digit.
const RADIX = 256u;
const ORDERED_ZERO = 0x80000000u;
const ORDERED_INFINITY = 0xff800000u;

// The bucket that contains the key of a given rank, the key's rank within it, and its size.
struct Bucket {
    digit: u32,
    rank: u32,
    key_count: u32,
}

var<workgroup> histogram: array<atomic<u32>, RADIX>;
var<workgroup> selected_bucket: Bucket;
var<workgroup> written_count: atomic<u32>;
var<workgroup> flagged_count: atomic<u32>;
var<private> evaluation_start: u32;
// The valid keys up to this one are ranked as feasible. No key is as low as the initial value.
var<private> epsilon_threshold: vec4<u32>;

// Maps f32 bits to an integer with the same order. The only NaN is positive, and the only zero is +0.
fn to_ordered_bits(bits: u32) -> u32 {
    return select(bits | ORDERED_ZERO, ~bits, bits >= ORDERED_ZERO);
}

fn from_ordered_bits(ordered: u32) -> u32 {
    return select(~ordered, ordered & ~ORDERED_ZERO, ordered >= ORDERED_ZERO);
}

// Lexicographic a ≤ b.
fn is_at_most(a: vec4<u32>, b: vec4<u32>) -> bool {
    return select(select(select(a.w <= b.w, a.z < b.z, a.z != b.z), a.y < b.y, a.y != b.y), a.x < b.x, a.x != b.x);
}

// The sort key: whether a value is NaN or +∞, the violation, the objective and the index.
fn read_key(index: u32) -> vec4<u32> {
    let violation = to_ordered_bits(evaluations[evaluation_start + 3u * index]);
    let objective = to_ordered_bits(evaluations[evaluation_start + 3u * index + 1u]);
    let key = vec4(u32(max(violation, objective) >= ORDERED_INFINITY), violation, objective, index);
    let is_epsilon_feasible = (key.x == 0u) & is_at_most(key, epsilon_threshold);
    return vec4(key.x, select(violation, min(violation, ORDERED_ZERO), is_epsilon_feasible), key.zw);
}

// Returns a key that is at least as high as exactly `count` keys, for a `count` of 1 or more.
fn find_threshold(count: u32, lane: u32) -> vec4<u32> {
    var prefix = vec4(0u);
    var prefix_mask = vec4(0xffffff00u, 0u, 0u, 0u);
    var rank = count;
    for (var digit_index = 3u; digit_index < 16u; digit_index++) {
        let word_mask = vec4<u32>(vec4(digit_index >> 2u) == vec4(0u, 1u, 2u, 3u));
        let shift = 24u - 8u * (digit_index & 3u);
        atomicStore(&histogram[lane], 0u);
        workgroupBarrier();
        for (var index = lane; index < selection.candidate_count; index += RADIX) {
            let key = read_key(index);
            if all((key & prefix_mask) == prefix) {
                atomicAdd(&histogram[(dot(key, word_mask) >> shift) & 255u], 1u);
            }
        }
        workgroupBarrier();
        let key_count = atomicLoad(&histogram[lane]);
        var lower_count = 0u;
        for (var digit = 0u; digit < select(0u, lane, key_count > 0u); digit++) {
            lower_count += atomicLoad(&histogram[digit]);
        }
        if (lower_count < rank) & (rank <= lower_count + key_count) {
            selected_bucket = Bucket(lane, rank - lower_count, key_count);
        }
        let bucket = workgroupUniformLoad(&selected_bucket);
        prefix |= word_mask * (bucket.digit << shift);
        prefix_mask |= word_mask * (255u << shift);
        rank = bucket.rank;
        if rank == bucket.key_count {
            break;
        }
    }
    return prefix | ~prefix_mask;
}

@compute @workgroup_size(RADIX)
fn select_elites(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) lane: u32) {
    evaluation_start = group.x * selection.evaluation_stride;
    if selection.epsilon_feasible_count > 0u {
        epsilon_threshold = find_threshold(selection.epsilon_feasible_count, lane);
    }
    let threshold = find_threshold(selection.elite_count, lane);
    let output_start = group.x * (1u + 3u * selection.elite_count);
    for (var index = lane; index < selection.candidate_count; index += RADIX) {
        let key = read_key(index);
        if is_at_most(key, threshold) {
            let start = output_start + 1u + 3u * atomicAdd(&written_count, 1u);
            elites[start] = index;
            elites[start + 1u] = from_ordered_bits(key.y);
            elites[start + 2u] = from_ordered_bits(key.z);
        }
        if evaluations[evaluation_start + 3u * index + 2u] != 0u {
            atomicAdd(&flagged_count, 1u);
        }
    }
    workgroupBarrier();
    if lane == 0u {
        elites[output_start] = atomicLoad(&flagged_count);
    }
}
