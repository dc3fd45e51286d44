//! How much room the steps of a group get, going by the groups before it.

use super::hops::Sampled;
use super::roots::Roots;
use crate::Options;
use crate::graph::Store;
use crate::steps::{MAX_ITEMS, Room};

/// A step gets this many times what it is expected to need, and a few elements more.
const SLACK: f64 = 1.125;
const EXTRA: u64 = 64;
/// What a recording keeps for each query of a draw, for each of its edges, and for each node that is known after it.
const QUERY_BYTES: u64 = 48;
const EDGE_BYTES: u64 = 44;
const NODE_BYTES: u64 = 16;

/// For each step, the most elements that a group has needed for each of its batches.
#[derive(Default)]
pub(super) struct Rooms(Vec<f64>);

impl Rooms {
    /// Takes in the total of each step of a group, and says whether the rooms had been far too large. They then start anew, since
    /// work on empty room takes time too.
    pub(super) fn note(&mut self, totals: &[usize], batches: usize) -> bool {
        let needs = totals.iter().map(|&total| total as f64 / batches as f64);
        let were_too_large = self.0.iter().sum::<f64>() > 4.0 * needs.clone().sum::<f64>();
        if were_too_large {
            self.0.clear();
        }
        self.0.resize(totals.len(), 0.0);
        for (most, need) in self.0.iter_mut().zip(needs) {
            *most = most.max(need);
        }
        were_too_large
    }

    /// The room of each step for these roots, unless no group has been seen or a recording would keep over `max_bytes`.
    pub(super) fn plan(
        &self,
        (graph, options): (&Store, &Options),
        roots: &Roots,
        max_bytes: u64,
    ) -> Option<Vec<Room>> {
        let room_for = |need: &f64| (need * roots.batches as f64 * SLACK) as u64 + EXTRA;
        let rooms: Vec<_> = self.0.iter().map(room_for).collect();
        let (seeds, draws) = rooms.split_at_checked(roots.seeds.len())?;
        let mut nodes = seeds.to_vec();
        let mut bytes = EDGE_BYTES * roots.seeds.iter().map(|list| list.nodes.len() as u64).sum::<u64>();
        let mut earlier = vec![0; nodes.len()];
        for (hop, draws) in draws.chunks(2 * graph.edges.len().max(1)).enumerate() {
            let frontiers: Vec<_> = nodes.iter().zip(&earlier).map(|(all, earlier)| all - earlier).collect();
            earlier.clone_from(&nodes);
            for (edge_type, &[edges, added]) in draws.as_chunks().0.iter().enumerate() {
                let [from, to] = graph.edges[edge_type].types;
                if options.fanout(hop, edge_type) != Some(0) {
                    nodes[from] += added;
                    bytes += QUERY_BYTES * frontiers[to] + EDGE_BYTES * edges + NODE_BYTES * nodes[from];
                }
            }
        }
        let fits = bytes <= max_bytes && rooms.iter().sum::<u64>() <= MAX_ITEMS as u64;
        fits.then(|| rooms.into_iter().map(|room| Room::UpTo(room as usize)).collect())
    }
}

impl Sampled {
    /// Whether a step with these totals may have been cut off. The host knows the bounds of those that cannot be.
    pub(super) fn is_cut_off(&self, totals: &[usize]) -> bool {
        self.steps.iter().zip(totals).any(|(step, &total)| step.on_host.is_none() && total >= step.room)
    }
}
