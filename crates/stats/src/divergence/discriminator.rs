//! The discriminator: a logistic regression on adaptively selected features, whose output is the log density ratio.
//!
//! The initial features are the coordinates, their products, a spline on each column and the log ratios of repeated
//! values. Each iteration then adds a spline along a direction (projection pursuit) or the cells of a decision
//! table, whichever explains the residuals more significantly, until neither does.

use std::f64::consts::PI;

use baresim_core::{Result, SolveControl};
use faer::{Col, Mat};

use super::cross_fitting::{Fold, PerSample, PooledSamples};
use super::decision_table::{BinnedColumns, DecisionTable};
use super::logistic::LogisticRegression;
use super::projection_pursuit::{self, ProjectionHistogram, WeightedPoints};
use crate::samples::{Columns, evaluate_smooth_step, project_points, select_rows, sort_values};

/// With more columns than this there are too many pairwise products, and only the squares are kept.
const MAX_INTERACTION_COLUMN_COUNT: usize = 20;
/// The number of smooth-step basis functions divided among the columns, in addition to those of one full
/// spline.
const SHARED_BASIS_COUNT: usize = 200;
const TARGET_BASIS_COUNT_PER_COLUMN: usize = 6;
/// A column with at most this many distinct values per basis function may be categorical, so each level gets
/// its own basis function.
const MAX_LEVELS_PER_BASIS_FUNCTION: usize = 3;
const MAX_ADDED_GROUP_COUNT: usize = 12;
/// Training rows per sample. The error that more rows would remove is far below the standard error.
const MAX_TRAINING_ROW_COUNT: usize = 50_000;
/// The limit on rows per sample times columns, which bounds the memory of the feature matrix.
const MAX_ELEMENT_COUNT: usize = 400_000;
/// Held-out rows whose features are in memory at one time.
const BLOCK_ROW_COUNT: usize = 4096;
/// Bins of half a standard deviation resolve two modes, and keep the search's basin of attraction wide.
const PURSUIT_BIN_COUNT: usize = 16;
/// The (intercept, slope per column) of a threshold that the best direction's χ² rarely exceeds if both
/// samples have the same distribution.
const NULL_CHI_SQUARE_THRESHOLD: (f64, f64) = (16.0, 3.5);

/// Smooth-step basis functions with knots at quantiles whose levels are denser in the tails than uniform
/// levels.
struct Spline(Vec<[f64; 3]>);

impl Spline {
    fn new(values: Vec<f64>, basis_size: usize) -> Self {
        let values = sort_values(values);
        let mut levels = values.clone();
        levels.dedup();
        if levels.len() <= MAX_LEVELS_PER_BASIS_FUNCTION * basis_size {
            return Self(
                levels.array_windows().map(|&[low, high]| [low, low.midpoint(high), high]).collect(),
            );
        }
        let quantile_level = |k: usize| (1.0 - (PI * (k as f64 + 0.5) / (basis_size + 2) as f64).cos()) / 2.0;
        let knots: Vec<f64> =
            (0..basis_size + 2).map(|k| values[(quantile_level(k) * values.len() as f64) as usize]).collect();
        let mut basis_size: Vec<[f64; 3]> =
            knots.array_windows().copied().filter(|[start, _, end]| start < end).collect();
        basis_size.dedup();
        Self(basis_size)
    }

    fn evaluate_basis(&self, values: &[f64]) -> impl Iterator<Item = Vec<f64>> {
        self.0.iter().map(|&knots| values.iter().map(|&x| evaluate_smooth_step(x, knots)).collect())
    }
}

/// The hidden layer.
struct HiddenLayer<'a> {
    pooled: &'a PooledSamples,
    column_splines: Vec<Spline>,
    /// The encoded atoms of each column that has any, for all pooled rows.
    atom_log_ratios: Columns,
    added_groups: Vec<FeatureGroup>,
}

/// Features that a search has added.
enum FeatureGroup {
    Ridge { direction: Vec<f64>, spline: Spline },
    Table(DecisionTable),
}

/// The output of one fold's discriminator.
pub(super) struct FoldLogRatios {
    pub(super) held_out: PerSample<f64>,
    pub(super) training: PerSample<f64>,
    /// Whether the search for features ended because none was significant.
    pub(super) is_converged: bool,
}

impl HiddenLayer<'_> {
    /// The feature matrix of `rows`, and the size of each feature group that shares a ridge penalty.
    fn compute_features(&self, rows: &[usize]) -> (Mat<f64>, Vec<usize>) {
        let (transformed, whitened) = (
            select_rows(&self.pooled.whitening.compressed_columns, rows),
            select_rows(&self.pooled.whitened, rows),
        );
        let column_features = self
            .column_splines
            .iter()
            .zip(&transformed)
            .flat_map(|(spline, column)| spline.evaluate_basis(column))
            .collect();
        let compute_added_features = |group: &FeatureGroup| match group {
            FeatureGroup::Ridge { direction, spline } => {
                spline.evaluate_basis(&project_points(&whitened, direction)).collect()
            }
            FeatureGroup::Table(table) => table.compute_indicators(&transformed),
        };
        let mut groups = vec![whitened.clone(), compute_quadratic_features(&whitened), column_features];
        groups.extend(select_rows(&self.atom_log_ratios, rows).into_iter().map(|feature| vec![feature]));
        groups.extend(self.added_groups.iter().map(compute_added_features));

        let group_sizes: Vec<usize> = groups.iter().map(Vec::len).collect();
        let mut features = Mat::ones(rows.len(), 1 + group_sizes.iter().sum::<usize>());
        for (k, feature) in groups.into_iter().flatten().enumerate() {
            features.col_as_slice_mut(1 + k).copy_from_slice(&feature);
        }
        (features, group_sizes)
    }
}

/// The second-degree terms of `columns`, each with mean 0 and variance 1 under a standard normal
/// distribution.
fn compute_quadratic_features(columns: &[Vec<f64>]) -> Columns {
    let first_paired_column = |i: usize| if columns.len() <= MAX_INTERACTION_COLUMN_COUNT { 0 } else { i };
    let product = |i: usize, j: usize| {
        let (mean, scale) = if i == j { (1.0, 0.5_f64.sqrt()) } else { (0.0, 1.0) };
        columns[i].iter().zip(&columns[j]).map(|(x, y)| (x * y - mean) * scale).collect()
    };
    (0..columns.len()).flat_map(|i| (first_paired_column(i)..=i).map(move |j| product(i, j))).collect()
}

/// Fits the discriminator on the training rows of `fold`, and returns its output.
pub(super) fn predict_log_ratios(
    control: &SolveControl,
    pooled: &PooledSamples,
    fold: &Fold,
) -> Result<FoldLogRatios> {
    let dimension = pooled.original.len();
    let training_rows =
        fold.get_training_rows(MAX_TRAINING_ROW_COUNT.min(MAX_ELEMENT_COUNT / dimension).max(4 * dimension));
    let (rows, first_sample_row_count) = (training_rows.concat(), training_rows[0].len());
    let full_basis_count = (rows.len() as f64).cbrt() as usize;
    let basis_count = (full_basis_count / dimension)
        .max(TARGET_BASIS_COUNT_PER_COLUMN)
        .min((full_basis_count + SHARED_BASIS_COUNT) / dimension);
    let column_splines = select_rows(&pooled.whitening.compressed_columns, &rows)
        .into_iter()
        .map(|column| Spline::new(column, basis_count))
        .collect();
    let atom_log_ratios = pooled
        .atoms
        .iter()
        .map(|atoms| atoms.encode_log_ratios(fold.get_training_rows(usize::MAX)))
        .collect();
    let mut layer = HiddenLayer { pooled, column_splines, atom_log_ratios, added_groups: Vec::new() };

    // The searches use the same fraction of each sample's training rows.
    let stride =
        training_rows[0].len().min(training_rows[1].len()).div_ceil(projection_pursuit::MAX_SEARCH_ROW_COUNT);
    let search_rows: Vec<usize> = rows.iter().copied().step_by(stride).collect();
    let binned_columns = BinnedColumns::new(&select_rows(&pooled.whitening.compressed_columns, &search_rows));
    let (mut weights, mut rng) = (Col::zeros(0), fold.rng.clone());
    let mut table_rng = rng.clone();
    let (mut training_log_ratios, is_converged) = loop {
        let (features, group_sizes) = layer.compute_features(&rows);
        let regression =
            LogisticRegression { features: &features, group_sizes: &group_sizes, first_sample_row_count };
        weights = regression.fit_weights(control, &weights);
        let residuals: Vec<[f32; 2]> = regression
            .compute_residuals(&weights)
            .iter()
            .step_by(stride)
            .map(|pair| pair.map(|x| x as f32))
            .collect();
        let table = binned_columns.find_best_table(control, &residuals, &mut table_rng);
        let mut candidates =
            Vec::from_iter(table.map(|(table, excess)| (FeatureGroup::Table(table), excess)));
        if pooled.whitening.rank() >= 2 && !control.is_stopped() {
            let points = WeightedPoints::new(
                select_rows(&pooled.whitened, &search_rows),
                residuals,
                PURSUIT_BIN_COUNT,
            );
            let (direction, chi_square) =
                points.find_best_direction(control, Vec::new(), &mut rng, compute_chi_square)?;
            let spline = Spline::new(
                project_points(&select_rows(&pooled.whitened, &rows), &direction),
                full_basis_count,
            );
            let threshold =
                NULL_CHI_SQUARE_THRESHOLD.0 + NULL_CHI_SQUARE_THRESHOLD.1 * pooled.whitening.rank() as f64;
            candidates.push((FeatureGroup::Ridge { direction, spline }, chi_square - threshold));
        }
        match candidates.into_iter().filter(|candidate| candidate.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
        {
            Some((group, _)) if layer.added_groups.len() < MAX_ADDED_GROUP_COUNT && !control.is_stopped() => {
                layer.added_groups.push(group);
            }
            remaining => break (Vec::from_iter((features * &weights).iter().copied()), remaining.is_none()),
        }
    };
    let predict =
        |rows: &[usize]| (layer.compute_features(rows).0 * &weights).iter().copied().collect::<Vec<f64>>();
    let predict_in_blocks = |rows: &Vec<usize>| {
        rows.chunks(BLOCK_ROW_COUNT).take_while(|_| !control.is_stopped()).flat_map(predict).collect()
    };
    let second_log_ratios = training_log_ratios.split_off(first_sample_row_count);
    Ok(FoldLogRatios {
        held_out: fold.held_out_rows.each_ref().map(predict_in_blocks),
        training: [training_log_ratios, second_log_ratios],
        is_converged,
    })
}

/// The χ² statistic of the residuals over the knots. Adding 1 to each variance keeps a few rows in a tail
/// from inflating it.
fn compute_chi_square(
    ProjectionHistogram { weight_sums: [residuals, variances], .. }: &ProjectionHistogram,
) -> f64 {
    residuals.iter().zip(variances).map(|(residual, variance)| residual.powi(2) / (variance + 1.0)).sum()
}
