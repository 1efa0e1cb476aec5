//! Best-first branch and bound over boxes of the scalars. Each node solves the subproblem at one point of its box,
//! and the checker turns those multipliers into a bound for the whole box.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::rc::Rc;

use baresim_model::model::Interval;
use baresim_model::moment::{Factor, Goal, ScalarKind};

use super::box_geometry::Focus;
use super::local_search::LocalMinimum;
use super::solver::{MomentSolver, Trial};
use crate::certificate::{BoxCertificate, CheckedBound};
use crate::local::DualLimits;

/// The budget of one search, in products of a record and a moment. It is at least `MIN_PASS_COUNT` passes, so
/// that it grows with the data.
const WORK_BUDGET: usize = 1_500_000_000;
const MIN_PASS_COUNT: usize = 3000;

/// With more free scalars than this a proof is rare, so the budget is divided by `BUDGET_DIVISOR`.
const MAX_PROVABLE_DIMENSION: usize = 2;
const BUDGET_DIVISOR: usize = 4;

/// The range of a moment is cut at these multiples of the distance at which a quadratic divergence would reach the
/// cutoff, until one cut is verified.
const CUT_DISTANCE_FACTORS: [f64; 2] = [1.2, 2.5];

/// The overhead of a pass, in records, and that of a record, in moments.
const PASS_OVERHEAD: usize = 3000;
const RECORD_OVERHEAD: usize = 4;

/// A box is pruned if it cannot improve the incumbent by this fraction of the gap tolerance.
const GAP_FRACTION: f64 = 0.4;

/// The rounding error of a bound, relative to the reference's mass.
const ROUNDING_ERROR: f64 = 2e-14;

/// The outcome of a search.
pub(super) struct BoxSearch {
    /// The local minima in the order of discovery, each better than the one before.
    pub(super) minima: Vec<LocalMinimum>,
    /// A bound on the subproblem's value over the root box.
    pub(super) bound: CheckedBound,
}

struct Node {
    ranges: Vec<Interval>,
    bound: CheckedBound,
    parent: Rc<Trial>,
    /// The number of nodes that were created before this one.
    sequence_number: usize,
}

impl Ord for Node {
    fn cmp(&self, other: &Self) -> Ordering {
        other
            .bound
            .value()
            .total_cmp(&self.bound.value())
            .then(other.sequence_number.cmp(&self.sequence_number))
    }
}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.sequence_number == other.sequence_number
    }
}

impl Eq for Node {}

/// The bound over a box that propagation has emptied.
pub(super) fn get_empty_bound() -> CheckedBound {
    CheckedBound::from_enclosure(Interval::new(f64::INFINITY, f64::NEG_INFINITY))
}

impl MomentSolver<'_> {
    /// The value at or above which a box is pruned. Under a budget, only a value below 0 matters.
    fn compute_cutoff(&self, incumbent: Option<&LocalMinimum>) -> f64 {
        let Goal::Objective { scale } = self.problem.goal else { return f64::MIN_POSITIVE };
        incumbent.map_or(f64::INFINITY, |incumbent| {
            let (objective, derivative) = self.problem.apply_transforms(scale * incumbent.trial.value);
            let tolerance = GAP_FRACTION * self.gap_tolerance * objective.abs() / (derivative * scale);
            incumbent.trial.value
                - tolerance.max(ROUNDING_ERROR * (self.statistics.mass + incumbent.trial.value.abs()))
        })
    }

    /// The number of passes that a search of `ranges` may take.
    fn compute_pass_budget(&self, ranges: &[Interval]) -> usize {
        let problem = self.problem;
        let pass_work = (problem.record_count() + PASS_OVERHEAD)
            * (problem.features.len() + problem.partitions.len() + RECORD_OVERHEAD);
        let dimension = self.get_widths(ranges).iter().filter(|&&width| width > 0.0).count();
        let budget = (WORK_BUDGET / (pass_work + problem.triplets.len())).max(MIN_PASS_COUNT);
        (self.control.effort()
            * (budget / if dimension > MAX_PROVABLE_DIMENSION { BUDGET_DIVISOR } else { 1 }) as f64)
            as usize
    }

    /// Searches `root_ranges`, starting at `start`, which is the `incumbent`'s trial if there is one. Under a
    /// budget, the search ends at the first point that satisfies it.
    pub(super) fn search_boxes(
        &mut self,
        root_ranges: &[Interval],
        start: Trial,
        incumbent: Option<LocalMinimum>,
    ) -> BoxSearch {
        let (pass_limit, is_budget) =
            (self.pass_count + self.compute_pass_budget(root_ranges), self.get_level_index().is_some());
        let (cutoff, mut minima) = (self.compute_cutoff(incumbent.as_ref()), Vec::from_iter(incumbent));
        let bound = self.check_box(root_ranges, &start, cutoff);
        if bound.value() >= cutoff {
            return BoxSearch { minima, bound };
        }
        let mut ranges = root_ranges.to_vec();
        let mut closed_bound = self.cut_moment_ranges(&mut ranges, cutoff);
        // Under a budget, the focus is the solution at the root.
        let mut root_trial: Option<Rc<Trial>> = None;
        let (mut queue, mut node_count) =
            (BinaryHeap::from([Node { ranges, bound, parent: Rc::new(start), sequence_number: 0 }]), 1);
        while queue.peek().is_some_and(|node| node.bound.value() < self.compute_cutoff(minima.last()))
            && self.pass_count < pass_limit
            && !(is_budget && !minima.is_empty())
            && !self.control.is_stopped()
            && let Some(node) = queue.pop()
        {
            let cutoff = self.compute_cutoff(minima.last());
            let focus = self
                .create_focus(minima.last().map(|minimum| &minimum.trial).or(root_trial.as_deref()), cutoff);
            let trial = Rc::new(self.solve_node(&node, focus, cutoff));
            if is_budget && node.sequence_number == 0 && trial.is_solved {
                root_trial = Some(trial.clone());
            }
            let bound = node.bound.max(self.check_box(&node.ranges, &trial, cutoff));
            if trial.value < cutoff.min(self.get_max_value())
                && !trial.is_infeasible
                && self.measure_scalar_violation(&trial.scalars, &[]).0 <= 1e-6
            {
                let minimum = self.find_local_minimum(
                    &trial.scalars,
                    &trial.multipliers,
                    root_ranges,
                    self.get_max_value(),
                );
                minima.extend(minimum.filter(|minimum| minimum.trial.value < cutoff));
            }
            let cutoff = self.compute_cutoff(minima.last());
            let focus = self
                .create_focus(minima.last().map(|minimum| &minimum.trial).or(root_trial.as_deref()), cutoff);
            let Some(children) =
                (bound.value() < cutoff).then(|| self.split_box(&node.ranges, focus.as_ref())).flatten()
            else {
                closed_bound = closed_bound.min(bound);
                continue;
            };
            for mut ranges in children {
                if self.tighten_box(&mut ranges) {
                    queue.push(Node { ranges, bound, parent: trial.clone(), sequence_number: node_count });
                    node_count += 1;
                }
            }
        }
        log::debug!("the search over {} scalars created {node_count} boxes", root_ranges.len());
        BoxSearch { minima, bound: queue.peek().map_or(closed_bound, |node| closed_bound.min(node.bound)) }
    }

    fn create_focus<'t>(&self, trial: Option<&'t Trial>, cutoff: f64) -> Option<Focus<'t>> {
        trial.map(|trial| Focus {
            scalars: &trial.scalars,
            radius: ((trial.value - cutoff).abs() / self.statistics.mass).sqrt(),
        })
    }

    /// Removes the values of each fixed moment at which the divergence alone exceeds `cutoff` (optimality-based
    /// bound tightening). Returns a bound over the removed boxes.
    fn cut_moment_ranges(&mut self, ranges: &mut [Interval], cutoff: f64) -> CheckedBound {
        let (problem, relaxation, mut bound) = (self.problem, self.relaxation.clone(), get_empty_bound());
        let radius = (2.0 * (cutoff - relaxation.value) / self.statistics.mass).sqrt();
        for (index, scalar) in problem.scalars.iter().enumerate() {
            let ScalarKind::Moment(moment) = scalar.kind else { continue };
            // The moment occurs in no other row than the one that equates it with its scalar.
            self.is_included = Vec::from_iter(
                problem
                    .rows
                    .iter()
                    .map(|row| row.is_static() || row.residual.contains(Factor::Moment(moment))),
            );
            for sign in [-1.0, 1.0] {
                for factor in CUT_DISTANCE_FACTORS {
                    let (mut scalars, mut outer) = (relaxation.scalars.clone(), ranges.to_vec());
                    scalars[index] =
                        relaxation.sums.moments[moment] + sign * factor * radius * self.scales[index];
                    if !(ranges[index].low < scalars[index] && scalars[index] < ranges[index].high) {
                        break;
                    }
                    let limits = DualLimits { comparison_value: Some(cutoff), ..self.create_limits(cutoff) };
                    let trial = self.solve_subproblem(&scalars, &relaxation.multipliers, limits);
                    *(if sign > 0.0 { &mut outer[index].low } else { &mut outer[index].high }) =
                        scalars[index];
                    let outer_bound = self.check_box(&outer, &trial, cutoff);
                    if outer_bound.value() >= cutoff {
                        *(if sign > 0.0 { &mut ranges[index].high } else { &mut ranges[index].low }) =
                            scalars[index];
                        bound = bound.min(outer_bound);
                        break;
                    }
                }
            }
        }
        self.is_included.fill(true);
        bound
    }

    /// Solves the subproblem at one point of the node's box, which for the root is the start.
    fn solve_node(&mut self, node: &Node, focus: Option<Focus>, cutoff: f64) -> Trial {
        let is_root = node.sequence_number == 0;
        let focus = if is_root { Some(Focus { scalars: &node.parent.scalars, radius: 0.0 }) } else { focus };
        let scalars = self.choose_anchor(&node.ranges, &node.parent.scalars, focus.as_ref());
        // Small multipliers give a Lagrangian with little curvature, so the solve stops soon after the cutoff.
        let margin = 2.0 * (cutoff - self.relaxation.value).abs() + ROUNDING_ERROR * self.statistics.mass;
        let limits = self.create_limits((cutoff + margin).min(self.get_max_value()));
        let limits =
            DualLimits { comparison_value: Some(cutoff).filter(|x| x.is_finite() && !is_root), ..limits };
        self.solve_with_thresholds(
            &scalars,
            &self.transfer_multipliers(&node.parent, &scalars),
            limits,
            false,
        )
    }

    /// The checked bound that the multipliers of `trial` give on the box `ranges`.
    pub(super) fn check_box(&mut self, ranges: &[Interval], trial: &Trial, cutoff: f64) -> CheckedBound {
        let gradient = self.compute_gradient(&trial.scalars, &trial.multipliers, &trial.sums);
        // A long proximal step makes the multipliers nearly those of the linear program on the box.
        let step_lengths = Vec::from_iter(self.get_widths(ranges).iter().map(|width| 100.0 * width));
        let multipliers =
            self.complete_multipliers(&trial.scalars, &trial.multipliers, &gradient, &step_lengths, ranges);
        let certificate = BoxCertificate {
            problem: self.problem,
            ranges,
            anchor: &trial.scalars,
            multipliers: &multipliers,
            moments: &trial.sums.moments,
            mean_cost: self.compute_mean_cost(trial, &trial.scalars),
        };
        let (mut bound, mut pass_count) = certificate.check_bound();
        if bound.value() < cutoff && (trial.is_infeasible || trial.value > self.get_max_value()) {
            let (farkas_bound, farkas_pass_count) = certificate.check_infeasibility();
            (bound, pass_count) = (bound.max(farkas_bound), pass_count + 4 * farkas_pass_count);
        }
        self.pass_count += pass_count + 1;
        bound
    }
}
