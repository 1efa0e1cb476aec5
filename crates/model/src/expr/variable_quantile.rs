//! Quantile functions whose parameters are known only when a formula is evaluated.

use super::incomplete::ContinuousFamily;
use super::lower::QuantileKind;
use super::quantile_table::QuantileTable;
use super::special::compute_normal_cdf;

/// A table costs as much as thousands of draws, so the shape may take only this many values for one parameter vector.
const MAX_TABLE_COUNT: usize = 8;
/// The shapes for which the tables are accurate and quick to build.
const SHAPE_RANGE: std::ops::RangeInclusive<f64> = 1e-3..=1e6;
/// Above this mean, the Cornish–Fisher expansion gives the Poisson CDF to within 1e-4.
const MAX_SUMMED_POISSON_MEAN: f64 = 100.0;

/// A quantile function, with the tables that it has built.
pub(super) struct VariableQuantile {
    kind: QuantileKind,
    tables: Vec<(ContinuousFamily, QuantileTable)>,
}

impl VariableQuantile {
    pub(super) fn new(kind: QuantileKind) -> Self {
        Self { kind, tables: Vec::new() }
    }

    /// The quantile at the probability Φ(`score`), or NaN if a parameter is out of range. A function of one
    /// parameter gets it twice.
    pub(super) fn evaluate(&mut self, score: f64, [first, last]: [f64; 2]) -> f64 {
        let family = match self.kind {
            QuantileKind::Poisson => return compute_poisson_quantile(score, first),
            QuantileKind::LogGamma => ContinuousFamily::LogGamma(first),
            QuantileKind::LogitBeta => ContinuousFamily::LogitBeta(first, last),
        };
        if let Some((_, table)) = self.tables.iter().find(|(known_family, _)| *known_family == family) {
            return table.evaluate(score);
        }
        if self.tables.len() == MAX_TABLE_COUNT
            || !SHAPE_RANGE.contains(&first)
            || !SHAPE_RANGE.contains(&last)
        {
            return f64::NAN;
        }
        self.tables.push_mut((family, QuantileTable::from_family(family))).1.evaluate(score)
    }
}

/// Inversion by sequential search. It needs no table, so `mean` may differ between draws.
fn compute_poisson_quantile(score: f64, mean: f64) -> f64 {
    if !(0.0..=MAX_SUMMED_POISSON_MEAN).contains(&mean) {
        let (std_dev, square) = (mean.sqrt(), score * score);
        return (mean + std_dev * score + (square - 1.0) / 6.0 - score * (square + 2.0) / (72.0 * std_dev))
            .round();
    }
    let (mut count, mut mass) = (0.0, (-mean).exp());
    let mut remaining_probability = compute_normal_cdf(score) - mass;
    while remaining_probability > 0.0 && (count < mean || mass > f64::EPSILON) {
        count += 1.0;
        mass *= mean / count;
        remaining_probability -= mass;
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poisson_quantile_matches_table() {
        for mean in [0.0, 0.3, 7.0, 100.0, 101.0, 5000.0] {
            let table = QuantileTable::from_poisson_mean(mean);
            // The expansion may move each threshold of the score by this much.
            let tolerance = if mean > MAX_SUMMED_POISSON_MEAN { 3e-3 } else { 1e-9 };
            for score in (-4000..4000).map(|k| f64::from(k) / 1000.0) {
                let expected = table.evaluate(score - tolerance)..=table.evaluate(score + tolerance);
                assert!(
                    expected.contains(&compute_poisson_quantile(score, mean)),
                    "mean {mean}, score {score}"
                );
            }
        }
    }
}
