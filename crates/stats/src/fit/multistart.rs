//! Multistart search for an expression's parameters, without an initial guess.
//!
//! Each restart selects the best of many random samples and minimizes coarse objectives from each: first the
//! Wasserstein distance, which is informative far from the data, then the requested divergence. The best
//! results are refined on the full-resolution objective. Restarts continue until sampling error explains the
//! remaining divergence.

use baresim_core::random::{HostRng, create_rng};
use baresim_core::{Result, SolveControl};
use baresim_optimize::cma_es::Search;
use rand::RngExt;
use rayon::prelude::*;

use super::model::Bounds;
use super::objective::Objective;
use super::start_sampler::{StartPoint, StartSampler, clamp_std_dev};
use super::{Kind, RngStream, Sample};
use crate::samples::{SearchResult, build_basis_vector};

const SAMPLES_PER_START: usize = 64;
const STARTS_PER_RESTART: usize = 12;
/// The restart limit at effort 1. Only a misspecified generator reaches it.
const MAX_RESTART_COUNT: f64 = 4.0;
/// One start in this many skips the Wasserstein stage, which is sensitive to outliers.
const SKIP_WASSERSTEIN_PERIOD: usize = 4;
const REFINEMENTS_PER_RESTART: usize = 2;
/// A coarse minimum is refined only if its value is within this factor of the best.
const MAX_REFINEMENT_RATIO: f64 = 1.5;
/// A value within this factor of the null divergence is statistically indistinguishable from the global
/// minimum.
const GOOD_FIT_RATIO: f64 = 1.3;
/// Two coarse minima whose histograms are within this χ² distance are in the same basin.
const BASIN_DISTANCE_THRESHOLD: f64 = 0.004;
/// Two points give the same distribution if their histograms are within this multiple of the noise floor.
const EQUIVALENCE_THRESHOLD: f64 = 3.0;

/// The budget, tolerance and initial step size of one search stage.
struct StageSettings {
    /// The generation limit is this times the parameter count plus 2.
    generations_per_parameter: usize,
    tolerance: f64,
    /// The χ² distance by which the initial steps change the histogram.
    initial_step_distance: f64,
}

const COARSE_STAGE: StageSettings =
    StageSettings { generations_per_parameter: 10, tolerance: 1e-2, initial_step_distance: 0.05 };
const FINE_STAGE: StageSettings =
    StageSettings { generations_per_parameter: 100, tolerance: 1e-4, initial_step_distance: 0.005 };

/// The objectives, bounds and start sampler of the multistart search.
pub(super) struct MultistartSearch<'a> {
    pub(super) execution: &'a SolveControl,
    pub(super) objective: &'a Objective<'a>,
    pub(super) bounds: Vec<Bounds>,
    wasserstein_objective: Objective<'a>,
    coarse_objective: Objective<'a>,
    start_sampler: StartSampler<'a>,
}

impl<'a> MultistartSearch<'a> {
    pub(super) fn new(
        control: &'a SolveControl,
        data: &'a Sample,
        objective: &'a Objective,
        bounds: Vec<Bounds>,
    ) -> Self {
        let (wasserstein_objective, coarse_objective) =
            (objective.to_coarse(Kind::Wasserstein), objective.to_coarse(objective.kind));
        Self {
            execution: control,
            objective,
            bounds,
            wasserstein_objective,
            coarse_objective,
            start_sampler: StartSampler::new(data),
        }
    }

    /// Returns the best point over all restarts.
    pub(super) fn find_minimum(&self) -> Result<SearchResult> {
        let mut rng = create_rng(self.execution.seed(), RngStream::Search as u64);
        let mut basins = Vec::new();
        let mut best = self.run_restart(&mut basins, &mut rng)?.swap_remove(0);
        for _ in 1..(MAX_RESTART_COUNT * self.execution.effort()).ceil() as usize {
            let is_good_fit = best.score.violation == 0.0
                && best.score.value < GOOD_FIT_RATIO * self.objective.compute_null_divergence();
            if is_good_fit && best.is_converged || self.execution.is_stopped() {
                break;
            }
            self.execution.report_progress(baresim_core::Phase::FitMultistart, Some(best.score.value));
            let refined = self.run_restart(&mut basins, &mut rng)?;
            best = refined.into_iter().fold(best, SearchResult::select_better);
        }
        Ok(best)
    }

    /// Returns the refined minima of one restart, best first. `basins` accumulates the coarse minima that
    /// were refined.
    fn run_restart(&self, basins: &mut Vec<SearchResult>, rng: &mut HostRng) -> Result<Vec<SearchResult>> {
        let sample = |_| self.start_sampler.sample_start(&self.bounds, rng);
        let samples: Vec<StartPoint> = (0..STARTS_PER_RESTART * SAMPLES_PER_START).map(sample).collect();
        let seed: u64 = rng.random();
        let run_local_search = |(k, samples): (usize, &[StartPoint])| {
            let scored = samples
                .iter()
                .map(|sample| (self.wasserstein_objective.compute_score(&sample.point), sample));
            let start = scored.min_by(|a, b| a.0.compare(&b.0)).map_or(&samples[0], |best| best.1);
            self.minimize_coarse(
                start,
                &self.bounds,
                !(k + 1).is_multiple_of(SKIP_WASSERSTEIN_PERIOD),
                &mut create_rng(seed, k as u64),
            )
        };
        let mut coarse_minima = samples
            .par_chunks(SAMPLES_PER_START)
            .enumerate()
            .map(run_local_search)
            .collect::<Result<Vec<_>>>()?;
        coarse_minima.sort_by(|a, b| a.score.compare(&b.score));

        let mut refined = Vec::new();
        for coarse_minimum in coarse_minima {
            if refined.len() < REFINEMENTS_PER_RESTART
                && basins.iter().all(|basin| self.is_promising(&coarse_minimum, basin))
            {
                self.execution
                    .report_progress(baresim_core::Phase::FitRefinement, Some(coarse_minimum.score.value));
                refined.push(self.refine_point(
                    &self.canonicalize_signs(coarse_minimum.point.clone()),
                    &self.bounds,
                    rng,
                )?);
                basins.push(coarse_minimum);
            }
        }
        refined.sort_by(|a, b| a.score.compare(&b.score));
        Ok(refined)
    }

    /// Whether `coarse_minimum` lies outside `basin` and could improve on it.
    fn is_promising(&self, coarse_minimum: &SearchResult, basin: &SearchResult) -> bool {
        match (
            self.coarse_objective.compute_histogram(&coarse_minimum.point),
            self.coarse_objective.compute_histogram(&basin.point),
        ) {
            (Ok(new_histogram), Ok(basin_histogram)) => {
                coarse_minimum.score.value < MAX_REFINEMENT_RATIO * basin.score.value
                    && self.coarse_objective.compute_chi_square_distance(&new_histogram, &basin_histogram)
                        > BASIN_DISTANCE_THRESHOLD
            }
            (new_histogram, _) => new_histogram.is_ok(),
        }
    }

    /// Minimizes the coarse objectives from `start`.
    pub(super) fn minimize_coarse(
        &self,
        start: &StartPoint,
        bounds: &[Bounds],
        use_wasserstein: bool,
        rng: &mut HostRng,
    ) -> Result<SearchResult> {
        if !use_wasserstein {
            return run_stage(&self.coarse_objective, &COARSE_STAGE, start, bounds, rng);
        }
        let wasserstein_minimum = run_stage(&self.wasserstein_objective, &COARSE_STAGE, start, bounds, rng)?;
        run_stage(
            &self.coarse_objective,
            &COARSE_STAGE,
            &self.build_start(&wasserstein_minimum.point, &COARSE_STAGE, bounds),
            bounds,
            rng,
        )
    }

    /// Minimizes the full-resolution objective from `point` until convergence.
    pub(super) fn refine_point(
        &self,
        point: &[f64],
        bounds: &[Bounds],
        rng: &mut HostRng,
    ) -> Result<SearchResult> {
        run_stage(self.objective, &FINE_STAGE, &self.build_start(point, &FINE_STAGE, bounds), bounds, rng)
    }

    /// Returns a start at `point` whose step in each parameter changes the distribution equally.
    fn build_start(&self, point: &[f64], stage: &StageSettings, bounds: &[Bounds]) -> StartPoint {
        let compute_std_dev = |(k, &value): (usize, &f64)| {
            let magnitude = if value == 0.0 { 1.0 } else { value.abs() };
            let step = self.coarse_objective.find_step_length(
                point,
                &build_basis_vector(point.len(), k),
                magnitude / 8.0,
                stage.initial_step_distance,
            );
            clamp_std_dev(step.unwrap_or(magnitude), bounds[k])
        };
        StartPoint {
            point: point.to_vec(),
            std_devs: point.iter().enumerate().map(compute_std_dev).collect(),
        }
    }

    /// Normal noise is symmetric, so a scale and its negative often give the same distribution. Returns the
    /// equivalent of `point` whose earlier entries are positive.
    fn canonicalize_signs(&self, mut point: Vec<f64>) -> Vec<f64> {
        let Ok(histogram) = self.objective.compute_histogram(&point) else { return point };
        let max_distance = EQUIVALENCE_THRESHOLD
            * self
                .objective
                .compute_noise_floor(&histogram, &self.objective.compute_rescrambled_histograms(&point));
        let is_equivalent = |other: &Vec<f64>| {
            other.iter().zip(&self.bounds).all(|(value, (lower, upper))| (lower..=upper).contains(&value))
                && self.objective.compute_histogram(other).is_ok_and(|other| {
                    self.objective.compute_chi_square_distance(&histogram, &other) < max_distance
                })
        };
        for k in (0..point.len()).take_while(|_| !self.execution.is_stopped()) {
            let negate_pair = |second_index: usize| {
                point
                    .iter()
                    .enumerate()
                    .map(|(j, &x)| if j == k || j == second_index { -x } else { x })
                    .collect()
            };
            if point[k] < 0.0
                && let Some(other) = (k..point.len()).map(negate_pair).find(is_equivalent)
            {
                point = other;
            }
        }
        point
    }
}

fn run_stage(
    objective: &Objective,
    stage: &StageSettings,
    start: &StartPoint,
    bounds: &[Bounds],
    rng: &mut HostRng,
) -> Result<SearchResult> {
    let (lower, upper): (Vec<f64>, Vec<f64>) = bounds.iter().copied().unzip();
    let search = Search::new(&start.point, &start.std_devs, rng.random())?.within(&lower, &upper)?;
    Ok(objective.run_search(
        &mut search.tolerance(stage.tolerance),
        stage.generations_per_parameter * (bounds.len() + 2),
    ))
}
