//! The executor: each call of the core as one call of the driver.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::result::device;
use cudarc::driver::sys::{self, CUresult};
use parking_lot::RwLock;
use wakeline_core::backend::async_trait;
use wakeline_core::backend::{
    Event, Executor, Fabric, FabricId, Graph, KernelHandle, KernelSource, Memory, MemoryHandle, MemoryTicket,
    NativeCall, Place, Polled, Priority, QueueHandle, RawArg, Rows, Space, Stamp, unblock,
};
use wakeline_core::{DeviceInfo, Error, Grid, Result};

use crate::branches::issue_branches;
use crate::context::{Context, check};
use crate::discovery::{devices, unavailable};
use crate::event::CudaEvent;
use crate::graph::CudaGraph;
use crate::module;
use crate::nccl::{self, Nccl};
use crate::peer_copies::copies_arrive;
use crate::profiler;
use crate::stamp::CudaStamp;

pub(crate) struct CudaExecutor {
    info: DeviceInfo,
    context: Arc<Context>,

    /// For errors and profilers. A kernel's handle is its `CUfunction`.
    names: RwLock<Vec<(KernelHandle, String)>>,
}

impl CudaExecutor {
    pub(crate) fn new(context: Context) -> Result<Self> {
        let is_its_card = |info: &DeviceInfo| device::get(info.index as i32) == Ok(context.card);
        let info = devices()?
            .into_iter()
            .find(is_its_card)
            .ok_or_else(|| unavailable("the context's card is not listed"))?;
        Ok(Self { info, context: Arc::new(context), names: RwLock::default() })
    }

    fn name_of(&self, kernel: KernelHandle) -> String {
        self.names
            .read()
            .iter()
            .find(|(handle, _)| *handle == kernel)
            .map_or(String::new(), |(_, name)| name.clone())
    }

    fn launch_failed(&self, kernel: KernelHandle, error: Error) -> Error {
        match error {
            Error::System(reason) => Error::Kernel { kernel: self.name_of(kernel), reason },
            other => other,
        }
    }
}

/// The least that any card allows as the stride of a two-dimensional copy.
const LONGEST_STRIDE: usize = i32::MAX as usize;

fn stream(queue: QueueHandle) -> sys::CUstream {
    queue.0 as sys::CUstream
}

fn device_pointer(memory: MemoryHandle, offset: usize) -> sys::CUdeviceptr {
    (memory.0 + offset) as sys::CUdeviceptr
}

// SAFETY: a queue is a stream, which is in order. Events and waits are the driver's, a refused call queues nothing,
// and the driver aligns allocations to 256 bytes.
#[async_trait]
unsafe impl Executor for CudaExecutor {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<Memory>> {
        let mut device = 0;
        let mut host = ptr::null_mut();
        let code = match space {
            Space::Device if bytes as u64 > self.info.capabilities.memory_bytes => return Ok(None),
            // SAFETY: the output is a local.
            Space::Device => self.context.enter(|| unsafe { sys::cuMemAlloc_v2(&mut device, bytes) }),
            // Not write-combined, which is slow to read.
            // SAFETY: the output is a local.
            _ => self
                .context
                .enter(|| unsafe { sys::cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_PORTABLE) }),
        };
        if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Ok(None);
        }
        check("an allocation", code)?;
        let address = if space == Space::Device { device as usize } else { host.expose_provenance() };
        Ok(Some(Memory::at(address)))
    }

    unsafe fn free(&self, space: Space, memory: Memory, _: usize) {
        // SAFETY: the caller promised that it is ours and out of use. A failure leaks it.
        self.context.enter(|| unsafe {
            match space {
                Space::Device => sys::cuMemFree_v2(device_pointer(memory.handle, 0)),
                _ => sys::cuMemFreeHost(memory.address as *mut c_void),
            }
        });
    }

    fn create_queue(&self, priority: Priority) -> Result<QueueHandle> {
        let mut stream = ptr::null_mut();
        let mut normal = 0;
        let mut high = 0;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the outputs are locals.
        unsafe {
            self.context.call("cuCtxGetStreamPriorityRange", || {
                sys::cuCtxGetStreamPriorityRange(&mut normal, &mut high)
            })?;
            let level = if priority == Priority::High { high } else { normal };
            self.context
                .call("cuStreamCreate", || sys::cuStreamCreateWithPriority(&mut stream, flags, level))?;
        }
        Ok(QueueHandle(stream as usize))
    }

    unsafe fn destroy_queue(&self, queue: QueueHandle) {
        // SAFETY: the caller promised that it is ours and not used again.
        self.context.enter(|| unsafe { sys::cuStreamDestroy_v2(stream(queue)) });
    }

    async fn compile(&self, source: KernelSource) -> Result<KernelHandle> {
        let context = self.context.clone();
        let info = self.info.clone();
        let name = source.name.clone();
        let handle = unblock(move || module::load(&context, &info, source)).await?;
        self.names.write().push((handle, name));
        Ok(handle)
    }

    unsafe fn copy(&self, queue: QueueHandle, from: Place, to: Place, bytes: usize) -> Result<()> {
        // With unified addressing, the driver knows from an address what kind of memory it is.
        let [from, to] = [from, to].map(|place| place.address() as sys::CUdeviceptr);
        let _range = profiler::range(|| "copy");
        // SAFETY: the caller vouches for the stream and the ranges.
        self.context.call("cuMemcpyAsync", || unsafe { sys::cuMemcpyAsync(to, from, bytes, stream(queue)) })
    }

    unsafe fn zero(
        &self,
        queue: QueueHandle,
        memory: MemoryHandle,
        offset: usize,
        bytes: usize,
    ) -> Result<()> {
        let start = device_pointer(memory, offset);
        // SAFETY: the caller vouches for the stream and the range.
        self.context
            .call("cuMemsetD8Async", || unsafe { sys::cuMemsetD8Async(start, 0, bytes, stream(queue)) })
    }

    unsafe fn launch(
        &self,
        queue: QueueHandle,
        kernel: KernelHandle,
        grid: &Grid,
        args: &[RawArg],
    ) -> Result<()> {
        let _range = profiler::range(|| self.name_of(kernel));
        // SAFETY: the context is current, and our caller makes the other promises.
        let launch = || unsafe { crate::launch::launch(stream(queue), kernel.0 as _, grid, args) };
        match self.context.enter(launch) {
            CUresult::CUDA_SUCCESS => Ok(()),
            code => check("cuLaunchKernelEx", code).map_err(|error| self.launch_failed(kernel, error)),
        }
    }

    unsafe fn copy_2d(&self, queue: QueueHandle, from: Place, to: Place, rows: Rows) -> Result<()> {
        if rows.from_stride.max(rows.to_stride) > LONGEST_STRIDE {
            // SAFETY: our caller makes the same promise for each row.
            return rows
                .starts(from, to)
                .try_for_each(|(from, to)| unsafe { self.copy(queue, from, to, rows.len) });
        }
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: ptr::null(),
            srcDevice: from.address() as sys::CUdeviceptr,
            srcArray: ptr::null_mut(),
            srcPitch: rows.from_stride,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: ptr::null_mut(),
            dstDevice: to.address() as sys::CUdeviceptr,
            dstArray: ptr::null_mut(),
            dstPitch: rows.to_stride,
            WidthInBytes: rows.len,
            Height: rows.count,
        };
        let _range = profiler::range(|| "copy");
        // SAFETY: the caller vouches for the stream and the rows.
        self.context.call("cuMemcpy2DAsync", || unsafe { sys::cuMemcpy2DAsync_v2(&copy, stream(queue)) })
    }

    unsafe fn native(&self, _: QueueHandle, name: &str, _: &[RawArg], call: NativeCall) -> Result<()> {
        let mut outcome = Ok(());
        let _range = profiler::range(|| name);
        self.context.call("cuCtxSetCurrent", || {
            outcome = call();
            CUresult::CUDA_SUCCESS
        })?;
        outcome
    }

    unsafe fn stamp(&self, queue: QueueHandle) -> Result<Box<dyn Stamp>> {
        // SAFETY: the caller promised that the stream is live.
        Ok(Box::new(CudaStamp(unsafe { CudaEvent::record(&self.context, stream(queue), true) }?)))
    }

    unsafe fn capture(&self, issue: &mut dyn FnMut(QueueHandle) -> Result<()>) -> Result<Box<dyn Graph>> {
        let queue = self.create_queue(Priority::Normal)?;
        // SAFETY: the stream is new and ours alone, and our caller vouches for `issue`.
        unsafe {
            let graph = CudaGraph::capture(&self.context, queue, issue);
            self.destroy_queue(queue);
            Ok(Box::new(graph?))
        }
    }

    unsafe fn capture_branches(
        &self,
        follows: &[Vec<usize>],
        issue: &mut dyn FnMut(usize, QueueHandle) -> Result<()>,
    ) -> Result<Box<dyn Graph>> {
        // SAFETY: the stream is being captured while the closure runs, and our caller vouches for `issue`.
        unsafe { self.capture(&mut |queue| issue_branches(&self.context, queue, follows, issue)) }
    }

    fn shares_context(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| other.context.raw == self.context.raw)
    }

    fn reaches(&self, other: &dyn Executor) -> bool {
        let Some(other) = (other as &dyn Any).downcast_ref::<Self>() else { return false };
        // Where kernels cannot address it, the driver stages the copies.
        !self.context.connect(&other.context) || copies_arrive(&other.context, &self.context)
    }

    fn waits_for(&self, other: &dyn Executor) -> bool {
        // A stream can wait for an event of any context. After a fault, the driver fails all work of the process.
        (other as &dyn Any).is::<Self>()
    }

    fn addresses(&self, other: &dyn Executor) -> bool {
        (other as &dyn Any).downcast_ref::<Self>().is_some_and(|other| self.context.connect(&other.context))
    }

    unsafe fn export(&self, memory: Memory) -> Result<MemoryTicket> {
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        let start = device_pointer(memory.handle, 0);
        // SAFETY: the caller promised that it is one of our allocations, and the output is a local.
        self.context.call("cuIpcGetMemHandle", || unsafe { sys::cuIpcGetMemHandle(&mut handle, start) })?;
        Ok(MemoryTicket(handle.reserved.map(|byte| byte as u8)))
    }

    unsafe fn import(&self, ticket: &MemoryTicket) -> Result<usize> {
        let handle = sys::CUipcMemHandle { reserved: ticket.0.map(|byte| byte as _) };
        let mut start = 0;
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: the driver checks the handle, and the output is a local.
        self.context.call("cuIpcOpenMemHandle", || unsafe {
            sys::cuIpcOpenMemHandle_v2(&mut start, handle, flags)
        })?;
        Ok(start as usize)
    }

    unsafe fn close_import(&self, address: usize) {
        // SAFETY: the caller promised that it is imported and out of use. A failure leaks it.
        self.context.enter(|| unsafe { sys::cuIpcCloseMemHandle(address as sys::CUdeviceptr) });
    }

    fn check_fabric(&self) -> Result<()> {
        nccl::check()
    }

    fn new_fabric(&self) -> Result<FabricId> {
        nccl::new_id()
    }

    async fn join_fabric(
        &self,
        id: FabricId,
        rank: usize,
        ranks: usize,
        peers: &[usize],
    ) -> Result<Arc<dyn Fabric>> {
        let context = self.context.clone();
        let peers = peers.to_vec();
        Ok(Arc::new(unblock(move || Nccl::join(context, id, rank, ranks, &peers)).await?))
    }

    fn raw_context(&self) -> usize {
        self.context.raw as usize
    }

    unsafe fn record_event(&self, queue: QueueHandle) -> Result<Box<dyn Event>> {
        // SAFETY: the caller promised that the stream is live.
        Ok(Box::new(Polled::event(unsafe { CudaEvent::record(&self.context, stream(queue), false) }?)))
    }

    unsafe fn wait(&self, queue: QueueHandle, event: &dyn Event) -> Result<()> {
        let event = event.handle() as sys::CUevent;
        // SAFETY: the caller promised that the stream is live, and that the event is one of CUDA's.
        self.context.call("cuStreamWaitEvent", || unsafe { sys::cuStreamWaitEvent(stream(queue), event, 0) })
    }
}
