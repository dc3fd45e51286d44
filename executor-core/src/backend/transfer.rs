//! Uploads and downloads, which own their host memory while they are in flight.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;

use super::{AsyncRequest, Event, Status};
use crate::Result;

/// The host's side of an upload or a download. The memory stays valid, and nothing else uses it, until this is dropped.
pub struct HostBytes {
    address: usize,
    len: usize,
    pub(crate) owner: Arc<dyn Send + Sync>,
}

impl HostBytes {
    /// `owner` keeps the bytes at `address`.
    pub(crate) fn new(address: usize, len: usize, owner: Arc<dyn Send + Sync>) -> Self {
        Self { address, len, owner }
    }

    /// The address of the first byte, with exposed provenance.
    pub fn address(&self) -> usize {
        self.address
    }

    /// The number of bytes.
    #[allow(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }
}

/// An upload or a download in flight: an [`AsyncRequest`] that hands its [`HostBytes`] back once the copy has ended.
///
/// It resolves only after all earlier work on its queue has ended, and the core takes an error from it as a fault.
pub trait Transfer: AsyncRequest<Output = Result<HostBytes>> + Sync {
    /// The point in the queue at which the device has done its part, for other queues to [wait](super::Executor::wait) for. It is
    /// still there after the request has resolved.
    fn event(&self) -> &dyn Event;
}

/// The [`Transfer`] of a copy that has ended when an event has. If it is dropped before it has succeeded, it leaks the memory.
pub struct EventTransfer {
    event: Box<dyn Event>,
    bytes: Option<HostBytes>,
}

impl EventTransfer {
    /// A request that resolves to `bytes` when `event` does.
    pub fn new(event: Box<dyn Event>, bytes: HostBytes) -> Self {
        Self { event, bytes: Some(bytes) }
    }
}

impl Future for EventTransfer {
    type Output = Result<HostBytes>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.event
            .poll_unpin(cx)
            .map_ok(|()| self.bytes.take().expect("a future was polled after it resolved"))
    }
}

impl AsyncRequest for EventTransfer {
    fn status(&self) -> Status {
        self.event.status()
    }
}

impl Transfer for EventTransfer {
    fn event(&self) -> &dyn Event {
        &*self.event
    }
}

impl Drop for EventTransfer {
    fn drop(&mut self) {
        std::mem::forget(self.bytes.take());
    }
}

impl fmt::Debug for HostBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBytes({})", self.len)
    }
}

impl fmt::Debug for EventTransfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventTransfer").field(&self.bytes).finish()
    }
}
