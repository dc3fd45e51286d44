//! A whole backend, on the public API alone: host memory, and a worker thread for each queue.

use std::alloc::{self, Layout};
use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::{ptr, thread};

use wakeline::backend::async_trait;
use wakeline::backend::{
    Event, Executor, HostBytes, KernelHandle, KernelSource, Memory, MemoryHandle, NativeCall, Place,
    Priority, QueueHandle, RawArg, Space, Transfer,
};
use wakeline::{Capabilities, DeviceInfo, DeviceKind, Dialect, Error, Grid, Result};

use super::events::{Copying, Point};

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Threaded {
    info: DeviceInfo,
    /// A worker ends when its sender is dropped.
    queues: Mutex<HashMap<usize, mpsc::Sender<Job>>>,
    queues_made: AtomicUsize,
    kernels: Mutex<Vec<Arc<KernelSource>>>,
    /// The first failure of any work. It comes after the call has returned, so it has to fail the device.
    fault: Arc<OnceLock<Error>>,
}

pub(crate) fn device_info() -> DeviceInfo {
    let mut capabilities = Capabilities::new(Dialect::Host);
    capabilities.events = true;
    capabilities.queue_waits = true;
    DeviceInfo::new("threaded", 0, "worker threads", DeviceKind::Cpu, capabilities)
}

fn pointer(place: Place) -> *mut u8 {
    ptr::with_exposed_provenance_mut(place.address())
}

impl Threaded {
    pub(crate) fn new() -> Self {
        let (queues, queues_made, kernels, fault) = Default::default();
        Self { info: device_info(), queues, queues_made, kernels, fault }
    }

    fn send(&self, queue: QueueHandle, job: impl FnOnce() + Send + 'static) -> Result<()> {
        let sent = self.queues.lock().unwrap()[&queue.0].send(Box::new(job));
        sent.map_err(|_| Error::DeviceFault("a worker has stopped".into()))
    }

    /// Queues work that is left out after a fault, and causes one if it fails.
    fn run(&self, queue: QueueHandle, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let fault = self.fault.clone();
        self.send(queue, move || {
            if fault.get().is_none()
                && let Err(error) = work()
            {
                fault.get_or_init(|| error);
            }
        })
    }

    /// Queues the callback of an event.
    fn signal(&self, queue: QueueHandle, point: Point) -> Result<()> {
        let fault = self.fault.clone();
        self.send(queue, move || point.reach(fault.get().cloned().map_or(Ok(()), Err)))
    }

    /// Queues a copy to or from `host`, which the worker then hands back.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`].
    unsafe fn transfer(
        &self,
        queue: QueueHandle,
        from: Place,
        to: Place,
        host: HostBytes,
    ) -> Result<Box<dyn Transfer>> {
        let request = Copying::default();
        let returned = request.returned.clone();
        // SAFETY: our caller makes the same promise.
        unsafe { self.copy(queue, from, to, host.len()) }?;
        self.send(queue, move || *returned.lock().unwrap() = Some(host))?;
        self.signal(queue, request.end.clone())?;
        Ok(Box::new(request))
    }
}

// SAFETY: a worker runs its jobs in order. An event is a job too, and a wait blocks the worker until that has run.
// Allocations come from the global allocator, with the alignment that the core asks for.
#[async_trait]
unsafe impl Executor for Threaded {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: Space, bytes: usize) -> Result<Option<Memory>> {
        let Ok(layout) = Layout::from_size_align(bytes, Memory::ALIGN) else { return Ok(None) };
        // SAFETY: the core never asks for 0 bytes.
        let start = unsafe { alloc::alloc(layout) };
        Ok((!start.is_null()).then(|| Memory::at(start.expose_provenance())))
    }

    unsafe fn free(&self, _: Space, memory: Memory, bytes: usize) {
        let start = ptr::with_exposed_provenance_mut(memory.address);
        // SAFETY: it was allocated with this layout, and the core no longer uses it.
        unsafe { alloc::dealloc(start, Layout::from_size_align_unchecked(bytes, Memory::ALIGN)) };
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let worker = thread::Builder::new().spawn(|| jobs.into_iter().for_each(|job| job()));
        worker.map_err(|error| Error::System(format!("a worker did not start: {error}")))?;
        let handle = self.queues_made.fetch_add(1, Ordering::Relaxed);
        self.queues.lock().unwrap().insert(handle, sender);
        Ok(QueueHandle(handle))
    }

    unsafe fn destroy_queue(&self, queue: QueueHandle) {
        self.queues.lock().unwrap().remove(&queue.0);
    }

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let mut kernels = self.kernels.lock().unwrap();
        kernels.push(Arc::new(source));
        Ok(KernelHandle(kernels.len() - 1))
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        self.run(queue, move || {
            // SAFETY: the core keeps both ranges valid, and to this copy, until it has ended.
            unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes) };
            Ok(())
        })
    }

    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        self.run(queue, move || {
            // SAFETY: as for a copy.
            unsafe { pointer(Place::Device(memory, offset)).write_bytes(0, bytes) };
            Ok(())
        })
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        _: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let kernel = self.kernels.lock().unwrap()[kernel.0].clone();
        let args = args.to_vec();
        // SAFETY: our handles are host addresses, and all conflicting work has ended when the worker gets here.
        self.run(queue, move || unsafe { kernel.run_on_host(&args) })
    }

    unsafe fn native(&self, queue: QueueHandle, _: &str, _: &[RawArg], call: NativeCall) -> Result<()> {
        self.run(queue, call)
    }

    unsafe fn upload(
        &self,
        queue: QueueHandle,
        from: HostBytes,
        to: MemoryHandle,
        offset: usize,
    ) -> Result<Box<dyn Transfer>> {
        // SAFETY: the core vouches for the device's side, and the worker keeps the host's.
        unsafe { self.transfer(queue, Place::Host(from.address()), Place::Device(to, offset), from) }
    }

    unsafe fn download(
        &self,
        queue: QueueHandle,
        from: MemoryHandle,
        offset: usize,
        to: HostBytes,
    ) -> Result<Box<dyn Transfer>> {
        // SAFETY: as for an upload.
        unsafe { self.transfer(queue, Place::Device(from, offset), Place::Host(to.address()), to) }
    }

    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        let point = Point::default();
        self.signal(queue, point.clone())?;
        Ok(Box::new(point))
    }

    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()> {
        let point: &Point = (event as &dyn Any).downcast_ref().expect("the core passes only our own events");
        let point = point.clone();
        self.send(queue, move || point.wait())
    }
}
