//! What every node needs to know about a formulation: the scale of each column, and its structure.

use baresim_model::model::Interval;

use super::formulation::{Definition, Formulation, Operand};
use super::interval_arithmetic::{clamp_to_interval, is_empty};
use super::perspective_cuts::{ConditionalInequality, find_conditional_inequalities};
use super::strengthening::is_side_enforced;
use super::univariate::find_convex_part;

/// A column's scale in a node is at least this fraction of its typical magnitude, unless its domain is
/// narrower. A small value favors accuracy near 0.
const MIN_MAGNITUDE_FRACTION: f64 = 1e-2;

/// The scale of a nearly fixed column, relative to its value. It keeps the tolerances above rounding error.
const MIN_RELATIVE_SCALE: f64 = 1e-5;

pub(super) struct ScaledFormulation {
    pub(super) formulation: Formulation,
    /// The value of each column at the best known point.
    pub(super) reference: Vec<f64>,
    /// The expected range of each column around `reference`.
    pub(super) magnitudes: Vec<f64>,
    /// The dense form of the objective.
    pub(super) costs: Vec<f64>,
    pub(super) conditional_inequalities: Vec<ConditionalInequality>,
    /// The spacing of the objective's values, if it is a combination of integer columns.
    objective_step: Option<f64>,
}

impl ScaledFormulation {
    pub(super) fn new(formulation: Formulation, reference: &[f64], scales: &[f64]) -> Self {
        let reference = formulation.extend_point(reference, &formulation.bounds);
        let mut magnitudes: Vec<f64> = Vec::with_capacity(reference.len());
        for (column, definition) in formulation.definitions.iter().enumerate() {
            let get_magnitude = |operand: Operand| operand.scale.abs() * magnitudes[operand.column];
            let magnitude = match *definition {
                Definition::Independent => scales.get(column).copied().unwrap_or(1.0),
                Definition::Product(a, b) => magnitudes[a] * magnitudes[b],
                Definition::Univariate(function, a) => {
                    let (x, step) = (a.evaluate(&reference), get_magnitude(a));
                    let changes =
                        [x - step, x + step].map(|x| (function.evaluate(x) - reference[column]).abs());
                    changes.into_iter().filter(|change| change.is_normal()).fold(f64::NAN, f64::min)
                }
                _ => {
                    let mut maximum = 0.0f64;
                    definition.for_each_operand(|operand| maximum = maximum.max(get_magnitude(operand)));
                    maximum
                }
            };
            let candidates =
                [magnitude.min(formulation.bounds[column].width()), reference[column].abs(), magnitude];
            magnitudes.push(candidates.into_iter().find(|x| x.is_normal()).unwrap_or(1.0));
        }
        let mut costs = vec![0.0; reference.len()];
        formulation.objective.iter().for_each(|&(column, cost)| costs[column] = cost);
        let conditional_inequalities = find_conditional_inequalities(&formulation, &costs);
        Self {
            conditional_inequalities,
            objective_step: find_objective_step(&formulation),
            formulation,
            reference,
            magnitudes,
            costs,
        }
    }

    /// The scale of each column for a linear program on `bounds` near `point`.
    pub(super) fn compute_scales(&self, bounds: &[Interval], point: &[f64]) -> Vec<f64> {
        let compute_scale = |((bounds, x), magnitude): ((&Interval, &f64), &f64)| {
            let size = x.abs().max(MIN_MAGNITUDE_FRACTION * magnitude);
            bounds.width().min(size).max(MIN_RELATIVE_SCALE * size)
        };
        bounds.iter().zip(point).zip(&self.magnitudes).map(compute_scale).collect()
    }

    /// A cutoff that excludes the same values of the objective as `cutoff`, and is lower if they are discrete.
    pub(super) fn lower_cutoff(&self, cutoff: f64) -> f64 {
        let constant = self.formulation.objective_constant;
        self.objective_step.map_or(cutoff, |step| {
            let step_count = (cutoff - constant) / step;
            let is_resolved = step_count.abs().max((constant / step).abs()) < 1e6;
            if is_resolved {
                cutoff.min(constant + step * ((step_count - 1e-9).ceil() - 0.99))
            } else {
                cutoff
            }
        })
    }

    /// Points at which the first tangents are taken: the reference, and one on each side of it.
    pub(super) fn create_initial_points(&self, bounds: &[Interval]) -> [Vec<f64>; 3] {
        [0.0, -1.0, 1.0].map(|direction| {
            let columns = self.reference.iter().zip(&self.magnitudes).zip(bounds);
            columns
                .map(|((x, magnitude), &bounds)| clamp_to_interval(x + direction * magnitude, bounds))
                .collect()
        })
    }

    /// Whether cuts alone, with no branching, can enforce the side `sign` of the column's definition.
    pub(super) fn is_convex_side(&self, column: usize, sign: f64, bounds: &[Interval]) -> bool {
        match self.formulation.definitions[column] {
            Definition::Univariate(function, a) => {
                let range = a.enclose_range(bounds).intersect(function.domain());
                is_empty(range) || find_convex_part(function, sign, range) == Some(range)
            }
            Definition::Product(..) => false,
            Definition::Perspective(..) => sign > 0.0,
            _ => true,
        }
    }

    /// Whether the relaxation of the column's definition depends on the bounds of its operands.
    pub(super) fn is_nonconvex(&self, column: usize, bounds: &[Interval]) -> bool {
        let is_nonconvex_side = |sign| {
            is_side_enforced(self.formulation.locks[column], sign)
                && !self.is_convex_side(column, sign, bounds)
        };
        is_nonconvex_side(1.0) || is_nonconvex_side(-1.0)
    }
}

/// The greatest common divisor of the costs, if they are short decimals and their columns are integers.
fn find_objective_step(formulation: &Formulation) -> Option<f64> {
    let terms = &formulation.objective;
    terms.iter().all(|term| formulation.is_integer(term.0)).then_some(())?;
    let is_integer = |x: f64| (x - x.round()).abs() <= 4.0 * f64::EPSILON * x.abs() && x.abs() < 1e9;
    let factor = [1.0, 1e1, 1e2, 1e3, 1e4]
        .into_iter()
        .find(|factor| terms.iter().all(|term| is_integer(term.1 * factor)))?;
    let compute_divisor = |mut a: f64, mut b: f64| {
        while b != 0.0 {
            (a, b) = (b, a % b);
        }
        a
    };
    terms
        .iter()
        .map(|term| (term.1 * factor).round().abs())
        .reduce(compute_divisor)
        .map(|divisor| divisor / factor)
}
