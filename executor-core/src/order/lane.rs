//! The submitting side of a queue, with its tail in the order.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use qcell::QCell;
use wakeline_ir::Program;

use super::timeline::RETIRE_INTERVAL;
use super::{
    Backlog, Held, Mark, Node, Operation, Order, Runtime, Span, Stamp, Status, Timeline, Use, WorkKind,
};
use crate::Result;
use crate::backend::{Access, Priority, QueueHandle};

/// What a lane is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LaneRole {
    /// Work in order of submission: a held operation holds those behind it.
    Main,
    /// The same at high priority. Unless the backend is eager, the device's thread issues it.
    Side,
    /// Copies of messages that are bound to follow each other, in order and at high priority.
    Serial,
    /// Copies of unrelated messages, at high priority. Each is issued only when all that it follows is done, so none
    /// waits on the device with others behind it.
    Staging,
}

/// The submitting side of a [`Timeline`].
pub(crate) struct Lane {
    pub(super) timeline: Arc<Timeline>,
    pub(super) role: LaneRole,
    pub(super) tail: QCell<Tail>,
}

#[derive(Default)]
pub(super) struct Tail {
    /// The latest operations, the oldest first.
    pub(super) recent: VecDeque<Arc<Node>>,
    pub(super) backlog: Backlog,
}

/// By the time that this many have followed it, an operation has usually been retired, and its node can be used again.
const RECENT: usize = RETIRE_INTERVAL as usize + 32;

impl Tail {
    #[inline]
    fn next_node(&mut self, timeline: &Arc<Timeline>, kind: WorkKind) -> Arc<Node> {
        if self.recent.len() >= RECENT
            && let Some(mut oldest) = self.recent.pop_front()
            && let Some(node) = Arc::get_mut(&mut oldest)
        {
            node.reset(kind);
            return oldest;
        }
        Node::new(kind, Some(timeline.clone()))
    }
}

impl Lane {
    pub(crate) fn new(runtime: &Arc<Runtime>, role: LaneRole, name: &str) -> Result<Arc<Self>> {
        runtime.check()?;
        let priority = if role == LaneRole::Main { Priority::Normal } else { Priority::High };
        Ok(Self::on(Timeline::new(runtime, runtime.executor.create_queue(priority)?, None, name), role))
    }

    /// A lane on a queue that `owner` keeps alive.
    pub(crate) fn adopt(runtime: &Arc<Runtime>, queue: QueueHandle, owner: Box<dyn Send>) -> Arc<Self> {
        Self::on(Timeline::new(runtime, queue, Some(owner), "queue"), LaneRole::Main)
    }

    fn on(timeline: Arc<Timeline>, role: LaneRole) -> Arc<Self> {
        let lane = Arc::new(Self { tail: timeline.runtime.order_id.cell(Tail::default()), timeline, role });
        lane.runtime().lanes.add(&lane);
        lane
    }

    pub(crate) fn runtime(&self) -> &Arc<Runtime> {
        &self.timeline.runtime
    }

    pub(crate) fn handle(&self) -> QueueHandle {
        self.timeline.handle
    }

    /// A word for the failed checks of one launch of `program` here.
    #[inline]
    pub(crate) fn status(&self, program: &Arc<Program>) -> Result<Arc<Status>> {
        self.timeline.status_words.take(self.runtime(), program)
    }

    pub(crate) fn rename(&self, name: &str) {
        *self.timeline.name.lock() = name.into();
    }

    pub(crate) fn set_speculative(&self) {
        self.timeline.is_speculative.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_speculative(&self) -> bool {
        self.timeline.is_speculative.load(Ordering::Relaxed)
    }

    /// The operation that was submitted last.
    pub(super) fn last(&self) -> Option<Arc<Node>> {
        self.runtime().order.lock().key.ro(&self.tail).recent.back().cloned()
    }

    /// How much has been submitted here.
    pub(crate) fn submissions(&self) -> u64 {
        self.runtime().order.lock().key.ro(&self.tail).backlog.submitted
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.runtime().order.lock().key.ro(&self.tail).recent.is_empty()
    }

    /// An operation between one and two marker intervals from the tail.
    pub(crate) fn checkpoint(&self) -> Option<Arc<Node>> {
        self.timeline.is_paced.store(true, Ordering::Relaxed);
        self.runtime().order.lock().key.ro(&self.tail).backlog.checkpoint()
    }

    /// The id of its queue, if that runs its work in order of submission.
    #[inline]
    pub(super) fn ordered_id(&self) -> Option<u64> {
        (self.role != LaneRole::Staging).then_some(self.timeline.id)
    }

    /// Adds a node to the tail.
    #[inline]
    pub(super) fn extend(&self, order: &mut Order, kind: WorkKind) -> Held {
        let tail = order.key.rw(&self.tail);
        let mut held = Held::new(tail.next_node(&self.timeline, kind));
        held.overrun = tail.backlog.note(&held.node);
        if let Some(last) = tail.recent.back().filter(|_| self.role != LaneRole::Staging) {
            held.after.add(&held.node, last, false);
        }
        tail.recent.push_back(held.node.clone());
        held
    }

    pub(super) fn describe(&self, operation: &Operation<'_>) -> String {
        let name = operation.name(self.runtime()).map_or("a point".into(), |name| format!("`{name}`"));
        format!("{name} on {}", self.timeline.name.lock())
    }

    /// Whether work with these `uses` would have no poisoned input and write nothing frozen, no work on another queue would hold its
    /// `later_uses`, and this thread has no observer.
    pub(crate) fn has_clear_way<'a>(
        &self,
        uses: &[Use<'_>],
        later_uses: impl Iterator<Item = Use<'a>>,
    ) -> bool {
        let timeline = &self.timeline;
        let order = self.runtime().order.lock();
        let mut is_clear = !order.observers.has_own() && order.frozen.check(uses).is_ok();
        for (span, access) in later_uses {
            span.for_each_conflict(&order, access, |earlier| {
                is_clear &= earlier.is_on(timeline) || earlier.has_reached(timeline.requires(earlier));
            });
        }
        for (span, _) in uses {
            span.for_each_conflict(&order, Access::Read, |writer| is_clear &= !writer.has_failed());
        }
        is_clear
    }

    /// Submits a point that follows `inputs`.
    pub(crate) fn point(self: &Arc<Self>, inputs: &[Arc<Node>], mark: Mark) -> Result<Arc<Node>> {
        self.submit(&[], inputs, mark, &Operation::Nothing)
    }

    /// Submits a reading of the device's clock, which is in the slot once the node is done.
    pub(crate) fn stamp(self: &Arc<Self>) -> Result<(Arc<OnceLock<Stamp>>, Arc<Node>)> {
        let slot = Arc::new(OnceLock::new());
        let node = self.submit(&[], &[], Mark::AtOnce, &Operation::Stamp(slot.clone()))?;
        Ok((slot, node))
    }

    /// Submits a copy between spans of the same size, one of them at least on the device.
    pub(crate) fn copy(self: &Arc<Self>, from: Span<'_>, to: Span<'_>) -> Result<Arc<Node>> {
        assert_eq!(from.bytes, to.bytes);
        let uses = [(from, Access::Read), (to, Access::Overwrite)];
        self.submit(&uses, &[], Mark::AtOnce, &Operation::copy(from.place(), to.place(), from.bytes))
    }
}

impl Drop for Lane {
    /// Nodes in flight and their timeline refer to each other until the nodes are retired.
    fn drop(&mut self) {
        if let Some(last) = self.tail.get_mut().recent.back() {
            self.timeline.runtime.lanes.add_orphan(last);
            last.watch();
        }
    }
}
