//! Limits how many compilers run at once, and lets the longest sources go first.
//!
//! A set-up asks for dozens of kernels together. Each compiler takes tens of megabytes, so more of them than cores would only take memory.
//! The last to start should be the quick ones, or the set-up waits for one slow kernel while the other cores idle.

use std::collections::BinaryHeap;
use std::sync::LazyLock;
use std::thread;

use parking_lot::{Condvar, Mutex};

/// The process's own, with a slot for each core.
pub(super) static SLOTS: LazyLock<Slots> =
    LazyLock::new(|| Slots::new(thread::available_parallelism().map_or(1, usize::from)));

/// Lets no more compilers start, so that those which wait do not hold up the process's exit.
pub(crate) fn stop_compiling() {
    SLOTS.close();
}

pub(super) struct Slots {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    free: usize,
    /// The lengths of the sources that wait.
    waiting: BinaryHeap<usize>,
    is_closed: bool,
}

/// It is given back when it is dropped.
pub(super) struct Slot<'a>(&'a Slots);

impl Slots {
    fn new(count: usize) -> Self {
        Self {
            state: Mutex::new(State { free: count, waiting: BinaryHeap::new(), is_closed: false }),
            changed: Condvar::new(),
        }
    }

    fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }

    /// Blocks until a slot is free and no longer source waits. `None` once they have been closed.
    pub(super) fn take(&self, source_len: usize) -> Option<Slot<'_>> {
        let mut state = self.state.lock();
        state.waiting.push(source_len);
        let is_its_turn = |state: &State| state.free > 0 && state.waiting.peek() == Some(&source_len);
        self.changed.wait_while(&mut state, |state| !state.is_closed && !is_its_turn(state));
        if state.is_closed {
            return None;
        }
        state.waiting.pop();
        state.free -= 1;
        // Another slot may be free for the next in line.
        self.changed.notify_all();
        Some(Slot(self))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.state.lock().free += 1;
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn closing_sends_away_a_source_that_waits() {
        let slots = Arc::new(Slots::new(0));
        let (sender, outcome) = mpsc::channel();
        let shared = slots.clone();
        thread::spawn(move || sender.send(shared.take(1).is_some()));

        slots.close();

        assert_eq!(outcome.recv_timeout(Duration::from_secs(60)), Ok(false));
    }

    #[test]
    fn the_longest_source_that_waits_goes_next() {
        let deadline = Instant::now() + Duration::from_secs(60);
        let slots = Arc::new(Slots::new(1));
        let (sender, order) = mpsc::channel();
        let first = slots.take(0);
        for len in [20, 50, 10, 50, 30] {
            let slots = slots.clone();
            let sender = sender.clone();
            thread::spawn(move || {
                let _slot = slots.take(len);
                sender.send(len).unwrap();
            });
        }
        while slots.state.lock().waiting.len() < 5 {
            assert!(Instant::now() < deadline, "a thread did not wait for the slot");
            thread::yield_now();
        }

        drop(first);

        let next = || order.recv_timeout(deadline - Instant::now()).unwrap();
        assert_eq!([(); 5].map(|()| next()), [50, 50, 30, 20, 10]);
    }
}
