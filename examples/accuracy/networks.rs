//! Accuracy cases for `fit` with a network model.

use std::f64::consts::{SQRT_2, TAU};

use baresim::fit::{self, Kind, Model};
use baresim::{Options, Result, Status};

use crate::{DataRng, MaxTimer, compute_mean};

const MODE_COUNT: usize = 8;
/// The weight, mean and standard deviation of each component of the normal mixture.
const MIXTURE_COMPONENTS: [(f64, f64, f64); 2] = [(0.6, -1.0, 0.6), (0.4, 1.2, 0.9)];
const SAMPLE_SIZES: [usize; 5] = [250, 1000, 4000, 16_000, 64_000];

/// Fits a network of width 12 to eight normal distributions with standard deviation 0.1, centered on a circle
/// of radius 2.
pub fn measure_ring_mixture(trial_count: u64) -> Result<()> {
    const GENERATED_ROW_COUNT: usize = 10_000;
    let get_mode_center =
        |index: usize| <[f64; 2]>::from((TAU * index as f64 / MODE_COUNT as f64).sin_cos()).map(|x| 2.0 * x);
    let row = |rng: &mut DataRng| {
        get_mode_center((rng.draw_uniform() * MODE_COUNT as f64) as usize)
            .map(|x| x + 0.1 * rng.draw_normal())
            .to_vec()
    };
    let (mut solved_count, mut near_mode_percentages, mut min_mode_mass, mut timer) =
        (0, Vec::new(), 1.0_f64, MaxTimer::default());
    for trial_index in 0..trial_count {
        let (data, model) = (DataRng::new(trial_index).draw_sample(2000, row)?, Model::network(12)?);
        let fit = timer.time_call(|| fit::estimate(&data, &model, Kind::Js, &Options::default()))?;
        let generated_values = fit.sample(GENERATED_ROW_COUNT, trial_index)?;
        let compute_mode_mass = |[x, y]: [f64; 2]| {
            compute_mean(
                generated_values.chunks(2).map(|row| f64::from((row[0] - x).hypot(row[1] - y) < 0.3)),
            )
        };
        let mode_masses: Vec<f64> = (0..MODE_COUNT).map(get_mode_center).map(compute_mode_mass).collect();
        solved_count += u64::from(fit.status == Status::Solved);
        near_mode_percentages.push(100.0 * mode_masses.iter().sum::<f64>());
        min_mode_mass = mode_masses.into_iter().fold(min_mode_mass, f64::min);
    }
    println!(
        "  {solved_count} solved; within 0.3 of a mode: mean {:.1}%, least {:.1}%; the thinnest mode has {:.1}%; {timer}",
        compute_mean(near_mode_percentages.iter().copied()),
        near_mode_percentages.iter().copied().fold(100.0, f64::min),
        100.0 * min_mode_mass,
    );
    Ok(())
}

/// Measures the convergence rate in N of a network of width 2N^0.2, on a mixture of two normal distributions.
pub fn measure_convergence_rate(trial_count: u64) -> Result<()> {
    let draw_row = |rng: &mut DataRng| {
        let (_, center, std_dev) =
            MIXTURE_COMPONENTS[usize::from(rng.draw_uniform() > MIXTURE_COMPONENTS[0].0)];
        vec![center + std_dev * rng.draw_normal()]
    };
    let mut points = Vec::new();
    for row_count in SAMPLE_SIZES {
        let width = (2.0 * (row_count as f64).powf(0.2)).round() as usize;
        let (mut solved_count, mut errors, mut timer) = (0, Vec::new(), MaxTimer::default());
        for trial_index in 0..trial_count {
            let (data, model) =
                (DataRng::new(trial_index).draw_sample(row_count, draw_row)?, Model::network(width)?);
            let fit = timer.time_call(|| fit::estimate(&data, &model, Kind::Js, &Options::default()))?;
            solved_count += u64::from(fit.status == Status::Solved);
            errors.push(compute_js_error(&fit.sample(500_000 + 100 * row_count, trial_index)?));
        }
        let error = compute_mean(errors);
        println!(
            "  N = {row_count:5}, width {width:2}: {solved_count} solved, Jensen-Shannon error {error:.2e}; {timer}"
        );
        points.push([((row_count as f64).ln() / row_count as f64).ln(), error.ln()]);
    }
    let center = [0, 1].map(|index| compute_mean(points.iter().map(|point| point[index])));
    let compute_moment = |index: usize| {
        compute_mean(points.iter().map(|point| (point[0] - center[0]) * (point[index] - center[index])))
    };
    println!("  the error falls as (log N/N)^{:.2}", compute_moment(1) / compute_moment(0));
    Ok(())
}

/// Returns the Jensen-Shannon divergence from the true mixture over 400 bins of width 0.025. Sampling noise
/// adds a bias of 50 / `generated_values.len()`, which is not subtracted.
fn compute_js_error(generated_values: &[f64]) -> f64 {
    const BIN_COUNT: usize = 400;
    let (lower_edge, bin_width) = (-4.5, 0.025);
    let mut histogram = [0.0; BIN_COUNT];
    generated_values.iter().for_each(|x| {
        histogram[(((x - lower_edge) / bin_width) as usize).min(BIN_COUNT - 1)] +=
            1.0 / generated_values.len() as f64
    });
    let mixture_cdf = |edge_index: usize| {
        let component_cdf = |(weight, center, std_dev): (f64, f64, f64)| {
            weight * libm::erfc((center - lower_edge - edge_index as f64 * bin_width) / std_dev / SQRT_2)
                / 2.0
        };
        if edge_index.is_multiple_of(BIN_COUNT) {
            f64::from(edge_index > 0)
        } else {
            MIXTURE_COMPONENTS.map(component_cdf).iter().sum()
        }
    };
    let js_term = |mass: f64, other_mass: f64| {
        if mass > 0.0 { mass * (2.0 * mass / (mass + other_mass)).ln() / 2.0 } else { 0.0 }
    };
    let compute_bin_divergence = |(index, &empirical_mass): (usize, &f64)| {
        let true_mass = mixture_cdf(index + 1) - mixture_cdf(index);
        js_term(empirical_mass, true_mass) + js_term(true_mass, empirical_mass)
    };
    histogram.iter().enumerate().map(compute_bin_divergence).sum()
}
