//! The leading term of a function of t as t → ∞, and its arithmetic.

use baresim_model::model::UnivariateFunction;

use super::summation::CompensatedSum;

/// The order that stands for log t. It is a power of 2, so that sums of orders are exact, and it is below any
/// order that a power of t is allowed to have.
const LOG_ORDER: f64 = 1.0 / (1u64 << 30) as f64;
const MIN_POWER_ORDER: f64 = 1e-3;

/// A sum of leading coefficients below this fraction of their magnitude may have cancelled.
const CANCELLATION_RATIO: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Asymptote {
    /// The function has this value for all large t.
    Constant(f64),
    /// The function is `coefficient`·t^`order`·(1 + o(1)). If `coefficient` is NaN it is only O(t^`order`). An
    /// infinite `order` is exponential growth or decay, of which only the sign is known.
    Leading { coefficient: f64, order: f64 },
    /// The function may be anything, or undefined.
    Unknown,
}

impl Asymptote {
    pub(super) fn from_leading(coefficient: f64, order: f64) -> Self {
        if order.is_nan() || coefficient == 0.0 || coefficient.is_infinite() {
            Self::Unknown
        } else {
            Self::Leading { coefficient, order }
        }
    }

    fn from_constant(value: f64) -> Self {
        if value.is_finite() { Self::Constant(value) } else { Self::Unknown }
    }

    /// The (coefficient, order), or `None` if the function is unknown. Zero has the lowest order.
    fn as_leading(self) -> Option<(f64, f64)> {
        match self {
            Self::Constant(0.0) => Some((0.0, f64::NEG_INFINITY)),
            Self::Constant(value) => Some((value, 0.0)),
            Self::Leading { coefficient, order } => Some((coefficient, order)),
            Self::Unknown => None,
        }
    }

    /// A number with the sign that the function has for all large t, or NaN.
    pub(super) fn get_eventual_sign(self) -> f64 {
        self.as_leading().map_or(f64::NAN, |leading| leading.0)
    }

    /// The limit, or NaN if it is unknown.
    pub(super) fn get_limit(self) -> f64 {
        self.as_leading().map_or(f64::NAN, |(coefficient, order)| match order {
            0.0 => coefficient,
            ..0.0 => 0.0,
            _ => coefficient * f64::INFINITY,
        })
    }

    pub(super) fn multiply(self, other: Self) -> Self {
        match (self, other, self.as_leading().zip(other.as_leading())) {
            (.., None) => Self::Unknown,
            (Self::Constant(a), Self::Constant(b), _) => Self::from_constant(a * b),
            (Self::Constant(0.0), ..) | (_, Self::Constant(0.0), _) => Self::Constant(0.0),
            (.., Some((a, b))) => Self::from_leading(a.0 * b.0, a.1 + b.1),
        }
    }

    pub(super) fn add_all(terms: &[Self]) -> Self {
        let Some(leading_terms) = terms.iter().map(|term| term.as_leading()).collect::<Option<Vec<_>>>()
        else {
            return Self::Unknown;
        };
        let order = leading_terms.iter().map(|term| term.1).fold(f64::NEG_INFINITY, f64::max);
        let sum: CompensatedSum =
            leading_terms.iter().filter(|term| term.1 == order).map(|term| term.0).collect();
        if terms.iter().all(|term| matches!(term, Self::Constant(_))) {
            return Self::from_constant(sum.value());
        }
        // Exponentials of unknown rates determine the sign of their sum only if their signs agree.

        let leading_signs =
            || leading_terms.iter().filter(|term| term.1 == order && term.0 != 0.0).map(|term| term.0 > 0.0);
        let has_common_sign = leading_signs().all(|is_positive| is_positive == (sum.value() > 0.0));
        let is_known =
            has_common_sign || order.is_finite() && sum.value().abs() > CANCELLATION_RATIO * sum.magnitude;
        Self::from_leading(if is_known { sum.value() } else { f64::NAN }, order)
    }

    pub(super) fn take_maximum(self, other: Self) -> Self {
        match Self::add_all(&[self, other.multiply(Self::Constant(-1.0))]).get_eventual_sign() {
            0.0.. => self,
            ..0.0 => other,
            _ if self == other => self,
            _ => Self::Unknown,
        }
    }

    pub(super) fn apply(self, function: UnivariateFunction) -> Self {
        let (coefficient, order) = match self {
            Self::Constant(x) => return Self::from_constant(function.evaluate(x)),
            Self::Leading { coefficient, order } => (coefficient, order),
            Self::Unknown => return self,
        };
        let (limit, domain) = (self.get_limit(), function.domain());
        let is_interior = domain.low < limit && limit < domain.high;
        let is_power_law = order.abs() >= MIN_POWER_ORDER;
        match function {
            UnivariateFunction::Sin | UnivariateFunction::Cos | UnivariateFunction::Tanh
                if !limit.is_finite() =>
            {
                Self::from_leading(f64::NAN, 0.0)
            }
            _ if coefficient.is_nan() => Self::Unknown,
            UnivariateFunction::Power(exponent) if coefficient > 0.0 || exponent.fract() == 0.0 => {
                let is_distinct_from_log = !is_power_law || (order * exponent).abs() >= MIN_POWER_ORDER;
                Self::from_leading(
                    coefficient.powf(exponent),
                    if is_distinct_from_log { order * exponent } else { f64::NAN },
                )
            }
            UnivariateFunction::Exp if order >= MIN_POWER_ORDER => {
                Self::from_leading(1.0, coefficient * f64::INFINITY)
            }
            UnivariateFunction::Log if coefficient > 0.0 && is_power_law && order.is_finite() => {
                Self::from_leading(order, LOG_ORDER)
            }
            UnivariateFunction::XLogX => self.multiply(self.apply(UnivariateFunction::Log)),
            UnivariateFunction::DivergenceTerm(generator, _)
                if limit == f64::INFINITY && domain.high == limit =>
            {
                Self::from_leading(coefficient * generator.recession_slope(), order)
            }
            _ if is_interior || limit == 0.0 && domain.low == 0.0 && coefficient > 0.0 => {
                match function.evaluate(limit) {
                    0.0 => Self::from_leading(f64::NAN, 0.0),
                    value if value.is_finite() => Self::from_leading(value, 0.0),
                    _ => Self::Unknown,
                }
            }
            _ => Self::Unknown,
        }
    }
}
