//! Expands one entry of a graph node into a linear combination of variables and nonlinear entries.

use std::collections::HashMap;
use std::rc::Rc;

use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction, Unary};

/// The limit on the terms of all expansions. Beyond it, a sum stays one nonlinear term.
const MAX_TERM_COUNT: usize = 8_000_000;

/// A node and an index into its entries.
pub(in crate::estimate) type Entry = (NodeId, u32);

/// Σ coefficient·entry + `constant`, with distinct entries in ascending order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::estimate) struct LinearForm {
    pub(in crate::estimate) terms: Vec<(Entry, f64)>,
    pub(in crate::estimate) constant: f64,
}

impl LinearForm {
    pub(super) fn from_constant(constant: f64) -> Self {
        Self { terms: Vec::new(), constant }
    }

    /// Returns Σ factor·form over `parts`.
    pub(super) fn from_combination<'a>(parts: impl IntoIterator<Item = (f64, &'a Self)>) -> Self {
        let mut sum = Self::default();
        for (factor, form) in parts {
            sum.terms.extend(form.terms.iter().map(|&(entry, coefficient)| (entry, factor * coefficient)));
            sum.constant += factor * form.constant;
        }
        sum.terms.sort_by_key(|term| term.0);
        sum.terms.dedup_by(|later, earlier| {
            let is_duplicate = later.0 == earlier.0;
            earlier.1 += if is_duplicate { later.1 } else { 0.0 };
            is_duplicate
        });
        sum.terms.retain(|term| term.1 != 0.0);
        sum
    }

    /// Returns this form with `factor`·`replacement` substituted for the entry of the term at `term_index`.
    pub(super) fn substitute_term(&self, term_index: usize, factor: f64, replacement: &Self) -> Self {
        let mut remainder = self.clone();
        let (_, coefficient) = remainder.terms.remove(term_index);
        Self::from_combination([(1.0, &remainder), (factor * coefficient, replacement)])
    }
}

/// Expands entries, and caches the results.
pub(super) struct Expander<'a> {
    pub(super) graph: &'a Graph,
    forms: HashMap<Entry, Rc<LinearForm>>,
    term_count: usize,
}

impl<'a> Expander<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self { graph, forms: HashMap::new(), term_count: 0 }
    }

    /// Expands entry `index` of `node`. A node of length 1 is broadcast.
    pub(super) fn expand_entry(&mut self, node: NodeId, index: u32) -> Rc<LinearForm> {
        let entry = (node, if self.graph.len(node) == 1 { 0 } else { index });
        if let Some(values) = self.graph.constant_values(node) {
            return Rc::new(LinearForm::from_constant(values[entry.1 as usize]));
        }
        if let Some(form) = self.forms.get(&entry) {
            return form.clone();
        }
        let operands = self.list_linear_operands(entry).filter(|(operands, _)| {
            operands.iter().all(|(factor, ..)| factor.is_finite())
                && (self.term_count < MAX_TERM_COUNT || operands.len() <= 2)
        });
        let form = Rc::new(match operands {
            Some((operands, constant)) => {
                let expand_operand = |(factor, node, index)| (factor, self.expand_entry(node, index));
                let parts =
                    Vec::from_iter(operands.into_iter().filter(|part| part.0 != 0.0).map(expand_operand));
                let sum = LinearForm::from_combination(parts.iter().map(|(factor, form)| (*factor, &**form)));
                LinearForm { constant: sum.constant + constant, ..sum }
            }
            None => LinearForm { terms: vec![(entry, 1.0)], constant: 0.0 },
        });
        self.term_count += form.terms.len();
        self.forms.insert(entry, form.clone());
        form
    }

    /// If `entry` is affine in its operands, returns their factors, nodes and indices, and the constant.
    #[expect(clippy::type_complexity)]
    fn list_linear_operands(&self, (node, index): Entry) -> Option<(Vec<(f64, NodeId, u32)>, f64)> {
        let graph = self.graph;
        let get_constant = |node: NodeId, index: u32| {
            graph.constant_values(node).map(|values| values[(index as usize).min(values.len() - 1)])
        };
        let operands = match *graph.op(node) {
            Op::Unary(Unary::Power(1.0), a) => vec![(1.0, a, index)],
            Op::Binary(Binary::Add, a, b) => vec![(1.0, a, index), (1.0, b, index)],
            Op::Binary(Binary::Subtract, a, b) => vec![(1.0, a, index), (-1.0, b, index)],
            Op::Binary(Binary::Multiply, a, b) => match get_constant(a, index) {
                Some(factor) => vec![(factor, b, index)],
                None => vec![(get_constant(b, index)?, a, index)],
            },
            Op::Binary(Binary::Divide, a, b) => vec![(1.0 / get_constant(b, index)?, a, index)],
            Op::Select(mask, a, b) => match get_constant(mask, index) {
                Some(truth_value) => vec![(1.0, if truth_value != 0.0 { a } else { b }, index)],
                None => {
                    let base = get_constant(b, index)?;
                    return Some((vec![(get_constant(a, index)? - base, mask, index)], base));
                }
            },
            Op::Gather(a, ref indices) => vec![(1.0, a, indices[index as usize])],
            Op::Scatter(a, ref targets) => {
                (0..).zip(targets.iter()).filter(|pair| *pair.1 == index).map(|(k, _)| (1.0, a, k)).collect()
            }
            Op::Concat(ref parts) => {
                let mut offset = index;
                let part = parts.iter().find(|&&part| {
                    offset.checked_sub(graph.len(part) as u32).inspect(|&rest| offset = rest).is_none()
                })?;
                vec![(1.0, *part, offset)]
            }
            Op::Reduce(Reduction::Sum, a) => {
                get_segment(graph, (node, index), a).map(|k| (1.0, a, k)).collect()
            }
            Op::Scan(a) => (0..=index).map(|k| (1.0, a, k)).collect(),
            Op::MatMul { left, right, inner_dimension } => {
                let (inner_count, column_count) =
                    (inner_dimension as u32, graph.len(right).checked_div(inner_dimension)? as u32);
                let multiply_entries = |k: u32| {
                    let (i, j) =
                        (index / column_count * inner_count + k, k * column_count + index % column_count);
                    get_constant(left, i)
                        .map(|x| (x, right, j))
                        .or_else(|| Some((get_constant(right, j)?, left, i)))
                };
                (0..inner_count).map(multiply_entries).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some((operands, 0.0))
    }
}

/// The indices of the entries of `operand` that the reduction at `entry` combines.
pub(super) fn get_segment(graph: &Graph, (node, index): Entry, operand: NodeId) -> std::ops::Range<u32> {
    let length = (graph.len(operand) / graph.len(node)) as u32;
    index * length..(index + 1) * length
}
