//! WGSL to SIMD Rust: a module's constants, structs and function signatures.
//!
//! Each lane is a replicate. `f32`, `u32` and `bool` become vectors, while `i32` stays a scalar: it is the
//! type of uniform values, such as indices and loop counters. Every function takes the SIMD token, the memory
//! and the active lane mask before its own arguments.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Expression, Function, Handle, Literal, Module, Scalar, Span, Type, TypeInner};

use super::{ShaderError, fail_at};

/// A function whose name has one of these prefixes is not inlined, because the compile time grows faster than
/// the size of a function. It must be called with all lanes active.
const OUTLINED_PREFIXES: [&str; 3] = ["execute_", "sample_tile", "interpret_"];

/// The translation state of one function.
pub(super) struct Translator<'a> {
    pub(super) module: &'a Module,
    pub(super) function: &'a Function,
    pub(super) function_info: &'a FunctionInfo,
}

/// Translates the `i32` constants of `module`, and the structs and functions whose spans satisfy `is_shared`.
pub(super) fn translate_module(
    module: &Module,
    info: &ModuleInfo,
    is_shared: impl Fn(Span) -> bool,
) -> Result<String, ShaderError> {
    let mut rust_source = String::new();
    for (_, constant) in module.constants.iter() {
        if let (Some(name), Expression::Literal(Literal::I32(value))) =
            (&constant.name, &module.global_expressions[constant.init])
        {
            rust_source += &format!("pub const {name}: i32 = {value};\n");
        }
    }
    for (handle, ty) in module.types.iter() {
        let span = module.types.get_span(handle);
        if let (TypeInner::Struct { members, .. }, true) = (&ty.inner, is_shared(span)) {
            rust_source +=
                &format!("#[derive(Clone, Copy)]\npub struct {}<S: Simd> {{ ", unwrap_name(&ty.name));
            for member in members {
                rust_source += &format!(
                    "pub r#{}: {}, ",
                    unwrap_name(&member.name),
                    translate_type(module, member.ty, span)?
                );
            }
            rust_source += "pub simd: S }\n";
        }
    }
    for (handle, function) in module.functions.iter() {
        let span = module.functions.get_span(handle);
        if is_shared(span) {
            rust_source +=
                &Translator { module, function, function_info: &info[handle] }.translate_function(span)?;
        }
    }
    Ok(rust_source)
}

pub(super) fn unwrap_name(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or_default()
}

/// Returns the Rust type for `scalar`.
pub(super) fn translate_scalar_type(scalar: Scalar) -> Option<&'static str> {
    match scalar {
        Scalar::F32 => Some("f32x16<S>"),
        Scalar::U32 => Some("u32x16<S>"),
        Scalar::BOOL => Some("mask32x16<S>"),
        Scalar::I32 => Some("i32"),
        _ => None,
    }
}

fn translate_type(module: &Module, ty: Handle<Type>, span: Span) -> Result<String, ShaderError> {
    let rust_type = match module.types[ty].inner {
        TypeInner::Scalar(scalar) => translate_scalar_type(scalar).map(String::from),
        TypeInner::Struct { .. } => Some(format!("{}<S>", unwrap_name(&module.types[ty].name))),
        TypeInner::Pointer { base, .. } => Some(format!("&mut {}", translate_type(module, base, span)?)),
        _ => None,
    };
    rust_type
        .map_or_else(|| fail_at(span, "the subset has only f32, u32, i32, bool, structs and pointers"), Ok)
}

impl Translator<'_> {
    fn translate_function(&self, span: Span) -> Result<String, ShaderError> {
        let Self { module, function, .. } = *self;
        let name = unwrap_name(&function.name);
        let is_outlined = OUTLINED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let mut rust_source = format!(
            "#[inline({})]\npub fn {name}<S: Simd>(simd: S, memory: &mut Memory, active: mask32x16<S>",
            if is_outlined { "never" } else { "always" }
        );
        for (index, argument) in function.arguments.iter().enumerate() {
            rust_source += &format!(", a{index}: {}", translate_type(module, argument.ty, span)?);
        }
        rust_source += &match &function.result {
            Some(result) => format!(") -> {} {{\n", translate_type(module, result.ty, span)?),
            None => ") {\n".into(),
        };
        let mut epilogue = String::new();
        if is_outlined {
            // Copying `Memory` and each pointee lets the compiler keep them in CPU registers.
            rust_source += "simd.vectorize(#[inline(always)] || {
                let memory = &mut Memory { registers: memory.registers, ..*memory };
                let active = mask32x16::<S>::splat(simd, true);\n";
            for (index, argument) in function.arguments.iter().enumerate() {
                if matches!(module.types[argument.ty].inner, TypeInner::Pointer { .. }) {
                    rust_source += &format!(
                        "let mut c{index} = *a{index}; let p{index} = a{index}; let a{index} = &mut c{index};\n"
                    );
                    epilogue += &format!("*p{index} = c{index};\n");
                } else {
                    rust_source += &format!("let a{index} = a{index};\n");
                }
            }
        }
        for (handle, local) in function.local_variables.iter() {
            let initializer = match local.init {
                Some(init) => self.translate_constant(&function.expressions, init, span)?,
                None => self.emit_zero_value(local.ty),
            };
            rust_source += &format!(
                "let mut v{}: {} = {initializer};\n",
                handle.index(),
                translate_type(module, local.ty, span)?
            );
        }
        let body = self.translate_body()?;
        Ok(match is_outlined {
            // A module is a codegen unit, which rustc optimizes in parallel with the others and caches.
            true => format!(
                "pub use {name}_unit::{name};\nmod {name}_unit {{ use super::*;\n\
                 {rust_source}let result = {{\n{body}}};\n{epilogue}result }})\n}} }}\n"
            ),
            false => format!("{rust_source}{body}}}\n"),
        })
    }

    /// Returns a struct literal of type `ty`, with each field's value from `emit_field`.
    pub(super) fn emit_struct_literal(
        &self,
        ty: Handle<Type>,
        mut emit_field: impl FnMut(usize, &str, Handle<Type>) -> String,
    ) -> String {
        let TypeInner::Struct { members, .. } = &self.module.types[ty].inner else { return String::new() };
        let fields = members.iter().enumerate().map(|(index, member)| {
            let field_name = format!("r#{}", unwrap_name(&member.name));
            format!("{field_name}: {}, ", emit_field(index, &field_name, member.ty))
        });
        format!("{} {{ {}simd }}", unwrap_name(&self.module.types[ty].name), fields.collect::<String>())
    }

    pub(super) fn emit_zero_value(&self, ty: Handle<Type>) -> String {
        match self.module.types[ty].inner {
            TypeInner::Scalar(scalar) => {
                Literal::zero(scalar).and_then(translate_literal).unwrap_or_default()
            }
            _ => self.emit_struct_literal(ty, |_, _, member| self.emit_zero_value(member)),
        }
    }
}

pub(super) fn translate_literal(literal: Literal) -> Option<String> {
    match literal {
        Literal::F32(value) => Some(format!("f32x16::<S>::splat(simd, {value:?}f32)")),
        Literal::U32(value) => Some(format!("u32x16::<S>::splat(simd, {value}u32)")),
        Literal::Bool(value) => Some(format!("mask32x16::<S>::splat(simd, {value})")),
        Literal::I32(value) => Some(format!("({value}i32)")),
        _ => None,
    }
}
