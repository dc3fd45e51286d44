//! Graph sampling on every backend, against a model on the host that knows nothing of ranks.

mod building;
mod draws;
mod features;
mod graphs;
mod links;
mod loaders;
mod oracle;
mod replays;
mod samples;

use futures::TryStreamExt;
use wakeline::comm::Communicator;
use wakeline::{Buffer, Element, Queue, Result};
use wakeline_sampling::{Batch, Loader};
use wakeline_tests::{on_every_backend, on_ranks};

/// A batch on the host. Each list is by type.
#[derive(Clone, Debug, PartialEq)]
struct Found {
    number: Option<u64>,
    input_id: Vec<u64>,
    seed_index: Vec<i64>,
    /// Each with its subgraph.
    nodes: Vec<Vec<(u64, usize)>>,
    /// The source's position, the target's, and the id.
    edges: Vec<Vec<(usize, usize, u64)>>,
    node_counts: Vec<Vec<usize>>,
    edge_counts: Vec<Vec<usize>>,
}

async fn read<T: Element>(queue: &Queue, buffer: &Buffer<T>) -> Result<Vec<T>> {
    Ok(queue.download(buffer)?.await?.to_vec())
}

async fn download(queue: &Queue, batch: &Batch) -> Result<Found> {
    let (mut nodes, mut edges) = (Vec::new(), Vec::new());
    for own in &batch.nodes {
        let ids = read(queue, &own.n_id).await?;
        let subgraphs =
            if let Some(batch) = &own.batch { read(queue, batch).await? } else { vec![0; ids.len()] };
        nodes.push((0..ids.len()).map(|at| (ids[at] as u64, subgraphs[at] as usize)).collect());
    }
    for own in &batch.edges {
        let (ends, ids) = (read(queue, &own.edge_index).await?, read(queue, &own.e_id).await?);
        assert_eq!(ends.len(), 2 * ids.len());
        edges.push(
            (0..ids.len())
                .map(|at| (ends[at] as usize, ends[ids.len() + at] as usize, ids[at] as u64))
                .collect(),
        );
    }
    Ok(Found {
        number: batch.number,
        input_id: batch.input_id.clone(),
        seed_index: batch.seed_index.clone(),
        nodes,
        edges,
        node_counts: batch.nodes.iter().map(|own| own.num_sampled.clone()).collect(),
        edge_counts: batch.edges.iter().map(|own| own.num_sampled.clone()).collect(),
    })
}

/// This rank's batches of one epoch, of which there must be one for each step.
async fn epoch(comm: &Communicator, loader: &mut Loader, number: u64) -> Result<Vec<Found>> {
    let (queue, steps, mut found) = (comm.device().queue()?, loader.steps(), Vec::new());
    let mut epoch = loader.epoch(number)?;
    while let Some(batch) = epoch.try_next().await? {
        found.push(download(&queue, &batch).await?);
    }
    assert_eq!(found.len() as u64, steps);
    Ok(found)
}

/// Runs a job on these numbers of ranks of every backend.
fn everywhere(ranks: &[usize], job: impl AsyncFn(&Communicator) -> Result<()> + Sync) {
    on_every_backend(|backend| {
        ranks.iter().try_for_each(|&ranks| on_ranks(backend, ranks, async |comm| job(&comm).await).map(drop))
    });
}

/// The same for what does not depend on the backend.
fn on_the_cpu<T: Send>(ranks: usize, job: impl AsyncFn(&Communicator) -> Result<T> + Sync) -> Vec<T> {
    let run = || on_ranks(&wakeline::Selection::new("reference")?, ranks, async |comm| job(&comm).await);
    wakeline_tests::within_deadline(run).unwrap()
}

/// The message of a job on the CPU that fails, even though every rank ignores what it is told.
fn failure<T>(ranks: usize, job: impl AsyncFn(&Communicator) -> T + Sync) -> String {
    let run = || {
        on_ranks(&wakeline::Selection::new("reference")?, ranks, async |comm| {
            job(&comm).await;
            Ok(())
        })
    };
    wakeline_tests::within_deadline(run).unwrap_err().to_string()
}

/// An uneven share, in order. With three ranks or more, the second gets nothing.
fn share<T: Clone>(all: &[T], comm: &Communicator) -> Vec<T> {
    let bound = |rank: usize| {
        let rank = if rank == 2 && comm.size() > 2 { 1 } else { rank };
        all.len() * rank * rank / (comm.size() * comm.size())
    };
    all[bound(comm.rank())..bound(comm.rank() + 1)].to_vec()
}
