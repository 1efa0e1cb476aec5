//! Measures `divergence` and `fit` on samples whose laws are known.
//!
//!     cargo run --release --example accuracy -- [CASE] [SAMPLES]
//!
//! With no CASE every case runs. SAMPLES is the number of fresh samples behind a figure, 20 by default.

mod divergences;
mod fits;
mod networks;

use std::process::ExitCode;
use std::time::Instant;

use baresim::Result;
use baresim::divergence::Sample;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

type Case = fn(u64) -> Result<()>;

const CASES: [(&str, Case); 9] = [
    ("shift", divergences::measure_mean_shift),
    ("hidden", divergences::measure_bimodal_mixture),
    ("same", divergences::measure_identical_distributions),
    ("large", divergences::measure_large_samples),
    ("g-and-k", fits::measure_g_and_k),
    ("outliers", fits::measure_outlier_robustness),
    ("generators", fits::measure_generators),
    ("ring", networks::measure_ring_mixture),
    ("rate", networks::measure_convergence_rate),
];

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let (case_name, trial_count) =
        (arguments.next(), arguments.next().map_or(Some(20), |count| count.parse().ok()));
    let selected_cases: Vec<_> =
        CASES.iter().filter(|case| case_name.as_ref().is_none_or(|name| name == case.0)).collect();
    let Some(trial_count) = trial_count.filter(|&count| count > 0 && !selected_cases.is_empty()) else {
        eprintln!("usage: accuracy [{}] [SAMPLES]", CASES.map(|case| case.0).join("|"));
        return ExitCode::FAILURE;
    };
    for (name, case) in selected_cases {
        println!("{name}, over {trial_count} samples");
        if let Err(error) = case(trial_count) {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// Random number generator for the data, seeded independently of the estimators.
struct DataRng(Xoshiro256PlusPlus);

impl DataRng {
    fn new(trial_index: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(!trial_index))
    }

    fn draw_normal(&mut self) -> f64 {
        self.0.sample(StandardNormal)
    }

    fn draw_normals(&mut self, count: usize) -> Vec<f64> {
        (0..count).map(|_| self.draw_normal()).collect()
    }

    fn draw_uniform(&mut self) -> f64 {
        self.0.random()
    }

    fn draw_sample(
        &mut self,
        row_count: usize,
        mut draw_row: impl FnMut(&mut Self) -> Vec<f64>,
    ) -> Result<Sample> {
        let values: Vec<f64> = (0..row_count).flat_map(|_| draw_row(self)).collect();
        Sample::new(&values, values.len() / row_count)
    }
}

/// Records the maximum duration of the timed calls, in seconds.
#[derive(Default)]
struct MaxTimer(f64);

impl MaxTimer {
    fn time_call<T>(&mut self, operation: impl FnOnce() -> T) -> T {
        let start_time = Instant::now();
        let result = operation();
        self.0 = self.0.max(start_time.elapsed().as_secs_f64());
        result
    }
}

impl std::fmt::Display for MaxTimer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "slowest {:.2} s", self.0)
    }
}

fn compute_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn compute_rms_error(estimates: impl IntoIterator<Item = f64>, true_value: f64) -> f64 {
    compute_mean(estimates.into_iter().map(|estimate| (estimate - true_value).powi(2))).sqrt()
}
