//! The regularized incomplete gamma and beta functions, in logarithms, so that far tails do not underflow.

/// Bounds the series and continued fractions, which take O(√parameter) terms.
const MAX_TERM_COUNT: u32 = 1_000_000;

/// A distribution on the whole real line with a log-concave density.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContinuousFamily {
    /// The logarithm of a gamma variable with this shape and scale 1.
    LogGamma(f64),
    /// The log-odds of a beta variable with these parameters.
    LogitBeta(f64, f64),
}

impl ContinuousFamily {
    pub(super) fn find_mode(self) -> f64 {
        match self {
            Self::LogGamma(shape) => shape.ln(),
            Self::LogitBeta(a, b) => (a / b).ln(),
        }
    }

    /// The logarithm of the density at `y`, and its derivative. The formulas are centered on the mode, which
    /// avoids cancellation for large parameters.
    pub(super) fn compute_log_density(self, y: f64) -> (f64, f64) {
        let offset = y - self.find_mode();
        match self {
            Self::LogGamma(shape) => {
                (compute_log_peak(shape) - shape * (offset.exp_m1() - offset), -shape * offset.exp_m1())
            }
            Self::LogitBeta(a, b) => {
                let log_peak = compute_log_peak(a) + compute_log_peak(b) - compute_log_peak(a + b);
                // Reflection swaps the parameters, and keeps the exponential from overflowing.
                let (exponent, distance) = (if offset > 0.0 { b } else { a }, -offset.abs());
                let log_ratio = (exponent / (a + b) * distance.exp_m1()).ln_1p();
                (log_peak + exponent * distance - (a + b) * log_ratio, a - (a + b) / (1.0 + (-y).exp()))
            }
        }
    }

    /// The logarithms of the probabilities below and above `y` (DLMF 8.7.1, 8.9.2 and 8.17.22).
    pub(super) fn compute_log_tails(self, y: f64) -> [f64; 2] {
        let log_density = self.compute_log_density(y).0;
        // Each expansion gives one tail over the density, on the side of the mode where it converges fast.
        let (is_upper, ratio) = match self {
            Self::LogGamma(shape) if y.exp() < shape + 1.0 => {
                let (x, mut term, mut sum) = (y.exp(), 1.0, 1.0);
                for k in 1..MAX_TERM_COUNT {
                    term *= x / (shape + f64::from(k));
                    sum += term;
                    if term < f64::EPSILON * sum {
                        break;
                    }
                }
                (false, sum / shape)
            }
            Self::LogGamma(shape) => {
                let leading = y.exp() + 1.0 - shape;
                (true, evaluate_continued_fraction(leading, |k| (k * (shape - k), leading + 2.0 * k)).recip())
            }
            Self::LogitBeta(a, b) if y < ((a + 1.0) / (b + 1.0)).ln() => (false, compute_beta_ratio(a, b, y)),
            Self::LogitBeta(a, b) => (true, compute_beta_ratio(b, a, -y)),
        };
        let log_tail = (log_density + ratio.ln()).min(-f64::MIN_POSITIVE);
        let log_complement = (-log_tail.exp_m1()).ln();
        if is_upper { [log_complement, log_tail] } else { [log_tail, log_complement] }
    }
}

/// log(aᵃ e⁻ᵃ / Γ(a)), by Stirling's series where the terms would cancel.
fn compute_log_peak(a: f64) -> f64 {
    const MIN_STIRLING_ARGUMENT: f64 = 100.0;
    if a < MIN_STIRLING_ARGUMENT {
        return a * a.ln() - a - libm::lgamma(a);
    }
    0.5 * (a / std::f64::consts::TAU).ln()
        - (1.0 - (1.0 / 30.0 - 1.0 / (105.0 * a * a)) / (a * a)) / (12.0 * a)
}

/// The lower tail over the density, at the log-odds `y`.
fn compute_beta_ratio(a: f64, b: f64, y: f64) -> f64 {
    let x = 1.0 / (1.0 + (-y).exp());
    let compute_term = |k: f64| {
        let m = (k / 2.0).floor();
        let numerator = if k % 2.0 == 0.0 { m * (b - m) } else { -(a + m) * (a + b + m) };
        (numerator * x / ((a + k - 1.0) * (a + k)), 1.0)
    };
    (a * evaluate_continued_fraction(1.0, compute_term)).recip()
}

/// `leading` + a₁/(b₁ + a₂/(b₂ + …)) by the modified Lentz algorithm. `compute_term` gives (aₖ, bₖ).
fn evaluate_continued_fraction(leading: f64, compute_term: impl Fn(f64) -> (f64, f64)) -> f64 {
    let avoid_zero = |x: f64| if x == 0.0 { f64::MIN_POSITIVE.sqrt() } else { x };
    let (mut value, mut forward, mut backward, mut converged_count) = (leading, leading, 0.0, 0);
    for k in 1..MAX_TERM_COUNT {
        let (numerator, denominator) = compute_term(f64::from(k));
        backward = avoid_zero(denominator + numerator * backward).recip();
        forward = avoid_zero(denominator + numerator / forward);
        value *= forward * backward;
        // The even and odd terms of the beta fraction differ in size, so both must be negligible.
        converged_count =
            if (forward * backward - 1.0).abs() > 4.0 * f64::EPSILON { 0 } else { converged_count + 1 };
        if converged_count == 2 {
            break;
        }
    }
    value
}
