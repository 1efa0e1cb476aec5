//! The arguments of `solve`, validated during parsing.

use std::path::PathBuf;
use std::time::Duration;

use baresim::law::Generator;
use clap::{Args, ValueHint};

use crate::global_options::parse_positive;
use crate::problem_source::{SweepSpec, parse_assignment, parse_duration, parse_sweep};

const EXAMPLES: &str = "\
Examples:
  baresim solve examples/dice.toml
  baresim solve examples/dice.toml --set target=5 --json
  baresim solve examples/dice.toml --sweep target=3.5:5.5:21 --report dice.html
  baresim solve examples/survey_calibration.toml --output weights.csv

A problem file:
  minimize = \"kl(q, p)\"
  over = \"simplex\"
  subject_to = [\"dot(face, q) >= target\"]

  [data]
  p = \"uniform(6)\"
  face = [1, 2, 3, 4, 5, 6]
  target = 4.5";

/// Solve a problem file
#[derive(Args, Clone)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The problem, in TOML
    #[arg(value_hint = ValueHint::FilePath)]
    pub(super) file: PathBuf,
    /// Replace an entry of [data] by a number, a list or an expression
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub(super) set: Vec<(String, String)>,
    /// Solve for COUNT evenly spaced values, from A to B, of a number in [data]
    #[arg(long, value_name = "NAME=A:B:COUNT", value_parser = parse_sweep)]
    pub(super) sweep: Option<SweepSpec>,
    /// Find both the minimum and the maximum of the objective
    #[arg(long, conflicts_with_all = ["sweep", "bootstrap"])]
    pub(super) range: bool,
    /// Resample the `observations` B times, for a p-value and a confidence interval
    #[arg(long, value_name = "B", conflicts_with = "sweep")]
    pub(super) bootstrap: Option<usize>,
    /// Write the minimiser as .csv or .npy; a sweep writes a column for each value
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub(super) output: Option<PathBuf>,
    /// Write a self-contained HTML report with plots
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub(super) report: Option<PathBuf>,
    /// Stop after this time, loading included, with the best point so far
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration, allow_negative_numbers = true)]
    pub(super) time_limit: Option<Duration>,
    /// Multiply the number of replicates and the other work budgets
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_positive, allow_negative_numbers = true)]
    pub(super) effort: f64,
    /// Stop, with a proof, when the relative gap between the value and the bound is at most X
    #[arg(long, value_name = "X", default_value = "1e-6", allow_negative_numbers = true)]
    pub(super) gap: f64,
    /// Search by simulation alone, with no derivatives
    #[arg(long)]
    pub(super) no_sharpen: bool,
    /// The law to search with, such as two_gamma:0.1; the families are power, gkl, blended and two_gamma
    #[arg(long, value_name = "FAMILY:PARAMETER")]
    pub(super) law: Option<Generator>,
}
