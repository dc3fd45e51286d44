//! Numbers the nodes of one type in order of id. That number is a node's *index*, and is all that kernels see.

use std::ops::RangeInclusive;

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Result, ensure};
use wakeline_formats::host_memory::collected;

use crate::features::{MAX_ROWS, Shard};
use crate::questions::{ask, run_of};

/// The index of an id that no node has.
pub(crate) const NO_NODE: u32 = u32::MAX;

#[derive(Debug)]
pub(crate) struct NodeIds {
    pub(crate) count: usize,
    /// From the least id to the greatest.
    pub(crate) range: RangeInclusive<u64>,
    /// `None` if every id is its own index.
    gaps: Option<Gaps>,
}

/// Each rank has one range of the sorted ids.
#[derive(Debug)]
struct Gaps {
    least_ids: Vec<u64>,
    own: Vec<u64>,
    on_device: Shard<i64>,
}

impl NodeIds {
    pub(super) fn counted(count: u64) -> Result<Self> {
        ensure!(count <= MAX_ROWS, "{count} nodes of one type are more than the limit of {MAX_ROWS}");
        Ok(Self { count: count as usize, range: 0..=count.saturating_sub(1), gaps: None })
    }

    /// Ids with gaps, of which each rank has those from its `least_ids` on, in order. It is a collective.
    pub(super) async fn with_gaps(
        comm: &Communicator,
        range: RangeInclusive<u64>,
        least_ids: Vec<u64>,
        own: Vec<u64>,
    ) -> Result<Self> {
        let on_device = Shard::new(comm, bytemuck::cast_slice(&own).to_vec(), 1, None).await?;
        Ok(Self { count: on_device.len(), range, gaps: Some(Gaps { least_ids, own, on_device }) })
    }

    /// The ids by index, unless they are the same.
    pub(crate) fn on_device(&self) -> Option<&Shard<i64>> {
        self.gaps.as_ref().map(|gaps| &gaps.on_device)
    }

    /// Each id's index, or [`NO_NODE`]. It is a collective.
    pub(crate) async fn indices(&self, comm: &Communicator, ids: &[u64]) -> Result<Vec<u32>> {
        let Some(Gaps { least_ids, own, on_device }) = &self.gaps else {
            return Ok(collected(
                ids.par_iter().map(|&id| if id < self.count as u64 { id as u32 } else { NO_NODE }),
            )?);
        };
        let first = on_device.bounds[comm.rank()];
        let find = |ids: &[u64]| {
            collected(
                ids.par_iter().map(|id| own.binary_search(id).map_or(NO_NODE, |at| (first + at) as u32)),
            )
        };
        let (asked, askers) = ask(comm, ids.to_vec(), |&id| run_of(least_ids, id)).await?;
        askers.reply(comm, find(&asked)?).await
    }
}
