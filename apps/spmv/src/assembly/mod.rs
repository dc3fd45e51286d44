//! New values for a matrix or a vector, from terms that any rank gives for any row.

mod terms;
mod vector;

use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::{Buffer, Completion, Error, Queue, Result, View};

use crate::block::read_back;
use crate::device_csr::SetUp;
use crate::triplets::check_positions;
use crate::{DistributedMatrix, Index, Scalar, ensure};
pub(crate) use terms::collect;
use terms::{Sums, Term, Terms};
pub use vector::VectorAssembly;

/// A plan for giving a matrix new values on its existing pattern, as a time step or a Newton step does.
///
/// Each rank names its positions once, in any order, for any rank's rows, and with repeats. After that, values in the same order
/// go from one device buffer to their owners and are summed into the matrix, with no set-up and no wait.
///
/// ```
/// use wakeline_spmv::{Assembly, DistributedMatrix, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let rows = Partition::even(2, comm.size())?;
/// let pattern = [(0, 0, 1.0f64), (1, 1, 1.0)];
/// let mut a = DistributedMatrix::from_triplets(&comm, rows.clone(), rows, pattern).await?;
/// let mut assembly = Assembly::new(&a, &[(1, 1), (0, 0), (1, 1)]).await?;
///
/// let values = queue.upload_new(vec![2.0, 7.0, 3.0])?; // or what a kernel wrote
/// assembly.apply(&queue, &values, &mut a)?;
///
/// assert_eq!(a.to_rows().await?.values, [7.0, 5.0]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct Assembly<T: Scalar> {
    matrix: Arc<()>,
    terms: Terms<T>,
    /// The values in the order of the matrix's compressed rows, on their way into its formats.
    values: Buffer<T>,
    value_sums: Sums,
    diagonal_sums: Sums,
}

impl<T: Scalar> Assembly<T> {
    /// Plans for values at these (row, column). It is a collective, and fails on all ranks if a position is not in the pattern.
    pub async fn new(matrix: &DistributedMatrix<T>, positions: &[(u64, u64)]) -> Result<Self> {
        let comm = matrix.comm();
        let rows = matrix.row_partition();
        let columns = matrix.index_map();
        check_positions(comm, positions.iter().copied(), rows.len(), columns.partition().len()).await?;
        let (terms, arrived) = Terms::new(comm, rows, positions).await?;

        let set_up = SetUp::new(comm)?;
        let queue = &set_up.queue;
        let pattern = matrix.to_device_csr(&set_up).await?;
        let offsets = read_back(queue, &pattern.offsets).await?;
        let pattern_columns = read_back(queue, &pattern.columns).await?;
        let local_row = |row| rows.locate(row).expect("it has been checked").1;
        let find = |&Term { row, column, giver, .. }: &Term| {
            let place = columns.to_local(column).and_then(|index| {
                let column = match index {
                    Index::Owned(local) => local,
                    Index::Ghost(position) => columns.owned() + position,
                };
                let start = offsets[local_row(row)] as usize;
                let own = &pattern_columns[start..offsets[local_row(row) + 1] as usize];
                Some(start + own.binary_search(&(column as u32)).ok()?)
            });
            place.ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "on rank {giver}, the position ({row}, {column}) is not in the matrix's pattern"
                ))
            })
        };
        let places: Vec<_> = comm.agree(arrived.par_iter().map(find).collect()).await?;

        let in_pattern = places.iter().zip(&arrived).map(|(&place, term)| (place, term.source));
        let on_diagonal = arrived
            .iter()
            .filter(|term| term.row == term.column && !matrix.diagonal.is_empty())
            .map(|term| (local_row(term.row), term.source));
        Ok(Self {
            matrix: matrix.identity.clone(),
            terms,
            values: pattern.values,
            value_sums: Sums::new(queue, pattern_columns.len(), in_pattern)?,
            diagonal_sums: Sums::new(queue, matrix.diagonal.len(), on_diagonal)?,
        })
    }

    /// Submits the replacement of all the matrix's values, by one for each of this rank's positions. An entry that no rank has named
    /// becomes zero. It is a collective. Terms are added in order of rank and position, and preconditioners keep the old values.
    pub fn apply<'a>(
        &mut self,
        queue: &Queue,
        values: impl Into<View<'a, T>>,
        matrix: &mut DistributedMatrix<T>,
    ) -> Result<Completion> {
        let own = values.into();
        ensure!(Arc::ptr_eq(&self.matrix, &matrix.identity), "this assembly was planned for another matrix");
        let exchanged = self.terms.exchange(queue, own)?;
        let summed = self.terms.sum(queue, &self.value_sums, own, (&mut self.values).into())?;
        let diagonal = self.terms.sum(queue, &self.diagonal_sums, own, (&mut matrix.diagonal).into())?;
        Ok(exchanged.and(summed).and(diagonal).and(matrix.set_values(queue, (&self.values).into())?))
    }
}
