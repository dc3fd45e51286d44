//! A block's rows on the host.

use std::ops::Range;

use rayon::prelude::*;
use wakeline_core::Result;

use super::LANES;
use crate::csr::build;

/// Each row's columns increase.
pub(crate) struct LocalRows<T> {
    pub(crate) offsets: Vec<usize>,
    /// Each is below [`Partition::MAX_LOCAL`](crate::Partition::MAX_LOCAL).
    pub(crate) columns: Vec<u32>,
    pub(crate) values: Vec<T>,
    /// The element of `y` that each row goes to, in increasing order, if that is not the row's own number.
    pub(crate) targets: Option<Vec<u32>>,
}

impl<T> LocalRows<T> {
    pub(crate) fn empty() -> Self {
        Self { offsets: vec![0], columns: Vec::new(), values: Vec::new(), targets: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(crate) fn entries(&self, row: usize) -> Range<usize> {
        self.offsets[row]..self.offsets[row + 1]
    }

    /// The entries of the row that goes to `target`, if there is one.
    pub(crate) fn entries_for(&self, target: usize) -> Range<usize> {
        let row = self
            .targets
            .as_ref()
            .map_or(Some(target), |targets| targets.binary_search(&(target as u32)).ok());
        row.map_or(0..0, |row| self.entries(row))
    }

    pub(super) fn rows_of_slice(&self, slice: usize) -> Range<usize> {
        slice * LANES..self.len().min((slice + 1) * LANES)
    }

    /// The length of a slice's longest row.
    pub(super) fn slice_width(&self, slice: usize) -> usize {
        self.rows_of_slice(slice).map(|row| self.entries(row).len()).max().unwrap_or(0)
    }

    /// The same, with only the rows that have entries.
    pub(crate) fn without_empty_rows(mut self) -> Self {
        let kept = (0..self.len()).into_par_iter().filter(|&row| self.offsets[row] < self.offsets[row + 1]);
        self.targets =
            Some(kept.map(|row| self.targets.as_ref().map_or(row as u32, |targets| targets[row])).collect());
        self.offsets.dedup();
        self
    }
}

impl<T: Copy + Default + Send + Sync> LocalRows<T> {
    /// The same with each row in order of column, as ghosts are not if their owners have several ranges.
    pub(crate) fn sorted(mut self) -> Self {
        for row in 0..self.len() {
            let entries = self.entries(row);
            let columns = &mut self.columns[entries.clone()];
            let values = &mut self.values[entries];
            if !columns.is_sorted() {
                let mut pairs: Vec<_> = columns.iter().copied().zip(values.iter().copied()).collect();
                pairs.sort_unstable_by_key(|pair| pair.0);
                columns
                    .iter_mut()
                    .zip(values)
                    .zip(pairs)
                    .for_each(|((column, value), pair)| (*column, *value) = pair);
            }
        }
        self
    }

    /// The same rows with only some entries. `pick` takes an entry's row and column, and gives its new column if it stays.
    pub(crate) fn select(&self, pick: impl Fn(usize, u32) -> Option<u32> + Sync) -> Result<Self> {
        let (offsets, columns, values) = build(
            self.len(),
            || (),
            |(), row, entries| {
                entries.extend(
                    self.entries(row)
                        .filter_map(|entry| Some((pick(row, self.columns[entry])?, self.values[entry]))),
                );
            },
        )?;
        Ok(Self { offsets, columns, values, targets: self.targets.clone() })
    }
}
