//! Whether a block's short rows gain from a copy in the [column-sorted format](super::sorted), and how it is cut into strips.
//!
//! The limits are from an H100, with 16 random columns in a row. Sorting gained 1.35× with a million columns or four million, nothing with
//! 256,000, which the first cache partly holds, and hardly anything in `f64`, where a strip has half the rows and a line half the elements.

use wakeline_core::{Device, DeviceKind, Dialect, Space};

use super::sorted_kernel::{GROUP, STRIP_ROWS};
use super::sorted_layout::{BUCKET_COLUMNS, Buckets};
use super::survey::Survey;

const MIN_COLUMNS: u32 = 1 << 19;
/// The elements of `f32` in a cache line.
const LINE: usize = 32;
/// With fewer entries of a strip for each line of `x`, too few of them share one.
const MIN_ENTRIES_A_LINE: f64 = 0.6;
/// With fewer rows in a strip, a batch takes too many rounds.
const MIN_STRIP_ROWS: usize = 1024;
/// A column, a label and a value.
const ENTRY_BYTES: u64 = 12;
/// The copy takes at most one part in this many of the device's memory.
const MEMORY_SHARE: u64 = 32;
/// It may take this much even if that size is not known.
const ALWAYS_BYTES: u64 = 64 << 20;
/// Up to this, the weights of all rows add up within 32 bits.
const MAX_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Strips have equal weights. A row weighs as much as it has entries, but at least this, which bounds a strip's rows.
    pub(super) min_weight: u32,
    columns: u32,
    compute_units: usize,
}

impl Plan {
    /// `None` unless the copy pays. The survey is of all the block's `rows`, whatever their lengths.
    pub(super) fn of(device: &Device, survey: Survey, rows: usize, value_bytes: usize) -> Option<Self> {
        let info = device.info();
        let limits = &info.capabilities;
        let suits_device = info.kind == DeviceKind::Gpu
            && limits.dialect != Dialect::Host
            && limits.max_group_size as usize >= GROUP
            && limits.max_shared_bytes >= 48 << 10;
        let entries = survey.entries_in_short_rows;
        let has_room = device.budget(Space::Device).is_none()
            && ENTRY_BYTES * u64::from(entries)
                <= (limits.memory_bytes / MEMORY_SHARE).clamp(ALWAYS_BYTES, MAX_BYTES);
        let columns = survey.last_column + 1;
        let is_scattered = columns >= MIN_COLUMNS && survey.unrelated_entries > entries / 4 * 3;
        if !(value_bytes == size_of::<f32>() && suits_device && has_room && is_scattered) {
            return None;
        }

        let min_weight = 2 * entries.div_ceil(rows as u32);
        let plan = Self { min_weight, columns, compute_units: limits.compute_units.max(1) as usize };
        let strips = plan.strips(rows);
        let entries_a_line = f64::from(entries) / strips as f64 / (columns as usize / LINE) as f64;
        (entries_a_line >= MIN_ENTRIES_A_LINE && rows / strips >= MIN_STRIP_ROWS).then_some(plan)
    }

    /// The strips for this many rows of the least weight. Every compute unit gets as many, and at least two.
    fn strips(self, rows: usize) -> usize {
        rows.div_ceil(STRIP_ROWS).div_ceil(self.compute_units).max(2) * self.compute_units
    }

    /// No strip has more than [`STRIP_ROWS`] rows, since no more of them start within its weight.
    pub(super) fn buckets(self, total_weight: usize, first_column: u32) -> Buckets {
        let strips = self.strips(total_weight.div_ceil(self.min_weight as usize));
        Buckets {
            strips: strips as u32,
            strip_weight: total_weight.div_ceil(strips) as u32,
            in_a_strip: self.columns.div_ceil(BUCKET_COLUMNS),
            first_column,
        }
    }
}
