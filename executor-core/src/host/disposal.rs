//! Drops values whose destructors are foreign code. That may block or panic, so it gets a thread of its own.

use std::sync::{LazyLock, mpsc};
use std::thread;

use super::delay_exit;
use crate::Error;
use crate::error::{Cause, catch_panic};

pub(crate) fn dispose(value: Box<dyn Send>) {
    static DISPOSAL: LazyLock<mpsc::Sender<Box<dyn Send>>> = LazyLock::new(|| {
        let (sender, values) = mpsc::channel();
        let run = move || {
            for value in values {
                let _running = delay_exit();
                let _ = catch_panic(|| drop(value));
            }
        };
        // Without the thread, sending fails, and the value is dropped here after all.
        let _ = thread::Builder::new().name("wakeline-disposal".into()).spawn(run);
        sender
    });
    // In a simulation, another thread would make the order depend on timing.
    if super::current().is_some() {
        let _ = catch_panic(|| drop(value));
    } else {
        let _ = DISPOSAL.send(value);
    }
}

/// A value that is [`dispose`]d of wherever it is dropped.
pub(crate) struct Disposed<T: Send + 'static>(Option<T>);

impl<T: Send> Disposed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Drop for Disposed<T> {
    fn drop(&mut self) {
        dispose(Box::new(self.0.take()));
    }
}

type AnyError = dyn std::error::Error + Send + Sync;

impl AsRef<AnyError> for Disposed<Box<AnyError>> {
    fn as_ref(&self) -> &AnyError {
        self.0.as_deref().expect("only the drop takes it")
    }
}

impl Error {
    /// Carries any error through Wakeline, so that whoever awaits the work can [get it back](Cause::downcast_ref).
    pub fn other(cause: impl Into<Box<AnyError>>) -> Self {
        // The runtime drops errors under its locks, where the program's destructor must not run.
        Self::Other(Cause::new(Disposed::new(cause.into())))
    }
}
