//! Sequential quadratic programming on finite differences, with Powell's damped BFGS update and an ℓ1 merit
//! function (Nocedal and Wright, "Numerical Optimization", chapter 18). On smooth functions it needs far fewer
//! evaluations than sampling does, and it reaches a vertex, where almost every sample is infeasible.

use baresim_core::linalg::{add_scaled, compute_infinity_norm, dot};
use baresim_optimize::local::{DualProblem, LinearConstraint, SeparableObjective, TerminationStatus};
use faer::{ColRef, Mat};

use super::black_box::{BlackBox, Sample};

/// The dense subproblem costs the cube of the dimension.
pub(super) const MAX_DIMENSION: usize = 200;

/// The step of a central difference, in units of the variable's scale.
const DIFFERENCE_STEP: f64 = 1e-6;

/// The step lengths of the line search, after the full step has failed. Each group is one batch.
const STEP_LENGTHS: [&[f64]; 2] = [&[0.5, 0.2, 0.05], &[1e-2, 1e-3, 1e-4, 1e-6]];

/// The distance by which a step aims inside each constraint, relative to the variables' magnitude. The
/// later ones are tried if rounding leaves the last iterate infeasible.
const INTERIOR_MARGINS: [f64; 5] = [2e-15, 1e-13, 1e-11, 1e-9, 1e-7];

const MAX_RESTART_COUNT: usize = 6;

/// The gradients of the objective and of each constraint.
struct Linearization {
    gradient: Vec<f64>,
    jacobian: Vec<Vec<f64>>,
}

impl Linearization {
    /// Returns `None` if a function is undefined on both sides of `sample` along some axis.
    fn from_differences(black_box: &mut BlackBox, sample: &Sample) -> Option<Self> {
        let dimension = black_box.dimension();
        let build_probe = |index: usize| {
            let (k, mut coordinates) = (index / 2, sample.coordinates.clone());
            let step = DIFFERENCE_STEP.max(1e-10 * black_box.get_magnitude(k, coordinates[k]))
                * [-1.0, 1.0][index % 2];
            coordinates[k] = (coordinates[k] + step).max(black_box.lower[k]).min(black_box.upper[k]);
            coordinates
        };
        let probes = black_box.evaluate_batch((0..2 * dimension).map(build_probe).collect());
        let get_probe =
            |index: usize| Some(&probes[index]).filter(|probe| is_usable(probe)).unwrap_or(sample);
        let differentiate = |function: &dyn Fn(&Sample) -> f64| -> Option<Vec<f64>> {
            let compute_slope = |k: usize| {
                let (below, above) = (get_probe(2 * k), get_probe(2 * k + 1));
                Some((function(above) - function(below)) / (above.coordinates[k] - below.coordinates[k]))
                    .filter(|slope| slope.is_finite())
            };
            (0..dimension).map(compute_slope).collect()
        };
        let jacobian = (0..sample.constraints.len()).map(|i| differentiate(&|sample| sample.constraints[i]));
        Some(Self {
            gradient: differentiate(&|sample| sample.value)?,
            jacobian: jacobian.collect::<Option<_>>()?,
        })
    }

    fn compute_lagrangian_gradient(&self, multipliers: &[f64]) -> Vec<f64> {
        let mut gradient = self.gradient.clone();
        self.jacobian
            .iter()
            .zip(multipliers)
            .for_each(|(row, &multiplier)| add_scaled(&mut gradient, multiplier, row));
        gradient
    }
}

fn is_usable(sample: &Sample) -> bool {
    sample.value.is_finite() && sample.equality_violation == 0.0
}

/// A factor M of the inverse Hessian M Mᵀ. A step M y has the curvature |y|².
struct InverseHessianFactor(Mat<f64>);

impl InverseHessianFactor {
    /// A multiple of the identity, for which the unconstrained step along `gradient` has length `step_length`.
    fn from_gradient(gradient: &[f64], step_length: f64) -> Self {
        let scale =
            Some((step_length / dot(gradient, gradient).sqrt()).sqrt()).filter(|scale| scale.is_normal());
        Self(Mat::from_fn(gradient.len(), gradient.len(), |i, j| f64::from(i == j) * scale.unwrap_or(1.0)))
    }

    fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        (&self.0 * ColRef::from_slice(vector)).iter().copied().collect()
    }

    fn multiply_transposed(&self, vector: &[f64]) -> Vec<f64> {
        (0..self.0.ncols()).map(|j| dot(self.0.col_as_slice(j), vector)).collect()
    }

    /// The BFGS update in product form, after the step M·`step` changed the gradient by `gradient_change`.
    fn update(&mut self, step: &[f64], gradient_change: &[f64]) {
        let (mut change, square_length) = (self.multiply_transposed(gradient_change), dot(step, step));
        let curvature = dot(step, &change);
        if curvature < 0.2 * square_length {
            let weight = 0.8 * square_length / (square_length - curvature);
            change
                .iter_mut()
                .zip(step)
                .for_each(|(entry, step)| *entry = weight * *entry + (1.0 - weight) * step);
        }
        let (curvature, direction) = (dot(step, &change), self.multiply(step));
        for j in (0..step.len()).filter(|_| curvature.is_normal()) {
            let factor = step[j] / (curvature * square_length).sqrt() - change[j] / curvature;
            add_scaled(self.0.col_as_slice_mut(j), factor, &direction);
        }
    }
}

/// Minimizes from `start`. `black_box` keeps the best sample.
pub(super) fn minimize_from(black_box: &mut BlackBox, start: Sample, initial_step_length: f64) {
    let (mut start, mut step_length) = (start, initial_step_length);
    // A run that ends far from its start may have been stopped by a bad Hessian, so a fresh one follows it.
    for _ in 0..MAX_RESTART_COUNT {
        let Some(end) = run_iterations(black_box, start.clone(), step_length) else { return };
        let steps = end.coordinates.iter().zip(&start.coordinates).map(|(end, start)| end - start);
        (step_length, start) = (0.1 * compute_infinity_norm(steps), end);
        if step_length < DIFFERENCE_STEP {
            return;
        }
    }
}

/// Iterates from `start` with a fresh Hessian until no step gains, and returns the last iterate.
fn run_iterations(black_box: &mut BlackBox, start: Sample, initial_step_length: f64) -> Option<Sample> {
    let mut sample = start;
    let mut linearization =
        is_usable(&sample).then(|| Linearization::from_differences(black_box, &sample))??;
    let mut factor = InverseHessianFactor::from_gradient(&linearization.gradient, initial_step_length);
    let (mut penalties, mut stall_count) = (vec![0.0f64; sample.constraints.len()], 0);
    for _ in 0..40 + 10 * black_box.dimension() {
        let Some((mut step, multipliers)) =
            solve_subproblem(black_box, &sample, &linearization, &factor, INTERIOR_MARGINS[0])
        else {
            break;
        };
        for (penalty, multiplier) in penalties.iter_mut().zip(&multipliers) {
            *penalty = (2.0 * multiplier).max(penalty.midpoint(2.0 * multiplier));
        }
        let compute_merit = |sample: &Sample| match is_usable(sample) {
            true => {
                sample.value
                    + sample
                        .constraints
                        .iter()
                        .zip(&penalties)
                        .map(|(violation, penalty)| penalty * violation.max(0.0))
                        .sum::<f64>()
            }
            false => f64::INFINITY,
        };
        let (direction, merit) = (factor.multiply(&step), compute_merit(&sample));
        let mut full_step = black_box.evaluate_point(apply_step(black_box, &sample, 1.0, &direction));
        if compute_merit(&full_step) >= merit && full_step.to_score().violation > 0.0 && is_usable(&full_step)
        {
            // The second-order correction: the same subproblem, with the curvature that the trial has revealed.
            let rows = linearization.jacobian.iter().zip(&full_step.constraints);
            let constraints = rows.map(|(row, violation)| violation - dot(row, &direction)).collect();
            let shifted_sample = Sample { constraints, ..sample.clone() };
            if let Some((corrected_step, _)) =
                solve_subproblem(black_box, &shifted_sample, &linearization, &factor, INTERIOR_MARGINS[0])
            {
                full_step = black_box.evaluate_point(apply_step(
                    black_box,
                    &sample,
                    1.0,
                    &factor.multiply(&corrected_step),
                ));
                step = if compute_merit(&full_step) < merit { corrected_step } else { step };
            }
        }
        let try_lengths = |lengths: &[f64]| {
            let batch =
                lengths.iter().map(|&length| apply_step(black_box, &sample, length, &direction)).collect();
            let trials = lengths.iter().copied().zip(black_box.evaluate_batch(batch));
            trials
                .min_by(|a, b| compute_merit(&a.1).total_cmp(&compute_merit(&b.1)))
                .filter(|(_, trial)| compute_merit(trial) < merit)
        };
        let accepted_step = (compute_merit(&full_step) < merit).then_some((1.0, full_step));
        let Some((length, next_sample)) =
            accepted_step.or_else(|| STEP_LENGTHS.into_iter().find_map(try_lengths))
        else {
            break;
        };
        // Short steps in a row mean a kink or noise, where the differences are useless.
        stall_count = if length < 0.05 || merit - compute_merit(&next_sample) <= 1e-15 * merit.abs() {
            stall_count + 1
        } else {
            0
        };
        sample = next_sample;
        let Some(next_linearization) =
            (stall_count < 6).then(|| Linearization::from_differences(black_box, &sample)).flatten()
        else {
            break;
        };
        let mut gradient_change = next_linearization.compute_lagrangian_gradient(&multipliers);
        add_scaled(&mut gradient_change, -1.0, &linearization.compute_lagrangian_gradient(&multipliers));
        step.iter_mut().for_each(|entry| *entry *= length);
        factor.update(&step, &gradient_change);
        linearization = next_linearization;
    }
    restore_feasibility(black_box, sample.clone(), linearization);
    Some(sample)
}

/// Projects `sample` onto the linearized constraints, with growing margins, until it is feasible.
fn restore_feasibility(black_box: &mut BlackBox, mut sample: Sample, mut linearization: Linearization) {
    linearization.gradient.fill(0.0);
    let identity = InverseHessianFactor::from_gradient(&linearization.gradient, 1.0);
    for margin in INTERIOR_MARGINS.into_iter().flat_map(|margin| [margin; 2]) {
        if !is_usable(&sample) || sample.to_score().violation == 0.0 {
            return;
        }
        let Some((step, _)) = solve_subproblem(black_box, &sample, &linearization, &identity, margin) else {
            return;
        };
        sample = black_box.evaluate_point(apply_step(black_box, &sample, 1.0, &step));
    }
}

fn apply_step(black_box: &BlackBox, sample: &Sample, length: f64, direction: &[f64]) -> Vec<f64> {
    let move_entry = |k: usize| {
        (sample.coordinates[k] + length * direction[k]).max(black_box.lower[k]).min(black_box.upper[k])
    };
    (0..direction.len()).map(move_entry).collect()
}

/// Solves the quadratic subproblem. Returns y, where the step is `factor`·y, and the constraints' multipliers.
fn solve_subproblem(
    black_box: &BlackBox,
    sample: &Sample,
    linearization: &Linearization,
    factor: &InverseHessianFactor,
    margin: f64,
) -> Option<(Vec<f64>, Vec<f64>)> {
    let dimension = black_box.dimension();
    let objective = SeparableObjective::from_quadratic(
        vec![1.0; dimension],
        factor.multiply_transposed(&linearization.gradient),
    );
    let magnitudes =
        Vec::from_iter((0..dimension).map(|k| black_box.get_magnitude(k, sample.coordinates[k])));
    let build_row =
        |row: Vec<f64>, constant| LinearConstraint::new(dimension, row.into_iter().enumerate(), constant);
    // Far from the feasible set the linearizations may conflict, and a fraction of each violation is removed.
    [1.0, 0.3, 0.03].into_iter().find_map(|fraction: f64| {
        let mut constraints = Vec::from_iter(linearization.jacobian.iter().zip(&sample.constraints).map(
            |(row, &violation)| {
                let rounding_scale: f64 =
                    row.iter().zip(&magnitudes).map(|(slope, magnitude)| slope.abs() * magnitude).sum();
                build_row(
                    factor.multiply_transposed(row),
                    violation.min(fraction * violation) + margin * rounding_scale,
                )
            },
        ));
        for (k, &coordinate) in sample.coordinates.iter().enumerate() {
            for (sign, bound) in [(-1.0, black_box.lower[k]), (1.0, black_box.upper[k])]
                .into_iter()
                .filter(|side| side.1.is_finite())
            {
                constraints.push(build_row(
                    factor.0.row(k).iter().map(|entry| sign * entry).collect(),
                    sign * (coordinate - bound),
                ));
            }
        }
        let [lower, upper] = [f64::NEG_INFINITY, f64::INFINITY].map(|bound| vec![bound; dimension]);
        let dual =
            DualProblem { objective: &objective, lower: &lower, upper: &upper, constraints: &constraints };
        let (iterate, status) = dual.solve(black_box.context.execution, &[], f64::INFINITY);
        // The line search rejects an inexact step if it is bad.
        let is_usable =
            status != TerminationStatus::Infeasible && iterate.point.iter().all(|entry| entry.is_finite());
        is_usable.then(|| (iterate.point, iterate.multipliers[..sample.constraints.len()].to_vec()))
    })
}
