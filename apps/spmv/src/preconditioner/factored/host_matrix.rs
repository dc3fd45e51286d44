//! A square matrix in compressed rows on one host, and its ordering.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::SymbolicSparseColMatRef;
use faer::sparse::linalg::amd;
use wakeline_core::{Error, Result};
use wakeline_formats::host_memory::{Shortage, check};

/// Rows that are made one after another.
pub(super) struct HostMatrix {
    pub(super) offsets: Vec<usize>,
    pub(super) columns: Vec<usize>,
    pub(super) values: Vec<f64>,
}

/// What the rows have been multiplied by, and the columns.
pub(super) type Scales = (Vec<f64>, Vec<f64>);

/// An order of elimination that makes little fill, by approximate minimum degree on the pattern of A + Aᵀ.
pub(super) struct Ordering {
    /// The row that comes at each place, and each row's place.
    pub(super) rows: Vec<usize>,
    pub(super) places: Vec<usize>,
    /// The entries of a complete Cholesky factor in this order.
    pub(super) factor_entries: f64,
}

impl HostMatrix {
    pub(super) fn empty() -> Self {
        Self { offsets: vec![0], columns: Vec::new(), values: Vec::new() }
    }

    pub(super) fn push_row(&mut self, entries: impl IntoIterator<Item = (usize, f64)>) {
        for (column, value) in entries {
            self.columns.push(column);
            self.values.push(value);
        }
        self.offsets.push(self.columns.len());
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub(super) fn row(&self, row: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let entries = self.offsets[row]..self.offsets[row + 1];
        self.columns[entries.clone()].iter().copied().zip(self.values[entries].iter().copied())
    }

    /// An entry, or zero if there is none. The row is in order of column.
    pub(super) fn entry(&self, row: usize, column: usize) -> f64 {
        let start = self.offsets[row];
        self.columns[start..self.offsets[row + 1]]
            .binary_search(&column)
            .map_or(0.0, |at| self.values[start + at])
    }

    /// Each of its rows is in order of column.
    pub(super) fn transposed(&self) -> Self {
        let mut offsets = vec![0; self.len() + 1];
        for &column in &self.columns {
            offsets[column + 1] += 1;
        }
        for row in 0..self.len() {
            offsets[row + 1] += offsets[row];
        }
        let mut next = offsets.clone();
        let mut transpose =
            Self { offsets, columns: vec![0; self.columns.len()], values: self.values.clone() };
        for row in 0..self.len() {
            for (column, value) in self.row(row) {
                transpose.columns[next[column]] = row;
                transpose.values[next[column]] = value;
                next[column] += 1;
            }
        }
        transpose
    }

    /// Divides each row by its largest magnitude, and then each column.
    pub(super) fn equilibrate(&mut self) -> Scales {
        let invert = |size: f64| if size.recip().is_finite() { size.recip() } else { 1.0 };
        let size = |row| self.row(row).fold(0.0, |size, (_, value)| value.abs().max(size));
        let of_rows: Vec<_> = (0..self.len()).map(size).map(invert).collect();
        let mut sizes = vec![0.0; self.len()];
        for (row, factor) in of_rows.iter().enumerate() {
            for (column, value) in self.row(row) {
                sizes[column] = (factor * value).abs().max(sizes[column]);
            }
        }
        let of_columns: Vec<_> = sizes.into_iter().map(invert).collect();
        self.scale(&of_rows, &of_columns);
        (of_rows, of_columns)
    }

    pub(super) fn scale(&mut self, of_rows: &[f64], of_columns: &[f64]) {
        for (ends, factor) in self.offsets.windows(2).zip(of_rows) {
            for entry in ends[0]..ends[1] {
                self.values[entry] = self.values[entry] * factor * of_columns[self.columns[entry]];
            }
        }
    }

    /// The pattern of the transpose, by columns. The rows are in order of column.
    pub(super) fn pattern_of_transpose(&self) -> SymbolicSparseColMatRef<'_, usize> {
        SymbolicSparseColMatRef::new_checked(self.len(), self.len(), &self.offsets, None, &self.columns)
    }

    /// The rows are in order of column.
    pub(super) fn ordering(&self) -> Result<Ordering> {
        let mut rows = vec![0; self.len()];
        let mut places = vec![0; self.len()];
        let needs = amd::order_scratch::<usize>(self.len(), self.columns.len());
        check(needs.size_bytes())?;
        let mut scratch =
            MemBuffer::try_new(needs).map_err(|_| Shortage::of_allocator(needs.size_bytes()))?;
        let pattern = self.pattern_of_transpose();
        let counts =
            amd::order(&mut rows, &mut places, pattern, Default::default(), MemStack::new(&mut scratch))
                .map_err(|error| Error::Data(format!("the matrix could not be ordered: {error}")))?;
        Ok(Ordering { rows, places, factor_entries: counts.n_div + self.len() as f64 })
    }
}
