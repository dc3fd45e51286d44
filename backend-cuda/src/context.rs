//! A context, and the errors of calls made in it.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;
use wakeline_core::{Error, Result};

use crate::module::Module;

/// The codes after which a context, or the whole process, can do no more work. They are numbers because cudarc names only
/// those of the CUDA version that it was built for, and the driver may be later.
const FAULTS: [u32; 18] = [
    4,   // DEINITIALIZED
    214, // ECC_UNCORRECTABLE
    220, // NVLINK_UNCORRECTABLE
    226, // CONTAINED
    700, // ILLEGAL_ADDRESS
    702, // LAUNCH_TIMEOUT
    709, // CONTEXT_IS_DESTROYED
    710, // ASSERT
    714, // HARDWARE_STACK_ERROR
    715, // ILLEGAL_INSTRUCTION
    716, // MISALIGNED_ADDRESS
    717, // INVALID_ADDRESS_SPACE
    718, // INVALID_PC
    719, // LAUNCH_FAILED
    721, // TENSOR_MEMORY_LEAK
    810, // MPS_CLIENT_TERMINATED
    911, // EXTERNAL_DEVICE
    999, // UNKNOWN
];

/// The driver's name and description of a code.
pub(crate) fn describe(code: CUresult) -> String {
    let error = DriverError(code);
    match (error.error_name(), error.error_string()) {
        (Ok(name), Ok(text)) => format!("{} ({})", name.to_string_lossy(), text.to_string_lossy()),
        _ => format!("error {}", code as u32),
    }
}

/// Turns the code of `call` into a result.
pub(crate) fn check(call: &str, code: CUresult) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let message = format!("{call} returned {}", describe(code));
    Err(if FAULTS.contains(&(code as u32)) { Error::DeviceFault(message) } else { Error::System(message) })
}

/// A hold on a context, with the objects that are kept until it is released.
pub(crate) struct Context {
    pub(crate) card: sys::CUdevice,
    pub(crate) raw: sys::CUcontext,
    /// What keeps it alive, unless it is a primary one that we have retained.
    owner: Option<Mutex<Box<dyn Send>>>,
    /// The events that keep no time, and those that do.
    pub(crate) spare_events: [Mutex<Vec<sys::CUevent>>; 2],
    pub(crate) modules: Mutex<Vec<Arc<Module>>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: the driver's functions are thread-safe.
unsafe impl Sync for Context {}

impl Context {
    /// The driver must have been initialized.
    pub(crate) fn primary(index: usize) -> Result<Self> {
        let mut card = 0;
        let mut raw = ptr::null_mut();
        // SAFETY: the outputs are locals.
        unsafe {
            check("cuDeviceGet", sys::cuDeviceGet(&mut card, index as i32))?;
            check("cuDevicePrimaryCtxRetain", sys::cuDevicePrimaryCtxRetain(&mut raw, card))?;
        }
        Ok(Self { card, raw, owner: None, spare_events: Default::default(), modules: Mutex::default() })
    }

    /// # Safety
    ///
    /// The driver has been initialized, and the context is valid until `owner` is dropped.
    pub(crate) unsafe fn adopt(raw: usize, owner: Box<dyn Send>) -> Result<Self> {
        if raw == 0 {
            return Err(Error::InvalidArgument("the null context cannot be adopted".into()));
        }
        let raw = raw as sys::CUcontext;
        let owner = Some(Mutex::new(owner));
        let mut card = 0;
        let mut context =
            Self { card, raw, owner, spare_events: Default::default(), modules: Mutex::default() };
        // SAFETY: the output is a local.
        context.call("cuCtxGetDevice", || unsafe { sys::cuCtxGetDevice(&mut card) })?;
        context.card = card;
        Ok(context)
    }

    /// Lets this context's kernels and copies use the other's memory directly, and says whether they can.
    pub(crate) fn connect(&self, other: &Self) -> bool {
        // SAFETY: both contexts are live.
        let enable = || self.enter(|| unsafe { sys::cuCtxEnablePeerAccess(other.raw, 0) });
        // The driver gives two contexts of one card no peer access.
        if self.card == other.card {
            return self.raw == other.raw;
        }
        matches!(enable(), CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }

    /// Makes a driver call in this context. If the thread has another one current, it gets that back.
    #[inline]
    pub(crate) fn enter(&self, call: impl FnOnce() -> CUresult) -> CUresult {
        let mut current = ptr::null_mut();
        // SAFETY: the output is a local, and both contexts are live.
        unsafe {
            sys::cuCtxGetCurrent(&mut current);
            if current == self.raw {
                return call();
            }
            let entered = sys::cuCtxSetCurrent(self.raw);
            let code = if entered == CUresult::CUDA_SUCCESS { call() } else { entered };
            if !current.is_null() {
                sys::cuCtxSetCurrent(current);
            }
            code
        }
    }

    /// [`enter`](Self::enter), then [`check`].
    pub(crate) fn call(&self, name: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        check(name, self.enter(call))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing refers to these objects any more, and the release pairs with the retain. A failure leaks.
        unsafe {
            for event in self.spare_events.iter().flat_map(|events| std::mem::take(&mut *events.lock())) {
                self.enter(|| sys::cuEventDestroy_v2(event));
            }
            for module in std::mem::take(self.modules.get_mut()).into_iter().filter_map(Arc::into_inner) {
                module.unload(self);
            }
            if self.owner.is_none() {
                sys::cuDevicePrimaryCtxRelease_v2(self.card);
            }
        }
    }
}
