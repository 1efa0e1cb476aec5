//! Accuracy cases for `divergence`, compared with the 5-nearest-neighbor estimator.

use std::f64::consts::TAU;

use baresim::divergence::{self, Kind, Sample};
use baresim::{Options, Result};

use crate::{DataRng, MaxTimer, compute_mean, compute_rms_error};

const ROW_COUNT: usize = 2000;
const NEIGHBOR_COUNT: usize = 5;
/// The mixture has modes at ±0.9 and total variance 1, so it differs from the standard normal distribution
/// only in shape.
const MODE_OFFSET: f64 = 0.9;

/// Normal distributions whose means differ by 1, so that `kl` is ½.
pub fn measure_mean_shift(trial_count: u64) -> Result<()> {
    [1, 2, 5, 10].into_iter().try_for_each(|dimension| {
        measure_along_random_direction(trial_count, dimension, 0.5, |rng| rng.draw_normal() + 1.0)
    })
}

/// A bimodal mixture against a standard normal distribution.
pub fn measure_bimodal_mixture(trial_count: u64) -> Result<()> {
    let component_std_dev = (1.0 - MODE_OFFSET * MODE_OFFSET).sqrt();
    let normal_density = |x: f64, std_dev: f64| (-(x / std_dev).powi(2) / 2.0).exp() / std_dev / TAU.sqrt();
    let integrand = |x: f64| {
        let density = (normal_density(x - MODE_OFFSET, component_std_dev)
            + normal_density(x + MODE_OFFSET, component_std_dev))
            / 2.0;
        density * (density / normal_density(x, 1.0)).ln()
    };
    let true_kl = (-5000..5000).map(|grid_index| integrand(f64::from(grid_index) / 1000.0) / 1000.0).sum();
    let draw_projection =
        |rng: &mut DataRng| MODE_OFFSET.copysign(rng.draw_normal()) + component_std_dev * rng.draw_normal();
    [1, 2, 5, 10].into_iter().try_for_each(|dimension| {
        measure_along_random_direction(trial_count, dimension, true_kl, draw_projection)
    })
}

/// Compares a standard normal distribution with a copy whose marginal along one random direction is sampled
/// by `draw_projection`.
fn measure_along_random_direction(
    trial_count: u64,
    dimension: usize,
    true_kl: f64,
    draw_projection: impl Fn(&mut DataRng) -> f64,
) -> Result<()> {
    let (mut estimates, mut knn_estimates, mut timer) = (Vec::new(), Vec::new(), MaxTimer::default());
    for trial_index in 0..trial_count {
        let [sample_p, sample_q] =
            generate_sample_pair(&mut DataRng::new(trial_index), ROW_COUNT, dimension, &draw_projection)?;
        estimates.push(
            timer
                .time_call(|| divergence::estimate(&sample_p, &sample_q, Kind::ALL, &Options::default()))?
                .swap_remove(0),
        );
        knn_estimates.push(estimate_knn_kl(&sample_p, &sample_q));
    }
    let values = || estimates.iter().map(|estimate| estimate.value);
    println!(
        "  d = {dimension:2}: kl {true_kl:.3}, mean {:.3}, RMS error {:.3}, std error {:.3}; neighbours' RMS error {:.3}; {timer}",
        compute_mean(values()),
        compute_rms_error(values(), true_kl),
        compute_mean(estimates.iter().map(|estimate| estimate.std_error)),
        compute_rms_error(knn_estimates, true_kl),
    );
    Ok(())
}

fn generate_sample_pair(
    rng: &mut DataRng,
    row_count: usize,
    dimension: usize,
    draw_projection: impl Fn(&mut DataRng) -> f64,
) -> Result<[Sample; 2]> {
    let dot =
        |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
    let direction = rng.draw_normals(dimension);
    let direction_norm = dot(&direction, &direction).sqrt();
    let draw_shifted_row = |rng: &mut DataRng| {
        let row = rng.draw_normals(dimension);
        let shift = draw_projection(rng) - dot(&row, &direction) / direction_norm;
        row.iter().zip(&direction).map(|(x, component)| x + shift * component / direction_norm).collect()
    };
    Ok([
        rng.draw_sample(row_count, draw_shifted_row)?,
        rng.draw_sample(row_count, |rng| rng.draw_normals(dimension))?,
    ])
}

/// The k-nearest-neighbor estimator of the KL divergence (Wang, Kulkarni and Verdú, 2009).
fn estimate_knn_kl(sample_p: &Sample, sample_q: &Sample) -> f64 {
    let compute_log_distance = |row: usize, reference_sample: &Sample, rank: usize| {
        let mut squared_distances = vec![0.0; reference_sample.rows()];
        for (query_column, column) in sample_p.columns().iter().zip(reference_sample.columns()) {
            squared_distances
                .iter_mut()
                .zip(column)
                .for_each(|(squared_distance, x)| *squared_distance += (x - query_column[row]).powi(2));
        }
        squared_distances.select_nth_unstable_by(rank, f64::total_cmp).1.ln() / 2.0
    };
    let log_ratios = (0..sample_p.rows()).map(|row| {
        compute_log_distance(row, sample_q, NEIGHBOR_COUNT - 1)
            - compute_log_distance(row, sample_p, NEIGHBOR_COUNT)
    });
    sample_p.dimension() as f64 * compute_mean(log_ratios)
        + (sample_q.rows() as f64 / (sample_p.rows() - 1) as f64).ln()
}

/// Two samples from the same distribution.
pub fn measure_identical_distributions(trial_count: u64) -> Result<()> {
    for dimension in [1, 2, 5] {
        let (mut pass_count, mut max_z_score) = (0, 0.0_f64);
        for trial_index in 0..trial_count {
            let [sample_p, sample_q] = generate_sample_pair(
                &mut DataRng::new(trial_index),
                ROW_COUNT,
                dimension,
                DataRng::draw_normal,
            )?;
            let estimates = divergence::estimate(&sample_p, &sample_q, Kind::ALL, &Options::default())?;
            let z_score =
                estimates.iter().map(|estimate| estimate.value / estimate.std_error).fold(0.0, f64::max);
            pass_count += u64::from(z_score <= 3.0);
            max_z_score = max_z_score.max(z_score);
        }
        println!(
            "  d = {dimension}: every kind within 3 standard errors of 0 in {pass_count}; the furthest is {max_z_score:.1}"
        );
    }
    Ok(())
}

/// 200,000 rows each, at d = 5.
pub fn measure_large_samples(trial_count: u64) -> Result<()> {
    let (mut values, mut timer) = (Vec::new(), MaxTimer::default());
    for trial_index in 0..trial_count {
        let [sample_p, sample_q] =
            generate_sample_pair(&mut DataRng::new(trial_index), 100 * ROW_COUNT, 5, |rng| {
                rng.draw_normal() + 1.0
            })?;
        values.push(
            timer.time_call(|| divergence::estimate(&sample_p, &sample_q, Kind::ALL, &Options::default()))?
                [0]
            .value,
        );
    }
    println!("  kl 0.5, RMS error {:.4}; {timer}", compute_rms_error(values, 0.5));
    Ok(())
}
