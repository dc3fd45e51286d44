//! Numbers the nodes of one type in order of id. That number is a node's *index*, and is all that kernels see.

use std::ops::RangeInclusive;

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Result, ensure};
use wakeline_formats::host_memory::collected;

use super::input::check_ids;
use crate::features::{MAX_ROWS, Shard};
use crate::questions::{ask, run_of};

/// The index of an id that no node has.
pub(crate) const NO_NODE: u32 = u32::MAX;
/// The ids that each rank offers, to find ranges of about equal size.
const SAMPLES: usize = 64;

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

    /// From the ids that this rank has met. It is a collective.
    pub(super) async fn listed(comm: &Communicator, lists: &[&[u64]]) -> Result<Self> {
        let met = distinct(lists);
        comm.agree_on_arguments(check_ids(met.last().copied(), "node")).await?;
        let samples: [_; SAMPLES] =
            std::array::from_fn(|at| met.get(at * met.len() / SAMPLES).copied().unwrap_or(u64::MAX));
        let mut samples = comm.allgather_value(samples).await?.concat();
        samples.retain(|&id| id != u64::MAX);
        samples.sort_unstable();
        let least =
            |rank| samples.get(rank * samples.len() / comm.size()).copied().filter(|_| rank > 0).unwrap_or(0);
        let least_ids: Vec<_> = (0..comm.size()).map(least).collect();

        let own = distinct(&[&comm.send_to_owners(met, |&id| run_of(&least_ids, id)).await?]);
        let all = comm
            .allgather_value([
                own.len() as u64,
                own.last().map_or(0, |id| id + 1),
                own.first().copied().unwrap_or(u64::MAX),
            ])
            .await?;
        let mut nodes = Self::counted(all.iter().map(|theirs| theirs[0]).sum())?;
        if all.iter().any(|theirs| theirs[1] > nodes.count as u64) {
            let least = all.iter().map(|theirs| theirs[2]).min().unwrap_or(0);
            let end = all.iter().map(|theirs| theirs[1]).max().unwrap_or(1);
            nodes.range = least..=end - 1;
            let on_device = Shard::new(comm, bytemuck::cast_slice(&own).to_vec(), 1, None).await?;
            nodes.gaps = Some(Gaps { least_ids, own, on_device });
        }
        Ok(nodes)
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
        if comm.size() == 1 {
            return Ok(find(ids)?);
        }
        let wanted = distinct(&[ids]);
        let (asked, askers) = ask(comm, wanted.clone(), |&id| run_of(least_ids, id)).await?;
        let indices = askers.reply(comm, find(&asked)?).await?;
        Ok(collected(ids.par_iter().map(|&id| indices[run_of(&wanted, id)]))?)
    }
}

/// In order. Runs are thinned out first, since most ids repeat many times.
fn distinct(lists: &[&[u64]]) -> Vec<u64> {
    let thinned = |run: &[u64]| {
        let mut run = run.to_vec();
        run.sort_unstable();
        run.dedup();
        run.shrink_to_fit();
        run
    };
    let runs: Vec<_> = lists.par_iter().flat_map(|list| list.par_chunks(1 << 22).map(thinned)).collect();
    let mut all = runs.concat();
    all.par_sort();
    all.dedup();
    all.shrink_to_fit();
    all
}
