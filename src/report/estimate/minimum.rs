//! The text, JSON and HTML reports of a minimum that is estimated by simulation.

use std::fmt;

use indicatif::HumanCount;
use serde::{Serialize, Serializer};

use super::{format_fields, format_with_error};
use crate::Problem;
use crate::estimate::{MinimumEstimate, Route};
use crate::report::{HtmlPage, Plot, Table, create_problem_page, format_significant, get_optimum_name};

/// The report of an estimated minimum. It displays as text, and serializes as the command's JSON.
pub struct MinimumSummary<'a> {
    problem: &'a Problem,
    result: &'a MinimumEstimate,
}

#[derive(Serialize)]
struct MinimumJson<'a> {
    value: Option<f64>,
    std_error: Option<f64>,
    reason: Option<String>,
    route: Route,
    readings: Vec<ReadingJson>,
    lower_bound: Option<f64>,
    best_value: Option<f64>,
    minimizer: Option<&'a [f64]>,
    replicates: u64,
    seed: u64,
    backend: &'static str,
    seconds: f64,
}

#[derive(Serialize)]
struct ReadingJson {
    n: f64,
    log_probability: f64,
    std_error: f64,
    hit_rate: f64,
}

impl<'a> MinimumSummary<'a> {
    /// Creates the report of `result`, which must be an estimate for `problem`.
    pub fn new(problem: &'a Problem, result: &'a MinimumEstimate) -> Self {
        Self { problem, result }
    }

    /// The optimum with its standard error, and its route or the reason why there is none.
    pub fn format_result(&self) -> [String; 2] {
        let route =
            if self.result.route == Route::Varadhan { "Varadhan" } else { "hit probabilities of V_n" };
        match &self.result.estimate {
            Ok(estimate) => [format_with_error(estimate.value, estimate.std_error), route.into()],
            Err(reason) => ["none".into(), reason.to_string()],
        }
    }

    fn list_fields(&self) -> Vec<(&'static str, String)> {
        let (result, [value, route], mut fields) = (self.result, self.format_result(), Vec::new());
        if result.estimate.is_ok() {
            fields.extend([(get_optimum_name(self.problem), value), ("route", route)]);
        }
        fields.extend(
            result
                .lower_bound
                .iter()
                .map(|bound| ("lower bound", format_with_error(bound.value, bound.std_error))),
        );
        fields.extend(result.best_hit.iter().map(|hit| ("best hit", format_significant(hit.value, 8))));
        fields.push(("replicates", HumanCount(result.replicate_count).to_string()));
        fields
    }

    fn build_reading_table(&self) -> Table {
        let mut table = Table::new(["n", "log Π", "−(1/n) log Π", "hit rate"]);
        for reading in &self.result.readings {
            table.add_row([
                format_significant(reading.n, 6),
                format_with_error(reading.log_probability, reading.std_error),
                format_significant(-reading.log_probability / reading.n, 8),
                format!("{}%", format_significant(100.0 * reading.hit_rate, 3)),
            ]);
        }
        table
    }

    /// Builds a page that plots −(1/n) log Π against n.
    pub fn to_html(&self, title: &str) -> HtmlPage {
        let (mut page, mut table) =
            (create_problem_page(title, self.problem), Table::new(["quantity", "value"]));
        self.list_fields().into_iter().for_each(|(label, value)| table.add_row([label, &value]));
        page.add_table(&table);
        if let Err(reason) = self.result.estimate {
            page.add_paragraph(&format!("No estimate: {reason}."));
        }
        let compute_rates =
            || self.result.readings.iter().map(|reading| (reading.n, -reading.log_probability / reading.n));
        let plot = Plot::new("The rate at each size", "n", "−(1/n) log Π")
            .log_x()
            .line("", compute_rates())
            .points("", compute_rates());
        page.add_heading("Readings").add_plot(&plot).add_table(&self.build_reading_table());
        if let Ok(estimate) = &self.result.estimate {
            let plot =
                Plot::new("The readings in the units of the objective", "n", get_optimum_name(self.problem))
                    .log_x()
                    .points("with the bias", estimate.by_size.iter().copied())
                    .line(
                        "with the bias removed",
                        estimate.by_size.iter().map(|&(n, _)| (n, estimate.value)),
                    );
            page.add_plot(&plot);
        }
        page
    }
}

impl fmt::Display for MinimumSummary<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Err(reason) = self.result.estimate {
            writeln!(formatter, "No estimate: {reason}.")?;
        }
        write!(formatter, "{}", format_fields(&self.list_fields()))?;
        if self.result.readings.is_empty() {
            Ok(())
        } else {
            write!(formatter, "\n{}", self.build_reading_table())
        }
    }
}

impl Serialize for MinimumSummary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (result, estimate) = (self.result, self.result.estimate.as_ref());
        let readings = result.readings.iter().map(|reading| ReadingJson {
            n: reading.n,
            log_probability: reading.log_probability,
            std_error: reading.std_error,
            hit_rate: reading.hit_rate,
        });
        let json = MinimumJson {
            value: estimate.ok().map(|estimate| estimate.value),
            std_error: estimate.ok().map(|estimate| estimate.std_error),
            reason: estimate.err().map(|reason| reason.to_string()),
            route: result.route,
            readings: readings.collect(),
            lower_bound: result.lower_bound.as_ref().map(|bound| bound.value),
            best_value: result.best_hit.as_ref().map(|hit| hit.value),
            minimizer: result.best_hit.as_ref().map(|hit| &hit.point[..]),
            replicates: result.replicate_count,
            seed: result.seed,
            backend: result.backend.as_str(),
            seconds: result.seconds,
        };
        json.serialize(serializer)
    }
}
