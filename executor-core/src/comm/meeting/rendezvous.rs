//! Barriers among the ranks of a node, in shared memory, with a note from each rank.
//!
//! One word counts all arrivals, and has a bit for failure. An arrival does not count once that is set, so a barrier either
//! passes for every rank or fails for every rank. That is what lets a rank lend its memory at one.
//!
//! A rank has two notes, and uses them in turn. It can write one again only after the next barrier, at which all have
//! finished reading it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{hint, ptr, slice, thread};

use futures::FutureExt;

use crate::backend::{Polled, Status, StatusQuery};
use crate::comm::segment::Segment;
use crate::comm::wire_result::WireResult;
use crate::comm::{Communicator, Topology};
use crate::host::{Timer, engine};
use crate::{Error, Result};

/// Two cache lines, since processors fetch them in pairs.
const LINE: usize = 128;
pub(super) const NOTE_BYTES: usize = 17 * LINE;

const FAILED: u64 = 1 << 63;
/// Set together with that if an odd number of barriers had passed. A rank is at most one barrier further, so this tells whether its own has.
const FAILED_AFTER_ODD: u64 = 1 << 62;
/// The offsets of the count of arrivals, of whether somebody is writing the result, and of the result.
const ARRIVALS: usize = 0;
const CLAIM: usize = LINE;
const FAILURE: usize = 2 * LINE;
const HEADER_BYTES: usize = FAILURE + size_of::<WireResult>();
/// The offsets in a rank's slot of its latest barrier, of the latest whose loans it has given back, of the one at which it failed
/// with them, and of whether it has left.
const ARRIVED: usize = 0;
const RETURNED: usize = 8;
const SPOILT: usize = 16;
const LEFT: usize = 24;
/// What that last word can say. A rank that has only dropped its meeting may be about to fail, and its error is the one to give.
const DROPPED: u64 = 1;
const ENDED: u64 = 2;
const SLOT_BYTES: usize = LINE + 2 * NOTE_BYTES;
/// Peers that are running arrive within this many looks. After that, a waiter yields between looks.
const QUICK_LOOKS: u32 = 48;

/// One rank's place at its node's rendezvous. Ranks are given by their position among the node's.
pub(in crate::comm) struct Rendezvous {
    segment: Arc<Segment>,
    pub(super) ranks: Vec<usize>,
    pub(super) position: usize,
    /// Those in this process.
    local: Vec<usize>,
    timeout: Duration,
    /// In a simulation every change wakes, so that the report of a deadlock names who is still missing.
    is_simulated: bool,
    shared_bytes: usize,
}

impl Rendezvous {
    /// A collective. Each rank adds `shared_bytes` to the memory that follows the rendezvous.
    pub(super) async fn new(
        comm: &Communicator,
        topology: &Topology,
        shared_bytes: usize,
    ) -> Result<Arc<Self>> {
        let ranks = topology.neighbours(comm);
        let rank = comm.rank();
        let bytes =
            shared_bytes.saturating_add(SLOT_BYTES).saturating_mul(ranks.len()).saturating_add(HEADER_BYTES);
        Ok(Arc::new(Self {
            segment: Segment::join(comm, topology, bytes).await?,
            position: ranks.partition_point(|&other| other < rank),
            local: (0..ranks.len()).filter(|&other| topology.share_a_process(rank, ranks[other])).collect(),
            timeout: comm.timeout(),
            is_simulated: comm.device().runtime().takes_turns,
            shared_bytes: shared_bytes * ranks.len(),
            ranks,
        }))
    }

    pub(super) fn shared(&self) -> *mut [u8] {
        let start = self.segment.at(HEADER_BYTES + self.ranks.len() * SLOT_BYTES, self.shared_bytes);
        ptr::slice_from_raw_parts_mut(start, self.shared_bytes)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: every offset that is passed here is that of a word which all ranks treat as an atomic.
        unsafe { self.segment.atomic(offset) }
    }

    fn word_of(&self, position: usize, offset: usize) -> &AtomicU64 {
        self.word(HEADER_BYTES + position * SLOT_BYTES + offset)
    }

    /// The number of this rank's latest barrier, from 1.
    fn turn(&self) -> u64 {
        self.word_of(self.position, ARRIVED).load(Ordering::Relaxed)
    }

    fn note_at(&self, position: usize, turn: u64, bytes: usize) -> *mut u8 {
        assert!(bytes <= NOTE_BYTES);
        self.segment.at(HEADER_BYTES + position * SLOT_BYTES + LINE + turn as usize % 2 * NOTE_BYTES, bytes)
    }

    /// The start of the note that a rank left at the latest barrier.
    ///
    /// # Safety
    ///
    /// That barrier has passed, and this rank does not arrive at the next while the slice lives.
    pub(super) unsafe fn note(&self, position: usize, bytes: usize) -> &[u8] {
        // SAFETY: its writer is done with it, and cannot write it again before we arrive.
        unsafe { slice::from_raw_parts(self.note_at(position, self.turn(), bytes), bytes) }
    }

    /// Arrives at the next barrier and waits for it, at first by spinning. The note's parts are laid end to end. `waiting` hears who is missing.
    ///
    /// # Safety
    ///
    /// This rank's last barrier has ended, and nothing holds a note.
    pub(super) async unsafe fn pass(
        self: &Arc<Self>,
        note: &[&[u8]],
        spin: Duration,
        waiting: impl Fn(usize),
    ) -> Result<()> {
        // Every failure is claimed first, and that word is not contended.
        if self.word(CLAIM).load(Ordering::Relaxed) != 0 {
            self.check()?;
        }
        let turn = self.turn() + 1;
        let mut to = self.note_at(self.position, turn, note.iter().map(|part| part.len()).sum());
        for part in note {
            // SAFETY: the parts fit, and all have arrived at the last barrier, so they are done with the note before it.
            unsafe { to.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            to = to.wrapping_add(part.len());
        }
        self.word_of(self.position, ARRIVED).store(turn, Ordering::Relaxed);
        // This `Release` pairs with the `Acquire` in `status`, and publishes the note and all that the rank has written.
        let before = self.word(ARRIVALS).fetch_add(1, Ordering::Release);
        if self.is_simulated || before == turn * self.ranks.len() as u64 - 1 {
            self.wake_all();
        }
        if let Poll::Ready(outcome) = spin_on(spin, || self.status(turn)) {
            return outcome;
        }

        let mut deadline = pin!(Timer::new(Instant::now(), self.timeout));
        let mut changed = self.watch(move |rendezvous| rendezvous.status_minding_departures(turn));
        std::future::poll_fn(|cx| {
            let missing = self.missing(turn).next().map(|position| self.ranks[position]);
            missing.map(&waiting);
            if deadline.as_mut().poll(cx).is_ready() && self.status(turn).is_pending() {
                let rank = self.ranks[self.position];
                self.fail(&Error::Timeout {
                    rank,
                    peer: missing.unwrap_or(rank),
                    after: self.timeout,
                    operation: None,
                });
            }
            changed.poll_unpin(cx)
        })
        .await
    }

    /// Says that this rank is done with what was lent at the latest barrier, and waits for those in its process to be.
    /// They have all passed it, and say so by the end of their round at the latest, so no failure cuts this short. It then
    /// fails if any of them has an error.
    pub(super) async fn give_back(self: &Arc<Self>, spin: Duration, own: Result<()>) -> Result<()> {
        let turn = self.turn();
        if let Err(error) = &own {
            self.fail(error);
            self.word_of(self.position, SPOILT).store(turn, Ordering::Relaxed);
        }
        self.return_loans();
        let status = move |rendezvous: &Self| {
            let has_returned =
                |&position: &usize| rendezvous.word_of(position, RETURNED).load(Ordering::Acquire) >= turn;
            if rendezvous.local.iter().all(has_returned) { Poll::Ready(Ok(())) } else { Poll::Pending }
        };
        if spin_on(spin, || status(self)).is_pending() {
            let _ = self.watch(status).await;
        }
        own?;
        if self.local.iter().any(|&position| self.word_of(position, SPOILT).load(Ordering::Relaxed) == turn) {
            // Whoever has the claim on the result is about to publish it.
            self.watch(move |rendezvous| rendezvous.status(turn + 1)).await?;
        }
        Ok(())
    }

    /// Says that this rank is done with all that has been lent so far.
    pub(super) fn return_loans(&self) {
        let returned = self.word_of(self.position, RETURNED);
        let turn = self.turn();
        if returned.load(Ordering::Relaxed) < turn {
            // This `Release` pairs with the `Acquire` in `give_back`, and publishes what the rank wrote into the loans.
            returned.store(turn, Ordering::Release);
            self.wake_all();
        }
    }

    fn missing(&self, turn: u64) -> impl Iterator<Item = usize> {
        (0..self.ranks.len())
            .filter(move |&position| self.word_of(position, ARRIVED).load(Ordering::Relaxed) < turn)
    }

    fn status(&self, turn: u64) -> Status {
        let count = self.word(ARRIVALS).load(Ordering::Acquire);
        if count & FAILED != 0 {
            let has_passed = (count & FAILED_AFTER_ODD != 0) == (turn % 2 == 1);
            Poll::Ready(if has_passed { Ok(()) } else { self.check() })
        } else if count >= turn * self.ranks.len() as u64 {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn status_minding_departures(&self, turn: u64) -> Status {
        let has_gone = |&position: &usize| {
            self.word_of(position, LEFT).load(Ordering::Acquire) == ENDED
                && self.word_of(position, ARRIVED).load(Ordering::Relaxed) < turn
        };
        if let Some(position) = self.missing(turn).find(has_gone) {
            let own = self.ranks[self.position];
            let gone = self.ranks[position];
            self.fail(&Error::Mismatch(format!(
                "rank {own} called a collective, and rank {gone} ended without it"
            )));
        }
        self.status(turn)
    }

    /// Fails if the rendezvous has.
    fn check(&self) -> Result<()> {
        if self.word(ARRIVALS).load(Ordering::Acquire) & FAILED == 0 {
            return Ok(());
        }
        // SAFETY: it is aligned, was written before the bit was set, and is not written again.
        unsafe { self.segment.at(FAILURE, size_of::<WireResult>()).cast::<WireResult>().read() }.outcome()
    }

    /// Fails every barrier that has not passed, on all ranks. The first cause is the one that stays.
    pub(in crate::comm) fn fail(&self, error: &Error) {
        if self.word(CLAIM).swap(1, Ordering::Relaxed) == 0 {
            let result = WireResult::of(Err(error), self.ranks[self.position]);
            // SAFETY: it is aligned, only the one rank with the claim writes it, and nobody reads it before the bit is set.
            unsafe { self.segment.at(FAILURE, size_of::<WireResult>()).cast::<WireResult>().write(result) };
            let failed =
                |count| Some(count | FAILED | (count / self.ranks.len() as u64 % 2 * FAILED_AFTER_ODD));
            let _always_ok = self.word(ARRIVALS).fetch_update(Ordering::Release, Ordering::Relaxed, failed);
            self.wake_all();
        }
    }

    /// Says that this rank has ended.
    pub(in crate::comm) fn leave(&self) {
        self.word_of(self.position, LEFT).store(ENDED, Ordering::Release);
        self.wake_all();
    }

    pub(super) fn note_dropped(&self) {
        self.word_of(self.position, LEFT).fetch_max(DROPPED, Ordering::Relaxed);
    }

    /// Whether no rank can come to it again.
    pub(in crate::comm) fn is_deserted(&self) -> bool {
        (0..self.ranks.len()).all(|position| self.word_of(position, LEFT).load(Ordering::Relaxed) != 0)
    }

    fn wake_all(&self) {
        let waiters = self.segment.waiters.as_ref().map(|waiters| std::mem::take(&mut *waiters.lock()));
        waiters.into_iter().flatten().for_each(engine::wake);
    }

    /// A future over a query of the rendezvous. Ranks in one process wake it, and otherwise the engine polls it.
    fn watch(
        self: &Arc<Self>,
        status: impl Fn(&Self) -> Status + Copy + Send + Sync + Unpin + 'static,
    ) -> impl Future<Output = Result<()>> + Unpin + Send {
        let mut polled = None;
        std::future::poll_fn(move |cx| {
            let Some(waiters) = &self.segment.waiters else {
                return polled
                    .get_or_insert_with(|| Polled::event(Query(self.clone(), status)))
                    .poll_unpin(cx);
            };
            // Before the query, so that a change in between still wakes.
            waiters.lock().push(cx.waker().clone());
            status(self)
        })
    }
}

struct Query<F>(Arc<Rendezvous>, F);

impl<F: Fn(&Rendezvous) -> Status + Send + Sync + 'static> StatusQuery for Query<F> {
    fn status(&self) -> Status {
        self.1(&self.0)
    }
}

fn spin_on(limit: Duration, status: impl Fn() -> Status) -> Status {
    let mut since = None;
    for look in 0.. {
        let status = status();
        if status.is_ready() || limit.is_zero() {
            return status;
        } else if look < QUICK_LOOKS {
            hint::spin_loop();
        } else if since.get_or_insert_with(Instant::now).elapsed() < limit {
            thread::yield_now();
        } else {
            break;
        }
    }
    Poll::Pending
}
