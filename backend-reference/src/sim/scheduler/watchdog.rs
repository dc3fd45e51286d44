//! The thread that keeps a simulation going when no other would: a member has ended, a member blocks on something
//! that the scheduler cannot see, or the guests have gone to sleep or away. Where it has to go by the clock, the run
//! no longer follows from its seed.

use std::thread;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use wakeline_core::host::{STACK_BYTES, delay_exit};

use super::Shared;
use super::member::is_awaited;
use super::state::{State, Turn};

/// The patience with guests while one of their futures waits to be woken.
const WHILE_AWAITED: Duration = Duration::from_millis(20);
/// How long the thread stays when nothing can run.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Watchdog {
    Absent,
    /// It found that nothing can run.
    Parked,
    Watching,
}

impl Shared {
    /// To be called when there may be more to run. It calls the watchdog if that has anything to decide.
    pub(super) fn nudge(&self, state: &mut State) {
        let is_free = state.turn == Turn::Free;
        if is_free {
            self.turn_is_free.notify_all();
        }
        let is_stranger = || state.last_guest != Some(thread::current().id());
        state.abandoned |= is_free && !state.sleepers.is_empty() && is_stranger();
        let is_urgent = is_free && (state.is_unattended() || !state.sleepers.is_empty());
        if state.watchdog == Watchdog::Watching {
            if is_urgent {
                self.watchdog.notify_one();
            }
        } else if state.can_run() || (is_urgent && state.has_news && state.has_program()) {
            state.attended = Instant::now();
            let is_there = state.watchdog == Watchdog::Parked || self.start_watchdog();
            // If the thread did not start, the next call tries again.
            state.watchdog = if is_there { Watchdog::Watching } else { Watchdog::Absent };
            self.watchdog.notify_one();
        }
    }

    fn start_watchdog(&self) -> bool {
        let thread = thread::Builder::new().name("wakeline-watchdog".into()).stack_size(STACK_BYTES);
        self.this.upgrade().is_some_and(|shared| thread.spawn(move || shared.watch()).is_ok())
    }

    fn watch(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            if state.turn == Turn::Free && state.is_unattended() {
                let _running = MutexGuard::unlocked(&mut state, delay_exit);
                if state.turn == Turn::Free && state.is_unattended() && self.dispatch(&mut state) {
                    continue;
                }
            }
            if !state.can_run() {
                state.watchdog = Watchdog::Parked;
                self.watchdog.wait_for(&mut state, LINGER);
                if state.watchdog == Watchdog::Parked {
                    break;
                }
                continue;
            }
            let patience = patience(&mut state);
            match (patience.checked_sub(state.attended.elapsed()), state.turn) {
                (_, turn)
                    if state.closed || !state.can_run() || (turn == Turn::Free && state.is_unattended()) => {}
                (Some(left), _) => _ = self.watchdog.wait_for(&mut state, left.min(LINGER)),
                (None, Turn::Busy) => _ = self.watchdog.wait_for(&mut state, WHILE_AWAITED),
                (None, Turn::Free) => (state.abandoned, state.replayable) = (true, false),
                (None, Turn::Member(party)) => {
                    state.go_on_without(party);
                    self.turn_is_free.notify_all();
                }
            }
        }
        state.watchdog = Watchdog::Absent;
    }
}

fn patience(state: &mut MutexGuard<'_, State>) -> Duration {
    let mut sleepers = std::mem::take(&mut state.sleepers);
    if !sleepers.is_empty() {
        MutexGuard::unlocked(state, || sleepers.retain(is_awaited));
        state.sleepers.append(&mut sleepers);
    }
    let is_awaited = !state.sleepers.is_empty() && state.turn == Turn::Free;
    state.present_patience().min(if is_awaited { WHILE_AWAITED } else { Duration::MAX })
}
