//! Parses the text of one cell: a number with a decimal point or comma, a label, or a missing-value marker.

use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

/// The missing-value markers of statistical programs and spreadsheets.
const MISSING_VALUE_MARKERS: [&str; 8] = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"];

/// The values that a spreadsheet stores for a formula that failed.
const ERROR_VALUES: [&str; 9] =
    ["#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#GETTING_DATA"];

/// Prefixes a workbook cell that is not text: a number, or a formula without a value. XML cannot contain this
/// character, and `trim_padding` removes it.
pub(super) const TYPED_CELL_TAG: char = '\0';

/// The thousands separators other than the point and the comma.
const THOUSANDS_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

/// The separator between the integer part and the fractional part of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DecimalMark {
    /// As in `1.5`.
    Point,
    /// As in `1,5`.
    Comma,
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "." => Ok(Self::Point),
            "," => Ok(Self::Comma),
            _ => Err("the decimal mark must be \".\" or \",\""),
        }
    }
}

impl DecimalMark {
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Point => "point",
            Self::Comma => "comma",
        }
    }

    pub(super) fn to_char(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }

    /// Returns the decimal mark if `cell` parses with exactly one: `1,5` and `1.234,5` do, but `1,234` is
    /// ambiguous.
    pub(super) fn from_unambiguous_cell(cell: &[u8]) -> Option<Self> {
        if !has_decimal_mark(cell) {
            return None;
        }
        match (Self::Point.parse_number(cell), Self::Comma.parse_number(cell)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }

    /// Parses `cell` as a finite number with this decimal mark.
    #[inline]
    pub(super) fn parse_number(self, cell: &[u8]) -> Option<f64> {
        let parsed = match self {
            Self::Point => fast_float2::parse::<f64, _>(cell).ok(),
            Self::Comma => None,
        };
        parsed.or_else(|| self.parse_formatted_number(cell)).filter(|value| value.is_finite())
    }

    /// Parses a number that has padding, a Unicode minus sign, thousands separators or a decimal comma.
    fn parse_formatted_number(self, cell: &[u8]) -> Option<f64> {
        let text = trim_padding(str::from_utf8(cell).ok()?);
        let (sign, magnitude) = match text.strip_prefix(['-', '\u{2212}']) {
            Some(magnitude) => ("-", magnitude),
            None => ("+", text.strip_prefix('+').unwrap_or(text)),
        };
        let (integer_part, fraction) = magnitude.split_once(self.to_char()).unwrap_or((magnitude, ""));
        let mut normalized = String::with_capacity(text.len() + 2);
        normalized.push_str(sign);
        match integer_part.chars().find(|&separator| {
            separator == self.opposite().to_char() || THOUSANDS_SEPARATORS.contains(&separator)
        }) {
            Some(separator) if has_thousands_grouping(integer_part, separator) => {
                normalized.extend(integer_part.split(separator))
            }
            Some(_) => return None,
            None => normalized.push_str(integer_part),
        }
        if integer_part.len() < magnitude.len() {
            normalized.extend([".", fraction]);
        }
        fast_float2::parse(normalized).ok()
    }
}

/// Whether `separator` splits `integer_part` into groups of three digits, as in `12,345,678`.
fn has_thousands_grouping(integer_part: &str, separator: char) -> bool {
    let mut groups = integer_part.split(separator);
    let first_group = groups.next().unwrap_or_default();
    (1..=3).contains(&first_group.len())
        && is_digits(first_group)
        && !first_group.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// Whether the value of a cell could depend on the decimal mark.
pub(super) fn has_decimal_mark(cell: &[u8]) -> bool {
    cell.iter().any(|byte| matches!(byte, b'.' | b','))
}

pub(super) fn is_number(text: &str) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.parse_number(text.as_bytes()).is_some())
}

pub(super) fn is_missing(text: &str) -> bool {
    MISSING_VALUE_MARKERS.contains(&text)
}

pub(super) fn is_error_value(text: &str) -> bool {
    ERROR_VALUES.contains(&text)
}

/// Parses `TRUE` and `FALSE`, in any letter case, as 1 and 0.
pub(super) fn parse_boolean(text: &str) -> Option<f64> {
    ["false", "true"].iter().position(|name| text.eq_ignore_ascii_case(name)).map(|index| index as f64)
}

/// Whether `text` can occur in a numeric column: a number, a boolean, a missing-value marker or an error value.
pub(super) fn is_value(text: &str) -> bool {
    is_number(text)
        || is_missing(text)
        || is_error_value(text)
        || parse_boolean(text).is_some()
        || text.parse::<f64>().is_ok()
}

/// Whether `text` consists of at least one ASCII digit, and nothing else.
pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_blank(cell: &[u8]) -> bool {
    !cell.first().is_some_and(u8::is_ascii_alphanumeric)
        && str::from_utf8(cell).is_ok_and(|text| trim_padding(text).is_empty())
}

/// Removes padding, and the quotes that the CSV parser retains when a space follows the separator.
pub(super) fn trim_padding(text: &str) -> &str {
    let trimmed = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
    let quoted = trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| text.starts_with(' ')).map_or(trimmed, str::trim)
}

/// Normalises `text` to Unicode NFC, the form of keyboard input. macOS may save text in decomposed form.
pub(super) fn normalize_nfc(text: &str) -> String {
    if text.is_ascii() { text.to_owned() } else { text.nfc().collect() }
}

/// Quotes `cell` for an error message, truncated to `MAX_CHAR_COUNT` characters and with control characters
/// replaced.
pub(super) fn quote_for_message(cell: &[u8]) -> String {
    const MAX_CHAR_COUNT: usize = 60;
    let text = String::from_utf8_lossy(cell);
    let printable = text
        .trim_start_matches(TYPED_CELL_TAG)
        .trim()
        .chars()
        .map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let truncated: String = printable.clone().take(MAX_CHAR_COUNT).collect();
    format!("`{truncated}{}`", if printable.count() > MAX_CHAR_COUNT { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::{self, Comma, Point};

    #[test]
    fn decimal_mark_parses_only_matching_formats() {
        let cases = [
            ("12", Some(12.0), Some(12.0)),
            (" -1.5e3 ", Some(-1500.0), None),
            ("\u{2212}0,25", None, Some(-0.25)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("1.234,5", None, Some(1234.5)),
            ("1\u{a0}234,5", None, Some(1234.5)),
            ("1,234,567", Some(1234567.0), None),
            ("0,125", None, Some(0.125)),
            ("12 34", None, None),
            ("1.2.2024", None, None),
            ("--1", None, None),
            ("5%", None, None),
            ("1e999", None, None),
            ("nan", None, None),
            (",", None, None),
        ];
        for (text, point, comma) in cases {
            assert_eq!(
                (Point.parse_number(text.as_bytes()), Comma.parse_number(text.as_bytes())),
                (point, comma),
                "{text}"
            );
        }
    }

    #[test]
    fn three_digits_after_mark_are_ambiguous() {
        assert_eq!(DecimalMark::from_unambiguous_cell(b"1.234"), None);
        assert_eq!(DecimalMark::from_unambiguous_cell(b"1234.567"), Some(Point));
    }
}
