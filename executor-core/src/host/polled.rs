//! Makes an [`Event`] or an [`AsyncRequest`] from a non-blocking status query.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::dispose;
use super::engine::{self, Progress};
use crate::backend::{AsyncRequest, Event, Status};
use crate::error::catch_panic;
use crate::{Error, Result};

/// Asks a driver whether some work has ended. Any `Fn() -> Status` is one.
pub trait StatusQuery: Send + Sync + 'static {
    /// Answers without blocking. It runs on the progress engine too, perhaps at the same time.
    fn status(&self) -> Status;

    /// The driver's handle, for [`Event::handle`].
    fn handle(&self) -> usize {
        0
    }

    /// The work advances only while it is queried, as in most MPI libraries, so the engine should ask often.
    fn drives_progress(&self) -> bool {
        false
    }
}

impl<F: Fn() -> Status + Send + Sync + 'static> StatusQuery for F {
    fn status(&self) -> Status {
        self()
    }
}

/// A future over a [`StatusQuery`], woken by the progress engine.
///
/// As a request, it owns a value until the work ends. If it is dropped early, the engine keeps the value until
/// then. If the work fails, nothing proves that the value is out of use, so it is leaked.
///
/// ```
/// use std::task::Poll;
/// use wakeline_core::backend::Polled;
///
/// let worker = std::thread::spawn(|| ());
/// let ended = move || if worker.is_finished() { Poll::Ready(Ok(())) } else { Poll::Pending };
/// assert_eq!(pollster::block_on(Polled::request(ended, "owned")), Ok("owned"));
/// ```
pub struct Polled<Q: StatusQuery, T: Send + 'static = ()> {
    shared: Arc<Shared<Q, T>>,
    with_engine: bool,
    owns_value: bool,
}

struct Shared<Q, T> {
    query: Q,
    outcome: OnceLock<Result<()>>,
    waker: AtomicWaker,
    value: Mutex<Option<T>>,
}

impl<Q: StatusQuery> Polled<Q> {
    /// An event that resolves when the query says so.
    ///
    /// [`Executor::wait`](crate::Executor::wait) gets the query back by downcasting:
    ///
    /// ```
    /// use std::any::Any;
    /// use std::task::Poll;
    /// use wakeline_core::backend::{Event, Polled, Status, StatusQuery};
    ///
    /// struct Worker(std::thread::JoinHandle<()>);
    ///
    /// impl StatusQuery for Worker {
    ///     fn status(&self) -> Status {
    ///         if self.0.is_finished() { Poll::Ready(Ok(())) } else { Poll::Pending }
    ///     }
    /// }
    ///
    /// let worker = std::thread::spawn(|| ());
    /// let id = worker.thread().id();
    /// let event: Box<dyn Event> = Box::new(Polled::event(Worker(worker)));
    ///
    /// let polled: &Polled<Worker> = (&*event as &dyn Any).downcast_ref().unwrap();
    /// assert_eq!(polled.query().0.thread().id(), id);
    /// assert_eq!(pollster::block_on(event), Ok(()));
    /// ```
    pub fn event(query: Q) -> Self {
        let mut event = Self::request(query, ());
        event.owns_value = false;
        event
    }
}

impl<Q: StatusQuery, T: Send + 'static> Polled<Q, T> {
    /// A request that resolves to `value` when the query says so.
    pub fn request(query: Q, value: T) -> Self {
        let value = Mutex::new(Some(value));
        let shared = Arc::new(Shared { query, outcome: OnceLock::new(), waker: AtomicWaker::new(), value });
        Self { shared, with_engine: false, owns_value: true }
    }

    /// The query that it was made from.
    pub fn query(&self) -> &Q {
        &self.shared.query
    }

    /// Has the engine query it until the work ends, or until nobody has a use for that.
    fn hand_to_engine(&mut self) {
        if std::mem::replace(&mut self.with_engine, true) {
            return;
        }
        let shared = Arc::downgrade(&self.shared);
        engine::poll_until_finished(move || {
            let Some(shared) = shared.upgrade() else { return Progress::Finished };
            let progress = shared.progress();
            shared.release();
            progress
        });
    }
}

impl<Q: StatusQuery, T> Shared<Q, T> {
    fn status(&self) -> Status {
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome.clone());
        }
        let status = catch_panic(|| self.query.status())
            .unwrap_or_else(|panic| Poll::Ready(Err(Error::System(format!("a status query {panic}")))));
        status.map(|outcome| self.outcome.get_or_init(|| outcome).clone())
    }
}

impl<Q: StatusQuery, T: Send + 'static> Shared<Q, T> {
    /// Lets go of it on the engine, where foreign destructors must not run.
    fn release(self: Arc<Self>) {
        if let Some(last) = Arc::into_inner(self) {
            dispose(Box::new(last));
        }
    }

    fn progress(&self) -> Progress {
        match self.status() {
            Poll::Ready(_) => {
                self.waker.wake();
                Progress::Finished
            }
            Poll::Pending if self.query.drives_progress() => Progress::Driven,
            Poll::Pending => Progress::Waiting,
        }
    }
}

impl<Q, T> Drop for Shared<Q, T> {
    fn drop(&mut self) {
        if !matches!(self.outcome.get(), Some(Ok(()))) {
            std::mem::forget(self.value.get_mut().take());
        }
    }
}

impl<Q: StatusQuery, T: Send + 'static> Future for Polled<Q, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        // Registered before the query, so that an end in between still wakes.
        self.shared.waker.register(cx.waker());
        let status = self.shared.status();
        if status.is_pending() {
            self.hand_to_engine();
        }
        status.map_ok(|()| self.shared.value.lock().take().expect("a future was polled after it resolved"))
    }
}

impl<Q: StatusQuery> Event for Polled<Q> {
    fn status(&self) -> Status {
        self.shared.status()
    }

    fn handle(&self) -> usize {
        self.shared.query.handle()
    }
}

impl<Q: StatusQuery, T: Send + 'static> AsyncRequest for Polled<Q, T> {
    fn status(&self) -> Status {
        self.shared.status()
    }
}

impl<Q: StatusQuery, T: Send + 'static> Drop for Polled<Q, T> {
    fn drop(&mut self) {
        self.shared.waker.take();
        if !self.owns_value || self.shared.outcome.get().is_some() {
            return;
        }
        let mut kept = Some(self.shared.clone());
        engine::poll_until_finished(move || {
            let progress = kept.as_ref().map_or(Progress::Finished, |shared| shared.progress());
            if let Some(shared) = kept.take_if(|_| progress == Progress::Finished) {
                shared.release();
            }
            progress
        });
    }
}

impl<Q: StatusQuery, T: Send + 'static> fmt::Debug for Polled<Q, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Polled").field("outcome", &self.shared.outcome.get()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_request_dropped_early_keeps_its_value_until_the_work_ends() {
        let ended = Arc::new(AtomicBool::new(false));
        let flag = ended.clone();
        let query = move || if flag.load(Ordering::SeqCst) { Poll::Ready(Ok(())) } else { Poll::Pending };
        let (value, alive) = mpsc::channel::<()>();

        drop(Polled::request(query, value));
        assert_eq!(alive.try_recv(), Err(TryRecvError::Empty));

        ended.store(true, Ordering::SeqCst);
        assert_eq!(alive.recv_timeout(Duration::from_secs(30)), Err(RecvTimeoutError::Disconnected));
    }

    #[test]
    fn the_value_of_a_dropped_request_is_not_dropped_on_the_engine() {
        struct Tells(mpsc::Sender<Option<String>>);
        impl Drop for Tells {
            fn drop(&mut self) {
                self.0.send(std::thread::current().name().map(String::from)).unwrap();
                panic!("on purpose");
            }
        }
        for _ in 0..2 {
            let ended = Arc::new(AtomicBool::new(false));
            let (value, told) = mpsc::channel();
            let flag = ended.clone();
            let query = move || if flag.load(Ordering::SeqCst) { Poll::Ready(Ok(())) } else { Poll::Pending };

            drop(Polled::request(query, Tells(value)));
            ended.store(true, Ordering::SeqCst);

            assert_eq!(told.recv_timeout(Duration::from_secs(30)), Ok(Some("wakeline-disposal".into())));
        }
    }

    #[test]
    fn a_query_that_panics_is_an_error_and_leaks_the_value() {
        let (value, alive) = mpsc::channel::<()>();

        let outcome = pollster::block_on(Polled::request(|| -> Status { panic!("no driver") }, value));

        assert_eq!(outcome.unwrap_err().to_string(), "a status query panicked: no driver");
        assert_eq!(alive.try_recv(), Err(TryRecvError::Empty));
    }
}
