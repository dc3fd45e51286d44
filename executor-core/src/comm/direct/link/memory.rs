//! Writes into the buffers of a node's other processes: on CUDA by a copy into a mapping, and on the host by the kernel.

use std::io;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::mappings::{Exports, Imports};
use crate::backend::{MemoryHandle, MemoryTicket, Place};
use crate::comm::direct::Taken;
use crate::host::Disposed;
use crate::order::{Allocation, Lane};
use crate::{Error, Result};

/// Where a peer is to write.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Target {
    ticket: MemoryTicket,
    /// The number of the allocation's entry, or [`UNMAPPED`].
    entry: u64,
    offset: u64,
}

/// The offset is an address in the receiver's process.
const UNMAPPED: u64 = u64::MAX;

pub(super) struct NodeMemory {
    pub(super) rank: usize,
    pub(super) access: MemoryAccess,
}

pub(super) enum MemoryAccess {
    /// With the id of each rank's process.
    Host(Vec<u32>),
    Mapped(Exports, Arc<Imports>),
}

impl NodeMemory {
    /// Lets `peer` write once to a device allocation, from `offset` on. `None` if it cannot be given that memory.
    pub(super) fn offer(
        &self,
        peer: usize,
        allocation: &Allocation,
        offset: usize,
    ) -> Result<Option<Target>> {
        let address = allocation.place(offset).address() as u64;
        let exports = match &self.access {
            MemoryAccess::Mapped(exports, _) if peer != self.rank => exports,
            _ => return Ok(Some(Target { entry: UNMAPPED, offset: address, ..Target::zeroed() })),
        };
        let Some(whole) = allocation.backing() else { return Ok(None) };
        // SAFETY: the pool has it, and `allocation` is in use.
        let granted = unsafe { exports.grant(&allocation.runtime, whole) }?;
        let offset = address - whole.address as u64;
        Ok(granted.map(|(ticket, entry)| Target { ticket, entry: entry as u64, offset }))
    }

    /// Copies `bytes` to the target, on `lane` if that takes a queue.
    ///
    /// # Safety
    ///
    /// `peer` has just [offered](Self::offer) the target to this rank, has room there, and leaves it alone until it hears that this has ended.
    pub(super) async unsafe fn write(
        &self,
        lane: &Lane,
        bytes: Taken,
        peer: usize,
        target: &Target,
    ) -> Result<()> {
        let offset = target.offset as usize;
        let place = |start| Place::Device(MemoryHandle(start), offset);
        // SAFETY: our caller vouches for the target, and on these backends a handle is an address.
        unsafe {
            match &self.access {
                _ if peer == self.rank => {
                    bytes.copy_to(lane, Place::Device(MemoryHandle(offset), 0), ()).await
                }
                MemoryAccess::Mapped(_, imports) => {
                    let import = imports.open(&target.ticket, target.entry as usize)?;
                    bytes.copy_to(lane, place(import.address), Disposed::new(import)).await
                }
                MemoryAccess::Host(processes) => {
                    let from = bytes.written().await?.address();
                    write_process(processes[peer], from, offset, bytes.len).map_err(|cause| {
                        Error::System(format!("cannot write the memory of rank {peer}: {cause}"))
                    })
                }
            }
        }
    }

    pub(super) fn close(&self) {
        if let MemoryAccess::Mapped(_, imports) = &self.access {
            imports.close();
        }
    }
}

/// # Safety
///
/// This process has `len` bytes at `from`, and the other lets it write as many at `to`.
#[cfg(target_os = "linux")]
unsafe fn write_process(process: u32, from: usize, to: usize, len: usize) -> io::Result<()> {
    let mut done = 0;
    // One call writes at most 2 GiB.
    while done < len {
        let [own, theirs] = [from, to].map(|start| libc::iovec {
            iov_base: std::ptr::with_exposed_provenance_mut(start + done),
            iov_len: len - done,
        });
        // SAFETY: our caller vouches for both ranges.
        let written = unsafe { libc::process_vm_writev(process as libc::pid_t, &own, 1, &theirs, 1, 0) };
        done += usize::try_from(written).map_err(|_| io::Error::last_os_error())?;
    }
    Ok(())
}

/// # Safety
///
/// As on Linux.
#[cfg(not(target_os = "linux"))]
unsafe fn write_process(_: u32, _: usize, _: usize, _: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
