//! Groups items by the range that their index is in, such as by the rank that owns it.

use futures::future::try_join;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Element, Output, Result, View};

use super::{Worker, bounds_of, check_len, segment_of};

const LANES: usize = 256;

/// A permutation that puts the items in order of bin. Within a bin the order may differ from run to run.
pub(crate) struct Route {
    /// The items in each bin.
    pub(crate) counts: Vec<usize>,
    /// Where each item goes.
    pub(crate) places: Buffer<u32>,
    /// For each place: its item, and that one's index from the start of its range.
    pub(crate) order: Buffer<u32>,
    pub(crate) locals: Buffer<u32>,
}

/// Gives each item a place in the bin of its key, which is every `stride`-th word. A group counts the first bins in shared memory,
/// since a few bins would all be hit at once.
#[kernel]
pub(crate) fn fill_bins(
    group: Group<LANES>,
    keys: &[u32],
    stride: usize,
    bounds: &[u32],
    counts: &[Atomic<u32>],
    #[chunk(LANES)] places: &mut [u32],
) {
    let own = group.shared::<Atomic<u32>, LANES>();
    let found = group.each(|lane| {
        if lane.index() >= places.len() {
            return (0, 0);
        }
        let bin = segment_of(bounds, keys[(group.index() * LANES + lane.index()) * stride]);
        (bin, if bin < LANES { own[bin].fetch_add(1) } else { counts[bin].fetch_add(1) })
    });
    group.each(|lane| {
        let count = own[lane].load();
        if count > 0 {
            own[lane].store(counts[lane].fetch_add(count));
        }
    });
    group.each(|lane| {
        let (bin, place) = found[lane];
        if lane.index() < places.len() {
            places[lane] = if bin < LANES { own[bin].load() + place } else { place };
        }
    });
}

/// Puts the bins end to end.
#[kernel]
pub(crate) fn join_bins(
    item: Item,
    keys: &[u32],
    stride: usize,
    bounds: &[u32],
    starts: &[u32],
    #[each] place: &mut u32,
    order: &[Relaxed<u32>],
    locals: &[Relaxed<u32>],
) {
    let key = keys[item.index() * stride];
    let bin = segment_of(bounds, key);
    let joined = starts[bin] + *place;
    *place = joined;
    order[joined as usize].store(item.index() as u32);
    locals[joined as usize].store(key - bounds[bin]);
}

impl Worker {
    pub(crate) async fn routing(&self) -> Result<(fill_bins, join_bins)> {
        self.cached(try_join(fill_bins::load(self.device()), join_bins::load(self.device()))).await
    }

    /// An item's index is its first word. `bounds` rise from 0, and the last bin also takes what is beyond them.
    pub(crate) async fn route<T: Element>(&self, items: View<'_, T>, bounds: &[usize]) -> Result<Route> {
        let queue = self.queue();
        let len = items.len();
        check_len(len)?;
        let keys = items.cast::<u32>()?;
        let stride = size_of::<T>() / 4;
        let mut counts = self.table(vec![0; bounds.len() - 1])?;
        let bounds = self.table(bounds.iter().copied())?;
        // SAFETY: `fill_bins` fills the places. With the bins' starts they are a permutation, so `join_bins` fills the other two.
        let (mut places, mut order, mut locals) =
            unsafe { (self.output(len)?, self.output(len)?, self.output(len)?) };

        let (fill, join) = self.routing().await?;
        fill.launch(queue, keys, stride, &bounds, &mut counts, Output::overwrite(&mut places))?;
        let counts: Vec<_> = queue.download(&counts)?.await?.iter().map(|&count| count as usize).collect();
        let starts = self.table(bounds_of(counts.clone()))?;
        let to_order = Output::overwrite(&mut order);
        let to_locals = Output::overwrite(&mut locals);
        join.launch(queue, keys, stride, &bounds, &starts, &mut places, to_order, to_locals)?;
        Ok(Route { counts, places, order, locals })
    }
}
