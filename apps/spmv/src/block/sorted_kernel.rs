//! y = αAx + βy in the [column-sorted format](super::sorted). A row's terms are added one by one, in order of column.

use wakeline_core::lang::{Group, Relaxed, kernel};

use super::output::{Form, update};
use super::sorted::Strip;
use super::sorted_layout::{round_of, row_of};
use crate::Scalar;

pub(super) const GROUP: usize = 512;
/// The entries of one lane in a batch.
const STEPS: usize = 4;
pub(super) const BATCH: usize = GROUP * STEPS;
/// The most rows of a strip. In `f32`, their sums leave a driver a little of the 48 KiB that a group has.
pub(super) const STRIP_ROWS: usize = 12_000;

/// The product with one column. A group takes a strip.
///
/// # Safety
///
/// The arrays are one block, which has a strip for each group, and `columns` has a batch more than the strips span. The vectors are as
/// [`Block::apply`](super::Block::apply) requires.
#[kernel(no_host)]
pub(super) unsafe fn column_sorted<T: Scalar>(
    group: Group<GROUP>,
    strips: &[Strip],
    rounds: &[u32],
    #[streamed] columns: &[u32],
    #[streamed] labels: &[u32],
    #[streamed] values: &[T],
    x: &[T],
    targets: &[u32],
    y: &[Relaxed<T>],
    alpha: T,
    beta: T,
    #[constant] form: Form,
) {
    let sums = group.shared::<Relaxed<T>, STRIP_ROWS>();
    // SAFETY: the group has a strip.
    let strip = unsafe { *strips.get_unchecked(group.index()) };
    // SAFETY: an end follows the last strip.
    let next = unsafe { *strips.get_unchecked(group.index() + 1) };
    // The columns are loaded a batch ahead, since the loads of `x` wait for them.
    let mut ahead = group.each(|lane| {
        let mut own = [0u32; STEPS];
        for step in 0..STEPS {
            // SAFETY: a strip has at least one batch.
            own[step] = unsafe {
                *columns.get_unchecked(strip.first_batch as usize * BATCH + step * GROUP + lane.index())
            };
        }
        own
    });

    for batch in strip.first_batch as usize..next.first_batch as usize {
        // SAFETY: the batch is the block's. A slot's column is a row of `x`, and so is 0, which blank slots have.
        let terms = group.each(|lane| unsafe {
            let start = batch * BATCH + lane.index();
            let mut own = [(0u32, T::ZERO); STEPS];
            for step in 0..STEPS {
                let at = start + step * GROUP;
                own[step] = (*labels.get_unchecked(at), *values.get_unchecked(at));
            }
            for step in 0..STEPS {
                own[step].1 *= *x.get_unchecked(ahead[lane][step] as usize);
            }
            for step in 0..STEPS {
                ahead[lane][step] = *columns.get_unchecked(start + BATCH + step * GROUP);
            }
            own
        });
        // SAFETY: each batch has its number of rounds.
        let last_round = unsafe { *rounds.get_unchecked(batch) };
        for round in 1..last_round + 1 {
            group.each(|lane| {
                for step in 0..STEPS {
                    let (label, term) = terms[lane][step];
                    if round_of(label) == round {
                        // SAFETY: a label's row is one of the strip's.
                        let sum = unsafe { sums.get_unchecked(row_of(label)) };
                        sum.store(sum.load() + term);
                    }
                }
            });
        }
    }

    group.each(|lane| {
        let mut row = lane.index();
        while row < (next.first_row - strip.first_row) as usize {
            // SAFETY: it is a row of the strip, and so of the block.
            unsafe {
                let at = form.target(targets, strip.first_row + row as u32);
                update(y.get_unchecked(at), alpha, sums.get_unchecked(row).load(), beta);
            }
            row += GROUP;
        }
    });
}
