//! A simulated queue: a task that runs one command each time that the scheduler chooses it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use futures::channel::{mpsc, oneshot};
use futures::future::Shared;
use futures::{FutureExt, StreamExt};
use wakeline_core::backend::{
    Access, Event, FabricGroup, KernelSource, NativeCall, Place, RawArg, Status, Words,
};
use wakeline_core::{Error, Result};

use super::fabric::SimFabric;
use super::faults::{Fault, Faults};
use super::heap::{Heap, poison};
use super::words::{wait_for, wake_those_that_can_end};
use crate::memory::pointer;

/// What the queues of one device share.
pub(super) struct Hardware {
    pub(super) heap: Heap,
    pub(super) faults: Arc<Faults>,
    pub(super) fault: OnceLock<Error>,
}

/// What a graph can hold.
#[derive(Clone)]
pub(super) enum Work {
    Copy(Place, Place, usize),
    Zero(Place, usize),
    Launch(Arc<KernelSource>, Vec<RawArg>),
    WaitForWords(Words),
    Exchange(SimFabric, FabricGroup),
}

pub(super) enum Command {
    Work(Work),
    Native(NativeCall, Vec<RawArg>),
    Signal(Arc<OnceLock<Result<()>>>, oneshot::Sender<()>),
    Wait(Point),
}

/// A recorded event.
#[derive(Clone)]
pub(super) struct Point {
    outcome: Arc<OnceLock<Result<()>>>,
    /// For the queues that wait for it.
    passed: Shared<oneshot::Receiver<()>>,
    /// The same for its own future, which uses this one up.
    awaited: Shared<oneshot::Receiver<()>>,
}

impl Point {
    /// An event, and the command that ends it.
    pub(super) fn new() -> (Self, Command) {
        let outcome = Arc::new(OnceLock::new());
        let (sender, receiver) = oneshot::channel();
        let passed = receiver.shared();
        (Self { outcome: outcome.clone(), awaited: passed.clone(), passed }, Command::Signal(outcome, sender))
    }

    pub(super) fn wait(&self) -> Command {
        Command::Wait(Self { awaited: self.passed.clone(), ..self.clone() })
    }
}

impl Future for Point {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Status {
        let _sender_was_dropped = ready!(self.awaited.poll_unpin(cx));
        Poll::Ready(
            self.outcome
                .get()
                .cloned()
                .unwrap_or_else(|| Err(Error::DeviceFault("a queue has stopped".into()))),
        )
    }
}

impl Event for Point {
    fn status(&self) -> Status {
        self.outcome.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}

/// The address, size and access of each buffer.
fn buffers(args: &[RawArg]) -> impl Iterator<Item = (usize, usize, Access)> {
    args.iter().filter_map(|arg| match *arg {
        RawArg::Buffer { memory, offset, bytes, access, .. } if bytes > 0 => {
            Some((memory.0 + offset, bytes, access))
        }
        _ => None,
    })
}

impl Command {
    /// Where each range that it uses starts.
    pub(super) fn addresses(&self) -> Vec<usize> {
        match self {
            Self::Work(Work::Copy(from, to, _)) => vec![from.address(), to.address()],
            Self::Work(Work::Zero(place, _)) => vec![place.address()],
            Self::Work(Work::Launch(_, args)) | Self::Native(_, args) => {
                buffers(args).map(|buffer| buffer.0).collect()
            }
            Self::Work(Work::Exchange(_, group)) => {
                group.sends.iter().chain(&group.receives).map(|message| message.address).collect()
            }
            Self::Work(Work::WaitForWords(_)) | Self::Signal(..) | Self::Wait(_) => Vec::new(),
        }
    }
}

impl Hardware {
    pub(super) fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Faults the device for something that the program did.
    pub(super) fn violate(&self, why: String) {
        self.faults.note_violation(self.fault.get_or_init(|| Error::DeviceFault(why)));
    }

    pub(super) async fn serve(self: Arc<Self>, mut commands: mpsc::UnboundedReceiver<Command>) {
        while let Some(command) = commands.next().await {
            let addresses = command.addresses();
            match command {
                Command::Signal(outcome, passed) => {
                    outcome.get_or_init(|| self.check());
                    drop(passed);
                }
                // The event may be another device's, whose fault this one then shares.
                Command::Wait(point) => {
                    if let Err(fault) = point.await {
                        self.fault.get_or_init(|| fault);
                    }
                }
                Command::Work(Work::WaitForWords(words)) if self.check().is_ok() => {
                    // SAFETY: the core vouched for the words when the wait was queued.
                    unsafe { wait_for(&words) }.await
                }
                Command::Work(Work::Exchange(fabric, group)) if self.check().is_ok() => {
                    // SAFETY: the core vouched for the group when it was captured, and all that it follows has run.
                    let outcome = unsafe { fabric.run(&group) }.await;
                    self.run(|| outcome);
                }
                // SAFETY: the core vouched for the work when it was queued, and all that it follows has run.
                Command::Work(work) => self.run(|| unsafe { work.run() }),
                Command::Native(call, args) => self.run(|| {
                    // SAFETY: as above.
                    unsafe { spoil_overwritten(&args) };
                    call()
                }),
            }
            self.heap.count_users(&addresses, -1);
            give_way().await;
        }
    }

    /// Work that fails here can no longer fail alone, since what follows it is queued. So it is a fault, as on a GPU.
    fn run(&self, work: impl FnOnce() -> Result<()>) {
        if self.check().is_err() {
            return;
        }
        if let Err(injected) = self.faults.pass(Fault::Device) {
            self.fault.get_or_init(|| Error::DeviceFault(injected.to_string()));
        } else if let Err(error) = work() {
            self.violate(error.to_string());
        }
    }
}

impl Work {
    /// # Safety
    ///
    /// Its memory is valid, and no conflicting work is running.
    unsafe fn run(self) -> Result<()> {
        // SAFETY: our caller makes the same promise, and all our memory is the host's.
        unsafe {
            match self {
                Self::Copy(from, to, bytes) => {
                    std::ptr::copy_nonoverlapping(pointer(from), pointer(to), bytes)
                }
                Self::Zero(place, bytes) => pointer(place).write_bytes(0, bytes),
                Self::Launch(kernel, args) => {
                    spoil_overwritten(&args);
                    kernel.run_on_host(&args)?;
                    wake_those_that_can_end();
                }
                Self::WaitForWords(_) | Self::Exchange(..) => unreachable!("the queue itself waits"),
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// As for [`Work::run`].
unsafe fn spoil_overwritten(args: &[RawArg]) {
    for (address, bytes, _) in buffers(args).filter(|(.., access)| *access == Access::Overwrite) {
        // SAFETY: the work is about to write all of this.
        unsafe { poison(address, bytes) };
    }
}

/// Goes back into the scheduler's draw.
async fn give_way() {
    let mut has_yielded = false;
    let yield_once = |cx: &mut std::task::Context<'_>| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    };
    std::future::poll_fn(yield_once).await;
}
