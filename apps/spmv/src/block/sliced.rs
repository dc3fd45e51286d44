//! A block in the sliced format, on a device.

use wakeline_core::{Arg, Buffer, Completion, Grid, Kernel, LoadedKernel, Queue, Result, args};

use super::output::{configured, y_argument};
use super::sliced_layout::{Head, Layout, Slice};
use super::{LANES, LocalRows, Operands, sliced_host};
use crate::Scalar;

const SOURCE: &str = concat!(include_str!("kernels/output.cl"), include_str!("kernels/sliced.cl"));

/// The columns whose loads are in flight together, and the work-items of a group. On an H100, batches of 2 to 7 in
/// groups of 128 are within 2% of each other on both stencils, and more of either costs occupancy.
const BATCH: usize = 4;
const GROUP: u32 = 128;

pub(super) fn kernel<T: Scalar>(targeted: bool) -> Kernel {
    configured::<T>(Kernel::new("sliced", SOURCE, sliced_host::multiply::<T>), targeted)
        .define("BATCH", BATCH)
}

#[derive(Debug)]
pub(super) struct Sliced<T: Scalar> {
    kernel: LoadedKernel,
    slices: Buffer<Slice>,
    heads: Buffer<Head>,
    offsets: Buffer<[u16; LANES]>,
    values: Buffer<[T; LANES]>,
    rows: usize,
}

impl<T: Scalar> Sliced<T> {
    pub(super) async fn new(queue: &Queue, rows: &LocalRows<T>) -> Result<Self> {
        let layout = Layout::new(rows)?;
        Ok(Self {
            slices: queue.upload_new(layout.slices)?,
            heads: queue.upload_new(layout.heads)?,
            offsets: queue.upload_new(layout.offsets)?,
            values: queue.upload_new(layout.values)?,
            kernel: queue.device().load(&kernel::<T>(rows.targets.is_some())).await?,
            rows: rows.len(),
        })
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(&self, queue: &Queue, operands: Operands<'_, T>) -> Result<Completion> {
        let Self { kernel, slices, heads, offsets, values, rows } = self;
        let Operands { alpha, x, beta, y, targets } = operands;
        let (y, alpha, beta) = (y_argument(y, beta), Arg::value(alpha), Arg::value(beta));
        let args = args![slices, heads, offsets, values, x, targets, y, alpha, beta, *rows as u32];
        // SAFETY: the arguments match `sliced.cl`. It reads `x` only at the block's columns, and one work-item
        // writes each row. The caller vouches for both ranges.
        unsafe { queue.launch(kernel, Grid::covering(*rows, GROUP), args) }
    }
}
