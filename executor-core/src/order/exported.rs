//! Keeps memory from being freed while other processes have it mapped, which CUDA forbids.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a free waits for the other processes. They look every few milliseconds, unless they have stopped.
const PATIENCE: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_micros(200);

/// The mappings that other processes have of one of the backend's allocations.
pub(crate) trait Mappings: Send + Sync {
    /// Asks those processes to close them. No more are made.
    fn recall(&self);

    fn are_closed(&self) -> bool;
}

/// By the address of the allocation.
#[derive(Default)]
pub(super) struct Exported(Mutex<HashMap<usize, Vec<Arc<dyn Mappings>>>>);

impl Exported {
    pub(super) fn add(&self, address: usize, mappings: Arc<dyn Mappings>) {
        let mut all = self.0.lock();
        let own = all.entry(address).or_default();
        // Those of jobs that have ended go.
        own.retain(|other| Arc::strong_count(other) > 1 || !other.are_closed());
        own.push(mappings);
    }

    /// Has the mappings of these allocations closed, and blocks until they are. It returns the addresses of those that stay mapped, and so
    /// must never be freed.
    pub(super) fn recall(&self, addresses: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut all = self.0.lock();
        let mut open: Vec<_> = addresses.filter_map(|address| all.remove_entry(&address)).collect();
        drop(all);
        open.iter().flat_map(|(_, own)| own).for_each(|mappings| mappings.recall());
        let began = Instant::now();
        loop {
            open.retain(|(_, own)| !own.iter().all(|mappings| mappings.are_closed()));
            if open.is_empty() || began.elapsed() > PATIENCE {
                return open.into_iter().map(|(address, _)| address).collect();
            }
            thread::sleep(NAP);
        }
    }
}
