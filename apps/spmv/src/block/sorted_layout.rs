//! The kernels that lay rows out in the [column-sorted format](super::sorted), by a counting sort of each strip into *buckets* of columns.
//!
//! The order within a bucket is that of atomic operations, and so varies. But one item places all the entries of a row, one after
//! another, so those keep their order, and a product's bits do not vary.

use wakeline_algorithms::lower_bound;
use wakeline_core::lang::{Atomic, Item, Relaxed, Value, helper, kernel};

use super::sorted::Strip;
use super::sorted_kernel::BATCH;
use crate::Scalar;

/// Four cache lines of `x`. With one, the product is hardly faster, and the counts take four times the memory.
pub(super) const BUCKET_COLUMNS: u32 = 128;

/// Which strip a row is in, and which bucket an entry.
#[derive(Clone, Copy, Value)]
pub(super) struct Buckets {
    pub(super) strips: u32,
    /// A row's *start* is the weight of those before it. Each strip has the rows that start in a range of this length.
    pub(super) strip_weight: u32,
    pub(super) in_a_strip: u32,
    pub(super) first_column: u32,
}

#[helper]
impl Buckets {
    fn of(self, strip: u32, column: u32) -> usize {
        (strip * self.in_a_strip + (column - self.first_column) / BUCKET_COLUMNS) as usize
    }
}

/// What a slot says of its entry: its row within the strip, its place within the row, and its round, which counts from 1. A blank slot has 0.
#[helper]
pub(super) fn label(row: u32, place: u32, round: u32) -> u32 {
    round << 24 | place << 16 | row
}

#[helper]
pub(super) fn row_of(label: u32) -> usize {
    (label & 0xFFFF) as usize
}

#[helper]
fn place_of(label: u32) -> u32 {
    label >> 16 & 0xFF
}

#[helper]
pub(super) fn round_of(label: u32) -> u32 {
    label >> 24
}

#[kernel(cold, no_host)]
pub(super) fn count_in_buckets(
    _: Item,
    buckets: Buckets,
    row_columns: &[u32],
    #[each] start: &u32,
    #[each] first: &u32,
    #[each] end: &u32,
    counts: &[Atomic<u32>],
) {
    let strip = *start / buckets.strip_weight;
    for entry in *first..*end {
        counts[buckets.of(strip, row_columns[entry as usize])].fetch_add(1);
    }
}

/// `offsets` has the entries before each bucket, and then all. A strip gets a batch more than the whole ones that it spans, which is always enough.
#[kernel(cold, no_host)]
pub(super) fn describe_strips(
    item: Item,
    buckets: Buckets,
    starts: &[u32],
    offsets: &[u32],
    #[each] strip: &mut Strip,
) {
    let index = item.index() as u32;
    let entries_before = offsets[(index * buckets.in_a_strip) as usize];
    let first_batch = entries_before / BATCH as u32 + index;
    *strip = Strip {
        first_row: lower_bound(starts, index * buckets.strip_weight) as u32,
        first_batch,
        blanks_before: first_batch * BATCH as u32 - entries_before,
    };
}

/// An item places the entries of a row. `cursors` begins as the buckets' offsets.
#[kernel(cold, no_host)]
pub(super) fn fill_batches(
    item: Item,
    buckets: Buckets,
    strips: &[Strip],
    row_columns: &[u32],
    #[each] start: &u32,
    #[each] first: &u32,
    #[each] end: &u32,
    cursors: &[Atomic<u32>],
    rounds: &[Atomic<u32>],
    columns: &[Relaxed<u32>],
    labels: &[Relaxed<u32>],
) {
    let index = *start / buckets.strip_weight;
    let strip = strips[index as usize];
    let mut last_batch = usize::MAX;
    let mut round = 0;
    for entry in *first..*end {
        let column = row_columns[entry as usize];
        let slot = (strip.blanks_before + cursors[buckets.of(index, column)].fetch_add(1)) as usize;
        round = if slot / BATCH == last_batch { round + 1 } else { 1 };
        last_batch = slot / BATCH;
        columns[slot].store(column - buckets.first_column);
        labels[slot].store(label(item.index() as u32 - strip.first_row, entry - *first, round));
        if rounds[last_batch].load() < round {
            rounds[last_batch].fetch_max(round);
        }
    }
}

/// `firsts` has each row's first entry among the compressed rows.
#[kernel(cold, no_host)]
pub(super) fn pack_batches<T: Scalar>(
    item: Item,
    strips: &[Strip],
    firsts: &[u32],
    row_values: &[T],
    #[each] label: &u32,
    #[each] value: &mut T,
) {
    let batch = (item.index() / BATCH) as u32;
    let mut strip = 0;
    let mut after = strips.len() - 1;
    while strip + 1 < after {
        let middle = (strip + after) / 2;
        if strips[middle].first_batch <= batch {
            strip = middle;
        } else {
            after = middle;
        }
    }
    *value = T::ZERO;
    if round_of(*label) > 0 {
        let first = firsts[strips[strip].first_row as usize + row_of(*label)];
        *value = row_values[(first + place_of(*label)) as usize];
    }
}
