//! CMA-ES (covariance matrix adaptation evolution strategy; Hansen and Ostermeier, 2001) for black-box
//! objectives: samples a normal distribution, ranks the samples, and updates the mean and covariance towards
//! the best.

mod bound_transform;
mod covariance;
mod strategy_parameters;

use std::cmp::Ordering;
use std::collections::VecDeque;

use baresim_core::linalg::{add_scaled, dot};
use baresim_core::{Error, Result};
use bound_transform::BoundTransform;
use covariance::Covariance;
use faer::Mat;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use strategy_parameters::StrategyParameters;

/// The search terminates when the largest standard deviation, relative to its initial value, leaves the range
/// between these limits.
const MIN_RELATIVE_DEVIATION: f64 = 1e-13;
const MAX_RELATIVE_DEVIATION: f64 = 1e30;

/// The fitness of a candidate, ordered lexicographically by `violation` and then `value`. NaN ranks last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The constraint violation: 0 for a feasible candidate.
    pub violation: f64,
    /// The objective value.
    pub value: f64,
}

impl Score {
    /// Orders scores from best to worst.
    pub fn compare(&self, other: &Self) -> Ordering {
        let key = |score: &Self| {
            let is_undefined = score.value.is_nan() || score.violation.is_nan();
            if is_undefined { (f64::INFINITY, f64::INFINITY) } else { (score.violation, score.value) }
        };
        key(self).partial_cmp(&key(other)).unwrap_or(Ordering::Equal)
    }
}

impl From<f64> for Score {
    /// The score of a candidate of an unconstrained problem.
    fn from(value: f64) -> Self {
        Self { violation: 0.0, value }
    }
}

/// Minimises any function by simulation alone. The caller asks for candidates, scores them as it
/// likes, and tells the scores. Only their order matters, so the function may jump.
///
/// ```
/// use baresim_optimize::cma_es::{Score, Search};
///
/// let mut search = Search::new(&[0.0, 0.0], &[1.0, 1.0], 7)?.within(&[-5.0, 2.0], &[5.0, 5.0])?;
/// while !search.is_settled() {
///     let scores: Vec<Score> = search.ask().iter().map(|x| (x[0] - 1.0).hypot(x[1]).into()).collect();
///     search.tell(&scores);
/// }
/// let (_, score) = search.best().unwrap();
/// assert!((score.value - 2.0).abs() < 1e-9);
/// # Ok::<(), baresim_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Search {
    rng: Xoshiro256PlusPlus,
    initial_deviations: Vec<f64>,
    bound_transforms: Vec<BoundTransform>,
    /// The distribution mean, before the bound transforms.
    mean: Vec<f64>,
    step_size: f64,
    covariance: Covariance,
    parameters: StrategyParameters,
    step_size_path: Vec<f64>,
    covariance_path: Vec<f64>,
    /// The standard normal samples and the steps of the candidates from `ask` that have not been scored yet.
    pending_samples: Option<(Mat<f64>, Mat<f64>)>,
    generation_count: usize,
    tolerance: f64,
    /// The best score of each recent generation, newest first.
    best_score_history: VecDeque<Score>,
    best: Option<(Vec<f64>, Score)>,
    is_converged: bool,
}

impl Search {
    /// Creates a search whose initial distribution has the mean `center` and the standard deviations
    /// `deviations`.
    pub fn new(center: &[f64], deviations: &[f64], seed: u64) -> Result<Self> {
        let dimension = center.len();
        let is_valid =
            |(x, deviation): (&f64, &f64)| x.is_finite() && deviation.is_finite() && *deviation > 0.0;
        if dimension == 0 || deviations.len() != dimension || !center.iter().zip(deviations).all(is_valid) {
            return Err(Error::Input(
                "a search needs a finite centre, and a positive deviation for each entry".into(),
            ));
        }
        let covariance = Covariance::identity(dimension);
        Ok(Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            initial_deviations: deviations.to_vec(),
            bound_transforms: vec![BoundTransform::new(f64::NEG_INFINITY, f64::INFINITY, 0.0); dimension],
            mean: center.to_vec(),
            step_size: 1.0,
            parameters: StrategyParameters::new(
                dimension,
                8 + (6.0 * (dimension as f64).ln()) as usize,
                covariance.is_full(),
            ),
            covariance,
            step_size_path: vec![0.0; dimension],
            covariance_path: vec![0.0; dimension],
            pending_samples: None,
            generation_count: 0,
            tolerance: 1e-12,
            best_score_history: VecDeque::new(),
            best: None,
            is_converged: false,
        })
    }

    /// Restricts every candidate to the bounds `lower` and `upper`, which may be infinite.
    pub fn within(mut self, lower: &[f64], upper: &[f64]) -> Result<Self> {
        let is_valid = |(&lower, &upper): (&f64, &f64)| upper - lower >= 0.0;
        if lower.len() != self.mean.len()
            || upper.len() != lower.len()
            || !lower.iter().zip(upper).all(is_valid)
        {
            return Err(Error::Input(
                "a search needs bounds for each entry, the lower not above the upper".into(),
            ));
        }
        let center = self.centre();
        self.bound_transforms = (0..lower.len())
            .map(|k| BoundTransform::new(lower[k], upper[k], self.initial_deviations[k]))
            .collect();
        self.mean =
            self.bound_transforms.iter().zip(center).map(|(transform, x)| transform.invert(x)).collect();
        Ok(self)
    }

    /// Sets the population size to `candidate_count`, at least 4. A larger population is less likely to
    /// converge to a local minimum.
    pub fn population(self, candidate_count: usize) -> Self {
        Self {
            parameters: StrategyParameters::new(
                self.mean.len(),
                candidate_count.max(4),
                self.covariance.is_full(),
            ),
            ..self
        }
    }

    /// Sets the relative `tolerance` within which the best values of recent generations must agree for
    /// convergence. The default is 1e-12.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Samples the candidates of the next generation.
    pub fn ask(&mut self) -> Vec<Vec<f64>> {
        let sample_normal = |_, _| self.rng.sample(StandardNormal);
        let normals = Mat::from_fn(self.mean.len(), self.parameters.weights.len(), sample_normal);
        let steps = self.covariance.transform_normals(&normals);
        let candidates = (0..steps.ncols()).map(|j| self.build_candidate(steps.col_as_slice(j))).collect();
        self.pending_samples = Some((normals, steps));
        candidates
    }

    /// Updates the distribution from `scores`, given in the order of the last `ask`. A candidate without a
    /// score ranks last.
    pub fn tell(&mut self, scores: &[Score]) {
        let Some((normals, steps)) = self.pending_samples.take() else { return };
        let get_score = |j: usize| scores.get(j).copied().unwrap_or(Score::from(f64::NAN));
        let mut ranking: Vec<usize> = (0..steps.ncols()).collect();
        ranking.sort_by(|&i, &j| get_score(i).compare(&get_score(j)));
        let generation_best = get_score(ranking[0]);
        let previous_best = self.best.as_ref().map_or(Score::from(f64::NAN), |best| best.1);
        if generation_best.compare(&previous_best).is_lt() {
            self.best = Some((self.build_candidate(steps.col_as_slice(ranking[0])), generation_best));
        }
        self.generation_count += 1;
        let is_well_conditioned = self.update_distribution(&ranking, &normals, &steps);
        let max_deviation = (0..self.mean.len())
            .map(|k| self.step_size * self.covariance.standard_deviation(k))
            .fold(0.0, f64::max);
        self.is_converged = self.update_stagnation(generation_best)
            || !is_well_conditioned
            || !(MIN_RELATIVE_DEVIATION..MAX_RELATIVE_DEVIATION).contains(&max_deviation);
    }

    /// Whether a termination criterion is met. A noisy objective may never converge, so limit the number of
    /// generations.
    pub fn is_settled(&self) -> bool {
        self.is_converged
    }

    /// The best candidate so far, and its score.
    pub fn best(&self) -> Option<(&[f64], Score)> {
        self.best.as_ref().map(|(point, score)| (point.as_slice(), *score))
    }

    /// The distribution mean, mapped into the bounds.
    pub fn centre(&self) -> Vec<f64> {
        self.bound_transforms.iter().zip(&self.mean).map(|(transform, &x)| transform.apply(x)).collect()
    }

    /// The standard deviations of the distribution, before the bound transforms.
    pub fn deviations(&self) -> Vec<f64> {
        self.initial_deviations
            .iter()
            .enumerate()
            .map(|(k, initial_deviation)| {
                initial_deviation * self.step_size * self.covariance.standard_deviation(k)
            })
            .collect()
    }

    fn build_candidate(&self, step: &[f64]) -> Vec<f64> {
        (0..step.len())
            .map(|k| {
                self.bound_transforms[k]
                    .apply(self.mean[k] + self.step_size * self.initial_deviations[k] * step[k])
            })
            .collect()
    }

    /// Appends `generation_best` to `best_score_history`, and returns whether all scores in a full window
    /// agree within `tolerance`.
    fn update_stagnation(&mut self, generation_best: Score) -> bool {
        let window_length = 10 + 30 * self.mean.len() / self.parameters.weights.len();
        self.best_score_history.push_front(generation_best);
        self.best_score_history.truncate(window_length);
        let is_close =
            |a: f64, b: f64| a == b || (a - b).abs() <= self.tolerance * b.abs() || (a + b).is_nan();
        let is_stagnant = |score: &Score| {
            is_close(score.violation, generation_best.violation)
                && (generation_best.violation > 0.0 || is_close(score.value, generation_best.value))
        };
        self.best_score_history.len() == window_length && self.best_score_history.iter().all(is_stagnant)
    }

    /// Updates the mean, the step size (cumulative step-size adaptation) and the covariance (rank-one and
    /// active rank-μ updates). Returns whether the covariance is still well conditioned.
    fn update_distribution(&mut self, ranking: &[usize], normals: &Mat<f64>, steps: &Mat<f64>) -> bool {
        let (parameters, dimension) = (&self.parameters, self.mean.len());
        let n = dimension as f64;
        let (mut step, mut weighted_normal) = (vec![0.0; dimension], Mat::zeros(dimension, 1));
        let mut weights = vec![0.0; ranking.len()];
        for (&j, &weight) in ranking.iter().zip(&parameters.weights) {
            let sample = normals.col_as_slice(j);
            if weight > 0.0 {
                add_scaled(&mut step, weight, steps.col_as_slice(j));
                add_scaled(weighted_normal.col_as_slice_mut(0), weight, sample);
            }
            weights[j] =
                parameters.rank_mu_rate * weight * if weight > 0.0 { 1.0 } else { n / dot(sample, sample) };
        }
        (0..dimension).for_each(|k| self.mean[k] += self.step_size * self.initial_deviations[k] * step[k]);

        let update_path = |path: &mut [f64], rate: f64, step: &[f64], gain: f64| {
            path.iter_mut().for_each(|x| *x *= 1.0 - rate);
            add_scaled(path, gain * (rate * (2.0 - rate) * parameters.effective_parent_count).sqrt(), step);
        };
        update_path(
            &mut self.step_size_path,
            parameters.step_size_path_rate,
            self.covariance.rotate_from_eigenbasis(weighted_normal).col_as_slice(0),
            1.0,
        );
        let expected_norm = n.sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n));
        let norm_ratio = dot(&self.step_size_path, &self.step_size_path).sqrt() / expected_norm;
        // The Heaviside term h_σ: stalls the update of `covariance_path` while the step size is far too
        // small, so that the covariance does not grow to compensate.
        let bias_correction =
            (1.0 - (1.0 - parameters.step_size_path_rate).powf(2.0 * self.generation_count as f64)).sqrt();
        let is_path_short = norm_ratio / bias_correction < 1.4 + 2.0 / (n + 1.0);
        update_path(
            &mut self.covariance_path,
            parameters.covariance_path_rate,
            &step,
            f64::from(is_path_short),
        );
        self.step_size *= (parameters.step_size_path_rate / parameters.step_size_damping
            * (norm_ratio - 1.0))
            .min(1.0)
            .exp();

        weights.push(parameters.rank_one_rate);
        let get_entry = |i, j| if j < ranking.len() { steps[(i, j)] } else { self.covariance_path[i] };
        let decay =
            1.0 - parameters.rank_one_rate - parameters.rank_mu_rate * parameters.weights.iter().sum::<f64>();
        self.covariance.update_matrix(decay, &Mat::from_fn(dimension, weights.len(), get_entry), &weights);
        // An eigendecomposition costs O(n³), so it is deferred until the covariance has changed by a few per
        // cent.
        let decomposition_interval =
            (0.05 / (parameters.rank_one_rate + parameters.rank_mu_rate)).ceil() as usize;
        !self.generation_count.is_multiple_of(decomposition_interval)
            || self.covariance.update_eigendecomposition()
    }
}
