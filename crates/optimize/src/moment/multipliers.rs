//! Converts the multipliers of the moment form to those of the original constraints.

use baresim_model::model::RowOrigin;
use baresim_model::moment::{Goal, MomentProblem};

use super::solver::{MomentSolver, Trial};
use crate::records::RecordPass;

impl MomentSolver<'_> {
    /// `original` is the problem before its records were merged, and `costs` is the cost of each moment at `trial`.
    pub(super) fn label_multipliers(
        &self,
        original: &MomentProblem,
        trial: &Trial,
        costs: &[f64],
    ) -> Vec<(RowOrigin, f64)> {
        let (slope, row_multipliers) = self.differentiate_profile(trial);
        let mut multipliers = Vec::new();
        // The derivative of the minimized objective with respect to the divergence.
        let factor = match original.goal {
            Goal::Objective { scale } => scale * original.apply_transforms(scale * trial.value).1,
            Goal::Budget { scale, origin, level_index, .. } => {
                let factor = if slope < 0.0 {
                    -original.apply_transforms(trial.scalars[level_index]).1 / slope
                } else {
                    0.0
                };
                multipliers.push((origin, factor / scale));
                factor
            }
        };
        for (row, multiplier) in original.rows.iter().zip(row_multipliers) {
            let divisors =
                row.denominators.iter().map(|divisor| divisor.evaluate(&trial.sums.moments, &trial.scalars));
            multipliers
                .extend(row.origin.map(|origin| (origin, factor * multiplier * divisors.product::<f64>())));
        }
        if original.bounds.iter().all(|bound| bound.source.is_none()) {
            return multipliers;
        }
        let reduced_costs =
            RecordPass { problem: original, scalars: &trial.scalars }.compute_reduced_costs(costs);
        for (bound, mut reduced_costs) in original.bounds.iter().zip(reduced_costs) {
            let Some(source) = &bound.source else { continue };
            for (index, coefficient) in source.coefficients.iter().enumerate() {
                let record = source.record_indices.as_ref().map_or(index, |records| records[index] as usize);
                let element_index = if source.is_reduced { 0 } else { index as u32 };
                let origin =
                    RowOrigin::Constraint { constraint_index: source.constraint_index, element_index };
                let reduced_cost = std::mem::take(&mut reduced_costs[record]);
                multipliers
                    .extend((reduced_cost != 0.0).then_some((origin, -factor * reduced_cost / coefficient)));
            }
        }
        multipliers
    }
}
