//! The moment form: problems in which a long vector q enters only through one divergence, linear functionals
//! (moments), quantiles, tail means and bounds.
//!
//! Once a few scalars are fixed, such a problem is the minimization of the divergence under linear
//! constraints. The form is extracted from the expression graph and shares its data vectors, so unlike
//! [`crate::model::Model`] it stores nothing for each entry of q. An entry of q is called a record.
//!
//! The form is a relaxation: it may admit a zero denominator, or a scalar above the maximum that it stands
//! for. Its bounds are therefore valid, and its solutions must be evaluated on the original problem.

mod column;
mod constraints;
mod divergence;
mod entries;
mod expansion;
mod partition;
mod polynomial;
mod registry;
mod scalars;
mod segments;

use std::ops::Range;
use std::sync::Arc;

use baresim_core::Generator;
pub use column::Column;
pub use partition::Partition;
pub use polynomial::{Factor, Monomial, Polynomial, Rational};
pub use segments::SegmentOrder;

use crate::model::{Interval, RowOrigin, UnivariateFunction};

/// The reason why a problem has no moment form.
pub type Unsupported = &'static str;

type Extraction<T> = Result<T, Unsupported>;

fn require(condition: bool, reason: Unsupported) -> Extraction<()> {
    if condition { Ok(()) } else { Err(reason) }
}

/// The index of the moment Σq.
pub const MASS_MOMENT: usize = 0;

/// The minimization of Σ p φ(q/p) + `cost` subject to `rows` and `bounds`. Each term of `cost` and of a row
/// has at most one moment as a factor.
#[derive(Clone, Debug)]
pub struct MomentProblem {
    /// The indices of q in the problem's flat vector.
    pub records: Range<usize>,
    pub generator: Generator,
    pub reference: Column,
    /// Whether q is on the simplex.
    pub is_simplex: bool,
    pub is_nonnegative: bool,
    /// Σq, if q is nonnegative and the domain or an equality fixes its sum.
    mass: Option<f64>,
    /// For each moment, an interval that contains the coefficient of every record.
    pub coefficient_ranges: Vec<Interval>,
    /// The moments with a coefficient for every record, each with its index.
    pub features: Vec<(usize, Feature)>,
    pub partitions: Vec<Partition>,
    /// The remaining coefficients as (record, moment, value), in ascending order of record.
    pub triplets: Vec<(u32, u32, f64)>,
    pub bounds: Vec<RecordBound>,
    pub scalars: Vec<Scalar>,
    pub cost: Polynomial,
    pub rows: Vec<MomentRow>,
    pub goal: Goal,
    /// A limit on the number of records that differ from their predecessor.
    pub max_change_count: Option<usize>,
    /// The increasing functions that turn the inner objective into the minimized one, outermost first.
    transforms: Vec<Transform>,
    /// The number of equalities on a `cvar`, each of which was relaxed to an inequality.
    pub relaxed_equality_count: u32,
}

/// The role of Σ p φ(q/p) + `cost` in the original problem.
#[derive(Clone, Debug)]
pub enum Goal {
    /// The inner objective is `scale` times it.
    Objective { scale: f64 },
    /// The constraint `origin` is `scale` times it ≤ 0. A row states that `objective`, the inner objective, is
    /// at most the scalar `level_index`.
    Budget { scale: f64, origin: RowOrigin, level_index: usize, objective: Rational },
}

/// The coefficients of a moment, as a function of the data x and of a scalar t.
#[derive(Clone, Debug)]
pub enum Feature {
    Data(Column),
    /// max(x − t, 0).
    Excess(Column, usize),
    /// 1 where x > t.
    Above(Column, usize),
    /// 1 where x ≥ t.
    AtLeast(Column, usize),
}

/// A bound on each record: q ≤ `limits` or q ≥ `limits`, times the scalar `scalar_index` if there is one.
#[derive(Clone, Debug)]
pub struct RecordBound {
    pub is_upper: bool,
    pub limits: Column,
    pub scalar_index: Option<usize>,
    pub source: Option<BoundSource>,
}

/// The constraint that a [`RecordBound`] came from.
#[derive(Clone, Debug)]
pub struct BoundSource {
    pub constraint_index: u32,
    /// The coefficient of q in each element of the constraint's residual.
    pub coefficients: Column,
    /// The record of each element, unless it equals the element's index.
    pub record_indices: Option<Arc<Vec<u32>>>,
    /// Whether the constraint has one element, which is the maximum of these.
    pub is_reduced: bool,
}

/// A scalar that is fixed in each convex subproblem.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub kind: ScalarKind,
    pub range: Interval,
}

#[derive(Clone, Debug)]
pub enum ScalarKind {
    /// The entry of the problem's flat vector at this index.
    Variable(usize),
    /// The value of the moment at this index.
    Moment(usize),
    SquareRoot(Rational),
    Threshold(Threshold),
    /// The maximum or minimum of q/`limits` of the bound at this index.
    Extreme(usize),
    /// An upper limit on the inner objective.
    Level,
}

/// The t of a quantile, or of cvar = min over t of t + Σ q max(x − t, 0)/(1 − `level`).
#[derive(Clone, Debug)]
pub struct Threshold {
    pub values: Column,
    pub level: f64,
    /// Whether the row limits the statistic from above.
    pub is_capped: bool,
    /// For a `cvar`, the indices of its [`Feature::Excess`] and [`Feature::Above`] moments.
    pub tail_moments: Option<(usize, usize)>,
}

/// The constraint `residual` ≤ 0, or = 0 if `is_equality`.
#[derive(Clone, Debug)]
pub struct MomentRow {
    pub residual: Polynomial,
    pub is_equality: bool,
    /// An amount by which a solution must satisfy the row, so that a quantile is on the right side of a jump.
    /// It is no part of the relaxation.
    pub margin: f64,
    /// The constraint, unless the row only defines a scalar.
    pub origin: Option<RowOrigin>,
    /// The factors by which the constraint was multiplied to give `residual`.
    pub denominators: Vec<Polynomial>,
}

impl MomentRow {
    /// Whether the row is the same at all values of the scalars. That of a quantile depends on one through its moment.
    pub fn is_static(&self) -> bool {
        self.margin == 0.0 && self.residual.terms().iter().all(|term| term.0.scalars().next().is_none())
    }
}

/// The increasing function `scale`·`function`(sign(`scale`)·x) + `offset`.
#[derive(Clone, Copy, Debug)]
struct Transform {
    function: UnivariateFunction,
    scale: f64,
    offset: f64,
}

impl MomentProblem {
    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    pub fn moment_count(&self) -> usize {
        self.coefficient_ranges.len()
    }

    /// Whether the constraints, and the objective under a budget, are linear in q.
    pub fn is_linear(&self) -> bool {
        match &self.goal {
            Goal::Objective { .. } => self.scalars.is_empty() && self.max_change_count.is_none(),
            Goal::Budget { objective, .. } => self.scalars.len() == 1 && objective.denominators.is_empty(),
        }
    }

    /// The index of the row Σq = 1.
    pub fn find_simplex_row(&self) -> Option<usize> {
        let simplex = Some((Factor::Moment(MASS_MOMENT), 1.0, -1.0));
        self.rows
            .iter()
            .rposition(|row| row.residual.as_single_factor() == simplex)
            .filter(|_| self.is_simplex)
    }

    /// An interval that contains the moment at `moment_index` at every point of the domain.
    pub fn get_moment_range(&self, moment_index: usize) -> Interval {
        let coefficients = self.coefficient_ranges[moment_index];
        match (self.mass, self.is_nonnegative) {
            (Some(mass), _) => coefficients.scale_and_shift(mass, 0.0),
            (_, true) => coefficients.multiply(Interval::NONNEGATIVE),
            _ => Interval::REALS,
        }
    }

    /// The minimized objective and its derivative, given the value of the inner objective.
    pub fn apply_transforms(&self, inner_value: f64) -> (f64, f64) {
        let apply = |(x, derivative): (f64, f64), &Transform { function, scale, offset }| {
            let x = (scale.signum() * x).max(function.domain().low);
            (
                scale * function.evaluate(x) + offset,
                derivative * scale.abs() * function.compute_derivatives(x).0,
            )
        };
        self.transforms.iter().rev().fold((inner_value, 1.0), apply)
    }
}
