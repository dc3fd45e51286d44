//! Derives dependencies from access: a reader follows the last writer, and a writer follows everyone.

use std::ops::Range;
use std::sync::Arc;

use qcell::QCell;
use smallvec::SmallVec;

use super::{Allocation, Failure, Kind, Node, Order, Runtime, Stage, Timeline};
use crate::Result;
use crate::backend::{Access, Place, RawArg, Space};
use crate::error::ensure;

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
    pub(super) fn doubtful_inputs(&self) -> impl Iterator<Item = Arc<Node>> {
        self.0.iter().filter(|one| one.is_input && one.node.may_be_poison()).map(|one| one.node.clone())
    }

    /// Waits until all are done, for work that the host does itself.
    pub(crate) async fn done(self) -> Result<(), Box<Failure>> {
        for node in self.nodes() {
            node.reached(Stage::Done).await;
        }
        self.inputs()
    }
}

/// A tracked part of an allocation. Dropping it leaves the allocation to the work that still uses it.
pub(crate) struct Storage(Arc<Tracked>);

/// Besides its [`Storage`], only recordings refer to one.
struct Tracked {
    allocation: Arc<Allocation>,
    range: Range<usize>,
    history: QCell<History>,
}

#[derive(Clone, Default)]
struct History {
    writer: Option<Arc<Node>>,
    /// Since the writer. Of an ordered queue's readers, only the last.
    readers: SmallVec<[Arc<Node>; 2]>,
    /// The first queue to use it.
    home: Option<u64>,
    /// Another queue or a message has used it too.
    shared: bool,
    /// Once it has been split, these are tracked in its place.
    parts: Vec<Arc<Tracked>>,
}

impl Storage {
    /// Takes uninitialized memory from the pool.
    pub(crate) fn new(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        Ok(Self::whole(Allocation::new(runtime, space, bytes)?, bytes))
    }

    pub(crate) fn whole(allocation: Allocation, bytes: usize) -> Self {
        Self::part(Arc::new(allocation), 0..bytes, History::default())
    }

    fn part(allocation: Arc<Allocation>, range: Range<usize>, history: History) -> Self {
        Self(Arc::new(Tracked { history: allocation.runtime.order_id.cell(history), allocation, range }))
    }

    #[inline]
    pub(crate) fn span(&self) -> Span<'_> {
        Span { storage: &self.0, offset: self.0.range.start, bytes: self.0.range.len() }
    }

    fn with_history<R>(&self, change: impl FnOnce(&mut History) -> R) -> R {
        change(self.0.allocation.runtime.order.lock().key.rw(&self.0.history))
    }

    /// Cuts it into consecutive parts of the given sizes, which start with its history.
    pub(crate) fn split(self, sizes: impl Iterator<Item = usize>) -> Vec<Self> {
        self.0.allocation.divide();
        self.with_history(|history| {
            let mut start = self.0.range.start;
            let part = |bytes| {
                start += bytes;
                Self::part(self.0.allocation.clone(), start - bytes..start, history.clone())
            };
            let parts: Vec<_> = sizes.map(part).collect();
            history.parts = parts.iter().map(|part| part.0.clone()).collect();
            parts
        })
    }

    /// Forgets which queues have used it, so that zeroing does not make every buffer a shared one.
    pub(crate) fn forget_home(&mut self) {
        self.with_history(|history| history.home = None);
    }

    /// The work that a writer would follow.
    pub(crate) fn users(&self) -> Vec<Arc<Node>> {
        self.with_history(|history| history.writer.iter().chain(&history.readers).cloned().collect())
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let history = self.history.get_mut();
        for node in history.writer.iter().chain(&history.readers) {
            node.retain(self.allocation.clone());
        }
    }
}

/// A range of bytes within a [`Storage`]. It is tracked as the whole.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    storage: &'a Arc<Tracked>,
    /// From the start of the allocation.
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

/// A [`Span`] that keeps its storage alive.
#[derive(Clone)]
pub(crate) struct OwnedSpan {
    storage: Arc<Tracked>,
    offset: usize,
    bytes: usize,
}

impl OwnedSpan {
    pub(crate) fn span(&self) -> Span<'_> {
        Span { storage: &self.storage, offset: self.offset, bytes: self.bytes }
    }

    /// The work that a writer would follow, even if its storage has been split since.
    pub(crate) fn users(&self) -> Vec<Arc<Node>> {
        let (order, mut users) = (self.storage.allocation.runtime.order.lock(), Vec::new());
        self.span().for_each_conflict(&order, Access::Update, |user| users.push(user.clone()));
        users
    }
}

impl<'a> Span<'a> {
    pub(crate) fn allocation(&self) -> &'a Arc<Allocation> {
        &self.storage.allocation
    }

    pub(crate) fn owned(self) -> OwnedSpan {
        OwnedSpan { storage: self.storage.clone(), offset: self.offset, bytes: self.bytes }
    }

    /// The same memory with a history of its own, so nothing orders the users of the two.
    pub(crate) fn alias(self) -> Storage {
        if !self.is_whole() {
            self.allocation().divide();
        }
        Storage::part(self.allocation().clone(), self.offset..self.offset + self.bytes, History::default())
    }

    /// The same for all spans of one storage, while that lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(self.storage).addr()
    }

    pub(crate) fn whole(self) -> Self {
        Self { offset: self.storage.range.start, bytes: self.storage.range.len(), ..self }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.bytes == self.storage.range.len()
    }

    pub(crate) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.bytes);
        Self { offset: self.offset + range.start, bytes: range.len(), ..self }
    }

    /// Where it starts, for memory that has addresses.
    pub(crate) fn address(&self) -> usize {
        self.allocation().memory.address + self.offset
    }

    pub(crate) fn place(&self) -> Place {
        match self.allocation().space {
            Space::Device => Place::Device(self.allocation().memory.handle, self.offset),
            Space::Pinned => Place::Host(self.address()),
        }
    }

    #[inline]
    pub(crate) fn raw_arg(&self, access: Access) -> RawArg {
        let memory = self.allocation().memory.handle;
        RawArg::Buffer { memory, offset: self.offset, bytes: self.bytes, access }
    }

    #[inline]
    pub(crate) fn is_on_host(&self) -> bool {
        self.allocation().space == Space::Pinned
    }

    /// Calls `visit` with this span or, if a recording has kept it past a split, with its share of each part.
    pub(crate) fn for_each_part(self, order: &Order, visit: &mut impl FnMut(Span<'_>)) {
        let parts = &order.key.ro(&self.storage.history).parts;
        if parts.is_empty() {
            return visit(self);
        }
        if self.bytes == 0 {
            // Its operation still has the allocation's handle, so some part must stand for it.
            return Span { storage: &parts[0], offset: parts[0].range.start, bytes: 0 }
                .for_each_part(order, visit);
        }
        for storage in parts {
            let (offset, end) =
                (storage.range.start.max(self.offset), storage.range.end.min(self.offset + self.bytes));
            if offset < end {
                Span { storage, offset, bytes: end - offset }.for_each_part(order, visit);
            }
        }
    }

    /// Calls `visit` with the work that this access would follow.
    #[inline]
    pub(crate) fn for_each_conflict(self, order: &Order, access: Access, mut visit: impl FnMut(&Arc<Node>)) {
        self.for_each_part(order, &mut |part| {
            let history = order.key.ro(&part.storage.history);
            history
                .writer
                .iter()
                .chain(history.readers.iter().filter(|_| access != Access::Read))
                .for_each(&mut visit);
        });
    }

    #[inline]
    pub(super) fn is_of(&self, runtime: &Arc<Runtime>) -> bool {
        Arc::ptr_eq(&self.allocation().runtime, runtime)
    }

    #[inline]
    pub(crate) fn check_device(&self, runtime: &Arc<Runtime>) -> Result<()> {
        ensure!(self.is_of(runtime), "a buffer belongs to another device");
        Ok(())
    }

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
            // A send that failed may still be in its transport's hands, so its staging must not be written.
            while let Some(reader) = history.readers.pop() {
                after.add(node, &reader, reader.kind == Kind::Send);
            }
            history.writer = Some(node.clone());
        }
        history.shared
    }

    /// Whether work on `timeline`, behind all that has been submitted there, would have nothing more to follow and no poison to take.
    #[inline]
    pub(super) fn is_private_to(&self, order: &Order, timeline: &Arc<Timeline>) -> bool {
        let History { writer, readers, home, shared, parts } = order.key.ro(&self.storage.history);
        // A writer on another queue came before the first use at home, which has followed it.
        *home == Some(timeline.id)
            && !shared
            && parts.is_empty()
            && writer.as_ref().is_none_or(|writer| !writer.may_be_poison())
            && readers.iter().all(|reader| reader.is_on(timeline))
    }

    /// [`track`](Self::track), for storage that [is private to](Self::is_private_to) the timeline of `node`.
    #[inline]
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
