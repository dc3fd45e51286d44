//! Work that may still fail after it has been issued.
//!
//! A launch with checks is *unchecked* until its status word has been read, and so is all work that was issued with an unchecked
//! input. A timeline resolves its checks in order, before it lets anyone see that their work is done. So such a failure travels
//! with the data as any other does, except that the dependent work has run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Failure, Node, Scope, Status, Timeline, WorkKind};

/// What can still fail a node.
#[derive(Default)]
pub(super) struct Checks {
    pub(super) statuses: SmallVec<[Arc<Status>; 1]>,
    pub(super) inputs: SmallVec<[Arc<Node>; 2]>,
}

struct Entry {
    node: Arc<Node>,
    checks: Checks,
    /// It is a queue's event, which reports the failures since the last.
    is_report: bool,
    /// The failure that a report had when it was issued.
    known: Option<Box<Failure>>,
}

#[derive(Default)]
pub(super) struct PendingChecks {
    /// Most queues never have any, and take no lock. It is set before an entry's marker is recorded.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: VecDeque<Entry>,
    /// The first failure that was found here since the last report, which stands for the later ones too.
    unreported: Option<Box<Failure>>,
}

impl PendingChecks {
    #[inline]
    pub(super) fn has_had_any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    /// Gives `node` its place and its outcome so far. It is unchecked if it has checks, or if it is a report that earlier
    /// ones could still change.
    #[inline]
    pub(super) fn place(
        &self,
        node: &Arc<Node>,
        sequence: u64,
        outcome: Result<(), Box<Failure>>,
        checks: Checks,
        is_report: bool,
    ) {
        if checks.statuses.is_empty() && checks.inputs.is_empty() && !(is_report && self.has_had_any()) {
            return node.place(sequence, outcome);
        }
        node.place(sequence, Ok(()));
        node.set_unchecked(true);
        self.any.store(true, Ordering::Relaxed);
        self.state.lock().open.push_back(Entry {
            node: node.clone(),
            checks,
            is_report,
            known: outcome.err(),
        });
    }
}

impl Timeline {
    /// Resolves the checks up to `sequence`, behind which a marker has passed.
    pub(super) fn resolve_checks(&self, sequence: u64) {
        if !self.pending_checks.has_had_any() {
            return;
        }
        // Dropping an entry can drop a timeline, so it happens with no lock held.
        let mut resolved = SmallVec::<[_; 4]>::new();
        let mut state = self.pending_checks.state.lock();
        while let Some(first) = state.open.front().filter(|first| first.node.sequence() <= sequence) {
            // An input that is still unchecked is on another queue, for whose marker this one has waited.
            if let Some(input) = first.checks.inputs.iter().find(|input| input.is_unchecked()).cloned() {
                drop(state);
                let other = input.timeline.as_ref().expect("only work on a queue is unchecked");
                other.resolve_checks(input.sequence());
                if self.runtime.check().is_err() {
                    return;
                }
                // It is of another device, whose checks will never be resolved.
                if let Some(fault) = other.runtime.health().err().filter(|_| input.is_unchecked()) {
                    input.fail_late(fault);
                    input.set_unchecked(false);
                }
                drop(input);
                state = self.pending_checks.state.lock();
                continue;
            }
            let mut entry = state.open.pop_front().expect("there is a first");
            let mut failure = self.failure_of(&entry.node, &entry.checks);
            if entry.is_report {
                failure = merged(merged(state.unreported.take(), entry.known.take()), failure);
            } else if failure.is_some() {
                state.unreported = merged(state.unreported.take(), failure.clone());
            }
            if let Some(failure) = failure {
                entry.node.fail_late(failure);
            }
            entry.node.set_unchecked(false);
            resolved.push(entry);
        }
    }

    /// Drops all checks, when a fault has failed their work anyway.
    pub(super) fn forget_checks(&self) {
        let open = std::mem::take(&mut self.pending_checks.state.lock().open);
        drop(open);
    }

    #[inline]
    fn failure_of(&self, node: &Node, checks: &Checks) -> Option<Box<Failure>> {
        let mut failure = None;
        for input in checks.inputs.iter().filter_map(|input| input.failure()) {
            failure = merged(failure, Some(Box::new(input.clone())));
        }
        // A kernel whose input had failed ran on arbitrary data, so its own checks say nothing new.
        let is_explained = failure.is_some();
        for status in &checks.statuses {
            if let (Err(error), false) = (status.finish(), is_explained || failure.is_some()) {
                failure = Some(self.note_failure(error.clone(), error));
            }
        }
        // Other ranks have used its data, and cannot learn of the failure. So that fails the job even if the program sees it.
        if let Some(failure) = failure.as_ref().filter(|_| node.kind == WorkKind::Joint) {
            Failure::noted(
                failure.error().clone(),
                failure.error().clone(),
                &Scope::of_device(&self.runtime),
            );
        }
        failure
    }
}

/// The first of two failures, standing for both.
fn merged(first: Option<Box<Failure>>, second: Option<Box<Failure>>) -> Option<Box<Failure>> {
    match (first, second) {
        (Some(mut first), Some(second)) => {
            first.absorb(&second);
            Some(first)
        }
        (first, second) => first.or(second),
    }
}
