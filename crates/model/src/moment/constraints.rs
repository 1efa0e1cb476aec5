//! Extracts the moment form from a problem: splits its constraints into bounds and scalar rows, and decides
//! whether the divergence is the objective or a budget.

use baresim_core::Generator;

use super::entries::{Basis, Entries};
use super::expansion::{Expansion, Value, build_scalar_variable};
use super::registry::{Registry, Symbol};
use super::{
    BoundSource, Column, Extraction, Factor, Goal, MASS_MOMENT, MomentProblem, Polynomial, Rational,
    RecordBound, ScalarKind, Transform, require,
};
use crate::expr::{Binary, NodeId, Op, Reduction, Unary};
use crate::model::{Interval, RowOrigin, UnivariateFunction};
use crate::problem::{Domain, Problem, VariableKind};

/// A constraint without variables, such as Σq = 1 on the simplex, holds if its residual is at most this.
const CONSTANT_ROW_TOLERANCE: f64 = 1e-12;

/// The comparison `residual` ≤ 0, or = 0 if `is_equality`, before its denominators are cleared.
pub(super) struct Comparison {
    pub(super) residual: Rational,
    pub(super) is_equality: bool,
    pub(super) origin: Option<RowOrigin>,
}

impl MomentProblem {
    /// Extracts the moment form of `problem`. An equality on a `cvar` has no convex relaxation on both sides at
    /// once, so the i-th is relaxed to a cap if bit i of `cap_mask` is set, and to a floor otherwise.
    pub fn from_problem(problem: &Problem, cap_mask: u32) -> Extraction<Self> {
        let mut expansion = bind_variables(problem)?;
        let objective = expansion.expand_root(problem.objective)?;
        let objective = expansion.convert_to_scalars(&objective)?[0].scale_by(problem.restore_sense(1.0));
        let mut comparisons = Vec::new();
        for (constraint_index, constraint) in (0..).zip(&problem.constraints) {
            for conjunct in problem.graph.find_conjuncts(constraint.predicate) {
                match *problem.graph.op(conjunct) {
                    _ if expansion.add_change_limit(conjunct)? => {}
                    Op::Binary(
                        relation @ (Binary::Less | Binary::LessEqual | Binary::Equal),
                        left,
                        right,
                    ) => {
                        let is_equality = relation == Binary::Equal;
                        expansion.add_comparison(
                            [left, right],
                            is_equality,
                            constraint_index,
                            &mut comparisons,
                        )?;
                    }
                    Op::Constant(ref values) if values.iter().all(|&truth| truth != 0.0) => {}
                    _ => return Err("a constraint is not a conjunction of comparisons"),
                }
            }
        }
        let mut registry = expansion.registry;
        // Only a single comparison has a shadow price, and that of a bound costs a pass over the records.
        for bound in &mut registry.problem.bounds {
            bound
                .source
                .take_if(|source| problem.constraints[source.constraint_index as usize].right_side.is_none());
        }
        if registry.problem.is_simplex {
            let mass = Rational::from_factor(Factor::Moment(MASS_MOMENT));
            let residual = mass.add_scaled(-1.0, &Rational::from_constant(1.0))?;
            comparisons.push(Comparison { residual, is_equality: true, origin: None });
        }
        let mut comparisons: Vec<_> = comparisons
            .into_iter()
            .map(|comparison| registry.invert_functions(comparison))
            .collect::<Extraction<_>>()?;
        let objective = registry.remove_transforms(objective);
        registry.set_goal(objective, &mut comparisons)?;
        registry.build_rows(comparisons, cap_mask)
    }
}

/// Binds the longest variable to the records, and the entries of the others to scalars.
fn bind_variables(problem: &Problem) -> Extraction<Expansion<'_>> {
    let table = &problem.variable_table;
    require(table.iter().all(|variable| variable.kind == VariableKind::Real), "a variable is not real")?;
    let vector =
        table.iter().max_by_key(|variable| variable.indices().len()).ok_or("there is no variable")?;
    let records = vector.indices();
    let registry = Registry::new(MomentProblem {
        generator: Generator::Power(1.0),
        reference: Column::from_constant(1.0, records.len()),
        is_simplex: vector.domain == Domain::Simplex,
        is_nonnegative: vector.domain != Domain::Reals,
        mass: (vector.domain == Domain::Simplex).then_some(1.0),
        records: records.clone(),
        coefficient_ranges: Vec::new(),
        features: Vec::new(),
        partitions: Vec::new(),
        triplets: Vec::new(),
        bounds: Vec::new(),
        scalars: Vec::new(),
        cost: Polynomial::default(),
        rows: Vec::new(),
        goal: Goal::Objective { scale: 1.0 },
        max_change_count: None,
        transforms: Vec::new(),
        relaxed_equality_count: 0,
    });
    let mut expansion = Expansion::new(&problem.graph, registry);
    expansion.bind_node(vector.node, Value::Entries(Entries::from_records(records.len())));
    for variable in table.iter().filter(|variable| variable.offset != vector.offset) {
        let range = if variable.domain == Domain::Reals { Interval::REALS } else { Interval::NONNEGATIVE };
        let add_scalar = |index| expansion.registry.add_scalar(ScalarKind::Variable(index), range);
        let scalar_indices: Vec<usize> = variable.indices().map(add_scalar).collect::<Extraction<_>>()?;
        expansion.bind_node(variable.node, build_scalar_variable(&scalar_indices));
    }
    Ok(expansion)
}

impl Expansion<'_> {
    /// Adds `left` ≤ `right`, or `left` = `right`. A maximum on the left or a minimum on the right is split.
    fn add_comparison(
        &mut self,
        [left, right]: [NodeId; 2],
        is_equality: bool,
        constraint_index: u32,
        comparisons: &mut Vec<Comparison>,
    ) -> Extraction<()> {
        let element_count = self.graph.len(left).max(self.graph.len(right));
        let mut pending = vec![(left, 1.0, right)];
        while let Some((left, sign, right)) = pending.pop() {
            let can_split = !is_equality && sign > 0.0;
            match (self.graph.op(left), self.graph.op(right)) {
                (&Op::Unary(Unary::Abs, a), _) if can_split => {
                    pending.extend([(a, 1.0, right), (a, -1.0, right)])
                }
                (&Op::Binary(Binary::Maximum, a, b), _) if can_split => {
                    pending.extend([(a, 1.0, right), (b, 1.0, right)])
                }
                (_, &Op::Binary(Binary::Minimum, a, b)) if can_split => {
                    pending.extend([(left, 1.0, a), (left, 1.0, b)])
                }
                (&Op::Reduce(Reduction::Maximum, a), _) if can_split && self.are_scalars([left, right]) => {
                    pending.push((a, 1.0, right))
                }
                (_, &Op::Reduce(Reduction::Minimum, a)) if can_split && self.are_scalars([left, right]) => {
                    pending.push((left, 1.0, a))
                }
                _ => {
                    let (mut left, right) = (self.expand_root(left)?, self.expand_root(right)?);
                    if sign < 0.0 {
                        left = self.apply_binary(
                            Binary::Multiply,
                            &left,
                            &Value::Constant(Column::from_constant(sign, 1)),
                        )?;
                    }
                    let residual = self.apply_binary(Binary::Subtract, &left, &right)?;
                    if let Value::Entries(entries) = &residual
                        && self.registry.add_bounds(
                            entries,
                            is_equality,
                            constraint_index,
                            element_count == 1,
                        )?
                    {
                        continue;
                    }
                    for (index, residual) in self.convert_to_scalars(&residual)?.iter().enumerate() {
                        let element_index = index.min(element_count - 1) as u32;
                        let origin = Some(RowOrigin::Constraint { constraint_index, element_index });
                        match residual.as_constant() {
                            Some(value)
                                if (if is_equality { value.abs() } else { value })
                                    <= CONSTANT_ROW_TOLERANCE => {}
                            Some(_) => return Err("a constraint without variables is violated"),
                            None => comparisons.push(Comparison {
                                residual: residual.clone(),
                                is_equality,
                                origin,
                            }),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn are_scalars(&self, nodes: [NodeId; 2]) -> bool {
        nodes.iter().all(|&node| self.graph.len(node) == 1)
    }
}

impl Registry {
    /// Adds `residual` ≤ 0, or = 0, as bounds on the records. Returns false if it is not of that form.
    fn add_bounds(
        &mut self,
        residual: &Entries,
        is_equality: bool,
        constraint_index: u32,
        is_reduced: bool,
    ) -> Extraction<bool> {
        let (offsets, variable_terms): (Vec<_>, Vec<_>) =
            residual.terms.iter().partition(|term| term.basis == Basis::ONE);
        let [term] = variable_terms[..] else { return Ok(false) };
        let Some(coefficients) = term.fold_coefficient().filter(|_| term.basis == Basis::LINEAR) else {
            return Ok(false);
        };
        let range = coefficients.compute_range();
        let (mut offset, mut scalar_index) = (Column::from_constant(0.0, residual.len), None);
        for offset_term in &offsets {
            let single_factor =
                offset_term.coefficient.as_polynomial().and_then(Polynomial::as_single_factor);
            offset = match (offset_term.fold_coefficient(), single_factor) {
                (Some(data), _) => offset.add(&data),
                (_, Some((factor @ (Factor::Scalar(_) | Factor::Symbol(_)), slope, 0.0)))
                    if offsets.len() == 1 && term.record_indices.is_none() =>
                {
                    scalar_index = Some(self.resolve_scalar(factor)?);
                    offset_term.data.scale_by(slope)
                }
                _ => return Ok(false),
            };
        }
        if range.contains(0.0) {
            return Ok(false);
        }
        let limits = offset.multiply(&coefficients.map(|coefficient| -coefficient.recip()));
        require(!limits.iter().any(f64::is_nan), "a bound is not a number")?;
        let record_indices = term.record_indices.clone();
        let source = Some(BoundSource { constraint_index, coefficients, record_indices, is_reduced });
        for is_upper in
            [true, false].into_iter().filter(|&is_upper| is_equality || is_upper == (range.low > 0.0))
        {
            let limits = term.record_indices.as_ref().map_or(limits.clone(), |record_indices| {
                let sign = if is_upper { 1.0 } else { -1.0 };
                let mut signed_limits = vec![f64::INFINITY; self.problem.record_count()];
                for (&record, limit) in record_indices.iter().zip(limits.iter()) {
                    signed_limits[record as usize] = signed_limits[record as usize].min(sign * limit);
                }
                signed_limits.into_iter().map(|limit| sign * limit).collect()
            });
            let is_implied =
                self.problem.is_nonnegative && !is_upper && limits.as_constant() == Some(0.0) && !is_equality;
            if !is_implied {
                self.problem.bounds.push(RecordBound {
                    is_upper,
                    limits,
                    scalar_index,
                    source: source.clone(),
                });
            }
        }
        Ok(true)
    }

    /// The (function, argument, scale, offset) of `expression` = scale·function(argument) + offset.
    fn match_function(&self, expression: &Rational) -> Option<(UnivariateFunction, Rational, f64, f64)> {
        let (Factor::Symbol(index), scale, offset) = expression.as_polynomial()?.as_single_factor()? else {
            return None;
        };
        let Symbol::Function(function, argument) = &self.symbols[index] else { return None };
        Some((*function, argument.clone(), scale, offset))
    }

    /// Replaces a comparison of an increasing function by one of its argument, with the same multiplier.
    fn invert_functions(&self, mut comparison: Comparison) -> Extraction<Comparison> {
        while let Some((function, argument, scale, offset)) = self.match_function(&comparison.residual) {
            let root = match function {
                UnivariateFunction::Power(exponent) if -offset / scale > 0.0 => {
                    (-offset / scale).powf(exponent.recip())
                }
                UnivariateFunction::Log => (-offset / scale).exp(),
                UnivariateFunction::Exp => (-offset / scale).ln(),
                _ => f64::NAN,
            };
            let derivative = scale * function.compute_derivatives(root).0;
            require(
                derivative.is_normal() && root.is_finite(),
                "a function is compared with the end of its range",
            )?;
            comparison.residual =
                argument.add_scaled(-1.0, &Rational::from_constant(root))?.scale_by(derivative);
        }
        Ok(comparison)
    }

    /// Moves the outer increasing functions of `objective` to `transforms`, and returns the inner objective.
    fn remove_transforms(&mut self, mut objective: Rational) -> Rational {
        while let Some((function, argument, scale, offset)) = self.match_function(&objective) {
            self.problem.transforms.push(Transform { function, scale, offset });
            objective = argument.scale_by(scale.signum());
        }
        objective
    }

    /// Sets `goal` and `cost` from the one place where the divergence occurs.
    fn set_goal(&mut self, objective: Rational, comparisons: &mut Vec<Comparison>) -> Extraction<()> {
        let index = self
            .symbols
            .iter()
            .position(|symbol| *symbol == Symbol::Divergence)
            .ok_or("there is no divergence")?;
        let divergence = Factor::Symbol(index);
        let split_divergence = |expression: &Rational| {
            let polynomial = expression.as_polynomial()?;
            let &(_, scale) =
                polynomial.terms().iter().find(|term| term.0.as_single_factor() == Some(divergence))?;
            Some((
                scale,
                polynomial.add_scaled(-scale, &Polynomial::from_factor(divergence)).scale_by(scale.recip()),
            ))
        };
        if let Some((scale, cost)) = split_divergence(&objective) {
            (self.problem.goal, self.problem.cost) = (Goal::Objective { scale }, cost);
            return require(scale > 0.0, "the divergence is maximized");
        }
        let find_budget = |(position, comparison): (usize, &Comparison)| {
            Some((position, split_divergence(&comparison.residual)?))
        };
        let (position, (scale, cost)) = comparisons
            .iter()
            .enumerate()
            .find_map(find_budget)
            .ok_or("the divergence enters nonlinearly")?;
        let Comparison { is_equality, origin: Some(origin), .. } = comparisons.remove(position) else {
            return Err("the divergence has no constraint");
        };
        require(scale > 0.0 || is_equality, "the divergence has a lower limit")?;
        let level_index = self.add_scalar(ScalarKind::Level, Interval::REALS)?;
        let residual = objective.add_scaled(-1.0, &Rational::from_factor(Factor::Scalar(level_index)))?;
        comparisons.push(Comparison { residual, is_equality: false, origin: None });
        (self.problem.goal, self.problem.cost) =
            (Goal::Budget { scale, origin, level_index, objective }, cost);
        Ok(())
    }
}
