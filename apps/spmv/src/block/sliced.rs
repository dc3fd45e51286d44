//! A block in the sliced format, on a device.

use rayon::prelude::*;
use wakeline_core::{Buffer, Completion, Grid, Kernel, LoadedKernel, Queue, Result, args};

use super::output::{Form, Operands};
use super::sliced_layout::{Head, Layout, Slice};
use super::{LANES, LocalRows, read_back, sliced_host};
use crate::Scalar;
use crate::csr::{filled, parts};
use crate::scalar::Precision;

const SOURCE: &str = concat!(include_str!("kernels/output.cl"), include_str!("kernels/sliced.cl"));

const GROUP: u32 = 128;

/// Without the code for packed slices, a kernel needs few enough registers to fill an H100.
pub(super) fn kernel(form: Form, has_only_diagonals: bool) -> Kernel {
    // The columns whose loads are in flight together. More cost occupancy, which packed f64 slices lack anyway.
    let batch = match form.precision {
        _ if form.has_several_columns => 2,
        Precision::Double if !has_only_diagonals => 6,
        _ => 4,
    };
    form.kernel("sliced", SOURCE, [sliced_host::multiply::<f32>, sliced_host::multiply::<f64>])
        .define("BATCH", batch)
        .define("ONLY_DIAGONALS", u8::from(has_only_diagonals))
}

#[derive(Debug)]
pub(super) struct Sliced<T: Scalar> {
    slices: Buffer<Slice>,
    heads: Buffer<Head>,
    offsets: Buffer<u16>,
    pub(super) values: Buffer<T>,
    rows: usize,
}

impl<T: Scalar> Sliced<T> {
    pub(super) fn new(queue: &Queue, rows: &LocalRows<T>) -> Result<Self> {
        let layout = Layout::new(rows)?;
        Ok(Self {
            slices: queue.upload_new(layout.slices)?,
            heads: queue.upload_new(layout.heads)?,
            offsets: queue.upload_new(layout.offsets)?,
            values: queue.upload_new(layout.values)?,
            rows: rows.len(),
        })
    }

    pub(super) fn kernel(&self, form: Form) -> Kernel {
        kernel(form, self.offsets.is_empty() && !form.is_targeted && !form.has_several_columns)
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
        let (Self { slices, heads, offsets, values, rows }, x) = (self, operands.x);
        let [targets, y, alpha, beta, band] = operands.output();
        let args = args![slices, heads, offsets, values, x, targets, y, alpha, beta, band, *rows as u32];
        // SAFETY: the arguments match `sliced.cl`. It reads `x` only at the block's columns, and one work-item
        // writes each row. The caller vouches for both ranges.
        unsafe { queue.launch(kernel, Grid::covering(*rows, GROUP), args) }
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
