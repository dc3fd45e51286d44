//! The edges of one type, as each rank holds those of its own targets.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::Value;
use wakeline_core::{Buffer, Queue, Request, Result, args};

/// An edge in its target's row.
#[derive(Clone, Copy, Debug, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(crate) struct Edge {
    pub(crate) id: u64,
    pub(crate) source: u32,
    /// The source that would be here if the row were in order of source.
    pub(crate) sorted_source: u32,
}

/// A target's edges are a row, in order of time, source, id and weight, which no division among ranks changes.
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
    /// The first of this rank's rows, which are on its device.
    pub(crate) resident: Rows,
    /// The rest, in host buffers.
    pub(crate) pinned: Rows,
}

/// The rows of consecutive targets. The buffers for times and weights are empty if the edges have none.
#[derive(Debug)]
pub(crate) struct Rows {
    /// The index of the first target.
    pub(crate) first: usize,
    pub(crate) offsets: Buffer<u32>,
    pub(crate) edges: Buffer<Edge>,
    pub(crate) times: Buffer<i64>,
    /// Running totals within each row: of the weights as integers, and of how many are above zero. Integers draw alike on any device.
    pub(crate) weights: Buffer<u64>,
    pub(crate) positives: Buffer<u32>,
    /// Each weight as a float of 11 bits of exponent and 21 of fraction, for draws among weights too small for the totals to tell apart.
    pub(crate) magnitudes: Buffer<u32>,
}

/// Pinned [`Rows`], as a host task sees them.
#[derive(Clone, Copy)]
pub(crate) struct HostRows<'a> {
    pub(crate) first: u32,
    pub(crate) offsets: &'a [u32],
    pub(crate) edges: &'a [Edge],
    pub(crate) times: &'a [i64],
    pub(crate) weights: &'a [u64],
    pub(crate) positives: &'a [u32],
    pub(crate) magnitudes: &'a [u32],
}

impl Rows {
    pub(crate) fn targets(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Submits a host task that reads these rows, which are pinned.
    pub(crate) fn on_host<T: Send + 'static>(
        &self,
        queue: &Queue,
        name: &str,
        task: impl FnOnce(HostRows<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Request<T>> {
        let Self { offsets, edges, times, weights, positives, magnitudes, .. } = self;
        let first = self.first as u32;
        queue.host_task(name, args![offsets, edges, times, weights, positives, magnitudes], move |args| {
            task(HostRows {
                first,
                offsets: args.read(),
                edges: args.read(),
                times: args.read(),
                weights: args.read(),
                positives: args.read(),
                magnitudes: args.read(),
            })
        })
    }
}
