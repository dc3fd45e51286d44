//! Numbers the nodes of one type over all ranks, and turns the ids of edges' ends into those indices.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};
use wakeline_formats::host_memory::filled;

use super::directory::{Directory, Indices};
use super::id_set::IdSet;
use super::toolkit::Toolkit;
use crate::graph::{NodeIds, Nodes};
use crate::steps::bounds_of;

/// The ids that each rank offers, to find ranges of about equal size.
const SAMPLES: usize = 64;

/// For ids with no gaps, which are their own indices.
#[kernel]
pub(super) fn narrow_ids(_: Item, count: u64, #[each] id: &u64, #[each] index: &mut u32) {
    assert!(*id < count, "the edges changed while they were read");
    *index = *id as u32;
}

pub(super) struct Numbering {
    pub(super) nodes: NodeIds,
    /// The ids that this rank has met, if the nodes' ids have gaps.
    directory: Option<Directory>,
}

impl Numbering {
    /// A collective. `met` has this rank's ids, if the nodes are listed.
    pub(super) async fn new(tools: &Toolkit, nodes: Nodes, met: Option<IdSet>) -> Result<Self> {
        if let Nodes::Count(count) = nodes {
            return Ok(Self { nodes: NodeIds::counted(count)?, directory: None });
        }
        let met = met.expect("the survey collects the ids of listed nodes");
        Self::listed(tools, met.into_sorted(tools).await?).await
    }

    /// Each rank owns a range of ids. It gets those that any rank has met, numbers them, and sends the numbers back.
    async fn listed(tools: &Toolkit, met: Buffer<u64>) -> Result<Self> {
        let w = &tools.worker;
        let comm = &w.comm;
        let least_ids = least_ids(tools, &met).await?;
        let sent = tools.run_lens(&met, least_ids.clone()).await?;
        let received = comm.all_to_all_counts(&sent).await?;
        let asked = w.exchange(&met, 1, &sent, &received)?;
        let mut own = IdSet::new(tools, 0).await?;
        for bounds in bounds_of(received.clone()).windows(2).filter(|run| run[0] < run[1]) {
            own.add_run(tools, tools.copy_of(asked.slice(bounds[0]..bounds[1])?)?).await?;
        }
        let own = own.into_sorted(tools).await?;

        let firsts = comm.offsets(own.len()).await?;
        let count = firsts[comm.size()];
        let counted = NodeIds::counted(count)?;
        let extremes = comm.allgather_value(tools.extremes(&own).await?.unwrap_or([u64::MAX, 0])).await?;
        let least = extremes.iter().map(|theirs| theirs[0]).fold(u64::MAX, Ord::min);
        let greatest = extremes.iter().map(|theirs| theirs[1]).fold(0, Ord::max);
        if count == 0 || greatest == count - 1 {
            return Ok(Self { nodes: counted, directory: None });
        }

        let on_host = tools.queue().download_into(&own, filled(0, own.len())?)?.await?;
        let nodes = NodeIds::with_gaps(comm, least..=greatest, least_ids, on_host).await?;
        let mut directory = Directory::new(tools, own, Indices::From(firsts[comm.rank()] as u32)).await?;
        if !w.is_alone() {
            let indices = w.exchange(&directory.find(tools, &asked)?, 1, &received, &sent)?;
            directory = Directory::new(tools, met, Indices::Listed(indices)).await?;
        }
        Ok(Self { nodes, directory: Some(directory) })
    }

    /// The indices of ids that this rank has met.
    pub(super) fn indices_of(&self, tools: &Toolkit, ids: &Buffer<u64>) -> Result<Buffer<u32>> {
        if let Some(directory) = &self.directory {
            return directory.find(tools, ids);
        }
        // SAFETY: the launch fills it.
        let mut indices = unsafe { tools.queue().alloc_uninit(ids.len()) }?;
        tools.narrow_ids.launch(
            tools.queue(),
            self.nodes.count as u64,
            ids,
            Output::overwrite(&mut indices),
        )?;
        Ok(indices)
    }
}

/// Where each rank's range of ids starts. It is a collective.
async fn least_ids(tools: &Toolkit, met: &Buffer<u64>) -> Result<Vec<u64>> {
    let w = &tools.worker;
    let ranks = w.comm.size();
    let mut samples = [u64::MAX; SAMPLES];
    if !met.is_empty() {
        let places = w.table((0..SAMPLES).map(|sample| sample * met.len() / SAMPLES))?;
        samples.copy_from_slice(&tools.queue().download(&w.rows(&places, met, 1)?)?.await?);
    }
    let mut samples = w.comm.allgather_value(samples).await?.concat();
    samples.retain(|&id| id != u64::MAX);
    samples.sort_unstable();
    let least = |rank| samples.get(rank * samples.len() / ranks).copied().filter(|_| rank > 0).unwrap_or(0);
    Ok((0..ranks).map(least).collect())
}
