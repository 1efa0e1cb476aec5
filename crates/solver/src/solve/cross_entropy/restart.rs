//! The populations of one restart of the cross-entropy method: where they start, and what they yield.

use baresim_optimize::cma_es::Score;
use rand::RngExt;

use super::distribution::SamplingDistribution;
use crate::solve::context::{HostRng, SolveContext};
use crate::solve::state::SearchState;

/// From the second restart on, this fraction of the populations starts at a known minimum.
const BASIN_HOP_FRACTION: f64 = 0.75;

/// Each restart that finds no feasible point widens the next one's scale range by this many decades.
const LOG_SCALE_INCREMENT: f64 = 0.5;

/// A population's best sample, from which a local search starts.
pub(in crate::solve) struct StartPoint {
    pub(in crate::solve) point: Vec<f64>,
    /// The standard deviations of the population's final distribution.
    pub(in crate::solve) std_devs: Vec<f64>,
    /// Whether the population started at a known minimum.
    pub(in crate::solve) is_basin_hop: bool,
}

/// The sampling distributions of one restart.
pub(in crate::solve) struct Restart<'a> {
    context: &'a SolveContext<'a>,
    pub(in crate::solve) distributions: Vec<SamplingDistribution>,
    /// The first this many populations start at a known minimum.
    basin_hop_count: usize,
    log_scale_range: f64,
}

impl<'a> Restart<'a> {
    pub(in crate::solve) fn new(
        context: &'a SolveContext<'a>,
        state: &SearchState,
        restart_index: usize,
        population_count: usize,
        rng: &mut HostRng,
    ) -> Self {
        let minima = &state.pool.minima;
        let failure_count = if minima.is_empty() {
            restart_index % context.settings.cross_entropy.max_round_count
        } else {
            0
        };
        let log_scale_range = 1.0 + LOG_SCALE_INCREMENT * failure_count as f64;
        let can_hop = !minima.is_empty() && restart_index > 0;
        let basin_hop_count =
            if can_hop { (BASIN_HOP_FRACTION * population_count as f64).ceil() as usize } else { 0 };
        let create_distribution = |index: usize| {
            if index < basin_hop_count {
                // The minimum of rank j has the probability 2^−(j + 1).
                let rank = (rng.random::<u32>().trailing_zeros() as usize).min(minima.len() - 1);
                SamplingDistribution::from_basin_hop(context, &minima[rank].point, rng)
            } else if index + 1 == population_count && (1..=minima.len()).contains(&restart_index) {
                SamplingDistribution::from_opposite_point(context, &minima[restart_index - 1].point, rng)
            } else {
                SamplingDistribution::from_random_start(context, log_scale_range, rng)
            }
        };
        let distributions = (0..population_count).map(create_distribution).collect();
        Self { context, distributions, basin_hop_count, log_scale_range }
    }

    /// Moves the distribution of `population` toward its `elites`, or replaces it if there are none.
    pub(in crate::solve) fn update_distribution(
        &mut self,
        population: usize,
        elites: &[Vec<f64>],
        rng: &mut HostRng,
    ) {
        match elites {
            [] => {
                self.distributions[population] =
                    SamplingDistribution::from_random_start(self.context, self.log_scale_range, rng)
            }
            _ => self.distributions[population].update_from_elites(elites),
        }
    }

    /// Returns a start for each population, best first: its entry of `best_samples`, or else its center.
    pub(in crate::solve) fn collect_starts(
        self,
        best_samples: Vec<Option<(Vec<f64>, Score)>>,
    ) -> Vec<StartPoint> {
        let to_start = |(index, (distribution, best_sample)): (usize, (SamplingDistribution, Option<_>))| {
            let std_devs = distribution.compute_std_devs();
            let (point, score) = best_sample.unwrap_or((distribution.center, Score::from(f64::NAN)));
            (score, StartPoint { point, std_devs, is_basin_hop: index < self.basin_hop_count })
        };
        let mut starts =
            Vec::from_iter(self.distributions.into_iter().zip(best_samples).enumerate().map(to_start));
        starts.sort_by(|a, b| a.0.compare(&b.0));
        starts.into_iter().map(|(_, start)| start).collect()
    }
}
