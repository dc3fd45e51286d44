//! A simulated device's memory: poisoned while it holds nothing, and watched while work uses it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use wakeline_core::backend::{Memory, Place};

use crate::memory;

const POISON: u8 = 0xFF;

/// The allocations of all devices, by address, since the work of one can use the memory of another.
static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

/// The bytes that one device has allocated. It orders nothing.
#[derive(Default)]
pub(super) struct Heap(AtomicUsize);

struct Block {
    bytes: usize,
    /// How much queued work refers to it.
    users: isize,
}

/// # Safety
///
/// The range is valid, and nothing else uses it meanwhile.
pub(super) unsafe fn poison(address: usize, bytes: usize) {
    // SAFETY: our caller makes the same promise.
    unsafe { memory::pointer(Place::Host(address)).write_bytes(POISON, bytes) };
}

impl Heap {
    pub(super) fn allocate(&self, bytes: usize) -> Option<Memory> {
        let memory = memory::allocate(bytes)?;
        // SAFETY: it has just been allocated with this size.
        unsafe { poison(memory.address, bytes) };
        self.0.fetch_add(bytes, Ordering::Relaxed);
        BLOCKS.lock().insert(memory.address, Block { bytes, users: 0 });
        Some(memory)
    }

    /// # Safety
    ///
    /// As for [`memory::free`].
    pub(super) unsafe fn free(&self, memory: Memory, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
        BLOCKS.lock().remove(&memory.address);
        // SAFETY: our caller makes the same promise.
        unsafe { memory::free(memory, bytes) };
    }

    /// Adds to the users of the allocation around each address, where there is one.
    pub(super) fn count_users(&self, addresses: &[usize], change: isize) {
        let mut blocks = BLOCKS.lock();
        for &address in addresses {
            let before = blocks.range_mut(..=address).next_back();
            if let Some((_, block)) = before.filter(|(start, block)| address - **start < block.bytes) {
                block.users += change;
            }
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed) as u64
    }

    pub(super) fn is_in_use(&self, memory: Memory) -> bool {
        BLOCKS.lock().get(&memory.address).is_some_and(|block| block.users > 0)
    }
}
