//! Fits a Gaussian mixture to a region by the cross-entropy method, and checks it against a pilot.
//!
//! Importance draws cannot reveal a mode that the mixture misses. An independent pilot can: the mean weight
//! over its particles estimates the second moment of the weights from inside the region.

use baresim_core::SolveControl;
use baresim_core::linalg::dot;
use baresim_core::random::create_rng;
use baresim_engine::WeightAccumulator;
use rayon::prelude::*;

use super::categorical::{LogSum, add_logs};
use super::design_point::{find_axis_shifts, find_design_point};
use super::gaussian::Gaussian;
use super::pilot::run_pilot;
use super::region::Region;
use super::region_mixture::{AxisShift, RegionMixture};
use super::tilted_product::TiltedProduct;
use super::weighted_sample::WeightedSample;
use super::{Moments, streams};
use crate::estimate::sample_standard_normals;

const MAX_ROUND_COUNT: u64 = 5;
const PILOT_AUTOCORRELATION_TIME: f64 = 5.0;
const CLUSTER_COUNTS: [usize; 6] = [1, 2, 4, 8, 16, 32];
/// More clusters must lower the cross-entropy on held-out points by this many nats.
const MIN_SCORE_GAIN: f64 = 0.05;
/// A relative variance below this is not worth another round.
const SUFFICIENT_VARIANCE: f64 = 1.0;
/// Hits with a smaller effective size are pooled with the pilot before a fit.
const MIN_EFFECTIVE_HIT_COUNT: f64 = 200.0;
/// In up to this dimension, clusters are precise enough without design points and axis shifts.
const MAX_LOW_DIMENSION: usize = 4;
/// The limit on the coordinates of the draws of one round, which bounds the memory.
const MAX_TRIAL_ENTRY_COUNT: usize = 4_000_000;
const PRODUCT_TRIAL_COUNT: usize = 3000;
const DRAWS_PER_TASK: usize = 250;

pub(super) struct RegionFit {
    pub(super) mixture: RegionMixture,
    pub(super) moments: Moments,
}

/// Measures the weights of `product` on `region`. They are bounded, so no pilot is needed.
pub(super) fn measure_product(control: &SolveControl, region: &Region, product: TiltedProduct) -> RegionFit {
    let mixture = RegionMixture::from_product(product);
    let draw_count = (MAX_TRIAL_ENTRY_COUNT / region.dimension).clamp(DRAWS_PER_TASK, PRODUCT_TRIAL_COUNT);
    RegionFit {
        moments: Moments::from_accumulator(&draw_hits(control, region, &mixture, draw_count, 0).0),
        mixture,
    }
}

/// Returns the fit, or a rough upper bound on the log probability of a region that no pilot reached.
pub(super) fn fit_region(
    control: &SolveControl,
    region: &Region,
    particle_count: usize,
    log_floor: f64,
) -> Result<RegionFit, f64> {
    let dimension = region.dimension;
    let run_numbered_pilot = |index: u64| {
        run_pilot(
            control,
            region,
            particle_count,
            log_floor,
            &mut create_rng(control.seed(), streams::PILOT + index),
        )
    };
    let (mut training, mut check) = match rayon::join(|| run_numbered_pilot(0), || run_numbered_pilot(1)) {
        (Ok(first), Ok(second)) => (first, second),
        (Ok(pilot), Err(_)) | (Err(_), Ok(pilot)) => (pilot.clone(), pilot),
        (Err(first), Err(second)) => return Err(first.max(second)),
    };
    let log_probability = add_logs(training.log_probability, check.log_probability) - std::f64::consts::LN_2;
    let axis_shifts = if dimension > MAX_LOW_DIMENSION {
        find_axis_shifts(region, &find_typical_point(control, region), log_probability)
    } else {
        Vec::new()
    };
    let to_sample = |points| WeightedSample::from_points(points, dimension, PILOT_AUTOCORRELATION_TIME);
    let mut mixture = select_mixture(
        control,
        Some(region),
        &to_sample(&training.points),
        &to_sample(&check.points),
        &axis_shifts,
    );
    let mut best: Option<RegionFit> = None;
    for round in 0..MAX_ROUND_COUNT {
        let draw_count = (particle_count * (3 + dimension / 20))
            .min(MAX_TRIAL_ENTRY_COUNT / dimension)
            .max(particle_count);
        let (accumulator, hits) = draw_hits(control, region, &mixture, draw_count, round);
        let mut moments = Moments::from_accumulator(&accumulator);
        if moments.relative_variance * MIN_EFFECTIVE_HIT_COUNT > 10.0 * draw_count as f64 {
            moments.log_probability = moments.log_probability.max(log_probability);
        }
        let mut buffer = Vec::new();
        let log_weights =
            check.points.chunks_exact(dimension).map(|point| -mixture.compute_log_ratio(point, &mut buffer));
        let pilot_variance =
            (log_weights.sum::<LogSum>().ln() - moments.log_probability).exp() / particle_count as f64 - 1.0;
        let is_confirmed = pilot_variance < 1.5 * moments.relative_variance + 1.0;
        moments.hidden_variance = (pilot_variance - moments.relative_variance).max(0.0);
        let previous_variance = best.as_ref().map_or(f64::INFINITY, |fit| fit.moments.total_variance());
        if best.is_none() || moments.total_variance() < previous_variance {
            best = Some(RegionFit { mixture, moments });
        }
        let has_converged = moments.total_variance() < SUFFICIENT_VARIANCE
            || moments.total_variance() > 0.7 * previous_variance && previous_variance < 30.0;
        if is_confirmed && has_converged || round + 1 == MAX_ROUND_COUNT || control.is_stopped() {
            break;
        }
        if !is_confirmed && let Ok(pilot) = run_numbered_pilot(round + 2) {
            log::debug!(
                "the pilot's relative variance {pilot_variance:.3e} exceeds the draws' {:.3e}; refitting",
                moments.relative_variance
            );
            training.points.extend(std::mem::replace(&mut check, pilot).points);
        }
        let [hit_training, hit_holdout] = [false, true].map(|is_held_out| {
            let selected = hits.iter().enumerate().filter(|(index, _)| (index % 4 == 0) == is_held_out);
            let points = selected
                .map(|(_, (point, log_weight))| (&point[..], (log_weight - accumulator.log_scale).exp()));
            WeightedSample {
                points: points.filter(|point| point.1 > 1e-12).collect(),
                autocorrelation_time: 1.0,
            }
        });
        let pilot_fraction =
            match hit_training.compute_effective_size().min(3.0 * hit_holdout.compute_effective_size()) {
                ..20.0 => 1.0,
                size if size < MIN_EFFECTIVE_HIT_COUNT || !is_confirmed => 0.4,
                _ => 0.0,
            };
        let (training_points, holdout_points) =
            training.points.split_at(training.points.len() - particle_count / 4 * dimension);
        let [training_sample, holdout_sample] =
            [(hit_training, training_points), (hit_holdout, holdout_points)].map(|(hits, points)| {
                hits.merge(
                    &WeightedSample::from_points(points, dimension, PILOT_AUTOCORRELATION_TIME),
                    pilot_fraction,
                )
            });
        mixture = select_mixture(control, None, &training_sample, &holdout_sample, &axis_shifts);
    }
    best.ok_or(0.0)
}

/// Returns a standard normal point whose margin is about the median.
fn find_typical_point(control: &SolveControl, region: &Region) -> Vec<f64> {
    let points = sample_standard_normals(
        &mut create_rng(control.seed(), streams::TYPICAL_POINT),
        32 * region.dimension,
    );
    let mut ranked = Vec::from_iter(
        region
            .create_evaluator()
            .compute_margins(&points)
            .into_iter()
            .zip(points.chunks_exact(region.dimension)),
    );
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    ranked[ranked.len() / 2].1.to_vec()
}

/// Returns the weights of `count` draws of `mixture`, and the hits with their log weights.
fn draw_hits(
    control: &SolveControl,
    region: &Region,
    mixture: &RegionMixture,
    count: usize,
    round: u64,
) -> (WeightAccumulator, Vec<(Vec<f64>, f64)>) {
    let draw_task = |task_index: usize| {
        let mut rng = create_rng(control.seed(), streams::FIT_TRIAL + (round << 24) + task_index as u64);
        let mut points = sample_standard_normals(
            &mut rng,
            usize::from(!control.is_stopped()) * DRAWS_PER_TASK * region.dimension,
        );
        points
            .chunks_exact_mut(region.dimension)
            .for_each(|point| _ = mixture.transform_point(point, &mut rng));
        let (margins, mut buffer) = (region.create_evaluator().compute_margins(&points), Vec::new());
        let hits = points.chunks_exact(region.dimension).zip(margins).filter(|pair| pair.1 >= 0.0);
        Vec::from_iter(
            hits.map(|(point, _)| (point.to_vec(), -mixture.compute_log_ratio(point, &mut buffer))),
        )
    };
    let task_count = count.div_ceil(DRAWS_PER_TASK);
    let hits: Vec<_> = (0..task_count).into_par_iter().flat_map_iter(draw_task).collect();
    let mut accumulator = WeightAccumulator::EMPTY;
    hits.iter().for_each(|hit| accumulator.push(hit.1));
    (WeightAccumulator { replicate_count: (task_count * DRAWS_PER_TASK) as u64, ..accumulator }, hits)
}

/// Fits the number of clusters with the best cross-entropy on `holdout`. If `region` is given, shifts to its
/// design points are candidates too, because they have no sampling noise.
fn select_mixture(
    control: &SolveControl,
    region: Option<&Region>,
    training: &WeightedSample,
    holdout: &WeightedSample,
    axis_shifts: &[AxisShift],
) -> RegionMixture {
    let fit_clusters = |sample: &WeightedSample, count: usize| -> Vec<(Gaussian, f64)> {
        sample
            .split_into_clusters(count)
            .par_iter()
            .map(|cluster| (Gaussian::from_sample(cluster), cluster.total_weight()))
            .collect()
    };
    let compute_score = |mixture: &RegionMixture| {
        let mut buffer = Vec::new();
        holdout.compute_average(|point| -mixture.compute_log_ratio(point, &mut buffer))
    };
    let (mut best_count, mut best_score, mut best_clusters) = (1, f64::INFINITY, Vec::new());
    let max_count_ratio = if training.dimension() > 32 { 2 } else { 4 };
    for count in CLUSTER_COUNTS {
        if count > max_count_ratio * best_count || count > 1 && control.is_stopped() {
            break;
        }
        let clusters = fit_clusters(training, count);
        let score = compute_score(&RegionMixture::new(clusters.clone(), axis_shifts));
        if count == 1 || score < best_score - MIN_SCORE_GAIN {
            (best_count, best_score, best_clusters) = (count, score, clusters);
        }
    }
    if let Some(region) = region.filter(|region| region.dimension > MAX_LOW_DIMENSION && best_count <= 4) {
        let shift_cluster = |(gaussian, weight): &(Gaussian, f64)| {
            let point = find_design_point(region, &gaussian.mean).filter(|point| dot(point, point) > 0.0)?;
            Some((Gaussian::from_mean(point), *weight))
        };
        let mixture = best_clusters
            .iter()
            .map(shift_cluster)
            .collect::<Option<_>>()
            .map(|clusters| RegionMixture::new(clusters, axis_shifts));
        if let Some(mixture) = mixture.filter(|mixture| compute_score(mixture) < best_score) {
            return mixture;
        }
    }
    RegionMixture::new(best_clusters, axis_shifts)
}
