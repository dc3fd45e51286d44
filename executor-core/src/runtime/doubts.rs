//! Work that may still fail after it has been issued.
//!
//! A launch with checks is *in doubt* until its status word has been read, and so is all work that was issued with an input in
//! doubt. A timeline resolves its doubts in order, before it lets anyone see that their work is done. So such a failure travels
//! with the data as any other does, except that the dependent work has run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Failure, Node, Scope, Status, Timeline};

/// Why a node is in doubt.
#[derive(Default)]
pub(super) struct Grounds {
    pub(super) statuses: SmallVec<[Arc<Status>; 1]>,
    pub(super) inputs: SmallVec<[Arc<Node>; 2]>,
    /// Other ranks have used its data, and cannot learn of a failure. So one fails the job even if the program sees it.
    pub(super) is_joint: bool,
}

struct Doubt {
    node: Arc<Node>,
    grounds: Grounds,
    /// It is a queue's event, which reports the failures since the last.
    is_report: bool,
    /// The failure that a report had when it was issued.
    known: Option<Box<Failure>>,
}

#[derive(Default)]
pub(super) struct Doubts {
    /// Most queues never have any, and take no lock. It is set before a doubt's marker is recorded.
    any: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: VecDeque<Doubt>,
    /// The first failure that was found here since the last report, which stands for the later ones too.
    unreported: Option<Box<Failure>>,
}

impl Doubts {
    #[inline]
    pub(super) fn has_had_any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }

    /// Gives `node` its place and its outcome so far. It is in doubt if there are grounds, or if it is a report that earlier
    /// doubts could still change.
    #[inline]
    pub(super) fn place(
        &self,
        node: &Arc<Node>,
        sequence: u64,
        outcome: Result<(), Box<Failure>>,
        grounds: Grounds,
        is_report: bool,
    ) {
        if grounds.statuses.is_empty() && grounds.inputs.is_empty() && !(is_report && self.has_had_any()) {
            return node.place(sequence, outcome);
        }
        node.place(sequence, Ok(()));
        node.set_in_doubt(true);
        self.any.store(true, Ordering::Relaxed);
        self.state.lock().open.push_back(Doubt {
            node: node.clone(),
            grounds,
            is_report,
            known: outcome.err(),
        });
    }
}

impl Timeline {
    /// Resolves the doubts up to `sequence`, behind which a marker has passed.
    pub(super) fn resolve_doubts(&self, sequence: u64) {
        if !self.doubts.has_had_any() {
            return;
        }
        // Dropping a doubt can drop a timeline, so it happens with no lock held.
        let mut resolved = SmallVec::<[_; 4]>::new();
        let mut state = self.doubts.state.lock();
        while let Some(first) = state.open.front().filter(|first| first.node.sequence() <= sequence) {
            // An input that is still in doubt is on another queue, for whose marker this one has waited.
            if let Some(input) = first.grounds.inputs.iter().find(|input| input.is_in_doubt()).cloned() {
                drop(state);
                input
                    .timeline
                    .as_ref()
                    .expect("only work on a queue is in doubt")
                    .resolve_doubts(input.sequence());
                if self.runtime.check().is_err() {
                    return;
                }
                drop(input);
                state = self.doubts.state.lock();
                continue;
            }
            let mut doubt = state.open.pop_front().expect("there is a first");
            let mut failure = self.failure_of(&doubt.grounds);
            if doubt.is_report {
                failure = merged(merged(state.unreported.take(), doubt.known.take()), failure);
            } else if failure.is_some() {
                state.unreported = merged(state.unreported.take(), failure.clone());
            }
            if let Some(failure) = failure {
                doubt.node.fail_late(failure);
            }
            doubt.node.set_in_doubt(false);
            resolved.push(doubt);
        }
    }

    /// Drops all doubts, when a fault has failed their work anyway.
    pub(super) fn forget_doubts(&self) {
        let open = std::mem::take(&mut self.doubts.state.lock().open);
        drop(open);
    }

    #[inline]
    fn failure_of(&self, grounds: &Grounds) -> Option<Box<Failure>> {
        let mut failure = None;
        for input in grounds.inputs.iter().filter_map(|input| input.failure()) {
            failure = merged(failure, Some(Box::new(input.clone())));
        }
        // A kernel whose input had failed ran on arbitrary data, so its own checks say nothing new.
        let is_explained = failure.is_some();
        for status in &grounds.statuses {
            if let (Err(error), false) = (status.finish(), is_explained || failure.is_some()) {
                failure = Some(self.note_failure(error.clone(), error));
            }
        }
        if let (Some(failure), true) = (&failure, grounds.is_joint) {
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
