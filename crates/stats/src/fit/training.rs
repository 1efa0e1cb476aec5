//! Trains a network's weights by CMA-ES from data-dependent initializations.
//!
//! For univariate data the initialization interpolates the quantiles. Otherwise it approximates a mixture:
//! one noise coordinate selects the cluster, and the others generate the within-cluster scatter.

use baresim_core::random::create_rng;
use baresim_core::{Result, SolveControl};
use baresim_optimize::cma_es::Search;
use rand::RngExt;
use rayon::prelude::*;

use super::clustering::Clustering;
use super::generator::{compute_normal_cdf, compute_normal_quantile};
use super::network::{HiddenUnit, Network};
use super::objective::Objective;
use super::{RngStream, Sample};
use crate::samples::{
    Columns, RobustScale, SearchResult, build_basis_vector, compute_principal_axes, select_rows, sort_values,
};

/// The maximum number of rows that are clustered.
const MAX_CLUSTERED_ROW_COUNT: usize = 4000;
/// The fraction of a cluster's probability mass in each of its two transitions, from smooth to nearly
/// discontinuous.
const TRANSITION_WIDTHS: [f64; 4] = [0.5, 0.15, 0.03, 0.003];
/// The initial thresholds of evenly spaced units lie within this distance of 0.
const MAX_THRESHOLD: f64 = 2.5;
/// The initial steps change no weight by more than this fraction of its scale.
const MAX_RELATIVE_STEP: f64 = 0.1;
/// Convergence is tested after each epoch: this many generations plus one per two weights, up to
/// `MAX_EPOCH_LENGTH`.
const MIN_EPOCH_LENGTH: usize = 30;
const MAX_EPOCH_LENGTH: usize = 100;
/// The epoch limit at effort 1.
const MAX_EPOCH_COUNT: f64 = 40.0;
/// Training has converged when an epoch changes the value by less than this fraction of the value or of the
/// null divergence.
const CONVERGENCE_TOLERANCE: f64 = 0.02;

/// Trains each initialization for one epoch, then the best one until convergence.
pub(super) fn train_network(
    control: &SolveControl,
    data: &Sample,
    network: &Network,
    objective: &Objective,
) -> Result<SearchResult> {
    let scales: Vec<RobustScale> =
        data.columns().iter().map(|column| RobustScale::from_sorted(&sort_values(column.clone()))).collect();
    let starts = match data.columns() {
        [values] => vec![initialize_from_quantiles(network, &sort_values(values.clone()))],
        _ => select_cluster_initializations(control, network, data, &scales, objective),
    };
    let output_scales: Vec<f64> = scales.iter().map(|scale| scale.spread).collect();
    let epoch_length = (MIN_EPOCH_LENGTH + network.weight_count() / 2).min(MAX_EPOCH_LENGTH);
    let mut rng = create_rng(control.seed(), RngStream::Search as u64);
    let mut trials = Vec::new();
    for start in &starts {
        let std_devs =
            compute_initial_std_devs(objective, start, &network.compute_weight_scales(start, &output_scales));
        let mut search = Search::new(start, &std_devs, rng.random())?;
        trials.push((objective.run_search(&mut search, epoch_length), search));
    }
    trials.sort_by(|a, b| a.0.score.compare(&b.0.score));
    let (mut best, mut search) = trials.swap_remove(0);

    let mut center_value = objective.compute_score(&search.centre()).value;
    for _ in 0..(MAX_EPOCH_COUNT * control.effort()).ceil() as usize {
        control.report_progress(baresim_core::Phase::NetworkTraining, Some(best.score.value));
        best = best.select_better(objective.run_search(&mut search, epoch_length));
        let previous_value =
            std::mem::replace(&mut center_value, objective.compute_score(&search.centre()).value);
        if control.is_stopped() {
            break;
        }
        if (previous_value - center_value).abs()
            < CONVERGENCE_TOLERANCE * center_value.max(objective.compute_null_divergence())
        {
            return Ok(SearchResult { is_converged: true, ..best });
        }
    }
    Ok(SearchResult { is_converged: false, ..best })
}

/// Returns standard deviations with which each weight changes the distribution equally, and all together by
/// about the distance of `start` from the data.
fn compute_initial_std_devs(objective: &Objective, start: &[f64], weight_scales: &[f64]) -> Vec<f64> {
    let initial_distance = objective.compute_histogram(start).map_or(1.0, |histogram| {
        objective.compute_chi_square_distance(&histogram, &objective.observed_histogram)
    });
    let compute_std_dev = |(k, weight_scale): (usize, &f64)| {
        let max_step = MAX_RELATIVE_STEP * weight_scale;
        let step = objective.find_step_length(
            start,
            &build_basis_vector(start.len(), k),
            max_step,
            initial_distance / start.len() as f64,
        );
        step.map_or(max_step, |step| step.min(max_step)).max(f64::MIN_POSITIVE)
    };
    weight_scales.par_iter().enumerate().map(compute_std_dev).collect()
}

/// Creates unit `index` of `unit_count` evenly spaced, overlapping units, whose sum can approximate any
/// smooth function.
fn create_grid_unit(
    input_index: usize,
    index: usize,
    unit_count: usize,
    output_weights: Vec<f64>,
) -> HiddenUnit {
    let spacing = 2.0 * MAX_THRESHOLD / unit_count as f64;
    HiddenUnit {
        input_index,
        input_weight: 1.0 / spacing,
        threshold: (index as f64 + 0.5) * spacing - MAX_THRESHOLD,
        output_weights,
    }
}

/// Returns the weights that interpolate the quantiles of `sorted_values`.
fn initialize_from_quantiles(network: &Network, sorted_values: &[f64]) -> Vec<f64> {
    let spacing = 2.0 * MAX_THRESHOLD / network.width as f64;
    let quantile = |k: usize| {
        sorted_values
            [(compute_normal_cdf(k as f64 * spacing - MAX_THRESHOLD) * sorted_values.len() as f64) as usize]
    };
    let increments: Vec<f64> = (0..network.width).map(|k| quantile(k + 1) - quantile(k)).collect();
    // The linear part takes the minimum slope, so that no output weight is negative.
    let slope = increments.iter().copied().fold(f64::INFINITY, f64::min) / spacing;
    let unit = |(k, increment): (usize, &f64)| {
        create_grid_unit(0, k, network.width, vec![increment - slope * spacing])
    };
    let units: Vec<HiddenUnit> = increments.iter().enumerate().map(unit).collect();
    network.pack_weights(&[quantile(0) + slope * MAX_THRESHOLD], &[vec![slope]], &units)
}

/// Returns the best initialization with several clusters, and the one with a single cluster.
fn select_cluster_initializations(
    control: &SolveControl,
    network: &Network,
    data: &Sample,
    scales: &[RobustScale],
    objective: &Objective,
) -> Vec<Vec<f64>> {
    let row_indices: Vec<usize> =
        (0..data.rows()).step_by(data.rows().div_ceil(MAX_CLUSTERED_ROW_COUNT)).collect();
    let standardize =
        |(column, scale): (&Vec<f64>, &RobustScale)| column.iter().map(|&x| scale.standardize(x)).collect();
    let points: Columns =
        select_rows(data.columns(), &row_indices).iter().zip(scales).map(standardize).collect();
    let mut clustering = Clustering::new(&points);
    let single_cluster_start = initialize_from_clusters(network, &clustering, scales, TRANSITION_WIDTHS[0]);
    let mut multi_cluster_starts = Vec::new();
    for _ in (0..network.width).take_while(|_| !control.is_stopped()) {
        clustering.split_largest_cluster();
        let starts = TRANSITION_WIDTHS
            .map(|transition_width| initialize_from_clusters(network, &clustering, scales, transition_width));
        multi_cluster_starts.extend(starts.map(|start| (objective.compute_score(&start), start)));
    }
    let best = multi_cluster_starts.into_iter().min_by(|a, b| a.0.compare(&b.0));
    best.map(|best| best.1).into_iter().chain([single_cluster_start]).collect()
}

/// Returns weights with one unit per transition between consecutive clusters. The remaining units have zero
/// output weights.
fn initialize_from_clusters(
    network: &Network,
    clustering: &Clustering,
    scales: &[RobustScale],
    transition_width: f64,
) -> Vec<f64> {
    let (path, output_count) = (clustering.compute_centroid_path(), scales.len());
    let mut cumulative_weight = 0.0;
    let build_transition_unit = |[(from, weight), (to, next_weight)]: &[(Vec<f64>, f64); 2]| {
        cumulative_weight += weight;
        let half_width = transition_width * weight.min(*next_weight);
        let input_weight = 2.0
            / (compute_normal_quantile(cumulative_weight + half_width)
                - compute_normal_quantile(cumulative_weight - half_width));
        let output_weights = (0..output_count).map(|k| (to[k] - from[k]) * scales[k].spread).collect();
        HiddenUnit {
            input_index: 0,
            input_weight,
            threshold: compute_normal_quantile(cumulative_weight),
            output_weights,
        }
    };
    let mut units: Vec<HiddenUnit> = path.array_windows().map(build_transition_unit).collect();
    let unused_count = network.width - units.len();
    units.extend((0..unused_count).map(|k| {
        create_grid_unit(
            1 + k % output_count,
            k / output_count,
            unused_count.div_ceil(output_count),
            vec![0.0; output_count],
        )
    }));

    // The symmetric square root of the covariance aligns each noise coordinate with one column as closely as
    // possible.
    let axes = compute_principal_axes(&clustering.compute_residuals());
    let covariance_root = |i: usize, j: usize| {
        axes.iter().map(|(eigenvalue, axis)| eigenvalue.sqrt() * axis[i] * axis[j]).sum::<f64>()
    };
    let row = |i: usize| {
        [0.0].into_iter().chain((0..output_count).map(|j| covariance_root(i, j) * scales[i].spread)).collect()
    };
    let bias: Vec<f64> =
        path[0].0.iter().zip(scales).map(|(x, scale)| scale.center + x * scale.spread).collect();
    network.pack_weights(&bias, &(0..output_count).map(row).collect::<Columns>(), &units)
}
