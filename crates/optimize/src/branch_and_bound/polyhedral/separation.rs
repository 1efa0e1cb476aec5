//! Linear inequalities that are valid on a node's domain and cut off a point: tangents and secants, McCormick
//! envelopes (McCormick, 1976) and big-M rows. Each is relaxed by a bound on its own rounding error.

use baresim_core::Generator;
use baresim_model::model::Interval;

use super::builder::merge_terms;
use super::formulation::{Definition, Formulation, Implication, Operand};
use super::interval_arithmetic::compute_magnitude;
use super::strengthening::is_side_enforced;
use super::univariate::compute_underestimator;
use crate::simplex::{LinearRow, PRIMAL_TOLERANCE};

/// A cut is added if its scaled violation exceeds this value, which the simplex method can resolve.
const MIN_VIOLATION: f64 = 3.0 * PRIMAL_TOLERANCE;

/// The relative rounding error allowed for each coefficient of a cut.
const COEFFICIENT_ERROR: f64 = 4.0 * f64::EPSILON;

/// A row that is valid in the subtree of the node that created it.
pub(super) struct Cut {
    pub(super) row: LinearRow,
    /// The column whose definition the row relaxes.
    pub(super) column: usize,
}

impl Cut {
    /// A key that equal cuts share. A collision only omits a cut.
    pub(super) fn compute_fingerprint(&self) -> (usize, u64) {
        let combine = |hash: u64, term: &(usize, f64)| hash.rotate_left(21) ^ term.1.to_bits();
        (self.column, self.row.terms.iter().fold(self.row.range.high.to_bits(), combine))
    }
}

pub(super) struct Separator<'a> {
    pub(super) formulation: &'a Formulation,
    pub(super) bounds: &'a [Interval],
    pub(super) point: &'a [f64],
    /// The scales by which violations are measured. With `None`, every estimator at `point` is a cut.
    pub(super) scales: Option<&'a [f64]>,
    pub(super) cuts: Vec<Cut>,
}

impl Separator<'_> {
    pub(super) fn add_envelope_cuts(&mut self) {
        for (column, definition) in self.formulation.definitions.iter().enumerate() {
            if matches!(definition, Definition::Independent | Definition::Linear(..) | Definition::Select(_))
            {
                continue;
            }
            let shortfall = definition.evaluate(self.point).unwrap_or(0.0) - self.point[column];
            for sign in [1.0, -1.0] {
                let is_satisfied =
                    self.scales.is_some_and(|scales| sign * shortfall <= MIN_VIOLATION * scales[column]);
                let is_needed = is_side_enforced(self.formulation.locks[column], sign)
                    || self.formulation.is_in_redundant_row[column];
                if is_needed && (!is_satisfied || self.may_need_integer_secant(definition)) {
                    self.separate_definition(column, definition, sign);
                }
            }
        }
        self.formulation.implications.iter().for_each(|&implication| self.separate_implication(implication));
    }

    /// Between two integers, the secant of a convex function cuts off points on its graph.
    fn may_need_integer_secant(&self, definition: &Definition) -> bool {
        matches!(*definition, Definition::Univariate(_, a) if self.formulation.is_integer(a.column) && self.point[a.column].fract() != 0.0)
    }

    /// Adds an underestimator of `sign` times the column.
    fn separate_definition(&mut self, column: usize, definition: &Definition, sign: f64) {
        let (bounds, point) = (self.bounds, self.point);
        let result = Operand { column, scale: -sign, offset: 0.0 };
        match *definition {
            Definition::Univariate(function, a) => {
                let is_integer = self.formulation.is_integer_operand(a) && a.scale.abs() == 1.0;
                if let Some((slope, intercept)) = compute_underestimator(
                    function,
                    sign,
                    a.enclose_range(bounds),
                    a.evaluate(point),
                    is_integer,
                ) {
                    self.push_cut(&[(result, 1.0), (a, slope)], intercept);
                }
            }
            Definition::Product(a, b) => {
                let (x, y) = (bounds[a], bounds[b]);
                let corners = if sign > 0.0 {
                    [(x.low, y.low), (x.high, y.high)]
                } else {
                    [(x.low, y.high), (x.high, y.low)]
                };
                for (x, y) in corners {
                    let [a, b] = [a, b].map(Operand::from_column);
                    self.push_cut(&[(result, 1.0), (a, sign * y), (b, sign * x)], -sign * x * y);
                }
            }
            Definition::Perspective(generator, a, b) => {
                let (slopes, intercept) = if sign > 0.0 {
                    (compute_perspective_gradient(generator, a.evaluate(point) / b.evaluate(point)), 0.0)
                } else {
                    overestimate_convex_function(
                        |x, y| generator.evaluate_term(x, y),
                        a.enclose_range(bounds),
                        b.enclose_range(bounds),
                    )
                };
                self.push_cut(
                    &[(result, 1.0), (a, sign * slopes[0]), (b, sign * slopes[1])],
                    sign * intercept,
                );
            }
            Definition::Max(ref branches) if sign < 0.0 && branches.len() == 2 => {
                let is_univariate = branches[1].scale == 0.0 || branches[0].column == branches[1].column;
                if is_univariate && branches[0].scale != 0.0 {
                    let evaluate = |x: f64, _| {
                        branches.iter().fold(f64::MIN, |maximum, a| maximum.max(a.scale.mul_add(x, a.offset)))
                    };
                    let argument = Operand::from_column(branches[0].column);
                    let (slopes, intercept) = overestimate_convex_function(
                        evaluate,
                        bounds[argument.column],
                        Interval::from_point(0.0),
                    );
                    self.push_cut(&[(result, 1.0), (argument, -slopes[0])], -intercept);
                }
            }
            _ => {}
        }
    }

    /// Adds `residual` ≤ M·(1 − `condition`), where M is the residual's maximum on the domain.
    fn separate_implication(&mut self, Implication { condition, residual }: Implication) {
        let max_residual = residual.enclose_range(self.bounds).high;
        if max_residual > 0.0 && residual.scale != 0.0 {
            self.push_cut(&[(residual, 1.0), (condition, max_residual)], -max_residual);
        }
    }

    /// Adds Σ weight·operand + `constant` ≤ 0 over `summands`, if it is finite and violated. The first operand
    /// is the column that it relaxes.
    pub(super) fn push_cut(&mut self, summands: &[(Operand, f64)], constant: f64) {
        let (mut limit, mut magnitude, mut activity, mut scale) = (-constant, constant.abs(), 0.0, 0.0f64);
        for &(operand, weight) in summands {
            let coefficient = weight * operand.scale;
            limit -= weight * operand.offset;
            magnitude += (weight * operand.offset).abs();
            if weight.abs() != 1.0 && operand.scale.abs() != 1.0 {
                let max_value =
                    Some(compute_magnitude(self.bounds[operand.column])).filter(|x| x.is_finite());
                magnitude += (coefficient * max_value.unwrap_or(self.point[operand.column])).abs();
            }
            activity += coefficient * self.point[operand.column];
            scale = scale.max(self.scales.map_or(0.0, |scales| (coefficient * scales[operand.column]).abs()));
        }
        limit += COEFFICIENT_ERROR * magnitude;
        let violation = activity - limit;
        if violation.is_finite()
            && scale.is_finite()
            && (self.scales.is_none() || violation > MIN_VIOLATION * scale)
        {
            let terms = merge_terms(
                summands.iter().map(|(operand, weight)| (operand.column, weight * operand.scale)).collect(),
            );
            let row = LinearRow { terms, range: Interval::new(f64::NEG_INFINITY, limit) };
            self.cuts.push(Cut { row, column: summands[0].0.column });
        }
    }
}

/// A plane through the origin below p·φ(q/p) for q, p ≥ 0, tangent along the ray where q/p is near `ratio`.
fn compute_perspective_gradient(generator: Generator, ratio: f64) -> [f64; 2] {
    const MAX_RATIO: f64 = 1e8;
    let ratio = if ratio.is_nan() { 1.0 } else { ratio.clamp(MAX_RATIO.recip(), MAX_RATIO) };
    let (value, slope) = (generator.evaluate(ratio), generator.evaluate_derivative(ratio));
    let error = 16.0 * COEFFICIENT_ERROR * (value + (ratio * slope).abs() + (ratio - 1.0).abs());
    [slope - COEFFICIENT_ERROR * slope.abs(), value - ratio * slope - error]
}

/// The slopes and the intercept of a plane above a convex `function` on the box `x` × `y`. A plane that is
/// above it at the corners is above it everywhere.
fn overestimate_convex_function(
    function: impl Fn(f64, f64) -> f64,
    x: Interval,
    y: Interval,
) -> ([f64; 2], f64) {
    let corners = [(x.low, y.low), (x.high, y.low), (x.low, y.high), (x.high, y.high)];
    let values = corners.map(|(x, y)| function(x, y));
    let compute_slope = |rise: f64, width: f64| if width > 0.0 { 0.5 * rise / width } else { 0.0 };
    let slopes = [
        compute_slope(values[1] - values[0] + values[3] - values[2], x.width()),
        compute_slope(values[2] - values[0] + values[3] - values[1], y.width()),
    ];
    let intercepts = corners.iter().zip(values).map(|(&(x, y), value)| {
        let (rise_x, rise_y) = (slopes[0] * x, slopes[1] * y);
        value - rise_x - rise_y + 16.0 * COEFFICIENT_ERROR * (value.abs() + rise_x.abs() + rise_y.abs())
    });
    (
        slopes,
        intercepts
            .fold(f64::NEG_INFINITY, |maximum, x| if x.is_nan() { f64::INFINITY } else { maximum.max(x) }),
    )
}
