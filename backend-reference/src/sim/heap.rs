//! A simulated device's memory: poisoned while it holds nothing, and watched while work uses it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use wakeline_core::backend::{Memory, Place};

use crate::memory;

const POISON: u8 = 0xFF;

/// The allocations, by address.
#[derive(Default)]
pub(super) struct Heap(Mutex<BTreeMap<usize, Block>>);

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
        self.0.lock().insert(memory.address, Block { bytes, users: 0 });
        Some(memory)
    }

    /// # Safety
    ///
    /// As for [`memory::free`].
    pub(super) unsafe fn free(&self, memory: Memory, bytes: usize) {
        self.0.lock().remove(&memory.address);
        // SAFETY: our caller makes the same promise.
        unsafe { memory::free(memory, bytes) };
    }

    /// Adds to the users of the allocation around each address, where there is one.
    pub(super) fn count_users(&self, addresses: &[usize], change: isize) {
        let mut blocks = self.0.lock();
        for &address in addresses {
            let before = blocks.range_mut(..=address).next_back();
            if let Some((_, block)) = before.filter(|(start, block)| address - **start < block.bytes) {
                block.users += change;
            }
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.lock().values().map(|block| block.bytes as u64).sum()
    }

    pub(super) fn is_in_use(&self, memory: Memory) -> bool {
        self.0.lock().get(&memory.address).is_some_and(|block| block.users > 0)
    }
}
