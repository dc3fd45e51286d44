//! The stored elements of a sparse matrix.

use bytemuck::{Pod, Zeroable};

use crate::scalar::Scalar;

/// One stored element of a real matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Entry {
    /// The row, from 0.
    pub row: u64,
    /// The column, from 0.
    pub column: u64,
    /// The value; 1 in a pattern file.
    pub value: f64,
}

/// One stored element of a complex matrix.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct ComplexEntry {
    /// The row, from 0.
    pub row: u64,
    /// The column, from 0.
    pub column: u64,
    /// The real part, then the imaginary part.
    pub value: [f64; 2],
}

/// An [`Entry`] or a [`ComplexEntry`].
pub(crate) trait MatrixEntry: Copy + Send + Sync {
    type Value: Scalar;

    fn new(position: [u64; 2], value: Self::Value) -> Self;

    /// The row and the column.
    fn position(self) -> [u64; 2];

    fn value(self) -> Self::Value;

    /// Sets the row if `axis` is 0, and the column if it is 1.
    fn set_index(&mut self, axis: usize, index: u64) {
        let mut position = self.position();
        position[axis] = index;
        *self = Self::new(position, self.value());
    }
}

macro_rules! matrix_entry {
    ($entry:ty, $value:ty) => {
        impl MatrixEntry for $entry {
            type Value = $value;

            #[inline]
            fn new([row, column]: [u64; 2], value: $value) -> Self {
                Self { row, column, value }
            }

            #[inline]
            fn position(self) -> [u64; 2] {
                [self.row, self.column]
            }

            #[inline]
            fn value(self) -> $value {
                self.value
            }
        }
    };
}

matrix_entry!(Entry, f64);
matrix_entry!(ComplexEntry, [f64; 2]);
