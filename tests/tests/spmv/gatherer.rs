//! The row gatherer by itself.

use wakeline::comm::Communicator;
use wakeline::{Buffer, Queue, Result};
use wakeline_spmv::{IndexMap, Partition, RowGatherer};
use wakeline_tests::{Random, on_every_backend, on_ranks};

/// Six ranks with scattered rows. Rank 4 needs nothing, and rank 5 owns nothing.
fn map(comm: &Communicator) -> Result<IndexMap> {
    let partition = Partition::from_owners(&(0..40).map(|row| row * 7 / 3 % 5).collect::<Vec<_>>(), 6)?;
    let mut random = Random::new(comm.rank() as u64);
    let needed: Vec<_> =
        (0..if comm.rank() == 4 { 0 } else { 12 }).map(|_| random.below(40) as u64).collect();
    IndexMap::new(partition, comm.rank(), &needed)
}

fn rows(indices: impl Iterator<Item = u64>, columns: usize, round: usize) -> Vec<f32> {
    indices
        .flat_map(|row| (0..columns).map(move |column| (1000 * round + 10 * row as usize + column) as f32))
        .collect()
}

async fn assert_gathered(
    queue: &Queue,
    halo: &Buffer<f32>,
    map: &IndexMap,
    columns: usize,
    round: usize,
) -> Result<()> {
    assert_eq!(*queue.download(halo)?.await?, rows(map.ghosts().iter().copied(), columns, round));
    Ok(())
}

#[test]
fn several_gathers_of_several_columns_can_be_in_flight() {
    on_every_backend(|backend| {
        on_ranks(backend, 6, async |comm| {
            let (map, queue) = (map(&comm)?, comm.device().queue()?);
            for (columns, in_flight) in [(1, 1), (3, 2)] {
                let mut gatherer = RowGatherer::new(&comm, &map, columns, in_flight).await?;
                let mut x = comm.device().alloc(map.partition().local_len(comm.rank()) * columns)?;
                let mut halos = Vec::new();

                for round in 0..5 {
                    let mut halo = comm.device().alloc(map.ghosts().len() * columns)?;
                    queue.upload(rows(map.partition().indices(comm.rank()), columns, round), &mut x)?;
                    halos.push((gatherer.apply_async(&queue, &x, &mut halo)?, halo));
                }

                for (round, (request, halo)) in halos.into_iter().enumerate().rev() {
                    request.await?;
                    assert_gathered(&queue, &halo, &map, columns, round).await?;
                }
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn finalize_sends_what_its_own_prepare_packed() {
    on_every_backend(|backend| {
        on_ranks(backend, 6, async |comm| {
            let (map, queue) = (map(&comm)?, comm.device().queue()?);
            let mut gatherer = RowGatherer::new(&comm, &map, 2, 1).await?;
            let mut x = comm.device().alloc(map.partition().local_len(comm.rank()) * 2)?;
            let mut halo = comm.device().alloc(map.ghosts().len() * 2)?;
            let mut packed = Vec::new();

            for round in 0..3 {
                queue.upload(rows(map.partition().indices(comm.rank()), 2, round), &mut x)?;
                packed.push(gatherer.prepare(&queue, &x)?);
            }
            queue.upload(vec![0.0; x.len()], &mut x)?;

            for (round, packed) in packed.into_iter().enumerate().rev() {
                gatherer.finalize(packed, &mut halo)?;
                assert_gathered(&queue, &halo, &map, 2, round).await?;
            }
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn wrong_lengths_and_foreign_rows_are_refused() {
    on_every_backend(|backend| {
        on_ranks(backend, 1, async |comm| {
            let (map, queue) = (IndexMap::new(Partition::even(3, 1)?, 0, &[])?, comm.device().queue()?);
            let mut first = RowGatherer::<f32>::new(&comm, &map, 2, 1).await?;
            let mut second = RowGatherer::new(&comm, &map, 2, 1).await?;
            let (x, mut halo) = (comm.device().alloc(6)?, comm.device().alloc(0)?);

            let short = first.apply_async(&queue, x.slice(1..)?, &mut halo).unwrap_err();
            let foreign = second.finalize(first.prepare(&queue, &x)?, &mut halo).unwrap_err();

            assert_eq!(short.to_string(), "5 elements are not this rank's 3 owned rows of 2 columns");
            assert_eq!(foreign.to_string(), "these rows were packed by another gatherer");
            Ok(())
        })
        .map(drop)
    });
}
