//! Moves entries between compressed rows and the [sliced format](super::sliced_layout).

use wakeline_core::lang::{Item, Relaxed, helper, kernel};

use super::LANES;
use super::sliced_layout::{Head, Slice};
use crate::Scalar;

/// The place among its slice's values of a lane's entry under `head`. `start` counts those under earlier heads, and moves on.
#[helper]
#[inline(always)]
fn next_place(slice: Slice, head: Head, lane: u32, start: &mut u32) -> usize {
    let stored = if slice.offset_bytes == 0 { u32::MAX } else { head.mask };
    let place = *start + (stored & ((1 << lane) - 1)).count_ones();
    *start += stored.count_ones();
    place as usize
}

/// Stores the values of the row whose entries begin at `first`.
#[kernel(cold)]
pub(super) fn pack_slices<T: Scalar>(
    item: Item,
    #[each] first: &u32,
    row_values: &[T],
    slices: &[Slice],
    heads: &[Head],
    values: &[Relaxed<T>],
) {
    let lane = (item.index() % LANES) as u32;
    let slice = slices[item.index() / LANES];
    let mut entry = *first as usize;
    let mut start = 0;
    for &head in &heads[slice.first_head as usize..slice.first_head as usize + slice.width as usize] {
        let place = next_place(slice, head, lane, &mut start);
        if (head.mask >> lane) & 1 != 0 {
            values[slice.first_value as usize * LANES + place].store(row_values[entry]);
            entry += 1;
        }
    }
}

/// Writes a row's columns and values back, from its entry among the `firsts` on.
///
/// A team of items has the row, and they take its entries in turn. So neighbouring items write neighbouring entries.
#[kernel(cold)]
pub(super) fn unpack_slices<T: Scalar>(
    item: Item,
    team_bits: u32,
    first_column: u32,
    firsts: &[u32],
    slices: &[Slice],
    heads: &[Head],
    offsets: &[u16],
    values: &[T],
    row_columns: &[Relaxed<u32>],
    row_values: &[Relaxed<T>],
) {
    let row = item.index() >> team_bits;
    let lane = (row % LANES) as u32;
    let slice = slices[row / LANES];
    let first_offset = slice.first_offset as usize * LANES;
    let own_heads = &heads[slice.first_head as usize..slice.first_head as usize + slice.width as usize];
    let mut entry = firsts[row] as usize;
    let mut wanted = entry + (item.index() & ((1usize << team_bits) - 1));
    let mut index = 0;
    let mut start = 0;
    while index < own_heads.len() {
        let mut base = 0;
        let mut place = 0;
        while index < own_heads.len() && entry <= wanted {
            let head = own_heads[index];
            base = head.base;
            place = next_place(slice, head, lane, &mut start);
            entry += ((head.mask >> lane) & 1) as usize;
            index += 1;
        }
        if entry > wanted {
            let offset = match slice.offset_bytes {
                0 => lane,
                2 => u32::from(offsets[first_offset + place]),
                _ => {
                    u32::from(offsets[first_offset + 2 * place])
                        | (u32::from(offsets[first_offset + 2 * place + 1]) << 16)
                }
            };
            row_columns[wanted].store(first_column + base + offset);
            row_values[wanted].store(values[slice.first_value as usize * LANES + place]);
            wanted += 1usize << team_bits;
        }
    }
}
