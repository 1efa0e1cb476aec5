//! The policy of `Backend::Auto`: the CPU starts every job, a background thread opens the device and compiles
//! the kernel once the work justifies it, and the job moves to the device for as long as that is faster.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use baresim_core::Result;

use super::{Device, Pipeline, adapter};
use crate::job::{Job, Task};
use crate::kernel::Kernel;

/// A pass that the CPU completes in less time does not amortize the latency of a dispatch.
const MIN_OFFLOAD_SECONDS: f64 = 5e-4;

/// The CPU time, spent or pending, that justifies opening a device, and compiling one more kernel.
const MIN_SECONDS_TO_OPEN: f64 = 0.5;
const MIN_SECONDS_TO_COMPILE: f64 = 0.1;

/// The device must have run a kernel for this long before its rate is compared with the CPU's.
const MIN_GPU_MEASUREMENT_SECONDS: f64 = 0.25;

/// The measurements are discarded when they cover this many kinds of job.
const MAX_MEASURED_JOB_COUNT: usize = 4096;

/// How long an engine that is dropped waits for its background thread. A process that exits while a driver is
/// initializing can crash.
const JOIN_TIMEOUT: Duration = Duration::from_millis(800);

/// The replicates that a backend has executed, and the wall-clock time that they took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Throughput {
    pub(crate) replicate_count: f64,
    pub(crate) seconds: f64,
}

impl Throughput {
    fn add(&mut self, other: Self) {
        self.replicate_count += other.replicate_count;
        self.seconds += other.seconds;
    }

    fn predict_seconds(self, replicate_count: f64) -> f64 {
        self.seconds * replicate_count / self.replicate_count.max(1.0)
    }
}

#[derive(Clone, Copy, Default)]
struct Measurements {
    cpu: Throughput,
    gpu: Throughput,
}

impl Measurements {
    fn is_gpu_slower(self) -> bool {
        self.gpu.seconds > MIN_GPU_MEASUREMENT_SECONDS.max(self.cpu.predict_seconds(self.gpu.replicate_count))
    }
}

/// Identifies the jobs that have about the same cost per replicate: by their task and their tape's step count.
type JobKey = (bool, usize, usize);

fn get_job_key(job: Job) -> JobKey {
    (matches!(job.task, Task::Evaluate(_)), job.block_count(), job.tape().map_or(0, |tape| tape.step_count()))
}

/// An engine's lazily opened device.
#[derive(Default)]
pub(crate) struct DeviceCache {
    /// The adapter selector that the other fields apply to.
    selector: Option<String>,
    pub(super) device: Option<Arc<Device>>,
    /// Whether `Backend::Auto` has stopped using devices, because it found no hardware or a device failed.
    pub(super) is_auto_disabled: bool,
    /// Whether `Backend::Auto` must use `device` whatever the measurements. Only tests set it.
    pub(super) is_auto_forced: bool,
    /// It returns the device, unless there is no hardware adapter.
    background_task: Option<JoinHandle<Result<Option<Arc<Device>>>>>,
    measurements: HashMap<JobKey, Measurements>,
    total_cpu_seconds: f64,
}

impl DeviceCache {
    /// Discards the device and the measurements if they are those of another adapter selector, and returns whether they were.
    pub(crate) fn set_selector(&mut self, selector: Option<String>) -> bool {
        let is_new = self.selector != selector;
        if is_new {
            *self = Self::default();
            self.selector = selector;
        }
        is_new
    }

    /// Returns the device for `Backend::Gpu`, which accepts any adapter.
    pub(crate) fn get_or_open_device(&mut self) -> Result<Arc<Device>> {
        if let Some(device) = &self.device {
            return Ok(device.clone());
        }
        let device = Device::open(&adapter::select_adapter(self.selector.as_deref())?)?;
        self.is_auto_disabled |= device.adapter.is_software;
        Ok(self.device.insert(Arc::new(device)).clone())
    }

    pub(super) fn discard_device(&mut self) {
        (self.device, self.is_auto_disabled, self.is_auto_forced) = (None, true, false);
    }

    pub(super) fn record_cpu_work(&mut self, job: Job, work: Throughput) {
        if self.measurements.len() >= MAX_MEASURED_JOB_COUNT {
            self.measurements.clear();
        }
        self.measurements.entry(get_job_key(job)).or_default().cpu.add(work);
        self.total_cpu_seconds += work.seconds;
    }

    /// Returns whether the device should continue with `job`.
    pub(super) fn record_gpu_work(&mut self, job: Job, work: Throughput) -> bool {
        let measurements = self.measurements.entry(get_job_key(job)).or_default();
        measurements.gpu.add(work);
        self.is_auto_forced || !measurements.is_gpu_slower()
    }

    /// Returns the device and the pipeline for `replicate_count` more replicates of `job`, if they are ready and
    /// faster than the CPU. It never blocks: it starts their preparation in the background instead.
    pub(super) fn poll_pipeline(
        &mut self,
        job: Job,
        replicate_count: f64,
    ) -> Result<Option<(Arc<Device>, Arc<Pipeline>)>> {
        if let Some(task) = self.background_task.take_if(|task| task.is_finished()) {
            let result = task.join().unwrap_or(Ok(None));
            self.device = result.as_ref().ok().cloned().flatten();
            self.is_auto_disabled = self.device.is_none();
            result?;
        }
        let measurements = self.measurements.get(&get_job_key(job)).copied().unwrap_or_default();
        let pending_seconds = measurements.cpu.predict_seconds(replicate_count);
        let is_worth_opening =
            self.device.is_some() || self.total_cpu_seconds + pending_seconds >= MIN_SECONDS_TO_OPEN;
        if self.is_auto_disabled
            || !is_worth_opening
            || pending_seconds < MIN_OFFLOAD_SECONDS
            || measurements.is_gpu_slower()
        {
            return Ok(None);
        }
        let kernel = Kernel::generate(job, true);
        if let Some(device) = &self.device {
            if !device.is_within_limits(job, &kernel) {
                return Ok(None);
            }
            if let Some(pipeline) = device.find_pipeline(&kernel) {
                return Ok(Some((device.clone(), pipeline)));
            }
        }
        if self.background_task.is_none()
            && measurements.cpu.seconds + pending_seconds >= MIN_SECONDS_TO_COMPILE
        {
            let (device, selector, needs_selection) =
                (self.device.clone(), self.selector.clone(), matches!(job.task, Task::Evaluate(_)));
            let task = move || prepare_pipeline(device, selector.as_deref(), &kernel, needs_selection);
            self.background_task =
                std::thread::Builder::new().stack_size(crate::context::STACK_BYTES).spawn(task).ok();
        }
        Ok(None)
    }
}

impl Drop for DeviceCache {
    fn drop(&mut self) {
        let start_time = Instant::now();
        while self.background_task.as_ref().is_some_and(|task| !task.is_finished())
            && start_time.elapsed() < JOIN_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// Compiles `kernel` on `device`, which it opens if necessary. Returns `None` if there is no hardware adapter.
fn prepare_pipeline(
    device: Option<Arc<Device>>,
    selector: Option<&str>,
    kernel: &Kernel,
    needs_selection: bool,
) -> Result<Option<Arc<Device>>> {
    let device = match device {
        Some(device) => device,
        None => match adapter::select_adapter(selector) {
            Ok(adapter) if !adapter::describe_adapter(&adapter).is_software => {
                Arc::new(Device::open(&adapter)?)
            }
            Err(error) if selector.is_some() => return Err(error),
            _ => {
                log::debug!("the CPU runs every pass: there is no hardware GPU");
                return Ok(None);
            }
        },
    };
    if needs_selection {
        device.get_selection_pipeline()?;
    }
    device.get_or_compile_pipeline(kernel).map(|_| Some(device))
}
