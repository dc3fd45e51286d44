//! The kernels of a [sparse product](super::product) on a CPU, where an item takes a long chunk of rows.
//!
//! Each item has an element for each of the product's `width` columns. A column has been seen in a row if its stamp is that row plus one.
//! The right matrix's entries come in [runs](super::Hints::run), of which only the first column is stamped and listed.

use wakeline_core::lang::{Item, helper, kernel};

use crate::Scalar;

#[kernel]
pub(super) fn count_in_chunks(
    item: Item,
    width: usize,
    chunk_rows: usize,
    run: usize,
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
            let mut place = right_offsets[inner as usize] as usize;
            let end = right_offsets[inner as usize + 1] as usize;
            while place < end {
                let column = right_columns[place] as usize;
                len += u32::from(stamps[column] != stamp);
                stamps[column] = stamp;
                place += run;
            }
        }
        lens[at] = len * run as u32;
    }
}

/// `chunk_offsets` are those of each chunk's first row. `sums` are zero before and after each row.
#[kernel]
pub(super) fn fill_in_chunks<T: Scalar>(
    item: Item,
    width: usize,
    chunk_rows: usize,
    run: usize,
    sorts: bool,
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
            let mut place = right_offsets[inner] as usize;
            let last = right_offsets[inner + 1] as usize;
            while place < last {
                let column = right_columns[place] as usize;
                if stamps[column] != stamp {
                    stamps[column] = stamp;
                    columns[end] = column as u32;
                    end += 1;
                }
                match run {
                    1 => sums[column] += factor * right_values[place],
                    6 => add_multiple(&mut sums[column..column + 6], factor, &right_values[place..place + 6]),
                    _ => add_multiple(
                        &mut sums[column..column + run],
                        factor,
                        &right_values[place..place + run],
                    ),
                }
                place += run;
            }
        }
        if sorts {
            shell_sort(&mut columns[start..end]);
        }
        let runs = end - start;
        end = start + runs * run;
        for index in (0..runs).rev() {
            let first = columns[start + index];
            for offset in 0..run {
                let at = start + index * run + offset;
                columns[at] = first + offset as u32;
                values[at] = sums[first as usize + offset];
                sums[first as usize + offset] = T::ZERO;
            }
        }
    }
}

/// The compiler unrolls it for a length that it knows, such as the six modes of elasticity.
#[helper]
#[inline(always)]
fn add_multiple<T: Scalar>(sums: &mut [T], factor: T, values: &[T]) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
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
