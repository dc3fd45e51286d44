//! Wakeline's CUDA backend, on cudarc. Without the `cuda` feature, this crate is empty.
//!
//! The driver and NVRTC are loaded at run time, so a build needs no toolkit. A device uses the card's primary
//! context, which it shares with other CUDA code in the process. Kernels are compiled to cubins, because a driver
//! refuses the PTX of a newer NVRTC.
//!
//! ```
//! # #[cfg(feature = "cuda-any-version")]
//! match wakeline_cuda::open(0) {
//!     Ok(device) => assert_eq!(device.info().backend, "cuda"),
//!     Err(why) => println!("{why}"), // says what to install
//! }
//! ```
#![cfg(feature = "cuda-any-version")]

mod compiler;
mod context;
mod discovery;
mod event;
mod executor;

pub use compiler::compile;
pub use discovery::devices;
use wakeline_core::{Device, Result};

/// The backend's name.
pub const NAME: &str = "cuda";

/// Opens the card at this position in [`devices`].
pub fn open(index: usize) -> Result<Device> {
    Device::new(executor::CudaExecutor::new(index)?)
}
