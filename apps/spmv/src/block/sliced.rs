//! A block in the sliced format, on a device.

use rayon::prelude::*;
use wakeline_core::{Buffer, Completion, Device, Dialect, Kernel, Queue, Result, View};
use wakeline_formats::host_memory::{filled, parts};

use super::output::{Form, Operands};
use super::sliced_kernel::{Assumptions, sliced};
use super::sliced_layout::{Head, Layout, Slice};
use super::{LANES, LocalRows, read_back, sliced_host};
use crate::Scalar;
use crate::scalar::Precision;

const MIN_GROUP: u32 = 128;

/// The largest group on CUDA, and how many must fit a multiprocessor together.
///
/// Packed slices gather `x` through the first-level cache, which holds more of what they need if a multiprocessor works on one run
/// of rows. On an H100, rows that draw from 10,000 nearby columns took 0.37 ms in `f32` groups of 128, and 0.26 ms in those of 1,024.
fn bounds<T: Scalar>(form: Form, has_only_diagonals: bool) -> (u32, u32) {
    match Precision::of::<T>() {
        _ if form.columns > 1 => (MIN_GROUP, 1),
        _ if has_only_diagonals => (MIN_GROUP, 16),
        Precision::Single => (1024, 2),
        Precision::Double => (512, 1),
    }
}

/// Gives the kernel its host function, and groups of at most `max_items`.
pub(super) fn tune<T: Scalar>(kernel: Kernel, form: Form, assumed: Assumptions, max_items: u32) -> Kernel {
    let (largest, groups) = bounds::<T>(form, assumed.has_only_diagonals);
    let items = 1 << largest.min(max_items).ilog2();
    let kernel = kernel.items_per_group(items).host(sliced_host::multiply::<T>);
    if groups > 1 { kernel.resident_groups(largest * groups / items) } else { kernel }
}

#[derive(Debug)]
pub(super) struct Sliced<T: Scalar> {
    slices: Buffer<Slice>,
    heads: Buffer<Head>,
    offsets: Buffer<u16>,
    pub(super) values: Buffer<T>,
    rows: usize,
    /// What the kernel for one column assumes. That for several has registers to spare.
    assumed: Assumptions,
    /// For one column and for several, once they have been loaded.
    kernels: [Option<sliced<T>>; 2],
}

impl<T: Scalar> Sliced<T> {
    pub(super) fn new(queue: &Queue, rows: &LocalRows<T>) -> Result<Self> {
        let layout = Layout::new(rows)?;
        Ok(Self {
            assumed: Assumptions {
                has_only_diagonals: layout.offsets.is_empty() && rows.targets.is_none(),
                has_short_places: u32::try_from(layout.values.len().max(layout.offsets.len())).is_ok(),
            },
            kernels: [None, None],
            slices: queue.upload_new(layout.slices)?,
            heads: queue.upload_new(layout.heads)?,
            offsets: queue.upload_new(layout.offsets)?,
            values: queue.upload_new(layout.values)?,
            rows: rows.len(),
        })
    }

    pub(super) async fn load(&mut self, device: &Device, form: Form) -> Result<()> {
        let capabilities = &device.info().capabilities;
        // A small block must still reach every multiprocessor, several times over.
        let spread = self.rows as u32 / (8 * capabilities.compute_units.max(1));
        let max_items = if capabilities.dialect == Dialect::Cuda { spread.max(MIN_GROUP) } else { MIN_GROUP };
        let assumed = if form.columns == 1 { self.assumed } else { Assumptions::default() };
        let tune = |kernel| tune::<T>(kernel, form, assumed, max_items);
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let kernel = unsafe { sliced::load_tuned(device, form, assumed, tune) }.await?;
        self.kernels[usize::from(form.columns > 1)] = Some(kernel);
        Ok(())
    }

    /// The rows, without their targets, and with each entry's place in `values` as its value.
    pub(super) async fn places(&self, queue: &Queue) -> Result<LocalRows<usize>> {
        let slices = read_back(queue, &self.slices).await?;
        let heads = read_back(queue, &self.heads).await?;
        decode(self.rows, &slices, &heads, &read_back(queue, &self.offsets).await?)
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(&self, queue: &Queue, mut operands: Operands<'_, T>) -> Result<Completion> {
        let Self { slices, heads, offsets, values, rows, .. } = self;
        let Operands { alpha, x, beta, band, targets, .. } = operands;
        let kernel = self.kernels[usize::from(band.stride > 1)].as_ref().expect("it has been loaded");
        let wide = View::from(offsets).cast()?;
        let y = operands.output();
        // SAFETY: the arrays are one layout of this many rows, and the caller vouches for the vectors.
        unsafe {
            kernel
                .launch(queue, *rows, slices, heads, offsets, values, x, targets, y, alpha, beta, band, wide)
        }
    }
}

fn decode(rows: usize, slices: &[Slice], heads: &[Head], stored: &[u16]) -> Result<LocalRows<usize>> {
    let mut offsets = filled(0, rows + 1)?;
    offsets[1..]
        .par_chunks_mut(LANES)
        .zip(slices)
        .for_each(|(lens, slice)| slice.for_each_entry(heads, stored, |lane, _, _| lens[lane] += 1));
    (0..rows).for_each(|row| offsets[row + 1] += offsets[row]);

    let mut columns = filled(0, offsets[rows])?;
    let mut places = filled(0, offsets[rows])?;
    let start = |row: usize| offsets[row.min(rows)];
    let lens = (0..slices.len()).map(|index| start((index + 1) * LANES) - start(index * LANES));
    let storage = (parts(&mut columns, lens.clone()), parts(&mut places, lens), slices);
    storage.into_par_iter().enumerate().for_each(|(index, (columns, places, slice))| {
        let mut next: [_; LANES] =
            std::array::from_fn(|lane| start(index * LANES + lane) - start(index * LANES));
        slice.for_each_entry(heads, stored, |lane, column, at| {
            columns[next[lane]] = column;
            places[next[lane]] = at;
            next[lane] += 1;
        });
    });
    Ok(LocalRows { offsets, columns, values: places, targets: None })
}
