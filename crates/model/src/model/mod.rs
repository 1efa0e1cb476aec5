//! The optimization model: affine expressions and a few kinds of nonlinear atom, with variable bounds and
//! constraint rows.
//!
//! The expression graph specifies how to evaluate a problem; the model exposes its structure, independently
//! of how it was written. Variable indices number the decision variables first, then one variable per atom.
//! `lower` builds the model, `propagation` and `convexity` analyze it, `branching` finds the
//! branching variables that make it nonconvex, and `relaxation` restricts them to a node domain, which
//! gives another, simpler model.

mod affine;
mod atom;
mod branching;
mod builder;
mod change_of_variables;
mod convexity;
mod definedness;
mod fractional;
mod integrality;
mod lower;
mod presolve;
mod primitives;
mod propagation;
mod relaxation;
#[cfg(test)]
mod tests;
mod univariate;

pub use affine::{AffineArena, AffineExpr, AffineView};
pub use atom::Atom;
pub use branching::{BranchingVariable, BranchingVariables};
pub use definedness::{ModelAnalysis, has_pole_at_zero};
pub use propagation::Locks;
pub use univariate::{Interval, UnivariateFunction};

/// The source of a constraint row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RowOrigin {
    /// Σq = 1.
    Simplex,
    /// Element `element_index` of the problem's constraint `constraint_index`.
    Constraint { constraint_index: u32, element_index: u32 },
    /// A branching constraint on the branching variable `branching_index`. `side` is the direction that it
    /// blocks: −1 for a decrease, 1 for an increase.
    Branching { branching_index: u32, side: i8 },
}

/// The constraint `expr` ≤ 0, or `expr` = 0 if `is_equality`.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub expr: AffineExpr,
    pub is_equality: bool,
    pub origin: RowOrigin,
}

impl Row {
    /// The violation of the row when `expr` evaluates to `value`.
    pub fn compute_violation(self, value: f64) -> f64 {
        if self.is_equality || value.is_nan() { value.abs() } else { value.max(0.0) }
    }
}

/// A singleton row, `coefficient`·(q − `limit`), that has been converted to a variable bound.
#[derive(Clone, Copy, Debug)]
pub struct BoundConstraint {
    pub variable_index: u32,
    pub is_equality: bool,
    pub coefficient: f64,
    pub limit: f64,
    pub origin: RowOrigin,
}

/// An increasing function, `scale`·`function`(`sign`·x) + `offset`, that has been removed from the objective.
#[derive(Clone, Copy, Debug)]
struct MonotoneTransform {
    function: UnivariateFunction,
    sign: f64,
    scale: f64,
    offset: f64,
}

/// The minimization of `objective` subject to `rows` and the variable bounds `lower` and `upper`.
#[derive(Clone, Debug)]
pub struct Model {
    /// The problem's dimension K. Any further decision variables belong to the inner minimizations of `cvar`
    /// and `bounded_lipschitz`.
    pub original_variable_count: usize,
    pub is_simplex: bool,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    pub arena: AffineArena,
    pub atoms: Vec<Atom>,
    pub objective: AffineExpr,
    /// The monotone transforms removed from `objective`, outermost first.
    objective_transforms: Vec<MonotoneTransform>,
    pub rows: Vec<Row>,
    pub bounds: Vec<BoundConstraint>,
    /// The total violation of the constant rows and the variable bounds. If positive, the model is
    /// infeasible.
    pub presolve_infeasibility: f64,
    /// Whether the objective was lowered. False for a closure.
    pub has_objective: bool,
    /// The indices of the constraints that were not lowered, such as closures.
    pub omitted_constraints: Vec<usize>,
    /// Whether the problem has feasible points at which the model is undefined, so that a bound on the model is
    /// no bound on the problem.
    pub is_restriction: bool,
}

impl Model {
    /// The number of decision variables, which is also the variable index of the first atom.
    pub fn variable_count(&self) -> usize {
        self.lower.len()
    }

    /// Whether the objective and every constraint were lowered.
    pub fn is_complete(&self) -> bool {
        self.has_objective && self.omitted_constraints.is_empty()
    }

    /// The number of decision variables, atoms and terms: a measure of the cost of one pass over the model.
    pub fn nonzero_count(&self) -> usize {
        self.variable_count() + self.atoms.len() + self.arena.term_count()
    }

    pub fn view(&self, expr: AffineExpr) -> AffineView<'_> {
        self.arena.view(expr)
    }

    pub fn get_atom(&self, variable_index: usize) -> Option<&Atom> {
        variable_index.checked_sub(self.variable_count()).map(|atom_index| &self.atoms[atom_index])
    }

    /// The value of every variable, atoms included, at `point`. Decision variables past the end of `point`
    /// are 0.
    pub fn evaluate_variables(&self, point: &[f64]) -> Vec<f64> {
        let mut values = Vec::with_capacity(self.variable_count() + self.atoms.len());
        values.extend_from_slice(point);
        values.resize(self.variable_count(), 0.0);
        for atom in &self.atoms {
            values.push(atom.evaluate(&self.arena, &values));
        }
        values
    }

    /// The derivative of Σ weight·expr over `seeds` with respect to every variable, by reverse-mode automatic
    /// differentiation.
    pub fn compute_adjoints(
        &self,
        values: &[f64],
        seeds: impl IntoIterator<Item = (AffineExpr, f64)>,
    ) -> Vec<f64> {
        self.compute_adjoints_with_subgradients(values, seeds, |_| None)
    }

    /// Like `compute_adjoints`, but `subgradient_weights` may give, for a nonsmooth atom's variable index,
    /// the weight of each branch in its subgradient.
    pub fn compute_adjoints_with_subgradients<'a>(
        &self,
        values: &[f64],
        seeds: impl IntoIterator<Item = (AffineExpr, f64)>,
        subgradient_weights: impl Fn(usize) -> Option<&'a [(AffineExpr, f64)]>,
    ) -> Vec<f64> {
        let mut adjoints = vec![0.0; values.len()];
        let accumulate = |adjoints: &mut [f64], expr: AffineExpr, weight: f64| {
            if weight != 0.0 {
                self.view(expr).terms().for_each(|(variable_index, coefficient)| {
                    adjoints[variable_index] += weight * coefficient
                });
            }
        };
        seeds.into_iter().for_each(|(expr, weight)| accumulate(&mut adjoints, expr, weight));
        for (variable_index, atom) in (self.variable_count()..values.len()).zip(&self.atoms).rev() {
            let weight = adjoints[variable_index];
            if weight == 0.0 {
                continue;
            }
            let backpropagate =
                |(expr, partial): (AffineExpr, f64)| accumulate(&mut adjoints, expr, weight * partial);
            match subgradient_weights(variable_index) {
                Some(subgradient_weights) => subgradient_weights.iter().copied().for_each(backpropagate),
                None => atom.compute_partials(&self.arena, values).for_each(backpropagate),
            }
        }
        adjoints
    }

    /// Applies `objective_transforms` to `inner_value`, a value of `objective`. Returns the minimized
    /// objective and its derivative with respect to `inner_value`.
    pub fn apply_objective_transforms(&self, inner_value: f64) -> (f64, f64) {
        self.objective_transforms.iter().rev().fold(
            (inner_value, 1.0),
            |(x, derivative), &MonotoneTransform { function, sign, scale, offset }| {
                let x = (sign * x).max(function.domain().low).max(if function == UnivariateFunction::Exp {
                    f64::MIN
                } else {
                    0.0
                });
                (
                    scale * function.evaluate(x) + offset,
                    derivative * sign * scale * function.compute_derivatives(x).0,
                )
            },
        )
    }

    /// Returns a function that encloses the values of an expression within the variable bounds.
    pub fn analyze_ranges(&self) -> impl Fn(AffineExpr) -> Interval {
        let propagation = propagation::IntervalPropagation::from_model(self);
        move |expr| propagation.compute_range(expr)
    }

    /// Whether `expr` is affine in the decision variables, given the result of `compute_affine_mask`.
    pub fn is_affine(&self, expr: AffineExpr, affine_mask: &[bool]) -> bool {
        self.view(expr).has_only_indices_below(self.variable_count())
            || self.view(expr).terms().all(|(variable_index, _)| affine_mask[variable_index])
    }

    /// For each variable index, whether the variable is affine in the decision variables.
    pub fn compute_affine_mask(&self) -> Vec<bool> {
        let mut is_affine = vec![true; self.variable_count()];
        for atom in &self.atoms {
            is_affine.push(matches!(*atom, Atom::Auxiliary(form) if self.is_affine(form, &is_affine)));
        }
        is_affine
    }

    /// For each variable index, whether the objective or a row uses the variable. Use propagates to the
    /// arguments of only those atoms for which `should_traverse` is true.
    pub fn compute_used_mask(&self, should_traverse: impl Fn(&Atom) -> bool) -> Vec<bool> {
        let mut is_used = vec![false; self.variable_count() + self.atoms.len()];
        let mark_used = |is_used: &mut [bool], expr| {
            if !self.view(expr).has_only_indices_below(self.variable_count()) {
                self.view(expr).terms().for_each(|(variable_index, _)| is_used[variable_index] = true);
            }
        };
        self.rows
            .iter()
            .map(|row| row.expr)
            .chain([self.objective])
            .for_each(|expr| mark_used(&mut is_used, expr));
        for (variable_index, atom) in (self.variable_count()..is_used.len()).zip(&self.atoms).rev() {
            if is_used[variable_index] && should_traverse(atom) {
                atom.for_each_argument(|expr| mark_used(&mut is_used, expr));
            }
        }
        is_used
    }
}
