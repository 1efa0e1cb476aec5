//! The branching candidates of a node: its fractional integer columns, or else the columns whose domains
//! cause the errors of the envelopes.

use baresim_model::model::Interval;

use super::formulation::{Definition, Implication, Integrality};
use super::interval_arithmetic::{clamp_to_interval, compute_magnitude};
use super::node_solver::NodeSolver;
use super::propagation::INTEGRALITY_TOLERANCE;
use super::strengthening::is_side_enforced;
use super::univariate::has_interior_pole;
use crate::branch_and_bound::relaxation::BranchingCandidate;
use crate::simplex::PRIMAL_TOLERANCE;

/// The limits on the number of integer candidates and of spatial candidates.
const MAX_INTEGER_CANDIDATE_COUNT: usize = 50;
const MAX_SPATIAL_CANDIDATE_COUNT: usize = 5;

/// A spatial candidate has at least this fraction of the best score.
const MIN_RELATIVE_SCORE: f64 = 0.05;

/// The weight of the midpoint, against that of the relaxation's value, in a spatial branching point.
const MIDPOINT_WEIGHT: f64 = 0.4;

/// An interval narrower than this fraction of its magnitude is not split.
const MIN_RELATIVE_WIDTH: f64 = 1e-11;

/// The weight of a violation without a multiplier: that fraction of the gap, for each scale of its column.
const MIN_SENSITIVITY: f64 = 1e-3;

impl NodeSolver<'_> {
    fn iter_fractional_columns(&self, tolerance: f64) -> impl Iterator<Item = (usize, f64)> {
        let columns = self.state.point.iter().zip(&self.scaled.formulation.integrality).enumerate();
        let required = columns.filter(|(_, (_, integrality))| **integrality == Integrality::Required);
        required
            .map(|(column, (x, _))| (column, (x - x.round()).abs()))
            .filter(move |entry| entry.1 > tolerance)
    }

    pub(super) fn has_fractional_column(&self) -> bool {
        self.iter_fractional_columns(INTEGRALITY_TOLERANCE).next().is_some()
    }

    /// The columns that violate their definitions, each with its estimated effect on the bound and whether
    /// cuts alone can remove it.
    fn iter_violations(&self) -> impl Iterator<Item = (usize, f64, bool)> {
        let (formulation, point) = (&self.scaled.formulation, &self.state.point);
        let gap_estimates = [self.cutoff - self.bound, self.bound.abs()];
        let gap = gap_estimates.into_iter().find(|gap| gap.is_normal()).unwrap_or(1.0);
        formulation.definitions.iter().enumerate().filter_map(move |(column, definition)| {
            matches!(
                definition,
                Definition::Univariate(..) | Definition::Product(..) | Definition::Perspective(..)
            )
            .then_some(())?;
            let (shortfall, scale) = (definition.evaluate(point)? - point[column], self.scales[column]);
            let sign = if shortfall < 0.0 { -1.0 } else { 1.0 };
            let violation = if shortfall.is_finite() { shortfall.abs() } else { scale };
            let is_violated = violation > 4.0 * PRIMAL_TOLERANCE * scale
                && (is_side_enforced(formulation.locks[column], sign) || !shortfall.is_finite());
            is_violated.then(|| {
                let effect = violation * self.sensitivities[column]
                    + MIN_SENSITIVITY * gap * violation / (scale + violation);
                (
                    column,
                    effect,
                    shortfall.is_finite() && self.scaled.is_convex_side(column, sign, &self.state.bounds),
                )
            })
        })
    }

    /// Whether further cuts promise more than branching does.
    pub(super) fn needs_only_cuts(&self) -> bool {
        let balance =
            || self.iter_violations().map(|(_, effect, is_convex)| if is_convex { effect } else { -effect });
        !self.has_fractional_column() && balance().sum::<f64>() > 0.0
    }

    pub(super) fn find_branching_candidates(&self) -> Vec<BranchingCandidate> {
        let (formulation, bounds, point) = (&self.scaled.formulation, &self.state.bounds, &self.state.point);
        let mut integer_columns: Vec<_> = self.iter_fractional_columns(INTEGRALITY_TOLERANCE).collect();
        if integer_columns.is_empty() {
            // An implication has no big-M row while its residual is unbounded.
            let is_violated = |&&Implication { condition, residual }: &&Implication| {
                let tolerance =
                    4.0 * PRIMAL_TOLERANCE * (residual.scale * self.scales[residual.column]).abs();
                condition.evaluate(point) > 0.5
                    && residual.evaluate(point) > tolerance
                    && bounds[condition.column].width() > 0.0
            };
            integer_columns.extend(
                formulation.implications.iter().filter(is_violated).map(|x| (x.condition.column, 0.5)),
            );
        }
        if integer_columns.is_empty() {
            let candidates = self.find_spatial_candidates(self.score_violations());
            if !candidates.is_empty() {
                return candidates;
            }
            integer_columns.extend(self.iter_fractional_columns(0.0));
        }
        integer_columns.sort_by(|a, b| b.1.total_cmp(&a.1));
        integer_columns.truncate(MAX_INTEGER_CANDIDATE_COUNT);
        integer_columns.into_iter().map(|(column, _)| self.create_integer_candidate(column)).collect()
    }

    fn create_integer_candidate(&self, column: usize) -> BranchingCandidate {
        let (bounds, x) = (self.state.bounds[column], self.state.point[column]);
        let high = x.floor().min(bounds.high - 1.0);
        let fraction = (x - high).clamp(0.01, 0.99);
        let children = vec![
            (Interval::new(bounds.low, high), fraction),
            (Interval::new(high + 1.0, bounds.high), 1.0 - fraction),
        ];
        BranchingCandidate { variable_index: column, children, preferred_child: usize::from(fraction >= 0.4) }
    }

    fn is_divisible(&self, column: usize) -> bool {
        let bounds = self.state.bounds[column];
        let magnitude = compute_magnitude(bounds).max(MIN_RELATIVE_WIDTH * self.scaled.magnitudes[column]);
        bounds.width() >= MIN_RELATIVE_WIDTH * magnitude && bounds.low < 1e100 && bounds.high > -1e100
    }

    /// The width of a column's domain, relative to its typical magnitude, and limited for an unbounded one.
    fn compute_relative_width(&self, column: usize) -> f64 {
        if self.is_divisible(column) {
            (self.state.bounds[column].width() / self.scaled.magnitudes[column]).min(1e6)
        } else {
            0.0
        }
    }

    fn score_violations(&self) -> Vec<f64> {
        let mut scores = vec![0.0; self.state.bounds.len()];
        self.iter_violations()
            .filter(|_| self.is_solved)
            .for_each(|(column, effect, _)| scores[column] = effect);
        scores
    }

    /// The candidates of a node whose point shows no violation, although its bound may not be tight.
    pub(super) fn find_widest_candidates(&self) -> Vec<BranchingCandidate> {
        let compute_score = |column: usize| {
            let is_branchable = self.scaled.formulation.integrality[column] == Integrality::Required
                || self.scaled.is_nonconvex(column, &self.state.bounds);
            if is_branchable { self.compute_relative_width(column) } else { 0.0 }
        };
        self.find_spatial_candidates((0..self.state.bounds.len()).map(compute_score).collect())
    }

    /// Passes the score of each column down to the decision variables and linear columns beneath it.
    fn find_spatial_candidates(&self, mut scores: Vec<f64>) -> Vec<BranchingCandidate> {
        let formulation = &self.scaled.formulation;
        let mut shares = Vec::new();
        for (column, definition) in formulation.definitions.iter().enumerate().rev() {
            if scores[column] == 0.0 {
                continue;
            }
            let is_linear = matches!(definition, Definition::Linear(..));
            definition.for_each_operand(|operand| {
                let unit = if is_linear {
                    operand.scale.abs() * self.scaled.magnitudes[operand.column]
                } else {
                    1.0
                };
                shares.push((operand.column, unit * self.compute_relative_width(operand.column)));
            });
            let total: f64 = shares.iter().map(|share| share.1).sum();
            for (operand, share) in shares.drain(..).filter(|share| share.1 > 0.0) {
                scores[operand] += scores[column] * share / total;
            }
            if !(is_linear || matches!(definition, Definition::Independent)) {
                scores[column] = 0.0;
            }
        }
        let mut columns: Vec<usize> =
            (0..scores.len()).filter(|&column| scores[column] > 0.0 && self.is_divisible(column)).collect();
        columns.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let min_score = columns.first().map_or(0.0, |&best| MIN_RELATIVE_SCORE * scores[best]);
        let selected = columns
            .into_iter()
            .take(MAX_SPATIAL_CANDIDATE_COUNT)
            .filter(|&column| scores[column] >= min_score);
        selected.map(|column| self.create_spatial_candidate(column, scores[column])).collect()
    }

    fn create_spatial_candidate(&self, column: usize, score: f64) -> BranchingCandidate {
        let (bounds, x) = (self.state.bounds[column], self.state.point[column]);
        let point = self.find_pole(column).unwrap_or_else(|| self.choose_branching_point(column));
        let (high, low) = if self.scaled.formulation.is_integer(column) && point.abs() < 1e15 {
            let high = point.floor().min(bounds.high - 1.0);
            (high, high + 1.0)
        } else {
            (point, point)
        };
        BranchingCandidate {
            // Distances have other units here than in integer branching, so they need their own pseudocosts.
            variable_index: column + self.state.bounds.len(),
            children: vec![
                (Interval::new(bounds.low, high), score),
                (Interval::new(low, bounds.high), score),
            ],
            preferred_child: usize::from(x > high),
        }
    }

    /// A value inside the column's domain at which a function of it has a pole.
    fn find_pole(&self, column: usize) -> Option<f64> {
        let bounds = &self.state.bounds;
        self.scaled.formulation.definitions[column..].iter().find_map(|definition| match *definition {
            Definition::Univariate(function, a)
                if a.column == column && has_interior_pole(function, a.enclose_range(bounds)) =>
            {
                Some(a.invert(0.0)).filter(|&pole| bounds[column].low < pole && pole < bounds[column].high)
            }
            _ => None,
        })
    }

    /// A point between the relaxation's value and the midpoint. A domain far wider than the column's typical
    /// magnitude is split near the reference instead, so that its parts grow geometrically.
    fn choose_branching_point(&self, column: usize) -> f64 {
        const GROWTH_FACTOR: f64 = 10.0;
        let (bounds, x, magnitude) =
            (self.state.bounds[column], self.state.point[column], self.scaled.magnitudes[column]);
        let anchor = clamp_to_interval(self.scaled.reference[column], bounds);
        let step = GROWTH_FACTOR
            * magnitude.max((anchor - self.scaled.reference[column]).abs()).max(1e-6 * anchor.abs());
        let (far_below, far_above) = (anchor - bounds.low > 4.0 * step, bounds.high - anchor > 4.0 * step);
        match (far_below, far_above) {
            (false, false) => x + MIDPOINT_WEIGHT * (bounds.low.midpoint(bounds.high) - x),
            (true, true) if x < anchor => anchor - step,
            (true, false) => anchor - step,
            (_, true) => anchor + step,
        }
    }
}
