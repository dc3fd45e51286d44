//! Mappings of other processes' device memory. One takes far longer to open than a message takes, so it is kept until its owner recalls it.
//!
//! Each exported allocation has an [`Entry`] in memory that the node shares. Its owner counts a *grant* each time that it tells a peer of the
//! allocation. The peer returns all its grants when it closes its mapping, and so the owner knows when no mapping is open or about to be.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::{Memory, MemoryTicket};
use crate::comm::segment::Segment;
use crate::host::{Disposed, Timer, engine};
use crate::order::{Mappings, Runtime};
use crate::{Executor, Result};

/// The most allocations that one rank can have exported at a time. All but a few are larger than 64 MiB.
const ENTRIES: usize = 1 << 14;
const ENTRY_BYTES: usize = 16;
/// What each rank needs of the segment.
pub(super) const BYTES_EACH: usize = ENTRIES * ENTRY_BYTES;
/// How often a rank looks for recalls.
const LOOK_INTERVAL: Duration = Duration::from_millis(5);

/// The shared words of one export. Its number is unique on the node.
#[derive(Clone)]
struct Entry {
    segment: Arc<Segment>,
    number: usize,
}

impl Entry {
    fn word(&self, index: usize) -> &AtomicU64 {
        // SAFETY: the segment holds only entries, which are used only through this.
        unsafe { self.segment.atomic(self.number * ENTRY_BYTES + index * size_of::<u64>()) }
    }

    /// How many grants have been returned. Its `Release` publishes the closing of a mapping.
    fn returned(&self) -> &AtomicU64 {
        self.word(0)
    }

    fn is_recalled(&self) -> bool {
        self.word(1).load(Ordering::Relaxed) == 1
    }

    fn set_recalled(&self, is_recalled: bool) {
        self.word(1).store(is_recalled.into(), Ordering::Relaxed);
    }
}

struct Export {
    address: usize,
    ticket: MemoryTicket,
    entry: Entry,
    /// It changes only while a buffer in the allocation is in use, and so never after a recall.
    granted: AtomicU64,
}

impl Mappings for Export {
    fn recall(&self) {
        self.entry.set_recalled(true);
    }

    fn are_closed(&self) -> bool {
        self.entry.returned().load(Ordering::Acquire) == self.granted.load(Ordering::Relaxed)
    }
}

/// This rank's allocations that peers may have mapped, in the order of their entries.
pub(super) struct Exports {
    segment: Arc<Segment>,
    first_entry: usize,
    all: Mutex<Vec<Arc<Export>>>,
}

impl Exports {
    /// `position` is this rank's among those of its node.
    pub(super) fn new(segment: Arc<Segment>, position: usize) -> Self {
        Self { segment, first_entry: position * ENTRIES, all: Mutex::default() }
    }

    /// The ticket and the entry's number for one peer, which must [open](Imports::open) them. `None` if no entry is free, or the
    /// backend refuses.
    ///
    /// # Safety
    ///
    /// `memory` is a whole device allocation in the pool of `runtime`, of which some part is in use.
    pub(super) unsafe fn grant(&self, runtime: &Runtime, memory: Memory) -> Option<(MemoryTicket, usize)> {
        let mut all = self.all.lock();
        let is_current =
            |export: &Arc<Export>| export.address == memory.address && !export.entry.is_recalled();
        // The pool holds an export until it has seen it closed.
        let is_spent = |export: &Arc<Export>| Arc::strong_count(export) == 1 && export.are_closed();
        let index = match all.iter().position(is_current) {
            Some(index) => index,
            None => {
                let index = all.iter().position(is_spent).unwrap_or(all.len());
                if index == ENTRIES {
                    return None;
                }
                // SAFETY: our caller vouches for the allocation.
                let ticket = unsafe { runtime.executor.export(memory) }.ok()?;
                let entry = Entry { segment: self.segment.clone(), number: self.first_entry + index };
                entry.set_recalled(false);
                let granted = entry.returned().load(Ordering::Relaxed).into();
                let export = Arc::new(Export { address: memory.address, ticket, entry, granted });
                runtime.note_export(memory, export.clone());
                let replaced = index..all.len().min(index + 1);
                all.splice(replaced, [export]);
                index
            }
        };
        let export = &all[index];
        export.granted.fetch_add(1, Ordering::Relaxed);
        Some((export.ticket, export.entry.number))
    }
}

/// An open mapping. It is closed when it is dropped, which may block.
pub(super) struct Import {
    pub(super) address: usize,
    executor: Arc<dyn Executor>,
    entry: Entry,
    /// It is read only by the drop.
    grants: AtomicU64,
}

impl Drop for Import {
    fn drop(&mut self) {
        // SAFETY: it was imported once for this value, which every copy into it keeps until its end.
        unsafe { self.executor.close_import(self.address) };
        self.entry.returned().fetch_add(*self.grants.get_mut(), Ordering::Release);
    }
}

/// This rank's mappings of its peers' allocations.
pub(super) struct Imports {
    segment: Arc<Segment>,
    executor: Arc<dyn Executor>,
    /// By the number of the entry.
    open: Mutex<HashMap<usize, Arc<Import>>>,
}

impl Imports {
    pub(super) fn new(segment: Arc<Segment>, executor: Arc<dyn Executor>) -> Arc<Self> {
        let imports = Arc::new(Self { segment, executor, open: Mutex::default() });
        engine::spawn(Box::pin(close_on_recall(Arc::downgrade(&imports))));
        imports
    }

    /// Uses up a grant.
    ///
    /// # Safety
    ///
    /// A peer's [`Exports::grant`] has returned the ticket and the number, and this is the only call for that grant.
    pub(super) unsafe fn open(&self, ticket: &MemoryTicket, number: usize) -> Result<Arc<Import>> {
        let mut open = self.open.lock();
        if let Some(import) = open.get(&number) {
            import.grants.fetch_add(1, Ordering::Relaxed);
            return Ok(import.clone());
        }
        let entry = Entry { segment: self.segment.clone(), number };
        // SAFETY: the peer does not free the allocation until this grant has been returned.
        let address = unsafe { self.executor.import(ticket) }
            .inspect_err(|_| _ = entry.returned().fetch_add(1, Ordering::Release))?;
        let import = Arc::new(Import { address, executor: self.executor.clone(), entry, grants: 1.into() });
        open.insert(number, import.clone());
        Ok(import)
    }

    /// Closes all that no copy is using, and may block.
    pub(super) fn close(&self) {
        let _dropped_outside_the_lock = std::mem::take(&mut *self.open.lock());
    }
}

/// A task of the progress engine, which must not wait for the driver or for the lock.
async fn close_on_recall(imports: Weak<Imports>) {
    loop {
        Timer::new(Instant::now(), LOOK_INTERVAL).await;
        let Some(imports) = imports.upgrade() else { return };
        if let Some(mut open) = imports.open.try_lock() {
            open.extract_if(|_, import| import.entry.is_recalled()).for_each(|one| drop(Disposed::new(one)));
        }
        if let Some(last) = Arc::into_inner(imports) {
            drop(Disposed::new(last));
        }
    }
}
