//! The one kind of work, and the one way in which it enters a device's order.
//!
//! One lock covers the histories of all the device's buffers and the tails of all its queues. Work takes its place in
//! all of them at once, so dependencies never form a cycle, whichever threads submit. It is held for no backend call.

use std::sync::Arc;

use qcell::QCellOwner;

use super::frozen::FrozenRanges;
use super::pending_checks::Checks;
use super::{
    Dependencies, Held, Lane, LaneRole, Mark, Node, Operation, Overrun, Runtime, Span, Stage, SubmitObserver,
    SubmitObservers, Timeline, WorkKind,
};
use crate::backend::Access;
use crate::host::Placement;
use crate::{Error, Result};

/// What the lock of the order guards.
pub(crate) struct Order {
    /// Opens the histories and the tails.
    pub(super) key: QCellOwner,
    pub(super) frozen: FrozenRanges,
    pub(crate) observers: SubmitObservers,
}

/// A range of memory, and what some work does with it.
pub(crate) type Use<'a> = (Span<'a>, Access);

/// A launch, a copy, a host task, a message or a joint operation.
pub(crate) struct Work<'a> {
    pub(crate) uses: &'a [Use<'a>],
    /// Other work that it follows, and fails with.
    pub(crate) inputs: &'a [Arc<Node>],
    pub(crate) body: Body<'a>,
}

/// Who does some work. `describe` gives its name for the report of a deadlock.
#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    /// The backend, on a queue.
    Operation { lane: &'a Arc<Lane>, operation: &'a Operation<'a>, mark: Mark },
    /// The submitter, at a place on a queue, which it [issues](Held::issue) when it has put its work there.
    Reserved { lane: &'a Arc<Lane>, kind: WorkKind, describe: &'a dyn Fn() -> String },
    /// The submitter or a transport, on no queue.
    Host { kind: WorkKind, describe: &'a dyn Fn() -> String },
}

impl Lane {
    /// [Submits](Runtime::submit) an operation here.
    #[inline(always)]
    pub(crate) fn submit(
        self: &Arc<Self>,
        uses: &[Use<'_>],
        inputs: &[Arc<Node>],
        mark: Mark,
        operation: &Operation<'_>,
    ) -> Result<Arc<Node>> {
        let body = Body::Operation { lane: self, operation, mark };
        Ok(self.runtime().submit(&Work { uses, inputs, body })?.node)
    }
}

impl Runtime {
    /// Submits work. An operation is then on its way, and any other body is the caller's to start. An error means that nothing was
    /// submitted.
    ///
    /// It is inlined so that a launch which joins, whose cost is the one that counts, builds no `Work` and no `Held`.
    #[inline(always)]
    pub(crate) fn submit(self: &Arc<Self>, work: &Work<'_>) -> Result<Held> {
        self.check()?;
        for (span, _) in work.uses {
            span.check_device(self)?;
        }
        let Body::Operation { lane, operation, mark } = work.body else { return self.enter(work) };

        if operation.can_join() && mark == Mark::OnDemand && work.inputs.is_empty() {
            match lane.join_last(work.uses, operation) {
                Some(Ok(node)) => return Ok(Held::new(node)),
                // It has done nothing, so it can take a later place: a node that poisons its outputs and spares the one before.
                Some(Err(error)) => {
                    self.check()?;
                    return lane.append(work.uses, &[], mark, &Operation::Refused(error)).map(Held::new);
                }
                None => {}
            }
        }
        lane.append(work.uses, work.inputs, mark, operation).map(Held::new)
    }

    /// Gives work a node, and finds what it must follow.
    #[inline(always)]
    fn enter(&self, work: &Work<'_>) -> Result<Held> {
        let mut order = self.order.lock();
        order.frozen.check(work.uses)?;
        if let Some(observer) = order.observers.own()
            && let Some(node) = defer(observer, work)
        {
            return Ok(Held::new(node));
        }
        let (mut held, queue) = match work.body {
            Body::Operation { lane, .. } => (lane.extend(&mut order, WorkKind::Other), lane.ordered_id()),
            Body::Reserved { lane, kind, .. } => (lane.extend(&mut order, kind), lane.ordered_id()),
            Body::Host { kind, .. } => (Held::new(Node::external(kind)), None),
        };
        if let Some(observer) = order.observers.own() {
            observer.submitted(work, &held.node);
        }
        for (span, access) in work.uses {
            held.is_shared |= span.track(&mut order, *access, &held.node, queue, &mut held.after);
        }
        drop(order);

        for input in work.inputs {
            held.after.add(&held.node, input, true);
        }
        self.describe(&held.node, &held.after, || match work.body {
            Body::Operation { lane, operation, .. } => lane.describe(operation),
            Body::Reserved { describe, .. } | Body::Host { describe, .. } => describe(),
        });
        Ok(held)
    }

    /// Submits work that the host or a transport does, which the caller starts.
    pub(crate) fn submit_to_host(
        self: &Arc<Self>,
        uses: &[Use<'_>],
        inputs: &[Arc<Node>],
        describe: &dyn Fn() -> String,
    ) -> Result<Held> {
        self.submit(&Work { uses, inputs, body: Body::Host { kind: WorkKind::Other, describe } })
    }

    /// Gives `node` a [description](super::description), if the host keeps them.
    #[inline]
    pub(crate) fn describe(&self, node: &Node, after: &Dependencies, text: impl FnOnce() -> String) {
        if self.takes_turns {
            node.set_description(&self.host, text(), after);
        }
    }
}

/// If the observer takes `work` in place of the device, a node that stands for it and is done.
#[cold]
fn defer(observer: &mut dyn SubmitObserver, work: &Work<'_>) -> Option<Arc<Node>> {
    // A point or a timestamp changes no memory, and may follow work from outside, which nothing that is repeated waits for.
    let only_marks = work.uses.is_empty()
        && matches!(work.body, Body::Operation { operation: Operation::Nothing | Operation::Stamp(_), .. });
    let node = (observer.defers() && !only_marks).then(Node::finished)?;
    observer.submitted(work, &node);
    Some(node)
}

impl Lane {
    /// Issues a launch as a part of the last node, if it has nothing to follow on other queues. `None` if nothing was done.
    #[inline(always)]
    fn join_last(&self, uses: &[Use<'_>], launch: &Operation<'_>) -> Option<Result<Arc<Node>, Box<Error>>> {
        let runtime = self.runtime();
        // Observers tell operations apart by their nodes.
        if self.role != LaneRole::Main || runtime.issue_observer.is_filled() {
            return None;
        }
        let end = self.timeline.open_end()?;
        let mut order = runtime.order.lock();
        let is_private = uses.iter().all(|(span, _)| span.is_private_to(&order, &self.timeline));
        if !is_private || order.observers.has_own() || order.frozen.check(uses).is_err() {
            return None;
        }
        let tail = order.key.rw(&self.tail);
        let node = tail.recent.back().filter(|last| end.is(last))?.clone();
        let overrun = tail.backlog.note(&node);
        for (span, access) in uses {
            span.track_private(&mut order, *access, &node);
        }
        drop(order);
        let outcome = end.issue(launch);
        self.after_submitting(overrun);
        Some(outcome.map(|()| node))
    }

    /// Gives an operation a node of its own, and sets it on its way.
    #[inline(never)]
    fn append(
        self: &Arc<Self>,
        uses: &[Use<'_>],
        inputs: &[Arc<Node>],
        mark: Mark,
        operation: &Operation<'_>,
    ) -> Result<Arc<Node>> {
        let body = Body::Operation { lane: self, operation, mark };
        let held = self.runtime().enter(&Work { uses, inputs, body })?;
        if held.is_deferred() {
            return Ok(held.node);
        }
        // Another queue or a message is likely to wait for it.
        let mark = if held.is_shared { mark.max(Mark::AtOnce) } else { mark };
        self.issue_or_hold(&held.node, held.after, mark, operation);
        self.after_submitting(held.overrun);
        Ok(held.node)
    }

    /// Issues an operation now if the backend can wait for all that it follows, and otherwise leaves it to a task.
    #[inline]
    fn issue_or_hold(&self, node: &Arc<Node>, after: Dependencies, mark: Mark, operation: &Operation<'_>) {
        let role = self.role;
        if role == LaneRole::Staging {
            // No tail stands for these when the lane is dropped.
            node.watch();
        }
        let required = move |timeline: &Arc<Timeline>, earlier: &Node| match role {
            LaneRole::Staging => Stage::Done,
            LaneRole::Main | LaneRole::Side | LaneRole::Serial => timeline.requires(earlier),
        };
        let is_ready = after.nodes().all(|earlier| earlier.has_reached(required(&self.timeline, earlier)));
        let is_beside_caller = role == LaneRole::Side || (role == LaneRole::Serial && !is_ready);
        let placement = if is_beside_caller { self.runtime().beside_caller() } else { Placement::Inline };
        if is_ready && placement == Placement::Inline {
            return self.timeline.issue(node, &after, mark, operation, Checks::default());
        }

        self.runtime().counts.held.add(usize::from(!is_ready));
        let timeline = self.timeline.clone();
        let node = node.clone();
        let operation = operation.to_static();
        self.runtime().spawn(placement, async move {
            for earlier in after.nodes() {
                earlier.reached(required(&timeline, earlier)).await;
            }
            timeline.issue(&node, &after, mark, &operation, Checks::default());
        });
    }

    /// The waits that a submission owes, to be made with no lock held.
    #[inline]
    pub(crate) fn after_submitting(&self, overrun: Option<Overrun>) {
        if let Some(overrun) = overrun {
            overrun.wait();
        }
        if self.runtime().takes_turns {
            self.runtime().host.offer_turn();
        }
    }
}
