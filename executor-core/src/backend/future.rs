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
///
/// ```
/// use std::pin::Pin;
/// use std::sync::{Arc, OnceLock};
/// use std::task::{Context, Poll};
///
/// use futures::task::AtomicWaker;
/// use wakeline_core::backend::{Event, Status};
///
/// #[derive(Default)]
/// struct Signal {
///     outcome: OnceLock<wakeline_core::Result<()>>,
///     waker: AtomicWaker,
/// }
///
/// struct CallbackEvent(Arc<Signal>);
///
/// impl Event for CallbackEvent {
///     fn status(&self) -> Status {
///         self.0.outcome.get().cloned().map_or(Poll::Pending, Poll::Ready)
///     }
/// }
///
/// impl Future for CallbackEvent {
///     type Output = wakeline_core::Result<()>;
///
///     fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Status {
///         // The waker is registered first, so that a callback between these lines still wakes it.
///         self.0.waker.register(context.waker());
///         self.status()
///     }
/// }
///
/// let signal = Arc::new(Signal::default());
/// let event = CallbackEvent(signal.clone());
/// // This thread stands for the driver's callback.
/// std::thread::spawn(move || {
///     signal.outcome.get_or_init(|| Ok(()));
///     signal.waker.wake();
/// });
/// assert_eq!(pollster::block_on(event), Ok(()));
/// ```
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
/// The work goes on if the request is dropped, and what it owns is released only when the work has ended. A backend can make one with
/// [`Polled::request`](super::Polled::request) or [`EventTransfer`](super::EventTransfer).
///
/// ```
/// use wakeline_core::{AsyncRequest, Gate};
///
/// let queue = wakeline_reference::open()?.queue()?;
/// let x = queue.upload_new(vec![1u32, 2])?;
/// let gate = Gate::new();
/// queue.follow(&gate.event())?;
///
/// let download = queue.download(&x)?;
/// assert!(AsyncRequest::status(&download).is_pending());
/// gate.open();
/// assert_eq!(*pollster::block_on(download)?, [1, 2]);
/// # Ok::<(), wakeline_core::Error>(())
/// ```
pub trait AsyncRequest: Future + Send + Unpin + 'static {
    /// Tests the request without blocking, and without taking its value.
    fn status(&self) -> Status;
}
