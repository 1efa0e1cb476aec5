//! The text, JSON and HTML reports of a solution, and their components: number formatting, tables, plots and
//! the HTML page.

mod dot_plot;
mod estimate;
mod html_page;
mod plot;
#[cfg(feature = "onnx")]
mod pruning;
mod range;
mod samples;
mod solution;
mod status;
mod table;

pub use estimate::{MinimumSummary, ProbabilitySummary};
pub use html_page::HtmlPage;
pub use plot::Plot;
#[cfg(feature = "onnx")]
pub use pruning::PrunedJson;
pub use range::{BootstrapJson, RangeJson, format_bootstrap};
pub use samples::{ComparisonJson, FitJson};
pub use solution::{
    KeyColumns, SolutionJson, Summary, create_problem_page, format_variable_entry, get_optimum_name,
};
pub use status::{get_status_label, get_status_name};
pub use table::Table;

/// Formats `value` to six significant digits.
pub fn format_number(value: f64) -> String {
    format_significant(value, 6)
}

/// Formats `value` to `digit_count` significant digits, in scientific notation if its magnitude is outside
/// [1e-4, 1e9).
pub fn format_significant(value: f64, digit_count: usize) -> String {
    let scientific = format!("{value:.*e}", digit_count.max(1) - 1);
    match scientific.parse::<f64>().unwrap_or(value) {
        0.0 => "0".to_owned(),
        rounded_value if (1e-4..1e9).contains(&rounded_value.abs()) || !rounded_value.is_finite() => {
            rounded_value.to_string()
        }
        rounded_value => format!("{rounded_value:e}"),
    }
}

/// Formats `count` with thousands separators.
fn format_count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Collapses whitespace and control characters in `text` to single spaces, and truncates it to `max_length`
/// characters.
fn sanitize_text(text: &str, max_length: usize) -> String {
    let tokens = text
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|token| !token.is_empty());
    let line = tokens.collect::<Vec<_>>().join(" ");
    match line.chars().count() > max_length {
        true => line.chars().take(max_length - 1).chain(['…']).collect(),
        false => line,
    }
}

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::format_number;

    #[test]
    fn format_number_rounds_to_six_significant_digits() {
        let actual = [1.0 / 3.0, -0.0, 4.5, 1234567.8, 1.25e-7, 0.99999999, f64::INFINITY].map(format_number);
        assert_eq!(actual, ["0.333333", "0", "4.5", "1234570", "1.25e-7", "1", "inf"]);
    }
}
