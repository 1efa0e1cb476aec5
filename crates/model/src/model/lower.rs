//! Lowers the expression graph to the model: each element of each node becomes an affine expression.

use std::collections::BTreeMap;

use super::{AffineExpr, Atom, Model, RowOrigin};
use crate::expr::{Binary, Graph, NodeId, Op, Reduction};
use crate::problem::{Domain, Problem};

/// An expression whose nodes have more elements than this in total is not lowered, because its model would be
/// too large to be useful.
const MAX_ELEMENT_COUNT: usize = 200_000_000;

impl Model {
    /// The model of `problem`. Parts without derivatives are omitted, as `has_objective` and
    /// `omitted_constraints` record.
    pub fn from_problem(problem: &Problem) -> Self {
        let lowered = Lowering::lower_problem(problem, true);
        // Adding decision variables for an inner minimization is valid only if its value is not down-locked.
        if lowered.1.is_empty() || lowered.0.has_no_down_locks(&lowered.1) {
            lowered.0
        } else {
            Lowering::lower_problem(problem, false).0
        }
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    model: Model,
    /// The expressions of each node's elements. Empty for a constant, and for a node that has not been
    /// lowered.
    node_exprs: Vec<Vec<AffineExpr>>,
    may_add_variables: bool,
    next_variable_index: usize,
    inner_minima: Vec<AffineExpr>,
    /// The base of each power whose exponent is not constant.
    power_bases: Vec<AffineExpr>,
}

impl<'a> Lowering<'a> {
    fn lower_problem(problem: &'a Problem, may_add_variables: bool) -> (Model, Vec<AffineExpr>) {
        let (graph, original_variable_count) = (&problem.graph, problem.size());
        let roots: Vec<NodeId> = problem
            .constraints
            .iter()
            .map(|problem_constraint| problem_constraint.predicate)
            .chain([problem.objective])
            .collect();
        let count_inner_variables = |node| match *graph.op(node) {
            Op::Cvar { values, .. } if may_add_variables && graph.constant_values(values).is_none() => 1,
            Op::BoundedLipschitz { spacings, .. } if may_add_variables => graph.len(spacings),
            _ => 0,
        };
        let variable_count = original_variable_count
            + graph.find_reachable_nodes(&roots).into_iter().map(count_inner_variables).sum::<usize>();
        let (mut lower, upper) = (vec![0.0; variable_count], vec![f64::INFINITY; variable_count]);
        lower[if problem.domain == Domain::Reals { 0 } else { original_variable_count }..]
            .fill(f64::NEG_INFINITY);
        let model =
            Model::from_bounds(original_variable_count, problem.domain == Domain::Simplex, lower, upper);
        let node_exprs = vec![Vec::new(); graph.node_count()];
        let mut lowering = Self {
            graph,
            model,
            node_exprs,
            may_add_variables,
            next_variable_index: original_variable_count,
            inner_minima: Vec::new(),
            power_bases: Vec::new(),
        };

        if lowering.model.is_simplex {
            lowering.model.upper[..original_variable_count].fill(1.0);
            let simplex_residual = lowering.model.arena.create_weighted_sum(
                (0..original_variable_count)
                    .map(|variable_index| (AffineExpr::from_variable(variable_index), 1.0)),
                -1.0,
            );
            lowering.model.add_equality(simplex_residual, RowOrigin::Simplex);
        }
        for (constraint_index, constraint) in problem.constraints.iter().enumerate() {
            if lowering.can_lower(constraint.predicate) {
                lowering.lower_constraint(constraint.predicate, constraint_index as u32);
            } else {
                lowering.model.omitted_constraints.push(constraint_index);
            }
        }
        lowering.model.has_objective = lowering.can_lower(problem.objective);
        if lowering.model.has_objective {
            lowering.lower_subgraph(problem.objective);
            let original_objective = lowering.get_element(problem.objective, 0);
            let minimized_objective = lowering.model.arena.scale_and_shift(
                original_objective,
                if problem.is_maximum { -1.0 } else { 1.0 },
                0.0,
            );
            lowering.model.set_objective(minimized_objective);
        }
        lowering.model.is_restriction = lowering.has_negative_power_base();
        lowering.model.presolve_bounds();
        (lowering.model, lowering.inner_minima)
    }

    /// Whether a power with a variable exponent may have a negative base. It is lowered to exp(y·log x), which
    /// omits the points with x < 0 and an integer y.
    fn has_negative_power_base(&self) -> bool {
        let mut compute_range = None;
        self.power_bases
            .iter()
            .any(|&base| compute_range.get_or_insert_with(|| self.model.analyze_ranges())(base).low < 0.0)
    }

    fn can_lower(&self, root: NodeId) -> bool {
        let nodes = self.graph.find_reachable_nodes(&[root]);
        let is_opaque = |&node: &NodeId| match self.graph.op(node) {
            Op::BoundedLipschitz { spacings, .. } => {
                !self.may_add_variables || self.graph.constant_values(*spacings).is_none()
            }
            op => matches!(op, Op::Transform(..) | Op::Call(..)),
        };
        !nodes.iter().any(is_opaque)
            && nodes.iter().map(|&node| self.graph.len(node)).sum::<usize>() <= MAX_ELEMENT_COUNT
    }

    /// Adds the rows of the constraint `predicate`. Only the operands of an `or` need a maximum.
    fn lower_constraint(&mut self, predicate: NodeId, constraint_index: u32) {
        for conjunct in self.graph.find_conjuncts(predicate) {
            let residuals = match *self.graph.op(conjunct) {
                Op::Binary(Binary::Equal, a, b) => self.lower_differences(a, b, conjunct),
                _ => self.lower_residuals(conjunct),
            };
            for (element_index, residual) in (0..).zip(residuals) {
                let origin = RowOrigin::Constraint { constraint_index, element_index };
                match self.graph.op(conjunct) {
                    Op::Binary(Binary::Equal, ..) => self.model.add_equality(residual, origin),
                    _ => self.model.add_inequality(residual, origin),
                }
            }
        }
    }

    fn lower_differences(&mut self, a: NodeId, b: NodeId, shape_node: NodeId) -> Vec<AffineExpr> {
        self.lower_subgraph(a);
        self.lower_subgraph(b);
        self.map_elementwise(shape_node, [a, b], |model, [a, b]| model.build_residual(a, b))
    }

    /// For each element of `predicate`, an expression that is at most 0 if and only if the element is true.
    fn lower_residuals(&mut self, predicate: NodeId) -> Vec<AffineExpr> {
        let mut residuals: BTreeMap<NodeId, Vec<AffineExpr>> = BTreeMap::new();
        for node in self.graph.find_logic_nodes(&[predicate]) {
            let len = self.graph.len(node);
            let get_residual =
                |operand: NodeId, i: usize| residuals[&operand][i.min(self.graph.len(operand) - 1)];
            let join_residuals = |model: &mut Model, is_and: bool, operands: Vec<AffineExpr>| {
                if is_and { model.build_maximum(operands) } else { model.build_minimum(operands) }
            };
            let node_residuals = match *self.graph.op(node) {
                Op::Binary(Binary::Less | Binary::LessEqual, a, b) => self.lower_differences(a, b, node),
                Op::Binary(Binary::Equal, a, b) => self
                    .lower_differences(a, b, node)
                    .into_iter()
                    .map(|residual| self.model.build_absolute_value(residual))
                    .collect(),
                Op::Binary(Binary::NotEqual, ..) => {
                    vec![self.model.arena.create_constant(f64::NEG_INFINITY); len]
                }
                Op::Binary(connective @ (Binary::Minimum | Binary::Maximum), a, b) => (0..len)
                    .map(|i| {
                        join_residuals(
                            &mut self.model,
                            connective == Binary::Minimum,
                            vec![get_residual(a, i), get_residual(b, i)],
                        )
                    })
                    .collect(),
                Op::Reduce(connective @ (Reduction::Minimum | Reduction::Maximum), a) => {
                    let segments = residuals[&a].chunks((self.graph.len(a) / len).max(1));
                    segments
                        .map(|segment| {
                            join_residuals(
                                &mut self.model,
                                connective == Reduction::Minimum,
                                segment.to_vec(),
                            )
                        })
                        .collect()
                }
                Op::Gather(a, ref indices) => {
                    indices.iter().map(|&source_index| get_residual(a, source_index as usize)).collect()
                }
                Op::Concat(ref operands) => {
                    operands.iter().flat_map(|part| residuals[part].iter().copied()).collect()
                }
                _ => {
                    self.lower_subgraph(node);
                    self.map_elementwise(node, [node], |model, [truth]| {
                        match model.arena.as_constant(truth) {
                            Some(truth) => model.arena.create_constant((0.5 - truth) * f64::INFINITY),
                            None => model.arena.scale_and_shift(truth, -1.0, 0.5),
                        }
                    })
                }
            };
            residuals.insert(node, node_residuals);
        }
        residuals.remove(&predicate).unwrap_or_default()
    }

    fn lower_subgraph(&mut self, root: NodeId) {
        for node in self.graph.find_reachable_nodes(&[root]) {
            if self.node_exprs[node.index()].is_empty() && self.graph.constant_values(node).is_none() {
                self.node_exprs[node.index()] = self.lower_node(node);
            }
        }
    }

    /// Element `index` of a lowered `node`. A node of length 1 broadcasts.
    fn get_element(&mut self, node: NodeId, index: usize) -> AffineExpr {
        let index = index.min(self.graph.len(node) - 1);
        match self.graph.constant_values(node) {
            Some(values) => self.model.arena.create_constant(values[index]),
            None => self.node_exprs[node.index()][index],
        }
    }

    fn get_elements(&mut self, node: NodeId) -> Vec<AffineExpr> {
        (0..self.graph.len(node)).map(|index| self.get_element(node, index)).collect()
    }

    /// Replaces the long expressions of `node` by auxiliary variables if `use_count`, the number of upcoming
    /// uses of each, exceeds 2.
    fn share_subexpressions(&mut self, node: NodeId, use_count: usize) {
        if use_count > 2 {
            self.node_exprs[node.index()].iter_mut().for_each(|expr| *expr = self.model.share_if_long(*expr));
        }
    }

    fn map_elementwise<const N: usize>(
        &mut self,
        node: NodeId,
        operands: [NodeId; N],
        mut build: impl FnMut(&mut Model, [AffineExpr; N]) -> AffineExpr,
    ) -> Vec<AffineExpr> {
        let len = self.graph.len(node);
        operands
            .iter()
            .for_each(|&operand| self.share_subexpressions(operand, len / self.graph.len(operand).max(1)));
        let mut build_element = |index| {
            let arguments = operands.map(|operand| self.get_element(operand, index));
            build(&mut self.model, arguments)
        };
        (0..len).map(&mut build_element).collect()
    }

    fn lower_node(&mut self, node: NodeId) -> Vec<AffineExpr> {
        let (graph, len) = (self.graph, self.graph.len(node));
        match *graph.op(node) {
            Op::Variable => (0..len).map(AffineExpr::from_variable).collect(),
            Op::Constant(_) | Op::Transform(..) | Op::Call(..) => Vec::new(),
            Op::Unary(function, a) => {
                self.map_elementwise(node, [a], |model, [a]| model.lower_unary(function, a))
            }
            Op::Binary(Binary::Multiply, a, b)
                if graph.constant_values(a).or(graph.constant_values(b)).is_some() =>
            {
                let (factors, variable_operand) = graph
                    .constant_values(a)
                    .map_or((graph.constant_values(b).unwrap_or(&[]), a), |constants| (constants, b));
                let mut factors = factors.iter().cycle();
                self.map_elementwise(node, [variable_operand], |model, [a]| {
                    model.arena.scale_and_shift(a, *factors.next().unwrap_or(&0.0), 0.0)
                })
            }
            Op::Binary(function, a, b) => {
                if function == Binary::Power && graph.constant_values(b).is_none() {
                    let bases = self.get_elements(a);
                    self.power_bases.extend(bases);
                }
                self.map_elementwise(node, [a, b], |model, [a, b]| model.lower_binary(function, a, b))
            }
            Op::Select(condition, a, b) => self.map_elementwise(node, [condition, a, b], Model::build_select),
            Op::Gather(a, ref indices) => {
                self.share_subexpressions(a, len / graph.len(a).max(1));
                indices.iter().map(|&source_index| self.get_element(a, source_index as usize)).collect()
            }
            Op::Scatter(a, ref indices) => {
                let mut groups = vec![Vec::new(); len];
                self.get_elements(a)
                    .into_iter()
                    .zip(indices.iter())
                    .for_each(|(expr, &i)| groups[i as usize].push(expr));
                groups.iter().map(|group| self.model.lower_reduction(Reduction::Sum, group)).collect()
            }
            Op::Concat(ref parts) => parts.iter().flat_map(|&part| self.get_elements(part)).collect(),
            Op::Reduce(reduction, a) => {
                let segment_len = graph.len(a) / len.max(1);
                (0..len)
                    .map(|i| {
                        self.model.lower_reduction(
                            reduction,
                            &self.node_exprs[a.index()][i * segment_len..][..segment_len],
                        )
                    })
                    .collect()
            }
            Op::Scan(a) => {
                self.model.build_prefix_sums(self.node_exprs[a.index()].iter().map(|&expr| (expr, 1.0)))
            }
            Op::MatMul { left, right, inner_dimension } => {
                self.multiply_matrices(left, right, inner_dimension, len)
            }
            Op::Quantile { values, weights, level } => {
                let (values, weights) = (self.get_elements(values), self.get_elements(weights));
                let quantile = self.model.build_quantile(values, weights, level);
                vec![self.model.push_atom(Atom::Quantile(Box::new(quantile)))]
            }
            Op::Cvar { values, weights, level } => {
                let is_inner_minimum = self.may_add_variables && graph.constant_values(values).is_none();
                let (values, weights) = (self.get_elements(values), self.get_elements(weights));
                let threshold = is_inner_minimum.then(|| self.allocate_variable());
                let quantile = self.model.build_quantile(values, weights, level);
                let cvar = self.model.lower_cvar(quantile, threshold);
                vec![if is_inner_minimum { self.register_inner_minimum(cvar) } else { cvar }]
            }
            Op::BoundedLipschitz { signed_masses: mass_differences, spacings } => {
                let flows: Vec<AffineExpr> =
                    (0..graph.len(spacings)).map(|_| self.allocate_variable()).collect();
                let mass_differences = self.get_elements(mass_differences);
                let norm = self.model.lower_bounded_lipschitz(
                    &mass_differences,
                    &flows,
                    graph.constant_values(spacings).unwrap_or(&[]),
                );
                vec![self.register_inner_minimum(norm)]
            }
        }
    }

    fn allocate_variable(&mut self) -> AffineExpr {
        self.next_variable_index += 1;
        AffineExpr::from_variable(self.next_variable_index - 1)
    }

    fn register_inner_minimum(&mut self, expr: AffineExpr) -> AffineExpr {
        let auxiliary = self.model.push_atom(Atom::Auxiliary(expr));
        self.inner_minima.push(auxiliary);
        auxiliary
    }

    fn multiply_matrices(
        &mut self,
        left: NodeId,
        right: NodeId,
        inner_dimension: usize,
        len: usize,
    ) -> Vec<AffineExpr> {
        let column_count = (self.graph.len(right) / inner_dimension.max(1)).max(1);
        self.share_subexpressions(left, column_count);
        self.share_subexpressions(right, len / column_count);
        let (left_exprs, right_exprs) = (&self.node_exprs[left.index()], &self.node_exprs[right.index()]);
        let (model, graph) = (&mut self.model, self.graph);
        let build_element = |index: usize| {
            let index_pairs = (0..inner_dimension).map(|k| {
                (index / column_count * inner_dimension + k, k * column_count + index % column_count)
            });
            match (graph.constant_values(left), graph.constant_values(right)) {
                (Some(left), _) => {
                    model.arena.create_weighted_sum(index_pairs.map(|(i, j)| (right_exprs[j], left[i])), 0.0)
                }
                (_, Some(right)) => {
                    model.arena.create_weighted_sum(index_pairs.map(|(i, j)| (left_exprs[i], right[j])), 0.0)
                }
                _ => {
                    let products: Vec<AffineExpr> = index_pairs
                        .map(|(i, j)| model.build_product(left_exprs[i], right_exprs[j]))
                        .collect();
                    model.lower_reduction(Reduction::Sum, &products)
                }
            }
        };
        (0..len).map(build_element).collect()
    }
}
