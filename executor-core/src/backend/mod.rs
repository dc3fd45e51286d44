//! What a backend implements, and the helpers that it can use.
//!
//! A backend is an [`Executor`] whose queues yield [`Event`]s. It makes the calls that it is given, in the
//! order given. Tracking, lifetimes, pooling and waking are the core's job.

mod compile;
mod executor;
mod future;
mod info;
mod polled;
mod raw;

pub use async_trait::async_trait;
pub use compile::{compile_cached, unblock};
pub use executor::{Executor, Graph, NativeCall, Stamp};
pub use future::{AsyncRequest, Event, Status};
pub use info::{Capabilities, DeviceInfo, DeviceKind, Dialect};
pub use polled::{Polled, StatusQuery};
pub use raw::{
    Access, KernelHandle, KernelSource, Memory, MemoryHandle, MemoryTicket, Place, Priority, QueueHandle,
    RawArg, Rows, Space, ValueBytes,
};

// For the simulator alone.
#[doc(hidden)]
pub use crate::scheduler::Scheduler;
