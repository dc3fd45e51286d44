//! Host memory that all the ranks of a node map. Between processes it is a [`SharedFile`] of the node's first rank.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;

use super::shared_file::{FileAddress, SharedFile};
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
        let ranks = topology.neighbours(comm);
        let is_private = ranks.iter().all(|&rank| topology.share_a_process(rank, ranks[0]));
        let failed = |cause: io::Error| {
            Error::System(format!("rank {} cannot map its node's shared memory: {cause}", comm.rank()))
        };

        let is_first = comm.rank() == ranks[0];
        let private =
            (is_first && is_private).then(|| MmapMut::map_anon(bytes)).transpose().map_err(failed)?;
        let private = private.map(|map| Arc::new(Self { map: map.into(), waiters: Some(Mutex::default()) }));
        let file =
            (is_first && !is_private).then(|| SharedFile::create(bytes)).transpose().map_err(failed)?;
        let address = file.as_ref().map_or(FileAddress::NONE, SharedFile::address);

        let address = comm.allgather_value(address).await?[ranks[0]];
        let mapped = (!is_private).then(|| address.map()).transpose().map_err(failed)?;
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
