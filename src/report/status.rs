//! The names of the termination statuses.

use crate::Status;

/// Returns the JSON name of `status`.
pub fn get_status_name(status: Status) -> &'static str {
    match status {
        Status::Solved => "solved",
        Status::Infeasible => "infeasible",
        Status::Unbounded => "unbounded",
        Status::Interrupted => "interrupted",
        _ => "not_converged",
    }
}

/// Returns the capitalized label of `status`.
pub fn get_status_label(status: Status) -> &'static str {
    match status {
        Status::Solved => "Solved",
        Status::Infeasible => "Infeasible",
        Status::Unbounded => "Unbounded",
        Status::Interrupted => "Interrupted",
        _ => "Not converged",
    }
}
