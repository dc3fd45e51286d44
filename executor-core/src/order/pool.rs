//! Reuses device and pinned memory, because allocating either is slow and freeing either can block.
//!
//! The memory of a dropped buffer comes back when its work has ended. If all that work is on one queue, an allocation for that queue
//! can have it sooner, since its own work comes later there.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::sync::{Arc, Weak};
use std::{ptr, slice};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use wakeline_host_memory::{Grant, Shortage};

use super::arena::Arena;
use super::counters::Count;
use super::exported::{Exported, Whole};
use super::{Allocation, Mappings, Node, Runtime};
use crate::backend::{Dialect, Executor, Memory, Space};
use crate::{DeviceKind, Result};

const SMALLEST: usize = 256;
/// Sizes are rounded up by at most an eighth, and never by more than this.
const COARSEST_STEP: usize = 32 << 20;
/// From this size on, and with no budget, a cached block that is up to half as large again will do. So a loop whose sizes vary settles too.
const MIN_LOOSE_FIT: usize = 1 << 20;
/// No trim gets the slack of a block back while it is in use.
const MAX_SLACK: usize = 256 << 20;
/// The cache may hold the most that was ever in use, plus this. A loop that fits never allocates twice.
const SPARE: u64 = 64 << 20;
/// An arena has at most one part in this many of the device's memory, which bounds what its gaps can waste.
const ARENA_SHARE: u64 = 64;
/// A CPU takes far longer to touch a page for the first time than to fill it. So before its arena gives new pages, cached blocks go back there
/// if they add up to this much. That is done only so many times for each chunk, after which a loop settles on blocks of its own.
const MIN_RECLAIMED: usize = 2 << 20;
const RECLAIMS_A_CHUNK: u32 = 32;
/// How many of the latest dropped buffers are on offer to their queues.
pub(super) const MAX_OFFERS: usize = 64;

#[derive(Default)]
pub(super) struct Pool {
    device: Mutex<Cache>,
    pinned: Mutex<Cache>,
    exported: Exported,
    /// Work that keeps dropped memory from coming back.
    pub(super) draining: Mutex<Vec<Weak<Node>>>,
    /// The oldest first.
    pub(super) offers: Mutex<VecDeque<Weak<Offer>>>,
}

/// The memory of a dropped buffer that only one queue's work still uses. That work keeps the offer.
pub(super) struct Offer {
    pub(super) queue: u64,
    pub(super) users: SmallVec<[Weak<Node>; 2]>,
    /// `None` once it has been taken.
    pub(super) allocation: Mutex<Option<Arc<Allocation>>>,
}

/// Memory from the backend.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) memory: Memory,
    pub(super) capacity: usize,
    /// The bytes at its start that are known to have been written.
    pub(super) initialized: usize,
    /// It is a part of one of the arena's chunks.
    pub(super) is_carved: bool,
}

/// There is no block to be had.
#[derive(Default)]
pub(super) struct Refusal {
    /// What the host has left, if it was the host that refused, and not the budget or the backend.
    pub(super) host_available: Option<u64>,
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        Self { host_available: shortage.available }
    }
}

#[derive(Default)]
pub(super) struct Cache {
    pub(super) arena: Arena,
    pub(super) free: BTreeMap<usize, Vec<Block>>,
    pub(super) cached: u64,
    /// All that the backend has given, or is about to: what is in use, and what is cached.
    taken: u64,
    pub(super) peak_in_use: u64,
    budget: Option<u64>,
    /// The times that the arena has had cached blocks back since it last grew.
    reclaims: u32,
}

impl Cache {
    fn carved_bytes(&self) -> usize {
        self.free.values().flatten().filter(|block| block.is_carved).map(|block| block.capacity).sum()
    }

    /// Gives the arena its cached blocks back.
    fn reclaim(&mut self) {
        for blocks in self.free.values_mut() {
            for block in blocks.extract_if(.., |block| block.is_carved) {
                self.arena.give_back(block.memory.address, block.capacity);
                self.cached -= block.capacity as u64;
                self.taken -= block.capacity as u64;
            }
        }
    }
}

impl Pool {
    pub(super) fn cache(&self, space: Space) -> &Mutex<Cache> {
        match space {
            Space::Device => &self.device,
            Space::Pinned => &self.pinned,
        }
    }

    pub(super) fn release_all(&self, executor: &dyn Executor) {
        self.release(executor, Space::Device);
        self.release(executor, Space::Pinned);
    }

    /// Gives the backend all that is not in use.
    pub(super) fn release(&self, executor: &dyn Executor, space: Space) {
        self.empty_cache(executor, space);
        let chunks = self.cache(space).lock().arena.take_empty_chunks();
        let chunks = chunks.into_iter().map(|(address, bytes)| (Memory::at(address), bytes));
        // SAFETY: all the blocks of each have come back.
        unsafe { self.free(executor, space, chunks.collect()) };
    }

    /// # Safety
    ///
    /// Each came from `allocate` with this space and its size, and is out of use.
    unsafe fn free(&self, executor: &dyn Executor, space: Space, all: Vec<Whole>) {
        for (memory, bytes) in if space == Space::Device { self.exported.recall(all) } else { all } {
            // SAFETY: our caller makes the same promise, and no other process has it mapped.
            unsafe { executor.free(space, memory, bytes) };
        }
    }

    /// Gives each cached block back to the arena or the backend.
    fn empty_cache(&self, executor: &dyn Executor, space: Space) {
        let mut cache = self.cache(space).lock();
        cache.reclaim();
        let whole = std::mem::take(&mut cache.free).into_values().flatten();
        cache.taken -= std::mem::take(&mut cache.cached);
        drop(cache);
        // SAFETY: a block is cached only once it is out of use.
        unsafe { self.free(executor, space, whole.map(|block| (block.memory, block.capacity)).collect()) };
    }
}

impl wakeline_host_memory::Cache for Runtime {
    fn release(&self) {
        if self.check().is_ok() {
            self.trim();
        }
    }
}

impl Runtime {
    /// Whether all its memory is the host's, with addresses as handles. The simulator's is too, but it fills that itself.
    pub(super) fn has_plain_host_memory(&self) -> bool {
        self.capabilities.dialect == Dialect::Host && !self.takes_turns
    }

    /// Gives the cached memory back to the backend.
    pub(crate) fn trim(&self) {
        self.pool.release_all(&*self.executor);
    }

    /// Has the pool close the `mappings` of one of the backend's allocations before it frees that.
    pub(crate) fn note_export(&self, memory: Memory, mappings: Arc<dyn Mappings>) {
        self.pool.exported.add(memory.address, mappings);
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
    pub(super) fn take_block(
        &self,
        space: Space,
        capacity: usize,
        must_be_whole: bool,
    ) -> Result<Result<Block, Refusal>> {
        let pool = &self.pool;
        let executor = &*self.executor;
        let size = capacity as u64;
        let mut cache = pool.cache(space).lock();
        // A budget that was lowered may be exceeded already.
        let within_budget = cache.budget.is_none_or(|budget| cache.taken <= budget);
        let slack =
            if cache.budget.is_none() && capacity >= MIN_LOOSE_FIT { MAX_SLACK.min(capacity / 2) } else { 0 };
        let mut fitting = cache.free.range_mut(capacity..=capacity + slack).filter(|_| within_budget);
        let take = |blocks: &mut Vec<Block>| {
            let position = blocks.iter().rposition(|block| !(must_be_whole && block.is_carved))?;
            Some(blocks.swap_remove(position))
        };
        if let Some(block) = fitting.find_map(|(_, blocks)| take(blocks)) {
            cache.cached -= block.capacity as u64;
            return Ok(Ok(block));
        }
        let fits = |cache: &Cache| {
            cache.taken.checked_add(size).is_some_and(|all| all <= cache.budget.unwrap_or(u64::MAX))
        };
        if cache.cached > cache.peak_in_use + SPARE || !fits(&cache) {
            MutexGuard::unlocked(&mut cache, || pool.empty_cache(executor, space));
        }
        if !fits(&cache) {
            return Ok(Err(Refusal::default()));
        }
        cache.taken += size;
        // A budget limits what is taken from the backend, and so leaves no room for chunks.
        let may_carve = self.capabilities.divisible_memory && cache.budget.is_none() && !must_be_whole;
        drop(cache);
        let block = self.new_block(space, capacity, may_carve);
        match block {
            Ok(Ok(_)) => self.counts_of(space).0.add(1),
            _ => pool.cache(space).lock().taken -= size,
        }
        block
    }

    /// A block from the arena or the backend. If its memory is the host's, the host must grant it too.
    fn new_block(&self, space: Space, capacity: usize, may_carve: bool) -> Result<Result<Block, Refusal>> {
        let is_on_host = space == Space::Pinned || self.executor.info().kind == DeviceKind::Cpu;
        let grant = match is_on_host.then(|| Grant::new(capacity)).transpose() {
            Ok(grant) => grant,
            Err(shortage) => return Ok(Err(shortage.into())),
        };
        let carved = may_carve.then(|| self.carve(space, capacity)).flatten();
        let memory = if carved.is_some() { carved } else { self.executor.allocate(space, capacity)? };
        let Some(memory) = memory else { return Ok(Err(Refusal::default())) };

        if let Some(grant) = grant.filter(|_| self.has_plain_host_memory()) {
            let address = if space == Space::Device { memory.handle.0 } else { memory.address };
            let start = ptr::with_exposed_provenance_mut::<MaybeUninit<u8>>(address);
            // SAFETY: such a backend's memory is the host's, and the block has this capacity and is ours alone.
            if let Err(shortage) = grant.touch(unsafe { slice::from_raw_parts_mut(start, capacity) }) {
                if carved.is_some() {
                    self.pool.cache(space).lock().arena.give_back(memory.address, capacity);
                } else {
                    // SAFETY: it has just been allocated in this way, and nobody else knows of it.
                    unsafe { self.executor.free(space, memory, capacity) };
                }
                return Ok(Err(shortage.into()));
            }
        }
        Ok(Ok(Block { memory, capacity, initialized: 0, is_carved: carved.is_some() }))
    }

    /// Memory from the arena, if that has room or can get a chunk.
    fn carve(&self, space: Space, bytes: usize) -> Option<Memory> {
        let mut cache = self.pool.cache(space).lock();
        if self.executor.info().kind == DeviceKind::Cpu
            && cache.reclaims < RECLAIMS_A_CHUNK
            && !cache.arena.can_reuse(space, bytes)
            && cache.carved_bytes() >= bytes.max(MIN_RECLAIMED)
        {
            cache.reclaims += 1;
            cache.reclaim();
        }
        if let Some(address) = cache.arena.take(space, bytes) {
            return Some(Memory::at(address));
        }
        let limit = usize::try_from(self.capabilities.memory_bytes / ARENA_SHARE).unwrap_or(usize::MAX);
        let chunk_bytes = cache.arena.next_chunk(space, bytes, limit)?;
        cache.reclaims = 0;
        drop(cache);
        // If that fails, the caller asks for the block alone, and so gets the error.
        let chunk = self.executor.allocate(space, chunk_bytes).ok()??;
        self.pool.cache(space).lock().arena.add_chunk(chunk.address, chunk_bytes, bytes);
        Some(chunk)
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
    pub(super) fn counts_of(&self, space: Space) -> (&Count, &Count) {
        match space {
            Space::Device => (&self.counts.device_allocations, &self.counts.device_bytes_in_use),
            Space::Pinned => (&self.counts.pinned_allocations, &self.counts.pinned_bytes_in_use),
        }
    }
}

/// The most by which a size is rounded up. Under a budget, what adds up to it must fit.
pub(super) fn coarsest_step(budget: Option<u64>) -> usize {
    if budget.is_some() { SMALLEST } else { COARSEST_STEP }
}

pub(super) fn size_class(bytes: usize, coarsest_step: usize) -> Option<usize> {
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
