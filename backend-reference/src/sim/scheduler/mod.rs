//! Runs a simulation's threads and tasks one at a time, in an order that a seed chooses.
//!
//! At any moment one party has the *turn*: a task, or a *member*, which is a thread that the scheduler knows, such as
//! a rank. A member gives the turn up when it submits, tests or waits, and whoever gives it up draws the next party
//! and runs it or hands over. So nothing depends on timing, and when no party can run, that is known at once.
//!
//! Any other thread is a *guest*. It has no turn to keep, and runs tasks only from within its own calls. For what
//! neither would ever get to, there is the [`watchdog`].

mod deadlock;
mod member;
mod state;
mod watchdog;

use std::any::Any;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{fmt, io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use wakeline_core::host::{self, Host, Placement, STACK_BYTES, Task, ThreadBody, ThreadKind, WorkState};
use wakeline_core::{Result, ensure};

use super::faults::{Fault, Faults};
use member::Membership;
use state::State;

/// The host of a simulation's devices. A seed decides the order of all that happens: the queues' own tasks, held work, messages, host
/// tasks and in-process ranks. Clones are the same scheduler.
#[derive(Clone)]
pub(super) struct Scheduler(Arc<Handle>);

/// The watchdog ends when this is dropped.
struct Handle {
    shared: Arc<Shared>,
    /// The scheduler that it was merged into.
    successor: OnceLock<Scheduler>,
    faults: Arc<Faults>,
}

struct Shared {
    state: Mutex<State>,
    watchdog: Condvar,
    /// For guests.
    turn_is_free: Condvar,
    this: Weak<Self>,
}

impl Scheduler {
    pub(super) fn new(seed: u64, faults: Arc<Faults>) -> Self {
        let state = Mutex::new(State::new(seed));
        let shared = Arc::new_cyclic(|this| Shared {
            state,
            watchdog: Condvar::new(),
            turn_is_free: Condvar::new(),
            this: this.clone(),
        });
        Self(Arc::new(Handle { shared, successor: OnceLock::new(), faults }))
    }

    /// Runs `future` on this thread as one of the scheduled parties, and then whatever else can still run. If every
    /// party comes to wait for work that can never end, it drops the future and reports the deadlock.
    pub(super) fn run<F: Future>(&self, future: F) -> Result<F::Output> {
        ensure!(!is_scheduled_thread(), "this thread is in a simulation already");
        self.add_member("the main task".into(), false).run(|| {
            let output = member::block_on(future);
            self.run_to_end();
            output
        })
    }

    /// Sets how long a thread may keep the others waiting, as it does if it blocks on something that the scheduler
    /// cannot see, before they go on without it. The default is a second.
    pub(super) fn set_patience(&self, patience: Duration) {
        self.lock().1.patience = patience;
    }

    /// Whether the seed alone has decided the order so far. It has not if the patience ever ran out, or if anything
    /// waited for work outside the simulation.
    pub(super) fn is_replayable(&self) -> bool {
        self.lock().1.replayable
    }

    /// The state of this scheduler, or of the one that it was merged into.
    fn lock(&self) -> (&Shared, MutexGuard<'_, State>) {
        let state = self.0.shared.state.lock();
        let Some(successor) = self.0.successor.get() else { return (&self.0.shared, state) };
        drop(state);
        successor.lock()
    }

    fn resolved(&self) -> &Self {
        self.0.successor.get().map_or(self, Self::resolved)
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.resolved().0, &other.resolved().0)
    }

    fn of(host: &dyn Host) -> Option<&Self> {
        (host as &dyn Any).downcast_ref()
    }

    /// Whether `work` is of one of its devices.
    fn has(&self, work: &dyn WorkState) -> bool {
        work.host().and_then(Self::of).is_some_and(|other| other.is(self))
    }

    /// For a task that blocks, as an allocation can. A real device would go on meanwhile, so its queues do here too.
    fn run_task_that_never_blocks(&self) -> bool {
        let (_, mut state) = self.lock();
        let party = state.tasks.keys().copied().find(|party| party.never_blocks);
        let Some(task) = party.and_then(|party| state.tasks.remove(&party)) else { return false };
        drop(state);
        task.run();
        true
    }

    fn give_way(&self, insist: bool) -> bool {
        if state::is_in_task() {
            return insist && self.run_task_that_never_blocks();
        }
        match member::current() {
            Some((own, party)) if own.is(self) => member::give_way(self, party, insist),
            _ => {
                let (shared, mut state) = self.lock();
                shared.run_as_guest(&mut state, insist)
            }
        }
    }
}

/// Whether this thread is a member, or is running a task.
fn is_scheduled_thread() -> bool {
    state::is_in_task() || member::current().is_some()
}

impl Host for Scheduler {
    /// The task is polled whenever it has been woken and the seed chooses it.
    fn spawn(&self, mut task: Task, placement: Placement) {
        let mut party = self.lock().1.new_party();
        party.never_blocks = placement == Placement::Progress;
        let this = self.clone();
        let schedule = move |runnable| {
            let (shared, mut state) = this.lock();
            state.tasks.insert(party, runnable);
            shared.nudge(&mut state);
        };
        let own: Arc<dyn Host> = Arc::new(self.clone());
        let task = std::future::poll_fn(move |cx| host::enter(own.clone(), || task.as_mut().poll(cx)));
        let (runnable, handle) = async_task::spawn(task, schedule);
        handle.detach();
        if placement == Placement::Inline {
            runnable.run();
        } else {
            runnable.schedule();
        }
    }

    fn spawn_thread(&self, name: String, kind: ThreadKind, body: ThreadBody<'static>) -> io::Result<()> {
        let thread = thread::Builder::new().name(name.replace('\0', " ")).stack_size(STACK_BYTES);
        let is_task = kind == ThreadKind::HostTask;
        // A guest's background task is a guest too.
        if !is_task && !is_scheduled_thread() {
            return thread.spawn(body).map(drop);
        }
        let membership = self.add_member(name, is_task);
        thread.spawn(move || membership.run(body)).map(drop)
    }

    fn run_ranks(&self, ranks: Vec<ThreadBody<'_>>, not_started: &(dyn Fn(usize, io::Error) + Sync)) {
        let memberships = self.add_members((0..ranks.len()).map(|rank| format!("rank {rank}")), false);
        let await_ranks = Membership::joiner(&memberships);
        let members = ranks
            .into_iter()
            .zip(memberships)
            .map(|(body, membership)| Box::new(|| membership.run(body)) as _);
        host::run_rank_threads(members.collect(), not_started, await_ranks);
    }

    /// Only a member can be told of a deadlock.
    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>) -> Result<()> {
        if member::current().is_some() && !state::is_in_task() {
            return member::block_on(future);
        }
        pollster::block_on(future);
        Ok(())
    }

    fn takes_turns(&self) -> bool {
        true
    }

    fn offer_turn(&self) {
        self.give_way(false);
    }

    fn let_others_run(&self) -> bool {
        self.give_way(true)
    }

    fn toss_coin(&self) -> bool {
        self.lock().1.random.bool()
    }

    /// The devices may have been opened one by one, each in a simulation of its own.
    fn merge(&self, others: &[&dyn Host]) -> Result<()> {
        static MERGING: Mutex<()> = Mutex::new(());
        let _merging = MERGING.lock();
        let target = member::current().map_or_else(|| self.clone(), |(scheduler, _)| scheduler);
        let all: Option<Vec<_>> =
            [Some(self)].into_iter().chain(others.iter().map(|&other| Self::of(other))).collect();
        let all = all.unwrap_or_default();
        ensure!(!all.is_empty(), "a job cannot have devices of different simulators");
        for other in all.iter().map(|other| other.resolved()).filter(|other| !other.is(&target)) {
            // The threads of its host tasks cannot move, so they go first.
            let has_members = || !other.lock().1.members.is_empty();
            while has_members() && other.let_others_run() {}
            let (_, mut state) = other.lock();
            ensure!(state.members.is_empty(), "a device belongs to another simulation that is running");
            other.0.successor.get_or_init(|| target.clone());
            let work = state.take_work();
            drop(state);
            let (shared, mut state) = target.lock();
            state.add_work(work);
            shared.nudge(&mut state);
        }
        Ok(())
    }

    fn note_dependency(&self, earlier: &Arc<dyn WorkState>) {
        if earlier.is_gate() {
            self.lock().1.is_open_to_others = true;
        } else if !self.has(&**earlier) {
            self.note_outside(earlier);
        }
    }

    /// The seed does not decide when such work ends.
    fn note_outside(&self, work: &Arc<dyn WorkState>) {
        let (_, mut state) = self.lock();
        state.is_open_to_others = true;
        state.replayable = false;
        state.outside.retain(|other| other.strong_count() > 0);
        state.outside.push(Arc::downgrade(work));
    }

    fn before_waiting(&self, work: &Arc<dyn WorkState>) -> bool {
        if member::note_awaited(work) {
            return false;
        }
        let Some(scheduler) = work.host().and_then(Self::of) else { return false };
        if scheduler.let_others_run() {
            return true;
        }
        let (shared, mut state) = scheduler.lock();
        state.note_sleeper(work);
        shared.nudge(&mut state);
        false
    }

    fn before_message(&self) -> Result<()> {
        self.0.faults.pass(Fault::Message)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.shared.watchdog.notify_one();
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}
