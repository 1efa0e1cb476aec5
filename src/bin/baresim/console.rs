//! Standard output and standard error: results, diagnostics and the progress bar.
//!
//! Subcommands print through this module because `println!` panics on a broken pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, StdoutLock, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use baresim::{Error, Options, Progress, Result};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::report::format_number;
use crate::{exit_code, mpi_rank};

/// The delay before the progress bar appears, so that short runs show none.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(300);

/// The buffer size for writes to a file or a pipe.
pub const WRITE_BUFFER_BYTES: usize = 1 << 16;

static PROGRESS_BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Prints `text` to standard output without appending a newline.
pub fn print_text(text: impl Display) -> Result<()> {
    write_stdout(|writer| write!(writer, "{text}"))
}

/// Prints `bytes`, which are already formatted, to standard output.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    write_stdout(|writer| writer.write_all(bytes))
}

/// Prints `value` as one line of JSON. Non-finite numbers serialize as `null`.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_stdout(|writer| {
        serde_json::to_writer(&mut *writer, value)?;
        writeln!(writer)
    })
}

/// Prints `text` and a newline to standard error.
pub fn print_stderr(text: impl Display) {
    if mpi_rank::is_worker() {
        return;
    }
    clear_progress_bar();
    // A failed write to standard error cannot be reported.
    let _ = writeln!(io::stderr(), "{text}");
}

/// A broken pipe exits the process without a message, so subcommands write their output files before
/// printing.
fn write_stdout(write_content: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<()> {
    if mpi_rank::is_worker() {
        return Ok(());
    }
    clear_progress_bar();
    let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, io::stdout().lock());
    match write_content(&mut writer).and_then(|()| writer.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            std::process::exit(exit_code::BROKEN_PIPE.into())
        }
        write_result => {
            write_result.map_err(|error| Error::from_io_failure("cannot write to standard output", error))
        }
    }
}

/// Adds a progress callback to `options` if standard error is a terminal.
pub fn attach_progress_bar(options: Options) -> Options {
    if !io::stderr().is_terminal() || mpi_rank::is_worker() {
        return options;
    }
    let start_time = Instant::now();
    options.progress(move |progress| {
        if start_time.elapsed() >= PROGRESS_BAR_DELAY
            && let Ok(mut progress_bar) = PROGRESS_BAR.lock()
        {
            progress_bar
                .get_or_insert_with(|| create_progress_bar(start_time))
                .set_message(format_progress(progress));
        }
    })
}

/// Creates a spinner with the elapsed time, because the total duration of a search is unknown.
fn create_progress_bar(start_time: Instant) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
    let progress_bar = ProgressBar::new_spinner().with_style(style).with_elapsed(start_time.elapsed());
    progress_bar.enable_steady_tick(Duration::from_millis(100));
    progress_bar
}

fn format_progress(progress: &Progress) -> String {
    let metrics = [("best", progress.best), ("bound", progress.bound), ("gap", progress.gap)];
    let metrics =
        metrics.into_iter().filter_map(|(name, value)| Some(format!(", {name} {}", format_number(value?))));
    format!(
        "{}: {} replicates{}",
        progress.phase,
        HumanCount(progress.replicates),
        String::from_iter(metrics)
    )
}

fn clear_progress_bar() {
    if let Some(progress_bar) = PROGRESS_BAR.lock().ok().and_then(|mut progress_bar| progress_bar.take()) {
        progress_bar.finish_and_clear();
    }
}
