//! Cutting-plane method with a membership oracle, for a separable objective at large dimension K.
//!
//! The minimizer is the tilt of the reference along the normals of the active constraints, so only those
//! normals have to be estimated. Each component of a normal is found by bisecting the angle at which a short
//! probe becomes infeasible, and the normal defines a cut. Dual Newton solves the master problem over the
//! cuts. Bisection between its solution and an interior point gives the next boundary point.

use baresim_core::linalg::{dot, interpolate_points};
use baresim_optimize::local::{DualProblem, LinearConstraint, SeparableObjective, TerminationStatus};
use rayon::prelude::*;

use super::batch_evaluator::{BatchEvaluator, CHUNK_SIZE};
use crate::solve::context::SolveContext;
use crate::solve::feasibility::Candidate;

/// The probe length, as a fraction of the distance from the reference.
const RELATIVE_PROBE_LENGTH: f64 = 1e-5;

/// Bisection steps on a probe's angle. The objective error is quadratic in the error of the normal.
const ANGLE_BISECTION_COUNT: usize = 20;

/// Bisection steps to locate the boundary point from which the probes start.
const BOUNDARY_BISECTION_COUNT: usize = 52;

/// The search terminates when the master problem's predicted relative reduction is below this value.
const REDUCTION_TOLERANCE: f64 = 1e-7;

/// Cuts are inexact, so a bisection along a face starts this fraction of the distance toward the interior
/// point.
const INTERIOR_OFFSET: f64 = 1e-4;

/// The number of probes that a function of the caller gets in one call.
const MAX_BATCH_SIZE: usize = 256;

const MAX_CUT_COUNT: usize = 300;
const MAX_WORK: usize = 400_000_000;

/// Minimizes a separable objective subject to known linear equalities and a membership oracle.
pub(super) struct CuttingPlaneSolver<'a> {
    context: &'a SolveContext<'a>,
    objective: SeparableObjective,
    linear_equalities: Vec<LinearConstraint>,
    /// The violation of the remaining constraints. It is only compared with 0.
    oracle: BatchEvaluator<'a>,
    /// Each variable's standard deviation under the objective's distribution.
    std_devs: Vec<f64>,
}

impl<'a> CuttingPlaneSolver<'a> {
    pub(super) fn new(
        context: &'a SolveContext<'a>,
        objective: SeparableObjective,
        linear_equalities: Vec<LinearConstraint>,
        oracle: BatchEvaluator<'a>,
    ) -> Self {
        let std_devs = (0..context.variable_count())
            .map(|k| objective.compute_inverse_curvature(k, 1.0).sqrt())
            .collect();
        Self { context, objective, linear_equalities, oracle, std_devs }
    }

    /// Finds a local minimum from `start`. Returns `None` if `start` is infeasible.
    pub(super) fn minimize_from(&self, start: &[f64]) -> Option<Candidate> {
        let mut constraints = self.linear_equalities.clone();
        let (relaxed_minimizer, _) = self.solve_master_problem(&constraints)?;
        if self.is_feasible(&relaxed_minimizer) {
            return Some(Candidate { is_converged: true, ..self.context.evaluate_point(relaxed_minimizer) });
        }
        let mut interior_point =
            self.project_onto_equalities(start).filter(|interior_point| self.is_feasible(interior_point))?;
        let (mut feasible_point, mut infeasible_point, mut best) =
            (interior_point.clone(), relaxed_minimizer.clone(), interior_point.clone());
        let (mut work, mut is_converged) = (0, false);
        let cut_work = ANGLE_BISECTION_COUNT
            * self.context.variable_count()
            * (self.oracle.work_per_point + self.context.variable_count() / 30);
        for _ in 0..MAX_CUT_COUNT {
            let boundary_point = self.bisect_to_boundary(&feasible_point, &infeasible_point);
            self.update_best(&mut best, &boundary_point);
            work += cut_work;
            if work > self.context.scale_budget(MAX_WORK) || self.context.is_stopped() {
                break;
            }
            let step_length = self.compute_scaled_distance(&boundary_point, &relaxed_minimizer);
            let normal = self.estimate_normal(
                &boundary_point,
                &feasible_point,
                &infeasible_point,
                RELATIVE_PROBE_LENGTH * step_length,
            );
            interior_point =
                self.recenter_interior_point(interior_point, &boundary_point, &normal, step_length);
            constraints.push(LinearConstraint::new(
                normal.len(),
                normal.iter().copied().enumerate(),
                -dot(&normal, &boundary_point),
            ));
            let Some((point, multipliers)) = self.solve_master_problem(&constraints).or_else(|| {
                // Cuts of a nonconvex set may make the master problem infeasible. Keep only the newest.
                constraints.drain(self.linear_equalities.len()..constraints.len() - 1);
                self.solve_master_problem(&constraints)
            }) else {
                break;
            };
            if self.is_feasible(&point) {
                self.update_best(&mut best, &point);
            }
            if self.is_improvement(&point, &best) {
                (feasible_point, infeasible_point) = (interior_point.clone(), point);
                continue;
            }
            feasible_point = Some(interpolate_points(&best, &interior_point, INTERIOR_OFFSET))
                .filter(|offset_point| self.is_feasible(offset_point))
                .unwrap_or_else(|| best.clone());
            match self.remove_invalid_cut(&mut constraints, &multipliers, &feasible_point, &mut best) {
                Some(relaxed_point) => infeasible_point = relaxed_point,
                None => {
                    is_converged = true;
                    break;
                }
            }
        }
        Some(Candidate { is_converged, work, ..self.context.evaluate_point(best) })
    }

    /// A cut of a nonconvex set can exclude better feasible points. Removes one such cut from `constraints`
    /// and returns the master problem's solution without it.
    fn remove_invalid_cut(
        &self,
        constraints: &mut Vec<LinearConstraint>,
        multipliers: &[f64],
        feasible_point: &[f64],
        best: &mut Vec<f64>,
    ) -> Option<Vec<f64>> {
        let is_kept = |row: usize| row < self.linear_equalities.len() || multipliers[row] > 0.0;
        *constraints = std::mem::take(constraints)
            .into_iter()
            .enumerate()
            .filter(|indexed_constraint| is_kept(indexed_constraint.0))
            .map(|indexed_constraint| indexed_constraint.1)
            .collect();
        (self.linear_equalities.len()..constraints.len()).find_map(|row| {
            let remaining_constraints = [&constraints[..row], &constraints[row + 1..]].concat();
            let (relaxed_point, _) = self.solve_master_problem(&remaining_constraints)?;
            let boundary_point = self.bisect_to_boundary(feasible_point, &relaxed_point);
            self.is_improvement(&boundary_point, best).then(|| {
                (*constraints, *best) = (remaining_constraints, boundary_point);
                relaxed_point
            })
        })
    }

    fn is_improvement(&self, point: &[f64], best: &[f64]) -> bool {
        let value = self.objective.evaluate(best);
        let (original_value, transform_derivative) = self.context.model.apply_objective_transforms(value);
        (value - self.objective.evaluate(point)) * transform_derivative
            > REDUCTION_TOLERANCE * original_value.abs()
    }

    fn update_best(&self, best: &mut Vec<f64>, point: &[f64]) {
        if self.objective.evaluate(point) < self.objective.evaluate(best) {
            *best = point.to_vec();
        }
    }

    fn solve_master_problem(&self, constraints: &[LinearConstraint]) -> Option<(Vec<f64>, Vec<f64>)> {
        self.minimize_separable(&self.objective, constraints)
    }

    fn minimize_separable(
        &self,
        objective: &SeparableObjective,
        constraints: &[LinearConstraint],
    ) -> Option<(Vec<f64>, Vec<f64>)> {
        let dual = DualProblem {
            objective,
            lower: &self.context.model.lower,
            upper: &self.context.model.upper,
            constraints,
        };
        let (iterate, status) = dual.solve(self.context.execution, &[], f64::INFINITY);
        (status == TerminationStatus::Converged).then_some((iterate.point, iterate.multipliers))
    }

    fn project_onto_equalities(&self, point: &[f64]) -> Option<Vec<f64>> {
        let curvature: Vec<f64> = self.std_devs.iter().map(|std_dev| std_dev.powi(-2).min(1e100)).collect();
        let linear_cost = curvature.iter().zip(point).map(|(curvature, x)| -curvature * x).collect();
        self.minimize_separable(
            &SeparableObjective::from_quadratic(curvature, linear_cost),
            &self.linear_equalities,
        )
        .map(|solution| solution.0)
    }

    fn compute_scaled_distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let free_indices = (0..a.len()).filter(|&k| self.std_devs[k] > 0.0);
        free_indices.map(|k| ((a[k] - b[k]) / self.std_devs[k]).powi(2)).sum::<f64>().sqrt()
    }

    fn is_feasible(&self, point: &[f64]) -> bool {
        self.query_oracle(vec![point.to_vec()])[0]
    }

    fn query_oracle(&self, mut points: Vec<Vec<f64>>) -> Vec<bool> {
        points.iter_mut().for_each(|point| self.context.project_to_domain(point));
        self.context.execution.add_replicates(points.len() as u64);
        self.oracle.evaluate_points(&points).into_iter().map(|violation| violation == 0.0).collect()
    }

    /// Returns the last feasible point on the segment from `feasible_point` to `infeasible_point`.
    fn bisect_to_boundary(&self, feasible_point: &[f64], infeasible_point: &[f64]) -> Vec<f64> {
        let bisect = |(low, high): (f64, f64), _| {
            let middle = low.midpoint(high);
            if self.is_feasible(&interpolate_points(feasible_point, infeasible_point, middle)) {
                (middle, high)
            } else {
                (low, middle)
            }
        };
        interpolate_points(
            feasible_point,
            infeasible_point,
            (0..BOUNDARY_BISECTION_COUNT).fold((0.0, 1.0), bisect).0,
        )
    }

    /// Estimates the outward normal at `boundary_point`, which lies between `feasible_point` and
    /// `infeasible_point`.
    fn estimate_normal(
        &self,
        boundary_point: &[f64],
        feasible_point: &[f64],
        infeasible_point: &[f64],
        probe_length: f64,
    ) -> Vec<f64> {
        let (model, segment_length) =
            (&self.context.model, self.compute_scaled_distance(feasible_point, infeasible_point));
        let outward: Vec<f64> = feasible_point
            .iter()
            .zip(infeasible_point)
            .map(|(feasible_point, infeasible_point)| {
                (infeasible_point - feasible_point) * probe_length / segment_length
            })
            .collect();
        let coordinate_step = |k: usize| {
            probe_length
                * self.std_devs[k]
                * if model.upper[k] - boundary_point[k] >= boundary_point[k] - model.lower[k] {
                    1.0
                } else {
                    -1.0
                }
        };
        // A `blend` of −1 points inward and 1 outward. In between, the probe rotates through coordinate `k`.
        let build_probe = |(&k, blend): (&usize, f64)| {
            let mut point: Vec<f64> = boundary_point
                .iter()
                .zip(&outward)
                .map(|(boundary_point, outward)| boundary_point + blend * outward)
                .collect();
            point[k] += (1.0 - blend.abs()) * coordinate_step(k);
            point
        };
        let estimate_components = |indices: &[usize]| -> Vec<f64> {
            let mut blends = vec![0.0; indices.len()];
            for iteration in (1..=ANGLE_BISECTION_COUNT as i32).take_while(|_| !self.context.is_stopped()) {
                let feasibility =
                    self.query_oracle(indices.iter().zip(blends.iter().copied()).map(build_probe).collect());
                blends.iter_mut().zip(feasibility).for_each(|(blend, is_feasible)| {
                    *blend += if is_feasible { 1.0 } else { -1.0 } * 0.5f64.powi(iteration)
                });
            }
            let compute_component = |(&k, blend): (&usize, f64)| {
                if coordinate_step(k) == 0.0 {
                    0.0
                } else {
                    -blend / (1.0 - blend.abs()) / coordinate_step(k)
                }
            };
            indices.iter().zip(blends).map(compute_component).collect()
        };
        let indices = Vec::from_iter(0..boundary_point.len());
        if self.oracle.has_calls() {
            return indices.chunks(MAX_BATCH_SIZE).flat_map(estimate_components).collect();
        }
        indices.par_chunks(CHUNK_SIZE).flat_map_iter(estimate_components).collect()
    }

    /// Moves `interior_point` away from the face with `normal`. A more central interior point gives more
    /// accurate cuts.
    fn recenter_interior_point(
        &self,
        interior_point: Vec<f64>,
        boundary_point: &[f64],
        normal: &[f64],
        step_length: f64,
    ) -> Vec<f64> {
        let inward: Vec<f64> =
            normal.iter().zip(&self.std_devs).map(|(entry, std_dev)| -entry * std_dev * std_dev).collect();
        let direction_norm = (-dot(&inward, normal)).sqrt();
        let depth = (dot(normal, boundary_point) - dot(normal, &interior_point)) / direction_norm;
        let trial_point: Vec<f64> = interior_point
            .iter()
            .zip(&inward)
            .map(|(x, inward)| x + inward / direction_norm * step_length)
            .collect();
        let Some(trial_point) =
            (depth < step_length / 4.0).then(|| self.project_onto_equalities(&trial_point)).flatten()
        else {
            return interior_point;
        };
        let opposite_boundary = self.bisect_to_boundary(&interior_point, &trial_point);
        let (boundary_distance, shifted) =
            (self.compute_scaled_distance(&interior_point, &opposite_boundary), |fraction| {
                interpolate_points(&interior_point, &opposite_boundary, fraction)
            });
        Some(shifted(((boundary_distance - depth) / (2.0 * boundary_distance)).clamp(0.0, 0.5)))
            .filter(|shifted| boundary_distance > 0.0 && self.is_feasible(shifted))
            .unwrap_or(interior_point)
    }
}
