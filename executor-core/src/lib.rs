//! The runtime of Wakeline: one ordering model for kernels, copies and messages, on any backend.
//!
//! ```
//! # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
//! let device = wakeline_reference::open()?;
//! let (first, second) = (device.queue()?, device.queue()?);
//! let mut x = device.alloc::<u32>(3)?;
//! first.upload(vec![1, 2, 3], &mut x)?;
//! let values = second.download(&x)?.await?; // ordered after the upload, because it reads `x`
//! assert_eq!(*values, [1, 2, 3]);
//! # Ok(()) }) }
//! ```
//!
//! # Design choices
//!
//! - **Submission is eager, and futures only observe.** Work runs whether or not its [`Completion`] or
//!   [`Request`] is awaited. Dropping or forgetting one is harmless: a job ends when its work has, and fails if
//!   some failed unseen.
//! - **Dependencies follow from access.** `&Buffer` reads and `&mut Buffer` writes. Work on one [`Queue`] runs
//!   in order, and work on different queues waits only where accesses conflict.
//! - **Failures travel with the data.** Failed work poisons what it should have written, and whatever reads
//!   that fails with the same [`Error`].
//! - **Safety is written once.** A backend implements the thin, unsafe traits of [`backend`]. Library code
//!   takes a [`Device`] and is not generic over backends.
//! - **A kernel is written once**, in safe Rust: see [`lang`]. A backend gets it in the typed form of [`ir`].
//! - **The modules are in layers**, and `docs/architecture.md` follows a launch through them.
//! - **Messages are work like any other**: see [`comm`].

pub mod backend;
pub mod comm;
mod device;
mod error;
pub mod host;
mod kernel;
pub mod lang;
mod order;
pub mod prefetch;
mod record;
mod trace;

pub use backend::{
    AsyncRequest, Capabilities, DeviceInfo, DeviceKind, Dialect, Element, Event, Executor, Grid, HostArgs,
    HostFn, Rows, Space,
};
pub use device::{
    Buffer, Completion, Device, Gate, HostMemory, Output, Pinned, Preload, Queue, RawBuffer, Request,
    Timestamp, View, ViewMut,
};
pub use error::{Cause, Error, Result};
pub use kernel::{Arg, Kernel, LoadedKernel, Variant};
pub use order::Counters;
pub use record::{Frozen, Recording};
pub use trace::{Trace, TraceSpan, Tracing};
pub use wakeline_host_memory::Shortage;
pub use wakeline_ir as ir;
pub use wakeline_macros::kernel;
