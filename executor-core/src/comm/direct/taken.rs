//! The bytes of a parcel, for a receiver that does the copy in its own way.

use std::ptr;
use std::sync::Arc;

use super::{Parcel, Source};
use crate::Result;
use crate::backend::Place;
use crate::comm::Message;
use crate::host::Placement;
use crate::order::{Lane, Operation, Span, Stage};

/// Its sender's buffer is lent until this is dropped.
pub(super) struct Taken {
    source: Arc<Source>,
    place: Place,
    pub(super) len: usize,
}

impl Parcel {
    /// For a parcel that is not matched with a [destination](super::Destination).
    pub(super) fn take(&self) -> Result<Taken> {
        let source = self.source.lock().take().expect("a parcel is matched once")?;
        Ok(Taken { place: self.place_in(&source), source, len: self.bytes })
    }
}

impl Taken {
    /// For a span that has been written, and that no work uses.
    pub(super) fn of(span: Span<'_>) -> Self {
        let source = Source::written(span.place(), span.allocation().clone(), None, Vec::new());
        Self { source, place: span.place(), len: span.bytes }
    }

    /// Where the bytes are, once the work that writes them has ended.
    pub(super) async fn written(&self) -> Result<Place> {
        for writer in &self.source.writers {
            writer.reached(Stage::Done).await;
            writer.outcome()?;
        }
        Ok(self.place)
    }

    /// Copies the bytes on a queue of the sender's device, and keeps `owner` for as long as that may run.
    ///
    /// # Safety
    ///
    /// There is room for them at `to`, which nothing else uses while `owner` lives.
    pub(super) async unsafe fn copy_to(
        self,
        lane: &Lane,
        to: Place,
        owner: impl Send + 'static,
    ) -> Result<()> {
        let writers = &self.source.writers;
        lane.followable(writers).await;
        let copy = lane.issue_untracked(&[], writers, &Operation::copy(self.place, to, self.len));
        // After a fault nothing proves that the copy has ended, and the node leaks this.
        copy.keep((owner, self.source.memory.clone()));
        // A task ends the loan, since this future may be dropped before the copy has ended.
        let ended = copy.reached(Stage::Done);
        lane.runtime().spawn(Placement::Progress, async move {
            ended.await;
            drop(self);
        });
        copy.reached(Stage::Done).await;
        copy.outcome()
    }

    /// Copies the bytes to the start of host memory.
    ///
    /// # Safety
    ///
    /// The message has room for them, and nothing else uses it until this resolves.
    pub(super) async unsafe fn download(self, to: Message) -> Result<()> {
        let Some(lane) = self.source.lane.clone() else {
            let from = ptr::with_exposed_provenance(self.place.address());
            // SAFETY: a parcel's source with no queue is host memory that has been written, and our caller vouches for the message.
            unsafe { to.as_ptr().copy_from_nonoverlapping(from, self.len) };
            return Ok(());
        };
        lane.runtime().counts.bytes_staged.add(self.len);
        // SAFETY: our caller makes the same promise.
        unsafe { self.copy_to(&lane, Place::Host(to.as_ptr().expose_provenance()), to) }.await
    }
}

/// Copies a parcel to the start of a receive's host memory, and then calls `ended`.
///
/// # Safety
///
/// The message has room for it, and nothing else uses the message until then.
pub(in crate::comm) unsafe fn download(
    parcel: &Parcel,
    to: Message,
    ended: impl FnOnce(Result<()>) + Send + 'static,
) {
    let bytes = match parcel.take() {
        Ok(bytes) => bytes,
        Err(error) => return ended(Err(error)),
    };
    let lane = bytes.source.lane.clone();
    // SAFETY: our caller makes the same promise.
    let copy = async move { ended(unsafe { bytes.download(to) }.await) };
    match lane {
        Some(lane) => lane.runtime().spawn(Placement::Inline, copy),
        None => futures::FutureExt::now_or_never(copy).expect("a copy on the host waits for nothing"),
    }
}
