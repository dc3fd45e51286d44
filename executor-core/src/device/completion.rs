//! The event that library code gets for submitted work.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;

use crate::Result;
use crate::backend::{Event, Status};
use crate::order::{Node, Stage, Waiter};

/// The end of some submitted work: the [`Event`] that queues hand out.
///
/// Await it on any async runtime, [`wait`](Self::wait) for it from blocking code, test it with
/// [`status`](Self::status), or drop it. The work runs in every case. Clones resolve alike.
///
/// A [job](crate::comm) waits for its work, and fails if some failed that no `Completion` or [`Request`](crate::Request) reported.
///
/// ```
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut x = device.alloc::<u32>(2)?;
/// let mut y = device.alloc::<u32>(2)?;
/// let filled = queue.upload_slice(&[1, 2], &mut x)?;
/// let cleared = device.queue()?.zero(&mut y)?;
///
/// filled.clone().and(cleared).await?;
///
/// assert!(filled.status().is_ready());
/// # Ok(()) }) }
/// ```
pub struct Completion(Waiter);

impl Completion {
    pub(crate) fn of(nodes: impl IntoIterator<Item = Arc<Node>>) -> Self {
        Self(Waiter::of(nodes))
    }

    #[inline]
    pub(crate) fn one(node: Arc<Node>) -> Self {
        Self(Waiter::one(node))
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.nodes()
    }

    /// An event for the end of both. If both fail, it has this one's error.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// Fails if the work is already known to have failed, as a launch that the driver refused is. Unlike
    /// [`status`](Self::status), it does not ask the backend.
    pub fn check(&self) -> Result<()> {
        let mut outcome = Ok(());
        for failure in self.nodes().filter_map(|node| node.failure()) {
            failure.mark_seen();
            outcome = outcome.and_then(|()| Err(failure.error().clone()));
        }
        outcome
    }

    /// Tests the work without blocking.
    pub fn status(&self) -> Status {
        if self.0.has_ended() { Poll::Ready(self.check()) } else { Poll::Pending }
    }

    /// Blocks the thread until the work has ended. It spins briefly, and then sleeps.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()?;
        self.check()
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Status {
        self.0.poll_unpin(cx).map(|()| self.check())
    }
}

impl Event for Completion {
    fn status(&self) -> Status {
        self.status()
    }
}

impl Clone for Completion {
    fn clone(&self) -> Self {
        Self::of(self.nodes().cloned())
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let done = self.nodes().all(|node| node.has_reached(Stage::Done));
        let outcome = done.then(|| self.nodes().try_for_each(|node| node.outcome()));
        f.debug_struct("Completion").field("outcome", &outcome).finish()
    }
}
