//! A stable sort of any number of keys with their positions. Long inputs are sorted in runs, which are then merged.

use wakeline_algorithms::{Iota, Sort, SortOrder};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Device, Result, View};

use crate::steps::Worker;

/// The pieces in a run. Only the block of a hub, or the edges that many ranks send to one, are longer.
const PIECES_A_RUN: usize = 4;
/// The keys that an item merges after one search.
const STRETCH: usize = 32;

/// Merges two sorted lists, with the left one first among equals. Unless it is empty, `origins` gets each key's position in the two
/// lists end to end.
#[kernel]
pub(super) fn merge(
    item: Item,
    left: &[u64],
    right: &[u64],
    #[chunk(STRETCH)] both: &mut [u64],
    origins: &[Relaxed<u32>],
) {
    let start = item.index() * STRETCH;
    // The search finds how many of the keys before `start` come from the left.
    let mut from_left = start.saturating_sub(right.len());
    let mut most = start.min(left.len());
    while from_left < most {
        let middle = (from_left + most) / 2;
        if left[middle] <= right[start - middle - 1] {
            from_left = middle + 1;
        } else {
            most = middle;
        }
    }
    for at in 0..both.len() {
        let from_right = start + at - from_left;
        let is_left =
            from_right == right.len() || from_left < left.len() && left[from_left] <= right[from_right];
        both[at] = if is_left { left[from_left] } else { right[from_right] };
        if !origins.is_empty() {
            origins[start + at].store((if is_left { from_left } else { left.len() + from_right }) as u32);
        }
        from_left += usize::from(is_left);
    }
}

/// The keys of two sorted lists in order, and if they are wanted, their origins as [`merge`] gives them.
pub(super) async fn merged(
    w: &Worker,
    left: View<'_, u64>,
    right: View<'_, u64>,
    with_origins: bool,
) -> Result<(Buffer<u64>, Buffer<u32>)> {
    let len = left.len() + right.len();
    let mut both = w.queue().alloc(len)?;
    let mut origins = w.queue().alloc(if with_origins { len } else { 0 })?;
    w.cached(merge::load(w.device())).await?.launch(w.queue(), left, right, &mut both, &mut origins)?;
    Ok((both, origins))
}

pub(super) struct Sorter {
    sort: Sort<u64, u32>,
    iota: Iota<u32>,
    run_len: usize,
}

impl Sorter {
    pub(super) async fn load(device: &Device, piece_len: usize) -> Result<Self> {
        let sort = Sort::load_pairs(device, SortOrder::Ascending).await?;
        Ok(Self { sort, iota: Iota::load(device).await?, run_len: PIECES_A_RUN * piece_len })
    }

    /// The positions `0..len`, in order.
    pub(super) fn positions(&self, w: &Worker, len: usize) -> Result<Buffer<u32>> {
        // SAFETY: the next line fills it.
        let mut positions = unsafe { w.queue().alloc_uninit(len) }?;
        self.iota.run(w.queue(), 0, 1, &mut positions)?;
        Ok(positions)
    }

    /// Sorts keys that have at most this many bits, and moves each of `order` with its key.
    pub(super) async fn sort(
        &mut self,
        w: &Worker,
        bits: u32,
        keys: &mut Buffer<u64>,
        order: &mut Buffer<u32>,
    ) -> Result<()> {
        let queue = w.queue();
        let len = keys.len();
        self.sort.set_key_bits(bits)?;
        for start in (0..len).step_by(self.run_len) {
            let run = start..len.min(start + self.run_len);
            self.sort.pairs(queue, keys.slice_mut(run.clone())?, order.slice_mut(run)?)?;
        }
        let mut run_len = self.run_len;
        while run_len < len {
            for start in (0..len - run_len).step_by(2 * run_len) {
                let middle = start + run_len;
                let end = len.min(middle + run_len);
                let (both, origins) =
                    merged(w, keys.slice(start..middle)?, keys.slice(middle..end)?, true).await?;
                let moved = w.rows(&origins, order.slice(start..end)?, 1)?;
                queue.copy(&both, keys.slice_mut(start..end)?)?;
                queue.copy(&moved, order.slice_mut(start..end)?)?;
            }
            run_len *= 2;
        }
        Ok(())
    }
}
