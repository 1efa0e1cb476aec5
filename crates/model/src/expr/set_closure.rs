//! Replaces each strict comparison in a constraint by the closure of the set that it defines.
//!
//! That is `<=` unless the sides are equal on a whole region. A discrete quantity, such as a count, then moves
//! to its next value, and a function with a plateau, such as `maximum(x - 5, 0)`, is split into its pieces.

use std::collections::HashMap;

use super::constraint_tree::{Comparison, Relation};
use super::graph::{Binary, Graph, NodeId, Op, Reduction, Unary};
use super::value_set::{ValueSet, ValueSets};

/// A plateau is looked for through at most this many nested operations, which bounds the stack.
const MAX_DEPTH: usize = 200;

impl Graph {
    /// Returns the closure of each of `predicates`, with only the relations `<=` and `==`. Every variable lies
    /// from `lower` to `upper`, and is an integer if one of the predicates says `x == floor(x)`.
    pub(crate) fn build_closures(
        &mut self,
        predicates: &[NodeId],
        variables: NodeId,
        (lower, upper): (f64, f64),
    ) -> Vec<NodeId> {
        let is_strict = |node| {
            Comparison::from_node(self, node)
                .is_some_and(|it| matches!(it.relation, Relation::Less | Relation::NotEqual))
        };
        if !self.find_logic_nodes(predicates).into_iter().any(is_strict) {
            return predicates.to_vec();
        }
        let mut variable_sets = vec![ValueSet::from_interval(lower, upper); self.len(variables)];
        for conjunct in predicates.iter().flat_map(|&predicate| self.find_conjuncts(predicate)) {
            for index in self.find_integer_indices(conjunct) {
                variable_sets[index] = variable_sets[index].restrict_to_integers();
            }
        }
        let mut builder =
            ClosureBuilder { sets: ValueSets::new(variable_sets), splits: HashMap::new(), depth: 0 };
        let mut close_leaf = |graph: &mut Self, node: NodeId, comparison: Option<Comparison>| {
            let closure = match comparison {
                Some(Comparison { left, right, relation: Relation::Less }) => {
                    builder.close_less(graph, left, right)
                }
                Some(Comparison { left, right, relation: Relation::NotEqual }) => {
                    builder.close_not_equal(graph, left, right)
                }
                _ => node,
            };
            graph.broadcast_node(closure, graph.len(node))
        };
        predicates
            .iter()
            .map(|&predicate| self.map_constraint_tree(predicate, &mut close_leaf, |op| op))
            .collect()
    }

    /// Returns the indices of the variables x for which `conjunct` says `x == floor(x)`.
    fn find_integer_indices(&self, conjunct: NodeId) -> Vec<usize> {
        let Op::Binary(Binary::Equal, a, b) = *self.op(conjunct) else { return Vec::new() };
        let is_rounded = |&(x, rounded): &(NodeId, NodeId)| *self.op(rounded) == Op::Unary(Unary::Floor, x);
        let Some((mut node, _)) = [(a, b), (b, a)].into_iter().find(is_rounded) else { return Vec::new() };
        let mut indices = Vec::from_iter(0..self.len(node));
        while let Op::Gather(source, source_indices) = self.op(node) {
            indices.iter_mut().for_each(|index| *index = source_indices[*index] as usize);
            node = *source;
        }
        if *self.op(node) == Op::Variable { indices } else { Vec::new() }
    }

    fn broadcast_node(&mut self, node: NodeId, len: usize) -> NodeId {
        if self.len(node) == len { node } else { self.add_gather(node, vec![0; len]) }
    }

    /// Adds `a or b` if `is_or`, and `a and b` otherwise. A constant operand is simplified away.
    fn add_connective(&mut self, is_or: bool, a: NodeId, b: NodeId) -> NodeId {
        let len = self.len(a).max(self.len(b));
        for (operand, other) in [(a, b), (b, a)] {
            let is_always = |truth| {
                self.constant_values(operand)
                    .is_some_and(|values| values.iter().all(|&x| x == f64::from(truth)))
            };
            if is_always(is_or) || is_always(!is_or) {
                return self.broadcast_node(if is_always(is_or) { operand } else { other }, len);
            }
        }
        self.add_binary(if is_or { Binary::Maximum } else { Binary::Minimum }, a, b)
    }
}

/// The strict comparison `node` > `limit` if `is_above`, and `node` < `limit` otherwise.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct StrictBound {
    node: NodeId,
    limit: NodeId,
    is_above: bool,
}

impl StrictBound {
    fn reverse(self) -> Self {
        Self { is_above: !self.is_above, ..self }
    }

    /// The same comparison, as one of `limit` with `node`.
    fn exchange_sides(self) -> Self {
        Self { node: self.limit, limit: self.node, is_above: !self.is_above }
    }
}

struct ClosureBuilder {
    sets: ValueSets,
    /// The results of `split_bound`, since the graph shares subexpressions.
    splits: HashMap<StrictBound, Option<NodeId>>,
    depth: usize,
}

impl ClosureBuilder {
    fn close_less(&mut self, graph: &mut Graph, left: NodeId, right: NodeId) -> NodeId {
        self.close_bound(graph, StrictBound { node: left, limit: right, is_above: false })
    }

    /// The closure of `left != right` is everything, unless the sides are equal on a whole region.
    fn close_not_equal(&mut self, graph: &mut Graph, left: NodeId, right: NodeId) -> NodeId {
        let below = StrictBound { node: left, limit: right, is_above: false };
        self.join_bounds(graph, true, [below, below.reverse()], false)
            .unwrap_or_else(|| graph.add_scalar(1.0))
    }

    fn close_bound(&mut self, graph: &mut Graph, bound: StrictBound) -> NodeId {
        self.split_bound(graph, bound).unwrap_or_else(|| {
            let StrictBound { node, limit, .. } = if bound.is_above { bound.exchange_sides() } else { bound };
            graph.add_binary(Binary::LessEqual, node, limit)
        })
    }

    /// Returns the closure of `bound`, or `None` if it is the nonstrict comparison.
    fn split_bound(&mut self, graph: &mut Graph, bound: StrictBound) -> Option<NodeId> {
        if let Some(&closure) = self.splits.get(&bound) {
            return closure;
        }
        (self.depth < MAX_DEPTH).then_some(())?;
        self.depth += 1;
        self.sets.analyze_nodes(graph, &[bound.node, bound.limit]);
        let closure = match self.close_by_value_sets(graph, bound) {
            Some((closure, true)) => Some(closure),
            partial_closure => self
                .split_operation(graph, bound)
                .or_else(|| self.split_operation(graph, bound.exchange_sides()))
                .or(partial_closure.map(|(closure, _)| closure)),
        };
        self.depth -= 1;
        self.splits.insert(bound, closure);
        closure
    }

    /// Handles the entries that are discrete, and those that only equality could satisfy. Also returns whether
    /// those are all of the entries.
    fn close_by_value_sets(&mut self, graph: &mut Graph, bound: StrictBound) -> Option<(NodeId, bool)> {
        let StrictBound { node: left, limit: right, .. } =
            if bound.is_above { bound.exchange_sides() } else { bound };
        if left == right {
            return Some((graph.add_scalar(0.0), true));
        }
        let len = if graph.len(left) == 1 { graph.len(right) } else { graph.len(left) };
        let differences =
            (0..len).map(|i| self.sets.get(graph, left, i).subtract(self.sets.get(graph, right, i)));
        let (margins, is_possible): (Vec<f64>, Vec<f64>) =
            differences.map(|set| (set.compute_distance_below_zero(), f64::from(set.low < 0.0))).unzip();
        let has_margin = margins.iter().any(|&margin| margin > 0.0);
        (has_margin || is_possible.contains(&0.0)).then_some(())?;
        let is_complete = margins
            .iter()
            .zip(&is_possible)
            .all(|(&margin, &is_possible)| margin > 0.0 || is_possible == 0.0);
        let (margins, is_possible) = (graph.add_constant(margins), graph.add_constant(is_possible));
        // The margin goes to a constant side, so that the other keeps its structure.
        let (left, right) = match graph.constant_values(left) {
            _ if !has_margin => (left, right),
            Some(_) => (graph.add_binary(Binary::Add, left, margins), right),
            None => (left, graph.add_binary(Binary::Subtract, right, margins)),
        };
        let comparison = graph.add_binary(Binary::LessEqual, left, right);
        Some((graph.add_connective(false, comparison, is_possible), is_complete))
    }

    /// Joins the closures of `bounds` by `or` if `is_or`, and by `and` otherwise. Returns `None` if both are the
    /// nonstrict comparisons, unless `is_required`.
    fn join_bounds(
        &mut self,
        graph: &mut Graph,
        is_or: bool,
        bounds: [StrictBound; 2],
        is_required: bool,
    ) -> Option<NodeId> {
        (is_required || bounds.iter().any(|&bound| self.split_bound(graph, bound).is_some())).then_some(())?;
        let [a, b] = bounds.map(|bound| self.close_bound(graph, bound));
        Some(graph.add_connective(is_or, a, b))
    }

    /// Rewrites `bound` as bounds on the operands of its `node`.
    fn split_operation(&mut self, graph: &mut Graph, bound: StrictBound) -> Option<NodeId> {
        let StrictBound { limit, is_above, .. } = bound;
        let bound_on = |node| StrictBound { node, ..bound };
        let get_uniform_sign = |graph: &Graph, node| {
            let values = graph.constant_values(node)?;
            [true, false]
                .into_iter()
                .find(|&is_positive| values.iter().all(|&x| if is_positive { x > 0.0 } else { x < 0.0 }))
        };
        let is_constant = |graph: &Graph, node| graph.constant_values(node).is_some();
        let is_scalar_limit = graph.len(limit) == 1;
        let inner_bound = match graph.op(bound.node).clone() {
            Op::Binary(extremum @ (Binary::Maximum | Binary::Minimum), a, b) => {
                return self.join_bounds(
                    graph,
                    is_above == (extremum == Binary::Maximum),
                    [a, b].map(bound_on),
                    false,
                );
            }
            Op::Reduce(extremum @ (Reduction::Maximum | Reduction::Minimum), a) if is_scalar_limit => {
                let (entries, is_any) =
                    (self.split_bound(graph, bound_on(a))?, is_above == (extremum == Reduction::Maximum));
                return Some(reduce_entries(graph, is_any, entries, a, graph.len(bound.node)));
            }
            Op::Gather(a, indices) if is_scalar_limit => {
                let entries = self.split_bound(graph, bound_on(a))?;
                let entries = graph.broadcast_node(entries, graph.len(a));
                return Some(graph.add_node(Op::Gather(entries, indices), graph.len(bound.node)));
            }
            Op::Select(mask, a, b) => {
                [a, b]
                    .into_iter()
                    .any(|branch| self.split_bound(graph, bound_on(branch)).is_some())
                    .then_some(())?;
                let [zero, one] = [0.0, 1.0].map(|truth| graph.add_scalar(truth));
                let [first, second] = [(a, one, mask), (b, mask, zero)].map(|(branch, low, high)| {
                    let (is_selected, closure) = (
                        graph.add_binary(Binary::LessEqual, low, high),
                        self.close_bound(graph, bound_on(branch)),
                    );
                    graph.add_connective(false, is_selected, closure)
                });
                return Some(graph.add_connective(true, first, second));
            }
            Op::Binary(Binary::Subtract, a, b) if is_zero(graph, limit) => {
                StrictBound { node: a, limit: b, is_above }
            }
            _ if !is_constant(graph, limit) => return None,
            Op::Binary(Binary::Add, a, c) | Op::Binary(Binary::Add, c, a) if is_constant(graph, c) => {
                StrictBound { limit: graph.add_binary(Binary::Subtract, limit, c), ..bound_on(a) }
            }
            Op::Binary(Binary::Subtract, a, c) if is_constant(graph, c) => {
                StrictBound { limit: graph.add_binary(Binary::Add, limit, c), ..bound_on(a) }
            }
            Op::Binary(Binary::Subtract, c, a) if is_constant(graph, c) => {
                StrictBound { limit: graph.add_binary(Binary::Subtract, c, limit), ..bound_on(a).reverse() }
            }
            Op::Binary(function @ (Binary::Multiply | Binary::Divide), a, c)
            | Op::Binary(function @ Binary::Multiply, c, a)
                if let Some(is_positive) = get_uniform_sign(graph, c) =>
            {
                let inverse = if function == Binary::Multiply { Binary::Divide } else { Binary::Multiply };
                StrictBound {
                    node: a,
                    limit: graph.add_binary(inverse, limit, c),
                    is_above: is_above == is_positive,
                }
            }
            Op::Binary(Binary::Multiply | Binary::Divide, a, b) if is_zero(graph, limit) => {
                // The sign of a product is that of `a` if `b` is positive, and the opposite if it is negative.
                let positive = StrictBound { node: b, limit, is_above: true };
                let cases = [[bound_on(a), positive], [bound_on(a).reverse(), positive.reverse()]];
                let has_plateau = |node| self.sets.has_plateau(node);
                (has_plateau(a) || has_plateau(b)).then_some(())?;
                let [first, second] = cases.map(|bounds| self.join_bounds(graph, false, bounds, true));
                return Some(graph.add_connective(true, first?, second?));
            }
            Op::Unary(function, a) => return self.split_unary(graph, bound, function, a),
            op => return self.split_sum(graph, bound, op),
        };
        self.split_bound(graph, inner_bound)
    }

    /// Rewrites `bound`, whose node is `function` of `operand` and whose limit is constant.
    fn split_unary(
        &mut self,
        graph: &mut Graph,
        bound: StrictBound,
        function: Unary,
        operand: NodeId,
    ) -> Option<NodeId> {
        self.sets.has_plateau(operand).then_some(())?;
        let is_nonnegative = |node| (0..graph.len(node)).all(|i| self.sets.get(graph, node, i).low >= 0.0);
        let (inverse, is_even) = match function {
            Unary::Log if is_nonnegative(operand) => (Unary::Exp, false),
            _ if !is_nonnegative(bound.limit) => return None,
            Unary::Exp => (Unary::Log, false),
            Unary::Abs => (Unary::Abs, true),
            Unary::Power(exponent)
                if exponent > 0.0 && (exponent % 2.0 == 0.0 || is_nonnegative(operand)) =>
            {
                (Unary::Power(1.0 / exponent), !is_nonnegative(operand))
            }
            _ => return None,
        };
        let inner_bound =
            StrictBound { node: operand, limit: graph.add_unary(inverse, bound.limit), ..bound };
        if !is_even {
            return self.split_bound(graph, inner_bound);
        }
        let zero = graph.add_scalar(0.0);
        let mirror_bound = StrictBound {
            limit: graph.add_binary(Binary::Subtract, zero, inner_bound.limit),
            ..inner_bound.reverse()
        };
        self.join_bounds(graph, bound.is_above, [inner_bound, mirror_bound], false)
    }

    /// A sum is above its least value exactly where one of its terms is, and likewise below its greatest.
    fn split_sum(&mut self, graph: &mut Graph, bound: StrictBound, op: Op) -> Option<NodeId> {
        self.sets.has_plateau(bound.node).then_some(())?;
        let get_extremes = |sets: &ValueSets, graph: &Graph, node| {
            let entry_sets = (0..graph.len(node)).map(|i| sets.get(graph, node, i));
            Vec::from_iter(entry_sets.map(|set| if bound.is_above { set.low } else { set.high }))
        };
        let limits = graph.constant_values(bound.limit)?.iter().cycle();
        get_extremes(&self.sets, graph, bound.node).iter().zip(limits).all(|(a, b)| a == b).then_some(())?;
        let mut close_term = |graph: &mut Graph, node| {
            self.sets.analyze_nodes(graph, &[node]);
            let limit = graph.add_constant(get_extremes(&self.sets, graph, node));
            self.close_bound(graph, StrictBound { node, limit, ..bound })
        };
        let terms = match op {
            Op::Binary(Binary::Add, a, b) => {
                let [a, b] = [a, b].map(|term| close_term(graph, term));
                return Some(graph.add_connective(true, a, b));
            }
            Op::Reduce(Reduction::Sum, terms) => terms,
            Op::MatMul { left, right, .. } if graph.len(bound.node) == 1 => {
                graph.add_binary(Binary::Multiply, left, right)
            }
            _ => return None,
        };
        let entries = close_term(graph, terms);
        Some(reduce_entries(graph, true, entries, terms, graph.len(bound.node)))
    }
}

/// Builds `any` or `all` over `segment_count` segments of `entries`, which are broadcast to the length of `source`.
fn reduce_entries(
    graph: &mut Graph,
    is_any: bool,
    entries: NodeId,
    source: NodeId,
    segment_count: usize,
) -> NodeId {
    let entries = graph.broadcast_node(entries, graph.len(source));
    graph.add_node(
        Op::Reduce(if is_any { Reduction::Maximum } else { Reduction::Minimum }, entries),
        segment_count,
    )
}

fn is_zero(graph: &Graph, node: NodeId) -> bool {
    graph.constant_values(node).is_some_and(|values| values.iter().all(|&x| x == 0.0))
}
