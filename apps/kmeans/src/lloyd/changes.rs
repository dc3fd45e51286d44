//! Sorts the changes to a batch's labels by cluster, so that each cluster's sum is taken in one order on every run.
//!
//! A row whose label has changed makes an *entry* that adds it to its new cluster, and one that takes it from its old cluster if it
//! had one. An entry is the row's number, with [`REMOVES`] set in the second kind.

use wakeline_algorithms::{Counted, Scan, Search, Sort, SortOrder, Sum};
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Preload, Queue, Result, View};

pub(super) const REMOVES: u32 = 1 << 31;

/// `previous` is empty if the rows had no labels.
#[kernel]
pub(super) fn count_entries(item: Item, previous: &[u32], #[each] label: &u32, #[each] count: &mut u32) {
    *count = if item.index() < previous.len() { 2 * u32::from(previous[item.index()] != *label) } else { 1 };
}

#[kernel]
pub(super) fn list_entries(
    item: Item,
    previous: &[u32],
    #[each] label: &u32,
    offsets: &[u32],
    #[rows(offsets)] clusters: &mut [u32],
    #[rows(offsets)] entries: &mut [u32],
) {
    for (kind, (cluster, entry)) in clusters.iter_mut().zip(entries).enumerate() {
        *cluster = if kind == 0 { *label } else { previous[item.index()] };
        *entry = item.index() as u32 | if kind == 0 { 0 } else { REMOVES };
    }
}

pub(super) fn preload(preload: Preload) -> Preload {
    preload
        .with(async |device| Sort::<u32, u32>::load_pairs(device, SortOrder::Ascending).await)
        .with(Scan::<u32, Sum>::load)
        .with(Search::<u32>::load)
        .with(count_entries::load)
        .with(list_entries::load)
}

pub(super) struct Changes {
    count: count_entries,
    scan: Scan<u32, Sum>,
    list: list_entries,
    sort: Sort<u32, u32>,
    search: Search<u32>,
    /// Where each row's entries start before the sort.
    offsets: Buffer<u32>,
    /// The numbers from 0 to k.
    all_clusters: Buffer<u32>,
    /// The entries, and the cluster of each.
    pub(super) entries: Buffer<u32>,
    pub(super) clusters: Buffer<u32>,
    /// Where each cluster's entries start, and then their number.
    pub(super) starts: Buffer<u32>,
}

impl Changes {
    /// For batches of up to this many rows.
    pub(super) async fn new(queue: &Queue, rows: usize, k: usize) -> Result<Self> {
        let device = queue.device();
        let mut sort = Sort::load_pairs(device, SortOrder::Ascending).await?;
        sort.set_key_bits(k.next_power_of_two().ilog2().max(1))?;
        Ok(Self {
            count: count_entries::load(device).await?,
            scan: Scan::load(device).await?,
            list: list_entries::load(device).await?,
            sort,
            search: Search::load(device).await?,
            offsets: device.alloc(rows + 1)?,
            all_clusters: queue.upload_new(Vec::from_iter(0..=k as u32))?,
            entries: device.alloc(2 * rows)?,
            clusters: device.alloc(2 * rows)?,
            starts: device.alloc(k + 1)?,
        })
    }

    /// Submits the search for a batch's entries.
    pub(super) fn find(
        &mut self,
        queue: &Queue,
        labels: View<'_, u32>,
        previous: Option<View<'_, u32>>,
    ) -> Result<()> {
        let Self { offsets, entries, clusters, .. } = self;
        let rows = labels.len();
        let previous = previous.unwrap_or(labels.slice(..0)?);
        // The counts borrow the memory of the entries.
        self.count.launch(queue, previous, labels, entries.slice_mut(..rows)?)?;
        self.scan.exclusive(queue, Sum, entries.slice(..rows)?, offsets.slice_mut(..=rows)?)?;
        self.list.launch(queue, previous, labels, offsets.slice(..=rows)?, &mut *clusters, &mut *entries)?;
        let count = offsets.slice(rows..=rows)?;
        self.sort.pairs(queue, Counted::new_mut(&mut *clusters, count), entries)?;
        self.search.lower_bounds(
            queue,
            Counted::new(&*clusters, count),
            &self.all_clusters,
            &mut self.starts,
        )?;
        Ok(())
    }
}
