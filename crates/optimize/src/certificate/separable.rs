//! The dual function of a separable objective under linear constraints, in one pass over the variables.

use baresim_core::Generator;
use baresim_model::model::Interval;
use rayon::prelude::*;

use super::CheckedBound;
use super::linear::add_linear_minimum;
use super::summation::CompensatedSum;
use crate::linear_constraint::LinearConstraint;

/// Variables are summed in chunks of this size, so that the bound is independent of the thread count.
const CHUNK_SIZE: usize = 4096;

/// The term `weight`·φ((x − `offset`)/`scale`) + `linear_cost`·x of a variable x in [`lower`, `upper`].
#[derive(Clone, Copy, Debug)]
pub struct SeparableTerm {
    pub generator: Generator,
    pub weight: f64,
    pub scale: f64,
    pub offset: f64,
    pub linear_cost: f64,
    pub lower: f64,
    pub upper: f64,
}

impl SeparableTerm {
    /// Adds the minimum of the term to `minimum`, with `reduced_cost` in place of `linear_cost`.
    #[inline]
    fn add_minimum(self, minimum: &mut CompensatedSum, reduced_cost: CompensatedSum) {
        let Self { generator, weight, scale, offset, linear_cost, lower, upper } = self;
        if weight == 0.0 {
            return add_linear_minimum(minimum, reduced_cost, linear_cost, Interval::new(lower, upper), 0.0);
        }
        let cost = reduced_cost.value();
        let tilt = -cost * (scale / weight);
        let ratio = generator.compute_tilted_mean(tilt);
        let is_quadratic = generator == Generator::Power(2.0);
        let unconstrained =
            if is_quadratic { (offset + scale) + scale * tilt } else { offset + scale * ratio };
        let x = if unconstrained.is_nan() { f64::NAN } else { unconstrained.max(lower).min(upper) };
        let generator_value = match generator {
            _ if is_quadratic && x == unconstrained => tilt * tilt / 2.0,
            _ if is_quadratic => ((x - (offset + scale)) / scale).powi(2) / 2.0,
            _ if x == unconstrained => generator.evaluate(ratio),
            _ => generator.evaluate(((x - offset) / scale).clamp(generator.domain().0, generator.domain().1)),
        };
        minimum.add(if weight > 0.0 { weight * generator_value } else { f64::NAN });
        minimum.add_with_magnitude(cost * x, reduced_cost.magnitude * x.abs());
    }
}

/// The lower bound that `multipliers` give on `constant` + Σ `get_term`(k) subject to `constraints`.
pub fn check_separable(
    variable_count: usize,
    get_term: impl Fn(usize) -> SeparableTerm + Sync,
    constant: f64,
    constraints: &[LinearConstraint],
    multipliers: &[f64],
) -> CheckedBound {
    let active_rows = || {
        let rows = constraints.iter().zip(multipliers.iter().copied());
        rows.filter(|&(constraint, y)| y > 0.0 || y < 0.0 && constraint.is_equality)
    };
    let minimize_chunk = |chunk_index: usize| {
        let first_index = chunk_index * CHUNK_SIZE;
        let indices = first_index..variable_count.min(first_index + CHUNK_SIZE);
        let mut reduced_costs = vec![CompensatedSum::default(); indices.len()];
        for (constraint, y) in active_rows() {
            constraint.for_each_term_in(indices.clone(), |k, coefficient| {
                reduced_costs[k - first_index].add(y * coefficient)
            });
        }
        let mut minimum = CompensatedSum::default();
        for (term, mut reduced_cost) in indices.map(&get_term).zip(reduced_costs) {
            reduced_cost.add(term.linear_cost);
            term.add_minimum(&mut minimum, reduced_cost);
        }
        minimum
    };
    let partial_sums: Vec<CompensatedSum> = match variable_count.div_ceil(CHUNK_SIZE) {
        1 => vec![minimize_chunk(0)],
        chunk_count => (0..chunk_count).into_par_iter().map(minimize_chunk).collect(),
    };
    let mut dual_value: CompensatedSum =
        active_rows().map(|(constraint, y)| y * constraint.constant).chain([constant]).collect();
    partial_sums.into_iter().for_each(|sum| dual_value.add_with_magnitude(sum.value(), sum.magnitude));
    CheckedBound::from_dual_value(dual_value)
}
