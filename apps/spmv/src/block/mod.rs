//! One block of a matrix on a device, in the formats that suit its row lengths.

mod balanced;
mod balanced_host;
mod balanced_kernel;
mod local_rows;
mod output;
mod panels;
mod sliced;
mod sliced_host;
mod sliced_kernel;
mod sliced_layout;

use wakeline_core::lang::{Group, kernel};
use wakeline_core::{Buffer, Completion, Device, Element, Kernel, Output, Queue, Result, View, ViewMut};
use wakeline_formats::host_memory::filled;

use crate::Scalar;
use balanced::Balanced;
pub(crate) use local_rows::LocalRows;
use output::{AT_ONCE, Band, Form, Operands};
use sliced::Sliced;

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
    /// Some entries in each, as when a few rows are far longer than the rest.
    Mixed,
}

/// The sum of one or more panels.
#[derive(Debug)]
pub(crate) struct Block<T: Scalar> {
    panels: Vec<Panel<T>>,
    /// If the block must write every row and its first panel does not.
    scale: Option<scale<T>>,
}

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

impl<T: Scalar> Panel<T> {
    /// Loads the kernel for the [`Form`] with this many columns.
    async fn load(&mut self, device: &Device, columns: usize) -> Result<()> {
        let form = Form { columns, is_targeted: !self.targets.is_empty() };
        match &mut self.storage {
            Storage::Sliced(panel) => panel.load(device, form).await,
            Storage::Balanced(panel) => panel.load(device, form).await,
        }
    }
}

impl<T: Scalar> Block<T> {
    pub(crate) async fn new(queue: &Queue, rows: LocalRows<T>) -> Result<Self> {
        let device = queue.device();
        let has_all_rows = rows.targets.is_none();
        let mut panels = Vec::new();
        for (rows, format) in panels::divide(rows, device.info().capabilities.cache_bytes)? {
            let storage = match format {
                Format::Sliced => Storage::Sliced(Sliced::new(queue, &rows)?),
                _ => Storage::Balanced(Balanced::new(queue, &rows).await?),
            };
            let targets = queue.upload_new(rows.targets.unwrap_or_default())?;
            let mut panel = Panel { storage, targets };
            panel.load(device, 1).await?;
            panels.push(panel);
        }
        let scale = if has_all_rows && !panels[0].targets.is_empty() {
            Some(scale::load(device).await?)
        } else {
            None
        };
        Ok(Self { panels, scale })
    }

    /// Makes it ready for products with several columns.
    pub(crate) async fn load_for_several(&mut self, device: &Device) -> Result<()> {
        for panel in &mut self.panels {
            panel.load(device, AT_ONCE).await?;
        }
        Ok(())
    }

    pub(crate) fn format(&self) -> Format {
        match self.panels.iter().filter(|panel| matches!(panel.storage, Storage::Sliced(_))).count() {
            0 => Format::Balanced,
            sliced if sliced == self.panels.len() => Format::Sliced,
            _ => Format::Mixed,
        }
    }

    /// Each panel's values. Where there is no entry they are zero.
    pub(crate) fn values(&mut self) -> impl Iterator<Item = &mut Buffer<T>> {
        self.panels.iter_mut().map(|panel| match &mut panel.storage {
            Storage::Sliced(panel) => &mut panel.values,
            Storage::Balanced(panel) => &mut panel.values,
        })
    }

    /// Each panel's rows, with an entry's place among the panel's values as its value, and those values.
    pub(crate) async fn places(&self, queue: &Queue) -> Result<Vec<(LocalRows<usize>, &Buffer<T>)>> {
        let mut all = Vec::new();
        for Panel { storage, targets } in &self.panels {
            let (rows, values) = match storage {
                Storage::Sliced(panel) => (panel.places(queue).await?, &panel.values),
                Storage::Balanced(panel) => (panel.places(queue).await?, &panel.values),
            };
            let targets = Some(read_back(queue, targets).await?)
                .filter(|targets| !targets.is_empty() || rows.len() == 0);
            all.push((LocalRows { targets, ..rows }, values));
        }
        Ok(all)
    }

    /// Submits y = αAx + βy. If the block was made with targets, β is 1. If β is zero, `y` is not read.
    ///
    /// # Safety
    ///
    /// `x` and `y` have rows of `columns` elements. The block's columns are within `x`, and its targets within `y`.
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
        for Panel { storage, targets } in &mut self.panels {
            for first in (0..columns).step_by(AT_ONCE) {
                let band = Band {
                    stride: columns as u32,
                    first: first as u32,
                    count: AT_ONCE.min(columns - first) as u32,
                };
                let operands = Operands { alpha, x, beta, y: (&mut y).into(), band, targets };
                // SAFETY: the caller makes the same promise, and a panel has some of the block's rows and columns.
                last = Some(unsafe {
                    match storage {
                        Storage::Sliced(panel) => panel.apply(queue, operands)?,
                        Storage::Balanced(panel) => panel.apply(queue, operands)?,
                    }
                });
            }
            beta = T::ONE;
        }
        Ok(last.expect("a block has a panel, and a vector a column"))
    }
}

/// Downloads into ordinary memory, since pinning it would take longer than the copy.
pub(crate) async fn read_back<T: Element>(queue: &Queue, buffer: &Buffer<T>) -> Result<Vec<T>> {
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

pub(crate) fn kernels<T: Scalar>() -> Result<Vec<Kernel>> {
    let one = Form { columns: 1, is_targeted: false };
    let several = Form { columns: AT_ONCE, is_targeted: true };
    let mut all = vec![balanced_kernel::add_carries::<T>::definition()?, scale::<T>::definition()?];
    for form in [one, several] {
        all.push(balanced::tune::<T>(balanced_kernel::balanced::<T>::definition(form)?));
    }
    for (form, has_only_diagonals) in [(one, true), (one, false), (several, false)] {
        let assumed = sliced_kernel::Assumptions { has_only_diagonals, has_short_places: form.columns == 1 };
        let kernel = sliced_kernel::sliced::<T>::definition(form, assumed)?;
        all.push(sliced::tune::<T>(kernel, form, assumed, u32::MAX));
    }
    Ok(all)
}
