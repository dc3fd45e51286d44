//! The two kinds of future: a point in a queue, and a transfer that owns something.

use std::any::Any;
use std::task::Poll;

use crate::Result;

/// The answer to a non-blocking query: still running, finished, or failed.
pub type Status = Poll<Result<()>>;

/// A point in a queue. It resolves when all work before that point has ended.
///
/// While somebody waits for the work, the core polls the event with a waker, which any thread may wake, a driver's included. An event
/// that has callbacks needs nothing more. [`Polled`](super::Polled) makes one of a driver that can only be asked.
pub trait Event: Future<Output = Result<()>> + Any + Send + Sync + Unpin {
    /// Tests the event without blocking. Once ready, the answer does not change.
    fn status(&self) -> Status;

    /// The driver's handle, for [`Executor::wait`](super::Executor::wait); 0 if there is none. A backend can also
    /// downcast its own events through [`Any`].
    fn handle(&self) -> usize {
        0
    }
}

/// A transfer or a message in flight. It resolves to whatever it owned meanwhile.
///
/// The work goes on if the request is dropped, and what it owns is released only when the work has ended.
pub trait AsyncRequest: Future + Send + Unpin + 'static {
    /// Tests the request without blocking, and without taking its value.
    fn status(&self) -> Status;
}
