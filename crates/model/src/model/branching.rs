//! The branching variables that make a model nonconvex: disjunctions and spatial branching variables.
//!
//! A disjunction selects the active branch of a down-locked maximum (which includes an `or`), the truth value
//! of a comparison, the value of a `floor` or the rank of a quantile. A spatial branching variable is an
//! affine expression that is a factor of a product, or the argument of a univariate function with nonconvex
//! curvature in its context. A node domain assigns an interval to each branching variable.

use std::collections::HashMap;

use super::affine::LinearPartKey;
use super::atom::find_max_branch;
use super::propagation::{IntervalPropagation, Locks};
use super::{AffineExpr, Atom, Interval, Model, UnivariateFunction};

/// With at most this many distinct factors, both factors of each product are branched on, which closes the
/// optimality gap far faster.
const MAX_FULLY_BRANCHED_FACTOR_COUNT: usize = 4;

/// A quantity that, once fixed, eliminates a nonconvex atom from the model.
#[derive(Clone, Copy, Debug)]
pub enum BranchingVariable {
    /// The integer that the atom at `variable_index` selects.
    Disjunction { variable_index: usize, is_ordered: bool },
    /// The continuous value of an affine expression.
    Spatial(AffineExpr),
}

/// A model's branching variables, with the disjunctions first.
pub struct BranchingVariables<'a> {
    pub(super) propagation: IntervalPropagation<'a>,
    pub variables: Vec<BranchingVariable>,
    /// The domain of the root node.
    pub root_domain: Vec<Interval>,
    pub disjunction_count: usize,
    /// Whether the disjunctions cover the feasible set. They do not enumerate the orderings of a quantile's
    /// nonconstant values.
    pub is_exhaustive: bool,
    pub(super) disjunction_indices: HashMap<usize, usize>,
    pub(super) spatial_indices: HashMap<LinearPartKey, usize>,
    /// By variable index, whether the atom is replaced by its envelope over the spatial branching variables.
    pub(super) is_relaxed: Vec<bool>,
    /// The integer variable of which each `floor` atom is the value, by the atom's variable index.
    pub(super) integer_variables: HashMap<usize, usize>,
    variable_locks: Vec<Locks>,
}

impl<'a> BranchingVariables<'a> {
    /// Finds the branching variables of `model`. `point` is used only to test whether fixing the disjunctions
    /// alone gives a convex model.
    pub fn from_model(model: &'a Model, point: &[f64]) -> Self {
        let propagation = IntervalPropagation::from_model(model);
        let integer_variables = model.rows.iter().filter_map(|&row| model.match_integrality_row(row));
        let mut branching = Self {
            variable_locks: propagation.compute_locks(),
            is_relaxed: vec![false; propagation.ranges.len()],
            propagation,
            variables: Vec::new(),
            root_domain: Vec::new(),
            disjunction_count: 0,
            is_exhaustive: true,
            disjunction_indices: HashMap::new(),
            spatial_indices: HashMap::new(),
            integer_variables: integer_variables.map(|(variable, floor)| (floor, variable)).collect(),
        };
        branching.find_disjunctions();
        let variable_values = model.evaluate_variables(point);
        let has_convex_relaxation = branching
            .build_relaxation(&branching.fix_disjunctions(&variable_values), &variable_values)
            .is_some_and(|relaxation| relaxation.is_convex());
        branching.find_spatial_variables(has_convex_relaxation);
        branching
    }

    pub fn model(&self) -> &'a Model {
        self.propagation.model
    }

    /// The node domain that fixes each disjunction at its value for `variable_values`.
    pub fn fix_disjunctions(&self, variable_values: &[f64]) -> Vec<Interval> {
        let fix_disjunction = |branching_index: usize| {
            Interval::from_point(
                self.evaluate_variable(branching_index, variable_values)
                    .max(self.root_domain[branching_index].low)
                    .min(self.root_domain[branching_index].high),
            )
        };
        (0..self.disjunction_count).map(fix_disjunction).collect()
    }

    /// The number of disjunctions that are the values of integer variables.
    pub fn integer_count(&self) -> usize {
        self.integer_variables.len()
    }

    /// Whether the branching variable at `branching_index` is the truth value of a comparison.
    pub fn is_indicator(&self, branching_index: usize) -> bool {
        matches!(self.variables[branching_index], BranchingVariable::Disjunction { variable_index: slot, .. } if matches!(self.model().get_atom(slot), Some(Atom::Indicator { .. })))
    }

    /// The value of the branching variable at `branching_index`, given `variable_values`.
    pub fn evaluate_variable(&self, branching_index: usize, variable_values: &[f64]) -> f64 {
        let model = self.model();
        let variable_index = match self.variables[branching_index] {
            BranchingVariable::Spatial(expr) => return model.view(expr).evaluate(variable_values),
            BranchingVariable::Disjunction { variable_index, .. } => variable_index,
        };
        match model.get_atom(variable_index) {
            Some(Atom::Max(branches)) => find_max_branch(branches, &model.arena, variable_values) as f64,
            Some(Atom::Quantile(quantile)) => {
                let quantile_index = quantile.find_index(&model.arena, variable_values);
                self.sort_indices(&quantile.values, variable_values)
                    .iter()
                    .position(|&i| Some(i) == quantile_index)
                    .unwrap_or(0) as f64
            }
            _ => match self.integer_variables.get(&variable_index) {
                Some(&integer_variable) => variable_values[integer_variable].round() + 0.0,
                None => variable_values[variable_index],
            },
        }
    }

    /// The indices of `values`, in ascending order of their value at `variable_values`.
    pub(super) fn sort_indices(&self, values: &[AffineExpr], variable_values: &[f64]) -> Vec<usize> {
        let values: Vec<f64> =
            values.iter().map(|&value| self.model().view(value).evaluate(variable_values)).collect();
        let mut order: Vec<usize> = (0..values.len()).collect();
        order.sort_by(|&i, &j| values[i].total_cmp(&values[j]));
        order
    }

    /// For each branching variable, an estimate of its contribution to the relaxation error on `node_domain`
    /// at `variable_values`, relative to the magnitudes of the objective and the violated rows.
    pub fn compute_branching_scores(&self, node_domain: &[Interval], variable_values: &[f64]) -> Vec<f64> {
        let model = self.model();
        let weight =
            |expr| 1.0 / model.view(expr).compute_magnitude(variable_values).max(f64::MIN_POSITIVE.sqrt());
        let violated_rows = model
            .rows
            .iter()
            .filter(|row| row.compute_violation(model.view(row.expr).evaluate(variable_values)) > 0.0);
        let seeds =
            violated_rows.map(|row| row.expr).chain([model.objective]).map(|expr| (expr, weight(expr)));
        let adjoints = model.compute_adjoints(variable_values, seeds);
        let mut scores = vec![0.0; node_domain.len()];
        for (variable_index, atom) in (model.variable_count()..)
            .zip(&model.atoms)
            .filter(|(variable_index, _)| adjoints[*variable_index] != 0.0)
        {
            let mut add_score = |branching_index: usize, residual: f64| {
                scores[branching_index] += (residual * adjoints[variable_index]).abs()
            };
            let evaluate = |expr| model.view(expr).evaluate(variable_values);
            match *atom {
                // Among indicators, the one furthest from its improving side scores highest.
                Atom::Indicator { residual, .. }
                    if (variable_values[variable_index] == 1.0) == (adjoints[variable_index] > 0.0) =>
                {
                    self.disjunction_indices.get(&variable_index).into_iter().for_each(|&branching_index| {
                        add_score(branching_index, 1.0 + evaluate(residual).abs().tanh())
                    });
                }
                Atom::Indicator { .. } => {}
                Atom::Univariate(function, a) if self.is_relaxed[variable_index] => {
                    let Some((branching_index, interval)) = self.find_spatial_variable(a, node_domain) else {
                        continue;
                    };
                    let (slope, intercept) = function.compute_linear_estimators(interval)
                        [usize::from(adjoints[variable_index] < 0.0)];
                    add_score(
                        branching_index,
                        variable_values[variable_index] - slope * evaluate(a) - intercept,
                    );
                }
                Atom::Product(a, b) if self.is_relaxed[variable_index] => {
                    for (a, b) in [(a, b), (b, a)] {
                        let Some((branching_index, interval)) = self.find_spatial_variable(a, node_domain)
                        else {
                            continue;
                        };
                        add_score(
                            branching_index,
                            interval.width() * self.propagation.compute_range(b).width(),
                        );
                    }
                }
                _ => {
                    let Some(&branching_index) = self.disjunction_indices.get(&variable_index) else {
                        continue;
                    };
                    add_score(
                        branching_index,
                        self.propagation.ranges[variable_index].width()
                            * node_domain[branching_index].width()
                            / self.root_domain[branching_index].width(),
                    );
                }
            }
        }
        scores
    }

    /// For each branching variable, the distance between the linear estimators of the objective's univariate
    /// functions of it, at the midpoint of its root interval.
    pub fn compute_envelope_gaps(&self, variable_values: &[f64]) -> Vec<f64> {
        let model = self.model();
        let adjoints = model.compute_adjoints(variable_values, [(model.objective, 1.0)]);
        let mut gaps = vec![0.0; self.variables.len()];
        for (variable_index, atom) in
            self.iter_used_atoms().filter(|&(variable_index, _)| self.is_relaxed[variable_index])
        {
            if let Atom::Univariate(function, a) = *atom
                && let Some((branching_index, interval)) = self.find_spatial_variable(a, &self.root_domain)
            {
                let ([underestimator, overestimator], midpoint) =
                    (function.compute_linear_estimators(interval), interval.low.midpoint(interval.high));
                gaps[branching_index] += (adjoints[variable_index]
                    * ((overestimator.0 - underestimator.0) * midpoint + overestimator.1 - underestimator.1))
                    .abs();
            }
        }
        gaps
    }

    /// The index of the spatial branching variable of which `expr` is an affine function, and the interval of
    /// `expr` on `node_domain`. `None` if `node_domain` has no such variable.
    pub(super) fn find_spatial_variable(
        &self,
        expr: AffineExpr,
        node_domain: &[Interval],
    ) -> Option<(usize, Interval)> {
        let arena = &self.model().arena;
        let branching_index = *self.spatial_indices.get(&arena.get_linear_part(expr).0)?;
        let BranchingVariable::Spatial(branching_expr) = self.variables[branching_index] else { return None };
        let (ratio, offset) = arena.find_affine_relation(expr, branching_expr)?;
        Some((branching_index, node_domain.get(branching_index)?.scale_and_shift(ratio, offset)))
    }

    fn iter_used_atoms(&self) -> impl Iterator<Item = (usize, &'a Atom)> + use<'a, '_> {
        let model = self.model();
        (model.variable_count()..)
            .zip(&model.atoms)
            .filter(|(variable_index, _)| self.variable_locks[*variable_index] != Locks::NONE)
    }

    fn find_disjunctions(&mut self) {
        let model = self.model();
        // A variable is piecewise constant if it is constant once the earlier disjunctions are fixed.
        let mut is_piecewise_constant = vec![false; self.variable_locks.len()];
        for (variable_index, atom) in self.iter_used_atoms().collect::<Vec<_>>() {
            let are_piecewise_constant = |exprs: &[AffineExpr]| {
                exprs.iter().all(|&expr| {
                    model.view(expr).terms().all(|(term_variable, _)| is_piecewise_constant[term_variable])
                })
            };
            let mut has_constant_arguments = true;
            atom.for_each_argument(|expr| has_constant_arguments &= are_piecewise_constant(&[expr]));
            let index_interval = |count: usize| Interval::new(0.0, count as f64 - 1.0);
            let (interval, is_ordered, is_constant_once_fixed) = match atom {
                _ if has_constant_arguments => (None, false, true),
                Atom::Max(branches) => (
                    self.variable_locks[variable_index].down.then(|| index_interval(branches.len())),
                    false,
                    false,
                ),
                Atom::Indicator { .. } => (Some(index_interval(2)), false, true),
                Atom::Floor(_) => {
                    let range = self.propagation.ranges[variable_index];
                    let low = match self.integer_variables.get(&variable_index) {
                        Some(&integer_variable) => (model.lower[integer_variable] - 1e-9).ceil() + 0.0,
                        None => range.low,
                    };
                    (Some(Interval::new(low.min(range.high), range.high)), true, true)
                }
                Atom::Quantile(quantile) => {
                    self.is_exhaustive &= quantile.values.iter().all(|&value| model.view(value).is_empty());
                    (
                        Some(index_interval(quantile.values.len())),
                        true,
                        are_piecewise_constant(&quantile.values),
                    )
                }
                _ => (None, false, false),
            };
            is_piecewise_constant[variable_index] = is_constant_once_fixed;
            if let Some(interval) = interval {
                self.disjunction_indices.insert(variable_index, self.variables.len());
                self.variables.push(BranchingVariable::Disjunction { variable_index, is_ordered });
                self.root_domain.push(interval);
            }
        }
        self.disjunction_count = self.variables.len();
    }

    /// `skip_quadratics` is set if fixing the disjunctions gives a convex model: its products and squares
    /// then form a convex quadratic and need no branching.
    fn find_spatial_variables(&mut self, skip_quadratics: bool) {
        let model = self.model();
        let affine_mask = model.compute_affine_mask();
        let is_affine = |expr| model.is_affine(expr, &affine_mask);
        let get_key = |expr| model.arena.get_linear_part(expr).0;
        let (mut nonconvex_arguments, mut products) = (Vec::new(), Vec::new());
        for (variable_index, atom) in self.iter_used_atoms() {
            match *atom {
                Atom::Univariate(UnivariateFunction::SQUARE, _) | Atom::Product(..) if skip_quadratics => {}
                Atom::Univariate(function, a) if is_affine(a) => {
                    let Locks { up, down } = self.variable_locks[variable_index];
                    if function
                        .classify_curvature(self.propagation.compute_range(a))
                        .is_none_or(|curvature| if curvature > 0.0 { down } else { up })
                    {
                        nonconvex_arguments.push((variable_index, a));
                    }
                }
                Atom::Product(a, b) if is_affine(a) && is_affine(b) => {
                    products.push((variable_index, [a, b]))
                }
                _ => {}
            }
        }
        let mut use_counts: HashMap<LinearPartKey, usize> = HashMap::new();
        products
            .iter()
            .flat_map(|(_, factors)| factors)
            .for_each(|&a| *use_counts.entry(get_key(a)).or_default() += 1);
        for (variable_index, mut factors) in products {
            factors.sort_by_key(|&a| std::cmp::Reverse(use_counts[&get_key(a)]));
            let branched_factor_count =
                if use_counts.len() <= MAX_FULLY_BRANCHED_FACTOR_COUNT { 2 } else { 1 };
            nonconvex_arguments.extend(factors[..branched_factor_count].iter().map(|&a| (variable_index, a)));
        }
        for (variable_index, expr) in nonconvex_arguments {
            self.is_relaxed[variable_index] = true;
            self.spatial_indices.entry(get_key(expr)).or_insert_with(|| {
                self.variables.push(BranchingVariable::Spatial(expr));
                self.root_domain.push(self.propagation.compute_range(expr));
                self.variables.len() - 1
            });
        }
    }
}
