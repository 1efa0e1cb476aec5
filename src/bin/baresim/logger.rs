//! `--verbose`: prints the library's log records through `console`, which keeps them clear of the progress bar
//! and silences all MPI ranks but one.

use log::{LevelFilter, Log, Metadata, Record};

use crate::console;

struct ConsoleLogger;

impl Log for ConsoleLogger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("baresim")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            console::print_stderr(format_args!("debug: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

/// Installs the logger. Later calls have no effect.
pub fn install_logger() {
    if log::set_logger(&ConsoleLogger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}
