//! Where one shard of an array is kept, and how a step reads and writes it in tiles, wherever that is.

mod budget;
mod data;
mod reader;
mod tile;
mod writer;

pub(crate) use budget::{Budget, Resident};
pub(crate) use data::Data;
pub(crate) use reader::{Chunk, Reader};
pub(crate) use tile::{Tile, runs};
pub(crate) use writer::Writer;

/// What an allocation is rounded up to under a budget.
pub(crate) const GRAIN: usize = 256;
/// A larger slot would only lengthen the start and the end of a pipeline, when nothing overlaps.
pub(crate) const MAX_SLOT_BYTES: usize = 64 << 20;

/// The size of each of `count` slots that share some memory.
pub(crate) fn slot_bytes(working_bytes: usize, count: usize) -> usize {
    (working_bytes / count / GRAIN).max(1) * GRAIN
}
