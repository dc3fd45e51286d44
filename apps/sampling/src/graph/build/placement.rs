//! The third pass over the edges, which lays each in its block. Unsorted records lie in the very buffers that the rows will have.

use std::ops::Range;

use wakeline_core::{Buffer, Device, Element, Error, Result};

use super::layout::{Block, Layout};
use super::records::Records;
use super::rows::{KeyBits, sort_block};
use super::toolkit::Toolkit;
use crate::graph::Rows;

pub(super) struct Placement<'a> {
    blocks: &'a [Block],
    /// Where the blocks' targets start, and then where the last one's end.
    bounds: Vec<usize>,
    /// The places in each block that are still free.
    free: Vec<Range<usize>>,
    resident: Rows,
    pinned: Rows,
}

impl<'a> Placement<'a> {
    /// Allocates this rank's rows.
    pub(super) fn new(
        tools: &Toolkit,
        layout: &'a Layout,
        has_times: bool,
        has_weights: bool,
    ) -> Result<Self> {
        let device = tools.worker.device();
        let blocks = &layout.blocks[..];
        let rank = tools.worker.comm.rank();
        let end = layout.bounds[rank + 1];
        let bounds: Vec<_> = blocks.iter().map(|block| block.targets.start).chain([end]).collect();
        let resident_blocks = blocks.partition_point(|block| block.is_resident);
        let rows = |own: Range<usize>, is_resident| {
            let first = bounds[own.start];
            let targets = bounds[own.end] - first;
            let edges = blocks[own].last().map_or(0, |block| block.edges.end);
            let timed = if has_times { edges } else { 0 };
            let weighed = if has_weights { edges } else { 0 };
            Ok::<_, Error>(Rows {
                first,
                offsets: alloc(device, targets + 1, is_resident)?,
                edges: alloc(device, edges, is_resident)?,
                times: alloc(device, timed, is_resident)?,
                weights: alloc(device, weighed, is_resident)?,
                positives: alloc(device, weighed, is_resident)?,
                magnitudes: alloc(device, weighed, is_resident)?,
            })
        };
        let resident = rows(0..resident_blocks, true)?;
        let pinned = rows(resident_blocks..blocks.len(), false)?;
        let free = blocks.iter().map(|block| block.edges.clone()).collect();
        Ok(Self { blocks, bounds, free, resident, pinned })
    }

    /// Lays records of this rank's targets after those that their blocks have.
    pub(super) async fn add(&mut self, tools: &mut Toolkit, records: Records) -> Result<()> {
        let (records, lens) = records.divide(tools, &self.bounds).await?;
        let queue = tools.queue();
        let mut start = 0;
        for ((block, free), len) in self.blocks.iter().zip(&mut self.free).zip(lens) {
            if len == 0 {
                continue;
            }
            if len > free.len() {
                return Err(changed());
            }
            let rows = if block.is_resident { &mut self.resident } else { &mut self.pinned };
            let from = start..start + len;
            let to = free.start..free.start + len;
            start = from.end;
            free.start = to.end;
            queue.copy(records.records.slice(from.clone())?, rows.edges.slice_mut(to.clone())?.cast()?)?;
            if let Some(weights) = &records.weights {
                queue.copy(weights.slice(from.clone())?, rows.weights.slice_mut(to.clone())?)?;
            }
            if let Some(times) = &records.times {
                queue.copy(times.slice(from)?, rows.times.slice_mut(to)?.cast()?)?;
            }
        }
        Ok(())
    }

    /// Sorts every block, and returns the resident rows, the pinned ones, and the most edges in a row.
    pub(super) async fn sort(mut self, tools: &mut Toolkit, bits: KeyBits) -> Result<(Rows, Rows, u64)> {
        if self.free.iter().any(|free| !free.is_empty()) {
            return Err(changed());
        }
        let mut longest_row = 0;
        for block in self.blocks {
            let rows = if block.is_resident { &mut self.resident } else { &mut self.pinned };
            longest_row = longest_row.max(sort_block(tools, rows, block, bits).await?);
        }
        tools.queue().event()?.await?;
        Ok((self.resident, self.pinned, longest_row))
    }
}

fn alloc<T: Element>(device: &Device, len: usize, is_resident: bool) -> Result<Buffer<T>> {
    if is_resident { device.alloc(len) } else { device.alloc_host(len) }
}

/// For a file that was written between two passes.
fn changed() -> Error {
    Error::Data("the edges changed while they were read".into())
}
