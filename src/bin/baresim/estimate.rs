//! `baresim estimate`: the minimum as bare simulation itself gives it.

use std::fmt::Display;

use baresim::estimate::{MinimumEstimate, Settings, estimate_minimum};
use baresim::report::{HtmlPage, MinimumSummary};
use baresim::{ExecutionContext, Problem, Result};
use clap::Args;
use serde::Serialize;

use crate::estimation::{Estimation, EstimationArguments, run_estimation};
use crate::global_options::GlobalOptions;

const EXAMPLES: &str = "\
Examples:
  baresim estimate examples/dice.toml
  baresim estimate examples/dice.toml --n 100 --report dice.html";

/// Estimate the minimum from hit probabilities at growing sizes
#[derive(Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Arguments {
    #[command(flatten)]
    estimation: EstimationArguments,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    run_estimation::<MinimumEstimate>(&arguments.estimation, global_options)
}

impl Estimation for MinimumEstimate {
    const LABELS: [&str; 3] = ["estimate", "route", "estimate"];

    fn compute(context: &ExecutionContext, problem: &Problem, settings: &Settings) -> Result<Self> {
        estimate_minimum(context, problem, settings)
    }

    fn summarize<'a>(&'a self, problem: &'a Problem) -> impl Display + Serialize {
        MinimumSummary::new(problem, self)
    }

    fn build_page(&self, problem: &Problem, title: &str) -> HtmlPage {
        MinimumSummary::new(problem, self).to_html(title)
    }

    fn format_cells(&self, problem: &Problem) -> [String; 2] {
        MinimumSummary::new(problem, self).format_result()
    }

    fn get_plotted_value(&self) -> Option<f64> {
        self.estimate.as_ref().ok().map(|estimate| estimate.value)
    }

    fn is_complete(&self) -> bool {
        self.estimate.is_ok()
    }
}
