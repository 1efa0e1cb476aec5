//! The compiler passes that the build script runs over the shaders. They are in the crate so that Cargo tests
//! them.

mod barrier;
mod expression;
mod statement;
mod translate;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{Module, Span};

use super::dispatch::{generate_operation_dispatch, generate_sampler_dispatch};

/// The GPU's memory access functions. The shared files need them for validation, and the CPU has its own.
const GPU_MEMORY_SOURCE: &str = include_str!("../../wgsl/gpu/memory.wgsl");

/// A function whose name has one of these prefixes is a sampler, or an elementwise operation.
const SAMPLER_PREFIX: &str = "draw_";
const OPERATION_PREFIX: &str = "op_";

/// The outputs of shader compilation.
pub(crate) struct CompiledShaders {
    /// Every function as SIMD Rust, the `i32` constants, and the enums of the samplers and the operations.
    pub rust_source: String,
    /// The shaders with optimization barriers inserted, without the dispatch functions.
    pub wgsl_source: String,
}

/// An error's span in the concatenated source, and its message.
struct ShaderError(Span, String);

fn fail_at<T>(span: Span, message: impl Into<String>) -> Result<T, ShaderError> {
    Err(ShaderError(span, message.into()))
}

/// Compiles `files`, given as (path, source) pairs. An error message includes the path and the line number.
pub(crate) fn compile_shaders(files: &[(String, String)]) -> Result<CompiledShaders, String> {
    let source: String = files.iter().map(|(_, text)| text.as_str()).collect();
    // The name and the number of f32 and u32 parameters of each function whose name has `prefix`.
    let find_functions = |prefix: &str| -> Vec<(&str, usize)> {
        let signatures = source.lines().filter_map(|line| line.strip_prefix("fn ")?.split_once('('));
        signatures
            .filter(|(name, _)| name.starts_with(prefix))
            .map(|(name, parameters)| {
                (name, parameters.matches(": f32").count() + parameters.matches(": u32").count())
            })
            .collect()
    };
    let (samplers, operations) = (find_functions(SAMPLER_PREFIX), find_functions(OPERATION_PREFIX));
    let [numbered_samplers, numbered_operations] = [&samplers, &operations].map(|functions| {
        Vec::from_iter(functions.iter().enumerate().map(|(id, &(name, count))| (id, name, count)))
    });
    let dispatch_source =
        generate_sampler_dispatch(&numbered_samplers) + &generate_operation_dispatch(&numbered_operations);
    let mut compiled = compile_source(&source, &dispatch_source, GPU_MEMORY_SOURCE)
        .map_err(|error| describe_error(files, error))?;
    compiled.rust_source += &generate_enum("Sampler", SAMPLER_PREFIX, &samplers);
    compiled.rust_source += &generate_enum("Operation", OPERATION_PREFIX, &operations);
    Ok(compiled)
}

/// Translates `source` and `cpu_source` to Rust, and inserts barriers in `source`. Both may use `gpu_source`.
fn compile_source(source: &str, cpu_source: &str, gpu_source: &str) -> Result<CompiledShaders, ShaderError> {
    let (module, info) = parse_and_validate(&[source, cpu_source, gpu_source].concat())?;
    let is_shared =
        |span: Span| span.to_range().is_none_or(|range| range.start < source.len() + cpu_source.len());
    Ok(CompiledShaders {
        rust_source: translate::translate_module(&module, &info, is_shared)?,
        wgsl_source: barrier::insert_barriers(source, &module, &info)?,
    })
}

fn describe_error(files: &[(String, String)], ShaderError(span, message): ShaderError) -> String {
    match locate_span(files, span) {
        Some((path, line)) => format!("{path}:{line}: {message}"),
        None => message,
    }
}

fn parse_and_validate(source: &str) -> Result<(Module, ModuleInfo), ShaderError> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| {
        let span = error.labels().next().map(|(span, _)| span);
        ShaderError(span.unwrap_or_default(), error.emit_to_string(source))
    })?;
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).map_err(|error| {
            let span = error.spans().last().map(|&(span, _)| span);
            ShaderError(span.unwrap_or_default(), error.emit_to_string(source))
        })?;
    Ok((module, info))
}

/// Returns the path and the line number at which `span`, a span of the concatenated source, starts.
fn locate_span(files: &[(String, String)], span: Span) -> Option<(&str, usize)> {
    let mut offset = span.to_range()?.start;
    for (path, text) in files {
        if offset < text.len() {
            return Some((path, 1 + text[..offset].matches('\n').count()));
        }
        offset -= text.len();
    }
    None
}

/// Generates an enum with one variant for each of `functions`, and the table of their names and operand counts.
fn generate_enum(type_name: &str, prefix: &str, functions: &[(&str, usize)]) -> String {
    let capitalize = |word: &str| word[..1].to_uppercase() + &word[1..];
    let to_variant_name =
        |(name, _): &(&str, usize)| name[prefix.len()..].split('_').map(capitalize).collect::<String>();
    let variants: Vec<String> = functions.iter().map(to_variant_name).collect();
    format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum {type_name} {{ {} }}
        impl {type_name} {{ pub const FUNCTIONS: &[(&str, usize)] = &{functions:?}; }}\n",
        variants.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile_test_shader(source: &str) -> Result<CompiledShaders, String> {
        compile_source(source, "", "")
            .map_err(|error| describe_error(&[("test.wgsl".into(), source.into())], error))
    }

    #[test]
    fn missing_declaration_is_reported() {
        let message = compile_shaders(&[("test.wgsl".into(), "const ONE = 1;\n".into())]).err().unwrap();
        assert!(message.contains("no definition"), "{message}");
    }

    #[test]
    fn float_arithmetic_gets_barriers() {
        let body = "return (x + 2.0 * 3.0) * -x - fma(x, x * 1e-3, f32(i * i));";
        let compiled = compile_test_shader(&format!("fn f(x: f32, i: u32) -> f32 {{ {body} }}")).unwrap();
        let expected = "subtract_exact(multiply_exact((add_exact(x, 2.0 * 3.0)), -x), \
                        fma_exact(x, multiply_exact(x, 1e-3), f32(i * i)))";
        assert!(compiled.wgsl_source.contains(expected), "{}", compiled.wgsl_source);
        assert!(compiled.rust_source.contains("fn f<S: Simd>"));
    }

    #[test]
    fn unsupported_wgsl_is_rejected_with_line_number() {
        let cases = [
            ("return 1.0 / x;", "division"),
            ("return sqrt(x);", "Sqrt"),
            ("var y = x; y += x; return y;", "x = x + y"),
            ("if x > 0.0 { return x; } return 0.0;", "last statement"),
            ("return f32(i32(x));", "uniform across lanes"),
            ("return vec2(x, x).x;", "subset"),
            ("return y;", "no definition"),
        ];
        for (body, expected_message) in cases {
            let message =
                compile_test_shader(&format!("fn f(x: f32) -> f32 {{\n{body}\n}}")).err().expect(body);
            assert!(
                message.starts_with("test.wgsl:2: ") && message.contains(expected_message),
                "{body}: {message}"
            );
        }
    }
}
