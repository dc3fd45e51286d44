//! Host memory that all the ranks of a node map.
//!
//! Between processes it is an anonymous file of the node's first rank, which the others open through `/proc`. So it needs
//! no room in `/dev/shm`, and nothing is left behind however the job ends.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use super::{Communicator, Topology};
use crate::{Error, Result};

/// It starts as zeros, and takes memory only where it is touched.
pub(super) struct Segment {
    map: MmapRaw,
    /// Who waits for a change in it, if all the node's ranks are in this process. If not, waiters must poll.
    pub(super) waiters: Option<Mutex<Vec<Waker>>>,
}

impl Segment {
    /// A collective over all nodes, each of which gets its own.
    pub(super) async fn join(comm: &Communicator, topology: &Topology, bytes: usize) -> Result<Arc<Self>> {
        let ranks = topology.neighbours(comm)?;
        let is_private = ranks.iter().all(|&rank| topology.share_a_process(rank, ranks[0]));
        let failed = |cause: io::Error| {
            Error::System(format!("rank {} cannot map its node's shared memory: {cause}", comm.rank()))
        };

        let is_first = comm.rank() == ranks[0];
        let private =
            (is_first && is_private).then(|| MmapMut::map_anon(bytes)).transpose().map_err(failed)?;
        let private = private.map(|map| Arc::new(Self { map: map.into(), waiters: Some(Mutex::default()) }));
        let file = (is_first && !is_private).then(|| anonymous_file(bytes)).transpose().map_err(failed)?;
        let descriptor = file.as_ref().map_or(0, |file| file.as_raw_fd() as u32);

        let [process, descriptor] = comm.allgather_value([std::process::id(), descriptor]).await?[ranks[0]];
        let open = || File::options().read(true).write(true).open(format!("/proc/{process}/fd/{descriptor}"));
        let mapped = (!is_private).then(|| MmapRaw::map_raw(&open()?)).transpose().map_err(failed)?;
        // This also keeps the file open until all have mapped it.
        let shared = comm.share(Arc::new(private)).await?.swap_remove(ranks[0]);

        let segment = mapped.map(|map| Arc::new(Self { map, waiters: None }));
        segment
            .or_else(|| shared.and_then(|shared| (*shared).clone()))
            .filter(|segment| segment.map.len() == bytes)
            .ok_or_else(|| {
                Error::Mismatch(format!("ranks {} and {} set up differently", ranks[0], comm.rank()))
            })
    }

    /// The address of a range, which must be in bounds.
    pub(super) fn at(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(offset + bytes <= self.map.len());
        self.map.as_mut_ptr().wrapping_add(offset)
    }

    /// # Safety
    ///
    /// All ranks use these eight bytes only as an atomic.
    pub(super) unsafe fn atomic(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: it is aligned, mapped while we live, and used only atomically.
        unsafe { AtomicU64::from_ptr(self.at(offset, 8).cast()) }
    }
}

#[cfg(target_os = "linux")]
fn anonymous_file(bytes: usize) -> io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that the call returns is ours.
    let file: File = unsafe {
        match libc::memfd_create(c"wakeline".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => std::os::fd::FromRawFd::from_raw_fd(descriptor),
        }
    };
    file.set_len(bytes as u64).map(|()| file)
}

/// Elsewhere a node is one process, and needs none.
#[cfg(not(target_os = "linux"))]
fn anonymous_file(_: usize) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
