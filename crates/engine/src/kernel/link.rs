//! Dead-code elimination on WGSL source: keeps the module-scope declarations that an entry point reaches.

use std::collections::HashMap;

struct Declaration<'a> {
    name: &'a str,
    /// Its lines, including the comments and attributes directly above it.
    lines: Vec<&'a str>,
}

/// Returns the declarations of `sources` that `entry_point` uses, in their original order. In `sources`, a
/// declaration starts in the first column, and its body is indented.
pub(super) fn link_sources(sources: &[&str], entry_point: &str) -> String {
    let declarations = split_declarations(sources.iter().flat_map(|source| source.lines()));
    let mut unreached: HashMap<&str, &Declaration> =
        declarations.iter().map(|declaration| (declaration.name, declaration)).collect();
    let mut pending = Vec::from_iter(unreached.remove(entry_point));
    while let Some(declaration) = pending.pop() {
        let code_lines = declaration.lines.iter().filter(|line| !line.trim_start().starts_with("//"));
        pending.extend(
            code_lines.flat_map(|line| split_identifiers(line)).filter_map(|name| unreached.remove(name)),
        );
    }
    let reached = declarations.iter().filter(|declaration| !unreached.contains_key(declaration.name));
    Vec::from_iter(reached.map(|declaration| declaration.lines.join("\n") + "\n")).join("\n")
}

fn split_declarations<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Declaration<'a>> {
    let (mut declarations, mut prefix_lines) = (Vec::<Declaration>::new(), Vec::new());
    for line in lines {
        if line.is_empty() {
            prefix_lines.clear();
        } else if line.starts_with("//") || line.starts_with("@compute") {
            prefix_lines.push(line);
        } else if line.starts_with([' ', '}', ')']) {
            declarations.last_mut().into_iter().for_each(|declaration| declaration.lines.push(line));
        } else {
            // The name follows the keyword, or the address space of a variable.
            let after_keyword = line.split_once(if line.starts_with(['@', 'v']) { '>' } else { ' ' });
            let name = after_keyword.and_then(|(_, rest)| split_identifiers(rest).next()).unwrap_or_default();
            prefix_lines.push(line);
            declarations.push(Declaration { name, lines: std::mem::take(&mut prefix_lines) });
        }
    }
    declarations
}

fn split_identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .filter(|word| !word.is_empty())
}
