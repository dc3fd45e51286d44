//! What the sampler's kernels pass to each other. A GPU moves an aligned struct in one access of up to 16 bytes.

use bytemuck::{Pod, Zeroable};
use wakeline_algorithms::Random;
use wakeline_core::lang::*;

use crate::steps::Key;

/// A node in one subgraph.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(8))]
pub(crate) struct Node {
    pub(crate) index: u32,
    /// Its subgraph, among those of the whole group.
    pub(crate) tree: u32,
}

#[helper]
impl Key for Node {
    fn word(self) -> u64 {
        u64::from(self.tree) << 32 | u64::from(self.index)
    }
}

/// A subgraph: a whole batch, or one seed's part of it.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tree {
    pub(crate) key: Random,
    pub(crate) time: i64,
    /// Within its batch.
    pub(crate) number: u32,
    pub(crate) unused: u32,
}

/// All that the owner of a node needs to draw its edges.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(super) struct Query {
    pub(super) index: u32,
    pub(super) tree: u32,
    /// The node's position in its batch, and the batch's in its group.
    pub(super) target: u32,
    pub(super) batch: u32,
    pub(super) key: Random,
    pub(super) time: i64,
}

/// An edge that has been drawn, but for its source.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(16))]
pub(super) struct Pick {
    pub(super) id: u64,
    pub(super) target: u32,
    pub(super) batch: u32,
}

/// The edges that a query draws from.
#[derive(Clone, Copy, Value, Pod, Zeroable)]
#[repr(C, align(8))]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) len: u32,
}

#[helper]
impl Span {
    /// The edges of one of this rank's rows, and none for any other row.
    pub(super) fn of_row(offsets: &[u32], row: u32) -> Self {
        let row = row as usize;
        if row + 1 >= offsets.len() {
            return Self { start: 0, len: 0 };
        }
        Self { start: offsets[row], len: offsets[row + 1] - offsets[row] }
    }
}

/// The part of `all` that belongs to the edges of `span`.
#[helper]
pub(super) fn within<T: Value>(all: &[T], span: Span) -> &[T] {
    &all[span.start as usize..span.start as usize + span.len as usize]
}

/// How to draw from this rank's rows.
#[derive(Clone, Copy, Value)]
pub(super) struct Rule {
    pub(super) first_row: u32,
    /// The rows from this one on are in pinned memory.
    pub(super) first_pinned_row: u32,
    pub(super) fanout: u32,
    pub(super) method: u32,
    pub(super) has_times: bool,
}

pub(super) const ALL: u32 = 0;
pub(super) const LATEST: u32 = 1;
pub(super) const UNIFORM: u32 = 2;
pub(super) const UNIFORM_REPLACING: u32 = 3;
pub(super) const WEIGHTED: u32 = 4;
pub(super) const WEIGHTED_REPLACING: u32 = 5;
/// All whose weight is above zero.
pub(super) const ALL_WEIGHTED: u32 = 6;
