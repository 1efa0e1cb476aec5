//! Accuracy cases for `fit` with an expression model.

use baresim::fit::{self, Fit, Kind, Model, Sample};
use baresim::{Formula, Options, Result, Score, Search, Status};

use crate::{DataRng, MaxTimer, compute_mean, compute_rms_error};

const ROW_COUNT: usize = 1000;
const PARAMETER_BOUNDS: (f64, f64) = (-100.0, 100.0);
const G_AND_K: &str = "q[0] + q[1] * (1 + 0.8 * tanh(q[2] * z[0] / 2)) * (1 + z[0]^2)^q[3] * z[0]";

/// Each generator's name, its expression, and its true parameters.
const GENERATORS: [(&str, &str, &[f64]); 6] = [
    // A scale of either sign would make the parameters unidentifiable: two parameter vectors would give the
    // same distribution.
    ("jump", "q[0] + exp(q[1]) * z[0] + q[2] * (z[0] > q[3])", &[-2.0, -0.7, 3.0, 0.4]),
    ("Cauchy", "q[0] + q[1] * z[0] / z[1]", &[40.0, 3.0]),
    ("banana", "[q[0] + q[1] * z[0], q[2] * z[0]^2 + q[3] * z[1]]", &[5.0, 2.0, -1.5, 0.5]),
    ("two modes", "where(z[1] > q[0], q[1] + q[2] * z[0], q[3] * z[0])", &[0.8, 12.0, 0.5, 2.0]),
    ("counts", "floor(exp(q[0] + q[1] * z[0]))", &[1.0, 0.7]),
    ("claims", "(z[1] > q[0]) * exp(q[1] + q[2] * z[0])", &[0.3, 9.0, 1.5]),
];

/// Fits to independent samples.
struct Trials {
    samples: Vec<Sample>,
    fits: Vec<Fit>,
    timer: MaxTimer,
}

impl Trials {
    fn new(
        trial_count: u64,
        model: &Model,
        draw_sample: impl Fn(&mut DataRng) -> Result<Sample>,
    ) -> Result<Self> {
        let samples = (0..trial_count)
            .map(|sample| draw_sample(&mut DataRng::new(sample)))
            .collect::<Result<Vec<_>>>()?;
        let mut timer = MaxTimer::default();
        let fit_sample =
            |sample| timer.time_call(|| fit::estimate(sample, model, Kind::Js, &Options::default()));
        let fits = samples.iter().map(fit_sample).collect::<Result<_>>()?;
        Ok(Self { samples, fits, timer })
    }

    /// Fits `expression`, within `PARAMETER_BOUNDS`, to samples that it generates at `true_parameters`.
    fn from_expression(trial_count: u64, expression: &str, true_parameters: &[f64]) -> Result<Self> {
        let formula = Formula::parse(expression)?;
        let draw_sample = |rng: &mut DataRng| {
            Sample::new(
                &formula.evaluate(true_parameters, &rng.draw_normals(ROW_COUNT * formula.noises()))?,
                formula.outputs(),
            )
        };
        Self::new(trial_count, &Model::expression(expression)?.bounds(&[PARAMETER_BOUNDS])?, draw_sample)
    }

    fn print_summary(&self, name: &str, true_parameters: &[f64]) {
        let is_covered = |fit: &Fit, index: usize| {
            fit.std_errors.as_ref().is_some_and(|errors| {
                (fit.parameters[index] - true_parameters[index]).abs() <= 2.0 * errors[index]
            })
        };
        let compute_coverage = |index: usize| {
            100.0 * compute_mean(self.fits.iter().map(|fit| f64::from(is_covered(fit, index))))
        };
        let solved_count = self.fits.iter().filter(|fit| fit.status == Status::Solved).count();
        println!(
            "  {name} {true_parameters:?}: {solved_count} solved, RMS errors {:.3?}, covered {:.0?}%; {}",
            compute_rms_errors(
                &self.fits.iter().map(|fit| fit.parameters.clone()).collect::<Vec<_>>(),
                true_parameters
            ),
            (0..true_parameters.len()).map(compute_coverage).collect::<Vec<f64>>(),
            self.timer,
        );
    }
}

fn compute_rms_errors(estimates: &[Vec<f64>], true_value: &[f64]) -> Vec<f64> {
    true_value
        .iter()
        .enumerate()
        .map(|(index, &true_value)| compute_rms_error(estimates.iter().map(|point| point[index]), true_value))
        .collect()
}

/// The g-and-k distribution, compared with maximum likelihood on the same samples.
pub fn measure_g_and_k(trial_count: u64) -> Result<()> {
    let true_parameters = [3.0, 1.0, 2.0, 0.5];
    let trials = Trials::from_expression(trial_count, G_AND_K, &true_parameters)?;
    trials.print_summary("g-and-k", &true_parameters);
    let mle_estimates = trials
        .samples
        .iter()
        .map(|sample| maximize_likelihood(sample, &true_parameters))
        .collect::<Result<Vec<_>>>()?;
    println!(
        "  maximum likelihood, started at the truth: RMS errors {:.3?}",
        compute_rms_errors(&mle_estimates, &true_parameters)
    );
    Ok(())
}

/// Returns the maximum likelihood estimate. The density is computed by inverting the quantile function on a
/// fine grid of noise values.
fn maximize_likelihood(sample: &Sample, initial_parameters: &[f64]) -> Result<Vec<f64>> {
    const GRID_SPACING: f64 = 0.004;
    let grid: Vec<f64> = (-1500..=1500).map(|index| f64::from(index) * GRID_SPACING).collect();
    let formula = Formula::parse(G_AND_K)?;
    let negative_log_likelihood = |point: &Vec<f64>| {
        let quantiles = formula.evaluate(point, &grid)?;
        let central_difference = |index: usize| quantiles[index + 1] - quantiles[index - 1];
        let negative_log_density = |x: &f64| {
            let index = quantiles.partition_point(|quantile| quantile < x).clamp(2, grid.len() - 2);
            let interpolation_weight = (quantiles[index] - x) / (quantiles[index] - quantiles[index - 1]);
            (grid[index] - interpolation_weight * GRID_SPACING).powi(2) / 2.0
                + (central_difference(index)
                    + interpolation_weight * (central_difference(index - 1) - central_difference(index)))
                .ln()
        };
        Ok(Score::from(if quantiles.is_sorted() {
            sample.columns()[0].iter().map(negative_log_density).sum()
        } else {
            f64::NAN
        }))
    };
    let mut search = Search::new(initial_parameters, &[0.05; 4], 0)?.tolerance(1e-6);
    while !search.is_settled() {
        let scores = search.ask().iter().map(negative_log_likelihood).collect::<Result<Vec<_>>>()?;
        search.tell(&scores);
    }
    Ok(search.centre())
}

/// A normal location model, with 10% of the rows shifted by 10.
pub fn measure_outlier_robustness(trial_count: u64) -> Result<()> {
    let draw_row =
        |rng: &mut DataRng| vec![rng.draw_normal() + if rng.draw_uniform() < 0.1 { 10.0 } else { 0.0 }];
    let model = Model::expression("q[0] + z[0]")?.bounds(&[PARAMETER_BOUNDS])?;
    let trials = Trials::new(trial_count, &model, |rng| rng.draw_sample(ROW_COUNT, draw_row))?;
    trials.print_summary("location", &[0.0]);
    let compute_median = |sample: &Sample| {
        *sample.columns()[0].clone().select_nth_unstable_by(ROW_COUNT / 2, f64::total_cmp).1
    };
    println!(
        "  the median: RMS error {:.3}",
        compute_rms_error(trials.samples.iter().map(compute_median), 0.0)
    );
    Ok(())
}

/// Generators that are discontinuous, heavy-tailed or two-dimensional, or that produce ties.
pub fn measure_generators(trial_count: u64) -> Result<()> {
    for (name, expression, true_parameters) in GENERATORS {
        Trials::from_expression(trial_count, expression, true_parameters)?
            .print_summary(name, true_parameters);
    }
    Ok(())
}
