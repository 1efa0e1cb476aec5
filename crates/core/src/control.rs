//! The seed, budget, cancellation, clock and progress reports of one call.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{Phase, lock};

/// Why a call must terminate early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    /// The cancel flag was set.
    Cancelled,
    /// The deadline has passed.
    TimeLimit,
}

/// The sources of an early termination. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken {
    /// Set by the caller to cancel.
    pub cancel_flag: Option<Arc<AtomicBool>>,
    /// The end of the time limit.
    pub deadline: Option<Instant>,
    /// A stop that another MPI rank has reported.
    pub remote_stop: Arc<OnceLock<StopReason>>,
}

impl CancellationToken {
    /// Why the call must terminate now, if it must. Cheap enough to poll in every iteration.
    pub fn stop_reason(&self) -> Option<StopReason> {
        if self.cancel_flag.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Some(StopReason::Cancelled);
        }
        let is_expired = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        is_expired.then_some(StopReason::TimeLimit).or(self.remote_stop.get().copied())
    }
}

/// A progress report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The current phase.
    pub phase: Phase,
    /// The number of replicates drawn so far.
    pub replicates: u64,
    /// The objective, as written, at the best feasible point so far.
    pub best: Option<f64>,
    /// The best checked bound on the optimum so far.
    pub bound: Option<f64>,
    /// The relative gap between `best` and `bound`.
    pub gap: Option<f64>,
}

/// The callback that receives each [`Progress`].
pub type ProgressFn = dyn Fn(&Progress) + Send + Sync;

/// The state of one call that every algorithm may read. It gives no access to a device.
pub struct SolveControl {
    seed: u64,
    effort: f64,
    token: CancellationToken,
    progress: Option<Arc<ProgressFn>>,
    start_time: Instant,
    replicate_count: AtomicU64,
    warnings: Mutex<Vec<String>>,
}

impl SolveControl {
    /// Starts the clock of a call. `effort` multiplies its work budgets.
    pub fn new(seed: u64, effort: f64, token: CancellationToken, progress: Option<Arc<ProgressFn>>) -> Self {
        let (replicate_count, warnings) = Default::default();
        Self { seed, effort, token, progress, start_time: Instant::now(), replicate_count, warnings }
    }

    /// The seed of every random stream.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The multiplier of the work budgets.
    pub fn effort(&self) -> f64 {
        self.effort
    }

    /// The cancellation token, which code that outlives this borrow can clone.
    pub fn token(&self) -> &CancellationToken {
        &self.token
    }

    /// Why the call must terminate now, if it must.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.token.stop_reason()
    }

    /// Whether the cancel flag is set or the deadline has passed.
    pub fn is_stopped(&self) -> bool {
        self.stop_reason().is_some()
    }

    /// Whether the cancel flag is set.
    pub fn is_cancelled(&self) -> bool {
        self.stop_reason() == Some(StopReason::Cancelled)
    }

    /// The wall-clock time since the call started.
    pub fn elapsed_seconds(&self) -> f64 {
        self.start_time.elapsed().as_secs_f64()
    }

    /// The number of replicates drawn so far.
    pub fn replicate_count(&self) -> u64 {
        self.replicate_count.load(Ordering::Relaxed)
    }

    /// Adds `count` to the number of replicates drawn.
    pub fn add_replicates(&self, count: u64) {
        self.replicate_count.fetch_add(count, Ordering::Relaxed);
    }

    /// The warnings for the user, such as a fallback from the GPU to the CPU.
    pub fn notices(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    /// Records a warning, unless it is a duplicate.
    pub fn add_warning(&self, text: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&text) {
            warnings.push(text);
        }
    }

    /// The progress report for `phase`, with the objective value `best`.
    pub fn make_progress(&self, phase: Phase, best: Option<f64>) -> Progress {
        Progress { phase, replicates: self.replicate_count(), best, bound: None, gap: None }
    }

    /// Reports that `phase` has reached the objective value `best`.
    pub fn report_progress(&self, phase: Phase, best: Option<f64>) {
        self.send_progress(&self.make_progress(phase, best));
    }

    /// Calls the progress callback, if there is one.
    pub fn send_progress(&self, progress: &Progress) {
        if let Some(callback) = &self.progress {
            callback(progress);
        }
    }
}

impl Default for SolveControl {
    /// Seed 0, effort 1, and no limit.
    fn default() -> Self {
        Self::new(0, 1.0, CancellationToken::default(), None)
    }
}
