//! Which batches a rank makes, and how many at a time.

use std::ops::Range;

use wakeline_core::{Device, DeviceKind, Space};

use super::attached::{Attached, Of, totals};
use super::seeds::SeedTable;
use crate::options::MAX_BATCHES_A_GROUP;
use crate::sampler::Group;
use crate::steps::MAX_ITEMS;
use crate::{Graph, Options};

/// What a sampled edge and a node take on the device while their group is made, features aside.
const EDGE_BYTES: f64 = 80.0;
const NODE_BYTES: f64 = 48.0;
/// How many times its bytes a group that has grown would take, if its batches were as large as they can be.
const MAX_GROWTH: f64 = 4.0;

/// What stays the same from epoch to epoch. All ranks have the same, but for their own seeds.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) graph: Graph,
    pub(super) seeds: SeedTable,
    pub(super) options: Options,
    pub(super) group_bytes: u64,
    /// Whether this rank would let groups grow.
    pub(super) can_grow: bool,
}

/// Leaves most of a device to the model.
pub(super) fn usual_group_bytes(device: &Device) -> u64 {
    let info = device.info();
    let budget = device.budget(Space::Device).unwrap_or(u64::MAX);
    let most = if info.kind == DeviceKind::Cpu {
        256 << 20
    } else {
        (info.capabilities.memory_bytes / 16).min(4 << 30)
    };
    most.min(budget / 8)
}

/// Shuffled batches are alike, so the first tell the size of the rest. A limit that the user has set stays a limit.
pub(super) fn can_grow(device: &Device, options: &Options) -> bool {
    options.shuffles && options.group_bytes.is_none() && device.budget(Space::Device).is_none()
}

/// The most that one of its batches took on the device while it was made, features aside.
pub(super) fn largest_bytes(group: &Group) -> f64 {
    let nodes = group.nodes.iter().map(|nodes| (&nodes.counts, NODE_BYTES));
    let edges = group.edges.iter().map(|edges| (&edges.counts, EDGE_BYTES));
    let mut bytes = Vec::new();
    for (counts, each) in nodes.chain(edges) {
        bytes.resize(counts.len(), 0.0);
        bytes.iter_mut().zip(totals(counts)).for_each(|(sum, count)| *sum += each * count as f64);
    }
    bytes.into_iter().fold(0.0, f64::max)
}

impl Plan {
    /// Over all ranks.
    pub(super) fn batches(&self) -> u64 {
        let size = self.options.batch_size as u64;
        if self.options.drops_last { self.seeds.len / size } else { self.seeds.len.div_ceil(size) }
    }

    pub(super) fn steps(&self) -> u64 {
        self.batches().div_ceil(self.graph.0.comm.size() as u64)
    }

    /// This rank's batch in a step, and its places in the epoch's order of seeds.
    pub(super) fn batch(&self, step: u64) -> (Option<u64>, Range<u64>) {
        let comm = &self.graph.0.comm;
        let size = self.options.batch_size as u64;
        let number =
            Some(step * comm.size() as u64 + comm.rank() as u64).filter(|&number| number < self.batches());
        (
            number,
            number.map_or(0..0, |number| {
                number * size..self.seeds.len.min((number * size).saturating_add(size))
            }),
        )
    }

    /// As many as fit if every node had all the edges that it could. Groups that can grow go by the [bytes](largest_bytes) of the
    /// `largest` batch so far.
    pub(super) fn steps_a_group(&self, features: &[Attached], largest: Option<f64>) -> u64 {
        let graph = &self.graph.0;
        let options = &self.options;
        let roots = self.seeds.roots_of_a_batch(&self.options);
        let trees = if options.is_disjoint() { roots } else { 1.0 };
        let mut frontier = vec![0.0; graph.nodes.len()];
        self.seeds.types.iter().for_each(|&node_type| frontier[node_type] += roots);
        let mut nodes = frontier.clone();
        let mut edges = vec![0.0; graph.edges.len()];
        for hop in 0..options.hops() {
            let mut next = vec![0.0; nodes.len()];
            for (edge_type, own) in graph.edges.iter().enumerate() {
                let askers = frontier[own.types[1]];
                let fanout = options.fanout(hop, edge_type).map(f64::from);
                let drawn = match fanout {
                    Some(fanout) if options.replaces => askers * fanout,
                    _ => (askers * fanout.unwrap_or(f64::MAX).min(own.max_in_a_row as f64))
                        .min(trees * own.count as f64 - edges[edge_type])
                        .max(0.0),
                };
                edges[edge_type] += drawn;
                next[own.types[0]] += drawn;
            }
            for (node_type, ids) in graph.nodes.iter().enumerate() {
                frontier[node_type] = next[node_type].min(trees * ids.count as f64);
                nodes[node_type] = (nodes[node_type] + frontier[node_type]).min(trees * ids.count as f64);
            }
        }
        let rows = |of| match of {
            Of::Nodes(node_type) => nodes[node_type],
            Of::Edges(edge_type) => edges[edge_type],
        };
        let mut gathered = 0.0;
        // What is on its way, for each batch and at most for a group, in which each distinct row travels once.
        let mut on_its_way = 0.0;
        let mut max_on_its_way = 0.0;
        for feature in features {
            // Rows from other ranks are packed and received. Those from the host are brought together.
            let copies = if graph.comm.size() > 1 { 2.0 } else { f64::from(!feature.rows.is_resident()) };
            let row_bytes = feature.rows.row_bytes() as f64;
            gathered += rows(feature.of) * row_bytes;
            on_its_way += copies * rows(feature.of) * row_bytes;
            max_on_its_way +=
                copies * (graph.comm.size() * feature.rows.max_count_on_a_rank()) as f64 * row_bytes;
        }
        let nodes = nodes.iter().sum::<f64>() + 2.0 * roots;
        let edges = edges.iter().sum::<f64>();
        let worst = NODE_BYTES * nodes + EDGE_BYTES * edges;
        let expected = largest.filter(|_| self.can_grow).map_or(worst, |seen| seen.max(worst / MAX_GROWTH));
        let room = self.group_bytes as f64;
        let fitting = (room / (expected + gathered + on_its_way))
            .max((room - max_on_its_way) / (expected + gathered))
            .min(MAX_ITEMS as f64 / (nodes + edges));
        options.group_batches.unwrap_or((fitting as usize).clamp(1, MAX_BATCHES_A_GROUP)) as u64
    }
}
