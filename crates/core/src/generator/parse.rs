//! Parses and formats generator names such as `two_gamma:0.1`, and validates the parameter of each family.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use super::Generator;
use crate::error::quote_text;
use crate::{Error, Result};

impl Generator {
    /// The names of the families.
    pub const FAMILIES: [&str; 4] = ["power", "gkl", "blended", "two_gamma"];

    /// Returns the generator of `family`, one of [`FAMILIES`](Self::FAMILIES), or an error if `parameter` is
    /// out of range.
    pub fn from_family(family: &str, parameter: f64) -> Result<Self> {
        let generators = [Self::Power, Self::GeneralizedKl, Self::Blended, Self::TwoGamma]
            .map(|constructor| constructor(parameter));
        let unknown_family_error = || {
            let families = Self::FAMILIES.join(", ");
            Error::Input(format!("there is no family {}; the families are {families}", quote_text(family)))
        };
        generators
            .into_iter()
            .find(|generator| generator.family_and_parameter().0 == family)
            .ok_or_else(unknown_family_error)?
            .validate_parameter()
    }

    /// Returns the generator, or an error if its parameter is outside the range of its family.
    pub fn validate_parameter(self) -> Result<Self> {
        let (family, parameter) = self.family_and_parameter();
        let (is_in_range, range) = match self {
            Self::Power(_) => (true, "a finite number"),
            Self::GeneralizedKl(a) => (a > -1.0 && a != 0.0, "a number above -1, and not 0"),
            Self::Blended(b) => ((0.0..=1.0).contains(&b), "from 0 to 1"),
            Self::TwoGamma(a) => (a > 0.0, "a number above 0"),
        };
        let out_of_range_error =
            || Error::Input(format!("the parameter of {family} must be {range}, not {parameter}"));
        (is_in_range && parameter.is_finite()).then_some(self).ok_or_else(out_of_range_error)
    }

    fn family_and_parameter(self) -> (&'static str, f64) {
        let [power, generalized_kl, blended, two_gamma] = Self::FAMILIES;
        match self {
            Self::Power(order) => (power, order),
            Self::GeneralizedKl(a) => (generalized_kl, a),
            Self::Blended(b) => (blended, b),
            Self::TwoGamma(a) => (two_gamma, a),
        }
    }
}

impl Display for Generator {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let (family, parameter) = self.family_and_parameter();
        write!(formatter, "{family}:{parameter}")
    }
}

impl FromStr for Generator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts =
            text.split_once(':').and_then(|(family, number)| Some((family, number.trim().parse().ok()?)));
        let syntax_error = || Error::Input("write the law as FAMILY:PARAMETER, such as two_gamma:0.1".into());
        let (family, parameter) = parts.ok_or_else(syntax_error)?;
        Self::from_family(family.trim(), parameter)
    }
}

#[cfg(test)]
mod tests {
    use super::Generator;

    #[test]
    fn names_round_trip_and_invalid_names_report_cause() {
        for name in ["power:-0.5", "gkl:1", "blended:0.25", "two_gamma:0.1"] {
            assert_eq!(name.parse::<Generator>().unwrap().to_string(), name);
        }
        let invalid_cases = [
            ("power", "FAMILY:PARAMETER"),
            ("gamma:1", "the families are power"),
            ("power:inf", "finite"),
            ("gkl:0", "not 0"),
            ("blended:2", "from 0 to 1"),
            ("two_gamma:nan", "above 0"),
        ];
        for (name, expected_message) in invalid_cases {
            assert!(name.parse::<Generator>().unwrap_err().to_string().contains(expected_message), "{name}");
        }
    }
}
