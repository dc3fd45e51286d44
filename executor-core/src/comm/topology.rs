//! Where the ranks run, and how they hand each other values on the host.

use std::any::Any;
use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, Hash, RandomState};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bytemuck::{Pod, Zeroable};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Communicator;
use super::shared_file::Probe;
use crate::error::ensure;
use crate::{Error, Result};

/// Which ranks share a machine, which a node, and which a process.
///
/// A *node* is a set of ranks that have proved that they can map each other's memory. On Linux those are as a rule the ranks of
/// one machine, unless containers keep them apart. Elsewhere they are those of one process.
///
/// ```
/// use std::num::NonZeroUsize;
/// use wakeline_core::comm::{InProcess, Topology};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = (0..3).map(|_| wakeline_reference::open()).collect::<Result<_, _>>()?;
/// let job = InProcess::new().ranks_per_node(NonZeroUsize::new(2).unwrap());
///
/// let topologies = job.run(devices, async |comm| Topology::discover(&comm, 0).await)?;
///
/// assert_eq!(topologies[0].nodes(), 2);
/// assert_eq!(topologies[0].ranks_on(0), [0, 1]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    machines: Vec<usize>,
    nodes: Vec<usize>,
    processes: Vec<usize>,
}

/// What a job says of which ranks may count as one node.
#[derive(Clone, Copy, Debug)]
pub(super) struct NodeRule {
    /// Whether the rank may map memory together with others.
    pub(super) shares_memory: bool,
    /// Each run of this many ranks is apart from the others.
    pub(super) ranks_per_node: NonZeroUsize,
}

impl NodeRule {
    /// All ranks that can map each other's memory are one node.
    pub(super) const SHARED: Self = Self { shares_memory: true, ranks_per_node: NonZeroUsize::MAX };
}

/// What a rank tells the others of where it runs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Site {
    machine: u64,
    /// The caller's, and that of the job's [`NodeRule`].
    groups: [u64; 2],
    /// 0, or one more than the rank if it shares no memory.
    isolation: u64,
    process: u64,
}

impl Site {
    /// Ranks can be on one node only if this is the same.
    fn candidacy(&self) -> [u64; 4] {
        [self.machine, self.groups[0], self.groups[1], self.isolation]
    }
}

/// Numbers the distinct keys from 0, in the order in which they first come.
fn numbered<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.map(number).collect()
}

/// For each rank, the first rank of its node. That is the one whose memory the others will map.
async fn find_leaders(comm: &Communicator, sites: &[Site], processes: &[usize]) -> Result<Vec<usize>> {
    let first_in_process =
        |rank: usize| processes.iter().position(|&process| process == processes[rank]).unwrap_or(rank);
    if numbered(sites.iter().map(Site::candidacy)) == processes {
        return Ok((0..sites.len()).map(first_in_process).collect());
    }
    let own = comm.rank();
    // A rank that cannot make a file is a rank whose memory nobody can map.
    let probe = Probe::create().ok();
    let probes = comm.allgather_value(probe.as_ref().map_or(Probe::NONE, |(_, probe)| *probe)).await?;
    let can_join =
        |&other: &usize| sites[other].candidacy() == sites[own].candidacy() && probes[other].can_be_mapped();
    let choice = (0..first_in_process(own)).find(can_join).unwrap_or(first_in_process(own));
    // This also keeps the files open until all have tried them.
    let choices = comm.allgather_value(choice).await?;
    let leader = |rank: usize| {
        let choice = choices[first_in_process(rank)];
        if choices[choice] == choice { choice } else { first_in_process(rank) }
    };
    Ok((0..sites.len()).map(leader).collect())
}

impl Topology {
    /// Finds out. It is a collective, to be awaited before the next. Ranks with different values of `group` count as being on different nodes, which lets
    /// one machine stand for several.
    pub async fn discover(comm: &Communicator, group: u64) -> Result<Self> {
        let NodeRule { shares_memory, ranks_per_node } = comm.channel.traffic.node_rule;
        let groups = [group, (comm.rank() / ranks_per_node) as u64];
        let isolation = if shares_memory { 0 } else { 1 + comm.rank() as u64 };
        let sites =
            comm.allgather_value(Site { machine: *MACHINE, groups, isolation, process: *PROCESS }).await?;
        let processes = numbered(sites.iter().map(|site| (site.candidacy(), site.process)));
        let nodes = numbered(find_leaders(comm, &sites, &processes).await?.into_iter());
        Ok(Self { machines: numbered(sites.iter().map(|site| site.machine)), nodes, processes })
    }

    /// Whether two ranks are on one machine, and so may share its memory and its cards, even from different nodes.
    ///
    /// # Panics
    ///
    /// If there is no such rank.
    pub fn share_a_machine(&self, rank: usize, other: usize) -> bool {
        self.machines[rank] == self.machines[other]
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

    /// Fails on every rank unless all have this topology, and it is true of `comm`. It is a collective. Ranks lay out shared memory by it,
    /// and lend addresses to those that it puts in their process.
    pub(super) async fn check(&self, comm: &Communicator) -> Result<()> {
        let digest = Sha256::digest(bytemuck::cast_slice(&[&self.nodes[..], &self.processes].concat()));
        comm.check_same("topologies", <[u8; 32]>::from(digest)).await?;
        let ranks = self.nodes.len();
        ensure!(ranks == comm.size(), "a topology of {ranks} ranks was given to a job of {}", comm.size());
        let processes = comm.allgather_value(*PROCESS).await?;
        let claimed = numbered(self.processes.iter().zip(&processes));
        ensure!(claimed == self.processes, "the topology is that of other ranks");
        Ok(())
    }

    /// The ranks of this rank's node. The topology has been [checked](Self::check).
    pub(super) fn neighbours(&self, comm: &Communicator) -> Vec<usize> {
        self.ranks_on(self.node_of(comm.rank()))
    }
}

/// The same in all processes of a machine that runs Linux, whatever their containers.
static MACHINE: LazyLock<u64> = LazyLock::new(|| {
    let boot = fs::read("/proc/sys/kernel/random/boot_id");
    boot.map_or(*PROCESS, |boot| bytemuck::pod_read_unaligned(&Sha256::digest(boot)[..8]))
});

/// Tells this process from all others. Its id does not, since containers repeat those.
static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));

/// The values that ranks of this process are sharing at the moment, by key.
static ON_OFFER: LazyLock<Mutex<HashMap<u64, Arc<dyn Any + Send + Sync>>>> = LazyLock::new(Mutex::default);

struct Offer(u64);

impl Drop for Offer {
    fn drop(&mut self) {
        let _dropped_outside_the_lock = ON_OFFER.lock().remove(&self.0);
    }
}

impl Communicator {
    /// For each rank, its `value` if it is in this process. It is a collective, to be awaited before the next.
    pub async fn share<T: Any + Send + Sync>(&self, value: Arc<T>) -> Result<Vec<Option<Arc<T>>>> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let offer = Offer(KEYS.fetch_add(1, Ordering::Relaxed));
        ON_OFFER.lock().insert(offer.0, value);
        let offers = self.allgather_value([*PROCESS, offer.0]).await?;
        let take = |(rank, &[process, key]): (usize, &[u64; 2])| {
            let value = || ON_OFFER.lock().get(&key).cloned()?.downcast().ok();
            let missing = || Error::Mismatch(format!("rank {rank} shared no {}", std::any::type_name::<T>()));
            (process == *PROCESS).then(|| value().ok_or_else(missing)).transpose()
        };
        let values = offers.iter().enumerate().map(take).collect();
        // Nobody withdraws an offer before all have taken it.
        self.barrier()?.await?;
        values
    }
}
