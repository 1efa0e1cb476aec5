//! Seeded property tests: intervals enclose, and estimators underestimate.

use baresim_core::Generator;
use baresim_core::random::create_rng;
use baresim_model::expr::SpecialFunction;
use baresim_model::model::{Interval, UnivariateFunction};
use rand::{Rng, RngExt};

use super::interval_arithmetic::{
    add_intervals, clamp_to_interval, multiply_intervals, solve_for_factor, unscale_interval,
};
use super::quadratic::decompose_quadratic_form;
use super::univariate::{compute_underestimator, enclose_image, enclose_preimage};

fn list_functions() -> Vec<UnivariateFunction> {
    use SpecialFunction::{Atan, Erf, LogNormalCdf, NormalCdf, NormalQuantile};
    use UnivariateFunction::{Cos, DivergenceTerm, Exp, Log, Power, Sin, Special, Tanh, XLogX};
    let powers = [2.0, 3.0, 4.0, 5.0, 0.5, 0.3, 1.7, -1.0, -2.0, -3.0, -0.6].map(Power);
    let generators = [1.0, 0.0, 2.0, -1.0, 0.5].map(Generator::Power).into_iter();
    let generators =
        generators.chain([Generator::GeneralizedKl(1.0), Generator::Blended(0.5), Generator::TwoGamma(0.7)]);
    let specials = [Atan, Erf, NormalCdf, LogNormalCdf, NormalQuantile].map(Special);
    let divergence_terms = generators.map(|generator| DivergenceTerm(generator, 0.3));
    [Exp, Log, Sin, Cos, Tanh, XLogX]
        .into_iter()
        .chain(powers)
        .chain(specials)
        .chain(divergence_terms)
        .collect()
}

/// An interval of any scale, which may end at 0 or be unbounded.
fn sample_interval(rng: &mut impl Rng) -> Interval {
    let center = rng.random_range(-1.0..1.0) * 10f64.powf(rng.random_range(-2.0..1.5));
    let radius = 10f64.powf(rng.random_range(-6.0..1.0));
    match rng.random_range(0..10) {
        0 => Interval::new(0.0, radius),
        1 => Interval::new(-radius, 0.0),
        2 => Interval::new(center, f64::INFINITY),
        3 => Interval::new(f64::NEG_INFINITY, center),
        _ => Interval::new(center - radius, center + radius),
    }
}

/// A finite point of `interval`, which is often an endpoint.
fn sample_point(rng: &mut impl Rng, interval: Interval) -> f64 {
    let (low, high) =
        (interval.low.max(interval.high.min(0.0) - 50.0), interval.high.min(interval.low.max(0.0) + 50.0));
    clamp_to_interval(low + (high - low) * rng.random_range(-0.1..1.1), Interval::new(low, high))
}

#[test]
fn arithmetic_encloses_its_results() {
    let rng = &mut create_rng(0, 0);
    for _ in 0..20_000 {
        let (a, b) = (sample_interval(rng), sample_interval(rng));
        let (x, y) = (sample_point(rng, a), sample_point(rng, b));
        let product = multiply_intervals(Interval::from_point(x), Interval::from_point(y));
        assert!(add_intervals(a, b).contains(x + y), "{a:?} + {b:?}");
        assert!(multiply_intervals(a, b).contains(x * y), "{a:?} * {b:?}");
        assert!(x.mul_add(y, -product.low) >= 0.0 && x.mul_add(y, -product.high) <= 0.0, "{x} * {y}");
        assert!(solve_for_factor(product, b, a).contains(x), "{product:?} / {b:?}");
        assert!(y == 0.0 || unscale_interval(product, y).contains(x), "{product:?} / {y}");
    }
}

#[test]
fn images_and_preimages_enclose_and_estimators_underestimate() {
    let rng = &mut create_rng(1, 0);
    for function in list_functions() {
        let mut estimator_count = 0;
        for _ in 0..600 {
            let interval = sample_interval(rng).intersect(function.domain());
            if interval.width() <= 0.0 {
                continue;
            }
            let contact = sample_point(rng, interval);
            let lines = [1.0, -1.0]
                .map(|sign| (sign, compute_underestimator(function, sign, interval, contact, false)));
            for x in
                (0..20).map(|_| sample_point(rng, interval)).filter(|&x| function.evaluate(x).is_normal())
            {
                let value = function.evaluate(x);
                assert!(
                    enclose_image(function, interval).contains(value),
                    "{function:?} at {x} in {interval:?}"
                );
                let image = enclose_image(function, Interval::from_point(x));
                assert!(
                    enclose_preimage(function, image, interval).contains(x),
                    "{function:?} at {x} in {interval:?}"
                );
                for (sign, (slope, intercept)) in
                    lines.into_iter().filter_map(|(sign, line)| Some((sign, line?)))
                {
                    estimator_count += 1;
                    let error = slope.mul_add(x, intercept) - sign * value;
                    assert!(
                        error <= 0.0,
                        "{sign} * {function:?} at {x} in {interval:?} from {contact}: {error}"
                    );
                }
            }
        }
        assert!(estimator_count > 1000, "{function:?} has {estimator_count} estimators");
    }
}

#[test]
fn estimators_converge_quadratically() {
    for function in list_functions() {
        for (sign, width) in [(1.0, 1e-2), (-1.0, 1e-2), (1.0, 1e-4), (-1.0, 1e-4)] {
            let (interval, x) = (Interval::new(0.7, 0.7 + width), 0.7 + 0.3 * width);
            let (slope, intercept) = compute_underestimator(function, sign, interval, x, false).unwrap();
            assert!(
                sign * function.evaluate(x) - slope * x - intercept < 20.0 * width * width,
                "{function:?}"
            );
        }
    }
}

#[test]
fn sums_of_squares_equal_their_forms() {
    let rng = &mut create_rng(2, 0);
    for (rank, perturbation) in [(6, 0.0), (3, 0.0), (3, 1e-4)] {
        let factors: Vec<[f64; 6]> =
            (0..rank).map(|_| [(); 6].map(|()| rng.random_range(-1.0..1.0))).collect();
        let compute_entry = |i: usize, j: usize| factors.iter().map(|v| v[i] * v[j]).sum::<f64>();
        let form: Vec<_> = (0..6)
            .flat_map(|i| (i..6).map(move |j| (i, j)))
            .map(|(i, j)| (i, j, compute_entry(i, j) * if i == j { 1.0 - perturbation } else { 2.0 }))
            .collect();
        assert!(decompose_quadratic_form(&form, -1.0).is_none());
        let squares = decompose_quadratic_form(&form, 1.0).unwrap();
        assert_eq!(squares.iter().any(|square| square.0 < 0.0), perturbation > 0.0);
        let x = [(); 6].map(|()| rng.random_range(-1.0..1.0));
        let expected: f64 = form.iter().map(|&(i, j, value)| value * x[i] * x[j]).sum();
        let evaluate = |terms: &[(usize, f64)]| terms.iter().map(|term| term.1 * x[term.0]).sum::<f64>();
        let actual: f64 = squares.iter().map(|(weight, terms)| weight * evaluate(terms).powi(2)).sum();
        assert!((actual - expected).abs() < 1e-12, "{actual} != {expected}");
    }
}
