//! `baresim fit`: fits a generator to a sample and draws new samples from it.

use std::path::PathBuf;
use std::time::Duration;

use baresim::Result;
use baresim::data::{Column, ColumnValues};
use baresim::fit::{self, Fit, Kind, Model, Sample};
use clap::{ArgGroup, Args};

use crate::global_options::{GlobalOptions, parse_positive};
use crate::output::{ARRAY_EXTENSIONS, OutputFile};
use crate::report::{FitJson, HtmlPage, Table, format_number, format_significant};
use crate::sample_comparison::{self, SampleSelection};
use crate::{console, exit_code};

const MAX_GENERATED_ROWS: i64 = 100_000_000;
/// The number of generated rows that the report plots against the data.
const PLOTTED_ROW_COUNT: usize = 20_000;

const EXAMPLES: &str = "\
Examples:
  baresim fit incomes.csv --generator 'exp(q[0] + q[1] * z[0])' --bounds 0:20,0:5
  baresim fit lifetimes.csv --generator 'weibull(scale, exponent)' --bounds exponent=0.5:
  baresim fit points.csv --network 12 --sample 1000 --output more.csv";

/// Fit a generator to a sample by minimum divergence
#[derive(Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("model").required(true)))]
pub struct Arguments {
    /// The sample: a row for each observation
    data: PathBuf,
    /// One observation, from parameters (names or `q[i]`), standard normals `z[i]` and draws such as `gamma(mean, std)`
    #[arg(long, group = "model", value_name = "EXPRESSION", allow_hyphen_values = true)]
    generator: Option<String>,
    /// Fit a ReQU network of this width instead
    #[arg(long, group = "model", value_name = "WIDTH", conflicts_with = "bounds")]
    network: Option<usize>,
    /// One pair for each parameter, one for all, or pairs by name; an empty side has no bound
    #[arg(long, value_name = "[NAME=]LOW:HIGH", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_bounds)]
    bounds: Vec<Bounds>,
    /// The divergence to minimise
    #[arg(long, value_name = "KIND", default_value = "js", value_parser = sample_comparison::create_kind_parser())]
    divergence: Kind,
    #[command(flatten)]
    selection: SampleSelection,
    /// Multiply the number of search starts and of noise points
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = parse_positive)]
    effort: f64,
    /// Stop the search after this time, with the best fit so far
    #[arg(long, value_name = "SECONDS", value_parser = parse_positive)]
    time_limit: Option<f64>,
    /// Draw this many new rows from the fitted generator
    #[arg(long, value_name = "COUNT", requires = "output", value_parser = clap::value_parser!(u32).range(1..=MAX_GENERATED_ROWS))]
    sample: Option<u32>,
    /// The output file for the new rows, as .csv or .npy
    #[arg(long, value_name = "FILE", requires = "sample")]
    output: Option<PathBuf>,
    /// Write an HTML report with the data plotted against the fit
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

/// The name of a parameter, if it was given, and its lower and upper bound.
type Bounds = (Option<String>, (f64, f64));

fn parse_bounds(text: &str) -> std::result::Result<Bounds, &'static str> {
    let (name, text) =
        text.split_once('=').map_or((None, text), |(name, text)| (Some(name.trim().to_owned()), text));
    let parse_bound = |text: &str, default_bound: f64| {
        if text.trim().is_empty() { Some(default_bound) } else { text.trim().parse().ok() }
    };
    let pair = text.split_once(':').and_then(|(lower, upper)| {
        parse_bound(lower, f64::NEG_INFINITY).zip(parse_bound(upper, f64::INFINITY))
    });
    pair.map(|pair| (name, pair)).ok_or("give two numbers with a colon between them, such as -10:10")
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let validate_output = |path: &Option<PathBuf>, extensions| {
        path.as_ref().map(|path| OutputFile::validate_path(path, extensions, &[&arguments.data])).transpose()
    };
    let (output, report) = (
        validate_output(&arguments.output, ARRAY_EXTENSIONS)?,
        validate_output(&arguments.report, HtmlPage::EXTENSIONS)?,
    );
    let model = arguments.build_model()?;
    let data = arguments.selection.load_sample(&arguments.data)?;
    let mut options = global_options.build_options()?.effort(arguments.effort);
    if let Some(time_limit) =
        arguments.time_limit.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    {
        options = options.time_limit(time_limit);
    }
    let fit = fit::estimate(&data, &model, arguments.divergence, &options)?;

    if let Some((output, row_count)) = output.zip(arguments.sample) {
        let shape = [row_count as usize, data.dimension()];
        let levels = Vec::from_iter((0..shape[1]).map(|index| data.levels(index)));
        output.write_labeled_array(
            &data.column_names(),
            &levels,
            &shape,
            fit.sample(shape[0], global_options.seed)?,
        )?;
    }
    if let Some(report) = &report {
        report.write_page(&arguments.build_report(&data, &fit, global_options.seed)?)?;
    }
    fit.notices.iter().for_each(|notice| console::print_stderr(format_args!("note: {notice}")));
    if global_options.json {
        console::print_json(&FitJson::new(&fit, arguments.divergence))?;
    } else {
        console::print_text(format_args!(
            "{}\n\n{}",
            arguments.format_status_line(&fit),
            arguments.build_parameter_table(&fit)
        ))?;
    }
    Ok(exit_code::from_status(fit.status))
}

impl Arguments {
    fn build_model(&self) -> Result<Model> {
        let model = match &self.generator {
            Some(text) => Model::expression(text)?,
            None => Model::network(self.network.unwrap_or(0))?,
        };
        let unnamed_pairs =
            Vec::from_iter(self.bounds.iter().filter(|(name, _)| name.is_none()).map(|&(_, pair)| pair));
        let model = if unnamed_pairs.is_empty() { model } else { model.bounds(&unnamed_pairs)? };
        let mut named_pairs = self.bounds.iter().filter_map(|(name, pair)| Some((name.as_ref()?, pair)));
        named_pairs
            .try_fold(model, |model, (name, &(lower, upper))| model.parameter_bounds(name, lower, upper))
    }

    fn format_status_line(&self, fit: &Fit) -> String {
        let (status, kind) = (exit_code::get_status_name(fit.status).replace('_', " "), self.divergence);
        let test = fit
            .p_value
            .map_or_else(String::new, |p_value| format!(" (p-value {})", format_significant(p_value, 2)));
        format!(
            "{status}: {kind} = {}, where chance alone gives {}{test}",
            format_significant(fit.value, 3),
            format_significant(fit.null_divergence, 3)
        )
    }

    fn build_parameter_table(&self, fit: &Fit) -> Table {
        if let Some(width) = self.network {
            let mut table = Table::new(["width", "weights"]);
            table.add_row([width, fit.parameters.len()]);
            return table;
        }
        let mut table = Table::new(["parameter", "value", "std error"]);
        for (index, &value) in fit.parameters.iter().enumerate() {
            let std_error = fit
                .std_errors
                .as_ref()
                .map_or_else(|| "-".to_owned(), |std_errors| format_significant(std_errors[index], 2));
            table.add_row([fit.parameter_names()[index].clone(), format_number(value), std_error]);
        }
        table
    }

    fn build_report(&self, data: &Sample, fit: &Fit, seed: u64) -> Result<HtmlPage> {
        let mut page =
            HtmlPage::new(&format!("A generator for {}", sample_comparison::get_file_name(&self.data)));
        page.add_paragraph(self.generator.as_deref().unwrap_or("A ReQU network"));
        page.add_paragraph(&self.format_status_line(fit)).add_table(&self.build_parameter_table(fit));
        for notice in &fit.notices {
            page.add_paragraph(&format!("Note: {notice}."));
        }
        // A failed fit may generate rows that are not a valid sample. The report then states the error in
        // place of the plots.
        match generate_sample(data, fit, seed)
            .and_then(|generated| data.select_complete_rows()?.harmonize(&generated))
        {
            Ok(samples) => sample_comparison::add_comparison_plots(&mut page, ["data", "fit"], &samples),
            Err(error) => _ = page.add_paragraph(&format!("There is nothing to plot: {error}.")),
        }
        Ok(page)
    }
}

/// Generates the rows that the report plots, with the column names and levels of `data`.
fn generate_sample(data: &Sample, fit: &Fit, seed: u64) -> Result<Sample> {
    let entries = fit.sample(PLOTTED_ROW_COUNT, seed)?;
    let build_column = |(index, name): (usize, String)| {
        let values = entries[index..].iter().step_by(data.dimension()).copied();
        let values = match data.levels(index) {
            Some(levels) => {
                ColumnValues::Labels(values.map(|code| Some(levels[code as usize].clone())).collect())
            }
            None => ColumnValues::Numbers(values.collect()),
        };
        Column { name, values }
    };
    Sample::from_columns(data.column_names().into_iter().enumerate().map(build_column).collect())
}
