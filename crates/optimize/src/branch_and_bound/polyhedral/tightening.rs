//! Optimization-based bound tightening: minimizes and maximizes a column over the linear relaxation, with
//! the objective at most the cutoff. Columns that a solution has at a bound are skipped (Gleixner et al., 2017).

use baresim_model::model::Interval;

use super::formulation::Definition;
use super::interval_arithmetic::add_intervals;
use super::node_solver::{ARTIFICIAL_RADII, BoundChecker, NodeSolver};
use super::propagation::EmptyDomain;
use crate::simplex::{LinearRow, Polyhedron, Simplex, SimplexStatus};

/// One pass over the columns stops after this much work.
const MAX_PASS_WORK: usize = 400_000;

/// A bound is not optimized if a solution has come within this fraction of the column's width of it.
const MIN_RELATIVE_GAIN: f64 = 0.02;

impl NodeSolver<'_> {
    /// Makes one pass over the columns. Returns whether the domain shrank significantly.
    pub(super) fn tighten_by_optimization(&mut self) -> Result<bool, EmptyDomain> {
        let mut targets: Vec<(usize, f64)> = self
            .find_tightening_columns()
            .into_iter()
            .flat_map(|column| [(column, 1.0), (column, -1.0)])
            .rev()
            .collect();
        if targets.is_empty() || !self.is_solved {
            return Ok(false);
        }
        self.add_cuts(Some(&self.state.point.clone()));
        let (formulation, bounds) = (&self.scaled.formulation, &self.state.bounds);
        let range = add_intervals(
            Interval::new(f64::NEG_INFINITY, self.cutoff),
            Interval::from_point(-formulation.objective_constant),
        );
        let cutoff_row = LinearRow { terms: formulation.objective.clone(), range };
        let mut rows = self.state.collect_rows(self.scaled);
        rows.extend(range.high.is_finite().then_some(&cutoff_row));
        let polyhedron = Polyhedron {
            rows: &rows,
            bounds,
            origin: &self.state.point,
            scales: &self.scales,
            radius: ARTIFICIAL_RADII[0],
        };
        let mut simplex = Simplex::new(self.control, polyhedron, &self.state.statuses);
        simplex.set_objective(&formulation.objective);
        let is_feasible = simplex.solve_dual(f64::INFINITY) == SimplexStatus::Optimal;
        let (mut tightened, mut costs, mut work_units) = (bounds.clone(), vec![0.0; bounds.len()], 0);
        let checker = BoundChecker::new(bounds);
        while is_feasible && work_units < MAX_PASS_WORK && !self.control.is_stopped() {
            let point = simplex.extract_point();
            targets.retain(|&(column, sign)| {
                let distance = if sign > 0.0 {
                    point[column] - bounds[column].low
                } else {
                    bounds[column].high - point[column]
                };
                let width = bounds[column].width();
                distance > MIN_RELATIVE_GAIN * if width.is_finite() { width } else { self.scales[column] }
            });
            let Some((column, sign)) = targets.pop() else { break };
            simplex.set_objective(&[(column, sign)]);
            simplex.solve_primal();
            costs[column] = sign;
            let bound = checker.check_multipliers(&mut simplex, &rows, Some((&costs, 0.0))).0.value();
            costs[column] = 0.0;
            let range = if sign > 0.0 {
                Interval::new(bound, f64::INFINITY)
            } else {
                Interval::new(f64::NEG_INFINITY, -bound)
            };
            tightened[column] = tightened[column].intersect(range);
            work_units += simplex.take_work_units() + rows.len() / 2;
        }
        self.work_units += work_units + simplex.take_work_units();
        // The cuts that were added above are yet to be used, so an infeasible program counts as a change.
        Ok(self.tighten_domain(tightened.into_iter().enumerate(), false)? || !is_feasible)
    }

    /// The columns on whose bounds an envelope or a big-M row depends.
    fn find_tightening_columns(&self) -> Vec<usize> {
        let (formulation, bounds) = (&self.scaled.formulation, &self.state.bounds);
        let mut is_relevant = vec![false; bounds.len()];
        formulation
            .implications
            .iter()
            .for_each(|implication| is_relevant[implication.residual.column] = true);
        for (column, definition) in formulation.definitions.iter().enumerate().rev() {
            let is_linear = matches!(definition, Definition::Linear(..));
            if is_relevant[column] && !is_linear || self.scaled.is_nonconvex(column, bounds) {
                definition.for_each_operand(|operand| is_relevant[operand.column] = true);
            }
        }
        let is_worthwhile = |&column: &usize| {
            let min_width = if formulation.is_integer(column) { 1.0 } else { 0.0 };
            is_relevant[column]
                && bounds[column].width() > min_width
                && !matches!(formulation.definitions[column], Definition::Univariate(..))
        };
        (0..bounds.len()).filter(is_worthwhile).collect()
    }
}
