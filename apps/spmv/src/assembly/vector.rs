//! New values for a vector, such as a load.

use wakeline_core::comm::Communicator;
use wakeline_core::{Completion, Error, Queue, Result, View, ViewMut};

use super::terms::{Sums, Terms};
use crate::owners::check_partition;
use crate::{Partition, Scalar, ensure};

/// A plan for summing terms into a distributed vector, as the elements of a mesh sum their loads into shared nodes.
///
/// Each rank names its rows once, in any order, with repeats, and whoever owns them. After that, values in the same order go from one
/// device buffer to their owners and are summed there, with no set-up and no wait.
///
/// ```
/// use wakeline_core::comm::Communicator;
/// use wakeline_spmv::{Partition, VectorAssembly};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// let comm = Communicator::single(wakeline_reference::open()?)?;
/// let queue = comm.device().queue()?;
/// // Two bars share node 1.
/// let mut assembly = VectorAssembly::new(&comm, &Partition::even(3, 1)?, &[0, 1, 1, 2]).await?;
/// let mut load = queue.alloc(3)?;
///
/// assembly.apply(&queue, &queue.upload_new(vec![0.5f64, 0.5, 2.0, 2.0])?, &mut load)?;
///
/// assert_eq!(*queue.download(&load)?.await?, [0.5, 2.5, 2.0]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct VectorAssembly<T: Scalar> {
    terms: Terms<T>,
    sums: Sums,
    own_rows: usize,
}

impl<T: Scalar> VectorAssembly<T> {
    /// Plans for values in these global `rows`. It is a collective, and fails on all ranks if one is outside the vector.
    pub async fn new(comm: &Communicator, partition: &Partition, rows: &[u64]) -> Result<Self> {
        check_partition(comm, partition).await?;
        let len = partition.len();
        let refuse = |row| Err(Error::InvalidArgument(format!("row {row} is outside a vector of {len}")));
        comm.agree_on_arguments(rows.iter().find(|&&row| row >= len).map_or(Ok(()), refuse)).await?;

        let positions: Vec<_> = rows.iter().map(|&row| (row, 0)).collect();
        let (terms, arrived) = Terms::new(comm, partition, &positions).await?;
        let own_rows = partition.local_len(comm.rank());
        let local_row = |row| partition.locate(row).expect("it has been checked").1;
        let places = arrived.iter().map(|term| (local_row(term.row), term.source));
        Ok(Self { terms, sums: Sums::new(&comm.device().queue()?, own_rows, places)?, own_rows })
    }

    /// Submits the replacement of this rank's part of `vector`, from a value for each of the rows that it named. A row that no rank has
    /// named becomes zero. It is a collective, and terms are added in order of rank and position.
    pub fn apply<'a>(
        &mut self,
        queue: &Queue,
        values: impl Into<View<'a, T>>,
        vector: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let own = values.into();
        let vector = vector.into();
        ensure!(
            vector.len() == self.own_rows,
            "the vector has {} elements, but this rank owns {} rows",
            vector.len(),
            self.own_rows
        );
        let exchanged = self.terms.exchange(queue, own)?;
        Ok(exchanged.and(self.terms.sum(queue, &self.sums, own, vector)?))
    }
}
