//! Process exit codes. They are a stable interface for scripts.

pub use baresim::report::get_status_name;
use baresim::{Error, Status};

use crate::console;

pub const SUCCESS: u8 = 0;
pub const SYSTEM_ERROR: u8 = 1;
pub const INVALID_INPUT: u8 = 2;

/// The code that a shell reports for a process terminated by a broken pipe: 128 + SIGPIPE.
pub const BROKEN_PIPE: u8 = 141;

/// Returns the exit code for `status`.
pub fn from_status(status: Status) -> u8 {
    match status {
        Status::Solved => SUCCESS,
        Status::Infeasible => 3,
        Status::Unbounded => 4,
        Status::Interrupted => 130,
        _ => 5,
    }
}

/// Prints `error` to standard error and returns its exit code.
pub fn report_error(error: &Error) -> u8 {
    console::print_stderr(format_args!("error: {error}"));
    if error.is_invalid_input() { INVALID_INPUT } else { SYSTEM_ERROR }
}
