// Counter-based random streams: each is a pure function of a key and a counter.
//
// Threefry4x32-13 (Salmon, Moraes, Dror and Shaw, 2011) hashes the key and the counter to the state
// of a xoshiro128++ generator (Blackman and Vigna, 2021). Neither needs the widening multiplication
// that WGSL lacks.

// Four words: a key, a counter, or the state of a stream.
struct Stream {
    a: u32,
    b: u32,
    c: u32,
    d: u32,
}

fn rotate_left(word: u32, bit_count: i32) -> u32 {
    return (word << u32(bit_count)) | (word >> u32(32 - bit_count));
}

// One round of Threefry. It swaps b and d, which is the permutation between rounds.
fn apply_round(x: Stream, first_rotation: i32, second_rotation: i32) -> Stream {
    let a = x.a + x.b;
    let c = x.c + x.d;
    return Stream(a, rotate_left(x.d, second_rotation) ^ c, c, rotate_left(x.b, first_rotation) ^ a);
}

fn apply_rounds_1_to_4(x: Stream) -> Stream {
    return apply_round(apply_round(apply_round(apply_round(x, 10, 26), 11, 21), 13, 27), 23, 5);
}

fn apply_rounds_5_to_8(x: Stream) -> Stream {
    return apply_round(apply_round(apply_round(apply_round(x, 6, 20), 17, 11), 25, 10), 18, 20);
}

fn add_key(x: Stream, a: u32, b: u32, c: u32, d: u32) -> Stream {
    return Stream(x.a + a, x.b + b, x.c + c, x.d + d);
}

fn open_stream(key: Stream, counter: Stream) -> Stream {
    let parity = 0x1bd11bdau ^ key.a ^ key.b ^ key.c ^ key.d;
    var x = add_key(counter, key.a, key.b, key.c, key.d);
    x = add_key(apply_rounds_1_to_4(x), key.b, key.c, key.d, parity + 1u);
    x = add_key(apply_rounds_5_to_8(x), key.c, key.d, parity, key.a + 2u);
    x = add_key(apply_rounds_1_to_4(x), key.d, parity, key.a, key.b + 3u);
    x = apply_round(x, 6, 20);
    return Stream(x.a, x.d, x.c, x.b);
}

fn next_word(stream: ptr<function, Stream>) -> u32 {
    let s = *stream;
    let c = s.c ^ s.a;
    let d = s.d ^ s.b;
    *stream = Stream(s.a ^ d, s.b ^ c, c ^ (s.b << 9u), rotate_left(d, 11));
    return rotate_left(s.a + s.d, 7) + s.a;
}

// Maps the top 23 bits of `word` to an odd multiple of 2⁻²⁴: never 0 or 1, and symmetric about ½.
fn to_unit_interval(word: u32) -> f32 {
    return bitcast<f32>((word >> 9u) | ONE_BITS) - 0x1.fffffep-1;
}

fn next_uniform(stream: ptr<function, Stream>) -> f32 {
    return to_unit_interval(next_word(stream));
}
