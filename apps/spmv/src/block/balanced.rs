//! A block in the balanced format, in which every thread does the same work whatever the row lengths.
//!
//! The entries, in row order, are cut into equal *tiles*. Within a tile, each of 32 lanes has consecutive entries,
//! stored interleaved so that loads coalesce. The top bit of a column marks the end of a row, and an empty row has
//! one blank entry, so rows need no offsets. A row is stored by the tile in which it ends. What earlier tiles summed
//! of it are their *carries*, which a second, small kernel adds.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use wakeline_core::lang::Value;
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Queue, Result};
use wakeline_formats::host_memory::filled;

use super::balanced_kernel::{add_carries, balanced};
use super::output::{AT_ONCE, Form, Operands};
use super::{LANES, LocalRows, balanced_host, read_back};
use crate::{Scalar, ensure};

/// The entries of one lane in a tile.
pub(super) const STEPS: usize = 8;
pub(super) const TILE: usize = LANES * STEPS;
pub(super) const ROW_END: u32 = 1 << 31;
/// The column of a blank entry.
pub(super) const NO_COLUMN: u32 = ROW_END - 1;
pub(super) const GROUP: usize = 128;
/// A row with more carries than this has a whole group to add them.
const FEW_CARRIES: u32 = 16;

/// A row that ends in a later tile than it begins in.
#[derive(Clone, Copy, Debug, Pod, Zeroable, Value)]
#[repr(C)]
pub(super) struct Crossing {
    /// Its element of `y`.
    pub(super) target: u32,
    pub(super) first_tile: u32,
    /// How many tiles have a carry for it.
    pub(super) tiles: u32,
}

/// Where the entry with this place in row order is stored within its tile.
pub(super) fn interleaved(place: usize) -> usize {
    place % STEPS * LANES + place % TILE / STEPS
}

pub(super) fn tune<T: Scalar>(kernel: Kernel) -> Kernel {
    kernel.host(balanced_host::multiply::<T>)
}

#[derive(Debug)]
pub(super) struct Balanced<T: Scalar> {
    /// For one column and for several, once they have been loaded.
    kernels: [Option<balanced<T>>; 2],
    add_carries: add_carries<T>,
    /// For each tile, the row of its first entry. Blank tiles fill up the last group.
    first_rows: Buffer<u32>,
    columns: Buffer<u32>,
    pub(super) values: Buffer<T>,
    /// For one column and for several: as many for each tile as the kernel has columns.
    carries: [Buffer<T>; 2],
    /// Those with many carries first.
    crossings: Buffer<Crossing>,
    long_crossings: usize,
}

impl<T: Scalar> Balanced<T> {
    pub(super) async fn new(queue: &Queue, rows: &LocalRows<T>) -> Result<Self> {
        let mut starts = filled(0, rows.len() + 1)?;
        (0..rows.len()).for_each(|row| starts[row + 1] = starts[row] + rows.entries(row).len().max(1));
        let tiles = starts[rows.len()].div_ceil(TILE).next_multiple_of(GROUP / LANES);
        ensure!(tiles <= i32::MAX as usize, "one rank cannot hold {} entries", rows.columns.len());
        let row_at = |place| starts.partition_point(|&start| start <= place) as u32 - 1;
        let first_rows: Vec<_> = (0..tiles).into_par_iter().map(|tile| row_at(tile * TILE)).collect();

        let mut columns = filled(NO_COLUMN, tiles * TILE)?;
        let mut values = filled(T::ZERO, tiles * TILE)?;
        let storage = columns.par_chunks_mut(TILE).zip(values.par_chunks_mut(TILE));
        storage.enumerate().for_each(|(tile, (columns, values))| {
            let mut row = first_rows[tile] as usize;
            for place in tile * TILE..starts[rows.len()].min((tile + 1) * TILE) {
                let at = interleaved(place);
                if let Some(entry) = rows.entries(row).nth(place - starts[row]) {
                    columns[at] = rows.columns[entry];
                    values[at] = rows.values[entry];
                }
                if place + 1 == starts[row + 1] {
                    columns[at] |= ROW_END;
                    row += 1;
                }
            }
        });

        let crossing = |row: usize| {
            let first = starts[row] / TILE;
            let last = (starts[row + 1] - 1) / TILE;
            let target = rows.targets.as_ref().map_or(row as u32, |targets| targets[row]);
            (first < last).then_some(Crossing {
                target,
                first_tile: first as u32,
                tiles: (last - first) as u32,
            })
        };
        let mut crossings: Vec<_> = (0..rows.len()).into_par_iter().filter_map(crossing).collect();
        crossings.sort_by_key(|crossing| crossing.tiles <= FEW_CARRIES);

        let device = queue.device();
        Ok(Self {
            long_crossings: crossings.partition_point(|crossing| crossing.tiles > FEW_CARRIES),
            crossings: queue.upload_new(crossings)?,
            first_rows: queue.upload_new(first_rows)?,
            columns: queue.upload_new(columns)?,
            values: queue.upload_new(values)?,
            carries: [device.alloc(tiles)?, device.alloc(AT_ONCE * tiles)?],
            kernels: [None, None],
            add_carries: add_carries::load(device).await?,
        })
    }

    pub(super) async fn load(&mut self, device: &Device, form: Form) -> Result<()> {
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let kernel = unsafe { balanced::load_tuned(device, form, tune::<T>) }.await?;
        self.kernels[usize::from(form.columns > 1)] = Some(kernel);
        Ok(())
    }

    /// The rows, without their targets, and with each entry's place in `values` as its value.
    pub(super) async fn places(&self, queue: &Queue) -> Result<LocalRows<usize>> {
        let stored = read_back(queue, &self.columns).await?;
        let mut rows = LocalRows::empty();
        for place in 0..stored.len() {
            let at = place - place % TILE + interleaved(place);
            if stored[at] & !ROW_END != NO_COLUMN {
                rows.columns.push(stored[at] & !ROW_END);
                rows.values.push(at);
            }
            if stored[at] & ROW_END != 0 {
                rows.offsets.push(rows.columns.len());
            }
        }
        Ok(rows)
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(
        &mut self,
        queue: &Queue,
        mut operands: Operands<'_, T>,
    ) -> Result<Completion> {
        let Self { kernels, add_carries, first_rows, columns, values, carries, crossings, long_crossings } =
            self;
        let Operands { alpha, x, beta, band, targets, .. } = operands;
        let form = usize::from(band.stride > 1);
        let kernel = kernels[form].as_ref().expect("it has been loaded");
        let groups = first_rows.len() * LANES / GROUP;
        let fresh = Output::overwrite(&mut carries[form]);
        let y = operands.output();
        // SAFETY: the groups cover the tiles exactly, and the caller vouches for the vectors.
        let multiplied = unsafe {
            kernel.launch(queue, groups, first_rows, columns, values, x, fresh, targets, y, alpha, beta, band)
        }?;
        if crossings.is_empty() {
            return Ok(multiplied);
        }
        let long = *long_crossings;
        let groups = (long + (crossings.len() - long).div_ceil(GROUP)) * band.count as usize;
        add_carries.launch(queue, groups, crossings, long, &carries[form], operands.y, alpha, band)
    }
}
