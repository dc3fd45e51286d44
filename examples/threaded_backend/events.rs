//! The backend's two futures. A worker wakes them when it gets to their place in its queue, so nothing ever polls for that.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::task::AtomicWaker;
use wakeline::Result;
use wakeline::backend::{AsyncRequest, Event, HostBytes, Status, Transfer};

/// A point in a queue. The worker and the core each have a clone.
#[derive(Clone, Default)]
pub(crate) struct Point(Arc<(OnceLock<Result<()>>, AtomicWaker)>);

impl Point {
    /// The worker's callback.
    pub(crate) fn reach(&self, outcome: Result<()>) {
        let (slot, waker) = &*self.0;
        slot.get_or_init(|| outcome);
        waker.wake();
    }

    /// Blocks another queue's worker until then.
    pub(crate) fn wait(&self) {
        self.0.0.wait();
    }
}

impl Future for Point {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Status {
        // Before the look, so that a callback in between still wakes.
        self.0.1.register(cx.waker());
        self.status()
    }
}

impl Event for Point {
    fn status(&self) -> Status {
        self.0.0.get().cloned().map_or(Poll::Pending, Poll::Ready)
    }
}

/// An upload or a download. The worker owns the host's memory while it copies, and leaves it in `returned`.
#[derive(Clone, Default)]
pub(crate) struct Copying {
    pub(crate) end: Point,
    pub(crate) returned: Arc<Mutex<Option<HostBytes>>>,
}

impl Future for Copying {
    type Output = Result<HostBytes>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.end
            .poll_unpin(cx)
            .map_ok(|()| self.returned.lock().unwrap().take().expect("the worker has left it"))
    }
}

impl AsyncRequest for Copying {
    fn status(&self) -> Status {
        self.end.status()
    }
}

impl Transfer for Copying {
    fn event(&self) -> &dyn Event {
        &self.end
    }
}
