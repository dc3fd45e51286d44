//! Translates global indices into a rank's own numbering.

use std::ops::Range;

use rayon::prelude::*;
use wakeline_core::Result;
use wakeline_formats::host_memory::with_room;

use crate::{Partition, ensure};

/// Where a rank keeps the entry with some global index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    /// At this position of its own part.
    Owned(usize),
    /// At this position among its ghosts, the copies of other ranks' entries.
    Ghost(usize),
}

/// One rank's view of a [`Partition`]: what it owns, and the *ghosts* that it needs from others.
///
/// Ghosts are sorted by owner and then by index, without repeats. So the messages from the owners, laid end to end,
/// are already in ghost order.
///
/// ```
/// use wakeline_spmv::{Index, IndexMap, Partition};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let map = IndexMap::new(Partition::even(6, 2)?, 0, &[5, 1, 3, 5])?;
///
/// assert_eq!(map.ghosts(), [3, 5]);
/// assert_eq!(map.to_local(1), Some(Index::Owned(1)));
/// assert_eq!(map.to_local(5), Some(Index::Ghost(1)));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct IndexMap {
    partition: Partition,
    rank: usize,
    ghosts: Vec<u64>,
    /// Where each owner's ghosts start, and then their number.
    starts: Vec<usize>,
}

impl IndexMap {
    /// The map of a rank that needs these global indices. They may repeat, be in any order, and include its own.
    pub fn new(partition: Partition, rank: usize, needed: &[u64]) -> Result<Self> {
        ensure!(rank < partition.ranks(), "there is no rank {rank} among {}", partition.ranks());
        let owner = |index| partition.locate(index).map(|(owner, _)| owner);
        let mut ghosts: Vec<u64> =
            needed.par_iter().copied().filter(|&index| owner(index) != Some(rank)).collect();
        ghosts.par_sort_unstable();
        ghosts.dedup();
        ghosts.shrink_to_fit();
        if let Some(last) = ghosts.last() {
            ensure!(
                *last < partition.len(),
                "index {last} is out of range for a length of {}",
                partition.len()
            );
        }
        let count = ghosts.len();
        let limit = Partition::MAX_LOCAL;
        ensure!(count <= limit, "rank {rank} needs {count} ghosts, and the limit is {limit}");
        ghosts.par_sort_by_key(|&index| owner(index));
        let start = |first| ghosts.partition_point(|&index| owner(index) < Some(first));
        let starts = (0..=partition.ranks()).map(start).collect();
        Ok(Self { partition, rank, ghosts, starts })
    }

    /// The partition of all indices.
    pub fn partition(&self) -> &Partition {
        &self.partition
    }

    /// The rank whose view this is.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The global index of each ghost.
    pub fn ghosts(&self) -> &[u64] {
        &self.ghosts
    }

    /// How many indices this rank owns.
    pub(crate) fn owned(&self) -> usize {
        self.partition.local_len(self.rank)
    }

    /// Numbers the owned indices first, and the ghosts after them. The map must have been made from these.
    pub(crate) fn renumber(&self, indices: &[u64]) -> Result<Vec<u32>> {
        let mut numbers = with_room(indices.len())?;
        let owned = self.owned();
        numbers.par_extend(indices.par_iter().map(|&index| match self.to_local(index) {
            Some(Index::Owned(local)) => local as u32,
            Some(Index::Ghost(position)) => (owned + position) as u32,
            None => unreachable!("the map was made from these indices"),
        }));
        Ok(numbers)
    }

    /// The global index of each of those numbers.
    pub(crate) fn globals(&self) -> Result<Vec<u64>> {
        let mut all = self.partition.map_local(self.rank, |index| index)?;
        all.extend(&self.ghosts);
        Ok(all)
    }

    /// Each ghost's local index at its owner.
    pub(crate) fn ghosts_at_owners(&self) -> Vec<u32> {
        let at_owner =
            |&ghost: &u64| self.partition.locate(ghost).expect("a map's ghosts are in range").1 as u32;
        self.ghosts.iter().map(at_owner).collect()
    }

    /// The positions of the ghosts that `owner` owns.
    pub(crate) fn ghosts_of(&self, owner: usize) -> Range<usize> {
        self.starts[owner]..self.starts[owner + 1]
    }

    /// Where this rank keeps a global index. `None` if it neither owns nor needs it.
    pub fn to_local(&self, index: u64) -> Option<Index> {
        let (owner, local) = self.partition.locate(index)?;
        if owner == self.rank {
            return Some(Index::Owned(local));
        }
        let range = self.ghosts_of(owner);
        Some(Index::Ghost(range.start + self.ghosts[range].binary_search(&index).ok()?))
    }

    /// The global index at a position. `None` if there is no such position.
    pub fn to_global(&self, index: Index) -> Option<u64> {
        match index {
            Index::Owned(local) => self.partition.indices(self.rank).nth(local),
            Index::Ghost(position) => self.ghosts.get(position).copied(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(needed: &[u64]) -> Result<IndexMap> {
        IndexMap::new(Partition::from_owners(&[2, 1, 0, 2, 1, 0], 3)?, 1, needed)
    }

    #[test]
    fn ghosts_are_sorted_by_owner_and_then_by_index() {
        assert_eq!(map(&[3, 5, 4, 0, 3, 2]).unwrap().ghosts(), [2, 5, 0, 3]);
        assert!(map(&[4, 1]).unwrap().ghosts().is_empty());
    }

    #[test]
    fn indices_translate_both_ways() {
        let map = map(&[3, 5]).unwrap();

        let local: Vec<_> = (0..7).map(|index| map.to_local(index)).collect();

        use Index::{Ghost, Owned};
        assert_eq!(local, [None, Some(Owned(0)), None, Some(Ghost(1)), Some(Owned(1)), Some(Ghost(0)), None]);
        let global =
            [Owned(0), Owned(1), Owned(2), Ghost(0), Ghost(1), Ghost(2)].map(|index| map.to_global(index));
        assert_eq!(global, [Some(1), Some(4), None, Some(5), Some(3), None]);
    }

    #[test]
    fn an_index_out_of_range_is_refused() {
        assert_eq!(map(&[6]).unwrap_err().to_string(), "index 6 is out of range for a length of 6");
    }
}
