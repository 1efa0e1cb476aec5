//! The named distributions, and the ranges of their parameters.

/// The values that a parameter may take, with their description.
pub(crate) type ParameterRange = (fn(f64) -> bool, &'static str);

pub(crate) const FINITE: ParameterRange = (f64::is_finite, "finite");
const POSITIVE: ParameterRange = (|x| x > 0.0 && x.is_finite(), "positive and finite");
pub(crate) const NONNEGATIVE: ParameterRange = (|x| x >= 0.0 && x.is_finite(), "finite and at least 0");
const PROBABILITY: ParameterRange = (|x| (0.0..=1.0).contains(&x), "between 0 and 1");
/// The quantile tables are accurate to 1e-7 over this range of shape parameters.
pub(crate) const TABULATED: ParameterRange = (|x| (1e-3..=1e9).contains(&x), "between 0.001 and 1e9");
const POISSON_MEAN: ParameterRange = (|x| (0.0..=1e9).contains(&x), "between 0 and 1e9");

/// The prelude function of a distribution, and its parameters after the score.
pub(crate) type Family = (&'static str, &'static [(&'static str, ParameterRange)]);

pub(crate) const FAMILIES: [(&str, Family); 11] = [
    ("normal", ("_normal", &[("mean", FINITE), ("std", NONNEGATIVE)])),
    ("lognormal", ("_lognormal", &[("mean", POSITIVE), ("std", NONNEGATIVE)])),
    ("gumbel", ("_gumbel", &[("mean", FINITE), ("std", NONNEGATIVE)])),
    ("gamma", ("_gamma", &[("mean", POSITIVE), ("std", POSITIVE)])),
    ("uniform", ("_uniform", &[("lower", FINITE), ("upper", FINITE)])),
    ("exponential", ("_exponential", &[("rate", POSITIVE)])),
    ("weibull", ("_weibull", &[("scale", POSITIVE), ("exponent", POSITIVE)])),
    ("student_t", ("_student_t", &[("df", TABULATED)])),
    ("beta", ("_beta", &[("a", TABULATED), ("b", TABULATED)])),
    ("bernoulli", ("_bernoulli", &[("p", PROBABILITY)])),
    ("poisson", ("_poisson", &[("mean", POISSON_MEAN)])),
];

/// The family that a call of `name` with `argument_count` arguments draws from, in a formula.
pub(super) fn find_family(name: &str, argument_count: usize) -> Option<Family> {
    // `uniform(n)` is the vector of equal weights.
    let (_, family) =
        FAMILIES.iter().find(|family| family.0 == name && (name, argument_count) != ("uniform", 1))?;
    Some(*family)
}

/// The smallest of the intervals ℝ, [0, ∞) and [0, 1] that contains `range`.
pub(super) fn enclose_range((is_valid, _): ParameterRange) -> (f64, f64) {
    (if is_valid(-1.0) { f64::NEG_INFINITY } else { 0.0 }, if is_valid(2.0) { f64::INFINITY } else { 1.0 })
}
