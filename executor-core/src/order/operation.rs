//! What a queue can be asked to do, and the backend calls that do it.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::{Node, Runtime, Span, Stamp, Status};
use crate::backend::{
    Fabric, FabricGroup, Graph, HostBytes, KernelHandle, MemoryHandle, Place, QueueHandle, RawArg, Rows,
    Transfer, Words,
};
use crate::error::catch_panic;
use crate::host::dispose;
use crate::{Error, Grid, Result};

/// One step of a queue. Whoever makes one vouches that it is sound, and submits it with the uses of memory that it
/// makes. It holds only raw handles, so it can be issued any number of times, unless it is a transfer.
#[derive(Clone)]
pub(crate) enum Operation<'a> {
    /// Takes its place in the order, and does no more.
    Nothing,
    /// An offset and a length.
    Zero(MemoryHandle, usize, usize),
    Copy(Place, Place, Rows),
    Transfer(Arc<HostTransfer>),
    /// With the word in which its checks report, if it has any.
    Launch(KernelHandle, Grid, Cow<'a, [RawArg]>, Option<Arc<Status>>),
    /// Stands for a launch that the backend has refused.
    Refused(Box<Error>),
    Native(Arc<Native>),
    Graph(Arc<Captured>),
    /// Only for a graph.
    WaitForWords(Arc<Words>),
    /// Only for a graph.
    Exchange(Arc<(Arc<dyn Fabric>, FabricGroup)>),
    /// Notes the device's time.
    Stamp(Arc<OnceLock<Stamp>>),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TransferDirection {
    Upload,
    Download,
}

/// A copy between a buffer and host memory that the backend's request will own.
pub(crate) struct HostTransfer {
    direction: TransferDirection,
    memory: MemoryHandle,
    offset: usize,
    bytes: usize,
    state: Mutex<TransferState>,
}

#[derive(Default)]
struct TransferState {
    /// Until the backend has it.
    host: Option<HostBytes>,
    /// From then until the timeline has it.
    request: Option<Box<dyn Transfer>>,
    /// What keeps the host's memory if the backend's call failed, and may have left a copy behind.
    owner: Option<Arc<dyn Send + Sync>>,
}

/// A user's closure over raw handles.
pub(crate) struct Native {
    name: String,
    args: Vec<RawArg>,
    /// `None` only while this is dropped.
    call: Mutex<Option<NativeCall>>,
}

type NativeCall = Box<dyn FnMut(QueueHandle) -> Result<()> + Send>;

/// Operations that a backend has made into one.
pub(crate) struct Captured {
    graph: Box<dyn Graph>,
    len: usize,
    tally: Tally,
    statuses: Vec<Arc<Status>>,
}

/// What operations add to the counters.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    launches: usize,
    copies: usize,
    uploaded: usize,
    downloaded: usize,
    pub(crate) from_peers: usize,
}

impl Tally {
    pub(crate) fn count(&self, runtime: &Runtime) {
        let counts = &runtime.counts;
        counts.launches.add(self.launches);
        counts.copies.add(self.copies);
        counts.bytes_uploaded.add(self.uploaded);
        counts.bytes_downloaded.add(self.downloaded);
        counts.bytes_from_peers.add(self.from_peers);
    }
}

impl Operation<'_> {
    pub(crate) fn copy(from: Place, to: Place, bytes: usize) -> Self {
        Self::copy_rows(from, to, Rows::new(1, bytes))
    }

    pub(crate) fn copy_rows(from: Place, to: Place, rows: Rows) -> Self {
        if rows.count == 0 || rows.len == 0 { Self::Nothing } else { Self::Copy(from, to, rows) }
    }

    pub(crate) fn transfer(direction: TransferDirection, span: Span<'_>, host: HostBytes) -> Self {
        if span.bytes == 0 {
            return Self::Nothing;
        }
        Self::Transfer(Arc::new(HostTransfer {
            direction,
            memory: span.allocation().memory.handle,
            offset: span.offset,
            bytes: span.bytes,
            state: Mutex::new(TransferState { host: Some(host), ..TransferState::default() }),
        }))
    }

    pub(crate) fn zero(span: Span<'_>) -> Self {
        if span.bytes == 0 {
            Self::Nothing
        } else {
            Self::Zero(span.allocation().memory.handle, span.offset, span.bytes)
        }
    }

    pub(crate) fn native(name: &str, args: Vec<RawArg>, call: NativeCall) -> Self {
        Self::Native(Arc::new(Native { name: name.into(), args, call: Mutex::new(Some(call)) }))
    }

    pub(crate) fn to_static(&self) -> Operation<'static> {
        match self.clone() {
            Self::Nothing => Operation::Nothing,
            Self::Zero(memory, offset, bytes) => Operation::Zero(memory, offset, bytes),
            Self::Copy(from, to, rows) => Operation::Copy(from, to, rows),
            Self::Launch(kernel, grid, args, status) => {
                Operation::Launch(kernel, grid, args.into_owned().into(), status)
            }
            Self::Transfer(transfer) => Operation::Transfer(transfer),
            Self::Refused(error) => Operation::Refused(error),
            Self::Native(native) => Operation::Native(native),
            Self::Graph(captured) => Operation::Graph(captured),
            Self::WaitForWords(words) => Operation::WaitForWords(words),
            Self::Exchange(exchange) => Operation::Exchange(exchange),
            Self::Stamp(stamp) => Operation::Stamp(stamp),
        }
    }

    /// Whether it can share a node with the work before it. A launch with checks cannot, since its failure is not theirs.
    #[inline]
    pub(super) fn can_join(&self) -> bool {
        matches!(self, Self::Launch(.., None))
    }

    pub(super) fn is_transfer(&self) -> bool {
        matches!(self, Self::Transfer(_))
    }

    /// Leaves with `node` what must live as long as the work may, and returns the backend's request if there is one.
    #[inline]
    pub(super) fn after_issue(&self, node: &Node, has_succeeded: bool) -> Option<Box<dyn Transfer>> {
        match self {
            Self::Native(native) => _ = node.keep(native.clone()),
            Self::Transfer(transfer) => {
                let state = std::mem::take(&mut *transfer.state.lock());
                if has_succeeded {
                    return state.request;
                }
                node.keep(state);
            }
            _ => {}
        }
        None
    }

    /// Whether a graph can hold it. A native closure is called anew each time.
    pub(crate) fn can_be_captured(&self) -> bool {
        matches!(self, Self::Zero(..) | Self::Copy(..) | Self::Launch(..))
    }

    /// Makes one operation of several, on a backend that has graphs.
    pub(crate) fn capture(runtime: &Runtime, operations: &[&Self]) -> Result<Self> {
        let mut issue = |queue| operations.iter().try_for_each(|operation| operation.call(runtime, queue));
        // SAFETY: the queue is the backend's own, and the graph is launched only with these operations' uses.
        let graph = unsafe { runtime.executor.capture(&mut issue) }?;
        let mut tally = Tally::default();
        operations.iter().for_each(|operation| operation.add_to(&mut tally));
        let statuses = operations.iter().flat_map(|operation| operation.statuses()).cloned().collect();
        Ok(Self::Graph(Arc::new(Captured { graph, len: operations.len(), tally, statuses })))
    }

    /// Makes one operation of several, each of a device that [shares the context](crate::Executor::shares_context) of `runtime`. Each follows
    /// only the earlier ones that `follows` lists for it. The caller counts what they do.
    pub(crate) fn capture_branches(
        runtime: &Runtime,
        operations: &[(&Arc<Runtime>, Self)],
        follows: &[Vec<usize>],
    ) -> Result<Self> {
        if operations.is_empty() {
            return Ok(Self::Nothing);
        }
        let mut issue = |index: usize, queue| operations[index].1.call(operations[index].0, queue);
        // SAFETY: as in `capture`, and the executors share a context.
        let graph = unsafe { runtime.executor.capture_branches(follows, &mut issue) }?;
        let statuses = operations.iter().flat_map(|(_, operation)| operation.statuses()).cloned().collect();
        Ok(Self::Graph(Arc::new(Captured {
            graph,
            len: operations.len(),
            tally: Tally::default(),
            statuses,
        })))
    }

    /// The words in which its kernels report failed checks.
    #[inline]
    pub(super) fn statuses(&self) -> &[Arc<Status>] {
        match self {
            Self::Launch(.., status) => status.as_slice(),
            Self::Graph(captured) => &captured.statuses,
            _ => &[],
        }
    }

    /// Hands it to the backend, and counts it.
    #[inline]
    pub(super) fn issue(&self, runtime: &Runtime, queue: QueueHandle) -> Result<()> {
        if let Self::Launch(kernel, grid, args, None) = self {
            runtime.counts.launches.add(1);
            // SAFETY: as in `call`. Launches take a short cut, because their cost is the one that counts.
            return unsafe { runtime.executor.launch(queue, *kernel, grid, args) };
        }
        self.issue_other(runtime, queue)
    }

    #[inline(never)]
    fn issue_other(&self, runtime: &Runtime, queue: QueueHandle) -> Result<()> {
        let mut tally = Tally::default();
        self.add_to(&mut tally);
        tally.count(runtime);
        runtime.counts.graph_launches.add(matches!(self, Self::Graph(_)).into());
        let mut outcome = Ok(());
        for status in self.statuses() {
            outcome = outcome.and(status.begin(&*runtime.executor, queue));
        }
        outcome
            .and_then(|()| self.call(runtime, queue))
            .inspect_err(|_| self.statuses().iter().for_each(|status| status.abandon()))
    }

    #[inline]
    fn call(&self, runtime: &Runtime, queue: QueueHandle) -> Result<()> {
        let executor = &*runtime.executor;
        // SAFETY: the caller keeps the queue alive, and the operation's maker vouched for the rest.
        unsafe {
            match self {
                Self::Nothing => Ok(()),
                Self::Refused(error) => Err((**error).clone()),
                Self::Zero(memory, offset, bytes) => executor.zero(queue, *memory, *offset, *bytes),
                Self::Copy(from, to, rows) if rows.is_contiguous() => {
                    executor.copy(queue, *from, *to, rows.count * rows.len)
                }
                Self::Copy(from, to, rows) => executor.copy_2d(queue, *from, *to, *rows),
                Self::Transfer(transfer) => {
                    let mut state = transfer.state.lock();
                    let host = state.host.take().expect("a transfer is issued once");
                    state.owner = Some(host.owner.clone());
                    let HostTransfer { direction, memory, offset, .. } = **transfer;
                    state.request = Some(match direction {
                        TransferDirection::Upload => executor.upload(queue, host, memory, offset)?,
                        TransferDirection::Download => executor.download(queue, memory, offset, host)?,
                    });
                    Ok(())
                }
                Self::Launch(kernel, grid, args, _) => executor.launch(queue, *kernel, grid, args),
                Self::Native(native) => {
                    let own = native.clone();
                    executor.native(queue, &native.name, &native.args, Box::new(move || own.run(queue)))
                }
                Self::Graph(captured) => captured.graph.launch(queue),
                Self::WaitForWords(words) => executor.wait_for_words(queue, words),
                Self::Exchange(exchange) => exchange.0.exchange(queue, &exchange.1),
                Self::Stamp(slot) => Stamp::take(runtime, queue).map(|stamp| _ = slot.set(stamp)),
            }
        }
    }

    #[inline]
    pub(crate) fn add_to(&self, tally: &mut Tally) {
        match self {
            Self::Launch(..) | Self::Native(_) | Self::Exchange(_) => tally.launches += 1,
            Self::Copy(from, to, rows) => {
                tally.copies += 1;
                match (from, to) {
                    (Place::Host(_), _) => tally.uploaded += rows.count * rows.len,
                    (_, Place::Host(_)) => tally.downloaded += rows.count * rows.len,
                    _ => {}
                }
            }
            Self::Transfer(transfer) => {
                tally.copies += 1;
                match transfer.direction {
                    TransferDirection::Upload => tally.uploaded += transfer.bytes,
                    TransferDirection::Download => tally.downloaded += transfer.bytes,
                }
            }
            Self::Graph(captured) => *tally = captured.tally,
            Self::Nothing | Self::Refused(_) | Self::Zero(..) | Self::WaitForWords(_) | Self::Stamp(_) => {}
        }
    }

    /// What a trace calls it. `None` if the device does no work for it.
    pub(super) fn name(&self, runtime: &Runtime) -> Option<String> {
        Some(match self {
            Self::Nothing | Self::Refused(_) | Self::WaitForWords(_) | Self::Stamp(_) => return None,
            Self::Zero(..) => "zero".into(),
            Self::Exchange(_) => "exchange".into(),
            Self::Copy(Place::Host(_), ..) => "upload".into(),
            Self::Copy(_, Place::Host(_), _) => "download".into(),
            Self::Copy(..) => "copy".into(),
            Self::Transfer(transfer) if transfer.direction == TransferDirection::Upload => "upload".into(),
            Self::Transfer(_) => "download".into(),
            Self::Launch(kernel, ..) => {
                let kernels = runtime.kernels.lock();
                let (source, _) = kernels.iter().find(|(_, handle)| *handle == kernel)?;
                source.program.as_ref().map_or(&source.name, |program| &program.name).clone()
            }
            Self::Native(native) => native.name.clone(),
            Self::Graph(captured) => format!("graph of {}", captured.len),
        })
    }

    /// Its `error`, in a form that says what failed.
    pub(super) fn named_error(&self, runtime: &Runtime, error: &Error) -> Error {
        let Some(name) = self.name(runtime).filter(|_| !matches!(error, Error::Kernel { .. })) else {
            return error.clone();
        };
        match self {
            Self::Launch(..) | Self::Native(_) => Error::Kernel { kernel: name, reason: error.to_string() },
            _ => Error::System(format!("`{name}` failed: {error}")),
        }
    }

    /// The bytes that it moves or clears.
    pub(super) fn bytes(&self) -> Option<usize> {
        match self {
            Self::Zero(.., bytes) => Some(*bytes),
            Self::Transfer(transfer) => Some(transfer.bytes),
            Self::Copy(_, _, rows) => Some(rows.count * rows.len),
            _ => None,
        }
    }
}

impl Native {
    fn run(&self, queue: QueueHandle) -> Result<()> {
        let mut call = self.call.lock();
        catch_panic(|| call.as_mut().map_or(Ok(()), |call| call(queue)))
            .unwrap_or_else(|reason| Err(Error::Kernel { kernel: self.name.clone(), reason }))
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        dispose(Box::new(self.call.get_mut().take()));
    }
}
