//! Builds kernels, through the disk cache.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::Arc;

use ocl::ffi;
use wakeline_core::backend::{KernelSource, compile_cached};
use wakeline_core::ir::{self, Scalar, c};
use wakeline_core::{Dialect, Error, Result};
use wakeline_emulation::{Hardware, Subnormals, emulate};

use crate::conflicts::Users;
use crate::context::{Context, check, create, query_text, turn};
use crate::discovery::Found;
use crate::pocl;

/// Without warnings, of which some drivers print the count to standard error.
const OPTIONS: &CStr = c"-cl-std=CL1.2 -w";
/// The typed form rounds every quotient and square root correctly. By default, OpenCL may be 3 units off in `f32`.
const ROUNDING_OPTIONS: &CStr = c"-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt";

impl Hardware for Found {
    fn has_f64(&self) -> bool {
        self.info.capabilities.fp64
    }

    fn subnormals(&self) -> Subnormals {
        self.subnormals
    }
}

/// A kernel's text, with routines in place of any arithmetic that the device lacks.
fn text_for(context: Context, source: &KernelSource) -> Result<String> {
    let device: &Found = context.device;
    let lacks = |program: &ir::Program| {
        !device.has_f64() && program.uses(Scalar::F64) || device.subnormals != Subnormals::Kept
    };
    match &source.program {
        Some(program) if lacks(program) => Ok(c::emit(&emulate(program, device)?, c::Language::OpenCl)),
        _ => Ok(source.text.clone()),
    }
}

/// A `cl_kernel`. Its arguments are its state, so one thread at a time may use it.
pub(crate) struct OpenClKernel {
    raw: usize,
    pub(crate) name: String,
    pub(crate) parameters: u32,
    /// Its launches, if they must [take turns](crate::pocl).
    pub(crate) launches: Option<Arc<Users>>,
}

impl OpenClKernel {
    /// It blocks.
    pub(crate) fn build(context: Context, source: &KernelSource) -> Result<Self> {
        let _turn = turn();
        let failed = |log: String| Error::Compile { kernel: source.name.clone(), log };
        if source.text.contains("__VA_ARGS__") {
            // PoCL would accept it, and so hide it from tests.
            return Err(failed(
                "OpenCL C 1.2 has no variadic macros, and NVIDIA's driver refuses them".into(),
            ));
        }
        let text = format!("{}{}", Dialect::OpenCl.prelude(), text_for(context, source)?);
        let mut target = context.device.identity.clone();
        let must_round = source.program.is_some() && context.device.can_round_quotients;
        let options = if must_round { ROUNDING_OPTIONS } else { OPTIONS };
        let mut source_options = options.to_string_lossy().into_owned();
        let mut launches = None;
        if pocl::is_driver_of(context) {
            target += &format!(", context {}", pocl::context_number(context));
            source_options += &pocl::unique_option(context);
            launches = Some(pocl::launches_of(context, source));
        }
        let source_options = CString::new(source_options).expect("the options have no NUL");
        let key = ["opencl", &target, &options.to_string_lossy(), &text];
        let compile = || Program::from_source(context, &text)?.build(&source_options, failed)?.binary();
        let binary = compile_cached(&key, compile)?;
        let program = Program::from_binary(context, &binary)?.build(options, failed)?;

        let no_entry = || failed("its source has no such KERNEL".into());
        let name = CString::new(source.name.as_str()).map_err(|_| no_entry())?;
        // SAFETY: the program is built, and the kernel takes its own reference on it.
        let raw =
            create("clCreateKernel", |code| unsafe { ffi::clCreateKernel(program.raw, name.as_ptr(), code) });
        let mut kernel = Self {
            raw: raw.map_err(|_| no_entry())? as usize,
            name: source.name.clone(),
            parameters: 0,
            launches,
        };
        let (raw, count) = (kernel.raw(), (&raw mut kernel.parameters).cast());
        // SAFETY: the kernel is live, and the output is a `cl_uint`.
        check("clGetKernelInfo", unsafe {
            ffi::clGetKernelInfo(raw, ffi::CL_KERNEL_NUM_ARGS, 4, count, ptr::null_mut())
        })?;
        Ok(kernel)
    }

    pub(crate) fn raw(&self) -> ffi::cl_kernel {
        self.raw as ffi::cl_kernel
    }
}

impl Drop for OpenClKernel {
    fn drop(&mut self) {
        let _turn = turn();
        // SAFETY: this gives up our one reference.
        unsafe { ffi::clReleaseKernel(self.raw()) };
    }
}

struct Program {
    raw: ffi::cl_program,
    context: Context,
}

impl Program {
    fn from_source(context: Context, text: &str) -> Result<Self> {
        // SAFETY: it is one string of the stated length.
        let raw = create("clCreateProgramWithSource", |code| unsafe {
            ffi::clCreateProgramWithSource(context.raw(), 1, &text.as_ptr().cast(), &text.len(), code)
        })?;
        Ok(Self { raw, context })
    }

    fn from_binary(context: Context, binary: &[u8]) -> Result<Self> {
        let device = context.device_id();
        // SAFETY: it is one binary of the stated length, which this driver made for this device.
        let raw = create("clCreateProgramWithBinary", |code| unsafe {
            ffi::clCreateProgramWithBinary(
                context.raw(),
                1,
                &device,
                &binary.len(),
                &binary.as_ptr(),
                ptr::null_mut(),
                code,
            )
        })?;
        Ok(Self { raw, context })
    }

    fn build(self, options: &CStr, failed: impl Fn(String) -> Error) -> Result<Self> {
        let device = self.context.device_id();
        // SAFETY: the program is live and for this device. `query_text` passes a buffer of the stated size.
        unsafe {
            match ffi::clBuildProgram(self.raw, 1, &device, options.as_ptr(), None, ptr::null_mut()) {
                ffi::CL_BUILD_PROGRAM_FAILURE => Err(failed(query_text(|size, to, needed| {
                    ffi::clGetProgramBuildInfo(self.raw, device, ffi::CL_PROGRAM_BUILD_LOG, size, to, needed)
                })?)),
                code => check("clBuildProgram", code).map(|()| self),
            }
        }
    }

    fn binary(&self) -> Result<Vec<u8>> {
        // SAFETY: the program has one device, so each answer is one word: a size, or where to put that many bytes.
        let ask = |name, word| unsafe {
            ffi::clGetProgramInfo(self.raw, name, size_of::<usize>(), word, ptr::null_mut())
        };
        let mut size = 0usize;
        check("clGetProgramInfo", ask(ffi::CL_PROGRAM_BINARY_SIZES, (&raw mut size).cast()))?;
        let mut binary = vec![0u8; size];
        let mut start = binary.as_mut_ptr();
        check("clGetProgramInfo", ask(ffi::CL_PROGRAM_BINARIES, (&raw mut start).cast()))?;
        Ok(binary)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _turn = turn();
        // SAFETY: this gives up our one reference.
        unsafe { ffi::clReleaseProgram(self.raw) };
    }
}
