//! Keeps a caller that never awaits from running ever further ahead, and so keeps memory flat.
//!
//! Past a limit, submission waits for the oldest work, as it would on a driver whose queue is full. Held work may be
//! waiting for this very caller, so the wait for it has an end, at which the limit doubles. It may as well be waiting for a
//! thread that a busy machine has put aside, so a wait is short only if the one before it ran out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use futures::future::{Either, select};

use super::timeline::MARKER_INTERVAL;
use super::{Node, Stage, Waiter};
use crate::host::{Timer, WorkState};

/// The limit, in checkpoints: 2,048 operations, which is twice what CUDA queues before it blocks by itself.
const CHECKPOINTS: usize = 64;
/// The wait for held work. A machine with several threads to a core stalls one for tens of milliseconds.
const PATIENCE: Duration = Duration::from_millis(500);
/// The wait after one that ran out. It doubles along with the limit.
const SHORT_PATIENCE: Duration = Duration::from_millis(10);
/// The same in a simulation, which has no clock.
const TURNS: u64 = 1000;

#[derive(Default)]
pub(crate) struct Backlog {
    pub(super) submitted: u64,
    /// One operation from each marker interval, the oldest first: the last two, and those that may be unfinished.
    checkpoints: VecDeque<Arc<Node>>,
    pace: Arc<Pace>,
}

/// What the waits so far have shown. Neither field orders anything.
#[derive(Default)]
struct Pace {
    /// How often the limit has doubled since the backlog was last short.
    doublings: AtomicU32,
    /// The last wait for held work ran out, so that work probably waits for the caller.
    has_run_out: AtomicBool,
}

impl Pace {
    fn doublings(&self) -> u32 {
        self.doublings.load(Ordering::Relaxed)
    }

    fn patience(&self) -> Duration {
        if self.has_run_out.load(Ordering::Relaxed) {
            SHORT_PATIENCE * (1 << self.doublings())
        } else {
            PATIENCE
        }
    }

    fn note_wait(&self, caught_up: bool) {
        self.has_run_out.store(!caught_up, Ordering::Relaxed);
        self.doublings.fetch_add((!caught_up).into(), Ordering::Relaxed);
    }
}

/// The wait that a submission owes, to be made with no lock held.
#[must_use]
pub(crate) struct Overrun {
    oldest: Arc<Node>,
    pace: Arc<Pace>,
}

impl Backlog {
    #[inline]
    pub(crate) fn note(&mut self, node: &Arc<Node>) -> Option<Overrun> {
        self.submitted += 1;
        self.submitted.is_multiple_of(MARKER_INTERVAL).then(|| self.add_checkpoint(node))?
    }

    fn add_checkpoint(&mut self, node: &Arc<Node>) -> Option<Overrun> {
        self.checkpoints.push_back(node.clone());
        while self.checkpoints.len() > 2 && self.checkpoints[0].has_reached(Stage::Done) {
            self.checkpoints.pop_front();
        }
        if self.checkpoints.len() <= CHECKPOINTS / 4 {
            self.pace.doublings.store(0, Ordering::Relaxed);
        }
        let limit = CHECKPOINTS << self.pace.doublings();
        if self.checkpoints.len() > limit {
            // Messages can end in any order.
            self.checkpoints.retain(|node| !node.has_reached(Stage::Done));
        }
        (self.checkpoints.len() > limit)
            .then(|| Overrun { oldest: self.checkpoints[0].clone(), pace: self.pace.clone() })
    }

    /// An operation between one and two marker intervals from the tail.
    pub(super) fn checkpoint(&self) -> Option<Arc<Node>> {
        self.checkpoints.iter().nth_back(1).cloned()
    }
}

impl Overrun {
    pub(crate) fn wait(self) {
        let Self { oldest, pace } = self;
        let ended = Waiter::one(oldest.clone());
        if oldest.host().is_some() {
            // The others may be ranks that are waiting here too.
            (0..TURNS << pace.doublings()).find(|_| oldest.test() || !oldest.let_others_run());
            pace.note_wait(oldest.test());
        } else if oldest.is_running() {
            // A failure is for the work's own futures to report.
            let _ = ended.wait();
        } else {
            let patience = Timer::new(Instant::now(), pace.patience());
            let first = pollster::block_on(select(ended, patience));
            pace.note_wait(matches!(first, Either::Left(_)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often the limit doubles while held work stands still for `stall`.
    fn doublings_in(pace: &Pace, mut stall: Duration) -> u32 {
        let before = pace.doublings();
        while let Some(left) = stall.checked_sub(pace.patience()) {
            pace.note_wait(false);
            stall = left;
        }
        pace.note_wait(true);
        pace.doublings() - before
    }

    #[test]
    fn the_stalls_of_a_busy_machine_do_not_raise_the_limit() {
        let pace = Pace::default();
        let stalls = [80, 15, 400, 900, 300].map(Duration::from_millis);

        assert_eq!(stalls.map(|stall| doublings_in(&pace, stall) > 0), [false, false, false, true, false]);
    }

    #[test]
    fn a_caller_that_its_own_work_waits_for_has_one_long_wait() {
        let pace = Pace::default();
        let waits = [(); 4].map(|()| {
            let wait = pace.patience();
            pace.note_wait(false);
            wait.as_millis()
        });

        assert_eq!(waits, [500, 20, 40, 80]);
    }
}
