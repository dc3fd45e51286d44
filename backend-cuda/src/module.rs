//! Loads kernels. The devices of one context share those that are written in Rust, since the driver loads one at a time and each rank would wait for all.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUresult};
use parking_lot::Mutex;
use wakeline_core::backend::{KernelHandle, KernelSource};
use wakeline_core::{DeviceInfo, Error, Result};

use crate::compiler::Compiler;
use crate::context::{Context, check};
use crate::discovery::unavailable;

/// One kernel in one context. Each [`Context`] that has asked for it keeps it, and the last unloads it.
#[derive(Default)]
pub(crate) struct Module {
    /// The `CUmodule`, once the driver has taken it.
    raw: OnceLock<usize>,
    kernel: OnceLock<Result<KernelHandle>>,
}

/// By context and source.
type Modules = HashMap<(usize, KernelSource), Weak<Module>>;

/// Compiles and loads a kernel, unless its context has it.
pub(crate) fn load(context: &Context, info: &DeviceInfo, source: KernelSource) -> Result<KernelHandle> {
    // Hand-written C may have variables in device memory, which are each device's own.
    let module = if source.program.is_some() { shared(context, &source) } else { Arc::default() };
    context.modules.lock().push(module.clone());
    module.kernel.get_or_init(|| module.build(context, info, &source)).clone()
}

fn shared(context: &Context, source: &KernelSource) -> Arc<Module> {
    static MODULES: LazyLock<Mutex<Modules>> = LazyLock::new(Mutex::default);
    let mut modules = MODULES.lock();
    if modules.len() == modules.capacity() {
        modules.retain(|_, module| module.strong_count() > 0);
    }
    let known = modules.entry((context.raw as usize, source.clone())).or_default();
    // One that failed, as for want of memory, is tried again.
    let module =
        known.upgrade().filter(|module| !matches!(module.kernel.get(), Some(Err(_)))).unwrap_or_default();
    *known = Arc::downgrade(&module);
    module
}

impl Module {
    /// The kernel may have all the shared memory that the card offers.
    fn build(&self, context: &Context, info: &DeviceInfo, source: &KernelSource) -> Result<KernelHandle> {
        let compiler = Compiler::for_card(info.capabilities.compute_capability).map_err(unavailable)?;
        let image = compiler.compile(source)?;
        let no_entry =
            || Error::Compile { kernel: source.name.clone(), log: "its source has no such KERNEL".into() };
        let name = CString::new(source.name.as_str()).map_err(|_| no_entry())?;
        let mut module = ptr::null_mut();
        let mut function = ptr::null_mut();
        let mut fixed = 0;
        // SAFETY: the image is NVRTC's own, the outputs are locals, and the context keeps the module.
        unsafe {
            context.call("cuModuleLoadData", || sys::cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            self.raw.get_or_init(|| module as usize);
            match context.enter(|| sys::cuModuleGetFunction(&mut function, module, name.as_ptr())) {
                CUresult::CUDA_ERROR_NOT_FOUND => return Err(no_entry()),
                code => check("cuModuleGetFunction", code)?,
            }
            context.call("cuFuncGetAttribute", || {
                sys::cuFuncGetAttribute(&mut fixed, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
            })?;
            let dynamic = info.capabilities.max_shared_bytes as i32 - fixed;
            context.call("cuFuncSetAttribute", || {
                sys::cuFuncSetAttribute(
                    function,
                    Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    dynamic,
                )
            })?;
        }
        Ok(KernelHandle(function as usize))
    }

    /// # Safety
    ///
    /// `context` is the one that it was loaded in, and nothing uses its kernel any more.
    pub(crate) unsafe fn unload(self, context: &Context) {
        if let Some(&raw) = self.raw.get() {
            // SAFETY: our caller makes the same promise. A failure leaks it.
            context.enter(|| unsafe { sys::cuModuleUnload(raw as sys::CUmodule) });
        }
    }
}
