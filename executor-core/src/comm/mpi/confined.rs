//! Progress under an MPI that only the program's own thread may call.
//!
//! Other threads leave their operations here, and wake whatever that thread is waiting on. It starts and tests them, in
//! order, whenever it polls or waits for Wakeline's work. The progress engine keeps waking it while any is unfinished.

use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::transport::Operation;
use crate::host::engine;
use crate::host::pump::{self, Pump};

/// Past this many wakers, all are woken, which lets go of those whose futures have gone.
const FEW_WAKERS: usize = 16;
/// But no more often than this, or many live futures would wake each other for ever.
const PURGE_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Confinement {
    thread: ThreadId,
    /// The unfinished ones. `None` once closed.
    operations: Mutex<Option<Vec<Arc<Operation>>>>,
    wakers: Mutex<Vec<Waker>>,
    last_purge: Mutex<Instant>,
}

impl Confinement {
    /// Confines MPI to this thread.
    pub(super) fn here() -> Arc<Self> {
        let operations = Mutex::new(Some(Vec::new()));
        let this = Arc::new(Self {
            thread: thread::current().id(),
            operations,
            wakers: Mutex::default(),
            last_purge: Mutex::new(Instant::now()),
        });
        pump::install(Arc::<Self>::downgrade(&this));
        this
    }

    pub(super) fn is_here(&self) -> bool {
        self.thread == thread::current().id()
    }

    pub(super) fn add(&self, operation: Arc<Operation>) {
        match &mut *self.operations.lock() {
            Some(operations) => operations.push(operation),
            None => operation.give_up(),
        }
    }

    /// Asks the thread to come and make progress.
    pub(super) fn call(&self) {
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(engine::wake);
    }

    fn remember(&self, waker: &Waker) {
        if self.wakers.lock().iter().rev().take(FEW_WAKERS).any(|other| other.will_wake(waker)) {
            return;
        }
        if self.wakers.lock().len() > FEW_WAKERS && self.last_purge.lock().elapsed() > PURGE_INTERVAL {
            self.call();
            *self.last_purge.lock() = Instant::now();
        }
        let waker = waker.clone();
        self.wakers.lock().push(waker);
    }

    pub(super) fn close(&self) {
        let operations = self.operations.lock().take();
        operations.iter().flatten().for_each(|operation| operation.give_up());
    }
}

impl Pump for Confinement {
    fn run(&self, waker: Option<&Waker>) {
        if let Some(waker) = waker {
            self.remember(waker);
        }
        let Some(mut operations) = self.operations.lock().as_mut().map(std::mem::take) else { return };
        operations.retain(|operation| operation.advance().is_pending());
        if let Some(newer) = &mut *self.operations.lock() {
            newer.splice(..0, operations);
        }
    }
}
