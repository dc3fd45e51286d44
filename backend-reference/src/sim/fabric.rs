//! A simulated fabric. Like NCCL, it has no tags and buffers nothing, so groups in the wrong order deadlock.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use parking_lot::Mutex;
use wakeline_core::backend::{Fabric, FabricGroup, FabricId, FabricMessage, QueueHandle};
use wakeline_core::{Error, Result};

use super::executor::Queues;
use super::queue::{Command, Work};

/// A send, which ends when the second part is dropped.
type Offer = (FabricMessage, oneshot::Sender<()>);

/// The sends from one rank to another.
struct Pipe {
    offers: mpsc::UnboundedSender<Offer>,
    waiting: futures::lock::Mutex<mpsc::UnboundedReceiver<Offer>>,
}

/// By sender, then by receiver.
type Pipes = Vec<Vec<Pipe>>;

/// One rank's end.
#[derive(Clone)]
pub(super) struct SimFabric {
    pipes: Arc<Pipes>,
    rank: usize,
    queues: Weak<Queues>,
}

pub(super) fn new_id() -> FabricId {
    static MADE: AtomicU64 = AtomicU64::new(1);
    let mut id = FabricId([0; 128]);
    id.0[..8].copy_from_slice(&MADE.fetch_add(1, Ordering::Relaxed).to_be_bytes());
    id
}

impl SimFabric {
    pub(super) fn join(queues: &Arc<Queues>, id: FabricId, rank: usize, ranks: usize) -> Self {
        static ALL: Mutex<BTreeMap<[u8; 128], Weak<Pipes>>> = Mutex::new(BTreeMap::new());
        let pipe = |_| {
            let (offers, waiting) = mpsc::unbounded();
            Pipe { offers, waiting: waiting.into() }
        };
        let mut all = ALL.lock();
        all.retain(|_, pipes| pipes.strong_count() > 0);
        let pipes = all.get(&id.0).and_then(Weak::upgrade);
        let pipes =
            pipes.unwrap_or_else(|| Arc::new((0..ranks).map(|_| (0..ranks).map(pipe).collect()).collect()));
        all.insert(id.0, Arc::downgrade(&pipes));
        Self { pipes, rank, queues: Arc::downgrade(queues) }
    }

    /// # Safety
    ///
    /// The memory of the messages is valid, and no conflicting work is running.
    pub(super) async unsafe fn run(&self, group: &FabricGroup) -> Result<()> {
        let mut sends = Vec::new();
        for &send in &group.sends {
            let (taken, ended) = oneshot::channel();
            self.pipes[self.rank][send.peer].offers.unbounded_send((send, taken)).expect("we keep both ends");
            sends.push(ended);
        }
        for receive in &group.receives {
            let mut waiting = self.pipes[receive.peer][self.rank].waiting.lock().await;
            let (send, _taken) = waiting.next().await.expect("we keep both ends");
            if send.bytes != receive.bytes {
                return Err(Error::System(format!("{send:?} on a fabric was matched with {receive:?}")));
            }
            let from = ptr::with_exposed_provenance::<u8>(send.address);
            // SAFETY: our caller vouches for this side, and the sender's queue waits until `_taken` is dropped.
            unsafe {
                ptr::copy_nonoverlapping(from, ptr::with_exposed_provenance_mut(receive.address), send.bytes)
            };
        }
        for ended in sends {
            let _sender_was_dropped = ended.await;
        }
        Ok(())
    }
}

impl Fabric for SimFabric {
    unsafe fn exchange(&self, queue: QueueHandle, group: &FabricGroup) -> Result<()> {
        let queues = self.queues.upgrade().expect("its executor is capturing");
        queues.push(queue, None, Command::Work(Work::Exchange(self.clone(), group.clone())))
    }

    /// A simulation has no deadlines, and reports a group that waits for ever as a deadlock.
    fn abort(&self) {}
}
