//! Reads a constraint as values that are compared with targets, entry by entry.

use super::{Constraint, Problem};
use crate::expr::{Comparison, Evaluator, Graph, NodeId, Op, Relation};

/// How a value must relate to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sense {
    AtMost,
    AtLeast,
    Equal,
}

impl Sense {
    /// The slack of `value` against `target`, which is negative where it misses.
    pub fn compute_slack(self, value: f64, target: f64) -> f64 {
        match self {
            _ if value == target => 0.0,
            Self::AtMost => target - value,
            Self::AtLeast => value - target,
            Self::Equal => -(value - target).abs(),
        }
    }
}

/// A comparison whose `target` is its constant side, or else its right side as written.
#[derive(Clone, Copy, Debug)]
pub struct TargetComparison {
    node: NodeId,
    pub value: NodeId,
    pub target: NodeId,
    pub sense: Sense,
    pub entry_count: usize,
}

/// The sides of comparisons at one point.
pub struct SideValues<'a>(Evaluator<'a, 1>);

impl SideValues<'_> {
    /// The value and the target of `comparison` at `entry`.
    pub fn get_sides(&self, comparison: &TargetComparison, entry: usize) -> (f64, f64) {
        let get_entry = |node| {
            let values = self.0.values(node);
            values[entry.min(values.len() - 1)]
        };
        (get_entry(comparison.value), get_entry(comparison.target))
    }
}

impl Problem {
    /// The comparisons whose conjunction is `constraint`. Empty if it has any other form.
    pub fn list_comparisons(&self, constraint: &Constraint) -> Vec<TargetComparison> {
        let graph = &self.graph;
        let orient_comparison = |node: NodeId| {
            let Comparison { left, right, relation } = Comparison::from_node(graph, node)?;
            let is_reversed = graph.constant_values(right).is_none()
                && (graph.constant_values(left).is_some() || constraint.right_side == Some(left));
            let sense = match relation {
                Relation::NotEqual => return None,
                Relation::Equal => Sense::Equal,
                _ if is_reversed => Sense::AtLeast,
                _ => Sense::AtMost,
            };
            let (value, target) = if is_reversed { (right, left) } else { (left, right) };
            // A report must not call the user's closure.
            (!matches!(graph.op(value), Op::Call(..))).then(|| TargetComparison {
                node,
                value,
                target,
                sense,
                entry_count: graph.len(node),
            })
        };
        // The search for conjuncts takes time linear in the whole graph.
        match orient_comparison(constraint.predicate) {
            Some(comparison) => vec![comparison],
            None => Option::unwrap_or_default(
                graph.find_conjuncts(constraint.predicate).into_iter().map(orient_comparison).collect(),
            ),
        }
    }

    /// Like `list_comparisons`, but empty unless each comparison has the entries of `constraint`.
    pub fn list_entrywise_comparisons(&self, constraint: &Constraint) -> Vec<TargetComparison> {
        let comparisons = self.list_comparisons(constraint);
        let entry_count = self.graph.len(constraint.predicate);
        let is_entrywise = comparisons.iter().all(|comparison| comparison.entry_count == entry_count);
        if is_entrywise { comparisons } else { Vec::new() }
    }

    /// Evaluates both sides of `comparisons` at `point`.
    pub fn evaluate_sides<'a>(
        &self,
        comparisons: impl IntoIterator<Item = &'a TargetComparison>,
        point: &[f64],
    ) -> SideValues<'_> {
        let nodes = Vec::from_iter(
            comparisons.into_iter().flat_map(|comparison| [comparison.value, comparison.target]),
        );
        let mut evaluator = Evaluator::<1>::new(&self.graph, &nodes);
        evaluator.evaluate_points(point);
        SideValues(evaluator)
    }

    /// Restricts `constraint` to `entries`, in `graph`, which must extend this problem's graph. A constraint
    /// without entrywise comparisons is returned whole.
    pub fn select_entries(
        &self,
        graph: &mut Graph,
        constraint: &Constraint,
        entries: &[usize],
    ) -> Constraint {
        let comparisons = self.list_entrywise_comparisons(constraint);
        let select_comparison = |comparison: &TargetComparison| {
            let Op::Binary(function, left, right) = *self.graph.op(comparison.node) else {
                unreachable!("it is a comparison")
            };
            let [left, right] = [left, right].map(|side| match graph.len(side) {
                1 => side,
                _ => graph.add_gather(side, entries.iter().map(|&entry| entry as u32).collect()),
            });
            graph.add_binary(function, left, right)
        };
        let parts = Vec::from_iter(comparisons.iter().map(select_comparison));
        let predicate = match parts[..] {
            [] => return constraint.clone(),
            [part] => part,
            _ => graph.add_node(Op::Concat(parts), comparisons.len() * entries.len()),
        };
        Constraint::from_predicate(&constraint.text, predicate)
    }
}

impl Constraint {
    /// The label of `entry`, or `None` if the constraint is a scalar.
    pub fn format_label(&self, entry: usize) -> Option<String> {
        let labels =
            self.labels.as_ref().filter(|labels| labels.has_labels() || labels.shape.entry_count() > 1)?;
        Some(if labels.has_labels() {
            labels.format_label(entry)
        } else {
            labels.shape.format_subscript(entry)
        })
    }
}
