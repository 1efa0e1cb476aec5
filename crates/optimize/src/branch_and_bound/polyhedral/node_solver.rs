//! The linear relaxation of one node: rounds of the dual simplex method and separation, from the parent's
//! basis and active cuts. The certificate checker turns each round's multipliers into a bound.

use std::collections::HashSet;
use std::sync::Arc;

use baresim_core::SolveControl;
use baresim_model::model::Interval;

use super::interval_arithmetic::{add_intervals, clamp_to_interval, enclose_sum};
use super::propagation::{EmptyDomain, Propagator};
use super::scaling::ScaledFormulation;
use super::separation::{Cut, Separator};
use crate::branch_and_bound::relaxation::NodeEffort;
use crate::certificate::{CheckedBound, LinearProgram, WeightedRow};
use crate::simplex::{BasisStatus, LinearRow, PRIMAL_TOLERANCE, Polyhedron, Simplex, SimplexStatus};

/// The radius of the artificial bounds, in scales, for the first attempt and for the second.
pub(super) const ARTIFICIAL_RADII: [f64; 2] = [1e6, 1e11];

/// An infeasibility without a certificate is accepted this often, up to this fraction of the radius.
const MAX_REPAIR_COUNT: usize = 20;
const MAX_REPAIR_FRACTION: f64 = 1e-8;

/// No further round of separation or of tightening begins after this much work on one node.
pub(super) const MAX_NODE_WORK: usize = 1_500_000;

/// The limits on the rounds of separation: in strong branching, in a node, and in a node that only cuts can
/// improve.
const MAX_PROBE_ROUND_COUNT: usize = 3;
const MAX_ROUND_COUNT: usize = 8;
const MAX_CONVEX_ROUND_COUNT: usize = 60;

/// Separation continues while a round closes this fraction of the node's gap.
const MIN_ROUND_PROGRESS: f64 = 0.1;

/// A cut is dropped once it has been inactive in this many consecutive linear programs.
const MAX_CUT_AGE: u8 = 3;

/// The domain of a node, and the last linear program solved on it.
#[derive(Clone)]
pub struct PolyhedralState {
    pub(super) bounds: Vec<Interval>,
    /// Each cut with its age.
    cuts: Vec<(Arc<Cut>, u8)>,
    /// The basis: the columns, the rows of the formulation, then the cuts.
    pub(super) statuses: Vec<BasisStatus>,
    pub(super) point: Vec<f64>,
}

impl PolyhedralState {
    pub(super) fn from_formulation(scaled: &ScaledFormulation) -> Self {
        let (bounds, point) = (scaled.formulation.bounds.clone(), scaled.reference.clone());
        Self { bounds, cuts: Vec::new(), statuses: Vec::new(), point }
    }

    pub(super) fn collect_rows<'a>(&'a self, scaled: &'a ScaledFormulation) -> Vec<&'a LinearRow> {
        scaled.formulation.rows.iter().chain(self.cuts.iter().map(|cut| &cut.0.row)).collect()
    }
}

/// The certificate checker, on a fixed box.
pub(super) struct BoundChecker {
    lower: Vec<f64>,
    upper: Vec<f64>,
}

impl BoundChecker {
    pub(super) fn new(bounds: &[Interval]) -> Self {
        let (lower, upper) = bounds.iter().map(|bounds| (bounds.low, bounds.high)).unzip();
        Self { lower, upper }
    }

    /// Checks the multipliers of `simplex`, refined if they fail as they are, as a bound on `objective` (costs
    /// and a constant) or else as a Farkas certificate. Returns the bound and the multipliers.
    pub(super) fn check_multipliers(
        &self,
        simplex: &mut Simplex,
        rows: &[&LinearRow],
        objective: Option<(&[f64], f64)>,
    ) -> (CheckedBound, Vec<f64>) {
        let (cost, constant) = objective.unwrap_or((&[], 0.0));
        let program = LinearProgram { cost, constant, lower: &self.lower, upper: &self.upper };
        let check = |multipliers: Vec<f64>| {
            let weighted_rows = rows.iter().zip(&multipliers).map(|(row, multiplier)| WeightedRow {
                terms: row.terms.iter().copied(),
                range: row.range,
                multiplier: -multiplier,
            });
            let bound = if objective.is_some() {
                program.check_bound(weighted_rows)
            } else {
                program.check_infeasibility(weighted_rows)
            };
            (bound, multipliers)
        };
        let result = check(simplex.extract_multipliers());
        if result.0 != CheckedBound::TRIVIAL {
            return result;
        }
        simplex.refine_multipliers();
        check(simplex.extract_multipliers())
    }
}

pub(super) struct NodeSolver<'a> {
    pub(super) control: &'a SolveControl,
    pub(super) scaled: &'a ScaledFormulation,
    pub(super) state: PolyhedralState,
    pub(super) bound: f64,
    pub(super) cutoff: f64,
    /// The scales of the last linear program.
    pub(super) scales: Vec<f64>,
    /// For each column, the rate at which the bound would rise if its definition were enforced.
    pub(super) sensitivities: Vec<f64>,
    /// Whether the last linear program was solved to optimality.
    pub(super) is_solved: bool,
    pub(super) work_units: usize,
}

impl<'a> NodeSolver<'a> {
    pub(super) fn new(
        control: &'a SolveControl,
        scaled: &'a ScaledFormulation,
        state: PolyhedralState,
        bound: f64,
        cutoff: f64,
    ) -> Self {
        let (scales, sensitivities) = (scaled.magnitudes.clone(), vec![0.0; state.point.len()]);
        let (cutoff, work_units) = (scaled.lower_cutoff(cutoff), 20 + state.point.len() / 4);
        Self { control, scaled, state, bound, cutoff, scales, sensitivities, is_solved: false, work_units }
    }

    /// Applies the branching `restriction`, or prepares the root if there is none.
    pub(super) fn restrict_domain(
        &mut self,
        restriction: Option<(usize, Interval)>,
    ) -> Result<(), EmptyDomain> {
        let column_count = self.state.bounds.len();
        self.tighten_domain(restriction.map(|(index, interval)| (index % column_count, interval)), true)?;
        if restriction.is_none() {
            for point in self.scaled.create_initial_points(&self.state.bounds) {
                self.add_cuts(Some(&point));
            }
        }
        Ok(())
    }

    /// Intersects the domain with `restrictions`, and propagates them if they are significant or if
    /// `must_propagate`. Returns whether they were significant.
    pub(super) fn tighten_domain(
        &mut self,
        restrictions: impl IntoIterator<Item = (usize, Interval)>,
        must_propagate: bool,
    ) -> Result<bool, EmptyDomain> {
        let formulation = &self.scaled.formulation;
        let mut propagator = Propagator::new(formulation, &mut self.state.bounds);
        restrictions
            .into_iter()
            .try_for_each(|(column, interval)| propagator.restrict_column(column, interval))?;
        let has_changes = propagator.has_changes();
        if has_changes || must_propagate {
            let result = propagator.propagate(self.cutoff);
            self.work_units += propagator.work_units;
            result?;
            let range = enclose_sum(&formulation.objective, &self.state.bounds);
            let range = add_intervals(range, Interval::from_point(formulation.objective_constant));
            self.raise_bound(CheckedBound::from_enclosure(range))?;
        }
        Ok(has_changes)
    }

    fn raise_bound(&mut self, bound: CheckedBound) -> Result<(), EmptyDomain> {
        self.bound = self.bound.max(bound.value());
        if self.bound >= self.cutoff { Err(EmptyDomain) } else { Ok(()) }
    }

    /// Adds every estimator at `point`, or with `None` those that the current point violates. Returns whether
    /// there are any.
    pub(super) fn add_cuts(&mut self, point: Option<&[f64]>) -> bool {
        let scales = point.is_none().then_some(&self.scales[..]);
        let (formulation, bounds) = (&self.scaled.formulation, &self.state.bounds);
        let point = point.unwrap_or(&self.state.point);
        let mut separator = Separator { formulation, bounds, point, scales, cuts: Vec::new() };
        separator.add_envelope_cuts();
        for inequality in self.scaled.conditional_inequalities.iter().filter(|_| scales.is_some()) {
            separator.separate_perspective(inequality);
        }
        let mut cuts = separator.cuts;
        if scales.is_none() {
            let existing: HashSet<_> =
                self.state.cuts.iter().map(|cut| cut.0.compute_fingerprint()).collect();
            cuts.retain(|cut| !existing.contains(&cut.compute_fingerprint()));
        }
        self.work_units += bounds.len() / 4 + 2 * cuts.len();
        let has_cuts = !cuts.is_empty();
        self.state.cuts.extend(cuts.into_iter().map(|cut| (Arc::new(cut), 0)));
        has_cuts
    }

    /// Moves the point into the domain, and scales the columns around it.
    pub(super) fn update_scales(&mut self) {
        let PolyhedralState { bounds, point, .. } = &mut self.state;
        point.iter_mut().zip(&*bounds).for_each(|(x, &bounds)| *x = clamp_to_interval(*x, bounds));
        self.scales = self.scaled.compute_scales(bounds, point);
    }

    /// Solves the linear relaxation, and adds cuts while they raise the bound.
    pub(super) fn solve_with_cuts(&mut self, effort: NodeEffort) -> Result<(), EmptyDomain> {
        self.update_scales();
        self.add_cuts(None);
        let (initial_bound, mut previous_bound) = (self.bound, f64::NEG_INFINITY);
        for round_count in 1.. {
            let restrictions = self.solve_linear_program()?;
            if effort != NodeEffort::Probe {
                self.tighten_domain(restrictions, false)?;
            }
            let columns = self.state.point.iter().zip(&self.state.bounds).zip(&self.scales);
            let is_cut_off = { columns }.any(|((x, bounds), scale)| {
                (bounds.low - x).max(x - bounds.high) > 10.0 * PRIMAL_TOLERANCE * scale
            });
            let gap =
                if self.cutoff.is_finite() { self.cutoff - self.bound } else { self.bound - initial_bound };
            // An infinite bound gives NaN, which counts as progress.
            let has_stalled = self.bound - previous_bound <= MIN_ROUND_PROGRESS * gap;
            let has_progress = !has_stalled;
            previous_bound = self.bound;
            let should_continue = match effort {
                _ if self.control.is_stopped() || !self.is_solved || self.work_units > MAX_NODE_WORK => false,
                NodeEffort::Probe => round_count < MAX_PROBE_ROUND_COUNT && has_progress,
                _ if round_count < MAX_ROUND_COUNT && has_progress => true,
                _ => {
                    round_count < MAX_CONVEX_ROUND_COUNT
                        && (is_cut_off && round_count < MAX_ROUND_COUNT || self.needs_only_cuts())
                }
            };
            self.update_scales();
            if !should_continue || !(self.add_cuts(None) || is_cut_off) {
                break;
            }
        }
        Ok(())
    }

    /// Solves the linear program and checks its bound. Returns the bounds that its reduced costs imply.
    fn solve_linear_program(&mut self) -> Result<Vec<(usize, Interval)>, EmptyDomain> {
        let (scaled, formulation) = (self.scaled, &self.scaled.formulation);
        let (rows, checker) = (self.state.collect_rows(scaled), BoundChecker::new(&self.state.bounds));
        let objective = Some((&scaled.costs[..], formulation.objective_constant));
        let mut outcome = None;
        for radius in ARTIFICIAL_RADII {
            let polyhedron = Polyhedron {
                rows: &rows,
                bounds: &self.state.bounds,
                origin: &self.state.point,
                scales: &self.scales,
                radius,
            };
            let mut simplex = Simplex::new(self.control, polyhedron, &self.state.statuses);
            simplex.set_objective(&formulation.objective);
            let mut cutoff = self.cutoff - formulation.objective_constant;
            let mut repair_count = 0;
            let (status, bound, multipliers) = loop {
                let status = simplex.solve_dual(cutoff);
                let (bound, multipliers) = checker.check_multipliers(
                    &mut simplex,
                    &rows,
                    objective.filter(|_| status != SimplexStatus::Infeasible),
                );
                match status {
                    _ if bound.value() >= self.cutoff => break (status, bound, multipliers),
                    SimplexStatus::Cutoff => cutoff = f64::INFINITY,
                    SimplexStatus::Infeasible
                        if repair_count < MAX_REPAIR_COUNT
                            && simplex.accept_infeasibility(radius * MAX_REPAIR_FRACTION) =>
                    {
                        repair_count += 1
                    }
                    _ => break (status, bound, multipliers),
                }
            };
            self.work_units += simplex.take_work_units();
            if bound.value() >= self.cutoff {
                return Err(EmptyDomain);
            }
            if status != SimplexStatus::Infeasible {
                outcome =
                    Some((status, bound, multipliers, simplex.extract_point(), simplex.statuses().to_vec()));
                break;
            }
        }
        let Some((status, bound, multipliers, point, statuses)) = outcome else {
            log::trace!("a linear relaxation appears infeasible, but its certificate fails the check");
            self.is_solved = false;
            return Ok(Vec::new());
        };
        if status != SimplexStatus::Optimal || bound == CheckedBound::TRIVIAL {
            log::trace!(
                "a linear relaxation terminated as {status:?}, with the checked bound {}",
                bound.value()
            );
        }
        let reduced_costs = compute_reduced_costs(&scaled.costs, &rows, &multipliers);
        self.sensitivities = reduced_costs.iter().map(|cost| cost.abs()).collect();
        for ((cut, _), multiplier) in self.state.cuts.iter().zip(&multipliers[formulation.rows.len()..]) {
            let term = cut.row.terms.iter().find(|term| term.0 == cut.column);
            self.sensitivities[cut.column] += term.map_or(0.0, |term| (multiplier * term.1).abs());
        }
        (self.state.point, self.state.statuses, self.is_solved) =
            (point, statuses, status == SimplexStatus::Optimal);
        self.remove_inactive_cuts(MAX_CUT_AGE);
        self.raise_bound(bound)?;
        Ok(restrict_by_reduced_costs(&self.state.bounds, &reduced_costs, self.cutoff - bound.value()))
    }

    /// Ages the cuts whose slacks are basic, and removes those that reach `max_age`.
    fn remove_inactive_cuts(&mut self, max_age: u8) {
        let PolyhedralState { cuts, statuses, bounds, .. } = &mut self.state;
        let first_cut = (bounds.len() + self.scaled.formulation.rows.len()).min(statuses.len());
        let mut cut_statuses = statuses.split_off(first_cut).into_iter();
        cuts.retain_mut(|(_, age)| {
            let Some(status) = cut_statuses.next() else { return true };
            *age = if status == BasisStatus::Basic { *age + 1 } else { 0 };
            statuses.extend((*age < max_age).then_some(status));
            *age < max_age
        });
    }

    /// The state for the node's children.
    pub(super) fn into_state(mut self) -> PolyhedralState {
        self.remove_inactive_cuts(MAX_CUT_AGE);
        self.state.cuts.shrink_to_fit();
        self.state
    }
}

/// The reduced cost of each column, rounded toward 0 by a bound on its error. A multiplier of an absent side of
/// a row counts as 0, as it does in the checker.
fn compute_reduced_costs(costs: &[f64], rows: &[&LinearRow], multipliers: &[f64]) -> Vec<f64> {
    let mut sums: Vec<(f64, f64)> = costs.iter().map(|&cost| (cost, cost.abs())).collect();
    for (row, &multiplier) in rows.iter().zip(multipliers) {
        if multiplier != 0.0 && if multiplier > 0.0 { row.range.low } else { row.range.high }.is_finite() {
            for &(column, coefficient) in &row.terms {
                sums[column] = (
                    sums[column].0 - multiplier * coefficient,
                    sums[column].1 + (multiplier * coefficient).abs(),
                );
            }
        }
    }
    sums.into_iter().map(|(sum, magnitude)| (sum.abs() - 1e-11 * magnitude).max(0.0).copysign(sum)).collect()
}

/// Reduced-cost tightening: a column that moves from its bound raises the objective by at most `gap`.
fn restrict_by_reduced_costs(bounds: &[Interval], reduced_costs: &[f64], gap: f64) -> Vec<(usize, Interval)> {
    let restrict_column = |(column, (bounds, &cost)): (usize, (&Interval, &f64))| {
        let distance = Interval::new(0.0, gap / cost.abs() * (1.0 + 4.0 * f64::EPSILON));
        let (end, distance) = if cost > 0.0 {
            (bounds.low, distance)
        } else {
            (bounds.high, Interval::new(-distance.high, 0.0))
        };
        (distance.width() < bounds.width())
            .then(|| (column, add_intervals(Interval::from_point(end), distance)))
    };
    bounds.iter().zip(reduced_costs).enumerate().filter_map(restrict_column).collect()
}
