//! What a rank puts into a graph.

use wakeline_core::{Result, ensure};

/// The nodes of one type. Ids are below 2⁶³.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Nodes {
    /// The ids from 0 up to this, which all ranks give alike.
    Count(u64),
    /// The ids that any rank lists, and those that any edge names. They may repeat, and have gaps.
    Listed(Vec<u64>),
}

/// One rank's edges of one type. Any rank may have any edge, and repeated edges stay.
#[derive(Clone, Debug)]
pub struct Edges {
    /// The node types of the sources and of the targets, and their ids.
    pub(super) types: [usize; 2],
    pub(super) ends: [Vec<u64>; 2],
    pub(super) ids: Option<Vec<u64>>,
    pub(super) weights: Option<Vec<f64>>,
    pub(super) times: Option<Vec<i64>>,
}

impl Edges {
    /// The edges `sources[i]` → `targets[i]`, among the nodes of type 0. Sampling goes from a target to its sources.
    pub fn new(sources: Vec<u64>, targets: Vec<u64>) -> Self {
        Self { types: [0, 0], ends: [sources, targets], ids: None, weights: None, times: None }
    }

    /// Sets the node types of the two ends.
    #[must_use]
    pub fn between(self, source_type: usize, target_type: usize) -> Self {
        Self { types: [source_type, target_type], ..self }
    }

    /// Gives each edge the id, below 2⁶³, that batches report. By default they count from 0 through the ranks in order.
    #[must_use]
    pub fn ids(self, ids: Vec<u64>) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Gives each edge a weight from 0 up, for [weighted](crate::Options::weighted) draws.
    #[must_use]
    pub fn weights(self, weights: Vec<f64>) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Gives each edge a time, for [temporal](crate::Options::temporal) sampling. If the nodes have the times, give the source's.
    #[must_use]
    pub fn times(self, times: Vec<i64>) -> Self {
        Self { times: Some(times), ..self }
    }

    /// What all ranks must have alike.
    pub(super) fn shape(&self) -> [u64; 5] {
        let [ids, weights, times] =
            [self.ids.is_some(), self.weights.is_some(), self.times.is_some()].map(u64::from);
        [self.types[0] as u64, self.types[1] as u64, ids, weights, times]
    }

    pub(super) fn check(&self, edge_type: usize, nodes: &[Nodes]) -> Result<()> {
        let len = self.ends[0].len();
        let lens = [
            Some(self.ends[1].len()),
            self.ids.as_ref().map(Vec::len),
            self.weights.as_ref().map(Vec::len),
            self.times.as_ref().map(Vec::len),
        ];
        for (name, found) in ["targets", "ids", "weights", "times"].into_iter().zip(lens) {
            let found = found.unwrap_or(len);
            ensure!(found == len, "edge type {edge_type} has {len} sources, but {found} {name}");
        }
        for (ids, node_type) in self.ends.iter().zip(self.types) {
            ensure!(
                node_type < nodes.len(),
                "edge type {edge_type} joins node type {node_type}, but there are only {}",
                nodes.len()
            );
            if let Nodes::Count(count) = nodes[node_type]
                && let Some(edge) = ids.iter().position(|&id| id >= count)
            {
                let id = ids[edge];
                ensure!(
                    id < count,
                    "edge {edge} of type {edge_type} has node {id}, but type {node_type} has only {count} nodes"
                );
            }
        }
        let ids = self.ids.as_deref().unwrap_or_default();
        let weights = self.weights.as_deref().unwrap_or_default();
        if let Some(edge) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
            ensure!(
                false,
                "edge {edge} of type {edge_type} has the weight {}, which is not a number from 0 up",
                weights[edge]
            );
        }
        check_ids(ids.iter().copied().max(), "edge")
    }
}

/// Batches have ids as `i64`.
pub(super) fn check_ids(highest: Option<u64>, kind: &str) -> Result<()> {
    let id = highest.unwrap_or(0);
    ensure!(i64::try_from(id).is_ok(), "the {kind} id {id} is not below 2⁶³");
    Ok(())
}
