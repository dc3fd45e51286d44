//! Sharing queues and memory with code that knows the backend.

use super::Queue;
use crate::backend::bytes_of;
use crate::backend::{Access, Memory, MemoryHandle, QueueHandle};
use crate::error::ensure;
use crate::order::{Allocation, Mark, Operation, Span, Storage};
use crate::{Arg, Buffer, Completion, Element, Result};

/// Where a buffer's elements are, in the backend's own terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawBuffer {
    /// The allocation, such as a `cl_mem`.
    pub memory: MemoryHandle,
    /// Where the elements start in it, in bytes.
    pub offset: usize,
    /// Their size in bytes.
    pub bytes: usize,
    /// The address of the first, such as a `CUdeviceptr`. It is 0 for device memory that has none, as in OpenCL.
    pub address: usize,
}

impl RawBuffer {
    pub(crate) fn of(span: Span<'_>) -> Self {
        let Memory { handle: memory, address } = span.allocation().memory;
        let address = if address == 0 { 0 } else { span.address() };
        Self { memory, offset: span.offset, bytes: span.bytes, address }
    }

    /// The address as a pointer, which is how most libraries take it.
    pub fn as_ptr<T>(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Queue {
    /// Submits a *native operation*: a closure that puts work of its own on the raw queue, such as a cuBLAS call. It is
    /// ordered by `buffers` like a kernel.
    ///
    /// The closure gets the queue's handle and the buffers when the operation is issued, which may be later and on the
    /// device's thread, and again in each replay. On CUDA the context is current. On a backend that runs on the host,
    /// it does the work itself before it returns. It is kept at least until the work has ended.
    ///
    /// # Safety
    ///
    /// The closure suits this device's backend. Its work goes on that queue alone, stays within the buffers, and writes
    /// only to those passed as writable. It does not submit to or wait for Wakeline's work. That also holds in every replay,
    /// as for [`launch`](Self::launch).
    pub unsafe fn native<const N: usize>(
        &self,
        name: &str,
        buffers: [Arg<'_>; N],
        mut call: impl FnMut(QueueHandle, [RawBuffer; N]) -> Result<()> + Send + 'static,
    ) -> Result<Completion> {
        let uses: Vec<_> = buffers.iter().filter_map(Arg::usage).collect();
        ensure!(uses.len() == N, "a native operation takes only buffers: let its closure capture values");
        let raw = std::array::from_fn(|index| RawBuffer::of(uses[index].0));
        let args = uses.iter().map(|(span, access)| span.raw_arg(*access)).collect();
        let native = Operation::native(name, args, Box::new(move |queue| call(queue, raw)));
        self.lane.submit(&uses, &[], Mark::OnDemand, &native).map(Completion::one)
    }

    /// The backend's handle, such as a `CUstream` or a `cl_command_queue`, valid while this queue lives.
    ///
    /// Held work has not reached it yet. To put work on it in order, use [`native`](Self::native).
    pub fn raw(&self) -> QueueHandle {
        self.lane.handle()
    }

    /// Makes a buffer of device memory that other code allocated, without a copy. Its users follow all that is on this
    /// queue now, so adopt it on the queue that filled it.
    ///
    /// `owner` is dropped once the buffer has been and no work uses it. [`Buffer::idle`] says when that work has ended.
    ///
    /// # Safety
    ///
    /// `memory` belongs to this device's context, starts with `len` initialized and aligned elements, and is valid until
    /// `owner` is dropped. No other code uses it while work submitted with the buffer may.
    pub unsafe fn adopt_buffer<T: Element>(
        &self,
        memory: Memory,
        len: usize,
        owner: impl Send + 'static,
    ) -> Result<Buffer<T>> {
        self.adopt(Allocation::adopt(self.runtime(), memory, Box::new(owner)), len)
    }

    pub(crate) fn adopt<T: Element>(&self, allocation: Allocation, len: usize) -> Result<Buffer<T>> {
        let storage = Storage::whole(allocation, bytes_of::<T>(len)?);
        self.lane.submit(&[(storage.span(), Access::Update)], &[], Mark::AtOnce, &Operation::Nothing)?;
        Ok(Buffer::of(&self.device, storage))
    }
}
