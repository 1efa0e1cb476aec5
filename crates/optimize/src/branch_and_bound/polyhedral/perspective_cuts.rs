//! Perspective cuts (Frangioni and Gentile, 2006), for any linear inequality that a binary column implies.
//!
//! Let F be a sum of convex functions of the inequality's columns. For given slopes s, the intercept of the
//! tangent of F is higher where the inequality holds, and the cut adds that difference times the binary. Unlike
//! a big-M row, it charges a fractional binary its share of the cost of satisfying the inequality.

use baresim_model::model::{Interval, UnivariateFunction};

use super::formulation::{Definition, Formulation, Integrality, Operand};
use super::interval_arithmetic::{clamp_to_interval, scale_interval};
use super::propagation::Propagator;
use super::separation::Separator;
use super::univariate::{compute_underestimator, find_convex_part};

/// The limit on the number of binary columns times the number of columns, for probing.
const MAX_PROBING_WORK: usize = 200_000;

/// A bound that probing finds is kept if it removes this fraction of the column's width.
const MIN_PROBING_REDUCTION: f64 = 0.5;

const NEWTON_ITERATION_COUNT: usize = 6;

/// The relative error allowed for each product and sum in the coefficients of a cut.
const ROUNDING_ERROR: f64 = 16.0 * f64::EPSILON;

/// The column `result`, which is `function`(`argument`), and its `weight` in F. The column of `argument` has
/// `coefficient` in the inequality.
#[derive(Clone, Copy)]
struct ConvexTerm {
    result: usize,
    function: UnivariateFunction,
    argument: Operand,
    weight: f64,
    coefficient: f64,
}

impl ConvexTerm {
    /// The first and second derivatives of the weighted function with respect to the argument's column.
    fn compute_derivatives(self, x: f64) -> (f64, f64) {
        let Operand { scale, offset, .. } = self.argument;
        let (first, second) = self.function.compute_derivatives(scale * x + offset);
        (self.weight * scale * first, self.weight * scale * scale * second)
    }
}

/// Σ coefficient·x + `constant` ≤ 0 wherever `condition` is 1.
pub(super) struct ConditionalInequality {
    condition: Operand,
    terms: Vec<ConvexTerm>,
    constant: f64,
}

/// The conditional inequalities all of whose columns have a convex function: from the implications, and from
/// propagating each value of each binary column.
pub(super) fn find_conditional_inequalities(
    formulation: &Formulation,
    costs: &[f64],
) -> Vec<ConditionalInequality> {
    let mut convex_terms = vec![None; formulation.column_count()];
    for (result, definition) in formulation.definitions.iter().enumerate() {
        if let Definition::Univariate(function, argument) = *definition
            && formulation.locks[result].up
            && let range = argument.enclose_range(&formulation.bounds).intersect(function.domain())
            && find_convex_part(function, 1.0, range) == Some(range)
            && (convex_terms[argument.column].is_none() || costs[result] > 0.0)
        {
            let weight = if costs[result] > 0.0 { costs[result] } else { 1.0 };
            convex_terms[argument.column] =
                Some(ConvexTerm { result, function, argument, weight, coefficient: 0.0 });
        }
    }
    let mut inequalities = Vec::new();
    let mut push_inequality = |condition: Operand, terms: &[(usize, f64)], scale: f64, constant: f64| {
        let to_convex_term = |&(column, value): &(usize, f64)| {
            Some(ConvexTerm { coefficient: scale * value, ..convex_terms[column]? })
        };
        let terms: Option<Vec<_>> = terms.iter().map(to_convex_term).collect();
        inequalities.extend(terms.map(|terms| ConditionalInequality { condition, terms, constant }));
    };
    for implication in &formulation.implications {
        let Operand { column, scale, offset } = implication.residual;
        if let Definition::Linear(ref terms, 0.0) = formulation.definitions[column] {
            push_inequality(implication.condition, terms, scale, offset);
        }
    }
    let mut bounds = formulation.bounds.clone();
    let is_binary = |&column: &usize| {
        formulation.integrality[column] == Integrality::Required
            && formulation.bounds[column] == Interval::new(0.0, 1.0)
    };
    let binaries: Vec<usize> = (0..bounds.len()).filter(is_binary).collect();
    let should_probe = (1..=MAX_PROBING_WORK).contains(&(binaries.len() * bounds.len()))
        && convex_terms.iter().any(Option::is_some)
        && Propagator::new(formulation, &mut bounds).propagate(f64::INFINITY).is_ok();
    for column in binaries.into_iter().filter(|_| should_probe) {
        for (scale, offset) in [(1.0, 0.0), (-1.0, 1.0)] {
            let (condition, mut implied_bounds) = (Operand { column, scale, offset }, bounds.clone());
            implied_bounds[column] = Interval::from_point(condition.invert(1.0));
            if Propagator::new(formulation, &mut implied_bounds).propagate(f64::INFINITY).is_err() {
                continue;
            }
            for (other, (old, new)) in bounds.iter().zip(&implied_bounds).enumerate() {
                if other != column && new.width() < (1.0 - MIN_PROBING_REDUCTION) * old.width() {
                    let sides = [(new.high < old.high, 1.0, -new.high), (new.low > old.low, -1.0, new.low)];
                    for (_, scale, constant) in sides.into_iter().filter(|side| side.0) {
                        push_inequality(condition, &[(other, 1.0)], scale, constant);
                    }
                }
            }
        }
    }
    inequalities
}

impl Separator<'_> {
    /// Splits the point into one where the condition is 0 and one on the boundary of the inequality, and adds
    /// the cut that is tangent at both. The two points need only be approximate.
    pub(super) fn separate_perspective(&mut self, inequality: &ConditionalInequality) -> Option<()> {
        let ConditionalInequality { condition, ref terms, constant } = *inequality;
        let (bounds, share) = (self.bounds, condition.evaluate(self.point));
        (1e-4 < share && share < 1.0 - 1e-4).then_some(())?;
        let compute_residual =
            |xs: &[f64]| terms.iter().zip(xs).fold(constant, |sum, (term, x)| sum + term.coefficient * x);
        let mut on_point: Vec<f64> = terms.iter().map(|term| self.point[term.argument.column]).collect();
        (compute_residual(&on_point) > 0.0).then_some(())?;
        // Newton's step toward the point of the boundary whose gradient is `slopes` − multiplier·coefficients.
        let take_step = |xs: &mut [f64], slopes: Option<&[f64]>| {
            let mut total_rate = 0.0;
            let mut rates = Vec::with_capacity(terms.len());
            for (index, (term, x)) in terms.iter().zip(xs.iter_mut()).enumerate() {
                let (first, second) = term.compute_derivatives(*x);
                *x += slopes.map_or(0.0, |slopes| (slopes[index] - first) / second);
                rates.push(term.coefficient / second);
                total_rate += term.coefficient * term.coefficient / second;
            }
            let multiplier = compute_residual(xs) / total_rate;
            xs.iter_mut().zip(rates).for_each(|(x, rate)| *x -= multiplier * rate);
            multiplier
        };
        let mut multiplier = take_step(&mut on_point, None);
        // The slope and intercept, in the argument's column, of a tangent of the weighted function.
        let compute_tangent = |term: &ConvexTerm, x: f64| {
            let Operand { column, scale, offset } = term.argument;
            let argument = scale * clamp_to_interval(x, bounds[column]) + offset;
            let (slope, intercept) = compute_underestimator(
                term.function,
                1.0,
                term.argument.enclose_range(bounds),
                argument,
                false,
            )?;
            let error = ROUNDING_ERROR * ((slope * offset).abs() + intercept.abs());
            Some((term.weight * slope * scale, term.weight * (slope * offset + intercept - error)))
        };
        let (mut slopes, mut off_intercept) = (Vec::new(), 0.0);
        for (term, on) in terms.iter().zip(&on_point) {
            let (slope, intercept) =
                compute_tangent(term, (self.point[term.argument.column] - share * on) / (1.0 - share))?;
            slopes.push(slope);
            off_intercept += intercept - ROUNDING_ERROR * intercept.abs();
        }
        for _ in 0..if terms.len() == 1 { 0 } else { NEWTON_ITERATION_COUNT } {
            multiplier = take_step(&mut on_point, Some(&slopes));
        }
        let tangents: Vec<_> =
            terms.iter().zip(&on_point).map(|(term, &x)| compute_tangent(term, x)).collect::<Option<_>>()?;
        if let [term] = terms[..] {
            multiplier = (slopes[0] - tangents[0].0) / term.coefficient;
        }
        (multiplier > 0.0).then_some(())?;
        let (mut on_intercept, mut summands) =
            (multiplier * constant - ROUNDING_ERROR * (multiplier * constant).abs(), Vec::new());
        for ((term, &slope), (on_slope, intercept)) in terms.iter().zip(&slopes).zip(tangents) {
            // What remains of the gradient equation is charged at its worst over the column's bounds.
            let (column, mismatch) = (term.argument.column, on_slope - slope + multiplier * term.coefficient);
            let error = ROUNDING_ERROR * (on_slope.abs() + slope.abs());
            let [a, b] =
                [mismatch - error, mismatch + error].map(|factor| scale_interval(bounds[column], factor).low);
            on_intercept += intercept - ROUNDING_ERROR * intercept.abs() + a.min(b);
            summands.extend([
                (Operand::from_column(term.result), -term.weight),
                (Operand::from_column(column), slope),
            ]);
        }
        summands.push((condition, on_intercept - off_intercept));
        self.push_cut(&summands, off_intercept);
        Some(())
    }
}
