//! Generates the WGSL functions that dispatch to a sampler or an operation, because WGSL has no function
//! pointers. A GPU kernel includes only the cases that it uses.

/// Returns the source of `sample_block` and `sample_run` for `samplers`, given as (ID, function name, number of
/// word parameters).
///
/// `sample_run` samples the consecutive blocks that share a sampler in one loop, and returns the next index.
pub(crate) fn generate_sampler_dispatch(samplers: &[(usize, &str, usize)]) -> String {
    let generate_call = |name: &str, word_count: usize| {
        format!("{name}(block, {})", if word_count == 0 { "stream" } else { "next_word(stream)" })
    };
    let [mut block_cases, mut run_cases, mut run_functions]: [String; 3] = Default::default();
    for (position, &(id, name, word_count)) in samplers.iter().enumerate() {
        let label = if position + 1 == samplers.len() { "default".into() } else { format!("case {id}") };
        block_cases += &format!("        {label} {{ variate = {}; }}\n", generate_call(name, word_count));
        if word_count == 0 {
            run_cases +=
                &format!("        case {id} {{ next = execute_{name}(start, end, destination, stream); }}\n");
            run_functions += &format!(
                "
fn execute_{name}(start: i32, end: i32, destination: i32, stream: ptr<function, Stream>) -> i32 {{
    var index = start;
    while (index < end) & (get_sampler_id(read_block(index)) == {id}) {{
        write_register(destination + index, {name}(read_block(index), stream));
        index++;
    }}
    return index;
}}
"
            );
        } else {
            run_cases += &format!(
                "        case {id} {{
            next = execute_word_run(start, end, destination, stream);
            execute_{name}(start, next, destination);
        }}\n"
            );
            run_functions += &format!(
                "
fn execute_{name}(start: i32, end: i32, destination: i32) {{
    for (var index = start; index < end; index++) {{
        let word = bitcast<u32>(read_register(destination + index));
        write_register(destination + index, {name}(read_block(index), word));
    }}
}}
"
            );
        }
    }
    let block_body = match *samplers {
        [] => "return 0.0;".into(),
        [(_, name, word_count)] => format!("return {};", generate_call(name, word_count)),
        _ => format!(
            "var variate: f32;\n    switch get_sampler_id(block) {{\n{block_cases}    }}\n    return variate;"
        ),
    };
    format!(
        "
fn sample_block(block: Block, stream: ptr<function, Stream>) -> f32 {{
    {block_body}
}}
{run_functions}
fn sample_run(start: i32, end: i32, destination: i32, stream: ptr<function, Stream>) -> i32 {{
    var next = end;
    switch get_sampler_id(read_block(start)) {{
{run_cases}        default {{}}
    }}
    return next;
}}
"
    )
}

/// Returns the source of `dispatch_elementwise` for `operations`, given as (ID, function name, operand count).
pub(crate) fn generate_operation_dispatch(operations: &[(usize, &str, usize)]) -> String {
    const PARAMETERS: &str =
        "instruction: Instruction, operands: Operands, range: ptr<function, RangeTracker>";
    let (mut cases, mut functions) = (String::new(), String::new());
    for &(id, name, operand_count) in operations {
        let arguments = ["a", "b", "c", "d"][..operand_count]
            .iter()
            .map(|operand| format!("read_operand(instruction.{operand}, operands.tile.start, i), "));
        cases += &format!("        case {id} {{ execute_{name}(instruction, operands, range); }}\n");
        functions += &format!(
            "
fn execute_{name}({PARAMETERS}) {{
    for (var i = 0; i < operands.tile.length; i++) {{
        write_register(operands.destination + i, {name}({}range));
    }}
}}
",
            arguments.collect::<String>()
        );
    }
    format!(
        "{functions}
fn dispatch_elementwise({PARAMETERS}) {{
    switch instruction.parameter {{
{cases}        default {{}}
    }}
}}
"
    )
}
