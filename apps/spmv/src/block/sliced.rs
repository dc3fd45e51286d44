//! A block in the sliced format, on a device.

use rayon::prelude::*;
use wakeline_core::{Buffer, Completion, Dialect, Grid, Kernel, LoadedKernel, Queue, Result, args};
use wakeline_primitives::{filled, parts};

use super::output::{Form, Operands};
use super::sliced_layout::{Head, Layout, Slice};
use super::{LANES, LocalRows, read_back, sliced_host};
use crate::Scalar;
use crate::scalar::Precision;

const SOURCE: &str = concat!(include_str!("kernels/output.cl"), include_str!("kernels/sliced.cl"));

/// The columns whose loads are in flight together. More cost occupancy.
const BATCH: usize = 4;
const LEAST_GROUP: u32 = 128;

/// The largest group on CUDA, and how many must fit a multiprocessor together.
///
/// Packed slices gather `x` through the first-level cache, which holds more of what they need if a multiprocessor works on one run
/// of rows. On an H100, rows that draw from 10,000 nearby columns took 0.37 ms in `f32` groups of 128, and 0.26 ms in those of 1,024.
fn bounds(form: Form, has_only_diagonals: bool) -> (u32, u32) {
    match form.precision {
        _ if form.has_several_columns => (LEAST_GROUP, 1),
        _ if has_only_diagonals => (LEAST_GROUP, 16),
        Precision::Single => (1024, 2),
        Precision::Double => (512, 1),
    }
}

pub(super) fn kernel(form: Form, has_only_diagonals: bool) -> Kernel {
    let (group, groups) = bounds(form, has_only_diagonals);
    form.kernel("sliced", SOURCE, [sliced_host::multiply::<f32>, sliced_host::multiply::<f64>])
        .define("BATCH", if form.has_several_columns { BATCH / 2 } else { BATCH })
        .define("ONLY_DIAGONALS", u8::from(has_only_diagonals))
        .define("BOUNDS", if groups == 1 { group.to_string() } else { format!("{group},{groups}") })
}

#[derive(Debug)]
pub(super) struct Sliced<T: Scalar> {
    slices: Buffer<Slice>,
    heads: Buffer<Head>,
    offsets: Buffer<u16>,
    pub(super) values: Buffer<T>,
    rows: usize,
    /// Then a kernel leaves out the code for packed slices, and needs fewer registers.
    has_only_diagonals: bool,
    /// For one column.
    group: u32,
}

impl<T: Scalar> Sliced<T> {
    pub(super) fn new(queue: &Queue, rows: &LocalRows<T>) -> Result<Self> {
        let (layout, capabilities) = (Layout::new(rows)?, &queue.device().info().capabilities);
        let has_only_diagonals = layout.offsets.is_empty() && rows.targets.is_none();
        let most = match capabilities.dialect {
            Dialect::Cuda => bounds(Form::plain(Precision::of::<T>()), has_only_diagonals).0,
            _ => LEAST_GROUP,
        };
        // A small block must still reach every multiprocessor, several times over.
        let spread = rows.len() / (8 * capabilities.compute_units.max(1) as usize);
        Ok(Self {
            has_only_diagonals,
            group: 1 << spread.clamp(LEAST_GROUP as usize, most as usize).ilog2(),
            slices: queue.upload_new(layout.slices)?,
            heads: queue.upload_new(layout.heads)?,
            offsets: queue.upload_new(layout.offsets)?,
            values: queue.upload_new(layout.values)?,
            rows: rows.len(),
        })
    }

    pub(super) fn kernel(&self, form: Form) -> Kernel {
        kernel(form, self.has_only_diagonals && !form.has_several_columns)
    }

    /// The rows, without their targets, and with each entry's place in `values` as its value.
    pub(super) async fn places(&self, queue: &Queue) -> Result<LocalRows<usize>> {
        let (slices, heads) = (read_back(queue, &self.slices).await?, read_back(queue, &self.heads).await?);
        decode(self.rows, &slices, &heads, &read_back(queue, &self.offsets).await?)
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply), and `kernel` is this format's for the operands.
    pub(super) unsafe fn apply(
        &self,
        queue: &Queue,
        kernel: &LoadedKernel,
        mut operands: Operands<'_, T>,
    ) -> Result<Completion> {
        let (Self { slices, heads, offsets, values, rows, .. }, x) = (self, operands.x);
        let group = if operands.band.stride == 1 { self.group } else { LEAST_GROUP };
        let [targets, y, alpha, beta, band] = operands.output();
        let args = args![slices, heads, offsets, values, x, targets, y, alpha, beta, band, *rows as u32];
        // SAFETY: the arguments match `sliced.cl`. It reads `x` only at the block's columns, and one work-item
        // writes each row. The caller vouches for both ranges.
        unsafe { queue.launch(kernel, Grid::covering(*rows, group), args) }
    }
}

fn decode(rows: usize, slices: &[Slice], heads: &[Head], stored: &[u16]) -> Result<LocalRows<usize>> {
    let mut offsets = filled(0, rows + 1)?;
    offsets[1..]
        .par_chunks_mut(LANES)
        .zip(slices)
        .for_each(|(lens, slice)| slice.for_each_entry(heads, stored, |lane, _, _| lens[lane] += 1));
    (0..rows).for_each(|row| offsets[row + 1] += offsets[row]);

    let (mut columns, mut places) = (filled(0, offsets[rows])?, filled(0, offsets[rows])?);
    let start = |row: usize| offsets[row.min(rows)];
    let lens = (0..slices.len()).map(|index| start((index + 1) * LANES) - start(index * LANES));
    let storage = (parts(&mut columns, lens.clone()), parts(&mut places, lens), slices);
    storage.into_par_iter().enumerate().for_each(|(index, (columns, places, slice))| {
        let mut next: [_; LANES] =
            std::array::from_fn(|lane| start(index * LANES + lane) - start(index * LANES));
        slice.for_each_entry(heads, stored, |lane, column, at| {
            (columns[next[lane]], places[next[lane]]) = (column, at);
            next[lane] += 1;
        });
    });
    Ok(LocalRows { offsets, columns, values: places, targets: None })
}
