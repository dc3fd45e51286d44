//! Who can run, and the draw among them.
//!
//! Each party gets a weight for life, from a range that the seed chooses too. So some seeds interleave finely, and
//! others starve one queue or let one rank run far ahead, which a fair draw would almost never do.
//!
//! Tasks and work can call back into the scheduler when they run or are dropped, so neither happens under
//! its lock.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use async_task::Runnable;
use parking_lot::MutexGuard;
use wakeline_core::host::WorkState;

use super::Shared;
use super::member::{Member, Status};
use super::watchdog::Watchdog;

/// The base-2 logarithms of the greatest weight, among which a seed chooses.
const SPREADS: [u32; 4] = [0, 3, 7, 11];

/// The patience once it has run out, when there is no replay left to protect.
const ONCE_SPENT: Duration = Duration::from_millis(2);

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_in_task() -> bool {
    IN_TASK.get()
}

/// A task or a member. Parties sort by age, so the draw does not depend on the order in which they were woken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Party {
    number: u64,
    weight: u64,
    pub(super) never_blocks: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Free,
    /// Some thread is running a task, or doing the scheduler's own work.
    Busy,
    Member(Party),
}

#[derive(Clone, Copy)]
pub(super) enum Choice {
    Task(Party),
    Member(Party),
    Guest,
}

pub(super) struct State {
    pub(super) random: fastrand::Rng,
    spread: u32,
    guest_weight: u64,
    pub(super) turn: Turn,
    /// The tasks that have been woken.
    pub(super) tasks: BTreeMap<Party, Runnable>,
    pub(super) members: BTreeMap<Party, Member>,
    /// Something has run since the last look for a deadlock.
    pub(super) has_news: bool,
    /// Work that the simulation waits for but does not run. While any is unfinished, nothing is a deadlock.
    pub(super) outside: Vec<Weak<dyn WorkState>>,
    /// It has waited for a gate or for outside work, so a thread that it does not know may be about to wake something.
    pub(super) is_open_to_others: bool,
    /// Work that guests have left wakers with.
    pub(super) sleepers: Vec<Weak<dyn WorkState>>,
    pub(super) last_guest: Option<ThreadId>,
    /// When a member last took the turn, or a guest last called.
    pub(super) attended: Instant,
    /// Nobody else will run what can run, so the watchdog should not wait.
    pub(super) abandoned: bool,
    pub(super) watchdog: Watchdog,
    pub(super) patience: Duration,
    pub(super) replayable: bool,
    pub(super) closed: bool,
}

/// What moves when schedulers are merged.
pub(super) type Work = (BTreeMap<Party, Runnable>, Vec<Weak<dyn WorkState>>, bool);

impl State {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let spread = SPREADS[random.u32(..4) as usize];
        Self {
            guest_weight: 1 << random.u32(..=spread),
            random,
            spread,
            turn: Turn::Free,
            tasks: BTreeMap::new(),
            members: BTreeMap::new(),
            has_news: false,
            outside: Vec::new(),
            is_open_to_others: false,
            sleepers: Vec::new(),
            last_guest: None,
            attended: Instant::now(),
            abandoned: false,
            watchdog: Watchdog::Absent,
            patience: Duration::from_secs(1),
            replayable: true,
            closed: false,
        }
    }

    pub(super) fn new_party(&mut self) -> Party {
        // One count for the process, so that parties stay distinct in a merge. Only their order matters.
        static PARTIES: AtomicU64 = AtomicU64::new(0);
        Party {
            number: PARTIES.fetch_add(1, Ordering::Relaxed),
            weight: 1 << self.random.u32(..=self.spread),
            never_blocks: false,
        }
    }

    pub(super) fn member(&mut self, party: Party) -> &mut Member {
        self.members.get_mut(&party).expect("a member is listed for as long as it has its membership")
    }

    pub(super) fn take_work(&mut self) -> Work {
        use std::mem::take;
        (take(&mut self.tasks), take(&mut self.outside), self.is_open_to_others)
    }

    pub(super) fn add_work(&mut self, (mut tasks, outside, is_open_to_others): Work) {
        self.is_open_to_others |= is_open_to_others;
        self.replayable &= outside.is_empty();
        self.tasks.append(&mut tasks);
        self.outside.extend(outside);
    }

    pub(super) fn note_sleeper(&mut self, work: &Arc<dyn WorkState>) {
        let work = Arc::downgrade(work);
        self.sleepers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&work));
        self.sleepers.push(work);
    }

    fn choices(&self, except: Option<Party>) -> impl Iterator<Item = (Choice, u64)> + Clone {
        let tasks = self.tasks.keys().map(|&party| (Choice::Task(party), party.weight));
        let members = self
            .members
            .iter()
            .filter(move |(party, member)| member.status == Status::Runnable && Some(**party) != except);
        tasks.chain(members.map(|(&party, _)| (Choice::Member(party), party.weight)))
    }

    pub(super) fn present_patience(&self) -> Duration {
        if self.replayable { self.patience } else { self.patience.min(ONCE_SPENT) }
    }

    /// Takes the turn from a member that has kept it for too long.
    pub(super) fn go_on_without(&mut self, party: Party) {
        self.member(party).status = Status::Away;
        self.turn = Turn::Free;
        self.replayable = false;
    }

    /// Whether a free turn is for whoever finds it, and not left for a guest's next call.
    pub(super) fn is_unattended(&self) -> bool {
        self.abandoned || self.has_program()
    }

    /// Whether the program itself runs on members, and not on guests.
    pub(super) fn has_program(&self) -> bool {
        self.members.values().any(|member| !member.is_task)
    }

    pub(super) fn can_run(&self) -> bool {
        self.choices(None).next().is_some()
    }

    /// Draws from all that can run, but for one member, and from the calling guest if `or_guest`.
    pub(super) fn draw(&mut self, except: Option<Party>, or_guest: bool) -> Option<Choice> {
        let total: u64 = self.choices(except).map(|(_, weight)| weight).sum();
        if total == 0 {
            return None;
        }
        let mut ticket = self.random.u64(..total + if or_guest { self.guest_weight } else { 0 });
        let wins =
            |(_, weight): &(Choice, u64)| ticket.checked_sub(*weight).map(|rest| ticket = rest).is_none();
        Some(self.choices(except).find(wins).map_or(Choice::Guest, |(choice, _)| choice))
    }
}

impl Shared {
    /// Gives the free turn to `choice`: runs it here, or hands over to its thread.
    pub(super) fn run(&self, state: &mut MutexGuard<'_, State>, choice: Choice) {
        match choice {
            Choice::Task(party) => {
                let task = state.tasks.remove(&party);
                Self::unlocked(state, || task.map(Runnable::run));
                state.has_news = true;
            }
            Choice::Member(party) => {
                state.turn = Turn::Member(party);
                state.attended = Instant::now();
                let member = state.member(party);
                member.status = Status::Running;
                member.has_turn.notify_one();
            }
            Choice::Guest => {}
        }
    }

    /// Takes the free turn for `work`, and releases the lock meanwhile. `None` if it panicked.
    pub(super) fn unlocked<R>(state: &mut MutexGuard<'_, State>, work: impl FnOnce() -> R) -> Option<R> {
        state.turn = Turn::Busy;
        let was_in_task = IN_TASK.replace(true);
        let result = MutexGuard::unlocked(state, || catch_unwind(AssertUnwindSafe(work)));
        IN_TASK.set(was_in_task);
        state.turn = Turn::Free;
        result.ok()
    }

    /// Runs tasks on a guest's thread until the draw falls on the guest. Returns whether any ran.
    pub(super) fn run_as_guest(&self, state: &mut MutexGuard<'_, State>, insist: bool) -> bool {
        if state.has_program() {
            return false;
        }
        state.last_guest = Some(thread::current().id());
        state.abandoned = false;
        let mut ran = false;
        while state.turn == Turn::Free && !state.has_program() {
            match state.draw(None, ran || !insist) {
                None | Some(Choice::Guest) => break,
                Some(choice) => self.run(state, choice),
            }
            ran = true;
            self.await_host_task(state);
        }
        state.attended = Instant::now();
        self.nudge(state);
        // Another guest may be in the middle of a task, after which there could be more to do.
        ran || state.turn == Turn::Busy
    }

    /// If a guest has given a host task the turn, waits until it is back. The task may be waiting for that very guest.
    fn await_host_task(&self, state: &mut MutexGuard<'_, State>) {
        while let Turn::Member(party) = state.turn
            && state.member(party).is_task
        {
            let patience = state.present_patience();
            match patience.checked_sub(state.attended.elapsed()) {
                Some(left) => _ = self.turn_is_free.wait_for(state, left),
                None => state.go_on_without(party),
            }
        }
    }
}
