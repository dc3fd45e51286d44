//! A collective as the algorithms see it: bytes in shards, and for each shard who gives and who gets.
//!
//! Ranks are given by their position in the group that takes part.

use std::ops::Range;

use crate::combine::Reduction;

/// Some of the ranks, as seen from one shard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RankSet {
    All,
    /// The rank whose shard it is.
    Owner,
    Root(usize),
}

impl RankSet {
    /// Its one member, unless it is all.
    pub(crate) fn only(self, owner: usize) -> Option<usize> {
        match self {
            Self::All => None,
            Self::Owner => Some(owner),
            Self::Root(root) => Some(root),
        }
    }

    pub(crate) fn includes(self, rank: usize, owner: usize) -> bool {
        self.only(owner).is_none_or(|only| only == rank)
    }

    pub(crate) fn members(self, owner: usize, ranks: usize) -> Range<usize> {
        self.only(owner).map_or(0..ranks, |only| only..only + 1)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Whose values make up a shard.
    pub(crate) source: RankSet,
    /// Who gets the result.
    pub(crate) target: RankSet,
    pub(crate) shards: Shards,
    /// There is one just if the source is all.
    pub(crate) reduction: Option<Reduction>,
}

impl Plan {
    pub(crate) fn bytes(&self) -> usize {
        self.shards.bytes
    }

    /// The bytes for which `rank` is in `rank_set`.
    pub(crate) fn share(&self, rank_set: RankSet, rank: usize) -> Range<usize> {
        match rank_set {
            RankSet::Owner => self.shards.of(rank),
            _ if rank_set.includes(rank, rank) => 0..self.bytes(),
            _ => 0..0,
        }
    }
}

/// Consecutive ranges of bytes in whole units, of which the first few may have one unit more. Ranks past the owners have
/// empty ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shards {
    bytes: usize,
    unit: usize,
    units_each: usize,
    longer: usize,
}

impl Shards {
    /// As a unit, it keeps two ranks from writing one line of a cache.
    pub(crate) const LINE: usize = 128;

    pub(crate) fn new(bytes: usize, owners: usize, unit: usize) -> Self {
        let units = bytes.div_ceil(unit);
        Self { bytes, unit, units_each: units / owners, longer: units % owners }
    }

    /// The same elements in another type. `size` gives the new size of any whole number of them.
    pub(crate) fn scaled(self, size: impl Fn(usize) -> usize) -> Self {
        Self { bytes: size(self.bytes), unit: size(self.unit), ..self }
    }

    pub(crate) fn start(&self, rank: usize) -> usize {
        let units = rank.saturating_mul(self.units_each).saturating_add(rank.min(self.longer));
        units.saturating_mul(self.unit).min(self.bytes)
    }

    pub(crate) fn of(&self, rank: usize) -> Range<usize> {
        self.start(rank)..self.start(rank + 1)
    }

    pub(crate) fn longest(&self) -> usize {
        self.start(1)
    }

    /// One of the consecutive chunks of a rank's shard. Those past its end are empty.
    pub(crate) fn chunk(&self, rank: usize, index: usize, chunk_bytes: usize) -> Range<usize> {
        let Range { start, end } = self.of(rank);
        end.min(start + index * chunk_bytes)..end.min(start + (index + 1) * chunk_bytes)
    }
}

/// Cuts `0..bytes` into ranges of `most`, and a shorter one at the end.
pub(crate) fn pieces(bytes: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes).step_by(most).map(move |start| start..bytes.min(start.saturating_add(most)))
}

/// `None` if they have nothing in common.
pub(crate) fn overlap(first: &Range<usize>, second: &Range<usize>) -> Option<Range<usize>> {
    Some(first.start.max(second.start)..first.end.min(second.end)).filter(|both| !both.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn five_elements_on_four_ranks_are_split_as_numpy_does() {
        assert_eq!(
            [0, 1, 2, 3, 4].map(|rank| Shards::new(20, 4, 4).of(rank)),
            [0..8, 8..12, 12..16, 16..20, 20..20]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_chunks_of_the_shards_cover_every_byte_once(
            bytes in 0..3000usize, owners in 1..12usize, unit in 1..200usize, chunk in 1..300usize
        ) {
            let shards = Shards::new(bytes, owners, unit);
            let chunks = |rank| (0..shards.longest().div_ceil(chunk)).flat_map(move |index| shards.chunk(rank, index, chunk));
            prop_assert!((0..owners + 2).flat_map(chunks).eq(0..bytes));
        }
    }
}
