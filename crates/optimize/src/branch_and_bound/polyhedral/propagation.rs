//! Feasibility-based bound tightening: interval arithmetic forwards and backwards through the definitions,
//! the rows and the implications, until little changes.

use baresim_model::model::Interval;

use super::formulation::{Definition, Formulation, Implication, Operand};
use super::interval_arithmetic::{
    NONPOSITIVE, add_intervals, compute_sum_error, enclose_endpoints, is_empty, solve_for_factor,
    widen_interval,
};
use super::univariate::enclose_preimage;

/// The limit on sweeps. A sweep that makes a bound finite is always followed by another.
const MAX_SWEEP_COUNT: u32 = 12;

/// A change is propagated further if it removes this fraction of an interval.
const MIN_RELATIVE_REDUCTION: f64 = 0.01;

/// A value this near an integer may be that integer, as in 0.1·x ≤ 0.3.
pub(super) const INTEGRALITY_TOLERANCE: f64 = 1e-6;

/// Bounds that cross by less than this fraction of their magnitude are not a contradiction: the data of a
/// problem are rounded, and a point that violates them by as little is accepted.
const CROSSING_TOLERANCE: f64 = 1e-11;

/// The domain has no feasible point with an objective below the cutoff.
pub(super) struct EmptyDomain;

pub(super) struct Propagator<'a> {
    formulation: &'a Formulation,
    bounds: &'a mut [Interval],
    /// The sweep in which each column last changed significantly.
    change_sweeps: Vec<u32>,
    sweep: u32,
    has_new_finite_bound: bool,
    pub(super) work_units: usize,
}

impl<'a> Propagator<'a> {
    pub(super) fn new(formulation: &'a Formulation, bounds: &'a mut [Interval]) -> Self {
        Self {
            formulation,
            change_sweeps: vec![0; bounds.len()],
            bounds,
            sweep: 1,
            has_new_finite_bound: false,
            work_units: 0,
        }
    }

    /// Whether a bound has changed significantly.
    pub(super) fn has_changes(&self) -> bool {
        self.change_sweeps.iter().any(|&sweep| sweep > 0)
    }

    /// Tightens the bounds by every constraint, and by the objective being at most `cutoff`.
    pub(super) fn propagate(&mut self, cutoff: f64) -> Result<(), EmptyDomain> {
        let formulation = self.formulation;
        let objective_range = add_intervals(
            Interval::new(f64::NEG_INFINITY, cutoff),
            Interval::from_point(-formulation.objective_constant),
        );
        loop {
            for (column, definition) in formulation.definitions.iter().enumerate() {
                if self.has_changed_operand(definition) {
                    self.work_units += 1;
                    self.restrict_column(column, definition.enclose_range(self.bounds))?;
                }
            }
            for row in &formulation.rows {
                self.propagate_row(&row.terms, row.range)?;
            }
            self.propagate_row(&formulation.objective, objective_range)?;
            formulation
                .implications
                .iter()
                .try_for_each(|&implication| self.propagate_implication(implication))?;
            for (column, definition) in formulation.definitions.iter().enumerate().rev() {
                if self.has_changed(column) || self.has_changed_operand(definition) {
                    self.propagate_backward(self.bounds[column], definition)?;
                }
            }
            let is_limit_reached =
                !std::mem::take(&mut self.has_new_finite_bound) && self.sweep >= MAX_SWEEP_COUNT;
            if is_limit_reached || !self.change_sweeps.contains(&self.sweep) {
                return Ok(());
            }
            self.sweep += 1;
        }
    }

    fn has_changed(&self, column: usize) -> bool {
        self.change_sweeps[column] + 1 >= self.sweep
    }

    fn has_changed_operand(&self, definition: &Definition) -> bool {
        let mut has_changed = self.sweep == 1;
        definition.for_each_operand(|operand| has_changed |= self.has_changed(operand.column));
        has_changed
    }

    /// Intersects the bounds of `column` with `range`.
    pub(super) fn restrict_column(&mut self, column: usize, range: Interval) -> Result<(), EmptyDomain> {
        let old = self.bounds[column];
        let mut new = old.intersect(range);
        if self.formulation.is_integer(column) {
            let Interval { low, high } = widen_interval(new, 1e-13);
            new = Interval::new((low - INTEGRALITY_TOLERANCE).ceil(), (high + INTEGRALITY_TOLERANCE).floor())
                .intersect(old);
            if is_empty(new) {
                return Err(EmptyDomain);
            }
        } else if is_empty(new) {
            return if is_empty(widen_interval(new, CROSSING_TOLERANCE)) { Err(EmptyDomain) } else { Ok(()) };
        }
        if new != old {
            let is_significant = |old_end: f64, new_end: f64| {
                let size = if old.width().is_finite() { old.width() } else { new_end.abs() };
                (new_end - old_end).abs() > MIN_RELATIVE_REDUCTION * size
            };
            if is_significant(old.low, new.low) || is_significant(old.high, new.high) {
                self.change_sweeps[column] = self.sweep;
            }
            self.has_new_finite_bound |=
                old.low.is_finite() != new.low.is_finite() || old.high.is_finite() != new.high.is_finite();
            self.bounds[column] = new;
        }
        Ok(())
    }

    fn restrict_operand(&mut self, operand: Operand, range: Interval) -> Result<(), EmptyDomain> {
        if operand.scale == 0.0 {
            return if widen_interval(range, CROSSING_TOLERANCE).contains(operand.offset) {
                Ok(())
            } else {
                Err(EmptyDomain)
            };
        }
        self.restrict_column(operand.column, operand.enclose_preimage(range))
    }

    fn propagate_row(&mut self, terms: &[(usize, f64)], range: Interval) -> Result<(), EmptyDomain> {
        if self.sweep == 1 || terms.iter().any(|term| self.has_changed(term.0)) {
            self.work_units += 1 + terms.len() / 6;
            self.propagate_inequality(terms, 1.0, range.high)?;
            self.propagate_inequality(terms, -1.0, -range.low)?;
        }
        Ok(())
    }

    /// Tightens the bounds by `sign`·Σ coefficient·x ≤ `limit`.
    fn propagate_inequality(
        &mut self,
        terms: &[(usize, f64)],
        sign: f64,
        limit: f64,
    ) -> Result<(), EmptyDomain> {
        if limit == f64::INFINITY {
            return Ok(());
        }
        let compute_minimum = |bounds: Interval, coefficient: f64| {
            coefficient * if coefficient > 0.0 { bounds.low } else { bounds.high }
        };
        let (mut slack, mut magnitude, mut unbounded_count) = (limit, limit.abs(), 0);
        for &(column, coefficient) in terms {
            let minimum = compute_minimum(self.bounds[column], sign * coefficient);
            if minimum.is_finite() {
                (slack, magnitude) = (slack - minimum, magnitude + minimum.abs());
            } else {
                unbounded_count += 1;
            }
        }
        slack += compute_sum_error(terms.len()) * magnitude;
        if unbounded_count == 0 && slack < 0.0 {
            return if slack < -CROSSING_TOLERANCE * magnitude { Err(EmptyDomain) } else { Ok(()) };
        }
        for &(column, coefficient) in terms.iter().filter(|_| unbounded_count <= 1) {
            let (bounds, coefficient) = (self.bounds[column], sign * coefficient);
            let minimum = compute_minimum(bounds, coefficient);
            if minimum.is_finite() && (unbounded_count == 1 || coefficient.abs() * bounds.width() <= slack) {
                continue;
            }
            let end = (slack + if minimum.is_finite() { minimum } else { 0.0 }) / coefficient;
            let (low, high) = if coefficient > 0.0 { (f64::NEG_INFINITY, end) } else { (end, f64::INFINITY) };
            self.restrict_column(column, enclose_endpoints(low, high))?;
        }
        Ok(())
    }

    fn propagate_implication(
        &mut self,
        Implication { condition, residual }: Implication,
    ) -> Result<(), EmptyDomain> {
        if condition.enclose_range(self.bounds).low > 0.5 {
            self.restrict_operand(residual, NONPOSITIVE)
        } else if residual.enclose_range(self.bounds).low > CROSSING_TOLERANCE * residual.offset.abs() {
            self.restrict_operand(condition, NONPOSITIVE)
        } else {
            Ok(())
        }
    }

    /// Tightens the operands of `definition`, whose value is in `range`.
    fn propagate_backward(&mut self, range: Interval, definition: &Definition) -> Result<(), EmptyDomain> {
        // An empty preimage is left to the forward pass, whose test has a tolerance.
        let or_unrestricted =
            |preimage: Interval| if is_empty(preimage) { Interval::REALS } else { preimage };
        match *definition {
            Definition::Univariate(function, a) if a.scale != 0.0 => {
                self.work_units += 1;
                self.restrict_operand(
                    a,
                    or_unrestricted(enclose_preimage(function, range, a.enclose_range(self.bounds))),
                )
            }
            Definition::Product(a, b) => {
                self.work_units += 1;
                for (a, b) in [(a, b), (b, a)] {
                    let factor = solve_for_factor(range, self.bounds[b], self.bounds[a]);
                    self.restrict_column(a, or_unrestricted(factor))?;
                }
                Ok(())
            }
            Definition::Max(ref branches) if range.high.is_finite() => {
                branches.iter().try_for_each(|&branch| {
                    self.restrict_operand(branch, Interval::new(f64::NEG_INFINITY, range.high))
                })
            }
            _ => Ok(()),
        }
    }
}
