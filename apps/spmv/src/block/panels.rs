//! Cuts a block with scattered columns into panels, each of which reads only as much of `x` as stays in the cache.

use super::LocalRows;
use crate::Scalar;

/// Each panel updates `y` again, which pays only if a row has this many entries in it on average.
const LEAST_ENTRIES_A_ROW: usize = 4;

/// Returns the panels in order of column. The first keeps every row.
///
/// An H100 reports 50 MB, in two halves that each keep their own copy of a line. There, gathering from 32 MB took
/// 0.82 ms, from two panels of 16 MB 0.64 ms, and from more panels hardly less.
pub(super) fn cut<T: Scalar>(mut rows: LocalRows<T>, cache_bytes: u64) -> Vec<LocalRows<T>> {
    let columns = rows.columns.iter().max().map_or(0, |&last| last as usize + 1);
    let widest = (cache_bytes * 2 / 5) as usize / size_of::<T>();
    let count = if widest == 0 { 1 } else { columns.div_ceil(widest) };
    if count <= 1 || count * LEAST_ENTRIES_A_ROW * rows.len() > rows.columns.len() {
        return vec![rows];
    }
    let width = columns.div_ceil(count) as u32;
    let mut later: Vec<_> = (1..count).map(|_| LocalRows::sparse()).collect();
    rows.move_entries(&mut later, |column| Some(((column / width).checked_sub(1)? as usize, column)));
    [rows].into_iter().chain(later.into_iter().filter(|panel| panel.len() > 0)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows 5 and 9 of `y`, with the columns 0..12 and 20..36.
    fn cut_for(cache_bytes: u64) -> Vec<LocalRows<f64>> {
        let columns: Vec<_> = (0..12).chain(20..36).collect();
        let values = columns.iter().map(|&column| f64::from(column)).collect();
        cut(LocalRows { offsets: vec![0, 12, 28], columns, values, targets: Some(vec![5, 9]) }, cache_bytes)
    }

    #[test]
    fn later_panels_have_only_the_rows_that_reach_them() {
        let panels = cut_for(12 * 8 * 5 / 2);

        let shapes: Vec<_> =
            panels.iter().map(|panel| (&panel.offsets[..], panel.targets.as_deref().unwrap())).collect();
        assert_eq!(shapes, [(&[0, 12, 12][..], &[5, 9][..]), (&[0, 4], &[9]), (&[0, 12], &[9])]);
        assert_eq!(
            (&panels[1].columns[..], &panels[1].values[..]),
            (&[20, 21, 22, 23][..], &[20.0, 21.0, 22.0, 23.0][..])
        );
    }

    #[test]
    fn a_block_stays_whole_if_x_fits_or_the_panels_would_be_thin() {
        assert_eq!([0, 100, 720].map(|cache_bytes| cut_for(cache_bytes).len()), [1; 3]);
    }
}
