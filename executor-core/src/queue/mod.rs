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

use crate::backend::{Access, KernelHandle, RawArg};
use crate::error::ensure;
use crate::runtime::{Lane, Mark, Operation, Runtime, Scope, Span};
use crate::{Arg, Completion, Device, Grid, LoadedKernel, Result};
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

    /// Launches a kernel. Over an empty grid, nothing runs. See [`Kernel`](crate::Kernel) for an example.
    ///
    /// Arguments that differ from the source's parameters in number, type or access are refused on every backend, with an
    /// [`InvalidArgument`](crate::Error::InvalidArgument) that names the parameter. `docs/c-kernels.md` has the rules.
    ///
    /// # Safety
    ///
    /// With these arguments and this grid, the kernel stays within its buffers, writes only to those passed as writable,
    /// and has no data races.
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
        let raw: [RawArg; N] = std::array::from_fn(|index| args[index].to_raw());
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
        let uses = args.iter().filter_map(Arg::usage);
        let handle = self.check_launch(kernel, &grid, uses.clone())?;
        kernel.check_arguments(args)?;
        let mut raw = Cow::Borrowed(raw);
        if kernel.is_interpreted {
            let shape = [grid.groups, grid.group_size.map(|along| along as usize)];
            raw.to_mut().push(Arg::value(shape).to_raw());
        }
        let launch =
            if grid.is_empty() { Operation::Nothing } else { Operation::Launch(handle, grid, raw, None) };
        Ok(Completion::one(self.lane.launch(uses, &launch)?))
    }

    /// Submits a launch that `#[kernel]` has checked and laid out, with a status word if it needs one.
    #[inline(always)]
    pub(crate) fn launch_checked<'a>(
        &self,
        kernel: &LoadedKernel,
        grid: Grid,
        uses: impl Iterator<Item = (Span<'a>, Access)> + Clone,
        args: &mut SmallVec<[RawArg; 16]>,
    ) -> Result<Completion> {
        let handle = self.check_launch(kernel, &grid, uses.clone())?;
        if grid.is_empty() {
            return self.lane.launch(uses, &Operation::Nothing).map(Completion::one);
        }
        let Some(program) = &kernel.checked else {
            return self
                .lane
                .launch(uses, &Operation::Launch(handle, grid, Cow::Borrowed(args), None))
                .map(Completion::one);
        };
        let status = self.lane.status(program)?;
        args.push(status.argument());
        let launch = Operation::Launch(handle, grid, Cow::Borrowed(args), Some(status));
        // It needs a node of its own, so that its failure is not that of its neighbours.
        self.lane.submit(uses, &[], Mark::OnDemand, &launch).map(Completion::one)
    }

    #[inline(always)]
    fn check_launch<'a>(
        &self,
        kernel: &LoadedKernel,
        grid: &Grid,
        mut uses: impl Iterator<Item = (Span<'a>, Access)>,
    ) -> Result<KernelHandle> {
        let handle = kernel.handle_on(self.runtime())?;
        grid.check(&self.runtime().capabilities)?;
        ensure!(!uses.any(|(span, _)| span.is_on_host()), "a kernel cannot use a host buffer");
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
        let (checkpoint, runtime) = (Completion::of(self.lane.checkpoint()), self.runtime().clone());
        async move {
            // That operation's own failure is not this call's to report.
            checkpoint.ended().await;
            runtime.check()
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.device).finish()
    }
}
