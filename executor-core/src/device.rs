//! The handle through which library code uses any backend.

use std::fmt;
use std::sync::Arc;

use crate::backend::{DeviceInfo, Executor};
use crate::runtime::{Access, Lane, Mark, Role, Runtime};
use crate::{Buffer, Counters, Element, Kernel, LoadedKernel, Pinned, Queue, Result};

/// A device of any backend. Clones are cheap, and share its pools, kernels and counters.
///
/// Buffers, queues and kernels work only with the `Device` that made them, or a clone of it.
#[derive(Clone)]
pub struct Device {
    /// Zeroes new buffers. Nothing else goes here, so it is never held.
    zeroing: Arc<Lane>,
}

impl Device {
    /// Wraps a backend's executor, and starts the thread that issues its held work.
    pub fn new(executor: impl Executor) -> Result<Self> {
        let runtime = Runtime::new(Arc::new(executor))?;
        Ok(Self { zeroing: Arc::new(Lane::new(&runtime, Role::Main)?) })
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        self.zeroing.runtime()
    }

    /// The device's identity and capabilities.
    pub fn info(&self) -> &DeviceInfo {
        self.runtime().executor.info()
    }

    /// What the device has done so far.
    pub fn counters(&self) -> Counters {
        self.runtime().counts.snapshot()
    }

    /// Creates a queue.
    pub fn queue(&self) -> Result<Queue> {
        Queue::new(self, Role::Main)
    }

    /// Creates a queue for short work that runs beside the main work, such as packing a message.
    ///
    /// Its work takes the next free place on a busy device, where the backend has priorities. The device's own thread
    /// makes the driver calls, so they do not delay what the caller submits next.
    pub fn side_queue(&self) -> Result<Queue> {
        Queue::new(self, Role::Side)
    }

    /// Allocates `len` zeroed elements on the device.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialized(self.runtime(), len)?;
        let span = buffer.storage.span();
        let (memory, bytes) = (span.allocation().memory.handle, span.bytes);
        if bytes > 0 {
            // SAFETY: the buffer starts its allocation, and is tracked, so it outlives the work.
            let zero = move |runtime: &Runtime, queue| unsafe { runtime.executor.zero(queue, memory, bytes) };
            self.zeroing.submit([(span, Access::Overwrite)].into_iter(), &[], Mark::AtOnce, zero)?;
            buffer.storage.forget_home();
        }
        Ok(buffer)
    }

    /// Allocates `len` zeroed elements of pinned host memory.
    pub fn alloc_pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>> {
        Pinned::zeroed(self.runtime(), len)
    }

    /// Gives the memory that the pools have cached back to the backend. It may block.
    pub fn trim(&self) {
        self.runtime().trim();
    }

    /// Compiles the form of `kernel` that suits this device best, or finds it compiled.
    pub async fn load(&self, kernel: &Kernel) -> Result<LoadedKernel> {
        LoadedKernel::load(self.runtime(), kernel).await
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.info();
        write!(f, "Device({}:{}, {})", info.backend, info.index, info.name)
    }
}
