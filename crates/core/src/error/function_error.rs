//! Carries the error of a caller's function out of the solver that called it.
//!
//! The error unwinds the stack, as cancellation does in `salsa`, so that no numerical routine between the two
//! needs a `Result`. No panic hook runs, and rayon passes it from thread to thread.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Error, Result};

struct FunctionFailure(Box<dyn StdError + Send + Sync>);

/// Unwinds to the nearest [`catch_function_error`], which returns `error`.
pub fn raise_function_error(error: Box<dyn StdError + Send + Sync>) -> ! {
    resume_unwind(Box::new(FunctionFailure(error)))
}

/// Runs `operation`, and returns a raised error as [`Error::Function`]. A panic continues to unwind.
pub fn catch_function_error<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|payload| {
        match payload.downcast::<FunctionFailure>() {
            Ok(failure) => Err(Error::Function(failure.0.into())),
            Err(payload) => resume_unwind(payload),
        }
    })
}
