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

pub(super) struct Slots {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    free: usize,
    /// The lengths of the sources that wait.
    waiting: BinaryHeap<usize>,
}

/// It is given back when it is dropped.
pub(super) struct Slot<'a>(&'a Slots);

impl Slots {
    fn new(count: usize) -> Self {
        Self { state: Mutex::new(State { free: count, waiting: BinaryHeap::new() }), changed: Condvar::new() }
    }

    /// Blocks until a slot is free and no longer source waits.
    pub(super) fn take(&self, source_len: usize) -> Slot<'_> {
        let mut state = self.state.lock();
        state.waiting.push(source_len);
        self.changed
            .wait_while(&mut state, |state| state.free == 0 || state.waiting.peek() != Some(&source_len));
        state.waiting.pop();
        state.free -= 1;
        // Another slot may be free for the next in line.
        self.changed.notify_all();
        Slot(self)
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
