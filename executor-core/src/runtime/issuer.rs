//! The per-device thread that issues held work.
//!
//! Held work is a task that awaits what the backend cannot wait for. Of the tasks that can run, the one submitted
//! first goes first. On an eager backend, that posts a send before a later kernel occupies the thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use async_task::Runnable;
use parking_lot::{Condvar, Mutex};

use super::{engine, exit};
use crate::backend::{DeviceKind, Executor};
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long the thread spins for more work where it shares its cores with the kernels.
const CPU_SPIN: Duration = Duration::from_micros(50);

/// The handle on the thread, which ends once this is dropped and the runnable tasks have run.
pub(crate) struct Issuer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    work: Condvar,
    /// A hint that spares the spinning thread the lock. `state` is what counts.
    signalled: AtomicBool,
}

#[derive(Default)]
struct State {
    /// By ticket, then by arrival.
    runnable: BTreeMap<(u64, u64), Runnable>,
    arrivals: u64,
    closed: bool,
}

impl Issuer {
    /// Starts the thread, which keeps `executor` until it ends.
    pub(super) fn start(executor: Arc<dyn Executor>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let spin = if executor.info().kind == DeviceKind::Cpu { CPU_SPIN } else { engine::SPIN };
        let theirs = shared.clone();
        let run = move || {
            while let Some(task) = theirs.next(spin) {
                let _running = exit::delay();
                // Tasks catch the panics of the code that they call. This keeps the thread alive regardless.
                let _ = catch_panic(|| task.run());
            }
            let _running = exit::delay();
            drop(executor);
        };
        match thread::Builder::new().name("wakeline-issuer".into()).stack_size(8 << 20).spawn(run) {
            Ok(_) => Ok(Self(shared)),
            Err(error) => Err(Error::System(format!("the device's thread did not start: {error}"))),
        }
    }

    /// Runs `task` on the device's thread. Unless it is for the `background`, the calling thread runs it until it
    /// first has to wait.
    pub(crate) fn run(&self, ticket: u64, background: bool, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.spawn(ticket, task);
        if background {
            task.schedule();
        } else {
            task.run();
        }
    }

    /// Runs `task` on the device's thread alone, ahead of all held work.
    pub(crate) fn defer(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.run(0, true, task);
    }

    fn spawn(&self, ticket: u64, task: impl Future<Output = ()> + Send + 'static) -> Runnable {
        let shared = self.0.clone();
        let schedule = move |runnable| {
            shared.signal(|state| {
                state.arrivals += 1;
                state.runnable.insert((ticket, state.arrivals), runnable);
            });
        };
        let (runnable, handle) = async_task::spawn(task, schedule);
        handle.detach();
        runnable
    }
}

impl Shared {
    fn signal(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.signalled.store(true, Ordering::Relaxed);
        self.work.notify_one();
    }

    fn next(&self, spin: Duration) -> Option<Runnable> {
        let idle_since = Instant::now();
        loop {
            let mut state = self.state.lock();
            self.signalled.store(false, Ordering::Relaxed);
            if let Some((_, task)) = state.runnable.pop_first() {
                return Some(task);
            }
            if state.closed {
                return None;
            }
            if idle_since.elapsed() >= spin {
                self.work.wait(&mut state);
                continue;
            }
            drop(state);
            while !self.signalled.load(Ordering::Relaxed) && idle_since.elapsed() < spin {
                thread::yield_now();
            }
        }
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.0.signal(|state| state.closed = true);
    }
}
