//! The `baresim` command: a thin layer over the library, with one module for each subcommand.

mod bench;
mod check;
mod completions;
mod console;
mod devices;
mod divergence;
mod estimate;
mod estimation;
mod exit_code;
mod fit;
mod global_options;
mod logger;
mod mpi_rank;
mod output;
mod probability;
mod problem_source;
#[cfg(feature = "onnx")]
mod prune;
mod sample;
mod sample_comparison;
mod signals;
mod solve;

use std::process::ExitCode;

use baresim::report;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  baresim solve examples/dice.toml
  baresim solve survey.toml --output weights.csv --report survey.html
  baresim help solve

Exit codes:
  0 solved, 1 system error, 2 invalid input, 3 infeasible, 4 unbounded, 5 not converged, 130 interrupted";

/// Minimise a divergence, or any function, over any set by bare simulation
#[derive(Parser)]
#[command(name = "baresim", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global_options: global_options::GlobalOptions,
}

#[derive(Subcommand)]
enum Command {
    Solve(solve::Arguments),
    Probability(probability::Arguments),
    Estimate(estimate::Arguments),
    Sample(sample::Arguments),
    #[cfg(feature = "onnx")]
    Prune(prune::Arguments),
    Divergence(divergence::Arguments),
    Fit(fit::Arguments),
    Check(check::Arguments),
    Bench(bench::Arguments),
    Devices(devices::Arguments),
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    // On a headless system, Mesa's Vulkan device selection layer prints a spurious error.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    let matches = Cli::command().get_matches();
    let Cli { command, global_options } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_distributed =
        matches!(command, Command::Solve(_) | Command::Probability(_) | Command::Estimate(_));
    let result = mpi_rank::run_on_ranks(
        Cli::command,
        &matches,
        global_options.no_mpi,
        is_distributed,
        |base_options| dispatch_command(command, &global_options.with_base_options(base_options)),
    );
    let code = result.unwrap_or_else(|error| exit_code::report_error(&error));
    if !mpi_rank::is_worker() {
        signals::raise_received_signal();
    }
    ExitCode::from(code)
}

fn dispatch_command(command: Command, global_options: &global_options::GlobalOptions) -> baresim::Result<u8> {
    match command {
        Command::Bench(arguments) => bench::run_command(&arguments, global_options),
        Command::Solve(arguments) => solve::run_command(&arguments, global_options),
        Command::Sample(arguments) => sample::run_command(&arguments, global_options),
        #[cfg(feature = "onnx")]
        Command::Prune(arguments) => prune::run_command(&arguments, global_options),
        Command::Divergence(arguments) => divergence::run_command(&arguments, global_options),
        Command::Fit(arguments) => fit::run_command(&arguments, global_options),
        Command::Probability(arguments) => probability::run_command(&arguments, global_options),
        Command::Estimate(arguments) => estimate::run_command(&arguments, global_options),
        Command::Check(_) => check::run_command(global_options),
        Command::Devices(_) => devices::run_command(global_options),
        Command::Completions(arguments) => completions::run_command(&arguments),
    }
}
