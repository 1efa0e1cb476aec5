//! The adaptive augmented Lagrangian that ranks the samples of a constrained CMA-ES (Atamna, Auger and Hansen,
//! 2017, with the parameters of Dufossé and Hansen, 2021). Ranking feasible samples first makes the
//! distribution collapse against the boundary before it reaches the minimum.

use super::black_box::Sample;

const INITIAL_PENALTY_FRACTION: f64 = 0.4;

/// A multiplier moves by this fraction of the first-order update in each generation.
const MULTIPLIER_DAMPING: f64 = 0.2;

/// A penalty grows while its term is below this multiple of the Lagrangian's change per variable.
const PENALTY_BALANCE: f64 = 10.0;

/// A penalty also grows while its constraint changes by less than this fraction of its value.
const MIN_CONSTRAINT_CHANGE: f64 = 0.2;

/// A multiplier and a penalty coefficient for each constraint.
pub(super) struct AugmentedLagrangian {
    multipliers: Vec<f64>,
    penalties: Vec<f64>,
    previous_mean: Option<Sample>,
}

impl AugmentedLagrangian {
    /// Sets each penalty so that its term varies over `samples` by a fraction of what the objective does,
    /// which falls with the dimension. A larger penalty makes the Lagrangian ill-conditioned.
    pub(super) fn from_samples(samples: &[Sample]) -> Self {
        let (value_spread, count) =
            (compute_spread(samples.iter().map(|sample| sample.value)), samples[0].constraints.len());
        let value_spread = INITIAL_PENALTY_FRACTION * value_spread / samples[0].coordinates.len() as f64;
        let compute_penalty = |i: usize| {
            let spread = compute_spread(samples.iter().map(|sample| sample.constraints[i]));
            let candidates = [value_spread / (spread * spread), 1.0 / (spread * spread)];
            candidates.into_iter().find(|penalty| penalty.is_normal()).unwrap_or(1.0)
        };
        Self {
            multipliers: vec![0.0; count],
            penalties: (0..count).map(compute_penalty).collect(),
            previous_mean: None,
        }
    }

    pub(super) fn evaluate(&self, sample: &Sample) -> f64 {
        let compute_term = |((&violation, multiplier), penalty): ((&f64, &f64), &f64)| {
            let violation = violation.max(-multiplier / penalty);
            violation * (multiplier + penalty * violation / 2.0)
        };
        sample.value
            + sample
                .constraints
                .iter()
                .zip(&self.multipliers)
                .zip(&self.penalties)
                .map(compute_term)
                .sum::<f64>()
    }

    /// Adapts the coefficients to the functions' values at the `mean` of the distribution.
    pub(super) fn update(&mut self, mean: Sample) {
        if !mean.value.is_finite() {
            return;
        }
        if let Some(previous) = &self.previous_mean {
            let dimension = mean.coordinates.len() as f64;
            let (change, factor) =
                ((self.evaluate(&mean) - self.evaluate(previous)).abs(), dimension.sqrt().recip().exp2());
            for (i, &violation) in mean.constraints.iter().enumerate() {
                let (multiplier, penalty) = (&mut self.multipliers[i], &mut self.penalties[i]);
                let is_active = *multiplier + *penalty * violation > 0.0;
                *multiplier = (*multiplier + MULTIPLIER_DAMPING * *penalty * violation).max(0.0);
                let previous_violation = previous.constraints[i];
                let is_too_weak = *penalty * violation * violation < PENALTY_BALANCE * change / dimension
                    || (violation - previous_violation).abs()
                        < MIN_CONSTRAINT_CHANGE * previous_violation.abs();
                if is_active {
                    *penalty *= if is_too_weak { factor.powf(0.25) } else { factor.recip() };
                }
            }
        }
        self.previous_mean = Some(mean);
    }
}

/// The interquartile range of the finite `values`, or 0 if there are none.
pub(super) fn compute_spread(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values.filter(|value| value.is_finite()));
    values.sort_by(f64::total_cmp);
    values.get(3 * values.len() / 4).map_or(0.0, |upper_quartile| upper_quartile - values[values.len() / 4])
}
