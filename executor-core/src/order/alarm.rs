//! Words of pinned memory in which a kernel says that it gave up waiting for a peer.
//!
//! They are read after a marker has passed and before its work counts as done. A kernel's store comes before its end, so
//! neither it nor anything that follows it can be seen to succeed.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Allocation, Runtime};
use crate::backend::Space;
use crate::{Error, Result};

pub(crate) struct Alarm {
    memory: Allocation,
    timeout: Duration,
}

impl Alarm {
    pub(crate) fn new(runtime: &Arc<Runtime>, timeout: Duration) -> Result<Arc<Self>> {
        let alarm = Self { memory: Allocation::new(runtime, Space::Pinned, size_of::<u64>())?, timeout };
        // SAFETY: the memory is the host's, aligned, of this size, and ours alone.
        unsafe { ptr::with_exposed_provenance_mut::<u64>(alarm.address()).write(0) };
        Ok(Arc::new(alarm))
    }

    pub(crate) fn address(&self) -> usize {
        self.memory.memory.address
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: it is initialized and aligned, and kernels store to it whole.
        unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.address())) }
    }

    /// Does from the host what a kernel of `rank` does that gives up on `peer`, unless one has.
    pub(crate) fn raise(&self, rank: usize, peer: usize) {
        let word = 1 << 63 | (rank as u64) << 32 | peer as u64;
        let _ = self.word().compare_exchange(0, word, Ordering::SeqCst, Ordering::Relaxed);
    }

    fn check(&self) -> Result<()> {
        match self.word().load(Ordering::Acquire) {
            0 => Ok(()),
            word => {
                let rank = (word << 1 >> 33) as usize;
                let peer = word as u32 as usize;
                Err(Error::Timeout { rank, peer, after: self.timeout, operation: None })
            }
        }
    }
}

/// The alarms that fault one device.
#[derive(Default)]
pub(crate) struct Alarms {
    /// Most devices have none, and take no lock.
    any: AtomicBool,
    all: Mutex<Vec<Weak<Alarm>>>,
}

impl Alarms {
    pub(crate) fn watch(&self, alarm: &Arc<Alarm>) {
        let mut all = self.all.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(alarm));
        self.any.store(true, Ordering::Release);
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        if !self.any.load(Ordering::Acquire) {
            return Ok(());
        }
        self.all.lock().iter().filter_map(Weak::upgrade).try_for_each(|alarm| alarm.check())
    }
}
