//! Sets up a link, and proves it: each rank writes a word into a buffer of each other on its node.
//!
//! A kernel may forbid one process to write another's memory, and a driver can grant a mapping across a PCIe bridge that then drops the data.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::Link;
use super::mappings::{BYTES_EACH, Exports, Imports};
use super::memory::{MemoryAccess, NodeMemory, Target};
use super::tags::Tags;
use crate::comm::direct::Taken;
use crate::comm::segment::Segment;
use crate::comm::{Communicator, Topology};
use crate::{Device, Dialect, Result, Space};

/// What a rank tells the others of itself.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Site {
    /// The word that it writes.
    token: u64,
    process: u32,
    is_host: u16,
    allows_peer_access: u16,
}

/// Where one peer is to write its token.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Invitation {
    target: Target,
    is_valid: u64,
}

#[cfg_attr(not(feature = "mpi"), allow(dead_code, reason = "only MPI makes processes into ranks"))]
impl Link {
    /// Whether other processes may be able to write the buffers of `device`.
    pub(in crate::comm) fn suits(device: &Device) -> bool {
        let runtime = device.runtime();
        // The proof must not fail a job for want of the little memory that it takes.
        let has_room = |space| runtime.budget(space).is_none_or(|budget| budget >= 1 << 20);
        matches!(runtime.capabilities.dialect, Dialect::Cuda | Dialect::Host)
            && !runtime.takes_turns
            && has_room(Space::Device)
            && has_room(Space::Pinned)
    }

    /// A collective, among ranks whose devices [suit](Self::suits). The link takes over the transport of `comm`, whose highest tag is
    /// `max_tag`. It is `None` on all ranks if no two can write each other's memory.
    pub(in crate::comm) async fn connect(comm: Communicator, max_tag: u32) -> Result<Option<Self>> {
        let runtime = comm.device().runtime();
        let rank = comm.rank();
        let topology = Topology::discover(&comm, 0).await?;
        let own = Site {
            token: RandomState::new().hash_one(rank) | 1,
            process: std::process::id(),
            is_host: (runtime.capabilities.dialect == Dialect::Host).into(),
            allows_peer_access: runtime.allows_peer_access().into(),
        };
        let sites = comm.allgather_value(own).await?;
        let mut neighbours = topology.neighbours(&comm);
        let segment = Segment::join(&comm, &topology, neighbours.len() * BYTES_EACH).await?;
        let access = if own.is_host == 1 {
            MemoryAccess::Host(sites.iter().map(|site| site.process).collect())
        } else {
            let exports = Exports::new(segment.clone(), neighbours.partition_point(|&other| other < rank));
            MemoryAccess::Mapped(exports, Imports::new(segment, runtime.executor.clone()))
        };
        let memory = NodeMemory { rank, access };

        let is_alike = |site: &Site| site.is_host == own.is_host && site.allows_peer_access == 1;
        neighbours.retain(|&other| other != rank && is_alike(&sites[other]) && is_alike(&own));
        let mut is_near = prove(&comm, &memory, &sites, &neighbours).await?;
        let has_near_peer = is_near.contains(&true);
        is_near[rank] = has_near_peer;
        let is_of_use = comm.allgather_value(u8::from(has_near_peer)).await?.contains(&1);
        let side = Arc::clone(&comm.channel.transport);
        Ok(is_of_use.then(|| Self { side, tags: Tags::new(comm.size(), max_tag), memory, is_near }))
    }
}

/// For each rank, whether it is among `peers`, and the tokens have arrived both ways. It is a collective.
async fn prove(
    comm: &Communicator,
    memory: &NodeMemory,
    sites: &[Site],
    peers: &[usize],
) -> Result<Vec<bool>> {
    let queue = comm.device().queue()?;
    let token = queue.upload_new(vec![sites[comm.rank()].token])?;
    let inbox = queue.upload_new(vec![0u64; comm.size()])?;
    queue.event()?.await?;

    let span = inbox.storage.span();
    let mut invitations = vec![Invitation::zeroed(); comm.size()];
    for &peer in peers {
        if let Some(target) = memory.offer(peer, span.allocation(), span.offset + peer * size_of::<u64>()) {
            invitations[peer] = Invitation { target, is_valid: 1 };
        }
    }
    let ones = vec![1; comm.size()];
    let writes = async {
        let invitations = comm.all_to_all_values(&invitations, &ones, &ones).await?;
        for (peer, invitation) in invitations.iter().enumerate().filter(|(_, one)| one.is_valid == 1) {
            // SAFETY: the peer has offered a word, which it reads only after the barrier.
            unsafe {
                // A failure only means that this pair's messages are staged.
                if let Ok(opened) = memory.open(peer, &invitation.target) {
                    let _ = opened.write(&comm.channel.outbound, Taken::of(token.storage.span())).await;
                }
            }
        }
        comm.barrier()?.await
    };
    // A peer that is late may still write the inbox.
    writes.await.inspect_err(|_| std::mem::forget(span.allocation().clone()))?;

    let arrived = queue.download(&inbox)?.await?;
    let from: Vec<_> =
        arrived.iter().zip(sites).map(|(word, site)| usize::from(*word == site.token)).collect();
    let to = comm.all_to_all_counts(&from).await?;
    Ok(from.iter().zip(&to).map(|(from, to)| from + to == 2).collect())
}
