//! The threads that take turns.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::{Condvar, MutexGuard};
use wakeline_core::host::{self, Host, WorkState};
use wakeline_core::{Error, Result};

use super::state::{Party, State, Turn, is_in_task};
use super::{Scheduler, Shared};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Running,
    Runnable,
    /// Its future is pending.
    Blocked,
    /// It waits for other members to end.
    Joining,
    /// It kept the turn for too long, and runs on without it until its next call.
    Away,
}

pub(super) struct Member {
    pub(super) name: String,
    pub(super) status: Status,
    /// It runs one host task, so it is part of the work and not of the program.
    pub(super) is_task: bool,
    pub(super) has_turn: Arc<Condvar>,
    /// The work that its future has waited for. A combinator polls only what was woken, so it is kept from poll to poll.
    pub(super) awaited: Vec<Weak<dyn WorkState>>,
    /// Why that wait can never end.
    pub(super) deadlock: Option<Error>,
}

thread_local! {
    static CURRENT: RefCell<Option<(Scheduler, Party)>> = const { RefCell::new(None) };
}

/// This thread's membership.
pub(super) fn current() -> Option<(Scheduler, Party)> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// A place among the members, for a thread that may not have started yet. Dropping it gives the place up.
pub(super) struct Membership {
    scheduler: Scheduler,
    party: Party,
}

impl Scheduler {
    pub(super) fn add_member(&self, name: String, is_task: bool) -> Membership {
        self.add_members([name], is_task).remove(0)
    }

    /// Lets the others run until none can, and no host task is left. This thread is a member.
    pub(super) fn run_to_end(&self) {
        let (_, own) = current().expect("only a member calls this");
        loop {
            while self.let_others_run() {}
            let (shared, mut state) = self.lock();
            if !state.members.values().any(|member| member.is_task) {
                return;
            }
            shared.await_turn(&mut state, own, Status::Joining, false);
        }
    }

    /// Adds members, all at once.
    pub(super) fn add_members(
        &self,
        names: impl IntoIterator<Item = String>,
        is_task: bool,
    ) -> Vec<Membership> {
        let (_, mut state) = self.lock();
        let membership = |name| {
            let party = state.new_party();
            let has_turn = Arc::default();
            let member = Member {
                name,
                status: Status::Runnable,
                is_task,
                has_turn,
                awaited: Vec::new(),
                deadlock: None,
            };
            state.members.insert(party, member);
            Membership { scheduler: self.clone(), party }
        };
        names.into_iter().map(membership).collect()
    }
}

impl Membership {
    /// Returns what a member calls to wait, without the turn, until all these memberships have been given up.
    pub(super) fn joiner(memberships: &[Self]) -> impl FnOnce() + use<> {
        let parties: Vec<_> = memberships.iter().map(|membership| membership.party).collect();
        move || {
            let Some((scheduler, own)) = current() else { return };
            let (shared, mut state) = scheduler.lock();
            while parties.iter().any(|party| state.members.contains_key(party)) {
                shared.await_turn(&mut state, own, Status::Joining, false);
            }
        }
    }

    /// Runs `body` on this thread as the member.
    pub(super) fn run<T>(self, body: impl FnOnce() -> T) -> T {
        CURRENT.set(Some((self.scheduler.clone(), self.party)));
        let (shared, mut state) = self.scheduler.lock();
        shared.wait_to_be_drawn(&mut state, self.party);
        drop(state);
        host::enter(Arc::new(self.scheduler.clone()), body)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if current().is_some_and(|(_, party)| party == self.party) {
            CURRENT.take();
        }
        let (shared, mut state) = self.scheduler.lock();
        state.members.remove(&self.party);
        let joining = state.members.values_mut().filter(|member| member.status == Status::Joining);
        joining.for_each(|member| member.status = Status::Runnable);
        if state.turn == Turn::Member(self.party) {
            state.turn = Turn::Free;
        }
        state.has_news = true;
        shared.nudge(&mut state);
    }
}

impl Shared {
    /// Gives up the turn, and returns with it. If `insist`, another party goes first, and it says whether one could.
    fn await_turn(
        &self,
        state: &mut MutexGuard<'_, State>,
        own: Party,
        status: Status,
        insist: bool,
    ) -> bool {
        state.member(own).status = status;
        let mut others_ran = state.turn != Turn::Free;
        if state.turn == Turn::Member(own) {
            state.turn = Turn::Free;
            others_ran = false;
        }
        state.has_news = true;
        if let Some(choice) =
            (insist && state.turn == Turn::Free).then(|| state.draw(Some(own), false)).flatten()
        {
            self.run(state, choice);
            others_ran = true;
        }
        self.wait_to_be_drawn(state, own);
        others_ran
    }

    fn wait_to_be_drawn(&self, state: &mut MutexGuard<'_, State>, own: Party) {
        let has_turn = state.members[&own].has_turn.clone();
        while state.turn != Turn::Member(own) {
            if state.members[&own].status == Status::Away {
                // Its thread was too slow to take the turn that it was given.
                state.member(own).status = Status::Runnable;
            }
            if state.turn != Turn::Free || !state.is_unattended() || !self.dispatch(state) {
                self.nudge(state);
                has_turn.wait(state);
            }
        }
        self.nudge(state);
    }

    /// Uses the free turn, and says whether there was anything to do.
    pub(super) fn dispatch(&self, state: &mut MutexGuard<'_, State>) -> bool {
        match state.draw(None, false) {
            Some(choice) => self.run(state, choice),
            None if std::mem::take(&mut state.has_news) => Self::look_for_deadlock(state),
            None => return false,
        }
        true
    }
}

pub(super) fn give_way(scheduler: &Scheduler, own: Party, insist: bool) -> bool {
    let (shared, mut state) = scheduler.lock();
    shared.await_turn(&mut state, own, Status::Runnable, insist)
}

/// If this thread is a member, notes that its future waits for `work`. Returns whether that is all that it takes, because
/// no other scheduler has the work.
pub(super) fn note_awaited(work: &Arc<dyn WorkState>) -> bool {
    let Some((scheduler, own)) = current().filter(|_| !is_in_task()) else { return false };
    let is_own = work.host().is_none() || scheduler.has(&**work);
    scheduler.note_dependency(work);
    let work = Arc::downgrade(work);
    let (_, mut state) = scheduler.lock();
    let awaited = &mut state.member(own).awaited;
    if !awaited.iter().any(|other| other.ptr_eq(&work)) {
        awaited.push(work);
    }
    is_own
}

pub(super) fn is_awaited(work: &Weak<dyn WorkState>) -> bool {
    work.upgrade().is_some_and(|work| work.is_awaited())
}

struct Alarm {
    scheduler: Scheduler,
    party: Party,
    /// Changed under the scheduler's lock.
    woken: AtomicBool,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        let (shared, mut state) = self.scheduler.lock();
        self.woken.store(true, Ordering::Relaxed);
        if let Some(member) =
            state.members.get_mut(&self.party).filter(|member| member.status == Status::Blocked)
        {
            member.status = Status::Runnable;
            shared.nudge(&mut state);
        }
    }
}

/// This thread is a member.
pub(super) fn block_on<F: Future>(future: F) -> Result<F::Output> {
    let (scheduler, party) = current().expect("only a member calls this");
    let alarm = Arc::new(Alarm { scheduler: scheduler.clone(), party, woken: AtomicBool::new(false) });
    let mut future = pin!(future);
    let waker = Waker::from(alarm.clone());
    let take_awaited = |state: &mut State| std::mem::take(&mut state.member(party).awaited);
    // A blocking wait may come in the middle of an outer poll.
    let outer = take_awaited(&mut scheduler.lock().1);
    let outcome = loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            break Ok(output);
        }
        let (shared, mut state) = scheduler.lock();
        let status = if alarm.woken.load(Ordering::Relaxed) { Status::Runnable } else { Status::Blocked };
        shared.await_turn(&mut state, party, status, false);
        alarm.woken.store(false, Ordering::Relaxed);
        if let Some(deadlock) = state.member(party).deadlock.take() {
            break Err(deadlock);
        }
        let mut awaited = take_awaited(&mut state);
        MutexGuard::unlocked(&mut state, || awaited.retain(is_awaited));
        state.member(party).awaited = awaited;
    };
    scheduler.lock().1.member(party).awaited = outer;
    outcome
}
