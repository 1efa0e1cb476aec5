//! `baresim probability`: the probability of an event of random inputs, or that the objective's random vector
//! lies in the feasible set.

use std::f64::consts::LN_10;
use std::fmt::Display;

use baresim::estimate::{EventEstimate, Settings, estimate_probability};
use baresim::report::{HtmlPage, ProbabilitySummary};
use baresim::{ExecutionContext, Problem, Result};
use clap::Args;
use serde::Serialize;

use crate::estimation::{Estimation, EstimationArguments, run_estimation};
use crate::global_options::GlobalOptions;

const EXAMPLES: &str = "\
Examples:
  baresim probability examples/bridge.toml
  baresim probability examples/bridge.toml --sweep width=1:1.4:5 --report bridge.html
  baresim probability examples/dice.toml --n 1000

An event:
  subject_to = [\"resistance <= load\"]

  [random]
  resistance = { distribution = \"lognormal\", mean = 300, std = 30 }
  load = { distribution = \"gumbel\", mean = 100, std = 15 }";

/// Estimate the probability of an event, however rare
#[derive(Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Arguments {
    #[command(flatten)]
    estimation: EstimationArguments,
}

pub fn run_command(arguments: &Arguments, global_options: &GlobalOptions) -> Result<u8> {
    run_estimation::<EventEstimate>(&arguments.estimation, global_options)
}

impl Estimation for EventEstimate {
    const LABELS: [&str; 3] = ["probability", "95% interval", "log10 probability"];

    fn compute(context: &ExecutionContext, problem: &Problem, settings: &Settings) -> Result<Self> {
        estimate_probability(context, problem, settings)
    }

    fn summarize<'a>(&'a self, problem: &'a Problem) -> impl Display + Serialize {
        ProbabilitySummary::new(problem, self)
    }

    fn build_page(&self, problem: &Problem, title: &str) -> HtmlPage {
        ProbabilitySummary::new(problem, self).to_html(title)
    }

    fn format_cells(&self, problem: &Problem) -> [String; 2] {
        ProbabilitySummary::new(problem, self).format_result()
    }

    fn get_plotted_value(&self) -> Option<f64> {
        self.log_probability().map(|log_probability| log_probability / LN_10)
    }

    fn is_complete(&self) -> bool {
        self.is_converged
    }
}
