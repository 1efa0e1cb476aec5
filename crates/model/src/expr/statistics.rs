//! f64 implementations of the primitives that sort or optimise: `quantile`, `cvar` and `bounded_lipschitz`.

use std::collections::VecDeque;

/// Returns the index of the smallest value whose cumulative fraction of `weights` reaches `level`, or `None`
/// if the quantile is undefined.
pub fn find_quantile_index(values: &[f64], weights: &[f64], level: f64) -> Option<usize> {
    let total: f64 = weights.iter().sum();
    if !(total.is_finite() && total != 0.0) || values.iter().any(|x| x.is_nan()) {
        return None;
    }
    let mut order: Vec<(f64, usize)> = values.iter().copied().zip(0..).collect();
    order.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut cumulative_mass = 0.0;
    let quantile_index = order.iter().find(|&&(_, i)| {
        cumulative_mass += weights[i];
        cumulative_mass / total >= level
    });
    quantile_index.or(order.last()).map(|entry| entry.1)
}

/// Computes the conditional value at risk as the minimum over t of t + Σ w max(x − t, 0)/(1 − `level`)
/// (Rockafellar and Uryasev, 2000). The quantile attains the minimum.
pub(super) fn compute_cvar(values: &[f64], weights: &[f64], level: f64) -> f64 {
    let total: f64 = weights.iter().sum();
    let can_select = values.len() > MAX_SORTED_COUNT
        && total.is_normal()
        && weights.iter().zip(values).all(|(&w, x)| w >= 0.0 && !x.is_nan());
    let quantile = match can_select {
        true => select_quantile(values, weights, level * total),
        false => find_quantile_index(values, weights, level).map_or(f64::NAN, |index| values[index]),
    };
    let tail_excess: f64 = values.iter().zip(weights).map(|(x, w)| w * (x - quantile).max(0.0)).sum();
    quantile + tail_excess / total / (1.0 - level)
}

/// For more values than this, `cvar` finds its quantile by selection. That may round a tie differently from sorting,
/// which does not matter because `cvar` is continuous.
const MAX_SORTED_COUNT: usize = 256;

/// The smallest value whose cumulative weight reaches `remaining_weight`, by weighted quickselect in linear time.
fn select_quantile(values: &[f64], weights: &[f64], mut remaining_weight: f64) -> f64 {
    let mut pairs: Vec<(f64, f64)> = values.iter().copied().zip(weights.iter().copied()).collect();
    let mut candidates = &mut pairs[..];
    while candidates.len() > 1 {
        let middle = candidates.len() / 2;
        candidates.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
        let (lower, upper) = candidates.split_at_mut(middle);
        let lower_weight: f64 = lower.iter().map(|pair| pair.1).sum();
        (candidates, remaining_weight) = if lower_weight >= remaining_weight {
            (lower, remaining_weight)
        } else {
            (upper, remaining_weight - lower_weight)
        };
    }
    candidates[0].0
}

/// An affine function of the bound m on sup |f|, stored as the coefficients of m and of the Lipschitz bound 1
/// − m.
#[derive(Clone, Copy)]
struct AffineFunction {
    sup_coefficient: f64,
    lipschitz_coefficient: f64,
}

impl AffineFunction {
    fn evaluate(self, sup_bound: f64) -> f64 {
        self.sup_coefficient * sup_bound + self.lipschitz_coefficient * (1.0 - sup_bound)
    }

    fn derivative(self) -> f64 {
        self.sup_coefficient - self.lipschitz_coefficient
    }

    fn add_scaled(self, factor: f64, other: Self) -> Self {
        Self {
            sup_coefficient: self.sup_coefficient + factor * other.sup_coefficient,
            lipschitz_coefficient: self.lipschitz_coefficient + factor * other.lipschitz_coefficient,
        }
    }
}

/// Computes the bounded Lipschitz (Dudley) norm: sup Σ f·`signed_masses` subject to sup |f| + Lip(f) ≤ 1.
pub(super) fn compute_bounded_lipschitz_norm(signed_masses: &[f64], spacings: &[f64]) -> f64 {
    optimize_sup_bound(signed_masses, spacings).0
}

/// Returns the function f that attains `bounded_lipschitz`: the maximiser of Σ f·`signed_masses` subject to
/// sup |f| + Lip(f) ≤ 1. It is evaluated at points on the real line whose consecutive distances are
/// `spacings`.
pub fn bounded_lipschitz_witness(signed_masses: &[f64], spacings: &[f64]) -> Vec<f64> {
    let sup_bound = optimize_sup_bound(signed_masses, spacings).1;
    let mut witness = Vec::with_capacity(signed_masses.len());
    maximize_at_sup_bound(signed_masses, spacings, sup_bound, |segments, cumulative_mass| {
        let increasing_segments =
            segments.iter().take_while(|&&(mass_at_insertion, _)| mass_at_insertion < cumulative_mass);
        witness
            .push(increasing_segments.map(|(_, length)| length.evaluate(sup_bound)).sum::<f64>() - sup_bound);
    });
    // Backward pass: each value is optimal for the points up to it, and is clamped to the Lipschitz interval
    // around the next value.
    for k in (1..witness.len()).rev() {
        let max_difference = (1.0 - sup_bound) * spacings[k - 1];
        witness[k - 1] = witness[k - 1].max(witness[k] - max_difference).min(witness[k] + max_difference);
    }
    witness
}

/// Returns the supremum and the bound on |f| that attains it.
///
/// The supremum is a concave, piecewise linear function of that bound, so intersecting an increasing and a
/// decreasing tangent (a cutting-plane method) finds the maximum in a few iterations.
fn optimize_sup_bound(signed_masses: &[f64], spacings: &[f64]) -> (f64, f64) {
    const MAX_ITERATION_COUNT: usize = 64;
    let mut left_tangent = AffineFunction {
        sup_coefficient: signed_masses.iter().map(|mass| mass.abs()).sum(),
        lipschitz_coefficient: 0.0,
    };
    let (mut cumulative_mass, mut transport_cost) = (0.0, 0.0);
    for (mass, spacing) in signed_masses.iter().zip(spacings) {
        cumulative_mass += mass;
        transport_cost += spacing * f64::abs(cumulative_mass);
    }
    let mut right_tangent = AffineFunction {
        sup_coefficient: signed_masses.iter().sum::<f64>().abs(),
        lipschitz_coefficient: transport_cost,
    };
    if !left_tangent.sup_coefficient.is_finite() {
        return (left_tangent.sup_coefficient, 1.0);
    }
    let (mut maximum, mut sup_bound) = (right_tangent.sup_coefficient, 1.0);
    for _ in 0..MAX_ITERATION_COUNT {
        if right_tangent.derivative() >= 0.0 {
            break;
        }
        sup_bound = (right_tangent.lipschitz_coefficient - left_tangent.lipschitz_coefficient)
            / (left_tangent.derivative() - right_tangent.derivative());
        let tangent = maximize_at_sup_bound(signed_masses, spacings, sup_bound, |_, _| {});
        maximum = tangent.evaluate(sup_bound);
        if maximum >= left_tangent.evaluate(sup_bound) * (1.0 - 1e-14) {
            break;
        }
        *(if tangent.derivative() > 0.0 { &mut left_tangent } else { &mut right_tangent }) = tangent;
    }
    (maximum, sup_bound)
}

/// Computes sup Σ f·`signed_masses` subject to |f| ≤ `sup_bound` and Lip(f) ≤ 1 − `sup_bound`, by dynamic
/// programming over the points.
///
/// The value function is concave in the last value of f. It is stored as its value at −`sup_bound` and its
/// segments in descending order of slope; the slope of a segment is the mass accumulated since its insertion.
/// `visit` receives the segments and the cumulative mass at each point.
fn maximize_at_sup_bound(
    signed_masses: &[f64],
    spacings: &[f64],
    sup_bound: f64,
    mut visit: impl FnMut(&VecDeque<(f64, AffineFunction)>, f64),
) -> AffineFunction {
    let unit_sup_bound = AffineFunction { sup_coefficient: 1.0, lipschitz_coefficient: 0.0 };
    let mut value = AffineFunction { sup_coefficient: 0.0, lipschitz_coefficient: 0.0 };
    let mut segments = VecDeque::from([(0.0, value.add_scaled(2.0, unit_sup_bound))]);
    let mut cumulative_mass = 0.0;
    for (k, mass) in signed_masses.iter().enumerate() {
        cumulative_mass += mass;
        value = value.add_scaled(-mass, unit_sup_bound);
        visit(&segments, cumulative_mass);
        let Some(&spacing) = spacings.get(k) else { break };
        let insertion_index =
            segments.partition_point(|&(mass_at_insertion, _)| mass_at_insertion < cumulative_mass);
        segments.insert(
            insertion_index,
            (cumulative_mass, AffineFunction { sup_coefficient: 0.0, lipschitz_coefficient: 2.0 * spacing }),
        );
        for from_front in [true, false] {
            let mut remaining_trim = AffineFunction { sup_coefficient: 0.0, lipschitz_coefficient: spacing };
            while let Some((mass_at_insertion, length)) =
                if from_front { segments.front_mut() } else { segments.back_mut() }
            {
                let is_last = length.evaluate(sup_bound) >= remaining_trim.evaluate(sup_bound);
                let trimmed_length = if is_last { remaining_trim } else { *length };
                if from_front {
                    value = value.add_scaled(cumulative_mass - *mass_at_insertion, trimmed_length);
                }
                if is_last {
                    *length = length.add_scaled(-1.0, trimmed_length);
                    break;
                }
                remaining_trim = remaining_trim.add_scaled(-1.0, trimmed_length);
                let _ = if from_front { segments.pop_front() } else { segments.pop_back() };
            }
        }
    }
    segments.iter().fold(value, |maximum, &(mass_at_insertion, length)| {
        maximum.add_scaled((cumulative_mass - mass_at_insertion).max(0.0), length)
    })
}
