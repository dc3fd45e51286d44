//! One block of a matrix on a device, in the formats that suit its row lengths.

mod balanced;
mod balanced_host;
mod local_rows;
mod output;
mod panels;
mod sliced;
mod sliced_host;
mod sliced_layout;

use rayon::prelude::*;
use wakeline_core::{
    Arg, Buffer, Completion, Device, Element, Grid, HostArgs, Kernel, LoadedKernel, Queue, Result, View,
    ViewMut, args,
};
use wakeline_primitives::filled;

use crate::Scalar;
use crate::scalar::Precision;
use balanced::Balanced;
pub(crate) use local_rows::LocalRows;
use output::{AT_ONCE, Band, Form, Operands};
use sliced::Sliced;

/// Rows go in lockstep in groups of this many, as the threads of a warp do.
const LANES: usize = 32;
/// The elements of `y` that one work-item scales.
const SCALE_STEPS: usize = 4;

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
    scale: Option<LoadedKernel>,
}

#[derive(Debug)]
struct Panel<T: Scalar> {
    storage: Storage<T>,
    /// Empty if the rows go to `y` in order.
    targets: Buffer<u32>,
    for_one_column: LoadedKernel,
    for_several: Option<LoadedKernel>,
}

#[derive(Debug)]
enum Storage<T: Scalar> {
    Sliced(Sliced<T>),
    Balanced(Balanced<T>),
}

impl<T: Scalar> Storage<T> {
    fn kernel(&self, targets: &Buffer<u32>, has_several_columns: bool) -> Kernel {
        let form =
            Form { precision: Precision::of::<T>(), is_targeted: !targets.is_empty(), has_several_columns };
        match self {
            Self::Sliced(panel) => panel.kernel(form),
            Self::Balanced(_) => balanced::kernel(form),
        }
    }
}

impl<T: Scalar> Block<T> {
    pub(crate) async fn new(queue: &Queue, rows: LocalRows<T>) -> Result<Self> {
        let (device, has_all_rows, mut panels) = (queue.device(), rows.targets.is_none(), Vec::new());
        for (rows, format) in panels::divide(rows, device.info().capabilities.cache_bytes)? {
            let storage = match format {
                Format::Sliced => Storage::Sliced(Sliced::new(queue, &rows)?),
                _ => Storage::Balanced(Balanced::new(queue, &rows).await?),
            };
            let targets = queue.upload_new(rows.targets.unwrap_or_default())?;
            let for_one_column = device.load(&storage.kernel(&targets, false)).await?;
            panels.push(Panel { storage, targets, for_one_column, for_several: None });
        }
        let scale = match has_all_rows && !panels[0].targets.is_empty() {
            true => Some(device.load(&scale_kernel(Precision::of::<T>())).await?),
            false => None,
        };
        Ok(Self { panels, scale })
    }

    /// Makes it ready for products with several columns.
    pub(crate) async fn load_for_several(&mut self, device: &Device) -> Result<()> {
        for Panel { storage, targets, for_several, .. } in &mut self.panels {
            *for_several = Some(device.load(&storage.kernel(targets, true)).await?);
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
        for Panel { storage, targets, .. } in &self.panels {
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
    /// `x` and `y` have rows of `columns` elements. The block's columns are within `x`, and its rows or their targets within `y`.
    pub(crate) unsafe fn apply(
        &mut self,
        queue: &Queue,
        (alpha, x): (T, View<'_, T>),
        (mut beta, mut y): (T, ViewMut<'_, T>),
        columns: usize,
    ) -> Result<Completion> {
        if let Some(scale) = self.scale.as_ref().filter(|_| beta != T::ONE) {
            let (len, y) = (y.len(), ViewMut::from(&mut y));
            let args = args![
                if beta == T::ZERO { Arg::overwrite(y) } else { y.into() },
                Arg::value(beta),
                len as u64
            ];
            // SAFETY: the arguments match `scale.cl`, which stops at the end of `y`.
            unsafe { queue.launch(scale, Grid::covering(len.div_ceil(SCALE_STEPS), 256), args) }?;
            beta = T::ONE;
        }
        let mut last = None;
        for Panel { storage, targets, for_one_column, for_several } in &mut self.panels {
            let kernel =
                if columns == 1 { for_one_column } else { for_several.as_ref().expect("it has been loaded") };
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
                        Storage::Sliced(panel) => panel.apply(queue, kernel, operands)?,
                        Storage::Balanced(panel) => panel.apply(queue, kernel, operands)?,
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

fn scale_kernel(precision: Precision) -> Kernel {
    fn on_host<T: Scalar>(args: &mut HostArgs<'_>) {
        let (y, beta) = (args.write::<T>(), args.value::<T>());
        y.par_iter_mut()
            .with_min_len(1 << 16)
            .for_each(|y| *y = if beta == T::ZERO { T::ZERO } else { beta * *y });
    }
    precision
        .kernel("scale", include_str!("kernels/scale.cl"), [on_host::<f32>, on_host::<f64>])
        .define("STEPS", SCALE_STEPS)
}

pub(crate) fn kernels(precision: Precision) -> impl Iterator<Item = Kernel> {
    let forms = [false, true].map(|both| Form { precision, is_targeted: both, has_several_columns: both });
    let products = forms.into_iter().flat_map(|form| [sliced::kernel(form, false), balanced::kernel(form)]);
    products.chain([
        sliced::kernel(forms[0], true),
        balanced::carry_kernel(precision),
        scale_kernel(precision),
    ])
}
