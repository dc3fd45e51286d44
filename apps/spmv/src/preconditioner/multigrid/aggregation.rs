//! Groups strongly coupled rows into aggregates, across ranks.
//!
//! The roots are a maximal set of rows that are more than two couplings apart, found in rounds from priorities that depend only on the
//! global row (Bell, Dalton and Olson, 2012). Each other row then joins a neighbour's aggregate.

use rayon::prelude::*;
use wakeline_algorithms::mix;
use wakeline_core::Result;
use wakeline_core::comm::Communicator;
use wakeline_core::comm::ReduceOp;

use super::host_matrix::HostMatrix;
use crate::Partition;
use crate::csr::build;

/// A coupling is strong if it is at least this share of the strongest of either row, with all scaled by the diagonal.
const STRONG: f64 = 0.2;
/// The aggregate of a row that is coupled to no other.
pub(super) const NONE: u64 = u64::MAX;
/// The priorities of rows that have been decided. Those of the others are between.
const ROOT: u64 = u64::MAX;
const MEMBER: u64 = 0;

/// Which couplings of a square matrix count.
pub(super) struct Strength<'a> {
    a: &'a HostMatrix,
    /// For the owned rows and the ghosts: the inverse root of the diagonal's magnitude, and the least strength that counts.
    scales: Vec<f64>,
    thresholds: Vec<f64>,
}

impl<'a> Strength<'a> {
    pub(super) async fn new(comm: &Communicator, a: &'a HostMatrix) -> Result<Self> {
        let scales = a.halo.extend(comm, a.map_rows(|row| a.diagonal(row).abs().sqrt().recip())?).await?;
        let mut strength = Self { a, scales, thresholds: Vec::new() };
        let strongest = |row| a.row(row).map(|entry| strength.of(row, entry)).fold(0.0, f64::max);

        strength.thresholds = a.halo.extend(comm, a.map_rows(|row| STRONG * strongest(row))?).await?;
        Ok(strength)
    }

    fn of(&self, row: usize, (column, value): (usize, f64)) -> f64 {
        if column == row { 0.0 } else { value.abs() * (self.scales[row] * self.scales[column]) }
    }

    pub(super) fn is_strong(&self, row: usize, entry: (usize, f64)) -> bool {
        self.of(row, entry) > self.thresholds[row].min(self.thresholds[entry.0])
    }

    /// Each row's aggregate, with those of the ghosts after them, and which ranks have the aggregates' roots.
    pub(super) async fn aggregate(&self, comm: &Communicator) -> Result<(Vec<u64>, Partition)> {
        let a = self.a;
        let rank = comm.rank();
        let strong = |row| a.row(row).filter(move |&entry| self.is_strong(row, entry));
        let (offsets, columns, _) = build(
            a.len(),
            || (),
            |(), row, entries| entries.extend(strong(row).map(|entry| (entry.0 as u32, ()))),
        )?;
        let neighbours = |row: usize| &columns[offsets[row]..offsets[row + 1]];
        let highest_near = |row: usize, all: &[u64]| {
            neighbours(row).iter().fold(all[row], |most, &other| most.max(all[other as usize]))
        };

        let globals = a.halo.map.globals()?;
        let mut priorities = a.map_rows(|row| {
            if neighbours(row).is_empty() { MEMBER } else { mix(globals[row]).clamp(MEMBER + 1, ROOT - 1) }
        })?;
        let mut near = a.map_rows(|_| MEMBER)?;
        // The highest of all that are open is decided in each round, and in practice most are.
        while comm
            .allreduce_values(
                ReduceOp::Max,
                &[u8::from(priorities.par_iter().any(|own| ![MEMBER, ROOT].contains(own)))],
            )
            .await?[0]
            == 1
        {
            let all = a.halo.extend(comm, priorities).await?;
            near = a
                .halo
                .extend(
                    comm,
                    a.map_rows(|row| if near[row] == ROOT { ROOT } else { highest_near(row, &all) })?,
                )
                .await?;
            priorities = a.map_rows(|row| match all[row] {
                decided @ (MEMBER | ROOT) => decided,
                own => match highest_near(row, &near) {
                    ROOT => MEMBER,
                    highest if highest == own => ROOT,
                    _ => own,
                },
            })?;
        }

        let roots = Partition::from_bounds(
            &comm.offsets(priorities.iter().filter(|&&own| own == ROOT).count()).await?,
        )?;
        let mut numbers = roots.indices(rank);
        let own = priorities
            .iter()
            .map(|&own| (own == ROOT).then(|| numbers.next()).flatten().unwrap_or(NONE))
            .collect();
        drop(numbers);
        let mut aggregates = a.halo.extend(comm, own).await?;
        for _ in 0..2 {
            aggregates = a.halo.extend(comm, a.map_rows(|row| self.join(row, &aggregates))?).await?;
        }
        Ok((aggregates, roots))
    }

    /// The row's aggregate, or else the one that it is most strongly coupled to.
    fn join(&self, row: usize, aggregates: &[u64]) -> u64 {
        if aggregates[row] != NONE {
            return aggregates[row];
        }
        let candidates =
            self.a.row(row).filter(|&entry| aggregates[entry.0] != NONE && self.is_strong(row, entry));
        let mut ties: Vec<_> = candidates.map(|entry| (aggregates[entry.0], self.of(row, entry))).collect();
        ties.sort_by_key(|tie| tie.0);
        let totals = ties
            .chunk_by(|left, right| left.0 == right.0)
            .map(|same| (same[0].0, same.iter().map(|tie| tie.1).sum::<f64>()));
        // Rounded, so that the last bits decide nothing.
        totals
            .max_by_key(|&(aggregate, total)| ((total as f32).to_bits(), mix(aggregate)))
            .map_or(NONE, |best| best.0)
    }
}
