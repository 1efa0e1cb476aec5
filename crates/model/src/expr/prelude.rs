//! The built-in functions of the language, defined in `prelude.txt`. Each is parsed on its first call.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use baresim_core::error::{DiagnosticKind, SourceSpan};
use baresim_core::{Error, Result};

use super::function_aliases;
use super::syntax::Expression;

/// The type that a parameter requires of its argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ParameterType {
    /// A numeric value of any shape.
    Any,
    /// Like `Any`, but may be omitted.
    Optional,
    /// A finite, constant scalar.
    Number,
    Vector,
    /// A vector or a matrix, of numbers or of labels.
    Array,
    Predicate,
    /// A vector with the length of the first argument.
    SameLength,
    /// A scalar, or a value with the shape of the preceding non-scalar arguments.
    SameShape,
    /// Like `SameShape`; a constant must also be finite and nonnegative.
    Reference,
    /// A finite, constant vector with the shape of the preceding arguments.
    Points,
    /// A constant vector of numbers or of labels.
    Column,
    /// Like `Column`, but the argument may be repeated.
    Columns,
    /// A finite, constant matrix, with a row and a column for each entry of the first argument.
    SquareMatrix,
}

impl ParameterType {
    fn from_name(name: &str) -> Self {
        match name {
            "" => Self::Any,
            "optional" => Self::Optional,
            "number" => Self::Number,
            "vector" => Self::Vector,
            "array" => Self::Array,
            "condition" => Self::Predicate,
            "paired" => Self::SameLength,
            "alike" => Self::SameShape,
            "reference" => Self::Reference,
            "points" => Self::Points,
            "column" => Self::Column,
            "columns" => Self::Columns,
            "square" => Self::SquareMatrix,
            _ => unreachable!("the prelude has the unknown role {name}"),
        }
    }
}

pub(super) struct Function {
    pub(super) name: &'static str,
    pub(super) parameters: Vec<(&'static str, ParameterType)>,
    /// `None` for a primitive.
    pub(super) body: Option<Expression>,
    /// A precondition on the constant arguments.
    pub(super) precondition: Option<Expression>,
}

/// The source lines of a function.
#[derive(Default)]
struct FunctionSource {
    definition: &'static str,
    precondition: Option<&'static str>,
    parsed: OnceLock<Function>,
}

static PRELUDE: LazyLock<HashMap<&'static str, FunctionSource>> = LazyLock::new(|| {
    let mut entries = HashMap::with_capacity(128);
    let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#');
    let mut lines = include_str!("prelude.txt").lines().filter(is_code).peekable();
    while let Some(line) = lines.next() {
        let (name, definition) = line.split_once('(').expect("a function has parameters");
        let needs = lines.next_if(|line| line.starts_with(' ')).and_then(|line| line.split_once("needs "));
        entries.insert(
            name,
            FunctionSource {
                definition,
                precondition: needs.map(|(_, text)| text),
                ..FunctionSource::default()
            },
        );
    }
    entries
});

impl Function {
    /// Looks up the function `name`. Private helpers, whose names start with `_`, are visible only if
    /// `include_private` is set, as it is inside the prelude.
    pub(super) fn from_name(name: &str, include_private: bool) -> Result<&'static Self> {
        match PRELUDE.get_key_value(name) {
            Some((name, source)) if include_private || !name.starts_with('_') => {
                Ok(source.parsed.get_or_init(|| Self::parse(name, source)))
            }
            _ if let Some(equivalent) = function_aliases::find_equivalent(name) => {
                let error = DiagnosticKind::UnknownName.with_message(format!("unknown function `{name}`"));
                Err(error.with_help(format!("write `{equivalent}`")))
            }
            _ => Err(Error::from_unknown_name("function", name, list_public_names())),
        }
    }

    fn parse(name: &'static str, source: &FunctionSource) -> Self {
        let (parameters, body) = source.definition.split_once(')').expect("parameters end with a bracket");
        let parameters = parameters.split(", ").map(|text| text.split_once(": ").unwrap_or((text, "")));
        let parse = |text: &str| Expression::parse(SourceSpan::from_code(text)).expect("the prelude parses");
        Self {
            name,
            parameters: parameters
                .map(|(name, type_name)| (name, ParameterType::from_name(type_name)))
                .collect(),
            body: body.strip_prefix(" = ").map(parse),
            precondition: source.precondition.map(parse),
        }
    }

    /// Formats the signature, such as `renyi(q, p, a)`.
    pub(super) fn format_signature(&self) -> String {
        let names: Vec<&str> = self.parameters.iter().map(|&(name, _)| name).collect();
        format!("{}({})", self.name, names.join(", "))
    }
}

pub(super) fn list_public_names() -> impl Iterator<Item = &'static str> {
    PRELUDE.keys().copied().filter(|name| !name.starts_with('_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_parses_and_uses_only_its_parameters() {
        for name in PRELUDE.keys() {
            let function = Function::from_name(name, true).unwrap();
            for (used_name, _) in
                function.body.iter().chain(&function.precondition).flat_map(Expression::list_name_references)
            {
                assert!(
                    used_name == "pi"
                        || function.parameters.iter().any(|&(parameter_name, _)| parameter_name == used_name),
                    "{used_name} in {name}"
                );
            }
        }
    }
}
