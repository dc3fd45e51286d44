//! The distributed matrix and its product.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Buffer, Completion, Queue, Result, View, ViewMut};

use crate::block::{Block, LocalRows, read_back};
use crate::owners::check_partition;
use crate::split::split;
use crate::{CsrRows, DistributedVector, Format, IndexMap, Partition, RowGatherer, Scalar, Schedule, ensure};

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
    /// A copy, for preconditioners. It is empty unless the rows and the columns are divided alike.
    pub(crate) diagonal: Buffer<T>,
    /// See [`Operator::row_size_ratio`](crate::Operator::row_size_ratio). It is not known once the values have been replaced.
    pub(crate) row_size_ratio: Option<f64>,
    /// By number of columns. There is always one for 1.
    halos: BTreeMap<usize, (RowGatherer<T>, Buffer<T>)>,
    pub(crate) identity: Arc<()>,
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
        check_partition(comm, &rows).await?;
        check_partition(comm, &columns).await?;
        let map = own
            .check(rows.local_len(comm.rank()))
            .and_then(|()| IndexMap::new(columns, comm.rank(), &own.columns));
        let columns = comm.agree_on_arguments(map).await?;
        own.sum_duplicates();
        let (smallest, largest) = own.row_size_range();
        let all = comm.allgather_value([own.columns.len() as f64, smallest, largest]).await?;
        let nnz = all.iter().map(|theirs| theirs[0] as u64).sum();
        let smallest = all.iter().map(|theirs| theirs[1]).fold(f64::INFINITY, f64::min);
        let largest = all.iter().map(|theirs| theirs[2]).fold(0.0, f64::max);
        let row_size_ratio = Some(largest / smallest).filter(|ratio| ratio.is_finite());

        let gatherer = RowGatherer::new(comm, &columns, 1, EXCHANGES_IN_FLIGHT).await?;
        let (local, ghost) = split(own, &columns)?;
        let queue = comm.device().queue()?;
        let diagonal =
            queue.upload_new(if rows == *columns.partition() { diagonal_of(&local) } else { Vec::new() })?;
        let local = Block::new(&queue, local).await?;
        let ghost = Block::new(&queue, ghost).await?;
        let halos = [(1, (gatherer, comm.device().alloc(columns.ghosts().len())?))].into();
        let packing = comm.device().side_queue()?.named("packing");
        queue.event()?.await?;
        let identity = Arc::new(());
        let schedule = Schedule::default();
        Ok(Self {
            rows,
            columns,
            nnz,
            local,
            ghost,
            diagonal,
            row_size_ratio,
            halos,
            identity,
            packing,
            schedule,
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
        let x = x.into();
        let y = y.into();
        self.check_lens(x.len(), y.len())?;
        self.submit(queue, (alpha, x), (beta, y), 1)
    }

    /// Submits Y = αAX + βY for vectors of any number of columns. The matrix is read once for every four, and all travel in one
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
        let x = View::from(x);
        let y = ViewMut::from(y);
        self.check_lens(x.len() / columns, y.len() / columns)?;
        if !self.halos.contains_key(&columns) {
            let device = self.comm().device().clone();
            [&mut self.local, &mut self.ghost]
                .into_iter()
                .try_for_each(|block| pollster::block_on(block.load_for_several(&device)))?;
            let halo = (
                self.halos[&1].0.with_columns(columns)?,
                device.alloc(self.columns.ghosts().len() * columns)?,
            );
            self.halos.insert(columns, halo);
        }
        self.submit(queue, (alpha, x), (beta, y), columns)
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
        // SAFETY: `split` numbered the local block's columns within `x`, and its rows are those of `y`.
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
        if !halo.is_empty() {
            // SAFETY: `split` numbered the ghost block's columns within the halo, and its targets are distinct rows of `y`.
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
        self.check_lens(x.len(), y.len())?;
        // SAFETY: as for the local block in `submit`.
        unsafe { self.local.apply(queue, (T::ONE, x), (T::ZERO, y), 1) }
    }

    fn check_lens(&self, x: usize, y: usize) -> Result<()> {
        let cols = self.local_columns();
        let rows = self.local_rows();
        ensure!(x == cols, "x has {x} elements, but this rank owns {cols} columns");
        ensure!(y == rows, "y has {y} elements, but this rank owns {rows} rows");
        Ok(())
    }

    /// Downloads this rank's rows, each in order of column. It is not a collective.
    pub async fn to_rows(&self) -> Result<CsrRows<T>> {
        let queue = self.comm().device().queue()?;
        let globals = self.columns.globals()?;
        let mut panels = Vec::new();
        for (rows, values) in self.places(&queue).await? {
            panels.push((rows, read_back(&queue, values).await?));
        }
        CsrRows::build(
            self.local_rows(),
            || (),
            |(), row, entries| {
                for (rows, values) in &panels {
                    entries
                        .extend(rows.entries_for(row).map(|entry| {
                            (globals[rows.columns[entry] as usize], values[rows.values[entry]])
                        }));
                }
                entries.sort_unstable_by_key(|entry| entry.0);
            },
        )
    }

    /// As [`Block::places`] for both blocks in turn, with the ghosts numbered after the owned columns.
    pub(crate) async fn places(&self, queue: &Queue) -> Result<Vec<(LocalRows<usize>, &Buffer<T>)>> {
        let mut all = self.local.places(queue).await?;
        let owned = self.local_columns() as u32;
        for (mut rows, values) in self.ghost.places(queue).await? {
            rows.columns.iter_mut().for_each(|column| *column += owned);
            all.push((rows, values));
        }
        Ok(all)
    }

    /// The values in the order of [`places`](Self::places), and then the diagonal.
    pub(crate) fn values(&mut self) -> impl Iterator<Item = &mut Buffer<T>> {
        self.local.values().chain(self.ghost.values()).chain([&mut self.diagonal])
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

/// Zero where a row has no entry there.
fn diagonal_of<T: Scalar>(rows: &LocalRows<T>) -> Vec<T> {
    let of_row = |row| {
        let entries = rows.entries(row);
        rows.columns[entries.clone()]
            .binary_search(&(row as u32))
            .map_or(T::ZERO, |place| rows.values[entries.start + place])
    };
    (0..rows.len()).into_par_iter().map(of_row).collect()
}
