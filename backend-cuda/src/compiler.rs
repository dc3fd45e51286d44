//! Compiles kernels with NVRTC, through the disk cache.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use cudarc::nvrtc::sys;
use wakeline_core::backend::{KernelSource, compile_cached};
use wakeline_core::{Capabilities, Dialect, Error, Kernel, Result};

use crate::discovery::unavailable;

/// Compiles the form of `kernel` that a card of this compute capability (10 × major + minor) would get, and returns
/// the cubin. It needs NVRTC but no card, so a test can check CUDA sources on any machine. It blocks.
pub fn compile(kernel: &Kernel, compute_capability: u32) -> Result<Vec<u8>> {
    let mut capabilities = Capabilities::new(Dialect::Cuda);
    capabilities.compute_capability = compute_capability;
    cubin(&kernel.source_for(&capabilities).0, compute_capability)
}

/// NVRTC's version, or what to install.
pub(crate) fn version() -> Result<String> {
    static VERSION: OnceLock<Option<String>> = OnceLock::new();
    let (mut major, mut minor) = (0, 0);
    // SAFETY: loading NVRTC runs only its own initializers, it is called only if there, and the outputs are locals.
    let ask = || unsafe {
        (sys::is_culib_present() && sys::nvrtcVersion(&mut major, &mut minor).result().is_ok())
            .then(|| format!("{major}.{minor}"))
    };
    let missing = "libnvrtc was not found: install the CUDA toolkit, or put the `lib` folder of the \
                   `nvidia-cuda-nvrtc` wheel on LD_LIBRARY_PATH";
    VERSION.get_or_init(ask).clone().ok_or_else(|| unavailable(missing))
}

pub(crate) fn cubin(source: &KernelSource, compute_capability: u32) -> Result<Vec<u8>> {
    let suffix = if source.exact_architecture { "a" } else { "" };
    let options = [format!("-arch=sm_{compute_capability}{suffix}"), "-std=c++17".into(), "-lineinfo".into()];
    let text = format!("{}{}", Dialect::Cuda.prelude(), source.text);
    compile_cached(&["nvrtc", &version()?, &options.join(" "), &source.name, &text], || {
        run_nvrtc(&source.name, &text, &options)
            .map_err(|log| Error::Compile { kernel: source.name.clone(), log })
    })
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: we own the program. A failure leaks it.
        let _ = unsafe { nvrtc::destroy_program(self.0) };
    }
}

fn run_nvrtc(name: &str, text: &str, options: &[String]) -> Result<Vec<u8>, String> {
    let c_string = |text: &str| CString::new(text).map_err(|_| "the source has a NUL byte".to_owned());
    let failed = |error: NvrtcError| format!("{:?}", error.0);
    let (text, file) = (c_string(text)?, c_string(&format!("{name}.cu"))?);
    let program = Program(nvrtc::create_program(&text, Some(&file)).map_err(failed)?);
    // SAFETY: the program is live, its strings outlive it, and the cubin has the size that NVRTC asked for.
    unsafe {
        if let Err(error) = nvrtc::compile_program(program.0, options) {
            let log = nvrtc::get_program_log(program.0).map_err(|_| failed(error))?;
            return Err(CStr::from_ptr(log.as_ptr()).to_string_lossy().trim_end().to_owned());
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(failed)?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
        Ok(cubin)
    }
}
