//! After a device fault, every future resolves, and no memory is reused.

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
use wakeline_tests::{eventually, within_deadline};

use crate::{Step, held_queue, pattern};

const LARGE: usize = 1 << 20;
const BUSY: u8 = 0;
const FINISHED: u8 = 1;
const FAULTED: u8 = 2;

/// The reference backend, with events that say what the test tells them to, and no waits on the device.
struct Scripted {
    inner: ReferenceExecutor,
    info: DeviceInfo,
    state: Arc<AtomicU8>,
    /// The large allocations that it can still make. Running out ends its work.
    large_left: AtomicU8,
}

fn scripted() -> Result<(Device, Arc<AtomicU8>)> {
    let (inner, state) = (ReferenceExecutor::new(), Arc::new(AtomicU8::new(BUSY)));
    let mut info = inner.info().clone();
    info.capabilities.events = true;
    Ok((Device::new(Scripted { inner, info, state: state.clone(), large_left: AtomicU8::new(1) })?, state))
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
        let state = self.state.clone();
        Ok(Box::new(Polled::event(move || match state.load(Ordering::SeqCst) {
            BUSY => Poll::Pending,
            FINISHED => Poll::Ready(Ok(())),
            _ => Poll::Ready(Err(Error::System("the card fell off the bus".into()))),
        })))
    }
    unsafe fn wait(&self, _: QueueHandle, _: &dyn Event) -> Result<()> {
        unreachable!("this backend has no waits on the device")
    }
}

#[test]
fn a_fault_fails_work_in_flight_held_work_and_later_work() -> Result<()> {
    within_deadline(|| {
        let (device, state) = scripted()?;
        let (queue, (held, gate)) = (device.queue()?, held_queue(&device)?);
        let x = queue.upload_new(pattern(64, 1))?;
        let requests = [queue.download(&x)?, device.queue()?.download(&x)?, held.download(&x)?];
        let in_use = device.counters();

        state.store(FAULTED, Ordering::SeqCst);
        gate.open();

        let fault = Error::DeviceFault("the card fell off the bus".into());
        requests.into_iter().for_each(|request| assert_eq!(pollster::block_on(request).unwrap_err(), fault));
        assert_eq!(queue.event().unwrap_err(), fault);
        assert_eq!(device.alloc::<u8>(1).unwrap_err(), fault);
        drop(x);
        assert_eq!(device.counters().device_bytes_in_use, in_use.device_bytes_in_use, "it is leaked");
        assert_eq!(device.counters().pinned_bytes_in_use, in_use.pinned_bytes_in_use, "it is leaked");
        Ok(())
    })
}

#[test]
fn the_core_holds_what_a_backend_cannot_wait_for_and_issues_it_unasked() -> Result<()> {
    within_deadline(|| {
        let (device, state) = scripted()?;
        let (first, second, step) =
            (device.queue()?, device.queue()?, pollster::block_on(Step::load(&device))?);
        let (x, mut y) = (first.upload_new(pattern(8, 1))?, first.upload_new(pattern(8, 2))?);
        step.apply(&first, &x, &mut y, 1)?;

        step.apply(&second, &x, &mut y, 2)?;
        assert_eq!((device.counters().launches, device.counters().held), (1, 1));
        state.store(FINISHED, Ordering::SeqCst);

        eventually("the held launch was issued", || device.counters().launches == 2);
        Ok(())
    })
}

#[test]
fn running_out_of_memory_waits_for_dropped_buffers_that_are_in_flight() -> Result<()> {
    within_deadline(|| {
        let (device, _) = scripted()?;
        drop(device.alloc::<u8>(LARGE)?);

        let _second = device.alloc::<u8>(LARGE)?;

        let in_use = LARGE as u64;
        assert_eq!(
            device.alloc::<u8>(LARGE).unwrap_err(),
            Error::out_of_memory(Space::Device, in_use, in_use)
        );
        Ok(())
    })
}
