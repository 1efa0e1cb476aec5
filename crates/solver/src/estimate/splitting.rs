//! Two-stage importance sampling with splitting and Russian roulette, for a minimizer with several active
//! constraints.
//!
//! A tilted sample has significant weight only within 1/n of each constraint boundary, so the effective
//! sample size decreases by a factor of √n per constraint. Each block sum is therefore decomposed into a
//! large first-stage sum and a small second-stage sum. Russian roulette keeps the first-stage samples that
//! lie near every boundary, and each survivor gets many second-stage samples. The estimator stays unbiased,
//! and the sampling efficiency (effective samples per sample) increases to about its square root.

use std::f64::consts::TAU;

use baresim_core::Result;
use baresim_core::linalg::dot;
use baresim_core::random::create_rng;
use baresim_engine::law::Block;
use baresim_engine::{ExecutionContext, IntegrandSpec, WeightAccumulator};
use rand::RngExt;

use super::LogProbabilityEstimate;
use super::active_set::{ActiveSetDetector, ScaledCoordinates};
use super::event::Event;
use super::gram_schmidt::NormalBasis;
use super::mixture::{Mixture, Tilt, compute_std_dev};

/// The first-stage block sums of a sample, and its survival probability.
type Survivor = (Vec<f64>, f64);

/// Single-stage sampling is used if its predicted effective sample size, or its predicted efficiency, exceeds
/// these values.
const SUFFICIENT_EFFECTIVE_SAMPLE_SIZE: f64 = 1000.0;
const SUFFICIENT_EFFICIENCY: f64 = 1e-3;
/// Active-set detection costs two evaluations per block, which must be a small fraction of the sampling pass.
const MIN_REPLICATES_PER_BLOCK: u64 = 200;
/// A constraint is included if the log weight decreases by more than this over one standard deviation from
/// its boundary.
const MIN_DECAY_RATE: f64 = 10.0;
/// The standard deviation of the second stage is at least this many e-folding lengths of the weight.
const MIN_SECOND_STAGE_DECAY_LENGTHS: f64 = 3.0;
/// The minimum survival probability, as a fraction of the mean survival probability. It bounds the weight of
/// a survivor.
const MIN_RELATIVE_SURVIVAL_PROBABILITY: f64 = 0.05;
/// The number of block sums held in memory at once.
const BLOCK_SUMS_PER_BATCH: usize = 1 << 18;

/// The splitting parameters for one mixture component.
pub(super) struct Splitting {
    /// The normals of the constraints whose decay rate exceeds `MIN_DECAY_RATE`, in standard deviations of
    /// V_n.
    normals: NormalBasis,
    std_devs: Vec<f64>,
    /// The fraction of each block that the second stage samples.
    second_stage_fraction: f64,
}

impl Splitting {
    /// Returns `None` if single-stage sampling, which loses a factor of about √(n·rate) per active
    /// constraint, is sufficient. `build_event` must return an event on V_n itself.
    pub(super) fn try_new(
        build_event: impl FnOnce() -> Event,
        mixture: &Mixture,
        tilt: &Tilt,
    ) -> Option<Self> {
        let blocks = mixture.build_blocks(tilt, 1.0);
        if !mixture.scheme.law.is_divisible()
            || tilt.replicate_count < MIN_REPLICATES_PER_BLOCK * blocks.len() as u64
        {
            return None;
        }
        let sum_std_devs: Vec<f64> =
            blocks.iter().map(|block| compute_std_dev(mixture.scheme.generator(), block)).collect();
        let std_devs: Vec<f64> =
            sum_std_devs.iter().zip(&blocks).map(|(std_dev, block)| std_dev * block.scale).collect();
        let decay_rates: Vec<f64> = tilt
            .parameters
            .iter()
            .zip(&sum_std_devs)
            .map(|(tilt_parameter, std_dev)| tilt_parameter * std_dev)
            .collect();
        let sqrt_total_size = (mixture.n * mixture.scheme.scale * mixture.scheme.total_mass()).sqrt();
        let coordinates = ScaledCoordinates {
            center: tilt.mean.clone(),
            scales: std_devs.iter().map(|std_dev| std_dev * sqrt_total_size).collect(),
        };
        let mut detector = ActiveSetDetector::new(build_event(), &coordinates, &mut create_rng(0, 0));
        let estimate_efficiency = |decay_rate: f64| 2.0 / (decay_rate * TAU.sqrt());
        let is_sufficient = |efficiency: f64| {
            efficiency > SUFFICIENT_EFFICIENCY
                || efficiency * tilt.replicate_count as f64 > SUFFICIENT_EFFECTIVE_SAMPLE_SIZE
        };
        if detector.active_count() <= 1
            && is_sufficient(estimate_efficiency(dot(&decay_rates, &decay_rates).sqrt()))
        {
            return None;
        }
        let (active_constraints, full_basis) = detector.extract_independent_constraints(&coordinates);
        let (mut normals, mut efficiency, mut min_decay_rate) = (NormalBasis::default(), 1.0, f64::INFINITY);
        for (constraint, dual_vector) in active_constraints.iter().zip(&full_basis.dual_vectors) {
            let decay_rate = dot(&decay_rates, dual_vector).abs();
            if decay_rate > MIN_DECAY_RATE && normals.add_normal(&constraint.normal) {
                efficiency *= estimate_efficiency(decay_rate);
                min_decay_rate = min_decay_rate.min(decay_rate);
            }
        }
        // At this fraction both stages have the same effective sample size.
        let second_stage_fraction = efficiency
            .powf(1.0 / normals.dual_vectors.len() as f64)
            .max((MIN_SECOND_STAGE_DECAY_LENGTHS / min_decay_rate).powi(2));
        (!is_sufficient(efficiency)).then_some(Self { normals, std_devs, second_stage_fraction })
    }

    /// Accumulates the importance weights of the samples of `tilt`. The second-stage samples of one survivor
    /// are correlated, so they count as one weight. Uses the passes from `pass_index` onward, and sets it to
    /// the next unused index.
    pub(super) fn accumulate_weights(
        &self,
        run: &ExecutionContext,
        integrand: &IntegrandSpec,
        (mixture, tilt): (&Mixture, &Tilt),
        pass_index: &mut u32,
    ) -> Result<WeightAccumulator> {
        let first_stage_count = tilt.replicate_count / 2;
        let (sampled_count, survivors) =
            self.sample_first_stage(run, (mixture, tilt), *pass_index, first_stage_count)?;
        let mut weights = WeightAccumulator::EMPTY;
        let (mut hit_count, mut second_stage_count, survivor_count) = (0, 0, survivors.len() as u64);
        let mut replicate_allocations = (0..survivor_count)
            .map(|index| (tilt.replicate_count - first_stage_count + index) / survivor_count);
        let second_stage_blocks = mixture.build_blocks(tilt, self.second_stage_fraction);
        for batch in survivors.chunks(BLOCK_SUMS_PER_BATCH.div_ceil(second_stage_blocks.len())) {
            let build_second_stage_proposal =
                |((partial_sums, _), replicate_count): (&(Vec<f64>, f64), u64)| {
                    let blocks = second_stage_blocks
                        .iter()
                        .zip(partial_sums)
                        .map(|(&block, &offset)| Block { offset, ..block });
                    mixture.build_proposal(blocks.collect(), replicate_count)
                };
            let proposals: Vec<_> =
                batch.iter().zip(&mut replicate_allocations).map(build_second_stage_proposal).collect();
            *pass_index = pass_index.wrapping_add(1);
            for (accumulator, (_, survival_probability)) in
                run.accumulate_weights(integrand, *pass_index, &proposals)?.iter().zip(batch)
            {
                weights.push(
                    LogProbabilityEstimate::from_accumulator(accumulator, mixture.n).log_probability
                        - survival_probability.ln(),
                );
                (hit_count, second_stage_count) =
                    (hit_count + accumulator.hit_count, second_stage_count + accumulator.replicate_count);
            }
        }
        *pass_index = pass_index.wrapping_add(1);
        // After cancellation some survivors have no second-stage samples, and they must not count as
        // infeasible.
        if second_stage_count < tilt.replicate_count - first_stage_count {
            return Ok(WeightAccumulator {
                replicate_count: sampled_count + second_stage_count,
                ..WeightAccumulator::EMPTY
            });
        }
        let log_scale = weights.log_scale + (tilt.replicate_count as f64 / first_stage_count as f64).ln();
        Ok(WeightAccumulator { replicate_count: tilt.replicate_count, hit_count, log_scale, ..weights })
    }

    /// Returns the number of first-stage samples, and the survivors of Russian roulette with their survival
    /// probabilities.
    fn sample_first_stage(
        &self,
        run: &ExecutionContext,
        (mixture, tilt): (&Mixture, &Tilt),
        pass_index: u32,
        first_stage_count: u64,
    ) -> Result<(u64, Vec<Survivor>)> {
        let first_stage_blocks = mixture.build_blocks(tilt, 1.0 - self.second_stage_fraction);
        let standardize_axis = |axis: &Vec<f64>| {
            let divide_by_std_dev =
                |(x, &std_dev): (&f64, &f64)| if std_dev > 0.0 { x / std_dev } else { 0.0 };
            let axis: Vec<f64> = axis.iter().zip(&self.std_devs).map(divide_by_std_dev).collect();
            ((1.0 - self.second_stage_fraction) * dot(&axis, &tilt.mean), axis)
        };
        let axes: Vec<_> = self.normals.orthonormal_vectors.iter().map(standardize_axis).collect();
        let min_survival_probability = MIN_RELATIVE_SURVIVAL_PROBABILITY
            * (2.0 * self.second_stage_fraction).sqrt().powi(axes.len() as i32);
        let mut rng = create_rng(run.seed(), u64::from(pass_index) << 32);
        let (mut sampled_count, mut survivors) = (0, Vec::new());
        while sampled_count < first_stage_count && run.stop_reason().is_none() {
            let batch_end = first_stage_count
                .min(sampled_count + BLOCK_SUMS_PER_BATCH.div_ceil(first_stage_blocks.len()) as u64);
            for partial_sums in run
                .draw_block_sums(
                    mixture.scheme.law,
                    pass_index,
                    &first_stage_blocks,
                    sampled_count..batch_end,
                )?
                .chunks_exact(first_stage_blocks.len())
            {
                let squared_distance: f64 =
                    axes.iter().map(|(center, axis)| (dot(axis, partial_sums) - center).powi(2)).sum();
                // The root mean square of the second-stage contribution of this sample.
                let survival_probability = (-squared_distance / (4.0 * self.second_stage_fraction))
                    .exp()
                    .max(min_survival_probability);
                if rng.random::<f64>() < survival_probability {
                    survivors.push((partial_sums.to_vec(), survival_probability));
                }
            }
            sampled_count = batch_end;
        }
        Ok((sampled_count, survivors))
    }
}
