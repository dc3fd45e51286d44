//! What library code uses: a device, its queues and buffers, and the futures of their work.

mod buffer;
mod completion;
mod gate;
mod loading;
mod pinned;
mod preload;
mod queue;
mod request;
mod view;

use std::fmt;
use std::sync::Arc;

use crate::backend::{Access, DeviceInfo, Executor, QueueHandle, Space};
use crate::error::ensure;
use crate::host::{Host, SystemHost};
use crate::kernel::{KnownKernels, Signatures};
use crate::order::{Lane, LaneRole, Mark, Operation, Runtime};
use crate::{Counters, Element, Result};
pub use buffer::Buffer;
pub use completion::Completion;
pub use gate::Gate;
pub use pinned::{HostMemory, Pinned};
pub use preload::Preload;
pub use queue::{Queue, RawBuffer, Timestamp};
pub use request::Request;
pub use view::{Output, View, ViewMut};

/// A device of any backend. Clones are cheap, and share its pools, kernels and counters.
///
/// Buffers, queues and kernels work only with the `Device` that made them, or a clone of it.
///
/// ```
/// use wakeline_core::{Error, Space};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let device = wakeline_reference::open()?;
/// device.set_budget(Space::Device, Some(1 << 20));
///
/// let small = device.alloc::<f32>(1000)?;
/// assert_eq!(small.device(), &device);
/// assert!(matches!(device.alloc::<f32>(1 << 20), Err(Error::OutOfMemory { .. })));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    /// Zeroes new buffers. Nothing else goes here, so it is never held.
    zeroing: Arc<Lane>,
    signatures: Signatures,
    kernels: KnownKernels,
}

impl Device {
    /// Wraps a backend's executor, and starts the thread that issues its held work.
    pub fn new(executor: impl Executor) -> Result<Self> {
        let executor = Arc::new(executor);
        Self::of(executor.clone(), Arc::new(SystemHost::start(executor)?))
    }

    /// The same with another [host](crate::host) in place of the runtime's threads, as a simulator needs.
    pub fn with_host(executor: impl Executor, host: Arc<dyn Host>) -> Result<Self> {
        crate::host::engine::start()?;
        Self::of(Arc::new(executor), host)
    }

    fn of(executor: Arc<dyn Executor>, host: Arc<dyn Host>) -> Result<Self> {
        let subgroup_size = executor.info().capabilities.subgroup_size;
        ensure!(
            subgroup_size.is_power_of_two(),
            "the size of a subgroup must be a power of two, not {subgroup_size}"
        );
        let zeroing = Lane::new(&Runtime::new(executor, host), LaneRole::Main, "zeroing")?;
        Ok(Self(Arc::new(Shared {
            zeroing,
            signatures: Signatures::default(),
            kernels: KnownKernels::default(),
        })))
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        self.0.zeroing.runtime()
    }

    /// The device's identity and capabilities.
    pub fn info(&self) -> &DeviceInfo {
        self.runtime().executor.info()
    }

    /// What the device has done so far.
    pub fn counters(&self) -> Counters {
        // A loop that watches the counters must let a simulation move on.
        self.runtime().host.let_others_run();
        self.runtime().counts.snapshot()
    }

    /// Creates a queue.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, Lane::new(self.runtime(), LaneRole::Main, "queue")?))
    }

    /// Creates a queue for short work that runs beside the main work, such as packing a message.
    ///
    /// Its work takes the next free place on a busy device, where the backend has priorities. The device's own thread
    /// makes the driver calls, so they do not delay what the caller submits next.
    pub fn side_queue(&self) -> Result<Queue> {
        Ok(Queue::new(self, Lane::new(self.runtime(), LaneRole::Side, "side queue")?))
    }

    /// Makes a queue of one that other code created, such as a `CUstream`. Work that is already on it comes first.
    /// `owner` is dropped once the queue has been and its work has ended.
    ///
    /// # Safety
    ///
    /// `queue` is an in-order queue of this device's context, and is valid until `owner` is dropped.
    pub unsafe fn adopt_queue(&self, queue: QueueHandle, owner: impl Send + 'static) -> Queue {
        Queue::new(self, Lane::adopt(self.runtime(), queue, Box::new(owner)))
    }

    /// The backend's handle on the context, such as a `CUcontext` or a `cl_context`; 0 if it has none.
    pub fn raw_context(&self) -> usize {
        self.runtime().executor.raw_context()
    }

    /// Allocates `len` zeroed elements on the device.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialized(self, len)?;
        let span = buffer.storage.span();
        if span.bytes > 0 {
            // A replay zeroes it again, and must not hold up the zeroing of other buffers while it waits to.
            let is_recording = self.runtime().is_observed();
            let own =
                is_recording.then(|| Lane::new(self.runtime(), LaneRole::Main, "zeroing")).transpose()?;
            let lane = own.as_ref().unwrap_or(&self.0.zeroing);
            lane.submit(&[(span, Access::Overwrite)], &[], Mark::AtOnce, &Operation::zero(span))?;
            buffer.storage.forget_home();
        }
        Ok(buffer)
    }

    /// The same without the zeroing, for output that a kernel is about to write. Where kernels are Rust functions, it zeroes anyway,
    /// except that the simulator leaves its bytes of `0xFF`.
    ///
    /// # Safety
    ///
    /// No work reads an element before other work has written it.
    pub unsafe fn alloc_uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        match self.info().capabilities.dialect {
            crate::Dialect::Host if !self.runtime().takes_turns => self.alloc(len),
            _ => Buffer::uninitialized(self, len),
        }
    }

    /// Allocates `len` zeroed elements of pinned host memory.
    pub fn alloc_pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>> {
        Pinned::zeroed(self, len)
    }

    /// Allocates a *host buffer*: `len` zeroed elements of pinned memory, tracked like any other buffer.
    ///
    /// [Host tasks](Queue::host_task), [copies](Queue::copy) and messages can use it, but not kernels. Unlike with
    /// [`Pinned`], a whole pipeline through it can be submitted, or recorded, without waiting to get it back.
    pub fn alloc_host<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.runtime().check_unobserved("allocating a host buffer")?;
        self.alloc_pinned(len).map(Buffer::from)
    }

    /// The same without the zeroing, for a host buffer that copies are about to fill.
    ///
    /// # Safety
    ///
    /// No work reads an element before a copy has written it, and no host task gets it before then.
    pub unsafe fn alloc_host_uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.runtime().check_unobserved("allocating a host buffer")?;
        Pinned::uninitialized(self, len).map(Buffer::from)
    }

    /// Limits the bytes of one kind of memory that this device takes from its backend, cached ones included.
    ///
    /// An allocation counts as its size rounded up to 256, and adopted memory not at all. One that would exceed the budget
    /// first waits for dropped buffers that running work still uses, and then fails with
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn set_budget(&self, space: Space, bytes: Option<u64>) {
        self.runtime().set_budget(space, bytes);
    }

    /// The limit that [`set_budget`](Self::set_budget) set.
    pub fn budget(&self, space: Space) -> Option<u64> {
        self.runtime().budget(space)
    }

    /// With `false`, this device and others no longer use each other's memory directly. [Copies](Queue::copy_peer) then go through
    /// the host, and so do its messages. Collectives that are set up later use messages. By default, peer access is used once a test of it has passed.
    pub fn set_peer_access(&self, is_allowed: bool) {
        self.runtime().allows_peer_access.store(is_allowed, std::sync::atomic::Ordering::Relaxed);
    }

    /// Gives the memory that the pools have cached back to the backend. It may block. On CUDA, small buffers share
    /// allocations, and one of those goes back only when all its buffers have.
    pub fn trim(&self) {
        self.runtime().trim();
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.info();
        write!(f, "Device({}:{}, {})", info.backend, info.index, info.name)
    }
}

/// Clones are equal. Opening the same hardware again gives another.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.runtime(), other.runtime())
    }
}

impl Eq for Device {}
