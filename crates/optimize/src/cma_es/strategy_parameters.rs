//! The recombination weights and learning rates of CMA-ES.
//!
//! They are the defaults of Hansen, "The CMA Evolution Strategy: A Tutorial" (2016), with the higher learning
//! rates of sep-CMA-ES (Ros and Hansen, 2008) for a diagonal covariance.

/// The parameters derived from the dimension and the population size.
#[derive(Clone, Debug)]
pub(super) struct StrategyParameters {
    /// The recombination weights by rank: those of the better half sum to 1, and those of the worse half are
    /// negative.
    pub(super) weights: Vec<f64>,
    /// The variance-effective selection mass μ_eff of the positive weights.
    pub(super) effective_parent_count: f64,
    pub(super) step_size_path_rate: f64,
    pub(super) step_size_damping: f64,
    pub(super) covariance_path_rate: f64,
    pub(super) rank_one_rate: f64,
    pub(super) rank_mu_rate: f64,
}

impl StrategyParameters {
    pub(super) fn new(dimension: usize, population_size: usize, is_full_covariance: bool) -> Self {
        let n = dimension as f64;
        let raw_weights =
            (1..=population_size).map(|rank| ((population_size + 1) as f64 / (2 * rank) as f64).ln());
        let (positive_weights, negative_weights): (Vec<f64>, Vec<f64>) =
            raw_weights.partition(|&weight| weight > 0.0);
        let absolute_sum = |weights: &[f64]| weights.iter().sum::<f64>().abs();
        let effective_count = |weights: &[f64]| {
            absolute_sum(weights).powi(2) / weights.iter().map(|weight| weight * weight).sum::<f64>()
        };
        let effective_parent_count = effective_count(&positive_weights);

        let rate_multiplier = if is_full_covariance { 1.0 } else { (n + 2.0) / 3.0 };
        let rank_one_rate = rate_multiplier * 2.0 / ((n + 1.3).powi(2) + effective_parent_count);
        let rank_mu_rate =
            rate_multiplier * 2.0 * (effective_parent_count - 1.75 + 1.0 / effective_parent_count)
                / ((n + 2.0).powi(2) + effective_parent_count);
        let rank_mu_rate = rank_mu_rate.min(1.0 - rank_one_rate);
        let negative_weight_scale = (1.0 + rank_one_rate / rank_mu_rate)
            .min(1.0 + 2.0 * effective_count(&negative_weights) / (effective_parent_count + 2.0))
            .min((1.0 - rank_one_rate - rank_mu_rate) / (n * rank_mu_rate));
        let (positive_sum, negative_sum) = (absolute_sum(&positive_weights), absolute_sum(&negative_weights));
        let step_size_path_rate = (effective_parent_count + 2.0) / (n + effective_parent_count + 5.0);
        Self {
            weights: positive_weights
                .iter()
                .map(|weight| weight / positive_sum)
                .chain(negative_weights.iter().map(|weight| weight * negative_weight_scale / negative_sum))
                .collect(),
            effective_parent_count,
            step_size_path_rate,
            step_size_damping: 1.0
                + 2.0 * (((effective_parent_count - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0)
                + step_size_path_rate,
            covariance_path_rate: (4.0 + effective_parent_count / n)
                / (n + 4.0 + 2.0 * effective_parent_count / n),
            rank_one_rate,
            rank_mu_rate,
        }
    }
}
