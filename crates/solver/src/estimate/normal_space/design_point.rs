//! Local searches for the most probable points of a region.

use baresim_core::linalg::{dot, interpolate_points};

use super::region::{Region, RegionEvaluator, RegionLeaf};
use super::region_mixture::AxisShift;
use super::truncated_normal::compute_log_tail;
use super::weighted_sample::compute_squared_distance;
use crate::estimate::event_tree::{HalfSpace, project_origin};

const MAX_ITERATIONS: usize = 60;
const PROJECTION_SWEEP_COUNT: usize = 300;
const FINITE_DIFFERENCE_STEP: f64 = 1e-6;
/// The search ends when the projection is within this distance of the point, in standard deviations.
const DISTANCE_TOLERANCE: f64 = 1e-4;
/// The search is skipped if one gradient needs more than this number of operations.
const MAX_GRADIENT_COST: usize = 30_000_000;
/// An axis gets a shift if its tail has at least e to this power times the region's probability.
const MIN_LOG_AXIS_SHARE: f64 = -10.0;
/// The axis shifts together have a share in this range, unless they explain less than `MIN_AXIS_FRACTION` of
/// the probability.
const AXIS_SHARE_RANGE: (f64, f64) = (0.1, 0.6);
const MIN_AXIS_FRACTION: f64 = 2e-3;
const AXIS_BISECTION_COUNT: usize = 8;

/// Finds a local minimizer of the norm over `region` from `start`, by the damped iteration of Hasofer and
/// Lind (1974) and Rackwitz and Fiessler (1978). Returns `None` if it does not converge.
pub(super) fn find_design_point(region: &Region, start: &[f64]) -> Option<Vec<f64>> {
    let is_nonlinear = |leaf: &RegionLeaf| matches!(leaf, RegionLeaf::Nonlinear { .. });
    (!region.leaves.iter().any(is_nonlinear)
        || region.dimension * region.estimate_cost() < MAX_GRADIENT_COST)
        .then_some(())?;
    let (mut evaluator, mut point) = (region.create_evaluator(), start.to_vec());
    let (mut damping, mut previous_step) = (1.0, vec![0.0; start.len()]);
    for _ in 0..MAX_ITERATIONS {
        let half_spaces = linearize_cut_set(&mut evaluator, &point)?;
        let target =
            project_origin(&Vec::from_iter(&half_spaces), region.dimension, PROJECTION_SWEEP_COUNT).0;
        if compute_squared_distance(&point, &target).sqrt() < DISTANCE_TOLERANCE {
            return half_spaces
                .iter()
                .all(|face| face.compute_margin(&target) > -100.0 * DISTANCE_TOLERANCE)
                .then_some(target);
        }
        let step = Vec::from_iter(target.iter().zip(&point).map(|(to, from)| to - from));
        damping = f64::min(damping * if dot(&step, &previous_step) < 0.0 { 0.5 } else { 1.2 }, 1.0);
        (point, previous_step) = (interpolate_points(&point, &target, damping), step);
    }
    None
}

/// Linearizes the leaves that come nearest to making the region true at `point`, by forward differences.
/// Returns `None` if a violated leaf has no slope.
fn linearize_cut_set(evaluator: &mut RegionEvaluator, point: &[f64]) -> Option<Vec<HalfSpace>> {
    let (region, mut margins, mut cut_set) = (evaluator.region, Vec::new(), Vec::new());
    evaluator.visit_leaf_margins(point, |leaf_margins| margins = leaf_margins.to_vec());
    region.tree.collect_cut_set(&margins, &mut cut_set);
    let (mut half_spaces, mut gradients) = (Vec::new(), Vec::new());
    for index in cut_set {
        match &region.leaves[index] {
            RegionLeaf::HalfSpace(half_space) => half_spaces.push(half_space.clone()),
            RegionLeaf::Nonlinear { .. } => gradients.push((index, Vec::new())),
        }
    }
    if !gradients.is_empty() {
        let steps = Vec::from_iter(point.iter().map(|x| x + FINITE_DIFFERENCE_STEP).enumerate());
        visit_axis_margins(evaluator, point, &steps, |shifted| {
            gradients.iter_mut().for_each(|(index, gradient)| {
                gradient.push((shifted[*index] - margins[*index]) / FINITE_DIFFERENCE_STEP)
            })
        });
    }
    for (index, gradient) in gradients {
        let half_space = HalfSpace::from_terms(
            (0..).zip(gradient.iter().copied()),
            margins[index] - dot(&gradient, point),
        );
        half_space.is_some().then_some(())?;
        half_spaces.extend(half_space);
    }
    Some(half_spaces)
}

/// Visits the margins of the leaves at `base` with one coordinate replaced, for each index and value.
fn visit_axis_margins(
    evaluator: &mut RegionEvaluator,
    base: &[f64],
    replacements: &[(usize, f64)],
    mut visit: impl FnMut(&[f64]),
) {
    for batch in replacements.chunks(32) {
        let mut points = base.repeat(batch.len());
        points
            .chunks_exact_mut(base.len())
            .zip(batch)
            .for_each(|(point, &(index, value))| point[index] = value);
        evaluator.visit_leaf_margins(&points, &mut visit);
    }
}

/// Finds the coordinates whose tail alone takes the typical point `base` into `region`. A sum of many
/// heavy-tailed inputs has one such mode for each, which are too many for clustering.
pub(super) fn find_axis_shifts(region: &Region, base: &[f64], log_probability: f64) -> Vec<AxisShift> {
    let mut evaluator = region.create_evaluator();
    let mut test_replacements = |replacements: &[(usize, f64)]| {
        let mut is_inside = Vec::new();
        visit_axis_margins(&mut evaluator, base, replacements, |margins| {
            is_inside.push(region.tree.combine_margins(margins) >= 0.0)
        });
        is_inside
    };
    let max_distance = (-2.0 * (log_probability + MIN_LOG_AXIS_SHARE)).sqrt();
    let candidates =
        Vec::from_iter((0..base.len()).flat_map(|index| [(index, max_distance), (index, -max_distance)]));
    let hits = candidates.iter().zip(test_replacements(&candidates)).filter(|pair| pair.1);
    let (mut inside, mut step) = (Vec::from_iter(hits.map(|pair| *pair.0)), max_distance);
    for _ in 0..AXIS_BISECTION_COUNT {
        step /= 2.0;
        let trials =
            Vec::from_iter(inside.iter().map(|&(index, value)| (index, value - step.copysign(value))));
        for (k, _) in test_replacements(&trials).into_iter().enumerate().filter(|pair| pair.1) {
            inside[k] = trials[k];
        }
    }
    let create_shift = |(index, distance): (usize, f64)| AxisShift {
        index,
        distance,
        share: (compute_log_tail(distance.abs()) - log_probability).min(0.0).exp(),
    };
    let mut shifts = Vec::from_iter(inside.into_iter().map(create_shift));
    let fraction: f64 = shifts.iter().map(|shift| shift.share).sum();
    shifts.retain(|_| fraction > MIN_AXIS_FRACTION);
    shifts
        .iter_mut()
        .for_each(|shift| shift.share *= fraction.clamp(AXIS_SHARE_RANGE.0, AXIS_SHARE_RANGE.1) / fraction);
    shifts
}
