//! What a backend implements, and the helpers that it can use.
//!
//! A backend is an [`Executor`] whose queues yield [`Event`]s. It makes the calls that it is given, in the
//! order given. Tracking, lifetimes, pooling and waking are the core's job.

mod compile;
mod executor;
mod future;
mod info;
mod polled;

pub use compile::{compile_cached, unblock};
pub use executor::{
    Executor, KernelHandle, KernelSource, Memory, MemoryHandle, Place, Priority, QueueHandle, RawArg, Space,
    ValueBytes,
};
pub use future::{AsyncRequest, Event, Status};
pub use info::{Capabilities, DeviceInfo, DeviceKind, Dialect};
pub use polled::{Polled, StatusQuery};
