//! The per-device thread that issues held work.
//!
//! Held work is a task that awaits what the backend cannot wait for. Of the tasks that can run, the one submitted
//! first goes first. On an eager backend, that posts a send before a later kernel occupies the thread. A device with
//! a scheduler has no thread, and the scheduler chooses among its tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_task::Runnable;

use super::inbox::Inbox;
use super::{engine, exit};
use crate::backend::{DeviceKind, Executor, Scheduler};
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long the thread spins for more work where it shares its cores with the kernels.
const CPU_SPIN: Duration = Duration::from_micros(50);

/// The handle on the thread, which ends once this is dropped and the runnable tasks have run.
pub(crate) struct Issuer {
    runner: Runner,
    /// The next place in the order of submission.
    tickets: AtomicU64,
}

enum Runner {
    Thread(Arc<Inbox<Tasks>>),
    Scheduler(Scheduler),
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
        if let Some(scheduler) = executor.scheduler() {
            return Ok(Self::on(Runner::Scheduler(scheduler.clone())));
        }
        let inbox = Arc::new(Inbox::default());
        let spin = if executor.info().kind == DeviceKind::Cpu { CPU_SPIN } else { engine::SPIN };
        let theirs = inbox.clone();
        let run = move || {
            while let Some(task) = next(&theirs, spin) {
                let _running = exit::delay();
                // Tasks catch the panics of the code that they call. This keeps the thread alive regardless.
                let _ = catch_panic(|| task.run());
            }
            let _running = exit::delay();
            drop(executor);
        };
        match thread::Builder::new().name("wakeline-issuer".into()).stack_size(8 << 20).spawn(run) {
            Ok(_) => Ok(Self::on(Runner::Thread(inbox))),
            Err(error) => Err(Error::System(format!("the device's thread did not start: {error}"))),
        }
    }

    fn on(runner: Runner) -> Self {
        Self { runner, tickets: AtomicU64::new(1) }
    }

    /// Runs `task` on the device's thread. Unless it is for the `background`, the calling thread runs it until it
    /// first has to wait.
    pub(crate) fn run(&self, background: bool, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.spawn(self.tickets.fetch_add(1, Ordering::Relaxed), task);
        if background {
            task.schedule();
        } else {
            task.run();
        }
    }

    /// Runs `task` on the device's thread alone, ahead of all held work.
    pub(crate) fn defer(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(0, task).schedule();
    }

    fn spawn(&self, ticket: u64, task: impl Future<Output = ()> + Send + 'static) -> Runnable {
        let inbox = match &self.runner {
            Runner::Thread(inbox) => inbox.clone(),
            Runner::Scheduler(scheduler) => return scheduler.task(task),
        };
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
        if let Runner::Thread(inbox) = &self.runner {
            inbox.post(|tasks| tasks.closed = true);
        }
    }
}
