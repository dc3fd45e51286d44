//! Divides a block into panels that add up to it, and gives each the format that suits it.

use rayon::prelude::*;
use wakeline_core::Result;

use super::sliced_layout::MAX_WIDTH;
use super::{Format, LANES, LocalRows};
use crate::Scalar;

/// One thread walks each row of a slice. Beyond this length, a slice must be a small share of the work.
const SHORT_ROW: usize = 128;
/// About the slices that a large GPU runs at once.
const RESIDENT_SLICES: usize = 4096;
/// An idle lane moves no bytes, but it has no loads in flight either.
const MAX_LANES_AN_ENTRY: f64 = 2.5;
/// Each panel updates `y` again, which pays only if a row has this many entries in it on average.
const MIN_ENTRIES_A_ROW: usize = 4;

/// There is at least one. Only the first can have all the rows.
pub(super) fn divide<T: Scalar>(rows: LocalRows<T>, cache_bytes: u64) -> Result<Vec<(LocalRows<T>, Format)>> {
    let mut panels = Vec::new();
    for part in set_long_rows_apart(rows)? {
        for rows in cut_columns(part, cache_bytes)? {
            let empty_rows = rows.offsets.par_windows(2).filter(|ends| ends[0] == ends[1]).count();
            let is_first = panels.is_empty();
            if is_first || !rows.columns.is_empty() {
                let drops_rows = 2 * empty_rows > rows.len() && !rows.columns.is_empty();
                let rows = if drops_rows { rows.without_empty_rows() } else { rows };
                let format = if suits_slices(&rows, usize::MAX) { Format::Sliced } else { Format::Balanced };
                panels.push((rows, format));
            }
        }
    }
    Ok(panels)
}

/// Whether the rows of up to `longest` entries would keep enough of their slices' lanes busy.
fn suits_slices<T: Sync>(rows: &LocalRows<T>, longest: usize) -> bool {
    let of_slice = |slice| {
        let lens = rows.rows_of_slice(slice).map(|row| rows.entries(row).len()).filter(|&len| len <= longest);
        let width = lens.clone().max().unwrap_or(0);
        (lens.map(|len| len.max(1)).sum::<usize>(), width, width)
    };
    let slices = (0..rows.len().div_ceil(LANES)).into_par_iter().map(of_slice);
    let (entries, total, widest) = slices.reduce(|| (0, 0, 0), |a, b| (a.0 + b.0, a.1 + b.1, a.2.max(b.2)));
    (LANES * total) as f64 <= MAX_LANES_AN_ENTRY * entries as f64
        && widest <= (total / RESIDENT_SLICES).clamp(SHORT_ROW, MAX_WIDTH)
}

/// Two parts if only a few long rows keep the others from being sliced.
fn set_long_rows_apart<T: Scalar>(rows: LocalRows<T>) -> Result<Vec<LocalRows<T>>> {
    let is_long = |row| rows.entries(row).len() > SHORT_ROW;
    let long_rows = (0..rows.len()).into_par_iter().filter(|&row| is_long(row)).count();
    if long_rows == 0
        || LANES * long_rows > rows.len()
        || suits_slices(&rows, usize::MAX)
        || !suits_slices(&rows, SHORT_ROW)
    {
        return Ok(vec![rows]);
    }
    let part = |long| rows.select(|row, column| (is_long(row) == long).then_some(column));
    Ok(vec![part(false)?, part(true)?.without_empty_rows()])
}

/// Cuts rows with scattered columns into parts, in order of column, each of which reads only as much of `x` as stays in the cache.
///
/// An H100 reports 50 MB, in two halves that each keep their own copy of a line. There, gathering from 32 MB took
/// 0.82 ms, from two panels of 16 MB 0.64 ms, and from more panels hardly less.
fn cut_columns<T: Scalar>(rows: LocalRows<T>, cache_bytes: u64) -> Result<Vec<LocalRows<T>>> {
    let widest = (cache_bytes * 2 / 5) as usize / size_of::<T>();
    let of_row = |ends: &[usize]| match &rows.columns[ends[0]..ends[1]] {
        row @ [first, .., last] if (last - first) as usize > widest => (row.len(), *last),
        row => (0, row.last().copied().unwrap_or(0)),
    };
    let (scattered, last) =
        rows.offsets.par_windows(2).map(of_row).reduce(|| (0, 0), |a, b| (a.0 + b.0, a.1.max(b.1)));
    let count = if widest == 0 { 1 } else { (last as usize + 1).div_ceil(widest) };
    if count <= 1
        || 2 * scattered < rows.columns.len()
        || count * MIN_ENTRIES_A_ROW * rows.len() > rows.columns.len()
    {
        return Ok(vec![rows]);
    }
    let width = (last + 1).div_ceil(count as u32);
    (0..count as u32)
        .map(|part| rows.select(|_, column| (column / width == part).then_some(column)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn panels(
        rows: impl Iterator<Item = Vec<u32>>,
        cache_bytes: u64,
    ) -> Vec<(Format, usize, Option<Vec<u32>>)> {
        let mut all = LocalRows::<f64>::empty();
        for row in rows {
            all.columns.extend(row);
            all.offsets.push(all.columns.len());
        }
        all.values = vec![1.0; all.columns.len()];
        divide(all, cache_bytes)
            .unwrap()
            .into_iter()
            .map(|(rows, format)| (format, rows.columns.len(), rows.targets))
            .collect()
    }

    #[test]
    fn a_few_long_rows_get_a_panel_of_their_own() {
        let rows = (0..64).map(|row| if row == 9 { (0..500).collect() } else { vec![row, row + 1] });
        assert_eq!(panels(rows, 0), [(Format::Sliced, 126, None), (Format::Balanced, 500, Some(vec![9]))]);
    }

    #[test]
    fn rows_are_left_out_if_most_are_empty() {
        let rows = (0..320).map(|row| if row % 10 == 3 { vec![row, row + 7] } else { vec![] });
        assert_eq!(panels(rows, 0), [(Format::Sliced, 64, Some((3..320).step_by(10).collect()))]);
    }

    #[test]
    fn only_scattered_columns_beyond_the_cache_are_cut() {
        let scattered = || (0..32).map(|row| (0..12).map(|place| 100 * place + row).collect());
        let banded = (0..1200).map(|row| (row..row + 12).collect());
        let for_400_columns = 400 * 8 * 5 / 2;

        assert_eq!(panels(scattered(), for_400_columns), vec![(Format::Sliced, 128, None); 3]);
        assert_eq!(panels(banded, for_400_columns).len(), 1);
        assert_eq!([0, 1000, 100_000].map(|cache_bytes| panels(scattered(), cache_bytes).len()), [1; 3]);
    }
}
