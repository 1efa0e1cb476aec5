//! The text, JSON and HTML reports of a probability.

use std::fmt;

use indicatif::HumanCount;
use serde::{Serialize, Serializer};

use super::{NamedEntries, format_entry, format_exp, format_fields, format_with_error};
use crate::Problem;
use crate::estimate::{DesignPoint, EventEstimate};
use crate::report::{HtmlPage, Plot, Table, format_significant};

/// The numbers of design points and of inputs that the text lists.
const MAX_LISTED_POINT_COUNT: usize = 6;
const MAX_LISTED_INPUT_COUNT: usize = 10;
/// The number of coordinates of a design point that fit on a line.
const MAX_LISTED_COORDINATE_COUNT: usize = 3;

/// The report of a probability. It displays as text, and serializes as the command's JSON.
pub struct ProbabilitySummary<'a> {
    problem: &'a Problem,
    estimate: &'a EventEstimate,
}

#[derive(Serialize)]
struct ProbabilityJson<'a> {
    probability: Option<f64>,
    interval: Option<[f64; 2]>,
    log_probability: Option<f64>,
    std_error: Option<f64>,
    reason: Option<String>,
    converged: bool,
    design_points: Vec<DesignPointJson<'a>>,
    importance: NamedEntries<'a>,
    hit_rate: f64,
    effective_samples: f64,
    replicates: u64,
    seed: u64,
    backend: &'static str,
    seconds: f64,
}

#[derive(Serialize)]
struct DesignPointJson<'a> {
    share: f64,
    reliability_index: f64,
    point: NamedEntries<'a>,
}

impl<'a> ProbabilitySummary<'a> {
    /// Creates the report of `estimate`, which must be an estimate for `problem`.
    pub fn new(problem: &'a Problem, estimate: &'a EventEstimate) -> Self {
        Self { problem, estimate }
    }

    /// The probability, and its 95% interval or the reason why there is none.
    pub fn format_result(&self) -> [String; 2] {
        match (self.estimate.reading, self.estimate.log_interval().unwrap_or_default().map(format_exp)) {
            (Ok(reading), [lower, upper]) => {
                [format_exp(reading.log_probability), format!("{lower} to {upper}")]
            }
            (Err(reason), _) => ["none".into(), reason.to_string()],
        }
    }

    fn list_fields(&self) -> Vec<(&'static str, String)> {
        let (estimate, [probability, interval]) = (self.estimate, self.format_result());
        let mut fields = Vec::new();
        if let Ok(reading) = estimate.reading {
            let logarithm = format_with_error(reading.log_probability, reading.std_error);
            fields.extend([
                ("probability", probability),
                ("95% interval", interval),
                ("its logarithm", logarithm),
            ]);
        }
        fields.extend([
            ("replicates", HumanCount(estimate.replicate_count).to_string()),
            ("hit rate", format_percentage(estimate.hit_rate)),
            ("effective samples", HumanCount(estimate.effective_samples.round() as u64).to_string()),
        ]);
        fields
    }

    /// Lists the coordinates of `design_point`. Of many, it lists those that differ most from the other
    /// entries of their input, or else the most important.
    fn describe_point(&self, DesignPoint { point, .. }: &DesignPoint) -> String {
        let mut indices = Vec::from_iter(0..point.len());
        if point.len() > MAX_LISTED_COORDINATE_COUNT {
            let mut scores = self.estimate.importance.clone();
            for variable in &self.problem.as_ref().variable_table {
                let entries = &point[variable.indices()];
                let mean = entries.iter().sum::<f64>() / entries.len() as f64;
                let squared_sum = entries.iter().map(|x| (x - mean).powi(2)).sum::<f64>()
                    + 1e-9 * mean * mean
                    + f64::MIN_POSITIVE;
                let total: f64 = scores[variable.indices()].iter().sum();
                variable
                    .indices()
                    .for_each(|index| scores[index] += total * (point[index] - mean).powi(2) / squared_sum);
            }
            indices.sort_by(|&i, &j| scores[j].total_cmp(&scores[i]));
            indices.truncate(MAX_LISTED_COORDINATE_COUNT);
        }
        let format_coordinate = |&index: &usize| {
            format!("{} = {}", format_entry(self.problem, index), format_significant(point[index], 4))
        };
        let suffix = if indices.len() < point.len() { ", ..." } else { "" };
        Vec::from_iter(indices.iter().map(format_coordinate)).join(", ") + suffix
    }

    fn build_design_table(&self, max_count: usize) -> Table {
        let mut table = Table::new(["share", "β", "design point"]);
        for design_point in self.estimate.design_points.iter().take(max_count) {
            table.add_row([
                format_percentage(design_point.share),
                format_significant(design_point.reliability_index, 4),
                self.describe_point(design_point),
            ]);
        }
        table
    }

    /// Lists each entry if there are few, and otherwise each input with its most important entry.
    fn build_importance_table(&self) -> Table {
        let (importance, mut rows) = (&self.estimate.importance, Vec::new());
        for variable in self.problem.as_ref().variable_table.iter().filter(|_| !importance.is_empty()) {
            let indices = variable.indices();
            if importance.len() <= MAX_LISTED_INPUT_COUNT || indices.len() == 1 {
                rows.extend(
                    indices
                        .map(|index| (format_entry(self.problem, index), importance[index], String::new())),
                );
            } else if let Some(largest) =
                indices.clone().max_by(|&i, &j| importance[i].total_cmp(&importance[j]))
            {
                let note = format!(
                    "{}, {}",
                    format_entry(self.problem, largest),
                    format_percentage(importance[largest])
                );
                rows.push((variable.name.clone(), importance[indices].iter().sum(), note));
            }
        }
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        let column_count = 2 + usize::from(rows.iter().any(|row| !row.2.is_empty()));
        let mut table = Table::new(&["input", "importance", "largest entry"][..column_count]);
        for (name, share, note) in rows.into_iter().take(MAX_LISTED_INPUT_COUNT) {
            table.add_row(&[name, format_percentage(share), note][..column_count]);
        }
        table
    }

    /// Builds a page with plots of the convergence and of the hits.
    pub fn to_html(&self, title: &str) -> HtmlPage {
        let (estimate, mut page) = (self.estimate, HtmlPage::new(title));
        let constraints = Vec::from_iter(
            self.problem.as_ref().constraints.iter().map(|constraint| constraint.text.as_str()),
        );
        page.add_paragraph(&format!("The event: {}.", constraints.join(", and ")));
        let mut table = Table::new(["quantity", "value"]);
        self.list_fields().into_iter().for_each(|(label, value)| table.add_row([label, &value]));
        page.add_table(&table);
        if let Err(reason) = estimate.reading {
            page.add_paragraph(&format!("No estimate: {reason}."));
            return page;
        }
        let trace_bound = |z: f64| {
            estimate
                .history
                .iter()
                .map(move |(count, reading)| (*count as f64, reading.log_probability + z * reading.std_error))
        };
        let convergence = Plot::new("The estimate after each round", "replicates", "log probability")
            .log_x()
            .line("estimate", trace_bound(0.0))
            .points("", trace_bound(0.0))
            .line("95% interval", trace_bound(1.96))
            .line("", trace_bound(-1.96));
        page.add_heading("Convergence").add_plot(&convergence);
        if !estimate.design_points.is_empty() {
            page.add_heading("Where the event happens")
                .add_plot(&self.plot_hits())
                .add_table(&self.build_design_table(usize::MAX));
            page.add_heading("Importance of the inputs").add_table(&self.build_importance_table());
        }
        page
    }

    fn plot_hits(&self) -> Plot {
        let (estimate, mut indices) = (self.estimate, Vec::from_iter(0..self.problem.size()));
        indices.sort_by(|&i, &j| estimate.importance[j].total_cmp(&estimate.importance[i]));
        let (x, y) = (indices[0], indices[1.min(indices.len() - 1)]);
        let [x_label, y_label] = [x, y].map(|index| format_entry(self.problem, index));
        if x == y {
            return Plot::new("The hits", &x_label, "density")
                .histogram("", &Vec::from_iter(estimate.hits.iter().map(|hit| hit[x])));
        }
        Plot::new("The hits, in the two most important inputs", &x_label, &y_label)
            .points("hits", estimate.hits.iter().map(|hit| (hit[x], hit[y])))
            .points(
                "design points",
                estimate.design_points.iter().map(|design| (design.point[x], design.point[y])),
            )
    }
}

fn format_percentage(fraction: f64) -> String {
    format!("{}%", format_significant(if fraction < 1e-5 { 0.0 } else { 100.0 * fraction }, 3))
}

impl fmt::Display for ProbabilitySummary<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Err(reason) = self.estimate.reading {
            writeln!(formatter, "No estimate: {reason}.")?;
        }
        write!(formatter, "{}", format_fields(&self.list_fields()))?;
        let tables = [self.build_design_table(MAX_LISTED_POINT_COUNT), self.build_importance_table()];
        tables.iter().filter(|table| !table.is_empty()).try_for_each(|table| write!(formatter, "\n{table}"))
    }
}

impl Serialize for ProbabilitySummary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { problem, estimate } = *self;
        let design_points = estimate.design_points.iter().map(|design| DesignPointJson {
            share: design.share,
            reliability_index: design.reliability_index,
            point: NamedEntries(problem, &design.point),
        });
        let json = ProbabilityJson {
            probability: estimate.log_probability().map(f64::exp),
            interval: estimate.log_interval().map(|bounds| bounds.map(f64::exp)),
            log_probability: estimate.log_probability(),
            std_error: estimate.std_error(),
            reason: estimate.reading.err().map(|reason| reason.to_string()),
            converged: estimate.is_converged,
            design_points: design_points.collect(),
            importance: NamedEntries(problem, &estimate.importance),
            hit_rate: estimate.hit_rate,
            effective_samples: estimate.effective_samples,
            replicates: estimate.replicate_count,
            seed: estimate.seed,
            backend: estimate.backend.as_str(),
            seconds: estimate.seconds,
        };
        json.serialize(serializer)
    }
}
