//! Reuses device and pinned memory, because allocating either is slow and freeing either can block.
//!
//! The memory of a dropped buffer comes back when its work has ended. If all that work is on one queue, an allocation for that queue
//! can have it sooner, since its own work comes later there.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::counters::Count;
use super::{Node, Runtime, Stage};
use crate::backend::{Dialect, Executor, Memory, Place, Space};
use crate::host::dispose;
use crate::{Error, Result};

const SMALLEST: usize = 256;
/// Sizes are rounded up by at most an eighth, and never by more than this.
const COARSEST_STEP: usize = 32 << 20;
/// From this size on, and with no budget, a cached block that is up to half as large again will do. So a loop whose sizes vary settles too.
const MIN_LOOSE_FIT: usize = 1 << 20;
/// No trim gets the slack of a block back while it is in use.
const MAX_SLACK: usize = 256 << 20;
/// The cache may hold the most that was ever in use, plus this. A loop that fits never allocates twice.
const SPARE: u64 = 64 << 20;
/// How many of the latest dropped buffers are on offer to their queues.
const MAX_OFFERS: usize = 64;

#[derive(Default)]
pub(super) struct Pool {
    device: Mutex<Cache>,
    pinned: Mutex<Cache>,
    /// Work that keeps dropped memory from coming back.
    draining: Mutex<Vec<Weak<Node>>>,
    /// The oldest first.
    offers: Mutex<VecDeque<Weak<Offer>>>,
}

/// The memory of a dropped buffer that only one queue's work still uses. That work keeps the offer.
struct Offer {
    queue: u64,
    users: SmallVec<[Weak<Node>; 2]>,
    /// `None` once it has been taken.
    allocation: Mutex<Option<Arc<Allocation>>>,
}

/// Memory from the backend.
#[derive(Clone, Copy)]
struct Block {
    memory: Memory,
    capacity: usize,
    /// The bytes at its start that are known to have been written.
    initialized: usize,
}

#[derive(Default)]
struct Cache {
    free: BTreeMap<usize, Vec<Block>>,
    cached: u64,
    /// All that the backend has given, or is about to: what is in use, and what is cached.
    taken: u64,
    peak_in_use: u64,
    budget: Option<u64>,
}

impl Pool {
    fn cache(&self, space: Space) -> &Mutex<Cache> {
        match space {
            Space::Device => &self.device,
            Space::Pinned => &self.pinned,
        }
    }

    pub(super) fn release_all(&self, executor: &dyn Executor) {
        self.release(executor, Space::Device);
        self.release(executor, Space::Pinned);
    }

    fn release(&self, executor: &dyn Executor, space: Space) {
        let mut cache = self.cache(space).lock();
        let free = std::mem::take(&mut cache.free);
        cache.taken -= std::mem::take(&mut cache.cached);
        drop(cache);
        for block in free.into_values().flatten() {
            // SAFETY: it came from `allocate` with this space and size, and was cached only once out of use.
            unsafe { executor.free(space, block.memory, block.capacity) };
        }
    }
}

impl Runtime {
    /// Gives the cached memory back to the backend.
    pub(crate) fn trim(&self) {
        self.pool.release_all(&*self.executor);
    }

    pub(crate) fn budget(&self, space: Space) -> Option<u64> {
        self.pool.cache(space).lock().budget
    }

    pub(crate) fn set_budget(&self, space: Space, budget: Option<u64>) {
        self.pool.cache(space).lock().budget = budget;
        if budget.is_some() {
            self.pool.release(&*self.executor, space);
        }
    }

    /// A block of at least this capacity, from the cache or else from the backend if the budget allows.
    fn take_block(&self, space: Space, capacity: usize) -> Result<Option<Block>> {
        let pool = &self.pool;
        let executor = &*self.executor;
        let size = capacity as u64;
        let mut cache = pool.cache(space).lock();
        // A budget that was lowered may be exceeded already.
        let within_budget = cache.budget.is_none_or(|budget| cache.taken <= budget);
        let slack =
            if cache.budget.is_none() && capacity >= MIN_LOOSE_FIT { MAX_SLACK.min(capacity / 2) } else { 0 };
        let mut fitting = cache.free.range_mut(capacity..=capacity + slack).filter(|_| within_budget);
        if let Some(block) = fitting.find_map(|(_, blocks)| blocks.pop()) {
            cache.cached -= block.capacity as u64;
            return Ok(Some(block));
        }
        let fits = |cache: &Cache| {
            cache.taken.checked_add(size).is_some_and(|all| all <= cache.budget.unwrap_or(u64::MAX))
        };
        if cache.cached > cache.peak_in_use + SPARE || !fits(&cache) {
            MutexGuard::unlocked(&mut cache, || pool.release(executor, space));
        }
        if !fits(&cache) {
            return Ok(None);
        }
        cache.taken += size;
        drop(cache);
        let memory = executor.allocate(space, capacity);
        match memory {
            Ok(Some(_)) => self.counts_of(space).0.add(1),
            _ => pool.cache(space).lock().taken -= size,
        }
        Ok(memory?.map(|memory| Block { memory, capacity, initialized: 0 }))
    }

    /// Notes that some dropped memory comes back no sooner than `node` is done.
    pub(super) fn note_draining(&self, node: &Arc<Node>) {
        let mut draining = self.pool.draining.lock();
        if draining.len() == draining.capacity() {
            draining.retain(|node| node.strong_count() > 0);
            let kept = draining.len();
            draining.reserve(kept);
        }
        draining.push(Arc::downgrade(node));
    }

    /// The counts of a space's allocations and of its bytes in use.
    fn counts_of(&self, space: Space) -> (&Count, &Count) {
        match space {
            Space::Device => (&self.counts.device_allocations, &self.counts.device_bytes_in_use),
            Space::Pinned => (&self.counts.pinned_allocations, &self.counts.pinned_bytes_in_use),
        }
    }
}

/// A block of memory, which goes back to where it came from when dropped. Its owners keep it until no work uses it.
pub(crate) struct Allocation {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) space: Space,
    pub(crate) memory: Memory,
    /// Other ranks can write it, during a joint operation.
    pub(crate) is_mapped_by_peers: bool,
    /// It was made for a queue. Once dropped, it waits there for the next such allocation, and nobody watches for its work to end.
    is_for_queue: AtomicBool,
    /// As in [`Block`]. Only the one owner of an unused allocation changes this or the last, so neither orders anything.
    initialized: AtomicUsize,
    origin: Origin,
    /// What the backend returned from [`Executor::divide`].
    division: OnceLock<Option<Box<dyn Send + Sync>>>,
}

enum Origin {
    Pool { capacity: usize },
    Adopted { owner: Mutex<Box<dyn Send>> },
}

impl Allocation {
    pub(crate) fn new(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        runtime.check()?;
        let in_use = runtime.counts_of(space).1;
        let budget = runtime.budget(space);
        let largest = if space == Space::Device { runtime.capabilities.max_buffer_bytes } else { u64::MAX };
        let requested = bytes as u64;
        let max_buffer_bytes = (requested > largest).then_some(largest);
        let exhausted =
            || Error::OutOfMemory { space, requested, in_use: in_use.get(), budget, max_buffer_bytes };
        if requested > largest {
            return Err(exhausted());
        }
        let capacity = size_class(bytes, coarsest_step(budget)).ok_or_else(exhausted)?;
        let capacity = largest.min(capacity as u64) as usize;

        let mut memory = runtime.take_block(space, capacity)?;
        if memory.is_none() {
            let draining = runtime.pool.draining.lock().clone();
            draining.iter().filter_map(Weak::upgrade).for_each(|node| node.settle());
            memory = runtime.take_block(space, capacity)?;
        }
        if memory.is_none() {
            runtime.pool.release(&*runtime.executor, space);
            memory = runtime.take_block(space, capacity)?;
        }
        let Block { memory, capacity, initialized } = memory.ok_or_else(exhausted)?;
        in_use.add(capacity);
        let mut cache = runtime.pool.cache(space).lock();
        cache.peak_in_use = cache.peak_in_use.max(in_use.get());
        Ok(Self::of(runtime, space, memory, Origin::Pool { capacity }, initialized))
    }

    /// Device memory that `owner` keeps alive.
    pub(crate) fn adopt(runtime: &Arc<Runtime>, memory: Memory, owner: Box<dyn Send>) -> Self {
        Self::of(runtime, Space::Device, memory, Origin::Adopted { owner: Mutex::new(owner) }, 0)
    }

    fn of(runtime: &Arc<Runtime>, space: Space, memory: Memory, origin: Origin, initialized: usize) -> Self {
        Self {
            runtime: runtime.clone(),
            space,
            memory,
            is_mapped_by_peers: false,
            is_for_queue: AtomicBool::new(false),
            initialized: initialized.into(),
            origin,
            division: OnceLock::new(),
        }
    }

    /// Device memory for work on `queue`, and the work there that still uses it. Where kernels are Rust functions, it is initialized.
    pub(super) fn for_queue(
        runtime: &Arc<Runtime>,
        queue: u64,
        bytes: usize,
    ) -> Result<(Arc<Self>, Vec<Arc<Node>>)> {
        runtime.check()?;
        // The simulator fills new memory itself.
        let must_initialize = runtime.capabilities.dialect == Dialect::Host && !runtime.takes_turns;
        let max_capacity = size_class(bytes, coarsest_step(runtime.budget(Space::Device))).unwrap_or(bytes);
        let fits = |allocation: &mut Arc<Self>| {
            let Origin::Pool { capacity } = allocation.origin else { return false };
            (bytes..=max_capacity).contains(&capacity)
                && (!must_initialize || allocation.initialized.load(Ordering::Relaxed) >= bytes)
        };
        let offers: SmallVec<[_; 8]> =
            runtime.pool.offers.lock().iter().rev().filter_map(Weak::upgrade).collect();
        for offer in offers.iter().filter(|offer| offer.queue == queue) {
            if let Some(allocation) = offer.allocation.lock().take_if(fits) {
                runtime
                    .pool
                    .offers
                    .lock()
                    .retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(offer));
                allocation.is_for_queue.store(true, Ordering::Relaxed);
                return Ok((allocation, offer.users.iter().filter_map(Weak::upgrade).collect()));
            }
        }

        // They would keep memory that the allocation may have to wait for.
        drop(offers);
        let mut allocation = Self::new(runtime, Space::Device, bytes)?;
        *allocation.is_for_queue.get_mut() = true;
        let initialized = allocation.initialized.get_mut();
        if must_initialize && *initialized < bytes {
            let start =
                std::ptr::with_exposed_provenance_mut::<u8>(allocation.memory.handle.0 + *initialized);
            // SAFETY: such a backend's handles are host addresses, and the block has `bytes` and is ours alone.
            unsafe { start.write_bytes(0, bytes - *initialized) };
            *initialized = bytes;
        }
        Ok((Arc::new(allocation), Vec::new()))
    }

    /// Leaves the memory of dropped storage to the work that has used it.
    pub(super) fn leave_to<'a>(this: &Arc<Self>, users: impl Iterator<Item = &'a Arc<Node>>) {
        let users: SmallVec<[_; 2]> = users.filter(|user| !user.has_reached(Stage::Done)).collect();
        let can_be_offered =
            this.space == Space::Device && this.division.get().is_none() && Arc::strong_count(this) == 1;
        let timeline = users.first().and_then(|first| first.timeline.as_ref());
        let Some(timeline) =
            timeline.filter(|line| can_be_offered && users.iter().all(|user| user.is_on(line)))
        else {
            return users.iter().for_each(|user| user.retain(this.clone()));
        };

        let offer = Arc::new(Offer {
            queue: timeline.id,
            users: users.iter().copied().map(Arc::downgrade).collect(),
            allocation: Mutex::new(Some(this.clone())),
        });
        for user in users {
            if !this.is_for_queue.load(Ordering::Relaxed) {
                user.retain(offer.clone());
            } else if user.keep(offer.clone()) {
                user.note_holds_memory();
            }
        }
        let mut offers = this.runtime.pool.offers.lock();
        if offers.len() == MAX_OFFERS {
            offers.pop_front();
        }
        offers.push_back(Arc::downgrade(&offer));
    }

    /// The place of one of its bytes.
    pub(crate) fn place(&self, offset: usize) -> Place {
        match self.space {
            Space::Device => Place::Device(self.memory.handle, offset),
            Space::Pinned => Place::Host(self.memory.address + offset),
        }
    }

    /// Tells the backend, once, that parts of it are tracked apart.
    pub(super) fn divide(&self) {
        if self.space == Space::Device {
            self.division.get_or_init(|| self.runtime.executor.divide(self.memory.handle));
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // First, so that the memory's next owner finds it whole.
        drop(self.division.take());
        let origin = std::mem::replace(&mut self.origin, Origin::Pool { capacity: 0 });
        match origin {
            leaked if self.runtime.check().is_err() => std::mem::forget(leaked),
            Origin::Adopted { owner } => dispose(owner.into_inner()),
            Origin::Pool { capacity } => {
                // SAFETY: it came from `allocate(space, capacity)`, and its last owner has gone.
                unsafe { self.runtime.executor.recycle(self.memory, capacity) };
                let mut cache = self.runtime.pool.cache(self.space).lock();
                let block = Block { memory: self.memory, capacity, initialized: *self.initialized.get_mut() };
                cache.free.entry(capacity).or_default().push(block);
                cache.cached += capacity as u64;
                self.runtime.counts_of(self.space).1.subtract(capacity);
            }
        }
    }
}

/// The most by which a size is rounded up. Under a budget, what adds up to it must fit.
fn coarsest_step(budget: Option<u64>) -> usize {
    if budget.is_some() { SMALLEST } else { COARSEST_STEP }
}

fn size_class(bytes: usize, coarsest_step: usize) -> Option<usize> {
    let bytes = bytes.max(SMALLEST);
    let step = ((1 << bytes.ilog2()) / 8).clamp(SMALLEST, coarsest_step);
    bytes.checked_next_multiple_of(step).filter(|&rounded| isize::try_from(rounded).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_up_by_little() {
        let classes =
            [0, 256, 257, 4097, (1 << 30) + 1, usize::MAX].map(|bytes| size_class(bytes, COARSEST_STEP));
        assert_eq!(
            classes,
            [Some(256), Some(256), Some(512), Some(4608), Some((1 << 30) + (32 << 20)), None]
        );
    }
}
