//! Where the ranks run, and how they hand each other values on the host.

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::{fs, ptr, slice};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Communicator;
use super::channel::consecutive;
use super::post::{Direction, Start};
use crate::backend::Space;
use crate::buffer::bytes_of;
use crate::runtime::Storage;
use crate::{Completion, Element, Error, Result};

/// Which ranks share a node, and which a process.
///
/// A *node* is a set of ranks that can map each other's memory: on Linux, those of one machine and one namespace of
/// process ids, and elsewhere those of one process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    nodes: Vec<usize>,
    processes: Vec<usize>,
}

impl Topology {
    /// Finds out. It is a collective, to be awaited before the next. Ranks with different values of `group` count as being on different nodes, which lets
    /// one machine stand for several.
    pub async fn discover(comm: &Communicator, group: u64) -> Result<Self> {
        let all = comm.allgather_value([*MACHINE, group, std::process::id().into()]).await?;
        let numbered = |fields: usize| {
            let mut numbers = HashMap::new();
            let number = |key| {
                let next = numbers.len();
                *numbers.entry(key).or_insert(next)
            };
            all.iter().map(|site| &site[..fields]).map(number).collect()
        };
        Ok(Self { nodes: numbered(2), processes: numbered(3) })
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.nodes.iter().max().map_or(0, |last| last + 1)
    }

    /// A rank's node. Nodes are numbered from 0, in the order of their lowest ranks.
    ///
    /// # Panics
    ///
    /// If there is no such rank.
    pub fn node_of(&self, rank: usize) -> usize {
        self.nodes[rank]
    }

    /// A node's ranks, in order.
    pub fn ranks_on(&self, node: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&rank| self.nodes[rank] == node).collect()
    }

    /// Whether two ranks are on one node and in one process.
    ///
    /// # Panics
    ///
    /// If there is no such rank.
    pub fn share_a_process(&self, rank: usize, other: usize) -> bool {
        self.processes[rank] == self.processes[other]
    }

    /// The ranks of this rank's node, if the topology is that of `comm`.
    pub(super) fn neighbours(&self, comm: &Communicator) -> Result<Vec<usize>> {
        let (ranks, size) = (self.nodes.len(), comm.size());
        crate::error::ensure!(ranks == size, "a topology of {ranks} ranks was given to a job of {size}");
        Ok(self.ranks_on(self.node_of(comm.rank())))
    }
}

/// The same in all processes that can see each other's `/proc`.
static MACHINE: LazyLock<u64> = LazyLock::new(|| {
    let identity = fs::read("/proc/sys/kernel/random/boot_id").and_then(|boot| {
        Ok([&boot[..], fs::read_link("/proc/self/ns/pid")?.as_os_str().as_encoded_bytes()].concat())
    });
    identity.map_or_else(
        |_| fastrand::u64(..),
        |identity| bytemuck::pod_read_unaligned(&Sha256::digest(identity)[..8]),
    )
});

/// The values that ranks of this process are sharing at the moment, by key.
static ON_OFFER: LazyLock<Mutex<HashMap<u64, Arc<dyn Any + Send + Sync>>>> = LazyLock::new(Mutex::default);

struct Offer(u64);

impl Drop for Offer {
    fn drop(&mut self) {
        let _dropped_outside_the_lock = ON_OFFER.lock().remove(&self.0);
    }
}

impl Communicator {
    /// Every rank's `value`, in order of rank. It is a collective on host data, for setting up. It takes its place among
    /// collectives when it is called.
    pub fn allgather_value<T: Element>(
        &self,
        value: T,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<T> {
        let (started, size) = (self.start_allgather_value(value), self.size());
        async move {
            let (done, all) = started?;
            done.await?;
            // SAFETY: the receive has filled all of it, and has ended.
            Ok(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(all.span().address()), size) }
                .to_vec())
        }
    }

    fn start_allgather_value<T: Element>(&self, value: T) -> Result<(Completion, Storage)> {
        let (channel, runtime, size) = (&self.channel, self.device().runtime(), self.size());
        runtime.check_not_recording("a collective on host values")?;
        channel.check(&[])?;
        let on_host = |len| Storage::new(runtime, Space::Pinned, bytes_of::<T>(len)?);
        let (own, all) = (on_host(1)?, on_host(size)?);
        // SAFETY: the memory is the host's, aligned, of this size, and ours alone.
        unsafe { ptr::with_exposed_provenance_mut::<T>(own.span().address()).write(value) };

        let tag = channel.collective_tag("allgather", format_args!(" of a {}", std::any::type_name::<T>()));
        let to: Vec<_> = (0..size).map(|peer| (peer, 0..size_of::<T>())).collect();
        let from = consecutive((0..size).map(|peer| (peer, size_of::<T>())));
        let received = channel.post(Direction::Receive, all.span(), tag, &from, Start::Now);
        Ok((Completion::of([received, channel.post(Direction::Send, own.span(), tag, &to, Start::Now)]), all))
    }

    /// For each rank, its `value` if it is in this process. It is a collective, to be awaited before the next.
    pub async fn share<T: Any + Send + Sync>(&self, value: Arc<T>) -> Result<Vec<Option<Arc<T>>>> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let (offer, process) = (Offer(KEYS.fetch_add(1, Ordering::Relaxed)), std::process::id().into());
        ON_OFFER.lock().insert(offer.0, value);
        let offers = self.allgather_value([*MACHINE, process, offer.0]).await?;
        let take = |(rank, &[machine, pid, key]): (usize, &[u64; 3])| {
            let value = || ON_OFFER.lock().get(&key).cloned()?.downcast().ok();
            let missing = || Error::Mismatch(format!("rank {rank} shared no {}", std::any::type_name::<T>()));
            ([machine, pid] == [*MACHINE, process]).then(|| value().ok_or_else(missing)).transpose()
        };
        let values = offers.iter().enumerate().map(take).collect();
        // Nobody withdraws an offer before all have taken it.
        self.barrier()?.await?;
        values
    }
}
