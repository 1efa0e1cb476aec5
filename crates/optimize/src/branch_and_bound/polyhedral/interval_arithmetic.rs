//! Interval arithmetic with outward rounding. Error-free transformations give the direction of each rounding
//! error, so an exact result, such as a bound of 0, stays exact.
//!
//! An infinite value stands for an arbitrarily large finite one: 0·∞ is 0, and no interval is {+∞} or {−∞}.

use baresim_model::model::Interval;

/// The low end of an interval is at most this value, and the high end at least its negative.
const MAX_INNER_MAGNITUDE: f64 = 1e150;

pub(super) const NONPOSITIVE: Interval = Interval::new(f64::NEG_INFINITY, 0.0);
pub(super) const EMPTY: Interval = Interval::new(f64::INFINITY, f64::NEG_INFINITY);

/// The interval from `low` to `high`, where NaN is an unknown endpoint.
pub(super) fn enclose_endpoints(low: f64, high: f64) -> Interval {
    Interval::new(
        if low >= -MAX_INNER_MAGNITUDE { low.min(MAX_INNER_MAGNITUDE) } else { f64::NEG_INFINITY },
        if high <= MAX_INNER_MAGNITUDE { high.max(-MAX_INNER_MAGNITUDE) } else { f64::INFINITY },
    )
}

fn add_down(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let rounded_b = sum - a;
    if (a - (sum - rounded_b)) + (b - rounded_b) < 0.0 { sum.next_down() } else { sum }
}

fn multiply_down(a: f64, b: f64) -> f64 {
    let product = a * b;
    if a == 0.0 || b == 0.0 {
        0.0
    } else if product.is_finite() && a.mul_add(b, -product) < 0.0 {
        product.next_down()
    } else {
        product
    }
}

fn divide_down(a: f64, b: f64) -> f64 {
    let quotient = a / b;
    if quotient.is_normal() && quotient.mul_add(b, -a) * b.signum() > 0.0 {
        quotient.next_down()
    } else {
        quotient
    }
}

pub(super) fn is_empty(interval: Interval) -> bool {
    interval.low > interval.high
}

pub(super) fn compute_magnitude(interval: Interval) -> f64 {
    interval.low.abs().max(interval.high.abs())
}

pub(super) fn clamp_to_interval(x: f64, interval: Interval) -> f64 {
    x.max(interval.low).min(interval.high)
}

pub(super) fn negate_interval(interval: Interval) -> Interval {
    Interval::new(-interval.high, -interval.low)
}

/// The smallest interval that contains both, either of which may be empty.
pub(super) fn compute_hull(a: Interval, b: Interval) -> Interval {
    match (is_empty(a), is_empty(b)) {
        (true, _) => b,
        (_, true) => a,
        _ => Interval::new(a.low.min(b.low), a.high.max(b.high)),
    }
}

/// Moves each endpoint outward by `relative_error` of itself.
pub(super) fn widen_interval(interval: Interval, relative_error: f64) -> Interval {
    let Interval { low, high } = enclose_endpoints(interval.low, interval.high);
    Interval::new(low - relative_error * low.abs(), high + relative_error * high.abs())
}

pub(super) fn add_intervals(a: Interval, b: Interval) -> Interval {
    enclose_endpoints(add_down(a.low, b.low), -add_down(-a.high, -b.high))
}

pub(super) fn scale_interval(interval: Interval, factor: f64) -> Interval {
    let Interval { low, high } = if factor < 0.0 { negate_interval(interval) } else { interval };
    match factor.abs() {
        1.0 => Interval::new(low, high),
        factor => enclose_endpoints(multiply_down(low, factor), -multiply_down(-high, factor)),
    }
}

/// `interval` divided by a nonzero `divisor`.
pub(super) fn unscale_interval(interval: Interval, divisor: f64) -> Interval {
    let Interval { low, high } = if divisor < 0.0 { negate_interval(interval) } else { interval };
    enclose_endpoints(divide_down(low, divisor.abs()), -divide_down(-high, divisor.abs()))
}

pub(super) fn multiply_intervals(a: Interval, b: Interval) -> Interval {
    let compute_low = |a: Interval| match (a.low >= 0.0, b.low >= 0.0) {
        (true, true) => multiply_down(a.low, b.low),
        _ => [(a.low, b.low), (a.low, b.high), (a.high, b.low), (a.high, b.high)]
            .into_iter()
            .fold(f64::INFINITY, |low, (x, y)| low.min(multiply_down(x, y))),
    };
    enclose_endpoints(compute_low(a), -compute_low(negate_interval(a)))
}

/// The hull of the x in `domain` with x·y in `product` for some y in `factor`. It may be empty.
pub(super) fn solve_for_factor(product: Interval, factor: Interval, domain: Interval) -> Interval {
    if product.contains(0.0) && factor.contains(0.0) {
        return domain;
    }
    let divide_by_positive_part = |product: Interval, factor: Interval| {
        if factor.high <= 0.0 {
            return EMPTY;
        }
        let min_factor = if factor.low > 0.0 { factor.low } else { 0.0 };
        let compute_low = |low: f64| divide_down(low, if low < 0.0 { min_factor } else { factor.high });
        enclose_endpoints(compute_low(product.low), -compute_low(-product.high)).intersect(domain)
    };
    compute_hull(
        divide_by_positive_part(product, factor),
        divide_by_positive_part(negate_interval(product), negate_interval(factor)),
    )
}

/// An enclosure of Σ coefficient·x over `terms`, with each x in its entry of `bounds`.
pub(super) fn enclose_sum(terms: &[(usize, f64)], bounds: &[Interval]) -> Interval {
    let (mut low, mut high, mut low_magnitude, mut high_magnitude) = (0.0, 0.0, 0.0, 0.0);
    for &(column, coefficient) in terms {
        let (a, b) = (coefficient * bounds[column].low, coefficient * bounds[column].high);
        let (a, b) = if coefficient > 0.0 { (a, b) } else { (b, a) };
        (low, high, low_magnitude, high_magnitude) =
            (low + a, high + b, low_magnitude + a.abs(), high_magnitude + b.abs());
    }
    let relative_error = compute_sum_error(terms.len());
    enclose_endpoints(low - relative_error * low_magnitude, high + relative_error * high_magnitude)
}

/// A bound on the rounding error of a sum of `term_count` products, relative to their absolute values.
pub(super) fn compute_sum_error(term_count: usize) -> f64 {
    (term_count + 4) as f64 * f64::EPSILON
}
