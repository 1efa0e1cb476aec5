//! WGSL to SIMD Rust: expressions. Only operations with identical results on every device are supported.

use naga::{
    Arena, BinaryOperator, Expression, Handle, Literal, MathFunction, Scalar, Span, TypeInner, UnaryOperator,
};

use super::translate::{Translator, translate_literal, unwrap_name};
use super::{ShaderError, fail_at};

type ExpressionId = Handle<Expression>;

const UNSUPPORTED_MESSAGE: &str = "this is outside the subset of WGSL that runs on the CPU";

impl Translator<'_> {
    pub(super) fn resolve_type(&self, id: ExpressionId) -> &TypeInner {
        self.function_info[id].ty.inner_with(&self.module.types)
    }

    fn get_scalar_type(&self, id: ExpressionId) -> Option<Scalar> {
        if let TypeInner::Scalar(scalar) = *self.resolve_type(id) { Some(scalar) } else { None }
    }

    fn get_span(&self, id: ExpressionId) -> Span {
        self.function.expressions.get_span(id)
    }

    /// Whether the value is uniform across lanes: an `i32`, or a comparison of uniform values.
    pub(super) fn is_uniform(&self, id: ExpressionId) -> bool {
        match (self.get_scalar_type(id), &self.function.expressions[id]) {
            (Some(Scalar::I32), _) => true,
            (Some(Scalar::BOOL), &Expression::Binary { left, right, .. }) => {
                self.is_uniform(left) && self.is_uniform(right)
            }
            (Some(Scalar::BOOL), &Expression::Unary { expr, .. }) => self.is_uniform(expr),
            _ => false,
        }
    }

    /// Returns the Rust expression that refers to the computed value of `id`, or to its pointee if it is a
    /// pointer.
    pub(super) fn translate_operand(&self, id: ExpressionId) -> Result<String, ShaderError> {
        let is_pointer = matches!(self.resolve_type(id), TypeInner::Pointer { .. });
        Ok(match self.function.expressions[id] {
            Expression::Literal(_) | Expression::Constant(_) | Expression::ZeroValue(_) => {
                self.translate_constant(&self.function.expressions, id, self.get_span(id))?
            }
            Expression::FunctionArgument(index) if is_pointer => format!("(*a{index})"),
            Expression::FunctionArgument(index) => format!("a{index}"),
            Expression::LocalVariable(local) => format!("v{}", local.index()),
            Expression::AccessIndex { base, index } => {
                format!("{}.r#{}", self.translate_operand(base)?, self.get_field_name(base, index)?)
            }
            Expression::GlobalVariable(_) => return fail_at(self.get_span(id), UNSUPPORTED_MESSAGE),
            _ => format!("e{}", id.index()),
        })
    }

    /// Like `translate_operand`, but broadcasts a uniform boolean to a lane mask.
    pub(super) fn translate_vector_operand(&self, id: ExpressionId) -> Result<String, ShaderError> {
        let value = self.translate_operand(id)?;
        let is_uniform_bool = self.is_uniform(id) && self.get_scalar_type(id) == Some(Scalar::BOOL);
        Ok(if is_uniform_bool { format!("mask32x16::<S>::splat(simd, {value})") } else { value })
    }

    fn get_field_name(&self, base: ExpressionId, index: u32) -> Result<&str, ShaderError> {
        let base_type = match *self.resolve_type(base) {
            TypeInner::Pointer { base, .. } => &self.module.types[base].inner,
            ref base_type => base_type,
        };
        let TypeInner::Struct { members, .. } = base_type else {
            return fail_at(self.get_span(base), UNSUPPORTED_MESSAGE);
        };
        Ok(unwrap_name(&members[index as usize].name))
    }

    pub(super) fn translate_constant(
        &self,
        arena: &Arena<Expression>,
        id: ExpressionId,
        span: Span,
    ) -> Result<String, ShaderError> {
        match arena[id] {
            Expression::Literal(value) => {
                translate_literal(value).map_or_else(|| fail_at(span, UNSUPPORTED_MESSAGE), Ok)
            }
            Expression::ZeroValue(ty) => Ok(self.emit_zero_value(ty)),
            Expression::Constant(constant) => self.translate_constant(
                &self.module.global_expressions,
                self.module.constants[constant].init,
                span,
            ),
            Expression::Compose { ty, ref components } => {
                let component_sources =
                    components.iter().map(|&component| self.translate_constant(arena, component, span));
                let component_sources = component_sources.collect::<Result<Vec<_>, _>>()?;
                Ok(self.emit_struct_literal(ty, |index, _, _| component_sources[index].clone()))
            }
            _ => fail_at(span, UNSUPPORTED_MESSAGE),
        }
    }

    /// Returns the `let` statement that computes the expression `id`.
    pub(super) fn emit_expression(&self, id: ExpressionId) -> Result<String, ShaderError> {
        let span = self.get_span(id);
        let rust_source = match self.function.expressions[id] {
            Expression::AccessIndex { .. } => return Ok(String::new()),
            Expression::Load { pointer } => self.translate_operand(pointer)?,
            Expression::Compose { ty, ref components }
                if matches!(self.resolve_type(id), TypeInner::Struct { .. }) =>
            {
                let component_sources = components
                    .iter()
                    .map(|&component| self.translate_vector_operand(component))
                    .collect::<Result<Vec<_>, _>>()?;
                self.emit_struct_literal(ty, |index, _, _| component_sources[index].clone())
            }
            Expression::Unary { op: UnaryOperator::Negate, expr } => {
                format!("-{}", self.translate_operand(expr)?)
            }
            Expression::Unary { expr, .. } => format!("!{}", self.translate_operand(expr)?),
            Expression::Binary { op, left, right } => self.translate_binary(id, op, left, right)?,
            Expression::Select { condition, accept, reject } => {
                let (condition_source, if_true, if_false) = (
                    self.translate_operand(condition)?,
                    self.translate_vector_operand(accept)?,
                    self.translate_vector_operand(reject)?,
                );
                match (self.is_uniform(condition), self.is_uniform(id)) {
                    (true, _) => format!("if {condition_source} {{ {if_true} }} else {{ {if_false} }}"),
                    (false, false) => format!("{condition_source}.select({if_true}, {if_false})"),
                    (false, true) => return fail_at(span, "an i32 must be uniform across lanes"),
                }
            }
            Expression::Math { fun, arg, arg1, arg2, .. } => {
                self.translate_math_call(span, fun, arg, [arg1, arg2])?
            }
            Expression::As { expr, target } => self.translate_conversion(span, expr, target)?,
            Expression::Bitcast { expr, .. } => {
                self.translate_bitcast(span, expr, self.get_scalar_type(id))?
            }
            _ => return fail_at(span, UNSUPPORTED_MESSAGE),
        };
        Ok(format!("let e{} = {rust_source};\n", id.index()))
    }

    fn translate_binary(
        &self,
        id: ExpressionId,
        op: BinaryOperator,
        left: ExpressionId,
        right: ExpressionId,
    ) -> Result<String, ShaderError> {
        use BinaryOperator::*;
        let (symbol, comparison) = match op {
            Add => ("+", None),
            Subtract => ("-", None),
            Multiply => ("*", None),
            And | LogicalAnd => ("&", None),
            InclusiveOr | LogicalOr => ("|", None),
            ExclusiveOr => ("^", None),
            Equal => ("==", Some("eq")),
            NotEqual => ("!=", Some("ne")),
            Less => ("<", Some("lt")),
            LessEqual => ("<=", Some("le")),
            Greater => (">", Some("gt")),
            GreaterEqual => (">=", Some("ge")),
            ShiftLeft => {
                return Ok(format!(
                    "{} << {}",
                    self.translate_operand(left)?,
                    self.translate_shift_count(right)?
                ));
            }
            ShiftRight => {
                return Ok(format!(
                    "{} >> {}",
                    self.translate_operand(left)?,
                    self.translate_shift_count(right)?
                ));
            }
            Divide | Modulo => {
                return fail_at(self.get_span(id), "division is not exact in WGSL: use reciprocal");
            }
        };
        if self.is_uniform(id) {
            return Ok(format!(
                "{} {symbol} {}",
                self.translate_operand(left)?,
                self.translate_operand(right)?
            ));
        }
        let (left, right) = (self.translate_vector_operand(left)?, self.translate_vector_operand(right)?);
        Ok(comparison
            .map_or(format!("{left} {symbol} {right}"), |name| format!("{left}.simd_{name}({right})")))
    }

    fn translate_shift_count(&self, id: ExpressionId) -> Result<String, ShaderError> {
        match self.function.expressions[id] {
            Expression::Literal(Literal::U32(count)) => Ok(format!("{count}u32")),
            Expression::As { expr, .. } if self.is_uniform(expr) => {
                Ok(format!("({} as u32 & 31)", self.translate_operand(expr)?))
            }
            _ => fail_at(self.get_span(id), "shift by a literal, or by u32 of an i32"),
        }
    }

    fn translate_math_call(
        &self,
        span: Span,
        function: MathFunction,
        first_argument: ExpressionId,
        extra_arguments: [Option<ExpressionId>; 2],
    ) -> Result<String, ShaderError> {
        if let (MathFunction::Fma, [Some(factor), Some(addend)]) = (function, extra_arguments) {
            let [a, b, c] = [first_argument, factor, addend].map(|argument| self.translate_operand(argument));
            return Ok(format!("fma(simd, {}, {}, {})", a?, b?, c?));
        }
        let methods: &[&str] = match function {
            MathFunction::Abs => &["abs"],
            MathFunction::Floor => &["floor"],
            MathFunction::Round => &["round_ties_even"],
            MathFunction::Min => &["min"],
            MathFunction::Max => &["max"],
            MathFunction::Clamp => &["max", "min"],
            _ => return fail_at(span, format!("{function:?} is not exact in WGSL: see math.wgsl")),
        };
        methods.iter().zip(extra_arguments).try_fold(
            self.translate_operand(first_argument)?,
            |rust_source, (method, argument)| {
                let argument = argument.map(|argument| self.translate_operand(argument)).transpose()?;
                Ok(format!("{rust_source}.{method}({})", argument.unwrap_or_default()))
            },
        )
    }

    /// Conversions between f32 and u32 go through i32, which every SIMD instruction set supports. They match
    /// WGSL below 2²⁴.
    fn translate_conversion(
        &self,
        span: Span,
        id: ExpressionId,
        target: Scalar,
    ) -> Result<String, ShaderError> {
        let operand = self.translate_vector_operand(id)?;
        Ok(match (self.get_scalar_type(id), target) {
            (source, _) if source == Some(target) => operand,
            (Some(Scalar::U32), Scalar::F32) => format!("{operand}.cast_signed().to_float::<f32x16<S>>()"),
            (Some(Scalar::F32), Scalar::U32) => format!("{operand}.to_int::<i32x16<S>>().cast_unsigned()"),
            (Some(Scalar::I32), Scalar::F32) => format!("f32x16::<S>::splat(simd, {operand} as f32)"),
            (Some(Scalar::I32), Scalar::U32) => format!("u32x16::<S>::splat(simd, {operand} as u32)"),
            (Some(Scalar::BOOL), Scalar::F32 | Scalar::U32) => {
                let [one, zero] = [1, 0].map(|value| Literal::new(value, target).and_then(translate_literal));
                format!("{operand}.select({}, {})", one.unwrap_or_default(), zero.unwrap_or_default())
            }
            (_, Scalar::I32) => return fail_at(span, "an i32 must be uniform across lanes"),
            _ => return fail_at(span, UNSUPPORTED_MESSAGE),
        })
    }

    fn translate_bitcast(
        &self,
        span: Span,
        id: ExpressionId,
        target: Option<Scalar>,
    ) -> Result<String, ShaderError> {
        let operand = self.translate_operand(id)?;
        Ok(match (self.get_scalar_type(id), target) {
            (Some(Scalar::F32), Some(Scalar::U32)) => format!("{operand}.to_bits()"),
            (Some(Scalar::U32), Some(Scalar::F32)) => format!("f32x16::<S>::from_bits({operand})"),
            (Some(Scalar::I32), Some(Scalar::U32)) => format!("u32x16::<S>::splat(simd, {operand} as u32)"),
            (Some(Scalar::I32), Some(Scalar::F32)) => {
                format!("f32x16::<S>::splat(simd, f32::from_bits({operand} as u32))")
            }
            _ => return fail_at(span, UNSUPPORTED_MESSAGE),
        })
    }
}
