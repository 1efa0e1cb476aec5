//! The constants of the tilted stable sampler, used for the orders γ < 0 and γ > 2.
//!
//! The rejection sampler needs an envelope of the log density h = β log y − λφ(y), which is concave in log y
//! for γ < 0 and in y for γ > 2. With x the offset from the mode in log y and E(x) = eˣ − 1 − x, h decreases
//! by P·E(γx) + Q·E(x), where P and Q are the terms of λφ in y^γ and in y.

use std::f64::consts::PI;

use baresim_shaders::Sampler;

use super::sampler_parameters::{
    ConstantWriter, MIN_CENTERED_SHAPE, MIN_EXPANSION_SHAPE, SamplerParameters, build_power_expansion_sampler,
};

/// The Taylor coefficients of log sinc u in u². The series is accurate to f32 precision up to
/// `MAX_SERIES_ARGUMENT`.
const LOG_SINC_COEFFICIENTS: [f64; 8] = [
    -1.0 / 6.0,
    -1.0 / 180.0,
    -1.0 / 2835.0,
    -1.0 / 37_800.0,
    -1.0 / 467_775.0,
    -691.0 / 3_831_077_250.0,
    -2.0 / 127_702_575.0,
    -3617.0 / 2_605_132_530_000.0,
];
const MAX_SERIES_ARGUMENT: f64 = 1.25;

/// The mode must be accurate, because the sampler assumes that h′ is 0 there. Any tangent point gives a valid
/// envelope.
const MODE_BISECTION_COUNT: usize = 34;
const TANGENT_BISECTION_COUNT: usize = 5;
/// The skewness of a sum grows with |1 − γ|. `MIN_EXPANSION_SHAPE` applies without scaling up to this value
/// of |1 − γ|.
const MAX_UNSCALED_ORDER_DISTANCE: f64 = 6.0;

/// Builds the sampler of the power family for `order` < 0 or `order` > 2.
pub(super) fn build_stable_sampler(
    order: f64,
    size: f64,
    mean: f64,
    constants: &mut ConstantWriter,
) -> SamplerParameters {
    let (log_shape, block_mean, order_distance) =
        (size.ln() + order * mean.ln(), size * mean, (order - 1.0).abs());
    if log_shape.exp()
        >= MIN_EXPANSION_SHAPE * (order_distance / MAX_UNSCALED_ORDER_DISTANCE).max(1.0).powi(2)
    {
        return build_power_expansion_sampler(order, log_shape.exp(), block_mean, constants);
    }
    // |γ − 1||ρ(u) − 1| ≥ `curvature_bound`·u², so a half-normal density is an envelope for the angle u.
    let curvature_bound = if order < 0.0 { 0.5 } else { 2.0 / (PI * PI) };
    let exponent = if order < 0.0 { order } else { order - 1.0 };
    let (uniform_envelope, half_normal_envelope) =
        (Envelope::fit(order, log_shape, exponent), Envelope::fit(order, log_shape, exponent - 0.5));
    let is_uniform_angle = uniform_envelope.log_area + log_shape - order_distance.ln()
        < half_normal_envelope.log_area + (log_shape - (4.0 * PI * curvature_bound).ln()) / 2.0;
    let Envelope {
        deficit,
        log_mode,
        flat_interval: [start, end],
        tail_scales: [left_scale, right_scale],
        ..
    } = if is_uniform_angle { uniform_envelope } else { half_normal_envelope };

    let stability_index = order / (order - 1.0);
    let is_logarithmic =
        order < 0.0 && log_shape < (MIN_CENTERED_SHAPE * order_distance * order_distance).ln();
    constants.push([
        order,
        start + left_scale,
        (end + right_scale) - (start + left_scale),
        start,
        end,
        left_scale,
        right_scale,
    ]);
    constants.push([deficit.power_term, deficit.linear_term(), deficit.log_linear_term]);
    constants.push([if is_uniform_angle { 0.0 } else { (order_distance / (2.0 * curvature_bound)).sqrt() }]);
    constants.push([
        stability_index,
        1.0 / (1.0 - order),
        1.0 / stability_index,
        MAX_SERIES_ARGUMENT / stability_index.max(1.0),
    ]);
    constants.push([log_mode, f64::from(is_logarithmic)]);
    constants.push::<8>(std::array::from_fn(|term| {
        let degree = 2 * (term as i32 + 1);
        LOG_SINC_COEFFICIENTS[term]
            * (stability_index.powi(degree) - 1.0 / stability_index - order_distance.powi(-degree) / order)
    }));
    let scale = if order < 0.0 { block_mean } else { (block_mean.ln() + log_mode).exp() };
    SamplerParameters {
        is_logarithmic,
        ..SamplerParameters::new(Sampler::Stable, f64::from(!is_logarithmic) * scale, scale)
    }
}

/// A rejection envelope in the offset from the mode: constant on `flat_interval`, with two exponential tails.
struct Envelope {
    deficit: LogDensityDeficit,
    log_mode: f64,
    flat_interval: [f64; 2],
    /// The signed distance over which each tail decays by a factor of e.
    tail_scales: [f64; 2],
    /// The logarithm of the area, up to an additive term that is independent of β.
    log_area: f64,
}

/// The difference between h at its mode and h at a given point.
struct LogDensityDeficit {
    order: f64,
    power_term: f64,
    /// log |Q|, stored because Q can underflow.
    log_linear_term: f64,
}

impl Envelope {
    fn fit(order: f64, log_shape: f64, exponent: f64) -> Self {
        let mode_threshold = exponent * (order - 1.0);
        let is_past_mode = |x: f64| (log_shape + order * x).exp() - (log_shape + x).exp() >= mode_threshold;
        let log_mode = bisect_threshold(
            exponent / log_shape.exp().max(order * order).max(1.0),
            MODE_BISECTION_COUNT,
            is_past_mode,
        );
        let power_term = (log_shape + order * log_mode).exp() / (order * (order - 1.0));
        let deficit = LogDensityDeficit {
            order,
            power_term,
            log_linear_term: log_shape + log_mode - (order - 1.0).abs().ln(),
        };

        let standard_deviation = (power_term * order * order + deficit.linear_term()).sqrt().recip();
        let [(start, left_scale), (end, right_scale)] =
            [-standard_deviation, standard_deviation].map(|step| {
                let x = bisect_threshold(step.clamp(-1.0, 1.0), TANGENT_BISECTION_COUNT, |x| {
                    deficit.evaluate(x).0 >= 1.0
                });
                let (tangent_deficit, slope) = deficit.evaluate(x);
                let (offset, tail_scale) =
                    if order < 0.0 { (x, 1.0 / slope) } else { (x.exp_m1(), x.exp() / slope) };
                (offset - tangent_deficit * tail_scale, tail_scale)
            });
        let log_density_at_mode = exponent * log_mode - power_term - deficit.linear_term();
        let log_jacobian = if order < 0.0 { 0.0 } else { log_mode };
        let log_area = log_density_at_mode + log_jacobian + (end + right_scale - start - left_scale).ln();
        Self {
            deficit,
            log_mode,
            flat_interval: [start, end],
            tail_scales: [left_scale, right_scale],
            log_area,
        }
    }
}

impl LogDensityDeficit {
    fn linear_term(&self) -> f64 {
        self.log_linear_term.exp().copysign(-self.order)
    }

    /// Returns the deficit at the offset `x` in log y, and its derivative.
    fn evaluate(&self, x: f64) -> (f64, f64) {
        let power_increment = self.power_term * (self.order * x).exp_m1();
        let linear_increment = (self.log_linear_term + x).exp().copysign(-self.order) - self.linear_term();
        let linear_coefficient = self.power_term * self.order + self.linear_term();
        (
            power_increment + linear_increment - linear_coefficient * x,
            self.order * power_increment + linear_increment,
        )
    }
}

/// Finds by bracketing and bisection the point at which `predicate` becomes true, searching from 0 in the
/// direction of `step`. Returns the inner bound of the bracket, because the deficit can overflow beyond the
/// threshold.
fn bisect_threshold(step: f64, bisection_count: usize, predicate: impl Fn(f64) -> bool) -> f64 {
    let (mut inner_bound, mut outer_bound) = (0.0, step);
    while outer_bound.is_finite() && !predicate(outer_bound) {
        (inner_bound, outer_bound) = (outer_bound, 2.0 * outer_bound);
    }
    while inner_bound == 0.0 && outer_bound != 0.0 && predicate(outer_bound / 2.0) {
        outer_bound /= 2.0;
    }
    inner_bound = outer_bound / 2.0;
    for _ in 0..bisection_count {
        let midpoint = (inner_bound + outer_bound) / 2.0;
        *(if predicate(midpoint) { &mut outer_bound } else { &mut inner_bound }) = midpoint;
    }
    inner_bound
}
