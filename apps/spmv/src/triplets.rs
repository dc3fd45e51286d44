//! From entries, spread over the ranks in any way, to each rank's own rows.

use rayon::prelude::*;
use wakeline_core::comm::Communicator;
use wakeline_core::{Error, Result};
use wakeline_formats::Entry;
use wakeline_formats::host_memory::{collected, filled, parts, reserve};

use crate::owners::{check_partition, send_to_owners};
use crate::{CsrRows, DistributedMatrix, Partition, Scalar};

/// Sends each entry to the owner of its row, and sums repeats there in `f64`.
pub(crate) async fn assemble(
    comm: &Communicator,
    entries: Vec<Entry>,
    partition: &Partition,
) -> Result<CsrRows<f64>> {
    let entries = send_to_owners(comm, entries, partition, |entry| entry.row).await?;
    let local_row = |entry: &Entry| partition.locate(entry.row).expect("rows have been checked").1 as u32;
    let homes = collected(entries.par_iter().map(local_row))?;
    let len = partition.local_len(comm.rank());

    // A counting sort, in which each thread looks for its own run of rows. An offset moves from its row's start to its end.
    let mut offsets = filled(0, len + 1)?;
    let run = len.div_ceil(rayon::current_num_threads()).max(1 << 12);
    let within = |index: usize| {
        let rows = homes.iter().map(move |&home| (home as usize).wrapping_sub(index * run));
        rows.zip(&entries).filter(move |(row, _)| *row < run)
    };
    let count = |(index, starts): (usize, &mut [usize])| {
        within(index).for_each(|(row, _)| starts[row] += 1);
        starts.iter_mut().fold(0, |start, len| start + std::mem::replace(len, start))
    };
    let lens: Vec<_> = offsets[1..].par_chunks_mut(run).enumerate().map(count).collect();
    let mut columns = filled(0, entries.len())?;
    let mut values = filled(0.0, entries.len())?;
    let storage = (parts(&mut columns, lens.iter().copied()), parts(&mut values, lens.iter().copied()));
    offsets[1..].par_chunks_mut(run).zip(storage).enumerate().for_each(
        |(index, (ends, (columns, values)))| {
            for (row, entry) in within(index) {
                columns[ends[row]] = entry.column;
                values[ends[row]] = entry.value;
                ends[row] += 1;
            }
            let before: usize = lens[..index].iter().sum();
            ends.iter_mut().for_each(|end| *end += before);
        },
    );
    drop((entries, homes));

    let mut rows = CsrRows { offsets, columns, values };
    rows.sum_duplicates();
    Ok(rows)
}

/// Fails on all ranks if any has a position outside the matrix.
pub(crate) async fn check_positions(
    comm: &Communicator,
    mut positions: impl Iterator<Item = (u64, u64)>,
    rows: u64,
    cols: u64,
) -> Result<()> {
    let outside = positions.find(|&(row, column)| row >= rows || column >= cols);
    let refuse = |position| {
        Err(Error::InvalidArgument(format!("the position {position:?} is outside a {rows} × {cols} matrix")))
    };
    comm.agree_on_arguments(outside.map_or(Ok(()), refuse)).await
}

impl<T: Scalar> DistributedMatrix<T> {
    /// Builds the matrix from (row, column, value), which any rank may give for any row. Values at one position are summed in
    /// `f64` by the row's owner. It is a collective, like [`from_rows`](Self::from_rows).
    pub async fn from_triplets(
        comm: &Communicator,
        rows: Partition,
        columns: Partition,
        triplets: impl IntoIterator<Item = (u64, u64, T)>,
    ) -> Result<Self> {
        let mut entries = Vec::new();
        for (row, column, value) in triplets {
            reserve(&mut entries, 1)?;
            entries.push(Entry { row, column, value: value.into() });
        }
        check_partition(comm, &rows).await?;
        check_positions(
            comm,
            entries.iter().map(|entry| (entry.row, entry.column)),
            rows.len(),
            columns.len(),
        )
        .await?;
        let own = assemble(comm, entries, &rows).await?.narrowed(&rows, comm.rank());
        let own = comm.agree_on_arguments(own).await?;
        Self::from_rows(comm, rows, columns, own).await
    }
}
