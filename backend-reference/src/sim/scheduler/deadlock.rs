//! Decides that nothing will ever run again, and says who waits for whom.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use wakeline_core::Error;
use wakeline_core::host::WorkState;

use super::Shared;
use super::member::Status;
use super::state::State;

impl Shared {
    /// The turn is free and nothing can run. If that is for good, every blocked member gets the report.
    pub(super) fn look_for_deadlock(state: &mut MutexGuard<'_, State>) {
        if !state.has_program() || state.members.values().any(|member| member.status == Status::Away) {
            return;
        }
        let blocked = state.members.values().filter(|member| member.status == Status::Blocked);
        let waits: Vec<_> = blocked.map(|member| (member.name.clone(), member.awaited.clone())).collect();
        let outside = state.outside.clone();
        let report = Self::unlocked(state, || {
            unfinished(&outside).next().is_none().then_some(())?;
            waits.iter().map(|(name, awaited)| explain(name, awaited)).collect::<Option<String>>()
        });
        let Some(report) = report.flatten() else { return };
        if state.is_open_to_others {
            let start = Instant::now();
            while !state.can_run() && start.elapsed() < state.patience {
                Self::unlocked(state, || std::thread::sleep(Duration::from_millis(1)));
            }
            state.replayable &= !state.can_run();
        }
        if state.can_run() {
            return;
        }
        for member in state.members.values_mut().filter(|member| member.status == Status::Blocked) {
            member.status = Status::Runnable;
            member.deadlock = Some(Error::Deadlock(report.clone()));
        }
    }
}

fn unfinished(all: &[Weak<dyn WorkState>]) -> impl Iterator<Item = Arc<dyn WorkState>> {
    all.iter().filter_map(Weak::upgrade).filter(|work| !work.is_done())
}

/// A line for each of the first few things that a member waits for. `None` if it may yet be woken from outside.
fn explain(name: &str, awaited: &[Weak<dyn WorkState>]) -> Option<String> {
    const MAX_LINES: usize = 4;
    let mut lines = Vec::new();
    for first in unfinished(awaited).filter(|work| work.is_awaited()) {
        let mut root = first.clone();
        while let Some(earlier) = first_unfinished(&*root) {
            root = earlier;
        }
        let held = if Arc::ptr_eq(&first, &root) {
            String::new()
        } else {
            format!(", held by {}", describe(&root)?)
        };
        lines.push(format!("\n  {name} waits for {}{held}", describe(&first)?));
    }
    lines.dedup();
    lines.truncate(MAX_LINES);
    (!lines.is_empty()).then(|| lines.concat())
}

/// Since nothing can run, work that a queue has got has ended, even if nobody has asked.
fn first_unfinished(work: &dyn WorkState) -> Option<Arc<dyn WorkState>> {
    unfinished(work.dependencies()).find(|earlier| !earlier.is_running())
}

fn describe(work: &Arc<dyn WorkState>) -> Option<String> {
    work.description().or_else(|| work.is_gate().then(|| "a closed gate".into()))
}
