//! Generates the WGSL function `evaluate_replicate` from a tape's schedule.
//!
//! Each fused loop becomes one WGSL loop that calls the shaders' operations directly, in the interpreter's order
//! of evaluation. A temporary vector is a `let`. Every constant is read from a buffer, so the source depends
//! only on the structure of the tape.

use baresim_model::expr::Reduction;
use baresim_shaders::Operation;
use baresim_shaders::kernels::TILE_LENGTH;

use crate::tape::{Instruction, Loop, Opcode, Schedule, Slice, Storage};

/// The number of values that a thread may store in private arrays. Any others go to the register buffer.
const MAX_PRIVATE_VALUE_COUNT: usize = 512;

/// A loop without a sampler is unrolled completely if that gives at most this many statements. Its arrays then
/// have constant indices, and stay in registers.
const MAX_UNROLLED_STATEMENT_COUNT: usize = 192;

/// A short loop with a cheap sampler is unrolled by this factor, which amortizes its control flow.
const UNROLL_FACTOR: usize = 4;
const MAX_SHORT_LOOP_STATEMENT_COUNT: usize = 16;

const TILE_LEN: usize = TILE_LENGTH as usize;

/// Where the generated code keeps a virtual register.
#[derive(Clone, Copy)]
enum Location {
    Temporary,
    Scalar,
    PrivateArray,
    /// The register buffer, from this address on.
    Buffer(usize),
}

/// The statements of one loop, by where they run.
#[derive(Default)]
struct LoopSource {
    before_loop: Vec<String>,
    before_tile: Vec<String>,
    body: Vec<String>,
    after_tile: Vec<String>,
}

/// The properties of a job and a device that the generated code depends on.
#[derive(Clone, Copy)]
pub(super) struct GeneratorOptions {
    pub(super) has_logarithms: bool,
    pub(super) unrolls_loops: bool,
    pub(super) has_cheap_sampler: bool,
}

struct Generator {
    locations: Vec<Location>,
    options: GeneratorOptions,
}

/// Returns the source, and the number of registers that each thread needs in the register buffer.
pub(super) fn generate_evaluator(schedule: &Schedule, options: GeneratorOptions) -> (String, usize) {
    let (mut declarations, mut statements) =
        (String::new(), vec!["var range = create_range_tracker();".to_owned()]);
    let (mut locations, mut private_value_count, mut buffer_register_count) = (Vec::new(), 0, 0);
    for (index, register) in schedule.registers.iter().enumerate() {
        locations.push(if register.is_temporary || register.len == 0 {
            Location::Temporary
        } else if register.len == 1 {
            statements.push(format!("var r{index}: f32;"));
            Location::Scalar
        } else if private_value_count + register.len <= MAX_PRIVATE_VALUE_COUNT {
            private_value_count += register.len;
            declarations += &format!("var<private> r{index}: array<f32, {}>;\n", register.len);
            Location::PrivateArray
        } else {
            buffer_register_count += register.len;
            Location::Buffer(buffer_register_count - register.len)
        });
    }
    let generator = Generator { locations, options };
    statements.extend(schedule.loops.iter().flat_map(|fused_loop| generator.generate_loop(fused_loop)));
    let outputs = Vec::from_iter(schedule.outputs.iter().map(|&output| generator.read_entry(output, "0")));
    statements.push(format!("return Evaluation({}, needs_f64(range));", outputs.join(", ")));
    let function = create_block("fn evaluate_replicate(replicate: Replicate) -> Evaluation", statements);
    (declarations + &function.join("\n") + "\n", buffer_register_count)
}

/// Returns the lines of `header { lines }`.
fn create_block(header: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let body = lines.into_iter().map(|line| format!("    {line}"));
    std::iter::once(format!("{header} {{").trim_start().to_owned())
        .chain(body)
        .chain(["}".to_owned()])
        .collect()
}

fn get_reduction_function(reduction: Reduction) -> &'static str {
    let operation = match reduction {
        Reduction::Sum => Operation::PartialSum,
        Reduction::Product => Operation::Multiply,
        Reduction::Maximum => Operation::Maximum,
        Reduction::Minimum => Operation::Minimum,
    };
    operation.function_name()
}

/// The expression `base + index`, folded if `index` is a literal.
fn add_index(base: usize, index: &str) -> String {
    match index.parse::<usize>() {
        Ok(literal) => (base + literal).to_string(),
        Err(_) if base == 0 => index.to_owned(),
        Err(_) => format!("{base} + {index}"),
    }
}

impl Generator {
    fn generate_loop(&self, fused_loop: &Loop) -> Vec<String> {
        let len = fused_loop.len;
        if len == 1 {
            let generate_scalar = |instruction| {
                let mut source = LoopSource::default();
                self.generate_instruction(instruction, "0", &mut source);
                [source.before_loop, source.before_tile, source.body, source.after_tile].concat()
            };
            return fused_loop.instructions.iter().flat_map(generate_scalar).collect();
        }
        let generate_entry = |index: &str| {
            let mut source = LoopSource::default();
            fused_loop
                .instructions
                .iter()
                .for_each(|instruction| self.generate_instruction(instruction, index, &mut source));
            source
        };
        let LoopSource { before_loop, before_tile, body, after_tile } = generate_entry("i");
        let (tile_header, start, end) = match len {
            ..=TILE_LEN => (String::new(), "0".to_owned(), len.to_string()),
            _ => (
                format!("for (var tile_start = 0; tile_start < {len}; tile_start += TILE_LENGTH)"),
                "tile_start".to_owned(),
                format!("min(tile_start + TILE_LENGTH, {len})"),
            ),
        };
        let GeneratorOptions { unrolls_loops, has_cheap_sampler, .. } = self.options;
        let has_sampler =
            fused_loop.instructions.iter().any(|instruction| instruction.opcode == Opcode::Sample);
        let entries = if unrolls_loops
            && !has_sampler
            && len <= TILE_LEN
            && len * body.len() <= MAX_UNROLLED_STATEMENT_COUNT
        {
            (0..len).flat_map(|index| create_block("", generate_entry(&index.to_string()).body)).collect()
        } else if unrolls_loops
            && has_sampler
            && has_cheap_sampler
            && body.len() <= MAX_SHORT_LOOP_STATEMENT_COUNT
        {
            let copies = (0..UNROLL_FACTOR)
                .flat_map(|copy| create_block("", generate_entry(&add_index(copy, "i")).body));
            let unrolled =
                create_block(&format!("for (; i + {UNROLL_FACTOR} <= {end}; i += {UNROLL_FACTOR})"), copies);
            let remainder = (!len.is_multiple_of(UNROLL_FACTOR))
                .then(|| create_block(&format!("for (; i < {end}; i++)"), body));
            [vec![format!("var i = {start};")], unrolled, remainder.unwrap_or_default()].concat()
        } else {
            create_block(&format!("for (var i = {start}; i < {end}; i++)"), body)
        };
        [before_loop, create_block(&tile_header, [before_tile, entries, after_tile].concat())].concat()
    }

    /// Appends the statements of `instruction` for the entry at `index`.
    fn generate_instruction(&self, instruction: &Instruction, index: &str, source: &mut LoopSource) {
        let Instruction { opcode, len, destination, ref operands } = *instruction;
        let read_operand = |position: usize| {
            self.read_entry(operands[position], if operands[position].len == 1 { "0" } else { index })
        };
        let accumulator = format!("a{}_{}", destination.register().unwrap_or_default(), destination.offset);
        let is_tiled = len > TILE_LEN;
        let value = match opcode {
            Opcode::Sample => {
                let tile_start = if is_tiled { "tile_start" } else { "0" };
                source.before_tile.push(format!("var stream = open_tile_stream(replicate, {tile_start});"));
                source.body.push(format!("let block = read_block({index});"));
                let variate = "sample_block(block, &stream)";
                if self.options.has_logarithms {
                    format!("decode_variate(block, {variate})")
                } else {
                    variate.to_owned()
                }
            }
            Opcode::Elementwise(operation) => {
                let arguments = Vec::from_iter((0..operands.len()).map(read_operand));
                format!("{}({}, &range)", operation.function_name(), arguments.join(", "))
            }
            Opcode::Deviate { first_quad } | Opcode::AddCenter { first_quad } => {
                let function =
                    if matches!(opcode, Opcode::Deviate { .. }) { "compute_deviation" } else { "add_center" };
                format!(
                    "{function}({}, read_population_quad({}), &range)",
                    read_operand(0),
                    add_index(first_quad, index)
                )
            }
            Opcode::Scan => {
                source.before_loop.push(format!("var {accumulator} = 0.0;"));
                source
                    .body
                    .push(format!("{accumulator} = op_add({accumulator}, {}, &range);", read_operand(0)));
                accumulator
            }
            Opcode::ReduceSegments { reduction, segment_len } => {
                let [first, next] = ["0", "j"]
                    .map(|j| self.read_entry(operands[0], &format!("{segment_len} * ({index}) + {j}")));
                let step = format!(
                    "{accumulator} = {}({accumulator}, {next}, &range);",
                    get_reduction_function(reduction)
                );
                source.body.push(format!("var {accumulator} = {first};"));
                source.body.extend(create_block(&format!("for (var j = 1; j < {segment_len}; j++)"), [step]));
                format!("track_range({accumulator}, &range)")
            }
            Opcode::SparseProduct { table_offset, .. } => {
                let [start, end] =
                    [0, 1].map(|row| format!("read_tape_word({})", add_index(table_offset + row, index)));
                let entry = self.read_entry(operands[0], "read_tape_word(term)");
                let step =
                    format!("{accumulator} = fma_exact(read_tape_value(term + 1), {entry}, {accumulator});");
                source.body.push(format!("var {accumulator} = 0.0;"));
                source.body.extend(create_block(
                    &format!("for (var term = {start}; term < {end}; term += 2)"),
                    [step],
                ));
                format!("track_range({accumulator}, &range)")
            }
            Opcode::Reduce(reduction) => {
                let function = get_reduction_function(reduction);
                source.before_tile.push(format!("var {accumulator} = {};", read_operand(1)));
                source
                    .body
                    .push(format!("{accumulator} = {function}({accumulator}, {}, &range);", read_operand(0)));
                let mut total = accumulator;
                if is_tiled {
                    source.before_loop.push(self.write_entry(destination, "0", &read_operand(1)));
                    total = format!("{function}({}, {total}, &range)", self.read_entry(destination, "0"));
                }
                return source.after_tile.push(self.write_entry(
                    destination,
                    "0",
                    &format!("track_range({total}, &range)"),
                ));
            }
            Opcode::DenseProduct { first_quad, is_in_population } => {
                let read_quad = if is_in_population { "read_population_quad" } else { "read_tape_quad" };
                source.body.push(format!("let {accumulator}_x = {};", read_operand(0)));
                for row in 0..destination.len {
                    let (sum, column) =
                        (format!("{accumulator}_{row}"), format!("{accumulator}_panel{}", row / 4));
                    if row % 4 == 0 {
                        source.body.push(format!(
                            "let {column} = {read_quad}({});",
                            add_index(first_quad + row / 4 * len, index)
                        ));
                    }
                    source.before_tile.push(format!("var {sum} = 0.0;"));
                    source.body.push(format!(
                        "{sum} = fma_exact({column}.{}, {accumulator}_x, {sum});",
                        ["a", "b", "c", "d"][row % 4]
                    ));
                    let (row, mut total) = (&row.to_string(), sum);
                    if is_tiled {
                        source.before_loop.push(self.write_entry(destination, row, "0.0"));
                        total = format!("add_exact({}, {total})", self.read_entry(destination, row));
                    }
                    source.after_tile.push(self.write_entry(destination, row, &total));
                }
                return;
            }
        };
        source.body.push(self.write_entry(destination, index, &value));
    }

    /// Returns the expression of the entry of `slice` at `index`.
    fn read_entry(&self, slice: Slice, index: &str) -> String {
        let Storage::Register(register) = slice.storage else {
            return format!("read_tape_value({})", add_index(slice.offset, index));
        };
        match self.locations[register] {
            Location::Temporary | Location::Scalar => format!("r{register}"),
            Location::PrivateArray => format!("r{register}[{}]", add_index(slice.offset, index)),
            Location::Buffer(base) => format!("read_register({})", add_index(base + slice.offset, index)),
        }
    }

    /// Returns the statement that sets the entry of `slice` at `index` to `value`.
    fn write_entry(&self, slice: Slice, index: &str, value: &str) -> String {
        match slice.register().map(|register| self.locations[register]) {
            Some(Location::Temporary) => format!("let {} = {value};", self.read_entry(slice, index)),
            Some(Location::Buffer(base)) => {
                format!("write_register({}, {value});", add_index(base + slice.offset, index))
            }
            _ => format!("{} = {value};", self.read_entry(slice, index)),
        }
    }
}
