//! The divergence of the data from a generator, as a function of its parameters. Common random numbers make
//! the function deterministic.

use std::f64::consts::FRAC_1_SQRT_2;
use std::sync::OnceLock;

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, interpolate_points};
use baresim_core::random::create_rng;
use baresim_optimize::cma_es::{Score, Search};
use rand::RngExt;
use rayon::prelude::*;

use super::generator::{Generator, MAX_NOISE_POINT_COUNT, Noise};
use super::slices::{ColumnTransform, Slices};
use super::{Kind, RngStream, Sample};
use crate::samples::{SearchResult, compute_mean, minimize_with_cma_es, select_rows};

const MIN_NOISE_POINT_COUNT: usize = 4096;
/// Noise points per data row: for one-dimensional noise, which is exactly stratified, and for higher
/// dimensions.
const NOISE_POINTS_PER_ROW: [f64; 2] = [0.125, 2.0];
/// Noise points that suffice to distinguish basins: for one-dimensional noise, and for higher dimensions.
const COARSE_POINT_COUNTS: [usize; 2] = [256, 512];
const COARSE_BIN_COUNT: usize = 16;
/// This many bootstrap resamples give the standard errors to within 5%.
const BOOTSTRAP_COUNT: usize = 200;
/// The m of the m-out-of-n bootstrap. Larger resamples give the same result after rescaling to the data's
/// size.
const MAX_BOOTSTRAP_ROW_COUNT: usize = 1000;
/// The number of additional noise scrambles, which estimate the simulation error.
const SCRAMBLE_COUNT: u32 = 4;
/// The step length search changes the step by at most `MAX_STEP_FACTOR` per iteration, for at most
/// `MAX_STEP_ITERATIONS`.
const MAX_STEP_FACTOR: f64 = 16.0;
const MAX_STEP_ITERATIONS: usize = 24;

/// The objective function of a fit.
pub(super) struct Objective<'a> {
    pub(super) kind: Kind,
    /// The histogram of the data.
    pub(super) observed_histogram: Vec<f64>,
    execution: &'a SolveControl,
    data: &'a Sample,
    generator: &'a Generator,
    slices: Slices,
    noise: Noise,
    scramble_seed: u32,
    bootstrap_histograms: OnceLock<Vec<Vec<f64>>>,
}

impl<'a> Objective<'a> {
    /// The full-resolution objective, whose minimizer is the fit. 2N^0.4 bins balance bias and variance for a
    /// smooth distribution.
    pub(super) fn new(
        control: &'a SolveControl,
        data: &'a Sample,
        generator: &'a Generator,
        kind: Kind,
    ) -> Self {
        let row_count = data.rows() as f64;
        let base_point_count = (NOISE_POINTS_PER_ROW[usize::from(generator.noise_dimension() > 1)]
            * row_count)
            .max(MIN_NOISE_POINT_COUNT as f64);
        let point_count = ((base_point_count * control.effort().max(1.0)) as usize)
            .min(MAX_NOISE_POINT_COUNT)
            .next_power_of_two();
        let transform = if kind.is_metric() { ColumnTransform::Linear } else { ColumnTransform::Robust };
        Self::with_resolution(
            control,
            data,
            generator,
            kind,
            transform,
            ((2.0 * row_count.powf(0.4)) as usize, point_count),
        )
    }

    /// Returns a low-resolution approximation for the first stages of the search.
    pub(super) fn to_coarse(&self, kind: Kind) -> Self {
        let point_count = COARSE_POINT_COUNTS[usize::from(self.generator.noise_dimension() > 1)];
        let bin_count = COARSE_BIN_COUNT.min(self.data.rows() / 2);
        Self::with_resolution(
            self.execution,
            self.data,
            self.generator,
            kind,
            ColumnTransform::Robust,
            (bin_count, point_count),
        )
    }

    fn with_resolution(
        control: &'a SolveControl,
        data: &'a Sample,
        generator: &'a Generator,
        kind: Kind,
        transform: ColumnTransform,
        (bin_count, point_count): (usize, usize),
    ) -> Self {
        let slices = Slices::new(
            data.columns(),
            transform,
            bin_count,
            &mut create_rng(control.seed(), RngStream::Slices as u64),
        );
        let observed_histogram = slices.compute_histogram(data.columns().to_vec());
        let scramble_seed = create_rng(control.seed(), RngStream::Noise as u64).random();
        let noise = generator.generate_sobol_noise(point_count, scramble_seed);
        Self {
            kind,
            observed_histogram,
            execution: control,
            data,
            generator,
            slices,
            noise,
            scramble_seed,
            bootstrap_histograms: OnceLock::new(),
        }
    }

    /// The mass of half a noise point, added to each bin so that every divergence is finite.
    pub(super) fn pseudocount(&self) -> f64 {
        0.5 / self.noise.row_count as f64
    }

    /// Returns the generator's histogram at `parameters`. The error is the fraction of its outputs that are
    /// not finite.
    pub(super) fn compute_histogram(&self, parameters: &[f64]) -> Result<Vec<f64>, f64> {
        self.compute_histogram_with_noise(parameters, &self.noise)
    }

    fn compute_histogram_with_noise(&self, parameters: &[f64], noise: &Noise) -> Result<Vec<f64>, f64> {
        let points = self.generator.generate_samples(parameters, noise);
        match points.iter().map(|column| column.iter().filter(|x| !x.is_finite()).count()).sum::<usize>() {
            0 => Ok(self.slices.compute_histogram(points)),
            undefined_count => Err(undefined_count as f64 / (noise.row_count * points.len()) as f64),
        }
    }

    pub(super) fn compute_divergence(&self, observed_histogram: &[f64], generated_histogram: &[f64]) -> f64 {
        self.slices.compute_divergence(self.kind, observed_histogram, generated_histogram, self.pseudocount())
    }

    pub(super) fn compute_score(&self, parameters: &[f64]) -> Score {
        match self.compute_histogram(parameters) {
            Ok(histogram) => self.compute_divergence(&self.observed_histogram, &histogram).into(),
            Err(violation) => Score { violation, value: 0.0 },
        }
    }

    /// Runs `search` on this objective for at most `max_generations`.
    pub(super) fn run_search(&self, search: &mut Search, max_generations: usize) -> SearchResult {
        minimize_with_cma_es(self.execution, search, max_generations, |population| {
            population.par_iter().map(|point| self.compute_score(point)).collect()
        })
    }

    /// Returns the χ² distance between histograms `a` and `b`. The smallest distance that N rows can resolve
    /// is 1/N.
    pub(super) fn compute_chi_square_distance(&self, a: &[f64], b: &[f64]) -> f64 {
        let terms = a.iter().zip(b).map(|(a, b)| (a - b).powi(2) / ((a + b) / 2.0 + self.pseudocount()));
        terms.sum::<f64>() / self.slices.slice_count() as f64
    }

    /// Returns the smallest distance that both the data and the simulation resolve, from the generator's
    /// `histogram` and `rescrambled_histograms`.
    pub(super) fn compute_noise_floor(&self, histogram: &[f64], rescrambled_histograms: &[Vec<f64>]) -> f64 {
        let distances: Vec<f64> = rescrambled_histograms
            .iter()
            .map(|other| self.compute_chi_square_distance(histogram, other))
            .collect();
        compute_mean(&distances).max(1.0 / self.data.rows() as f64)
    }

    /// Returns the generator's histograms under `SCRAMBLE_COUNT` other scrambles of the noise.
    pub(super) fn compute_rescrambled_histograms(&self, parameters: &[f64]) -> Vec<Vec<f64>> {
        let generate_noise = |k: u32| {
            self.generator
                .generate_sobol_noise(self.noise.row_count, self.scramble_seed.wrapping_add(k << 16))
        };
        (1..=SCRAMBLE_COUNT)
            .into_par_iter()
            .filter_map(|k| self.compute_histogram_with_noise(parameters, &generate_noise(k)).ok())
            .collect()
    }

    /// Bootstrap histograms, rescaled to the data's sample size. Computed on first use.
    pub(super) fn bootstrap_histograms(&self) -> &[Vec<f64>] {
        self.bootstrap_histograms.get_or_init(|| {
            let mut rng = create_rng(self.execution.seed(), RngStream::Resampling as u64);
            let (row_count, resample_size) =
                (self.data.rows(), self.data.rows().min(MAX_BOOTSTRAP_ROW_COUNT));
            let resample = |_| {
                let row_indices: Vec<usize> =
                    (0..resample_size).map(|_| rng.random_range(0..row_count)).collect();
                let histogram = self.slices.compute_histogram(select_rows(self.data.columns(), &row_indices));
                interpolate_points(
                    &self.observed_histogram,
                    &histogram,
                    (resample_size as f64 / row_count as f64).sqrt(),
                )
            };
            (0..BOOTSTRAP_COUNT).map(resample).collect()
        })
    }

    /// Returns the null divergence: the bootstrap mean of a sample's divergence from its true distribution.
    pub(super) fn compute_null_divergence(&self) -> f64 {
        compute_mean(
            &self
                .bootstrap_histograms()
                .iter()
                .map(|histogram| self.compute_divergence(histogram, &self.observed_histogram))
                .collect::<Vec<f64>>(),
        )
    }

    /// The bootstrap p-value of `value`, the divergence at `parameters`. Each replicate has the sampling error of the
    /// data and the simulation error of the generator. It is not refitted, so the test is conservative.
    pub(super) fn compute_p_value(&self, parameters: &[f64], value: f64) -> Option<f64> {
        let histogram = self.compute_histogram(parameters).ok()?;
        let rescrambled_histograms = self.compute_rescrambled_histograms(parameters);
        let exceeds_value = |&(resample, rescrambled): &(&Vec<f64>, &Vec<f64>)| {
            // The difference of two scrambles has twice the variance of one.
            let add_error = |((mass, first), second): ((&f64, &f64), &f64)| {
                (mass + (first - second) * FRAC_1_SQRT_2).max(0.0)
            };
            let reference: Vec<f64> =
                self.observed_histogram.iter().zip(rescrambled).zip(&histogram).map(add_error).collect();
            self.compute_divergence(resample, &reference) >= value
        };
        let replicates = self.bootstrap_histograms().iter().zip(rescrambled_histograms.iter().cycle());
        let exceedance_count = replicates.filter(exceeds_value).count();
        (!rescrambled_histograms.is_empty())
            .then(|| (exceedance_count + 1) as f64 / (BOOTSTRAP_COUNT + 1) as f64)
    }

    /// Returns the histograms at `point` ∓ `step` × `direction`, or `None` where the generator is undefined.
    pub(super) fn compute_central_histograms(
        &self,
        point: &[f64],
        direction: &[f64],
        step: f64,
    ) -> [Option<Vec<f64>>; 2] {
        [-step, step].map(|step| {
            let mut shifted_point = point.to_vec();
            add_scaled(&mut shifted_point, step, direction);
            self.compute_histogram(&shifted_point).ok()
        })
    }

    /// Returns the step along `direction` that changes the histogram at `point` by about `target_distance`,
    /// by bracketing from `initial_step`. Returns `None` if no step changes it that much.
    pub(super) fn find_step_length(
        &self,
        point: &[f64],
        direction: &[f64],
        initial_step: f64,
        target_distance: f64,
    ) -> Option<f64> {
        let histogram = self.compute_histogram(point).ok()?;
        let (mut step, mut lower_bracket, mut upper_bracket) = (initial_step, None, None);
        for _ in (0..MAX_STEP_ITERATIONS).take_while(|_| !self.execution.is_stopped()) {
            let shifted_histograms =
                self.compute_central_histograms(point, direction, step).into_iter().flatten();
            let actual_distance = shifted_histograms
                .map(|shifted_histogram| self.compute_chi_square_distance(&histogram, &shifted_histogram))
                .reduce(f64::max)
                .unwrap_or(f64::INFINITY);
            if (0.5..2.0).contains(&(actual_distance / target_distance)) {
                return Some(step);
            }
            *(if actual_distance < target_distance { &mut lower_bracket } else { &mut upper_bracket }) =
                Some(step);
            step = match lower_bracket.zip(upper_bracket) {
                Some((lower, upper)) => lower.sqrt() * upper.sqrt(),
                None => {
                    step * (target_distance / actual_distance)
                        .sqrt()
                        .clamp(1.0 / MAX_STEP_FACTOR, MAX_STEP_FACTOR)
                }
            };
        }
        upper_bracket
    }
}
