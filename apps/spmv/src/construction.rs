//! Matrices from rows or entries on the host or the device, and from other matrices.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::lang::{Integer, Item, Relaxed, kernel};
use wakeline_core::{Buffer, Error, Preload, Result, View};
use wakeline_formats::host_memory::collected;

use crate::block::read_back;
use crate::csr::check_offsets;
use crate::device_csr::{Csr, SetUp};
use crate::owners::check_partition;
use crate::scalar::check_supported;
use crate::{CsrRows, DistributedMatrix, Partition, Scalar, ensure, preload};

impl<T: Scalar> DistributedMatrix<T> {
    /// Builds the matrix from the rows that this rank owns. It is a collective, with the same partitions everywhere,
    /// and if one rank's rows are invalid, all fail.
    ///
    /// ```
    /// use wakeline_spmv::{CsrRows, DistributedMatrix, Partition};
    ///
    /// # fn main() -> wakeline_core::Result<()> { pollster::block_on(async {
    /// # let comm = wakeline_core::comm::Communicator::single(wakeline_reference::open()?)?;
    /// let rows = Partition::even(2, comm.size())?;
    /// let own = CsrRows { offsets: vec![0, 2, 3], columns: vec![0, 1, 1], values: vec![2.0f64, -1.0, 3.0] };
    ///
    /// let a = DistributedMatrix::from_rows(&comm, rows.clone(), rows, own.clone()).await?;
    ///
    /// assert_eq!(a.to_rows().await?, own);
    /// # Ok(()) }) }
    /// ```
    pub async fn from_rows(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        own: CsrRows<T>,
    ) -> Result<Self> {
        let (set_up, preload) = begin::<T>(comm, &rows, &columns).await?;
        comm.agree_on_arguments(own.check(rows.local_len(comm.rank()))).await?;
        let offsets = set_up.upload(collected(own.offsets.into_par_iter().map(|offset| offset as u32))?)?;
        let indices = set_up.upload(own.columns)?;
        let values = set_up.upload(own.values)?;
        let own = Csr::from_global(&set_up, (&rows, &columns), offsets, (&indices).into(), values).await?;
        drop(indices);
        preload.await;
        Self::from_device_csr(&set_up, own).await
    }

    /// The same from rows that are already on the device, with any type of integer. It copies what it keeps.
    ///
    /// Row `i` has the entries `offsets[i]..offsets[i + 1]`, whose `indices` are global columns. They may be in any order, and
    /// entries that repeat a column are summed.
    pub async fn from_csr<'a, I: Integer>(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        offsets: impl Into<View<'a, I>>,
        indices: impl Into<View<'a, I>>,
        values: impl Into<View<'a, T>>,
    ) -> Result<Self> {
        let offsets = offsets.into();
        let indices = indices.into();
        let values = values.into();
        let (set_up, preload) = begin::<T>(comm, &rows, &columns).await?;
        let own_rows = rows.local_len(comm.rank());
        let offsets = checked_offsets(&set_up, offsets, own_rows, [indices.len(), values.len()]).await?;
        let own =
            Csr::from_global(&set_up, (&rows, &columns), offsets, indices, set_up.copy_of(values)?).await?;
        preload.await;
        Self::from_device_csr(&set_up, own).await
    }

    /// The same from entries that are on the device: a global row, a global column and a value at each position of the three buffers.
    ///
    /// Any rank may give fewer than 2³⁰ entries for any rows, in any order. Those at one position are summed by the row's owner, in an
    /// order that is the same on every run.
    pub async fn from_coo<'a, I: Integer>(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        row_indices: impl Into<View<'a, I>>,
        column_indices: impl Into<View<'a, I>>,
        values: impl Into<View<'a, T>>,
    ) -> Result<Self> {
        let row_indices = row_indices.into();
        let column_indices = column_indices.into();
        let values = values.into();
        let (set_up, preload) = begin::<T>(comm, &rows, &columns).await?;
        let lens = [row_indices.len(), column_indices.len(), values.len()];
        let check = || {
            ensure!(
                lens == [lens[0]; 3],
                "there are {lens:?} rows, columns and values, and not as many of each"
            );
            SetUp::check_sortable(lens[0])
        };
        comm.agree_on_arguments(check()).await?;
        let (row_numbers, row_map) = set_up.number(row_indices, &rows).await?;
        let own =
            Csr::from_entries(&set_up, (&row_map, &columns), row_numbers, column_indices, values).await?;
        preload.await;
        Self::from_device_csr(&set_up, own).await
    }

    /// The transpose, as a matrix of its own, so that its products are as fast and as reproducible as any. It is a collective.
    /// Later changes to this one's values do not reach it.
    pub async fn transposed(&self) -> Result<Self> {
        let set_up = SetUp::new(self.comm())?;
        let own = self.to_device_csr(&set_up).await?.view().transposed(&set_up).await?;
        Self::from_device_csr(&set_up, own).await
    }

    /// The product with a matrix on the same ranks, whose rows are divided like this one's columns. It is a collective.
    ///
    /// The product has an entry wherever some term falls, even if the sum is zero, and the same bits on every run.
    pub async fn times(&self, right: &Self) -> Result<Self> {
        let inner = [self.column_partition(), right.row_partition()];
        let [columns, rows] = inner.map(Partition::len);
        ensure!(
            columns == rows,
            "a matrix with {columns} columns cannot be multiplied by one with {rows} rows"
        );
        ensure!(inner[0] == inner[1], "the right matrix's rows are not divided like the left one's columns");
        let set_up = SetUp::new(self.comm())?;
        let left = self.to_device_csr(&set_up).await?;
        let right = right.to_device_csr(&set_up).await?;
        let mut product = left.view().times(&set_up, right.view()).await?;
        drop((left, right));
        product.drop_unused_ghosts(&set_up).await?;
        Self::from_device_csr(&set_up, product).await
    }

    /// The rows need not be tidy.
    pub(crate) async fn from_device_csr(set_up: &SetUp, mut own: Csr<T>) -> Result<Self> {
        let (smallest, largest) = own.tidy(set_up).await?;
        let all = set_up.comm.allgather_value([smallest, largest]).await?;
        let smallest = all.iter().map(|theirs| theirs[0]).fold(f64::INFINITY, f64::min);
        let largest = all.iter().map(|theirs| theirs[1]).fold(0.0, f64::max);
        let mut matrix = Self::lay_out(set_up, own.view()).await?;
        matrix.row_size_ratio = Some(largest / smallest).filter(|ratio| ratio.is_finite());
        Ok(matrix)
    }
}

/// Checks the arguments that all ways to build a matrix share, and starts to load its kernels.
pub(crate) async fn begin<T: Scalar>(
    comm: &Communicator,
    rows: &Partition,
    columns: &Partition,
) -> Result<(SetUp, Preload)> {
    check_partition(comm, rows).await?;
    check_partition(comm, columns).await?;
    check_supported::<T>(comm.device())?;
    Ok((SetUp::new(comm)?, preload::for_matrix::<T>(comm)))
}

/// A user's offsets in 32 bits. It is a collective, and fails on all ranks if any has ones that do not suit its rows and entries.
pub(crate) async fn checked_offsets<I: Integer>(
    set_up: &SetUp,
    offsets: View<'_, I>,
    rows: usize,
    lens: [usize; 2],
) -> Result<Buffer<u32>> {
    let queue = &set_up.queue;
    let mut narrow = queue.alloc(offsets.len())?;
    let mut is_bad = queue.alloc(1)?;
    narrow_offsets::load(set_up.device()).await?.launch(
        queue,
        lens[0] as u64,
        offsets,
        &mut narrow,
        &mut is_bad,
    )?;
    let mut outcome = SetUp::check_entries(lens[0]);
    if set_up.read(&is_bad, 0).await? == 1 || offsets.len() != rows + 1 || lens[0] != lens[1] {
        // Only bad offsets go to the host, which finds the words for them.
        let wide = read_back(queue, offsets).await?;
        outcome = match wide.iter().position(|&offset| offset < I::ZERO) {
            Some(at) => Err(Error::InvalidArgument(format!("offset {at} is negative"))),
            None => check_offsets(&wide.iter().map(|offset| offset.cast()).collect::<Vec<_>>(), rows, lens),
        };
    }
    set_up.comm.agree_on_arguments(outcome).await?;
    Ok(narrow)
}

#[kernel]
pub(crate) fn narrow_offsets<I: Integer>(
    item: Item,
    entries: u64,
    offsets: &[I],
    #[each] narrow: &mut u32,
    is_bad: &[Relaxed<u32>],
) {
    let at = item.index();
    let own: u64 = offsets[at].cast();
    let is_in_order =
        if at + 1 < offsets.len() { own <= offsets[at + 1].cast::<u64>() } else { own == entries };
    if !is_in_order || (at == 0 && own != 0) {
        is_bad[0].store(1);
    }
    *narrow = own as u32;
}
