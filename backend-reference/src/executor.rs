//! The eager executor.

use std::any::Any;
use std::task::Poll;

use parking_lot::RwLock;
use wakeline_core::backend::async_trait;
use wakeline_core::backend::{
    Event, Executor, KernelHandle, KernelSource, Memory, MemoryHandle, NativeCall, Place, Polled, Priority,
    QueueHandle, RawArg, Space,
};
use wakeline_core::{DeviceInfo, Grid, Result};

use crate::memory::{self, pointer};

/// The [`Executor`] that does all work at once on the calling thread. Most programs want [`open`](crate::open).
#[derive(Debug)]
pub struct ReferenceExecutor {
    info: DeviceInfo,
    /// By handle.
    kernels: RwLock<Vec<std::sync::Arc<KernelSource>>>,
}

impl ReferenceExecutor {
    /// An executor with no kernels loaded.
    pub fn new() -> Self {
        Self { info: crate::device_info(), kernels: RwLock::default() }
    }
}

impl Default for ReferenceExecutor {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: every call finishes its work before it returns, so queues are in order and every event is true.
#[async_trait]
unsafe impl Executor for ReferenceExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: Space, bytes: usize) -> Result<Option<Memory>> {
        Ok(memory::allocate(bytes))
    }

    unsafe fn free(&self, _: Space, memory: Memory, bytes: usize) {
        // SAFETY: our caller makes the same promise.
        unsafe { memory::free(memory, bytes) }
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        Ok(QueueHandle(0))
    }

    unsafe fn destroy_queue(&self, _: QueueHandle) {}

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let mut kernels = self.kernels.write();
        kernels.push(source.into());
        Ok(KernelHandle(kernels.len() - 1))
    }

    unsafe fn copy(&self, _: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        // SAFETY: the caller promised valid, disjoint ranges, and all our memory is the host's.
        unsafe { std::ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes) };
        Ok(())
    }

    unsafe fn zero(&self, _: QueueHandle, memory: MemoryHandle, offset: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller promised a valid range.
        unsafe { pointer(Place::Device(memory, offset)).write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, _: QueueHandle, kernel: KernelHandle, _: &Grid, args: &[RawArg]) -> Result<()> {
        let kernel = self.kernels.read()[kernel.0].clone();
        // SAFETY: our handles are exposed host addresses, and the core issues a kernel only when all conflicting
        // work has ended.
        unsafe { kernel.run_on_host(args) }
    }

    unsafe fn native(&self, _: QueueHandle, _: &str, _: &[RawArg], call: NativeCall) -> Result<()> {
        call()
    }

    fn reaches(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any).is::<Self>()
    }

    unsafe fn record_event(&self, _: QueueHandle) -> Result<Box<dyn Event>> {
        Ok(Box::new(Polled::event(|| Poll::Ready(Ok(())))))
    }

    unsafe fn wait(&self, _: QueueHandle, _: &dyn Event) -> Result<()> {
        Ok(())
    }
}
