//! Translates between global indices and a rank's own numbers, on its device. Only the distinct ghosts go to the host.

use wakeline_algorithms::{RunLengths, Sort, SortOrder, lower_bound, upper_bound};
use wakeline_core::lang::{Atomic, Integer, Item, Relaxed, kernel};
use wakeline_core::{Buffer, Result, View, ViewMut};

use super::SetUp;
use crate::block::read_back;
use crate::{Index, IndexMap, Partition, ensure};

/// The number of an index that another rank owns, until the ghosts are known.
const NOT_OWNED: u32 = u32::MAX;

/// Room for this many of other ranks' indices costs less than a second pass would.
const AMPLE_ROOM: usize = 1 << 19;

impl SetUp {
    /// Numbers global indices as the map that it makes of them does. It is a collective, and fails on all ranks if one is out of range.
    pub(crate) async fn number<I: Integer>(
        &self,
        indices: View<'_, I>,
        partition: &Partition,
    ) -> Result<(Buffer<u32>, IndexMap)> {
        self.number_beside(indices, partition, &[]).await
    }

    /// The same, with a map that has the `known` ghosts too.
    pub(super) async fn number_beside<I: Integer>(
        &self,
        indices: View<'_, I>,
        partition: &Partition,
        known: &[u64],
    ) -> Result<(Buffer<u32>, IndexMap)> {
        let queue = &self.queue;
        let (starts, locals) = self.own_ranges(partition)?;
        let kernel = number_owned::load(self.device()).await?;
        let mut numbers = queue.alloc(indices.len())?;
        // Few indices are another rank's as a rule. If there are more, the first pass has counted them.
        let usual = (indices.len() / 16).max(indices.len().min(AMPLE_ROOM));
        let mut room = if self.comm.size() == 1 { 0 } else { usual };
        let (mut others, count) = loop {
            let mut others = queue.alloc(room)?;
            let mut count = queue.alloc(1)?;
            kernel.launch(queue, &starts, &locals, indices, &mut numbers, &mut others, &mut count)?;
            let count = self.read(&count, 0).await? as usize;
            if count <= room {
                break (others, count);
            }
            room = count;
        };

        let ghosts = if count == 0 { Vec::new() } else { self.distinct(&mut others, count).await? };
        let make_map = || {
            let last = ghosts.last().map_or(0, |&last| last as i64);
            ensure!(!I::IS_SIGNED || last >= 0, "index {last} is negative");
            IndexMap::new(partition.clone(), self.comm.rank(), &[&ghosts, known].concat())
        };
        let map = self.comm.agree_on_arguments(make_map()).await?;
        if count > 0 {
            let ghost_numbers = queue.upload_new(map.renumber(&ghosts)?)?;
            let (shift, buckets) = buckets_of(&ghosts);
            let buckets = queue.upload_new(buckets)?;
            let ghosts = queue.upload_new(ghosts)?;
            let kernel = number_ghosts::load(self.device()).await?;
            kernel.launch(queue, shift, &buckets, &ghosts, &ghost_numbers, indices, &mut numbers)?;
        }
        Ok((numbers, map))
    }

    /// Writes columns that are numbered as `old` does as `new` would number them. That has all the ghosts that they use.
    pub(super) async fn renumber(
        &self,
        (old, new): (&IndexMap, &IndexMap),
        columns: ViewMut<'_, u32>,
    ) -> Result<()> {
        if old.ghosts() != new.ghosts() {
            let number = |&ghost: &u64| match new.to_local(ghost) {
                Some(Index::Ghost(position)) => (new.owned() + position) as u32,
                _ => NOT_OWNED,
            };
            let numbers = self.queue.upload_new(old.ghosts().iter().map(number).collect::<Vec<_>>())?;
            renumber_ghosts::load(self.device()).await?.launch(
                &self.queue,
                old.owned() as u32,
                &numbers,
                columns,
            )?;
        }
        Ok(())
    }

    /// The ghosts of `map` that some of these columns use.
    pub(super) async fn used_ghosts(&self, map: &IndexMap, columns: &Buffer<u32>) -> Result<Vec<u64>> {
        let mut is_used = self.queue.alloc(map.ghosts().len())?;
        mark_ghosts::load(self.device()).await?.launch(
            &self.queue,
            map.owned() as u32,
            columns,
            &mut is_used,
        )?;
        let is_used = read_back(&self.queue, &is_used).await?;
        Ok(map
            .ghosts()
            .iter()
            .zip(is_used)
            .filter(|&(_, is_used)| is_used == 1)
            .map(|(&ghost, _)| ghost)
            .collect())
    }

    /// The distinct values among the first `count`, in order.
    async fn distinct(&self, indices: &mut Buffer<u64>, count: usize) -> Result<Vec<u64>> {
        let queue = &self.queue;
        Self::check_sortable(count)?;
        let mut distinct = queue.alloc(count)?;
        let mut len = queue.alloc(1)?;
        Sort::load(self.device(), SortOrder::Ascending).await?.keys(queue, indices.slice_mut(..count)?)?;
        let mut runs = RunLengths::load(self.device()).await?;
        runs.unique(queue, indices.slice(..count)?, &mut distinct, &mut len)?;
        let len = self.read(&len, 0).await? as usize;
        read_back(queue, distinct.slice(..len)?).await
    }

    /// The global indices that this rank owns, followed by `ghosts`.
    pub(crate) async fn globals(&self, partition: &Partition, ghosts: &[u64]) -> Result<Buffer<u64>> {
        let owned = partition.local_len(self.comm.rank());
        let (starts, locals) = self.own_ranges(partition)?;
        let mut globals = self.queue.alloc(owned + ghosts.len())?;
        let kernel = list_globals::load(self.device()).await?;
        kernel.launch(&self.queue, &starts, &locals, globals.slice_mut(..owned)?)?;
        if !ghosts.is_empty() {
            self.queue.upload(ghosts.to_vec(), globals.slice_mut(owned..)?)?;
        }
        Ok(globals)
    }

    /// The first global index of each of this rank's ranges, and the local offsets of those ranges.
    fn own_ranges(&self, partition: &Partition) -> Result<(Buffer<u64>, Buffer<u32>)> {
        let mut starts = Vec::new();
        let mut locals = vec![0];
        for (range, _) in partition.ranges().filter(|(_, owner)| *owner == self.comm.rank()) {
            locals.push(locals[starts.len()] + (range.end - range.start) as u32);
            starts.push(range.start);
        }
        Ok((self.queue.upload_new(starts)?, self.queue.upload_new(locals)?))
    }
}

/// Where each bucket starts among these sorted indices, of which there are some. An index's bucket is its distance from the first,
/// shifted right as is returned. There are about as many buckets as indices, so that a search within one is short.
fn buckets_of(sorted: &[u64]) -> (u32, Vec<u32>) {
    let span = sorted[sorted.len() - 1] - sorted[0];
    let shift = (span / sorted.len() as u64).max(1).ilog2();
    let mut starts = Vec::new();
    for (at, index) in sorted.iter().enumerate() {
        starts.resize(((index - sorted[0]) >> shift) as usize + 1, at as u32);
    }
    starts.push(sorted.len() as u32);
    (shift, starts)
}

/// Numbers the owned indices. It counts the others, and lists as many of them as there is room for.
#[kernel(cold)]
pub(super) fn number_owned<I: Integer>(
    _: Item,
    starts: &[u64],
    locals: &[u32],
    #[each] index: &I,
    #[each] number: &mut u32,
    others: &[Relaxed<u64>],
    count: &[Atomic<u32>],
) {
    let global: u64 = index.cast();
    let next = if starts.len() == 1 { usize::from(starts[0] <= global) } else { upper_bound(starts, global) };
    if next > 0 && global - starts[next - 1] < u64::from(locals[next] - locals[next - 1]) {
        *number = locals[next - 1] + (global - starts[next - 1]) as u32;
    } else {
        *number = NOT_OWNED;
        let at = count[0].fetch_add(1) as usize;
        if at < others.len() {
            others[at].store(global);
        }
    }
}

#[kernel(cold)]
pub(super) fn number_ghosts<I: Integer>(
    _: Item,
    shift: u32,
    buckets: &[u32],
    sorted_ghosts: &[u64],
    ghost_numbers: &[u32],
    #[each] index: &I,
    #[each] number: &mut u32,
) {
    if *number == NOT_OWNED {
        let global = index.cast::<u64>();
        let bucket = ((global - sorted_ghosts[0]) >> shift) as usize;
        let start = buckets[bucket] as usize;
        *number =
            ghost_numbers[start + lower_bound(&sorted_ghosts[start..buckets[bucket + 1] as usize], global)];
    }
}

#[kernel]
pub(super) fn renumber_ghosts(_: Item, owned: u32, numbers: &[u32], #[each] column: &mut u32) {
    if *column >= owned {
        *column = numbers[(*column - owned) as usize];
    }
}

#[kernel]
pub(super) fn mark_ghosts(_: Item, owned: u32, #[each] column: &u32, is_used: &[Atomic<u32>]) {
    if *column >= owned {
        is_used[(*column - owned) as usize].store(1);
    }
}

#[kernel]
pub(super) fn list_globals(item: Item, starts: &[u64], locals: &[u32], #[each] global: &mut u64) {
    let local = item.index() as u32;
    let range = upper_bound(locals, local) - 1;
    *global = starts[range] + u64::from(local - locals[range]);
}
