//! Memory that is tracked, and ranges of it.

use std::ops::Range;
use std::sync::Arc;

use qcell::QCell;

use super::tracker::History;
use super::{Allocation, Lane, Node, Order, Runtime};
use crate::Result;
use crate::backend::{Access, Place, RawArg, Space};
use crate::error::ensure;

/// A tracked part of an allocation. Dropping it leaves the allocation to the work that still uses it.
pub(crate) struct Storage(Arc<Tracked>);

/// Besides its [`Storage`], only recordings refer to one, and others that it is a part of.
pub(super) struct Tracked {
    allocation: Arc<Allocation>,
    range: Range<usize>,
    pub(super) history: QCell<History>,
}

impl Storage {
    /// Takes uninitialized memory from the pool.
    pub(crate) fn new(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        Ok(Self::whole(Allocation::new(runtime, space, bytes)?, bytes))
    }

    /// Device memory with anything in it, which may be that of a dropped buffer whose work on `lane` is still to end. Work that writes it
    /// follows that work.
    pub(crate) fn for_lane(lane: &Lane, bytes: usize) -> Result<Self> {
        let queue = lane.ordered_id().expect("the program's queues are ordered");
        let (allocation, users) = Allocation::for_queue(lane.runtime(), queue, bytes)?;
        Ok(Self::part(allocation, 0..bytes, History::after(queue, users.into_iter())))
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
        let allocation = &self.0.allocation;
        allocation.divide();
        let mut ends = vec![self.0.range.start];
        for bytes in sizes {
            ends.push(ends[ends.len() - 1] + bytes);
        }
        let mut order = allocation.runtime.order.lock();
        let whole = self.0.leaves(&order);
        let mut leaves = Vec::new();
        for leaf in &whole {
            leaves.extend(leaf.cut(&mut order, &ends));
        }
        drop(order);

        let part = |ends: &[usize]| {
            let first = leaves.partition_point(|leaf| leaf.range.start < ends[0]);
            let count = leaves[first..].partition_point(|leaf| leaf.range.start < ends[1]);
            Self::of_leaves(allocation, ends[0]..ends[1], leaves[first..][..count].to_vec())
        };
        ends.windows(2).map(part).collect()
    }

    /// Makes one of parts that follow each other in one allocation. Each keeps its history.
    pub(crate) fn join(parts: &[&Self]) -> Result<Self> {
        ensure!(!parts.is_empty(), "there are no parts to join");
        let allocation = &parts[0].0.allocation;
        for (position, pair) in parts.windows(2).enumerate() {
            ensure!(
                Arc::ptr_eq(allocation, &pair[1].0.allocation)
                    && pair[0].0.range.end == pair[1].0.range.start,
                "part {} does not follow part {position} in the buffer that they were split from",
                position + 1
            );
        }
        let order = allocation.runtime.order.lock();
        let nonempty = parts.iter().filter(|part| !part.0.range.is_empty());
        let leaves = nonempty.flat_map(|part| part.0.leaves(&order)).collect();
        drop(order);
        Ok(Self::of_leaves(allocation, parts[0].0.range.start..parts[parts.len() - 1].0.range.end, leaves))
    }

    fn of_leaves(allocation: &Arc<Allocation>, range: Range<usize>, leaves: Vec<Arc<Tracked>>) -> Self {
        if let [only] = &leaves[..] {
            return Self(only.clone());
        }
        let mut history = History::default();
        history.parts = leaves;
        Self::part(allocation.clone(), range, history)
    }

    /// Forgets which queues have used it, so that zeroing does not make every buffer a shared one.
    pub(crate) fn forget_home(&mut self) {
        self.with_history(|history| history.home = None);
    }
}

impl Tracked {
    /// The parts that are tracked in its place and have none of their own, in order, or else itself.
    fn leaves(self: &Arc<Self>, order: &Order) -> Vec<Arc<Self>> {
        let parts = &order.key.ro(&self.history).parts;
        if parts.is_empty() {
            vec![self.clone()]
        } else {
            parts.iter().flat_map(|part| part.leaves(order)).collect()
        }
    }

    /// Cuts a leaf at those of the ascending `ends` that lie within it, and returns the pieces.
    fn cut(self: &Arc<Self>, order: &mut Order, ends: &[usize]) -> Vec<Arc<Self>> {
        let Range { start, end } = self.range;
        let mut cuts = vec![start];
        cuts.extend(ends.iter().filter(|&&cut| start < cut && cut < end));
        cuts.push(end);
        cuts.dedup();
        if cuts.len() <= 2 {
            return vec![self.clone()];
        }
        let history = order.key.rw(&self.history);
        let piece =
            |ends: &[usize]| Storage::part(self.allocation.clone(), ends[0]..ends[1], history.clone()).0;
        history.parts = cuts.windows(2).map(piece).collect();
        history.parts.clone()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let history = self.history.get_mut();
        Allocation::leave_to(&self.allocation, history.writer.iter().chain(&history.readers));
    }
}

/// A range of bytes within a [`Storage`]. It is tracked as the whole.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    pub(super) storage: &'a Arc<Tracked>,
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
}

impl<'a> Span<'a> {
    pub(crate) fn allocation(&self) -> &'a Arc<Allocation> {
        &self.storage.allocation
    }

    pub(crate) fn owned(self) -> OwnedSpan {
        OwnedSpan { storage: self.storage.clone(), offset: self.offset, bytes: self.bytes }
    }

    /// The work that a writer would follow.
    pub(crate) fn users(self) -> Vec<Arc<Node>> {
        let mut users = Vec::new();
        let mut order = self.allocation().runtime.order.lock();
        self.for_each_conflict(&order, Access::Update, |user| users.push(user.clone()));
        users.extend(order.observers.own().into_iter().flat_map(|observer| observer.deferred_users(self)));
        users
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
        self.allocation().place(self.offset)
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

    /// Calls `visit` with this span or, if its storage has parts, with its share of each.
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
            let offset = storage.range.start.max(self.offset);
            let end = storage.range.end.min(self.offset + self.bytes);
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
    pub(crate) fn check_device(&self, runtime: &Arc<Runtime>) -> Result<()> {
        ensure!(Arc::ptr_eq(&self.allocation().runtime, runtime), "a buffer belongs to another device");
        Ok(())
    }
}
