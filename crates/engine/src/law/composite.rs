//! Sampler parameters of the distributions composed of gamma, Poisson and inverse Gaussian variates.

use baresim_shaders::Sampler;
use baresim_shaders::kernels::MIN_LARGE_POISSON_MEAN;

use super::sampler_parameters::{
    ConstantWriter, MIN_CENTERED_SHAPE, MIN_EXPANSION_SHAPE, SamplerParameters, build_expansion_sampler,
    build_inverse_gaussian_sampler, build_poisson_sampler, build_power_expansion_sampler,
};

/// Near order 1 the compound distribution has one mode per Poisson count. The modes merge, to f32 precision,
/// once the variance of each is at least this multiple of their squared spacing.
const MIN_MERGED_VARIANCE: f64 = 2.0;

/// Builds the sampler of the power family for 0 < `order` < 1: a compound Poisson sum of gamma variables.
pub(super) fn build_compound_poisson_sampler(
    order: f64,
    size: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (shape, block_mean) = (size * mean.powf(order), size * mean);
    if shape >= MIN_EXPANSION_SHAPE && shape * (1.0 - order) >= MIN_MERGED_VARIANCE {
        return build_power_expansion_sampler(order, shape, block_mean, constants);
    }
    let poisson_mean = shape / order;
    let centering_flag = f64::from(shape >= MIN_CENTERED_SHAPE);
    let has_table = f64::from(poisson_mean < f64::from(MIN_LARGE_POISSON_MEAN));
    constants.push([
        order / (1.0 - order),
        poisson_mean.round(),
        poisson_mean - poisson_mean.round(),
        centering_flag,
        has_table,
    ]);
    constants.push([0.0; 3]);
    build_poisson_sampler(poisson_mean, constants);
    SamplerParameters::new(
        Sampler::CompoundPoisson,
        centering_flag * block_mean,
        (1.0 - order) * mean.powf(1.0 - order),
    )
}

/// Builds the sampler of the blended chi-square family for `b` > 0: an inverse Gaussian distribution shifted
/// below 0.
pub(super) fn build_blended_sampler(
    b: f64,
    size: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let blend = b * mean + (1.0 - b);
    let parameters = build_inverse_gaussian_sampler(size / (b * b * blend), size * blend / b, constants);
    // The two offsets sum to the mean, which is used directly because the addition loses precision for small
    // `b`.
    let offset = if parameters.offset == 0.0 { size * (1.0 - 1.0 / b) } else { size * mean };
    SamplerParameters { offset, ..parameters }
}

/// Builds the sampler of the sum of `size` copies of 1 + G₁ − G₂. Tilting rescales each gamma variable.
pub(super) fn build_two_gamma_sampler(
    a: f64,
    size: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (shape, scaled_shift) = (size * a, (mean - 1.0) / a);
    let scale_ratio = scaled_shift.hypot(1.0) + scaled_shift.abs();
    let (larger_scale, smaller_scale) = ((1.0 + scale_ratio) / 2.0, (1.0 + 1.0 / scale_ratio) / 2.0);
    let factors = if scaled_shift >= 0.0 {
        [1.0, -smaller_scale / larger_scale]
    } else {
        [smaller_scale / larger_scale, -1.0]
    };
    if shape >= MIN_EXPANSION_SHAPE {
        let power_sum = |power: i32| shape * (factors[0].powi(power) + factors[1].powi(power));
        let standard_deviation = power_sum(2).sqrt();
        let cumulants = [(3, 2.0), (4, 6.0), (5, 24.0)]
            .map(|(order, factorial)| factorial * power_sum(order) / standard_deviation.powi(order));
        return build_expansion_sampler(size * mean, larger_scale * standard_deviation, cumulants, constants);
    }
    let is_centered = shape >= MIN_CENTERED_SHAPE;
    constants.push([shape, f64::from(is_centered), factors[0], factors[1]]);
    SamplerParameters::new(Sampler::TwoGamma, if is_centered { size * mean } else { size }, larger_scale)
}
