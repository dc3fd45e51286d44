//! Messages between ranks whose devices reach each other. Each is one copy, from buffer to buffer.
//!
//! A [send](send) *lends* its buffer, and posts a [`Parcel`] for each peer as soon as the work that writes the buffer has been issued.
//! A [receive](receive) posts a [`Destination`] for each peer. Within a process, whoever comes second issues the copy, once the destination is free.
//! Between processes a [link] matches them. The copy can wait on the device for the sender's work.
//!
//! A rank's own work must not wait for a peer. So if some needs the lent buffer before the peer can take it, the send *buffers* it:
//! it copies the bytes aside, and the parcels refer to that copy from then on.

mod link;
mod receive;
mod rooms;
mod send;
mod taken;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Place;
use crate::order::{Lane, Node};
use crate::{Device, Result};
pub(super) use link::Link;
use receive::Receipt;
pub(super) use receive::{Destination, Inlet};
pub(super) use rooms::Rooms;
pub(super) use send::Outstanding;
use taken::Taken;
pub(super) use taken::download;

/// The largest send that does not wait for its receive.
pub(super) const EAGER_BYTES: usize = 16 << 10;

/// How long a message waits for running work on its destination, before it is buffered.
const PATIENCE: Duration = Duration::from_millis(1);

/// Whether every one of the devices can copy from the memory of every other.
pub(super) fn all_reach_each_other(devices: &[Device]) -> bool {
    let executors = || devices.iter().map(|device| &*device.runtime().executor);
    devices.iter().all(|device| device.runtime().allows_peer_access())
        && executors().all(|own| executors().all(|other| own.reaches(other)))
}

/// Memory that parcels are copied from. It is dropped once no copy needs it.
struct Source {
    /// Where the byte at `start` of the send lies.
    place: Place,
    start: usize,
    /// The work that writes it, all of which is issued before a parcel is posted.
    writers: Vec<Arc<Node>>,
    /// A queue of its device, if it is in device memory.
    lane: Option<Arc<Lane>>,
    memory: Arc<dyn Send + Sync>,
    _guards: Vec<Arc<dyn Send + Sync>>,
}

impl Source {
    /// Host memory that `memory` keeps, and nothing writes.
    fn on_host(address: usize, memory: Arc<dyn Send + Sync>, guards: Vec<Arc<dyn Send + Sync>>) -> Arc<Self> {
        Self::written(Place::Host(address), memory, None, guards)
    }

    /// The same for any memory. `lane` is a queue of its device, if it is in device memory.
    fn written(
        place: Place,
        memory: Arc<dyn Send + Sync>,
        lane: Option<Arc<Lane>>,
        guards: Vec<Arc<dyn Send + Sync>>,
    ) -> Arc<Self> {
        Arc::new(Self { place, start: 0, writers: Vec::new(), lane, memory, _guards: guards })
    }
}

/// Ends a node when it is dropped.
struct FinishOnDrop(Arc<Node>);

impl Drop for FinishOnDrop {
    fn drop(&mut self) {
        self.0.finish(Ok(()));
    }
}

/// The bytes of a send that go to one peer.
pub(super) struct Parcel {
    /// Where they start in the send.
    start: usize,
    pub(super) bytes: usize,
    /// `None` once the receiver has taken them.
    source: Mutex<Option<Result<Arc<Source>>>>,
    /// Set when it is matched with a receive into device memory.
    receipt: OnceLock<Weak<Receipt>>,
}

impl Parcel {
    fn new(start: usize, bytes: usize, source: Arc<Source>) -> Arc<Self> {
        Arc::new(Self { start, bytes, source: Mutex::new(Some(Ok(source))), receipt: OnceLock::new() })
    }

    fn place_in(&self, source: &Source) -> Place {
        source.place.plus(self.start - source.start)
    }

    /// Has its receiver take it now, if that can. Returns whether it is still waiting.
    fn offer(&self) -> bool {
        if let Some(receipt) = self.receipt.get().and_then(Weak::upgrade) {
            receipt.pull();
        }
        self.source.lock().is_some()
    }

    /// Whether it is matched, and all the earlier work on its destination is running or done.
    fn is_about_to_be_taken(&self) -> bool {
        self.receipt.get().and_then(Weak::upgrade).is_some_and(|receipt| receipt.is_nearly_free())
    }

    /// Gives it another source, or a failure, unless it has been taken.
    fn redirect(&self, source: Result<Arc<Source>>) {
        let _dropped_outside_the_lock = self.source.lock().as_mut().map(|own| std::mem::replace(own, source));
        self.offer();
    }
}
