//! y = αAx + βy in the [balanced format](super::balanced).
//!
//! 32 lanes share a tile, and each sums `STEPS` consecutive entries. A row that begins and ends with one lane is stored at once. What
//! a lane has left after its last row end passes, by a segmented scan, to the lane in which that row ends, or to the tile's carry.
//! The order of additions is fixed, and a row's error is at most (length + 2) u Σ|a x|.

use wakeline_core::lang::{Group, Relaxed, kernel};

use super::LANES;
use super::balanced::{Crossing, GROUP, NO_COLUMN, ROW_END, STEPS, TILE};
use super::output::{Form, update};
use crate::Scalar;
use crate::guarded::{load_if, read_or, store_if};
use crate::scalar::add_compensated;

/// The product, but for the carries.
///
/// # Safety
///
/// The arrays are one block, whose tiles the groups cover exactly, and each tile has a carry for each of the vectors' `stride` columns. The
/// vectors are as [`Block::apply`](super::Block::apply) requires.
#[kernel(no_host)]
pub(super) unsafe fn balanced<T: Scalar>(
    group: Group<GROUP>,
    first_rows: &[u32],
    #[streamed] columns: &[u32],
    #[streamed] values: &[T],
    x: &[T],
    carries: &[Relaxed<T>],
    targets: &[u32],
    y: &[Relaxed<T>],
    alpha: T,
    beta: T,
    stride: u32,
    #[constant] form: Form,
) {
    let stride = form.fix(stride);
    let tiles = group.each(|lane| (group.index() * GROUP + lane.index()) / LANES);
    // SAFETY: the tile is one of the block's.
    let entries = group.each(|lane| unsafe {
        let start = tiles[lane] * TILE + lane.index() % LANES;
        let mut own = [(0, T::ZERO); STEPS];
        // The columns go first, since the loads of `x` wait for them.
        for step in 0..STEPS {
            own[step].0 = *columns.get_unchecked(start + step * LANES);
        }
        for step in 0..STEPS {
            own[step].1 = *values.get_unchecked(start + step * LANES);
        }
        own
    });
    // SAFETY: each tile has a first row.
    let tile_rows = group.each(|lane| unsafe { *first_rows.get_unchecked(tiles[lane]) });

    for index in 0..stride {
        // For each entry, the sum of its row so far within the lane. Then what is left after the last row end, and how many ended.
        let summed = group.each(|lane| {
            let mut sums = [T::ZERO; STEPS];
            for step in 0..STEPS {
                let column = entries[lane][step].0 & !ROW_END;
                let at = column as usize * stride + index;
                // SAFETY: an entry's column is a row of `x`.
                let factor = if column != NO_COLUMN { unsafe { *x.get_unchecked(at) } } else { T::ZERO };
                sums[step] = entries[lane][step].1 * factor;
            }
            let mut rest = T::ZERO;
            let mut ends = 0;
            for step in 0..STEPS {
                sums[step] += rest;
                rest = if entries[lane][step].0 & ROW_END != 0 { T::ZERO } else { sums[step] };
                ends += entries[lane][step].0 / ROW_END;
            }
            (sums, (rest, ends))
        });
        let mut before = group.each(|lane| summed[lane].1);
        group.scan_runs(&mut before, LANES, (T::ZERO, 0), |early, late| {
            (if late.1 > 0 { late.0 } else { early.0 + late.0 }, early.1 + late.1)
        });
        // SAFETY: the tile has its carries, and each row end is that of a row of the block.
        group.each(|lane| unsafe {
            let (sums, (rest, ends)) = summed[lane];
            let mut carried = before[lane].0;
            let mut row = tile_rows[lane] + before[lane].1;
            if lane.index() % LANES == LANES - 1 {
                let carry = if ends > 0 { rest } else { carried + rest };
                carries.get_unchecked(tiles[lane] * stride + index).store(carry);
            }
            for step in 0..STEPS {
                if entries[lane][step].0 & ROW_END != 0 {
                    let at = form.target(targets, row) * stride + index;
                    update(y.get_unchecked(at), alpha, carried + sums[step], beta);
                    carried = T::ZERO;
                    row += 1;
                }
            }
        });
    }
}

/// Adds to each row that crosses tiles the carries of the tiles that it leaves unfinished.
///
/// For each of the vectors' `stride` columns, the first `long_count` crossings get a group each, and the others a lane each.
#[kernel]
pub(super) fn add_carries<T: Scalar>(
    group: Group<GROUP>,
    crossings: &[Crossing],
    long_count: usize,
    carries: &[T],
    y: &[Relaxed<T>],
    alpha: T,
    stride: u32,
) {
    let index = (group.index() as u32 / stride.max(1)) as usize;
    let column = (group.index() as u32 % stride.max(1)) as usize;
    let is_long = index < long_count;
    let own = group.each(|lane| {
        let at = if is_long { index } else { long_count + (index - long_count) * GROUP + lane.index() };
        if at < crossings.len() { crossings[at] } else { Crossing { target: 0, first_tile: 0, tiles: 0 } }
    });
    let sums = group.each(|lane| {
        let mut sum = (T::ZERO, T::ZERO);
        let mut tile = if is_long { lane.index() as u32 } else { 0 };
        while tile < own[lane].tiles {
            let at = (own[lane].first_tile + tile) as usize * stride as usize + column;
            sum = add_compensated(sum, read_or(carries, at, T::ZERO));
            tile += if is_long { GROUP as u32 } else { 1 };
        }
        sum.0
    });
    let total = if is_long { group.sum(&sums) } else { T::ZERO };
    group.each(|lane| {
        let at = own[lane].target as usize * stride as usize + column;
        let is_stored = if is_long { lane.index() == 0 } else { own[lane].tiles > 0 };
        let sum = if is_long { total } else { sums[lane] };
        store_if(is_stored, y, at, load_if(is_stored, y, at) + alpha * sum);
    });
}
