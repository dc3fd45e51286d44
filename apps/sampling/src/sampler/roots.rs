//! Where the batches of a group begin.

use std::sync::Arc;

use wakeline_core::{Buffer, Result};

use super::types::{Node, Tree};
use crate::steps::{Bounds, Segmented, Worker};

pub(crate) struct Roots {
    pub(crate) batches: usize,
    pub(crate) trees: Vec<Tree>,
    /// By node type.
    pub(crate) seeds: Vec<SeedList>,
}

/// The seeds of all batches, end to end. They may repeat.
#[derive(Clone)]
pub(crate) struct SeedList {
    pub(crate) nodes: Vec<Node>,
    /// Where each batch's start, and then their number.
    pub(crate) bounds: Vec<usize>,
}

/// [`Roots`] on the device.
pub(super) struct RootBuffers {
    pub(super) batches: usize,
    pub(super) trees: Buffer<Tree>,
    pub(super) seeds: Vec<Segmented<Node>>,
}

impl RootBuffers {
    pub(super) fn new(w: &Worker, roots: &Roots) -> Result<Self> {
        let mut seeds = Vec::new();
        for SeedList { nodes, bounds } in &roots.seeds {
            let items = w.copy_of(nodes)?;
            seeds.push(Segmented { items, bounds: Bounds::upload(w, bounds.clone())? });
        }
        Ok(Self { batches: roots.batches, trees: w.copy_of(&roots.trees)?, seeds })
    }

    pub(super) fn has_room_for(&self, roots: &Roots) -> bool {
        roots.batches <= self.batches
            && roots.trees.len() <= self.trees.len()
            && roots.seeds.iter().zip(&self.seeds).all(|(list, own)| list.nodes.len() <= own.items.len())
    }

    /// Replaces them with roots for which there is room. Any further batches are empty.
    pub(super) fn replace(&mut self, w: &Worker, roots: &Roots) -> Result<()> {
        let queue = w.queue();
        queue.upload_slice(&roots.trees, self.trees.slice_mut(..roots.trees.len())?)?;
        for (SeedList { nodes, bounds }, own) in roots.seeds.iter().zip(&mut self.seeds) {
            // A type with no room has no seeds in any group.
            if own.items.is_empty() {
                continue;
            }
            let mut padded: Vec<_> = bounds.iter().map(|&bound| bound as u32).collect();
            padded.resize(self.batches + 1, nodes.len() as u32);
            own.bounds.on_host = None;
            let on_device = Arc::get_mut(&mut own.bounds.on_device).expect("only empty bounds are handed on");
            queue.upload_slice(&padded, on_device)?;
            queue.upload_slice(nodes, own.items.slice_mut(..nodes.len())?)?;
        }
        Ok(())
    }
}
