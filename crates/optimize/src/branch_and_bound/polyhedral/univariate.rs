//! Rigorous images, preimages and linear estimators of the univariate functions on an interval.

use std::f64::consts::{FRAC_PI_2, PI};

use baresim_model::model::{Interval, UnivariateFunction};

use super::interval_arithmetic::{
    EMPTY, NONPOSITIVE, clamp_to_interval, compute_hull, compute_magnitude, enclose_endpoints, is_empty,
    negate_interval, widen_interval,
};

/// The relative error allowed for one evaluation of a function or of its derivative.
const EVALUATION_ERROR: f64 = 16.0 * f64::EPSILON;

/// The relative error allowed for an inverse function, whose exponent or argument is itself rounded.
const INVERSE_ERROR: f64 = 1e-12;

/// The number of bisections that locate the tangent through an endpoint.
const BISECTION_COUNT: usize = 30;

/// Whether `function` is unbounded on both sides of 0, which is interior to `interval`.
pub(super) fn has_interior_pole(function: UnivariateFunction, interval: Interval) -> bool {
    matches!(function, UnivariateFunction::Power(exponent) if exponent < 0.0 && exponent.fract() == 0.0)
        && interval.low < 0.0
        && interval.high > 0.0
}

/// Intersects `interval` with the domain, and gives a zero endpoint the sign of the interior, so that a
/// function evaluates to its one-sided limit there.
fn restrict_to_domain(function: UnivariateFunction, interval: Interval) -> Interval {
    let domain = function.domain();
    let Interval { low, high } =
        Interval::new(clamp_to_interval(interval.low, domain), clamp_to_interval(interval.high, domain));
    Interval::new(low + 0.0, if high == 0.0 && low < 0.0 { -0.0 } else { high + 0.0 })
}

/// The function's value at `x`, and a bound on its rounding error.
fn evaluate_with_error(function: UnivariateFunction, x: f64) -> (f64, f64) {
    let value = function.evaluate(x);
    let cancelled_magnitude = match function {
        UnivariateFunction::DivergenceTerm(_, reference) => 4.0 * (x - reference).abs(),
        // The error of a normal tail grows with the square of its argument.
        UnivariateFunction::Special(_) => value.abs() * (8.0 + (x * x).min(1500.0)),
        _ => 0.0,
    };
    (value, if value.is_finite() { EVALUATION_ERROR * (value.abs() + cancelled_magnitude) } else { 0.0 })
}

/// The points `phase` + kπ in `interval`, widened by the error of their computation, each with k's parity.
fn find_half_periods(interval: Interval, phase: f64) -> impl Iterator<Item = (f64, bool)> {
    let margin = 8.0 * f64::EPSILON * compute_magnitude(interval);
    let first = ((interval.low - margin - phase) / PI).ceil();
    let points = (0..3).map(move |k| first + f64::from(k)).map(move |k| (phase + k * PI, k % 2.0 == 0.0));
    points.filter(move |point| point.0 <= interval.high + margin)
}

/// An enclosure of the function's values on `interval`.
pub(super) fn enclose_image(function: UnivariateFunction, interval: Interval) -> Interval {
    use UnivariateFunction::{Cos, DivergenceTerm, Power, Sin, XLogX};
    let interval = restrict_to_domain(function, interval);
    let enclose_value = |x: f64| {
        let (value, error) = evaluate_with_error(function, x);
        enclose_endpoints(value - error, value + error)
    };
    let endpoint_hull = compute_hull(enclose_value(interval.low), enclose_value(interval.high));
    let include_extremum = |x: f64| {
        if interval.contains(x) { compute_hull(endpoint_hull, enclose_value(x)) } else { endpoint_hull }
    };
    match function {
        Sin | Cos if interval.width() >= 2.0 * PI => Interval::new(-1.0, 1.0),
        Sin | Cos => find_half_periods(interval, if function == Sin { FRAC_PI_2 } else { 0.0 })
            .map(|(_, is_maximum)| Interval::from_point(if is_maximum { 1.0 } else { -1.0 }))
            .fold(endpoint_hull, compute_hull),
        Power(exponent) if has_interior_pole(function, interval) && exponent % 2.0 == 0.0 => {
            Interval::new(endpoint_hull.low, f64::INFINITY)
        }
        Power(..0.0) if has_interior_pole(function, interval) || compute_magnitude(interval) == 0.0 => {
            Interval::REALS
        }
        Power(0.0..) => include_extremum(0.0),
        XLogX => include_extremum((-1f64).exp()),
        DivergenceTerm(_, reference) => include_extremum(reference).intersect(Interval::NONNEGATIVE),
        _ => endpoint_hull,
    }
}

/// An enclosure of the arguments in `domain` at which the function's value is in `image`. It may be empty.
pub(super) fn enclose_preimage(function: UnivariateFunction, image: Interval, domain: Interval) -> Interval {
    let apply_inverse = |image: Interval, inverse: &dyn Fn(f64) -> f64| {
        let (a, b) = (inverse(image.low), inverse(image.high));
        if is_empty(image) { EMPTY } else { widen_interval(Interval::new(a.min(b), a.max(b)), INVERSE_ERROR) }
    };
    let take_nonnegative =
        |image: Interval| Interval::new(if image.low > 0.0 { image.low } else { 0.0 }, image.high + 0.0);
    match function {
        UnivariateFunction::Exp => {
            apply_inverse(take_nonnegative(widen_interval(image, EVALUATION_ERROR)), &f64::ln)
        }
        UnivariateFunction::Log => apply_inverse(image, &f64::exp),
        UnivariateFunction::Tanh => apply_inverse(
            widen_interval(image, EVALUATION_ERROR).intersect(Interval::new(-1.0, 1.0)),
            &f64::atanh,
        ),
        UnivariateFunction::Power(exponent) => {
            let root = UnivariateFunction::Power(exponent.recip());
            let find_roots = |image: Interval| apply_inverse(take_nonnegative(image), &|y| root.evaluate(y));
            let nonnegative_roots = find_roots(image);
            let nonpositive_roots = match exponent.abs() % 2.0 {
                0.0 => negate_interval(nonnegative_roots),
                1.0 => negate_interval(find_roots(negate_interval(image))),
                _ => EMPTY,
            };
            compute_hull(nonnegative_roots.intersect(domain), nonpositive_roots.intersect(domain))
        }
        _ => domain,
    }
    .intersect(domain)
}

/// The part of `interval` on which `sign`·`function` is convex; it is concave on the rest. `None` if there is
/// more than one such part, or a pole.
pub(super) fn find_convex_part(
    function: UnivariateFunction,
    sign: f64,
    interval: Interval,
) -> Option<Interval> {
    use UnivariateFunction::{Cos, DivergenceTerm, Exp, Log, Power, Sin, Special, Tanh, XLogX};
    let select_part = |convex_part: Interval, concave_part: Interval| {
        let part = interval.intersect(if sign > 0.0 { convex_part } else { concave_part });
        Some(if part.width() > 0.0 { part } else { EMPTY })
    };
    match function {
        _ if has_interior_pole(function, interval) => None,
        Exp | XLogX | DivergenceTerm(..) => select_part(Interval::REALS, EMPTY),
        Log | Power(0.0..1.0) => select_part(EMPTY, Interval::REALS),
        Power(exponent) if exponent.abs() % 2.0 == 1.0 => select_part(Interval::NONNEGATIVE, NONPOSITIVE),
        Power(_) => select_part(Interval::REALS, EMPTY),
        Tanh => select_part(NONPOSITIVE, Interval::NONNEGATIVE),
        Special(special) => {
            // Each has at most one inflection point: the middle of a bounded domain, or else 0.
            let (domain, get_curvature) =
                (function.domain(), |part: Interval| special.classify_curvature(part.low, part.high));
            let middle = if domain.width().is_finite() { domain.low.midpoint(domain.high) } else { 0.0 };
            let [below, above] =
                [Interval::new(f64::NEG_INFINITY, middle), Interval::new(middle, f64::INFINITY)];
            let find_part = |curvature: f64| {
                let [below, above] = [below, above]
                    .map(|part| if get_curvature(part) == Some(curvature) { part } else { EMPTY });
                compute_hull(below, above)
            };
            get_curvature(below).and(get_curvature(above)).and(select_part(find_part(1.0), find_part(-1.0)))
        }
        Sin | Cos if interval.width() >= 2.0 * PI => None,
        Sin | Cos => {
            // The function is positive, and so concave, on the half period after each even zero.
            let extended = Interval::new(interval.low - PI, interval.high);
            let mut parts = find_half_periods(extended, if function == Sin { 0.0 } else { -FRAC_PI_2 })
                .filter(|&(_, is_concave)| is_concave == (sign < 0.0))
                .map(|(zero, _)| interval.intersect(Interval::new(zero, zero + PI)))
                .filter(|part| part.width() > 0.0);
            let part = parts.next().unwrap_or(EMPTY);
            parts.next().is_none().then_some(part)
        }
    }
}

/// The (slope, intercept) of a line below `sign`·`function` on `interval` that supports the convex envelope at
/// `x`. For a function of an integer that `is_integer` marks, the line need be valid only at the integers.
pub(super) fn compute_underestimator(
    function: UnivariateFunction,
    sign: f64,
    interval: Interval,
    x: f64,
    is_integer: bool,
) -> Option<(f64, f64)> {
    let interval = restrict_to_domain(function, interval);
    let convex_part = find_convex_part(function, sign, interval)?;
    let evaluate = |x: f64| sign * function.evaluate(x);
    let differentiate = |x: f64| sign * function.compute_derivatives(x).0;
    // The intercept of the line with `slope` that passes just below the function at `x`.
    let compute_intercept = |slope: f64, x: f64| {
        let (value, error) = evaluate_with_error(function, x);
        let rise = if slope == 0.0 { 0.0 } else { slope * x };
        let intercept = sign * value - rise - error - EVALUATION_ERROR * rise.abs();
        if intercept.is_nan() { f64::NEG_INFINITY } else { intercept }
    };
    let compute_secant = |a: f64, b: f64| {
        let slope = (evaluate(b) - evaluate(a)) / (b - a);
        (slope, compute_intercept(slope, a).min(compute_intercept(slope, b)))
    };
    let line = if is_empty(convex_part) {
        compute_secant(interval.low, interval.high)
    } else if convex_part == interval && is_integer && x.abs() < 1e4 && interval.width() >= 1.0 {
        let left = clamp_to_interval(x.floor(), Interval::new(interval.low, interval.high - 1.0));
        let (slope, intercept) = compute_secant(left, left + 1.0);
        if (slope + intercept).is_finite() {
            (slope, intercept)
        } else {
            return compute_underestimator(function, sign, interval, x, false);
        }
    } else {
        let mut contact = move_off_singularity(clamp_to_interval(x, convex_part), convex_part, differentiate);
        let concave_ends = [
            (interval.low, convex_part.low, convex_part.high),
            (interval.high, convex_part.high, convex_part.low),
        ]
        .into_iter()
        .filter(|&(end, near_end, _)| end != near_end);
        for (end, _, far_end) in concave_ends.clone() {
            let is_below_end = |t: f64| evaluate(t) + differentiate(t) * (end - t) <= evaluate(end);
            if !is_below_end(contact) {
                // For an odd power, the tangent through `end` touches within |`end`| of the origin.
                let mut valid =
                    if far_end.is_finite() { far_end } else { far_end.signum() * end.abs().max(1.0) };
                for _ in 0..BISECTION_COUNT {
                    let midpoint = contact.midpoint(valid);
                    *if is_below_end(midpoint) { &mut valid } else { &mut contact } = midpoint;
                }
                contact = valid;
            }
        }
        let tangent_slope = differentiate(contact);
        let tangent_intercept = compute_intercept(tangent_slope, contact);
        let lower_to_ends = |slope: f64, intercept: f64| {
            (
                slope,
                concave_ends
                    .clone()
                    .fold(intercept, |intercept, end| intercept.min(compute_intercept(slope, end.0))),
            )
        };
        let tangent = lower_to_ends(tangent_slope, tangent_intercept);
        if convex_part == interval || !interval.width().is_finite() {
            tangent
        } else {
            // Where no tangent reaches the concave end, the envelope is the secant. It is kept below the
            // tangent on the convex part.
            let slope = compute_secant(interval.low, interval.high).0;
            let [a, b] = [convex_part.low, convex_part.high].map(|end| {
                tangent_intercept + (tangent_slope - slope) * end - EVALUATION_ERROR * (slope * end).abs()
            });
            let secant = lower_to_ends(slope, a.min(b));
            if secant.0 * x + secant.1 > tangent.0 * x + tangent.1 { secant } else { tangent }
        }
    };
    (line.0 + line.1).is_finite().then_some(line)
}

/// Moves `x` into `interval` if it is near an endpoint at which the slope is infinite.
fn move_off_singularity(x: f64, interval: Interval, differentiate: impl Fn(f64) -> f64) -> f64 {
    const STEP_FRACTION: f64 = 1e-3;
    if differentiate(x).is_finite() {
        return x;
    }
    let step = STEP_FRACTION * if interval.width().is_finite() { interval.width() } else { x.abs().max(1.0) };
    if x - interval.low <= interval.high - x { x + step } else { x - step }
}
