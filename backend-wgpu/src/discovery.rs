//! Finds the adapters, and describes them.

use std::sync::{LazyLock, OnceLock};

use wakeline_core::{Capabilities, DeviceInfo, DeviceKind, Dialect, Error, Result};
use wakeline_emulation::{Mask, Subnormals};
use wgpu::{Adapter, AdapterInfo, DeviceType, Features, Limits};

use crate::NAME;

/// The features that kernels use if a device has them.
pub const FEATURES: Features = Features::SHADER_F64
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::MEMORY_DECORATION_COHERENT)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER)
    .union(Features::TIMESTAMP_QUERY);

pub(crate) struct Found {
    pub(crate) adapter: Adapter,
    /// Those to ask it for.
    pub(crate) features: Features,
    pub(crate) info: DeviceInfo,
}

pub(crate) fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { backend: NAME, reason: reason.into() }
}

/// Lists the adapters of Vulkan, Metal and DX12: discrete GPUs, integrated ones, and then the rest. If there are none, the error says
/// what is missing.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(found()?.iter().map(|device| device.info.clone()).collect())
}

pub(crate) fn find(index: usize) -> Result<&'static Found> {
    let all = found()?;
    all.get(index).ok_or_else(|| unavailable(format!("there is no device {index} among {}", all.len())))
}

fn found() -> Result<&'static [Found]> {
    static FOUND: OnceLock<Result<Vec<Found>>> = OnceLock::new();
    let all = FOUND.get_or_init(discover).as_ref().map_err(Error::clone)?;
    if all.is_empty() {
        return Err(unavailable(
            "no adapter was found: on Linux, install libvulkan1 and your GPU's driver, or mesa-vulkan-drivers",
        ));
    }
    Ok(all)
}

fn wanted_features() -> Result<Features> {
    let mask = Mask::from_environment()?;
    let mut features = FEATURES;
    features.set(Features::SHADER_F64, !mask.f64);
    features.set(Features::SHADER_INT64, !mask.int64);
    features.set(Features::SHADER_INT64_ATOMIC_ALL_OPS, !mask.int64 && !mask.atomic64);
    Ok(features)
}

fn discover() -> Result<Vec<Found>> {
    static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
        let usual = wgpu::InstanceDescriptor::new_without_display_handle();
        // A debug build would otherwise load the validation layers, and be many times slower.
        let flags = wgpu::InstanceFlags::empty().with_env();
        wgpu::Instance::new(wgpu::InstanceDescriptor { backends: wgpu::Backends::PRIMARY, flags, ..usual })
    });
    let wanted = wanted_features()?;
    let mut adapters = pollster::block_on(INSTANCE.enumerate_adapters(wgpu::Backends::PRIMARY));
    let mut found: Vec<Found> = Vec::new();
    adapters.sort_by_key(|adapter| {
        let info = adapter.get_info();
        let order =
            [DeviceType::DiscreteGpu, DeviceType::IntegratedGpu, DeviceType::VirtualGpu, DeviceType::Other];
        (
            order.iter().position(|&kind| kind == info.device_type).unwrap_or(order.len()),
            info.backend != wgpu::Backend::Vulkan,
        )
    });
    for adapter in adapters {
        let features = adapter.features() & wanted;
        let mut info = describe(&adapter.get_info(), features, &adapter.limits())?;
        info.index = found.len();
        info.capabilities.memory_bytes = memory_bytes(&adapter);
        found.push(Found { adapter, features, info });
    }
    Ok(found)
}

/// A device of this adapter, with these features and limits.
pub(crate) fn describe(adapter: &AdapterInfo, features: Features, limits: &Limits) -> Result<DeviceInfo> {
    // wgpu does not count multiprocessors. A kernel that is given too many only has some idle groups.
    let (kind, compute_units) = match adapter.device_type {
        DeviceType::DiscreteGpu | DeviceType::VirtualGpu => (DeviceKind::Gpu, 128),
        DeviceType::IntegratedGpu => (DeviceKind::Gpu, 32),
        // A software adapter runs a GPU's kernels best, and not the long loops that a CPU would get.
        DeviceType::Cpu | DeviceType::Other => (DeviceKind::Other, 8),
    };
    let has_subgroups = features
        .contains(Features::SUBGROUP | Features::SUBGROUP_BARRIER | Features::SHADER_INT64)
        && adapter.subgroup_min_size == adapter.subgroup_max_size
        && adapter.subgroup_max_size <= 64;
    let mut capabilities = Capabilities::new(Dialect::Typed);
    capabilities.events = true;
    capabilities.queue_waits = true;
    capabilities.fp64 = features.contains(Features::SHADER_F64 | Features::SHADER_INT64);
    capabilities.emulates_fp64 = !capabilities.fp64;
    capabilities.flushes_subnormals = crate::arithmetic::subnormals_of(adapter)? != Subnormals::Kept;
    capabilities.subgroup_size = if has_subgroups { adapter.subgroup_max_size } else { 1 };
    capabilities.compute_units = compute_units;
    // A buffer is bound whole, shaders count its bytes in 32 bits, and the core rounds its size up.
    capabilities.max_buffer_bytes =
        limits.max_buffer_size.min(limits.max_storage_buffer_binding_size).min(u32::MAX.into()) & !0xffff;
    // On lavapipe, one binding is for the alarm of a loop that is cut short.
    capabilities.max_kernel_buffers = limits
        .max_storage_buffers_per_shader_stage
        .saturating_sub(crate::llvmpipe::is_driver_of(adapter).into());
    capabilities.max_group_size =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    capabilities.max_shared_bytes = limits.max_compute_workgroup_storage_size;
    Ok(DeviceInfo::new(NAME, 0, format!("{} ({:?})", adapter.name, adapter.backend), kind, capabilities))
}

/// The size of the adapter's largest heap of its own, or 0. wgpu does not say, so this asks Vulkan.
fn memory_bytes(adapter: &Adapter) -> u64 {
    #[cfg(not(target_vendor = "apple"))]
    // SAFETY: the adapter is live, and is only asked a question.
    unsafe {
        /// `VK_MEMORY_HEAP_DEVICE_LOCAL_BIT`.
        const IS_LOCAL: u32 = 1;
        if let Some(vulkan) = adapter.as_hal::<wgpu::hal::api::Vulkan>() {
            let instance = vulkan.shared_instance().raw_instance();
            let memory = instance.get_physical_device_memory_properties(vulkan.raw_physical_device());
            let local =
                memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.as_raw() & IS_LOCAL != 0);
            return local.map(|heap| heap.size).max().unwrap_or(0);
        }
    }
    _ = adapter;
    0
}
