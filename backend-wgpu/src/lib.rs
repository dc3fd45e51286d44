//! Wakeline's backend for Vulkan, Metal and DX12, on wgpu. Without the `wgpu` feature, this crate is empty.
//!
//! It runs every kernel that is written in Rust, as WGSL. `docs/wgpu.md` has its limits.
//!
//! ```
//! # #[cfg(feature = "wgpu")]
//! match wakeline_wgpu::open(0) {
//!     Ok(device) => assert_eq!(device.info().backend, "wgpu"),
//!     Err(why) => println!("{why}"), // says what to install
//! }
//! ```
#![cfg(feature = "wgpu")]

mod arithmetic;
mod batch;
mod compiler;
mod context;
mod discovery;
mod event;
mod executor;
mod interface;
mod interop;
mod launch;
mod llvmpipe;
mod rows;
mod staging;
mod stream;
mod wgsl;

pub use compiler::source;
use context::Context;
pub use context::USAGES;
pub use discovery::{FEATURES, devices};
use executor::WgpuExecutor;
pub use interop::{adopt, adopt_buffer, device_and_queue, raw_buffer};
use wakeline_core::{Device, Result};
/// The version of wgpu that this backend uses.
pub use wgpu;

/// The backend's name.
pub const NAME: &str = "wgpu";

/// Opens the device at this position in [`devices`].
pub fn open(index: usize) -> Result<Device> {
    let found = discovery::find(index)?;
    Device::new(WgpuExecutor::new(Context::of(found)?, found.info.clone()))
}
