//! The nine divergences, and their closed forms between two histograms on the real line.

use std::fmt;
use std::str::FromStr;

use baresim_core::linalg::dot;
use baresim_core::{Error, Generator};
use baresim_model::expr::bounded_lipschitz_witness;

/// A divergence of a distribution a from a distribution b, scaled as the function of the same name in a
/// problem file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Kullback–Leibler: ∫ a log(a/b).
    Kl,
    /// ∫ b log(b/a).
    ReverseKl,
    /// Pearson's χ²: ∫ (a − b)²/b.
    Pearson,
    /// ∫ (√a − √b)², from 0 to 2.
    Hellinger,
    /// Jensen–Shannon, from 0 to log 2: the divergence of Goodfellow's adversarial network.
    Js,
    /// Total variation: ½ ∫ |a − b|.
    Tv,
    /// The 1-Wasserstein distance, in the units of the data.
    Wasserstein,
    /// The maximum absolute difference between the two cumulative distribution functions.
    Kolmogorov,
    /// The maximum difference between the two expectations of a function f with sup |f| + Lip(f) ≤ 1.
    BoundedLipschitz,
}

impl Kind {
    /// Every kind: the six f-divergences, and then the three integral probability metrics.
    pub const ALL: &[Self] = &[
        Self::Kl,
        Self::ReverseKl,
        Self::Pearson,
        Self::Hellinger,
        Self::Js,
        Self::Tv,
        Self::Wasserstein,
        Self::Kolmogorov,
        Self::BoundedLipschitz,
    ];

    /// The name on the command line and in a problem file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kl => "kl",
            Self::ReverseKl => "reverse_kl",
            Self::Pearson => "pearson",
            Self::Hellinger => "hellinger",
            Self::Js => "js",
            Self::Tv => "tv",
            Self::Wasserstein => "wasserstein",
            Self::Kolmogorov => "kolmogorov",
            Self::BoundedLipschitz => "bounded_lipschitz",
        }
    }

    /// Whether it depends on the distances or order of the points, and not only on the density ratio.
    pub(crate) fn is_metric(self) -> bool {
        matches!(self, Self::Wasserstein | Self::Kolmogorov | Self::BoundedLipschitz)
    }

    /// For a smooth f-divergence, the generator φ and the factor c that make it c ∫ b φ(a/b).
    pub(crate) fn generator(self) -> Option<(Generator, f64)> {
        match self {
            Self::Kl => Some((Generator::Power(1.0), 1.0)),
            Self::ReverseKl => Some((Generator::Power(0.0), 1.0)),
            Self::Pearson => Some((Generator::Power(2.0), 2.0)),
            Self::Hellinger => Some((Generator::Power(0.5), 0.5)),
            Self::Js => Some((Generator::GeneralizedKl(1.0), 0.5)),
            Self::Tv | Self::Wasserstein | Self::Kolmogorov | Self::BoundedLipschitz => None,
        }
    }

    /// Computes the divergence between the histograms `a` and `b` on knots separated by `spacings`. A smooth
    /// f-divergence adds `smoothing` to each mass, which keeps it finite where a mass is 0.
    pub fn compute_divergence(self, a: &[f64], b: &[f64], spacings: &[f64], smoothing: f64) -> f64 {
        let pairs = a.iter().zip(b);
        if let Some((generator, factor)) = self.generator() {
            return factor
                * pairs.map(|(a, b)| generator.evaluate_term(a + smoothing, b + smoothing)).sum::<f64>();
        }
        let mass_difference: Vec<f64> = pairs.map(|(a, b)| a - b).collect();
        let cdf_difference = compute_prefix_sums(&mass_difference).zip(spacings);
        match self {
            // Uses summation by parts, because the witness loses precision across the largest spacings.
            Self::Wasserstein => cdf_difference.map(|(mass, spacing)| mass.abs() * spacing).sum(),
            _ => dot(&self.compute_witness(&mass_difference, spacings), &mass_difference),
        }
    }

    /// For `tv` and the integral probability metrics: returns the knot values of the function in the kind's
    /// function class that maximises the inner product with `mass_difference`.
    pub(crate) fn compute_witness(self, mass_difference: &[f64], spacings: &[f64]) -> Vec<f64> {
        let cdf_difference = compute_prefix_sums(mass_difference).take(spacings.len());
        match self {
            Self::Wasserstein => {
                let steps: Vec<f64> =
                    cdf_difference.zip(spacings).map(|(mass, spacing)| -spacing * mass.signum()).collect();
                std::iter::once(0.0).chain(compute_prefix_sums(&steps)).collect()
            }
            Self::Kolmogorov => {
                let max_difference =
                    cdf_difference.enumerate().max_by(|x, y| x.1.abs().total_cmp(&y.1.abs()));
                let (max_index, mass) = max_difference.unwrap_or((0, 0.0));
                (0..mass_difference.len()).map(|k| if k <= max_index { mass.signum() } else { 0.0 }).collect()
            }
            Self::BoundedLipschitz => bounded_lipschitz_witness(mass_difference, spacings),
            _ => mass_difference.iter().map(|&mass| f64::from(mass > 0.0)).collect(),
        }
    }
}

fn compute_prefix_sums(terms: &[f64]) -> impl Iterator<Item = f64> {
    terms.iter().scan(0.0, |sum, term| {
        *sum += term;
        Some(*sum)
    })
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|kind| kind.name()).collect();
            Error::Input(format!("unknown divergence `{name}`: choose from {}", names.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closed_forms_match_documented_scale() {
        let (a, b) = ([0.75, 0.25], [0.25, 0.75]);
        let log_three = 3.0_f64.ln();
        let js = 0.75 * 1.5_f64.ln() + 0.25 * 0.5_f64.ln();
        let hellinger = 2.0 - 3.0_f64.sqrt();
        let expected = [log_three / 2.0, log_three / 2.0, 4.0 / 3.0, hellinger, js, 0.5, 1.5, 0.5, 0.6];
        for (kind, expected) in Kind::ALL.iter().zip(expected) {
            assert!((kind.compute_divergence(&a, &b, &[3.0], 0.0) - expected).abs() < 1e-12, "{kind}");
            assert_eq!(kind.name().parse::<Kind>().unwrap(), *kind);
        }
    }

    #[test]
    fn wasserstein_witness_attains_distance() {
        let (mass_difference, spacings) = ([0.2, -0.5, 0.4, -0.1], [1.0, 2.0, 0.5]);
        assert!(
            (dot(&Kind::Wasserstein.compute_witness(&mass_difference, &spacings), &mass_difference) - 0.85)
                .abs()
                < 1e-12
        );
    }

    #[test]
    fn bounded_lipschitz_witness_has_unit_norm() {
        let (mass_difference, spacings) = ([0.2, -0.5, 0.1, 0.3, -0.1], [1.0, 2.0, 0.1, 0.5]);
        let witness = Kind::BoundedLipschitz.compute_witness(&mass_difference, &spacings);
        let sup_norm = witness.iter().map(|f| f.abs()).fold(0.0, f64::max);
        let slopes =
            witness.array_windows().zip(spacings).map(|([f, next], spacing)| (next - f).abs() / spacing);
        assert!((sup_norm + slopes.fold(0.0, f64::max) - 1.0).abs() < 1e-12);
    }
}
