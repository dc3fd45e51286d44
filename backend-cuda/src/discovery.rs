//! Finds the driver and its cards.

use std::sync::OnceLock;

use cudarc::driver::result::device;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use wakeline_core::{Capabilities, DeviceInfo, DeviceKind, Dialect, Error, Result};

use crate::context::describe;
use crate::{NAME, compiler};

/// CUDA 12.0, as the driver writes it. cudarc panics on a function that the driver lacks.
const OLDEST_DRIVER: i32 = 12_000;

pub(crate) fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { backend: NAME, reason: reason.into() }
}

/// Lists the cards. If there are none that can be used, the error says what is missing.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    static FOUND: OnceLock<Result<Vec<DeviceInfo>>> = OnceLock::new();
    FOUND.get_or_init(discover).clone()
}

fn discover() -> Result<Vec<DeviceInfo>> {
    // SAFETY: loading NVIDIA's driver runs only its own initializers.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable("libcuda was not found: install NVIDIA's driver"));
    }
    let failed = |code| unavailable(format!("the driver did not start: {}", describe(code)));
    let mut version = 0;
    // SAFETY: the library is there, and the output is a local.
    match unsafe { (sys::cuInit(0), sys::cuDriverGetVersion(&mut version)) } {
        (CUresult::CUDA_SUCCESS, _) if version >= OLDEST_DRIVER => {}
        (CUresult::CUDA_SUCCESS, _) => {
            return Err(unavailable("the driver is older than CUDA 12: update it"));
        }
        (code, _) => return Err(failed(code)),
    }
    let count = device::get_count().map_err(|error| failed(error.0))?;
    if count == 0 {
        return Err(unavailable("the driver sees no card"));
    }
    compiler::version()?;
    (0..count).map(|index| describe_card(index).map_err(|error| failed(error.0))).collect()
}

fn describe_card(index: i32) -> Result<DeviceInfo, cudarc::driver::DriverError> {
    let card = device::get(index)?;
    // SAFETY: the driver has just returned this device.
    let get = |attribute| unsafe { device::get_attribute(card, attribute) }.map(|value| value as u32);
    let mut capabilities = Capabilities::new(Dialect::Cuda);
    capabilities.events = true;
    capabilities.queue_waits = true;
    capabilities.graphs = true;
    // SAFETY: as above.
    capabilities.memory_bytes = unsafe { device::total_mem(card) }? as u64;
    capabilities.compute_capability = 10 * get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    capabilities.clusters = get(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0;
    capabilities.compute_units = get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    capabilities.cache_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    capabilities.max_group_size = get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    capabilities.max_shared_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    let mut info =
        DeviceInfo::new(NAME, index as usize, device::get_name(card)?, DeviceKind::Gpu, capabilities);
    info.uuid = Some(device::get_uuid(card)?.bytes.map(|byte| byte as u8));
    Ok(info)
}
