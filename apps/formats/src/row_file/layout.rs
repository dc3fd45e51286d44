//! Where each value lies in the data that follows a header.

use crate::encoding::Encoding;
use crate::error::Parsed;
use crate::raw_format::COUNT_BYTES;

/// The most values in a row. It keeps a damaged header from making a caller allocate gigabytes for one.
pub(crate) const MAX_DIMS: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Row after row.
    Packed,
    /// Row after row, each after its count of values.
    Prefixed,
    /// Column after column.
    Columns,
}

pub(super) struct Layout {
    pub(super) rows: u64,
    pub(super) dims: usize,
    pub(super) encoding: Encoding,
    pub(super) order: Order,
}

impl Layout {
    /// Checks a shape. The caller sees to it that the bytes of so many values can be counted in a `u64`.
    pub(super) fn new(rows: u64, dims: i128, encoding: Encoding, order: Order) -> Parsed<Self> {
        if rows == 0 {
            return Err("the file has no rows".into());
        }
        match usize::try_from(dims) {
            Ok(dims @ 1..=MAX_DIMS) => Ok(Self { rows, dims, encoding, order }),
            _ => {
                Err(format!("the file declares {dims} values in a row, but a row must have 1 to {MAX_DIMS}"))
            }
        }
    }

    /// The bytes in a row as it is handed out.
    pub(super) fn row_bytes(&self) -> usize {
        self.dims * self.encoding.dtype.size()
    }

    /// The bytes that are stored for each row.
    pub(super) fn stride(&self) -> u64 {
        let prefix = if self.order == Order::Prefixed { COUNT_BYTES } else { 0 };
        (prefix + self.dims * self.encoding.size) as u64
    }

    /// The bytes that are stored for all rows.
    pub(super) fn length(&self) -> u64 {
        self.rows * self.stride()
    }

    /// The row that the byte at `offset` belongs to.
    pub(super) fn row_at(&self, offset: u64) -> u64 {
        match self.order {
            Order::Packed | Order::Prefixed => offset / self.stride(),
            Order::Columns => offset / self.encoding.size as u64 % self.rows,
        }
    }

    /// The first row that lacks a byte if the data ends after `length`.
    pub(super) fn first_incomplete_row(&self, length: u64) -> u64 {
        match self.order {
            Order::Packed | Order::Prefixed => self.row_at(length),
            // No row is complete before the last column starts.
            Order::Columns => {
                (length / self.encoding.size as u64).saturating_sub(self.rows * (self.dims as u64 - 1))
            }
        }
    }
}
