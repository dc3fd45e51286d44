//! The kernels that lay rows out in the [balanced format](super::balanced), and read them back.
//!
//! An entry's *place* is its index in row order, where an empty row has one blank entry. `starts` has each row's first place, and
//! then the number of places. `firsts` has each row's first entry among the compressed rows.

use wakeline_algorithms::upper_bound;
use wakeline_core::lang::{Atomic, Item, Relaxed, Value, helper, kernel};

use super::LANES;
use super::balanced::{Crossing, NO_COLUMN, ROW_END, STEPS, TILE};
use crate::Scalar;

/// A row with more carries than this has a whole group to add them.
pub(super) const FEW_CARRIES: usize = 16;

/// One place of one lane of a tile. An item walks over those of a lane.
#[derive(Clone, Copy, Value)]
struct Cursor {
    place: u32,
    /// One past the last row if the place is past the last.
    row: u32,
    /// Where the place is stored.
    at: usize,
}

#[helper]
impl Cursor {
    #[inline(always)]
    fn first(item: usize, first_rows: &[u32], starts: &[u32]) -> Cursor {
        let place = (item * STEPS) as u32;
        let tile = item / LANES;
        let first_row = first_rows[tile] as usize;
        let rows_begun = upper_bound(&starts[first_row..starts.len().min(first_row + TILE)], place);
        Cursor { place, row: (first_row + rows_begun - 1) as u32, at: tile * TILE + item % LANES }
    }

    #[inline(always)]
    fn is_in_a_row(self, starts: &[u32]) -> bool {
        self.row as usize + 1 < starts.len()
    }

    #[inline(always)]
    fn ends_its_row(self, starts: &[u32]) -> bool {
        self.is_in_a_row(starts) && self.place + 1 == starts[self.row as usize + 1]
    }

    /// Its entry among the compressed rows, unless it is blank.
    #[inline(always)]
    fn entry(self, starts: &[u32], firsts: &[u32]) -> usize {
        (firsts[self.row as usize] + (self.place - starts[self.row as usize])) as usize
    }

    #[inline(always)]
    fn advanced(self, starts: &[u32]) -> Cursor {
        Cursor {
            place: self.place + 1,
            row: self.row + u32::from(self.ends_its_row(starts)),
            at: self.at + LANES,
        }
    }
}

/// An item finds a tile's first row, and the crossing if that row begins earlier and ends here.
///
/// `crossings` has `room` for those with many carries, which fill it from its end, and then a slot for each tile. `counts` gets the
/// number with many carries, and whether there are any at all.
#[kernel(cold)]
pub(super) fn describe_tiles(
    item: Item,
    room: usize,
    starts: &[u32],
    targets: &[u32],
    #[each] first_row: &mut u32,
    crossings: &[Relaxed<Crossing>],
    counts: &[Atomic<u32>],
) {
    let tile = item.index();
    let row = upper_bound(starts, (tile * TILE) as u32) - 1;
    *first_row = row as u32;
    let first_tile = starts[row] as usize / TILE;
    if row + 1 < starts.len() && first_tile < tile && starts[row + 1] as usize <= (tile + 1) * TILE {
        let target = if targets.is_empty() { row as u32 } else { targets[row] };
        let tiles = tile - first_tile;
        let at = if tiles > FEW_CARRIES { room - 1 - counts[0].fetch_add(1) as usize } else { room + tile };
        crossings[at].store(Crossing { target, first_tile: first_tile as u32, tiles: tiles as u32 });
        if counts[1].load() == 0 {
            counts[1].store(1);
        }
    }
}

#[kernel(cold)]
pub(super) fn fill_tile_columns(
    item: Item,
    first_column: u32,
    first_rows: &[u32],
    starts: &[u32],
    firsts: &[u32],
    ends: &[u32],
    row_columns: &[u32],
    columns: &[Relaxed<u32>],
) {
    let mut cursor = Cursor::first(item.index(), first_rows, starts);
    for _ in 0..STEPS {
        let has_entry = cursor.is_in_a_row(starts) && firsts[cursor.row as usize] < ends[cursor.row as usize];
        let column =
            if has_entry { row_columns[cursor.entry(starts, firsts)] - first_column } else { NO_COLUMN };
        columns[cursor.at].store(if cursor.ends_its_row(starts) { column | ROW_END } else { column });
        cursor = cursor.advanced(starts);
    }
}

#[kernel(cold)]
pub(super) fn pack_tiles<T: Scalar>(
    item: Item,
    first_rows: &[u32],
    starts: &[u32],
    firsts: &[u32],
    row_values: &[T],
    columns: &[u32],
    values: &[Relaxed<T>],
) {
    let mut cursor = Cursor::first(item.index(), first_rows, starts);
    for _ in 0..STEPS {
        if columns[cursor.at] & !ROW_END != NO_COLUMN {
            values[cursor.at].store(row_values[cursor.entry(starts, firsts)]);
        }
        cursor = cursor.advanced(starts);
    }
}

#[kernel]
pub(super) fn unpack_tiles<T: Scalar>(
    item: Item,
    first_column: u32,
    first_rows: &[u32],
    starts: &[u32],
    firsts: &[u32],
    columns: &[u32],
    values: &[T],
    row_columns: &[Relaxed<u32>],
    row_values: &[Relaxed<T>],
) {
    let mut cursor = Cursor::first(item.index(), first_rows, starts);
    for _ in 0..STEPS {
        let column = columns[cursor.at] & !ROW_END;
        if column != NO_COLUMN {
            let entry = cursor.entry(starts, firsts);
            row_columns[entry].store(first_column + column);
            row_values[entry].store(values[cursor.at]);
        }
        cursor = cursor.advanced(starts);
    }
}
