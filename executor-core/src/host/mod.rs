//! Threads, timers, waiting and polling.
//!
//! The runtime starts no thread and blocks on nothing but through a [`Host`]. A device from [`Device::new`](crate::Device::new) has the
//! real one: a thread of its own for held work, and the process's progress engine. The simulator passes another to
//! [`Device::with_host`](crate::Device::with_host), which runs all of that in an order that a seed chooses. Deadlines go by the
//! real clock under either.

mod disposal;
pub(crate) mod engine;
pub(crate) mod exit;
mod inbox;
mod issuer;
pub(crate) mod parallel;
mod polled;
mod pool;
pub(crate) mod pump;
mod ranks;
pub(crate) mod sync;
mod system;
mod timer;
mod unblock;

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};

pub(crate) use disposal::{Disposed, dispose};
pub use exit::delay_exit;
pub use parallel::map_parallel;
pub use polled::{Polled, StatusQuery};
pub use pool::in_pool;
pub use ranks::run_rank_threads;
pub(crate) use system::SystemHost;
pub(crate) use timer::Timer;
pub(crate) use unblock::start_polling;
pub use unblock::unblock;

use crate::Result;

/// The stack of a thread that may run kernels, whose shared arrays and lanes' values live there.
pub const STACK_BYTES: usize = 8 << 20;

/// A future that a [`Host`] runs to its end.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The function of one thread. It does not panic.
pub type ThreadBody<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Where a [`Task`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// On the calling thread until it first has to wait, and then on the device's. It may call the backend, and so block.
    Inline,
    /// On the device's thread alone, after the tasks that were spawned before it.
    Background,
    /// On the device's thread, ahead of all others.
    Urgent,
    /// With the tasks that never block, which only observe events and wake others.
    Progress,
}

/// What a thread is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadKind {
    /// One [host task](crate::Queue::host_task), which is a piece of work.
    HostTask,
    /// A [background task](crate::comm::Communicator::spawn), which is a part of the program.
    Background,
}

/// What runs the runtime's tasks and threads. Only a simulator needs to implement it.
///
/// The methods with defaults are for a host that [takes turns](Self::takes_turns).
pub trait Host: Any + Send + Sync {
    /// Runs a task.
    fn spawn(&self, task: Task, placement: Placement);

    /// Runs `body` on a thread where it may block. `name` says what it is, for reports.
    fn spawn_thread(&self, name: String, kind: ThreadKind, body: ThreadBody<'static>) -> io::Result<()>;

    /// Runs each rank of an in-process job on a thread of its own, and returns when all have ended. It calls `not_started` for a
    /// rank whose thread could not be started.
    fn run_ranks(&self, ranks: Vec<ThreadBody<'_>>, not_started: &(dyn Fn(usize, io::Error) + Sync));

    /// Blocks this thread until `future` resolves. It fails if that can never happen.
    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) -> Result<()>;

    /// Whether it runs one thread or task at a time. The runtime then never spins, describes its work for reports, and checks that
    /// ranks call the same collectives. The answer never changes.
    fn takes_turns(&self) -> bool {
        false
    }

    /// Marks a point at which others may run before the caller goes on.
    fn offer_turn(&self) {}

    /// Lets at least one other thread or task run, and says whether there was one.
    fn let_others_run(&self) -> bool {
        false
    }

    /// Makes a choice that the program must not depend on, such as whether small sends wait for their receives.
    fn toss_coin(&self) -> bool {
        true
    }

    /// Makes this host and the `others`, whose devices are about to be the ranks of one job, take their turns together.
    fn merge(&self, _others: &[&dyn Host]) -> Result<()> {
        Ok(())
    }

    /// Says that some of this host's work follows `earlier`.
    fn note_dependency(&self, _earlier: &Arc<dyn WorkState>) {}

    /// Says that something other than this host will end `work`, as a rank in another process does.
    fn note_outside(&self, _work: &Arc<dyn WorkState>) {}

    /// Says that a future on this thread is about to wait for `work`. It returns whether the future must ask to be polled again
    /// instead, because nothing else would move the work on. It is called on the thread's host if it has one, and else on the work's.
    fn before_waiting(&self, _work: &Arc<dyn WorkState>) -> bool {
        false
    }

    /// Says that a send or a receive is about to be posted. An error fails the message.
    fn before_message(&self) -> Result<()> {
        Ok(())
    }
}

/// A piece of work, as a [`Host`] that takes turns sees it.
pub trait WorkState: Send + Sync {
    /// Whether it has ended.
    fn is_done(&self) -> bool;

    /// Whether one of the program's futures is waiting for it.
    fn is_awaited(&self) -> bool;

    /// Whether a backend's queue has it, and so will end it with no more help.
    fn is_running(&self) -> bool;

    /// Whether it is a [`Gate`](crate::Gate), which only the program can end.
    fn is_gate(&self) -> bool;

    /// The host of its device, if that takes turns.
    fn host(&self) -> Option<&dyn Host>;

    /// What it is, if it has such a host.
    fn description(&self) -> Option<String>;

    /// The work that it follows, if it has such a host.
    fn dependencies(&self) -> &[Weak<dyn WorkState>];
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Host>>> = const { RefCell::new(None) };
}

/// Calls `body` with `host` as this thread's, so that the waits in `body` go through it. A host that takes turns does so for its
/// threads and tasks.
pub fn enter<T>(host: Arc<dyn Host>, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<dyn Host>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.replace(self.0.take());
        }
    }
    let _outer = Restore(CURRENT.replace(Some(host)));
    body()
}

/// The host that has [entered](enter) this thread.
pub(crate) fn current() -> Option<Arc<dyn Host>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Blocks this thread on `future`. It fails only if the thread's host finds a deadlock.
pub(crate) fn block_on<F: Future>(future: F) -> Result<F::Output> {
    let Some(host) = current() else { return Ok(pollster::block_on(future)) };
    let mut output = None;
    host.block_on(std::pin::pin!(async { output = Some(future.await) }))?;
    Ok(output.expect("the future has resolved"))
}
