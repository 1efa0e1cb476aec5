//! `baresim divergence`: estimates divergences between the distributions of two samples.

use std::path::PathBuf;

use baresim::divergence::{self, ColumnComparison, Divergence, Kind};
use baresim::{Result, Status};
use clap::Args;

use crate::global_options::GlobalOptions;
use crate::output::OutputFile;
use crate::report::{ComparisonJson, HtmlPage, Table, format_significant};
use crate::sample_comparison::{self, SampleSelection};
use crate::{console, exit_code};

const DOWNWARD_BIAS_NOTE: &str =
    "Each value estimates a lower bound: a difference that the discriminator does not find is not counted.";

/// Estimate divergences between two samples
#[derive(Args)]
#[command(after_help = "Examples:\n  baresim divergence before.csv after.csv\n  \
                        baresim divergence a.csv b.csv --kind kl,js --columns age,income")]
pub struct Arguments {
    /// The sample whose distribution is measured: a row for each observation
    a: PathBuf,
    /// The sample from the reference distribution
    b: PathBuf,
    /// The divergences to estimate [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = sample_comparison::create_kind_parser())]
    kind: Vec<Kind>,
    #[command(flatten)]
    selection: SampleSelection,
    /// Add the test of each column to the JSON, as `columns`
    #[arg(long)]
    by_column: bool,
    /// Write an HTML report with the two samples plotted against each other
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let input_paths = [&arguments.a, &arguments.b];
    let report = arguments
        .report
        .as_ref()
        .map(|path| OutputFile::validate_path(path, HtmlPage::EXTENSIONS, &input_paths))
        .transpose()?;
    let (sample_a, sample_b) =
        (arguments.selection.load_sample(input_paths[0])?, arguments.selection.load_sample(input_paths[1])?);
    let comparison =
        divergence::compare(&sample_a, &sample_b, &arguments.kind, &global_options.build_options()?)?;

    let [label_a, label_b] = input_paths.map(|input_path| sample_comparison::get_file_name(input_path));
    let title = format!(
        "The divergence of {label_a} ({} rows) from {label_b} ({} rows)",
        sample_a.rows(),
        sample_b.rows()
    );
    let table = build_estimate_table(&comparison.estimates);
    let column_table = build_column_table(&comparison.columns, [&label_a, &label_b]);
    let test_summary = comparison.p_value.map(|p_value| {
        format!(
            "The p-value of equal distributions is {}. By column, adjusted for their number:",
            format_significant(p_value, 2)
        )
    });
    if let Some(report) = &report {
        let mut page = HtmlPage::new(&title);
        page.add_table(&table).add_paragraph(DOWNWARD_BIAS_NOTE);
        for notice in &comparison.notices {
            page.add_paragraph(&format!("Note: {notice}."));
        }
        if let Some(summary) = &test_summary {
            page.add_paragraph(summary).add_table(&column_table);
        }
        sample_comparison::add_comparison_plots(
            &mut page,
            [&label_a, &label_b],
            &sample_a.harmonize(&sample_b)?,
        );
        report.write_page(&page)?;
    }
    comparison.notices.iter().for_each(|notice| console::print_stderr(format_args!("note: {notice}")));
    if global_options.json {
        let json = ComparisonJson::new(&comparison);
        console::print_json(&if arguments.by_column { json } else { json.without_columns() })?;
    } else {
        let tests = test_summary.map_or_else(String::new, |summary| format!("\n{summary}\n\n{column_table}"));
        console::print_text(format_args!("{title}:\n\n{table}\n{DOWNWARD_BIAS_NOTE}\n{tests}"))?;
    }
    if comparison.status == Status::Interrupted {
        console::print_stderr("note: interrupted, so some results are missing");
    }
    Ok(exit_code::from_status(comparison.status))
}

/// Lists `columns` in ascending order of p-value.
fn build_column_table(columns: &[ColumnComparison], [label_a, label_b]: [&str; 2]) -> Table {
    let mut table = Table::new(["column", "p-value", "differs most at", label_a, label_b]);
    let mut columns = Vec::from_iter(columns);
    columns.sort_by(|a, b| a.p_value.total_cmp(&b.p_value));
    for column in columns {
        let [first, second] = column.fractions.map(|fraction| format!("{:.1}%", 100.0 * fraction));
        table.add_row([
            &column.name,
            &format_significant(column.p_value, 2),
            &column.category,
            &first,
            &second,
        ]);
    }
    table
}

fn build_estimate_table(estimates: &[Divergence]) -> Table {
    let mut table = Table::new(["kind", "value", "std error", ""]);
    for estimate in estimates {
        let remark = estimate.lower_bound.map(|reason| format!("a lower bound: {}", reason.description()));
        table.add_row([
            estimate.kind.name(),
            &format_significant(estimate.value, 4),
            &format_significant(estimate.std_error, 2),
            &remark.unwrap_or_default(),
        ]);
    }
    table
}
