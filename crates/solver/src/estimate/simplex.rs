//! The power family on the simplex, where the rate J of the normalised vector is F_γ(D).
//!
//! These are for the unscaled generator φ_γ and a reference of mass 1.
//!
//! ```
//! use baresim_solver::estimate::simplex;
//!
//! let rate = simplex::rate(1.0, 0.25);
//! assert!((rate - (1.0 - (-0.25_f64).exp())).abs() < 1e-15);
//! assert!((simplex::divergence(1.0, rate).unwrap() - 0.25).abs() < 1e-15);
//! ```

/// Returns the m that minimizes D(mq), for a q on the simplex with D(q) = `divergence`.
pub fn compute_optimal_mass(gamma: f64, divergence: f64) -> f64 {
    (-gamma * compute_scaled_log1p(gamma * (gamma - 1.0), divergence)).exp()
}

/// Returns J = F_γ(`divergence`), the minimum of D(mq) over m.
pub fn rate(gamma: f64, divergence: f64) -> f64 {
    compute_scaled_expm1(-gamma, compute_scaled_log1p(gamma * (gamma - 1.0), divergence))
}

/// Returns D = F_γ⁻¹(`rate`), or `None` if `gamma`·`rate` ≥ 1, which a noisy estimate of J can reach.
pub fn divergence(gamma: f64, rate: f64) -> Option<f64> {
    (gamma * rate < 1.0)
        .then(|| compute_scaled_expm1(gamma * (gamma - 1.0), compute_scaled_log1p(-gamma, rate)))
}

/// Returns log(1 + `a`·`x`)/`a`, or its limit `x` if `a` is 0.
fn compute_scaled_log1p(a: f64, x: f64) -> f64 {
    if a == 0.0 { x } else { (a * x).ln_1p() / a }
}

/// Returns (exp(`a`·`x`) − 1)/`a`, or its limit `x` if `a` is 0.
fn compute_scaled_expm1(a: f64, x: f64) -> f64 {
    if a == 0.0 { x } else { (a * x).exp_m1() / a }
}
