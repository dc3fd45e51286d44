//! Fetches the ghost rows of a distributed vector from their owners.

use std::collections::VecDeque;
use std::sync::Arc;

use wakeline_algorithms::Gather;
use wakeline_core::comm::{Communicator, Exchange};
use wakeline_core::{Buffer, Completion, Queue, Request, Result, View, ViewMut};

use crate::owners::{check_partition, wanted_by_others};
use crate::scalar::check_supported;
use crate::{IndexMap, Scalar, ensure};

/// Gathers the rows that an [`IndexMap`] lists as ghosts, talking only to the ranks that own or need some.
///
/// A vector may have several columns, stored row by row, which travel together. Any number of gathers may be in
/// flight. Every rank must start them in the same order, and the gatherer has a communicator of its own, so they
/// need no order with respect to other messages.
///
/// ```
/// use wakeline_core::comm::InProcess;
/// use wakeline_spmv::{IndexMap, Partition, RowGatherer};
///
/// # fn main() -> wakeline_core::Result<()> {
/// let devices = vec![wakeline_reference::open()?, wakeline_reference::open()?];
/// let ghosts = InProcess::new().run(devices, async |comm| {
///     // Each rank owns two rows, and one of rows 1 and 2 is its ghost.
///     let rows = Partition::even(4, comm.size())?;
///     let map = IndexMap::new(rows.clone(), comm.rank(), &[1, 2])?;
///     let mut gatherer = RowGatherer::<f64>::new(&comm, &map, 1, 1).await?;
///
///     let queue = comm.device().queue()?;
///     let x = queue.upload_new(rows.map_local(comm.rank(), |row| 10.0 * row as f64)?)?;
///     let mut ghosts = comm.device().alloc(map.ghosts().len())?;
///     gatherer.apply_async(&queue, &x, &mut ghosts)?;
///     queue.download(&ghosts)?.await.map(|values| values[0])
/// })?;
/// assert_eq!(ghosts, [20.0, 10.0]);
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct RowGatherer<T: Scalar> {
    plan: Arc<Plan>,
    columns: usize,
    /// Pack buffers that no [`PackedRows`] holds, the least recently used first.
    spare: VecDeque<Buffer<T>>,
    exchange: Exchange<T>,
    identity: Arc<()>,
}

#[derive(Debug)]
struct Plan {
    comm: Communicator,
    pack: Gather<u32>,
    /// The local rows that others need, grouped by the rank that needs them. All are below `owned_rows`.
    wanted: Buffer<u32>,
    /// How many rows go to each rank, and how many come from each.
    wants: Vec<usize>,
    needs: Vec<usize>,
    owned_rows: usize,
    ghost_rows: usize,
    in_flight: usize,
}

/// Rows that [`RowGatherer::prepare`] has packed, or is packing, for [`RowGatherer::finalize`] to send.
#[derive(Debug)]
#[must_use = "nothing is sent until this is passed to `finalize`"]
pub struct PackedRows<T: Scalar> {
    rows: Buffer<T>,
    packed: Completion,
    gatherer: Arc<()>,
}

impl<T: Scalar> PackedRows<T> {
    /// The end of the packing.
    pub fn event(&self) -> Completion {
        self.packed.clone()
    }
}

impl<T: Scalar> RowGatherer<T> {
    /// Tells every owner which rows this rank needs, for vectors of `columns` columns. It is a collective.
    ///
    /// The gatherer allocates for `in_flight` gathers to make progress at once. One more waits for the oldest.
    pub async fn new(comm: &Communicator, map: &IndexMap, columns: usize, in_flight: usize) -> Result<Self> {
        let device = comm.device();
        let partition = map.partition();
        check_supported::<T>(device)?;
        ensure!(
            map.rank() == comm.rank(),
            "rank {} was given the index map of rank {}",
            comm.rank(),
            map.rank()
        );
        ensure!((1..=u32::MAX as usize).contains(&columns), "a vector cannot have {columns} columns");
        let comm = comm.duplicate().await?;
        check_partition(&comm, partition).await?;

        let (wanted, wants) = wanted_by_others(&comm, map).await?;
        let needs = (0..comm.size()).map(|owner| map.ghosts_of(owner).len()).collect();
        let plan = Plan {
            wanted: device.queue()?.upload_new(wanted)?,
            pack: Gather::load(device).await?,
            owned_rows: map.owned(),
            ghost_rows: map.ghosts().len(),
            wants,
            needs,
            in_flight,
            comm,
        };
        Self::on(Arc::new(plan), columns)
    }

    fn on(plan: Arc<Plan>, columns: usize) -> Result<Self> {
        let neighbours = |rows: &[usize]| -> Vec<_> {
            rows.iter().map(|count| count * columns).enumerate().filter(|&(_, count)| count > 0).collect()
        };
        Ok(Self {
            exchange: Exchange::new(
                &plan.comm,
                &neighbours(&plan.wants),
                &neighbours(&plan.needs),
                plan.in_flight,
            )?,
            spare: (0..plan.in_flight)
                .map(|_| plan.comm.device().alloc(plan.wanted.len() * columns))
                .collect::<Result<_>>()?,
            plan,
            columns,
            identity: Arc::new(()),
        })
    }

    /// One for another number of columns, on the same communicator.
    pub(crate) fn with_columns(&self, columns: usize) -> Result<Self> {
        Self::on(self.plan.clone(), columns)
    }

    pub(crate) fn comm(&self) -> &Communicator {
        &self.plan.comm
    }

    /// Packs on `queue`, sends the moment that packing ends, and receives into `ghosts`. It returns at once, and
    /// work that reads `ghosts` is ordered after the receive.
    pub fn apply_async<'a>(
        &mut self,
        queue: &Queue,
        x: impl Into<View<'a, T>>,
        ghosts: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let x = x.into();
        let mut ghosts = ghosts.into();
        self.check_len("ghost", ghosts.len(), self.plan.ghost_rows)?;
        let packed = self.prepare(queue, x)?.rows;
        // SAFETY: `prepare` has checked that `x` has the owned rows, among which the wanted ones are. Nothing writes that list.
        let request =
            unsafe { self.exchange.start_gathered(x, self.columns, &self.plan.wanted, &packed, &mut ghosts) };
        self.spare.push_back(packed);
        request
    }

    /// The first half of [`apply_async`](Self::apply_async): packs the rows that others need. Later writes to `x`
    /// do not change what is sent.
    pub fn prepare<'a>(&mut self, queue: &Queue, x: impl Into<View<'a, T>>) -> Result<PackedRows<T>> {
        let x = x.into();
        let len = self.plan.wanted.len() * self.columns;
        self.check_len("owned", x.len(), self.plan.owned_rows)?;
        let mut rows = self.spare.pop_front().map_or_else(|| queue.device().alloc(len), Ok)?;
        let packed = self.plan.pack.rows(queue, x, self.columns, &self.plan.wanted, &mut rows)?;
        Ok(PackedRows { rows, packed, gatherer: self.identity.clone() })
    }

    /// The second half: starts the exchange. It does not wait for the packing, because the send does.
    pub fn finalize<'a>(
        &mut self,
        packed: PackedRows<T>,
        ghosts: impl Into<ViewMut<'a, T>>,
    ) -> Result<Request> {
        let ghosts = ghosts.into();
        ensure!(Arc::ptr_eq(&packed.gatherer, &self.identity), "these rows were packed by another gatherer");
        self.check_len("ghost", ghosts.len(), self.plan.ghost_rows)?;
        let request = self.exchange.start(&packed.rows, &mut { ghosts });
        self.spare.push_back(packed.rows);
        request
    }

    fn check_len(&self, kind: &str, len: usize, rows: usize) -> Result<()> {
        let columns = self.columns;
        ensure!(
            len == rows * columns,
            "{len} elements are not this rank's {rows} {kind} rows of {columns} columns"
        );
        Ok(())
    }
}
