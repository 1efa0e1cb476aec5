//! Where a function may be undefined or infinite at a feasible point.
//!
//! A relaxation may confine an argument to its function's domain only if every point outside is infeasible.
//! That fails in a branch of `where` or `or` that is not taken, in a comparison (which is false if a side is
//! undefined), and for a divergence, which is +∞ outside its domain and so satisfies `kl(q, p) >= c`.

use super::propagation::{IntervalPropagation, Locks};
use super::{AffineExpr, Atom, Interval, Model, UnivariateFunction};

/// The result of the interval and lock analyses of a model. Each vector is indexed by variable index.
pub struct ModelAnalysis {
    pub ranges: Vec<Interval>,
    /// The locks of the atoms. Those of an unused atom are `Locks::NONE`.
    pub locks: Vec<Locks>,
    /// See [`Model::compute_enforced_domain_mask`].
    pub is_domain_enforced: Vec<bool>,
    /// Whether the atom's own argument can leave the interior of its domain at a feasible point, so that its
    /// value is undefined or infinite.
    pub is_partial: Vec<bool>,
}

impl ModelAnalysis {
    pub fn from_model(model: &Model) -> Self {
        let propagation = IntervalPropagation::from_model(model);
        let locks = propagation.compute_locks();
        let is_domain_enforced = model.compute_enforced_domain_mask();
        let is_partial = |variable_index: usize| match model.get_atom(variable_index) {
            _ if is_domain_enforced[variable_index] || locks[variable_index] == Locks::NONE => false,
            Some(&Atom::Univariate(function, argument)) => {
                let range = propagation.compute_range(argument);
                range.intersect(function.domain()) != range
                    || has_pole_at_zero(function) && range.contains(0.0)
            }
            _ => false,
        };
        let is_partial = (0..locks.len()).map(is_partial).collect();
        Self { ranges: propagation.ranges, locks, is_domain_enforced, is_partial }
    }

    /// The function and the argument of each partial atom that can make `expr` undefined.
    pub fn find_partial_atoms(
        &self,
        model: &Model,
        expr: AffineExpr,
    ) -> Vec<(UnivariateFunction, AffineExpr)> {
        let (mut partial_atoms, mut worklist) = (Vec::new(), vec![expr]);
        let mut visited = std::collections::HashSet::new();
        while let Some(expr) = worklist.pop() {
            for (variable_index, _) in model.view(expr).terms() {
                match model.get_atom(variable_index).filter(|_| visited.insert(variable_index)) {
                    None | Some(Atom::Indicator { .. }) => {}
                    Some(atom) => {
                        atom.for_each_argument(|argument| worklist.push(argument));
                        if let (&Atom::Univariate(function, argument), true) =
                            (atom, self.is_partial[variable_index])
                        {
                            partial_atoms.push((function, argument));
                        }
                    }
                }
            }
        }
        partial_atoms
    }

    /// Whether a feasible point can lie outside the domain of a function that a branching constraint or a
    /// linear estimator would evaluate.
    pub fn has_undefined_branches(&self, model: &Model) -> bool {
        let has_undefined_branch = |(variable_index, atom): (usize, &Atom)| match *atom {
            Atom::Univariate(UnivariateFunction::DivergenceTerm(..), _) => {
                self.is_partial[variable_index] && self.locks[variable_index].down
            }
            Atom::Indicator { residual, .. } if self.locks[variable_index].up => {
                !self.find_partial_atoms(model, residual).is_empty()
            }
            _ => false,
        };
        self.is_partial.contains(&true)
            && (model.variable_count()..).zip(&model.atoms).any(has_undefined_branch)
    }
}

/// Whether `function` is infinite at 0.
pub fn has_pole_at_zero(function: UnivariateFunction) -> bool {
    matches!(function, UnivariateFunction::Log | UnivariateFunction::Power(..0.0))
}

/// A bit set of non-finite values, such as those of a variable that make a point infeasible.
type NonFiniteValues = u8;
const UNDEFINED: NonFiniteValues = 1;
const POSITIVE_INFINITY: NonFiniteValues = 2;
const NEGATIVE_INFINITY: NonFiniteValues = 4;

fn negate_non_finite_values(rejected: NonFiniteValues) -> NonFiniteValues {
    rejected & UNDEFINED | (rejected & POSITIVE_INFINITY) << 1 | (rejected & NEGATIVE_INFINITY) >> 1
}

impl Model {
    /// The infinite values that `expr` may take, given those of each atom.
    fn combine_infinities(&self, expr: AffineExpr, infinities: &[NonFiniteValues]) -> NonFiniteValues {
        if self.view(expr).has_only_indices_below(self.variable_count()) {
            return 0;
        }
        self.view(expr).terms().fold(0, |combined, (variable_index, coefficient)| {
            let values =
                variable_index.checked_sub(self.variable_count()).map_or(0, |index| infinities[index]);
            combined | if coefficient > 0.0 { values } else { negate_non_finite_values(values) }
        })
    }

    /// For each atom, the infinite values that it may take at a pole or outside a divergence's domain.
    fn compute_possible_infinities(&self) -> Vec<NonFiniteValues> {
        use UnivariateFunction::{Cos, DivergenceTerm, Exp, Log, Power, Sin, Tanh};
        const BOTH: NonFiniteValues = POSITIVE_INFINITY | NEGATIVE_INFINITY;
        let mut infinities = Vec::with_capacity(self.atoms.len());
        for atom in &self.atoms {
            let mut inherited = 0;
            atom.for_each_argument(|expr| inherited |= self.combine_infinities(expr, &infinities));
            let if_inherited = |values| if inherited == 0 { 0 } else { values };
            infinities.push(match *atom {
                Atom::Indicator { .. } | Atom::Univariate(Sin | Cos | Tanh, _) => 0,
                Atom::Perspective(..) | Atom::Univariate(DivergenceTerm(..), _) => POSITIVE_INFINITY,
                Atom::Univariate(Exp, _) => inherited & POSITIVE_INFINITY,
                Atom::Univariate(Log, _) => inherited | NEGATIVE_INFINITY,
                Atom::Univariate(Power(exponent), a) => {
                    let is_signed = exponent.abs() % 2.0 == 1.0 && !self.is_nonnegative(a);
                    let values = if is_signed { BOTH } else { POSITIVE_INFINITY };
                    if exponent < 0.0 { values } else { if_inherited(values) }
                }
                Atom::Univariate(function, _) if function.domain().width().is_finite() => BOTH,
                Atom::Product(a, b) if self.is_nonnegative(a) && self.is_nonnegative(b) => {
                    if_inherited(POSITIVE_INFINITY)
                }
                Atom::Product(..) | Atom::Univariate(..) => if_inherited(BOTH),
                _ => inherited,
            });
        }
        infinities
    }

    /// For each variable index, whether the atom is a univariate function outside whose domain every point is
    /// infeasible.
    pub fn compute_enforced_domain_mask(&self) -> Vec<bool> {
        let mut rejected_values = vec![0; self.variable_count() + self.atoms.len()];
        let reject =
            |rejected_values: &mut [NonFiniteValues], expr: AffineExpr, rejected: NonFiniteValues| {
                if !self.view(expr).has_only_indices_below(self.variable_count()) {
                    for (variable_index, coefficient) in self.view(expr).terms() {
                        rejected_values[variable_index] |=
                            if coefficient > 0.0 { rejected } else { negate_non_finite_values(rejected) };
                    }
                }
            };
        reject(&mut rejected_values, self.objective, UNDEFINED | POSITIVE_INFINITY);
        // Equal infinities satisfy a comparison, so a residual rejects one only if the other cannot cancel it.
        let infinities = self.compute_possible_infinities();
        let keep_uncancelled = |residual, rejected: NonFiniteValues| {
            rejected & !negate_non_finite_values(self.combine_infinities(residual, &infinities))
        };
        for row in &self.rows {
            let negative_infinity = if row.is_equality { NEGATIVE_INFINITY } else { 0 };
            let rejected = keep_uncancelled(row.expr, UNDEFINED | POSITIVE_INFINITY | negative_infinity);
            reject(&mut rejected_values, row.expr, rejected);
        }
        let mut is_enforced = vec![false; rejected_values.len()];
        for (variable_index, atom) in (self.variable_count()..is_enforced.len()).zip(&self.atoms).rev() {
            let rejected = rejected_values[variable_index];
            let mut propagate =
                |expr, mask: NonFiniteValues| reject(&mut rejected_values, expr, rejected & mask);
            match *atom {
                Atom::Auxiliary(a) => propagate(a, !0),
                Atom::Univariate(function, a) => {
                    use UnivariateFunction::{DivergenceTerm, Exp, Log, Power};
                    let outside_value =
                        if let DivergenceTerm(..) = function { POSITIVE_INFINITY } else { UNDEFINED };
                    is_enforced[variable_index] = rejected & outside_value != 0;
                    let is_unbounded_above = matches!(function, Exp | Log | Power(0.0..));
                    propagate(a, if is_unbounded_above { UNDEFINED | POSITIVE_INFINITY } else { UNDEFINED });
                }
                Atom::Product(a, b) => {
                    for (a, b) in [(a, b), (b, a)] {
                        propagate(a, if self.is_nonnegative(b) { !0 } else { UNDEFINED });
                    }
                }
                // An `or` is a negated maximum, of which one undefined branch leaves the others usable.
                Atom::Max(ref branches) if rejected & POSITIVE_INFINITY != 0 => {
                    branches.iter().for_each(|&branch| {
                        propagate(branch, keep_uncancelled(branch, UNDEFINED | POSITIVE_INFINITY))
                    });
                }
                Atom::Perspective(..) | Atom::Floor(_) => atom.for_each_argument(|a| propagate(a, UNDEFINED)),
                Atom::Max(_) | Atom::Select(_) | Atom::Indicator { .. } | Atom::Quantile(_) => {}
            }
        }
        is_enforced
    }
}
