//! What a backend implements, and the helpers that it can use.
//!
//! A backend is an [`Executor`] whose queues yield [`Event`]s, and whose uploads and downloads are [`AsyncRequest`]s. It makes the calls that it is given, in the
//! order given. Tracking, lifetimes, pooling and waking are the core's job.

mod cache;
mod compile_slots;
mod element;
mod executor;
mod fabric;
pub(crate) mod failed_check;
mod future;
mod grid;
mod host_fn;
mod info;
mod library;
mod raw;
mod transfer;

pub use async_trait::async_trait;
pub use cache::compile_cached;
pub(crate) use compile_slots::stop_compiling;
pub use element::Element;
pub(crate) use element::bytes_of;
pub use executor::{Executor, Graph, NativeCall, Stamp};
pub use fabric::{Fabric, FabricGroup, FabricId, FabricMessage};
pub use future::{AsyncRequest, Event, Status};
pub use grid::Grid;
pub use host_fn::{HostArgs, HostFn};
pub use info::{Capabilities, DeviceInfo, DeviceKind, Dialect};
pub use raw::{
    Access, KernelHandle, KernelSource, Memory, MemoryHandle, MemoryTicket, Place, Priority, QueueHandle,
    RawArg, Rows, Space, ValueBytes, Words,
};
pub use transfer::{EventTransfer, HostBytes, Transfer};

// These run on the host's threads, and are offered here because backends are who needs them.
pub use crate::error::catch_panic;
pub use crate::host::{Polled, StatusQuery, unblock};
