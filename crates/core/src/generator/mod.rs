//! The convex generator φ of a divergence Σ p φ(q/p), and its convex conjugate Λ.
//!
//! Every generator has φ(1) = φ′(1) = 0. The formulas use t − 1, `ln_1p` and `exp_m1` to avoid cancellation,
//! because the minimiser is often close to the reference.

mod parse;

/// A family of generators φ, with its parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generator {
    /// (t^γ − γt + γ − 1)/(γ(γ − 1)), with its limits: reverse KL at γ = 0 and KL at γ = 1.
    Power(f64),
    /// t log t − (t + 1/a) log((1 + at)/(1 + a)), for a > −1 and a ≠ 0. Jensen–Shannon is a = 1.
    GeneralizedKl(f64),
    /// (t − 1)²/(2(bt + 1 − b)), for 0 ≤ b ≤ 1. Triangular discrimination is b = ½.
    Blended(f64),
    /// A smooth approximation of |t − 1|: the generator of the distribution of 1 + G₁ − G₂, where each G is
    /// Gamma(a), for a > 0.
    TwoGamma(f64),
}

impl Generator {
    /// The closure of the effective domain: the ratios t at which φ is finite.
    pub fn domain(self) -> (f64, f64) {
        match self {
            Self::Power(2.0) | Self::TwoGamma(_) => (f64::NEG_INFINITY, f64::INFINITY),
            Self::GeneralizedKl(a) if a < 0.0 => (0.0, -1.0 / a),
            Self::Power(_) | Self::GeneralizedKl(_) => (0.0, f64::INFINITY),
            Self::Blended(b) => (1.0 - 1.0 / b, f64::INFINITY),
        }
    }

    /// φ(t), which is +∞ outside the domain.
    pub fn evaluate(self, t: f64) -> f64 {
        let (lower_bound, upper_bound) = self.domain();
        if t < lower_bound || t > upper_bound || t.is_infinite() {
            return f64::INFINITY;
        }
        let d = t - 1.0;
        match self {
            Self::Power(2.0) => d * d / 2.0,
            Self::Power(g) if t == 0.0 && g > 0.0 => 1.0 / g,
            Self::Power(_) if t == 0.0 => f64::INFINITY,
            Self::Power(-1.0) => d * d / (2.0 * t),
            Self::Power(0.5) => 2.0 * (d / (t.sqrt() + 1.0)).powi(2),
            Self::Power(g) if g > 0.5 => (t * apply_box_cox(t, g - 1.0) - d) / g,
            Self::Power(g) => (apply_box_cox(t, g) - d) / (g - 1.0),
            Self::GeneralizedKl(a) => {
                let kl = Self::Power(1.0);
                kl.evaluate(t) - (1.0 + a) / a * kl.evaluate(((1.0 + a * t) / (1.0 + a)).max(0.0))
            }
            Self::Blended(b) => d * d / (2.0 * (b * t + (1.0 - b)).max(0.0)),
            Self::TwoGamma(a) => {
                let x = d / a;
                let hypot_minus_one = x * (x / (1.0 + x.hypot(1.0)));
                a * (hypot_minus_one - (hypot_minus_one / 2.0).ln_1p())
            }
        }
    }

    /// φ′(t): the tilt under which the distribution has mean `t`.
    pub fn evaluate_derivative(self, t: f64) -> f64 {
        match self {
            Self::Power(2.0) => t - 1.0,
            Self::Power(g) => apply_box_cox(t, g - 1.0),
            Self::GeneralizedKl(a) => (t * (1.0 + a) / (1.0 + a * t)).ln(),
            Self::Blended(b) => {
                let y = b * t + (1.0 - b);
                (t - 1.0) * (y + 1.0) / (2.0 * y * y)
            }
            Self::TwoGamma(a) => (t - 1.0) / (a + (t - 1.0).hypot(a)),
        }
    }

    /// The recession slope φ′(∞): the cost per unit of mass in a cell whose reference is 0, and the supremum
    /// of the valid tilts.
    pub fn recession_slope(self) -> f64 {
        match self {
            Self::Power(g) if g < 1.0 => 1.0 / (1.0 - g),
            Self::GeneralizedKl(a) if a > 0.0 => (1.0 / a).ln_1p(),
            Self::Power(_) | Self::GeneralizedKl(_) => f64::INFINITY,
            Self::Blended(b) => 0.5 / b,
            Self::TwoGamma(_) => 1.0,
        }
    }

    /// V(t) = 1/φ″(t): the variance of the distribution tilted to the mean `t`.
    pub fn compute_tilted_variance(self, t: f64) -> f64 {
        match self {
            Self::Power(2.0) => 1.0,
            Self::Power(1.0) => t,
            Self::Power(0.5) => t * t.sqrt(),
            Self::Power(0.0) => t * t,
            Self::Power(g) => t.powf(2.0 - g),
            Self::GeneralizedKl(a) => t * (1.0 + a * t),
            Self::Blended(b) => (b * t + (1.0 - b)).powi(3),
            Self::TwoGamma(a) => {
                let r = ((t - 1.0) / a).hypot(1.0);
                a * r * (1.0 + r)
            }
        }
    }

    /// Λ′(z): the mean under the tilt `z`, and the inverse of
    /// [`evaluate_derivative`](Self::evaluate_derivative). For `z` outside the range of φ′, returns the
    /// nearer endpoint of the domain.
    pub fn compute_tilted_mean(self, z: f64) -> f64 {
        if z >= self.recession_slope() {
            return self.domain().1;
        }
        match self {
            Self::Power(2.0) => 1.0 + z,
            Self::Power(1.0) => z.exp(),
            Self::Power(0.5) => (1.0 - 0.5 * z).powi(-2),
            Self::Power(0.0) => 1.0 / (1.0 - z),
            Self::Power(g) => (((g - 1.0) * z).max(-1.0).ln_1p() / (g - 1.0)).exp(),
            Self::GeneralizedKl(a) => 1.0 / ((1.0 + a) * (-z).exp() - a).max(0.0),
            Self::Blended(b) => {
                let root = (1.0 - 2.0 * b * z).sqrt();
                1.0 + 2.0 * z / (root * (1.0 + root))
            }
            Self::TwoGamma(_) if z <= -1.0 => f64::NEG_INFINITY,
            Self::TwoGamma(a) => 1.0 + 2.0 * a * z / ((1.0 - z) * (1.0 + z)),
        }
    }

    /// p φ(q/p), one term of the divergence, with its limit where p = 0.
    pub fn evaluate_term(self, q: f64, p: f64) -> f64 {
        if p > 0.0 || p.is_nan() || q.is_nan() {
            p * self.evaluate(q / p)
        } else if p < 0.0 {
            f64::INFINITY
        } else if q == 0.0 {
            0.0
        } else if q > 0.0 || matches!(self, Self::TwoGamma(_)) {
            q.abs() * self.recession_slope()
        } else {
            f64::INFINITY
        }
    }
}

/// The Box–Cox transform (t^`exponent` − 1)/`exponent`, with the limit log t at `exponent` = 0.
fn apply_box_cox(t: f64, exponent: f64) -> f64 {
    if exponent == 0.0 { t.ln() } else { (exponent * t.ln()).exp_m1() / exponent }
}
