//! The executor: each call of the core as one command.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use ocl::ffi;
use parking_lot::{Mutex, RwLock};
use wakeline_core::backend::async_trait;
use wakeline_core::backend::{
    Event, Executor, KernelHandle, KernelSource, Memory, MemoryHandle, NativeCall, Place, Polled, Priority,
    QueueHandle, RawArg, Rows, Space, Stamp, unblock,
};
use wakeline_core::{DeviceInfo, Error, Grid, Result};

use crate::compiler::OpenClKernel;
use crate::conflicts::{Division, Uses};
use crate::context::{Context, check, is_out_of_memory, turn};
use crate::event::{OpenClEvent, flush};
use crate::pinned::PinnedHeap;

pub(crate) struct OpenClExecutor {
    context: Context,
    /// By handle.
    kernels: RwLock<Vec<Arc<Mutex<OpenClKernel>>>>,
    pinned: PinnedHeap,
}

impl OpenClExecutor {
    pub(crate) fn new(context: Context) -> Result<Self> {
        Ok(Self { context, kernels: RwLock::default(), pinned: PinnedHeap::new(context)? })
    }
}

fn raw(handle: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(handle)
}

/// # Safety
///
/// As for [`Executor::copy`]. `event` is null, or a place for the command's event.
unsafe fn enqueue_copy(
    queue: QueueHandle,
    from: Place,
    to: Place,
    bytes: usize,
    event: *mut ffi::cl_event,
) -> Result<()> {
    let queue = raw(queue.0);
    let waits = ptr::null();
    // SAFETY: the caller vouches for the queue and the ranges, and keeps them valid until the copy has ended.
    check("a copy", unsafe {
        match (from, to) {
            (Place::Device(from, start), Place::Device(to, offset)) => {
                ffi::clEnqueueCopyBuffer(queue, raw(from.0), raw(to.0), start, offset, bytes, 0, waits, event)
            }
            (Place::Host(from), Place::Device(to, offset)) => {
                ffi::clEnqueueWriteBuffer(queue, raw(to.0), 0, offset, bytes, raw(from), 0, waits, event)
            }
            (Place::Device(from, start), Place::Host(to)) => {
                ffi::clEnqueueReadBuffer(queue, raw(from.0), 0, start, bytes, raw(to), 0, waits, event)
            }
            (Place::Host(_), Place::Host(_)) => ffi::CL_INVALID_MEM_OBJECT,
        }
    })
}

/// # Safety
///
/// The buffers in `args` are live.
unsafe fn set_arguments(kernel: &OpenClKernel, grid: &Grid, args: &[RawArg]) -> Result<()> {
    // A buffer fills two of OpenCL's parameters, with its allocation and its offset.
    let filled: usize = args.iter().map(|arg| if matches!(arg, RawArg::Value(_)) { 1 } else { 2 }).sum();
    let declared = kernel.parameters as usize;
    let wrong_count = || {
        Error::InvalidArgument(format!(
            "it has {declared} OpenCL parameters, but the arguments fill {filled}, at two for a buffer"
        ))
    };
    // A parameter that is left out would keep its value from the last launch.
    if filled != declared && filled + 1 != declared {
        return Err(wrong_count());
    }

    let mut count = 0;
    let mut set = |size, value: *const c_void| {
        count += 1;
        // SAFETY: each value has the stated size, and the driver copies it.
        check("clSetKernelArg", unsafe { ffi::clSetKernelArg(kernel.raw(), count - 1, size, value) })
    };
    for arg in args {
        match arg {
            RawArg::Buffer { memory, offset, .. } => {
                set(size_of::<ffi::cl_mem>(), ptr::from_ref(&raw(memory.0)).cast())?;
                set(size_of::<u64>(), ptr::from_ref(&(*offset as u64)).cast())?;
            }
            RawArg::Value(bytes) => set(bytes.len(), bytes.as_ptr().cast())?,
        }
    }
    if filled < declared {
        // The last parameter must be `DYNAMIC_SHARED`, whose size may not be 0. The driver refuses a null pointer for a value.
        set(grid.shared_bytes.max(1) as usize, ptr::null()).map_err(|_| wrong_count())?;
    }
    Ok(())
}

// SAFETY: queues are in order, an event is a marker behind all earlier commands, and a wait is a barrier. A refused
// command is not queued. Buffers are aligned for `long16`, and the heap aligns pinned memory.
#[async_trait]
unsafe impl Executor for OpenClExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.context.device.info
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        let _turn = turn();
        if space != Space::Device {
            return self.pinned.allocate(bytes);
        }
        let mut code = ffi::CL_SUCCESS;
        // SAFETY: the context is live, and the output is a local.
        let buffer = unsafe {
            ffi::clCreateBuffer(self.context.raw(), ffi::CL_MEM_READ_WRITE, bytes, ptr::null_mut(), &mut code)
        };
        if is_out_of_memory(code) {
            return Ok(None);
        }
        check("an allocation", code)?;
        Ok(Some(Memory::new(MemoryHandle(buffer.expose_provenance()), 0)))
    }

    unsafe fn free(&self, space: Space, memory: Memory, _: usize) {
        let _turn = turn();
        // SAFETY: the caller promised that it is ours and out of use. A failure leaks it.
        unsafe {
            if space == Space::Device {
                ffi::clReleaseMemObject(raw(memory.handle.0));
            } else {
                self.pinned.free(memory);
            }
        }
    }

    fn divide(&self, memory: MemoryHandle) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(Division::new(memory)))
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        self.context.new_queue()
    }

    unsafe fn destroy_queue(&self, queue: QueueHandle) {
        let _turn = turn();
        // SAFETY: the caller promised that it is ours and not used again.
        unsafe { ffi::clReleaseCommandQueue(raw(queue.0)) };
    }

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let retained = self.context.retain();
        let kernel = unblock(move || OpenClKernel::build(retained.context(), &source)).await?;
        let mut kernels = self.kernels.write();
        kernels.push(Arc::new(Mutex::new(kernel)));
        Ok(KernelHandle(kernels.len() - 1))
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        let _turn = turn();
        // SAFETY: our caller makes the same promises.
        unsafe {
            Uses::of_copy(from, to).in_order(queue, |event| enqueue_copy(queue, from, to, bytes, event))
        }
    }

    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        let _turn = turn();
        // Drivers fill faster with a wide pattern, which must divide the offset and the length.
        let pattern = [0u8; 16];
        let width = 1 << (offset | bytes).trailing_zeros().min(4);
        // SAFETY: the caller vouches for the queue and the range, and the driver copies the pattern.
        unsafe {
            Uses::of_memory([(memory, true)]).in_order(queue, |event| {
                let code = ffi::clEnqueueFillBuffer(
                    raw(queue.0),
                    raw(memory.0),
                    pattern.as_ptr().cast(),
                    width,
                    offset,
                    bytes,
                    0,
                    ptr::null(),
                    event,
                );
                check("clEnqueueFillBuffer", code)
            })
        }
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let _turn = turn();
        let kernel = self.kernels.read()[kernel.0].clone();
        let kernel = kernel.lock();
        let local = grid.group_size.map(|items| items as usize);
        let global = [0, 1, 2].map(|axis| grid.groups[axis] * local[axis]);
        let failed = |error: Error| Error::Kernel { kernel: kernel.name.clone(), reason: error.to_string() };
        let mut uses = Uses::of_arguments(args);
        if let Some(launches) = &kernel.launches {
            uses.add(launches, true);
        }
        // SAFETY: the lock keeps the arguments ours until they are queued, and the caller vouches for the rest.
        unsafe {
            set_arguments(&kernel, grid, args).map_err(failed)?;
            uses.in_order(queue, |event| {
                let code = ffi::clEnqueueNDRangeKernel(
                    raw(queue.0),
                    kernel.raw(),
                    3,
                    ptr::null(),
                    global.as_ptr(),
                    local.as_ptr(),
                    0,
                    ptr::null(),
                    event,
                );
                check("clEnqueueNDRangeKernel", code).map_err(failed)
            })?;
            flush(raw(queue.0))
        }
    }

    unsafe fn copy_2d(&self, queue: QueueHandle, from: Place, to: Place, rows: Rows) -> Result<()> {
        let _turn = turn();
        // SAFETY: our caller makes the same promises.
        unsafe {
            Uses::of_copy(from, to).in_order(queue, |event| {
                if let Some(code) = crate::rows::copy(raw(queue.0), from, to, rows, event) {
                    return check("a copy", code);
                }
                for (from, to) in rows.starts(from, to) {
                    enqueue_copy(queue, from, to, rows.len, ptr::null_mut())?;
                }
                Ok(())
            })
        }
    }

    unsafe fn native(&self, queue: QueueHandle, _: &str, args: &[RawArg], call: NativeCall) -> Result<()> {
        let _turn = turn();
        // SAFETY: the queue is live, and a native operation puts its work there.
        unsafe {
            Uses::of_arguments(args).in_order(queue, |_| call())?;
            flush(raw(queue.0))
        }
    }

    unsafe fn stamp(&self, queue: QueueHandle) -> Result<Box<dyn Stamp>> {
        // SAFETY: the caller promised that the queue is live.
        Ok(Box::new(unsafe { OpenClEvent::record(raw(queue.0)) }?))
    }

    fn reaches(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any)
            .downcast_ref::<Self>()
            .is_some_and(|other| other.context.raw() == self.context.raw())
    }

    fn raw_context(&self) -> usize {
        self.context.raw() as usize
    }

    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        // SAFETY: the caller promised that the queue is live.
        Ok(Box::new(Polled::event(unsafe { OpenClEvent::record(raw(queue.0)) }?)))
    }

    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()> {
        let _turn = turn();
        // SAFETY: the caller promised that the queue is live, and that the event is one that we recorded.
        check("clEnqueueBarrier", unsafe {
            ffi::clEnqueueBarrierWithWaitList(raw(queue.0), 1, &raw(event.handle()), ptr::null_mut())
        })
    }
}
