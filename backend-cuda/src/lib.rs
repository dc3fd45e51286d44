//! Wakeline's CUDA backend, on cudarc. Without the `cuda` feature, this crate is empty.
//!
//! The driver and NVRTC are loaded at run time, so a build needs no toolkit. A device uses the card's primary
//! context, which it shares with other CUDA code in the process, or one that it [`adopt`]s.
//! Replays become CUDA graphs, and a profiler sees NVTX ranges. Each card gets the newest installed NVRTC that suits it and the
//! driver. Kernels are compiled to cubins, because a driver refuses the PTX of a newer NVRTC, and to PTX only for a card
//! that NVRTC does not know.
//!
//! ```
//! # #[cfg(feature = "cuda-any-version")]
//! match wakeline_cuda::open(0) {
//!     Ok(device) => assert_eq!(device.info().backend, "cuda"),
//!     Err(why) => println!("{why}"), // says what to install
//! }
//! ```
#![cfg(feature = "cuda-any-version")]

mod branches;
mod compiler;
mod context;
mod discovery;
mod event;
mod executor;
mod graph;
mod launch;
mod module;
mod nccl;
mod nvrtc;
mod peer_copies;
mod profiler;
mod stamp;
mod version;

pub use compiler::compile;
use context::Context;
pub use discovery::devices;
use executor::CudaExecutor;
use wakeline_core::{Device, Result};

/// The backend's name.
pub const NAME: &str = "cuda";

/// Opens the card at this position in [`devices`].
pub fn open(index: usize) -> Result<Device> {
    let cards = devices()?;
    let Some(card) = cards.get(index) else {
        return Err(discovery::unavailable(format!("there is no card {index} among {}", cards.len())));
    };
    if let Some(why) = discovery::refusal(card) {
        return Err(discovery::unavailable(why));
    }
    Device::new(CudaExecutor::new(Context::primary(index)?)?)
}

/// Opens a device in a `CUcontext` that the program has, primary or not. `owner` is dropped once the device, and all that
/// was made from it, has gone.
///
/// [`Device::adopt_queue`] then takes the context's streams, and
/// [`Queue::adopt_buffer`](wakeline_core::Queue::adopt_buffer) its allocations.
///
/// # Safety
///
/// The context is valid until `owner` is dropped.
pub unsafe fn adopt(context: usize, owner: impl Send + 'static) -> Result<Device> {
    devices()?;
    // SAFETY: the driver has been initialized, and our caller makes the other promise.
    Device::new(CudaExecutor::new(unsafe { Context::adopt(context, Box::new(owner)) }?)?)
}
