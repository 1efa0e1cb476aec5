//! Checks a Lagrangian bound of a [`MomentProblem`] over a box of its scalars.
//!
//! For fixed multipliers, the Lagrangian is a polynomial in the scalars whose coefficients are functions of q.
//! On a box it is a convex combination of its Bernstein coefficients, each of which is the divergence plus a
//! linear function of q and is minimized in closed form. The least of those minima is a bound, and its error is
//! quadratic in the width of the box.

use baresim_model::model::Interval;
use baresim_model::moment::{
    Factor, Goal, MASS_MOMENT, MomentProblem, Monomial, Polynomial, ScalarKind, Threshold,
};

use super::CheckedBound;
use super::summation::CompensatedSum;
use crate::records::{RecordPass, TiltSums};

/// A box with more Bernstein coefficients than this is not checked.
const MAX_COEFFICIENT_COUNT: usize = 1024;

/// The sums over records are blocked, not compensated, so each of their terms counts this many times.
const SUMMATION_FACTOR: f64 = 4.0;

const MAX_PROPAGATION_ROUNDS: usize = 8;

/// A claim about the problem restricted to `ranges`. Any `anchor` and any `multipliers` give a valid bound.
pub(crate) struct BoxCertificate<'a> {
    pub(crate) problem: &'a MomentProblem,
    pub(crate) ranges: &'a [Interval],
    /// The scalars at which the tail excesses and the bounds of the records are linearized.
    pub(crate) anchor: &'a [f64],
    pub(crate) multipliers: &'a [f64],
    /// On the simplex, each Bernstein coefficient gets its own multiple of Σq − 1, which gives a record the cost
    /// `mean_cost` on average under these moments.
    pub(crate) moments: &'a [f64],
    pub(crate) mean_cost: f64,
}

/// One Bernstein coefficient of the Lagrangian, without the divergence.
struct Coefficient {
    costs: Vec<f64>,
    /// The sum of the absolute values of the terms of each cost.
    cost_magnitudes: Vec<f64>,
    constant: CompensatedSum,
    /// The Bernstein coefficient of each scalar itself.
    scalars: Vec<f64>,
}

impl BoxCertificate<'_> {
    /// A lower bound on the divergence plus `cost`, and the number of passes over the records that it took.
    pub(crate) fn check_bound(&self) -> (CheckedBound, usize) {
        let (problem, (ranges, anchor)) = (self.problem, self.fix_parameters());
        let Some(coefficients) = self.list_coefficients(&ranges, &anchor, 1.0) else {
            return (CheckedBound::TRIVIAL, 0);
        };
        let (pass, reference_mass) =
            (RecordPass { problem, scalars: &anchor }, problem.reference.compute_sum());
        let mut evaluated: Vec<(&[f64], TiltSums)> = Vec::new();
        let mut bound = CheckedBound::INFEASIBLE;
        for coefficient in &coefficients {
            let position =
                evaluated.iter().position(|entry| entry.0 == coefficient.costs).unwrap_or_else(|| {
                    evaluated.push((
                        &coefficient.costs,
                        pass.tilt_reference(&coefficient.costs, [&mut [], &mut []]),
                    ));
                    evaluated.len() - 1
                });
            let (sums, mut value) = (&evaluated[position].1, coefficient.constant);
            let mass = match problem.is_nonnegative {
                true => sums.moments[MASS_MOMENT],
                // Only Pearson's divergence is defined there, and Cauchy-Schwarz bounds Σ|q| by it.
                false => 2.0 * (reference_mass + sums.divergence),
            };
            value.add_with_magnitude(
                sums.divergence,
                SUMMATION_FACTOR * sums.divergence.abs() + reference_mass + mass,
            );
            for (index, (&cost, &moment)) in coefficient.costs.iter().zip(&sums.moments).enumerate() {
                let range = problem.coefficient_ranges[index];
                let has_one_sign = problem.is_nonnegative && (range.low >= 0.0 || range.high <= 0.0);
                let magnitude =
                    if has_one_sign { moment.abs() } else { mass * range.high.abs().max(range.low.abs()) };
                value.add_with_magnitude(
                    cost * moment,
                    SUMMATION_FACTOR * coefficient.cost_magnitudes[index] * magnitude,
                );
            }
            // The minimum is convex in the scalars of the bounds, so its tangent is an underestimator.
            for (index, &slope) in sums.bound_gradient.iter().enumerate().filter(|entry| *entry.1 != 0.0) {
                let magnitude =
                    SUMMATION_FACTOR * slope.abs() * (coefficient.scalars[index].abs() + anchor[index].abs());
                value.add_with_magnitude(slope * (coefficient.scalars[index] - anchor[index]), magnitude);
            }
            bound = bound.min(CheckedBound::from_dual_value(value));
            if bound == CheckedBound::TRIVIAL {
                break;
            }
        }
        (bound, evaluated.len())
    }

    /// Tests whether the weighted sum of the rows is positive at every point of the domain.
    pub(crate) fn check_infeasibility(&self) -> (CheckedBound, usize) {
        let (problem, (ranges, mut anchor)) = (self.problem, self.fix_parameters());
        for (position, bound) in problem.bounds.iter().enumerate() {
            let Some(index) = bound.scalar_index else { continue };
            if !matches!(problem.scalars[index].kind, ScalarKind::Extreme(own_position) if own_position == position)
            {
                return (CheckedBound::TRIVIAL, 0);
            }
            anchor[index] = if bound.is_upper { ranges[index].high } else { ranges[index].low };
        }
        let Some(coefficients) = self.list_coefficients(&ranges, &anchor, 0.0) else {
            return (CheckedBound::TRIVIAL, 0);
        };
        let check_coefficient = |coefficient: &Coefficient| {
            let (minimum, mass) =
                RecordPass { problem, scalars: &anchor }.minimize_linear_cost(&coefficient.costs);
            let max_costs = coefficient.cost_magnitudes.iter().zip(&problem.coefficient_ranges);
            let max_cost: f64 =
                max_costs.map(|(cost, range)| cost * range.high.abs().max(range.low.abs())).sum();
            let mut value = coefficient.constant;
            // A cost that rounding has put on the wrong side of 0 affects the whole mass of the simplex.
            value.add_with_magnitude(
                minimum,
                SUMMATION_FACTOR * max_cost * (mass + f64::from(problem.is_simplex)),
            );
            CheckedBound::from_min_violation(value).is_infeasible()
        };
        match coefficients.iter().position(|coefficient| !check_coefficient(coefficient)) {
            Some(position) => (CheckedBound::TRIVIAL, position + 1),
            None => (CheckedBound::INFEASIBLE, coefficients.len()),
        }
    }

    /// The ranges and the anchor, adjusted for the thresholds. A floor on a `cvar` holds at every threshold, so
    /// one suffices. The row of a quantile is weakest at one end of its range.
    fn fix_parameters(&self) -> (Vec<Interval>, Vec<f64>) {
        let (mut ranges, mut anchor) = (self.ranges.to_vec(), self.anchor.to_vec());
        for (index, scalar) in self.problem.scalars.iter().enumerate() {
            match scalar.kind {
                ScalarKind::Threshold(Threshold { is_capped, tail_moments: None, .. }) => {
                    anchor[index] = if is_capped { ranges[index].high } else { ranges[index].low }
                }
                ScalarKind::Threshold(Threshold { is_capped: false, .. }) => {
                    ranges[index] = Interval::from_point(anchor[index])
                }
                _ => {}
            }
        }
        (ranges, anchor)
    }

    /// The Bernstein coefficients of `cost_weight`·`cost` plus the weighted rows. Returns `None` if there are
    /// too many, or if one is not finite.
    fn list_coefficients(
        &self,
        ranges: &[Interval],
        anchor: &[f64],
        cost_weight: f64,
    ) -> Option<Vec<Coefficient>> {
        let problem = self.problem;
        let row_weights = problem
            .rows
            .iter()
            .zip(self.multipliers)
            .map(|(row, &y)| if row.is_equality { y } else { y.max(0.0) });
        let weighted_polynomials =
            problem.list_polynomials().zip(row_weights.chain([cost_weight])).filter(|pair| pair.1 != 0.0);
        let terms: Vec<(Monomial, f64)> = weighted_polynomials
            .flat_map(|(polynomial, weight)| {
                polynomial.terms().iter().map(move |term| (term.0, weight * term.1))
            })
            .collect();
        let mut degrees = vec![0; ranges.len()];
        problem.bounds.iter().filter_map(|bound| bound.scalar_index).for_each(|index| degrees[index] = 1);
        for (monomial, index) in terms.iter().flat_map(|term| term.0.scalars().map(|index| (term.0, index))) {
            degrees[index] = degrees[index].max(monomial.get_exponent(Factor::Scalar(index)));
        }
        (0..ranges.len()).filter(|&index| ranges[index].width() == 0.0).for_each(|index| degrees[index] = 0);
        let count = degrees.iter().try_fold(1usize, |count, degree| count.checked_mul(degree + 1))?;
        (count <= MAX_COEFFICIENT_COUNT).then_some(())?;

        let build_coefficient = |mut position: usize| {
            let take_digit = |&degree: &usize| {
                let digit = position % (degree + 1);
                position /= degree + 1;
                digit
            };
            let high_counts: Vec<usize> = degrees.iter().map(take_digit).collect();
            let get_power = |index: usize, exponent| {
                evaluate_blossom(ranges[index], degrees[index], high_counts[index], exponent)
            };
            let [mut costs, mut cost_magnitudes] = std::array::from_fn(|_| vec![0.0; problem.moment_count()]);
            let mut constant = CompensatedSum::default();
            for &(monomial, weight) in &terms {
                let mut previous_index = None;
                let distinct_scalars =
                    monomial.scalars().filter(|&index| previous_index.replace(index) != Some(index));
                let (value, magnitude) =
                    distinct_scalars.fold((weight, weight.abs()), |(value, magnitude), index| {
                        let (power, power_magnitude) =
                            get_power(index, monomial.get_exponent(Factor::Scalar(index)));
                        (value * power, magnitude * power_magnitude)
                    });
                match monomial.moment() {
                    Some(index) => {
                        (costs[index], cost_magnitudes[index]) =
                            (costs[index] + value, cost_magnitudes[index] + magnitude)
                    }
                    None => constant.add_with_magnitude(value, magnitude),
                }
            }
            let scalars: Vec<f64> = (0..ranges.len()).map(|index| get_power(index, 1).0).collect();
            for (index, scalar) in problem.scalars.iter().enumerate() {
                // The tail excess is convex in its threshold, and a capped one has a nonnegative cost.
                if let ScalarKind::Threshold(Threshold { tail_moments: Some((excess, above)), .. }) =
                    scalar.kind
                {
                    let cost = costs[excess] * (anchor[index] - scalars[index]);
                    (costs[above], cost_magnitudes[above]) =
                        (costs[above] + cost, cost_magnitudes[above] + cost.abs());
                }
            }
            if problem.is_simplex && cost_weight > 0.0 {
                let shift = self.mean_cost - baresim_core::linalg::dot(&costs, self.moments);
                costs[MASS_MOMENT] += shift;
                cost_magnitudes[MASS_MOMENT] += shift.abs();
                constant.add(-shift);
            }
            let is_finite = constant.magnitude.is_finite() && cost_magnitudes.iter().all(|x| x.is_finite());
            is_finite.then_some(Coefficient { costs, cost_magnitudes, constant, scalars })
        };
        (0..count).map(build_coefficient).collect()
    }
}

/// Bernstein coefficient `high_count` of t to the power `exponent` in the basis of `degree` on `range`, and its
/// magnitude. It is the mean product of `exponent` values drawn without replacement from `degree` endpoints, of
/// which `high_count` are the upper one.
fn evaluate_blossom(range: Interval, degree: usize, high_count: usize, exponent: usize) -> (f64, f64) {
    if exponent == 0 || degree == 0 {
        let power = range.low.powi(exponent as i32);
        return (power, power.abs());
    }
    let draws = [(range.high, high_count, 1), (range.low, degree - high_count, 0)];
    draws.into_iter().filter(|draw| draw.1 > 0).fold(
        (0.0, 0.0),
        |(sum, magnitude), (end, count, removed_count)| {
            let rest = evaluate_blossom(range, degree - 1, high_count - removed_count, exponent - 1);
            let factor = end * count as f64 / degree as f64;
            (sum + factor * rest.0, magnitude + factor.abs() * rest.1)
        },
    )
}

/// Tightens `ranges` by interval propagation through each row in which a scalar occurs alone. Returns whether
/// the box may still contain a feasible point.
pub(crate) fn tighten_ranges(problem: &MomentProblem, ranges: &mut [Interval]) -> bool {
    for _ in 0..MAX_PROPAGATION_ROUNDS {
        let previous_ranges = ranges.to_vec();
        for row in &problem.rows {
            let terms = row.residual.terms();
            for (position, &(monomial, slope)) in terms.iter().enumerate() {
                let Some(Factor::Scalar(index)) = monomial.as_single_factor() else { continue };
                let others =
                    || terms.iter().enumerate().filter(|term| term.0 != position).map(|term| *term.1);
                let rest = Polynomial::enclose_terms(others(), |factor| match factor {
                    Factor::Moment(index) => problem.get_moment_range(index),
                    Factor::Scalar(index) => ranges[index],
                    Factor::Symbol(_) => Interval::REALS,
                });
                // A comparison with a constant is kept exact, because a quantile may be equal to the constant.
                let rest = match Vec::from_iter(others().take(2))[..] {
                    [(Monomial::ONE, constant)] if slope.abs() == 1.0 => Interval::from_point(constant),
                    _ => rest,
                };
                let rest = if row.is_equality { rest } else { Interval::new(rest.low, f64::INFINITY) };
                ranges[index] = ranges[index].intersect(rest.scale_and_shift(-slope.recip(), 0.0));
                if ranges[index].low > ranges[index].high {
                    return false;
                }
            }
        }
        if ranges == previous_ranges {
            break;
        }
    }
    true
}

/// The bound on the minimized objective that follows from `bound`, a bound on the divergence plus `cost` over the
/// root box `ranges`. A budget is exceeded at the box's level if `bound` is positive.
pub(crate) fn convert_moment_bound(
    problem: &MomentProblem,
    ranges: &[Interval],
    bound: CheckedBound,
) -> CheckedBound {
    let (inner_bound, inner_error) = match problem.goal {
        Goal::Objective { scale } => (scale * bound.value, scale * bound.rounding_error),
        Goal::Budget { level_index, .. } if bound.value > 0.0 => (ranges[level_index].high, 0.0),
        Goal::Budget { .. } => return CheckedBound::TRIVIAL,
    };
    match problem.apply_transforms(inner_bound) {
        _ if inner_bound == f64::INFINITY => CheckedBound::INFEASIBLE,
        (value, derivative) if value.is_finite() => CheckedBound {
            value,
            rounding_error: Some(derivative * inner_error).filter(|x| x.is_finite()).unwrap_or(0.0),
        },
        _ => CheckedBound::TRIVIAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bernstein_coefficients_reproduce_each_power() {
        let (range, degree, fraction) = (Interval::new(-1.5, 2.0), 3, 0.3f64);
        let weights = [0, 1, 2, 3]
            .map(|i| [1.0, 3.0, 3.0, 1.0][i] * fraction.powi(i as i32) * (1.0 - fraction).powi(3 - i as i32));
        for exponent in 0..=degree {
            let actual: f64 =
                (0..=degree).map(|i| weights[i] * evaluate_blossom(range, degree, i, exponent).0).sum();
            assert!((actual - (range.low + fraction * range.width()).powi(exponent as i32)).abs() < 1e-14);
        }
    }
}
