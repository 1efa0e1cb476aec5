//! Adds rows and the objective to a model, with presolve: splits maxima, removes monotone transforms, and
//! converts singleton rows to variable bounds.

use super::{
    AffineExpr, Atom, BoundConstraint, Interval, Model, MonotoneTransform, Row, RowOrigin, UnivariateFunction,
};

/// Bounds that cross by at most this relative amount count as equal: the cause is rounding or the margin of a
/// branching constraint.
const BOUND_CROSSING_TOLERANCE: f64 = 1e-9;

/// Splitting a maximum copies the other terms of its row for each branch. This limits the total number of
/// copied terms.
const MAX_SPLIT_TERM_COUNT: usize = 1 << 16;

impl Model {
    /// Adds the row `expr` ≤ 0.
    pub(super) fn add_inequality(&mut self, expr: AffineExpr, origin: RowOrigin) {
        let mut worklist = vec![expr];
        while let Some(expr) = worklist.pop() {
            if let Some(argument) = self.match_absolute_value(expr) {
                self.add_row(argument, true, origin);
            } else if let Some(branches) = self.split_maximum(expr) {
                worklist.extend(branches.into_iter().rev());
            } else if let Some(untransformed) = self.remove_monotone_transform(expr) {
                worklist.push(untransformed);
            } else {
                self.add_row(expr, false, origin);
            }
        }
    }

    /// Adds the row `expr` = 0.
    pub(super) fn add_equality(&mut self, expr: AffineExpr, origin: RowOrigin) {
        let expr = self.remove_monotone_transform(expr).unwrap_or(expr);
        self.add_row(expr, true, origin);
    }

    /// Sets the objective to `expr`, moving its outer monotone transforms to `objective_transforms`.
    pub(super) fn set_objective(&mut self, mut expr: AffineExpr) {
        while let Some((function, argument, scale, offset)) = self.match_monotone_transform(expr) {
            let sign = scale.signum();
            self.objective_transforms.push(MonotoneTransform { function, sign, scale, offset });
            expr = self.arena.scale_and_shift(argument, sign, 0.0);
        }
        self.objective = expr;
    }

    /// Tightens the variable bounds by function domains and forcing rows, and adds any crossing of bounds to
    /// `presolve_infeasibility`.
    pub(super) fn presolve_bounds(&mut self) {
        let is_enforced = self.compute_enforced_domain_mask();
        for atom_index in (0..self.atoms.len())
            .filter(|atom_index| is_enforced[self.lower.len() + atom_index])
            .collect::<Vec<_>>()
        {
            if let Atom::Univariate(function, argument) = self.atoms[atom_index]
                && let Some((variable_index, coefficient)) = self.view(argument).as_single_term()
                && variable_index < self.variable_count()
            {
                let domain = function
                    .domain()
                    .scale_and_shift(1.0 / coefficient, -self.view(argument).constant / coefficient);
                self.tighten_bounds(variable_index, domain);
            }
        }
        (0..self.rows.len()).for_each(|row_index| self.fix_forced_variables(self.rows[row_index]));
        for (lower, upper) in
            self.lower.iter_mut().zip(&mut self.upper).filter(|(lower, upper)| lower > upper)
        {
            if *lower - *upper > BOUND_CROSSING_TOLERANCE * lower.abs().min(upper.abs()) {
                self.presolve_infeasibility += (*lower - *upper) / (lower.abs() + upper.abs());
            }
            *lower = lower.midpoint(*upper);
            *upper = *lower;
        }
    }

    fn tighten_bounds(&mut self, variable_index: usize, interval: Interval) {
        // Writing only on a change leaves the untouched memory pages of large bound vectors unmapped.
        if interval.low > self.lower[variable_index] {
            self.lower[variable_index] = interval.low + 0.0;
        }
        if interval.high < self.upper[variable_index] {
            self.upper[variable_index] = interval.high + 0.0;
        }
    }

    fn add_row(&mut self, expr: AffineExpr, is_equality: bool, origin: RowOrigin) {
        let row = Row { expr, is_equality, origin };
        let view = self.view(expr);
        match view.as_single_term() {
            _ if view.is_empty() || !view.constant.is_finite() => {
                let violation = row.compute_violation(view.constant);
                self.presolve_infeasibility += if violation <= 1e-12 { 0.0 } else { violation.min(f64::MAX) };
            }
            Some((variable_index, coefficient))
                if variable_index < self.variable_count() && origin != RowOrigin::Simplex =>
            {
                let limit = -view.constant / coefficient;
                let feasible_interval =
                    if is_equality { Interval::from_point(0.0) } else { Interval::NONNEGATIVE };
                self.tighten_bounds(variable_index, feasible_interval.scale_and_shift(-coefficient, limit));
                self.bounds.push(BoundConstraint {
                    variable_index: variable_index as u32,
                    is_equality,
                    coefficient,
                    limit: limit + 0.0,
                    origin,
                });
            }
            _ => self.rows.push(row),
        }
    }

    /// A forcing row, which is linear and satisfied at only one vertex of the bounds (such as q₀ + q₁ ≤ 0),
    /// fixes its variables at that vertex. No finite multiplier could enforce it.
    fn fix_forced_variables(&mut self, row: Row) {
        for sign in [1.0, -1.0].into_iter().take(1 + usize::from(row.is_equality)) {
            let view = self.view(row.expr);
            let minimizing_bound = |(variable_index, coefficient): (usize, f64)| {
                if sign * coefficient > 0.0 { self.lower[variable_index] } else { self.upper[variable_index] }
            };
            if view.has_only_indices_below(self.variable_count())
                && view.terms().map(|term| term.1 * minimizing_bound(term)).sum::<f64>() == -view.constant
            {
                let fixed_values: Vec<(usize, f64)> =
                    view.terms().map(|term| (term.0, minimizing_bound(term))).collect();
                fixed_values.into_iter().for_each(|(variable_index, value)| {
                    self.tighten_bounds(variable_index, Interval::from_point(value))
                });
            }
        }
    }

    /// Returns x if `expr` is a positive multiple of |x|.
    fn match_absolute_value(&self, expr: AffineExpr) -> Option<AffineExpr> {
        let (Atom::Max(branches), 0.0.., 0.0) = self.as_single_atom(expr)? else { return None };
        (branches.len() == 2 && self.arena.find_affine_relation(branches[0], branches[1])? == (-1.0, 0.0))
            .then(|| branches[0])
    }

    /// One expression per branch, if `expr` has exactly one maximum with a positive coefficient.
    fn split_maximum(&mut self, expr: AffineExpr) -> Option<Vec<AffineExpr>> {
        let view = self.view(expr);
        if view.has_only_indices_below(self.variable_count()) {
            return None;
        }
        let mut maxima =
            view.terms().filter_map(|(variable_index, coefficient)| match self.get_atom(variable_index) {
                Some(Atom::Max(branches)) if coefficient > 0.0 => {
                    Some((variable_index, coefficient, branches))
                }
                _ => None,
            });
        let (variable_index, coefficient, branches) = maxima.next()?;
        if maxima.next().is_some() || (view.len() - 1) * branches.len() > MAX_SPLIT_TERM_COUNT {
            return None;
        }
        let branches = branches.clone();
        drop(maxima);
        let other_terms = self.arena.create_weighted_sum(
            [(expr, 1.0), (AffineExpr::from_variable(variable_index), -coefficient)],
            0.0,
        );
        Some(
            branches
                .iter()
                .map(|&branch| {
                    self.arena.create_weighted_sum([(other_terms, 1.0), (branch, coefficient)], 0.0)
                })
                .collect(),
        )
    }

    /// The (function, argument, scale, offset) of `expr`, if its only term is an increasing univariate
    /// function that is defined on the whole range of its argument.
    fn match_monotone_transform(
        &self,
        expr: AffineExpr,
    ) -> Option<(UnivariateFunction, AffineExpr, f64, f64)> {
        let (&Atom::Univariate(function, argument), scale, offset) = self.as_single_atom(expr)? else {
            return None;
        };
        let is_increasing = match function {
            UnivariateFunction::Log | UnivariateFunction::Power(0.0..) => self.is_nonnegative(argument),
            _ => function == UnivariateFunction::Exp,
        };
        is_increasing.then_some((function, argument, scale, offset))
    }

    /// The equivalent row on the argument of an increasing function, scaled so that its multiplier is
    /// unchanged.
    fn remove_monotone_transform(&mut self, expr: AffineExpr) -> Option<AffineExpr> {
        let (function, argument, scale, offset) = self.match_monotone_transform(expr)?;
        let target_value = -offset / scale;
        let root = match function {
            UnivariateFunction::Log => target_value.exp(),
            UnivariateFunction::Power(exponent) if target_value > 0.0 => target_value.powf(1.0 / exponent),
            UnivariateFunction::Exp => target_value.ln(),
            _ => return None,
        };
        let derivative = scale * function.compute_derivatives(root).0;
        (derivative.is_normal() && root.is_finite())
            .then(|| self.arena.scale_and_shift(argument, derivative, -derivative * root))
    }
}
