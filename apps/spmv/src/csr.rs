//! Rows in compressed form, on the host.

use rayon::prelude::*;
use wakeline_core::{Error, Result};
use wakeline_formats::host_memory::{Shortage, collected, filled, parts, reserve};

use crate::device_csr::SetUp;
use crate::scalar::{add_compensated, is_in_range, out_of_range};
use crate::{Partition, Scalar, ensure};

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

impl<T: Copy + Default + Send + Sync> CsrRows<T> {
    /// Makes `rows` rows in parallel. `fill` pushes the entries of one.
    pub(crate) fn build(rows: usize, fill: impl Fn(usize, &mut Vec<(u64, T)>) + Sync) -> Result<Self> {
        let run = rows.div_ceil(4 * rayon::current_num_threads()).max(1024);
        let mut offsets = filled(0, rows + 1)?;
        let of_run = |(index, ends): (usize, &mut [usize])| {
            let mut row = Vec::new();
            let mut entries = (Vec::new(), Vec::new());
            for (end, number) in ends.iter_mut().zip(index * run..) {
                fill(number, &mut row);
                reserve(&mut entries.0, row.len())?;
                reserve(&mut entries.1, row.len())?;
                entries.0.extend(row.iter().map(|entry| entry.0));
                entries.1.extend(row.drain(..).map(|entry| entry.1));
                *end = entries.0.len();
            }
            Ok(entries)
        };
        let runs: Vec<(Vec<u64>, Vec<T>)> =
            offsets[1..].par_chunks_mut(run).enumerate().map(of_run).collect::<Result<_, Shortage>>()?;

        let lens = runs.iter().map(|run| run.0.len());
        let starts: Vec<_> =
            lens.clone().scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect();
        offsets[1..]
            .par_chunks_mut(run)
            .zip(starts)
            .for_each(|(ends, start)| ends.iter_mut().for_each(|end| *end += start));
        let mut columns = filled(0, offsets[rows])?;
        let mut values = filled(T::default(), offsets[rows])?;
        (parts(&mut columns, lens.clone()), parts(&mut values, lens), runs).into_par_iter().for_each(
            |(columns, values, run)| {
                columns.copy_from_slice(&run.0);
                values.copy_from_slice(&run.1);
            },
        );
        Ok(Self { offsets, columns, values })
    }

    /// The columns and values of one row.
    pub(crate) fn row(&self, row: usize) -> impl Iterator<Item = (u64, T)> + Clone {
        let entries = self.offsets[row]..self.offsets[row + 1];
        self.columns[entries.clone()].iter().copied().zip(self.values[entries].iter().copied())
    }

    /// The same rows with other values.
    pub(crate) fn map<U: Send>(self, convert: impl Fn(T) -> U + Send + Sync) -> Result<CsrRows<U>> {
        let values = collected(self.values.into_par_iter().map(convert))?;
        Ok(CsrRows { offsets: self.offsets, columns: self.columns, values })
    }
}

impl CsrRows<f64> {
    /// The same rows in `T`, unless a value is outside its range. They are those that `partition` gives to `rank`.
    pub(crate) fn narrowed<T: Scalar>(self, partition: &Partition, rank: usize) -> Result<CsrRows<T>> {
        if let Some(entry) = self.values.par_iter().position_first(|&value| !is_in_range::<T>(value)) {
            let local = self.offsets.partition_point(|&start| start <= entry) - 1;
            let row = partition.indices(rank).nth(local).expect("the partition has these rows");
            let place = format!("row {row} and column {}", self.columns[entry]);
            return Err(Error::InvalidArgument(out_of_range(self.values[entry], &place)));
        }
        self.map(T::from_f64)
    }
}

impl<T: Scalar> CsrRows<T> {
    /// Checks that these are `rows` rows.
    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        check_offsets(&self.offsets, rows, [self.columns.len(), self.values.len()])
    }

    /// Sorts each row by column, and sums the entries of a column in their given order.
    pub(crate) fn sum_duplicates(&mut self) {
        let Self { offsets, columns, values } = self;
        let is_tidy = |row: &[u64]| row.is_sorted_by(|left, right| left < right);
        if offsets.par_windows(2).all(|pair| is_tidy(&columns[pair[0]..pair[1]])) {
            return;
        }
        let mut kept = 0;
        let mut start = 0;
        let mut row = Vec::new();
        for end in &mut offsets[1..] {
            row.clear();
            row.extend((start..*end).map(|entry| (columns[entry], values[entry])));
            row.sort_by_key(|&(column, _)| column);
            for repeats in row.chunk_by(|left, right| left.0 == right.0) {
                columns[kept] = repeats[0].0;
                values[kept] =
                    repeats.iter().map(|entry| entry.1).fold((T::ZERO, T::ZERO), add_compensated).0;
                kept += 1;
            }
            start = std::mem::replace(end, kept);
        }
        columns.truncate(kept);
        values.truncate(kept);
    }
}

/// Checks the offsets of `rows` rows, which come with these numbers of columns and of values.
pub(crate) fn check_offsets(offsets: &[usize], rows: usize, lens: [usize; 2]) -> Result<()> {
    ensure!(offsets.len() == rows + 1, "{} offsets were given for this rank's {rows} rows", offsets.len());
    ensure!(offsets[0] == 0, "the first row starts at entry {}, not 0", offsets[0]);
    let falling = offsets.par_windows(2).position_first(|pair| pair[0] > pair[1]);
    ensure!(falling.is_none(), "local row {} ends before it starts", falling.unwrap_or(0));
    let entries = offsets[rows];
    ensure!(lens == [entries; 2], "the rows have {entries} entries, but {lens:?} columns and values");
    SetUp::check_entries(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_columns_are_summed_and_zeros_kept() {
        let mut rows = CsrRows {
            offsets: vec![0, 4, 4, 6],
            columns: vec![7, 2, 7, 5, 1, 1],
            values: vec![1.0, 2.0, 3.0, 0.0, 4.0, -4.0],
        };

        rows.sum_duplicates();

        assert_eq!(
            rows,
            CsrRows {
                offsets: vec![0, 3, 3, 4],
                columns: vec![2, 5, 7, 1],
                values: vec![2.0, 0.0, 4.0, 0.0]
            }
        );
    }

    #[test]
    fn rows_that_do_not_fit_together_are_refused() {
        let refusal = |offsets: &[usize]| {
            CsrRows { offsets: offsets.to_vec(), columns: vec![0, 1], values: vec![1.0, 1.0] }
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
