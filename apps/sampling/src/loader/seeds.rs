//! What batches are grown from.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Error, Result, ensure};
use wakeline_formats::host_memory::collected;

use super::Negatives;
use crate::Options;
use crate::graph::{NO_NODE, Store};
use crate::questions::{ask, run_of};
use crate::steps::MAX_ITEMS;

/// One rank's seeds. Those of all ranks, in order of rank, make one list, and batches are consecutive runs of that.
#[derive(Clone, Debug)]
pub struct Seeds {
    kind: SeedKind,
    /// The ids of the nodes, or of the links' sources and targets. Empty for all nodes.
    ids: Vec<Vec<u64>>,
    times: Option<Vec<i64>>,
    negatives: Option<Negatives>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(super) enum SeedKind {
    Nodes(usize),
    Links(usize),
}

impl Seeds {
    /// These nodes of one type, by id.
    pub fn nodes(node_type: usize, ids: Vec<u64>) -> Self {
        Self { kind: SeedKind::Nodes(node_type), ids: vec![ids], times: None, negatives: None }
    }

    /// Every node of one type, in order of id.
    pub fn all_nodes(node_type: usize) -> Self {
        Self { kind: SeedKind::Nodes(node_type), ids: Vec::new(), times: None, negatives: None }
    }

    /// The links `sources[i]` → `targets[i]`, between the node types of an edge type. They need not be edges. Both ends are sampled from.
    pub fn links(edge_type: usize, sources: Vec<u64>, targets: Vec<u64>) -> Self {
        Self { kind: SeedKind::Links(edge_type), ids: vec![sources, targets], times: None, negatives: None }
    }

    /// Gives each of the listed nodes or links a time, for [temporal](Options::temporal) sampling.
    #[must_use]
    pub fn times(self, times: Vec<i64>) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Adds pairs that are not edges to each batch of links.
    #[must_use]
    pub fn negatives(self, negatives: Negatives) -> Self {
        Self { negatives: Some(negatives), ..self }
    }

    /// The node type of each end.
    fn check(&self, graph: &Store, options: &Options) -> Result<Vec<usize>> {
        let len = self.ids.first().map(Vec::len);
        ensure!(
            self.ids.iter().all(|ids| Some(ids.len()) == len),
            "the links have {} sources, but {} targets",
            self.ids[0].len(),
            self.ids[1].len()
        );
        ensure!(
            self.times.is_some() == options.temporal.is_some(),
            "temporal sampling needs a time for each seed, and other sampling takes none"
        );
        if let Some(times) = &self.times {
            ensure!(
                len == Some(times.len()),
                "{} times were given for {} listed seeds",
                times.len(),
                len.unwrap_or(0)
            );
        }
        let nodes = graph.nodes.len();
        let edges = graph.edges.len();
        match self.kind {
            SeedKind::Nodes(node_type) => {
                ensure!(
                    node_type < nodes,
                    "the seeds are of node type {node_type}, but the graph's are 0..{nodes}"
                );
                ensure!(self.negatives.is_none(), "only links can have negatives");
                Ok(vec![node_type])
            }
            SeedKind::Links(edge_type) => {
                ensure!(
                    edge_type < edges,
                    "the links are of edge type {edge_type}, but the graph's are 0..{edges}"
                );
                Ok(graph.edges[edge_type].types.into())
            }
        }
    }
}

/// A node has only its first end.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Seed {
    pub(super) ends: [u32; 2],
    pub(super) time: i64,
}

/// The seeds of all ranks, by index. Each rank keeps its own.
#[derive(Debug)]
pub(super) struct SeedTable {
    pub(super) kind: SeedKind,
    /// The node type of each end.
    pub(super) types: Vec<usize>,
    pub(super) negatives: Option<Negatives>,
    pub(super) len: u64,
    /// Where each rank's start, and this rank's. `None` if they are all the nodes.
    listed: Option<(Vec<u64>, Vec<Seed>)>,
}

impl SeedTable {
    /// A collective, which fails on all ranks if it does on any.
    pub(super) async fn new(
        comm: &Communicator,
        graph: &Store,
        seeds: Seeds,
        options: &Options,
    ) -> Result<Self> {
        let Seeds { kind, negatives, .. } = seeds;
        comm.check_same(
            "options, or kinds of seeds",
            options.fingerprint((kind, negatives, seeds.ids.len())),
        )
        .await?;
        options.check(graph)?;
        let types = comm.agree_on_arguments(seeds.check(graph, options)).await?;
        let mut table =
            Self { kind, negatives, len: graph.nodes[types[0]].count as u64, types, listed: None };
        let mut ends = Vec::new();
        for (ids, &node_type) in seeds.ids.iter().zip(&table.types) {
            let indices = graph.nodes[node_type].indices(comm, ids).await?;
            let refuse = |at: usize| {
                Err(Error::InvalidArgument(format!(
                    "row {at} of the seeds has the id {}, which no node of type {node_type} has",
                    ids[at]
                )))
            };
            comm.agree_on_arguments(
                indices.iter().position(|&index| index == NO_NODE).map_or(Ok(()), refuse),
            )
            .await?;
            ends.push(indices);
        }
        if let [first, .., last] | [first @ last] = &ends[..] {
            let seed = |at: usize| Seed {
                ends: [first[at], last[at]],
                time: seeds.times.as_ref().map_or(0, |times| times[at]),
            };
            let mut bounds = comm.offsets(first.len()).await?;
            table.len = bounds.pop().unwrap_or(0);
            table.listed = Some((bounds, collected((0..first.len()).into_par_iter().map(seed))?));
        }
        let roots = table.roots_of_a_batch(options);
        ensure!(
            roots * 2.0 <= MAX_ITEMS as f64,
            "a batch of {roots} seeds and negatives is more than the limit of {}",
            MAX_ITEMS / 2
        );
        Ok(table)
    }

    /// The nodes or links of a full batch, with the negatives.
    pub(super) fn roots_of_a_batch(&self, options: &Options) -> f64 {
        self.len.min(options.batch_size as u64) as f64
            * (1.0 + self.negatives.map_or(0, Negatives::count) as f64)
    }

    /// The seeds at some positions, if no other rank is needed for any.
    pub(super) fn look_up(&self, positions: &[u64]) -> Option<Vec<Seed>> {
        let node = |&index: &u64| Seed { ends: [index as u32; 2], time: 0 };
        match &self.listed {
            None => Some(positions.iter().map(node).collect()),
            Some((starts, own)) if starts.len() == 1 => {
                Some(positions.iter().map(|&at| own[at as usize]).collect())
            }
            Some(_) => None,
        }
    }

    /// The seeds at some positions, which [`look_up`](Self::look_up) cannot give. It is a collective.
    pub(super) async fn fetch(&self, comm: &Communicator, positions: Vec<u64>) -> Result<Vec<Seed>> {
        let (starts, own) = self.listed.as_ref().expect("any rank knows seeds that are all the nodes");
        let (asked, askers) = ask(comm, positions, |&position| run_of(starts, position)).await?;
        let answers = asked.into_iter().map(|position| own[(position - starts[comm.rank()]) as usize]);
        askers.reply(comm, answers.collect()).await
    }
}

/// This rank's even share of `0..len`.
pub(crate) fn share(len: u64, comm: &Communicator) -> Range<u64> {
    let bound = |rank| (u128::from(len) * rank as u128 / comm.size() as u128) as u64;
    bound(comm.rank())..bound(comm.rank() + 1)
}
