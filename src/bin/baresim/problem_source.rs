//! A problem file with its overrides from the command line. It is loaded on a background thread, so that the
//! time limit and SIGINT take effect while a large or slow file is being read.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use baresim::{Error, Problem, ProblemBuilder, Status};

use crate::global_options::{GlobalOptions, parse_positive};

/// The maximum number of parameter values in a sweep.
const MAX_SWEEP_COUNT: usize = 1_000_000;

/// The interval between checks of the time limit and the cancellation flag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The stack size of a main thread, which the most deeply nested expressions require.
const STACK_BYTES: usize = 8 << 20;

pub enum LoadResult {
    Loaded(Box<Problem>),
    /// The loader thread is detached and terminates with the process.
    Stopped(Status),
}

/// The file, and the values of `--set` and `--sweep`.
pub struct ProblemSource {
    pub file: PathBuf,
    pub set: Vec<(String, String)>,
    pub sweep: Option<SweepSpec>,
}

impl ProblemSource {
    pub fn load_problem(
        self,
        global_options: &GlobalOptions,
        start_time: Instant,
        time_limit: Option<Duration>,
    ) -> baresim::Result<LoadResult> {
        // No message is sent: the channel disconnects when the thread returns or panics.
        let (sender, receiver) = mpsc::channel::<()>();
        let loader_thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let _sender = sender;
            self.read_problem()
        });
        let loader_thread =
            loader_thread.map_err(|error| Error::System(format!("cannot start a thread: {error}")))?;
        while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if global_options.is_cancelled() {
                return Ok(LoadResult::Stopped(Status::Interrupted));
            }
            if time_limit.is_some_and(|time_limit| start_time.elapsed() >= time_limit) {
                return Ok(LoadResult::Stopped(Status::NotConverged));
            }
        }
        let problem = loader_thread.join().unwrap_or_else(|panic_payload| resume_unwind(panic_payload))?;
        Ok(LoadResult::Loaded(Box::new(problem)))
    }

    fn read_problem(&self) -> baresim::Result<Problem> {
        let builder = ProblemBuilder::from_file(&self.file)?;
        let problem =
            self.set.iter().fold(builder, |builder, (name, value)| builder.set(name, value)).build()?;
        // A parameter's valid range is an interval, so validating the sweep's endpoints is sufficient.
        if let Some(SweepSpec { name, values }) = &self.sweep {
            for &endpoint in values.first().into_iter().chain(values.last()) {
                problem.with(name, endpoint)?;
            }
        }
        Ok(problem)
    }
}

/// The name of a scalar in `[data]`, and the values to run with.
#[derive(Clone)]
pub struct SweepSpec {
    pub name: String,
    pub values: Vec<f64>,
}

pub fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write it as NAME=VALUE, such as target=4.5"),
    }
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    parse_positive(text).map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn parse_sweep(text: &str) -> Result<SweepSpec, String> {
    const USAGE_HINT: &str = "write it as NAME=A:B:COUNT, such as target=3.5:5.5:21";
    let (name, range) = parse_assignment(text).map_err(|_| USAGE_HINT)?;
    let [first, last, count] = range.split(':').map(str::trim).collect::<Vec<_>>()[..] else {
        return Err(USAGE_HINT.into());
    };
    let endpoint = |text: &str| {
        text.parse()
            .ok()
            .filter(|endpoint: &f64| endpoint.is_finite())
            .ok_or(format!("`{text}` is not a number; {USAGE_HINT}"))
    };
    let count = count.parse().ok().filter(|count| (1..=MAX_SWEEP_COUNT).contains(count));
    let count =
        count.ok_or(format!("COUNT must be a whole number from 1 to {MAX_SWEEP_COUNT}; {USAGE_HINT}"))?;
    Ok(SweepSpec { name, values: generate_linspace(endpoint(first)?, endpoint(last)?, count) })
}

/// Returns `count` evenly spaced values from `first` to `last`. Interior values are rounded to the shortest
/// decimal within rounding error, so that 0.3 equals the value that `--set` parses.
fn generate_linspace(first: f64, last: f64, count: usize) -> Vec<f64> {
    let tolerance = 2.0 * f64::EPSILON * first.abs().max(last.abs());
    let interpolate = |fraction: f64| {
        let value = first * (1.0 - fraction) + last * fraction;
        // Up to 1e22 a power of 10 is exact, so the quotient is the correctly rounded decimal.
        let scales =
            std::iter::successors(Some(1.0), |scale| Some(scale * 10.0).filter(|&scale| scale <= 1e22));
        let mut candidates = scales.map(|scale: f64| (value * scale).round() / scale + 0.0);
        candidates.find(|candidate| (candidate - value).abs() <= tolerance).unwrap_or(value)
    };
    let value = |index| match index {
        0 => first,
        _ if index == count - 1 => last,
        _ => interpolate(index as f64 / (count - 1) as f64),
    };
    (0..count).map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::generate_linspace;

    #[test]
    fn linspace_values_equal_decimal_literals() {
        assert_eq!(generate_linspace(-0.1, 0.5, 7), [-0.1, 0.0, 0.1, 0.2, 0.3, 0.4, 0.5]);
        assert_eq!(generate_linspace(2.0, 1.0, 3), [2.0, 1.5, 1.0]);
        assert_eq!(generate_linspace(2.0, 9.0, 1), [2.0]);
    }
}
