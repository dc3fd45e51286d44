//! The inverses of small blocks along the diagonal.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Error, Queue, Result, View, ViewMut};
use wakeline_formats::Entry;

use super::dense::invert;
use crate::operator::check_square;
use crate::owners::send_to_owners;
use crate::triplets::assemble;
use crate::{CsrRows, DistributedMatrix, Operator, Partition, Preconditioner, Scalar, ensure};

/// Multiplies by the inverses of dense blocks along the diagonal, such as those of a node's several unknowns.
///
/// ```
/// use wakeline_spmv::{BlockJacobi, Method, Options, Solver};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// # let source = "stencil7:4".parse()?;
/// # let mut a = wakeline_spmv::DistributedMatrix::<f64>::load(&comm, &source, Default::default()).await?;
/// # let b = queue.upload_new(vec![1.0; a.local_rows()])?;
/// # let mut x = comm.device().alloc(a.local_columns())?;
/// let mut blocks = BlockJacobi::new(&a, 4).await?;
/// let mut solver = Solver::new(&comm, Options::new(Method::Cg)).await?;
///
/// let report = solver.solve(&queue, &mut a, Some(&mut blocks), &b, &mut x).await?;
///
/// assert!(report.converged);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct BlockJacobi<T: Scalar>(DistributedMatrix<T>);

impl<T: Scalar> BlockJacobi<T> {
    /// For blocks of 1 to 64 consecutive rows, of which the last may have fewer. They may cross ranks. It is a collective, and fails on
    /// all ranks if a block is singular.
    pub async fn new(a: &DistributedMatrix<T>, block_size: usize) -> Result<Self> {
        check_square(a, "a preconditioner")?;
        let comm = a.comm();
        let rows = a.row_partition();
        comm.check_same("block sizes", block_size as u64).await?;
        ensure!((1..=64).contains(&block_size), "a block must have from 1 to 64 rows, not {block_size}");
        let inverse =
            invert_blocks(comm, &a.to_rows().await?.map(Into::into)?, rows, block_size as u64).await?;
        let inverse = inverse.map_err(|first| {
            Error::InvalidArgument(format!(
                "the diagonal block that begins at row {first} is singular, or has a NaN"
            ))
        })?;
        DistributedMatrix::from_rows(a.comm(), rows.clone(), rows.clone(), inverse.map(T::from_f64)?)
            .await
            .map(Self)
    }
}

impl<T: Scalar> Preconditioner<T> for BlockJacobi<T> {
    fn partition(&self) -> Option<&Partition> {
        Some(self.0.row_partition())
    }

    fn apply(
        &mut self,
        queue: &Queue,
        a: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
    ) -> Result<()> {
        self.apply_several(queue, a, r, z, 1)
    }

    fn prepare_several(&mut self, columns: usize) -> Result<bool> {
        self.0.prepare(columns)?;
        Ok(true)
    }

    fn apply_several(
        &mut self,
        queue: &Queue,
        _: &mut dyn Operator<T>,
        r: View<'_, T>,
        z: ViewMut<'_, T>,
        columns: usize,
    ) -> Result<()> {
        self.0.apply_several(queue, r, z, columns)
    }
}

/// This rank's rows of the block-diagonal inverse, or the first row of the first singular block. Each block is inverted by the
/// owner of its first row.
async fn invert_blocks(
    comm: &Communicator,
    own: &CsrRows<f64>,
    rows: &Partition,
    size: u64,
) -> Result<Result<CsrRows<f64>, u64>> {
    let start = |row: u64| row - row % size;
    let mut entries = Vec::new();
    for (local, row) in rows.indices(comm.rank()).enumerate() {
        let in_block = own.row(local).filter(|&(column, _)| start(column) == start(row));
        entries.extend(in_block.map(|(column, value)| Entry { row, column, value }));
    }
    let mut entries = send_to_owners(comm, entries, rows, |entry| start(entry.row)).await?;
    entries.par_sort_unstable_by_key(|entry| entry.row);

    let invert_block = |&first: &u64| {
        let side = size.min(rows.len() - first) as usize;
        let mut block = vec![0.0; side * side];
        let own = entries[entries.partition_point(|entry| entry.row < first)..]
            .iter()
            .take_while(|entry| start(entry.row) == first);
        own.for_each(|entry| {
            block[(entry.row - first) as usize * side + (entry.column - first) as usize] = entry.value
        });
        let entry = move |(at, value)| Entry {
            row: first + (at / side) as u64,
            column: first + (at % side) as u64,
            value,
        };
        invert(block, side).map(|inverse| inverse.into_iter().enumerate().map(entry)).ok_or(first)
    };
    let firsts: Vec<_> = rows.indices(comm.rank()).filter(|&row| start(row) == row).collect();
    let inverses: Vec<_> = firsts.par_iter().map(invert_block).collect();
    if let Some(first) =
        comm.least_value(inverses.iter().find_map(|inverse| inverse.as_ref().err().copied())).await?
    {
        return Ok(Err(first));
    }
    assemble(comm, inverses.into_iter().flatten().flatten().collect(), rows).await.map(Ok)
}
