//! The trait that a backend implements.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

use super::{
    DeviceInfo, Event, EventTransfer, Fabric, FabricId, HostBytes, KernelHandle, KernelSource, Memory,
    MemoryHandle, MemoryTicket, Place, Priority, QueueHandle, RawArg, Rows, Space, Transfer, Words,
};
use crate::{Error, Grid, Result};

/// One device of one backend.
///
/// The core keeps all memory alive while work uses it, never overlaps two calls on one queue, and passes only
/// handles that this executor made. Calls may come from any thread.
///
/// An error from a call that queues work fails that operation alone, unless it is an [`Error::DeviceFault`]. An error
/// from `record_event`, `wait` or an event is taken as a fault. The methods with defaults are optional.
///
/// Put [`#[async_trait]`](super::async_trait) on the `impl`, so that `compile` can be an `async fn`. In the repository, `docs/new-backend.md` is the guide,
/// and `examples/threaded_backend` is a whole implementation.
///
/// # Safety
///
/// The core frees and reuses memory on the strength of these promises:
///
/// - The work on a queue runs in the order of the calls, and touches only the memory that it was given.
/// - Whatever work a call leaves behind when it fails is in order on its queue, like any other.
/// - An event succeeds only after all earlier work on its queue has ended, with its writes visible.
/// - A [`Transfer`] succeeds only after its copy and all earlier work on its queue have ended.
/// - After [`wait`](Self::wait), later work on that queue starts only when the event has succeeded.
/// - Allocations do not overlap, and are aligned to at least [`Memory::ALIGN`].
#[async_trait]
pub unsafe trait Executor: Any + Send + Sync {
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
    /// The queue is live, and is not used again. All its work has ended.
    unsafe fn destroy_queue(&self, queue: QueueHandle);

    /// Compiles and loads a kernel, which stays valid until the executor is dropped.
    ///
    /// The core has refused a typed form that needs more shared memory than the device has, or `f64` that it lacks. Return
    /// [`Error::Unsupported`] for anything else that the device lacks, and [`Error::Compile`] for a compiler's messages.
    async fn compile(&self, source: KernelSource) -> Result<KernelHandle>;

    /// Queues a copy of `bytes` (never 0). At least one side is on the device.
    ///
    /// # Safety
    ///
    /// The queue is live. Both ranges are in bounds and disjoint, and stay valid until the copy has ended.
    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()>;

    /// Queues the zeroing of `bytes` (never 0) of a device allocation, from `offset` on.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()>;

    /// Queues a kernel over a grid that is not empty, and makes sure that it gets started even if no event follows.
    ///
    /// For a typed form, `args` has one argument for each of its [parameters](crate::ir::Program::parameters), in order.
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
    /// without events waits for the queue here, and returns one that is complete: `Polled::event(|| Poll::Ready(Ok(())))`.
    ///
    /// # Safety
    ///
    /// The queue is live.
    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>>;

    /// Makes later work on `queue` wait for `event`, without blocking. The core calls it only if
    /// [`queue_waits`](super::Capabilities::queue_waits) is set, and may drop the event straight after.
    ///
    /// # Safety
    ///
    /// The queue is live. This executor recorded the event, or one that it [waits for](Self::waits_for) did.
    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()>;

    /// Makes later work on `queue` wait until the `words` have risen far enough, without blocking. It lets devices whose kernels are host functions
    /// [plan](crate::comm::JointRecorder) across contexts. The core calls it only if [`waits_for_words`](super::Capabilities::waits_for_words) is set.
    ///
    /// # Safety
    ///
    /// The queue is live, and the words stay valid until the wait has ended.
    unsafe fn wait_for_words(&self, _queue: QueueHandle, _words: &Words) -> Result<()> {
        Err(lacks(self.info(), "way to wait for words in memory"))
    }

    /// Queues a copy of host memory to `offset` in a device allocation, and makes sure that it gets started. The default is a
    /// [`copy`](Self::copy) and an event. If the call fails, the core keeps the host memory until the queue's next event.
    ///
    /// # Safety
    ///
    /// The queue is live. The range on the device is in bounds, and stays valid until the copy has ended.
    unsafe fn upload(
        &self,
        queue: QueueHandle,
        from: HostBytes,
        to: MemoryHandle,
        offset: usize,
    ) -> Result<Box<dyn Transfer>> {
        // SAFETY: our caller vouches for the queue and the device's side, and the request keeps the host's.
        unsafe {
            self.copy(queue, Place::Host(from.address()), Place::Device(to, offset), from.len())?;
            until_next_event(self, queue, from)
        }
    }

    /// The same from `offset` in a device allocation to host memory.
    ///
    /// # Safety
    ///
    /// As for [`upload`](Self::upload).
    unsafe fn download(
        &self,
        queue: QueueHandle,
        from: MemoryHandle,
        offset: usize,
        to: HostBytes,
    ) -> Result<Box<dyn Transfer>> {
        // SAFETY: as in `upload`.
        unsafe {
            self.copy(queue, Place::Device(from, offset), Place::Host(to.address()), to.len())?;
            until_next_event(self, queue, to)
        }
    }

    /// Queues a copy of two or more rows, counted in bytes. The default copies them one by one.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy), for each row.
    unsafe fn copy_2d(&self, queue: QueueHandle, from: Place, to: Place, rows: Rows) -> Result<()> {
        // SAFETY: our caller makes the same promise.
        rows.starts(from, to).try_for_each(|(from, to)| unsafe { self.copy(queue, from, to, rows.len) })
    }

    /// Calls a native operation's closure, which uses the buffers in `args`. A driver's backend calls it at once, and
    /// one that runs on the host calls it when the queue gets there. The latter thereby gets timestamps too.
    ///
    /// # Safety
    ///
    /// The queue is live, and the buffers stay valid until the work has ended.
    unsafe fn native(
        &self,
        _queue: QueueHandle,
        _name: &str,
        _args: &[RawArg],
        _call: NativeCall,
    ) -> Result<()> {
        Err(lacks(self.info(), "native operations"))
    }

    /// Queues a reading of the device's clock. It is not called for [`Dialect::Host`](super::Dialect::Host).
    ///
    /// # Safety
    ///
    /// The queue is live.
    unsafe fn stamp(&self, _queue: QueueHandle) -> Result<Box<dyn Stamp>> {
        Err(lacks(self.info(), "timestamps"))
    }

    /// Makes a graph of the copies, zeroing and launches that `issue` puts on the queue that it is given, without running
    /// them. It may call `issue` again to start afresh. The core calls it only if [`graphs`](super::Capabilities::graphs) is set.
    ///
    /// # Safety
    ///
    /// `issue` makes only those calls, on this thread.
    unsafe fn capture(&self, _issue: &mut dyn FnMut(QueueHandle) -> Result<()>) -> Result<Box<dyn Graph>> {
        Err(lacks(self.info(), "graphs"))
    }

    /// The same for work whose parts can run side by side. `issue` is called for each part in turn, which must follow only the earlier parts that
    /// `follows` lists for it. The default runs them one after another.
    ///
    /// # Safety
    ///
    /// As for [`capture`](Self::capture), but the calls may be those of executors that [share this one's context](Self::shares_context).
    unsafe fn capture_branches(
        &self,
        follows: &[Vec<usize>],
        issue: &mut dyn FnMut(usize, QueueHandle) -> Result<()>,
    ) -> Result<Box<dyn Graph>> {
        // SAFETY: our caller makes the same promise.
        unsafe { self.capture(&mut |queue| (0..follows.len()).try_for_each(|part| issue(part, queue))) }
    }

    /// Whether one graph can hold the work of this executor and of `other`. Each must then [wait for](Self::waits_for) the other, take a queue that the
    /// other is capturing, and run kernels in C or host functions that use the other's addresses.
    fn shares_context(&self, _other: &dyn Executor) -> bool {
        false
    }

    /// Whether [`copy`](Self::copy) can read the device memory of `other`, which can be downcast through [`Any`].
    fn reaches(&self, _other: &dyn Executor) -> bool {
        false
    }

    /// Whether [`wait`](Self::wait) takes the events of `other` too. If such an event fails, so does this device.
    fn waits_for(&self, _other: &dyn Executor) -> bool {
        false
    }

    /// Lets this device's kernels use the addresses of `other`'s memory, and says whether they can.
    fn addresses(&self, _other: &dyn Executor) -> bool {
        false
    }

    /// Makes a ticket with which another process of this machine can [`import`](Self::import) an allocation.
    ///
    /// # Safety
    ///
    /// `memory` is a live device allocation of this executor.
    unsafe fn export(&self, _memory: Memory) -> Result<MemoryTicket> {
        Err(lacks(self.info(), "memory that other processes can map"))
    }

    /// Maps another process's allocation, and returns the address at which this device's kernels find it.
    ///
    /// # Safety
    ///
    /// The allocation lives until [`close_import`](Self::close_import).
    unsafe fn import(&self, _ticket: &MemoryTicket) -> Result<usize> {
        Err(lacks(self.info(), "way to map another process's memory"))
    }

    /// Undoes one [`import`](Self::import). It may block.
    ///
    /// # Safety
    ///
    /// That returned `address`, and nothing uses it any more.
    unsafe fn close_import(&self, _address: usize) {}

    /// Fails, with the reason, unless this device can join a [`Fabric`]. One that can must be able to wait for a peer's flag too, as CUDA's
    /// kernels and queues that [wait for words](Self::wait_for_words) can.
    fn check_fabric(&self) -> Result<()> {
        Err(lacks(self.info(), "network of its own"))
    }

    /// Names a new fabric. One rank calls it, and tells the others.
    fn new_fabric(&self) -> Result<FabricId> {
        Err(lacks(self.info(), "network of its own"))
    }

    /// Joins a fabric as one of its `ranks`, all of which make this call at the same time. It will talk only to the `peers`, each of which
    /// lists this rank too.
    async fn join_fabric(
        &self,
        _id: FabricId,
        _rank: usize,
        _ranks: usize,
        _peers: &[usize],
    ) -> Result<Arc<dyn Fabric>> {
        Err(lacks(self.info(), "network of its own"))
    }

    /// The driver's handle on the context, such as a `CUcontext` or a `cl_context`; 0 if there is none.
    fn raw_context(&self) -> usize {
        0
    }

    /// Tells the backend that parts of a device allocation are tracked apart from here on, so that one queue may write a
    /// part while another uses the next. A backend whose driver forbids that orders such work itself, as it is issued. The
    /// core keeps the returned value until no work uses the allocation. Neither the call nor that drop may block.
    fn divide(&self, _memory: MemoryHandle) -> Option<Box<dyn Send + Sync>> {
        None
    }

    /// Tells the backend that an allocation has gone back to the core's pool. It must not block.
    ///
    /// # Safety
    ///
    /// `memory` came from `allocate` with this size, and nothing uses it during the call.
    unsafe fn recycle(&self, _memory: Memory, _bytes: usize) {}
}

/// The request of a copy that has just been queued.
///
/// # Safety
///
/// The queue is live.
unsafe fn until_next_event<E: Executor + ?Sized>(
    executor: &E,
    queue: QueueHandle,
    bytes: HostBytes,
) -> Result<Box<dyn Transfer>> {
    // SAFETY: our caller makes the same promise.
    match unsafe { executor.record_event(queue) } {
        Ok(event) => Ok(Box::new(EventTransfer::new(event, bytes))),
        Err(fault @ Error::DeviceFault(_)) => Err(fault),
        Err(other) => Err(Error::DeviceFault(other.to_string())),
    }
}

fn lacks(info: &DeviceInfo, what: &str) -> Error {
    Error::Unsupported(format!("the {} backend has no {what}", info.backend))
}

/// The closure of a native operation, with its queue and buffers bound. It does not panic.
pub type NativeCall = Box<dyn FnOnce() -> Result<()> + Send>;

/// A reading of a device's clock, from [`Executor::stamp`].
pub trait Stamp: Any + Send + Sync {
    /// The seconds from `earlier` to this, which may be negative. Both are from one executor, so `earlier` can be
    /// downcast through [`Any`], and their queues have passed them.
    fn since(&self, earlier: &dyn Stamp) -> Result<f64>;
}

/// Captured work, from [`Executor::capture`]. It may be dropped while a launch of it is in flight.
pub trait Graph: Send + Sync + 'static {
    /// Queues all its work, in the order that was given when it was captured.
    ///
    /// # Safety
    ///
    /// The queue is live and of the same executor, and each captured call would be sound now.
    unsafe fn launch(&self, queue: QueueHandle) -> Result<()>;
}
