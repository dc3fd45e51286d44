//! One block of a matrix on a device, in the format that suits its row lengths.

mod balanced;
mod balanced_host;
mod output;
mod panels;
mod sliced;
mod sliced_host;
mod sliced_layout;

use std::ops::Range;

use wakeline_core::{Buffer, Completion, Kernel, Queue, Result, View, ViewMut};

use crate::Scalar;
use balanced::Balanced;
use sliced::Sliced;

/// Rows go in lockstep in groups of this many, as the threads of a warp do.
const LANES: usize = 32;

/// How a block is stored. Both formats add each row's terms in a fixed order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For rows of similar lengths: slices of 32 rows, stored by column, with column offsets of 0, 16 or 32 bits.
    Sliced,
    /// For skewed rows: equal tiles of entries, whichever rows they are in.
    Balanced,
}

/// A block on the host. No row has a column twice.
pub(crate) struct LocalRows<T> {
    pub(crate) offsets: Vec<usize>,
    /// Each is below [`Partition::MAX_LOCAL`](crate::Partition::MAX_LOCAL).
    pub(crate) columns: Vec<u32>,
    pub(crate) values: Vec<T>,
    /// The element of `y` that each row goes to, in increasing order, if that is not the row's own number.
    pub(crate) targets: Option<Vec<u32>>,
}

impl<T: Scalar> LocalRows<T> {
    /// No rows yet, for [`move_entries`](Self::move_entries) to add those that get entries.
    pub(crate) fn sparse() -> Self {
        Self { offsets: vec![0], columns: Vec::new(), values: Vec::new(), targets: Some(Vec::new()) }
    }

    /// Makes the entries pushed since the last row, if there are any, a row that goes to `target`.
    fn end_row(&mut self, target: u32) {
        if self.offsets.last() != Some(&self.columns.len()) {
            self.offsets.push(self.columns.len());
            self.targets.get_or_insert_default().push(target);
        }
    }

    /// Moves the entries for which `taker` names one of `others` there, under the column that it gives.
    pub(crate) fn move_entries(&mut self, others: &mut [Self], taker: impl Fn(u32) -> Option<(usize, u32)>) {
        let (mut kept, mut start) = (0, 0);
        for row in 0..self.len() {
            for entry in start..self.offsets[row + 1] {
                let (column, value) = (self.columns[entry], self.values[entry]);
                if let Some((other, column)) = taker(column) {
                    others[other].columns.push(column);
                    others[other].values.push(value);
                } else {
                    (self.columns[kept], self.values[kept]) = (column, value);
                    kept += 1;
                }
            }
            start = std::mem::replace(&mut self.offsets[row + 1], kept);
            let target = self.targets.as_ref().map_or(row as u32, |targets| targets[row]);
            others.iter_mut().for_each(|other| other.end_row(target));
        }
        self.columns.truncate(kept);
        self.values.truncate(kept);
    }

    fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    fn entries(&self, row: usize) -> Range<usize> {
        self.offsets[row]..self.offsets[row + 1]
    }

    fn rows_of_slice(&self, slice: usize) -> Range<usize> {
        slice * LANES..self.len().min((slice + 1) * LANES)
    }

    /// The length of a slice's longest row.
    fn slice_width(&self, slice: usize) -> usize {
        self.rows_of_slice(slice).map(|row| self.entries(row).len()).max().unwrap_or(0)
    }

    fn best_format(&self) -> Format {
        /// One thread walks each row of a slice. Beyond this length, a slice must be a small share of the work.
        const SHORT_ROW: usize = 128;
        /// About the slices that a large GPU runs at once.
        const RESIDENT_SLICES: usize = 4096;
        let widths = (0..self.len().div_ceil(LANES)).map(|slice| self.slice_width(slice));
        let (total, widest) =
            widths.fold((0, 0), |(total, widest), width| (total + width, widest.max(width)));
        // A padded slot moves about 10 bytes, and an entry or an empty row of a tile 12 with more work.
        let empty_rows = (0..self.len()).filter(|&row| self.entries(row).is_empty()).count();
        let pads_little = 2 * LANES * total <= 3 * (self.columns.len() + empty_rows);
        if pads_little && widest <= SHORT_ROW.max(total / RESIDENT_SLICES) {
            Format::Sliced
        } else {
            Format::Balanced
        }
    }
}

/// The sum of one or more panels. Only the first has all of the block's rows.
#[derive(Debug)]
pub(crate) struct Block<T: Scalar>(Vec<Panel<T>>);

#[derive(Debug)]
struct Panel<T: Scalar> {
    storage: Storage<T>,
    /// Empty if the rows go to `y` in order.
    targets: Buffer<u32>,
}

#[derive(Debug)]
enum Storage<T: Scalar> {
    Sliced(Sliced<T>),
    Balanced(Balanced<T>),
}

/// The operands of y = αAx + βy.
struct Operands<'a, T> {
    alpha: T,
    x: View<'a, T>,
    beta: T,
    y: ViewMut<'a, T>,
    targets: &'a Buffer<u32>,
}

impl<T: Scalar> Block<T> {
    pub(crate) async fn new(queue: &Queue, rows: LocalRows<T>) -> Result<Self> {
        let (format, mut panels) = (rows.best_format(), Vec::new());
        let cache_bytes = queue.device().info().capabilities.cache_bytes;
        for rows in if format == Format::Balanced { panels::cut(rows, cache_bytes) } else { vec![rows] } {
            let storage = match format {
                Format::Sliced => Storage::Sliced(Sliced::new(queue, &rows).await?),
                Format::Balanced => Storage::Balanced(Balanced::new(queue, &rows).await?),
            };
            panels.push(Panel { storage, targets: queue.upload_new(rows.targets.unwrap_or_default())? });
        }
        Ok(Self(panels))
    }

    pub(crate) fn format(&self) -> Format {
        match self.0[0].storage {
            Storage::Sliced(_) => Format::Sliced,
            Storage::Balanced(_) => Format::Balanced,
        }
    }

    /// Submits y = αAx + βy on the block's rows. If β is zero, `y` is not read, and the block must cover it.
    ///
    /// # Safety
    ///
    /// The block's columns are within `x`, and its rows or their targets within `y`.
    pub(crate) unsafe fn apply(
        &mut self,
        queue: &Queue,
        alpha: T,
        x: View<'_, T>,
        beta: T,
        mut y: ViewMut<'_, T>,
    ) -> Result<Completion> {
        let mut last = None;
        for Panel { storage, targets } in &mut self.0 {
            let beta = if last.is_none() { beta } else { T::ONE };
            let operands = Operands { alpha, x, beta, y: (&mut y).into(), targets };
            // SAFETY: the caller makes the same promise, and a panel has some of the block's rows and columns.
            last = Some(unsafe {
                match storage {
                    Storage::Sliced(panel) => panel.apply(queue, operands)?,
                    Storage::Balanced(panel) => panel.apply(queue, operands)?,
                }
            });
        }
        Ok(last.expect("a block has a panel"))
    }
}

pub(crate) fn kernels<T: Scalar>() -> impl Iterator<Item = Kernel> {
    let each = |targeted| [sliced::kernel::<T>(targeted), balanced::kernel::<T>(targeted)];
    [false, true].into_iter().flat_map(each).chain([balanced::carry_kernel::<T>()])
}
