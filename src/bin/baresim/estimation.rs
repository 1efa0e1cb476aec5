//! What `probability` and `estimate` share: their options, the sweep, and the outputs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use baresim::estimate::Settings;
use baresim::report::{HtmlPage, Plot, Table, format_significant, get_status_label};
use baresim::{Engine, ExecutionContext, Problem, Result, Status};
use clap::{Args, ValueHint, value_parser};
use serde::Serialize;

use crate::global_options::{GlobalOptions, parse_positive};
use crate::output::OutputFile;
use crate::problem_source::{
    LoadResult, ProblemSource, SweepSpec, parse_assignment, parse_duration, parse_sweep,
};
use crate::{console, exit_code, mpi_rank};

#[derive(Args)]
pub struct EstimationArguments {
    /// The problem, in TOML
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// The size n of the objective's random vector; for `estimate`, the first size
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    n: Option<f64>,
    /// Stop at this standard error of the log probability
    #[arg(long, value_name = "X", default_value_t = Settings::DEFAULT_PRECISION, value_parser = parse_positive)]
    precision: f64,
    /// Draw this many random vectors for each probability, whatever the precision
    #[arg(long, value_name = "L", value_parser = value_parser!(u64).range(1..))]
    replicates: Option<u64>,
    /// Count hits under the true law, with no importance sampling
    #[arg(long)]
    naive: bool,
    /// Replace an entry of [data] by a number, a list or an expression
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Repeat for COUNT evenly spaced values, from A to B, of a number in [data]
    #[arg(long, value_name = "NAME=A:B:COUNT", value_parser = parse_sweep)]
    sweep: Option<SweepSpec>,
    /// Write a self-contained HTML report with plots
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    report: Option<PathBuf>,
    /// Stop after this time, loading included, with the estimate so far
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    time_limit: Option<Duration>,
}

/// The result of one of the two commands.
pub trait Estimation: Sized + Send {
    /// The headers of the two columns of `format_cells`, and the label of `get_plotted_value`.
    const LABELS: [&str; 3];

    fn compute(context: &ExecutionContext, problem: &Problem, settings: &Settings) -> Result<Self>;
    fn summarize<'a>(&'a self, problem: &'a Problem) -> impl Display + Serialize;
    fn build_page(&self, problem: &Problem, title: &str) -> HtmlPage;
    fn format_cells(&self, problem: &Problem) -> [String; 2];
    fn get_plotted_value(&self) -> Option<f64>;
    fn is_complete(&self) -> bool;
}

#[derive(Serialize)]
struct SweepJson<'a, T> {
    sweep: BTreeMap<&'a str, f64>,
    #[serde(flatten)]
    summary: T,
}

pub fn run_estimation<E: Estimation>(
    arguments: &EstimationArguments,
    global_options: &GlobalOptions,
) -> Result<u8> {
    let (start_time, mut options) = (Instant::now(), global_options.build_options()?);
    let report_path = arguments.report.as_deref().filter(|_| !mpi_rank::is_worker());
    let report = report_path
        .map(|path| OutputFile::validate_path(path, HtmlPage::EXTENSIONS, &[&arguments.file]))
        .transpose()?;
    let source = ProblemSource {
        file: arguments.file.clone(),
        set: arguments.set.clone(),
        sweep: arguments.sweep.clone(),
    };
    let problem = match source.load_problem(global_options, start_time, arguments.time_limit)? {
        LoadResult::Loaded(problem) => *problem,
        LoadResult::Stopped(status) => {
            console::print_stderr(format_args!(
                "{}: the problem was still loading.",
                get_status_label(status)
            ));
            return Ok(exit_code::from_status(status));
        }
    };
    report.iter().try_for_each(|report| report.reject_input_alias(problem.inputs()))?;
    if let Some(time_limit) = arguments.time_limit {
        options = options.time_limit(time_limit.saturating_sub(start_time.elapsed()));
    }
    let settings = Settings::default().precision(arguments.precision).naive(arguments.naive);
    let settings = arguments.n.into_iter().fold(settings, Settings::n);
    let settings = arguments.replicates.into_iter().fold(settings, Settings::replicates);
    let title = arguments.file.file_name().unwrap_or_default().to_string_lossy();
    let job = Job { problem, settings, report, title: &title, is_json: global_options.json };
    let is_cut_short = Engine::new().run(&options, |context| {
        let is_complete = match &arguments.sweep {
            Some(sweep) => job.run_sweep::<E>(context, sweep)?,
            None => job.run_once::<E>(context)?,
        };
        context.notices().iter().for_each(|warning| console::print_stderr(format_args!("note: {warning}")));
        Ok(!is_complete && context.is_stopped())
    })?;
    Ok(match is_cut_short {
        _ if global_options.is_cancelled() => exit_code::from_status(Status::Interrupted),
        true => {
            console::print_stderr("note: the time limit was reached before the requested precision");
            exit_code::from_status(Status::NotConverged)
        }
        false => exit_code::SUCCESS,
    })
}

struct Job<'a> {
    problem: Problem,
    settings: Settings,
    report: Option<OutputFile>,
    title: &'a str,
    is_json: bool,
}

impl Job<'_> {
    /// Returns whether the result is complete.
    fn run_once<E: Estimation>(&self, context: &ExecutionContext) -> Result<bool> {
        let result = E::compute(context, &self.problem, &self.settings)?;
        self.report
            .iter()
            .try_for_each(|report| report.write_page(&result.build_page(&self.problem, self.title)))?;
        let summary = result.summarize(&self.problem);
        if self.is_json { console::print_json(&summary) } else { console::print_text(summary) }?;
        Ok(result.is_complete())
    }

    /// Returns whether every result is complete. Each has the bits of a separate run.
    fn run_sweep<E: Estimation>(
        &self,
        context: &ExecutionContext,
        SweepSpec { name, values }: &SweepSpec,
    ) -> Result<bool> {
        let (mut table, mut points, mut complete_count) =
            (Table::new([name, E::LABELS[0], E::LABELS[1]]), Vec::new(), 0);
        for &value in values.iter().take_while(|_| !context.is_stopped()) {
            let problem = self.problem.with(name, value)?;
            let result = E::compute(context, &problem, &self.settings)?;
            if self.is_json {
                console::print_json(&SweepJson {
                    sweep: [(name.as_str(), value)].into(),
                    summary: result.summarize(&problem),
                })?;
            }
            table.add_row([format_significant(value, 10)].into_iter().chain(result.format_cells(&problem)));
            points.extend(result.get_plotted_value().map(|y| (value, y)));
            complete_count += usize::from(result.is_complete());
        }
        if let Some(report) = &self.report {
            let plot = Plot::new(&format!("{} for each {name}", E::LABELS[0]), name, E::LABELS[2])
                .line("", points.clone())
                .points("", points);
            report.write_page(HtmlPage::new(self.title).add_plot(&plot).add_table(&table))?;
        }
        if !self.is_json {
            console::print_text(table)?;
        }
        Ok(complete_count == values.len())
    }
}
