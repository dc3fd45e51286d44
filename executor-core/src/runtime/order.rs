//! A device's order of submission.
//!
//! One lock covers the histories of all its buffers and the tails of all its queues. An operation takes its place in
//! all of them at once, so dependencies never form a cycle, whichever threads submit. It is held for no backend call.

use std::sync::Arc;

use qcell::QCellOwner;

use super::{Access, Dependencies, Node, Runtime, Span};
use crate::recording::Recorders;

pub(crate) struct Order {
    pub(super) key: QCellOwner,
    pub(crate) recorders: Recorders,
}

/// Work that the host or a transport does, as it enters the order.
pub(crate) struct Entry<'a> {
    pub(crate) node: &'a Arc<Node>,
    pub(crate) uses: &'a [(Span<'a>, Access)],
    /// Other work that it follows, and fails with.
    pub(crate) inputs: &'a [Arc<Node>],
    /// For the report of a deadlock.
    pub(crate) describe: &'a dyn Fn() -> String,
}

impl Runtime {
    /// Tracks work that runs on no queue, and returns what it must follow.
    pub(crate) fn enter(&self, entry: Entry<'_>) -> Dependencies {
        let Entry { node, uses, inputs, describe } = entry;
        let (mut order, mut after) = (self.order.lock(), Dependencies::default());
        for (span, access) in uses {
            span.track(&mut order, *access, node, None, &mut after);
        }
        inputs.iter().for_each(|input| after.add(node, input, true));
        drop(order);
        if let Some(scheduler) = &self.scheduler {
            scheduler.tell_story(node, describe(), after.nodes());
        }
        after
    }
}
