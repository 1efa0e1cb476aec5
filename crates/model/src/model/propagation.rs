//! Interval propagation over the variable bounds: the range of each variable, and its up-locks and
//! down-locks.

use super::{AffineExpr, Atom, Interval, Model};

/// Whether an increase (`up`) or a decrease (`down`) of a quantity can increase the objective or violate a
/// row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locks {
    pub up: bool,
    pub down: bool,
}

impl Locks {
    pub const NONE: Self = Self { up: false, down: false };
    pub const UP: Self = Self { up: true, down: false };
    pub const DOWN: Self = Self { up: false, down: true };
    pub const BOTH: Self = Self { up: true, down: true };

    /// The locks of an argument, given the `sign` of the partial derivative with respect to it, if known.
    pub fn apply_sign(self, sign: Option<f64>) -> Self {
        match sign {
            Some(0.0..) => self,
            Some(_) => Self { up: self.down, down: self.up },
            None if self == Self::NONE => self,
            None => Self::BOTH,
        }
    }
}

/// The range of each variable, from a forward pass of interval arithmetic.
pub(super) struct IntervalPropagation<'a> {
    pub(super) model: &'a Model,
    pub(super) ranges: Vec<Interval>,
}

impl<'a> IntervalPropagation<'a> {
    pub(super) fn from_model(model: &'a Model) -> Self {
        let ranges =
            model.lower.iter().zip(&model.upper).map(|(&low, &high)| Interval::new(low, high)).collect();
        let mut propagation = Self { model, ranges };
        for atom in &model.atoms {
            propagation.ranges.push(propagation.compute_atom_range(atom));
        }
        propagation
    }

    pub(super) fn compute_range(&self, expr: AffineExpr) -> Interval {
        let view = self.model.view(expr);
        let add_term = |sum: Interval, (variable_index, coefficient): (usize, f64)| {
            let term = self.ranges[variable_index].scale_and_shift(coefficient, 0.0);
            Interval::new(sum.low + term.low, sum.high + term.high)
        };
        let range = view.terms().fold(Interval::from_point(view.constant), add_term);
        let range = Interval::from_values([range.low, range.high]);
        if !(self.model.is_simplex && view.has_only_indices_below(self.model.original_variable_count)) {
            return range;
        }
        // On the simplex, a linear function is a convex combination of its coefficients.
        let implicit_zero = (view.len() < self.model.original_variable_count).then_some(0.0);
        range.intersect(
            Interval::from_values(view.terms().map(|term| term.1).chain(implicit_zero))
                .scale_and_shift(1.0, view.constant),
        )
    }

    fn compute_atom_range(&self, atom: &Atom) -> Interval {
        let get_endpoints =
            |&expr: &AffineExpr| [self.compute_range(expr).low, self.compute_range(expr).high];
        match *atom {
            Atom::Auxiliary(a) => self.compute_range(a),
            Atom::Univariate(function, a) => function.compute_image(self.compute_range(a)),
            Atom::Product(a, b) => self.compute_range(a).multiply(self.compute_range(b)),
            Atom::Perspective(..) => Interval::NONNEGATIVE,
            Atom::Max(ref branches) => {
                let max_endpoint = |endpoint_index: usize| {
                    branches
                        .iter()
                        .map(|b| get_endpoints(b)[endpoint_index])
                        .fold(f64::NEG_INFINITY, f64::max)
                };
                let is_absolute =
                    self.model.arena.find_affine_relation(branches[0], branches[1]) == Some((-1.0, 0.0));
                Interval::new(
                    if is_absolute { max_endpoint(0).max(0.0) } else { max_endpoint(0) },
                    max_endpoint(1),
                )
            }
            Atom::Floor(a) => Interval::from_values(get_endpoints(&a).map(f64::floor)),
            Atom::Indicator { .. } => Interval::new(0.0, 1.0),
            Atom::Select([_, a, b]) => Interval::from_values([a, b].iter().flat_map(get_endpoints)),
            Atom::Quantile(ref quantile) => {
                Interval::from_values(quantile.values.iter().flat_map(get_endpoints))
            }
        }
    }

    /// Propagates the `locks` of `atom` to its arguments through `add_locks`.
    pub(super) fn propagate_locks(
        &self,
        atom: &Atom,
        locks: Locks,
        add_locks: &mut dyn FnMut(AffineExpr, Locks),
    ) {
        match *atom {
            Atom::Auxiliary(_) | Atom::Max(_) | Atom::Floor(_) => {
                atom.for_each_argument(|expr| add_locks(expr, locks))
            }
            Atom::Univariate(function, a) => {
                add_locks(a, locks.apply_sign(function.classify_monotonicity(self.compute_range(a))))
            }
            Atom::Product(a, b) => {
                add_locks(a, locks.apply_sign(self.compute_range(b).sign()));
                add_locks(b, locks.apply_sign(self.compute_range(a).sign()));
            }
            Atom::Perspective(..) => atom.for_each_argument(|expr| add_locks(expr, Locks::BOTH)),
            Atom::Indicator { residual, .. } => add_locks(residual, locks.apply_sign(Some(-1.0))),
            Atom::Select([condition, a, b]) => {
                [(condition, Locks::BOTH), (a, locks), (b, locks)]
                    .into_iter()
                    .for_each(|(expr, locks)| add_locks(expr, locks));
            }
            Atom::Quantile(ref quantile) => {
                quantile.values.iter().for_each(|&value| add_locks(value, locks));
                quantile.weights.iter().for_each(|&weight| add_locks(weight, Locks::BOTH));
            }
        }
    }

    /// The locks of each atom, by variable index. `propagate` is called with each used atom's variable index,
    /// and propagates its locks to its arguments.
    pub(super) fn compute_locks_with(
        &self,
        propagate: impl Fn(usize, &Atom, Locks, &mut dyn FnMut(AffineExpr, Locks)),
    ) -> Vec<Locks> {
        let model = self.model;
        let mut variable_locks = vec![Locks::NONE; self.ranges.len()];
        let add_locks = |variable_locks: &mut [Locks], expr: AffineExpr, locks: Locks| {
            if model.view(expr).has_only_indices_below(model.variable_count()) {
                return;
            }
            for (variable_index, coefficient) in model.view(expr).terms() {
                let term_locks = locks.apply_sign(Some(coefficient));
                variable_locks[variable_index].up |= term_locks.up;
                variable_locks[variable_index].down |= term_locks.down;
            }
        };
        add_locks(&mut variable_locks, model.objective, Locks::UP);
        for row in &model.rows {
            add_locks(&mut variable_locks, row.expr, if row.is_equality { Locks::BOTH } else { Locks::UP });
        }
        for (variable_index, atom) in (model.variable_count()..variable_locks.len()).zip(&model.atoms).rev() {
            if variable_locks[variable_index] != Locks::NONE {
                propagate(variable_index, atom, variable_locks[variable_index], &mut |expr, locks| {
                    add_locks(&mut variable_locks, expr, locks)
                });
            }
        }
        variable_locks
    }

    /// The locks of each atom of the model, with no branching applied.
    pub(super) fn compute_locks(&self) -> Vec<Locks> {
        self.compute_locks_with(|_, atom, locks, add_locks| self.propagate_locks(atom, locks, add_locks))
    }
}

impl Model {
    /// Whether none of `atoms` is down-locked.
    pub(super) fn has_no_down_locks(&self, atoms: &[AffineExpr]) -> bool {
        let variable_locks = IntervalPropagation::from_model(self).compute_locks();
        atoms.iter().all(|&atom| {
            self.view(atom).terms().all(|(variable_index, _)| !variable_locks[variable_index].down)
        })
    }
}
