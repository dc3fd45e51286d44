//! Where library code submits kernels and copies.

use std::fmt;

use smallvec::SmallVec;

use crate::backend::{Place, RawArg};
use crate::error::ensure;
use crate::pinned::HostMemory;
use crate::runtime::{Access, Lane, Mark, Role, Runtime, Stage};
use crate::{
    Arg, Buffer, Completion, Device, Element, Grid, LoadedKernel, Pinned, Request, Result, View, ViewMut,
};

/// An ordered stream of work on a device.
///
/// Its work runs in order of submission, and overlaps with that of other queues unless they use the same buffer
/// and one of them writes it. An `Err` from a method here means that nothing was submitted. A failure of the work
/// itself reaches its future, the work that reads its output, and the queue's next [`event`](Self::event).
///
/// Dropping a queue does not block, and its work still runs.
pub struct Queue {
    lane: Lane,
    device: Device,
}

impl Queue {
    pub(crate) fn new(device: &Device, role: Role) -> Result<Self> {
        Ok(Self { lane: Lane::new(device.runtime(), role)?, device: device.clone() })
    }

    /// The device that the queue belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Copies host memory into a buffer of the same length. The request hands the host memory back.
    pub fn upload<'a, T: Element, H: HostMemory<T>>(
        &self,
        mut from: H,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request<H>> {
        let ((address, len), to) = (from.elements(), to.into().0);
        check_lengths(len, to.len())?;
        let uses = [(to.span, Access::Overwrite)];
        // SAFETY: the lengths agree, and the request owns the host memory until the node is done.
        let node =
            unsafe { self.lane.copy_places(&uses, Place::Host(address), to.span.place(), to.span.bytes) }?;
        Ok(Request::owning(node, from))
    }

    /// Makes a new buffer with the contents of `from`, which is dropped once it has been copied.
    pub fn upload_new<T: Element>(&self, mut from: impl HostMemory<T>) -> Result<Buffer<T>> {
        let mut buffer = Buffer::uninitialized(self.lane.runtime(), from.elements().1)?;
        self.upload(from, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies a buffer into pinned memory from the pool.
    pub fn download<'a, T: Element>(&self, from: impl Into<View<'a, T>>) -> Result<Request<Pinned<T>>> {
        let from = from.into();
        self.download_into(from, Pinned::uninitialized(self.lane.runtime(), from.len())?)
    }

    /// Copies a buffer into host memory of the same length, which the request hands back.
    pub fn download_into<'a, T: Element, H: HostMemory<T>>(
        &self,
        from: impl Into<View<'a, T>>,
        mut to: H,
    ) -> Result<Request<H>> {
        let (from, (address, len)) = (from.into(), to.elements());
        check_lengths(from.len(), len)?;
        let (span, uses) = (from.span, [(from.span, Access::Read)]);
        // SAFETY: the lengths agree, and the request owns the host memory until the node is done.
        let node = unsafe { self.lane.copy_places(&uses, span.place(), Place::Host(address), span.bytes) }?;
        Ok(Request::owning(node, to))
    }

    /// Copies one buffer into another of the same length.
    pub fn copy<'a, T: Element>(
        &self,
        from: impl Into<View<'a, T>>,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let (from, to) = (from.into(), to.into().0);
        check_lengths(from.len(), to.len())?;
        Ok(Completion::of([self.lane.copy(from.span, to.span)?]))
    }

    /// Launches a kernel. Over an empty grid, nothing runs. See [`Kernel`](crate::Kernel) for an example.
    ///
    /// # Safety
    ///
    /// `args` match the kernel's parameters in number, order and type. With these arguments and this grid, the
    /// kernel stays within its buffers, writes only to those passed as writable, and has no data races.
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        args: [Arg<'_>; N],
    ) -> Result<Completion> {
        let handle = kernel.handle_on(self.lane.runtime())?;
        grid.check(&self.lane.runtime().capabilities)?;
        let uses: SmallVec<[_; 8]> = args.iter().filter_map(Arg::usage).collect();
        let args: [RawArg; N] = args.map(Arg::into_raw);
        let work = move |runtime: &Runtime, queue| {
            if grid.is_empty() {
                return Ok(());
            }
            runtime.counts.launches.add(1);
            // SAFETY: the kernel is this executor's, the buffers are tracked, and the caller vouches for the rest.
            unsafe { runtime.executor.launch(queue, handle, &grid, &args) }
        };
        Ok(Completion::of([self.lane.submit(uses.iter().copied(), &[], Mark::OnDemand, work)?]))
    }

    /// Holds later work on this queue until `event` has resolved. The event may be from any device, a message or
    /// a [`Gate`](crate::Gate). If it fails, later work still runs, and the next [`event`](Self::event) reports it.
    pub fn wait(&self, event: &Completion) -> Result<()> {
        let inputs: SmallVec<[_; 2]> = event.nodes().cloned().collect();
        self.lane.submit(std::iter::empty(), &inputs, Mark::OnDemand, |_: &Runtime, _| Ok(())).map(drop)
    }

    /// An event for all that has been submitted here. It fails with the first failure since the last call.
    pub fn event(&self) -> Result<Completion> {
        Ok(Completion::of([self.lane.report()?]))
    }

    /// Resolves once fewer than 64 of the operations submitted so far are unfinished. Await it in a loop that
    /// submits without awaiting, to bound the memory in flight. It fails only if the device has faulted.
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (checkpoint, runtime) = (self.lane.checkpoint(), self.lane.runtime().clone());
        async move {
            if let Some(node) = checkpoint.filter(|node| !node.test()) {
                node.reached(Stage::Done).await;
            }
            runtime.check()
        }
    }
}

fn check_lengths(from: usize, to: usize) -> Result<()> {
    ensure!(from == to, "cannot copy {from} elements into {to}");
    Ok(())
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device).finish()
    }
}
