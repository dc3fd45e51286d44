//! Finds the platforms and their devices.

use std::ptr;
use std::sync::OnceLock;

use ocl::ffi::{self, cl_device_id, cl_int, cl_uint};
use wakeline_core::{Capabilities, DeviceInfo, DeviceKind, Dialect, Error, Result};
use wakeline_emulation::{Mask, Subnormals};

use crate::NAME;
use crate::context::{check, query_text};

/// A usable device.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) info: DeviceInfo,
    /// Its `cl_device_id`.
    pub(crate) id: usize,
    /// It shares the host's memory.
    is_integrated: bool,
    /// It can round quotients and square roots of `f32` correctly, if a build asks for that.
    pub(crate) can_round_quotients: bool,
    pub(crate) subnormals: Subnormals,
    /// All that decides whether a compiled program suits it.
    pub(crate) identity: String,
}

fn unavailable(reason: impl Into<String>) -> Error {
    Error::Unavailable { backend: NAME, reason: reason.into() }
}

/// Lists the devices of every platform: discrete GPUs, integrated ones, and then the rest. If there are none, the error says what is missing.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(found()?.iter().map(|device| device.info.clone()).collect())
}

pub(crate) fn find(index: usize) -> Result<&'static Found> {
    let all = found()?;
    all.get(index).ok_or_else(|| unavailable(format!("there is no device {index} among {}", all.len())))
}

pub(crate) fn with_id(id: usize) -> Result<&'static Found> {
    found()?
        .iter()
        .find(|device| device.id == id)
        .ok_or_else(|| unavailable("no platform lists that device as usable"))
}

fn found() -> Result<&'static [Found]> {
    static FOUND: OnceLock<Result<Vec<Found>>> = OnceLock::new();
    FOUND.get_or_init(discover).as_deref().map_err(Error::clone)
}

fn discover() -> Result<Vec<Found>> {
    let mut all = Vec::new();
    let mut failure = None;
    // SAFETY: `list` passes an array of the stated length, and the handles are the loader's own.
    unsafe {
        for platform in list(|len, ids, count| ffi::clGetPlatformIDs(len, ids, count)) {
            let ids = list(|len, ids, count| {
                ffi::clGetDeviceIDs(platform, ffi::CL_DEVICE_TYPE_ALL, len, ids, count)
            });
            for id in ids {
                // One vendor's broken driver must not hide the devices of the others.
                match describe(id) {
                    Ok(device) => all.extend(device),
                    Err(error) => failure = Some(format!("a driver cannot describe its device: {error}")),
                }
            }
        }
    }
    if all.is_empty() {
        let none = "no OpenCL 1.2 device was found: install your GPU's driver, or PoCL (pocl-opencl-icd)";
        return Err(unavailable(failure.as_deref().unwrap_or(none)));
    }
    all.sort_by_key(|device| match device.info.kind {
        DeviceKind::Gpu => u8::from(device.is_integrated),
        DeviceKind::Cpu => 3,
        _ => 2,
    });
    all.iter_mut().enumerate().for_each(|(index, device)| device.info.index = index);
    Ok(all)
}

/// Asks for a count and then for the handles. OpenCL reports an empty list as an error.
fn list(get: impl Fn(cl_uint, *mut cl_device_id, *mut cl_uint) -> cl_int) -> Vec<cl_device_id> {
    let mut count = 0;
    if get(0, ptr::null_mut(), &mut count) != ffi::CL_SUCCESS || count == 0 {
        return Vec::new();
    }
    let mut handles = vec![ptr::null_mut(); count as usize];
    if get(count, handles.as_mut_ptr(), ptr::null_mut()) == ffi::CL_SUCCESS { handles } else { Vec::new() }
}

/// `None` if the device is too old, switched off or without a compiler.
///
/// # Safety
///
/// `id` is a device that its platform listed.
unsafe fn describe(id: cl_device_id) -> Result<Option<Found>> {
    // SAFETY: the caller vouches for the device, and `query_text` passes a buffer of the stated size.
    let text =
        |name| query_text(|size, to, needed| unsafe { ffi::clGetDeviceInfo(id, name, size, to, needed) });
    // Every number here is an unsigned integer of up to 8 bytes.
    let number = |name| {
        let mut bytes = [0u8; 8];
        let mut size = 0;
        // SAFETY: as above.
        check("clGetDeviceInfo", unsafe {
            ffi::clGetDeviceInfo(id, name, 8, bytes.as_mut_ptr().cast(), &mut size)
        })?;
        let [a, b, c, d, ..] = bytes;
        Ok::<_, Error>(if size == 4 {
            u32::from_ne_bytes([a, b, c, d]).into()
        } else {
            u64::from_ne_bytes(bytes)
        })
    };
    let narrow = |name| number(name).map(|value| u32::try_from(value).unwrap_or(u32::MAX));

    let version = text(ffi::CL_DEVICE_VERSION)?;
    let too_old = version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1");
    if too_old || number(ffi::CL_DEVICE_AVAILABLE)? == 0 || number(ffi::CL_DEVICE_COMPILER_AVAILABLE)? == 0 {
        return Ok(None);
    }
    let mut capabilities = Capabilities::new(Dialect::OpenCl);
    capabilities.events = true;
    capabilities.queue_waits = true;
    let mask = Mask::from_environment()?;
    let single_precision = number(ffi::CL_DEVICE_SINGLE_FP_CONFIG)?;
    let subnormals = mask.subnormals(single_precision & ffi::CL_FP_DENORM != 0);
    capabilities.flushes_subnormals = subnormals != Subnormals::Kept;
    capabilities.fp64 = text(ffi::CL_DEVICE_EXTENSIONS)?.contains("cl_khr_fp64") && !mask.f64;
    capabilities.emulates_fp64 = !capabilities.fp64;
    capabilities.compute_units = narrow(ffi::CL_DEVICE_MAX_COMPUTE_UNITS)?;

    capabilities.memory_bytes = number(ffi::CL_DEVICE_GLOBAL_MEM_SIZE)?;
    capabilities.max_group_size = narrow(ffi::CL_DEVICE_MAX_WORK_GROUP_SIZE)?;
    capabilities.max_shared_bytes = narrow(ffi::CL_DEVICE_LOCAL_MEM_SIZE)?;
    capabilities.max_buffer_bytes = number(ffi::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?;
    let kind = match number(ffi::CL_DEVICE_TYPE)? {
        // Oclgrind claims every type. As neither, it gets the kernels that a GPU would, and `auto` passes over it.
        types if types & ffi::CL_DEVICE_TYPE_CPU != 0 && types & ffi::CL_DEVICE_TYPE_GPU != 0 => {
            DeviceKind::Other
        }
        types if types & ffi::CL_DEVICE_TYPE_CPU != 0 => DeviceKind::Cpu,
        types if types & ffi::CL_DEVICE_TYPE_GPU != 0 => DeviceKind::Gpu,
        _ => DeviceKind::Other,
    };
    // OpenCL does not say which level of cache this is, and a GPU's driver may give the first.
    if kind == DeviceKind::Cpu {
        capabilities.cache_bytes = number(ffi::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE)?;
    }
    let name = text(ffi::CL_DEVICE_NAME)?;
    Ok(Some(Found {
        identity: format!("{name} {version} {}", text(ffi::CL_DRIVER_VERSION)?),
        info: DeviceInfo::new(NAME, 0, name, kind, capabilities),
        id: id as usize,
        can_round_quotients: single_precision & ffi::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        subnormals,
        // OpenCL 2.0 deprecates this query, so a driver may refuse it.
        is_integrated: number(ffi::CL_DEVICE_HOST_UNIFIED_MEMORY).is_ok_and(|is_unified| is_unified != 0),
    }))
}
