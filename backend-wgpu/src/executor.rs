//! The executor. A handle on device memory is the address of a boxed `wgpu::Buffer`, and pinned memory is the heap's.

use std::alloc::{Layout, alloc, dealloc};
use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use wakeline_core::backend::{
    Event, EventTransfer, Executor, HostBytes, KernelHandle, KernelSource, Memory, MemoryHandle, NativeCall,
    Place, Priority, QueueHandle, RawArg, Rows, Space, Stamp, Transfer, async_trait, unblock,
};
use wakeline_core::{DeviceInfo, Error, Grid, Result};

use crate::compiler::Kernel;
use crate::context::{Context, USAGES, refused};
use crate::launch::Argument;

/// The widest unit that a shader reads.
const UNIT_BYTES: usize = 16;

pub(crate) struct WgpuExecutor {
    context: Arc<Context>,
    info: DeviceInfo,
    /// By handle.
    kernels: RwLock<Vec<Arc<Kernel>>>,
    queues: AtomicUsize,
}

/// # Safety
///
/// The handle is this backend's, and its memory is not freed during `'a`.
pub(crate) unsafe fn buffer_of<'a>(memory: MemoryHandle) -> &'a wgpu::Buffer {
    // SAFETY: our caller makes the same promise.
    unsafe { &*ptr::with_exposed_provenance(memory.0) }
}

pub(crate) fn memory_of(buffer: &wgpu::Buffer) -> Memory {
    Memory::new(MemoryHandle(ptr::from_ref(buffer).expose_provenance()), 0)
}

impl WgpuExecutor {
    pub(crate) fn new(context: Arc<Context>, info: DeviceInfo) -> Self {
        Self { context, info, kernels: RwLock::default(), queues: AtomicUsize::new(1) }
    }

    fn has_context_of(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any)
            .downcast_ref::<Self>()
            .is_some_and(|other| Arc::ptr_eq(&other.context, &self.context))
    }
}

// SAFETY: all queues' commands run in the one order of their calls, and wgpu puts barriers between those that conflict. An event is
// resolved after its batch and all earlier ones have ended and have delivered their downloads. wgpu's buffers are disjoint.
#[async_trait]
unsafe impl Executor for WgpuExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        if space != Space::Device {
            let Ok(layout) = Layout::from_size_align(bytes, Memory::ALIGN) else { return Ok(None) };
            // SAFETY: the size is not zero.
            let start = unsafe { alloc(layout) };
            return Ok((!start.is_null()).then(|| Memory::at(start.expose_provenance())));
        }
        self.context.stream.check()?;
        if bytes as u64 > self.info.capabilities.max_buffer_bytes {
            return Ok(None);
        }
        match self.context.gpu.buffer(bytes.next_multiple_of(UNIT_BYTES), USAGES) {
            Ok(buffer) => Ok(Some(memory_of(Box::leak(Box::new(buffer))))),
            Err(wgpu::Error::OutOfMemory { .. }) => Ok(None),
            Err(error) => Err(refused(error)),
        }
    }

    unsafe fn free(&self, space: Space, memory: Memory, bytes: usize) {
        // SAFETY: `allocate` made it in just this way, and the caller promised that it is out of use.
        unsafe {
            if space == Space::Device {
                let buffer = Box::<wgpu::Buffer>::from_raw(ptr::with_exposed_provenance_mut(memory.handle.0));
                self.context.bind_groups.forget(&buffer);
            } else {
                dealloc(
                    ptr::with_exposed_provenance_mut(memory.address),
                    Layout::from_size_align_unchecked(bytes, Memory::ALIGN),
                );
            }
        }
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        Ok(QueueHandle(self.queues.fetch_add(1, Ordering::Relaxed)))
    }

    unsafe fn destroy_queue(&self, _: QueueHandle) {}

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let program = source.program.expect("the core gives this dialect a program");
        let context = self.context.clone();
        let kernel = unblock(move || context.compile(program)).await?;
        let mut kernels = self.kernels.write();
        kernels.push(kernel);
        Ok(KernelHandle(kernels.len() - 1))
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        // SAFETY: our caller makes the same promises.
        unsafe { self.copy_2d(queue, from, to, Rows::new(1, bytes)) }
    }

    unsafe fn copy_2d(&self, _: QueueHandle, from: Place, to: Place, rows: Rows) -> Result<()> {
        let context = &self.context;
        // SAFETY: the caller vouches for both sides until the copy has ended. It has waited for any other writer of the host's side.
        unsafe {
            match (from, to) {
                (Place::Device(from, start), Place::Device(to, offset)) => {
                    context.copy(Some((buffer_of(from), start)), (buffer_of(to), offset), rows)
                }
                (Place::Host(from), Place::Device(to, offset)) => {
                    context.upload(from, (buffer_of(to), offset), rows)
                }
                (Place::Device(from, start), Place::Host(to)) => {
                    context.download((buffer_of(from), start), to, rows)
                }
                (Place::Host(_), Place::Host(_)) => {
                    Err(Error::InvalidArgument("neither side of a copy is on the device".into()))
                }
            }
        }
    }

    unsafe fn zero(&self, _: QueueHandle, memory: MemoryHandle, offset: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.context.copy(None, (unsafe { buffer_of(memory) }, offset), Rows::new(1, bytes))
    }

    /// An upload is seldom awaited, so it does not end its batch.
    unsafe fn upload(
        &self,
        queue: QueueHandle,
        from: HostBytes,
        to: MemoryHandle,
        offset: usize,
    ) -> Result<Box<dyn Transfer>> {
        // SAFETY: our caller vouches for the device's side, and the request keeps the host's.
        unsafe { self.copy(queue, Place::Host(from.address()), Place::Device(to, offset), from.len()) }?;
        Ok(Box::new(EventTransfer::new(Box::new(self.context.stream.event(false)), from)))
    }

    unsafe fn launch(
        &self,
        _: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let kernel = self.kernels.read()[kernel.0].clone();
        let argument = |arg| match arg {
            &RawArg::Buffer { bytes: 0, .. } => Argument::Empty,
            // SAFETY: the caller vouches for the buffers.
            &RawArg::Buffer { memory, offset, .. } => Argument::Buffer(unsafe { buffer_of(memory) }, offset),
            RawArg::Value(bytes) => Argument::Value(bytes),
        };
        let arguments: Vec<_> = args.iter().map(argument).collect();
        self.context.launch(&kernel, grid.groups.map(|along| along as u32), grid.group_size, &arguments)
    }

    unsafe fn native(&self, _: QueueHandle, _: &str, _: &[RawArg], call: NativeCall) -> Result<()> {
        self.context.stream.interpose(call)
    }

    unsafe fn stamp(&self, _: QueueHandle) -> Result<Box<dyn Stamp>> {
        if !self.context.gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::Unsupported(
                "this wgpu device has no timestamps, which need the feature TIMESTAMP_QUERY".into(),
            ));
        }
        Ok(Box::new(self.context.stream.stamp()?))
    }

    unsafe fn record_event(&self, _: QueueHandle) -> Result<Box<dyn Event>> {
        Ok(Box::new(self.context.stream.event(true)))
    }

    /// The event's work is earlier in the one order already.
    unsafe fn wait(&self, _: QueueHandle, _: &dyn Event) -> Result<()> {
        Ok(())
    }

    fn reaches(&self, other: &dyn Executor) -> bool {
        self.has_context_of(other)
    }

    fn waits_for(&self, other: &dyn Executor) -> bool {
        self.has_context_of(other)
    }

    fn raw_context(&self) -> usize {
        Arc::as_ptr(&self.context).expose_provenance()
    }
}
