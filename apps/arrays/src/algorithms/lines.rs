//! The lines of an array along one axis, in blocks that are scanned or sorted each by itself.

use std::ops::Range;

use wakeline_algorithms::Iota;
use wakeline_core::{Buffer, Queue, Result};

use crate::Array;
use crate::array::Layout;
use crate::storage::runs;

/// The coordinates of each block along an axis, in order. None is empty, too long for a device, or on two shards.
pub(super) fn blocks_along(array: &Array, axis: usize) -> Vec<Range<usize>> {
    let owned = match &array.0.layout {
        Layout::Rows(bounds) if axis == 0 => bounds.to_vec(),
        _ => vec![0, array.shape()[axis]],
    };
    let block_len = array.devices().block_len();
    let blocks_of = |own: &[usize]| {
        let start = own[0];
        runs(own[1] - start, block_len).map(move |block| start + block.start..start + block.end)
    };
    owned.windows(2).flat_map(blocks_of).collect()
}

/// One shard's lines, back to back.
pub(super) struct Lines {
    /// The elements that go to the device together: some whole lines, or one block of one.
    pub(super) chunks: Vec<Range<usize>>,
    /// The length of a line, if a chunk can have several.
    pub(super) segment_len: Option<usize>,
}

impl Lines {
    pub(super) fn new(array: &Array, shard: usize, axis: usize, blocks: &[Range<usize>]) -> Self {
        let elements = array.elements(shard).len();
        let own =
            if axis == 0 { array.0.layout.rows(shard, array.shape()[0]) } else { 0..array.shape()[axis] };
        let len = own.len().max(1);
        let blocks: Vec<_> = blocks.iter().filter(|block| own.contains(&block.start)).collect();
        if blocks.len() == 1 && elements > len {
            let chunk_len = (array.devices().block_len() / len).max(1) * len;
            return Self { chunks: runs(elements, chunk_len).collect(), segment_len: Some(len) };
        }
        let mut chunks = Vec::new();
        for line in (0..elements).step_by(len) {
            chunks.extend(
                blocks.iter().map(|block| line + block.start - own.start..line + block.end - own.start),
            );
        }
        Self { chunks, segment_len: None }
    }
}

/// Where each segment of a chunk starts, and then the chunk's length.
pub(super) fn offsets(
    queue: &Queue,
    iota: &Iota<u32>,
    chunk_len: usize,
    segment_len: usize,
) -> Result<Buffer<u32>> {
    let mut offsets = queue.alloc(chunk_len / segment_len + 1)?;
    iota.run(queue, 0, segment_len as u32, &mut offsets)?;
    Ok(offsets)
}
