//! Solver options and progress reports.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use baresim_core::{Generator, Progress, ProgressFn};

/// The device that executes the sampling passes. Results are bitwise identical on all backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Backend {
    /// A hardware GPU if the workload amortises its initialisation, otherwise the CPU.
    #[default]
    Auto,
    /// The CPU, with SIMD instructions.
    Cpu,
    /// Any adapter, including a software one. The run fails if there is no adapter, or if its results differ
    /// from the CPU's. If the device is lost, the run continues on the CPU with a warning.
    Gpu,
}

impl Backend {
    /// The name in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }
}

/// The options of a run. Each builder method consumes the options and returns the updated ones.
#[derive(Clone)]
#[must_use = "each method returns the changed options"]
pub struct Options {
    pub(crate) seed: u64,
    pub(crate) backend: Backend,
    pub(crate) adapter: Option<String>,
    pub(crate) wgsl_directory: Option<PathBuf>,
    pub(crate) thread_count: Option<usize>,
    pub(crate) effort: f64,
    pub(crate) gap: f64,
    pub(crate) max_evaluations: Option<u64>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) sharpen: bool,
    pub(crate) law: Option<Generator>,
    pub(crate) cancel_flag: Option<Arc<AtomicBool>>,
    pub(crate) progress_callback: Option<Arc<ProgressFn>>,
    pub(crate) heartbeat: Option<(Duration, Arc<dyn Fn() + Send + Sync>)>,
    #[cfg(feature = "mpi")]
    pub(crate) cluster: Option<Arc<crate::Cluster>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            seed: 0,
            backend: Backend::Auto,
            adapter: None,
            wgsl_directory: None,
            thread_count: None,
            effort: 1.0,
            gap: 1e-6,
            max_evaluations: None,
            time_limit: None,
            sharpen: true,
            law: None,
            cancel_flag: None,
            progress_callback: None,
            heartbeat: None,
            #[cfg(feature = "mpi")]
            cluster: None,
        }
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Options")
            .field("seed", &self.seed)
            .field("backend", &self.backend)
            .field("adapter", &self.adapter)
            .field("threads", &self.thread_count)
            .field("effort", &self.effort)
            .field("gap", &self.gap)
            .field("max_evaluations", &self.max_evaluations)
            .field("time_limit", &self.time_limit)
            .field("sharpen", &self.sharpen)
            .field("law", &self.law)
            .finish_non_exhaustive()
    }
}

impl Options {
    /// Fails unless every rank of the cluster has the same values of the options that determine a result.
    #[cfg(feature = "mpi")]
    pub(crate) fn check_ranks_agree(&self) -> baresim_core::Result<()> {
        let Self { seed, effort, gap, sharpen, law, .. } = self;
        let values = format!("seed {seed}, effort {effort}, gap {gap}, sharpen {sharpen}, law {law:?}");
        self.cluster.iter().try_for_each(|cluster| {
            cluster.require_same_settings(&[("their options".into(), values.clone())])
        })
    }

    /// Distributes solves, sweeps and probability estimates over the ranks of an MPI job.
    #[cfg(feature = "mpi")]
    pub fn cluster(self, cluster: Arc<crate::Cluster>) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// The adapter selector, from the options or from the environment.
    pub(crate) fn get_adapter_selector(&self) -> Option<String> {
        self.adapter
            .clone()
            .or_else(|| std::env::var("WGPU_ADAPTER_NAME").ok().filter(|name| !name.is_empty()))
    }

    /// Sets the seed of all random number generation. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets the backend that executes the sampling passes.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Selects the GPU adapter by a part of its name, in any case, or by its index in the list of adapters. The
    /// default is the environment variable `WGPU_ADAPTER_NAME`, or else the first adapter.
    pub fn adapter(self, name_or_index: impl Into<String>) -> Self {
        Self { adapter: Some(name_or_index.into()), ..self }
    }

    /// Writes the GPU kernel of each sampling pass to `directory`, as a self-contained `.wgsl` file for a device
    /// with fused multiply-add. It needs no adapter.
    pub fn emit_wgsl(self, directory: impl Into<PathBuf>) -> Self {
        Self { wgsl_directory: Some(directory.into()), ..self }
    }

    /// Sets the number of threads. The default is the environment variable `RAYON_NUM_THREADS`, or else one per
    /// core.
    pub fn threads(self, thread_count: usize) -> Self {
        Self { thread_count: Some(thread_count), ..self }
    }

    /// Sets the multiplier of the replicate budget. The default is 1.
    pub fn effort(self, effort: f64) -> Self {
        Self { effort, ..self }
    }

    /// Sets the relative gap between the value and the bound at which a solve is proved and terminates. The
    /// default is 1e-6.
    pub fn gap(self, gap: f64) -> Self {
        Self { gap, ..self }
    }

    /// Limits the number of points at which a solve evaluates each closure or batch function to `count`, which
    /// must be at least 16. A search that keeps finding different minima continues until it reaches the limit.
    pub fn max_evaluations(self, count: u64) -> Self {
        Self { max_evaluations: Some(count), ..self }
    }

    /// Stops the run within one second of `limit` and returns the best point so far.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Enables or disables the use of derivatives. With `false`, the search uses simulation only.
    pub fn sharpen(self, sharpen: bool) -> Self {
        Self { sharpen, ..self }
    }

    /// Sets the sampling distribution of the search. By default it is derived from the objective and the
    /// domain.
    pub fn law(self, law: Generator) -> Self {
        Self { law: Some(law), ..self }
    }

    /// Cancels the run once `flag` is set. The run returns the best point so far.
    pub fn cancel(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel_flag: Some(flag), ..self }
    }

    /// Calls `callback` on the calling thread, once every `interval` while that thread waits for the result. An
    /// interpreter can run its signal handlers there.
    pub fn heartbeat(self, interval: Duration, callback: impl Fn() + Send + Sync + 'static) -> Self {
        Self { heartbeat: Some((interval, Arc::new(callback))), ..self }
    }

    /// Sets a `callback` that receives progress reports, possibly on another thread.
    pub fn progress(self, callback: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        Self { progress_callback: Some(Arc::new(callback)), ..self }
    }
}
