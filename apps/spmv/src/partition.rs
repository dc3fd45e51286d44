//! Which rank owns which global index.

use std::ops::Range;
use std::sync::Arc;

use wakeline_core::Result;

use crate::ensure;

/// A division of the indices `0..len` among ranks. A rank may own several ranges, or none.
///
/// A rank's *local* indices number what it owns in increasing order. Clones are cheap.
///
/// ```
/// use wakeline_spmv::Partition;
///
/// # fn main() -> wakeline_core::Result<()> {
/// let rows = Partition::from_bounds(&[0, 3, 5])?;
///
/// assert_eq!(rows.local_len(1), 2);
/// assert_eq!(rows.locate(4), Some((1, 1))); // the second index of rank 1
/// assert_eq!(rows.map_local(1, |row| 0.5 * row as f64)?, [1.5, 2.0]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition(Arc<Ranges>);

#[derive(Debug, PartialEq, Eq)]
struct Ranges {
    /// In order, with none empty and no two neighbours of one owner.
    runs: Vec<Run>,
    local_lens: Vec<usize>,
    len: u64,
}

#[derive(Debug, PartialEq, Eq)]
struct Run {
    range: Range<u64>,
    owner: usize,
    local_start: usize,
}

impl Partition {
    /// The most indices that one rank can own. Kernels use 31-bit local indices, and keep one as a marker.
    pub const MAX_LOCAL: usize = (1 << 31) - 2;

    /// Consecutive ranges whose lengths differ by at most one.
    pub fn even(len: u64, ranks: usize) -> Result<Self> {
        ensure!(ranks > 0, "a partition needs at least one rank");
        let bound = |rank: u64| rank * (len / ranks as u64) + rank.min(len % ranks as u64);
        Self::from_bounds(&(0..=ranks as u64).map(bound).collect::<Vec<_>>())
    }

    /// Consecutive ranges of about equal weight, where index `i` weighs `weights[i]`.
    pub fn balanced(weights: &[u64], ranks: usize) -> Result<Self> {
        Self::balanced_in_bins(weights.len() as u64, 1, weights, ranks)
    }

    /// As [`balanced`](Self::balanced), with one weight for every `bin` indices.
    pub(crate) fn balanced_in_bins(len: u64, bin: u64, weights: &[u64], ranks: usize) -> Result<Self> {
        let total: u128 = weights.iter().map(|&weight| u128::from(weight)).sum();
        if total == 0 || ranks == 0 {
            return Self::even(len, ranks);
        }
        // A bin goes to the rank whose share holds the bin's middle.
        let mut bounds = vec![0];
        let mut before = 0;
        for (index, &weight) in weights.iter().enumerate() {
            let owner = ((2 * before + u128::from(weight)) * ranks as u128 / (2 * total)) as usize;
            bounds.resize(owner.min(ranks - 1) + 1, (index as u64).saturating_mul(bin).min(len));
            before += u128::from(weight);
        }
        bounds.resize(ranks + 1, len);
        Self::from_bounds(&bounds)
    }

    /// Rank `r` owns `bounds[r]..bounds[r + 1]`.
    pub fn from_bounds(bounds: &[u64]) -> Result<Self> {
        let ranks = bounds.len().saturating_sub(1);
        Self::from_ranges(bounds, &(0..ranks).collect::<Vec<_>>(), ranks)
    }

    /// Rank `owners[i]` owns index `i`.
    pub fn from_owners(owners: &[usize], ranks: usize) -> Result<Self> {
        Self::from_ranges(&(0..=owners.len() as u64).collect::<Vec<_>>(), owners, ranks)
    }

    /// Rank `owners[i]` owns `bounds[i]..bounds[i + 1]`.
    pub fn from_ranges(bounds: &[u64], owners: &[usize], ranks: usize) -> Result<Self> {
        ensure!(ranks > 0, "a partition needs at least one rank");
        ensure!(
            bounds.len() == owners.len() + 1,
            "{} bounds do not enclose {} ranges",
            bounds.len(),
            owners.len()
        );
        ensure!(bounds[0] == 0, "a partition starts at 0, not at {}", bounds[0]);
        let mut runs = Vec::<Run>::new();
        let mut local_lens = vec![0; ranks];
        for (pair, &owner) in bounds.windows(2).zip(owners) {
            let start = pair[0];
            let end = pair[1];
            ensure!(start <= end, "a partition's bounds fall from {start} to {end}");
            ensure!(
                owner < ranks,
                "index {start} is given to rank {owner}, but the {ranks} ranks count from 0"
            );
            let local_start = local_lens[owner];
            let local_end = (end - start).saturating_add(local_start as u64);
            ensure!(
                local_end <= Self::MAX_LOCAL as u64,
                "rank {owner} would own {local_end} rows or columns, and the limit is {}: use more ranks",
                Self::MAX_LOCAL
            );
            local_lens[owner] = local_end as usize;
            match runs.last_mut() {
                Some(last) if last.owner == owner => last.range.end = end,
                _ if start < end => runs.push(Run { range: start..end, owner, local_start }),
                _ => {}
            }
        }
        Ok(Self(Arc::new(Ranges { runs, local_lens, len: bounds[owners.len()] })))
    }

    /// The number of indices over all ranks.
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// Whether there are no indices at all.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.0.local_lens.len()
    }

    /// How many indices `rank` owns.
    pub fn local_len(&self, rank: usize) -> usize {
        self.0.local_lens.get(rank).copied().unwrap_or(0)
    }

    /// The owner of a global index, and its local index there. `None` if it is out of range.
    pub fn locate(&self, index: u64) -> Option<(usize, usize)> {
        let run = self.0.runs.get(self.0.runs.partition_point(|run| run.range.end <= index))?;
        Some((run.owner, run.local_start + (index - run.range.start) as usize))
    }

    /// Every range with its owner, in order. None is empty.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<u64>, usize)> {
        self.0.runs.iter().map(|run| (run.range.clone(), run.owner))
    }

    /// The global indices that `rank` owns, in local order.
    pub fn indices(&self, rank: usize) -> impl Iterator<Item = u64> {
        self.ranges().filter(move |(_, owner)| *owner == rank).flat_map(|(range, _)| range)
    }

    /// The values of a function of the global index, in the local order of `rank`: its part of a vector. It fails
    /// only if the host lacks the memory.
    pub fn map_local<T>(&self, rank: usize, value: impl FnMut(u64) -> T) -> Result<Vec<T>> {
        let mut part = wakeline_formats::host_memory::with_room(self.local_len(rank))?;
        part.extend(self.indices(rank).map(value));
        Ok(part)
    }

    /// The same with `factor` consecutive indices in place of each.
    pub(crate) fn scaled(&self, factor: u64) -> Result<Self> {
        let (ends, owners): (Vec<_>, Vec<_>) =
            self.ranges().map(|(range, owner)| (range.end.saturating_mul(factor), owner)).unzip();
        Self::from_ranges(&[&[0], &ends[..]].concat(), &owners, self.ranks())
    }

    /// A hash of the whole division, for ranks to compare.
    pub(crate) fn fingerprint(&self) -> u64 {
        let words = self.ranges().flat_map(|(range, owner)| [range.end, owner as u64]);
        words.fold(self.ranks() as u64, |hash, word| wakeline_algorithms::mix(hash ^ word))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lens(partition: Result<Partition>) -> Vec<usize> {
        partition.unwrap().0.local_lens.clone()
    }

    #[test]
    fn an_even_partition_gives_the_first_ranks_the_remainder() {
        assert_eq!(lens(Partition::even(7, 3)), [3, 2, 2]);
        assert_eq!(lens(Partition::even(2, 4)), [1, 1, 0, 0]);
        assert_eq!(lens(Partition::even(0, 2)), [0, 0]);
    }

    #[test]
    fn a_heavy_index_gets_a_rank_to_itself() {
        assert_eq!(lens(Partition::balanced(&[6, 1, 1, 1, 1, 1, 1], 2)), [1, 6]);
        assert_eq!(lens(Partition::balanced(&[0; 4], 2)), [2, 2]);
    }

    #[test]
    fn global_indices_are_64_bit() {
        let partition = Partition::even(6_000_000_000, 3).unwrap();
        assert_eq!(partition.locate(5_999_999_999), Some((2, 1_999_999_999)));
        assert_eq!(partition.locate(6_000_000_000), None);
    }

    #[test]
    fn a_bad_partition_is_refused_with_its_cause() {
        let refusal = |partition: Result<Partition>| partition.unwrap_err().to_string();
        assert_eq!(refusal(Partition::from_bounds(&[0, 5, 3])), "a partition's bounds fall from 5 to 3");
        assert_eq!(refusal(Partition::from_bounds(&[1, 2])), "a partition starts at 0, not at 1");
        assert_eq!(refusal(Partition::from_bounds(&[])), "a partition needs at least one rank");
        assert_eq!(
            refusal(Partition::from_owners(&[0, 2], 2)),
            "index 1 is given to rank 2, but the 2 ranks count from 0"
        );
        assert!(refusal(Partition::even(u64::MAX, 2)).ends_with("the limit is 2147483646: use more ranks"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn local_indices_count_a_ranks_own(owners in prop::collection::vec(0..4usize, 0..40)) {
            let partition = Partition::from_owners(&owners, 5).unwrap();
            for (index, &owner) in owners.iter().enumerate() {
                let local = owners[..index].iter().filter(|&&other| other == owner).count();
                prop_assert_eq!(partition.locate(index as u64), Some((owner, local)));
                prop_assert_eq!(partition.indices(owner).nth(local), Some(index as u64));
            }
        }

        #[test]
        fn no_rank_exceeds_its_share_by_more_than_one_index(
            weights in prop::collection::vec(0..50u64, 1..60), ranks in 1..9usize,
        ) {
            let partition = Partition::balanced(&weights, ranks).unwrap();
            let most = weights.iter().sum::<u64>().div_ceil(ranks as u64) + weights.iter().max().unwrap();
            prop_assert_eq!(partition.len(), weights.len() as u64);
            for rank in 0..ranks {
                prop_assert!(partition.indices(rank).map(|index| weights[index as usize]).sum::<u64>() <= most);
            }
        }
    }
}
