//! Integral probability metrics, from their exact one-dimensional witnesses. With several columns, the data
//! are projected on the direction in which the training rows differ most.

use baresim_core::linalg::{add_scaled, dot};
use baresim_core::{Result, SolveControl};
use rayon::prelude::*;

use super::cross_fitting::{self, Fold, PerSample, PooledSamples};
use super::projection_pursuit::{MAX_SEARCH_ROW_COUNT, ProjectionHistogram, WeightedPoints};
use super::{Divergence, Kind, LowerBound};
use crate::samples::{
    Knots, RobustScale, compute_mean, normalize_vector, project_points, select_rows, sort_values,
};

/// A witness is piecewise linear with knots at quantiles, which loses at most the mass of one bin.
const WITNESS_BIN_COUNT: usize = 256;
const SEARCH_BIN_COUNT: usize = 32;

/// The projection direction and held-out scores of one fold's witness.
struct FoldScores {
    direction: Vec<f64>,
    held_out_scores: PerSample<f64>,
    /// The mean absolute score.
    score_scale: f64,
}

/// Estimates each metric in `kinds`, omitting those that are incomplete when the run stops.
pub(super) fn estimate_metrics(
    control: &SolveControl,
    pooled: &PooledSamples,
    kinds: &[Kind],
) -> Result<Vec<Divergence>> {
    if kinds.is_empty() {
        return Ok(Vec::new());
    }
    let initial_directions = pooled
        .folds
        .par_iter()
        .map(|fold| find_whitened_direction(control, pooled, fold))
        .collect::<Result<Vec<_>>>()?;
    let estimate_metric = |&kind: &Kind| {
        let fold_scores =
            pooled.folds.par_iter().zip(&initial_directions).map(|(fold, initial_direction)| {
                let is_final = kind == Kind::Kolmogorov || initial_direction.len() == 1;
                let direction = if is_final {
                    initial_direction.clone()
                } else {
                    find_euclidean_direction(control, pooled, fold, kind, initial_direction)?
                };
                Ok(score_fold(pooled, fold, kind, direction))
            });
        let fold_scores = fold_scores.collect::<Result<Vec<FoldScores>>>()?;
        Ok((!control.is_stopped()).then(|| combine_folds(kind, fold_scores)))
    };
    kinds.par_iter().map(estimate_metric).filter_map(Result::transpose).collect()
}

/// The best direction for `kolmogorov`. That metric is scale invariant, so the search runs in whitened
/// coordinates, where it is best conditioned. The other metrics use the result as a starting point.
fn find_whitened_direction(control: &SolveControl, pooled: &PooledSamples, fold: &Fold) -> Result<Vec<f64>> {
    match pooled.whitening.rank() {
        0 => Ok(normalize_vector(vec![1.0; pooled.original.len()])),
        1 => Ok(pooled.whitening.to_original_direction(&[1.0])),
        _ => {
            let columns =
                select_rows(&pooled.whitened, &fold.get_training_rows(MAX_SEARCH_ROW_COUNT).concat());
            Ok(pooled.whitening.to_original_direction(&search_direction(
                control,
                fold,
                Kind::Kolmogorov,
                columns,
                Vec::new(),
            )?))
        }
    }
}

/// The best direction for a metric that depends on the units of the data.
fn find_euclidean_direction(
    control: &SolveControl,
    pooled: &PooledSamples,
    fold: &Fold,
    kind: Kind,
    initial_direction: &[f64],
) -> Result<Vec<f64>> {
    // Outliers have full influence only for `wasserstein`. For the other metrics they would only widen the
    // knot spacing.
    let rows = fold.get_training_rows(MAX_SEARCH_ROW_COUNT).concat();
    let columns = if kind == Kind::Wasserstein {
        select_rows(&pooled.original, &rows)
    } else {
        let restore_units =
            |(column, scale): (&Vec<f64>, &RobustScale)| column.iter().map(|x| x * scale.spread).collect();
        select_rows(&pooled.whitening.compressed_columns, &rows)
            .iter()
            .zip(&pooled.whitening.scales)
            .map(restore_units)
            .collect()
    };
    search_direction(control, fold, kind, columns, vec![initial_direction.to_vec()])
}

fn search_direction(
    control: &SolveControl,
    fold: &Fold,
    kind: Kind,
    columns: Vec<Vec<f64>>,
    mut start_directions: Vec<Vec<f64>>,
) -> Result<Vec<f64>> {
    let [a, b] = fold.get_training_rows(MAX_SEARCH_ROW_COUNT).map(<[usize]>::len);
    let weights = [vec![[1.0 / a as f32, 0.0]; a], vec![[0.0, 1.0 / b as f32]; b]].concat();
    let points = WeightedPoints::new(columns, weights, SEARCH_BIN_COUNT);
    start_directions.push(points.compute_mean_difference());
    let objective = |ProjectionHistogram { weight_sums: [a, b], knot_spacing }: &ProjectionHistogram| {
        kind.compute_divergence(a, b, &[*knot_spacing; SEARCH_BIN_COUNT], 0.0)
    };
    Ok(points.find_best_direction(control, start_directions, &mut fold.rng.clone(), objective)?.0)
}

/// Fits the witness along `direction`, and scores the held-out rows.
fn score_fold(pooled: &PooledSamples, fold: &Fold, kind: Kind, direction: Vec<f64>) -> FoldScores {
    let projections = project_points(&pooled.original, &direction);
    let get_projections =
        |rows: &[usize]| rows.iter().map(|&row_index| projections[row_index]).collect::<Vec<f64>>();
    let [a, b] = fold.get_training_rows(usize::MAX).map(get_projections);
    let knots = Knots::from_quantiles(&merge_quantiles(&a, &b), WITNESS_BIN_COUNT);
    let (a, b) = (knots.compute_histogram(&a), knots.compute_histogram(&b));
    let mass_differences: Vec<f64> = a.iter().zip(&b).map(|(a, b)| a - b).collect();
    let witness = kind.compute_witness(&mass_differences, &knots.compute_spacings());

    // Each fold's witness has an arbitrary additive constant, which would inflate the variance.
    let offset = (dot(&witness, &a) + dot(&witness, &b)) / 2.0;
    let witness: Vec<f64> = witness.iter().map(|witness_value| witness_value - offset).collect();
    let evaluate_witness =
        |&row_index: &usize| knots.interpolate(&witness, projections[row_index], kind == Kind::Wasserstein);
    let held_out_scores =
        fold.held_out_rows.each_ref().map(|rows| rows.iter().map(evaluate_witness).collect());
    FoldScores {
        direction,
        held_out_scores,
        score_scale: witness.iter().zip(&a).map(|(witness_value, a)| witness_value.abs() * a).sum(),
    }
}

/// The same number of quantiles of `a` and of `b`, in ascending order, so that the smaller sample determines
/// half of the knots.
fn merge_quantiles(a: &[f64], b: &[f64]) -> Vec<f64> {
    let quantiles = |values: &[f64]| {
        let values = sort_values(values.to_vec());
        (0..=WITNESS_BIN_COUNT).map(move |k| values[k * (values.len() - 1) / WITNESS_BIN_COUNT])
    };
    sort_values(quantiles(a).chain(quantiles(b)).collect())
}

fn combine_folds(kind: Kind, fold_scores: Vec<FoldScores>) -> Divergence {
    let mut direction = vec![0.0; fold_scores[0].direction.len()];
    for fold in &fold_scores {
        // A direction and its negation define the same projection.
        let sign = dot(&direction, &fold.direction).signum();
        add_scaled(&mut direction, sign, &fold.direction);
    }
    let largest_component =
        direction.iter().copied().max_by(|x, y| x.abs().total_cmp(&y.abs())).unwrap_or(1.0);
    let direction = (direction.len() > 1)
        .then(|| normalize_vector(direction.iter().map(|x| x / largest_component).collect()));
    let score_scale = compute_mean(&fold_scores.iter().map(|fold| fold.score_scale).collect::<Vec<f64>>());
    let scores =
        cross_fitting::concatenate_scores(fold_scores.into_iter().map(|fold| fold.held_out_scores).collect());
    let lower_bound = direction.as_ref().map(|_| LowerBound::SingleProjection);
    Divergence {
        lower_bound,
        direction,
        ..cross_fitting::estimate_mean_difference(kind, &scores, 0.0, score_scale)
    }
}
