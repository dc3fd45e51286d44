//! How work reaches one of the runtime's threads without a wake-up being lost. loom checks this very code.
//!
//! The thread alternates between [`Inbox::check`] and [`Inbox::sleep`]. A post rings a bell under the lock, and only a
//! check silences it, so the thread never sleeps through a post that it has not seen.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::sync::{AtomicBool, Condvar, Mutex};

#[derive(Default)]
pub(super) struct Inbox<T> {
    contents: Mutex<T>,
    /// Written under the lock. A spinning thread reads it without, as a hint.
    rung: AtomicBool,
    bell: Condvar,
}

impl<T> Inbox<T> {
    pub(super) fn post(&self, change: impl FnOnce(&mut T)) {
        self.post_if(|contents| (true, change(contents)));
    }

    /// Makes a change, which says whether the thread must hear of it.
    pub(super) fn post_if<R>(&self, change: impl FnOnce(&mut T) -> (bool, R)) -> R {
        let mut contents = self.contents.lock();
        let (ring, result) = change(&mut contents);
        if ring {
            self.rung.store(true, Ordering::Relaxed);
            drop(contents);
            self.bell.notify_one();
        }
        result
    }

    pub(super) fn check<R>(&self, look: impl FnOnce(&mut T) -> R) -> R {
        let mut contents = self.contents.lock();
        self.rung.store(false, Ordering::Relaxed);
        look(&mut contents)
    }

    pub(super) fn has_rung(&self) -> bool {
        self.rung.load(Ordering::Relaxed)
    }

    /// Sleeps until the bell has rung since the last check, or until the instant that `limit` gives.
    pub(super) fn sleep(&self, limit: impl FnOnce(&mut T) -> Option<Instant>) {
        let mut contents = self.contents.lock();
        if self.has_rung() {
            return;
        }
        match limit(&mut contents) {
            Some(until) if until <= Instant::now() => {}
            Some(until) => _ = self.bell.wait_until(&mut contents, until),
            None => self.bell.wait(&mut contents),
        }
    }
}
