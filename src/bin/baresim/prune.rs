//! `baresim prune`: produces a sparse model from a trained ONNX model and a labeled dataset.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use baresim::prune::{Dataset, Method, Model, Pruned, Pruning, PruningRound};
use baresim::{Result, Status};
use clap::{Args, ValueEnum, ValueHint};
use indicatif::HumanCount;

use crate::global_options::{GlobalOptions, parse_positive};
use crate::output::OutputFile;
use crate::report::{HtmlPage, Plot, PrunedJson, Table, format_number};
use crate::{console, exit_code};

const EXAMPLES: &str = "\
Examples:
  baresim prune model.onnx --images train-images.gz --labels train-labels.gz --max-loss 1 --output pruned.onnx
  baresim prune model.onnx --images x.npy --labels y.npy --max-loss 5 --output pruned.onnx --report pruned.html";

/// Remove as many dense weights from an ONNX classifier as its accuracy allows
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Any feature extractor, followed by dense layers with Relu between them
    #[arg(value_name = "MODEL.onnx", value_hint = ValueHint::FilePath)]
    model: PathBuf,
    /// The records, as IDX (plain or .gz) or .npy; bytes are divided by 255
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    images: PathBuf,
    /// The class of each record, from 0, in the same formats
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    labels: PathBuf,
    /// The maximum accuracy loss, in percentage points
    #[arg(long, value_name = "POINTS", value_parser = parse_percentage_points, allow_negative_numbers = true)]
    max_loss: f64,
    /// Write the pruned model: the same graph and shapes, with zeros
    #[arg(long, value_name = "PRUNED.onnx", value_hint = ValueHint::FilePath)]
    output: PathBuf,
    /// The number of records, at the end, held out to validate the accuracy [default: a sixth]
    #[arg(long, value_name = "COUNT")]
    validation: Option<NonZeroUsize>,
    /// The output that holds the class scores [default: the one that ends the dense layers]
    #[arg(long, value_name = "NAME")]
    logits: Option<String>,
    /// The method that selects the weights to remove
    #[arg(long, value_enum, default_value = "refit")]
    method: MethodArgument,
    /// Multiply the simulation budget of each round
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_positive, allow_negative_numbers = true)]
    effort: f64,
    /// Write a self-contained HTML report with the curve of accuracy against weights kept
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    report: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum MethodArgument {
    /// Remove weights in rounds, and refit the rest by simulation over the units
    Refit,
    /// The published algorithm: random draws that reduce the L1 norm, with no refitting
    L1,
}

fn parse_percentage_points(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|points| (0.0..=100.0).contains(points)).ok_or("give a number from 0 to 100")
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    let options = global_options.build_options()?.effort(arguments.effort);
    let input_paths = [&arguments.model, &arguments.images, &arguments.labels];
    let output = OutputFile::validate_path(&arguments.output, &["onnx"], &input_paths)?;
    let report = arguments
        .report
        .as_ref()
        .map(|path| OutputFile::validate_path(path, HtmlPage::EXTENSIONS, &input_paths))
        .transpose()?;
    let model = Model::open_with_logits(&arguments.model, arguments.logits.as_deref())?;
    let dataset = Dataset::open(&arguments.images, &arguments.labels)?;
    let mut pruning = Pruning::new(arguments.max_loss).method(match arguments.method {
        MethodArgument::Refit => Method::Refit,
        MethodArgument::L1 => Method::L1,
    });
    if let Some(count) = arguments.validation {
        pruning = pruning.validation(count.get());
    }
    let pruned = pruning.run(&model, &dataset, &options)?;
    output.write_atomically(|out| out.write_all(pruned.onnx()))?;
    let summary = format_summary(arguments, &model, &pruned);
    if let Some(report) = report {
        report.write_page(&build_report(arguments, &summary, &pruned))?;
    }
    match global_options.json {
        true => console::print_json(&PrunedJson::new(&model, &pruned, global_options.seed))?,
        false => {
            console::print_text(format_args!("{}\n{}\n", build_round_table(&pruned), summary.join("\n")))?
        }
    }
    Ok(exit_code::from_status(pruned.status()))
}

/// Formats the weight count, accuracy and L1 norm of `pruned`, one sentence per element.
fn format_summary(arguments: &Arguments, model: &Model, pruned: &Pruned) -> Vec<String> {
    let (before, after) = (pruned.before(), pruned.after());
    let [kept_count, weight_count, validation_count] =
        [after.nonzero_count, model.weight_count(), pruned.validation_count()]
            .map(|count| HumanCount(count as u64));
    let kept_percentage = 100.0 * after.nonzero_count as f64 / model.weight_count() as f64;
    let mut lines = vec![
        format!(
            "{} keeps {kept_count} of {weight_count} dense weights ({kept_percentage:.2}%).",
            arguments.output.display()
        ),
        format!(
            "The accuracy went from {:.2}% to {:.2}%, on {validation_count} records that no fitting used.",
            before.accuracy, after.accuracy
        ),
        format!(
            "The L1 norm went from {} to {}.",
            format_number(before.l1_norm),
            format_number(after.l1_norm)
        ),
    ];
    if pruned.status() == Status::Interrupted {
        lines.push("Interrupted: this is the smallest network so far that meets the constraint.".into());
    }
    lines
}

fn build_round_table(pruned: &Pruned) -> Table {
    let mut table = Table::new(["round", "step", "weights kept", "L1 norm", "accuracy", "constraint"]);
    for (index, round) in pruned.history().iter().enumerate() {
        let constraint_status = match round.is_feasible {
            _ if std::ptr::eq(round, pruned.after()) => "met, written",
            true => "met",
            false => "missed",
        };
        let (norm, accuracy) = (format!("{:.1}", round.l1_norm), format!("{:.2}%", round.accuracy));
        table.add_row([
            index.to_string(),
            round.kind.to_string(),
            round.nonzero_count.to_string(),
            norm,
            accuracy,
            constraint_status.into(),
        ]);
    }
    table
}

fn build_report(arguments: &Arguments, summary: &[String], pruned: &Pruned) -> HtmlPage {
    let to_point = |round: &PruningRound| (round.nonzero_count as f64, round.accuracy);
    let select_rounds =
        |is_met| pruned.history().iter().filter(move |round| round.is_feasible == is_met).map(to_point);
    let min_accuracy = pruned.before().accuracy - arguments.max_loss;
    let plot = Plot::new("Accuracy against weights kept", "weights kept", "accuracy (%)")
        .log_x()
        .points("met", select_rounds(true))
        .points("missed", select_rounds(false))
        .line(
            "least allowed",
            pruned.history().iter().map(|round| (round.nonzero_count as f64, min_accuracy)),
        )
        .points("written", [to_point(pruned.after())]);
    let mut page = HtmlPage::new(&arguments.model.file_name().unwrap_or_default().to_string_lossy());
    page.add_paragraph(&summary.join(" "))
        .add_plot(&plot)
        .add_paragraph(
            "A round meets the constraint if it stays one standard error above the least accuracy allowed.",
        )
        .add_heading("Rounds")
        .add_table(&build_round_table(pruned));
    page
}
