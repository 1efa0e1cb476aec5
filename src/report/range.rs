//! The reports of a range and of a bootstrap.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::{HtmlPage, SolutionJson, Summary, format_number, format_significant};
use crate::{Bootstrap, Range, Status};

/// The JSON report of a range.
#[derive(Serialize)]
pub struct RangeJson<'a> {
    min: SolutionJson<'a>,
    max: SolutionJson<'a>,
}

impl Range {
    /// The JSON report: each side as a whole solution.
    pub fn to_json(&self) -> RangeJson<'_> {
        let [min, max] =
            [&self.min, &self.max].map(|(problem, solution)| SolutionJson::from_solution(problem, solution));
        RangeJson { min, max }
    }

    /// The HTML report.
    pub fn to_html(&self, title: &str) -> HtmlPage {
        let mut page = HtmlPage::new(title);
        page.add_paragraph(&self.format_headline());
        for (heading, (problem, solution)) in [("The minimum", &self.min), ("The maximum", &self.max)] {
            page.add_page(&Summary::new(problem, solution).to_html(heading));
        }
        page
    }

    fn format_headline(&self) -> String {
        let sides = [&self.min.1, &self.max.1];
        let format_end = |(solution, infinity): (&crate::Solution, &str)| match solution.status() {
            Status::Unbounded => Some(infinity.to_owned()),
            _ => solution.value().map(|value| format_significant(value, 8)),
        };
        let [Some(low), Some(high)] = [(sides[0], "-inf"), (sides[1], "inf")].map(format_end) else {
            return "No range: a side has no feasible point.".to_owned();
        };
        match sides.iter().all(|solution| solution.proved() || solution.status() == Status::Unbounded) {
            true => format!("Range: {low} to {high}. Both ends are proved."),
            false => {
                format!("Range found: {low} to {high}. It is not proved, so the true range may be wider.")
            }
        }
    }
}

/// The text report.
impl Display for Range {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let [min, max] = [&self.min, &self.max].map(|(problem, solution)| Summary::new(problem, solution));
        write!(
            formatter,
            "{}\n\n== The minimum ==\n\n{min}\n== The maximum ==\n\n{max}",
            self.format_headline()
        )
    }
}

/// The JSON report of a solution with its bootstrap.
#[derive(Serialize)]
pub struct BootstrapJson<'a> {
    /// The keys of the solution.
    #[serde(flatten)]
    pub solution: SolutionJson<'a>,
    /// `None` if the problem was not solved.
    pub bootstrap: Option<&'a Bootstrap>,
}

/// Describes `bootstrap` in a paragraph.
pub fn format_bootstrap(bootstrap: &Bootstrap) -> String {
    let Bootstrap { p_value, interval, failures, resamples, .. } = *bootstrap;
    let [low, high] = interval.map(format_number);
    let failures = if failures == 0 {
        String::new()
    } else {
        format!("\n{failures} of the {} solves failed.", 2 * resamples)
    };
    format!(
        "Bootstrap of {resamples} resamples: p = {} for the hypothesis that the sample's distribution is feasible.\n\
         95% interval for the minimum: {low} to {high}.{failures}",
        format_significant(p_value, 3)
    )
}
