//! Selects the sampler of a block sum and computes its f32 constants.

use baresim_shaders::Sampler;
use baresim_shaders::kernels::{MIN_LARGE_POISSON_MEAN, TABLE_STRIDE};

/// At or above this shape, the third-order Cornish–Fisher expansion is accurate to f32 precision for every
/// distribution.
pub(super) const MIN_EXPANSION_SHAPE: f64 = 1e5;

/// At or above this shape, a positive distribution has negligible mass near 0 and is sampled as the deviation
/// from its mean, which reduces the rounding error of sums.
pub(super) const MIN_CENTERED_SHAPE: f64 = 16.0;

/// A sampler, and the transform from its f32 output X to the block sum S.
#[derive(Clone, Copy, Debug)]
pub struct SamplerParameters {
    pub(crate) sampler: Sampler,
    pub(crate) offset: f64,
    pub(crate) scale: f64,
    /// If set, S = `offset` + `scale`·e^X; otherwise S = `offset` + `scale`·X.
    pub(crate) is_logarithmic: bool,
}

/// Appends the constants of a sampler to a buffer.
pub struct ConstantWriter<'a>(pub(crate) &'a mut Vec<i32>);

impl SamplerParameters {
    pub(crate) fn new(sampler: Sampler, offset: f64, scale: f64) -> Self {
        Self { sampler, offset, scale, is_logarithmic: false }
    }

    pub(crate) fn from_constant(value: f64) -> Self {
        Self::new(Sampler::Fixed, value, 0.0)
    }

    /// Transforms the sampler output `variate` to the block sum.
    pub(crate) fn decode_block_sum(&self, variate: f32) -> f64 {
        let variate = f64::from(variate);
        self.offset + self.scale * if self.is_logarithmic { variate.exp() } else { variate }
    }
}

impl ConstantWriter<'_> {
    /// Appends `values` as f32. A value that a device might flush to zero is stored as 0, so that all
    /// backends agree.
    pub(crate) fn push<const N: usize>(&mut self, values: [f64; N]) {
        const MIN_MAGNITUDE: f64 = 1e-30;
        self.0.extend(
            values.map(|x| if x.abs() < MIN_MAGNITUDE { 0 } else { (x as f32).to_bits().cast_signed() }),
        );
    }
}

/// Builds the sampler of the third-order Cornish–Fisher expansion. `g1`, `g2` and `g3` are the cumulants of
/// orders 3, 4 and 5 of the standardised sum.
pub(super) fn build_expansion_sampler(
    mean: f64,
    standard_deviation: f64,
    [g1, g2, g3]: [f64; 3],
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (g1_squared, g1_g2, g1_cubed) = (g1 * g1, g1 * g2, g1 * g1 * g1);
    constants.push([
        -g1 / 6.0 + g3 / 40.0 - g1_g2 / 12.0 + 17.0 * g1_cubed / 324.0,
        1.0 - g2 / 8.0 + 5.0 * g1_squared / 36.0,
        g1 / 6.0 - g3 / 20.0 + 5.0 * g1_g2 / 24.0 - 53.0 * g1_cubed / 324.0,
        g2 / 24.0 - g1_squared / 18.0,
        g3 / 120.0 - g1_g2 / 24.0 + g1_cubed / 27.0,
    ]);
    SamplerParameters::new(Sampler::Expansion, mean, standard_deviation)
}

/// Builds the Cornish–Fisher sampler of the power family with the given `order`, `shape` and `mean`.
pub(super) fn build_power_expansion_sampler(
    order: f64,
    shape: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let coefficient_of_variation = shape.sqrt().recip();
    let mut cumulant = 1.0;
    let cumulants = [1.0, 2.0, 3.0].map(|j| {
        cumulant *= coefficient_of_variation * (1.0 + j * (1.0 - order));
        cumulant
    });
    build_expansion_sampler(mean, mean * coefficient_of_variation, cumulants, constants)
}

pub(super) fn build_gamma_sampler(
    shape: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    /// The logarithm of a variate is about −1/`shape` and must be within the range of f32.
    const MIN_SHAPE: f64 = 1e-30;
    if shape >= MIN_EXPANSION_SHAPE {
        return build_power_expansion_sampler(0.0, shape, mean, constants);
    }
    let d = if shape < 1.0 { shape + 2.0 / 3.0 } else { shape - 1.0 / 3.0 };
    let (normal_scale, scale) = (1.0 / (3.0 * d.sqrt()), d * mean / shape);
    if shape < 1.0 {
        constants.push([d, normal_scale, shape.max(MIN_SHAPE).recip()]);
        return SamplerParameters {
            is_logarithmic: true,
            ..SamplerParameters::new(Sampler::SmallGamma, 0.0, scale)
        };
    }
    let centering_flag = f64::from(shape >= MIN_CENTERED_SHAPE);
    constants.push([d, normal_scale, centering_flag]);
    SamplerParameters::new(Sampler::Gamma, centering_flag * scale, scale)
}

pub(super) fn build_inverse_gaussian_sampler(
    shape: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    /// Below this shape, the distribution is that of `shape` divided by a chi-square variable, to within
    /// 1e-8, so only its scale changes.
    const MIN_SHAPE: f64 = 1e-16;
    if shape >= MIN_EXPANSION_SHAPE {
        return build_power_expansion_sampler(-1.0, shape, mean, constants);
    }
    let (clamped_shape, centering_flag) = (shape.max(MIN_SHAPE), f64::from(shape >= MIN_CENTERED_SHAPE));
    constants.push([0.5 / clamped_shape.sqrt(), centering_flag]);
    SamplerParameters::new(Sampler::InverseGaussian, centering_flag * mean, mean * (shape / clamped_shape))
}

pub(super) fn build_poisson_sampler(mean: f64, constants: &mut ConstantWriter) -> SamplerParameters {
    if mean < f64::from(MIN_LARGE_POISSON_MEAN) {
        return build_table_sampler(mean, (-mean).exp(), |count| mean / count, constants);
    }
    let (rounded_mean, standard_deviation) = (mean.round(), mean.sqrt());
    constants.push([mean - rounded_mean, standard_deviation, standard_deviation.recip()]);
    SamplerParameters::new(Sampler::LargePoisson, rounded_mean, 1.0)
}

/// Builds a cumulative distribution table for a distribution on the first few dozen nonnegative integers,
/// from `mass_at_zero` and `mass_ratio(k)` = P(k)/P(k − 1). The table is accurate to 2⁻³².
pub(super) fn build_table_sampler(
    mean: f64,
    mass_at_zero: f64,
    mass_ratio: impl Fn(f64) -> f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    const FIXED_POINT_SCALE: f64 = (1u64 << 32) as f64;
    let rounded_mean = mean.round();
    constants.push([rounded_mean, 0.0, 0.0, 0.0]);
    let (mut count, mut mass, mut cumulative_mass) = (0.0, mass_at_zero * FIXED_POINT_SCALE, -0.5);
    while constants.0.last() != Some(&u32::MAX.cast_signed()) {
        constants.0.extend([(); TABLE_STRIDE as usize].map(|()| {
            cumulative_mass += mass;
            count += 1.0;
            mass *= mass_ratio(count);
            (cumulative_mass as u32).cast_signed()
        }));
    }
    SamplerParameters::new(Sampler::Table, rounded_mean, 1.0)
}
