//! An open GPU device: its limits, its health, and the submission of commands.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use baresim_core::{CancellationToken, Error, Result};
use wgpu::{Buffer, BufferUsages, CommandEncoder, ComputePipeline};

use super::adapter::{Adapter, describe_adapter};
use super::buffers::{ScratchBuffers, create_buffer, to_byte_count};
use super::panic_guard::catch_panic;
use super::pipelines::PipelineCache;

/// The maximum buffer size in words (1 GiB), even if the adapter allows more.
const MAX_BUFFER_WORDS: usize = 1 << 28;

/// A submission that exceeds this timeout is treated as hung. A software adapter compiles a kernel during its
/// first dispatch, on cores that may be busy.
const DISPATCH_TIMEOUT: Duration = Duration::from_secs(60);
const SOFTWARE_DISPATCH_TIMEOUT: Duration = Duration::from_secs(600);

/// The interval at which a wait checks for cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The features that emulated arithmetic needs.
pub(super) const EMULATION_FEATURES: wgpu::Features =
    wgpu::Features::SHADER_F64.union(wgpu::Features::SHADER_INT64);

/// The buffers of the bindings of `shaders/wgsl/gpu/memory.wgsl`.
pub(super) struct Bindings<'a> {
    pub(super) job: &'a Buffer,
    pub(super) populations: &'a Buffer,
    pub(super) tape: &'a Buffer,
    pub(super) registers: &'a Buffer,
    pub(super) results: &'a Buffer,
}

pub(crate) struct Device {
    pub(crate) adapter: Adapter,
    pub(super) device: wgpu::Device,
    queue: wgpu::Queue,
    pub(super) bind_group_layout: wgpu::BindGroupLayout,
    health: Arc<Health>,
    /// The limits on the words in a buffer and on the workgroups in a dispatch.
    pub(super) max_buffer_words: usize,
    pub(super) max_workgroup_count: usize,
    pub(super) pipelines: PipelineCache,
    pub(super) scratch_buffers: ScratchBuffers,
    /// The shaders' `opaque_one`. Only fault injection changes it.
    pub(super) opaque_one: std::sync::atomic::AtomicU32,
}

#[derive(Default)]
struct Health {
    /// The first failure. wgpu's default error handler would panic.
    first_error: OnceLock<String>,
    /// Whether the driver has reported the device as lost, or a submission has not completed.
    is_lost: AtomicBool,
}

/// Submitted commands, whose results will be in `readback`.
pub(super) struct Submission {
    index: wgpu::SubmissionIndex,
    readback: Buffer,
    map_result: Receiver<std::result::Result<(), wgpu::BufferAsyncError>>,
}

impl Health {
    fn record_loss(&self, cause: String) {
        self.is_lost.store(true, Ordering::Relaxed);
        self.first_error.get_or_init(|| cause);
    }
}

impl Device {
    pub(super) fn open(adapter: &wgpu::Adapter) -> Result<Self> {
        Self::with_limits(adapter, adapter.limits())
    }

    pub(super) fn with_limits(adapter: &wgpu::Adapter, limits: wgpu::Limits) -> Result<Self> {
        let max_buffer_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let max_workgroup_count = limits.max_compute_workgroups_per_dimension as usize;
        let required_features = adapter.features() & EMULATION_FEATURES;
        let descriptor =
            wgpu::DeviceDescriptor { required_limits: limits, required_features, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| {
            Error::System(format!("cannot open {}: {error}", describe_adapter(adapter).name))
        })?;
        let health = Arc::new(Health::default());
        let (error_health, loss_health) = (health.clone(), health.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            drop(error_health.first_error.set(describe_error(&error)))
        }));
        device.set_device_lost_callback(move |_, reason| {
            loss_health.record_loss(format!("the device was lost {reason}"))
        });
        let entries =
            [true, true, true, true, true, false, false].into_iter().zip(0..).map(|(read_only, binding)| {
                let ty = wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only },
                    has_dynamic_offset: false,
                    min_binding_size: None,
                };
                wgpu::BindGroupLayoutEntry {
                    binding,
                    visibility: wgpu::ShaderStages::COMPUTE,
                    ty,
                    count: None,
                }
            });
        let bind_group_layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &Vec::from_iter(entries),
        });
        Ok(Self {
            adapter: describe_adapter(adapter),
            device,
            queue,
            bind_group_layout,
            health,
            max_buffer_words: (max_buffer_bytes / 4).min(MAX_BUFFER_WORDS as u64) as usize / 4 * 4,
            max_workgroup_count,
            pipelines: PipelineCache::default(),
            scratch_buffers: ScratchBuffers::default(),
            opaque_one: 1f32.to_bits().into(),
        })
    }

    /// Returns a storage buffer that holds `words`.
    pub(super) fn upload_words(&self, words: &[i32]) -> Buffer {
        let buffer = create_buffer(&self.device, words.len(), BufferUsages::STORAGE | BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, bytemuck::cast_slice(words));
        buffer
    }

    /// Uploads the shaders' `Job` struct, with the four words of each of `chunks`.
    pub(super) fn upload_job(&self, result_stride: usize, chunks: impl Iterator<Item = [i32; 4]>) -> Buffer {
        let header = [self.opaque_one.load(Ordering::Relaxed), (-0f32).to_bits(), result_stride as u32, 0];
        self.upload_words(
            Vec::from_iter([header.map(u32::cast_signed)].into_iter().chain(chunks)).as_flattened(),
        )
    }

    pub(super) fn encode_dispatch(
        &self,
        encoder: &mut CommandEncoder,
        pipeline: &ComputePipeline,
        bindings: Bindings,
        workgroup_count: usize,
    ) {
        let Bindings { job, populations, tape, registers, results } = bindings;
        let entries = (0..)
            .zip([job, populations, populations, tape, tape, registers, results])
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() });
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.bind_group_layout,
            entries: &Vec::from_iter(entries),
        };
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &self.device.create_bind_group(&descriptor), &[]);
        pass.dispatch_workgroups(workgroup_count as u32, 1, 1);
    }

    /// Submits `encoder`, followed by copies of `outputs`, each a buffer and a range of its words. It does not wait.
    pub(super) fn submit_commands(
        &self,
        mut encoder: CommandEncoder,
        outputs: &[(&Buffer, std::ops::Range<usize>)],
    ) -> Result<Submission> {
        let word_count = outputs.iter().map(|(_, range)| range.len()).sum();
        let readback =
            create_buffer(&self.device, word_count, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        let mut offset = 0;
        for (buffer, range) in outputs {
            encoder.copy_buffer_to_buffer(
                buffer,
                to_byte_count(range.start),
                &readback,
                offset,
                to_byte_count(range.len()),
            );
            offset += to_byte_count(range.len());
        }
        self.check_health()?;
        let index = self
            .guard_call(|| self.queue.submit([encoder.finish()]))?
            .ok_or_else(|| self.create_error("it rejected a submission"))?;
        let (sender, map_result) = channel();
        readback.map_async(wgpu::MapMode::Read, .., move |result| drop(sender.send(result)));
        Ok(Submission { index, readback, map_result })
    }

    /// Waits for `submission`, and returns its outputs, concatenated and padded. Once `token` is cancelled, a
    /// submission that stays pending for one more interval is abandoned, and the device with it.
    pub(super) fn wait_for_results(
        &self,
        submission: Submission,
        token: &CancellationToken,
    ) -> Result<Vec<u32>> {
        let Submission { index, readback, map_result } = submission;
        let start_time = Instant::now();
        let timeout = if self.adapter.is_software { SOFTWARE_DISPATCH_TIMEOUT } else { DISPATCH_TIMEOUT };
        loop {
            let is_stopped = token.stop_reason().is_some();
            let wait =
                wgpu::PollType::Wait { submission_index: Some(index.clone()), timeout: Some(POLL_INTERVAL) };
            match self.guard_call(|| self.device.poll(wait))? {
                Ok(_) => break,
                Err(wgpu::PollError::Timeout) if !is_stopped && start_time.elapsed() < timeout => {}
                Err(error) => self.health.record_loss(format!(
                    "a dispatch did not complete in {:.1?}: {error}",
                    start_time.elapsed()
                )),
            }
            self.check_health()?;
        }
        // Another thread's poll may be the one that runs the callback.
        let map_result = map_result.recv_timeout(DISPATCH_TIMEOUT);
        self.check_health()?;
        map_result.map_err(|error| self.create_error(error))?.map_err(|error| self.create_error(error))?;
        let view = readback.get_mapped_range(..).map_err(|error| self.create_error(error))?;
        Ok(view.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }

    /// wgpu panics if the driver reports a lost device during a poll. This records the loss instead.
    fn guard_call<T>(&self, call: impl FnOnce() -> T) -> Result<T> {
        let result = catch_panic(call).inspect_err(|message| {
            self.health.record_loss(format!("the device was lost: {}", join_lines(message)))
        });
        self.check_health()?;
        result.map_err(|message| self.create_error(message))
    }

    pub(super) fn check_health(&self) -> Result<()> {
        self.health.first_error.get().map_or(Ok(()), |cause| Err(self.create_error(cause.trim_end())))
    }

    pub(super) fn is_lost(&self) -> bool {
        self.health.is_lost.load(Ordering::Relaxed)
    }

    pub(super) fn create_error(&self, cause: impl Display) -> Error {
        Error::System(format!("the GPU {} failed: {cause}", self.adapter.name))
    }
}

impl Drop for Device {
    /// Dropping a wgpu queue waits, with no timeout, until the device is idle. A lost device's queue is leaked.
    fn drop(&mut self) {
        if self.is_lost() {
            std::mem::forget((self.queue.clone(), self.device.clone()));
        }
    }
}

fn describe_error(error: &wgpu::Error) -> String {
    match error {
        wgpu::Error::OutOfMemory { .. } => "it ran out of memory".into(),
        other => join_lines(&other.to_string()),
    }
}

fn join_lines(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
