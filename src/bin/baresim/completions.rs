//! `baresim completions`: prints the shell completion script for subcommands and options.

use baresim::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, console, exit_code};

/// Print a shell's completion script
#[derive(Args)]
#[command(
    after_help = "Example:\n  baresim completions bash > ~/.local/share/bash-completion/completions/baresim"
)]
pub struct Arguments {
    /// The shell to generate the script for
    shell: Shell,
}

pub fn run_command(arguments: &Arguments) -> Result<u8> {
    // `generate` panics on a write error, so it writes to an in-memory buffer.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Cli::command(), "baresim", &mut script);
    console::print_text(String::from_utf8_lossy(&script))?;
    Ok(exit_code::SUCCESS)
}
