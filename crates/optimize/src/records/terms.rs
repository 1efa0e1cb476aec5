//! Minimizes p φ(q/p) + cost·q within bounds, for each record of a chunk.

use baresim_core::Generator;

use super::CHUNK_SIZE;
use super::simd::{compute_exp, compute_log, vectorize};

/// The closed form of a power generator cancels if its order is closer than this to 0 or 1.
const MIN_ORDER_DISTANCE: f64 = 0.1;

/// The inputs and the results of the minimization, of which the first `len` entries are in use.
pub(super) struct TermChunk {
    pub(super) len: usize,
    pub(super) references: [f64; CHUNK_SIZE],
    pub(super) costs: [f64; CHUNK_SIZE],
    pub(super) lower: [f64; CHUNK_SIZE],
    pub(super) upper: [f64; CHUNK_SIZE],
    pub(super) point: [f64; CHUNK_SIZE],
    /// p φ(q/p).
    pub(super) divergences: [f64; CHUNK_SIZE],
    /// The decrease in q per unit increase in the cost.
    pub(super) inverse_curvatures: [f64; CHUNK_SIZE],
    /// The derivative of the minimized function, which is 0 unless q is at a bound.
    pub(super) reduced_costs: [f64; CHUNK_SIZE],
}

impl TermChunk {
    /// Creates a chunk with the same bounds and reference for every record.
    pub(super) fn new(reference: f64, lower: f64, upper: f64) -> Self {
        let [references, lower, upper, costs] =
            [reference, lower, upper, 0.0].map(|value| [value; CHUNK_SIZE]);
        let [point, divergences, inverse_curvatures, reduced_costs] = [costs; 4];
        Self {
            len: 0,
            references,
            costs,
            lower,
            upper,
            point,
            divergences,
            inverse_curvatures,
            reduced_costs,
        }
    }

    /// Unless `has_bounds`, `lower` and `upper` are implied by the domain and may be ignored.
    pub(super) fn minimize_terms(&mut self, generator: Generator, has_bounds: bool) {
        match generator {
            Generator::Power(1.0) if !has_bounds => self.minimize_unbounded_kl(),
            Generator::Power(1.0) => self.minimize_with(
                #[expect(
                    clippy::redundant_closure,
                    reason = "the closure forces inlining into the SIMD loop"
                )]
                #[inline(always)]
                |z| compute_exp(z),
                #[inline(always)]
                |t| {
                    let log = compute_log(t);
                    [t * log - (t - 1.0), log, t]
                },
            ),
            Generator::Power(0.0) => self.minimize_with(
                #[inline(always)]
                |z| if z >= 1.0 { f64::INFINITY } else { 1.0 / (1.0 - z) },
                #[inline(always)]
                |t| [(t - 1.0) - compute_log(t), 1.0 - 1.0 / t, t * t],
            ),
            Generator::Power(2.0) => {
                self.minimize_with(|z| 1.0 + z, |t| [0.5 * (t - 1.0) * (t - 1.0), t - 1.0, 1.0])
            }
            Generator::Power(0.5) => self.minimize_with(
                |z| if z >= 2.0 { f64::INFINITY } else { 4.0 / ((2.0 - z) * (2.0 - z)) },
                |t| [2.0 * (t.sqrt() - 1.0) * (t.sqrt() - 1.0), 2.0 - 2.0 / t.sqrt(), t * t.sqrt()],
            ),
            Generator::Power(g) if g.abs().min((g - 1.0).abs()) >= MIN_ORDER_DISTANCE => {
                let (limit, factor) = (if g > 1.0 { 0.0 } else { f64::INFINITY }, (g - 1.0).recip());
                self.minimize_with(
                    #[inline(always)]
                    move |z| {
                        let base = 1.0 + (g - 1.0) * z;
                        let ratio = compute_exp(factor * compute_log(base));
                        if base <= 0.0 { limit } else { ratio }
                    },
                    #[inline(always)]
                    move |t| {
                        let power = compute_exp((g - 1.0) * compute_log(t));
                        let variance = if t > 0.0 { t / power } else { 0.0 };
                        [(factor * t * (power - 1.0) - (t - 1.0)) / g, factor * (power - 1.0), variance]
                    },
                )
            }
            _ => self.minimize_with(
                |z| generator.compute_tilted_mean(z),
                |t| {
                    [
                        generator.evaluate(t),
                        generator.evaluate_derivative(t),
                        generator.compute_tilted_variance(t),
                    ]
                },
            ),
        }
    }

    /// Here log(q/p) is the negated cost, so no logarithm is needed.
    fn minimize_unbounded_kl(&mut self) {
        vectorize(
            #[inline(always)]
            || {
                for k in 0..self.len.min(CHUNK_SIZE) {
                    let (p, tilt) = (self.references[k], -self.costs[k]);
                    let ratio = compute_exp(tilt);
                    (self.point[k], self.inverse_curvatures[k]) = (p * ratio, p * ratio);
                    self.divergences[k] = p * (ratio * tilt - (ratio - 1.0));
                }
            },
        )
    }

    /// `compute_ratio` inverts φ′, and `expand_generator` returns φ, φ′ and 1/φ″.
    fn minimize_with(
        &mut self,
        compute_ratio: impl Fn(f64) -> f64 + Copy,
        expand_generator: impl Fn(f64) -> [f64; 3] + Copy,
    ) {
        vectorize(
            #[inline(always)]
            move || {
                // Local copies cannot alias the chunk, which would prevent vectorization.
                let (chunk, compute_ratio, expand_generator) = (self, compute_ratio, expand_generator);
                // Two loops have shorter dependency chains than one.
                for k in 0..chunk.len.min(CHUNK_SIZE) {
                    chunk.point[k] = compute_ratio(-chunk.costs[k]);
                }
                for k in 0..chunk.len.min(CHUNK_SIZE) {
                    let (p, free_ratio) = (chunk.references[k], chunk.point[k]);
                    let free_value = p * free_ratio;
                    let value = if free_value < chunk.lower[k] { chunk.lower[k] } else { free_value };
                    let value = if value > chunk.upper[k] { chunk.upper[k] } else { value };
                    let (is_free, clamped_ratio) = (value == free_value, value / p);
                    let [phi, derivative, variance] =
                        expand_generator(if is_free { free_ratio } else { clamped_ratio });
                    (chunk.point[k], chunk.divergences[k]) = (value, p * phi);
                    let (inverse_curvature, reduced_cost) = (p * variance, derivative + chunk.costs[k]);
                    chunk.inverse_curvatures[k] = if is_free { inverse_curvature } else { 0.0 };
                    chunk.reduced_costs[k] = if is_free { 0.0 } else { reduced_cost };
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectorized_terms_match_the_generators() {
        let orders = [-2.0, -1.0, 0.0, 0.5, 0.95, 1.0, 1.5, 2.0, 3.0];
        for generator in orders.map(Generator::Power).into_iter().chain([Generator::GeneralizedKl(1.0)]) {
            for has_bounds in [false, true] {
                let (lower, upper) = if has_bounds { (0.2, 0.3) } else { (0.0, 1e3) };
                let mut chunk = TermChunk { len: 100, ..TermChunk::new(0.25, lower, upper) };
                chunk.costs = std::array::from_fn(|k| 0.02 * k as f64 - 0.3);
                chunk.minimize_terms(generator, has_bounds);
                for k in 0..chunk.len {
                    let expected =
                        (0.25 * generator.compute_tilted_mean(-chunk.costs[k])).clamp(lower, upper);
                    assert!(
                        (chunk.point[k] - expected).abs() <= 1e-14 * expected.max(1.0),
                        "{generator:?} at {k}"
                    );
                    let error = chunk.divergences[k] - generator.evaluate_term(chunk.point[k], 0.25);
                    assert!(error.abs() <= 2e-15, "{generator:?} at {k}: {error}");
                }
            }
        }
    }
}
