//! Distributed matrices, vectors and solvers on every backend, against serial arithmetic.

mod complex;
mod construction;
mod gatherer;
mod lowerings;
mod matrices;
mod overlap;
mod products;
mod samples;
mod scattered;
mod single_precision;
mod solvers;
mod vectors;

use wakeline::Result;
use wakeline::comm::Communicator;
use wakeline_spmv::{CsrRows, DistributedMatrix, Partition, Scalar};
use wakeline_tests::Random;

/// A whole matrix as (row, column, value), in any order and with repeats.
#[derive(Clone)]
struct Triplets {
    shape: (usize, usize),
    entries: Vec<(usize, usize, f64)>,
}

impl Triplets {
    /// Each row's product, and the sum of its terms' magnitudes.
    fn times(&self, x: &[f64]) -> Vec<(f64, f64)> {
        let mut y = vec![(0.0, 0.0); self.shape.0];
        for &(row, column, value) in &self.entries {
            y[row] = (y[row].0 + value * x[column], y[row].1 + (value * x[column]).abs());
        }
        y
    }

    async fn distribute<T: Scalar>(
        &self,
        comm: &Communicator,
        rows: &Partition,
        columns: &Partition,
    ) -> Result<DistributedMatrix<T>> {
        let mut by_row = vec![Vec::new(); self.shape.0];
        self.entries
            .iter()
            .for_each(|&(row, column, value)| by_row[row].push((column as u64, T::from_f64(value))));
        let mut own = CsrRows { offsets: vec![0], columns: Vec::new(), values: Vec::new() };
        for row in rows.indices(comm.rank()) {
            own.columns.extend(by_row[row as usize].iter().map(|entry| entry.0));
            own.values.extend(by_row[row as usize].iter().map(|entry| entry.1));
            own.offsets.push(own.columns.len());
        }
        DistributedMatrix::from_rows(comm, rows.clone(), columns.clone(), own).await
    }

    async fn distribute_evenly(&self, comm: &Communicator) -> Result<DistributedMatrix<f64>> {
        let even = |len| Partition::even(len as u64, comm.size());
        self.distribute(comm, &even(self.shape.0)?, &even(self.shape.1)?).await
    }
}

/// The elements of `whole` that `rank` owns.
fn part_of<T: Scalar>(whole: &[f64], partition: &Partition, rank: usize) -> Vec<T> {
    partition.indices(rank).map(|index| T::from_f64(whole[index as usize])).collect()
}

/// The same for a vector of several columns.
fn rows_of<T: Scalar>(whole: &[f64], columns: usize, partition: &Partition, rank: usize) -> Vec<T> {
    partition
        .indices(rank)
        .flat_map(|row| &whole[row as usize * columns..][..columns])
        .map(|&value| T::from_f64(value))
        .collect()
}

/// Ranges of random lengths and owners, which leave the last rank empty unless it is the only one.
fn random_partition(len: usize, ranks: usize, random: &mut Random) -> Result<Partition> {
    let mut bounds: Vec<_> = (0..6).map(|_| random.below(len + 1) as u64).chain([0, len as u64]).collect();
    bounds.sort_unstable();
    Partition::from_ranges(&bounds, &(0..7).map(|_| random.below(ranks - 1)).collect::<Vec<_>>(), ranks)
}
