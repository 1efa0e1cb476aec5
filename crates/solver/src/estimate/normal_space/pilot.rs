//! Subset simulation (Au and Beck, 2001): approximate samples of a standard normal vector inside a region.
//!
//! If the margin is flat, as that of a boolean callback is, or the region is too rare, the search starts
//! again from a wider normal law, which sequential Monte Carlo then anneals to the standard one.

use baresim_core::SolveControl;
use baresim_core::linalg::{add_scaled, dot};
use baresim_core::random::HostRng;
use rand::RngExt;
use rand::seq::SliceRandom;
use rand_distr::StandardNormal;

use super::region::{Region, RegionEvaluator};
use super::weighted_sample::WeightedSample;

/// The standard deviation and the level limit of each attempt.
const ATTEMPTS: [(f64, usize); 6] = [(1.0, 70), (2.0, 30), (4.0, 30), (16.0, 30), (128.0, 30), (2048.0, 30)];
const SURVIVAL_FRACTION: f64 = 0.25;
const MIN_SURVIVOR_COUNT: usize = 3;
const SWEEPS_PER_LEVEL: usize = 4;
const FINAL_SWEEP_COUNT: usize = 10;
const TARGET_ACCEPTANCE_RATE: f64 = 0.4;
const MAX_ANNEALING_STEPS: usize = 1000;
/// The largest dimension in which the moves follow every thin principal axis of the particles.
const MAX_DENSE_DIMENSION: usize = 24;
/// An axis is thin if its variance is below this fraction of the typical one. Following every sample
/// variance would collapse the particles.
const THIN_VARIANCE_FRACTION: f64 = 0.25;

#[derive(Clone)]
pub(super) struct Pilot {
    /// The concatenated particles.
    pub(super) points: Vec<f64>,
    pub(super) log_probability: f64,
}

/// Returns particles inside `region`. If it is not reached, the error is a rough upper bound on its log
/// probability. The search stops once that bound is below `log_floor`.
pub(super) fn run_pilot(
    control: &SolveControl,
    region: &Region,
    particle_count: usize,
    log_floor: f64,
    rng: &mut HostRng,
) -> Result<Pilot, f64> {
    let mut log_bound = 0.0;
    for (std_dev, max_level_count) in ATTEMPTS {
        let mut particles = Particles::new(control, region, particle_count, std_dev, rng);
        let is_standard = std_dev == 1.0;
        if particles.raise_levels(
            max_level_count,
            if is_standard { log_floor } else { f64::NEG_INFINITY },
            rng,
        ) && particles.anneal_to_standard(rng)
        {
            particles.move_particles(0.0, FINAL_SWEEP_COUNT, rng);
            return Ok(Pilot { points: particles.points, log_probability: particles.log_probability });
        }
        log_bound = if is_standard { particles.log_probability } else { log_bound };
        if log_bound < log_floor || control.is_stopped() {
            break;
        }
    }
    Err(log_bound)
}

struct Particles<'a> {
    control: &'a SolveControl,
    evaluator: RegionEvaluator<'a>,
    dimension: usize,
    points: Vec<f64>,
    margins: Vec<f64>,
    std_dev: f64,
    /// The size of a move relative to the spread of the particles.
    step_factor: f64,
    log_probability: f64,
}

impl<'a> Particles<'a> {
    fn new(
        control: &'a SolveControl,
        region: &'a Region,
        count: usize,
        std_dev: f64,
        rng: &mut HostRng,
    ) -> Self {
        let points = Vec::from_iter(
            (0..count * region.dimension).map(|_| std_dev * rng.sample::<f64, _>(StandardNormal)),
        );
        let mut evaluator = region.create_evaluator();
        let margins = evaluator.compute_margins(&points);
        Self {
            control,
            evaluator,
            dimension: region.dimension,
            points,
            margins,
            std_dev,
            step_factor: 0.6,
            log_probability: 0.0,
        }
    }

    /// Conditions on higher and higher margins. Returns whether all the particles reached the region.
    fn raise_levels(&mut self, max_level_count: usize, log_floor: f64, rng: &mut HostRng) -> bool {
        let count = self.margins.len();
        for _ in 0..max_level_count {
            let mut sorted = self.margins.clone();
            sorted.sort_unstable_by(f64::total_cmp);
            let quantile = sorted[((1.0 - SURVIVAL_FRACTION) * count as f64) as usize];
            // On a plateau the quantile excludes no particle, so the level is the next higher margin.
            let next_margin = sorted.iter().find(|&&margin| margin > sorted[0] || margin >= 0.0);
            let level = next_margin.map_or(0.0, |margin| margin.max(quantile).min(0.0));
            let mut survivors = Vec::from_iter((0..count).filter(|&index| self.margins[index] >= level));
            self.log_probability += (survivors.len().max(MIN_SURVIVOR_COUNT) as f64 / count as f64).ln();
            if survivors.len() < MIN_SURVIVOR_COUNT
                || self.log_probability < log_floor
                || self.control.is_stopped()
            {
                return false;
            }
            survivors.shuffle(rng);
            self.select_particles(survivors.into_iter().cycle().take(count));
            if level == 0.0 {
                return true;
            }
            self.move_particles(level, SWEEPS_PER_LEVEL, rng);
        }
        false
    }

    /// Lowers the standard deviation to 1 in steps whose log weights have a standard deviation of 1.
    fn anneal_to_standard(&mut self, rng: &mut HostRng) -> bool {
        for _ in 0..MAX_ANNEALING_STEPS {
            if self.std_dev == 1.0 || self.control.is_stopped() {
                break;
            }
            self.move_particles(0.0, SWEEPS_PER_LEVEL, rng);
            let energies =
                Vec::from_iter(self.points.chunks_exact(self.dimension).map(|point| dot(point, point) / 2.0));
            let (count, precision) = (energies.len() as f64, self.std_dev.powi(-2));
            let (mean, min_energy) =
                (energies.iter().sum::<f64>() / count, energies.iter().copied().fold(f64::MAX, f64::min));
            let spread = (energies.iter().map(|energy| (energy - mean).powi(2)).sum::<f64>() / count).sqrt();
            let next_precision = (precision + 1.0 / spread).min(1.0);
            let weights = Vec::from_iter(
                energies.iter().map(|energy| ((next_precision - precision) * (min_energy - energy)).exp()),
            );
            let mean_weight = weights.iter().sum::<f64>() / count;
            self.log_probability += mean_weight.ln() - (next_precision - precision) * min_energy
                + self.dimension as f64 / 2.0 * (next_precision / precision).ln();
            // Systematic resampling.
            let (mut position, mut indices) = (rng.random::<f64>(), Vec::new());
            for (index, weight) in weights.iter().enumerate() {
                position += weight / mean_weight;
                indices.resize(position as usize, index);
            }
            indices.resize(weights.len(), weights.len() - 1);
            self.select_particles(indices.into_iter());
            self.std_dev = next_precision.powf(-0.5);
        }
        self.std_dev == 1.0
    }

    fn select_particles(&mut self, indices: impl Iterator<Item = usize>) {
        let (mut points, mut margins) = (Vec::with_capacity(self.points.len()), Vec::new());
        for index in indices {
            points.extend_from_slice(&self.points[index * self.dimension..][..self.dimension]);
            margins.push(self.margins[index]);
        }
        (self.points, self.margins) = (points, margins);
    }

    /// Applies Metropolis moves that keep the normal law given a margin of at least `level`: `sweep_count`
    /// preconditioned Crank-Nicolson sweeps (Cotter, Roberts, Stuart and White, 2013), and one of symmetries.
    fn move_particles(&mut self, level: f64, sweep_count: usize, rng: &mut HostRng) {
        let (typical_variance, thin_axes) = self.find_thin_axes();
        let (std_dev, mut noise) = (self.std_dev, vec![0.0; self.dimension]);
        for _ in 0..sweep_count {
            let compute_factors = |variance: f64| {
                let step = (self.step_factor * variance.sqrt() / std_dev).min(1.0);
                ((1.0 - step * step).sqrt(), step * std_dev)
            };
            let (retention, step) = compute_factors(typical_variance);
            let axis_factors = Vec::from_iter(thin_axes.iter().map(|axis| compute_factors(axis.1)));
            let acceptance_rate = self.sweep_particles(level, |point, trial| {
                noise.fill_with(|| rng.sample(StandardNormal));
                trial.iter_mut().zip(&noise).for_each(|(x, noise)| *x = retention * *x + step * noise);
                for ((axis, _), (axis_retention, axis_step)) in thin_axes.iter().zip(&axis_factors) {
                    let correction = (axis_retention - retention) * dot(axis, point)
                        + (axis_step - step) * dot(axis, &noise);
                    add_scaled(trial, correction, axis);
                }
            });
            self.step_factor =
                (self.step_factor * (2.0 * (acceptance_rate - TARGET_ACCEPTANCE_RATE)).exp()).min(3.0);
        }
        self.sweep_particles(level, |_, trial| apply_random_symmetry(trial, rng));
    }

    /// Returns the typical variance of the particles, and the axes along which it is much smaller.
    fn find_thin_axes(&self) -> (f64, Vec<(Vec<f64>, f64)>) {
        let sample = WeightedSample::from_points(&self.points, self.dimension, 1.0);
        let (mean, is_dense) = (sample.compute_mean(), self.dimension <= MAX_DENSE_DIMENSION);
        let mut axes = sample.compute_axes(&mean, &vec![1.0; self.dimension], is_dense);
        let typical_variance = match axes.get(self.dimension / 2).filter(|_| is_dense) {
            Some(median_axis) => median_axis.1,
            None => sample.compute_variances(&mean).iter().sum::<f64>() / self.dimension as f64,
        };
        axes.retain(|axis| axis.1 < THIN_VARIANCE_FRACTION * typical_variance);
        axes.iter_mut().for_each(|axis| axis.1 = axis.1.max(1e-12 * typical_variance));
        (typical_variance.max(1e-24), axes)
    }

    /// Moves each particle to the trial that `propose` makes of a copy, if its margin is at least `level`.
    /// Returns the acceptance rate.
    fn sweep_particles(&mut self, level: f64, mut propose: impl FnMut(&[f64], &mut [f64])) -> f64 {
        const BATCH_SIZE: usize = 32;
        let (dimension, mut trials, mut accepted_count) = (self.dimension, Vec::new(), 0);
        let batches = self.points.chunks_mut(BATCH_SIZE * dimension).zip(self.margins.chunks_mut(BATCH_SIZE));
        for (points, margins) in batches.take_while(|_| !self.control.is_stopped()) {
            points.clone_into(&mut trials);
            points
                .chunks_exact(dimension)
                .zip(trials.chunks_exact_mut(dimension))
                .for_each(|(point, trial)| propose(point, trial));
            for (index, margin) in self
                .evaluator
                .compute_margins(&trials)
                .into_iter()
                .enumerate()
                .filter(|trial| trial.1 >= level)
            {
                points[index * dimension..][..dimension]
                    .copy_from_slice(&trials[index * dimension..][..dimension]);
                margins[index] = margin;
                accepted_count += 1;
            }
        }
        f64::from(accepted_count) / self.margins.len() as f64
    }
}

/// Applies a random reflection or transposition. Each is its own inverse and keeps the normal law, and it
/// lets a particle cross between modes that are mirror images.
fn apply_random_symmetry(point: &mut [f64], rng: &mut HostRng) {
    let largest = (0..point.len()).max_by(|&i, &j| point[i].abs().total_cmp(&point[j].abs())).unwrap_or(0);
    let other = rng.random_range(..point.len());
    match rng.random_range(0..5) {
        0 => point.iter_mut().for_each(|x| *x = -*x),
        1 => point[largest] = -point[largest],
        2 => point[other] = -point[other],
        3 => [largest, other].into_iter().for_each(|index| point[index] = -point[index]),
        _ => point.swap(largest, other),
    }
}
