//! Variable elimination for equality constraints. A random sample satisfies an equality with probability 0,
//! so one basic variable per equality is solved for by the chord method, with a finite-difference Jacobian at
//! a nearby point.

use baresim_core::linalg::{add_scaled, compute_infinity_norm, dot};

use super::batch_evaluator::BatchEvaluator;
use crate::solve::context::SolveContext;

/// The finite-difference step, as a fraction of the variable's scale.
const FINITE_DIFFERENCE_STEP: f64 = 1e-6;

/// A pivot below this fraction of its row's norm indicates a redundant equality.
const PIVOT_TOLERANCE: f64 = 1e-7;

/// For the scaled residual: the value at which iteration stops, and the largest that counts as feasible.
const TARGET_RESIDUAL: f64 = 1e-14;
const RESIDUAL_TOLERANCE: f64 = 1e-11;
const MAX_CHORD_ITERATIONS: usize = 16;

/// A partition of the variables into free ones, which a search samples, and basic ones, which the equalities
/// determine.
pub(super) struct VariableElimination<'a> {
    context: &'a SolveContext<'a>,
    residuals: &'a BatchEvaluator<'a>,
    base_point: Vec<f64>,
    pub(super) free_indices: Vec<usize>,
    /// Integer variables are free, and are rounded in each sample.
    is_integer: Vec<bool>,
    /// Each basic variable's index, with its change per unit of each residual.
    basic_variables: Vec<(usize, Vec<f64>)>,
}

impl<'a> VariableElimination<'a> {
    /// Linearizes the equalities at `point`. The variables farthest from their bounds become basic.
    pub(super) fn new(
        context: &'a SolveContext<'a>,
        residuals: &'a BatchEvaluator<'a>,
        point: &[f64],
    ) -> Self {
        let (lower, upper, scales) = (&context.model.lower, &context.model.upper, &context.scaling.scales);
        let mut is_integer = vec![false; context.variable_count()];
        context.model.find_integer_variables().into_iter().for_each(|k| is_integer[k] = true);
        let base_point: Vec<f64> =
            (0..context.variable_count()).map(|k| clamp_entry(context, k, point[k], is_integer[k])).collect();
        let free_indices: Vec<usize> =
            (0..context.variable_count()).filter(|&k| lower[k] < upper[k]).collect();
        let mut elimination =
            Self { context, residuals, base_point, free_indices, is_integer, basic_variables: Vec::new() };
        let base_residuals =
            elimination.evaluate_residuals(std::slice::from_ref(&elimination.base_point)).concat();
        let bound_distance = |k: usize| {
            (elimination.base_point[k] - lower[k])
                .min(upper[k] - elimination.base_point[k])
                .min(scales[k].max(elimination.base_point[k].abs()))
                .max(FINITE_DIFFERENCE_STEP * scales[k])
        };
        let bound_distances: Vec<f64> = elimination.free_indices.iter().map(|&k| bound_distance(k)).collect();
        let compute_jacobian_column = |&k: &usize| -> Vec<f64> {
            if elimination.is_integer[k] {
                return vec![0.0; base_residuals.len()];
            }
            if residuals.output_count() == 0 {
                return vec![1.0; base_residuals.len()];
            }
            let (mut perturbed_point, step) =
                (elimination.base_point.clone(), FINITE_DIFFERENCE_STEP * scales[k]);
            perturbed_point[k] += step;
            elimination
                .evaluate_residuals(&[perturbed_point])
                .concat()
                .iter()
                .zip(&base_residuals)
                .map(|(perturbed_residual, base_residuals)| (perturbed_residual - base_residuals) / step)
                .collect()
        };
        let columns: Vec<Vec<f64>> = elimination.free_indices.iter().map(compute_jacobian_column).collect();
        let build_scaled_row = |i: usize| {
            columns
                .iter()
                .zip(&bound_distances)
                .map(|(column, bound_distance)| column[i] * bound_distance)
                .collect()
        };
        let unscale_pivot = |(j, mut sensitivities): (usize, Vec<f64>)| {
            sensitivities.iter_mut().for_each(|sensitivity| *sensitivity *= bound_distances[j]);
            (elimination.free_indices[j], sensitivities)
        };
        elimination.basic_variables =
            compute_pivots((0..base_residuals.len()).map(build_scaled_row).collect())
                .into_iter()
                .map(unscale_pivot)
                .collect();
        elimination
            .free_indices
            .retain(|k| elimination.basic_variables.iter().all(|basic_variable| basic_variable.0 != *k));
        elimination
    }

    /// Returns the elements of `entries` at `free_indices`.
    pub(super) fn select_free_entries(&self, entries: &[f64]) -> Vec<f64> {
        self.free_indices.iter().map(|&k| entries[k]).collect()
    }

    /// Returns the points of the domain whose free entries are `coordinates`, and for each the sum of its
    /// bound violation before clamping and its remaining equality residual.
    pub(super) fn reconstruct_points(&self, coordinates: &[Vec<f64>]) -> (Vec<Vec<f64>>, Vec<f64>) {
        let embed = |coordinates: &Vec<f64>| {
            let mut point = self.base_point.clone();
            self.free_indices
                .iter()
                .zip(coordinates)
                .for_each(|(&k, &x)| point[k] = clamp_entry(self.context, k, x, self.is_integer[k]));
            point
        };
        let mut points: Vec<Vec<f64>> = coordinates.iter().map(embed).collect();
        let mut violations = vec![f64::INFINITY; points.len()];
        for _ in 0..MAX_CHORD_ITERATIONS {
            let (residuals, mut has_moved) = (self.evaluate_residuals(&points), false);
            for ((point, violation), residuals) in points.iter_mut().zip(&mut violations).zip(residuals) {
                let previous_violation =
                    std::mem::replace(violation, residuals.iter().map(|x| x.abs()).sum());
                if *violation > TARGET_RESIDUAL && *violation < 0.7 * previous_violation {
                    self.basic_variables
                        .iter()
                        .for_each(|(k, sensitivities)| point[*k] -= dot(sensitivities, &residuals));
                    has_moved = true;
                }
            }
            if !has_moved {
                break;
            }
        }
        let (model, scales) = (&self.context.model, &self.context.scaling.scales);
        for (point, violation) in points.iter_mut().zip(&mut violations) {
            let mut bound_violation = 0.0;
            for &(k, _) in &self.basic_variables {
                let clamped = point[k].max(model.lower[k]).min(model.upper[k]);
                bound_violation += (std::mem::replace(&mut point[k], clamped) - clamped).abs() / scales[k];
            }
            *violation = bound_violation + if *violation <= RESIDUAL_TOLERANCE { 0.0 } else { *violation };
            if *violation > 0.0 {
                self.context.project_to_domain(point);
            }
        }
        (points, violations)
    }

    fn evaluate_residuals(&self, points: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let (explicit_residuals, residual_count) = (
            self.residuals.evaluate_points(if self.residuals.output_count() == 0 { &[] } else { points }),
            self.residuals.output_count(),
        );
        let simplex_residual =
            |point: &Vec<f64>| self.context.model.is_simplex.then(|| point.iter().sum::<f64>() - 1.0);
        let residuals_of = |(index, point)| {
            explicit_residuals[index * residual_count..][..residual_count]
                .iter()
                .copied()
                .chain(simplex_residual(point))
                .collect()
        };
        points.iter().enumerate().map(residuals_of).collect()
    }
}

/// Returns the value nearest to `x` that variable `k` may take.
fn clamp_entry(context: &SolveContext, k: usize, x: f64, is_integer: bool) -> f64 {
    let (lower, upper) = (context.model.lower[k], context.model.upper[k]);
    if is_integer { x.round().max(lower.ceil()).min(upper.floor()) } else { x.max(lower).min(upper) }
}

/// Gauss–Jordan elimination. Returns, for each non-redundant row, its pivot column and that variable's
/// coefficient on each right-hand side.
fn compute_pivots(mut rows: Vec<Vec<f64>>) -> Vec<(usize, Vec<f64>)> {
    let (row_count, column_count) = (rows.len(), rows.first().map_or(0, Vec::len));
    let row_norms: Vec<f64> = rows.iter().map(|row| compute_infinity_norm(row.iter().copied())).collect();
    rows.iter_mut().enumerate().for_each(|(i, row)| row.extend((0..row_count).map(|j| f64::from(i == j))));
    let mut pivot_positions = Vec::new();
    for i in 0..row_count {
        let max_column = (0..column_count).max_by(|&a, &b| rows[i][a].abs().total_cmp(&rows[i][b].abs()));
        let Some(column) =
            max_column.filter(|&column| rows[i][column].abs() > PIVOT_TOLERANCE * row_norms[i])
        else {
            continue;
        };
        let pivot_row: Vec<f64> = rows[i].iter().map(|entry| entry / rows[i][column]).collect();
        for row in &mut rows {
            let factor = -row[column];
            add_scaled(row, factor, &pivot_row);
        }
        rows[i] = pivot_row;
        pivot_positions.push((i, column));
    }
    pivot_positions.into_iter().map(|(i, column)| (column, rows[i][column_count..].to_vec())).collect()
}
