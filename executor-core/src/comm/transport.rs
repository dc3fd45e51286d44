//! The trait that carries bytes between ranks.

use std::any::Any;
use std::fmt;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::backend::{AsyncRequest, DeviceInfo, Status};
use crate::order::{Allocation, Span};
use crate::{Error, Result};

/// One send or receive in flight in a [`Transport`]. It hands its message back.
pub type Transfer = Box<dyn AsyncRequest<Output = Result<Message>>>;

/// One rank's end of a network. The core stages the data, orders the calls, and keeps the deadlines.
///
/// Messages between two ranks with one tag match in the order of the calls. A rank may send to itself. Tags are
/// below 32,768. No method may block.
///
/// # Safety
///
/// A transport only reads a message that it sends. It keeps a [`Message`] for as long as it may touch its memory,
/// even if the transfer is dropped, and does not touch it after the transfer has succeeded. A receive succeeds
/// only if it has written the whole message that it hands back, so a length other than the sender's is an error.
pub unsafe trait Transport: Any + Send + Sync {
    /// This rank, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn size(&self) -> usize;

    /// Whether messages may lie in this device's own memory. If not, they lie in pinned host memory.
    fn reaches(&self, _device: &DeviceInfo) -> bool {
        false
    }

    /// Starts a send.
    fn send(&self, to: usize, tag: u32, message: Message) -> Transfer;

    /// Starts a receive.
    fn receive(&self, from: usize, tag: u32, message: Message) -> Transfer;

    /// Whether it has [`receive_up_to`](Self::receive_up_to).
    fn receives_shorter_messages(&self) -> bool {
        false
    }

    /// Starts a receive that a shorter send matches too. The transfer hands the message back [truncated](Message::truncated) to the
    /// sender's length. The core calls it only if the transport [says that it has it](Self::receives_shorter_messages).
    fn receive_up_to(&self, from: usize, tag: u32, message: Message) -> Transfer {
        self.receive(from, tag, message)
    }

    /// Makes a transport among the same ranks, whose messages never match this one's. Every rank calls it in the
    /// same order, one call at a time, and only when all are sure to.
    fn duplicate(&self) -> BoxFuture<'static, Result<Arc<dyn Transport>>>;

    /// Makes this rank's transfers, those in flight and later ones, fail promptly. It may fail its peers' too.
    fn abort(&self, cause: &Error);
}

/// The staged bytes of one message. Their memory is not reused while this or a clone lives.
#[derive(Clone)]
pub struct Message {
    address: usize,
    len: usize,
    _owner: Option<Arc<dyn Send + Sync>>,
}

impl Message {
    pub(crate) fn new(span: Span<'_>) -> Self {
        Self { address: span.address(), len: span.bytes, _owner: Some(span.allocation().clone()) }
    }

    /// The first `len` bytes of pinned memory.
    pub(super) fn owning(memory: Allocation, len: usize) -> Self {
        Self { address: memory.memory.address, len, _owner: Some(Arc::new(memory)) }
    }

    /// Uninitialized memory of its own.
    pub(super) fn on_heap(len: usize) -> Self {
        let mut memory = Vec::<MaybeUninit<u8>>::with_capacity(len);
        Self { address: memory.as_mut_ptr().expose_provenance(), len, _owner: Some(Arc::new(memory)) }
    }

    /// A copy of the `parts`, end to end.
    pub(super) fn joining(parts: &[&[u8]]) -> Self {
        let mut bytes = parts.concat();
        Self {
            address: bytes.as_mut_ptr().expose_provenance(),
            len: bytes.len(),
            _owner: Some(Arc::new(bytes)),
        }
    }

    /// No bytes. The transfer of a [direct](super::direct) message hands this back.
    pub(super) const NONE: Self = Self { address: 1, len: 0, _owner: None };

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its first `len` bytes, or all if it has fewer.
    #[must_use]
    pub fn truncated(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }
}

/// Fails, with the reason, unless a receive with this much `room` can take the `sent` bytes.
pub(super) fn check_length(sent: usize, room: usize, may_be_short: bool) -> Result<(), String> {
    if sent == room || (may_be_short && sent < room) {
        return Ok(());
    }
    let at_most = if may_be_short { "at most " } else { "" };
    Err(format!("{sent} bytes were sent where {at_most}{room} were expected"))
}

/// Where a transport leaves the sender's length. The end of the transfer publishes it.
pub(super) type SentLen = Arc<AtomicUsize>;

/// A receive whose message is truncated to the sender's length.
pub(super) struct Truncating(pub(super) Transfer, pub(super) SentLen);

impl Future for Truncating {
    type Output = Result<Message>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map_ok(|message| message.truncated(self.1.load(Ordering::Relaxed)))
    }
}

impl AsyncRequest for Truncating {
    fn status(&self) -> Status {
        self.0.status()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} bytes)", self.len)
    }
}
