//! Keeps memory from being freed while other processes have it mapped, which CUDA forbids.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::Memory;

/// How long a free waits for the other processes. They look every few milliseconds, unless they have stopped.
const PATIENCE: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_micros(200);

/// The mappings that other processes have of one of the backend's allocations.
pub(crate) trait Mappings: Send + Sync {
    /// Asks those processes to close them. No more are made.
    fn recall(&self);

    fn are_closed(&self) -> bool;
}

/// One of the backend's allocations, and its size.
pub(super) type Whole = (Memory, usize);

type AllMappings = Vec<Arc<dyn Mappings>>;

#[derive(Default)]
pub(super) struct Exported {
    /// By the address of the allocation.
    mappings: Mutex<HashMap<usize, AllMappings>>,
    /// Allocations that were still mapped when they were to be freed.
    overdue: Mutex<Vec<(Whole, AllMappings)>>,
}

impl Exported {
    pub(super) fn add(&self, address: usize, mappings: Arc<dyn Mappings>) {
        let mut all = self.mappings.lock();
        let own = all.entry(address).or_default();
        // Those of jobs that have ended go.
        own.retain(|other| Arc::strong_count(other) > 1 || !other.are_closed());
        own.push(mappings);
    }

    /// Has the mappings of these device allocations closed, waits for that, and returns those that can be freed. One that stays mapped for too long
    /// is kept, and a later call returns it.
    pub(super) fn recall(&self, allocations: Vec<Whole>) -> Vec<Whole> {
        let mut all = self.mappings.lock();
        let with_mappings = |whole: Whole| (whole, all.remove(&whole.0.address).unwrap_or_default());
        let recalled: Vec<_> = allocations.into_iter().map(with_mappings).collect();
        drop(all);
        let mappings = || recalled.iter().flat_map(|(_, own)| own);
        mappings().for_each(|mappings| mappings.recall());
        let began = Instant::now();
        while !mappings().all(|mappings| mappings.are_closed()) && began.elapsed() < PATIENCE {
            thread::sleep(NAP);
        }

        let mut overdue = self.overdue.lock();
        overdue.extend(recalled);
        let closed = overdue.extract_if(.., |(_, own)| own.iter().all(|mappings| mappings.are_closed()));
        closed.map(|(whole, _)| whole).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    /// A process that closes its mapping only when the test says so.
    impl Mappings for AtomicBool {
        fn recall(&self) {}

        fn are_closed(&self) -> bool {
            self.load(Ordering::Relaxed)
        }
    }

    #[test]
    fn an_allocation_that_stays_mapped_is_freed_by_a_later_call() {
        let [mapped, plain] = [64, 128].map(|address| (Memory::at(address), 8));
        let is_closed = Arc::new(AtomicBool::new(false));
        let exported = Exported::default();
        exported.add(64, is_closed.clone());

        assert_eq!(exported.recall(vec![mapped, plain]), [plain]);
        assert_eq!(exported.recall(Vec::new()), []);
        is_closed.store(true, Ordering::Relaxed);
        assert_eq!(exported.recall(Vec::new()), [mapped]);
    }
}
