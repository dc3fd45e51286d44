//! An array, and the ways to divide it anew.

mod assignment;
mod buffers;
mod creation;
mod layout;
#[cfg(feature = "ndarray")]
mod ndarrays;
mod reading;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use layout::{Layout, Shape, Shown, count_of};
use wakeline_core::Result;

use crate::devices::{Arguments, Aspect};
use crate::exchange::overlap;
use crate::storage::{Data, Tile};
use crate::{DType, Devices};

/// Elements in C order, whose rows, along the first axis, are divided among [`Devices`].
///
/// Clones share its memory, and only [`assign`](Self::assign) and its kin change it, which leaves clones and expressions as they were. Its work may still be running: whatever reads it follows that, and fails if that has.
///
/// ```
/// use wakeline_arrays::{Array, s};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let devices = wakeline_arrays::Devices::new([wakeline_reference::open()?])?;
/// let mut a = Array::from_vec(&devices, &[2, 2], vec![1f32, 2.0, 3.0, 4.0]).await?;
/// let before = a.clone();
///
/// a.assign(s![.., 0], 0.0).await?;
///
/// assert_eq!(a.to_vec::<f32>().await?, [0.0, 2.0, 0.0, 4.0]);
/// assert_eq!(before.to_vec::<f32>().await?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok(()) }) }
/// ```
#[derive(Clone)]
pub struct Array(pub(crate) Arc<Stored>);

#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) devices: Devices,
    /// What the ranks compare to see that they mean the same array. A copy that one rank can make by itself keeps it.
    pub(crate) serial: u64,
    pub(crate) shape: Shape,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
    /// For each of this process's shards.
    pub(crate) parts: Vec<Data>,
}

impl Array {
    pub(crate) fn new(
        devices: &Devices,
        shape: &[usize],
        dtype: DType,
        layout: Layout,
        parts: Vec<Data>,
    ) -> Self {
        Self(Arc::new(Stored {
            devices: devices.clone(),
            serial: devices.next_serial(),
            shape: Shape::from_slice(shape),
            dtype,
            layout,
            parts,
        }))
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Where it lives.
    pub fn devices(&self) -> &Devices {
        &self.0.devices
    }

    /// The rows that each shard has, over all ranks. If it is [replicated](Self::replicate), each has all.
    pub fn shard_rows(&self) -> Vec<Range<usize>> {
        (0..self.devices().shards())
            .map(|shard| self.0.layout.rows(shard, self.shape().first().copied().unwrap_or(1)))
            .collect()
    }

    /// Whether this process's shards of it are all in device memory.
    pub fn is_resident(&self) -> bool {
        self.0.parts.iter().all(Data::is_resident)
    }

    /// The same elements, with the rows divided in proportion to a weight for each shard. Numbers of rows are kept exactly.
    pub async fn redistribute(&self, weights: &[u64]) -> Result<Self> {
        let describe = |arguments: &mut Arguments| {
            arguments.add_array(self);
            arguments.add(Aspect::Weights, weights);
        };
        self.devices().check_call("redistribute", describe).await?;
        self.devices().check_weights(weights)?;
        self.laid_out(
            self.shape(),
            self.shape().first().map_or(Layout::Copied, |&rows| Layout::by_weights(rows, weights)),
        )
        .await?
        .apart_from_recordings()
        .await
    }

    /// The same elements, whole on every shard, so that broadcasting them or multiplying by them moves nothing.
    pub async fn replicate(&self) -> Result<Self> {
        self.devices().check_call("replicate", |arguments| arguments.add_array(self)).await?;
        self.laid_out(self.shape(), Layout::Copied).await?.apart_from_recordings().await
    }

    /// Whether the two are clones.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The parts of an array that is about to change, and so counts as a new one. Clones keep their own hold on the memory.
    pub(crate) fn parts_to_change(&mut self) -> &mut [Data] {
        let stored = Arc::make_mut(&mut self.0);
        stored.serial = stored.devices.next_serial();
        &mut stored.parts
    }

    /// Some elements of one of this process's shards, as a vector on that shard alone.
    pub(crate) fn alone(&self, own: usize, elements: Range<usize>) -> Self {
        let part = self.0.parts[own].skip(elements.start * self.dtype().size());
        Self::new(
            &Devices::alone(&self.devices().own()[own]),
            &[elements.len()],
            self.dtype(),
            Layout::Copied,
            vec![part],
        )
    }

    pub(crate) fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub(crate) fn elements(&self, shard: usize) -> Range<usize> {
        self.0.layout.elements(shard, self.shape())
    }

    /// The same elements in any shape of their number. It moves only if some shard lacks some of its own.
    pub(crate) async fn laid_out(&self, shape: &[usize], layout: Layout) -> Result<Self> {
        if layout == self.0.layout && shape == self.shape() {
            return Ok(self.clone());
        }
        let parts = self.gather(&|shard| layout.elements(shard, shape)).await?;
        Ok(Self::new(self.devices(), shape, self.dtype(), layout, parts))
    }

    /// The same elements, each on one shard. Copies may differ in rounding, so what decides a shape must come from only one.
    pub(crate) async fn divided(&self) -> Result<Self> {
        let layout = if self.0.layout == Layout::Copied {
            self.devices().layout(self.shape())
        } else {
            self.0.layout.clone()
        };
        self.laid_out(self.shape(), layout).await
    }

    /// The same, divided as it is if its shards are whole rows of that shape.
    pub(crate) async fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let row = shape.iter().skip(1).product::<usize>();
        let shards = 0..self.devices().shards();
        let layout = match &self.0.layout {
            Layout::Copied => Layout::Copied,
            _ if !shape.is_empty()
                && self.len() > 0
                && shards.clone().all(|shard| self.elements(shard).end.is_multiple_of(row)) =>
            {
                Layout::of_rows(shards.map(|shard| self.elements(shard).len() / row))
            }
            _ => self.devices().result_layout(shape, self.dtype().size()),
        };
        self.laid_out(shape, layout).await
    }

    /// Gives each shard a range of the elements.
    pub(crate) async fn gather(&self, wants: &(dyn Fn(usize) -> Range<usize> + Sync)) -> Result<Vec<Data>> {
        let devices = self.devices();
        let size = self.dtype().size();
        let skipped = |shard| {
            let has = self.elements(shard);
            let wants = wants(shard);
            if wants.is_empty() {
                Some(0)
            } else {
                wants.start.checked_sub(has.start).filter(|_| wants.end <= has.end)
            }
        };
        if let Some(skipped) = (0..devices.shards()).map(skipped).collect::<Option<Vec<_>>>() {
            return Ok(self
                .0
                .parts
                .iter()
                .zip(&skipped[devices.first()..])
                .map(|(part, skipped)| part.skip(skipped * size))
                .collect());
        }
        let route = |giver, taker| overlap(self.elements(giver), wants(taker), size);
        devices.exchange(&self.0.parts, |shard| wants(shard).len() * size, &route).await
    }

    /// Takes it as a matrix with its first axis for rows, and gives each shard a *slab*: some columns of all the rows.
    pub(crate) async fn slabs(&self, columns: &(dyn Fn(usize) -> Range<usize> + Sync)) -> Result<Vec<Data>> {
        let rows = self.shape()[0];
        let size = self.dtype().size();
        let route = |giver, taker| {
            let is_used = self.0.layout != Layout::Copied || giver == taker;
            is_used.then(|| self.slab_route(giver, columns(taker)))
        };
        self.devices().exchange(&self.0.parts, |shard| rows * columns(shard).len() * size, &route).await
    }

    /// Where the columns of a shard's rows are in its own part, and in their slab.
    pub(crate) fn slab_route(&self, shard: usize, columns: Range<usize>) -> [Tile; 2] {
        let rows = self.0.layout.rows(shard, self.shape()[0]);
        let width = self.shape()[1..].iter().product();
        let size = self.dtype().size();
        [
            Tile::of(0..rows.len(), columns.clone(), width, size),
            Tile::of(rows, 0..columns.len(), columns.len(), size),
        ]
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({} of {}, {:?})", Shown(self.shape()), self.dtype(), self.0.layout)
    }
}
