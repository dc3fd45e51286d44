//! Collectives on host data that is divided by a partition.

use wakeline_core::comm::Communicator;
use wakeline_core::{Element, Result};

use crate::{IndexMap, Partition, ensure};

/// The local indices that other ranks have as ghosts, grouped by those ranks, and how many each has.
pub(crate) async fn wanted_by_others(comm: &Communicator, map: &IndexMap) -> Result<(Vec<u32>, Vec<usize>)> {
    let needs: Vec<_> = (0..comm.size()).map(|owner| map.ghosts_of(owner).len()).collect();
    let (wanted, counts) = comm.shuffle_values(&map.ghosts_at_owners(), &needs).await?;
    let rank = comm.rank();
    let owned = map.owned();
    ensure!(
        wanted.iter().all(|&row| (row as usize) < owned),
        "another rank asked rank {rank} for a row beyond its {owned}"
    );
    Ok((wanted, counts))
}

/// Fails on every rank unless all have the same partition, of these very ranks.
pub(crate) async fn check_partition(comm: &Communicator, partition: &Partition) -> Result<()> {
    comm.check_same("partitions", partition.fingerprint()).await?;
    let ranks = partition.ranks();
    let size = comm.size();
    ensure!(ranks == size, "a partition among {ranks} ranks was given to a job of {size}");
    Ok(())
}

/// Sends each item to the owner of its row, which must be in range.
pub(crate) async fn send_to_owners<E: Element>(
    comm: &Communicator,
    items: Vec<E>,
    partition: &Partition,
    row: impl Fn(&E) -> u64,
) -> Result<Vec<E>> {
    comm.send_to_owners(items, |item| partition.locate(row(item)).expect("rows have been checked").0).await
}
