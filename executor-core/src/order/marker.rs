//! A backend's future for the end of a queue's work up to some point.

use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use parking_lot::RwLock;

use crate::Result;
use crate::backend::{Event, Status, Transfer};

pub(super) struct Marker {
    /// The number of the last operation that it covers.
    pub(super) sequence: u64,
    pub(super) is_transfer: bool,
    /// Polling needs it exclusively, and never waits for that, since a reader may be in a call that blocks.
    future: RwLock<BackendFuture>,
    /// What a poll returned, after which there must be no other.
    outcome: OnceLock<Result<()>>,
}

pub(super) enum BackendFuture {
    Event(Box<dyn Event>),
    Transfer(Box<dyn Transfer>),
}

impl Marker {
    pub(super) fn new(sequence: u64, future: BackendFuture) -> Self {
        let is_transfer = matches!(future, BackendFuture::Transfer(_));
        Self { sequence, is_transfer, future: RwLock::new(future), outcome: OnceLock::new() }
    }

    /// Calls `wait` with the event that other queues can wait for.
    pub(super) fn with_event<R>(&self, wait: impl FnOnce(&dyn Event) -> R) -> R {
        match &*self.future.read() {
            BackendFuture::Event(event) => wait(&**event),
            BackendFuture::Transfer(transfer) => wait(transfer.event()),
        }
    }

    /// Asks the backend without leaving a waker. A transfer that has ended hands its memory back.
    pub(super) fn status(&self) -> Status {
        let future = self.future.read();
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome.clone());
        }
        match &*future {
            BackendFuture::Event(event) => return event.status(),
            BackendFuture::Transfer(transfer) if transfer.status().is_pending() => return Poll::Pending,
            BackendFuture::Transfer(_) => drop(future),
        }
        self.poll(&mut Context::from_waker(Waker::noop()))
    }

    pub(super) fn poll(&self, cx: &mut Context<'_>) -> Status {
        let Some(mut future) = self.future.try_write() else {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        };
        if let Some(outcome) = self.outcome.get() {
            return Poll::Ready(outcome.clone());
        }
        let status = match &mut *future {
            BackendFuture::Event(event) => event.poll_unpin(cx),
            BackendFuture::Transfer(transfer) => transfer.poll_unpin(cx).map_ok(drop),
        };
        status.map(|outcome| self.outcome.get_or_init(|| outcome).clone())
    }
}
