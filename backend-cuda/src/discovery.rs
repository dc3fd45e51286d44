//! Finds the driver and its cards.

use std::sync::OnceLock;

use cudarc::driver::result::device;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use wakeline_core::{Capabilities, DeviceInfo, DeviceKind, Dialect, Error, Result};

use crate::NAME;
use crate::compiler::Compiler;
use crate::context::describe;
use crate::version::Version;

/// cudarc panics on a function that the driver lacks.
const OLDEST_DRIVER: Version = Version { major: 12, minor: 0 };

pub(crate) fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { backend: NAME, reason: reason.into() }
}

/// Lists the cards. One that no installed NVRTC can compile for is [unusable](DeviceInfo::unusable). If none can be used,
/// the error says what is missing.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    static FOUND: OnceLock<Result<Vec<DeviceInfo>>> = OnceLock::new();
    FOUND.get_or_init(discover).clone()
}

fn discover() -> Result<Vec<DeviceInfo>> {
    let Some(driver) = Version::of_driver() else {
        return Err(unavailable("libcuda was not found: install NVIDIA's driver"));
    };
    let failed = |code| unavailable(format!("the driver did not start: {}", describe(code)));
    // SAFETY: the library is there.
    let code = unsafe { sys::cuInit(0) };
    if code != CUresult::CUDA_SUCCESS {
        return Err(failed(code));
    }
    if driver < OLDEST_DRIVER {
        return Err(unavailable("the driver is older than CUDA 12: update it"));
    }
    let count = device::get_count().map_err(|error| failed(error.0))?;
    if count == 0 {
        return Err(unavailable("the driver sees no card"));
    }
    let cards: Result<Vec<_>, _> = (0..count).map(|index| describe_card(index, driver)).collect();
    let cards = cards.map_err(|error| failed(error.0))?;
    let refusals: Vec<_> = cards.iter().filter_map(refusal).collect();
    if refusals.len() == cards.len() {
        return Err(unavailable(refusals.join("; ")));
    }
    Ok(cards)
}

/// Why a card cannot be opened, if it cannot.
pub(crate) fn refusal(card: &DeviceInfo) -> Option<String> {
    card.unusable.as_ref().map(|why| format!("device {} ({}): {why}", card.index, card.name))
}

fn describe_card(index: i32, driver: Version) -> Result<DeviceInfo, cudarc::driver::DriverError> {
    let card = device::get(index)?;
    // SAFETY: the driver has just returned this device.
    let get = |attribute| unsafe { device::get_attribute(card, attribute) }.map(|value| value as u32);
    let mut capabilities = Capabilities::new(Dialect::Cuda);
    capabilities.events = true;
    capabilities.queue_waits = true;
    capabilities.graphs = true;
    capabilities.subgroup_size = 32;
    // NVIDIA does not promise it, but its own scans in CUB rely on it.
    capabilities.groups_start_in_order = true;
    // Every card that CUDA 12 supports has unified addressing.
    capabilities.maps_pinned = true;
    capabilities.divisible_memory = true;
    // SAFETY: as above.
    capabilities.memory_bytes = unsafe { device::total_mem(card) }? as u64;
    capabilities.compute_capability = 10 * get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    capabilities.clusters = get(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0;
    capabilities.compute_units = get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    capabilities.cache_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    capabilities.max_group_size = get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    capabilities.max_shared_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    capabilities.driver_version = driver.number();
    let compiler = Compiler::for_card(capabilities.compute_capability);
    capabilities.ptx_capability = compiler.as_ref().ok().and_then(|compiler| compiler.ptx_capability());
    let mut info =
        DeviceInfo::new(NAME, index as usize, device::get_name(card)?, DeviceKind::Gpu, capabilities);
    info.uuid = Some(device::get_uuid(card)?.bytes.map(|byte| byte as u8));
    info.unusable = compiler.err();
    if get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
        == sys::CUcomputemode::CU_COMPUTEMODE_PROHIBITED as u32
    {
        info.unusable = Some("its compute mode is Prohibited".into());
    }
    Ok(info)
}
