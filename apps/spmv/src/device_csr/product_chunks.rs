//! The kernels of a [sparse product](super::product) on a CPU, where an item takes a long chunk of rows.
//!
//! Each item has an element for each of the product's `width` columns. A column has been seen in a row if its stamp is that row plus one.

use wakeline_core::lang::{Item, helper, kernel};

use crate::Scalar;

#[kernel]
pub(super) fn count_in_chunks(
    item: Item,
    width: usize,
    chunk_rows: usize,
    left_offsets: &[u32],
    left_columns: &[u32],
    right_offsets: &[u32],
    right_columns: &[u32],
    #[chunk(width)] stamps: &mut [u32],
    #[chunk(chunk_rows)] lens: &mut [u32],
) {
    for at in 0..lens.len() {
        let row = item.index() * chunk_rows + at;
        let stamp = row as u32 + 1;
        let mut len = 0;
        for &inner in &left_columns[left_offsets[row] as usize..left_offsets[row + 1] as usize] {
            let start = right_offsets[inner as usize] as usize;
            for &column in &right_columns[start..right_offsets[inner as usize + 1] as usize] {
                len += u32::from(stamps[column as usize] != stamp);
                stamps[column as usize] = stamp;
            }
        }
        lens[at] = len;
    }
}

/// `chunk_offsets` are those of each chunk's first row. `sums` are zero before and after each row.
#[kernel]
pub(super) fn fill_in_chunks<T: Scalar>(
    item: Item,
    width: usize,
    chunk_rows: usize,
    left_offsets: &[u32],
    left_columns: &[u32],
    left_values: &[T],
    right_offsets: &[u32],
    right_columns: &[u32],
    right_values: &[T],
    #[chunk(width)] stamps: &mut [u32],
    #[chunk(width)] sums: &mut [T],
    chunk_offsets: &[u32],
    #[rows(chunk_offsets)] columns: &mut [u32],
    #[rows(chunk_offsets)] values: &mut [T],
) {
    let first_row = item.index() * chunk_rows;
    let mut end = 0;
    for row in first_row..(first_row + chunk_rows).min(left_offsets.len() - 1) {
        let stamp = row as u32 + 1;
        let start = end;
        for entry in left_offsets[row] as usize..left_offsets[row + 1] as usize {
            let inner = left_columns[entry] as usize;
            let factor = left_values[entry];
            let first = right_offsets[inner] as usize;
            let last = right_offsets[inner + 1] as usize;
            for (&column, &value) in right_columns[first..last].iter().zip(&right_values[first..last]) {
                // A column that is not new is overwritten by the next, which spares a branch that cannot be predicted.
                if end < columns.len() {
                    columns[end] = column;
                }
                end += usize::from(stamps[column as usize] != stamp);
                stamps[column as usize] = stamp;
                sums[column as usize] += factor * value;
            }
        }
        shell_sort(&mut columns[start..end]);
        for at in start..end {
            values[at] = sums[columns[at] as usize];
            sums[columns[at] as usize] = T::ZERO;
        }
    }
}

/// With Knuth's gaps. A short row gets only the last pass, which is an insertion sort.
#[helper]
#[inline(always)]
fn shell_sort(keys: &mut [u32]) {
    let mut gap = 1;
    while 40 * gap < keys.len() {
        gap = 3 * gap + 1;
    }
    while gap > 0 {
        for next in gap..keys.len() {
            let key = keys[next];
            let mut at = next;
            while at >= gap && keys[at - gap] > key {
                keys[at] = keys[at - gap];
                at -= gap;
            }
            keys[at] = key;
        }
        gap /= 3;
    }
}
