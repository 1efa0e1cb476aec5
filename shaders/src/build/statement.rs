//! WGSL to SIMD Rust: statements. A divergent branch is predicated with a lane mask, and is skipped when no
//! lane is active.

use naga::{Block, Expression, Handle, Scalar, Span, Statement, SwitchCase, SwitchValue, Type, TypeInner};

use super::translate::{Translator, unwrap_name};
use super::{ShaderError, fail_at};

type ExpressionId = Handle<Expression>;

impl Translator<'_> {
    pub(super) fn translate_body(&self) -> Result<String, ShaderError> {
        let body = &self.function.body;
        match body.last() {
            Some(&Statement::Return { value: Some(value) }) => Ok(self
                .translate_statements(body.span_iter().take(body.len() - 1), false)?
                + &self.translate_vector_operand(value)?
                + "\n"),
            _ => self.translate_block(body, false),
        }
    }

    /// `is_divergent` is whether lanes that were active on entry to the function may be inactive in `block`.
    fn translate_block(&self, block: &Block, is_divergent: bool) -> Result<String, ShaderError> {
        self.translate_statements(block.span_iter(), is_divergent)
    }

    fn translate_statements<'a>(
        &self,
        statements: impl Iterator<Item = (&'a Statement, &'a Span)>,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        statements.map(|(statement, &span)| self.translate_statement(statement, span, is_divergent)).collect()
    }

    fn translate_statement(
        &self,
        statement: &Statement,
        span: Span,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        match *statement {
            Statement::Emit(ref range) => range.clone().map(|id| self.emit_expression(id)).collect(),
            Statement::Block(ref block) => self.translate_block(block, is_divergent),
            Statement::If { condition, ref accept, ref reject } => {
                self.translate_if(condition, accept, reject, is_divergent)
            }
            Statement::Switch { selector, ref cases } if self.is_uniform(selector) => {
                let arms = cases.iter().map(|case| self.translate_case(case, span, is_divergent));
                Ok(format!(
                    "match {} {{\n{}}}\n",
                    self.translate_operand(selector)?,
                    arms.collect::<Result<String, _>>()?
                ))
            }
            Statement::Loop { ref body, ref continuing, break_if: None } => {
                self.translate_loop(body, continuing, span, is_divergent)
            }
            Statement::Store { pointer, value } => self.translate_store(pointer, value, is_divergent),
            Statement::Call { function, ref arguments, result } => {
                let mut rust_source = result.map(|id| format!("let e{} = ", id.index())).unwrap_or_default();
                rust_source +=
                    &format!("{}(simd, memory, active", unwrap_name(&self.module.functions[function].name));
                for &argument in arguments {
                    let is_pointer = matches!(self.resolve_type(argument), TypeInner::Pointer { .. });
                    rust_source += &format!(
                        ", {}{}",
                        if is_pointer { "&mut " } else { "" },
                        self.translate_vector_operand(argument)?
                    );
                }
                Ok(rust_source + ");\n")
            }
            // naga ends each control path of a function that has no result with an implicit return, which has
            // no span.
            Statement::Return { value: None } if !span.is_defined() => Ok(String::new()),
            Statement::Return { .. } => fail_at(span, "a return must be the last statement of its function"),
            _ => fail_at(span, "the subset has only if, switch on an i32, and while and for with no break"),
        }
    }

    fn translate_if(
        &self,
        condition: ExpressionId,
        accept: &Block,
        reject: &Block,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        let condition_source = self.translate_operand(condition)?;
        if self.is_uniform(condition) {
            let (accept, reject) =
                (self.translate_block(accept, is_divergent)?, self.translate_block(reject, is_divergent)?);
            return Ok(format!("if {condition_source} {{\n{accept}}} else {{\n{reject}}}\n"));
        }
        let branches = [("", accept), ("!", reject)].into_iter().filter(|(_, block)| !block.is_empty());
        let translate_masked_branch = |(negation, block)| {
            let body = self.translate_block(block, true)?;
            Ok(format!(
                "{{ let active = active & {negation}{condition_source}; if active.any_true() {{\n{body}}} }}\n"
            ))
        };
        branches.map(translate_masked_branch).collect()
    }

    fn translate_case(
        &self,
        case: &SwitchCase,
        span: Span,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        let body = self.translate_block(&case.body, is_divergent)?;
        match case.value {
            _ if case.fall_through => fail_at(span, "give each case one value"),
            SwitchValue::I32(value) => Ok(format!("{value} => {{\n{body}}}\n")),
            _ => Ok(format!("_ => {{\n{body}}}\n")),
        }
    }

    /// naga lowers `while` and `for` to a loop that evaluates its condition and breaks if it is false.
    fn translate_loop(
        &self,
        body: &Block,
        continuing: &Block,
        span: Span,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        let exit = body.iter().enumerate().find_map(|(exit_index, statement)| match statement {
            Statement::If { condition, accept, reject } if accept.is_empty() => {
                matches!(reject[..], [Statement::Break]).then_some((exit_index, *condition))
            }
            _ => None,
        });
        let Some((exit_index, condition)) = exit else {
            return fail_at(span, "write a loop with while or for");
        };
        let (condition_source, is_uniform_loop) =
            (self.translate_operand(condition)?, self.is_uniform(condition));
        let is_divergent = is_divergent || !is_uniform_loop;
        let loop_header = self.translate_statements(body.span_iter().take(exit_index), is_divergent)?;
        let loop_body = self.translate_statements(
            body.span_iter().skip(exit_index + 1).chain(continuing.span_iter()),
            is_divergent,
        )?;
        Ok(if is_uniform_loop {
            format!("loop {{\n{loop_header}if !{condition_source} {{ break; }}\n{loop_body}}}\n")
        } else {
            let exit = format!("active = active & {condition_source}; if !active.any_true() {{ break; }}");
            format!("{{ let mut active = active; loop {{\n{loop_header}{exit}\n{loop_body}}} }}\n")
        })
    }

    /// A store to a local variable needs a mask only in divergent control flow. A store through a pointer
    /// argument always does.
    fn translate_store(
        &self,
        pointer: ExpressionId,
        value: ExpressionId,
        is_divergent: bool,
    ) -> Result<String, ShaderError> {
        let (destination, value) = (self.translate_operand(pointer)?, self.translate_vector_operand(value)?);
        let is_argument = matches!(
            self.function.expressions[self.find_root_pointer(pointer)],
            Expression::FunctionArgument(_)
        );
        let stored_value = match *self.resolve_type(pointer) {
            TypeInner::Pointer { base, .. } if is_divergent || is_argument => {
                self.emit_masked_select(base, &value, &destination)
            }
            _ => value,
        };
        Ok(format!("{destination} = {stored_value};\n"))
    }

    fn find_root_pointer(&self, pointer: ExpressionId) -> ExpressionId {
        match self.function.expressions[pointer] {
            Expression::AccessIndex { base, .. } => self.find_root_pointer(base),
            _ => pointer,
        }
    }

    fn emit_masked_select(&self, ty: Handle<Type>, new_value: &str, old_value: &str) -> String {
        match self.module.types[ty].inner {
            TypeInner::Scalar(Scalar::I32) => new_value.into(),
            TypeInner::Scalar(_) => format!("active.select({new_value}, {old_value})"),
            _ => self.emit_struct_literal(ty, |_, field, ty| {
                self.emit_masked_select(ty, &format!("{new_value}.{field}"), &format!("{old_value}.{field}"))
            }),
        }
    }
}
