//! What every layer of baresim shares: diagnostics, the control of a solve, linear algebra, and the
//! generators φ of the divergences.

mod control;
pub mod error;
mod generator;
pub mod linalg;
mod phase;
pub mod random;
mod status;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use control::{CancellationToken, Progress, ProgressFn, SolveControl, StopReason};
pub use error::{Diagnostic, DiagnosticKind, Error, Result};
pub use generator::Generator;
pub use phase::Phase;
pub use status::Status;

/// Locks state that a panic cannot leave inconsistent, and so ignores poisoning.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
