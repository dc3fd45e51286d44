//! Device memory that the kernels of all a node's ranks can address.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use bytemuck::{Pod, Zeroable};

use super::segment::Segment;
use super::wire_result::WireResult;
use super::{Communicator, Topology, peer_proof};
use crate::backend::{Memory, MemoryTicket, Polled, Space, bytes_of};
use crate::error::ensure;
use crate::order::{Alarm, Allocation, Runtime, Storage};
use crate::{Buffer, Device, Dialect, Element, Error, Queue, Result};

/// Blocks in shared memory start at multiples of this.
const PAGE: usize = 4096;

/// A zeroed block of device memory for each rank of a node, which kernels on all of that node's devices can read and write. On
/// CUDA that is through peer access within a process, and IPC between processes. On the host it is shared memory.
///
/// Nothing tracks it. Keep it until the kernels that use it have ended, as a [`Joint`](super::Joint) is kept. A rank's block is
/// reused only when every rank has dropped its window.
pub struct Window {
    ranks: usize,
    /// This rank's among them.
    position: usize,
    bytes: usize,
    addresses: Vec<usize>,
    imported: Vec<usize>,
    runtime: Arc<Runtime>,
    /// The blocks of the ranks in this process.
    blocks: Vec<Arc<Block>>,
    alarm: Arc<Alarm>,
    /// Counts the ranks that have dropped theirs. On the host, the blocks follow that.
    dropped: Arc<Segment>,
}

struct Block {
    /// `None` on the host.
    memory: Result<Option<Arc<Allocation>>>,
    alarm: Arc<Alarm>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Export {
    ticket: MemoryTicket,
    result: WireResult,
}

impl Window {
    /// Makes a window of `bytes` on every rank of a node. It is a collective over all nodes, to be awaited before the next.
    ///
    /// Between CUDA contexts, kernels first prove that what one writes reaches the others. If some of a node's devices cannot reach each
    /// other, have [peer access](Device::set_peer_access) switched off or have no room, all its ranks get the same [`Error::Unsupported`], and the
    /// communicator can still be used.
    pub async fn new(comm: &Communicator, topology: &Topology, bytes: usize) -> Result<Self> {
        Self::in_space(comm, topology, Space::Device, bytes).await
    }

    /// The same in any kind of memory. Pinned memory is for the ranks of one process, whose contexts can all address it.
    pub(super) async fn in_space(
        comm: &Communicator,
        topology: &Topology,
        space: Space,
        bytes: usize,
    ) -> Result<Self> {
        topology.check(comm).await?;
        let ranks = topology.neighbours(comm);
        let rank = comm.rank();
        let runtime = comm.device().runtime();
        let is_local = |other: usize| topology.share_a_process(rank, other);
        let is_host = runtime.capabilities.dialect == Dialect::Host;
        let room = runtime.capabilities.memory_bytes;
        let wanted = comm.allgather_value([bytes, is_host.into(), comm.device().raw_context()]).await?;
        if let Some(other) = ranks.iter().find(|&&other| wanted[other][..2] != wanted[ranks[0]][..2]) {
            let first = ranks[0];
            return Err(Error::Mismatch(format!(
                "ranks {first} and {other} asked for windows of different sizes or kinds of memory"
            )));
        }
        let stride = if is_host { bytes.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX) } else { 0 };
        let shared_bytes = stride.saturating_mul(ranks.len()).saturating_add(PAGE);
        if is_host && room > 0 && shared_bytes as u64 > room {
            return Err(Error::OutOfMemory {
                max_buffer_bytes: None,
                space: Space::Device,
                requested: shared_bytes as u64,
                in_use: 0,
                budget: None,
                host_available: Some(room),
            });
        }
        let memory = if is_host {
            Ok(None)
        } else if ranks.len() > 1 && !runtime.allows_peer_access() {
            Err(Error::Unsupported(format!("rank {rank} has peer access switched off")))
        } else {
            zeroed(comm.device(), space, bytes.max(peer_proof::bytes_for(ranks.len()))).await.map(Some)
        };
        let own = Arc::new(Block { memory, alarm: Alarm::new(runtime, comm.timeout())? });
        let ticket = own.memory.clone().and_then(|memory| match memory {
            // SAFETY: it is this executor's, and is kept until every rank has closed it.
            Some(own) if !ranks.iter().all(|&other| is_local(other)) => unsafe {
                runtime.executor.export(own.memory)
            },
            _ => Ok(MemoryTicket::zeroed()),
        });
        let result = WireResult::of(ticket.as_ref().map(drop), rank);
        let exports =
            comm.allgather_value(Export { ticket: ticket.unwrap_or(Zeroable::zeroed()), result }).await?;
        let blocks = comm.share(own).await?;
        let dropped = Segment::join(comm, topology, shared_bytes).await?;

        let local: Vec<_> = ranks.iter().filter_map(|&other| blocks[other].clone()).collect();
        let mut window = Self {
            ranks: ranks.len(),
            position: ranks.partition_point(|&other| other < rank),
            bytes,
            addresses: Vec::new(),
            imported: Vec::new(),
            runtime: runtime.clone(),
            alarm: local[0].alarm.clone(),
            blocks: local,
            dropped,
        };
        let opened = ranks.iter().enumerate().try_for_each(|(position, &other)| {
            exports[other].result.outcome()?;
            let address = if is_host {
                window.dropped.at(PAGE + position * stride, stride).expose_provenance()
            } else {
                window.open(other, blocks[other].as_deref(), &exports[other].ticket)?
            };
            window.addresses.push(address);
            Ok(())
        });
        let is_one_context =
            ranks.iter().all(|&other| is_local(other) && wanted[other][2] == wanted[rank][2]);
        let needs_proof = runtime.capabilities.dialect == Dialect::Cuda && !is_one_context;
        let addresses = needs_proof.then_some(&window.addresses[..]);
        let refused =
            |cause: Error| Error::Unsupported(format!("the ranks cannot share device memory: {cause}"));
        peer_proof::agree(comm, &ranks, opened, addresses).await?.map_err(refused)?;
        runtime.alarms.watch(&window.alarm);
        Ok(window)
    }

    /// The address of another rank's block on its device.
    fn open(&mut self, rank: usize, block: Option<&Block>, ticket: &MemoryTicket) -> Result<usize> {
        let executor = &*self.runtime.executor;
        let Some(block) = block else {
            // SAFETY: another process exported it, and keeps it until we have closed it.
            return unsafe { executor.import(ticket) }.inspect(|&address| self.imported.push(address));
        };
        let theirs = block
            .memory
            .clone()?
            .filter(|theirs| theirs.space == Space::Pinned || executor.addresses(&*theirs.runtime.executor));
        let refused = || Error::Unsupported(format!("kernels cannot address the device of rank {rank}"));
        theirs.map(|theirs| theirs.memory.address).ok_or_else(refused)
    }

    /// Where this rank's kernels find the block of each rank of the node, in order of rank.
    pub fn addresses(&self) -> &[usize] {
        &self.addresses
    }

    /// The first `len` elements of this rank's block as a buffer, which keeps the window. If a joint operation that writes it fails, a
    /// peer that has stalled may still do so. Its poison then lasts, whatever overwrites it.
    ///
    /// # Safety
    ///
    /// There is no other buffer of this block, and other code uses it only within joint operations on the buffer.
    pub unsafe fn buffer<T: Element>(self: &Arc<Self>, queue: &Queue, len: usize) -> Result<Buffer<T>> {
        ensure!(Arc::ptr_eq(queue.device().runtime(), &self.runtime), "the queue belongs to another device");
        ensure!(
            bytes_of::<T>(len)? <= self.bytes,
            "{len} elements do not fit in a window of {} bytes",
            self.bytes
        );
        let mut allocation = Allocation::adopt(
            &self.runtime,
            Memory::at(self.addresses[self.position]),
            Box::new(self.clone()),
        );
        allocation.is_mapped_by_peers = true;
        queue.adopt(allocation, len)
    }

    /// The address of a `u64` in pinned memory, for kernels that wait for each other. One that gives up on a peer stores
    /// `1 << 63 | waiting_rank << 32 | peer_rank` there. That faults the devices of the node's ranks in this process, with
    /// the message of an [`Error::Timeout`], so no result of that kernel is ever taken as good.
    pub fn alarm(&self) -> usize {
        self.alarm.address()
    }

    pub(super) fn raise_alarm(&self, rank: usize, peer: usize) {
        self.alarm.raise(rank, peer);
    }
}

async fn zeroed(device: &Device, space: Space, bytes: usize) -> Result<Arc<Allocation>> {
    let buffer = if space == Space::Pinned {
        device.alloc_host::<u8>(bytes)?
    } else {
        let mut buffer =
            Buffer::of(device, Storage::whole(Allocation::whole(device.runtime(), space, bytes)?, bytes));
        device.queue()?.zero(&mut buffer)?.await?;
        buffer
    };
    Ok(buffer.storage.span().allocation().clone())
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.runtime.check().is_err() {
            // Its kernels may not have ended, so the count must never be reached.
            return std::mem::forget(std::mem::take(&mut self.blocks));
        }
        for &address in &self.imported {
            // SAFETY: it was imported once for this entry, and the kernels that use it have ended.
            unsafe { self.runtime.executor.close_import(address) };
        }
        // SAFETY: the segment is only this count.
        let count = |segment: &Segment| unsafe { segment.atomic(0) }.load(Ordering::Acquire);
        // SAFETY: as above.
        unsafe { self.dropped.atomic(0) }.fetch_add(1, Ordering::Release);
        if self.dropped.waiters.is_none()
            && self.blocks.iter().any(|block| matches!(block.memory, Ok(Some(_))))
        {
            let segment = self.dropped.clone();
            let ranks = self.ranks as u64;
            let all_closed =
                move || if count(&segment) >= ranks { Poll::Ready(Ok(())) } else { Poll::Pending };
            // The engine keeps the blocks until then.
            drop(Polled::request(all_closed, std::mem::take(&mut self.blocks)));
        }
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
