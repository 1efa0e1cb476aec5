//! The relaxation of a model on one branch-and-bound node domain.
//!
//! Branching constraints fix each branching variable whose interval is a point. Where an interval is wider,
//! each variable gets an underestimator, used where it is up-locked, and an overestimator (McCormick, 1976).
//!
//! A relaxation includes both sides of each discontinuity, so it contains every feasible point of its node. A
//! restriction keeps a margin from them, so its minimizer is feasible. Only a relaxation gives a bound.

use baresim_core::linalg::compute_infinity_norm;

use super::atom::Quantile;
use super::propagation::Locks;
use super::{AffineExpr, Atom, BranchingVariable, BranchingVariables, Interval, Model, RowOrigin};
use crate::expr::Reduction;

/// The underestimator and overestimator of a quantity. They are equal if the relaxation is exact.
type EstimatorPair = [AffineExpr; 2];

impl BranchingVariables<'_> {
    /// The relaxation on `node_domain`, which may omit the spatial branching variables. `variable_values` are
    /// the values at a nearby point. `None` if an atom has no relaxation.
    pub fn build_relaxation(&self, node_domain: &[Interval], variable_values: &[f64]) -> Option<Model> {
        self.build_node_model(node_domain, variable_values, &[], 0.0)
    }

    /// The model with the disjunctions fixed at `assignment`, whose branching constraints keep a distance from
    /// each discontinuity of `relative_margin` times the magnitude of their terms.
    pub fn build_restriction(
        &self,
        assignment: &[Interval],
        variable_values: &[f64],
        relative_margin: f64,
    ) -> Option<Model> {
        self.build_node_model(assignment, variable_values, &[], relative_margin)
    }

    /// Like `build_relaxation`, but perturbs the objective by the linear cost in `perturbations` of each
    /// spatial branching variable.
    pub fn build_perturbed_relaxation(
        &self,
        node_domain: &[Interval],
        variable_values: &[f64],
        perturbations: &[f64],
    ) -> Option<Model> {
        self.build_node_model(node_domain, variable_values, perturbations, 0.0)
    }

    fn build_node_model(
        &self,
        node_domain: &[Interval],
        variable_values: &[f64],
        perturbations: &[f64],
        relative_margin: f64,
    ) -> Option<Model> {
        let parent = self.model();
        let mut model = Model::from_bounds(
            parent.original_variable_count,
            parent.is_simplex,
            parent.lower.clone(),
            parent.upper.clone(),
        );
        model.presolve_infeasibility = parent.presolve_infeasibility;
        model.bounds.clone_from(&parent.bounds);
        model.objective_transforms.clone_from(&parent.objective_transforms);
        let placeholder = [model.objective; 2];
        let mut builder = RelaxationBuilder {
            branching: self,
            node_domain,
            variable_values,
            relative_margin,
            model,
            atom_estimators: Vec::with_capacity(parent.atoms.len()),
        };
        let variable_locks = self.propagation.compute_locks_with(|variable_index, atom, locks, add_locks| {
            builder.propagate_locks(variable_index, atom, locks, add_locks)
        });
        for (variable_index, atom) in (parent.variable_count()..).zip(&parent.atoms) {
            let pair = if variable_locks[variable_index] == Locks::NONE {
                placeholder
            } else {
                builder.relax_atom(variable_index, atom, variable_locks[variable_index])?
            };
            let pair = builder.replace_undefined_estimators(pair);
            builder.atom_estimators.push(pair);
        }

        for row in &parent.rows {
            let [underestimator, overestimator] =
                builder.relax_expr(row.expr, if row.is_equality { Locks::BOTH } else { Locks::UP });
            if row.is_equality && underestimator == overestimator {
                builder.model.add_equality(underestimator, row.origin);
                continue;
            }
            builder.model.add_inequality(underestimator, row.origin);
            if row.is_equality {
                let negated_overestimator = builder.model.build_negation(overestimator);
                builder.model.add_inequality(negated_overestimator, row.origin);
            }
        }
        let mut objective_terms = vec![(builder.relax_expr(parent.objective, Locks::UP)[0], 1.0)];
        for (branching_index, interval) in node_domain.iter().enumerate() {
            let BranchingVariable::Spatial(expr) = self.variables[branching_index] else { continue };
            let branching_expr = builder.relax_expr(expr, Locks::BOTH)[0];
            objective_terms.extend(perturbations.get(branching_index).map(|&cost| (branching_expr, cost)));
            for (side, bound, root_bound) in [
                (-1, interval.low, self.root_domain[branching_index].low),
                (1, interval.high, self.root_domain[branching_index].high),
            ] {
                if bound != root_bound {
                    let residual = builder.model.arena.scale_and_shift(
                        branching_expr,
                        f64::from(side),
                        -f64::from(side) * bound,
                    );
                    builder.model.add_inequality(
                        residual,
                        RowOrigin::Branching { branching_index: branching_index as u32, side },
                    );
                }
            }
        }
        builder.model.objective = builder.model.arena.create_weighted_sum(objective_terms, 0.0);
        builder.model.presolve_bounds();
        Some(builder.model)
    }
}

struct RelaxationBuilder<'a> {
    branching: &'a BranchingVariables<'a>,
    node_domain: &'a [Interval],
    variable_values: &'a [f64],
    relative_margin: f64,
    model: Model,
    /// The estimators of each atom of the parent model processed so far.
    atom_estimators: Vec<EstimatorPair>,
}

impl RelaxationBuilder<'_> {
    fn find_disjunction(&self, variable_index: usize, atom: &Atom) -> Option<(usize, Interval)> {
        let is_smooth = matches!(atom, Atom::Univariate(..) | Atom::Auxiliary(_) | Atom::Product(..));
        let branching_index =
            if is_smooth { None } else { self.branching.disjunction_indices.get(&variable_index).copied() }?;
        Some((branching_index, self.node_domain[branching_index]))
    }

    fn is_relaxed(&self, variable_index: usize) -> bool {
        self.node_domain.len() > self.branching.disjunction_count && self.branching.is_relaxed[variable_index]
    }

    /// Propagates `locks` only to the arguments that are selected or appear in a branching constraint, so
    /// that the others are not built.
    fn propagate_locks(
        &self,
        variable_index: usize,
        atom: &Atom,
        locks: Locks,
        add_locks: &mut dyn FnMut(AffineExpr, Locks),
    ) {
        match (atom, self.find_disjunction(variable_index, atom)) {
            (Atom::Max(branches), Some((_, interval))) if !locks.up => {
                if interval.width() == 0.0 {
                    add_locks(branches[interval.low as usize], locks);
                }
            }
            (&Atom::Indicator { residual, .. }, Some((_, interval))) => {
                add_locks(
                    residual,
                    Locks { up: interval.low == 1.0 && locks.down, down: interval.high == 0.0 && locks.up },
                );
            }
            _ if self.is_relaxed(variable_index) => {
                atom.for_each_argument(|expr| add_locks(expr, Locks::BOTH))
            }
            _ => self.branching.propagation.propagate_locks(atom, locks, add_locks),
        }
    }

    /// The estimators, in the new model, of the parent's `expr`. Only the sides that `locks` requires are
    /// valid.
    fn relax_expr(&mut self, expr: AffineExpr, locks: Locks) -> EstimatorPair {
        let (view, variable_count, atom_estimators) =
            (self.branching.model().view(expr), self.model.variable_count(), &self.atom_estimators);
        let mut side = |side: usize| {
            self.model.arena.substitute_variables(view, |variable_index, coefficient| {
                match variable_index.checked_sub(variable_count) {
                    Some(atom_index) => atom_estimators[atom_index][side ^ usize::from(coefficient < 0.0)],
                    None => AffineExpr::from_variable(variable_index),
                }
            })
        };
        let is_exact = |(variable_index, _): (usize, f64)| {
            variable_index < variable_count
                || atom_estimators[variable_index - variable_count][0]
                    == atom_estimators[variable_index - variable_count][1]
        };
        if view.has_only_indices_below(variable_count) || view.terms().all(is_exact) {
            return [side(0); 2];
        }
        let estimators =
            [(locks.up.then(|| side(0)), f64::NEG_INFINITY), (locks.down.then(|| side(1)), f64::INFINITY)];
        estimators.map(|(expr, trivial_bound)| {
            expr.unwrap_or_else(|| self.model.arena.create_constant(trivial_bound))
        })
    }

    /// Replaces an estimator that an infinite bound has made undefined, as in 0·∞, by the trivial bound ±∞.
    fn replace_undefined_estimators(&mut self, pair: EstimatorPair) -> EstimatorPair {
        if pair[0] == pair[1] {
            return pair;
        }
        [(pair[0], f64::NEG_INFINITY), (pair[1], f64::INFINITY)].map(|(expr, trivial_bound)| {
            let view = self.model.view(expr);
            let is_defined =
                !view.constant.is_nan() && view.terms().all(|(_, coefficient)| coefficient.is_finite());
            if is_defined { expr } else { self.model.arena.create_constant(trivial_bound) }
        })
    }

    fn build_constant_estimators(&mut self, interval: Interval) -> EstimatorPair {
        let low = self.model.arena.create_constant(interval.low);
        [low, if interval.width() == 0.0 { low } else { self.model.arena.create_constant(interval.high) }]
    }

    /// Applies `build`, a function that is nondecreasing in each argument, to each side of `pairs`.
    fn apply_nondecreasing(
        &mut self,
        pairs: &[EstimatorPair],
        build: impl Fn(&mut Model, Vec<AffineExpr>) -> AffineExpr,
    ) -> EstimatorPair {
        let mut side = |side: usize| build(&mut self.model, pairs.iter().map(|pair| pair[side]).collect());
        if pairs.iter().all(|pair| pair[0] == pair[1]) { [side(0); 2] } else { [side(0), side(1)] }
    }

    /// Adds the row `sign`·(`expr` − `threshold`) ≤ 0 for the parent's `expr`, with a margin from the
    /// discontinuity.
    fn add_branching_constraint(
        &mut self,
        expr: AffineExpr,
        sign: f64,
        threshold: f64,
        is_strict: bool,
        origin: RowOrigin,
    ) {
        let estimator = self.relax_expr(expr, Locks::UP.apply_sign(Some(sign)))[usize::from(sign < 0.0)];
        let is_bound =
            self.model.view(estimator).as_single_term().is_some_and(|(variable_index, coefficient)| {
                variable_index < self.model.variable_count() && coefficient.abs() == 1.0
            });
        // A bound on a decision variable is satisfied exactly, and |x| ≤ 0 has an empty interior, so neither
        // takes a margin.
        let is_exactly_attainable = self.model.view(estimator).constant == 0.0
            && (is_bound || threshold == 0.0 && self.is_maximum(estimator));
        let is_exact = is_exactly_attainable && !is_strict;
        let needs_margin = !is_exact && self.relative_margin > 0.0;
        let margin =
            if needs_margin { self.relative_margin * self.compute_scale(expr, threshold) } else { 0.0 };
        let row = self.model.arena.scale_and_shift(estimator, sign, margin - sign * threshold);
        self.model.add_inequality(row, origin);
    }

    /// The magnitude of the terms of the parent's `expr` and of `threshold`. Where all of them vanish, the
    /// other decision variables give the scale.
    fn compute_scale(&self, expr: AffineExpr, threshold: f64) -> f64 {
        let view = self.branching.model().view(expr);
        let magnitude = view.compute_magnitude(self.variable_values) + threshold.abs();
        if magnitude.is_normal() {
            return magnitude;
        }
        let max_value =
            compute_infinity_norm(self.variable_values[..self.model.variable_count()].iter().copied());
        view.terms().map(|term| term.1.abs()).sum::<f64>()
            * if max_value.is_normal() { max_value } else { 1.0 }
    }

    fn is_maximum(&self, expr: AffineExpr) -> bool {
        matches!(self.model.as_single_atom(expr), Some((Atom::Max(_), ..)))
    }

    fn relax_atom(&mut self, variable_index: usize, atom: &Atom, locks: Locks) -> Option<EstimatorPair> {
        if let Some((branching_index, interval)) = self.find_disjunction(variable_index, atom) {
            // The row that declares an integer variable confines it to `interval`.
            if self.branching.integer_variables.contains_key(&variable_index) {
                return Some(self.build_constant_estimators(interval));
            }
            return self.relax_disjunction(atom, locks, branching_index as u32, interval);
        }
        if self.is_relaxed(variable_index) {
            return self.build_envelope(atom);
        }
        let propagation = &self.branching.propagation;
        let as_exact = |pair: EstimatorPair| (pair[0] == pair[1]).then_some(pair[0]);
        let orient_by_sign = |pair: EstimatorPair, sign: Option<f64>| match sign {
            Some(0.0..) => Some(pair),
            Some(_) => Some([pair[1], pair[0]]),
            None => as_exact(pair).map(|expr| [expr; 2]),
        };
        Some(match *atom {
            Atom::Univariate(function, a) => {
                let pair = self.relax_expr(a, Locks::BOTH);
                if let Some(a) = as_exact(pair) {
                    return Some([self.model.build_univariate(function, a); 2]);
                }
                let constant_bounds = pair.map(|expr| self.model.arena.as_constant(expr));
                match (constant_bounds, propagation.compute_range(a)) {
                    ([Some(low), Some(high)], range) => self.build_constant_estimators(
                        function.compute_image(range.intersect(Interval::new(low, high))),
                    ),
                    // A relaxed argument may leave the interval on which the function is monotone.
                    _ if function.domain() != Interval::REALS => return None,
                    _ => orient_by_sign(pair, function.classify_monotonicity(Interval::REALS))?
                        .map(|a| self.model.build_univariate(function, a)),
                }
            }
            Atom::Product(a, b) => {
                let (left, right) = (self.relax_expr(a, Locks::BOTH), self.relax_expr(b, Locks::BOTH));
                let is_constant =
                    |pair: EstimatorPair| pair.iter().all(|&expr| self.model.view(expr).is_empty());
                if as_exact(left).or(as_exact(right)).is_none() && !(is_constant(left) && is_constant(right))
                {
                    return None;
                }
                let pairs = [
                    orient_by_sign(left, propagation.compute_range(b).sign())?,
                    orient_by_sign(right, propagation.compute_range(a).sign())?,
                ];
                self.apply_nondecreasing(&pairs, |model, factors| model.build_product(factors[0], factors[1]))
            }
            Atom::Perspective(generator, a, b) => {
                let (a, b) =
                    (as_exact(self.relax_expr(a, Locks::BOTH))?, as_exact(self.relax_expr(b, Locks::BOTH))?);
                [self.model.build_divergence_term(generator, a, b); 2]
            }
            Atom::Auxiliary(a) => {
                let pair = self.relax_expr(a, locks);
                self.apply_nondecreasing(&[pair], |model, exprs| model.share_if_long(exprs[0]))
            }
            Atom::Max(ref branches) => {
                let pairs: Vec<EstimatorPair> =
                    branches.iter().map(|&branch| self.relax_expr(branch, locks)).collect();
                self.apply_nondecreasing(&pairs, Model::build_maximum)
            }
            Atom::Select([condition, a, b]) => match as_exact(self.relax_expr(condition, Locks::BOTH)) {
                Some(condition) => self
                    .relax_expr(if self.model.arena.as_constant(condition)? != 0.0 { a } else { b }, locks),
                None => self.build_constant_estimators(propagation.ranges[variable_index]),
            },
            // The remaining discontinuous atoms depend only on earlier disjunctions, so they need none of
            // their own.
            Atom::Floor(a) => {
                let pair = self.relax_expr(a, locks);
                self.apply_nondecreasing(&[pair], |model, exprs| model.push_atom(Atom::Floor(exprs[0])))
            }
            Atom::Indicator { residual, is_strict } => {
                let pair = orient_by_sign(self.relax_expr(residual, Locks::BOTH), Some(-1.0))?;
                self.apply_nondecreasing(&[pair], |model, exprs| {
                    model.push_atom(Atom::Indicator { residual: exprs[0], is_strict })
                })
            }
            Atom::Quantile(ref quantile) => {
                let mut relax_exactly = |arguments: &[AffineExpr]| {
                    arguments
                        .iter()
                        .map(|&expr| as_exact(self.relax_expr(expr, Locks::BOTH)))
                        .collect::<Option<_>>()
                };
                let substituted = Quantile {
                    values: relax_exactly(&quantile.values)?,
                    weights: relax_exactly(&quantile.weights)?,
                    ..**quantile
                };
                [self.model.push_atom(Atom::Quantile(Box::new(substituted))); 2]
            }
        })
    }

    /// The estimators of an `atom` whose disjunction is restricted to `interval`.
    fn relax_disjunction(
        &mut self,
        atom: &Atom,
        locks: Locks,
        branching_index: u32,
        interval: Interval,
    ) -> Option<EstimatorPair> {
        let origin_for_side = |side| RowOrigin::Branching { branching_index, side };
        match *atom {
            Atom::Indicator { residual, is_strict } => {
                if interval.low == 1.0 && locks.down {
                    self.add_branching_constraint(residual, 1.0, 0.0, is_strict, origin_for_side(-1));
                }
                if interval.high == 0.0 && locks.up {
                    self.add_branching_constraint(residual, -1.0, 0.0, !is_strict, origin_for_side(1));
                }
                Some(self.build_constant_estimators(interval))
            }
            Atom::Floor(a) => {
                if locks.up && interval.high.is_finite() {
                    self.add_branching_constraint(a, 1.0, interval.high + 1.0, true, origin_for_side(1));
                }
                if locks.down && interval.low.is_finite() {
                    self.add_branching_constraint(a, -1.0, interval.low, false, origin_for_side(-1));
                }
                Some(self.build_constant_estimators(interval))
            }
            Atom::Max(ref branches) if interval.width() > 0.0 => {
                let candidate_branches = &branches[interval.low as usize..=interval.high as usize];
                let upper_bound = candidate_branches
                    .iter()
                    .map(|&branch| self.branching.propagation.compute_range(branch).high)
                    .fold(f64::MIN, f64::max);
                let underestimators: Vec<AffineExpr> = branches
                    .iter()
                    .filter(|_| locks.up)
                    .map(|&candidate| self.relax_expr(candidate, Locks::UP)[0])
                    .collect();
                Some([
                    self.model.build_maximum(underestimators),
                    self.model.arena.create_constant(upper_bound),
                ])
            }
            Atom::Max(ref branches) => {
                let selected_branch = self.relax_expr(branches[interval.low as usize], locks);
                for (index, &other_branch) in
                    branches.iter().enumerate().filter(|&(i, _)| locks.up && i != interval.low as usize)
                {
                    let other_branch = self.relax_expr(other_branch, Locks::UP)[0];
                    let difference = self.model.arena.create_difference(other_branch, selected_branch[1]);
                    self.model.add_inequality(
                        difference,
                        origin_for_side(if index as f64 > interval.low { 1 } else { -1 }),
                    );
                }
                Some(selected_branch)
            }
            Atom::Quantile(ref quantile) => self.relax_quantile(quantile, locks, branching_index, interval),
            _ => None,
        }
    }

    /// The estimators of a `quantile` whose rank lies in `interval`, with its values ordered as at
    /// `variable_values`.
    fn relax_quantile(
        &mut self,
        quantile: &Quantile,
        locks: Locks,
        branching_index: u32,
        interval: Interval,
    ) -> Option<EstimatorPair> {
        let order = self.branching.sort_indices(&quantile.values, self.variable_values);
        let (low, high) = (interval.low as usize, interval.high as usize);
        let is_constant = self.branching.is_exhaustive;
        let mut relax_exactly = |arguments: &[AffineExpr], indices: &[usize]| -> Option<Vec<AffineExpr>> {
            indices
                .iter()
                .map(|&i| {
                    Some(self.relax_expr(arguments[i], Locks::BOTH))
                        .filter(|pair| pair[0] == pair[1])
                        .map(|pair| pair[0])
                })
                .collect()
        };
        let values =
            relax_exactly(&quantile.values, &if is_constant { vec![low, high] } else { order.clone() })?;
        let weights = relax_exactly(&quantile.weights, &order)?;
        let total_weight = self.model.build_weight_sum(&weights);
        let weight_scale = quantile
            .weights
            .iter()
            .map(|&weight| self.branching.model().view(weight).evaluate(self.variable_values))
            .sum::<f64>()
            .abs();
        for (is_needed, prefix_len, side) in
            [(locks.up && high + 1 < order.len(), high + 1, 1), (locks.down && low > 0, low, -1)]
        {
            let cumulative_weight = if is_needed {
                self.model.lower_reduction(Reduction::Sum, &weights[..prefix_len])
            } else {
                continue;
            };
            let sign = f64::from(side);
            let row = self.model.arena.create_weighted_sum(
                [(total_weight, sign * quantile.level), (cumulative_weight, -sign)],
                0.0,
            );
            // Constant weights need no margin, and have no slack for one if they reach `level` exactly.
            let margin =
                if self.model.view(row).is_empty() { 0.0 } else { self.relative_margin * weight_scale };
            let row = self.model.arena.scale_and_shift(row, 1.0, margin);
            self.model.add_inequality(row, RowOrigin::Branching { branching_index, side });
        }
        if is_constant {
            return Some([values[0], values[usize::from(high > low)]]);
        }
        let prefix_maximum = self.model.build_maximum(values[..=high].iter().copied());
        let suffix_minimum = self.model.build_minimum(values[low..].iter().copied());
        Some(match locks {
            Locks::UP => [prefix_maximum; 2],
            Locks::DOWN => [suffix_minimum; 2],
            _ => {
                for (a, b, side) in [(prefix_maximum, values[low], -1), (values[low], suffix_minimum, 1)] {
                    let difference = self.model.arena.create_difference(a, b);
                    self.model.add_inequality(difference, RowOrigin::Branching { branching_index, side });
                }
                [values[low]; 2]
            }
        })
    }

    /// Linear estimators of a univariate function, or the McCormick envelope of a product, of spatial
    /// branching variables.
    fn build_envelope(&mut self, atom: &Atom) -> Option<EstimatorPair> {
        let get_interval = |expr| {
            self.branching.find_spatial_variable(expr, self.node_domain).map_or_else(
                || self.branching.propagation.compute_range(expr),
                |spatial_variable| spatial_variable.1,
            )
        };
        match *atom {
            Atom::Univariate(function, a) => {
                let (estimators, a) =
                    (function.compute_linear_estimators(get_interval(a)), self.relax_expr(a, Locks::BOTH)[0]);
                Some(
                    estimators
                        .map(|(slope, intercept)| self.model.arena.scale_and_shift(a, slope, intercept)),
                )
            }
            Atom::Product(a, b) => {
                let (x, y) = (get_interval(a), get_interval(b));
                let (a, b) = (self.relax_expr(a, Locks::BOTH)[0], self.relax_expr(b, Locks::BOTH)[0]);
                let mut build_planes = |corners: [(f64, f64); 2]| -> Vec<AffineExpr> {
                    let finite_corners = corners.into_iter().filter(|(x, y)| (x * y).is_finite());
                    finite_corners
                        .map(|(x, y)| self.model.arena.create_weighted_sum([(a, y), (b, x)], -x * y))
                        .collect()
                };
                let lower_planes = build_planes([(x.low, y.low), (x.high, y.high)]);
                let upper_planes = build_planes([(x.low, y.high), (x.high, y.low)]);
                Some([self.model.build_maximum(lower_planes), self.model.build_minimum(upper_planes)])
            }
            _ => None,
        }
    }
}
