//! The extended formulation of a model (Smith and Pantelides, 1999): a linear objective and linear rows over
//! columns, each of which is a decision variable or one elementary function of earlier columns.

use baresim_core::Generator;
use baresim_model::model::{Interval, Locks, UnivariateFunction};

use super::interval_arithmetic::{
    add_intervals, clamp_to_interval, enclose_sum, multiply_intervals, scale_interval, unscale_interval,
};
use super::univariate::enclose_image;
use crate::simplex::LinearRow;

/// `scale`·x + `offset` of one column. A constant has `scale` 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Operand {
    pub(super) column: usize,
    pub(super) scale: f64,
    pub(super) offset: f64,
}

impl Operand {
    pub(super) fn from_column(column: usize) -> Self {
        Self { column, scale: 1.0, offset: 0.0 }
    }

    pub(super) fn negate(self) -> Self {
        Self { scale: -self.scale, offset: -self.offset, ..self }
    }

    pub(super) fn evaluate(self, point: &[f64]) -> f64 {
        self.scale * point[self.column] + self.offset
    }

    pub(super) fn enclose_range(self, bounds: &[Interval]) -> Interval {
        add_intervals(scale_interval(bounds[self.column], self.scale), Interval::from_point(self.offset))
    }

    /// The values of the column at which a nonconstant operand is in `range`.
    pub(super) fn enclose_preimage(self, range: Interval) -> Interval {
        unscale_interval(add_intervals(range, Interval::from_point(-self.offset)), self.scale)
    }

    /// The value of the column at which a nonconstant operand equals `value`.
    pub(super) fn invert(self, value: f64) -> f64 {
        (value - self.offset) / self.scale
    }
}

/// How a column depends on earlier columns.
#[derive(Clone, Debug)]
pub(super) enum Definition {
    /// A decision variable, or a column that only rows and implications restrict.
    Independent,
    /// Σ coefficient·x + constant. A row enforces it.
    Linear(Vec<(usize, f64)>, f64),
    Univariate(UnivariateFunction, Operand),
    Product(usize, usize),
    Perspective(Generator, Operand, Operand),
    /// Rows enforce it from below, and implications from above.
    Max(Vec<Operand>),
    /// The second operand if the first is nonzero, and otherwise the third. Implications enforce it.
    Select([Operand; 3]),
}

impl Definition {
    /// Calls `visit` with each nonconstant operand.
    pub(super) fn for_each_operand(&self, mut visit: impl FnMut(Operand)) {
        let visit = |operand: Operand| {
            if operand.scale != 0.0 {
                visit(operand)
            }
        };
        match *self {
            Self::Independent => {}
            Self::Linear(ref terms, _) => {
                terms.iter().map(|&(column, scale)| Operand { column, scale, offset: 0.0 }).for_each(visit)
            }
            Self::Univariate(_, a) => [a].into_iter().for_each(visit),
            Self::Product(a, b) => [a, b].into_iter().map(Operand::from_column).for_each(visit),
            Self::Perspective(_, a, b) => [a, b].into_iter().for_each(visit),
            Self::Max(ref branches) => branches.iter().copied().for_each(visit),
            Self::Select(operands) => operands.into_iter().for_each(visit),
        }
    }

    /// The column's value, given those of the earlier columns. `None` for an independent column.
    pub(super) fn evaluate(&self, point: &[f64]) -> Option<f64> {
        Some(match *self {
            Self::Independent => return None,
            Self::Linear(ref terms, constant) => {
                terms.iter().fold(constant, |sum, term| sum + term.1 * point[term.0])
            }
            Self::Univariate(function, a) => {
                function.evaluate(clamp_to_interval(a.evaluate(point), function.domain()))
            }
            Self::Product(a, b) => point[a] * point[b],
            Self::Perspective(generator, a, b) => {
                generator.evaluate_term(a.evaluate(point), b.evaluate(point))
            }
            Self::Max(ref branches) => {
                branches.iter().fold(f64::MIN, |maximum, a| maximum.max(a.evaluate(point)))
            }
            Self::Select([condition, a, b]) => {
                if condition.evaluate(point) != 0.0 { a } else { b }.evaluate(point)
            }
        })
    }

    /// An enclosure of the column's values, given the `bounds` of the earlier columns.
    pub(super) fn enclose_range(&self, bounds: &[Interval]) -> Interval {
        match *self {
            Self::Independent => Interval::REALS,
            Self::Linear(ref terms, constant) => {
                add_intervals(enclose_sum(terms, bounds), Interval::from_point(constant))
            }
            Self::Univariate(function, a) => enclose_image(function, a.enclose_range(bounds)),
            Self::Product(a, b) => multiply_intervals(bounds[a], bounds[b]),
            Self::Perspective(..) => Interval::NONNEGATIVE,
            Self::Max(ref branches) => {
                let is_absolute_value = branches[0] == branches[1].negate();
                let floor = Interval::from_point(if is_absolute_value { 0.0 } else { f64::NEG_INFINITY });
                let ranges = branches.iter().map(|branch| branch.enclose_range(bounds));
                ranges.fold(floor, |a, b| Interval::new(a.low.max(b.low), a.high.max(b.high)))
            }
            Self::Select([_, a, b]) => {
                let (a, b) = (a.enclose_range(bounds), b.enclose_range(bounds));
                Interval::new(a.low.min(b.low), a.high.max(b.high))
            }
        }
    }
}

/// The constraint that `residual` ≤ 0 wherever the binary `condition`, an operand of 0 or 1, is 1.
#[derive(Clone, Copy, Debug)]
pub(super) struct Implication {
    pub(super) condition: Operand,
    pub(super) residual: Operand,
}

/// Whether a column takes only integer values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Integrality {
    Continuous,
    /// It is an integer wherever the earlier columns are, so it needs no branching.
    Implied,
    Required,
}

/// Every feasible point of the model extends to a feasible point of its formulation, with the same objective.
#[derive(Default)]
pub(super) struct Formulation {
    /// The number of columns that are the model's decision variables. They come first.
    pub(super) variable_count: usize,
    pub(super) definitions: Vec<Definition>,
    pub(super) bounds: Vec<Interval>,
    pub(super) integrality: Vec<Integrality>,
    /// The directions in which a column can violate a row or increase the objective. Its definition needs
    /// enforcing only against the opposite ones.
    pub(super) locks: Vec<Locks>,
    /// Whether the column occurs in a redundant row, which gains from cuts on both of its sides.
    pub(super) is_in_redundant_row: Vec<bool>,
    pub(super) rows: Vec<LinearRow>,
    pub(super) implications: Vec<Implication>,
    pub(super) objective: Vec<(usize, f64)>,
    pub(super) objective_constant: f64,
}

impl Formulation {
    pub(super) fn column_count(&self) -> usize {
        self.definitions.len()
    }

    pub(super) fn is_integer(&self, column: usize) -> bool {
        self.integrality[column] != Integrality::Continuous
    }

    /// Whether `operand` takes only integer values.
    pub(super) fn is_integer_operand(&self, operand: Operand) -> bool {
        self.is_integer(operand.column) && operand.scale.fract() == 0.0 && operand.offset.fract() == 0.0
    }

    /// The value of every column where the decision variables are `variables`, within `bounds`.
    pub(super) fn extend_point(&self, variables: &[f64], bounds: &[Interval]) -> Vec<f64> {
        let mut point = Vec::with_capacity(self.column_count());
        for (column, definition) in self.definitions.iter().enumerate() {
            let value = definition.evaluate(&point).or(variables.get(column).copied());
            point.push(clamp_to_interval(value.filter(|x| x.is_finite()).unwrap_or(0.0), bounds[column]));
        }
        point
    }
}
