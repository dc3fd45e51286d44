//! The memory that a send is buffered in.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;
use crate::backend::{Place, Space};
use crate::order::{Allocation, Runtime};

/// Small sends end before they are matched, so more of them can be waiting than there are rounds in flight. They get this much besides.
const SPARE_BYTES: usize = 256 << 10;
const MAX_SPARE_ROOMS: usize = 64;

/// Memory for one buffered send.
pub(super) struct Room {
    pub(super) place: Place,
    pub(super) space: Space,
    /// It keeps the memory for this send alone.
    pub(super) owner: Arc<dyn Send + Sync>,
}

impl Room {
    /// From the pool: on the device if that has any to give, or else pinned.
    pub(super) fn allocate(runtime: &Arc<Runtime>, bytes: usize) -> Result<Self> {
        let allocation = Allocation::new(runtime, Space::Device, bytes)
            .or_else(|_| Allocation::new(runtime, Space::Pinned, bytes))?;
        Ok(Self { place: allocation.place(0), space: allocation.space, owner: Arc::new(allocation) })
    }

    fn on_heap(bytes: usize) -> Self {
        let mut memory = vec![0u8; bytes];
        let place = Place::Host(memory.as_mut_ptr().expose_provenance());
        Self { place, space: Space::Pinned, owner: Arc::new(memory) }
    }
}

/// Device memory that an [`Exchange`](crate::comm::Exchange) has set aside for its sends, which all have one size.
pub(in crate::comm) struct Rooms {
    allocation: Allocation,
    /// The offsets of those that are not in use.
    free: Mutex<Vec<usize>>,
}

/// Gives a room back when it is dropped.
struct Lease(Arc<Rooms>, usize);

impl Rooms {
    /// Room for `count` sends of `bytes`, which is not 0, and for more if they are small.
    pub(in crate::comm) fn new(runtime: &Arc<Runtime>, count: usize, bytes: usize) -> Result<Arc<Self>> {
        let count = count.saturating_add(MAX_SPARE_ROOMS.min(SPARE_BYTES / bytes));
        let allocation = Allocation::new(runtime, Space::Device, count.saturating_mul(bytes))?;
        // One queue may fill a room while another reads the next.
        allocation.divide();
        Ok(Arc::new(Self { allocation, free: Mutex::new((0..count).map(|room| room * bytes).collect()) }))
    }

    /// A free one. If there is none, the send goes to the heap, since to wait for one would be to wait for a peer.
    pub(super) fn take(self: &Arc<Self>, bytes: usize) -> Room {
        let Some(offset) = self.free.lock().pop() else { return Room::on_heap(bytes) };
        let owner = Arc::new(Lease(self.clone(), offset));
        Room { place: self.allocation.place(offset), space: Space::Device, owner }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.free.lock().push(self.1);
    }
}
