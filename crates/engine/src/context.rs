//! The state of one call to the engine: its options, its timer and its replicate count.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use baresim_core::{CancellationToken, Error, Generator, Result, SolveControl};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "mpi")]
use super::distributed::DistributedExecutor;
use super::population_buffer::StreamKey;
use super::{Engine, lock};
use crate::law::Law;
use crate::{Backend, Options};

/// A larger thread count is assumed to be an input error, and would exhaust system resources.
const MAX_THREAD_COUNT: usize = 1024;

/// A solve needs some evaluations to check and report its result.
const MIN_EVALUATION_COUNT: u64 = 16;

/// The maximum number of idle thread pools that an engine caches.
const MAX_IDLE_POOL_COUNT: usize = 16;

/// The stack size of each worker thread. It matches a main thread's, which user closures may rely on.
pub(super) const STACK_BYTES: usize = 8 << 20;

/// The state of one call to [`Engine::run`].
pub struct ExecutionContext<'a> {
    pub(crate) options: &'a Options,
    pub(super) engine: &'a Engine,
    control: SolveControl,
    has_used_gpu: AtomicBool,
    /// Whether a device has failed, after which the CPU executes every pass.
    pub(super) has_device_failed: AtomicBool,
    /// The kernel files that have been written.
    pub(super) emitted_paths: Mutex<HashSet<PathBuf>>,
    #[cfg(feature = "mpi")]
    distributed_executor: Option<DistributedExecutor<'a>>,
}

impl Engine {
    /// Validates `options` and calls `operation` on a thread pool of the size that they specify. A panic in
    /// `operation` propagates to the caller and leaves the engine usable.
    pub fn run<T: Send>(
        &self,
        options: &Options,
        operation: impl FnOnce(&ExecutionContext) -> Result<T> + Send,
    ) -> Result<T> {
        let (context, pool) = self.create_context(options)?;
        let result =
            baresim_core::error::catch_function_error(|| run_on_pool(&pool, options, || operation(&context)));
        #[cfg(feature = "mpi")]
        let result = match &context.distributed_executor {
            Some(executor) => executor.finish_execution(&context, result),
            None => result,
        };
        let mut idle_pools = lock(&self.idle_pools);
        idle_pools.insert(0, pool);
        idle_pools.truncate(MAX_IDLE_POOL_COUNT);
        result
    }

    fn create_context<'a>(&'a self, options: &'a Options) -> Result<(ExecutionContext<'a>, ThreadPool)> {
        let start_time = Instant::now();
        validate_options(options)?;
        #[cfg(feature = "mpi")]
        options.check_ranks_agree()?;
        let is_new_selector = lock(&self.gpu).set_selector(options.get_adapter_selector());
        match options.backend {
            Backend::Gpu => drop(lock(&self.gpu).get_or_open_device()?),
            // A misspelled name is reported even if the run is too short to use the adapter.
            Backend::Auto if is_new_selector && options.adapter.is_some() => {
                Self::find_adapter(options).inspect_err(|_| _ = lock(&self.gpu).set_selector(None))?;
            }
            _ => {}
        }
        let deadline = options.time_limit.and_then(|limit| start_time.checked_add(limit));
        let token =
            CancellationToken { cancel_flag: options.cancel_flag.clone(), deadline, ..Default::default() };
        let context = ExecutionContext {
            #[cfg(feature = "mpi")]
            distributed_executor: options
                .cluster
                .as_deref()
                .map(|cluster| DistributedExecutor::new(cluster, token.remote_stop.clone())),
            ..ExecutionContext::new_local(options, self, token.clone())
        };
        Ok((context, self.acquire_pool(options.thread_count)?))
    }

    /// Returns a thread pool for the exclusive use of one execution. In a shared pool, a blocked thread would
    /// steal work from another execution, and the first could not be cancelled until that one ended.
    fn acquire_pool(&self, thread_count: Option<usize>) -> Result<ThreadPool> {
        static CORE_COUNT: std::sync::LazyLock<usize> =
            std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
        let thread_count = thread_count.or_else(read_thread_count_variable).unwrap_or_else(|| *CORE_COUNT);
        let idle_pool =
            lock(&self.idle_pools).extract_if(.., |pool| pool.current_num_threads() == thread_count).next();
        idle_pool
            .map_or_else(
                || ThreadPoolBuilder::new().num_threads(thread_count).stack_size(STACK_BYTES).build(),
                Ok,
            )
            .map_err(|error| Error::System(format!("cannot start {thread_count} threads: {error}")))
    }
}

/// Runs `task` on `pool`, with the heartbeat of `options` on this thread.
fn run_on_pool<T: Send>(pool: &ThreadPool, options: &Options, task: impl FnOnce() -> T + Send) -> T {
    let Some((interval, callback)) = &options.heartbeat else { return pool.install(task) };
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    let result = pool.in_place_scope(|scope| {
        scope.spawn(move |_| _ = sender.send(task()));
        loop {
            match receiver.recv_timeout(*interval) {
                Err(std::sync::mpsc::RecvTimeoutError::Timeout) => callback(),
                result => break result,
            }
        }
    });
    result.expect("the scope propagates a panic of the task")
}

/// The value of `RAYON_NUM_THREADS`. As in rayon, anything but a positive integer selects the default.
fn read_thread_count_variable() -> Option<usize> {
    let thread_count: NonZeroUsize = std::env::var("RAYON_NUM_THREADS").ok()?.trim().parse().ok()?;
    Some(thread_count.get().min(MAX_THREAD_COUNT))
}

fn validate_options(options: &Options) -> Result<()> {
    if let Some(thread_count) =
        options.thread_count.filter(|thread_count| !(1..=MAX_THREAD_COUNT).contains(thread_count))
    {
        return Err(Error::Input(format!(
            "the number of threads must be from 1 to {MAX_THREAD_COUNT}, not {thread_count}"
        )));
    }
    if !(options.effort > 0.0 && options.effort.is_finite()) {
        return Err(Error::Input(format!("the effort must be a positive number, not {}", options.effort)));
    }
    if let Some(count @ ..MIN_EVALUATION_COUNT) = options.max_evaluations {
        return Err(Error::Input(format!(
            "`max_evaluations` must be at least {MIN_EVALUATION_COUNT}, got {count}"
        )));
    }
    if !(0.0..1.0).contains(&options.gap) {
        return Err(Error::Input(format!("`gap` must be at least 0 and less than 1, got {}", options.gap)));
    }
    options.law.map(Law::new).transpose().map(drop)
}

impl<'a> ExecutionContext<'a> {
    fn new_local(options: &'a Options, engine: &'a Engine, token: CancellationToken) -> Self {
        Self {
            options,
            engine,
            control: SolveControl::new(
                options.seed,
                options.effort,
                token,
                options.progress_callback.clone(),
            ),
            has_used_gpu: AtomicBool::default(),
            has_device_failed: AtomicBool::default(),
            emitted_paths: Mutex::default(),
            #[cfg(feature = "mpi")]
            distributed_executor: None,
        }
    }

    /// Creates a nested context that uses this rank's threads and this context's limits, with its own timer
    /// and counters.
    pub fn create_child(&self) -> Self {
        Self::new_local(self.options, self.engine, self.token().clone())
    }

    /// Returns the results of `task_count` independent tasks, in order, distributing them across the MPI
    /// ranks if there are any. `execute_tasks` executes the tasks whose indices it receives. All ranks must
    /// make these calls in the same order, so never call this from parallel code, unless that code is itself
    /// a distributed task.
    pub fn distribute_tasks<T: Serialize + DeserializeOwned, E>(
        &self,
        task_count: usize,
        mut execute_tasks: impl FnMut(&[usize]) -> std::result::Result<Vec<T>, E>,
    ) -> std::result::Result<Vec<T>, E> {
        #[cfg(feature = "mpi")]
        if let Some(executor) = self.distributed_executor.as_ref().filter(|_| task_count > 1) {
            return executor.distribute_tasks(self, task_count, execute_tasks);
        }
        execute_tasks(&Vec::from_iter(0..task_count))
    }

    /// The thread count summed over all ranks: the minimum task count that occupies every thread. It is the
    /// same on all ranks, whatever their core counts.
    pub fn total_thread_count(&self) -> usize {
        #[cfg(feature = "mpi")]
        if let Some(cluster) = &self.options.cluster {
            let Ok(thread_counts) = self.distribute_tasks(cluster.size(), |ranks| {
                Ok::<_, std::convert::Infallible>(vec![self.thread_count(); ranks.len()])
            });
            return thread_counts.iter().sum();
        }
        self.thread_count()
    }

    /// Whether derivatives may be used.
    #[doc(hidden)]
    pub fn allows_derivatives(&self) -> bool {
        self.options.sharpen
    }

    /// The time limit that the caller set.
    #[doc(hidden)]
    pub fn time_limit(&self) -> Option<std::time::Duration> {
        self.options.time_limit
    }

    /// The limit on the evaluations of the caller's functions.
    #[doc(hidden)]
    pub fn max_evaluations(&self) -> Option<u64> {
        self.options.max_evaluations
    }

    /// The relative gap at which a solve is proved.
    #[doc(hidden)]
    pub fn gap_tolerance(&self) -> f64 {
        self.options.gap
    }

    /// The generator of the distribution that the caller chose for the search.
    #[doc(hidden)]
    pub fn search_generator(&self) -> Option<Generator> {
        self.options.law
    }

    /// The number of threads in this execution's pool.
    pub fn thread_count(&self) -> usize {
        rayon::current_num_threads()
    }

    pub(super) fn stream_key(&self, pass_index: u32, population_index: usize) -> StreamKey {
        StreamKey { seed: self.seed(), pass_index, population_index }
    }

    /// The backend used: "gpu" if a device executed any sampling pass, and otherwise "cpu".
    pub fn backend(&self) -> &'static str {
        if self.has_used_gpu.load(Ordering::Relaxed) { "gpu" } else { "cpu" }
    }

    pub(super) fn record_gpu_use(&self) {
        self.has_used_gpu.store(true, Ordering::Relaxed);
    }
}

impl Deref for ExecutionContext<'_> {
    type Target = SolveControl;

    fn deref(&self) -> &SolveControl {
        &self.control
    }
}
