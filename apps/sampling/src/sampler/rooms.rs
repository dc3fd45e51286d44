//! How much room the steps of a group get, going by the groups before it.

use super::hops::Sampled;
use crate::steps::{MAX_ITEMS, Room};

/// A step gets this many times what it is expected to need, and a few elements more.
const SLACK: f64 = 1.125;
const EXTRA: usize = 64;
/// What a recording keeps for each edge of a draw, and for each node that is known in a draw.
const EDGE_BYTES: u64 = 44;
const NODE_BYTES: u64 = 64;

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

    /// The room of each step for this many batches, unless no group has been seen or a recording would keep over `max_bytes`.
    /// The first `seed_steps` number the seeds.
    pub(super) fn plan(&self, batches: usize, seed_steps: usize, max_bytes: u64) -> Option<Vec<Room>> {
        let rooms: Vec<_> =
            self.0.iter().map(|need| (need * batches as f64 * SLACK) as usize + EXTRA).collect();
        let (seeds, draws) = rooms.split_at_checked(seed_steps)?;
        let mut nodes = seeds.iter().sum::<usize>() as u64;
        let mut bytes = 0;
        for &[edges, added] in draws.as_chunks().0 {
            bytes += EDGE_BYTES * edges as u64 + NODE_BYTES * nodes + size_of::<u64>() as u64 * added as u64;
            nodes += added as u64;
        }
        let fits = bytes <= max_bytes && rooms.iter().sum::<usize>() <= MAX_ITEMS;
        fits.then(|| rooms.into_iter().map(Room::UpTo).collect())
    }
}

impl Sampled {
    /// Whether a step with these totals may have been cut off. The host knows the bounds of those that cannot be.
    pub(super) fn is_cut_off(&self, totals: &[usize]) -> bool {
        self.steps.iter().zip(totals).any(|(step, &total)| step.on_host.is_none() && total >= step.room)
    }
}
