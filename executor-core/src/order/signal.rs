//! The wake-up protocol of one piece of work. It makes no driver calls, so loom checks this very code.
//!
//! Work goes from *held* to *issued* to *done*, and never back. Most work is never asked about, so a change of stage
//! is one atomic operation, and takes the lock only if somebody has shown *interest*. Whoever shows it holds the
//! lock, and sets a bit in the same atomic. So of a change and a show of interest, the later always sees the earlier.
//!
//! Wakers and retained values are foreign code. They are handed back to the caller, to be run with no lock held.

use std::sync::atomic::Ordering;
use std::task::Waker;

use super::sync::{AtomicU8, Mutex};

const ISSUED: u8 = 1;
const DONE: u8 = 2;
const INTEREST: u8 = 4;

/// How far a piece of work has come.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Stage {
    /// It waits in the core.
    Held,
    /// The backend or the transport has it.
    Issued,
    /// It has ended, and touches no memory any more.
    Done,
}

fn stage_of(state: u8) -> Stage {
    match (state & DONE, state & ISSUED) {
        (DONE, _) => Stage::Done,
        (_, ISSUED) => Stage::Issued,
        _ => Stage::Held,
    }
}

pub(super) type Retained = Box<dyn Send>;

#[derive(Default)]
pub(super) struct Signal {
    /// The `Release` of a change pairs with the `Acquire` of `stage` and `show_interest`, and makes all that the
    /// work wrote visible.
    state: AtomicU8,
    /// Boxed, so that work that has none is small enough for the allocator's quickest path.
    interest: Mutex<Option<Box<Interest>>>,
}

#[derive(Default)]
struct Interest {
    /// Wakers, each with its owner's key and the stage that it waits for.
    wakers: Vec<(u64, Stage, Waker)>,
    keys_made: u64,
    /// What must live until the work is done.
    retained: Vec<Retained>,
    /// Its queue must be polled as soon as it is issued.
    watched: bool,
}

impl Signal {
    #[inline]
    pub(super) fn stage(&self) -> Stage {
        stage_of(self.state.load(Ordering::Acquire))
    }

    /// Calls `note` under the lock, with the stage at the moment that the interest showed.
    fn show_interest<R>(&self, note: impl FnOnce(&mut Interest, Stage) -> R) -> R {
        let mut interest = self.interest.lock();
        note(interest.get_or_insert_default(), stage_of(self.state.fetch_or(INTEREST, Ordering::Acquire)))
    }

    /// If anyone cares, returns whether the caller must have the work's queue polled, and whom to wake.
    #[inline]
    pub(super) fn issue(&self) -> Option<(bool, Vec<Waker>)> {
        if self.state.fetch_or(ISSUED, Ordering::Release) & INTEREST == 0 {
            return None;
        }
        self.interest.lock().as_mut().map(|interest| {
            let woken = interest.wakers.extract_if(.., |(_, stage, _)| *stage == Stage::Issued);
            (interest.watched, woken.map(|(.., waker)| waker).collect())
        })
    }

    /// Passes what was retained to `release`, and each waker to `wake`.
    #[inline]
    pub(super) fn finish(&self, release: impl Fn(Vec<Retained>), wake: impl Fn(Waker)) {
        // Before the stage changes, so that whoever sees it finds the memory back in its pool.
        if self.state.load(Ordering::Relaxed) & INTEREST != 0 {
            let retained =
                self.interest.lock().as_mut().map(|interest| std::mem::take(&mut interest.retained));
            release(retained.unwrap_or_default());
        }
        if self.state.fetch_or(DONE, Ordering::Release) & INTEREST != 0 {
            let Interest { wakers, retained, .. } = *self.interest.lock().take().unwrap_or_default();
            release(retained);
            wakers.into_iter().for_each(|(.., waker)| wake(waker));
        }
    }

    /// Keeps `value` until the work is done, or gives it back if that is so already.
    pub(super) fn retain(&self, value: Retained) -> Option<Retained> {
        self.show_interest(|interest, stage| {
            if stage == Stage::Done {
                return Some(value);
            }
            interest.retained.push(value);
            None
        })
    }

    /// Asks for the work's queue to be polled. Returns whether the caller must see to that, since it is issued.
    pub(super) fn watch(&self) -> bool {
        self.show_interest(|interest, stage| {
            !std::mem::replace(&mut interest.watched, true) && stage == Stage::Issued
        })
    }

    /// Leaves `waker` in place of the one under `key`, unless `stage` has been reached. Returns whether it has, and
    /// the waker that is left over.
    pub(super) fn register(
        &self,
        key: &mut Option<u64>,
        stage: Stage,
        waker: Waker,
    ) -> (bool, Option<Waker>) {
        self.show_interest(|interest, reached| {
            if reached >= stage {
                return (true, Some(waker));
            }
            let replaced = key.and_then(|key| interest.remove(key));
            interest.keys_made += 1;
            interest.wakers.push((*key.insert(interest.keys_made), stage, waker));
            (false, replaced)
        })
    }

    pub(super) fn unregister(&self, key: u64) -> Option<Waker> {
        self.interest.lock().as_mut()?.remove(key)
    }
}

impl Interest {
    fn remove(&mut self, own: u64) -> Option<Waker> {
        let position = self.wakers.iter().position(|(key, ..)| *key == own)?;
        Some(self.wakers.swap_remove(position).2)
    }
}

/// How far a queue must be polled. It lives under the lock of the queue's work in flight.
#[derive(Default)]
pub(super) struct Demand {
    wanted: u64,
    polled: bool,
}

impl Demand {
    /// Asks for polling until `sequence` has passed. Returns whether the caller must hand the queue to its poller.
    pub(super) fn raise(&mut self, sequence: u64) -> bool {
        self.wanted = self.wanted.max(sequence);
        !std::mem::replace(&mut self.polled, true)
    }

    /// Returns whether the poller must let go of the queue, given the oldest work that is still in flight.
    pub(super) fn is_met(&mut self, oldest: Option<u64>) -> bool {
        self.polled = oldest.is_some_and(|oldest| oldest <= self.wanted);
        !self.polled
    }
}
