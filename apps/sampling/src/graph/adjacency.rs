//! The edges of one type, as each rank's device holds those of its own targets.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::comm::ReduceOp;
use wakeline_core::lang::Value;
use wakeline_core::{Buffer, Result, ensure};
use wakeline_formats::host_memory::{collected, filled, parts};

use super::{Edges, NodeIds};
use crate::questions::run_of;

/// Ranks get whole bins of targets, of which there are at most this many.
const BINS: usize = 1 << 16;

/// An edge in its target's row.
#[derive(Clone, Copy, Debug, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Edge {
    pub(crate) id: u64,
    pub(crate) source: u32,
    /// The source that would be here if the row were in order of source.
    pub(crate) sorted_source: u32,
}

/// On its way to its owner.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    target: u32,
    source: u32,
    id: u64,
    time: i64,
    weight: f64,
}

/// A target's edges are a row, in order of time, source and id, which no division among ranks changes.
#[derive(Debug)]
pub(crate) struct Adjacency {
    /// The node types of the sources and of the targets.
    pub(crate) types: [usize; 2],
    /// Where each rank's targets start, and then their number.
    pub(crate) bounds: Vec<usize>,
    /// Over all ranks.
    pub(crate) count: u64,
    pub(crate) max_in_a_row: u64,
    pub(crate) has_times: bool,
    pub(crate) has_weights: bool,
    pub(crate) offsets: Buffer<u32>,
    pub(crate) edges: Buffer<Edge>,
    pub(crate) times: Buffer<i64>,
    /// Running totals within each row: of the weights as integers, and of how many are above zero. Integers draw alike on any device.
    pub(crate) weights: Buffer<u64>,
    pub(crate) positives: Buffer<u32>,
    /// Each weight as a float of 11 bits of exponent and 21 of fraction, for draws among weights too small for the totals to tell apart.
    pub(crate) magnitudes: Buffer<u32>,
}

impl Adjacency {
    /// A collective. The edges have been checked.
    pub(super) async fn new(comm: &Communicator, own: Edges, nodes: &[NodeIds]) -> Result<Self> {
        let types = own.types;
        let has_times = own.times.is_some();
        let has_weights = own.weights.is_some();
        let rank = comm.rank();
        let firsts = comm.offsets(own.ends[0].len()).await?;
        let records = records(comm, own, nodes, firsts[rank]).await?;
        let bounds = balance(comm, &records, nodes[types[1]].count).await?;
        let owner = |record: &Record| run_of(&bounds[..bounds.len() - 1], record.target as usize);
        let mut records = comm.send_to_owners(records, owner).await?;
        let most = comm.allreduce_values(ReduceOp::Max, &[records.len() as u64]).await?[0];
        ensure!(
            most < u32::MAX.into(),
            "one rank would hold {most} edges of one type, and the limit is {}: use more ranks",
            u32::MAX - 1
        );
        records.par_sort_unstable_by_key(|edge| {
            (edge.target, edge.time, edge.source, edge.id, edge.weight.to_bits())
        });

        let start = |target| records.partition_point(|edge| (edge.target as usize) < target) as u32;
        let offsets = collected((bounds[rank]..bounds[rank + 1] + 1).into_par_iter().map(start))?;
        let lens = offsets.windows(2).map(|row| (row[1] - row[0]) as usize).filter(|&len| len > 0);
        let max_in_a_row =
            comm.allreduce_values(ReduceOp::Max, &[lens.clone().max().unwrap_or(0) as u64]).await?[0];
        let mut edges = collected(records.par_iter().map(|edge| Edge {
            id: edge.id,
            source: edge.source,
            sorted_source: edge.source,
        }))?;
        let times =
            collected(records[..if has_times { records.len() } else { 0 }].par_iter().map(|edge| edge.time))?;
        if has_times {
            parts(&mut edges, lens.clone()).into_par_iter().for_each(sort_sources);
        }
        let weighed = if has_weights { records.len() } else { 0 };
        let mut weights = filled(0, weighed)?;
        let mut positives = filled(0, weighed)?;
        if has_weights {
            let rows = (
                parts(&mut records, lens.clone()),
                parts(&mut weights, lens.clone()),
                parts(&mut positives, lens),
            );
            rows.into_par_iter().for_each(|(row, weights, positives)| accumulate(row, weights, positives));
        }
        let magnitudes = collected(records[..weighed].par_iter().map(|edge| magnitude(edge.weight)))?;
        drop(records);

        let queue = &comm.device().queue()?;
        let count = firsts[firsts.len() - 1];
        let offsets = queue.upload_new(offsets)?;
        let edges = queue.upload_new(edges)?;
        let times = queue.upload_new(times)?;
        let weights = queue.upload_new(weights)?;
        let positives = queue.upload_new(positives)?;
        let magnitudes = queue.upload_new(magnitudes)?;
        queue.event()?.await?;
        Ok(Self {
            types,
            bounds,
            count,
            max_in_a_row,
            has_times,
            has_weights,
            offsets,
            edges,
            times,
            weights,
            positives,
            magnitudes,
        })
    }
}

async fn records(comm: &Communicator, own: Edges, nodes: &[NodeIds], first_id: u64) -> Result<Vec<Record>> {
    let Edges { types, ends: [sources, targets], ids, weights, times } = own;
    let sources = nodes[types[0]].indices(comm, &{ sources }).await?;
    let targets = nodes[types[1]].indices(comm, &{ targets }).await?;
    Ok(collected((sources, targets).into_par_iter().enumerate().map(|(at, (source, target))| Record {
        target,
        source,
        id: ids.as_ref().map_or(first_id + at as u64, |ids| ids[at]),
        time: times.as_ref().map_or(0, |times| times[at]),
        weight: weights.as_ref().map_or(0.0, |weights| weights[at]),
    }))?)
}

/// Ranges of targets with about as many edges and nodes each.
async fn balance(comm: &Communicator, records: &[Record], nodes: usize) -> Result<Vec<usize>> {
    let ranks = comm.size();
    let width = nodes.div_ceil(BINS).max(1);
    if ranks == 1 {
        return Ok(vec![0, nodes]);
    }
    let mut loads = vec![0u64; nodes.div_ceil(width)];
    records.iter().for_each(|edge| loads[edge.target as usize / width] += 1);
    let mut loads = comm.allreduce_values(ReduceOp::Sum, &loads).await?;
    let total =
        loads.iter_mut().fold(0, |before, load| before + width as u64 + std::mem::replace(load, before));
    let bound = |rank| {
        loads.partition_point(|&before| {
            u128::from(before) * (ranks as u128) < u128::from(total) * rank as u128
        })
    };
    Ok((0..=ranks).map(|rank| nodes.min(bound(rank) * width)).collect())
}

fn sort_sources(row: &mut [Edge]) {
    let mut sources: Vec<_> = row.iter().map(|edge| edge.source).collect();
    sources.sort_unstable();
    row.iter_mut().zip(sources).for_each(|(edge, source)| edge.sorted_source = source);
}

/// Only a weight of zero gives 0.
fn magnitude(weight: f64) -> u32 {
    ((weight.to_bits() >> 31) as u32).max((weight > 0.0).into())
}

/// Scales a row's weights so that their total stays below 2⁶². The largest gets at least 30 bits, and none above zero gets less than 1.
fn accumulate(row: &[Record], weights: &mut [u64], positives: &mut [u32]) {
    let largest = row.iter().fold(0.0, |most, edge| edge.weight.max(most));
    let scale = (1u64 << (61 - row.len().ilog2())) as f64;
    let mut totals = (0, 0);
    for ((edge, weight), positive) in row.iter().zip(weights).zip(positives) {
        if edge.weight > 0.0 {
            totals = (totals.0 + ((edge.weight / largest * scale) as u64).max(1), totals.1 + 1);
        }
        (*weight, *positive) = totals;
    }
}
