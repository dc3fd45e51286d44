//! The figures of some rows that decide their format.

use bytemuck::{Pod, Zeroable};
use wakeline_core::Result;
use wakeline_core::lang::{Group, Value, helper, kernel};

use super::{LANES, Spans};
use crate::device_csr::SetUp;

/// One thread walks each row of a slice. Beyond this length, a slice must be a small share of the work.
pub(super) const SHORT_ROW: u32 = 128;
/// Columns further apart than this are unlikely to meet in the first cache.
const FAR: u32 = 4096;
/// Enough groups to fill a large GPU, and few enough for the host to combine their results.
const MAX_GROUPS: usize = 4096;

#[derive(Clone, Copy, Pod, Zeroable, Value)]
#[repr(C)]
pub(super) struct Survey {
    pub(super) entries: u32,
    pub(super) entries_in_short_rows: u32,
    /// The entries in rows whose columns reach further than the cache holds.
    pub(super) scattered_entries: u32,
    /// The entries in short rows whose columns, a quarter and three quarters along, are both far from those of the row before.
    pub(super) unrelated_entries: u32,
    pub(super) empty_rows: u32,
    pub(super) long_rows: u32,
    /// The rows that are as long as the one before, and begin and end one column further right.
    pub(super) shifted_rows: u32,
    /// The sum over the slices of the length of their longest row, and of their longest short row.
    pub(super) widths: u32,
    pub(super) short_widths: u32,
    pub(super) longest_row: u32,
    pub(super) last_column: u32,
}

const NOTHING: Survey = Survey {
    entries: 0,
    entries_in_short_rows: 0,
    scattered_entries: 0,
    unrelated_entries: 0,
    empty_rows: 0,
    long_rows: 0,
    shifted_rows: 0,
    widths: 0,
    short_widths: 0,
    longest_row: 0,
    last_column: 0,
};

impl Survey {
    /// The cache holds `cached_columns` elements of `x`.
    pub(super) async fn of(set_up: &SetUp, rows: &Spans<'_>, cached_columns: u32) -> Result<Self> {
        let queue = &set_up.queue;
        let Spans { columns, first_column, firsts, ends, .. } = rows;
        let mut parts = queue.alloc(rows.len().div_ceil(LANES).min(MAX_GROUPS))?;
        let kernel = survey_slices::load(set_up.device()).await?;
        kernel.launch(queue, cached_columns, *first_column, firsts, ends, *columns, &mut parts)?;
        Ok(queue.download(&parts)?.await?.iter().copied().fold(NOTHING, merged))
    }
}

#[helper]
#[inline(always)]
fn merged(left: Survey, right: Survey) -> Survey {
    Survey {
        entries: left.entries + right.entries,
        entries_in_short_rows: left.entries_in_short_rows + right.entries_in_short_rows,
        scattered_entries: left.scattered_entries + right.scattered_entries,
        unrelated_entries: left.unrelated_entries + right.unrelated_entries,
        empty_rows: left.empty_rows + right.empty_rows,
        long_rows: left.long_rows + right.long_rows,
        shifted_rows: left.shifted_rows + right.shifted_rows,
        widths: left.widths + right.widths,
        short_widths: left.short_widths + right.short_widths,
        longest_row: left.longest_row.max(right.longest_row),
        last_column: left.last_column.max(right.last_column),
    }
}

/// Whether a row is far from the one before, this many quarters along both. They have entries.
#[helper]
fn is_far(quarters: u32, row: usize, firsts: &[u32], ends: &[u32], columns: &[u32]) -> bool {
    let own = firsts[row] + (ends[row] - firsts[row]) / 4 * quarters;
    let before = firsts[row - 1] + (ends[row - 1] - firsts[row - 1]) / 4 * quarters;
    columns[own as usize].abs_diff(columns[before as usize]) > FAR
}

/// Each group takes a run of slices.
#[kernel]
pub(super) fn survey_slices(
    group: Group<LANES>,
    cached_columns: u32,
    first_column: u32,
    firsts: &[u32],
    ends: &[u32],
    columns: &[u32],
    #[each] survey: &mut Survey,
) {
    let slices = firsts.len().div_ceil(LANES);
    let share = slices.div_ceil(group.count());
    let mut of_rows = group.each(|_| NOTHING);
    let mut of_slices = NOTHING;
    for slice in group.index() * share..slices.min((group.index() + 1) * share) {
        let lens = group.each(|lane| {
            let row = slice * LANES + lane.index();
            let len = if row < firsts.len() { ends[row] - firsts[row] } else { 0 };
            let short_len = if len <= SHORT_ROW { len } else { 0 };
            let mut own = NOTHING;
            own.entries = len;
            own.entries_in_short_rows = short_len;
            own.empty_rows = u32::from(row < firsts.len() && len == 0);
            own.long_rows = u32::from(len > SHORT_ROW);
            own.longest_row = len;
            if len > 0 {
                let last = columns[ends[row] as usize - 1];
                own.last_column = last - first_column;
                own.scattered_entries =
                    if last - columns[firsts[row] as usize] > cached_columns { len } else { 0 };
                if row > 0
                    && ends[row - 1] > firsts[row - 1]
                    && is_far(1, row, firsts, ends, columns)
                    && is_far(3, row, firsts, ends, columns)
                {
                    own.unrelated_entries = short_len;
                }
                if row > 0 && ends[row - 1] - firsts[row - 1] == len {
                    let begins_shifted =
                        columns[firsts[row] as usize] == columns[firsts[row - 1] as usize] + 1;
                    own.shifted_rows =
                        u32::from(begins_shifted && last == columns[ends[row - 1] as usize - 1] + 1);
                }
            }
            of_rows[lane] = merged(of_rows[lane], own);
            (len, short_len)
        });
        let (width, short_width) =
            group.reduce(&lens, |left, right| (left.0.max(right.0), left.1.max(right.1)));
        of_slices.widths += width;
        of_slices.short_widths += short_width;
    }
    let all = group.reduce(&of_rows, |left, right| merged(left, right));
    *survey = merged(all, of_slices);
}
