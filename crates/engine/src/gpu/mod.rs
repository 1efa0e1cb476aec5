//! The GPU backend, and the fallback to the CPU on device failure.

mod adapter;
mod buffers;
mod device;
mod dispatch;
mod offload;
mod panic_guard;
mod pipelines;
mod probe;
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering;

pub use adapter::Adapter;
use baresim_core::{Error, Result};
pub(super) use device::Device;
pub(super) use dispatch::DeviceJob;
pub(super) use offload::{DeviceCache, Throughput};
use pipelines::Pipeline;

use super::job::Job;
use super::kernel::Kernel;
use super::{Backend, ExecutionContext, lock};

impl ExecutionContext<'_> {
    /// Uploads `job` to the device for `replicate_count` replicates, or returns `None` if the CPU should execute
    /// them for now.
    pub(super) fn offload_job<'a>(
        &self,
        job: Job<'a>,
        replicate_count: f64,
    ) -> Result<Option<DeviceJob<'a>>> {
        if self.options.backend == Backend::Cpu
            || replicate_count == 0.0
            || self.has_device_failed.load(Ordering::Relaxed)
        {
            return Ok(None);
        }
        if self.options.backend == Backend::Auto && !lock(&self.engine.gpu).is_auto_forced {
            if !self.may_offload_later(job) {
                return Ok(None);
            }
            let prepared = lock(&self.engine.gpu).poll_pipeline(job, replicate_count);
            let prepared = prepared.inspect_err(|error| self.warn_of_fallback(error)).unwrap_or_default();
            return Ok(prepared.map(|(device, pipeline)| DeviceJob::upload(device, pipeline, job)));
        }
        let device = lock(&self.engine.gpu).get_or_open_device()?;
        let kernel = Kernel::generate(job, !device.adapter.is_software);
        if !device.is_within_limits(job, &kernel) {
            self.add_warning(format!(
                "a sampling pass exceeds the limits of {}, so it ran on the CPU",
                device.adapter.name
            ));
            return Ok(None);
        }
        match device.get_or_compile_pipeline(&kernel) {
            Ok(pipeline) => Ok(Some(DeviceJob::upload(device, pipeline, job))),
            Err(error) => self.handle_device_failure(&device, error).map(|()| None),
        }
    }

    /// Whether `Backend::Auto` may still move `job` to a device. Reading draws back from a device is slower than
    /// generating them on the CPU, so a job without a tape stays.
    pub(super) fn may_offload_later(&self, job: Job) -> bool {
        self.options.backend == Backend::Auto
            && job.tape().is_some()
            && !lock(&self.engine.gpu).is_auto_disabled
    }

    pub(super) fn record_cpu_work(&self, job: Job, work: Throughput) {
        lock(&self.engine.gpu).record_cpu_work(job, work);
    }

    /// Returns whether the device should continue with `job`.
    pub(super) fn record_gpu_work(&self, job: Job, work: Throughput) -> bool {
        self.options.backend == Backend::Gpu || lock(&self.engine.gpu).record_gpu_work(job, work)
    }

    /// Handles the `result` of work on `device_job`. After a failure, it returns `None` if the CPU should continue.
    pub(super) fn recover_from_failure<T>(
        &self,
        device_job: &DeviceJob,
        result: Result<T>,
    ) -> Result<Option<T>> {
        result.map(Some).or_else(|error| self.handle_device_failure(&device_job.device, error).map(|()| None))
    }

    /// Discards `device`. With `Backend::Gpu` the failure is an error, unless the device was lost: the CPU
    /// computes the same bits, so the run need not be lost with it.
    fn handle_device_failure(&self, device: &Device, error: Error) -> Result<()> {
        lock(&self.engine.gpu).discard_device();
        self.has_device_failed.store(true, Ordering::Relaxed);
        if self.options.backend == Backend::Gpu && !device.is_lost() {
            return Err(error);
        }
        if !self.is_stopped() {
            self.warn_of_fallback(&error);
        }
        Ok(())
    }

    fn warn_of_fallback(&self, error: &Error) {
        self.add_warning(format!("{error}; the run continued on the CPU"));
    }
}
