//! Rows in compressed form, on the host.

use rayon::prelude::*;
use wakeline_core::{Error, Result};

use crate::ensure;

/// The rows that one rank owns, in local order, with global column indices.
///
/// Row `i` has the entries `offsets[i]..offsets[i + 1]`. Its columns may be in any order, and entries that repeat
/// a column are summed.
#[derive(Clone, Debug, PartialEq)]
pub struct CsrRows<T> {
    /// Where each row starts, and then the number of entries.
    pub offsets: Vec<usize>,
    /// The column of each entry.
    pub columns: Vec<u64>,
    /// The value of each entry.
    pub values: Vec<T>,
}

/// An empty vector with room for `len` elements, or an error if the host lacks the memory.
pub(crate) fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map_err(|_| {
        Error::System(format!("out of host memory: no room for {len} elements of {} bytes", size_of::<T>()))
    })?;
    Ok(vector)
}

/// `len` copies of `value`, or an error if the host lacks the memory.
pub(crate) fn filled<T: Clone + Send>(value: T, len: usize) -> Result<Vec<T>> {
    let mut vector = with_room(len)?;
    vector.par_extend(rayon::iter::repeat_n(value, len));
    Ok(vector)
}

impl<T: Copy + Send + Sync + std::ops::AddAssign> CsrRows<T> {
    /// Checks that these are `rows` rows.
    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        let Self { offsets, columns, values } = self;
        ensure!(
            offsets.len() == rows + 1,
            "{} offsets were given for this rank's {rows} rows",
            offsets.len()
        );
        ensure!(offsets[0] == 0, "the first row starts at entry {}, not 0", offsets[0]);
        let falling = offsets.windows(2).position(|pair| pair[0] > pair[1]);
        ensure!(falling.is_none(), "local row {} ends before it starts", falling.unwrap_or(0));
        let (entries, lens) = (offsets[rows], [columns.len(), values.len()]);
        ensure!(lens == [entries; 2], "the rows have {entries} entries, but {lens:?} columns and values");
        Ok(())
    }

    /// Sorts each row by column, and sums the entries of a column in their given order.
    pub(crate) fn sum_duplicates(&mut self) {
        let Self { offsets, columns, values } = self;
        let is_tidy = |row: &[u64]| row.is_sorted_by(|left, right| left < right);
        if offsets.par_windows(2).all(|pair| is_tidy(&columns[pair[0]..pair[1]])) {
            return;
        }
        let (mut kept, mut start, mut row) = (0, 0, Vec::new());
        for end in &mut offsets[1..] {
            row.clear();
            row.extend((start..*end).map(|entry| (columns[entry], values[entry])));
            row.sort_by_key(|&(column, _)| column);
            for repeats in row.chunk_by(|left, right| left.0 == right.0) {
                (columns[kept], values[kept]) = repeats[0];
                repeats[1..].iter().for_each(|&(_, value)| values[kept] += value);
                kept += 1;
            }
            start = std::mem::replace(end, kept);
        }
        columns.truncate(kept);
        values.truncate(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_columns_are_summed_and_zeros_kept() {
        let mut rows = CsrRows {
            offsets: vec![0, 4, 4, 6],
            columns: vec![7, 2, 7, 5, 1, 1],
            values: vec![1, 2, 3, 0, 4, -4],
        };

        rows.sum_duplicates();

        assert_eq!(
            rows,
            CsrRows { offsets: vec![0, 3, 3, 4], columns: vec![2, 5, 7, 1], values: vec![2, 0, 4, 0] }
        );
    }

    #[test]
    fn rows_that_do_not_fit_together_are_refused() {
        let refusal = |offsets: &[usize]| {
            CsrRows { offsets: offsets.to_vec(), columns: vec![0, 1], values: vec![1, 1] }
                .check(2)
                .unwrap_err()
                .to_string()
        };
        assert_eq!(refusal(&[0, 2]), "2 offsets were given for this rank's 2 rows");
        assert_eq!(refusal(&[1, 1, 2]), "the first row starts at entry 1, not 0");
        assert_eq!(refusal(&[0, 3, 2]), "local row 1 ends before it starts");
        assert_eq!(refusal(&[0, 1, 3]), "the rows have 3 entries, but [2, 2] columns and values");
    }
}
