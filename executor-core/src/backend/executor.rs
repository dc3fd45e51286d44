//! The trait that a backend implements, and the raw values that cross it.

use std::fmt;

use async_trait::async_trait;
use smallvec::SmallVec;

use super::{DeviceInfo, Event};
use crate::{Grid, HostFn, Result};

/// One device of one backend.
///
/// The core keeps all memory alive while work uses it, never overlaps two calls on one queue, and passes only
/// handles that this executor made. Calls may come from any thread.
///
/// An error from `copy`, `zero` or `launch` fails that operation alone, unless it is an
/// [`Error::DeviceFault`](crate::Error::DeviceFault). An error from `record`, `wait` or an event is taken as a
/// fault.
///
/// # Safety
///
/// The core frees and reuses memory on the strength of these promises:
///
/// - The work on a queue runs in the order of the calls, and touches only the memory that it was given.
/// - A call that returns an error other than a fault has left no work behind.
/// - An event succeeds only after all earlier work on its queue has ended, with its writes visible.
/// - After [`wait`](Self::wait), later work on that queue starts only when the event has succeeded.
/// - Allocations do not overlap, and are aligned to at least [`Memory::ALIGN`].
#[async_trait]
pub unsafe trait Executor: Send + Sync + 'static {
    /// The device's identity and capabilities, which never change.
    fn info(&self) -> &DeviceInfo;

    /// Allocates `bytes` (never 0) of uninitialized memory, or returns `None` if there is not enough.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>>;

    /// Frees an allocation. It may block.
    ///
    /// # Safety
    ///
    /// `memory` came from `allocate(space, bytes)`, and nothing uses it any more.
    unsafe fn free(&self, space: Space, memory: Memory, bytes: usize);

    /// Creates an in-order queue. A backend without priorities ignores the hint.
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle>;

    /// Destroys a queue.
    ///
    /// # Safety
    ///
    /// The queue is live, and is not used again.
    unsafe fn destroy_queue(&self, queue: QueueHandle);

    /// Compiles and loads a kernel, which stays valid until the executor is dropped.
    async fn compile(&self, source: KernelSource) -> Result<KernelHandle>;

    /// Queues a copy of `bytes` (never 0). At least one side is on the device.
    ///
    /// # Safety
    ///
    /// The queue is live. Both ranges are in bounds and disjoint, and stay valid until the copy has ended.
    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()>;

    /// Queues the zeroing of the first `bytes` (never 0) of a device allocation.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    unsafe fn zero(&self, queue: QueueHandle, memory: MemoryHandle, bytes: usize) -> Result<()>;

    /// Queues a kernel over a grid that is not empty.
    ///
    /// # Safety
    ///
    /// The queue and the kernel are live. The buffers stay valid until the kernel has ended, and the kernel
    /// is sound for these arguments.
    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()>;

    /// Records an event at the queue's tail, and makes sure that the work before it gets started. A backend
    /// without events waits for the queue here, and returns one that is complete.
    ///
    /// # Safety
    ///
    /// The queue is live.
    unsafe fn record(&self, queue: QueueHandle) -> Result<Box<dyn Event>>;

    /// Makes later work on `queue` wait for `event`, without blocking. The core calls it only if
    /// [`queue_waits`](super::Capabilities::queue_waits) is set, and may drop the event straight after.
    ///
    /// # Safety
    ///
    /// The queue is live, and this executor recorded the event.
    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()>;
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Space {
    /// Memory that kernels use.
    Device,
    /// Host memory that the device can copy to and from asynchronously.
    Pinned,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
        })
    }
}

/// How a queue's work competes with that of other queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// For bulk work.
    #[default]
    Normal,
    /// For short work that others wait on. It takes the next free place on a busy device.
    High,
}

/// A backend's raw handle on an allocation, such as a `CUdeviceptr` or a `cl_mem`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryHandle(pub usize);

/// A backend's raw handle on a queue, such as a `CUstream` or a `cl_command_queue`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueHandle(pub usize);

/// A backend's raw handle on a loaded kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelHandle(pub usize);

/// An allocation.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The backend's handle.
    pub handle: MemoryHandle,
    /// The host address of pinned memory. For device memory, its address if it has one, or else 0.
    pub address: usize,
}

impl Memory {
    /// The least alignment of an allocation, and so the most that an element can ask for.
    pub const ALIGN: usize = 64;
}

/// One side of a copy.
#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// A byte offset into a device allocation.
    Device(MemoryHandle, usize),
    /// A host address, pinned or not.
    Host(usize),
}

/// A kernel argument as a backend sees it.
#[derive(Clone, Debug)]
pub enum RawArg {
    /// A range of a device allocation.
    Buffer {
        /// The allocation.
        memory: MemoryHandle,
        /// Where the range starts, in bytes.
        offset: usize,
        /// Its length in bytes.
        bytes: usize,
        /// Whether the kernel may write to it.
        writable: bool,
    },
    /// The bytes of a value.
    Value(ValueBytes),
}

/// The bytes of a value that is passed to a kernel, with no particular alignment.
#[derive(Clone, Debug)]
pub struct ValueBytes(pub(crate) SmallVec<[u8; 16]>);

impl std::ops::Deref for ValueBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// A kernel in the form that the core chose for a device.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
#[non_exhaustive]
#[allow(unpredictable_function_pointer_comparisons, reason = "a false difference only loads a kernel twice")]
pub struct KernelSource {
    /// The entry point.
    pub name: String,
    /// The definitions and the source, to follow the backend's prelude. Empty for the host.
    pub text: String,
    /// The source uses features of one architecture alone, as `sm_90a` allows.
    pub exact_architecture: bool,
    /// The kernel's Rust function.
    pub host: HostFn,
}
