//! A backend whose work ends when a test says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::Poll;

use wakeline::backend::async_trait;
use wakeline::backend::{
    Event, Executor, KernelHandle, KernelSource, Memory, MemoryHandle, Place, Polled, Priority, QueueHandle,
    RawArg, Space,
};
use wakeline::reference::ReferenceExecutor;
use wakeline::{Device, DeviceInfo, Error, Grid, Result};

pub(crate) const LARGE: usize = 1 << 20;
pub(crate) const BUSY: u8 = 0;
pub(crate) const FINISHED: u8 = 1;
pub(crate) const FAULTED: u8 = 2;

/// The reference backend, with events that say what the test tells them to, and no waits on the device.
struct Scripted {
    inner: ReferenceExecutor,
    info: DeviceInfo,
    state: Arc<AtomicU8>,
    make_event: Box<dyn Fn() -> Box<dyn Event> + Send + Sync>,
    /// The large allocations that it can still make. Running out ends its work.
    large_left: AtomicU8,
}

pub(crate) fn scripted() -> Result<(Device, Arc<AtomicU8>)> {
    let state = Arc::new(AtomicU8::new(BUSY));
    let shared = state.clone();
    let query = move || match shared.load(Ordering::SeqCst) {
        BUSY => Poll::Pending,
        FINISHED => Poll::Ready(Ok(())),
        _ => Poll::Ready(Err(Error::System("the card fell off the bus".into()))),
    };
    Ok((open(state.clone(), false, move || Box::new(Polled::event(query.clone())))?, state))
}

/// The same with events of the test's own making.
pub(crate) fn with_events(make_event: impl Fn() -> Box<dyn Event> + Send + Sync + 'static) -> Result<Device> {
    open(Arc::default(), false, make_event)
}

/// One whose work ends at once, and whose allocations the pool may cut up.
pub(crate) fn with_divisible_memory() -> Result<Device> {
    open(Arc::default(), true, || Box::new(Polled::event(|| Poll::Ready(Ok(())))))
}

fn open(
    state: Arc<AtomicU8>,
    divisible_memory: bool,
    make_event: impl Fn() -> Box<dyn Event> + Send + Sync + 'static,
) -> Result<Device> {
    let inner = ReferenceExecutor::new();
    let mut info = inner.info().clone();
    info.capabilities.events = true;
    info.capabilities.divisible_memory = divisible_memory;
    Device::new(Scripted {
        inner,
        info,
        state,
        make_event: Box::new(make_event),
        large_left: AtomicU8::new(1),
    })
}

// SAFETY: the reference backend does the work at once, so an event that ends later is still true. Each method passes
// its caller's promises on.
#[async_trait]
#[allow(unsafe_op_in_unsafe_fn)]
unsafe impl Executor for Scripted {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }
    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        if bytes >= LARGE && self.large_left.swap(0, Ordering::SeqCst) == 0 {
            self.state.store(FINISHED, Ordering::SeqCst);
            return Ok(None);
        }
        self.inner.allocate(space, bytes)
    }
    unsafe fn free(&self, space: Space, memory: Memory, bytes: usize) {
        self.large_left.fetch_add(u8::from(bytes >= LARGE), Ordering::SeqCst);
        self.inner.free(space, memory, bytes);
    }
    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        self.inner.create_queue(priority)
    }
    unsafe fn destroy_queue(&self, _: QueueHandle) {}
    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        self.inner.compile(source).await
    }
    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        self.inner.copy(queue, from, to, bytes)
    }
    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        self.inner.zero(queue, memory, offset, bytes)
    }
    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        self.inner.launch(queue, kernel, grid, args)
    }
    unsafe fn record_event(&self, _: QueueHandle) -> Result<Box<dyn Event>> {
        Ok((self.make_event)())
    }
    unsafe fn wait(&self, _: QueueHandle, _: &dyn Event) -> Result<()> {
        unreachable!("this backend has no waits on the device")
    }
}
