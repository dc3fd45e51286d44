//! A block of memory that is in use: where it comes from, and how it goes back.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::pool::{Block, MAX_OFFERS, Offer, Refusal, coarsest_step, size_class};
use super::{Node, Runtime, Stage};
use crate::backend::{Memory, Place, Space};
use crate::host::dispose;
use crate::{Error, Result};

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
    /// What the backend returned from [`Executor::divide`](crate::Executor::divide).
    division: OnceLock<Option<Box<dyn Send + Sync>>>,
}

enum Origin {
    Pool { capacity: usize, is_carved: bool },
    Adopted { owner: Mutex<Box<dyn Send>> },
}

impl Allocation {
    pub(crate) fn new(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        Self::from_pool(runtime, space, bytes, false)
    }

    /// One that is a whole allocation of the backend's, as an [export](crate::Executor::export) needs.
    pub(crate) fn whole(runtime: &Arc<Runtime>, space: Space, bytes: usize) -> Result<Self> {
        Self::from_pool(runtime, space, bytes, true)
    }

    fn from_pool(runtime: &Arc<Runtime>, space: Space, bytes: usize, must_be_whole: bool) -> Result<Self> {
        runtime.check()?;
        let in_use = runtime.counts_of(space).1;
        let budget = runtime.budget(space);
        let largest = if space == Space::Device { runtime.capabilities.max_buffer_bytes } else { u64::MAX };
        let requested = bytes as u64;
        let max_buffer_bytes = (requested > largest).then_some(largest);
        let exhausted = |Refusal { host_available }| Error::OutOfMemory {
            space,
            requested,
            in_use: in_use.get(),
            budget,
            max_buffer_bytes,
            host_available,
        };
        if requested > largest {
            return Err(exhausted(Refusal::default()));
        }
        let capacity =
            size_class(bytes, coarsest_step(budget)).ok_or_else(|| exhausted(Refusal::default()))?;
        let capacity = largest.min(capacity as u64) as usize;

        let mut memory = runtime.take_block(space, capacity, must_be_whole)?;
        if memory.is_err() {
            let draining = runtime.pool.draining.lock().clone();
            draining.iter().filter_map(Weak::upgrade).for_each(|node| node.settle());
            memory = runtime.take_block(space, capacity, must_be_whole)?;
        }
        if memory.is_err() {
            runtime.pool.release(&*runtime.executor, space);
            memory = runtime.take_block(space, capacity, must_be_whole)?;
        }
        let Block { memory, capacity, initialized, is_carved } = memory.map_err(exhausted)?;
        in_use.add(capacity);
        let mut cache = runtime.pool.cache(space).lock();
        cache.peak_in_use = cache.peak_in_use.max(in_use.get());
        Ok(Self::of(runtime, space, memory, Origin::Pool { capacity, is_carved }, initialized))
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
        let must_initialize = runtime.has_plain_host_memory();
        let max_capacity = size_class(bytes, coarsest_step(runtime.budget(Space::Device))).unwrap_or(bytes);
        let fits = |allocation: &mut Arc<Self>| {
            let Origin::Pool { capacity, .. } = allocation.origin else { return false };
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

    /// The backend's allocation that it is, or is cut from. `None` if it is adopted.
    pub(crate) fn backing(&self) -> Option<Memory> {
        match self.origin {
            Origin::Pool { is_carved: false, .. } => Some(self.memory),
            Origin::Pool { .. } => {
                self.runtime.pool.cache(self.space).lock().arena.chunk_of(self.memory.address).map(Memory::at)
            }
            Origin::Adopted { .. } => None,
        }
    }

    /// The place of one of its bytes.
    pub(crate) fn place(&self, offset: usize) -> Place {
        match self.space {
            Space::Device => Place::Device(self.memory.handle, offset),
            Space::Pinned => Place::Host(self.memory.address + offset),
        }
    }

    /// Tells the backend, once, that parts of it are tracked apart.
    pub(crate) fn divide(&self) {
        if self.space == Space::Device {
            self.division.get_or_init(|| self.runtime.executor.divide(self.memory.handle));
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // First, so that the memory's next owner finds it whole.
        drop(self.division.take());
        let origin = std::mem::replace(&mut self.origin, Origin::Pool { capacity: 0, is_carved: false });
        match origin {
            leaked if self.runtime.check().is_err() => std::mem::forget(leaked),
            Origin::Adopted { owner } => dispose(owner.into_inner()),
            Origin::Pool { capacity, is_carved } => {
                // SAFETY: it came from `allocate(space, capacity)`, and its last owner has gone.
                unsafe { self.runtime.executor.recycle(self.memory, capacity) };
                let mut cache = self.runtime.pool.cache(self.space).lock();
                let block = Block {
                    memory: self.memory,
                    capacity,
                    initialized: *self.initialized.get_mut(),
                    is_carved,
                };
                cache.free.entry(capacity).or_default().push(block);
                cache.cached += capacity as u64;
                self.runtime.counts_of(self.space).1.subtract(capacity);
            }
        }
    }
}
