//! The progress engine: one thread a process that runs the tasks that never block, keeps timers, and polls what has no callback.
//!
//! It has three states. After any activity it *spins*, yielding on every pass. When nothing has happened for
//! [`SPIN`] it *naps* between passes, for a growing share of the quiet time. With nothing to poll it *parks*
//! until the next timer, or until a task is woken. Tasks, queries and wakers run with no lock held.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use async_task::Runnable;

use super::inbox::Inbox;
use super::{Task, delay_exit};
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long a waiting thread spins before it sleeps. Being woken costs tens of microseconds, which is a few
/// percent of this.
pub(crate) const SPIN: Duration = Duration::from_millis(2);
/// A nap lasts this fraction of the quiet time, which bounds the latency that it adds in proportion.
const NAP_DIVISOR: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// The longest nap while some work advances only when it is polled.
const DRIVEN_NAP: Duration = Duration::from_micros(50);
/// A sleep overshoots by Linux's 50 µs of timer slack plus the wake-up, so the engine spins up to a timer.
pub(super) const TIMER_LEAD: Duration = Duration::from_micros(250);

/// Asks about some work without blocking, and wakes whoever waits for it if it has ended.
type Query = Box<dyn FnMut() -> Progress + Send>;

/// What a [`Query`] found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// Nothing new.
    Waiting,
    /// Nothing new, and nothing will happen between polls.
    Driven,
    /// It needs no more polling.
    Finished,
}

/// When a timer is due, and its number.
pub(super) type TimerKey = (Instant, u64);

#[derive(Default)]
pub(super) struct State {
    new_queries: Vec<Query>,
    woken_tasks: Vec<Runnable>,
    pub(super) timers: BTreeMap<TimerKey, Waker>,
    pub(super) timers_made: u64,
    /// When the engine's present sleep ends; `None` if it is not in a sleep with an end.
    pub(super) sleeps_until: Option<Instant>,
}

pub(super) static INBOX: LazyLock<Inbox<State>> = LazyLock::new(Inbox::default);

/// Starts the thread, unless it runs already.
pub(crate) fn start() -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    let spawn = || match thread::Builder::new().name("wakeline-engine".into()).spawn(run) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::System(format!("the progress thread did not start: {error}"))),
    };
    STARTED.get_or_init(spawn).clone()
}

/// Runs a task that never blocks. Waking it only takes a lock, so a driver's callback may do that.
pub(crate) fn spawn(task: Task) {
    let schedule = |runnable| INBOX.post(|state| state.woken_tasks.push(runnable));
    let (runnable, handle) = async_task::spawn(task, schedule);
    handle.detach();
    runnable.schedule();
}

/// Calls `query` until it is finished.
pub(super) fn poll_until_finished(query: impl FnMut() -> Progress + Send + 'static) {
    start().expect("opening a device checks that the engine starts");
    INBOX.post(|state| state.new_queries.push(Box::new(query)));
}

/// Wakes a task. A waker is foreign code, and its panic must not stop the runtime's threads.
pub(crate) fn wake(waker: Waker) {
    // The panic hook has reported it.
    let _ = catch_panic(|| waker.wake());
}

fn run() {
    let mut queries: Vec<Query> = Vec::new();
    let mut tasks = Vec::new();
    let mut last_activity = Instant::now();
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut is_active = INBOX.check(|state| {
            state.sleeps_until = None;
            while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
                due.push(timer.remove());
            }
            let has_news = !(due.is_empty() && state.new_queries.is_empty() && state.woken_tasks.is_empty());
            queries.append(&mut state.new_queries);
            tasks.append(&mut state.woken_tasks);
            has_news
        });

        let running = delay_exit();
        due.into_iter().for_each(wake);
        for task in tasks.drain(..) {
            let _ = catch_panic(|| task.run());
        }
        let mut longest_nap = LONGEST_NAP;
        queries.retain_mut(|query| {
            let progress = catch_panic(query).unwrap_or(Progress::Finished);
            is_active |= progress == Progress::Finished;
            if progress == Progress::Driven {
                longest_nap = DRIVEN_NAP;
            }
            progress != Progress::Finished
        });
        drop(running);

        if is_active {
            last_activity = now;
        }
        let quiet = now - last_activity;
        if quiet >= SPIN {
            rest((!queries.is_empty()).then(|| now + longest_nap.min(quiet / NAP_DIVISOR)));
        }
        if !INBOX.has_rung() {
            thread::yield_now();
        }
    }
}

/// Sleeps until `limit`, shortly before the next timer, or new work.
fn rest(limit: Option<Instant>) {
    INBOX.sleep(|state| {
        let timer =
            state.timers.first_key_value().map(|(&(at, _), _)| at.checked_sub(TIMER_LEAD).unwrap_or(at));
        state.sleeps_until = limit.into_iter().chain(timer).min();
        state.sleeps_until
    });
}
