//! The distributed matrix and its product.

use wakeline_core::comm::{Communicator, ReduceOp};
use wakeline_core::{Buffer, Completion, Queue, Result, View, ViewMut};

use crate::block::Block;
use crate::host_collectives::HostCollectives;
use crate::split::split;
use crate::{CsrRows, Format, IndexMap, Partition, RowGatherer, Scalar, Schedule, ensure};

/// One exchange can be on its way while the last is still being read.
const EXCHANGES_IN_FLIGHT: usize = 2;

/// A sparse matrix whose rows are divided among ranks. See the [crate](crate) for an example.
///
/// `y` is divided like the rows and `x` like the columns. A product is a collective, on a communicator of the
/// matrix's own. It allocates no device or pinned memory, and gives the same bits on every run.
#[derive(Debug)]
pub struct DistributedMatrix<T: Scalar> {
    rows: Partition,
    columns: IndexMap,
    nnz: u64,
    local: Block<T>,
    ghost: Block<T>,
    gatherer: RowGatherer<T>,
    halo: Buffer<T>,
    /// Packing goes here, so that it neither delays the local product nor waits behind other ranks' on the device.
    packing: Queue,
    schedule: Schedule,
}

impl<T: Scalar> DistributedMatrix<T> {
    /// Builds the matrix from the rows that this rank owns. It is a collective, with the same partitions everywhere,
    /// and if one rank's rows are invalid, all fail. It lays the blocks out on the thread that polls it.
    pub async fn from_rows(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        mut own: CsrRows<T>,
    ) -> Result<Self> {
        let host = HostCollectives::new(comm)?;
        host.check_partition(&rows).await?;
        host.check_partition(&columns).await?;
        let map = own
            .check(rows.local_len(comm.rank()))
            .and_then(|()| IndexMap::new(columns, comm.rank(), &own.columns));
        let columns = host.agree_on_arguments(map).await?;
        own.sum_duplicates();
        let nnz = host.allreduce(ReduceOp::Sum, vec![own.columns.len() as u64]).await?[0];

        let gatherer = RowGatherer::new(comm, &columns, 1, EXCHANGES_IN_FLIGHT).await?;
        let (local, ghost) = split(own, &columns)?;
        let (local, ghost) = (Block::new(&host.queue, local).await?, Block::new(&host.queue, ghost).await?);
        let halo = comm.device().alloc(columns.ghosts().len())?;
        let packing = comm.device().side_queue()?.named("packing");
        host.queue.event()?.await?;
        Ok(Self { rows, columns, nnz, local, ghost, gatherer, halo, packing, schedule: Schedule::default() })
    }

    /// Submits y = Ax. The event is for the end of this rank's part of `y`, and of its messages.
    pub fn apply<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        y: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        self.apply_scaled(queue, T::ONE, x, T::ZERO, y)
    }

    /// Submits y = αAx + βy. If β is zero, `y` is not read.
    pub fn apply_scaled<'a>(
        &mut self,
        queue: &Queue,
        alpha: T,
        x: impl Into<View<'a, T>>,
        beta: T,
        y: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let (x, mut y) = (x.into(), y.into());
        self.check_lens(x.len(), y.len())?;
        let Self { local, ghost, gatherer, halo, packing, .. } = self;
        // SAFETY: `split` numbered the local block's columns within `x`, and its rows are those of `y`.
        let mut multiply_local = || unsafe { local.apply(queue, alpha, x, beta, (&mut y).into()) };
        let (exchange, mut product) = match self.schedule {
            Schedule::Async => (gatherer.apply_async(packing, x, &mut *halo)?, multiply_local()?),
            Schedule::Event => {
                let (packed, product) = (gatherer.prepare(queue, x)?, multiply_local()?);
                packed.event().wait()?;
                (gatherer.finalize(packed, &mut *halo)?, product)
            }
            Schedule::Blocking => {
                let packed = gatherer.prepare(queue, x)?;
                packed.event().wait()?;
                (gatherer.finalize(packed, &mut *halo)?, multiply_local()?)
            }
        };
        if self.schedule != Schedule::Async {
            exchange.completion().wait()?;
        }
        if !halo.is_empty() {
            // SAFETY: `split` numbered the ghost block's columns within the halo, and its targets are distinct rows
            // of `y`.
            product = unsafe { ghost.apply(queue, alpha, (&*halo).into(), T::ONE, y) }?;
        }
        Ok(product.and(exchange.completion()))
    }

    /// Submits the product with this rank's own columns alone, as a block preconditioner would use. It sends nothing
    /// and is not a collective.
    pub fn apply_local<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        y: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let (x, y) = (x.into(), y.into());
        self.check_lens(x.len(), y.len())?;
        // SAFETY: as for the local block in `apply_scaled`.
        unsafe { self.local.apply(queue, T::ONE, x, T::ZERO, y) }
    }

    fn check_lens(&self, x: usize, y: usize) -> Result<()> {
        let (cols, rows) = (self.local_cols(), self.local_rows());
        ensure!(x == cols, "x has {x} elements, but this rank owns {cols} columns");
        ensure!(y == rows, "y has {y} elements, but this rank owns {rows} rows");
        Ok(())
    }

    /// Chooses the order of the steps of later products.
    pub fn set_schedule(&mut self, schedule: Schedule) {
        self.schedule = schedule;
    }

    /// How the rows, and `y`, are divided.
    pub fn row_partition(&self) -> &Partition {
        &self.rows
    }

    /// How the columns, and `x`, are divided.
    pub fn col_partition(&self) -> &Partition {
        self.columns.partition()
    }

    /// The columns that this rank owns, and those that it needs from others.
    pub fn index_map(&self) -> &IndexMap {
        &self.columns
    }

    /// The length of this rank's part of `y`.
    pub fn local_rows(&self) -> usize {
        self.rows.local_len(self.columns.rank())
    }

    /// The length of this rank's part of `x`.
    pub fn local_cols(&self) -> usize {
        self.col_partition().local_len(self.columns.rank())
    }

    /// The number of stored entries on all ranks, with repeats summed and zeros kept.
    pub fn nnz(&self) -> u64 {
        self.nnz
    }

    /// The format that this rank's row lengths chose for its local block.
    pub fn format(&self) -> Format {
        self.local.format()
    }
}
