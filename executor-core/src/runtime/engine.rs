//! The progress engine: one thread a process that polls what others wait on, keeps timers, and wakes.
//!
//! It has three states. After any activity it *spins*, yielding on every pass. When nothing has happened for
//! [`SPIN`] it *naps* between passes, for a growing share of the quiet time. With nothing to poll it *parks*
//! until the next timer or the next call to [`watch`]. Sources and wakers run with no lock held.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::{Duration, Instant};

use super::exit;
use super::inbox::Inbox;
use crate::backend::Scheduler;
use crate::error::catch_panic;
use crate::{Error, Result};

/// How long a waiting thread spins before it sleeps. Being woken costs tens of microseconds, which is a few
/// percent of this.
pub(crate) const SPIN: Duration = Duration::from_millis(2);
/// A nap lasts this fraction of the quiet time, which bounds the latency that it adds in proportion.
const NAP_DIVISOR: u32 = 32;
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// The longest nap while some source advances only when it is polled.
const DRIVEN_NAP: Duration = Duration::from_micros(50);
/// A sleep overshoots by Linux's 50 µs of timer slack plus the wake-up, so the engine spins up to a timer.
const TIMER_LEAD: Duration = Duration::from_micros(250);

/// Something whose end has to be polled for.
pub(crate) trait Source: Send + Sync {
    /// Queries without blocking, and wakes whoever waits on what has ended.
    fn poll(&self) -> Progress;

    /// Lets go of it. If that leaves foreign destructors to run, it returns what has them.
    fn release(self: Arc<Self>) -> Option<Box<dyn Send>> {
        None
    }
}

/// What polling a [`Source`] found.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// Nothing new.
    Waiting,
    /// Nothing new, and nothing will happen between polls.
    Driven,
    /// Something ended, and more is to come.
    Advanced,
    /// It needs no more polling.
    Finished,
}

type TimerKey = (Instant, u64);

#[derive(Default)]
struct State {
    incoming: Vec<Arc<dyn Source>>,
    timers: BTreeMap<TimerKey, Waker>,
    timers_made: u64,
    /// When the engine's present sleep ends; `None` if it is not in a sleep with an end.
    sleeps_until: Option<Instant>,
}

static INBOX: LazyLock<Inbox<State>> = LazyLock::new(Inbox::default);

/// Starts the thread, unless it runs already.
pub(crate) fn start() -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    let spawn = || match thread::Builder::new().name("wakeline-engine".into()).spawn(run) {
        Ok(_) => Ok(()),
        Err(error) => Err(Error::System(format!("the progress thread did not start: {error}"))),
    };
    STARTED.get_or_init(spawn).clone()
}

/// Polls `source` until it is finished.
pub(crate) fn watch(source: Arc<dyn Source>) {
    start().expect("opening a device checks that the engine starts");
    INBOX.post(|state| state.incoming.push(source));
}

/// Wakes a task. A waker is foreign code, and its panic must not stop the runtime's threads.
pub(crate) fn wake(waker: Waker) {
    // The panic hook has reported it.
    let _ = catch_panic(|| waker.wake());
}

fn run() {
    let mut sources: Vec<Arc<dyn Source>> = Vec::new();
    let mut last_activity = Instant::now();
    loop {
        let now = Instant::now();
        let mut due = Vec::new();
        let mut active = INBOX.check(|state| {
            state.sleeps_until = None;
            while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 <= now) {
                due.push(timer.remove());
            }
            let known = sources.len();
            sources.append(&mut state.incoming);
            sources.len() > known
        });

        let running = exit::delay();
        active |= !due.is_empty();
        due.into_iter().for_each(wake);
        let mut longest_nap = LONGEST_NAP;
        let is_finished = |source: &mut Arc<dyn Source>| {
            let progress = catch_panic(|| source.poll()).unwrap_or(Progress::Finished);
            active |= matches!(progress, Progress::Advanced | Progress::Finished);
            if progress == Progress::Driven {
                longest_nap = DRIVEN_NAP;
            }
            progress == Progress::Finished
        };
        sources.extract_if(.., is_finished).for_each(release);
        drop(running);

        if active {
            last_activity = now;
        }
        let quiet = now - last_activity;
        if quiet >= SPIN {
            rest((!sources.is_empty()).then(|| now + longest_nap.min(quiet / NAP_DIVISOR)));
        }
        thread::yield_now();
    }
}

fn release(source: Arc<dyn Source>) {
    let _ = catch_panic(|| source.release().map(dispose));
}

/// Drops a value whose destructor is foreign code. That may block or panic, so it gets a thread of its own.
pub(crate) fn dispose(value: Box<dyn Send>) {
    static DISPOSAL: LazyLock<mpsc::Sender<Box<dyn Send>>> = LazyLock::new(|| {
        let (sender, values) = mpsc::channel();
        let run = move || {
            for value in values {
                let _running = exit::delay();
                let _ = catch_panic(|| drop(value));
            }
        };
        // Without the thread, sending fails, and the value is dropped here after all.
        let _ = thread::Builder::new().name("wakeline-disposal".into()).spawn(run);
        sender
    });
    // In a simulation, another thread would make the order depend on timing.
    if Scheduler::runs_this_thread() {
        let _ = catch_panic(|| drop(value));
    } else {
        let _ = DISPOSAL.send(value);
    }
}

/// A value that is [`dispose`]d of wherever it is dropped.
pub(crate) struct Disposed(Option<Box<dyn Send>>);

impl Disposed {
    pub(crate) fn new(value: impl Send + 'static) -> Self {
        Self(Some(Box::new(value)))
    }
}

impl Drop for Disposed {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(dispose);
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
