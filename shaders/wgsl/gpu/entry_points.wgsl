// The GPU's entry points. A workgroup processes one chunk, whose replicates it assigns round-robin to its
// threads. The kernel generator supplies `evaluate_replicate`.

var<private> opaque_one: f32;
var<private> opaque_negative_zero: f32;
var<workgroup> lane_accumulators: array<Accumulator, CHUNK_LANES>;

// Initializes the thread's private state, and returns its workgroup's chunk.
fn begin_chunk(group: vec3<u32>, group_count: vec3<u32>, lane: u32) -> Chunk {
    let chunk = job.chunks[group.x];
    opaque_one = job.one;
    opaque_negative_zero = job.negative_zero;
    population_index = chunk.population_index;
    thread_index = group.x * u32(CHUNK_LANES) + lane;
    thread_count = group_count.x * u32(CHUNK_LANES);
    return chunk;
}

fn get_replicate(chunk: Chunk, offset: u32) -> Replicate {
    return offset_replicate(Replicate(chunk.first_low, chunk.first_high), offset);
}

@compute @workgroup_size(CHUNK_LANES)
fn sample_chunk(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) group_count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let chunk = begin_chunk(group, group_count, lane);
    let block_count = read_population_word(POPULATION_BLOCK_COUNT);
    for (var offset = lane; offset < chunk.replicate_count; offset += u32(CHUNK_LANES)) {
        sample_replicate(get_replicate(chunk, offset));
        let start = group.x * job.result_stride + offset * u32(block_count);
        for (var index = 0; index < block_count; index++) {
            results[start + u32(index)] = to_canonical_bits(read_register(index));
        }
    }
}

@compute @workgroup_size(CHUNK_LANES)
fn evaluate_chunk(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) group_count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let chunk = begin_chunk(group, group_count, lane);
    for (var offset = lane; offset < chunk.replicate_count; offset += u32(CHUNK_LANES)) {
        let evaluation = evaluate_replicate(get_replicate(chunk, offset));
        let start = group.x * job.result_stride + offset * u32(EVALUATION_WORDS);
        results[start] = encode_output(evaluation.predicate, evaluation.needs_f64);
        results[start + 1u] = encode_output(evaluation.objective, evaluation.needs_f64);
        results[start + 2u] = u32(evaluation.needs_f64);
    }
}

fn write_accumulator(start: u32, accumulator: Accumulator) {
    results[start] = accumulator.hit_count;
    results[start + 1u] = bitcast<u32>(accumulator.scale);
    results[start + 2u] = bitcast<u32>(accumulator.weight_sum);
    results[start + 3u] = bitcast<u32>(accumulator.squared_weight_sum);
    results[start + 4u] = bitcast<u32>(accumulator.best_objective);
    results[start + 5u] = accumulator.best_offset;
    results[start + 6u] = accumulator.flagged_count;
    results[start + 7u] = accumulator.first_flagged_offset;
    results[start + 8u] = accumulator.last_flagged_offset;
}

@compute @workgroup_size(CHUNK_LANES)
fn accumulate_chunk(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) group_count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    let chunk = begin_chunk(group, group_count, lane);
    var accumulator = create_accumulator();
    for (var offset = lane; offset < chunk.replicate_count; offset += u32(CHUNK_LANES)) {
        let evaluation = evaluate_replicate(get_replicate(chunk, offset));
        accumulator = accumulate_replicate(accumulator, evaluation, offset, chunk.replicate_count);
    }
    for (var stride = u32(CHUNK_LANES) >> 1u; stride > 0u; stride >>= 1u) {
        lane_accumulators[lane] = accumulator;
        workgroupBarrier();
        accumulator = merge_accumulators(accumulator, lane_accumulators[lane ^ stride]);
        workgroupBarrier();
    }
    if lane == 0u {
        write_accumulator(group.x * job.result_stride, accumulator);
    }
}

// The arithmetic probe. Each replicate reads three operands from its quad of the tape, and writes a
// fused multiply-add, an unfused one, and a sum that reassociation would change.
@compute @workgroup_size(CHUNK_LANES)
fn probe_arithmetic(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) group_count: vec3<u32>,
    @builtin(local_invocation_index) lane: u32,
) {
    begin_chunk(group, group_count, lane);
    let x = read_tape_quad(i32(thread_index));
    results[3u * thread_index] = encode_output(fma_exact(x.a, x.b, x.c), false);
    results[3u * thread_index + 1u] = encode_output(add_exact(multiply_exact(x.a, x.b), x.c), false);
    results[3u * thread_index + 2u] = encode_output(subtract_exact(add_exact(x.a, x.c), x.c), false);
}
