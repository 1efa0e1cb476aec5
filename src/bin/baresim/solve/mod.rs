//! `baresim solve`: solves a problem file and reports the result as text, JSON and output files.

mod arguments;
mod sweep;

use std::cell::LazyCell;
use std::path::Path;
use std::time::Instant;

pub use arguments::Arguments;
use baresim::report::{
    BootstrapJson, HtmlPage, KeyColumns, SolutionJson, Summary, format_bootstrap, get_status_label,
};
use baresim::{Engine, Options, Problem, Result, Solution, Status};

use crate::global_options::GlobalOptions;
use crate::output::{ARRAY_EXTENSIONS, OutputFile};
use crate::problem_source::{LoadResult, ProblemSource};
use crate::{console, exit_code, mpi_rank};

/// A loaded problem with its options and validated output paths.
struct SolveJob<'a> {
    problem_path: &'a Path,
    global_options: &'a GlobalOptions,
    problem: Problem,
    options: Options,
    output: Option<OutputFile>,
    report: Option<OutputFile>,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let start_time = Instant::now();
    let mut options = global_options
        .build_options()?
        .gap(arguments.gap)
        .effort(arguments.effort)
        .sharpen(!arguments.no_sharpen);
    if let Some(law) = arguments.law {
        options = options.law(law);
    }
    let validate_output = |path: Option<&Path>, extensions| {
        path.filter(|_| !mpi_rank::is_worker())
            .map(|path| OutputFile::validate_path(path, extensions, &[&arguments.file]))
    };
    let output = validate_output(arguments.output.as_deref(), ARRAY_EXTENSIONS).transpose()?;
    let report = validate_output(arguments.report.as_deref(), HtmlPage::EXTENSIONS).transpose()?;
    let source = ProblemSource {
        file: arguments.file.clone(),
        set: arguments.set.clone(),
        sweep: arguments.sweep.clone(),
    };
    let problem = match source.load_problem(global_options, start_time, arguments.time_limit)? {
        LoadResult::Loaded(problem) => *problem,
        LoadResult::Stopped(status) => return report_stopped_load(status, global_options),
    };
    for output in output.iter().chain(&report) {
        output.reject_input_alias(problem.inputs())?;
    }
    if let Some(time_limit) = arguments.time_limit {
        options = options.time_limit(time_limit.saturating_sub(start_time.elapsed()));
    }
    let job = SolveJob { problem_path: &arguments.file, global_options, problem, options, output, report };
    match &arguments.sweep {
        Some(sweep) => sweep::run_sweep(&job, sweep),
        None if arguments.range => job.solve_range(),
        None => job.solve_and_report(arguments.bootstrap),
    }
}

impl SolveJob<'_> {
    fn solve_range(&self) -> Result<u8> {
        let range = Engine::new().solve_range(&self.problem, &self.options)?;
        let solutions = [&range.min.1, &range.max.1];
        solutions.into_iter().for_each(print_warnings);
        if let Some(output) = &self.output {
            self.write_minimizers(output, &["min", "max"], &solutions.map(Solution::minimizer))?;
        }
        if let Some(report) = &self.report {
            report.write_page(&range.to_html(&self.get_title()))?;
        }
        match self.global_options.json {
            true => console::print_json(&range.to_json())?,
            false => console::print_text(&range)?,
        }
        Ok(exit_code::from_status(range.status()))
    }

    fn solve_and_report(&self, resample_count: Option<usize>) -> Result<u8> {
        let (solution, bootstrap) = match resample_count {
            Some(resample_count) => Engine::new().bootstrap(&self.problem, resample_count, &self.options)?,
            None => (self.problem.solve(&self.options)?, None),
        };
        let bootstrap_text = bootstrap.as_ref().map(format_bootstrap);
        print_warnings(&solution);
        let summary = LazyCell::new(|| Summary::new(&self.problem, &solution));
        match (&self.output, solution.minimizer()) {
            (Some(output), Some(point)) => {
                let key_columns = KeyColumns::new(&self.problem);
                output.write_keyed_array(
                    Some(&key_columns),
                    &[key_columns.get_value_name()],
                    &[point.len()],
                    point.iter().copied(),
                )?
            }
            (Some(output), None) => warn_output_skipped(output),
            (None, _) => {}
        }
        if let Some(report) = &self.report {
            let mut page = summary.to_html(&self.get_title());
            if let Some(text) = &bootstrap_text {
                page.add_heading("The bootstrap").add_paragraph(text);
            }
            report.write_page(&page)?;
        }
        let json = || SolutionJson::from_solution(&self.problem, &solution);
        match (self.global_options.json, resample_count, bootstrap_text) {
            (true, Some(_), _) => {
                console::print_json(&BootstrapJson { solution: json(), bootstrap: bootstrap.as_ref() })?
            }
            (true, None, _) => console::print_json(&json())?,
            (false, _, Some(text)) => console::print_text(format_args!("{}\n{text}\n", *summary))?,
            (false, _, None) => console::print_text(&*summary)?,
        }
        let is_cut_short = solution.status() == Status::Solved
            && bootstrap.map_or(0, |bootstrap| bootstrap.resamples) < resample_count.unwrap_or(0);
        Ok(exit_code::from_status(if is_cut_short { Status::NotConverged } else { solution.status() }))
    }

    /// Writes one column for each of `points`. A missing or shorter point is padded with NaN.
    fn write_minimizers(
        &self,
        output: &OutputFile,
        column_names: &[impl AsRef<str>],
        points: &[Option<&[f64]>],
    ) -> Result<()> {
        let Some(variable_count) = points.iter().flatten().map(|point| point.len()).max() else {
            warn_output_skipped(output);
            return Ok(());
        };
        let build_row =
            |index| points.iter().map(move |point| point.and_then(|q| q.get(index)).map_or(f64::NAN, |&q| q));
        output.write_keyed_array(
            (variable_count == self.problem.size()).then_some(&KeyColumns::new(&self.problem)),
            column_names,
            &[variable_count, points.len()],
            (0..variable_count).flat_map(build_row),
        )
    }

    fn get_title(&self) -> String {
        self.problem_path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// Reports a run that was cancelled or timed out while loading its input files.
fn report_stopped_load(status: Status, global_options: &GlobalOptions) -> Result<u8> {
    match global_options.json {
        true => console::print_json(&SolutionJson::from_status(status, global_options.seed))?,
        false => console::print_text(format_args!(
            "{}: the problem was still loading.\n",
            get_status_label(status)
        ))?,
    }
    Ok(exit_code::from_status(status))
}

fn print_warnings(solution: &Solution) {
    solution.notices().iter().for_each(|warning| console::print_stderr(format_args!("note: {warning}")));
}

fn warn_output_skipped(output: &OutputFile) {
    console::print_stderr(format_args!(
        "note: no point was found, so {} was not written",
        output.path().display()
    ));
}
