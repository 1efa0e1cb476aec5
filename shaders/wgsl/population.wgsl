// The layout of a population's buffer, and the sampling of its blocks.
//
// A sampler is a function `draw_NAME` of a `Block` and of either a stream or one word of it.
//
// The buffer is an array of quads (four words): the stream key, the sizes, one `Block` for each
// block and one of padding, the parameters that the tape reads, and the samplers' constant pool.

// Quad indices. The key is the seed's two words, the pass index and the population index.
const POPULATION_KEY: i32 = 0;
const POPULATION_BLOCKS: i32 = 2;

// Word indices: the number of blocks, and whether any sampler returns a logarithm.
const POPULATION_BLOCK_COUNT: i32 = 4;
const POPULATION_HAS_LOGARITHMS: i32 = 5;

// Each tile of blocks has its own stream, and its own partial sums, which limits rounding error.
const TILE_LENGTH: i32 = 64;

// A smaller draw is clamped to this value, which is just below the safe range.
const MIN_DRAW = 0x1p-63;

struct Quad {
    a: f32,
    b: f32,
    c: f32,
    d: f32,
}

// The first three constants of a block's sampler. `descriptor` packs the sampler's ID, whether it
// returns a logarithm, and the quad index of its constants in the pool, if it has more than three.
struct Block {
    a: f32,
    b: f32,
    c: f32,
    descriptor: i32,
}

const SAMPLER_ID_MASK: i32 = 15;
const LOGARITHM_FLAG: i32 = 16;
const POOL_INDEX_FACTOR: i32 = 32;

// The 64-bit index of a replicate.
struct Replicate {
    low: u32,
    high: u32,
}

// The entries from `start` to `start + length` of a vector. `start` is a multiple of TILE_LENGTH.
struct Tile {
    start: i32,
    length: i32,
}

fn offset_replicate(first: Replicate, offset: u32) -> Replicate {
    let low = first.low + offset;
    return Replicate(low, first.high + u32(low < offset));
}

fn get_sampler_id(block: Block) -> i32 {
    return block.descriptor & SAMPLER_ID_MASK;
}

fn get_pool_index(block: Block) -> i32 {
    return block.descriptor >> 5u;
}

// The constant at `index` of a sampler that has more than three.
fn read_constant(block: Block, index: i32) -> f32 {
    return bitcast<f32>(read_population_word(4 * get_pool_index(block) + index));
}

fn open_tile_stream(replicate: Replicate, tile_start: i32) -> Stream {
    let key = read_population_quad(POPULATION_KEY);
    return open_stream(
        Stream(bitcast<u32>(key.a), bitcast<u32>(key.b), bitcast<u32>(key.c), bitcast<u32>(key.d)),
        Stream(replicate.low, replicate.high, u32(tile_start), 0u),
    );
}

// Exponentiates `variate` if the sampler of `block` returns a logarithm.
fn decode_variate(block: Block, variate: f32) -> f32 {
    var value = variate;
    if (block.descriptor & LOGARITHM_FLAG) != 0 {
        value = max(exponential(variate), MIN_DRAW);
    }
    return value;
}

// Writes one word of `stream` to a register for each block of the run that starts at `start`, and returns the
// run's end. The samplers that transform one word read it from there: on the CPU, two short loops are faster
// than one whose values do not fit in its registers.
fn execute_word_run(start: i32, end: i32, destination: i32, stream: ptr<function, Stream>) -> i32 {
    let sampler_id = get_sampler_id(read_block(start));
    var index = start;
    while (index < end) & (get_sampler_id(read_block(index)) == sampler_id) {
        write_register(destination + index, bitcast<f32>(next_word(stream)));
        index++;
    }
    return index;
}

// Writes the samplers' outputs for the blocks of `tile` to the registers from `destination` on.
fn sample_tile(replicate: Replicate, tile: Tile, destination: i32) {
    var stream = open_tile_stream(replicate, tile.start);
    var index = tile.start;
    while index < tile.start + tile.length {
        index = sample_run(index, tile.start + tile.length, destination - tile.start, &stream);
    }
}

// Writes the samplers' outputs for all blocks to the registers from 0 on.
fn sample_replicate(replicate: Replicate) {
    let block_count = read_population_word(POPULATION_BLOCK_COUNT);
    for (var start = 0; start < block_count; start += TILE_LENGTH) {
        sample_tile(replicate, Tile(start, min(TILE_LENGTH, block_count - start)), start);
    }
}
