//! The work that one rank answers for, so that its job ends when that work has, and fails if any failed unseen.
//!
//! A rank's devices are its own, and any on which it makes a queue or a host task. Its work is the host tasks that its
//! threads submit, and all else that is submitted to those devices while it runs. Launches cost nothing here: the end of
//! a queue's last operation is the end of them all.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use parking_lot::Mutex;

use super::{Node, Runtime, Stage, Waiter};
use crate::host::Timer;
use crate::{Error, Result};

/// How long a rank that has failed waits for a held host task while none of its other work runs. Such a task may be
/// waiting for a message that will never come.
const STALL: Duration = Duration::from_millis(500);

static SCOPES: Mutex<Vec<Weak<Scope>>> = Mutex::new(Vec::new());

thread_local! {
    static CURRENT: RefCell<Option<Arc<Scope>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Scope(Mutex<State>);

#[derive(Default)]
struct State {
    devices: Vec<Weak<Runtime>>,
    /// The last operations of queues that were held before the rank came to their device.
    inherited: Vec<Weak<Node>>,
    /// All unfinished host tasks, among others, with their names. A task is *issued* when it starts to run.
    tasks: Vec<(Arc<Node>, String)>,
    /// By number, and so the earliest first.
    unseen: BTreeMap<u64, Error>,
}

impl Scope {
    pub(crate) fn new() -> Arc<Self> {
        let scope = Arc::default();
        let mut scopes = SCOPES.lock();
        scopes.retain(|other| other.strong_count() > 0);
        scopes.push(Arc::downgrade(&scope));
        scope
    }

    /// The scope of the rank that this thread works for.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
    }

    /// Calls `body` with `scope` as this thread's.
    pub(crate) fn within<T>(scope: Option<Arc<Self>>, body: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Scope>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.replace(self.0.take());
            }
        }
        let _outer = Restore(CURRENT.replace(scope));
        body()
    }

    fn all() -> Vec<Arc<Self>> {
        SCOPES.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The scopes that have this device.
    pub(super) fn of_device(runtime: &Runtime) -> Vec<Arc<Self>> {
        let mut scopes = Self::all();
        scopes.retain(|scope| scope.has(runtime));
        scopes
    }

    fn has(&self, runtime: &Runtime) -> bool {
        self.0.lock().devices.iter().any(|device| std::ptr::eq(device.as_ptr(), runtime))
    }

    /// Makes a device one of the rank's.
    pub(crate) fn include(&self, runtime: &Arc<Runtime>) {
        if self.has(runtime) {
            return;
        }
        let mut held = runtime.lanes.unfinished_tails();
        held.retain(|node| !node.has_reached(Stage::Issued));
        let mut state = self.0.lock();
        state.devices.retain(|device| device.strong_count() > 0);
        state.devices.push(Arc::downgrade(runtime));
        state.inherited.extend(held.iter().map(Arc::downgrade));
    }

    /// Notes a host task that this thread submits, and returns the scopes that answer for it.
    pub(crate) fn note_task(runtime: &Runtime, node: &Arc<Node>, name: &str) -> Vec<Arc<Self>> {
        let scopes = Self::current().map_or_else(|| Self::of_device(runtime), |scope| vec![scope]);
        for scope in &scopes {
            let tasks = &mut scope.0.lock().tasks;
            if tasks.len() == tasks.capacity() {
                tasks.retain(|(task, _)| !task.has_reached(Stage::Done));
                tasks.reserve(tasks.len());
            }
            tasks.push((node.clone(), name.to_owned()));
        }
        scopes
    }

    pub(super) fn note_failure(&self, number: u64, error: Error) {
        self.0.lock().unseen.insert(number, error);
    }

    pub(super) fn forget_failures(numbers: &BTreeSet<u64>) {
        for scope in Self::all() {
            for number in numbers {
                let _dropped_outside_the_lock = scope.0.lock().unseen.remove(number);
            }
        }
    }

    /// Fails with the earliest failure that the program has not seen.
    pub(crate) fn check(&self) -> Result<()> {
        self.0.lock().unseen.values().next().cloned().map_or(Ok(()), Err)
    }

    fn devices(&self) -> Vec<Arc<Runtime>> {
        self.0.lock().devices.iter().filter_map(Weak::upgrade).collect()
    }

    fn unfinished_tasks(&self) -> Vec<(Arc<Node>, String)> {
        self.0.lock().tasks.iter().filter(|(task, _)| !task.has_reached(Stage::Done)).cloned().collect()
    }

    pub(crate) fn has_unfinished_tasks(&self) -> bool {
        !self.unfinished_tasks().is_empty()
    }

    pub(crate) fn has_running_task(&self) -> bool {
        self.unfinished_tasks().iter().any(|(task, _)| task.has_reached(Stage::Issued))
    }

    fn unfinished_tails(&self) -> Vec<Arc<Node>> {
        let mut tails: Vec<_> =
            self.devices().iter().flat_map(|device| device.lanes.unfinished_tails()).collect();
        let inherited = self.0.lock().inherited.clone();
        tails.retain(|tail| !inherited.iter().any(|other| other.as_ptr() == Arc::as_ptr(tail)));
        tails
    }

    /// Counts that change whenever some of the work is seen to end.
    fn progress(&self) -> (usize, u64) {
        let passed = self.devices().iter().map(|device| device.lanes.operations_passed()).sum();
        (self.unfinished_tasks().len(), passed)
    }

    /// Waits for the work that has been submitted so far. It fails if none of it ends for as long as `patience`,
    /// and no host task is running. That is the program's own code, which may take as long as the rank's function may.
    pub(crate) async fn drain(&self, patience: Duration) -> Result<()> {
        let tasks = self.unfinished_tasks().into_iter().map(|(task, _)| task);
        let work: Vec<_> = tasks.chain(self.unfinished_tails()).collect();
        loop {
            let before = self.progress();
            if ends_within(&work, patience).await {
                return Ok(());
            }
            if !self.has_running_task() && self.progress() == before {
                return Err(self.stuck(&work, patience));
            }
        }
    }

    fn stuck(&self, work: &[Arc<Node>], patience: Duration) -> Error {
        let state = |node: &Node| if node.has_reached(Stage::Issued) { "running" } else { "held" };
        let reason = |node: &Node| format!("still {} {patience:?} after its rank had ended", state(node));
        if let Some((node, task)) = self.unfinished_tasks().into_iter().next() {
            return Error::HostTask { task, reason: format!("it was {}", reason(&node)) };
        }
        let node = work.iter().find(|node| !node.has_reached(Stage::Done)).unwrap_or(&work[0]);
        let queue = node.timeline.as_ref().map_or("the host".into(), |timeline| timeline.name.lock().clone());
        Error::System(format!("work on {queue} was {}", reason(node)))
    }

    /// For a rank that has failed: lets its host tasks finish what they are writing, for as long as the work moves on.
    pub(crate) async fn finish_host_tasks(&self, patience: Duration) {
        let mut last_progress = Instant::now();
        loop {
            let before = self.progress();
            let tasks: Vec<_> = self.unfinished_tasks().into_iter().map(|(task, _)| task).collect();
            if tasks.is_empty() {
                return;
            }
            if ends_within(&tasks, STALL).await || self.progress() != before {
                last_progress = Instant::now();
                continue;
            }
            let is_active =
                self.has_running_task() || self.devices().iter().any(|device| device.lanes.is_busy());
            if (!is_active && self.progress() == before) || last_progress.elapsed() > patience {
                return;
            }
        }
    }
}

/// Waiting here does not count as seeing a failure.
async fn ends_within(work: &[Arc<Node>], limit: Duration) -> bool {
    let ended = Waiter::of(work.iter().cloned());
    matches!(select(ended, Timer::new(Instant::now(), limit)).await, Either::Left(_))
}
