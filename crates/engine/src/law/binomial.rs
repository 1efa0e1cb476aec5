//! Sampler parameters of the generalized KL family: the negative binomial and binomial distributions.

use baresim_shaders::Sampler;

use super::Generator;
use super::sampler_parameters::{
    ConstantWriter, MIN_CENTERED_SHAPE, MIN_EXPANSION_SHAPE, SamplerParameters, build_expansion_sampler,
    build_table_sampler,
};

/// The minimum mean that the binomial rejection sampler supports. Smaller means use a table.
const MIN_REJECTION_SAMPLER_MEAN: f64 = 32.0;
/// A negative binomial distribution uses a table if the estimated table length is below this limit.
const MAX_TABLE_LENGTH: f64 = 128.0;

/// Builds the sampler of the number of failures before `success_count` successes. `odds` is the expected
/// number of failures per success.
pub(super) fn build_negative_binomial_sampler(
    success_count: f64,
    odds: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (mean, failure_probability) = (success_count * odds, odds / (1.0 + odds));
    // A table ends at a tail mass of 2⁻³²: seven standard deviations above the mean, or 22 decay lengths of
    // the geometric tail.
    if mean + 7.0 * (mean * (1.0 + odds)).sqrt() + 22.0 * odds < MAX_TABLE_LENGTH {
        let mass_ratio = |count: f64| failure_probability * (success_count + (count - 1.0)) / count;
        return build_table_sampler(mean, (-success_count * odds.ln_1p()).exp(), mass_ratio, constants);
    }
    if success_count * failure_probability >= MIN_EXPANSION_SHAPE {
        return build_rounded_expansion_sampler(mean, odds, constants);
    }
    let centering_flag = f64::from(success_count >= MIN_CENTERED_SHAPE);
    let integer_offset = (centering_flag * mean).round();
    constants.push([
        success_count,
        centering_flag,
        odds,
        integer_offset,
        centering_flag * mean - integer_offset,
    ]);
    SamplerParameters::new(Sampler::NegativeBinomial, integer_offset, 1.0)
}

/// Builds the sampler of the number of successes in an integer `trial_count` of trials.
pub(super) fn build_binomial_sampler(
    trial_count: f64,
    success_probability: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    if success_probability > 0.5 {
        let failures = build_binomial_sampler(trial_count, (1.0 - success_probability).max(0.0), constants);
        return SamplerParameters::new(failures.sampler, trial_count - failures.offset, -failures.scale);
    }
    let (mean, failures) = (trial_count * success_probability, trial_count * (1.0 - success_probability));
    if mean < MIN_REJECTION_SAMPLER_MEAN {
        let mass_ratio = |count: f64| {
            (trial_count + 1.0 - count).max(0.0) / count * success_probability / (1.0 - success_probability)
        };
        return build_table_sampler(
            mean,
            (trial_count * (-success_probability).ln_1p()).exp(),
            mass_ratio,
            constants,
        );
    }
    let variance = mean * (1.0 - success_probability);
    if variance >= MIN_EXPANSION_SHAPE {
        return build_rounded_expansion_sampler(mean, -success_probability, constants);
    }
    // The notation and constants are those of transformed rejection (Hörmann, 1993).
    let b = 1.15 + 2.53 * variance.sqrt();
    let (a, alpha) = (-0.0873 + 0.0248 * b + 0.01 * success_probability, (2.83 + 5.1 / b) * variance.sqrt());
    let mode = ((trial_count + 1.0) * success_probability).floor();
    let rate = Generator::Power(1.0).evaluate_term(mode, mean)
        + Generator::Power(1.0).evaluate_term(trial_count - mode, failures);
    let variance_at_mode = mode * (trial_count - mode) / trial_count;
    let log_mass = (variance / variance_at_mode).ln() / 2.0 - rate - 1.0 / (12.0 * variance_at_mode);
    constants.push([
        mean - mean.round(),
        a,
        b,
        alpha,
        mean,
        failures,
        mean.recip(),
        failures.recip(),
        log_mass,
    ]);
    SamplerParameters::new(Sampler::Binomial, mean.round(), 1.0)
}

/// Builds the rounded Cornish–Fisher sampler of a count with variance `mean`·(1 + `overdispersion`).
fn build_rounded_expansion_sampler(
    mean: f64,
    overdispersion: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (variance, dispersion_product) =
        (mean * (1.0 + overdispersion), overdispersion * (1.0 + overdispersion));
    let third_cumulant = variance * (1.0 + 2.0 * overdispersion);
    // Apply Sheppard's corrections, because the variate is rounded to an integer.
    let (standard_deviation, fourth_cumulant) =
        ((variance - 1.0 / 12.0).sqrt(), variance * (1.0 + 6.0 * dispersion_product) + 1.0 / 120.0);
    let cumulants =
        [(third_cumulant, 3), (fourth_cumulant, 4), (third_cumulant * (1.0 + 12.0 * dispersion_product), 5)];
    build_expansion_sampler(
        mean,
        standard_deviation,
        cumulants.map(|(cumulant, order)| cumulant / standard_deviation.powi(order)),
        constants,
    );
    constants.push([mean - mean.round(), standard_deviation]);
    SamplerParameters::new(Sampler::RoundedExpansion, mean.round(), 1.0)
}
