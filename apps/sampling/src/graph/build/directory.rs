//! Turns ids that have gaps into indices.
//!
//! The range of the ids is cut into about as many *buckets* as there are ids. Unless they are bunched, a search then looks at one or two.

use wakeline_algorithms::lower_bound;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Output, Result};

use super::toolkit::{Toolkit, bits_for};

/// Bucket `b` has the ids from `least + (b << shift)` on.
#[derive(Clone, Copy, Value)]
pub(super) struct Buckets {
    least: u64,
    shift: u32,
}

/// With no `indices`, those of the `known` ids count from `first`.
#[kernel]
pub(super) fn look_up_ids(
    _: Item,
    buckets: Buckets,
    first: u32,
    starts: &[u32],
    known: &[u64],
    indices: &[u32],
    #[each] id: &u64,
    #[each] index: &mut u32,
) {
    let bucket = ((*id - buckets.least) >> buckets.shift) as usize;
    assert!(bucket < starts.len() - 1, "the edges changed while they were read");
    let start = starts[bucket] as usize;
    let place = start + lower_bound(&known[start..starts[bucket + 1] as usize], *id);
    assert!(place < known.len() && known[place] == *id, "the edges changed while they were read");
    *index = if indices.is_empty() { first + place as u32 } else { indices[place] };
}

/// The indices of some ids.
pub(super) enum Indices {
    /// They count up from this one.
    From(u32),
    Listed(Buffer<u32>),
}

pub(super) struct Directory {
    look_up: look_up_ids,
    buckets: Buckets,
    /// Where each bucket starts among the known ids, and then their number.
    starts: Buffer<u32>,
    known: Buffer<u64>,
    indices: Indices,
}

impl Directory {
    /// `known` is in order.
    pub(super) async fn new(tools: &Toolkit, known: Buffer<u64>, indices: Indices) -> Result<Self> {
        let [least, greatest] = tools.extremes(&known).await?.unwrap_or_default();
        let shift = bits_for(greatest - least).saturating_sub(bits_for(known.len() as u64));
        let count = ((greatest - least) >> shift) as usize + 1;
        let starts = tools.lower_bounds(&known, &tools.sequence(least, 1 << shift, count + 1)?)?;
        let look_up = look_up_ids::load(tools.worker.device()).await?;
        Ok(Self { look_up, buckets: Buckets { least, shift }, starts, known, indices })
    }

    /// The indices of ids that it knows.
    pub(super) fn find(&self, tools: &Toolkit, ids: &Buffer<u64>) -> Result<Buffer<u32>> {
        let Self { look_up, buckets, starts, known, .. } = self;
        let (first, indices) = match &self.indices {
            Indices::From(first) => (*first, starts.slice(..0)?),
            Indices::Listed(indices) => (0, indices.into()),
        };
        // SAFETY: the launch fills it.
        let mut found = unsafe { tools.queue().alloc_uninit(ids.len()) }?;
        look_up.launch(
            tools.queue(),
            *buckets,
            first,
            starts,
            known,
            indices,
            ids,
            Output::overwrite(&mut found),
        )?;
        Ok(found)
    }
}
