//! The request that library code gets for a transfer or a message.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use parking_lot::Mutex;

use crate::backend::{AsyncRequest, Status};
use crate::order::{Node, Stage};
use crate::{Completion, Result};

/// A transfer, a message or a host task in flight: the [`AsyncRequest`] that queues and communicators hand out.
///
/// It resolves to the host memory that the transfer owned, or to what the task returned. Dropping it never blocks and cancels nothing:
/// the runtime keeps that memory until the transfer has ended.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut x = device.alloc::<u32>(3)?;
///
/// let upload = queue.upload(vec![1, 2, 3], &mut x)?; // the request now owns the vector
/// let mut values = upload.await?;
///
/// values.fill(0);
/// assert_eq!(queue.download_into(&x, values)?.await?, [1, 2, 3]);
/// # Ok(()) }) }
/// ```
pub struct Request<T: Send + 'static = ()> {
    completion: Completion,
    /// The value of a request that has no value but `()`.
    value: Option<T>,
    slot: Option<Slot<T>>,
}

/// Where a value lies while its work is in flight, or where the work leaves one that it makes.
pub(crate) type Slot<T> = Arc<Mutex<Option<T>>>;

impl Request {
    pub(crate) fn of(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        Self { completion: Completion::of(nodes), value: Some(()), slot: None }
    }

    /// A request for the end of both.
    pub(crate) fn and(self, other: Self) -> Self {
        Self::of(self.nodes().chain(other.nodes()).cloned())
    }
}

impl<T: Send + 'static> Request<T> {
    pub(crate) fn with_slot(node: Arc<Node>, slot: Slot<T>) -> Self {
        Self { completion: Completion::one(node), value: None, slot: Some(slot) }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.completion.nodes()
    }

    /// An event for the end of the transfer, which leaves the value with this request.
    pub fn event(&self) -> Completion {
        self.completion.clone()
    }

    /// Tests the transfer without blocking.
    pub fn status(&self) -> Status {
        self.completion.status()
    }

    /// Blocks the thread until the transfer has ended, like [`Completion::wait`].
    pub fn wait(mut self) -> Result<T> {
        self.completion.wait().map(|()| self.take())
    }

    fn take(&mut self) -> T {
        let value = self.value.take().or_else(|| self.slot.as_ref()?.lock().take());
        value.expect("a request was polled after it resolved")
    }
}

/// The value is never pinned.
impl<T: Send + 'static> Unpin for Request<T> {}

impl<T: Send + 'static> Future for Request<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.completion.poll_unpin(cx).map_ok(|()| self.take())
    }
}

impl<T: Send + 'static> AsyncRequest for Request<T> {
    fn status(&self) -> Status {
        self.status()
    }
}

impl<T: Send + 'static> Drop for Request<T> {
    fn drop(&mut self) {
        // A backend's request lets go of its memory only when it is seen to end.
        if let Some(node) = self.nodes().find(|node| self.slot.is_some() && !node.has_reached(Stage::Done)) {
            node.note_holds_memory();
            node.watch();
        }
    }
}

impl<T: Send + 'static> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Request").field(&self.completion).finish()
    }
}
