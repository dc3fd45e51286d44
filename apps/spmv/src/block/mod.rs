//! One block of a matrix on a device, in the formats that suit its row lengths.

mod balanced;
mod balanced_host;
mod balanced_kernel;
mod balanced_layout;
pub(crate) mod kernel_lists;
mod output;
mod panels;
mod plain;
mod sliced;
mod sliced_host;
mod sliced_kernel;
mod sliced_layout;
mod sliced_values;
mod sorted;
mod sorted_kernel;
mod sorted_layout;
mod sorted_plan;
mod spans;
mod survey;

use wakeline_core::lang::{Group, kernel};
use wakeline_core::{Buffer, Completion, Device, Element, Output, Queue, Result, View, ViewMut};
use wakeline_formats::host_memory::filled;

use crate::Scalar;
use crate::device_csr::{Csr, SetUp};
use balanced::Balanced;
use output::{Form, Operands};
use plain::Plain;
use sliced::Sliced;
use sorted::ColumnSorted;
pub(crate) use spans::Spans;

/// Rows go in lockstep in groups of this many, as the threads of a warp do.
const LANES: usize = 32;
/// The elements of `y` that one lane scales.
const SCALE_STEPS: usize = 4;
const SCALE_GROUP: usize = 256;

/// How a block is stored. Each adds a row's terms in a fixed order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For rows of similar lengths: slices of 32 rows, stored by column, with column offsets of 0, 16 or 32 bits.
    Sliced,
    /// For skewed rows: equal tiles of entries, whichever rows they are in.
    Balanced,
    /// On the host, for rows that are neither pieces of diagonals nor very long: plain compressed rows.
    Plain,
    /// On a GPU, for short rows in `f32` with scattered columns: strips of thousands of rows, each stored in order of column.
    ColumnSorted,
    /// Some entries in each of two, as when a few rows are far longer than the rest.
    Mixed,
}

/// The sum of one or more panels.
#[derive(Debug)]
pub(crate) struct Block<T: Scalar> {
    panels: Vec<Panel<T>>,
    sorted: Option<ColumnSorted<T>>,
    /// If the block must write every row and its first panel does not.
    scale: Option<scale<T>>,
}

#[derive(Debug)]
struct Panel<T: Scalar> {
    storage: Storage<T>,
    /// Empty if the rows go to `y` in order.
    targets: Buffer<u32>,
    origin: Origin,
}

/// Where a panel's entries are among the matrix's compressed rows.
#[derive(Debug)]
struct Origin {
    /// Each row's first entry. Its others follow.
    firsts: Buffer<u32>,
    /// The column that the panel counts as 0.
    first_column: u32,
}

#[derive(Debug)]
enum Storage<T: Scalar> {
    Sliced(Sliced<T>),
    Balanced(Balanced<T>),
    Plain(Plain<T>),
}

impl<T: Scalar> Panel<T> {
    /// Makes it ready for vectors with this many columns.
    async fn prepare(&mut self, device: &Device, columns: usize) -> Result<()> {
        let form = Form { has_columns: columns > 1, is_targeted: !self.targets.is_empty() };
        match &mut self.storage {
            Storage::Sliced(panel) => panel.prepare(device, form).await,
            Storage::Plain(panel) => panel.prepare(device, form).await,
            Storage::Balanced(panel) => panel.prepare(device, form, columns).await,
        }
    }

    fn pack(&mut self, queue: &Queue, row_values: View<'_, T>) -> Result<Completion> {
        match &mut self.storage {
            Storage::Sliced(panel) => panel.pack(queue, &self.origin, row_values),
            Storage::Plain(panel) => panel.pack(queue, &self.origin, row_values),
            Storage::Balanced(panel) => panel.pack(queue, &self.origin, row_values),
        }
    }
}

impl<T: Scalar> Block<T> {
    /// `row_values` are those of all the entries that `rows` has some of.
    pub(crate) async fn new(set_up: &SetUp, rows: Spans<'_>, row_values: View<'_, T>) -> Result<Self> {
        let device = set_up.device();
        let has_all_rows = rows.targets.is_none();
        let cache_bytes = device.info().capabilities.cache_bytes;
        let division = panels::divide(set_up, rows, cache_bytes, size_of::<T>(), set_up.is_on_host()).await?;
        let mut panels = Vec::new();
        for (rows, format) in division.panels {
            let storage = match format {
                Format::Sliced => Storage::Sliced(Sliced::new(set_up, &rows).await?),
                Format::Plain => Storage::Plain(Plain::new(set_up, &rows).await?),
                _ => Storage::Balanced(Balanced::new(set_up, &rows).await?),
            };
            let targets = rows.targets.map_or_else(|| device.alloc(0), Ok)?;
            let origin = Origin { firsts: rows.firsts, first_column: rows.first_column };
            let mut panel = Panel { storage, targets, origin };
            panel.pack(&set_up.queue, row_values)?;
            panels.push(panel);
        }
        let scale = if has_all_rows && !panels[0].targets.is_empty() {
            Some(scale::load(device).await?)
        } else {
            None
        };
        let mut sorted = match division.scattered {
            Some(scattered) => ColumnSorted::new(set_up, scattered).await?,
            None => None,
        };
        if let Some(sorted) = &mut sorted {
            sorted.pack(&set_up.queue, row_values)?;
        }
        let mut block = Self { panels, sorted, scale };
        block.prepare(device, 1).await?;
        Ok(block)
    }

    /// How many of the first panels the column-sorted copy stands in for, in a product with this many columns.
    fn replaced_panels(&self, columns: usize) -> usize {
        self.sorted.as_ref().filter(|_| columns == 1).map_or(0, |sorted| sorted.panels)
    }

    /// Makes it ready for products with this many columns.
    pub(crate) async fn prepare(&mut self, device: &Device, columns: usize) -> Result<()> {
        let replaced = self.replaced_panels(columns);
        for panel in &mut self.panels[replaced..] {
            panel.prepare(device, columns).await?;
        }
        Ok(())
    }

    pub(crate) fn format(&self) -> Format {
        let of = |panel: &Panel<T>| match panel.storage {
            Storage::Sliced(_) => Format::Sliced,
            Storage::Balanced(_) => Format::Balanced,
            Storage::Plain(_) => Format::Plain,
        };
        let first = if self.sorted.is_some() { Format::ColumnSorted } else { of(&self.panels[0]) };
        if self.panels[self.replaced_panels(1)..].iter().all(|panel| of(panel) == first) {
            first
        } else {
            Format::Mixed
        }
    }

    /// Submits the replacement of its values by its share of those of the matrix's compressed rows.
    pub(crate) fn set_values(&mut self, queue: &Queue, row_values: View<'_, T>) -> Result<Completion> {
        let mut last = self.sorted.as_mut().map(|sorted| sorted.pack(queue, row_values)).transpose()?;
        for panel in &mut self.panels {
            // Overwriting them all ends any poison that earlier values have left.
            match &mut panel.storage {
                Storage::Sliced(panel) => queue.zero(&mut panel.values)?,
                Storage::Plain(panel) => queue.zero(&mut panel.values)?,
                Storage::Balanced(panel) => queue.zero(&mut panel.values)?,
            };
            last = Some(panel.pack(queue, row_values)?);
        }
        Ok(last.expect("a block has a panel"))
    }

    /// Writes its share of the columns and values of the matrix's compressed rows.
    pub(crate) async fn unpack(&self, queue: &Queue, rows: &mut Csr<T>) -> Result<()> {
        for Panel { storage, origin, .. } in &self.panels {
            match storage {
                Storage::Sliced(panel) => panel.unpack(queue, origin, rows).await?,
                Storage::Plain(panel) => panel.unpack(queue, origin, rows).await?,
                Storage::Balanced(panel) => panel.unpack(queue, origin, rows).await?,
            };
        }
        Ok(())
    }

    /// Submits y = αAx + βy. If the block was made with targets, β is 1. If β is zero, `y` is not read.
    ///
    /// # Safety
    ///
    /// `x` and `y` have rows of `columns` elements, for which it has been prepared. The block's columns are within `x`, and its targets within `y`.
    /// If it has none, `y` has just its rows.
    pub(crate) unsafe fn apply(
        &mut self,
        queue: &Queue,
        (alpha, x): (T, View<'_, T>),
        (mut beta, mut y): (T, ViewMut<'_, T>),
        columns: usize,
    ) -> Result<Completion> {
        if let Some(scale) = self.scale.as_ref().filter(|_| beta != T::ONE) {
            let y = if beta == T::ZERO { Output::overwrite(&mut y) } else { (&mut y).into() };
            scale.launch(queue, beta, y)?;
            beta = T::ONE;
        }
        let mut last = None;
        let replaced = self.replaced_panels(columns);
        if let Some(sorted) = self.sorted.as_ref().filter(|_| replaced > 0) {
            // SAFETY: the caller makes the same promise, and the copy has the block's rows and some of its columns.
            last = Some(unsafe { sorted.apply(queue, (alpha, x), (beta, (&mut y).into())) }?);
            beta = T::ONE;
        }
        for Panel { storage, targets, .. } in &mut self.panels[replaced..] {
            let operands = Operands { alpha, x, beta, y: (&mut y).into(), columns, targets };
            // SAFETY: the caller makes the same promise, and a panel has some of the block's rows and columns.
            last = Some(unsafe {
                match storage {
                    Storage::Sliced(panel) => panel.apply(queue, operands)?,
                    Storage::Plain(panel) => panel.apply(queue, operands)?,
                    Storage::Balanced(panel) => panel.apply(queue, operands)?,
                }
            });
            beta = T::ONE;
        }
        Ok(last.expect("a block has a panel"))
    }
}

/// Downloads into ordinary memory, since pinning it would take longer than the copy.
pub(crate) async fn read_back<'a, T: Element>(
    queue: &Queue,
    buffer: impl Into<View<'a, T>>,
) -> Result<Vec<T>> {
    let buffer = buffer.into();
    queue.download_into(buffer, filled(T::zeroed(), buffer.len())?)?.await
}

/// y = βy, for a block whose panels leave rows out. With β zero, `y` is not read.
#[kernel]
fn scale<T: Scalar>(group: Group<SCALE_GROUP>, beta: T, #[chunk(SCALE_STEPS * SCALE_GROUP)] y: &mut [T]) {
    group.each(|lane| {
        for step in 0..SCALE_STEPS {
            let at = lane.nth(step);
            if at.index() < y.len() {
                y[at] = if beta == T::ZERO { T::ZERO } else { beta * y[at] };
            }
        }
    });
}

/// Runs a test on rows with these columns, on the reference backend.
#[cfg(test)]
fn on_the_host<R>(
    rows: impl Iterator<Item = Vec<u32>>,
    test: impl AsyncFnOnce(&SetUp, Spans<'_>) -> Result<R>,
) -> R {
    let mut offsets = vec![0];
    let mut columns = Vec::new();
    for row in rows {
        columns.extend(row);
        offsets.push(columns.len() as u32);
    }
    let run = async {
        let set_up = SetUp::new(&wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?)?;
        let offsets = set_up.queue.upload_new(offsets)?;
        let columns = set_up.queue.upload_new(columns)?;
        let spans = (offsets.slice(..offsets.len() - 1)?, offsets.slice(1..)?);
        test(&set_up, Spans::between(&set_up, &columns, spans, (0, u32::MAX)).await?).await
    };
    pollster::block_on(run).unwrap()
}
