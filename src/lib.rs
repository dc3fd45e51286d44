//! Wakeline runs kernels, copies and messages asynchronously, on CUDA, wgpu, OpenCL or the CPU. One ordering model covers
//! all three kinds of work, and every piece of it is a future.
//!
//! ```
//! # fn main() -> wakeline::Result<()> { pollster::block_on(async {
//! let device = wakeline::open("auto")?; // a GPU through CUDA, wgpu or OpenCL, else the CPU
//! let (upload, compute) = (device.queue()?, device.queue()?);
//! let (mut x, mut y) = (device.alloc::<f32>(3)?, device.alloc::<f32>(3)?);
//! upload.upload(vec![1.0, 2.0, 3.0], &mut x)?;
//! compute.copy(&x, &mut y)?; // reads `x`, so the device waits for the upload
//! assert_eq!(*compute.download(&y)?.await?, [1.0, 2.0, 3.0]);
//! # Ok(()) }) }
//! ```
//!
//! This crate is [`wakeline_core`], which explains the model, plus the choice of a backend. A library that only
//! takes a [`Device`] can depend on the core alone.
//!
//! | Feature | Adds | Needs |
//! |---|---|---|
//! | none | the `reference` backend, the [simulator](sim) and in-process ranks | nothing |
//! | `cuda` | the `cuda` backend | NVIDIA's driver and NVRTC, at run time only |
//! | `cuda-any-version` | the same, where the program chooses cudarc's version feature itself | the same |
//! | `opencl` | the `opencl` backend | `libOpenCL` to build, and a driver to run |
//! | `wgpu` | the `wgpu` backend | a driver for Vulkan, Metal or DX12, at run time only |
//! | `mpi` | ranks as MPI processes | an MPI library and libclang to build |

mod backends;
mod selection;

pub use backends::{Backend, backends, register};
pub use selection::{Selection, open};
pub use wakeline_core::*;
#[cfg(feature = "cuda-any-version")]
pub use wakeline_cuda as cuda;
pub use wakeline_macros::facade_kernel as kernel;
#[cfg(feature = "opencl")]
pub use wakeline_opencl as opencl;
pub use wakeline_reference::{self as reference, sim};
#[cfg(feature = "wgpu")]
pub use wakeline_wgpu as wgpu;

/// The kernel language, which [`wakeline_core::lang`] describes. Its macros here name this crate in the code that they generate.
pub mod lang {
    pub use wakeline_core::lang::*;
    pub use wakeline_macros::{FacadeValue as Value, facade_helper as helper, facade_kernel as kernel};
}

/// Runs the README's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
