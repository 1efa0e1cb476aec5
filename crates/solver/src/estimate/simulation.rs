//! Monte Carlo estimators that sample from a scheme's distribution: the hit probability, the argmin and the
//! minimum.

use baresim_core::{Error, Result};
use baresim_engine::{ExecutionContext, IntegrandSpec, WeightAccumulator};
use baresim_model::expr::{Binary, Evaluator, NodeId, Reduction, Unary};
use baresim_model::problem::{Domain, Problem};

use super::event::Event;
use super::extrapolation::SIZE_RATIO;
use super::mixture::Mixture;

use super::splitting::Splitting;
use super::{
    Argmin, Bounds, Estimate, EstimateError, EstimateResult, LogProbabilityEstimate, Probability, Scheme,
};

type Estimator = fn(&Simulation, &ExecutionContext, f64) -> Result<Probability>;

/// Draws of V_n against a problem's set.
///
/// Untilted, it counts hits. Tilted to the minimisers, it reaches events of any rarity.
#[derive(Clone, Debug)]
pub struct Simulation<'a> {
    pub(super) problem: &'a Problem,
    pub(super) scheme: Scheme,
    pub(super) tilt_centers: Vec<Vec<f64>>,
    /// The estimator that `probability` calls, if the tilts came from the solver and may not cover the set.
    estimator: Option<Estimator>,
    pub(super) replicate_count: u64,
}

impl<'a> Simulation<'a> {
    /// The number of samples at each size n, unless [`replicates`](Self::replicates) overrides it.
    pub const DEFAULT_REPLICATES: u64 = 1_000_000;

    /// Creates an untilted simulation. The reference of `scheme` must have the dimension of `problem`.
    pub fn new(problem: &'a impl AsRef<Problem>, scheme: Scheme) -> Result<Self> {
        let problem = problem.as_ref();
        validate_length("the reference", scheme.reference.len(), problem)?;
        Ok(Self {
            problem,
            scheme,
            tilt_centers: Vec::new(),
            estimator: None,
            replicate_count: Self::DEFAULT_REPLICATES,
        })
    }

    /// Sets the number of samples at each size n.
    pub fn replicates(self, replicate_count: u64) -> Self {
        Self { replicate_count, ..self }
    }

    /// Adds a mixture component tilted to `point`, which should be a minimizer. Each competing minimizer
    /// needs its own component.
    pub fn tilted_to(mut self, point: &[f64]) -> Result<Self> {
        validate_length("the point to tilt to", point.len(), self.problem)?;
        self.tilt_centers.push(point.to_vec());
        Ok(self)
    }

    /// Estimates Π(V_n ∈ Ω). On the simplex, V_n is first divided by its sum.
    pub fn probability(&self, run: &ExecutionContext, n: f64) -> Result<Probability> {
        if let Some(estimate_probability) = self.estimator {
            validate_sample_sizes(n, self.replicate_count)?;
            return estimate_probability(self, run, n);
        }
        self.estimate_hit_probability(run, &self.build_mixture(n, &self.compute_tilt_means())?)
    }

    pub(super) fn with_estimator(self, estimator: Estimator) -> Self {
        Self { estimator: Some(estimator), ..self }
    }

    /// Returns an error unless every block can be drawn at the size `n`.
    pub(super) fn validate_size(&self, n: f64) -> Result<()> {
        self.build_mixture(n, &self.compute_tilt_means()).map(drop)
    }

    /// Whether at least one in `MAX_DRAWS_PER_EFFECTIVE_SAMPLE` draws at the size `n` is effective.
    /// Each constraint that binds costs a factor of √n, so this is false for more than one at a large n.
    pub(super) fn is_efficient(&self, run: &ExecutionContext, n: f64) -> Result<bool> {
        const MAX_DRAWS_PER_EFFECTIVE_SAMPLE: f64 = 150.0;
        let trial = self.clone().replicates(1 << 16);
        let probability =
            trial.estimate_hit_probability(run, &trial.build_mixture(n, &self.compute_tilt_means())?)?;
        Ok(probability.effective_samples * MAX_DRAWS_PER_EFFECTIVE_SAMPLE
            > probability.replicate_count as f64)
    }

    /// The standard deviation of log Π at the size `n` that is due to the lattice of the law.
    pub(super) fn estimate_lattice_error(&self, n: f64) -> Result<f64> {
        Ok(self.build_mixture(n, &self.compute_tilt_means())?.estimate_lattice_error())
    }

    /// Returns the mean of V_n under each tilt, with the weights of its draws. Each `round` has its own draws.
    pub(super) fn accumulate_weights(
        &self,
        run: &ExecutionContext,
        n: f64,
        round: u32,
    ) -> Result<Vec<(Vec<f64>, WeightAccumulator)>> {
        self.accumulate_mixture(run, &self.build_mixture(n, &self.compute_tilt_means())?, round)
    }

    /// Returns the draws of the tilts that lie in Ω.
    pub(super) fn sample_hits(&self, run: &ExecutionContext, n: f64) -> Result<Vec<Vec<f64>>> {
        let (mixture, event) =
            (self.build_mixture(n, &self.compute_tilt_means())?, Event::with_domain(self.problem));
        let (mut evaluator, mut hits) = (Evaluator::<1>::new(&event.graph, &[event.indicator]), Vec::new());
        for (pass_index, tilt) in (0..).zip(&mixture.tilts) {
            let draws = run.draw_block_sums(
                self.scheme.law,
                pass_index,
                &mixture.build_blocks(tilt, 1.0),
                0..tilt.replicate_count,
            )?;
            let points =
                draws.chunks_exact(tilt.mean.len()).map(|sums| self.map_sums_to_domain(sums.to_vec()));
            hits.extend(points.filter(|point| {
                evaluator.evaluate_points(point);
                evaluator.values(event.indicator)[0] == 1.0
            }));
        }
        Ok(hits)
    }

    /// Returns the point that is tested against Ω when V_n is `sums`.
    pub(super) fn map_sums_to_domain(&self, sums: Vec<f64>) -> Vec<f64> {
        let mut point = self.scheme.map_sums_to_point(sums);
        let total = if self.is_simplex() { point.iter().sum() } else { 1.0 };
        point.iter_mut().for_each(|x| *x /= total);
        point
    }

    /// Returns the sample in Ω with the best objective value, or `None` if there is no hit. The objective may
    /// be any function.
    pub fn argmin(&self, run: &ExecutionContext, n: f64) -> Result<Option<Argmin>> {
        let mixture = self.build_mixture(n, &self.compute_tilt_means())?;
        let event = self.build_event(&mixture);
        let integrand = IntegrandSpec { objective: Some(event.cost), ..self.build_integrand(&event) };
        let proposals: Vec<_> =
            mixture.tilts.iter().map(|tilt| mixture.build_single_stage_proposal(tilt)).collect();
        let accumulators = run.accumulate_weights(&integrand, compute_first_pass_index(n), &proposals)?;
        let hits = accumulators
            .iter()
            .enumerate()
            .filter_map(|(index, accumulator)| Some((index, accumulator.best_hit.as_ref()?)));
        let Some((index, hit)) = hits.min_by(|a, b| a.1.objective.total_cmp(&b.1.objective)) else {
            return Ok(None);
        };
        let sampled_sums = run.regenerate_point(
            &integrand,
            compute_first_pass_index(n),
            index,
            &proposals[index],
            hit.replicate,
        );
        Ok(Some(Argmin::from_point(self.problem, self.map_sums_to_domain(sampled_sums))))
    }

    /// Estimates the limit of −(1/n) log Π from the sizes `n`, 4`n` and 16`n`. It is the minimum over Ω of
    /// [`Scheme::rate`] or, on the simplex, of the rate J at the mass from [`Scheme::compute_optimal_mass`].
    ///
    /// The estimate is biased unless `n` times the rate is at least several hundred.
    pub fn rate(&self, run: &ExecutionContext, n: f64) -> Result<EstimateResult> {
        let means = self.compute_tilt_means();
        extrapolate_from_three_sizes(n, |n| {
            let mixture = self.build_mixture(n, &means)?;
            Ok(self
                .estimate_hit_probability(run, &mixture)?
                .reading
                .map(|log_probability| log_probability.with_added_error(mixture.estimate_lattice_error())))
        })
    }

    /// Estimates the minimum of the objective from the [`rate`](Self::rate) of the objective's scheme.
    ///
    /// Returns an error if the rate does not determine the minimum: on the simplex outside the power family,
    /// or if a cell with zero reference can take mass. Use [`varadhan`](Self::varadhan) in those cases.
    pub fn minimum(&self, run: &ExecutionContext, n: f64) -> Result<EstimateResult> {
        let objective = self.scheme.build_rate_to_objective_map(self.problem)?;
        Ok(self.rate(run, n)?.and_then(|rate| rate.map_value(objective).ok_or(EstimateError::RateOutOfRange)))
    }

    /// Returns the [`rate`](Self::rate) from the sizes `n`, 4`n` and 16`n`, and the [`argmin`](Self::argmin)
    /// at 16`n`. They bound the minimum of the scheme's divergence from below and above.
    pub fn bounds(&self, run: &ExecutionContext, n: f64) -> Result<Bounds> {
        Ok(Bounds { lower: self.rate(run, n)?, upper: self.argmin(run, n * SIZE_RATIO * SIZE_RATIO)? })
    }

    /// Estimates the optimum of any continuous objective Φ by Varadhan's lemma, from the mean of exp(n(D −
    /// Φ)) over the hits at the sizes `n`, 4`n` and 16`n`.
    ///
    /// The scheme only defines the proposal distribution, whose variance must be large enough: 2(Φ − min Φ)
    /// must be at least the scheme's divergence from the tilt center. Otherwise the effective sample size is
    /// small.
    pub fn varadhan(&self, run: &ExecutionContext, n: f64) -> Result<EstimateResult> {
        let means: Vec<_> =
            self.tilt_centers.iter().map(|center| self.scheme.map_point_to_sums(center)).collect();
        let outcome = extrapolate_from_three_sizes(n, |n| {
            let mixture = self.build_mixture(n, &means)?;
            let mut event = self.build_event(&mixture);
            let [point_log_weight, sums_log_weight] =
                self.build_varadhan_weights(&mut event, &mixture).map(Some);
            let integrand =
                IntegrandSpec { point_log_weight, sums_log_weight, ..self.build_integrand(&event) };
            let proposals: Vec<_> =
                mixture.tilts.iter().map(|tilt| mixture.build_single_stage_proposal(tilt)).collect();
            let accumulator = run
                .accumulate_weights(&integrand, compute_first_pass_index(n), &proposals)?
                .into_iter()
                .fold(WeightAccumulator::EMPTY, WeightAccumulator::merge);
            Ok(Probability::new(&accumulator, n)
                .reading
                .map(|log_probability| log_probability.with_added_error(mixture.estimate_lattice_error())))
        })?;
        Ok(outcome.map(|min_cost| min_cost.into_original_sense(self.problem)))
    }

    /// Builds two log-weight nodes: −nΦ(q), and nD(V) minus, on the simplex, a quadratic penalty on the sum
    /// of V. Without the penalty the integrand would be constant along each ray.
    fn build_varadhan_weights(&self, event: &mut Event, mixture: &Mixture) -> [NodeId; 2] {
        let graph = &mut event.graph;
        let (n, minus_n) = (graph.add_scalar(mixture.n), graph.add_scalar(-mixture.n));
        let rate = self.scheme.build_rate_node(graph, event.variables);
        let mut sums_log_weight = graph.add_binary(Binary::Multiply, n, rate);
        if self.is_simplex() {
            let point = self.scheme.build_point_node(graph, event.variables);
            let (total, one) = (graph.add_reduction(Reduction::Sum, point), graph.add_scalar(1.0));
            let sum_residual = graph.add_binary(Binary::Subtract, total, one);
            let (square, factor) = (
                graph.add_unary(Unary::Power(2.0), sum_residual),
                graph.add_scalar(0.5 / mixture.compute_total_variance()),
            );
            let penalty = graph.add_binary(Binary::Multiply, factor, square);
            sums_log_weight = graph.add_binary(Binary::Subtract, sums_log_weight, penalty);
        }
        [graph.add_binary(Binary::Multiply, minus_n, event.cost), sums_log_weight]
    }

    fn estimate_hit_probability(&self, run: &ExecutionContext, mixture: &Mixture) -> Result<Probability> {
        let accumulators = self.accumulate_mixture(run, mixture, 0)?.into_iter().map(|pair| pair.1);
        Ok(Probability::new(
            &accumulators.fold(WeightAccumulator::EMPTY, WeightAccumulator::merge),
            mixture.n,
        ))
    }

    fn accumulate_mixture(
        &self,
        run: &ExecutionContext,
        mixture: &Mixture,
        round: u32,
    ) -> Result<Vec<(Vec<f64>, WeightAccumulator)>> {
        let event = self.build_event(mixture);
        let integrand = self.build_integrand(&event);
        let build_event_on_sums = || {
            let indicator_event = Event { cost: event.indicator, ..event.clone() };
            if integrand.normalize { indicator_event.into_normalized() } else { indicator_event }
        };
        // The multiplier spreads the rounds over the pass indices.
        let mut pass_index =
            compute_first_pass_index(mixture.n).wrapping_add(round.wrapping_mul(0x9e37_79b9));
        let (mut results, mut single_stage_tilts) = (Vec::new(), Vec::new());
        for tilt in &mixture.tilts {
            match (!self.tilt_centers.is_empty())
                .then(|| Splitting::try_new(build_event_on_sums, mixture, tilt))
                .flatten()
            {
                Some(splitting) => results.push((
                    tilt.mean.clone(),
                    splitting.accumulate_weights(run, &integrand, (mixture, tilt), &mut pass_index)?,
                )),
                None => single_stage_tilts.push(tilt),
            }
        }
        let proposals =
            Vec::from_iter(single_stage_tilts.iter().map(|tilt| mixture.build_single_stage_proposal(tilt)));
        let accumulators = run.accumulate_weights(&integrand, pass_index, &proposals)?;
        results.extend(single_stage_tilts.iter().map(|tilt| tilt.mean.clone()).zip(accumulators));
        Ok(results)
    }

    /// Returns the mean of V_n for each tilt. Every multiple of a simplex point centers the normalized vector
    /// on that point, but only the multiple with minimum rate gives low-variance weights.
    pub(super) fn compute_tilt_means(&self) -> Vec<Vec<f64>> {
        let mean = |center: &Vec<f64>| match self.is_simplex() {
            true => self.scheme.map_scaled_point_to_sums(center, self.scheme.compute_optimal_mass(center)),
            false => self.scheme.map_point_to_sums(center),
        };
        self.tilt_centers.iter().map(mean).collect()
    }

    fn build_mixture(&self, n: f64, means: &[Vec<f64>]) -> Result<Mixture<'_>> {
        validate_sample_sizes(n, self.replicate_count)?;
        let mixture = Mixture::new(&self.scheme, n, means, self.replicate_count);
        let blocks =
            mixture.tilts.iter().flat_map(|tilt| mixture.build_blocks(tilt, 1.0).into_iter().enumerate());
        for (index, block) in blocks.filter(|&(index, _)| self.scheme.reference[index] > 0.0) {
            let to_input_error =
                |reason| Error::Input(format!("q[{index}] cannot be drawn at n = {n}: {reason}"));
            self.scheme.law.validate_block(block.size, block.mean).map_err(to_input_error)?;
        }
        Ok(mixture)
    }

    fn is_simplex(&self) -> bool {
        self.problem.domain == Domain::Simplex
    }

    /// Omits the domain constraint if the samples cannot violate it, which keeps the sampling pass on its
    /// fast path.
    fn build_event(&self, mixture: &Mixture) -> Event {
        let event = if mixture.can_be_negative() { Event::with_domain } else { Event::new }(self.problem);
        if self.scheme.has_identity_transform() {
            return event;
        }
        let mut event = if self.is_simplex() { event.into_normalized() } else { event };
        let point = self.scheme.build_point_node(&mut event.graph, event.variables);
        event.substitute_point(point)
    }

    fn build_integrand<'e>(&self, event: &'e Event) -> IntegrandSpec<'e> {
        IntegrandSpec {
            graph: &event.graph,
            law: self.scheme.law,
            normalize: self.is_simplex() && self.scheme.has_identity_transform(),
            indicator: event.indicator,
            objective: None,
            point_log_weight: None,
            sums_log_weight: None,
        }
    }
}

/// Returns an error unless `n` is positive and finite and `replicate_count` is at least 1.
pub(super) fn validate_sample_sizes(n: f64, replicate_count: u64) -> Result<()> {
    if !(n > 0.0 && n.is_finite()) {
        return Err(Error::Input(format!("n must be a positive number, not {n}")));
    }
    (replicate_count > 0)
        .then_some(())
        .ok_or_else(|| Error::Input("the number of replicates must be at least 1".into()))
}

pub(super) fn validate_length(name: &str, length: usize, problem: &Problem) -> Result<()> {
    let mismatch_error =
        || Error::Input(format!("{name} has {length} entries, but q has {}", problem.size()));
    (length == problem.size()).then_some(()).ok_or_else(mismatch_error)
}

/// Each `n` uses distinct pass indices, so that estimates at different sizes are independent.
fn compute_first_pass_index(n: f64) -> u32 {
    (n as f32).to_bits()
}

fn extrapolate_from_three_sizes(
    n: f64,
    estimate_at_size: impl Fn(f64) -> Result<std::result::Result<LogProbabilityEstimate, EstimateError>>,
) -> Result<EstimateResult> {
    let estimates = [
        estimate_at_size(n)?,
        estimate_at_size(n * SIZE_RATIO)?,
        estimate_at_size(n * SIZE_RATIO * SIZE_RATIO)?,
    ];
    Ok(match estimates {
        [Ok(first), Ok(second), Ok(third)] => {
            let min_effective_samples =
                first.effective_samples.min(second.effective_samples).min(third.effective_samples);
            Estimate::from_readings([first, second, third])
                .ok_or(EstimateError::FewEffectiveSamples(min_effective_samples))
        }
        [_, _, Err(reason)] | [_, Err(reason), _] | [Err(reason), ..] => Err(reason),
    })
}
