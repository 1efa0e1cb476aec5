// The tape interpreter. The CPU runs every tape with it, and the GPU those too long to compile.
//
// A tape is an array of words: a header, constants and tables, and then a sequence of loops. A loop is
// its length, the offset of its end, and its instructions. It is strip-mined: every instruction runs
// on one tile before the next tile starts, so that a temporary vector needs only one tile of registers.

// The header: the offsets of the first loop and of the end, and the operands of the three outputs.
const TAPE_START: i32 = 0;
const TAPE_END: i32 = 1;
const TAPE_OUTPUTS: i32 = 2;
const TAPE_HEADER_WORDS: i32 = 8;

const LOOP_HEADER_WORDS: i32 = 2;
const INSTRUCTION_WORDS: i32 = 8;

// `destination` and `a` to `d` are encoded operands. The opcode defines `parameter` and `count`.
struct Instruction {
    opcode: i32,
    destination: i32,
    a: i32,
    b: i32,
    c: i32,
    d: i32,
    parameter: i32,
    count: i32,
}

// `parameter` is the ID of an `op_` function.
const OPCODE_ELEMENTWISE: i32 = 0;
const OPCODE_SAMPLE: i32 = 1;
// `compute_deviation` and `add_center`. `parameter` is the population's quad for the first entry.
const OPCODE_DEVIATE: i32 = 2;
const OPCODE_ADD_CENTER: i32 = 3;
// `parameter` is a reduction. The first reduces all of `a` from the identity `b`. The second reduces
// each segment of `count` entries.
const OPCODE_REDUCE: i32 = 4;
const OPCODE_REDUCE_SEGMENTS: i32 = 5;
// Prefix sums of `a`. The register `b` carries the sum between tiles.
const OPCODE_SCAN: i32 = 6;
// A product with a matrix in compressed sparse row layout. Its row offsets start at the word
// `parameter`, and point to pairs of a column index and a coefficient.
const OPCODE_SPARSE_PRODUCT: i32 = 7;
// A product with a dense matrix of `count` rows, in the tape or in the population. It starts at the quad
// `parameter`, and is stored in panels of four rows, with one quad for each column.
const OPCODE_DENSE_PRODUCT: i32 = 8;
const OPCODE_POPULATION_PRODUCT: i32 = 9;

const REDUCTION_SUM: i32 = 0;
const REDUCTION_PRODUCT: i32 = 1;
const REDUCTION_MAXIMUM: i32 = 2;
const REDUCTION_MINIMUM: i32 = 3;

// An encoded operand is its address times OPERAND_ADDRESS_FACTOR, plus these flags: whether it is a
// vector, whether it is stored in full and not one tile at a time, and whether it is in the tape.
const OPERAND_IS_VECTOR: i32 = 1;
const OPERAND_IS_STORED: i32 = 2;
const OPERAND_IS_CONSTANT: i32 = 4;
const OPERAND_ADDRESS_FACTOR: i32 = 8;

// The address of the entry of `operand` at the start of a tile.
fn get_address(operand: i32, tile_start: i32) -> i32 {
    return (operand >> 3u) + select(0, tile_start, (operand & OPERAND_IS_STORED) != 0);
}

// The entry of `operand` at `index` in the tile.
fn read_operand(operand: i32, tile_start: i32, index: i32) -> f32 {
    let address = get_address(operand, tile_start) + index * (operand & OPERAND_IS_VECTOR);
    var value: f32;
    if (operand & OPERAND_IS_CONSTANT) != 0 {
        value = read_tape_value(address);
    } else {
        value = read_register(address);
    }
    return value;
}

fn read_tape_value(offset: i32) -> f32 {
    return bitcast<f32>(read_tape_word(offset));
}

// An instruction's tile, with the addresses of its first result and of its first operand's first entry.
struct Operands {
    tile: Tile,
    destination: i32,
    source: i32,
}

fn execute_decode(operands: Operands) {
    for (var i = 0; i < operands.tile.length; i++) {
        let variate = read_register(operands.destination + i);
        write_register(operands.destination + i, decode_variate(read_block(operands.tile.start + i), variate));
    }
}

fn execute_deviate(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    for (var i = 0; i < operands.tile.length; i++) {
        let parameters = read_population_quad(instruction.parameter + operands.tile.start + i);
        write_register(operands.destination + i, compute_deviation(read_register(operands.source + i), parameters, range));
    }
}

fn execute_add_center(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    for (var i = 0; i < operands.tile.length; i++) {
        let parameters = read_population_quad(instruction.parameter + operands.tile.start + i);
        write_register(operands.destination + i, add_center(read_register(operands.source + i), parameters, range));
    }
}

fn combine(reduction: i32, a: f32, b: f32, range: ptr<function, RangeTracker>) -> f32 {
    var result: f32;
    switch reduction {
        case REDUCTION_SUM { result = op_partial_sum(a, b, range); }
        case REDUCTION_PRODUCT { result = op_multiply(a, b, range); }
        case REDUCTION_MAXIMUM { result = op_maximum(a, b, range); }
        default { result = op_minimum(a, b, range); }
    }
    return result;
}

// Reduces `initial` and the registers from `start` to `end`, in order.
fn reduce_registers(reduction: i32, initial: f32, start: i32, end: i32, range: ptr<function, RangeTracker>) -> f32 {
    var result = initial;
    for (var address = start; address < end; address++) {
        result = combine(reduction, result, read_register(address), range);
    }
    return result;
}

fn execute_reduce(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    let identity = read_operand(instruction.b, 0, 0);
    var total = reduce_registers(instruction.parameter, identity, operands.source, operands.source + operands.tile.length, range);
    if operands.tile.start > 0 {
        total = combine(instruction.parameter, read_register(operands.destination), total, range);
    }
    write_register(operands.destination, track_range(total, range));
}

fn execute_reduce_segments(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    for (var i = 0; i < operands.tile.length; i++) {
        let start = operands.source + (operands.tile.start + i) * instruction.count;
        let result = reduce_registers(instruction.parameter, read_register(start), start + 1, start + instruction.count, range);
        write_register(operands.destination + i, track_range(result, range));
    }
}

fn execute_scan(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    let carry = get_address(instruction.b, 0);
    var total = select(0.0, read_register(carry), operands.tile.start > 0);
    for (var i = 0; i < operands.tile.length; i++) {
        total = op_add(total, read_register(operands.source + i), range);
        write_register(operands.destination + i, total);
    }
    write_register(carry, total);
}

fn execute_sparse_product(instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>) {
    for (var i = 0; i < operands.tile.length; i++) {
        let row = instruction.parameter + operands.tile.start + i;
        let end = read_tape_word(row + 1);
        var sum = 0.0;
        for (var term = read_tape_word(row); term < end; term += 2) {
            sum = fma(read_tape_value(term + 1), read_register(operands.source + read_tape_word(term)), sum);
        }
        write_register(operands.destination + i, track_range(sum, range));
    }
}

// `column_count` is the length of the loop. The destination is padded to a multiple of four registers.
fn execute_dense_product(instruction: Instruction, operands: Operands, column_count: i32, opcode: i32) {
    for (var row = 0; row < instruction.count; row += 4) {
        let panel = instruction.parameter + (row >> 2u) * column_count + operands.tile.start;
        var sums = Quad(0.0, 0.0, 0.0, 0.0);
        for (var i = 0; i < operands.tile.length; i++) {
            var column: Quad;
            if opcode == OPCODE_DENSE_PRODUCT {
                column = read_tape_quad(panel + i);
            } else {
                column = read_population_quad(panel + i);
            }
            let x = read_register(operands.source + i);
            sums = Quad(fma(column.a, x, sums.a), fma(column.b, x, sums.b), fma(column.c, x, sums.c), fma(column.d, x, sums.d));
        }
        let address = operands.destination + row;
        if operands.tile.start > 0 {
            sums = Quad(
                read_register(address) + sums.a,
                read_register(address + 1) + sums.b,
                read_register(address + 2) + sums.c,
                read_register(address + 3) + sums.d,
            );
        }
        write_register(address, sums.a);
        write_register(address + 1, sums.b);
        write_register(address + 2, sums.c);
        write_register(address + 3, sums.d);
    }
}

fn dispatch_instruction(instruction: Instruction, replicate: Replicate, tile: Tile, loop_length: i32, range: ptr<function, RangeTracker>) {
    let operands = Operands(tile, get_address(instruction.destination, tile.start), get_address(instruction.a, tile.start));
    switch instruction.opcode {
        case OPCODE_SAMPLE {
            sample_tile(replicate, tile, operands.destination);
            if read_population_word(POPULATION_HAS_LOGARITHMS) != 0 {
                execute_decode(operands);
            }
        }
        case OPCODE_DEVIATE { execute_deviate(instruction, operands, range); }
        case OPCODE_ADD_CENTER { execute_add_center(instruction, operands, range); }
        case OPCODE_REDUCE { execute_reduce(instruction, operands, range); }
        case OPCODE_REDUCE_SEGMENTS { execute_reduce_segments(instruction, operands, range); }
        case OPCODE_SCAN { execute_scan(instruction, operands, range); }
        case OPCODE_SPARSE_PRODUCT { execute_sparse_product(instruction, operands, range); }
        case OPCODE_DENSE_PRODUCT { execute_dense_product(instruction, operands, loop_length, OPCODE_DENSE_PRODUCT); }
        case OPCODE_POPULATION_PRODUCT { execute_dense_product(instruction, operands, loop_length, OPCODE_POPULATION_PRODUCT); }
        default { dispatch_elementwise(instruction, operands, range); }
    }
}

fn read_output(index: i32) -> f32 {
    return read_operand(read_tape_word(TAPE_OUTPUTS + index), 0, 0);
}

fn interpret_tape(replicate: Replicate) -> Evaluation {
    var range = create_range_tracker();
    var loop_offset = read_tape_word(TAPE_START);
    while loop_offset < read_tape_word(TAPE_END) {
        let loop_length = read_tape_word(loop_offset);
        let loop_end = read_tape_word(loop_offset + 1);
        for (var start = 0; start < loop_length; start += TILE_LENGTH) {
            let tile = Tile(start, min(TILE_LENGTH, loop_length - start));
            for (var offset = loop_offset + LOOP_HEADER_WORDS; offset < loop_end; offset += INSTRUCTION_WORDS) {
                dispatch_instruction(read_instruction(offset), replicate, tile, loop_length, &range);
            }
        }
        loop_offset = loop_end;
    }
    return Evaluation(read_output(0), read_output(1), read_output(2), needs_f64(range));
}
