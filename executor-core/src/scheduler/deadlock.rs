//! Decides that nothing will ever run again, and says who waits for whom.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::member::Status;
use super::state::State;
use super::{Scheduler, Shared};
use crate::Error;
use crate::runtime::{Kind, Node, Stage};

/// What a piece of simulated work is, and what it follows.
pub(crate) struct Story {
    pub(crate) scheduler: Scheduler,
    pub(crate) description: Mutex<String>,
    follows: Vec<Weak<Node>>,
}

impl Scheduler {
    /// Makes `node` this scheduler's work.
    pub(crate) fn tell_story<'a>(
        &self,
        node: &Arc<Node>,
        description: String,
        follows: impl Iterator<Item = &'a Arc<Node>>,
    ) {
        let follows = follows.inspect(|earlier| self.note_followed(earlier));
        let follows = follows.map(Arc::downgrade).collect();
        node.story.get_or_init(|| {
            Box::new(Story { scheduler: self.clone(), description: Mutex::new(description), follows })
        });
    }

    /// Notes that some of its work, or one of its members, waits for `node`.
    pub(super) fn note_followed(&self, node: &Arc<Node>) {
        if node.kind == Kind::Gate {
            self.lock().1.is_open_to_others = true;
        } else if !node.scheduler().is_some_and(|other| other.is(self)) {
            self.note_outside(node);
        }
    }

    /// Notes that something other than the simulation will end `node`, at a time that the seed does not decide.
    pub(crate) fn note_outside(&self, node: &Arc<Node>) {
        let (_, mut state) = self.lock();
        (state.is_open_to_others, state.replayable) = (true, false);
        state.outside.retain(|other| other.strong_count() > 0);
        state.outside.push(Arc::downgrade(node));
    }
}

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
            (member.status, member.verdict) = (Status::Runnable, Some(Error::Deadlock(report.clone())));
        }
    }
}

fn unfinished(nodes: &[Weak<Node>]) -> impl Iterator<Item = Arc<Node>> {
    nodes.iter().filter_map(Weak::upgrade).filter(|node| !node.has_reached(Stage::Done))
}

/// A line for each of the first few things that a member waits for. `None` if it may yet be woken from outside.
fn explain(name: &str, awaited: &[Weak<Node>]) -> Option<String> {
    const MOST_LINES: usize = 4;
    let mut lines = Vec::new();
    for first in unfinished(awaited).filter(|node| node.is_awaited()) {
        let mut root = first.clone();
        while let Some(earlier) = root.story.get().and_then(|story| unfinished(&story.follows).next()) {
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
    lines.truncate(MOST_LINES);
    (!lines.is_empty()).then(|| lines.concat())
}

fn describe(node: &Node) -> Option<String> {
    match node.story.get() {
        Some(story) => Some(story.description.lock().clone()),
        None => (node.kind == Kind::Gate).then(|| "a closed gate".into()),
    }
}
