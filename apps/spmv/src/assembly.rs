//! From a file's entries, spread over the ranks in any way, to each rank's own rows.

use std::path::Path;

use rayon::prelude::*;
use wakeline_core::Result;
use wakeline_core::comm::ReduceOp;
use wakeline_formats::{Entry, MatrixMarket};

use crate::csr::filled;
use crate::host_collectives::{FileFailure, HostCollectives};
use crate::{CsrRows, Partition, Scalar};

/// How many entries a rank sends in one round, which bounds the staging memory: 6 MiB.
const ENTRIES_A_ROUND: usize = 1 << 18;

/// Reads this rank's part of a file, and returns the matrix's shape with it. If any rank fails, all return the
/// error with the lowest line.
pub(crate) async fn read_share(host: &HostCollectives<'_>, path: &Path) -> Result<((u64, u64), Vec<Entry>)> {
    let (rank, ranks) = (host.comm.rank(), host.comm.size());
    let read = || {
        FileFailure::check_shareable(path, ranks)?;
        let file = MatrixMarket::open(path)?;
        let shape = (file.rows(), file.cols());
        Partition::even(shape.0.max(shape.1), ranks).map_err(|error| FileFailure::about(path, error))?;
        Ok((shape, file.read_part(rank, ranks)?))
    };
    host.agree(read()).await
}

/// Sends each entry to the owner of its row, and sums repeats there in `f64`.
pub(crate) async fn assemble<T: Scalar>(
    host: &HostCollectives<'_>,
    entries: Vec<Entry>,
    partition: &Partition,
) -> Result<CsrRows<T>> {
    let entries =
        if host.comm.size() > 1 { send_to_owners(host, entries, partition).await? } else { entries };
    let local_row = |entry: &Entry| partition.locate(entry.row).expect("the reader checks indices").1;

    // A counting sort. Each row's offset moves from its start to its end, which is the next row's start.
    let mut offsets = filled(0, partition.local_len(host.comm.rank()) + 2)?;
    entries.iter().for_each(|entry| offsets[local_row(entry) + 2] += 1);
    (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
    let (mut columns, mut values) = (filled(0, entries.len())?, filled(0.0, entries.len())?);
    for entry in entries {
        let slot = &mut offsets[local_row(&entry) + 1];
        (columns[*slot], values[*slot]) = (entry.col, entry.value);
        *slot += 1;
    }
    offsets.pop();

    let mut rows = CsrRows { offsets, columns, values };
    rows.sum_duplicates();
    let values = rows.values.into_par_iter().map(T::from_f64).collect();
    Ok(CsrRows { offsets: rows.offsets, columns: rows.columns, values })
}

async fn send_to_owners(
    host: &HostCollectives<'_>,
    entries: Vec<Entry>,
    partition: &Partition,
) -> Result<Vec<Entry>> {
    let owner = |entry: &Entry| partition.locate(entry.row).expect("the reader checks indices").0;
    let mut batches = entries.chunks(ENTRIES_A_ROUND);
    let rounds = host.allreduce(ReduceOp::Max, vec![batches.len() as u64]).await?[0];
    let mut own = Vec::new();
    for _ in 0..rounds {
        let mut by_owner = vec![Vec::new(); host.comm.size()];
        batches.next().unwrap_or_default().iter().for_each(|entry| by_owner[owner(entry)].push(*entry));
        let counts: Vec<_> = by_owner.iter().map(Vec::len).collect();
        own.extend_from_slice(&host.shuffle(by_owner.concat(), &counts).await?.0);
    }
    Ok(own)
}
