//! The figures of a weighting, which is a solution whose objective is a divergence from a reference: the spread
//! of the weights, the count at each bound, and each margin or moment before and after.

use std::borrow::Cow;

use baresim_model::expr::{NodeId, Op};
use baresim_model::problem::{self as model, Constraint, Sense, TargetComparison};
use serde::Serialize;

use crate::report::{format_count, format_significant, sanitize_text};
use crate::{Domain, Solution};

/// An entry within this relative distance of its bound counts as at the bound.
const BOUND_TOLERANCE: f64 = 1e-6;

pub(super) struct Weighting<'a> {
    pub(super) problem: &'a model::Problem,
    /// The reference, scaled to sum to 1 on the simplex.
    pub(super) base_weights: Cow<'a, [f64]>,
    /// `None` unless the reference is nonnegative and both it and the weights have positive sums.
    pub(super) spread: Option<WeightSpread>,
    pub(super) bounds: Vec<BoundCount<'a>>,
    pub(super) margins: Vec<Margin>,
}

#[derive(Serialize)]
pub(super) struct WeightSpread {
    /// Kish's (Σw)²/Σw².
    effective_sample_size: f64,
    /// The number of weights divided by `effective_sample_size`.
    design_effect: f64,
    /// The minimum, the quartiles and the maximum of the weights divided by their positive base weights.
    ratio_quantiles: [f64; 5],
    negative_count: usize,
}

#[derive(Serialize)]
pub(super) struct BoundCount<'a> {
    constraint: &'a str,
    side: &'static str,
    count: usize,
}

/// One entry of a constraint on an aggregate of the weights.
pub(super) struct Margin {
    pub(super) constraint_index: usize,
    pub(super) comparison: TargetComparison,
    pub(super) entry: usize,
    pub(super) target: f64,
    pub(super) before: f64,
    pub(super) after: f64,
}

impl<'a> Weighting<'a> {
    pub(super) fn new(problem: &'a model::Problem, solution: &Solution) -> Option<Self> {
        let (weights, reference) = (solution.minimizer()?, &problem.divergence.as_ref()?.reference[..]);
        let reference_sum: f64 = reference.iter().sum();
        let base_weights = match problem.domain == Domain::Simplex
            && reference_sum > 0.0
            && (reference_sum - 1.0).abs() > 1e-9
        {
            true => reference.iter().map(|weight| weight / reference_sum).collect(),
            false => Cow::Borrowed(reference),
        };
        let comparisons = problem.constraints.iter().enumerate().flat_map(|(index, constraint)| {
            problem.list_comparisons(constraint).into_iter().map(move |comparison| (index, comparison))
        });
        let (bounds, margins): (Vec<_>, Vec<_>) =
            comparisons.partition(|(_, comparison)| is_entrywise(problem, comparison.value));
        let after =
            problem.evaluate_sides(bounds.iter().chain(&margins).map(|(_, comparison)| comparison), weights);
        let before = problem.evaluate_sides(margins.iter().map(|(_, comparison)| comparison), &base_weights);
        let count_active = |&(index, ref comparison): &(usize, TargetComparison)| {
            let sides = (0..comparison.entry_count).map(|entry| after.get_sides(comparison, entry));
            let count = sides
                .filter(|&(value, bound)| {
                    bound.is_finite() && (value - bound).abs() <= BOUND_TOLERANCE * bound.abs()
                })
                .count();
            let side = match comparison.sense {
                Sense::AtMost => "upper",
                Sense::AtLeast => "lower",
                Sense::Equal => return None,
            };
            Some(BoundCount { constraint: &problem.constraints[index].text, side, count })
        };
        let build_margin = |constraint_index, comparison: TargetComparison, entry| {
            let ((after, target), (before, _)) =
                (after.get_sides(&comparison, entry), before.get_sides(&comparison, entry));
            Margin { constraint_index, comparison, entry, target, before, after }
        };
        let margins = margins.iter().flat_map(|&(index, comparison)| {
            (0..comparison.entry_count).map(move |entry| build_margin(index, comparison, entry))
        });
        // A crossing has a cell for each combination of levels, including those without records or a target.
        let margins =
            margins.filter(|margin| [margin.target, margin.before, margin.after] != [0.0; 3]).collect();
        let bounds = bounds.iter().filter_map(count_active).collect();
        Some(Self {
            problem,
            spread: WeightSpread::new(weights, &base_weights),
            base_weights,
            bounds,
            margins,
        })
    }

    /// The label of the entry of `margin`, unless its constraint is a scalar.
    pub(super) fn format_level(&self, margin: &Margin) -> Option<String> {
        let constraint = &self.problem.constraints[margin.constraint_index];
        match margin.comparison.entry_count {
            entry_count if entry_count == self.problem.graph.len(constraint.predicate) => {
                constraint.format_label(margin.entry)
            }
            entry_count => (entry_count > 1).then(|| format!("[{}]", margin.entry)),
        }
    }

    pub(super) fn format_metrics(&self) -> Vec<(&'static str, String)> {
        const MAX_LISTED_BOUND_COUNT: usize = 4;
        const MAX_TEXT_LENGTH: usize = 60;
        let Some(spread) = &self.spread else { return Vec::new() };
        let [min, first_quartile, median, third_quartile, max] =
            spread.ratio_quantiles.map(|ratio| format_significant(ratio, 3));
        let effective_size = match spread.effective_sample_size {
            size @ ..100.0 => format_significant(size, 3),
            size => format_count(size.round() as u64),
        };
        let (weight_count, design_effect) =
            (format_count(self.base_weights.len() as u64), format_significant(spread.design_effect, 3));
        let mut metrics = vec![
            (
                "Effective sample size",
                format!("{effective_size} of {weight_count} (design effect {design_effect})"),
            ),
            (
                "Weight over reference",
                format!("from {min} to {max} (quartiles {first_quartile}, {median}, {third_quartile})"),
            ),
        ];
        metrics.extend(
            (spread.negative_count > 0)
                .then(|| ("Negative weights", format_count(spread.negative_count as u64))),
        );
        metrics.extend(self.bounds.iter().take(MAX_LISTED_BOUND_COUNT).map(|bound| {
            let name = if bound.side == "upper" { "At the upper bound" } else { "At the lower bound" };
            (
                name,
                format!(
                    "{} ({})",
                    format_count(bound.count as u64),
                    sanitize_text(bound.constraint, MAX_TEXT_LENGTH)
                ),
            )
        }));
        metrics
    }
}

impl WeightSpread {
    fn new(weights: &[f64], base_weights: &[f64]) -> Option<Self> {
        let (sum, square_sum) = weights
            .iter()
            .fold((0.0, 0.0), |(sum, square_sum), weight| (sum + weight, square_sum + weight * weight));
        let positive_pairs = weights.iter().zip(base_weights).filter(|&(_, &base_weight)| base_weight > 0.0);
        let mut ratios = Vec::from_iter(positive_pairs.map(|(weight, base_weight)| weight / base_weight));
        (sum > 0.0 && ratios.len() > 1 && base_weights.iter().all(|&base_weight| base_weight >= 0.0))
            .then_some(())?;
        // Each selection partitions `ratios`, so the next one only needs the part above it.
        let (last_rank, mut start) = (ratios.len() - 1, 0);
        let ratio_quantiles = std::array::from_fn(|quarter| {
            let rank = (last_rank * quarter + 2) / 4;
            let ratio = *ratios[start..].select_nth_unstable_by(rank - start, f64::total_cmp).1;
            start = rank;
            ratio
        });
        let effective_sample_size = sum * sum / square_sum;
        Some(Self {
            effective_sample_size,
            design_effect: weights.len() as f64 / effective_sample_size,
            ratio_quantiles,
            negative_count: weights.iter().filter(|&&weight| weight < 0.0).count(),
        })
    }
}

/// Whether each of several entries of `node` is a function of one weight, so that a comparison of it is a bound.
fn is_entrywise(problem: &model::Problem, mut node: NodeId) -> bool {
    let is_constant = |node| problem.graph.constant_values(node).is_some();
    while problem.graph.len(node) > 1 {
        node = match *problem.graph.op(node) {
            Op::Variable => return true,
            Op::Unary(_, operand) | Op::Gather(operand, _) => operand,
            Op::Binary(_, operand, other) | Op::Binary(_, other, operand)
                if is_constant(other) || problem.graph.len(other) == 1 =>
            {
                operand
            }
            _ => return false,
        };
    }
    false
}

/// The names of the columns whose levels are the entries of `constraint`, such as `state × age`.
pub(super) fn get_factor_names(constraint: &Constraint) -> Option<String> {
    constraint.labels.as_ref()?.first_axis()?.format_factor_names()
}
