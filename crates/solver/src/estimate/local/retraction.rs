//! A retraction: local coordinates around a minimizer in which every active constraint is linear.
//!
//! A sample has significant weight only within 1/n of a constraint boundary, and a curved boundary deviates
//! from its tangent plane by the same order. Each displacement is therefore corrected along the dual vectors
//! until its distance from each boundary equals its distance from the linearized boundary.

use baresim_core::linalg::dot;
use baresim_model::expr::{Evaluator, NodeId};

use super::ObjectiveScaling;
use super::work_budget::WorkBudget;
use crate::estimate::LANE_COUNT;
use crate::estimate::active_set::{ActiveConstraint, FEASIBILITY_TOLERANCE, ScaledCoordinates};
use crate::estimate::event::Event;
use crate::estimate::gram_schmidt::NormalBasis;

/// The maximum error in the distances of a retracted point from the boundaries.
const RETRACTION_TOLERANCE: f64 = FEASIBILITY_TOLERANCE / 100.0;
/// The target distance is offset by this much toward the minimizer's side of each boundary, to avoid any
/// discontinuity there.
const BOUNDARY_OFFSET: f64 = 4.0 * RETRACTION_TOLERANCE;
/// Each iteration gains about two decimal digits.
const MAX_NEWTON_ITERATIONS: usize = 12;

/// Evaluates the problem at displacements from the minimizer.
pub(super) struct Retraction<'a> {
    coordinates: &'a ScaledCoordinates,
    pub(super) objective_scaling: ObjectiveScaling,
    pub(super) active_constraints: Vec<ActiveConstraint>,
    pub(super) basis: NormalBasis,
    budget: WorkBudget,
    /// The cost node and the feasibility indicator node.
    roots: [NodeId; 2],
    switching_evaluator: Evaluator<'a, LANE_COUNT>,
    problem_evaluator: Evaluator<'a, LANE_COUNT>,
    /// The work per point of one Newton iteration, and of one evaluation of the problem.
    work_per_point: [f64; 2],
    points: Vec<f64>,
    target_distances: Vec<[f64; LANE_COUNT]>,
    /// The least increase in the objective so far, and its point.
    pub(super) best_sample: Option<(f64, Vec<f64>)>,
}

impl<'a> Retraction<'a> {
    pub(super) fn new(
        event: &'a Event,
        (coordinates, objective_scaling): (&'a ScaledCoordinates, ObjectiveScaling),
        (active_constraints, basis): (Vec<ActiveConstraint>, NormalBasis),
        budget: WorkBudget,
    ) -> Self {
        let (graph, roots) = (&event.graph, [event.cost, event.indicator]);
        let nodes: Vec<_> = active_constraints.iter().map(|constraint| constraint.node).collect();
        let dimension = coordinates.center.len();
        let work_per_point = [
            WorkBudget::estimate_evaluation_work(graph, &nodes),
            WorkBudget::estimate_sample_work(graph, &roots, dimension, active_constraints.len()),
        ];
        let (switching_evaluator, problem_evaluator) =
            (Evaluator::new(graph, &nodes), Evaluator::new(graph, &roots));
        let target_distances = vec![[0.0; LANE_COUNT]; active_constraints.len()];
        Self {
            coordinates,
            objective_scaling,
            active_constraints,
            basis,
            budget,
            roots,
            switching_evaluator,
            problem_evaluator,
            work_per_point,
            points: Vec::new(),
            target_distances,
            best_sample: None,
        }
    }

    pub(super) fn dimension(&self) -> usize {
        self.coordinates.center.len()
    }

    /// The dimension of the intersection of the active constraint boundaries.
    pub(super) fn tangent_dimension(&self) -> usize {
        self.dimension() - self.active_constraints.len()
    }

    /// Whether the remaining budget suffices to evaluate `point_count` displacements.
    pub(super) fn has_budget_for(&self, point_count: usize) -> bool {
        self.budget.has_remaining(point_count as f64 * (self.work_per_point[0] + self.work_per_point[1]))
    }

    /// Returns the increase in the objective, divided by its scale, at each of the concatenated
    /// `displacements`. It is +∞ at an infeasible point. Returns `None` once the budget is exhausted.
    pub(super) fn evaluate_increases(&mut self, displacements: &[f64]) -> Option<Vec<f64>> {
        let mut increases = Vec::with_capacity(displacements.len() / self.dimension());
        for batch in displacements.chunks(LANE_COUNT * self.dimension()) {
            let is_converged = self.retract_batch(batch)?;
            self.budget.consume_work(LANE_COUNT as f64 * self.work_per_point[1])?;
            self.problem_evaluator.evaluate_points(&self.points);
            let [values, indicators] = self.roots.map(|root| self.problem_evaluator.get_entry(root, 0));
            increases.extend((0..batch.len() / self.dimension()).map(|lane| {
                let increase = (values[lane] - self.objective_scaling.value) / self.objective_scaling.scale;
                if is_converged[lane] && indicators[lane] == 1.0 && !increase.is_nan() {
                    increase
                } else {
                    f64::INFINITY
                }
            }));
            let batch_increases = &increases[increases.len() - batch.len() / self.dimension()..];
            for (&increase, point) in batch_increases.iter().zip(self.points.chunks_exact(self.dimension())) {
                if increase < self.best_sample.as_ref().map_or(f64::INFINITY, |sample| sample.0) {
                    self.best_sample = Some((increase, point.to_vec()));
                }
            }
        }
        Some(increases)
    }

    /// Maps the displacements in `batch` to `points` by the chord method: Newton's method with the gradients
    /// fixed at the center. Returns which lanes converged.
    fn retract_batch(&mut self, batch: &[f64]) -> Option<[bool; LANE_COUNT]> {
        let dimension = self.dimension();
        self.points.clear();
        for (lane, displacement) in batch.chunks_exact(dimension).enumerate() {
            self.points.extend(&self.coordinates.center);
            self.coordinates.displace_point(&mut self.points[lane * dimension..], 1.0, displacement);
            for (target_distances, constraint) in
                self.target_distances.iter_mut().zip(&self.active_constraints)
            {
                let boundary_offset = constraint.side_sign * BOUNDARY_OFFSET;
                target_distances[lane] = dot(&constraint.normal, displacement) + boundary_offset;
            }
        }
        let mut is_converged = [false; LANE_COUNT];
        for _ in 0..MAX_NEWTON_ITERATIONS {
            self.budget.consume_work(LANE_COUNT as f64 * self.work_per_point[0])?;
            is_converged = self.apply_newton_step();
            if is_converged == [true; LANE_COUNT] {
                break;
            }
        }
        // Values near 0 are snapped to 0, because a divergence can be finite at 0 and infinite in a punctured
        // neighborhood of it.
        for point in self.points.chunks_exact_mut(dimension) {
            for (x, scale) in point.iter_mut().zip(&self.coordinates.scales) {
                *x = if x.abs() < FEASIBILITY_TOLERANCE * scale { 0.0 } else { *x };
            }
        }
        Some(is_converged)
    }

    /// Applies one Newton step to each point. Returns which lanes had already converged.
    fn apply_newton_step(&mut self) -> [bool; LANE_COUNT] {
        let (dimension, mut is_converged) = (self.dimension(), [true; LANE_COUNT]);
        self.switching_evaluator.evaluate_points(&self.points);
        for ((constraint, dual_vector), target_distances) in
            self.active_constraints.iter().zip(&self.basis.dual_vectors).zip(&self.target_distances)
        {
            let values = self.switching_evaluator.get_entry(constraint.node, constraint.element_index);
            for (lane, point) in self.points.chunks_exact_mut(dimension).enumerate() {
                let error = target_distances[lane] - values[lane] / constraint.gradient_norm;
                if error.abs() > RETRACTION_TOLERANCE {
                    is_converged[lane] = false;
                    self.coordinates.displace_point(point, error, dual_vector);
                }
            }
        }
        is_converged
    }
}
