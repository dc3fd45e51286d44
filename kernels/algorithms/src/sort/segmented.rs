//! Sorts within segments: all keys are sorted with their positions, and then, stably, by their segments.

use wakeline_core::lang::*;
use wakeline_core::{Completion, Device, Element, Output, Queue, Result, View, ViewMut, ensure};

use crate::scan::check_offset;
use crate::scratch::Scratch;
use crate::{Gather, Iota, Sort, SortOrder, upper_bound};

/// An item checks one offset, and finds the segment of one position.
#[kernel]
fn find_segments(item: Item, offsets: &[u32], positions: &[u32], segments: &[Relaxed<u32>]) {
    let at = item.index();
    if at < offsets.len() {
        check_offset(offsets, at, positions.len());
    }
    if at < positions.len() {
        segments[at].store(upper_bound(offsets, positions[at]) as u32 - 1);
    }
}

/// A stable [`Sort`] within each segment. The offsets are as for [`SegmentedReduce`](crate::SegmentedReduce).
///
/// ```
/// use wakeline_algorithms::{SegmentedSort, SortOrder};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let device = wakeline_reference::open()?;
/// # let queue = device.queue()?;
/// let mut keys = queue.upload_new(vec![2.5f32, -1.0, 0.5, 0.0])?;
/// let offsets = queue.upload_new(vec![0u32, 2, 4])?;
///
/// let mut sort = SegmentedSort::load(&device, SortOrder::Ascending).await?;
/// sort.keys(&queue, &mut keys, &offsets)?;
///
/// assert_eq!(*queue.download(&keys)?.await?, [-1.0, 2.5, 0.0, 0.5]);
/// # Ok(()) }) }
/// ```
pub struct SegmentedSort<K: Number> {
    iota: Iota<u32>,
    by_key: Sort<K, u32>,
    find_segments: find_segments,
    by_segment: Sort<u32, u32>,
    gather: Gather<u32>,
    keys: Scratch<K>,
    positions: Scratch<u32>,
    segments: Scratch<u32>,
    /// Any type is aligned in it, since allocations are.
    values: Scratch<u8>,
}

impl<K: Number> SegmentedSort<K> {
    /// Compiles it for `device`.
    pub async fn load(device: &Device, order: SortOrder) -> Result<Self> {
        let (keys, positions, segments, values) = Default::default();
        Ok(Self {
            iota: Iota::load(device).await?,
            by_key: Sort::load_pairs(device, order).await?,
            find_segments: find_segments::load(device).await?,
            by_segment: Sort::load_pairs(device, SortOrder::Ascending).await?,
            gather: Gather::load(device).await?,
            keys,
            positions,
            segments,
            values,
        })
    }

    /// Gives back its scratch memory once the runs so far have ended. The next run allocates anew.
    pub fn free_scratch(&mut self) {
        (self.keys, self.positions, self.segments, self.values) = Default::default();
        self.by_key.free_scratch();
        self.by_segment.free_scratch();
    }

    /// Sorts each segment of `keys`.
    pub fn keys<'a>(
        &mut self,
        queue: &Queue,
        keys: impl Into<ViewMut<'a, K>>,
        offsets: impl Into<View<'a, u32>>,
    ) -> Result<Completion> {
        let device = queue.device();
        let keys = keys.into();
        let offsets = offsets.into();
        ensure!(!offsets.is_empty(), "there must be one more offset than there are segments");
        let copy = self.keys.sized(device, keys.len())?;
        let positions = self.positions.sized(device, keys.len())?;
        let segments = self.segments.sized(device, keys.len())?;
        queue.copy(&keys, &mut *copy)?;
        self.iota.run(queue, 0, 1, &mut *positions)?;
        self.by_key.pairs(queue, &mut *copy, &mut *positions)?;

        let items = keys.len().max(offsets.len());
        self.find_segments.launch(queue, items, offsets, &*positions, Output::overwrite(&mut *segments))?;
        self.by_segment.set_key_bits((offsets.len().ilog2() + 1).min(u32::BITS))?;
        self.by_segment.pairs(queue, segments, &mut *positions)?;

        queue.copy(&keys, &mut *copy)?;
        self.gather.run(queue, &*copy, &*positions, keys)
    }

    /// Sorts each segment of `keys`, and moves each of `values` with its key.
    pub fn pairs<'a, V: Element>(
        &mut self,
        queue: &Queue,
        keys: impl Into<ViewMut<'a, K>>,
        values: impl Into<ViewMut<'a, V>>,
        offsets: impl Into<View<'a, u32>>,
    ) -> Result<Completion> {
        let keys = keys.into();
        let values = values.into();
        let len = keys.len();
        ensure!(values.len() == len, "{len} keys need as many values, not {}", values.len());
        self.keys(queue, keys, offsets)?;
        let mut copy = ViewMut::from(self.values.sized(queue.device(), len * size_of::<V>())?).cast::<V>()?;
        queue.copy(&values, &mut copy)?;
        self.gather.run(queue, &copy, &*self.positions.sized(queue.device(), len)?, values)
    }
}

crate::opaque_debug!(SegmentedSort[K: Number][K]);
