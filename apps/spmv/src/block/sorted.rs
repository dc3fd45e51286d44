//! A block in the column-sorted format, for short rows whose columns are scattered.
//!
//! A GPU's gather is bound by the cache lines that it asks for, and scattered entries take one each. So the rows are cut into *strips*
//! of thousands, and a strip's entries are stored in order of column, where neighbours share lines. One group multiplies a strip, and
//! keeps its sums in shared memory. It takes the entries in *batches*. Those of a batch that have the same row are added in
//! different *rounds*, with a barrier between, so each row is summed in order of column and no atomics are needed.

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::Value;
use wakeline_core::{Buffer, Completion, Error, Output, Queue, Result, View, ViewMut};

use super::output::{Form, Operands};
use super::panels::Scattered;
use super::sorted_kernel::{BATCH, column_sorted};
use super::sorted_layout::{Buckets, count_in_buckets, describe_strips, fill_batches, pack_batches};
use super::{kernel_lists, read_back};
use crate::Scalar;
use crate::device_csr::SetUp;

/// Random columns take about 5 rounds a batch. A row whose own columns are close together takes one for each entry, and beyond this
/// many, by a count of instructions, the barriers cost what the sorting saves.
const MAX_MEAN_ROUNDS: usize = 16;

/// Where a strip begins. It ends where the next one begins.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Value)]
#[repr(C)]
pub(super) struct Strip {
    pub(super) first_row: u32,
    pub(super) first_batch: u32,
    /// The slots of earlier strips that have no entry.
    pub(super) blanks_before: u32,
}

/// A copy of some of a block's panels, which stands in for them in products with one column.
#[derive(Debug)]
pub(super) struct ColumnSorted<T: Scalar> {
    /// How many of the block's first panels it stands in for.
    pub(super) panels: usize,
    /// As for a panel.
    targets: Buffer<u32>,
    /// Each row's first entry among the matrix's compressed rows.
    firsts: Buffer<u32>,
    kernel: column_sorted<T>,
    pack: pack_batches<T>,
    /// With one more for the end.
    strips: Buffer<Strip>,
    /// How many each batch has.
    rounds: Buffer<u32>,
    columns: Buffer<u32>,
    /// As in the [layout](super::sorted_layout::label).
    labels: Buffer<u32>,
    values: Buffer<T>,
}

impl<T: Scalar> ColumnSorted<T> {
    /// Its values are zero. It is only for speed, so there is none if the device has no room, or if it would be slower.
    pub(super) async fn new(set_up: &SetUp, scattered: Scattered<'_>) -> Result<Option<Self>> {
        let sorted = match Self::lay_out(set_up, scattered).await {
            Err(Error::OutOfMemory { .. }) => return Ok(None),
            laid_out => laid_out?,
        };
        let rounds = read_back(&set_up.queue, &sorted.rounds).await?;
        let all_rounds: usize = rounds.iter().map(|&rounds| rounds as usize).sum();
        Ok((all_rounds <= MAX_MEAN_ROUNDS * rounds.len()).then_some(sorted))
    }

    async fn lay_out(set_up: &SetUp, scattered: Scattered<'_>) -> Result<Self> {
        let Scattered { rows, plan, panels } = scattered;
        let queue = &set_up.queue;
        let device = set_up.device();
        let preload = device.preload().with_kernels(kernel_lists::for_strips::<T>);
        let mut weights = queue.alloc(rows.len())?;
        set_up.write_lens(rows.views(), (plan.min_weight, u32::MAX), (&mut weights).into()).await?;
        let (starts, total_weight) = set_up.offsets_of(&weights).await?;
        let row_starts = starts.slice(..rows.len())?;
        let buckets = plan.buckets(total_weight, rows.first_column);
        let Buckets { strips: strip_count, in_a_strip, .. } = buckets;

        let mut counts = queue.alloc((strip_count * in_a_strip) as usize)?;
        let count = count_in_buckets::load(device).await?;
        count.launch(queue, buckets, rows.columns, row_starts, &rows.firsts, &rows.ends, &mut counts)?;
        let (mut offsets, entries) = set_up.offsets_of(&counts).await?;
        let mut strips = queue.alloc(strip_count as usize + 1)?;
        describe_strips::load(device).await?.launch(queue, buckets, row_starts, &offsets, &mut strips)?;

        let batches = entries / BATCH + strip_count as usize;
        let mut rounds = queue.alloc(batches)?;
        let mut columns = queue.alloc((batches + 1) * BATCH)?;
        let mut labels = queue.alloc(batches * BATCH)?;
        fill_batches::load(device).await?.launch(
            queue,
            buckets,
            &strips,
            rows.columns,
            row_starts,
            &rows.firsts,
            &rows.ends,
            &mut offsets,
            &mut rounds,
            &mut columns,
            &mut labels,
        )?;
        preload.await;
        let form = Form { has_columns: false, is_targeted: rows.targets.is_some() };
        Ok(Self {
            panels,
            targets: rows.targets.map_or_else(|| device.alloc(0), Ok)?,
            firsts: rows.firsts,
            kernel: column_sorted::load(device, form).await?,
            pack: pack_batches::load(device).await?,
            strips,
            rounds,
            columns,
            labels,
            values: queue.alloc(batches * BATCH)?,
        })
    }

    /// Submits the replacement of its values by its share of those of the matrix's compressed rows.
    pub(super) fn pack(&mut self, queue: &Queue, row_values: View<'_, T>) -> Result<Completion> {
        let values = Output::overwrite(&mut self.values);
        self.pack.launch(queue, &self.strips, &self.firsts, row_values, &self.labels, values)
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply), with one column.
    pub(super) unsafe fn apply(
        &self,
        queue: &Queue,
        (alpha, x): (T, View<'_, T>),
        (beta, y): (T, ViewMut<'_, T>),
    ) -> Result<Completion> {
        let Self { kernel, targets, strips, rounds, columns, labels, values, .. } = self;
        let mut operands = Operands { alpha, x, beta, y, columns: 1, targets };
        let y = operands.output();
        let groups = strips.len() - 1;
        // SAFETY: each strip has a group, and the caller vouches for the vectors.
        unsafe {
            kernel.launch(queue, groups, strips, rounds, columns, labels, values, x, targets, y, alpha, beta)
        }
    }
}
