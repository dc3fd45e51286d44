//! Writes into the buffers of a node's other processes: on CUDA by a copy into a mapping, and on the host by the kernel.

use std::io;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::mappings::{Exports, Import, Imports};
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
    /// The number of the allocation's entry.
    entry: u64,
    /// From the start of the allocation if that is to be mapped, and else an address in the receiver's process.
    offset: u64,
}

pub(super) struct NodeMemory {
    pub(super) rank: usize,
    pub(super) access: MemoryAccess,
}

pub(super) enum MemoryAccess {
    /// With the id of each rank's process.
    Host(Vec<u32>),
    Mapped(Exports, Arc<Imports>),
}

/// A target that this rank can write.
pub(super) enum Opened {
    /// In this process, with the mapping that puts it there if it is a peer's.
    Device(Place, Option<Disposed<Arc<Import>>>),
    OtherProcess {
        process: u32,
        address: usize,
    },
}

impl NodeMemory {
    /// Lets `peer` write once to a device allocation, from `offset` on. `None` if it cannot be given that memory.
    pub(super) fn offer(&self, peer: usize, allocation: &Allocation, offset: usize) -> Option<Target> {
        let address = allocation.place(offset).address() as u64;
        let exports = match &self.access {
            MemoryAccess::Mapped(exports, _) if peer != self.rank => exports,
            _ => return Some(Target { offset: address, ..Target::zeroed() }),
        };
        let whole = allocation.backing()?;
        // SAFETY: the pool has it, and `allocation` is in use.
        let (ticket, entry) = unsafe { exports.grant(&allocation.runtime, whole) }?;
        Some(Target { ticket, entry: entry as u64, offset: address - whole.address as u64 })
    }

    /// # Safety
    ///
    /// `peer` has just [offered](Self::offer) the target to this rank, and this is the only call for that offer.
    pub(super) unsafe fn open(&self, peer: usize, target: &Target) -> Result<Opened> {
        let offset = target.offset as usize;
        // On these backends a handle is an address.
        Ok(match &self.access {
            _ if peer == self.rank => Opened::Device(Place::Device(MemoryHandle(offset), 0), None),
            MemoryAccess::Mapped(_, imports) => {
                // SAFETY: our caller makes the same promise.
                let import = unsafe { imports.open(&target.ticket, target.entry as usize) }?;
                Opened::Device(
                    Place::Device(MemoryHandle(import.address), offset),
                    Some(Disposed::new(import)),
                )
            }
            MemoryAccess::Host(processes) => {
                Opened::OtherProcess { process: processes[peer], address: offset }
            }
        })
    }

    pub(super) fn close(&self) {
        if let MemoryAccess::Mapped(_, imports) = &self.access {
            imports.close();
        }
    }
}

impl Opened {
    /// Copies `bytes` there, on `lane` if that takes a queue.
    ///
    /// # Safety
    ///
    /// There is room for them, and the owner leaves it alone until it hears that this has ended.
    pub(super) async unsafe fn write(self, lane: &Lane, bytes: Taken) -> Result<()> {
        match self {
            // SAFETY: our caller makes the same promise.
            Self::Device(place, mapping) => unsafe { bytes.copy_to(lane, place, mapping) }.await,
            Self::OtherProcess { process, address } => {
                let from = bytes.written().await?.address();
                // SAFETY: `bytes` keeps this side, and our caller vouches for the other.
                unsafe { write_process(process, from, address, bytes.len) }.map_err(|cause| {
                    Error::System(format!("cannot write the memory of process {process}: {cause}"))
                })
            }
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
