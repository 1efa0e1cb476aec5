//! Builds the tree of a predicate, by pushing its comparisons through the piecewise and monotone functions.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use baresim_model::expr::{Binary, Graph, NodeId, Op, Reduction, Unary};

use super::linear_form::{Expander, get_segment};
use super::tree::WEIGHT_TOLERANCE;
use super::{ComparisonRule, Entry, EventTree, HalfSpace, Inequality, Leaf, LinearForm};

/// A sum of more than two piecewise terms is split if that gives at most this many cases.
const MAX_CASE_COUNT: f64 = 256.0;
/// The limit on the terms of all the cases of a tree. Beyond it, a piecewise term stays inside its leaf.
const MAX_CASE_TERM_COUNT: f64 = 4e6;
/// The limit on nested splits, which bounds the recursion.
const MAX_DEPTH: usize = 200;
/// Two unit vectors are parallel if their cosine is within this distance of ±1.
const PARALLEL_TOLERANCE: f64 = 1e-14;

/// A term that equals one of several forms.
enum Piecewise {
    /// The maximum of sign·entry over the cases if `is_maximum`, and otherwise their minimum.
    Extremum { is_maximum: bool, cases: Vec<(f64, Entry)> },
    /// The first of `cases` where `mask` is true, and the second elsewhere.
    Select { mask: Entry, cases: [Rc<LinearForm>; 2] },
}

pub(in crate::estimate) struct TreeBuilder<'a> {
    expander: Expander<'a>,
    case_term_count: f64,
    depth: usize,
}

impl<'a> TreeBuilder<'a> {
    pub(in crate::estimate) fn new(graph: &'a Graph) -> Self {
        Self { expander: Expander::new(graph), case_term_count: 0.0, depth: 0 }
    }

    /// Builds the tree of the scalar predicate `indicator`.
    pub(in crate::estimate) fn build_tree(&mut self, indicator: NodeId) -> EventTree {
        self.build_predicate((indicator, 0), true)
    }

    /// Builds the tree of the points at which the predicate `entry` has `truth_value`.
    fn build_predicate(&mut self, entry: Entry, truth_value: bool) -> EventTree {
        let (graph, form) = (self.expander.graph, self.expander.expand_entry(entry.0, entry.1));
        let rule = |is_strict: bool| ComparisonRule {
            is_strict: is_strict == truth_value,
            holds_at_nan: !truth_value,
        };
        let sign = if truth_value { 1.0 } else { -1.0 };
        if let (&[((node, index), 1.0)], 0.0) = (&form.terms[..], form.constant) {
            if let Op::Binary(comparison, left, right) = *graph.op(node)
                && is_comparison(comparison)
            {
                let [left, right] = [left, right].map(|side| self.expander.expand_entry(side, index));
                let mut compare_sides = |sign: f64, is_strict: bool| {
                    let difference = LinearForm::from_combination([(sign, &*right), (-sign, &*left)]);
                    self.build_inequality(difference, rule(is_strict))
                };
                let is_strict = matches!(comparison, Binary::Less | Binary::NotEqual);
                return match comparison {
                    Binary::Less | Binary::LessEqual => compare_sides(sign, is_strict),
                    _ => EventTree::from_connective(
                        is_strict == truth_value,
                        [compare_sides(1.0, is_strict), compare_sides(-1.0, is_strict)],
                    ),
                };
            }
            if let Some(Piecewise::Extremum { is_maximum, cases }) = self.match_extremum((node, index)) {
                let children =
                    Vec::from_iter(cases.iter().map(|case| self.build_predicate(case.1, truth_value)));
                return EventTree::from_connective(is_maximum == truth_value, children);
            }
        }
        let half = LinearForm::from_constant(0.5);
        self.build_inequality(LinearForm::from_combination([(sign, &*form), (-sign, &half)]), rule(false))
    }

    fn build_inequality(&mut self, form: LinearForm, rule: ComparisonRule) -> EventTree {
        if form.terms.is_empty() || !form.constant.is_finite() {
            return EventTree::Constant(rule.compute_margin(form.constant) >= 0.0);
        }
        let graph = self.expander.graph;
        if form.terms.iter().all(|((node, _), _)| *graph.op(*node) == Op::Variable)
            && let Some(half_space) = self.extract_variable_part(&form)
        {
            return EventTree::from_half_space(half_space);
        }
        self.depth += 1;
        let tree = if self.depth > MAX_DEPTH {
            None
        } else if form.terms.iter().all(|term| self.is_indicator(term.0)) {
            Some(self.build_threshold(&form, rule))
        } else {
            self.split_piecewise_term(&form, rule).or_else(|| self.invert_outer_function(&form, rule))
        };
        self.depth -= 1;
        tree.unwrap_or_else(|| EventTree::Leaf(Leaf::Nonlinear(Arc::new(Inequality { form, rule }))))
    }

    fn extract_variable_part(&self, form: &LinearForm) -> Option<HalfSpace> {
        let terms = form.terms.iter().filter(|((node, _), _)| *self.expander.graph.op(*node) == Op::Variable);
        HalfSpace::from_terms(terms.map(|&((_, index), coefficient)| (index, coefficient)), form.constant)
    }

    /// Whether the value of `entry` is always 0 or 1.
    fn is_indicator(&mut self, entry: Entry) -> bool {
        match (self.expander.graph.op(entry.0), self.match_extremum(entry)) {
            (&Op::Binary(function, ..), None) => is_comparison(function),
            (Op::Binary(..) | Op::Reduce(..), Some(Piecewise::Extremum { cases, .. })) => {
                cases.iter().all(|(_, case)| {
                    let form = self.expander.expand_entry(case.0, case.1);
                    match (&form.terms[..], form.constant) {
                        ([], 0.0 | 1.0) => true,
                        (&[(operand, 1.0)], 0.0) => self.is_indicator(operand),
                        _ => false,
                    }
                })
            }
            _ => false,
        }
    }

    /// Builds the gate of a weighted sum of indicators. A negative weight counts the complement.
    fn build_threshold(&mut self, form: &LinearForm, rule: ComparisonRule) -> EventTree {
        let negative_sum: f64 = form.terms.iter().map(|term| term.1.min(0.0)).sum();
        let tolerance = WEIGHT_TOLERANCE * form.terms.iter().map(|term| term.1.abs()).sum::<f64>();
        let level = -form.constant - negative_sum + if rule.is_strict { tolerance } else { -tolerance };
        let build_child =
            |&(entry, weight): &(Entry, f64)| (self.build_predicate(entry, weight > 0.0), weight.abs());
        EventTree::from_weighted(Vec::from_iter(form.terms.iter().map(build_child)), level)
    }

    fn match_extremum(&self, (node, index): Entry) -> Option<Piecewise> {
        let graph = self.expander.graph;
        let (is_maximum, cases) = match *graph.op(node) {
            Op::Unary(Unary::Abs, a) => (true, vec![(1.0, (a, index)), (-1.0, (a, index))]),
            Op::Binary(function @ (Binary::Maximum | Binary::Minimum), a, b) => {
                (function == Binary::Maximum, vec![(1.0, (a, index)), (1.0, (b, index))])
            }
            Op::Reduce(reduction @ (Reduction::Maximum | Reduction::Minimum), a) => (
                reduction == Reduction::Maximum,
                get_segment(graph, (node, index), a).map(|k| (1.0, (a, k))).collect(),
            ),
            _ => return None,
        };
        Some(Piecewise::Extremum { is_maximum, cases })
    }

    fn match_piecewise(&mut self, entry: Entry) -> Option<Piecewise> {
        match *self.expander.graph.op(entry.0) {
            Op::Select(mask, a, b) => {
                let cases = [a, b].map(|case| self.expander.expand_entry(case, entry.1));
                Some(Piecewise::Select { mask: (mask, entry.1), cases })
            }
            Op::Binary(function, ..) if is_comparison(function) => Some(Piecewise::Select {
                mask: entry,
                cases: [1.0, 0.0].map(|x| Rc::new(LinearForm::from_constant(x))),
            }),
            _ => self.match_extremum(entry),
        }
    }

    /// Splits the inequality on the cases of its first piecewise term, unless that makes the tree too large.
    fn split_piecewise_term(&mut self, form: &LinearForm, rule: ComparisonRule) -> Option<EventTree> {
        let match_term =
            |(term_index, term): (usize, &(Entry, f64))| Some((term_index, self.match_piecewise(term.0)?));
        let piecewise_terms = Vec::from_iter(form.terms.iter().enumerate().filter_map(match_term));
        let count_cases = |(_, piecewise): &(usize, Piecewise)| match piecewise {
            Piecewise::Extremum { cases, .. } => cases.len() as f64,
            Piecewise::Select { .. } => 2.0,
        };
        let (term_index, piecewise) = piecewise_terms.first()?;
        let (case_count, term_count) =
            (piecewise_terms.iter().map(count_cases).product::<f64>(), form.terms.len() as f64);
        if piecewise_terms.len() > 2 && case_count > MAX_CASE_COUNT
            || self.case_term_count + case_count * term_count > MAX_CASE_TERM_COUNT
        {
            log::debug!("an inequality with {case_count} cases is not split");
            return None;
        }
        self.case_term_count += count_cases(&piecewise_terms[0]) * term_count.max(8.0);
        Some(match piecewise {
            Piecewise::Extremum { is_maximum, cases } => {
                let build_case = |&(sign, (node, index)): &(f64, Entry)| {
                    let case = self.expander.expand_entry(node, index);
                    self.build_inequality(form.substitute_term(*term_index, sign, &case), rule)
                };
                let children = Vec::from_iter(cases.iter().map(build_case));
                EventTree::from_connective(*is_maximum == (form.terms[*term_index].1 > 0.0), children)
            }
            Piecewise::Select { mask, cases } => {
                EventTree::from_disjuncts([true, false].map(|truth_value| {
                    let case = form.substitute_term(*term_index, 1.0, &cases[usize::from(!truth_value)]);
                    EventTree::from_conjuncts([
                        self.build_predicate(*mask, truth_value),
                        self.build_inequality(case, rule),
                    ])
                }))
            }
        })
    }

    /// Rewrites c·f(x) + k ≥ 0 as bounds on x, and a comparison of two exponentials as one of their exponents.
    fn invert_outer_function(&mut self, form: &LinearForm, rule: ComparisonRule) -> Option<EventTree> {
        let graph = self.expander.graph;
        let mut match_unary = |&((node, index), coefficient): &(Entry, f64)| match *graph.op(node) {
            Op::Unary(function, operand) => {
                Some((function, self.expander.expand_entry(operand, index), coefficient))
            }
            _ => None,
        };
        let (function, operand, coefficient) =
            match_unary(form.terms.first().filter(|_| form.terms.len() <= 2)?)?;
        let sign = coefficient.signum();
        if let Some(second_term) = form.terms.get(1) {
            let (second_function, second_operand, second_coefficient) = match_unary(second_term)?;
            let log_ratio = LinearForm::from_constant((-coefficient / second_coefficient).ln());
            let difference = LinearForm::from_combination([
                (sign, &*operand),
                (-sign, &*second_operand),
                (sign, &log_ratio),
            ]);
            return ([function, second_function] == [Unary::Exp; 2]
                && form.constant == 0.0
                && log_ratio.constant.is_finite())
            .then(|| self.build_inequality(difference, rule));
        }
        let level = -form.constant / coefficient;
        // Builds sign·(factor·x − bound) ≥ 0. Ties are included, because the inverse is rounded.
        let mut build_bound = |sign: f64, factor: f64, bound: f64| {
            let difference = [(sign * factor, &*operand), (-sign, &LinearForm::from_constant(bound))];
            self.build_inequality(
                LinearForm::from_combination(difference),
                ComparisonRule { is_strict: false, ..rule },
            )
        };
        match function {
            Unary::Exp if level > 0.0 => Some(build_bound(sign, 1.0, level.ln())),
            Unary::Log if sign > 0.0 && !rule.holds_at_nan => Some(build_bound(sign, 1.0, level.exp())),
            Unary::Power(0.5) if level > 0.0 && (sign < 0.0 || !rule.holds_at_nan) => {
                Some(build_bound(sign, 1.0, level * level))
            }
            Unary::Power(2.0) if level > 0.0 => {
                let bounds = [1.0, -1.0].map(|factor| build_bound(sign, factor, level.sqrt()));
                Some(EventTree::from_connective(sign > 0.0, bounds))
            }
            _ => None,
        }
    }

    /// If `form` depends on the variables only through one linear function, returns its unit normal.
    pub(in crate::estimate) fn find_ridge_direction(&mut self, form: &LinearForm) -> Option<HalfSpace> {
        let graph = self.expander.graph;
        let (mut direction, mut visited, mut stack) =
            (None::<HalfSpace>, HashSet::new(), vec![Rc::new(form.clone())]);
        while let Some(form) = stack.pop() {
            if let Some(part) = self.extract_variable_part(&form) {
                let cosine = direction.get_or_insert_with(|| part.clone()).compute_cosine(&part);
                (cosine.abs() > 1.0 - PARALLEL_TOLERANCE).then_some(())?;
            }
            for &((node, index), _) in form.terms.iter().filter(|term| visited.insert(term.0)) {
                let op = graph.op(node);
                matches!(
                    op,
                    Op::Variable | Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Transform(..)
                )
                .then_some(())?;
                stack.extend(
                    op.operands().into_iter().map(|operand| self.expander.expand_entry(operand, index)),
                );
            }
        }
        direction
    }
}

fn is_comparison(function: Binary) -> bool {
    matches!(function, Binary::Less | Binary::LessEqual | Binary::Equal | Binary::NotEqual)
}
