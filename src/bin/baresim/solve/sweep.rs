//! `--sweep`: a parameter sweep, with one solve for each value of a scalar in `[data]`.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use baresim::report::{
    HtmlPage, Plot, SolutionJson, Table, create_problem_page, format_number, format_significant,
    format_variable_entry, get_optimum_name, get_status_label,
};
use baresim::{Engine, Problem, Result, Solution, Status};
use baresim_core::lock;

use super::{SolveJob, print_warnings};
use crate::output::OutputFile;
use crate::problem_source::SweepSpec;
use crate::{console, exit_code};

/// The maximum number of variables whose solution paths are plotted individually.
const MAX_PLOTTED_VARIABLES: usize = 8;

/// The maximum number of `[let]` bindings that get a table column and a plot.
const MAX_REPORTED_BINDINGS: usize = 4;

/// The longest time for which finished JSON lines are held back while further results arrive.
const PRINT_INTERVAL: Duration = Duration::from_millis(2);

/// The accumulated results of a sweep.
struct SweepResults<'a> {
    job: &'a SolveJob<'a>,
    parameter_name: &'a str,
    /// One record per parameter value, without the solution's vectors.
    records: Vec<SweepRecord>,
    /// The solutions with their parameter values, buffered only when output files must be written.
    buffered_solutions: Vec<(f64, Solution)>,
    /// The JSON lines of fast solves, which are printed together because a write costs as much as a solve.
    pending_lines: Vec<u8>,
    last_print_time: Instant,
    /// The first nonzero exit code.
    exit_code: u8,
}

struct SweepRecord {
    parameter_value: f64,
    status: &'static str,
    objective_value: Option<f64>,
    let_bindings: Vec<(String, f64)>,
    active_count: usize,
}

pub(super) fn run_sweep(job: &SolveJob, sweep: &SweepSpec) -> Result<u8> {
    let mut results = SweepResults {
        job,
        parameter_name: &sweep.name,
        records: Vec::new(),
        buffered_solutions: Vec::new(),
        pending_lines: Vec::new(),
        last_print_time: Instant::now(),
        exit_code: exit_code::SUCCESS,
    };
    let mut print_result = Ok(());
    // The JSON evaluates targets and slacks, so a line needs the problem of its own parameter value.
    let is_streaming = job.global_options.json && job.output.is_none() && job.report.is_none();
    let pending_problems = Mutex::new(HashMap::new());
    let build_problem = |index: usize| {
        let problem = job.problem.with(&sweep.name, sweep.values[index])?;
        lock(&pending_problems).extend(is_streaming.then(|| (index, problem.clone())));
        Ok(problem)
    };
    Engine::new().solve_batch(sweep.values.len(), build_problem, &job.options, |index, result| {
        let local_problem = lock(&pending_problems).remove(&index);
        // Another MPI rank may have built the problem. If it cannot be built, `result` has that error.
        let rebuild_problem =
            || is_streaming.then(|| job.problem.with(&sweep.name, sweep.values[index]))?.ok();
        let streamed_problem = local_problem.or_else(rebuild_problem);
        if print_result.is_ok() {
            print_result = results.add_result(sweep.values[index], result, streamed_problem);
        }
    })?;
    print_result?;
    let (completed_count, requested_count) = (results.records.len(), sweep.values.len());
    if completed_count < requested_count {
        let status =
            if job.global_options.is_cancelled() { Status::Interrupted } else { Status::NotConverged };
        console::print_stderr(format_args!(
            "note: the sweep was stopped after {completed_count} of its {requested_count} values"
        ));
        results.record_exit_code(exit_code::from_status(status));
    }
    if let Some(output) = &job.output {
        results.write_minimizers(output)?;
    }
    if let Some(report) = &job.report {
        report.write_page(&results.build_report())?;
    }
    if job.global_options.json {
        for (parameter_value, solution) in std::mem::take(&mut results.buffered_solutions) {
            results.print_json(
                parameter_value,
                &job.problem.with(&sweep.name, parameter_value)?,
                &solution,
            )?;
        }
        console::print_bytes(&results.pending_lines)?;
    } else if results.records.iter().any(|record| record.status != FAILED_STATUS) {
        console::print_text(results.build_table())?;
    }
    Ok(results.exit_code)
}

/// The status label of a parameter value whose solve returned an error.
const FAILED_STATUS: &str = "Failed";

impl SweepResults<'_> {
    /// Records the `result` for `parameter_value`. Given `streamed_problem`, its JSON is printed immediately.
    fn add_result(
        &mut self,
        parameter_value: f64,
        result: Result<Solution>,
        streamed_problem: Option<Problem>,
    ) -> Result<()> {
        let solution = match result {
            Ok(solution) => solution,
            Err(error) => {
                console::print_stderr(format_args!("With {} = {parameter_value}:", self.parameter_name));
                self.record_exit_code(exit_code::report_error(&error));
                self.records.push(SweepRecord {
                    parameter_value,
                    status: FAILED_STATUS,
                    objective_value: None,
                    let_bindings: Vec::new(),
                    active_count: 0,
                });
                return Ok(());
            }
        };
        print_warnings(&solution);
        self.record_exit_code(exit_code::from_status(solution.status()));
        self.records.push(SweepRecord {
            parameter_value,
            status: get_status_label(solution.status()),
            objective_value: solution.value(),
            let_bindings: solution.lets().iter().take(MAX_REPORTED_BINDINGS).cloned().collect(),
            active_count: solution.conditions().iter().filter(|constraint| constraint.binds).count(),
        });
        if self.job.output.is_some() || self.job.report.is_some() {
            self.buffered_solutions.push((parameter_value, solution));
        } else if let Some(problem) = streamed_problem {
            self.print_json(parameter_value, &problem, &solution)?;
        }
        Ok(())
    }

    fn record_exit_code(&mut self, exit_code: u8) {
        if self.exit_code == exit_code::SUCCESS {
            self.exit_code = exit_code;
        }
    }

    fn print_json(&mut self, parameter_value: f64, problem: &Problem, solution: &Solution) -> Result<()> {
        let json = SolutionJson::from_solution(problem, solution)
            .with_sweep_value(self.parameter_name, parameter_value);
        serde_json::to_writer(&mut self.pending_lines, &json).expect("a report has string keys");
        self.pending_lines.push(b'\n');
        if self.last_print_time.elapsed().as_secs_f64().max(solution.seconds())
            >= PRINT_INTERVAL.as_secs_f64()
        {
            console::print_bytes(&self.pending_lines)?;
            self.pending_lines.clear();
            self.last_print_time = Instant::now();
        }
        Ok(())
    }

    /// Returns the minimizer for each parameter value, or `None` where there is none.
    fn collect_minimizers(&self) -> Vec<Option<&[f64]>> {
        let mut buffered_solutions = self.buffered_solutions.iter();
        let next_minimizer = |record: &SweepRecord| {
            if record.status == FAILED_STATUS { None } else { buffered_solutions.next()?.1.minimizer() }
        };
        self.records.iter().map(next_minimizer).collect()
    }

    fn write_minimizers(&self, output: &OutputFile) -> Result<()> {
        let format_name =
            |record: &SweepRecord| format!("{}={}", self.parameter_name, record.parameter_value);
        self.job.write_minimizers(
            output,
            &Vec::from_iter(self.records.iter().map(format_name)),
            &self.collect_minimizers(),
        )
    }

    fn list_binding_names(&self) -> impl Iterator<Item = &str> {
        let first_solved = self.records.iter().find(|record| record.objective_value.is_some());
        first_solved.into_iter().flat_map(|record| &record.let_bindings).map(|(name, _)| name.as_str())
    }

    fn build_table(&self) -> Table {
        let header = [self.parameter_name, "status", get_optimum_name(&self.job.problem), "binding"];
        let mut table = Table::new(header.into_iter().chain(self.list_binding_names()));
        for record in &self.records {
            let mut row = vec![format_significant(record.parameter_value, 10), record.status.to_lowercase()];
            if let Some(value) = record.objective_value {
                row.extend([format_significant(value, 8), record.active_count.to_string()]);
                row.extend(record.let_bindings.iter().map(|(_, value)| format_number(*value)));
            }
            table.add_row(row);
        }
        table
    }

    fn build_report(&self) -> HtmlPage {
        let optimum_name = get_optimum_name(&self.job.problem);
        let mut page = create_problem_page(&self.job.get_title(), &self.job.problem);
        page.add_heading(&format!("The {optimum_name} against {}", self.parameter_name))
            .add_plot(&self.plot_metric(optimum_name, |record| record.objective_value));
        for (index, name) in self.list_binding_names().enumerate() {
            page.add_plot(&self.plot_metric(name, |record| {
                record.objective_value.and(record.let_bindings.get(index)).map(|binding| binding.1)
            }));
        }
        page.add_plot(&self.plot_solution_paths()).add_heading("Each value").add_table(&self.build_table());
        page
    }

    fn plot_metric(&self, metric_name: &str, get_metric: impl Fn(&SweepRecord) -> Option<f64>) -> Plot {
        let points =
            || self.records.iter().filter_map(|record| Some((record.parameter_value, get_metric(record)?)));
        Plot::new(
            &format!("{metric_name} for each {}", self.parameter_name),
            self.parameter_name,
            metric_name,
        )
        .line("", points())
        .points("", points())
    }

    /// Plots each variable against the parameter, or only the minimum and maximum of q if its dimension
    /// exceeds `MAX_PLOTTED_VARIABLES`.
    fn plot_solution_paths(&self) -> Plot {
        let build_path = |get_metric: &dyn Fn(&[f64]) -> Option<f64>| -> Vec<_> {
            self.buffered_solutions
                .iter()
                .filter_map(|(parameter_value, solution)| {
                    Some((*parameter_value, get_metric(solution.minimizer()?)?))
                })
                .collect()
        };
        let plot = Plot::new("The point", self.parameter_name, "q");
        match self.job.problem.size() {
            variable_count @ ..=MAX_PLOTTED_VARIABLES => (0..variable_count).fold(plot, |plot, index| {
                plot.line(
                    &format_variable_entry(&self.job.problem, index),
                    build_path(&|q| q.get(index).copied()),
                )
            }),
            _ => plot
                .line("greatest entry", build_path(&|q| q.iter().copied().reduce(f64::max)))
                .line("least entry", build_path(&|q| q.iter().copied().reduce(f64::min))),
        }
    }
}
