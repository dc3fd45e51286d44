//! y = αAx + βy in the [sliced format](super::sliced_layout).
//!
//! One item sums one row, and 32 neighbours share a slice, so every load of the matrix is coalesced. The matrix is read once and
//! streamed past the cache, which leaves that to x. Loads go out in batches, before any is used, because the kernel is bound by
//! memory latency otherwise. A row is summed in order, so its error is at most (length + 2) u Σ|a x|.
//! Products are fused into the sum, which saves instructions. The host's function rounds them, since few CPU builds can fuse.

use wakeline_core::lang::{Integer, Item, Relaxed, Value, helper, kernel};

use super::LANES;
use super::output::{AT_ONCE, Band, Form, update};
use super::sliced_layout::{Head, Slice};
use crate::Scalar;

/// The slice's columns whose loads are in flight together, for vectors of one column. More cost occupancy.
const BATCH: usize = 4;
const NO_HEAD: Head = Head { base: 0, mask: 0 };

/// What the kernel may assume of a block, so that it needs fewer registers.
#[derive(Clone, Copy, Debug, Default, Value)]
pub(super) struct Assumptions {
    /// No slice is packed.
    pub(super) has_only_diagonals: bool,
    /// 32 bits can number its values and its offsets.
    pub(super) has_short_places: bool,
}

/// A value, its column, and whether the row has that entry at all.
type Entry<T> = (T, u32, bool);

/// # Safety
///
/// The arrays are one layout, as `assumed` and with a row for each item, and `wide_offsets` is `offsets` again. The vectors are as
/// [`Block::apply`](super::Block::apply) requires.
#[kernel]
pub(super) unsafe fn sliced<T: Scalar>(
    item: Item,
    slices: &[Slice],
    heads: &[Head],
    #[streamed] offsets: &[u16],
    #[streamed] values: &[T],
    x: &[T],
    targets: &[u32],
    y: &[Relaxed<T>],
    alpha: T,
    beta: T,
    band: Band,
    #[streamed] wide_offsets: &[u32],
    #[constant] form: Form,
    #[constant] assumed: Assumptions,
) {
    let band = form.fix(band);
    let row = item.index() as u32;
    let lane = row % LANES as u32;
    let mut sums = [T::ZERO; AT_ONCE];
    // SAFETY: the layout's slices and heads point within its arrays, and our caller vouches for the vectors.
    unsafe {
        let slice = *slices.get_unchecked((row / LANES as u32) as usize);
        if assumed.has_only_diagonals || slice.offset_bytes == 0 {
            sum_diagonals(&mut sums, (slice, lane), (heads, values), (x, band, form));
        } else if slice.offset_bytes == 2 {
            sum_packed(&mut sums, (slice, lane), (heads, offsets, values), (x, band, form), assumed);
        } else {
            sum_packed(&mut sums, (slice, lane), (heads, wide_offsets, values), (x, band, form), assumed);
        }
        for column in 0..form.columns {
            if column < band.count as usize {
                let at = band.place(form.target(targets, row), column);
                update(y.get_unchecked(at), alpha, sums[column], beta);
            }
        }
    }
}

#[helper]
fn batch(form: Form) -> usize {
    if form.columns == 1 { BATCH } else { BATCH / 2 }
}

#[helper]
fn place(assumed: Assumptions, first: usize, at: u32) -> usize {
    if assumed.has_short_places { (first as u32 + at) as usize } else { first + at as usize }
}

#[helper]
unsafe fn head_at(slice: Slice, heads: &[Head], index: u32) -> Head {
    let at = slice.first_head as usize + index as usize;
    // SAFETY: the slice has as many heads as its width.
    if index < u32::from(slice.width) { unsafe { *heads.get_unchecked(at) } } else { NO_HEAD }
}

#[helper]
unsafe fn add_batch<T: Scalar>(
    sums: &mut [T; AT_ONCE],
    entries: [Entry<T>; BATCH],
    (x, band, form): (&[T], Band, Form),
) {
    let mut factors = [[T::ZERO; AT_ONCE]; BATCH];
    for k in 0..batch(form) {
        let (_, row, is_present) = entries[k];
        for column in 0..form.columns {
            if is_present && column < band.count as usize {
                // SAFETY: an entry's column is a row of `x`.
                factors[k][column] = unsafe { *x.get_unchecked(band.place(row as usize, column)) };
            }
        }
    }
    for k in 0..batch(form) {
        for column in 0..form.columns {
            sums[column] = entries[k].0.mul_add(factors[k][column], sums[column]);
        }
    }
}

#[helper]
unsafe fn sum_diagonals<T: Scalar>(
    sums: &mut [T; AT_ONCE],
    (slice, lane): (Slice, u32),
    (heads, values): (&[Head], &[T]),
    (x, band, form): (&[T], Band, Form),
) {
    let width = u32::from(slice.width);
    let mut first = 0;
    // SAFETY: the slice has a value for each lane of each head.
    unsafe {
        while first < width {
            let mut entries = [(T::ZERO, 0, false); BATCH];
            for k in 0..batch(form) {
                let index = first + k as u32;
                let head = head_at(slice, heads, index);
                let at = slice.first_value as usize * LANES + (index * LANES as u32 + lane) as usize;
                let value = if index < width { *values.get_unchecked(at) } else { T::ZERO };
                entries[k] = (value, head.base + lane, (head.mask >> lane) & 1 != 0);
            }
            add_batch(sums, entries, (x, band, form));
            first += batch(form) as u32;
        }
    }
}

/// The masks say where the values are, so they are loaded a batch ahead.
#[helper]
unsafe fn sum_packed<T: Scalar, O: Integer>(
    sums: &mut [T; AT_ONCE],
    (slice, lane): (Slice, u32),
    (heads, offsets, values): (&[Head], &[O], &[T]),
    (x, band, form): (&[T], Band, Form),
    assumed: Assumptions,
) {
    let first_value = slice.first_value as usize * LANES;
    let first_offset = slice.first_offset as usize * (LANES * size_of::<u16>() / size_of::<O>());
    let mut ahead = [NO_HEAD; BATCH];
    let mut first = 0;
    let mut start = 0;
    // SAFETY: the slice has a value and an offset for each bit of its masks.
    unsafe {
        for k in 0..batch(form) {
            ahead[k] = head_at(slice, heads, k as u32);
        }
        while first < u32::from(slice.width) {
            let mut entries = [(T::ZERO, 0, false); BATCH];
            for k in 0..batch(form) {
                let Head { base, mask } = ahead[k];
                let at = start + (mask & ((1 << lane) - 1)).count_ones();
                start += mask.count_ones();
                let is_present = (mask >> lane) & 1 != 0;
                let [value_at, offset_at] =
                    [place(assumed, first_value, at), place(assumed, first_offset, at)];
                let value = if is_present { *values.get_unchecked(value_at) } else { T::ZERO };
                let offset: u32 = if is_present { offsets.get_unchecked(offset_at).cast() } else { 0 };
                entries[k] = (value, if O::BITS == 32 { offset } else { base + offset }, is_present);
            }
            first += batch(form) as u32;
            for k in 0..batch(form) {
                ahead[k] = head_at(slice, heads, first + k as u32);
            }
            add_batch(sums, entries, (x, band, form));
        }
    }
}
