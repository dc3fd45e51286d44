//! From complex entries to the real form.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::lang::{Complex, Integer, Item, Relaxed, kernel};
use wakeline_core::{Result, View};
use wakeline_formats::host_memory::with_room;
use wakeline_formats::{ComplexEntry, Entry, Error as FileError, SparseFile};

use super::{ComplexMatrix, explain_real_form};
use crate::construction::{begin, checked_offsets};
use crate::csr::check_offsets;
use crate::device_csr::{Csr, SetUp};
use crate::owners::check_partition;
use crate::triplets::{assemble, check_positions};
use crate::{CsrRows, DistributedMatrix, Distribution, MatrixSource, Partition, Scalar};

impl<T: Scalar> ComplexMatrix<T> {
    /// As [`DistributedMatrix::load`]. The source may be real too.
    pub async fn load(
        comm: &Communicator,
        source: &MatrixSource,
        distribution: Distribution,
    ) -> Result<Self> {
        source.check_same::<Complex<T>>(comm, &distribution).await?;
        match source {
            MatrixSource::File(path) => {
                let read = distribution.read(comm, path, SparseFile::read_complex_part, |entry| entry.row);
                let (rows, columns, entries) = read.await?;
                let own = real_rows(comm, &rows, entries).await?.map_err(|error| FileError::new(path, error));
                Self::from_real_rows(comm, rows, columns, comm.agree_on_file(own, FileError::line).await?)
                    .await
            }
            MatrixSource::Generated(generator) => {
                let (rows, columns, own) = distribution.generate::<T>(comm, generator).await?;
                Self::from_rows(comm, rows, columns, own.map(|real| Complex::new(real, T::ZERO))?).await
            }
        }
    }

    /// As [`DistributedMatrix::from_rows`].
    pub async fn from_rows(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        own: CsrRows<Complex<T>>,
    ) -> Result<Self> {
        check_partition(comm, &rows).await?;
        let lens = [own.columns.len(), own.values.len()];
        comm.agree_on_arguments(check_offsets(&own.offsets, rows.local_len(comm.rank()), lens)).await?;
        let mut triplets = with_room(lens[0])?;
        for (local, row) in rows.indices(comm.rank()).enumerate() {
            triplets.extend(own.row(local).map(|(column, value)| (row, column, value)));
        }
        drop(own);
        Self::from_triplets(comm, rows, columns, triplets).await
    }

    /// As [`DistributedMatrix::from_triplets`].
    pub async fn from_triplets(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        triplets: impl IntoIterator<Item = (u64, u64, Complex<T>)>,
    ) -> Result<Self> {
        let entries: Vec<_> = triplets
            .into_iter()
            .map(|(row, column, value)| ComplexEntry {
                row,
                column,
                value: [value.re.into(), value.im.into()],
            })
            .collect();
        check_partition(comm, &rows).await?;
        let positions = entries.iter().map(|entry| (entry.row, entry.column));
        check_positions(comm, positions, rows.len(), columns.len()).await?;
        let own = comm.agree_on_arguments(real_rows(comm, &rows, entries).await?).await?;
        Self::from_real_rows(comm, rows, columns, own).await
    }

    async fn from_real_rows(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        own: CsrRows<T>,
    ) -> Result<Self> {
        let even_columns = |local| own.row(2 * local).filter(|(column, _)| column % 2 == 0).count() as u64;
        let own_nnz: u64 = (0..rows.local_len(comm.rank())).into_par_iter().map(even_columns).sum();
        let nnz = comm.allgather_value(own_nnz).await?.iter().sum();
        let real = DistributedMatrix::from_rows(comm, rows.scaled(2)?, columns.scaled(2)?, own).await?;
        Ok(Self::new(real, rows, columns, nnz))
    }

    /// As [`DistributedMatrix::from_csr`]. It stores imaginary parts that are zero too.
    pub async fn from_csr<'a, I: Integer>(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        offsets: impl Into<View<'a, I>>,
        indices: impl Into<View<'a, I>>,
        values: impl Into<View<'a, Complex<T>>>,
    ) -> Result<Self> {
        let offsets = offsets.into();
        let indices = indices.into();
        let values = values.into();
        let (set_up, preload) = begin::<T>(comm, &rows, &columns).await?;
        let queue = &set_up.queue;
        let own_rows = rows.local_len(comm.rank());
        let offsets = checked_offsets(&set_up, offsets, own_rows, [indices.len(), values.len()]).await?;
        comm.agree(SetUp::check_entries(4 * values.len())).await?;
        // This refuses an index that is out of range by its own number.
        set_up.number(indices, &columns).await?;

        let real_partitions = (rows.scaled(2)?, columns.scaled(2)?);
        let mut real_offsets = queue.alloc(2 * own_rows + 1)?;
        let mut real_indices = queue.alloc(4 * values.len())?;
        let mut real_values = queue.alloc(4 * values.len())?;
        spread_rows::load(comm.device()).await?.launch(
            queue,
            &offsets,
            indices,
            values.cast()?,
            real_offsets.slice_mut(1..)?,
            &mut real_indices,
            &mut real_values,
        )?;
        let partitions = (&real_partitions.0, &real_partitions.1);
        let own =
            Csr::from_global(&set_up, partitions, real_offsets, (&real_indices).into(), real_values).await?;
        drop(real_indices);
        preload.await;
        let real = DistributedMatrix::from_device_csr(&set_up, own).await?;
        let nnz = real.nnz() / 4;
        Ok(Self::new(real, rows, columns, nnz))
    }
}

/// This rank's rows of the real form, from entries for any rows. It is a collective. The inner error is this rank's alone, and says that
/// `T` cannot hold a value.
async fn real_rows<T: Scalar>(
    comm: &Communicator,
    rows: &Partition,
    entries: Vec<ComplexEntry>,
) -> Result<Result<CsrRows<T>>> {
    let is_real = |entry: &ComplexEntry| entry.value[1] == 0.0;
    let mut blocks = with_room(entries.iter().map(|entry| if is_real(entry) { 2 } else { 4 }).sum())?;
    for entry in entries {
        let [real, imaginary] = entry.value;
        let block = [(0, 0, real), (1, 1, real), (0, 1, -imaginary), (1, 0, imaginary)];
        let place = |&(down, right, value)| Entry {
            row: 2 * entry.row + down,
            column: 2 * entry.column + right,
            value,
        };
        blocks.extend(block[..if is_real(&entry) { 2 } else { 4 }].iter().map(place));
    }
    let real_rows = rows.scaled(2)?;
    Ok(assemble(comm, blocks, &real_rows).await?.narrowed(&real_rows, comm.rank()).map_err(explain_real_form))
}

/// Writes the two rows of the real form that stand for a complex one, and where each `ends`.
#[kernel]
pub(crate) fn spread_rows<I: Integer, T: Scalar>(
    item: Item,
    offsets: &[u32],
    #[rows(offsets)] indices: &[I],
    #[rows(offsets)] values: &[[T; 2]],
    #[chunk(2)] ends: &mut [u32],
    real_indices: &[Relaxed<u64>],
    real_values: &[Relaxed<T>],
) {
    let mut place = 4 * offsets[item.index()] as usize;
    for part in 0..2 {
        for at in 0..indices.len() {
            let [real, imaginary] = values[at];
            let pair = if part == 0 { [real, -imaginary] } else { [imaginary, real] };
            for right in 0..2 {
                real_indices[place].store(2 * indices[at].cast::<u64>() + right as u64);
                real_values[place].store(pair[right]);
                place += 1;
            }
        }
        ends[part] = place as u32;
    }
}
