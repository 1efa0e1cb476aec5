//! GPU adapter enumeration and selection.

use baresim_core::{Error, Result};
use wgpu::{Backends, DeviceType, InstanceDescriptor, InstanceFlags};

use crate::{Engine, Options};

const NO_ADAPTER_MESSAGE: &str = "no GPU adapter was found: install your card's Vulkan driver (on Debian or Ubuntu, \
    `mesa-vulkan-drivers`, which also has a software adapter, or NVIDIA's driver), or use the CPU backend";

/// A hardware GPU or a software implementation of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The name that the driver reports.
    pub name: String,
    /// The graphics API, such as "vulkan".
    pub api: String,
    /// The driver and its version.
    pub driver: String,
    /// Whether it runs on the CPU. A software adapter is useful for tests, and `Backend::Auto` never selects
    /// it.
    pub is_software: bool,
}

impl Engine {
    /// Lists the available adapters. An execution selects the first by default.
    pub fn list_adapters() -> Vec<Adapter> {
        enumerate_adapters().iter().map(describe_adapter).collect()
    }

    /// Returns the adapter that an execution with `options` would select.
    pub fn find_adapter(options: &Options) -> Result<Adapter> {
        select_adapter(options.get_adapter_selector().as_deref()).map(|adapter| describe_adapter(&adapter))
    }
}

/// Returns the adapters with discrete GPUs first and software adapters last. `WGPU_BACKEND` restricts the
/// graphics APIs.
fn enumerate_adapters() -> Vec<wgpu::Adapter> {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let (backends, flags) = (Backends::PRIMARY.with_env(), InstanceFlags::empty());
    let descriptor =
        InstanceDescriptor { backends, flags, ..InstanceDescriptor::new_without_display_handle() };
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu | DeviceType::VirtualGpu | DeviceType::Other => 1,
        DeviceType::Cpu => 2,
    });
    adapters
}

/// Selects the first adapter that matches `selector`: an index in the list of adapters, or else a part of a name.
/// MPI ranks on one host are assigned round-robin to the matches with its device type and API.
pub(super) fn select_adapter(selector: Option<&str>) -> Result<wgpu::Adapter> {
    #[cfg(feature = "mpi")]
    let local_rank = crate::cluster::NODE_LOCAL_RANK.get().copied().unwrap_or(0);
    #[cfg(not(feature = "mpi"))]
    let local_rank = 0;
    let mut adapters = enumerate_adapters();
    if let Some(selector) = selector.filter(|_| !adapters.is_empty()) {
        let names = Vec::from_iter(adapters.iter().map(|adapter| adapter.get_info().name));
        match selector.parse::<usize>() {
            Ok(index) if index < adapters.len() => return Ok(adapters.swap_remove(index)),
            // A single digit is an index. A longer number may be a model's, as in "4090".
            Ok(..10) => adapters.clear(),
            _ => adapters
                .retain(|adapter| adapter.get_info().name.to_lowercase().contains(&selector.to_lowercase())),
        }
        if adapters.is_empty() {
            let list =
                Vec::from_iter(names.iter().enumerate().map(|(index, name)| format!("{index} ({name})")));
            return Err(Error::Input(format!(
                "no GPU adapter matches `{selector}`: the adapters are {}",
                list.join(", ")
            )));
        }
    }
    let adapter_class =
        |adapter: &wgpu::Adapter| (adapter.get_info().device_type, adapter.get_info().backend);
    let equivalent_adapters =
        adapters.iter().filter(|adapter| adapter_class(adapter) == adapter_class(&adapters[0]));
    equivalent_adapters
        .cycle()
        .nth(local_rank)
        .cloned()
        .ok_or_else(|| Error::System(NO_ADAPTER_MESSAGE.into()))
}

pub(super) fn describe_adapter(adapter: &wgpu::Adapter) -> Adapter {
    let info = adapter.get_info();
    Adapter {
        name: info.name,
        api: info.backend.to_string(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        is_software: info.device_type == DeviceType::Cpu,
    }
}
