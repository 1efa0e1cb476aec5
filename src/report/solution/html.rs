//! The HTML report of one solve: the result or the conflict, the margins of a weighting, the point, the
//! constraints, the convergence history and the simulation estimate.

use baresim_model::expr::Shape;
use baresim_model::problem::{self as model, NamedVariable};

use super::summary::{Section, Summary};
use crate::report::{HtmlPage, Plot, format_count, format_significant};
use crate::{Domain, Problem, Solution};

/// Row limits for the variable table, the margin table, the balance plot and the other tables.
const MAX_VARIABLE_ROWS: usize = 20;
const MAX_MARGIN_ROWS: usize = 1000;
const MAX_BALANCE_ROWS: usize = 30;
const MAX_TABLE_ROWS: usize = 200;

/// A variable gets a scatter plot up to the first number of entries, and a histogram from the second.
const MAX_SCATTER_ENTRY_COUNT: usize = 300;
const MIN_HISTOGRAM_ENTRY_COUNT: usize = 50;

/// The maximum number of variables that are plotted, and that the problem statement names.
const MAX_PLOTTED_VARIABLE_COUNT: usize = 3;
const MAX_NAMED_VARIABLE_COUNT: usize = 20;

impl Summary<'_> {
    /// Builds the HTML report under the heading `title`.
    pub fn to_html(&self, title: &str) -> HtmlPage {
        let mut page = create_problem_page(title, self.problem);
        page.add_paragraph(&self.format_status());
        if let Some(cause) = self.format_conflict_cause() {
            page.add_heading("The cause").add_paragraph(&cause);
        }
        page.add_definitions(&self.format_metrics());
        add_section(&mut page, None, self.build_conflict_section(MAX_TABLE_ROWS));
        add_section(&mut page, None, self.build_target_change_section(MAX_TABLE_ROWS));
        add_section(&mut page, None, self.build_binding_section(MAX_TABLE_ROWS));
        if let Some(weighting) = self.weighting.as_ref().filter(|weighting| !weighting.margins.is_empty()) {
            page.add_heading("The balance").add_dot_plot(&weighting.build_balance_plot(MAX_BALANCE_ROWS));
        }
        // A long table of margins goes last, so that it does not bury the rest.
        let mut margin_section = self.build_margin_section(MAX_MARGIN_ROWS);
        add_section(
            &mut page,
            None,
            margin_section.take_if(|section| section.table.row_count() <= MAX_BALANCE_ROWS),
        );
        if let Some(point) = self.solution.minimizer() {
            page.add_heading(if self.weighting.is_some() { "The weights" } else { "The point" });
            let arrays =
                self.model().variable_table.iter().filter(|variable| variable.shape.entry_count() > 1);
            for variable in arrays.take(MAX_PLOTTED_VARIABLE_COUNT) {
                let reference =
                    self.weighting.as_ref().map(|weighting| &weighting.base_weights[..]).or(self.reference());
                let reference = reference.map(|reference| &reference[variable.indices()]);
                add_variable_plots(&mut page, &variable.name, &point[variable.indices()], reference);
            }
        }
        add_section(&mut page, None, self.build_variable_section(MAX_VARIABLE_ROWS));
        add_section(&mut page, Some("The constraints"), self.build_constraint_section(MAX_TABLE_ROWS));
        add_section(&mut page, None, self.build_entry_section(MAX_TABLE_ROWS));
        page.add_heading("The search").add_paragraph(&self.format_run_statistics());
        if self.solution.history().len() > 1 {
            page.add_plot(&plot_convergence(self.solution));
        }
        add_section(&mut page, None, self.build_local_optima_section(MAX_TABLE_ROWS));
        add_estimate_section(&mut page, self.solution);
        add_section(&mut page, Some("The margins in detail"), margin_section);
        page
    }
}

/// Creates a page that contains only `title` and the problem statement.
pub fn create_problem_page(title: &str, problem: &Problem) -> HtmlPage {
    let verb = if problem.is_maximum() { "Maximise" } else { "Minimise" };
    let variables = &AsRef::<model::Problem>::as_ref(problem).variable_table;
    let descriptions = Vec::from_iter(variables.iter().take(MAX_NAMED_VARIABLE_COUNT).map(describe_variable));
    let ellipsis = if descriptions.len() < variables.len() { ", …" } else { "" };
    let mut page = HtmlPage::new(title);
    page.add_paragraph(&format!(
        "{verb} {} over {}{ellipsis}.",
        problem.objective_text(),
        descriptions.join(", ")
    ));
    page
}

fn describe_variable(variable: &NamedVariable) -> String {
    let entry_description = match variable.domain {
        _ if variable.shape == Shape::Scalar => return variable.name.clone(),
        _ if variable.is_integer() => "integers",
        Domain::Simplex => "shares that sum to 1",
        Domain::Positives => "nonnegative entries",
        _ => "entries",
    };
    format!("{} ({} {entry_description})", variable.name, format_count(variable.shape.entry_count() as u64))
}

fn add_section(page: &mut HtmlPage, heading: Option<&str>, section: Option<Section>) {
    let Some(Section { caption, table }) = section else { return };
    if let Some(heading) = heading {
        page.add_heading(heading);
    }
    page.add_paragraph(&caption).add_table(&table);
}

fn add_variable_plots(page: &mut HtmlPage, name: &str, values: &[f64], reference: Option<&[f64]>) {
    if values.len() <= MAX_SCATTER_ENTRY_COUNT {
        let plot = Plot::new("Each entry", "entry", "value").points(name, to_indexed_points(values));
        page.add_plot(&plot.points("reference", to_indexed_points(reference.unwrap_or_default())));
    }
    if values.len() < MIN_HISTOGRAM_ENTRY_COUNT {
        return;
    }
    match reference.filter(|reference| reference.iter().all(|&value| value > 0.0)) {
        Some(reference) => {
            let ratios: Vec<_> = values.iter().zip(reference).map(|(q, p)| q / p).collect();
            page.add_plot(
                &Plot::new("How far the entries moved", &format!("{name} over its reference"), "density")
                    .histogram("", &ratios),
            )
        }
        None => page.add_plot(&Plot::new("The spread of the entries", name, "density").histogram("", values)),
    };
}

fn to_indexed_points(values: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    values.iter().enumerate().map(|(index, &value)| (index as f64, value))
}

fn plot_convergence(solution: &Solution) -> Plot {
    let incumbent_history =
        || (1..).zip(solution.history()).filter_map(|(round, stage)| Some((f64::from(round), stage.best?)));
    Plot::new("The best value after each round", "round", "objective")
        .line("", incumbent_history())
        .points("", incumbent_history())
}

fn add_estimate_section(page: &mut HtmlPage, solution: &Solution) {
    let Some((estimate, value)) = solution.estimate().zip(solution.value()) else { return };
    let estimates_by_size = || estimate.by_size.iter().copied();
    let level = |level: f64| estimates_by_size().map(move |(n, _)| (n, level));
    let plot = Plot::new("The estimate against n", "n", "objective")
        .log_x()
        .line("plain estimate", estimates_by_size())
        .points("", estimates_by_size())
        .line("value at the point", level(value))
        .points("estimate without its bias", [(estimate.n, estimate.value)]);
    let explanation = format!(
        "The probability that a random vector of size n satisfies the constraints falls at a rate that gives the \
         optimum. The plain estimate has a bias of order log(n)/n, which a comparison of three sizes removes. \
         Of the draws {}% were hits, worth at least {} independent samples at each size.",
        format_significant(100.0 * estimate.hit_rate, 3),
        format_significant(estimate.effective_samples, 3),
    );
    page.add_heading("The simulation's estimate").add_paragraph(&explanation).add_plot(&plot);
}
