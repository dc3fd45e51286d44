//! What a loader is asked to do.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use wakeline_core::{Result, ensure};

use crate::graph::Store;

/// A draw without replacement takes time in proportion to the square of the fanout.
const MAX_FANOUT: i64 = 4096;
pub(crate) const MAX_BATCHES_A_GROUP: usize = 1024;

/// Which of the edges that are no later than its seed's time a node gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Temporal {
    /// A draw among them.
    Any,
    /// The latest.
    Latest,
}

/// The options of a [`Loader`](crate::Loader). All ranks must give the same.
#[derive(Clone, Debug, Hash)]
pub struct Options {
    fanout: Vec<i64>,
    by_edge_type: BTreeMap<usize, Vec<i64>>,
    pub(crate) batch_size: usize,
    pub(crate) seed: u64,
    pub(crate) shuffles: bool,
    pub(crate) drops_last: bool,
    pub(crate) replaces: bool,
    pub(crate) is_weighted: bool,
    is_disjoint: bool,
    pub(crate) temporal: Option<Temporal>,
    pub(crate) prefetch: usize,
    pub(crate) group_bytes: Option<u64>,
    pub(crate) group_batches: Option<usize>,
}

impl Options {
    /// The most hops.
    pub const MAX_HOPS: usize = 256;

    /// For each of up to 256 hops, how many incoming edges of each type a node gets: from 0 to 4,096, or −1 for all.
    pub fn new(fanout: impl Into<Vec<i64>>) -> Self {
        Self {
            fanout: fanout.into(),
            by_edge_type: BTreeMap::new(),
            batch_size: 1024,
            seed: 0,
            shuffles: false,
            drops_last: false,
            replaces: false,
            is_weighted: false,
            is_disjoint: false,
            temporal: None,
            prefetch: 2,
            group_bytes: None,
            group_batches: None,
        }
    }

    /// Gives one edge type a fanout of its own, with as many hops.
    #[must_use]
    pub fn fanout_of(mut self, edge_type: usize, fanout: impl Into<Vec<i64>>) -> Self {
        self.by_edge_type.insert(edge_type, fanout.into());
        self
    }

    /// Sets the seeds in a batch. The default is 1,024.
    #[must_use]
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Chooses all the random numbers. The default is 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets whether each epoch puts the seeds of all ranks in a new order. By default they keep theirs.
    #[must_use]
    pub fn shuffle(self, shuffles: bool) -> Self {
        Self { shuffles, ..self }
    }

    /// Sets whether a last batch with too few seeds is left out. By default it is kept.
    #[must_use]
    pub fn drop_last(self, drops_last: bool) -> Self {
        Self { drops_last, ..self }
    }

    /// Sets whether an edge can be drawn again, so that a node with any edges gets its whole fanout. By default it cannot.
    #[must_use]
    pub fn replace(self, replaces: bool) -> Self {
        Self { replaces, ..self }
    }

    /// Sets whether each draw goes by the weights of the edges that are left. One of weight 0 is then absent, even
    /// under a fanout of −1. An edge type with no weights is drawn uniformly, as all are by default, but some
    /// type must have weights.
    #[must_use]
    pub fn weighted(self, is_weighted: bool) -> Self {
        Self { is_weighted, ..self }
    }

    /// Sets whether each seed, or each link, gets a subgraph of its own, which shares no node with the others. By default a batch is one.
    #[must_use]
    pub fn disjoint(self, is_disjoint: bool) -> Self {
        Self { is_disjoint, ..self }
    }

    /// Keeps each subgraph to the edges that are no later than its [seed's time](crate::Seeds::times), which makes them disjoint. Edges of
    /// a type with no times always count.
    #[must_use]
    pub fn temporal(self, temporal: Temporal) -> Self {
        Self { temporal: Some(temporal), ..self }
    }

    /// Sets how many groups of batches, up to 64, are made ahead of the one in use. The default is 2, and with 0 none is begun until it is
    /// asked for.
    #[must_use]
    pub fn prefetch(self, groups: usize) -> Self {
        Self { prefetch: groups, ..self }
    }

    /// Sets about the most device memory that a group of batches may take while it is made. A group has at least one batch. The default
    /// is 4 GiB, or less on a small device or a CPU. It changes no batch. On one rank, the loader may keep as much again during an
    /// epoch, to replay its steps.
    ///
    /// If neither this nor a budget for the device is set when the loader is made, shuffled batches are taken to be no larger
    /// than the epoch's largest so far. At worst, such a group takes four times the default.
    #[must_use]
    pub fn group_bytes(self, bytes: u64) -> Self {
        Self { group_bytes: Some(bytes), ..self }
    }

    /// Sets the batches in a group, from 1 to 1,024, whatever memory they take. It changes no batch.
    #[must_use]
    pub fn group_batches(self, batches: usize) -> Self {
        Self { group_batches: Some(batches), ..self }
    }

    pub(crate) fn hops(&self) -> usize {
        self.fanout.len()
    }

    /// `None` for all.
    pub(crate) fn fanout(&self, hop: usize, edge_type: usize) -> Option<u32> {
        self.by_edge_type.get(&edge_type).unwrap_or(&self.fanout)[hop].try_into().ok()
    }

    pub(crate) fn is_disjoint(&self) -> bool {
        self.is_disjoint || self.temporal.is_some()
    }

    /// For ranks to compare.
    pub(crate) fn fingerprint(&self, more: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self, more).hash(&mut hasher);
        hasher.finish()
    }

    pub(crate) fn check(&self, graph: &Store) -> Result<()> {
        let hops = self.hops();
        let types = graph.edges.len();
        ensure!(hops <= Self::MAX_HOPS, "{hops} hops are more than the limit of {}", Self::MAX_HOPS);
        for (&edge_type, own) in &self.by_edge_type {
            ensure!(
                edge_type < types,
                "edge type {edge_type} was given a fanout, but the graph's edge types are 0..{types}"
            );
            ensure!(
                own.len() == hops,
                "edge type {edge_type} has a fanout of {} hops, and the others of {hops}",
                own.len()
            );
        }
        for fanout in self.by_edge_type.values().flatten().chain(&self.fanout) {
            ensure!(
                (-1..=MAX_FANOUT).contains(fanout),
                "a fanout must be from 0 to {MAX_FANOUT}, or -1 for all, not {fanout}"
            );
        }
        ensure!(self.batch_size > 0, "a batch must have at least 1 seed");
        ensure!(self.prefetch <= 64, "at most 64 groups can be made ahead, not {}", self.prefetch);
        let batches = self.group_batches.unwrap_or(1);
        ensure!(
            (1..=MAX_BATCHES_A_GROUP).contains(&batches),
            "a group must have from 1 to {MAX_BATCHES_A_GROUP} batches, not {batches}"
        );
        ensure!(
            !self.is_weighted || graph.edges.iter().any(|edges| edges.has_weights),
            "weighted sampling needs edges with weights"
        );
        ensure!(
            self.temporal.is_none() || graph.edges.iter().any(|edges| edges.has_times),
            "temporal sampling needs edges with times"
        );
        let draws = self.is_weighted || self.replaces;
        ensure!(
            !draws || self.temporal != Some(Temporal::Latest),
            "taking the latest edges is no draw, so it can have neither weights nor replacement"
        );
        Ok(())
    }
}
