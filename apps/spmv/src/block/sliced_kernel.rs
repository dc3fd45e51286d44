//! y = αAx + βy in the [sliced format](super::sliced_layout).
//!
//! One item sums one row, and 32 neighbours share a slice, so every load of the matrix is coalesced. The matrix is read once and
//! streamed past the cache, which leaves that to x. Loads go out in batches, before any is used, because the kernel is bound by
//! memory latency otherwise. A row is summed in order, so its error is at most (length + 2) u Σ|a x|.
//! Products are fused into the sum, which saves instructions. The host's function rounds them, since few CPU builds can fuse.
//!
//! With several columns, a *team* of neighbouring items shares a row, so that together they read whole rows of x. The matrix is then
//! read once for any number of columns.

use wakeline_core::lang::{Integer, Item, Relaxed, Value, helper, kernel};

use super::LANES;
use super::output::{Form, update};
use super::sliced_layout::{Head, Slice};
use crate::Scalar;

/// The slice's columns whose loads are in flight together. More cost occupancy.
const BATCH: usize = 4;
/// The most columns of the vectors that one item takes. On an H200, a product with eight is a tenth to a quarter slower with 1 or with 4.
const AT_ONCE: usize = 2;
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

/// An item's columns of the vectors: every `step`th of their `count`, from `first` on.
#[derive(Clone, Copy, Value)]
struct Share {
    first: usize,
    step: usize,
    count: usize,
    /// The most that it takes, which is known when the kernel is compiled.
    at_once: usize,
}

#[helper]
impl Share {
    /// Whether the vectors have the item's column with this index.
    fn has(self, index: usize) -> bool {
        self.first + index * self.step < self.count
    }

    fn place(self, row: usize, index: usize) -> usize {
        row * self.count + self.first + index * self.step
    }
}

/// The base-2 logarithm of the items that share a row.
pub(super) fn team_bits(columns: usize) -> u32 {
    columns.div_ceil(AT_ONCE).next_power_of_two().ilog2()
}

/// # Safety
///
/// The arrays are one layout, as `assumed` and with a row for each team, and `wide_offsets` is `offsets` again. The vectors are as
/// [`Block::apply`](super::Block::apply) requires.
#[kernel(no_host)]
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
    columns: u32,
    team_bits: u32,
    #[streamed] wide_offsets: &[u32],
    #[constant] form: Form,
    #[constant] assumed: Assumptions,
) {
    let team_bits = if form.has_columns { team_bits } else { 0 };
    let share = Share {
        first: item.index() & ((1usize << team_bits) - 1),
        step: 1usize << team_bits,
        count: form.fix(columns),
        at_once: if form.has_columns { AT_ONCE } else { 1 },
    };
    let row = (item.index() >> team_bits) as u32;
    let lane = row % LANES as u32;
    let mut sums = [T::ZERO; AT_ONCE];
    // SAFETY: the layout's slices and heads point within its arrays, and our caller vouches for the vectors.
    unsafe {
        let slice = *slices.get_unchecked((row / LANES as u32) as usize);
        if assumed.has_only_diagonals || slice.offset_bytes == 0 {
            sum_diagonals(&mut sums, (slice, lane), (heads, values), (x, share));
        } else if slice.offset_bytes == 2 {
            sum_packed(&mut sums, (slice, lane), (heads, offsets, values), (x, share), assumed);
        } else {
            sum_packed(&mut sums, (slice, lane), (heads, wide_offsets, values), (x, share), assumed);
        }
        for column in 0..share.at_once {
            if share.has(column) {
                let at = share.place(form.target(targets, row), column);
                update(y.get_unchecked(at), alpha, sums[column], beta);
            }
        }
    }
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
    (x, share): (&[T], Share),
) {
    let mut factors = [[T::ZERO; AT_ONCE]; BATCH];
    for k in 0..BATCH {
        let (_, row, is_present) = entries[k];
        for column in 0..share.at_once {
            if is_present && share.has(column) {
                // SAFETY: an entry's column is a row of `x`.
                factors[k][column] = unsafe { *x.get_unchecked(share.place(row as usize, column)) };
            }
        }
    }
    for k in 0..BATCH {
        for column in 0..share.at_once {
            sums[column] = entries[k].0.mul_add(factors[k][column], sums[column]);
        }
    }
}

#[helper]
unsafe fn sum_diagonals<T: Scalar>(
    sums: &mut [T; AT_ONCE],
    (slice, lane): (Slice, u32),
    (heads, values): (&[Head], &[T]),
    (x, share): (&[T], Share),
) {
    let width = u32::from(slice.width);
    let mut first = 0;
    // SAFETY: the slice has a value for each lane of each head.
    unsafe {
        while first < width {
            let mut entries = [(T::ZERO, 0, false); BATCH];
            for k in 0..BATCH {
                let index = first + k as u32;
                let head = head_at(slice, heads, index);
                let at = slice.first_value as usize * LANES + (index * LANES as u32 + lane) as usize;
                let value = if index < width { *values.get_unchecked(at) } else { T::ZERO };
                entries[k] = (value, head.base + lane, (head.mask >> lane) & 1 != 0);
            }
            add_batch(sums, entries, (x, share));
            first += BATCH as u32;
        }
    }
}

/// The masks say where the values are, so they are loaded a batch ahead.
#[helper]
unsafe fn sum_packed<T: Scalar, O: Integer>(
    sums: &mut [T; AT_ONCE],
    (slice, lane): (Slice, u32),
    (heads, offsets, values): (&[Head], &[O], &[T]),
    (x, share): (&[T], Share),
    assumed: Assumptions,
) {
    let first_value = slice.first_value as usize * LANES;
    let first_offset = slice.first_offset as usize * (LANES * size_of::<u16>() / size_of::<O>());
    let mut ahead = [NO_HEAD; BATCH];
    let mut first = 0;
    let mut start = 0;
    // SAFETY: the slice has a value and an offset for each bit of its masks.
    unsafe {
        for k in 0..BATCH {
            ahead[k] = head_at(slice, heads, k as u32);
        }
        while first < u32::from(slice.width) {
            let mut entries = [(T::ZERO, 0, false); BATCH];
            for k in 0..BATCH {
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
            first += BATCH as u32;
            for k in 0..BATCH {
                ahead[k] = head_at(slice, heads, first + k as u32);
            }
            add_batch(sums, entries, (x, share));
        }
    }
}
