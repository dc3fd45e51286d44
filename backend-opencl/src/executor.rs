//! The executor: each call of the core as one command.

use std::any::Any;
use std::collections::HashMap;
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
use crate::context::{Context, check, create, turn};
use crate::event::OpenClEvent;

/// What follows every command: no events to wait for, and none wanted back.
const NONE: (u32, *const ffi::cl_event, *mut ffi::cl_event) = (0, ptr::null(), ptr::null_mut());

pub(crate) struct OpenClExecutor {
    context: Context,
    /// Maps and unmaps pinned memory. No other work goes here, so neither waits long. It also keeps the context alive.
    mapping: QueueHandle,
    /// Where each pinned buffer is mapped.
    mappings: Mutex<HashMap<usize, usize>>,
    /// By handle.
    kernels: RwLock<Vec<Arc<Mutex<OpenClKernel>>>>,
}

impl OpenClExecutor {
    pub(crate) fn new(context: Context) -> Result<Self> {
        Ok(Self {
            context,
            mapping: new_queue(context)?,
            mappings: Mutex::default(),
            kernels: RwLock::default(),
        })
    }
}

fn new_queue(context: Context) -> Result<QueueHandle> {
    let _turn = turn();
    let timed = ffi::CL_QUEUE_PROFILING_ENABLE;
    // SAFETY: the context is for this device.
    let queue = |code| unsafe { ffi::clCreateCommandQueue(context.raw(), context.device_id(), timed, code) };
    Ok(QueueHandle(create("clCreateCommandQueue", queue)? as usize))
}

fn raw(handle: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(handle)
}

/// A driver may keep a command back until a flush, and submission must be eager.
///
/// # Safety
///
/// The queue is live.
unsafe fn flush(queue: QueueHandle) -> Result<()> {
    // SAFETY: our caller makes the same promise.
    check("clFlush", unsafe { ffi::clFlush(raw(queue.0)) })
        .map_err(|error| Error::DeviceFault(error.to_string()))
}

/// # Safety
///
/// The buffers in `args` are live.
unsafe fn set_arguments(kernel: &OpenClKernel, grid: &Grid, args: &[RawArg]) -> Result<()> {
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
    let passed: usize = args.iter().map(|arg| if matches!(arg, RawArg::Value(_)) { 1 } else { 2 }).sum();
    match kernel.parameters as usize - passed {
        0 => Ok(()),
        // `DYNAMIC_SHARED` is one more parameter, whose size may not be 0.
        1 => set(grid.shared_bytes.max(1) as usize, ptr::null()),
        // The rest would keep their values from the last launch.
        _ => check("clSetKernelArg", ffi::CL_INVALID_KERNEL_ARGS),
    }
}

// SAFETY: queues are in order, an event is a marker behind all earlier commands, and a wait is a barrier. A refused
// command is not queued. Buffers are aligned for `long16`, and `allocate` aligns a mapping.
#[async_trait]
unsafe impl Executor for OpenClExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.context.device.info
    }

    /// Pinned memory is a buffer that the driver places on the host, mapped for its whole life.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        let _turn = turn();
        // A mapping may have any alignment.
        let bytes = if space == Space::Device { bytes } else { bytes + Memory::ALIGN };
        if bytes as u64 > self.context.device.largest_allocation {
            return Ok(None);
        }
        let flags =
            ffi::CL_MEM_READ_WRITE | if space == Space::Device { 0 } else { ffi::CL_MEM_ALLOC_HOST_PTR };
        let (mut code, mut address) = (ffi::CL_SUCCESS, ptr::null_mut());
        // SAFETY: the context and the queue are live, the mapping is the whole buffer, and it blocks.
        let buffer = unsafe {
            let buffer = ffi::clCreateBuffer(self.context.raw(), flags, bytes, ptr::null_mut(), &mut code);
            if code == ffi::CL_SUCCESS && space != Space::Device {
                let (queue, both) = (raw(self.mapping.0), ffi::CL_MAP_READ | ffi::CL_MAP_WRITE);
                address = ffi::clEnqueueMapBuffer(
                    queue, buffer, 1, both, 0, bytes, NONE.0, NONE.1, NONE.2, &mut code,
                );
                if code != ffi::CL_SUCCESS {
                    ffi::clReleaseMemObject(buffer);
                }
            }
            buffer
        };
        if matches!(code, ffi::CL_MEM_OBJECT_ALLOCATION_FAILURE | ffi::CL_OUT_OF_HOST_MEMORY) {
            return Ok(None);
        }
        check("an allocation", code)?;
        let (handle, address) = (MemoryHandle(buffer.expose_provenance()), address.expose_provenance());
        if space != Space::Device {
            self.mappings.lock().insert(handle.0, address);
        }
        Ok(Some(Memory::new(handle, address.next_multiple_of(Memory::ALIGN))))
    }

    unsafe fn free(&self, _: Space, memory: Memory, _: usize) {
        let _turn = turn();
        let (queue, buffer) = (raw(self.mapping.0), raw(memory.handle.0));
        let mapped = self.mappings.lock().remove(&memory.handle.0);
        // SAFETY: the caller promised that it is ours and out of use. A failure leaks it.
        unsafe {
            if let Some(address) = mapped {
                ffi::clEnqueueUnmapMemObject(queue, buffer, raw(address), NONE.0, NONE.1, NONE.2);
                ffi::clFinish(queue);
            }
            ffi::clReleaseMemObject(buffer);
        }
    }

    fn create_queue(&self, _: Priority) -> Result<QueueHandle> {
        new_queue(self.context)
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
        let (queue, (count, waits, event)) = (raw(queue.0), NONE);
        // SAFETY: the caller vouches for the queue and the ranges, and keeps them valid until the copy has ended.
        check("a copy", unsafe {
            match (from, to) {
                (Place::Device(from, start), Place::Device(to, offset)) => ffi::clEnqueueCopyBuffer(
                    queue,
                    raw(from.0),
                    raw(to.0),
                    start,
                    offset,
                    bytes,
                    count,
                    waits,
                    event,
                ),
                (Place::Host(from), Place::Device(to, offset)) => ffi::clEnqueueWriteBuffer(
                    queue,
                    raw(to.0),
                    0,
                    offset,
                    bytes,
                    raw(from),
                    count,
                    waits,
                    event,
                ),
                (Place::Device(from, start), Place::Host(to)) => ffi::clEnqueueReadBuffer(
                    queue,
                    raw(from.0),
                    0,
                    start,
                    bytes,
                    raw(to),
                    count,
                    waits,
                    event,
                ),
                (Place::Host(_), Place::Host(_)) => ffi::CL_INVALID_MEM_OBJECT,
            }
        })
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
        let (pattern, width) = ([0u8; 16], 1 << (offset | bytes).trailing_zeros().min(4));
        // SAFETY: the caller vouches for the queue and the range, and the driver copies the pattern.
        check("clEnqueueFillBuffer", unsafe {
            ffi::clEnqueueFillBuffer(
                raw(queue.0),
                raw(memory.0),
                pattern.as_ptr().cast(),
                width,
                offset,
                bytes,
                NONE.0,
                NONE.1,
                NONE.2,
            )
        })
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
        let (global, local, (count, waits, event)) = (global.as_ptr(), local.as_ptr(), NONE);
        // SAFETY: the lock keeps the arguments ours until they are queued, and the caller vouches for the rest.
        let launched = unsafe {
            set_arguments(&kernel, grid, args).and_then(|()| {
                let code = ffi::clEnqueueNDRangeKernel(
                    raw(queue.0),
                    kernel.raw(),
                    3,
                    ptr::null(),
                    global,
                    local,
                    count,
                    waits,
                    event,
                );
                check("clEnqueueNDRangeKernel", code)
            })
        };
        launched.map_err(|error| Error::Kernel { kernel: kernel.name.clone(), reason: error.to_string() })?;
        // SAFETY: the queue is live.
        unsafe { flush(queue) }
    }

    unsafe fn copy_2d(&self, queue: QueueHandle, from: Place, to: Place, rows: Rows) -> Result<()> {
        let _turn = turn();
        // SAFETY: our caller makes the same promises.
        unsafe {
            match crate::rows::copy(raw(queue.0), from, to, rows) {
                Some(code) => check("a copy", code),
                None => rows.starts(from, to).try_for_each(|(from, to)| self.copy(queue, from, to, rows.len)),
            }
        }
    }

    unsafe fn native(&self, queue: QueueHandle, _: &str, _: &[RawArg], call: NativeCall) -> Result<()> {
        let _turn = turn();
        // SAFETY: the queue is live.
        call().and_then(|()| unsafe { flush(queue) })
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

impl Drop for OpenClExecutor {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and this is its last use.
        unsafe { self.destroy_queue(self.mapping) };
    }
}
