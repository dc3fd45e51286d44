//! loom runs the wake-up protocol, from the runtime's own source files, in all its interleavings. A lost wake-up shows as a
//! deadlock, and a missing memory ordering as a race.

#[allow(dead_code, reason = "the runtime uses more of it")]
#[path = "../src/host/inbox.rs"]
mod inbox;
#[allow(dead_code, reason = "the runtime uses more of it")]
#[path = "../src/order/signal.rs"]
mod signal;

/// loom's primitives, in the shape of those in `src/host/sync.rs`.
mod sync {
    use std::ops::{Deref, DerefMut};

    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8};

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    /// `None` only during a wait.
    pub(crate) struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl<T> Mutex<T> {
        pub(crate) fn lock(&self) -> Guard<'_, T> {
            Guard(self.0.lock().ok())
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    impl Condvar {
        pub(crate) fn notify_one(&self) {
            self.0.notify_one();
        }

        pub(crate) fn wait<T>(&self, guard: &mut Guard<'_, T>) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        pub(crate) fn wait_until<T>(&self, _: &mut Guard<'_, T>, _: std::time::Instant) -> bool {
            unreachable!("no model sets a limit, since one would hide a lost wake-up")
        }
    }
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Wake, Waker};

use inbox::Inbox;
use loom::cell::UnsafeCell;
use loom::thread;
use signal::{Demand, Signal, Stage};
use sync::Mutex;

/// A task that sleeps until it is woken, and never wakes by itself.
#[derive(Default)]
struct Task(Inbox<()>);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.post(|()| ());
    }
}

/// Polls as `Reached` does, with a new waker each time, until `stage` is reached. `watch` follows each registration.
fn wait_for(signal: &Signal, stage: Stage, watch: impl Fn()) {
    let mut key = None;
    while signal.stage() < stage {
        let task = Arc::new(Task::default());
        if signal.register(&mut key, stage, task.clone().into()).0 {
            return;
        }
        watch();
        task.0.sleep(|()| None);
    }
}

fn finish(signal: &Signal) {
    signal.finish(drop, Waker::wake);
}

fn spawn<T: Send + Sync + 'static>(
    shared: &Arc<T>,
    run: impl FnOnce(&T) + Send + 'static,
) -> thread::JoinHandle<()> {
    let shared = shared.clone();
    thread::spawn(move || run(&shared))
}

/// Every interleaving with up to three preemptions. Without a bound, three threads take many minutes.
fn with_three_threads(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn waiters_for_both_stages_are_woken_and_see_what_was_written_before() {
    #[derive(Default)]
    struct Work(Signal, [UnsafeCell<u8>; 2]);
    // SAFETY: that the cells are not raced is what loom checks here.
    unsafe impl Sync for Work {}
    // SAFETY: as above.
    let write = |cell: &UnsafeCell<u8>| cell.with_mut(|value| unsafe { *value = 1 });
    // SAFETY: as above.
    let read = |cell: &UnsafeCell<u8>| cell.with(|value| unsafe { *value });

    with_three_threads(move || {
        let work = Arc::new(Work::default());
        let waiters = [(Stage::Issued, 0), (Stage::Done, 1)].map(|(stage, cell)| {
            spawn(&work, move |work| {
                wait_for(&work.0, stage, || ());
                assert_eq!(read(&work.1[cell]), 1);
            })
        });
        write(&work.1[0]);
        work.0.issue().unwrap_or_default().1.into_iter().for_each(Waker::wake);
        write(&work.1[1]);
        finish(&work.0);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn the_latest_waker_is_woken_and_a_dropped_future_leaves_none() {
    loom::model(|| {
        let signal = Arc::new(Signal::default());
        let finisher = spawn(&signal, finish);
        let ([stale, dropped, latest], mut key, mut other_key) =
            ([(); 3].map(|()| Arc::new(Task::default())), None, None);

        signal.register(&mut key, Stage::Done, stale.clone().into());
        signal.register(&mut other_key, Stage::Done, dropped.clone().into());
        other_key.map(|key| signal.unregister(key));
        if !signal.register(&mut key, Stage::Done, latest.clone().into()).0 {
            latest.0.sleep(|()| None);
        }

        finisher.join().unwrap();
        assert_eq!([&stale, &dropped, &latest].map(Arc::strong_count), [1; 3]);
    });
}

#[test]
fn what_is_retained_is_released_once_and_never_before_the_work_has_ended() {
    struct Memory(Arc<AtomicUsize>);
    impl Drop for Memory {
        fn drop(&mut self) {
            assert_eq!(self.0.fetch_add(1, SeqCst), 1);
        }
    }
    loom::model(|| {
        let (signal, steps) = (Arc::new(Signal::default()), Arc::new(AtomicUsize::new(0)));
        let memory = Memory(steps.clone());
        let owner = spawn(&signal, |signal| drop(signal.retain(Box::new(memory))));

        signal.issue();
        steps.fetch_add(1, SeqCst);
        finish(&signal);

        owner.join().unwrap();
        assert_eq!(steps.load(SeqCst), 2);
    });
}

/// A queue with two pieces of work, and the engine that polls it. The work ends as soon as the engine looks.
#[derive(Default)]
struct Queue {
    signals: [Signal; 2],
    /// The work in flight, by number from 1, and the demand for it.
    flight: Mutex<(Vec<u64>, Demand)>,
    /// How often the queue has been handed over, and whether to stop.
    engine: Inbox<(usize, bool)>,
}

impl Queue {
    fn watch(&self, sequence: u64) {
        if self.flight.lock().1.raise(sequence) {
            self.engine.post(|(handed, _)| *handed += 1);
        }
    }

    fn issue(&self, sequence: u64) {
        self.flight.lock().0.push(sequence);
        if self.signals[sequence as usize - 1].issue().is_some_and(|(watched, _)| watched) {
            self.watch(sequence);
        }
    }

    fn await_done(&self, sequence: u64) {
        let signal = &self.signals[sequence as usize - 1];
        wait_for(signal, Stage::Done, || _ = signal.watch().then(|| self.watch(sequence)));
    }

    fn run_engine(&self) {
        loop {
            match self.engine.check(|(handed, stop)| (std::mem::take(handed), *stop)) {
                (_, true) => return,
                (0, _) => self.engine.sleep(|_| None),
                _ => while !self.poll() {},
            }
        }
    }

    fn poll(&self) -> bool {
        let ended = std::mem::take(&mut self.flight.lock().0);
        ended.into_iter().for_each(|sequence| finish(&self.signals[sequence as usize - 1]));
        let (in_flight, demand) = &mut *self.flight.lock();
        demand.is_met(in_flight.first().copied())
    }
}

#[test]
fn held_work_that_is_awaited_gets_polled_by_an_engine_that_parks() {
    with_three_threads(|| {
        let queue = Arc::new(Queue::default());
        let engine = spawn(&queue, Queue::run_engine);
        let issuer = spawn(&queue, |queue| (1..=2).for_each(|sequence| queue.issue(sequence)));

        (1..=2).for_each(|sequence| queue.await_done(sequence));

        issuer.join().unwrap();
        queue.engine.post(|(_, stop)| *stop = true);
        engine.join().unwrap();
    });
}
