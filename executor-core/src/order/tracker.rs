//! Derives dependencies from access: a reader follows the last writer, and a writer follows everyone.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::storage::Tracked;
use super::{Failure, Node, Order, Span, Stage, Timeline, WorkKind};
use crate::Result;
use crate::backend::Access;

/// Earlier work that an operation must follow.
struct Dependency {
    node: Arc<Node>,
    /// The operation uses that work's result, so it fails if that did.
    is_input: bool,
}

#[derive(Default)]
pub(crate) struct Dependencies(SmallVec<[Dependency; 3]>);

impl Dependencies {
    /// Adds `node`, unless `follower` is sure to come after it already and can learn nothing from it.
    #[inline]
    pub(crate) fn add(&mut self, follower: &Node, node: &Arc<Node>, is_input: bool) {
        let same_queue = follower.timeline.as_ref().is_some_and(|timeline| node.is_on(timeline));
        let in_order = node.has_reached(if same_queue { Stage::Issued } else { Stage::Done });
        if !in_order || (is_input && node.may_be_poison()) {
            self.push(node, is_input);
        }
    }

    #[inline(never)]
    fn push(&mut self, node: &Arc<Node>, is_input: bool) {
        self.0.push(Dependency { node: node.clone(), is_input });
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|dependency| &dependency.node)
    }

    /// Fails if an input is poisoned, with a failure that stands for all that are.
    pub(crate) fn inputs(&self) -> Result<(), Box<Failure>> {
        let inputs = self.0.iter().filter(|dependency| dependency.is_input);
        let mut failures = inputs.filter_map(|input| input.node.failure());
        let Some(first) = failures.next() else { return Ok(()) };
        let mut failure = Box::new(first.clone());
        failures.for_each(|other| failure.absorb(other));
        Err(failure)
    }

    /// The inputs that have failed or still may.
    #[inline]
    pub(super) fn unchecked_inputs(&self) -> impl Iterator<Item = Arc<Node>> {
        self.0.iter().filter(|one| one.is_input && one.node.may_be_poison()).map(|one| one.node.clone())
    }

    /// Whether all are on a backend's queue, or done.
    pub(crate) fn are_issued(&self) -> bool {
        self.nodes().all(|node| node.has_reached(handed_over(node)))
    }

    /// Waits until they [are](Self::are_issued).
    pub(crate) async fn issued(&self) {
        for node in self.nodes() {
            node.reached(handed_over(node)).await;
        }
    }

    /// Waits until all are done, for work that the host does itself.
    pub(crate) async fn done(self) -> Result<(), Box<Failure>> {
        for node in self.nodes() {
            node.reached(Stage::Done).await;
        }
        self.inputs()
    }
}

/// The stage from which `node` ends with no more help from the host.
fn handed_over(node: &Node) -> Stage {
    if node.timeline.is_some() { Stage::Issued } else { Stage::Done }
}

/// The work that has used some storage, and that later work may have to follow.
#[derive(Clone, Default)]
pub(super) struct History {
    pub(super) writer: Option<Arc<Node>>,
    /// Since the writer. Of an ordered queue's readers, only the last.
    pub(super) readers: SmallVec<[Arc<Node>; 2]>,
    /// The last work that lent it to a peer or a transport. If that failed they may still have it, so every later writer fails too. Later
    /// loans depend on earlier ones, and so stand for them.
    lenders: SmallVec<[Arc<Node>; 1]>,
    /// The first queue to use it.
    pub(super) home: Option<u64>,
    /// Another queue or a message has used it too.
    shared: bool,
    /// If it has been split, or was joined from parts, these are tracked in its place.
    pub(super) parts: Vec<Arc<Tracked>>,
}

impl Span<'_> {
    /// Enters `node` in the history, and adds what it must follow to `after`. `queue` is the id of its queue, if
    /// that runs its work in order of submission. Returns whether the storage is shared.
    #[inline(always)]
    pub(super) fn track(
        &self,
        order: &mut Order,
        access: Access,
        node: &Arc<Node>,
        queue: Option<u64>,
        after: &mut Dependencies,
    ) -> bool {
        let history = order.key.rw(&self.storage.history);
        if !history.parts.is_empty() {
            return self.track_parts(order, access, node, queue, after);
        }
        history.shared |= queue.is_none_or(|queue| *history.home.get_or_insert(queue) != queue);

        // What a partial write leaves alone is still the last writer's, and so is its poison.
        let replaces = access == Access::Overwrite && self.is_whole();
        let follows_reader = access == Access::Read && history.add_reader(node, queue.is_some());
        if let Some(writer) = &history.writer
            && !(follows_reader && writer.is_issued_and_sound())
        {
            after.add(node, writer, !replaces);
        }
        if access != Access::Read {
            if history.readers.iter().any(|reader| reader.kind == WorkKind::Send) {
                history.lenders.retain(|lender| lender.kind != WorkKind::Send);
                history
                    .lenders
                    .extend(history.readers.iter().filter(|reader| reader.kind == WorkKind::Send).cloned());
            }
            for lender in &history.lenders {
                after.add(node, lender, true);
            }
            while let Some(reader) = history.readers.pop() {
                after.add(node, &reader, false);
            }
            if node.kind == WorkKind::Receive
                || (node.kind == WorkKind::Joint && self.allocation().is_mapped_by_peers)
            {
                history.lenders = smallvec![node.clone()];
            }
            history.writer = Some(node.clone());
        }
        history.shared
    }

    /// Whether work on `timeline`, behind all that has been submitted there, would have nothing more to follow and no poison to take.
    #[inline]
    pub(super) fn is_private_to(&self, order: &Order, timeline: &Arc<Timeline>) -> bool {
        let History { writer, readers, home, shared, parts, .. } = order.key.ro(&self.storage.history);
        // A writer on another queue came before the first use at home, which has followed it.
        *home == Some(timeline.id)
            && !shared
            && parts.is_empty()
            && writer.as_ref().is_none_or(|writer| !writer.may_be_poison())
            && readers.iter().all(|reader| reader.is_on(timeline))
    }

    /// [`track`](Self::track), for storage that [is private to](Self::is_private_to) the timeline of `node`.
    #[inline(always)]
    pub(super) fn track_private(&self, order: &mut Order, access: Access, node: &Arc<Node>) {
        let history = order.key.rw(&self.storage.history);
        let is_same = |other: Option<&Arc<Node>>| other.is_some_and(|other| Arc::ptr_eq(other, node));
        if access != Access::Read {
            history.readers.clear();
            if !is_same(history.writer.as_ref()) {
                history.writer = Some(node.clone());
            }
        } else if !is_same(history.readers.first()) {
            history.add_reader(node, true);
        }
    }

    #[cold]
    fn track_parts(
        &self,
        order: &mut Order,
        access: Access,
        node: &Arc<Node>,
        queue: Option<u64>,
        after: &mut Dependencies,
    ) -> bool {
        let mut parts = Vec::new();
        self.for_each_part(order, &mut |part| parts.push(part.owned()));
        parts.iter().fold(false, |shared, part| part.span().track(order, access, node, queue, after) | shared)
    }
}

impl History {
    /// The history of new storage for the queue `home`, in memory that `users` still have there. They pass on no poison.
    pub(super) fn after(home: u64, users: impl Iterator<Item = Arc<Node>>) -> Self {
        Self { readers: users.collect(), home: Some(home), ..Self::default() }
    }

    /// Returns whether it takes the place of an earlier reader on its queue, and so follows the writer through that.
    #[inline]
    fn add_reader(&mut self, node: &Arc<Node>, ordered: bool) -> bool {
        let timeline = node.timeline.as_ref().filter(|_| ordered);
        let earlier = timeline.and_then(|line| self.readers.iter_mut().find(|other| other.is_on(line)));
        let is_replaced = earlier.map(|earlier| *earlier = node.clone()).is_some();
        if !is_replaced {
            self.push_reader(node);
        }
        is_replaced
    }

    #[inline(never)]
    fn push_reader(&mut self, node: &Arc<Node>) {
        if self.readers.len() == self.readers.capacity() {
            self.readers.retain(|reader| !reader.has_reached(Stage::Done) || reader.is_failed_send());
            self.readers.reserve(self.readers.len());
        }
        self.readers.push(node.clone());
    }
}
