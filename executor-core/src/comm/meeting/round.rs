//! What a joint operation can use while it runs.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::arrival::INPUT_OFFSET;
use super::rendezvous::NOTE_BYTES;
use super::{Call, Origin, Participant, Subject};
use crate::comm::Communicator;
use crate::error::{catch_panic, ensure};
use crate::order::{Lane, Node, OwnedSpan, Stage};
use crate::{Buffer, Element, Error, RawBuffer, Result};

/// One or more consecutive calls to a [`Meeting`](super::Meeting), which all ranks have submitted and are now carrying out.
///
/// Work that is put on the meeting's queue follows all that the calls must follow. For any other work, first await
/// [`ready`](Self::ready). To give up on a barrier fails the call. A method that takes a `call` panics if there is
/// no such call.
pub struct Round<'a> {
    pub(super) participant: &'a Participant,
    pub(super) calls: &'a [Call],
    pub(super) previous: Option<&'a Arc<Node>>,
    pub(super) spin: Duration,
    pub(super) lent: &'a mut Vec<OwnedSpan>,
    /// The [work that the calls end with](Self::end_with).
    pub(super) last_part: Option<Arc<Node>>,
    /// The size of the input that each rank has brought, until the next barrier.
    pub(super) brought_bytes: Option<usize>,
    /// It stays set if a barrier fails, or if its future is dropped or forgotten.
    pub(super) is_at_barrier: bool,
}

impl<'a> Round<'a> {
    /// The most calls in a round.
    pub const MAX_CALLS: usize = 64;

    /// The calls, in order. There are several only if all are [brief](super::Joint::is_brief).
    pub fn subjects(&self) -> impl ExactSizeIterator<Item = &'a Subject> + use<'a> {
        self.calls.iter().map(|call| &call.subject)
    }

    /// Whether this rank's calls come from a replay, and so are likely to come again.
    pub fn is_replay(&self) -> bool {
        self.calls[0].origin != Origin::Program
    }

    /// The meeting's own communicator, among all the ranks.
    pub fn comm(&self) -> &'a Communicator {
        &self.participant.comm
    }

    /// Where the buffers of a call are.
    ///
    /// # Panics
    ///
    /// If the round has no such call.
    pub fn raw(&self, call: usize) -> impl std::ops::Deref<Target = [RawBuffer]> + Send + use<> {
        self.calls[call].uses.iter().map(|(span, _)| RawBuffer::of(span.span())).collect::<SmallVec<[_; 2]>>()
    }

    /// The first buffer of each rank as it was at the start of the call, in order of rank and aligned to 64 bytes, if all have
    /// [brought](super::Joint::brings_input) theirs. The round is then [`ready`](Self::ready). They are gone after a barrier.
    ///
    /// All ranks get them or none does. That takes one node, a call with a round to itself, and buffers of one size of up to 2 KiB, which are in
    /// host memory and whose earlier work had ended when their ranks arrived.
    pub fn brought(&self) -> Option<impl Iterator<Item = &[u8]>> {
        let rendezvous = &self.participant.rendezvous;
        let bytes = self.brought_bytes?;
        // SAFETY: the barrier of the arrival has passed, and the next needs this round exclusively.
        let input =
            move |position| unsafe { &rendezvous.note(position, INPUT_OFFSET + bytes)[INPUT_OFFSET..] };
        Some((0..rendezvous.ranks.len()).map(input))
    }

    /// The meeting's queue.
    pub(in crate::comm) fn lane(&self) -> &'a Arc<Lane> {
        &self.participant.lane
    }

    /// What the calls follow on other queues.
    pub(in crate::comm) fn follows(&self) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        self.calls.iter().flat_map(|call| call.held.elsewhere())
    }

    /// Makes the calls fail if `part` does, which is on the meeting's queue.
    pub(in crate::comm) fn end_with(&mut self, part: Arc<Node>) {
        self.last_part = Some(part);
    }

    /// Waits for the end of all that the calls must follow, earlier rounds included.
    pub async fn ready(&self) -> Result<()> {
        for earlier in self.follows().chain(self.previous) {
            earlier.reached(Stage::Done).await;
        }
        self.participant.lane.runtime().check()
    }

    /// The buffers of a call as bytes, for work that the joint submits. The call ends only when that work has.
    ///
    /// # Panics
    ///
    /// If the round has no such call.
    ///
    /// # Safety
    ///
    /// The round is [`ready`](Self::ready). They are used only in this round, and written only if the call may write them.
    /// Nothing else uses the same memory in a way that conflicts, such as another loan of it.
    pub unsafe fn lend(&mut self, call: usize) -> Vec<Buffer<u8>> {
        let aliases = self.calls[call].uses.iter().map(|(span, _)| span.span().alias());
        let device = self.participant.comm.device();
        aliases
            .inspect(|alias| self.lent.push(alias.span().owned()))
            .map(|alias| Buffer::of(device, alias))
            .collect()
    }

    /// Host memory that all the ranks of this node share. It starts as zeros, is aligned to 128 bytes, and lasts from round
    /// to round. Use [`barrier`](Self::barrier) to order its accesses.
    pub fn shared_memory(&self) -> *mut [u8] {
        self.participant.rendezvous.shared()
    }

    /// Waits for all the ranks of this node, and makes what each wrote to host memory visible to all.
    pub async fn barrier(&mut self) -> Result<()> {
        self.pass(&[]).await
    }

    async fn pass(&mut self, note: &[u8]) -> Result<()> {
        self.check_barrier_ended()?;
        self.is_at_barrier = true;
        self.brought_bytes = None;
        let parts = [note];
        // SAFETY: the driver has lent us the rendezvous, the last barrier has ended, and we are borrowed exclusively.
        unsafe { self.participant.rendezvous.pass(&parts, self.spin, |_| ()) }.await?;
        self.is_at_barrier = false;
        Ok(())
    }

    pub(super) fn check_barrier_ended(&self) -> Result<()> {
        ensure!(!self.is_at_barrier, "a joint operation went on without having passed its barrier");
        Ok(())
    }

    /// Each rank of this node leaves a note, all of one length and of at most 2 KiB. Then each calls `work` with all the
    /// notes, in order of rank. It resolves only when those in this process have all returned from `work`, and fails if one
    /// of them did. So a note can lend them the addresses of the rank's buffers.
    pub async fn with_notes<T: Element>(
        &mut self,
        note: &[T],
        work: impl FnOnce(&[&[T]]) -> Result<()>,
    ) -> Result<()> {
        const { assert!(2048 <= NOTE_BYTES && size_of::<T>() > 0) };
        let rendezvous = &self.participant.rendezvous;
        let bytes = size_of_val(note);
        ensure!(bytes <= 2048, "a note of {bytes} bytes exceeds the limit of 2048");
        self.pass(bytemuck::cast_slice(note)).await?;
        // SAFETY: the barrier has passed, and the notes are not kept.
        let notes: SmallVec<[&[T]; 16]> = unsafe {
            (0..rendezvous.ranks.len())
                .map(|position| bytemuck::cast_slice(rendezvous.note(position, bytes)))
                .collect()
        };
        let outcome = catch_panic(|| work(&notes));
        let outcome =
            outcome.unwrap_or_else(|panic| Err(Error::System(format!("a joint operation {panic}"))));
        rendezvous.give_back(self.spin, outcome).await
    }
}

impl fmt::Debug for Round<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.subjects().map(self.participant.describe)).finish()
    }
}
