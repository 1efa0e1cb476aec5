//! Proofs of unboundedness: a path on which every row eventually holds and the objective tends to −∞. The
//! model need not be convex.

use baresim_model::model::{AffineExpr, Atom, Model, Row};

use super::asymptote::Asymptote;
use super::least_norm::SparseSystem;
use super::summation::CompensatedSum;

/// A row that is constant along the path may be violated by this fraction of its constant term.
const ROW_TOLERANCE: f64 = 1e-10;

/// A slope below this fraction of its terms is taken for a solver's approximation of 0, and is projected out.
const SMALL_SLOPE_RATIO: f64 = 1e-6;

/// Whether the objective of `model` is unbounded below on the ray from `base` along `direction`, after a
/// correction of `direction` for the error of the solver that found it.
pub fn check_ray(model: &Model, base: &[f64], direction: &[f64]) -> bool {
    let is_allowed =
        |k: usize| (if direction[k] > 0.0 { model.upper[k] } else { model.lower[k] }).is_infinite();
    let mut direction: Vec<f64> =
        (0..base.len()).map(|k| if is_allowed(k) { direction[k] } else { 0.0 }).collect();
    remove_small_slopes(model, &mut direction);
    Path { model, base, direction: &direction, order: 1.0, orders: &[] }.is_unbounded()
}

/// Whether the objective of `model` is unbounded below on the segment from `interior_point` to `pole`.
pub fn check_pole(model: &Model, pole: &[f64], interior_point: &[f64]) -> bool {
    let direction: Vec<f64> = interior_point.iter().zip(pole).map(|(x, limit)| x - limit).collect();
    Path { model, base: pole, direction: &direction, order: -1.0, orders: &[] }.is_unbounded()
}

/// Whether the objective of `model` is unbounded below on the curve whose variable k is `base[k]` +
/// `direction[k]`·t^`orders[k]`. A set such as x² ≤ y contains no ray along which x grows.
pub fn check_curve(model: &Model, base: &[f64], direction: &[f64], orders: &[f64]) -> bool {
    orders.iter().all(|&order| order >= 1.0)
        && Path { model, base, direction, order: 1.0, orders }.is_unbounded()
}

fn remove_small_slopes(model: &Model, direction: &mut [f64]) {
    let mut system = SparseSystem::default();
    let mut add_equation = |expr: AffineExpr| {
        let terms = model.view(expr).terms().filter(|term| term.0 < direction.len());
        let terms = terms.map(|(k, coefficient)| (k, coefficient * direction[k]));
        let slope: CompensatedSum = terms.clone().map(|term| term.1).collect();
        if slope.value().abs() < SMALL_SLOPE_RATIO * slope.magnitude {
            let equation = system.add_equation(-slope.value(), f64::EPSILON * slope.magnitude);
            system.entries.extend(terms.map(|(k, term)| (k, equation, term)));
        }
    };
    model.rows.iter().for_each(|row| add_equation(row.expr));
    model.atoms.iter().for_each(|atom| atom.for_each_argument(&mut add_equation));
    let relative_steps = system.solve_least_norm(direction.len()).unwrap_or_default();
    direction.iter_mut().zip(relative_steps).for_each(|(entry, step)| *entry += *entry * step);
}

/// The points `base` + `direction`·t^`order`.
struct Path<'a> {
    model: &'a Model,
    base: &'a [f64],
    direction: &'a [f64],
    order: f64,
    /// If it is not empty, each variable's own order in place of `order`.
    orders: &'a [f64],
}

/// The behavior of a variable on a path.
#[derive(Clone, Copy)]
enum Behavior {
    /// The variable is `intercept` + `slope`·t^order.
    Affine {
        intercept: CompensatedSum,
        slope: CompensatedSum,
    },
    Nonlinear(Asymptote),
}

impl Path<'_> {
    fn is_unbounded(&self) -> bool {
        let model = self.model;
        let is_within_bounds = |k: usize| {
            let (x, step, lower, upper) = (self.base[k], self.direction[k], model.lower[k], model.upper[k]);
            let end = if self.order > 0.0 && step != 0.0 { step * f64::INFINITY } else { x + step };
            step.is_finite() && [x, end].iter().all(|x| (lower..=upper).contains(x))
        };
        if model.presolve_infeasibility > 0.0 || !(0..model.variable_count()).all(is_within_bounds) {
            return false;
        }
        let to_behavior = |(&x, &step): (&f64, &f64)| Behavior::Affine {
            intercept: CompensatedSum::from_iter([x]),
            slope: CompensatedSum::from_iter([step]),
        };
        let mut behaviors: Vec<Behavior> = self.base.iter().zip(self.direction).map(to_behavior).collect();
        for (k, &order) in
            self.orders.iter().enumerate().filter(|&(k, &order)| order > 1.0 && self.direction[k] != 0.0)
        {
            behaviors[k] = Behavior::Nonlinear(Asymptote::from_leading(self.direction[k], order));
        }
        for atom in &model.atoms {
            behaviors.push(self.analyze_atom(&behaviors, atom));
        }
        let limit = self.to_asymptote(self.analyze_expression(&behaviors, model.objective)).get_limit();
        limit == f64::NEG_INFINITY
            && model.apply_objective_transforms(limit).0 == f64::NEG_INFINITY
            && model.rows.iter().all(|row| self.is_eventually_satisfied(&behaviors, row))
    }

    fn is_eventually_satisfied(&self, behaviors: &[Behavior], row: &Row) -> bool {
        let tolerance = ROW_TOLERANCE * self.model.view(row.expr).constant.abs();
        let behavior = match self.analyze_expression(behaviors, row.expr) {
            Behavior::Affine { intercept, slope } if intercept.value().abs() <= tolerance => {
                Behavior::Affine { intercept: CompensatedSum::default(), slope }
            }
            behavior => behavior,
        };
        row.compute_violation(self.to_asymptote(behavior).get_eventual_sign()) == 0.0
    }

    fn to_asymptote(&self, behavior: Behavior) -> Asymptote {
        match behavior {
            Behavior::Nonlinear(asymptote) => asymptote,
            Behavior::Affine { intercept, slope } => {
                let constant =
                    Asymptote::Constant(if intercept.is_rounding_error() { 0.0 } else { intercept.value() });
                match slope.is_rounding_error() {
                    true => constant,
                    false => {
                        Asymptote::add_all(&[constant, Asymptote::from_leading(slope.value(), self.order)])
                    }
                }
            }
        }
    }

    fn analyze_expression(&self, behaviors: &[Behavior], expr: AffineExpr) -> Behavior {
        let view = self.model.view(expr);
        let mut sums = [CompensatedSum::from_iter([view.constant]), CompensatedSum::default()];
        let mut nonlinear_terms = Vec::new();
        for (index, coefficient) in view.terms() {
            match behaviors[index] {
                Behavior::Affine { intercept, slope } => {
                    sums.iter_mut().zip([intercept, slope]).for_each(|(sum, term)| {
                        sum.add_with_magnitude(coefficient * term.value(), coefficient.abs() * term.magnitude)
                    })
                }
                Behavior::Nonlinear(term) => {
                    nonlinear_terms.push(term.multiply(Asymptote::Constant(coefficient)))
                }
            }
        }
        let affine_part = Behavior::Affine { intercept: sums[0], slope: sums[1] };
        if nonlinear_terms.is_empty() {
            return affine_part;
        }
        nonlinear_terms.push(self.to_asymptote(affine_part));
        Behavior::Nonlinear(Asymptote::add_all(&nonlinear_terms))
    }

    fn analyze_atom(&self, behaviors: &[Behavior], atom: &Atom) -> Behavior {
        let analyze = |expr| self.to_asymptote(self.analyze_expression(behaviors, expr));
        let asymptote = match *atom {
            Atom::Auxiliary(a) => return self.analyze_expression(behaviors, a),
            Atom::Univariate(function, a) => analyze(a).apply(function),
            Atom::Product(a, b) => analyze(a).multiply(analyze(b)),
            Atom::Max(ref branches) => branches
                .iter()
                .map(|&branch| analyze(branch))
                .reduce(Asymptote::take_maximum)
                .unwrap_or(Asymptote::Unknown),
            Atom::Floor(a) => match analyze(a) {
                Asymptote::Constant(x) => Asymptote::Constant(x.floor()),
                argument if argument.get_limit().is_infinite() => argument,
                _ => Asymptote::Unknown,
            },
            Atom::Indicator { residual, is_strict } => match analyze(residual).get_eventual_sign() {
                sign if sign.is_nan() => Asymptote::Unknown,
                sign => Asymptote::Constant(f64::from(sign < 0.0 || sign == 0.0 && !is_strict)),
            },
            Atom::Select([condition, a, b]) => match analyze(condition) {
                Asymptote::Constant(x) => {
                    return self.analyze_expression(behaviors, if x != 0.0 { a } else { b });
                }
                _ => Asymptote::Unknown,
            },
            Atom::Perspective(generator, a, b) => match (analyze(a), analyze(b)) {
                (Asymptote::Constant(a), Asymptote::Constant(b)) => {
                    Asymptote::Constant(generator.evaluate_term(a, b))
                }
                _ => Asymptote::Unknown,
            },
            Atom::Quantile(_) => Asymptote::Unknown,
        };
        match asymptote {
            Asymptote::Constant(x) if x.is_finite() => Behavior::Affine {
                intercept: CompensatedSum::from_iter([x]),
                slope: CompensatedSum::default(),
            },
            Asymptote::Constant(_) => Behavior::Nonlinear(Asymptote::Unknown),
            _ => Behavior::Nonlinear(asymptote),
        }
    }
}
