//! Compiles kernels to compute pipelines, and caches them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use baresim_core::Result;
use baresim_shaders::gpu::SELECTION_KERNEL;
use wgpu::ComputePipeline;

use super::Device;
use crate::kernel::{Arithmetic, Kernel};
use crate::lock;

/// The cache is emptied when it holds this many pipelines.
const MAX_PIPELINE_COUNT: usize = 256;

/// The step budgets of a pipeline's first dispatch, which is short even on a slow adapter.
const INITIAL_SOFTWARE_STEP_BUDGET: usize = 1 << 20;
const INITIAL_HARDWARE_STEP_BUDGET: usize = 1 << 28;

/// A compiled kernel.
pub(crate) struct Pipeline {
    pub(super) compute_pipeline: ComputePipeline,
    /// The number of values that each thread stores in the register buffer.
    pub(super) register_count: usize,
    /// The target step count of a dispatch, adapted to the duration of the previous one.
    pub(super) step_budget: AtomicUsize,
    pub(super) has_dispatched: AtomicBool,
}

type PipelineSlot = Arc<OnceLock<Result<Arc<Pipeline>>>>;

#[derive(Default)]
pub(super) struct PipelineCache {
    /// Threads that need the same kernel wait for one compilation.
    by_kernel: Mutex<HashMap<Kernel, PipelineSlot>>,
    arithmetic: OnceLock<Result<Arithmetic>>,
    selection: OnceLock<Result<ComputePipeline>>,
}

impl Device {
    /// Returns the pipeline of `kernel` if it has been compiled.
    pub(super) fn find_pipeline(&self, kernel: &Kernel) -> Option<Arc<Pipeline>> {
        lock(&self.pipelines.by_kernel).get(kernel)?.get()?.clone().ok()
    }

    pub(crate) fn get_or_compile_pipeline(&self, kernel: &Kernel) -> Result<Arc<Pipeline>> {
        let arithmetic = self.get_arithmetic()?;
        let mut pipelines = lock(&self.pipelines.by_kernel);
        if pipelines.len() >= MAX_PIPELINE_COUNT {
            pipelines.clear();
        }
        let slot = pipelines.entry(kernel.clone()).or_default().clone();
        drop(pipelines);
        let compile = || {
            let start_time = Instant::now();
            let compute_pipeline = self.compile_module(&kernel.link_module(arithmetic), false)?;
            log::debug!("compiled the kernel {} in {:.1?}", kernel.entry_point, start_time.elapsed());
            let step_budget = if self.adapter.is_software {
                INITIAL_SOFTWARE_STEP_BUDGET
            } else {
                INITIAL_HARDWARE_STEP_BUDGET
            };
            Ok(Arc::new(Pipeline {
                compute_pipeline,
                register_count: kernel.register_count,
                step_budget: step_budget.into(),
                has_dispatched: false.into(),
            }))
        };
        slot.get_or_init(compile).clone()
    }

    /// The arithmetic that passes the probe, which runs on first use.
    pub(crate) fn get_arithmetic(&self) -> Result<Arithmetic> {
        self.pipelines.arithmetic.get_or_init(|| self.probe_arithmetic()).clone()
    }

    pub(super) fn get_selection_pipeline(&self) -> Result<ComputePipeline> {
        self.pipelines.selection.get_or_init(|| self.compile_module(SELECTION_KERNEL, true)).clone()
    }

    pub(super) fn compile_module(
        &self,
        source: &str,
        zero_initialize_workgroup_memory: bool,
    ) -> Result<ComputePipeline> {
        let module = naga::front::wgsl::parse_str(source)
            .map_err(|error| self.create_error(error.emit_to_string(source)))?;
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Naga(Cow::Owned(module)),
        };
        let runtime_checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: the shader must contain no infinite loop. Each of its loops has a bounded counter, or
        // searches a table that ends with a maximal sentinel.
        let module = unsafe { self.device.create_shader_module_trusted(descriptor, runtime_checks) };
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&self.bind_group_layout)],
            ..Default::default()
        });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&layout),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory,
                ..Default::default()
            },
            cache: None,
        });
        self.check_health().map(|()| pipeline)
    }
}
