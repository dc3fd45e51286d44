//! The distributed matrix and its product.

use std::collections::BTreeMap;
use std::sync::Arc;

use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Completion, Queue, Result, View, ViewMut};

use crate::block::{Block, Spans};
use crate::columns::{check_columns, check_len};
use crate::device_csr::{Csr, CsrView, SetUp};
use crate::{CsrRows, DistributedVector, Format, IndexMap, Partition, RowGatherer, Scalar, Schedule, ensure};

/// One exchange can be on its way while the last is still being read.
const EXCHANGES_IN_FLIGHT: usize = 2;

/// A sparse matrix whose rows are divided among ranks.
///
/// `y` is divided like the rows and `x` like the columns. A product is a collective, on a communicator of the
/// matrix's own. It allocates no device or pinned memory, and gives the same bits on every run.
///
/// ```
/// use wakeline_spmv::{DistributedMatrix, Partition};
///
/// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
/// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
/// # let queue = comm.device().queue()?;
/// let rows = Partition::even(2, comm.size())?;
/// let entries = [(0, 0, 2.0f64), (0, 1, -1.0), (1, 1, 3.0)];
/// let mut a = DistributedMatrix::from_triplets(&comm, rows.clone(), rows, entries).await?;
/// let x = queue.upload_new(vec![1.0, 10.0])?;
/// let mut y = comm.device().alloc(a.local_rows())?;
///
/// a.apply(&queue, &x, &mut y)?;
///
/// assert_eq!(*queue.download(&y)?.await?, [-8.0, 30.0]);
/// # Ok(()) }) }
/// ```
#[derive(Debug)]
pub struct DistributedMatrix<T: Scalar> {
    rows: Partition,
    columns: IndexMap,
    nnz: u64,
    /// Those of this rank's compressed rows, which the blocks were made from and can be unpacked to.
    offsets: Buffer<u32>,
    own_nnz: usize,
    local: Block<T>,
    /// `None` if this rank has no ghosts.
    ghost: Option<Block<T>>,
    /// A copy, for preconditioners. It is empty unless the rows and the columns are divided alike.
    pub(crate) diagonal: Buffer<T>,
    /// See [`Operator::row_size_ratio`](crate::Operator::row_size_ratio). It is not known once the values have been replaced.
    pub(crate) row_size_ratio: Option<f64>,
    /// See [`Operator::revision`](crate::Operator::revision).
    pub(crate) revision: u64,
    /// By number of columns. There is always one for 1.
    halos: BTreeMap<usize, (RowGatherer<T>, Buffer<T>)>,
    pub(crate) identity: Arc<()>,
    /// Packing goes here, so that it neither delays the local product nor waits behind other ranks' on the device.
    packing: Queue,
    schedule: Schedule,
}

impl<T: Scalar> DistributedMatrix<T> {
    /// Lays tidy rows out for products. It is a collective, with the same partitions everywhere.
    pub(crate) async fn lay_out(set_up: &SetUp, own: CsrView<'_, T>) -> Result<Self> {
        let SetUp { comm, queue } = set_up;
        let owned = own.map.owned() as u32;
        let has_ghosts = !own.map.ghosts().is_empty();
        let local_end = if has_ghosts { owned } else { u32::MAX };
        let local = Spans::between(set_up, own.columns, own.spans()?, (0, local_end)).await?;
        let local = Block::new(set_up, local, own.values).await?;
        let mut ghost = None;
        if has_ghosts {
            let rows = Spans::between(set_up, own.columns, own.spans()?, (owned, u32::MAX)).await?;
            ghost = Some(Block::new(set_up, rows.without_empty_rows(set_up).await?, own.values).await?);
        }
        let is_square = own.rows == own.map.partition();
        let diagonal = if is_square { own.diagonal(set_up).await? } else { queue.alloc(0)? };
        let offsets = set_up.copy_of(own.offsets)?;

        let nnz = comm.allgather_value(own.columns.len() as u64).await?.iter().sum();
        let gatherer = RowGatherer::new(comm, own.map, 1, EXCHANGES_IN_FLIGHT).await?;
        queue.event()?.await?;
        Ok(Self {
            rows: own.rows.clone(),
            columns: own.map.clone(),
            nnz,
            offsets,
            own_nnz: own.columns.len(),
            local,
            ghost,
            diagonal,
            row_size_ratio: None,
            revision: 0,
            halos: [(1, (gatherer, comm.device().alloc(own.map.ghosts().len())?))].into(),
            identity: Arc::new(()),
            packing: comm.device().side_queue()?.named("packing"),
            schedule: Schedule::default(),
        })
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
        self.apply_to_columns(queue, (alpha, x.into()), (beta, y.into()), 1)
    }

    /// Submits Y = αAX + βY for vectors of any number of columns. The matrix is read once, and all travel in one
    /// message. The first product with a number of columns allocates, and may block while a kernel compiles.
    pub fn apply_columns(
        &mut self,
        queue: &Queue,
        alpha: T,
        x: &DistributedVector<T>,
        beta: T,
        y: &mut DistributedVector<T>,
    ) -> Result<Completion> {
        let columns = x.columns();
        ensure!(y.columns() == columns, "x has {columns} columns, but y has {}", y.columns());
        ensure!(x.partition() == self.column_partition(), "x is not divided like the matrix's columns");
        ensure!(y.partition() == self.row_partition(), "y is not divided like the matrix's rows");
        self.apply_to_columns(queue, (alpha, x.into()), (beta, y.into()), columns)
    }

    /// The same for plain buffers, which have `columns` values for each row.
    pub(crate) fn apply_to_columns(
        &mut self,
        queue: &Queue,
        (alpha, x): (T, View<'_, T>),
        (beta, y): (T, ViewMut<'_, T>),
        columns: usize,
    ) -> Result<Completion> {
        self.check_lens(x.len(), y.len(), columns)?;
        self.prepare(columns)?;
        self.submit(queue, (alpha, x), (beta, y), columns)
    }

    /// Makes it ready for vectors with this many columns. It may block while a kernel compiles.
    pub(crate) fn prepare(&mut self, columns: usize) -> Result<()> {
        if self.halos.contains_key(&columns) {
            return Ok(());
        }
        check_columns(columns)?;
        let device = self.comm().device().clone();
        for block in [&mut self.local].into_iter().chain(&mut self.ghost) {
            pollster::block_on(block.prepare(&device, columns))?;
        }
        let gatherer = self.halos[&1].0.with_columns(columns)?;
        self.halos.insert(columns, (gatherer, device.alloc(self.columns.ghosts().len() * columns)?));
        Ok(())
    }

    /// The product: the halo travels while the local block is multiplied, and the ghost block follows its arrival.
    ///
    /// The lengths have been checked, and there is a halo for that many columns.
    fn submit(
        &mut self,
        queue: &Queue,
        (alpha, x): (T, View<'_, T>),
        (beta, mut y): (T, ViewMut<'_, T>),
        columns: usize,
    ) -> Result<Completion> {
        let Self { local, ghost, halos, packing, schedule, .. } = self;
        let (gatherer, halo) = halos.get_mut(&columns).expect("the caller has made it");
        // SAFETY: the local block's columns are numbered within `x`, and its rows are those of `y`.
        let mut multiply_local =
            || unsafe { local.apply(queue, (alpha, x), (beta, (&mut y).into()), columns) };
        if gatherer.comm().size() == 1 {
            // With no message in it, a recording is one graph.
            return multiply_local();
        }

        let mut done = if *schedule == Schedule::Async {
            let exchange = gatherer.apply_async(packing, x, &mut *halo)?;
            multiply_local()?.and(exchange.event())
        } else {
            schedule.exchange_and_wait(gatherer, queue, x, halo, &mut multiply_local)?
        };
        if let Some(ghost) = ghost {
            // SAFETY: the ghost block's columns are numbered within the halo, and its targets are distinct rows of `y`.
            done = unsafe { ghost.apply(queue, (alpha, (&*halo).into()), (T::ONE, y), columns) }?.and(done);
        }
        Ok(done)
    }

    /// Submits the product with this rank's own columns alone, as a block preconditioner would use. It sends nothing
    /// and is not a collective.
    pub fn apply_local<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        y: impl Into<ViewMut<'a, T>>,
    ) -> Result<Completion> {
        let x = x.into();
        let y = y.into();
        self.check_lens(x.len(), y.len(), 1)?;
        // SAFETY: as for the local block in `submit`.
        unsafe { self.local.apply(queue, (T::ONE, x), (T::ZERO, y), 1) }
    }

    fn check_lens(&self, x: usize, y: usize, columns: usize) -> Result<()> {
        check_len("x", x, (self.local_columns(), "columns"), columns)?;
        check_len("y", y, (self.local_rows(), "rows"), columns)
    }

    /// Downloads this rank's rows, each in order of column. It is not a collective.
    pub async fn to_rows(&self) -> Result<CsrRows<T>> {
        let set_up = SetUp::new(self.comm())?;
        self.to_device_csr(&set_up).await?.download(&set_up).await
    }

    /// This rank's tidy rows. It is not a collective.
    pub(crate) async fn to_device_csr(&self, set_up: &SetUp) -> Result<Csr<T>> {
        let mut own = Csr {
            offsets: set_up.copy_of(&self.offsets)?,
            columns: set_up.queue.alloc(self.own_nnz)?,
            values: set_up.queue.alloc(self.own_nnz)?,
            rows: self.rows.clone(),
            map: self.columns.clone(),
        };
        for block in [&self.local].into_iter().chain(&self.ghost) {
            block.unpack(&set_up.queue, &mut own).await?;
        }
        Ok(own)
    }

    /// Submits the replacement of the values, by ones in the order of [`to_device_csr`](Self::to_device_csr). The diagonal's copy stays.
    pub(crate) fn set_values(&mut self, queue: &Queue, values: View<'_, T>) -> Result<Completion> {
        self.row_size_ratio = None;
        self.revision += 1;
        let mut done = self.local.set_values(queue, values)?;
        if let Some(ghost) = &mut self.ghost {
            done = done.and(ghost.set_values(queue, values)?);
        }
        Ok(done)
    }

    /// The ranks that it is divided among.
    pub fn comm(&self) -> &Communicator {
        self.halos[&1].0.comm()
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
    pub fn column_partition(&self) -> &Partition {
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
    pub fn local_columns(&self) -> usize {
        self.column_partition().local_len(self.columns.rank())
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
