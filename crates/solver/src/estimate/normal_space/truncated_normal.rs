//! The standard normal distribution restricted to an interval, accurate in any tail.

use baresim_core::random::HostRng;
use baresim_model::expr::special::{compute_log_normal_cdf, compute_log_normal_density};
use rand::RngExt;
use rand_distr::{Exp1, StandardNormal};

/// Below this product of width and distance from 0, the density is constant to eight digits of the mass.
const MAX_FLAT_EXTENT: f64 = 1e-4;

/// log P(Z ≥ `x`).
pub(super) fn compute_log_tail(x: f64) -> f64 {
    compute_log_normal_cdf(-x)
}

fn is_flat(lower: f64, upper: f64) -> bool {
    (upper - lower) * lower.abs().max(1.0) < MAX_FLAT_EXTENT
}

/// log P(`lower` ≤ Z ≤ `upper`).
pub(super) fn compute_log_mass(lower: f64, upper: f64) -> f64 {
    if lower >= upper {
        f64::NEG_INFINITY
    } else if upper == f64::INFINITY {
        compute_log_tail(lower)
    } else if lower + upper < 0.0 {
        compute_log_mass(-upper, -lower)
    } else if is_flat(lower, upper) {
        compute_log_normal_density(lower.midpoint(upper)) + (upper - lower).ln()
    } else {
        let log_tail = compute_log_tail(lower);
        log_tail + (-(compute_log_tail(upper) - log_tail).exp_m1()).ln()
    }
}

/// The mean and the variance of Z given a finite `lower` ≤ Z ≤ `upper`.
pub(super) fn compute_moments(lower: f64, upper: f64) -> (f64, f64) {
    if is_flat(lower, upper) {
        return (lower.midpoint(upper), (upper - lower).powi(2) / 12.0);
    }
    let log_mass = compute_log_mass(lower, upper);
    let [at_lower, at_upper] = [lower, upper].map(|x| (compute_log_normal_density(x) - log_mass).exp());
    let mean = at_lower - at_upper;
    let upper_term = if at_upper > 0.0 { (upper - mean) * at_upper } else { 0.0 };
    (mean, 1.0 + (lower - mean) * at_lower - upper_term)
}

/// Samples Z given `lower` ≤ Z ≤ `upper`, by the rejection methods of Robert (1995).
pub(super) fn sample_truncated(lower: f64, upper: f64, rng: &mut HostRng) -> f64 {
    if lower + upper < 0.0 {
        return -sample_truncated(-upper, -lower, rng);
    }
    let (mode, rate) = (lower.max(0.0), (lower + lower.hypot(2.0)) / 2.0);
    loop {
        let (x, log_acceptance) = if (upper - lower) * lower.max(1.0) < 1.5 {
            let x = lower + (upper - lower) * rng.random::<f64>();
            (x, (mode - x) * (mode + x) / 2.0)
        } else if lower < 0.0 {
            (rng.sample(StandardNormal), 0.0)
        } else {
            let x = lower + rng.sample::<f64, _>(Exp1) / rate;
            (x, -(x - rate).powi(2) / 2.0)
        };
        if (lower..=upper).contains(&x) && rng.sample::<f64, _>(Exp1) >= -log_acceptance {
            return x;
        }
    }
}

#[cfg(test)]
mod tests {
    use baresim_core::random::create_rng;

    use super::{compute_moments, sample_truncated};

    #[test]
    fn samples_match_moments() {
        let mut rng = create_rng(0, 0);
        for (lower, upper) in
            [(-1.0, f64::INFINITY), (40.0, f64::INFINITY), (-7.0, -6.0), (3.0, 3.1), (-0.5, 2.0)]
        {
            let (mean, variance) = compute_moments(lower, upper);
            let scores = Vec::from_iter(
                (0..20_000).map(|_| (sample_truncated(lower, upper, &mut rng) - mean) / variance.sqrt()),
            );
            let [first, second] =
                [1, 2].map(|power| scores.iter().map(|z| z.powi(power)).sum::<f64>() / 20_000.0);
            assert!(
                first.abs() < 0.03 && (second - 1.0).abs() < 0.08,
                "[{lower}, {upper}]: {first}, {second}"
            );
        }
    }
}
