//! Numbers the nodes of one type over all ranks, and turns the ids of edges' ends into those indices.

use wakeline_algorithms::lower_bound;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Result};
use wakeline_formats::host_memory::filled;

use super::id_set::IdSet;
use super::toolkit::Toolkit;
use crate::graph::{NodeIds, Nodes};

/// The ids that each rank offers, to find ranges of about equal size.
const SAMPLES: usize = 64;

/// With no `known` ids, an id is its own index. With no `indices`, those of the known ids count from `first`.
#[kernel]
pub(super) fn find_indices(
    _: Item,
    count: u64,
    first: u32,
    known: &[u64],
    indices: &[u32],
    #[each] id: &u64,
    #[each] index: &mut u32,
) {
    if known.is_empty() {
        assert!(*id < count, "the edges changed while they were read");
        *index = *id as u32;
        return;
    }
    let place = lower_bound(known, *id);
    assert!(place < known.len() && known[place] == *id, "the edges changed while they were read");
    *index = if indices.is_empty() { first + place as u32 } else { indices[place] };
}

pub(super) struct Numbering {
    pub(super) nodes: NodeIds,
    /// The ids that this rank has met, in order, and their indices, as [`find_indices`] takes them.
    known: Buffer<u64>,
    indices: Buffer<u32>,
    first: u32,
}

impl Numbering {
    /// A collective. `met` has this rank's ids, if the nodes are listed.
    pub(super) async fn new(tools: &Toolkit, nodes: Nodes, met: Option<IdSet>) -> Result<Self> {
        match (nodes, met) {
            (Nodes::Count(count), _) => Self::without_gaps(tools, NodeIds::counted(count)?),
            (_, met) => {
                let met = met.expect("the survey collects the ids of listed nodes");
                Self::listed(tools, met.into_sorted(tools).await?).await
            }
        }
    }

    fn without_gaps(tools: &Toolkit, nodes: NodeIds) -> Result<Self> {
        Ok(Self { nodes, known: tools.queue().alloc(0)?, indices: tools.queue().alloc(0)?, first: 0 })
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
        for bounds in crate::steps::bounds_of(received.clone()).windows(2).filter(|run| run[0] < run[1]) {
            own.add_run(tools, tools.copy_of(asked.slice(bounds[0]..bounds[1])?)?).await?;
        }
        let own = own.into_sorted(tools).await?;

        let firsts = comm.offsets(own.len()).await?;
        let count = firsts[comm.size()];
        let counted = NodeIds::counted(count)?;
        let extremes = comm.allgather_value(extremes(tools, &own).await?).await?;
        let least = extremes.iter().map(|theirs| theirs[0]).fold(u64::MAX, Ord::min);
        let greatest = extremes.iter().map(|theirs| theirs[1]).fold(0, Ord::max);
        if count == 0 || greatest == count - 1 {
            return Self::without_gaps(tools, counted);
        }

        let on_host = tools.queue().download_into(&own, filled(0, own.len())?)?.await?;
        let nodes = NodeIds::with_gaps(comm, least..=greatest, least_ids, on_host).await?;
        let first = firsts[comm.rank()] as u32;
        let owned = Self { nodes, known: own, indices: tools.queue().alloc(0)?, first };
        if w.is_alone() {
            return Ok(owned);
        }
        let indices = w.exchange(&owned.indices_of(tools, &asked)?, 1, &received, &sent)?;
        Ok(Self { known: met, indices, ..owned })
    }

    /// The indices of ids that this rank has met.
    pub(super) fn indices_of(&self, tools: &Toolkit, ids: &Buffer<u64>) -> Result<Buffer<u32>> {
        let Self { nodes, known, indices, first } = self;
        let mut found = tools.queue().alloc(ids.len())?;
        tools.find_indices.launch(
            tools.queue(),
            nodes.count as u64,
            *first,
            known,
            indices,
            ids,
            &mut found,
        )?;
        Ok(found)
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

/// The first and the last of some sorted ids. Those of no ids lose to any others.
async fn extremes(tools: &Toolkit, sorted: &Buffer<u64>) -> Result<[u64; 2]> {
    if sorted.is_empty() {
        return Ok([u64::MAX, 0]);
    }
    let w = &tools.worker;
    let ends = tools.queue().download(&w.rows(&w.table([0, sorted.len() - 1])?, sorted, 1)?)?.await?;
    Ok([ends[0], ends[1]])
}
