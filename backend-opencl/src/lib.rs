//! Wakeline's OpenCL backend, on ocl. Without the `opencl` feature, this crate is empty.
//!
//! It needs OpenCL 1.2, and links to the system's `libOpenCL`. It calls ocl's raw bindings, because the wrappers
//! hide failed events, panic on empty work and sleep when there is no platform.
//!
//! ```
//! # #[cfg(feature = "opencl")]
//! match wakeline_opencl::open(0) {
//!     Ok(device) => assert_eq!(device.info().backend, "opencl"),
//!     Err(why) => println!("{why}"), // says what to install
//! }
//! ```
#![cfg(feature = "opencl")]

mod compiler;
mod context;
mod discovery;
mod event;
mod executor;

pub use discovery::devices;
use wakeline_core::{Device, Result};

/// The backend's name.
pub const NAME: &str = "opencl";

/// Opens the device at this position in [`devices`].
pub fn open(index: usize) -> Result<Device> {
    Device::new(executor::OpenClExecutor::new(index)?)
}
