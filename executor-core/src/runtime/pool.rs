//! Reuses device and pinned memory, because allocating either is slow and freeing either can block.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Node, Runtime};
use crate::backend::{Executor, Memory, Space};
use crate::counters::Count;
use crate::{Error, Result};

const SMALLEST: usize = 256;
/// Sizes are rounded up by at most an eighth, and never by more than this.
const COARSEST_STEP: usize = 2 << 20;
/// The cache may hold the most that was ever in use, plus this. A loop that fits never allocates twice.
const SPARE: u64 = 64 << 20;

#[derive(Default)]
pub(super) struct Pool {
    device: Mutex<Shelf>,
    pinned: Mutex<Shelf>,
    /// Work that keeps dropped memory from coming back.
    draining: Mutex<Vec<Weak<Node>>>,
}

#[derive(Default)]
struct Shelf {
    free: HashMap<usize, Vec<Memory>>,
    cached: u64,
    peak_in_use: u64,
}

impl Pool {
    fn shelf(&self, space: Space) -> &Mutex<Shelf> {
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
        let mut shelf = self.shelf(space).lock();
        let free = std::mem::take(&mut shelf.free);
        shelf.cached = 0;
        drop(shelf);
        for (bytes, blocks) in free {
            for memory in blocks {
                // SAFETY: it came from `allocate(space, bytes)`, and was shelved only once out of use.
                unsafe { executor.free(space, memory, bytes) };
            }
        }
    }
}

impl Runtime {
    /// Gives the cached memory back to the backend.
    pub(crate) fn trim(&self) {
        self.pool.release_all(&*self.executor);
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

/// A block from the pool, which goes back when dropped. Its owners keep it until no work uses it.
pub(crate) struct Allocation {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) space: Space,
    pub(crate) memory: Memory,
    capacity: usize,
}

impl Allocation {
    pub(crate) fn new(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        runtime.check()?;
        let (allocations, in_use) = runtime.counts_of(space);
        let exhausted = || Error::OutOfMemory { space, requested: bytes as u64, in_use: in_use.get() };
        let capacity = size_class(bytes).ok_or_else(exhausted)?;
        let (pool, executor) = (&runtime.pool, &*runtime.executor);

        let mut shelf = pool.shelf(space).lock();
        let reused = shelf.free.get_mut(&capacity).and_then(Vec::pop);
        shelf.cached -= reused.map_or(0, |_| capacity as u64);
        let overfull = shelf.cached > shelf.peak_in_use + SPARE;
        drop(shelf);

        let memory = match reused {
            Some(memory) => memory,
            None => {
                if overfull {
                    pool.release(executor, space);
                }
                let last_try = || {
                    let draining = pool.draining.lock().clone();
                    draining.iter().filter_map(Weak::upgrade).for_each(|node| node.settle());
                    pool.release(executor, space);
                    executor.allocate(space, capacity)?.ok_or_else(exhausted)
                };
                let memory = executor.allocate(space, capacity)?.map_or_else(last_try, Ok)?;
                allocations.add(1);
                memory
            }
        };
        in_use.add(capacity);
        let mut shelf = pool.shelf(space).lock();
        shelf.peak_in_use = shelf.peak_in_use.max(in_use.get());
        Ok(Self { runtime: runtime.clone(), space, memory, capacity })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.runtime.check().is_err() {
            return;
        }
        let mut shelf = self.runtime.pool.shelf(self.space).lock();
        shelf.free.entry(self.capacity).or_default().push(self.memory);
        shelf.cached += self.capacity as u64;
        self.runtime.counts_of(self.space).1.subtract(self.capacity);
    }
}

fn size_class(bytes: usize) -> Option<usize> {
    let bytes = bytes.max(SMALLEST);
    let step = ((1 << bytes.ilog2()) / 8).clamp(SMALLEST, COARSEST_STEP);
    bytes.checked_next_multiple_of(step).filter(|&rounded| isize::try_from(rounded).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_round_up_by_little() {
        let classes = [0, 256, 257, 4097, (1 << 30) + 1, usize::MAX].map(size_class);
        assert_eq!(classes, [Some(256), Some(256), Some(512), Some(4608), Some((1 << 30) + (2 << 20)), None]);
    }
}
