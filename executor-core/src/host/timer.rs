//! Deadlines, which the progress engine keeps.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::engine::{INBOX, TIMER_LEAD, TimerKey};

/// A future that resolves at an instant. Dropping it removes its timer.
pub(crate) struct Timer {
    /// `None` is never.
    at: Option<Instant>,
    key: Option<TimerKey>,
}

impl Timer {
    /// Resolves `delay` after `start`. A delay too long to represent never ends.
    pub(crate) fn new(start: Instant, delay: Duration) -> Self {
        Self { at: start.checked_add(delay), key: None }
    }

    pub(crate) fn is_due(&self) -> bool {
        self.at.is_some_and(|at| at <= Instant::now())
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_due() {
            return Poll::Ready(());
        }
        let Some(at) = self.at else { return Poll::Pending };
        let waker = cx.waker().clone();
        let replaced = INBOX.post_if(|state| {
            state.timers_made += 1;
            let key = *self.key.get_or_insert((at, state.timers_made));
            let oversleeps = state.sleeps_until.is_none_or(|until| until + TIMER_LEAD > at);
            (oversleeps, state.timers.insert(key, waker))
        });
        drop(replaced);
        Poll::Pending
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let waker = INBOX.post_if(|state| (false, state.timers.remove(&key)));
            drop(waker);
        }
    }
}
