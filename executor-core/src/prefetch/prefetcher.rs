//! Keeps a few slots on a device filled with the pieces that will be used next.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::task::AtomicWaker;
use futures::{FutureExt, Stream};
use parking_lot::Mutex;

use super::StagingRing;
use crate::{Buffer, Completion, Error, Queue, Result, View, ViewMut};

/// Some bytes on the host.
pub trait Piece: Clone + Send + Unpin + 'static {
    /// Their number.
    fn bytes(&self) -> usize;

    /// Fills `out` from the byte `start` on, which is that of a unit. It may block.
    fn read(&self, start: usize, out: &mut [u8]) -> Result<()>;

    /// Submits the copy of all of them, if they are where the device can fetch them by itself. By default they are not.
    fn copy(&self, _link: &Queue, _to: ViewMut<'_, u8>) -> Option<Result<Completion>> {
        None
    }

    /// Keeps this many bytes, and returns the rest. Only a piece that is larger than a slot is asked, and by default that is an error.
    fn split_off(&mut self, _bytes: usize) -> Option<Self> {
        None
    }
}

/// The memory of a [`Prefetcher`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slots {
    count: usize,
    bytes: usize,
    unit_bytes: usize,
    staging_bytes: usize,
}

impl Slots {
    /// Room on the device for `count` pieces at once, of up to `units` each. A unit, such as a row, is never read in parts. A size of 0
    /// counts as 1.
    pub fn new(count: usize, units: usize, unit_bytes: usize) -> Self {
        let bytes = units.max(1).saturating_mul(unit_bytes.max(1));
        Self { count: count.max(1), bytes, unit_bytes, staging_bytes: StagingRing::FULL_SPEED_BYTES }
    }

    /// Sets the size of the [`StagingRing`].
    #[must_use]
    pub fn staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }
}

/// Where the memory of dropped pieces goes.
#[derive(Default)]
struct Returns {
    /// `None` for a slot that has no memory yet.
    slots: Mutex<Vec<Option<Buffer<u8>>>>,
    waker: AtomicWaker,
}

/// A piece in its slot. Once this is dropped and the work on it has ended, the slot takes the next.
pub struct Fetched<P> {
    piece: P,
    buffer: Option<Buffer<u8>>,
    returns: Arc<Returns>,
}

impl<P: Piece> Fetched<P> {
    /// What was requested.
    pub fn piece(&self) -> &P {
        &self.piece
    }

    /// Its bytes.
    pub fn view(&self) -> View<'_, u8> {
        self.buffer
            .as_ref()
            .and_then(|buffer| buffer.slice(..self.piece.bytes()).ok())
            .expect("the slot holds the piece")
    }

    /// Takes the whole slot for good, and the prefetcher allocates another.
    pub fn keep(mut self) -> Buffer<u8> {
        self.buffer.take().expect("only this takes it")
    }
}

impl<P> Drop for Fetched<P> {
    fn drop(&mut self) {
        self.returns.slots.lock().push(self.buffer.take());
        self.returns.waker.wake();
    }
}

/// A [`Stream`] of the pieces that have been requested, in order, each once it has arrived. It ends whenever it has given all, and goes on
/// after more requests. While you hold a [`Fetched`] for every slot it waits, so drop or keep one first.
///
/// ```
/// use futures::TryStreamExt;
/// use wakeline_core::prefetch::{Piece, Prefetcher, Slots};
///
/// #[derive(Clone)]
/// struct Word(&'static str);
///
/// impl Piece for Word {
///     fn bytes(&self) -> usize {
///         self.0.len()
///     }
///
///     fn read(&self, start: usize, out: &mut [u8]) -> wakeline_core::Result<()> {
///         out.copy_from_slice(&self.0.as_bytes()[start..][..out.len()]);
///         Ok(())
///     }
/// }
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut prefetcher = Prefetcher::new(device.queue()?, Slots::new(2, 8, 1));
/// prefetcher.request(["one", "two", "three"].map(Word));
///
/// let mut text = Vec::new();
/// while let Some(word) = prefetcher.try_next().await? {
///     text.extend_from_slice(&queue.download(word.view())?.await?);
/// }
/// assert_eq!(text, b"onetwothree");
/// # Ok(()) }) }
/// ```
pub struct Prefetcher<P> {
    link: Queue,
    slot_bytes: usize,
    /// The number of slots that have never had a piece.
    unused_slots: usize,
    requested: VecDeque<P>,
    arriving: VecDeque<(Result<Completion>, Fetched<P>)>,
    returns: Arc<Returns>,
    ring: StagingRing,
}

impl<P: Piece> Prefetcher<P> {
    /// It uploads on `link`, and takes memory only as it needs it.
    pub fn new(link: Queue, slots: Slots) -> Self {
        Self {
            link,
            slot_bytes: slots.bytes,
            unused_slots: slots.count,
            requested: VecDeque::new(),
            arriving: VecDeque::new(),
            returns: Arc::default(),
            ring: StagingRing::new(slots.staging_bytes, slots.unit_bytes, slots.bytes),
        }
    }

    /// Asks for more pieces, and fills the free slots now.
    pub fn request(&mut self, pieces: impl IntoIterator<Item = P>) {
        self.requested.extend(pieces);
        self.start_uploads();
    }

    /// Forgets the pieces that it has not given yet. The event is for the end of those that had been started.
    pub fn cancel(&mut self) -> Result<Completion> {
        self.requested.clear();
        self.arriving.clear();
        self.link.event()
    }

    /// Fills the free slots now, without waiting for the next poll or request.
    pub fn start_uploads(&mut self) {
        while !self.requested.is_empty() {
            // One that has memory, if there is one.
            let mut slots = self.returns.slots.lock();
            slots.sort_by_key(Option::is_some);
            if slots.is_empty() && self.unused_slots > 0 {
                self.unused_slots -= 1;
                slots.push(None);
            }
            let Some(buffer) = slots.pop() else { return };
            drop(slots);

            let mut piece = self.requested.pop_front().expect("there is one");
            if piece.bytes() > self.slot_bytes
                && let Some(rest) = piece.split_off(self.slot_bytes)
            {
                self.requested.push_front(rest);
            }
            let mut fetched = Fetched { piece, buffer, returns: self.returns.clone() };
            let arrival = self.upload(&mut fetched);
            self.arriving.push_back((arrival, fetched));
        }
    }

    fn upload(&mut self, Fetched { piece, buffer, .. }: &mut Fetched<P>) -> Result<Completion> {
        let len = piece.bytes();
        if len > self.slot_bytes {
            return Err(Error::InvalidArgument(format!(
                "a piece of {len} bytes does not fit slots of {}",
                self.slot_bytes
            )));
        }
        let slot = buffer.take().map_or_else(|| self.link.device().alloc(self.slot_bytes), Ok)?;
        let slot = buffer.insert(slot);
        // A piece may fill only some of the slot, and must not fail because an earlier one did.
        self.link.clear_poison(&mut (&mut *slot).into())?;
        if let Some(arrival) = piece.copy(&self.link, slot.slice_mut(..len)?) {
            return arrival;
        }
        let piece = piece.clone();
        self.ring
            .upload(&self.link, None, slot.slice_mut(..len)?, move |start, _, out| piece.read(start, out))
    }
}

impl<P: Piece> Stream for Prefetcher<P> {
    type Item = Result<Fetched<P>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.returns.waker.register(cx.waker());
        self.start_uploads();
        let outcome = match self.arriving.front_mut() {
            Some((Ok(arrival), _)) => ready!(arrival.poll_unpin(cx)),
            Some((Err(error), _)) => Err(error.clone()),
            None => return if self.requested.is_empty() { Poll::Ready(None) } else { Poll::Pending },
        };
        Poll::Ready(self.arriving.pop_front().map(|(_, fetched)| outcome.map(|()| fetched)))
    }
}

impl<P: Piece> fmt::Debug for Fetched<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fetched({} bytes)", self.piece.bytes())
    }
}

impl<P> fmt::Debug for Prefetcher<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Prefetcher({} arriving)", self.arriving.len())
    }
}
