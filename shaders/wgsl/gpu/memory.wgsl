// The GPU's bindings, and its implementations of the memory access functions.

// Consecutive replicates of the population that starts at the quad `population_index`.
struct Chunk {
    population_index: i32,
    first_low: u32,
    first_high: u32,
    replicate_count: u32,
}

struct Job {
    // 1 and −0, which the compiler cannot constant-fold: see the arithmetic functions.
    one: f32,
    negative_zero: f32,
    // The number of words of `results` for each chunk.
    result_stride: u32,
    padding: u32,
    chunks: array<Chunk>,
}

@group(0) @binding(0) var<storage, read> job: Job;
// The populations and the tape are each bound twice, because one vector load is cheaper than four scalar ones.
@group(0) @binding(1) var<storage, read> population_words: array<i32>;
@group(0) @binding(2) var<storage, read> population_quads: array<vec4<i32>>;
@group(0) @binding(3) var<storage, read> tape_words: array<i32>;
@group(0) @binding(4) var<storage, read> tape_quads: array<vec4<f32>>;
// The layout is [register][thread], so that the accesses of adjacent threads coalesce.
@group(0) @binding(5) var<storage, read_write> registers: array<f32>;
@group(0) @binding(6) var<storage, read_write> results: array<u32>;

var<private> population_index: i32;
var<private> thread_index: u32;
var<private> thread_count: u32;

fn read_population_word(index: i32) -> i32 {
    return population_words[4 * population_index + index];
}

fn read_population_quad(index: i32) -> Quad {
    let quad = bitcast<vec4<f32>>(population_quads[population_index + index]);
    return Quad(quad.x, quad.y, quad.z, quad.w);
}

fn read_block(index: i32) -> Block {
    let quad = population_quads[population_index + POPULATION_BLOCKS + index];
    return Block(bitcast<f32>(quad.x), bitcast<f32>(quad.y), bitcast<f32>(quad.z), quad.w);
}

fn read_tape_word(offset: i32) -> i32 {
    return tape_words[offset];
}

fn read_tape_quad(index: i32) -> Quad {
    let quad = tape_quads[index];
    return Quad(quad.x, quad.y, quad.z, quad.w);
}

fn gather_tape_values(offset: u32) -> f32 {
    return bitcast<f32>(tape_words[offset]);
}

fn read_instruction(offset: i32) -> Instruction {
    return Instruction(
        tape_words[offset],
        tape_words[offset + 1],
        tape_words[offset + 2],
        tape_words[offset + 3],
        tape_words[offset + 4],
        tape_words[offset + 5],
        tape_words[offset + 6],
        tape_words[offset + 7],
    );
}

fn read_register(address: i32) -> f32 {
    return registers[u32(address) * thread_count + thread_index];
}

fn write_register(address: i32, value: f32) {
    registers[u32(address) * thread_count + thread_index] = value;
}
