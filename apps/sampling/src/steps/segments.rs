//! Lists that are divided into consecutive segments, such as one for each batch.

use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Result, View};

use super::Worker;

/// Consecutive runs of a buffer, which may go on after them with anything.
pub(crate) struct Segmented<T> {
    pub(crate) items: Buffer<T>,
    /// Where each starts, and then their total.
    pub(crate) bounds: Vec<usize>,
}

impl<T: Element> Segmented<T> {
    pub(crate) fn empty(worker: &Worker, segments: usize) -> Result<Self> {
        Ok(Self { items: worker.device().alloc(0)?, bounds: vec![0; segments + 1] })
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds[self.bounds.len() - 1]
    }

    pub(crate) fn view(&self) -> Result<View<'_, T>> {
        self.items.slice(..self.len())
    }
}

/// The last segment that starts at or before `at`. `bounds` rise from 0, and end with the total.
///
/// Each edge makes this search, so it counts in 32 bits, where `upper_bound` counts in 64.
#[helper]
pub(crate) fn segment_of(bounds: &[u32], at: u32) -> usize {
    let mut low = 0u32;
    let mut count = bounds.len().saturating_sub(1) as u32;
    while count > 1 {
        let half = count / 2;
        // SAFETY: `low + count` never passes the length, and `half` is below `count`.
        if unsafe { *bounds.get_unchecked((low + half) as usize) } <= at {
            low += half;
        }
        count -= half;
    }
    low as usize
}

/// Where each of these runs starts, and then their total.
pub(crate) fn bounds_of(lens: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut bounds = vec![0];
    lens.into_iter().for_each(|len| bounds.push(bounds[bounds.len() - 1] + len));
    bounds
}

pub(crate) fn lens_of(bounds: &[usize]) -> Vec<usize> {
    bounds.windows(2).map(|run| run[1] - run[0]).collect()
}
