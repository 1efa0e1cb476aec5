//! Special functions of one variable. Each is increasing, and keeps its relative accuracy in the tails.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

/// log √(2π).
const LOG_SQRT_TAU: f64 = 0.918_938_533_204_672_7;

/// An increasing elementwise function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialFunction {
    /// Exact at the powers of 2.
    Log2,
    /// Exact at the powers of 10.
    Log10,
    Log1p,
    Expm1,
    Atan,
    Erf,
    /// Φ, the standard normal distribution function.
    NormalCdf,
    /// log Φ.
    LogNormalCdf,
    /// Φ⁻¹.
    NormalQuantile,
    /// The identity. It marks a shift that prevents overflow and cancels in the enclosing expression, as in
    /// `logsumexp`, so a structural analysis may replace it by 0.
    StabilizingShift,
}

impl SpecialFunction {
    pub fn evaluate(self, x: f64) -> f64 {
        match self {
            Self::Log2 => x.log2(),
            Self::Log10 => x.log10(),
            Self::Log1p => x.ln_1p(),
            Self::Expm1 => x.exp_m1(),
            Self::Atan => x.atan(),
            Self::Erf => libm::erf(x),
            Self::NormalCdf => compute_normal_cdf(x),
            Self::LogNormalCdf => compute_log_normal_cdf(x),
            Self::NormalQuantile => compute_normal_quantile(x),
            Self::StabilizingShift => x,
        }
    }

    /// The first and second derivatives at `x`.
    pub fn compute_derivatives(self, x: f64) -> (f64, f64) {
        // `ratio` is the second derivative over the first.
        let (first, ratio) = match self {
            Self::Log2 => (1.0 / (x * LN_2), -1.0 / x),
            Self::Log10 => (1.0 / (x * LN_10), -1.0 / x),
            Self::Log1p => (1.0 / (1.0 + x), -1.0 / (1.0 + x)),
            Self::Expm1 => (x.exp(), 1.0),
            Self::Atan => (1.0 / (1.0 + x * x), -2.0 * x / (1.0 + x * x)),
            Self::Erf => (FRAC_2_SQRT_PI * (-x * x).exp(), -2.0 * x),
            Self::NormalCdf => (compute_log_normal_density(x).exp(), -x),
            Self::LogNormalCdf => {
                let hazard = (compute_log_normal_density(x) - compute_log_normal_cdf(x)).exp();
                (hazard, -x - hazard)
            }
            Self::NormalQuantile => {
                let quantile = compute_normal_quantile(x);
                let slope = (-compute_log_normal_density(quantile)).exp();
                (slope, quantile * slope)
            }
            Self::StabilizingShift => (1.0, 0.0),
        };
        (first, if first == 0.0 { 0.0 } else { first * ratio })
    }

    /// The endpoints of the domain.
    pub fn domain(self) -> (f64, f64) {
        match self {
            Self::Log2 | Self::Log10 => (0.0, f64::INFINITY),
            Self::Log1p => (-1.0, f64::INFINITY),
            Self::NormalQuantile => (0.0, 1.0),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        }
    }

    /// 1 if the function is convex from `low` to `high`, or −1 if it is concave there.
    pub fn classify_curvature(self, low: f64, high: f64) -> Option<f64> {
        let (inflection_point, curvature_above) = match self {
            Self::Log2 | Self::Log10 | Self::Log1p | Self::LogNormalCdf => return Some(-1.0),
            Self::Expm1 | Self::StabilizingShift => return Some(1.0),
            Self::Atan | Self::Erf | Self::NormalCdf => (0.0, -1.0),
            Self::NormalQuantile => (0.5, 1.0),
        };
        if low >= inflection_point {
            Some(curvature_above)
        } else {
            (high <= inflection_point).then_some(-curvature_above)
        }
    }
}

/// log φ(x), of the standard normal density.
pub fn compute_log_normal_density(x: f64) -> f64 {
    -0.5 * x * x - LOG_SQRT_TAU
}

/// Φ(x).
pub fn compute_normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

/// log Φ(x), which is finite where Φ(x) underflows.
pub fn compute_log_normal_cdf(x: f64) -> f64 {
    /// Below this, six terms of the asymptotic series of Mills' ratio are exact to rounding.
    const MAX_ASYMPTOTIC_ARGUMENT: f64 = -35.0;
    if x < MAX_ASYMPTOTIC_ARGUMENT {
        let series = (1..=6).rev().fold(1.0, |sum, k| 1.0 - f64::from(2 * k - 1) / (x * x) * sum);
        compute_log_normal_density(x) + (series / -x).ln()
    } else if x > 0.0 {
        (-compute_normal_cdf(-x)).ln_1p()
    } else {
        compute_normal_cdf(x).ln()
    }
}

/// Φ⁻¹(`probability`), by Halley's method on log Φ from formula 26.2.23 of Abramowitz and Stegun.
pub fn compute_normal_quantile(probability: f64) -> f64 {
    match probability {
        0.0 => f64::NEG_INFINITY,
        0.5 => 0.0,
        0.5.. => -compute_normal_quantile(1.0 - probability),
        _ => {
            let log_probability = probability.ln();
            let t = (-2.0 * log_probability).sqrt();
            let start = (2.515517 + t * (0.802853 + t * 0.010328))
                / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
                - t;
            // The start is within 4.5e-4, and each iteration cubes the error.
            (0..2).fold(start, |x, _| {
                let log_cdf = compute_log_normal_cdf(x);
                let hazard = (compute_log_normal_density(x) - log_cdf).exp();
                let newton_step = (log_cdf - log_probability) / hazard;
                x - newton_step / (1.0 + 0.5 * newton_step * (x + hazard))
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SpecialFunction::*;
    use super::*;

    #[test]
    fn normal_tails_match_reference_values() {
        // From SciPy's `log_ndtr` and `ndtri`.
        for (x, expected) in [
            (-40.0, -804.608_442_013_753_9),
            (-10.0, -53.231_285_150_512_48),
            (10.0, -7.619_853_024_160_47e-24),
        ] {
            assert!((compute_log_normal_cdf(x) / expected - 1.0).abs() < 1e-13, "{x}");
        }
        for (probability, expected) in [(1e-30, -11.464_024_688_443_617), (0.975, 1.959_963_984_540_054)] {
            assert!((compute_normal_quantile(probability) / expected - 1.0).abs() < 1e-14, "{probability}");
        }
        assert_eq!(compute_normal_quantile(1.0), f64::INFINITY);
        assert!([-0.1, 1.1, f64::NAN].map(compute_normal_quantile).iter().all(|x| x.is_nan()));
    }

    #[test]
    fn derivatives_and_curvature_match_differences() {
        const STEP: f64 = 1e-5;
        for function in [Log2, Log10, Log1p, Expm1, Atan, Erf, NormalCdf, LogNormalCdf, NormalQuantile] {
            for x in [-2.0, -0.4, 0.2, 0.7, 3.0].into_iter().filter(|&x| function.evaluate(x).is_finite()) {
                let differentiate = |f: &dyn Fn(f64) -> f64| (f(x + STEP) - f(x - STEP)) / (2.0 * STEP);
                let (first, second) = function.compute_derivatives(x);
                assert!(
                    (differentiate(&|x| function.evaluate(x)) / first - 1.0).abs() < 1e-6,
                    "{function:?}"
                );
                assert!((differentiate(&|x| function.compute_derivatives(x).0) / second - 1.0).abs() < 1e-6);
                assert_eq!(function.classify_curvature(x, x), Some(second.signum()), "{function:?} at {x}");
            }
        }
    }
}
