//! A block in the balanced format, in which every thread does the same work whatever the row lengths.
//!
//! The entries, in row order, are cut into equal *tiles*. Within a tile, each of 32 lanes has consecutive entries,
//! stored interleaved so that loads coalesce. The top bit of a column marks the end of a row, and an empty row has
//! one blank entry, so rows need no offsets. A row is stored by the tile in which it ends. What earlier tiles summed
//! of it are their *carries*, which a second, small kernel adds.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use wakeline_core::lang::Value;
use wakeline_core::{Buffer, Completion, Device, Kernel, Output, Queue, Result, View};

use super::balanced_kernel::{add_carries, balanced};
use super::balanced_layout::{FEW_CARRIES, describe_tiles, fill_tile_columns, pack_tiles, unpack_tiles};
use super::output::{Form, Operands};
use super::{LANES, Origin, Spans, balanced_host, kernel_lists};
use crate::Scalar;
use crate::device_csr::{Csr, SetUp};

/// The entries of one lane in a tile.
pub(super) const STEPS: usize = 8;
pub(super) const TILE: usize = LANES * STEPS;
pub(super) const ROW_END: u32 = 1 << 31;
/// The column of a blank entry.
pub(super) const NO_COLUMN: u32 = ROW_END - 1;
pub(super) const GROUP: usize = 128;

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
    pack: pack_tiles<T>,
    /// As in the [layout](super::balanced_layout).
    starts: Buffer<u32>,
    /// For each tile, the row of its first entry. Blank tiles fill up the last group.
    first_rows: Buffer<u32>,
    columns: Buffer<u32>,
    pub(super) values: Buffer<T>,
    /// By number of columns: that many for each tile.
    carries: BTreeMap<usize, Buffer<T>>,
    /// Those with many carries first. After them each tile has a slot, which may be one with no carries.
    crossings: Buffer<Crossing>,
    long_crossings: usize,
}

impl<T: Scalar> Balanced<T> {
    /// Its values are zero.
    pub(super) async fn new(set_up: &SetUp, rows: &Spans<'_>) -> Result<Self> {
        let queue = &set_up.queue;
        let device = set_up.device();
        let preload = device.preload().with_kernels(kernel_lists::for_tiles::<T>);
        let mut lens = queue.alloc(rows.len())?;
        set_up.write_lens(rows.views(), (1, u32::MAX), (&mut lens).into()).await?;
        let (starts, places) = set_up.offsets_of(&lens).await?;
        let tiles = places.div_ceil(TILE).next_multiple_of(GROUP / LANES);

        let room = tiles / FEW_CARRIES;
        let mut first_rows = queue.alloc(tiles)?;
        let mut crossings = queue.alloc(room + tiles)?;
        let mut counts = queue.alloc(2)?;
        let no_targets = queue.alloc(0)?;
        let targets = rows.targets.as_ref().unwrap_or(&no_targets);
        let describe = describe_tiles::load(device).await?;
        describe.launch(queue, room, &starts, targets, &mut first_rows, &mut crossings, &mut counts)?;
        let mut columns = queue.alloc(tiles * TILE)?;
        fill_tile_columns::load(device).await?.launch(
            queue,
            tiles * LANES,
            rows.first_column,
            &first_rows,
            &starts,
            &rows.firsts,
            &rows.ends,
            rows.columns,
            &mut columns,
        )?;

        let counts = queue.download(&counts)?.await?;
        preload.await;
        let long_crossings = counts[0] as usize;
        let used = if counts[1] == 0 { 0..0 } else { room - long_crossings..room + tiles };
        Ok(Self {
            crossings: set_up.copy_of(crossings.slice(used)?)?,
            long_crossings,
            starts,
            first_rows,
            columns,
            values: queue.alloc(tiles * TILE)?,
            carries: BTreeMap::new(),
            kernels: [None, None],
            add_carries: add_carries::load(device).await?,
            pack: pack_tiles::load(device).await?,
        })
    }

    pub(super) async fn prepare(&mut self, device: &Device, form: Form, columns: usize) -> Result<()> {
        self.carries.insert(columns, device.alloc(columns * self.first_rows.len())?);
        // SAFETY: the host function is safe Rust, and takes the kernel's parameters.
        let kernel = unsafe { balanced::load_tuned(device, form, tune::<T>) }.await?;
        self.kernels[usize::from(form.has_columns)] = Some(kernel);
        Ok(())
    }

    pub(super) fn pack(
        &mut self,
        queue: &Queue,
        origin: &Origin,
        row_values: View<'_, T>,
    ) -> Result<Completion> {
        let Self { pack, first_rows, starts, columns, values, .. } = self;
        pack.launch(
            queue,
            first_rows.len() * LANES,
            &*first_rows,
            &*starts,
            &origin.firsts,
            row_values,
            &*columns,
            values,
        )
    }

    pub(super) async fn unpack(
        &self,
        queue: &Queue,
        origin: &Origin,
        rows: &mut Csr<T>,
    ) -> Result<Completion> {
        let Self { first_rows, starts, columns, values, .. } = self;
        unpack_tiles::load(queue.device()).await?.launch(
            queue,
            first_rows.len() * LANES,
            origin.first_column,
            first_rows,
            starts,
            &origin.firsts,
            columns,
            values,
            &mut rows.columns,
            &mut rows.values,
        )
    }

    /// # Safety
    ///
    /// As for [`Block::apply`](super::Block::apply).
    pub(super) unsafe fn apply(
        &mut self,
        queue: &Queue,
        mut operands: Operands<'_, T>,
    ) -> Result<Completion> {
        let Self {
            kernels,
            add_carries,
            first_rows,
            columns,
            values,
            carries,
            crossings,
            long_crossings,
            ..
        } = self;
        let Operands { alpha, x, beta, columns: stride, targets, .. } = operands;
        let kernel = kernels[usize::from(stride > 1)].as_ref().expect("it has been prepared");
        let carries = carries.get_mut(&stride).expect("it has been prepared");
        let groups = first_rows.len() * LANES / GROUP;
        let fresh = Output::overwrite(&mut *carries);
        let y = operands.output();
        // SAFETY: the groups cover the tiles exactly, and the caller vouches for the vectors.
        let multiplied = unsafe {
            kernel.launch(
                queue,
                groups,
                first_rows,
                columns,
                values,
                x,
                fresh,
                targets,
                y,
                alpha,
                beta,
                stride as u32,
            )
        }?;
        if crossings.is_empty() {
            return Ok(multiplied);
        }
        let long = *long_crossings;
        let groups = (long + (crossings.len() - long).div_ceil(GROUP)) * stride;
        add_carries.launch(queue, groups, crossings, long, &*carries, operands.y, alpha, stride as u32)
    }
}
