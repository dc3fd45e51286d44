//! The per-device thread that issues held work.
//!
//! Held work is a task that awaits what the backend cannot wait for. Of the tasks that can run, the one submitted
//! first goes first. On an eager backend, that posts a send before a later kernel occupies the thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_task::Runnable;

use super::inbox::Inbox;
use super::{STACK_BYTES, Task, delay_exit, engine};
use crate::backend::{DeviceKind, Executor};
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long the thread spins for more work where it shares its cores with the kernels.
const CPU_SPIN: Duration = Duration::from_micros(50);

/// The handle on the thread, which ends once this is dropped and the runnable tasks have run.
pub(super) struct Issuer {
    inbox: Arc<Inbox<Tasks>>,
    /// The next place in the order of submission.
    tickets: AtomicU64,
}

#[derive(Default)]
struct Tasks {
    /// By ticket, then by arrival.
    runnable: BTreeMap<(u64, u64), Runnable>,
    arrivals: u64,
    closed: bool,
}

impl Issuer {
    /// Starts the thread, which keeps `executor` until it ends.
    pub(super) fn start(executor: Arc<dyn Executor>) -> Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let spin = if executor.info().kind == DeviceKind::Cpu { CPU_SPIN } else { engine::SPIN };
        let theirs = inbox.clone();
        let run = move || {
            while let Some(task) = next(&theirs, spin) {
                let _running = delay_exit();
                // Tasks catch the panics of the code that they call. This keeps the thread alive regardless.
                let _ = catch_panic(|| task.run());
            }
            let _running = delay_exit();
            drop(executor);
        };
        match thread::Builder::new().name("wakeline-issuer".into()).stack_size(STACK_BYTES).spawn(run) {
            Ok(_) => Ok(Self { inbox, tickets: AtomicU64::new(1) }),
            Err(error) => Err(Error::System(format!("the device's thread did not start: {error}"))),
        }
    }

    /// A task that the thread runs after those that were made before it.
    pub(super) fn in_order(&self, task: Task) -> Runnable {
        self.with_ticket(self.tickets.fetch_add(1, Ordering::Relaxed), task)
    }

    /// A task that the thread runs ahead of all those.
    pub(super) fn first(&self, task: Task) -> Runnable {
        self.with_ticket(0, task)
    }

    fn with_ticket(&self, ticket: u64, task: Task) -> Runnable {
        let inbox = self.inbox.clone();
        let schedule = move |runnable| {
            inbox.post(|tasks| {
                tasks.arrivals += 1;
                tasks.runnable.insert((ticket, tasks.arrivals), runnable);
            });
        };
        let (runnable, handle) = async_task::spawn(task, schedule);
        handle.detach();
        runnable
    }
}

fn next(inbox: &Inbox<Tasks>, spin: Duration) -> Option<Runnable> {
    let idle_since = Instant::now();
    loop {
        match inbox.check(|tasks| (tasks.runnable.pop_first(), tasks.closed)) {
            (Some((_, task)), _) => return Some(task),
            (None, true) => return None,
            (None, false) => {}
        }
        while !inbox.has_rung() && idle_since.elapsed() < spin {
            thread::yield_now();
        }
        inbox.sleep(|_| None);
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.inbox.post(|tasks| tasks.closed = true);
    }
}
