//! Where library code submits work.

mod copies;
mod host_task;
mod interop;
mod peer;
mod timestamp;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::{Access, KernelHandle, RawArg, bytes_of};
use crate::error::ensure;
use crate::order::{Lane, Mark, Operation, Runtime, Scope, Storage, Use, Waiter};
use crate::{Arg, Buffer, Completion, Device, Element, Grid, LoadedKernel, Result, ViewMut};
pub use interop::RawBuffer;
pub use timestamp::Timestamp;

/// An ordered stream of work on a device.
///
/// Its work runs in order of submission, and overlaps with that of other queues unless they use the same buffer
/// and one of them writes it. An `Err` from a method here means that nothing was submitted, or that the device has faulted. A
/// failure of the work itself reaches its future, the work that reads its output, and the queue's next [`event`](Self::event).
///
/// Submission waits only when memory has run out, or when some 2,000 of the queue's operations are unfinished, which [`ready`](Self::ready)
/// avoids. Dropping a queue does not block, and its work still runs. To share one, put it in an `Arc`.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// let link = device.queue()?;
/// let compute = device.queue()?;
/// let mut x = device.alloc::<u32>(3)?;
/// let mut y = device.alloc::<u32>(3)?;
///
/// link.upload(vec![1, 2, 3], &mut x)?;
/// compute.copy(&x, &mut y)?; // reads `x`, so the device waits for the upload
///
/// assert_eq!(*link.download(&y)?.await?, [1, 2, 3]);
/// # Ok(()) }) }
/// ```
// It must not be `Clone`: a meeting takes one to be sure that nothing else submits there.
pub struct Queue {
    lane: Arc<Lane>,
    device: Device,
}

impl Queue {
    pub(crate) fn new(device: &Device, lane: Arc<Lane>) -> Self {
        if let Some(scope) = Scope::current() {
            scope.include(device.runtime());
        }
        Self { lane, device: device.clone() }
    }

    fn runtime(&self) -> &Arc<Runtime> {
        self.lane.runtime()
    }

    pub(crate) fn into_lane(self) -> Arc<Lane> {
        self.lane
    }

    /// Gives it a name, for traces and for the simulator's reports.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.lane.rename(name);
        self
    }

    /// Marks it as a queue for work whose result may never be needed, such as reading ahead. A failure here still reaches
    /// its futures and poisons its output, but does not fail the [job](crate::comm) if nobody sees it.
    #[must_use]
    pub fn speculative(self) -> Self {
        self.lane.set_speculative();
        self
    }

    /// The device that the queue belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Allocates `len` zeroed elements for work on this queue. Unlike [`Device::alloc`], it can take the memory of a dropped buffer that
    /// earlier work here still uses, so a loop that runs ahead of the device needs no more memory than one that waits.
    ///
    /// Other queues can use the buffer too, and then follow that earlier work. Once it is dropped, its memory is kept for this queue
    /// until its work is seen to end. Memory that was split, or that other queues are still using, is reused only after that.
    pub fn alloc<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: it is zeroed before anything can read it.
        let mut buffer = unsafe { self.alloc_uninit(len) }?;
        self.zero(&mut buffer)?;
        Ok(buffer)
    }

    /// The same without the zeroing, for output that a kernel is about to write.
    ///
    /// # Safety
    ///
    /// No work reads an element before other work has written it.
    pub unsafe fn alloc_uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::of(&self.device, Storage::for_lane(&self.lane, bytes_of::<T>(len)?)?))
    }

    /// If `buffer` is a whole one, makes later work on it independent of the failures of earlier work. Its contents stay.
    pub(crate) fn clear_poison(&self, buffer: &mut ViewMut<'_, u8>) -> Result<()> {
        self.lane.submit(&[(buffer.0.span, Access::Overwrite)], &[], Mark::OnDemand, &Operation::Nothing)?;
        Ok(())
    }

    /// Launches a kernel. Over an empty grid, nothing runs. See [`Kernel`](crate::Kernel) for an example.
    ///
    /// Arguments that differ from the source's parameters in number, type or access are refused on every backend, with an
    /// [`InvalidArgument`](crate::Error::InvalidArgument) that names the parameter. `docs/c-kernels.md` has the rules.
    ///
    /// # Safety
    ///
    /// With these arguments and this grid, the kernel stays within its buffers, writes only to those passed as writable,
    /// and has no data races. That must hold in every [replay](Device::record) too, and a replay can write a buffer that it has not
    /// borrowed. So [freeze](crate::View::freeze) what the launch relies on, if other code has or has had that buffer.
    ///
    /// The arguments also match in what the check cannot compare: a struct has the size and layout that the source gives
    /// it, and a buffer of bytes or of structs is aligned for the parameter's elements. If the parameter list is one that
    /// only a compiler can read, as when it depends on `__CUDA_ARCH__`, they match it in number, order and type.
    pub unsafe fn launch<const N: usize>(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        args: [Arg<'_>; N],
    ) -> Result<Completion> {
        // `array::from_fn` would move each argument several times, for a quarter of a launch's cost.
        let mut raw = [const { RawArg::UNSET }; N];
        raw.iter_mut().zip(&args).for_each(|(raw, arg)| arg.write_raw(raw));
        self.submit_launch(kernel, grid, &args, &raw)
    }

    /// The same for a number of arguments that is known only at run time, as those of a generated kernel are.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_slice(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Completion> {
        self.submit_launch(kernel, grid, args, &args.iter().map(Arg::to_raw).collect::<SmallVec<[_; 16]>>())
    }

    #[inline(always)]
    fn submit_launch(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        args: &[Arg<'_>],
        raw: &[RawArg],
    ) -> Result<Completion> {
        let mut uses = SmallVec::<[_; 8]>::new();
        for usage in args.iter().filter_map(Arg::usage) {
            uses.push(usage);
        }
        let handle = self.check_launch(kernel, &grid, &uses)?;
        kernel.check_arguments(args)?;
        let mut raw = Cow::Borrowed(raw);
        if kernel.is_interpreted {
            let shape = [grid.groups, grid.group_size.map(|along| along as usize)];
            raw.to_mut().push(Arg::value(shape).to_raw());
        }
        let launch =
            if grid.is_empty() { Operation::Nothing } else { Operation::Launch(handle, grid, raw, None) };
        self.lane.submit(&uses, &[], Mark::OnDemand, &launch).map(Completion::one)
    }

    /// Submits a launch that `#[kernel]` has checked and laid out, with a status word if it needs one.
    #[inline(always)]
    pub(crate) fn launch_checked(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        uses: &[Use<'_>],
        args: &mut SmallVec<[RawArg; 16]>,
    ) -> Result<Completion> {
        let handle = self.check_launch(kernel, &grid, uses)?;
        let launch = if grid.is_empty() {
            Operation::Nothing
        } else {
            let status = kernel.checked.as_ref().map(|program| self.lane.status(program)).transpose()?;
            if let Some(status) = &status {
                args.push(status.argument());
            }
            Operation::Launch(handle, grid, Cow::Borrowed(args), status)
        };
        self.lane.submit(uses, &[], Mark::OnDemand, &launch).map(Completion::one)
    }

    #[inline(always)]
    fn check_launch(&self, kernel: &LoadedKernel, grid: &Grid, uses: &[Use<'_>]) -> Result<KernelHandle> {
        let handle = kernel.handle_on(self.runtime())?;
        grid.check(&self.runtime().capabilities)?;
        ensure!(!uses.iter().any(|(span, _)| span.is_on_host()), "a kernel cannot use a host buffer");
        Ok(handle)
    }

    /// Holds later work on this queue until `event` has resolved, without blocking. The event may be from any device, a message or
    /// a [`Gate`](crate::Gate). If it fails, later work still runs, and the next [`event`](Self::event) reports it.
    pub fn follow(&self, event: &Completion) -> Result<()> {
        let inputs: SmallVec<[_; 2]> = event.nodes().cloned().collect();
        self.lane.point(&inputs, Mark::OnDemand).map(drop)
    }

    /// An event for all that has been submitted here. It fails with the first failure since the last call.
    pub fn event(&self) -> Result<Completion> {
        self.lane.point(&[], Mark::Report).map(Completion::one)
    }

    /// Resolves once fewer than 64 of the operations submitted so far are unfinished. Await it in a loop that
    /// submits without awaiting, to bound the memory in flight. It fails only if the device has faulted.
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let checkpoint = Waiter::of(self.lane.checkpoint());
        let runtime = self.runtime().clone();
        async move {
            // That operation's own failure is not this call's to report.
            checkpoint.await;
            runtime.check()
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device).finish()
    }
}
