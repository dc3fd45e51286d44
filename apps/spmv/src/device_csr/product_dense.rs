//! The kernel of a [sparse product](super::product) for rows that are too long for a hash table in shared memory.

use wakeline_core::lang::{Atomic, Group, Relaxed, kernel};

use super::product_hashed::GROUP;
use crate::Scalar;

/// Each group has `words` of `marks`, with a bit for each column, and a sum for each bit. It takes its rows in turn, and leaves
/// both zero after each. It counts into `lens` unless that is empty, and else fills the product's rows.
#[kernel]
pub(super) fn use_dense_rows<T: Scalar>(
    group: Group<GROUP>,
    words: usize,
    listed: &[u32],
    left_offsets: &[u32],
    left_columns: &[u32],
    left_values: &[T],
    right_offsets: &[u32],
    right_columns: &[u32],
    right_values: &[T],
    marks: &[Atomic<u32>],
    sums: &[Relaxed<T>],
    lens: &[Relaxed<u32>],
    offsets: &[u32],
    columns: &[Relaxed<u32>],
    values: &[Relaxed<T>],
) {
    let fills = lens.is_empty();
    let first_word = group.index() * words;
    let mut index = group.index();
    while index < listed.len() {
        let row = listed[index] as usize;
        for entry in left_offsets[row] as usize..left_offsets[row + 1] as usize {
            let inner = left_columns[entry] as usize;
            group.each(|lane| {
                let first = right_offsets[inner] as usize + lane.index();
                for at in (first..right_offsets[inner + 1] as usize).step_by(GROUP) {
                    let bit = 32 * first_word + right_columns[at] as usize;
                    marks[bit / 32].fetch_or(1 << (bit % 32) as u32);
                    if fills {
                        sums[bit].store(sums[bit].load() + left_values[entry] * right_values[at]);
                    }
                }
            });
        }

        let mut len = 0;
        for first in (0..words).step_by(GROUP) {
            let own_marks = group.each(|lane| {
                let word = first + lane.index();
                if word < words { marks[first_word + word].swap(0) } else { 0 }
            });
            let mut places = group.each(|lane| own_marks[lane].count_ones());
            let count = group.prefix_sum(&mut places);
            group.each(|lane| {
                let mut rest = if fills { own_marks[lane] } else { 0 };
                while rest != 0 {
                    let column = 32 * (first + lane.index()) + rest.trailing_zeros() as usize;
                    let at = (offsets[row] + len + places[lane]) as usize;
                    columns[at].store(column as u32);
                    values[at].store(sums[32 * first_word + column].load());
                    sums[32 * first_word + column].store(T::ZERO);
                    places[lane] += 1;
                    rest &= rest - 1;
                }
            });
            len += count;
        }
        group.each(|lane| {
            if !fills && lane.index() == 0 {
                lens[row].store(len);
            }
        });
        index += group.count();
    }
}
