//! The design points, the importances and the plotted hits of an event, from a sample of weighted hits.

use std::collections::HashMap;

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, dot};
use baresim_model::expr::Evaluator;
use rayon::prelude::*;

use super::NormalEvent;
use super::design_point::find_design_point;
use super::proposal::{Part, gather_coordinates};
use super::region::Region;
use super::region_mixture::Component;
use super::truncated_normal::compute_moments;
use super::weighted_sample::compute_squared_distance;
use crate::estimate::event_estimate::{MAX_DESIGN_POINT_COUNT, normalize_shares};
use crate::estimate::event_tree::{EventTree, project_origin};
use crate::estimate::{DesignPoint, EventEstimate};

const MAX_PLOTTED_HIT_COUNT: usize = 500;
const MAX_PLOTTED_ENTRY_COUNT: usize = 1 << 20;
/// Two design points are the same if their squared distance is below this fraction of the squared norm.
const MERGE_TOLERANCE: f64 = 1e-3;
const PROJECTION_SWEEP_COUNT: usize = 200;

pub(super) struct Hit<'a> {
    pub(super) point: Vec<f64>,
    pub(super) parts: Vec<Part<'a>>,
    pub(super) log_weight: f64,
}

/// The hits that were drawn from the same parts.
struct Group<'a> {
    /// The hit with the least norm.
    best_hit: &'a Hit<'a>,
    weight: f64,
}

/// Identifies a part. A cluster and its twin are the same part.
fn get_part_key(part: &Part) -> (usize, Option<usize>) {
    match *part {
        Part::HalfSpace(half_space) => (std::sync::Arc::as_ptr(half_space).addr(), None),
        Part::Polyhedron(polyhedron) => (std::ptr::from_ref(polyhedron).addr(), None),
        Part::Component(fitted, index) => match fitted.fit.mixture.components[index] {
            Component::Gaussian { cluster_index, .. } => (std::ptr::from_ref(fitted).addr(), cluster_index),
            Component::AxisShift(_) | Component::Product(_) => {
                (std::ptr::from_ref(fitted).addr(), Some(index))
            }
        },
    }
}

/// If `part` is a sum and one variable alone makes `point` rare, returns its index and its sign.
fn find_dominant_term(part: &Part, point: &[f64]) -> Option<(u32, bool)> {
    let Part::Component(fitted, index) = *part else { return None };
    matches!(fitted.fit.mixture.components[index], Component::Product(_)).then_some(())?;
    let scores = fitted.support.iter().map(|&index| (index, point[index as usize]));
    let (index, score) = scores.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))?;
    (score * score > -1.5 * fitted.fit.moments.log_probability + 2.0 * (fitted.support.len() as f64).ln())
        .then_some((index, score > 0.0))
}

pub(super) fn summarize_hits(
    control: &SolveControl,
    event: &NormalEvent,
    tree: &EventTree,
    hits: &[Hit],
    estimate: &mut EventEstimate,
) {
    let max_log_weight = hits.iter().map(|hit| hit.log_weight).fold(f64::NEG_INFINITY, f64::max);
    let mut weights = Vec::from_iter(hits.iter().map(|hit| (hit.log_weight - max_log_weight).exp()));
    normalize_shares(&mut weights);
    let groups = group_hits(hits, &weights);
    let mut evaluator = Evaluator::<1>::new(&event.graph, &[event.inputs]);
    let mut compute_inputs = |point: &[f64]| {
        evaluator.evaluate_points(point);
        evaluator.values(event.inputs).to_vec()
    };
    for (point, share) in locate_design_points(control, event, tree, &groups) {
        estimate.design_points.push(DesignPoint {
            share,
            reliability_index: dot(&point, &point).sqrt(),
            point: compute_inputs(&point),
        });
    }
    estimate.importance = compute_importance(control, event, &groups);
    // Systematic resampling, without repeats.
    let (mut position, hit_count) =
        (0.5, MAX_PLOTTED_HIT_COUNT.min(MAX_PLOTTED_ENTRY_COUNT / event.dimension));
    for (hit, weight) in hits.iter().zip(weights) {
        position += weight * hit_count as f64;
        if position >= 1.0 {
            estimate.hits.push(compute_inputs(&hit.point));
            position = position.fract();
        }
    }
}

/// Returns the groups in descending order of their shares of the probability.
fn group_hits<'a>(hits: &'a [Hit<'a>], weights: &[f64]) -> Vec<Group<'a>> {
    let (mut groups, mut indices) = (Vec::<Group>::new(), HashMap::new());
    let is_radial = |part: &Part| matches!(part, Part::Component(..)) && get_part_key(part).1.is_none();
    for (hit, weight) in hits.iter().zip(weights).filter(|(hit, _)| !hit.parts.iter().any(is_radial)) {
        let index = *indices
            .entry(Vec::from_iter(
                hit.parts.iter().map(|part| (get_part_key(part), find_dominant_term(part, &hit.point))),
            ))
            .or_insert_with(|| {
                groups.push(Group { best_hit: hit, weight: 0.0 });
                groups.len() - 1
            });
        let group = &mut groups[index];
        group.weight += weight;
        if dot(&hit.point, &hit.point) < dot(&group.best_hit.point, &group.best_hit.point) {
            group.best_hit = hit;
        }
    }
    let total_weight: f64 = groups.iter().map(|group| group.weight).sum();
    groups.iter_mut().for_each(|group| group.weight /= total_weight);
    groups.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    groups
}

/// Refines the best hits of the largest groups to design points, and merges those that coincide.
fn locate_design_points(
    control: &SolveControl,
    event: &NormalEvent,
    tree: &EventTree,
    groups: &[Group],
) -> Vec<(Vec<f64>, f64)> {
    let (region, support) = Region::new(&event.graph, tree);
    let refine_group = |group: &Group| {
        let (mut point, mut start) = (vec![0.0; event.dimension], Vec::new());
        gather_coordinates(&mut start, &group.best_hit.point, &support);
        let refined = (region.dimension > 0 && !control.is_stopped())
            .then(|| find_design_point(&region, &start))
            .flatten();
        let refined = refined.filter(|refined| dot(refined, refined) <= dot(&start, &start));
        support.iter().zip(refined.unwrap_or(start)).for_each(|(&index, x)| point[index as usize] = x);
        (point, group.weight)
    };
    let mut merged = Vec::<(Vec<f64>, f64)>::new();
    for (point, share) in groups.par_iter().take(MAX_DESIGN_POINT_COUNT).map(refine_group).collect::<Vec<_>>()
    {
        match merged
            .iter_mut()
            .find(|other| compute_squared_distance(&other.0, &point) <= MERGE_TOLERANCE * dot(&point, &point))
        {
            Some(other) => other.1 += share,
            None => merged.push((point, share)),
        }
    }
    merged.sort_by(|a, b| b.1.total_cmp(&a.1));
    merged
}

/// Averages over the groups the squared shift of each input's score, as a fraction of the group's total. For
/// one half-space of independent inputs, these are the importance factors of the first-order method.
fn compute_importance(control: &SolveControl, event: &NormalEvent, groups: &[Group]) -> Vec<f64> {
    let (mut importance, mut evaluator) =
        (vec![0.0; event.dimension], Evaluator::<1>::new(&event.graph, &[event.scores]));
    for group in groups.iter().take_while(|_| !control.is_stopped()) {
        let (shift, mut squared_shifts) = compute_shift(&group.best_hit.parts, event.dimension);
        evaluator.evaluate_points(&shift);
        squared_shifts
            .iter_mut()
            .zip(evaluator.values(event.scores))
            .for_each(|(sum, score)| *sum += score * score);
        normalize_shares(&mut squared_shifts);
        add_scaled(&mut importance, group.weight, &squared_shifts);
    }
    normalize_shares(&mut importance);
    importance
}

/// Returns the shift of the variables under `parts`, and the increase in their variances.
fn compute_shift(parts: &[Part], dimension: usize) -> (Vec<f64>, Vec<f64>) {
    let mut faces = Vec::new();
    for part in parts {
        match part {
            Part::HalfSpace(half_space) => faces.push(&***half_space),
            Part::Polyhedron(polyhedron) => faces.extend(polyhedron.half_spaces.iter().map(|face| &**face)),
            Part::Component(..) => {}
        }
    }
    let (mut shift, mut excess_variances) =
        (project_origin(&faces, dimension, PROJECTION_SWEEP_COUNT).0, vec![0.0; dimension]);
    if faces.iter().all(|face| face.offset <= 0.0) {
        faces
            .iter()
            .for_each(|face| face.translate_point(&mut shift, compute_moments(face.offset, f64::INFINITY).0));
    }
    for part in parts {
        let Part::Component(fitted, index) = *part else { continue };
        match &fitted.fit.mixture.components[get_part_key(part).1.unwrap_or(index)] {
            Component::AxisShift(axis) => shift[fitted.support[axis.index] as usize] = axis.distance,
            Component::Product(product) => {
                for (&index, &(mean, variance)) in fitted.support.iter().zip(&product.moments) {
                    (shift[index as usize], excess_variances[index as usize]) =
                        (mean, (variance - 1.0).max(0.0));
                }
            }
            Component::Gaussian { gaussian, .. } => {
                // A wide cluster about the origin stands for modes in opposite directions.
                let is_centered = dot(&gaussian.mean, &gaussian.mean) < 1.0;
                for (k, &index) in fitted.support.iter().enumerate() {
                    shift[index as usize] = gaussian.mean[k];
                    excess_variances[index as usize] =
                        f64::from(is_centered) * (gaussian.scales[k].powi(2) - 1.0).max(0.0);
                }
            }
        }
    }
    (shift, excess_variances)
}
