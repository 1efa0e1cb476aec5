//! The options shared by all subcommands.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use baresim::{Backend, Options, Result};
use clap::{Args, ValueEnum};

use crate::{console, logger, signals};

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct GlobalOptions {
    /// Print JSON on standard output, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
    /// The seed of every random draw
    #[arg(long, global = true, value_name = "S", default_value_t = 0)]
    pub seed: u64,
    /// The backend that runs the simulation; results are bit-identical on each
    #[arg(long, global = true, value_enum, default_value = "auto")]
    backend: BackendArgument,
    /// The GPU, by a part of its name or by its index in `baresim devices` [env: WGPU_ADAPTER_NAME]
    #[arg(long, global = true, value_name = "NAME_OR_INDEX")]
    adapter: Option<String>,
    /// Write each GPU kernel of the run to this directory, as a .wgsl file; needs no adapter
    #[arg(long, global = true, value_name = "DIRECTORY")]
    emit_wgsl: Option<PathBuf>,
    /// The number of threads [default: every core] [env: RAYON_NUM_THREADS]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Run alone, even if `mpirun` or `srun` started this process or its parent [env: BARESIM_NO_MPI]
    #[arg(long, global = true, hide = cfg!(not(feature = "mpi")))]
    pub no_mpi: bool,
    /// Log each stage on standard error, with the reason why a fast path or a proof was skipped
    #[arg(long, global = true)]
    verbose: bool,
    #[arg(skip)]
    base_options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendArgument {
    /// A hardware GPU if the workload amortises its start-up cost, else the CPU
    Auto,
    /// The CPU's vector units
    Cpu,
    /// Any adapter, a software one included
    Gpu,
}

impl GlobalOptions {
    /// Sets the options to which the command-line flags are applied.
    pub fn with_base_options(self, base_options: Options) -> Self {
        Self { base_options, ..self }
    }

    /// Builds the library options, with the progress bar, and installs signal handlers: after this call,
    /// SIGINT and SIGTERM cancel the run instead of terminating the process.
    pub fn build_options(&self) -> Result<Options> {
        let cancel_flag = signals::install_cancel_handlers()?;
        let backend = match self.backend {
            BackendArgument::Auto => Backend::Auto,
            BackendArgument::Cpu => Backend::Cpu,
            BackendArgument::Gpu => Backend::Gpu,
        };
        let mut options = self.base_options.clone().seed(self.seed).backend(backend).cancel(cancel_flag);
        options = self.adapter.iter().fold(options, Options::adapter);
        options = self.emit_wgsl.iter().fold(options, Options::emit_wgsl);
        if let Some(thread_count) = self.threads {
            options = options.threads(thread_count.get());
        }
        if self.verbose {
            logger::install_logger();
        }
        Ok(console::attach_progress_bar(options))
    }

    /// Whether SIGINT or SIGTERM has been received.
    pub fn is_cancelled(&self) -> bool {
        signals::is_cancelled()
    }
}

/// Parses `text` as a finite number greater than 0.
pub fn parse_positive(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number: &f64| number > 0.0 && number.is_finite())
        .ok_or("give a number above 0")
}
