//! Progress under an MPI that only the program's own thread may call.
//!
//! Other threads leave their operations here, and wake whatever that thread is waiting on. It starts and tests them, in
//! order, whenever it polls or waits for Wakeline's work. The progress engine keeps waking it while any is unfinished.

use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::transport::Operation;
use crate::runtime::engine;
use crate::runtime::pump::{self, Pump};

pub(super) struct Confinement {
    thread: ThreadId,
    /// The unfinished ones. `None` once closed.
    operations: Mutex<Option<Vec<Arc<Operation>>>>,
    wakers: Mutex<Vec<Waker>>,
}

impl Confinement {
    /// Confines MPI to this thread.
    pub(super) fn here() -> Arc<Self> {
        let operations = Mutex::new(Some(Vec::new()));
        let this = Arc::new(Self { thread: thread::current().id(), operations, wakers: Mutex::default() });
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

    pub(super) fn close(&self) {
        let operations = self.operations.lock().take();
        operations.iter().flatten().for_each(|operation| operation.give_up());
    }
}

impl Pump for Confinement {
    fn run(&self, waker: Option<&Waker>) {
        if let Some(waker) =
            waker.filter(|waker| !self.wakers.lock().iter().any(|other| other.will_wake(waker)))
        {
            let waker = waker.clone();
            self.wakers.lock().push(waker);
        }
        let Some(mut operations) = self.operations.lock().as_mut().map(std::mem::take) else { return };
        operations.retain(|operation| operation.advance().is_pending());
        if let Some(newer) = &mut *self.operations.lock() {
            newer.splice(..0, operations);
        }
    }
}
