//! The rows that one rank factors, and the way of a vector to them and back.

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Queue, Result, View, ViewMut};

use super::host_matrix::HostMatrix;
use crate::device_csr::{Csr, SetUp};
use crate::{CsrRows, DistributedMatrix, Partition, Scalar, ensure};

/// Some rows of a matrix, with their entries in the same columns.
pub(super) struct Subdomain {
    /// Their global indices, in order.
    pub(super) globals: Vec<u64>,
    pub(super) matrix: HostMatrix,
}

impl Subdomain {
    /// The rows `globals`, which are in order, and those within `overlap` couplings of them. It is a collective, and fails on all ranks
    /// if a value is not finite.
    pub(super) async fn new<T: Scalar>(
        a: &DistributedMatrix<T>,
        mut globals: Vec<u64>,
        overlap: usize,
    ) -> Result<Self> {
        let set_up = SetUp::new(a.comm())?;
        let own = a.to_device_csr(&set_up).await?;
        let mut rows = fetch(&set_up, &own, &globals).await?;
        for _ in 0..if set_up.comm.size() > 1 { overlap } else { 0 } {
            let outside: Vec<_> =
                rows.columns.iter().filter(|column| globals.binary_search(column).is_err()).collect();
            globals.extend(outside);
            globals.sort_unstable();
            globals.dedup();
            rows = fetch(&set_up, &own, &globals).await?;
        }

        let is_bad = |&row: &usize| rows.row(row).any(|(_, value)| !value.into().is_finite());
        let bad = set_up.comm.least_value((0..globals.len()).find(is_bad).map(|row| globals[row])).await?;
        ensure!(bad.is_none(), "the matrix has a NaN or an infinity in row {}", bad.unwrap_or(0));
        let mut matrix = HostMatrix::empty();
        for row in 0..globals.len() {
            let within =
                |(column, value): (u64, T)| Some((globals.binary_search(&column).ok()?, value.into()));
            matrix.push_row(rows.row(row).filter_map(within));
        }
        Ok(Self { globals, matrix })
    }
}

/// Any rows of a matrix, as its product with rows of the identity. A single rank wants all.
async fn fetch<T: Scalar>(set_up: &SetUp, a: &Csr<T>, globals: &[u64]) -> Result<CsrRows<T>> {
    if set_up.comm.size() == 1 {
        return a.download(set_up).await;
    }
    let rows = Partition::from_bounds(&set_up.comm.offsets(globals.len()).await?)?;
    let offsets = set_up.multiples(1, globals.len() + 1).await?;
    let indices = set_up.queue.upload_new(globals.to_vec())?;
    let ones = set_up.queue.upload_new(vec![T::ONE; globals.len()])?;
    let selection = Csr::from_global(set_up, (&rows, &a.rows), offsets, (&indices).into(), ones).await?;
    selection.view().times(set_up, a.view()).await?.download(set_up).await
}

/// Two matrices that take a vector into a factorization's order and scale, and the solution back.
#[derive(Debug)]
pub(super) struct Passage<T: Scalar> {
    gather: DistributedMatrix<T>,
    scatter: DistributedMatrix<T>,
    /// The subdomain's vector.
    pub(super) work: Buffer<T>,
}

impl<T: Scalar> Passage<T> {
    /// Each element of the work vector comes from the global row that `sources` has for it, times a factor. It is added likewise to the
    /// row that `targets` has, if any. It is a collective.
    pub(super) async fn new(
        comm: &Communicator,
        rows: &Partition,
        sources: impl Iterator<Item = (u64, f64)>,
        targets: impl Iterator<Item = Option<(u64, f64)>>,
    ) -> Result<Self> {
        let (columns, values): (Vec<_>, Vec<_>) =
            sources.map(|(row, factor)| (row, T::from_f64(factor))).unzip();
        let len = columns.len();
        let bounds = comm.offsets(len).await?;
        let places = Partition::from_bounds(&bounds)?;
        let own = CsrRows { offsets: (0..=len).collect(), columns, values };
        let gather = DistributedMatrix::from_rows(comm, places.clone(), rows.clone(), own).await?;
        let entries: Vec<_> = (bounds[comm.rank()]..)
            .zip(targets)
            .filter_map(|(place, target)| target.map(|(row, factor)| (row, place, T::from_f64(factor))))
            .collect();
        let scatter = DistributedMatrix::from_triplets(comm, rows.clone(), places, entries).await?;
        Ok(Self { gather, scatter, work: comm.device().alloc(len)? })
    }

    pub(super) fn rows(&self) -> &Partition {
        self.scatter.row_partition()
    }

    pub(super) fn enter(&mut self, queue: &Queue, r: View<'_, T>) -> Result<()> {
        self.gather.apply(queue, r, &mut self.work)?;
        Ok(())
    }

    pub(super) fn leave(&mut self, queue: &Queue, z: ViewMut<'_, T>) -> Result<()> {
        self.scatter.apply(queue, &self.work, z)?;
        Ok(())
    }
}
