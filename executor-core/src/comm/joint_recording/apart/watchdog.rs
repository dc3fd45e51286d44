//! Gives a fabric's groups the deadline that they lack.
//!
//! The [signal](super::flags) before a group leaves its number in a word of pinned memory, and the one after it clears that. If the word
//! stays the same for as long as the timeout, the watchdog faults the device and aborts the fabric.

use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use futures::future::{Either, select};

use super::connection::Connection;
use super::flags::STRIDE;
use crate::backend::Space;
use crate::comm::{Communicator, Window};
use crate::host::{Disposed, Placement, Timer};
use crate::order::{Allocation, Node, Stage};
use crate::{Error, Result};

/// How often it looks within one timeout.
const LOOKS: u32 = 8;

pub(in crate::comm::joint_recording) struct Watchdog {
    word: Allocation,
    /// For each signal that has groups: its number, and their peers.
    peers: Vec<(u32, Vec<usize>)>,
    rank: usize,
    timeout: Duration,
    connection: Arc<Connection>,
    window: Arc<Window>,
}

impl Watchdog {
    pub(super) fn new(
        comm: &Communicator,
        peers: Vec<(u32, Vec<usize>)>,
        connection: Arc<Connection>,
        window: Arc<Window>,
    ) -> Result<Self> {
        let word = Allocation::new(comm.device().runtime(), Space::Pinned, size_of::<u64>())?;
        // SAFETY: the memory is the host's, aligned, of this size, and ours alone.
        unsafe { ptr::with_exposed_provenance_mut::<u64>(word.memory.address).write(0) };
        Ok(Self { word, peers, rank: comm.rank(), timeout: comm.timeout(), connection, window })
    }

    /// The address of its word.
    pub(super) fn address(&self) -> usize {
        self.word.memory.address
    }

    /// Keeps watch from now until the launch that is sent to it has ended.
    pub(in crate::comm::joint_recording) fn watch(self: &Arc<Self>) -> oneshot::Sender<Arc<Node>> {
        let (sender, last) = oneshot::channel();
        let runtime = &self.word.runtime;
        // A simulation finds its deadlocks with no clock.
        if !runtime.takes_turns {
            let this = self.clone();
            runtime.spawn(Placement::Progress, async move {
                this.keep_watch(last).await;
                drop(Disposed::new(this));
            });
        }
        sender
    }

    async fn keep_watch(&self, last: oneshot::Receiver<Arc<Node>>) {
        let launches = pin!(async {
            if let Ok(last) = last.await {
                last.reached(Stage::Done).await;
            }
        });
        let mut ended = select(launches, self.word.runtime.faulted());
        let mut seen = (0, Instant::now());
        while let Either::Right(_) =
            select(&mut ended, Timer::new(Instant::now(), self.timeout / LOOKS)).await
        {
            // SAFETY: it is initialized and aligned, and kernels store to it whole.
            let word = unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.address())) };
            let signal = word.load(Ordering::Relaxed);
            if signal == 0 || signal != seen.0 {
                seen = (signal, Instant::now());
            } else if seen.1.elapsed() >= self.timeout {
                self.give_up((signal % STRIDE) as u32);
            }
        }
        // After a fault of any kind, the launches count as ended while their groups may still be waiting.
        if self.word.runtime.check().is_err() {
            self.window.raise_alarm(self.rank, self.peers[0].1[0]);
            self.connection.fabric.abort();
        }
    }

    fn give_up(&self, signal: u32) {
        let Self { rank, timeout: after, .. } = *self;
        let peers =
            self.peers.iter().find(|(number, _)| *number == signal).map_or(&[][..], |(_, peers)| peers);
        self.word.runtime.set_fault(match peers {
            &[peer] => Error::Timeout { rank, peer, after, operation: None },
            _ => Error::System(format!(
                "rank {rank} timed out after {after:?} waiting for one of the ranks {peers:?}"
            )),
        });
    }
}
