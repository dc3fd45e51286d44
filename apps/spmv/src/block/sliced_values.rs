//! Moves entries between compressed rows and the [sliced format](super::sliced_layout). An item has a row.

use wakeline_core::lang::{Item, Relaxed, helper, kernel};

use super::LANES;
use super::sliced_layout::{Head, Slice};
use crate::Scalar;

/// The place among its slice's values of a lane's entry under `head`. `start` counts those under earlier heads, and moves on.
#[helper]
#[inline(always)]
fn next_place(slice: Slice, head: Head, lane: u32, start: &mut u32) -> usize {
    let stored = if slice.offset_bytes == 0 { u32::MAX } else { head.mask };
    let place =
        *start + if slice.offset_bytes == 0 { lane } else { (stored & ((1 << lane) - 1)).count_ones() };
    *start += if slice.offset_bytes == 0 { LANES as u32 } else { stored.count_ones() };
    place as usize
}

/// Stores the values of the row whose entries begin at `first`.
#[kernel]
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

/// Writes the row's columns and values back, from the entry `first` on.
#[kernel]
pub(super) fn unpack_slices<T: Scalar>(
    item: Item,
    first_column: u32,
    #[each] first: &u32,
    slices: &[Slice],
    heads: &[Head],
    offsets: &[u16],
    values: &[T],
    row_columns: &[Relaxed<u32>],
    row_values: &[Relaxed<T>],
) {
    let lane = (item.index() % LANES) as u32;
    let slice = slices[item.index() / LANES];
    let first_offset = slice.first_offset as usize * LANES;
    let mut entry = *first as usize;
    let mut start = 0;
    for &head in &heads[slice.first_head as usize..slice.first_head as usize + slice.width as usize] {
        let place = next_place(slice, head, lane, &mut start);
        if (head.mask >> lane) & 1 != 0 {
            let offset = match slice.offset_bytes {
                0 => lane,
                2 => u32::from(offsets[first_offset + place]),
                _ => {
                    u32::from(offsets[first_offset + 2 * place])
                        | (u32::from(offsets[first_offset + 2 * place + 1]) << 16)
                }
            };
            row_columns[entry].store(first_column + head.base + offset);
            row_values[entry].store(values[slice.first_value as usize * LANES + place]);
            entry += 1;
        }
    }
}
