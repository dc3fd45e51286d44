//! The one kind of work, and the one way in which it enters a device's order.
//!
//! One lock covers the histories of all the device's buffers and the tails of all its queues. Work takes its place in
//! all of them at once, so dependencies never form a cycle, whichever threads submit. It is held for no backend call.

use std::sync::Arc;

use qcell::QCellOwner;

use super::frozen::FrozenRanges;
use super::{Dependencies, Held, Lane, Mark, Node, Operation, Runtime, Span, SubmitObservers, WorkKind};
use crate::Result;
use crate::backend::Access;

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
    /// The submitter together with other ranks, at a place on a queue that has only such work.
    Joint { lane: &'a Arc<Lane>, describe: &'a dyn Fn() -> String },
    /// The submitter or a transport, on no queue.
    Host { kind: WorkKind, describe: &'a dyn Fn() -> String },
}

impl Runtime {
    /// Submits work. An operation is then on its way, and any other body is the caller's to start. An error means that nothing was
    /// submitted.
    #[inline(never)]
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
                    let body = Body::Operation { lane, operation: &Operation::Refused(error), mark };
                    return self.submit(&Work { body, ..*work });
                }
                None => {}
            }
        }
        let mut held = self.enter(work)?;
        // Another queue or a message is likely to wait for it.
        let mark = if held.is_shared { mark.max(Mark::AtOnce) } else { mark };
        lane.issue_or_hold(&held.node, std::mem::take(&mut held.after), mark, operation);
        lane.after_submitting(held.overrun.take());
        Ok(held)
    }

    /// Gives work a node, and finds what it must follow.
    #[inline]
    fn enter(&self, work: &Work<'_>) -> Result<Held> {
        let mut order = self.order.lock();
        order.frozen.check(work.uses)?;
        let (mut held, queue) = match work.body {
            Body::Operation { lane, .. } => (lane.extend(&mut order, WorkKind::Other), lane.ordered_id()),
            Body::Joint { lane, .. } => (lane.extend(&mut order, WorkKind::Joint), lane.ordered_id()),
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
            Body::Joint { describe, .. } | Body::Host { describe, .. } => describe(),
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
