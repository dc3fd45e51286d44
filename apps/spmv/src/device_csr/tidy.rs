//! Sorts each row by column, and sums the entries that repeat one.

use wakeline_algorithms::{SegmentedSort, SortOrder};
use wakeline_core::lang::{Group, Item, helper, kernel};
use wakeline_core::{Kernel, Result};

use super::{Csr, SetUp};
use crate::Scalar;
use crate::scalar::add_compensated;

const GROUP: usize = 128;
/// Enough groups to fill a large GPU, and few enough for the host to combine their results.
const MAX_GROUPS: usize = 2048;
/// One lane reads or sorts a row of up to this length.
const SHORT_ROW: usize = 256;

/// What is known of some rows, where a row's size is its largest magnitude.
struct Inspection {
    smallest_size: f64,
    largest_size: f64,
    /// The length of the longest row that is not tidy, or 0.
    longest_untidy: usize,
}

impl<T: Scalar> Csr<T> {
    /// Makes the rows tidy, and returns the sizes of the smallest and of the largest, where a row's size is its largest magnitude.
    /// Repeats are summed in their given order.
    pub(crate) async fn tidy(&mut self, set_up: &SetUp) -> Result<(f64, f64)> {
        let mut found = self.inspect(set_up).await?;
        // A rotation often spares a CPU the sort. On a GPU, one lane would take longer over a long row than the sort does.
        if found.longest_untidy > SHORT_ROW && set_up.is_on_host() {
            let rotate = rotate_rows::load(set_up.device()).await?;
            rotate.launch(&set_up.queue, &self.offsets, &mut self.columns, &mut self.values)?;
            found = self.inspect(set_up).await?;
        }
        if found.longest_untidy > 0 && self.sort_and_merge(set_up, found.longest_untidy).await? {
            found = self.inspect(set_up).await?;
        }
        Ok((found.smallest_size, found.largest_size))
    }

    async fn inspect(&self, set_up: &SetUp) -> Result<Inspection> {
        let queue = &set_up.queue;
        let mut parts = queue.alloc(self.view().len().div_ceil(GROUP).min(MAX_GROUPS))?;
        let kernel = inspect_rows::load(set_up.device()).await?;
        kernel.launch(queue, &self.offsets, &self.columns, &self.values, &mut parts)?;
        let [smallest, largest, untidy] =
            queue.download(&parts)?.await?.iter().copied().fold(nothing(), merged);
        Ok(Inspection {
            smallest_size: smallest.into(),
            largest_size: largest.into(),
            longest_untidy: untidy.cast(),
        })
    }

    /// Returns whether any entries were merged.
    async fn sort_and_merge(&mut self, set_up: &SetUp, longest_untidy: usize) -> Result<bool> {
        let queue = &set_up.queue;
        let device = set_up.device();
        if longest_untidy > SHORT_ROW {
            SetUp::check_sortable(self.columns.len())?;
            let mut sort = SegmentedSort::load(device, SortOrder::Ascending).await?;
            sort.pairs(queue, &mut self.columns, &mut self.values, &self.offsets)?;
        }
        let mut lens = queue.alloc(self.view().len())?;
        let sort = sort_rows::load(device).await?;
        sort.launch(queue, &self.offsets, &mut self.columns, &mut self.values, &mut lens)?;
        let (offsets, entries) = set_up.offsets_of(&lens).await?;
        if entries == self.columns.len() {
            return Ok(false);
        }
        let mut columns = queue.alloc(entries)?;
        let mut values = queue.alloc(entries)?;
        let merge = merge_repeats::load(device).await?;
        merge.launch(
            queue,
            &self.offsets,
            &self.columns,
            &self.values,
            &offsets,
            &mut columns,
            &mut values,
        )?;
        (self.offsets, self.columns, self.values) = (offsets, columns, values);
        Ok(true)
    }
}

/// The fields of an [`Inspection`] of no rows.
#[helper]
fn nothing<T: Scalar>() -> [T; 3] {
    [T::GREATEST, T::ZERO, T::ZERO]
}

#[helper]
fn merged<T: Scalar>(left: [T; 3], right: [T; 3]) -> [T; 3] {
    [left[0].min(right[0]), left[1].max(right[1]), left[2].max(right[2])]
}

/// Inspects every `step`th entry of a row, from the one at `first`.
#[helper]
fn inspect_row<T: Scalar>(columns: &[u32], values: &[T], first: usize, step: usize) -> [T; 3] {
    let mut size = T::ZERO;
    let mut is_tidy = true;
    let mut at = first;
    while at < columns.len() {
        size = size.max(values[at].abs());
        is_tidy &= at == 0 || columns[at - 1] < columns[at];
        at += step;
    }
    [size, size, if is_tidy { T::ZERO } else { columns.len().cast() }]
}

/// A lane takes each short row, and the whole group each long one.
#[kernel]
pub(super) fn inspect_rows<T: Scalar>(
    group: Group<GROUP>,
    offsets: &[u32],
    columns: &[u32],
    values: &[T],
    #[each] found: &mut [T; 3],
) {
    let rows = offsets.len() - 1;
    let mut of_short_rows = group.each(|_| nothing::<T>());
    let mut of_long_rows = nothing::<T>();
    let mut first_row = group.index() * GROUP;
    while first_row < rows {
        let is_long = group.each(|lane| {
            let row = first_row + lane.index();
            let start = offsets[row.min(rows)] as usize;
            let end = offsets[(row + 1).min(rows)] as usize;
            if row < rows && end - start <= SHORT_ROW {
                let own = inspect_row(&columns[start..end], &values[start..end], 0, 1);
                of_short_rows[lane] = merged(of_short_rows[lane], own);
            }
            u32::from(end - start > SHORT_ROW)
        });
        let end_row = if group.max(&is_long) == 1 { rows.min(first_row + GROUP) } else { first_row };
        for row in first_row..end_row {
            let start = offsets[row] as usize;
            let end = offsets[row + 1] as usize;
            if end - start > SHORT_ROW {
                let shares = group
                    .each(|lane| inspect_row(&columns[start..end], &values[start..end], lane.index(), GROUP));
                let all = group.reduce(&shares, |left, right| merged(left, right));
                of_long_rows = merged(of_long_rows, [all[1], all[1], all[2]]);
            }
        }
        first_row += group.count() * GROUP;
    }
    let all = group.reduce(&of_short_rows, |left, right| merged(left, right));
    *found = merged(all, of_long_rows);
}

/// Moves a row's first ascending run behind the smaller columns that follow it. That sorts a row which is in global order, and so begins
/// with the ghosts of lower ranks. Equal columns keep their order.
#[kernel]
fn rotate_rows<T: Scalar>(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &mut [u32],
    #[rows(offsets)] values: &mut [T],
) {
    let mut run = 1;
    while run < columns.len() && columns[run - 1] <= columns[run] {
        run += 1;
    }
    let mut end = run;
    while end < columns.len() && columns[end] < columns[0] {
        end += 1;
    }
    if end > run {
        reverse(&mut columns[..run], &mut values[..run]);
        reverse(&mut columns[run..end], &mut values[run..end]);
        reverse(&mut columns[..end], &mut values[..end]);
    }
}

#[helper]
fn reverse<T: Scalar>(columns: &mut [u32], values: &mut [T]) {
    for early in 0..columns.len() / 2 {
        let late = columns.len() - 1 - early;
        let (column, value) = (columns[early], values[early]);
        columns[early] = columns[late];
        values[early] = values[late];
        columns[late] = column;
        values[late] = value;
    }
}

/// A stable insertion sort, which only reads a row that is in order. It counts the row's distinct columns.
#[kernel(cold)]
pub(super) fn sort_rows<T: Scalar>(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &mut [u32],
    #[rows(offsets)] values: &mut [T],
    #[each] distinct: &mut u32,
) {
    let mut count = 0;
    for next in 0..columns.len() {
        let column = columns[next];
        let mut at = next;
        if at > 0 && columns[at - 1] > column {
            let value = values[next];
            while at > 0 && columns[at - 1] > column {
                columns[at] = columns[at - 1];
                values[at] = values[at - 1];
                at -= 1;
            }
            columns[at] = column;
            values[at] = value;
        }
        count += u32::from(at == 0 || columns[at - 1] != column);
    }
    *distinct = count;
}

#[kernel]
fn merge_repeats<T: Scalar>(
    _: Item,
    offsets: &[u32],
    #[rows(offsets)] columns: &[u32],
    #[rows(offsets)] values: &[T],
    kept_offsets: &[u32],
    #[rows(kept_offsets)] kept_columns: &mut [u32],
    #[rows(kept_offsets)] kept_values: &mut [T],
) {
    let mut kept = 0;
    let mut sum = (T::ZERO, T::ZERO);
    for at in 0..columns.len() {
        sum = add_compensated(sum, values[at]);
        if at + 1 == columns.len() || columns[at + 1] != columns[at] {
            kept_columns[kept] = columns[at];
            kept_values[kept] = sum.0;
            kept += 1;
            sum = (T::ZERO, T::ZERO);
        }
    }
}

pub(super) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    Ok(vec![
        inspect_rows::<T>::definition()?,
        rotate_rows::<T>::definition()?,
        sort_rows::<T>::definition()?,
        merge_repeats::<T>::definition()?,
    ])
}
