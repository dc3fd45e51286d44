//! The feature store.

use futures::TryStreamExt;
use wakeline::comm::Communicator;
use wakeline::{Element, Result};
use wakeline_sampling::FeatureStore;
use wakeline_tests::{Random, refusal};

use crate::oracle::{Model, Request};
use crate::{download, everywhere, failure, on_the_cpu, read, share};

async fn store<T: Element>(
    comm: &Communicator,
    rows: usize,
    width: usize,
    budget: Option<u64>,
    value: impl Fn(usize) -> T,
) -> Result<FeatureStore<T>> {
    let own = share(&(0..rows).collect::<Vec<_>>(), comm)
        .into_iter()
        .flat_map(|row| row * width..(row + 1) * width);
    FeatureStore::new(comm, own.map(value).collect(), width, budget).await
}

#[test]
fn any_rank_gathers_any_rows_of_any_width_from_the_device_or_the_host() {
    everywhere(&[1, 3], async |comm| {
        let (queue, mut random, value) =
            (comm.device().queue()?, Random::new(comm.rank() as u64), |at: usize| (at % 251) as u8);
        for (width, budget) in [(3, None), (4, Some(0)), (24, Some(240)), (48, None)] {
            let mut store = store(comm, 90, width, budget, value).await?;
            assert!(
                store.rows() == 90
                    && budget.is_none_or(|bytes| store.resident_rows() * width <= bytes as usize)
            );
            for len in [1100 * (comm.rank() + 1), comm.rank()] {
                let rows: Vec<_> = (0..len).map(|_| random.below(90)).collect();
                let found = store
                    .gather(&queue.upload_new(rows.iter().map(|&row| row as i64).collect::<Vec<_>>())?)
                    .await?;
                assert!(
                    read(&queue, &found)
                        .await?
                        .into_iter()
                        .eq(rows.iter().flat_map(|row| row * width..(row + 1) * width).map(value))
                );
            }
        }
        Ok(())
    });
}

#[test]
fn rows_in_a_buffer_are_gathered_where_they_lie() {
    everywhere(&[1, 3], async |comm| {
        let queue = comm.device().queue()?;
        let own = share(&(0..30u32).collect::<Vec<_>>(), comm).into_iter().flat_map(|row| [row, 100 + row]);
        let rows = std::sync::Arc::new(queue.upload_new(own.collect::<Vec<_>>())?);
        let mut store = FeatureStore::from_buffer(comm, rows.clone(), 2).await?;

        let found = store.gather(&queue.upload_new(vec![29, comm.rank() as i64, 14])?).await?;

        let rank = comm.rank() as u32;
        assert_eq!(read(&queue, &found).await?, [29, 129, rank, 100 + rank, 14, 114]);
        assert_eq!(std::sync::Arc::strong_count(&rows), 2);
        Ok(())
    });
}

#[test]
fn rows_on_the_host_may_fill_the_staging_several_times() {
    on_the_cpu(1, async |comm| {
        let (queue, width) = (comm.device().queue()?, 1 << 17);
        let mut values = vec![0u64; 40 * width];
        (0..40).for_each(|row| {
            [values[row * width], values[row * width + width - 1]] = [row as u64, 100 + row as u64]
        });
        let mut store = FeatureStore::new(comm, values, width, Some(2 << 20)).await?;
        let found = store.gather(&queue.upload_new((0..40).rev().collect::<Vec<i64>>())?).await?;
        assert!(
            queue
                .download(&found)?
                .await?
                .chunks(width)
                .map(|row| [row[0], row[width - 1]])
                .eq((0..40).rev().map(|row| [row, 100 + row]))
        );
        Ok(())
    });
}

#[test]
fn each_distinct_row_travels_once() {
    for (ranks, budget) in [(2, None), (1, Some(0))] {
        on_the_cpu(ranks, async |comm| {
            let (device, mut store) = (comm.device(), store(comm, 8, 2500, budget, |at| at as f32).await?);
            let rows = device.queue()?.upload_new((0..100).map(|at| 7 * (at % 2)).collect::<Vec<i64>>())?;
            let arrived = || device.counters().bytes_uploaded + device.counters().bytes_from_peers;
            let before = arrived();
            store.gather(&rows).await?.idle().await?;
            let rows_arrived = (arrived() - before) / 10_000;
            assert!((1..=2).contains(&rows_arrived), "{rows_arrived}");
            Ok(())
        });
    }
}

#[test]
fn a_row_that_does_not_exist_fails_its_own_rank_and_no_later_gather() {
    everywhere(&[2], async |comm| {
        let (queue, mut store) =
            (comm.device().queue()?, store(comm, 5, 1, Some(4), |at| 10 * at as u32).await?);
        for bad in [5, -1, 1 << 32] {
            let outcome = store.gather(&queue.upload_new(vec![4, [1, bad][comm.rank()], 0])?).await;
            match comm.rank() {
                0 => assert_eq!(read(&queue, &outcome?).await?, [40, 10, 0]),
                _ => assert_eq!(
                    refusal(outcome),
                    format!("row {bad}, at position 1, is not among the 5 rows of features")
                ),
            }
        }
        assert_eq!(
            refusal(FeatureStore::new(comm, vec![0u8; 4 + comm.rank()], 2, None).await),
            "on rank 1, 5 values are not a whole number of rows of 2"
        );
        assert_eq!(
            refusal(FeatureStore::new(comm, vec![0u8; 2], 1 + comm.rank(), None).await),
            "mismatched collectives: ranks 0 and 1 were given different sizes of a row of features"
        );
        Ok(())
    });
}

#[test]
fn a_loader_gathers_the_rows_of_its_nodes_and_edges() {
    let model = Model {
        nodes: vec![(0..30).map(|index| 5 * index).collect()],
        ..Model::plain(0, (0..90).map(|edge| [edge * 7 % 30 * 5, edge % 29 * 5]))
    };
    let request = Request::plain(&[2, 2], (0..7).map(|index| 20 * index), 2);
    everywhere(&[1, 3], async |comm| {
        let (queue, mut loader) = (
            comm.device().queue()?,
            request.loader(comm, &model.distribute(comm).await?, request.options()).await?,
        );
        let x = loader.node_features(0, &store(comm, 30, 2, Some(40), |at| at as f32).await?)?;
        let lengths = loader.edge_features(0, &store(comm, 90, 1, None, |at| 3 * at as u16).await?)?;
        let mut epoch = loader.epoch(0)?;
        while let Some(batch) = epoch.try_next().await? {
            let found = download(&queue, &batch).await?;
            assert!(
                read(&queue, batch.feature(x)?)
                    .await?
                    .into_iter()
                    .eq(found.nodes[0].iter().flat_map(|node| [0, 1].map(|at| (node.0 / 5 * 2 + at) as f32)))
            );
            assert!(
                read(&queue, batch.feature(lengths)?)
                    .await?
                    .into_iter()
                    .eq(found.edges[0].iter().map(|edge| 3 * edge.2 as u16))
            );
        }
        Ok(())
    });
    on_the_cpu(1, async |comm| {
        let (mut loader, few) = (
            request.loader(comm, &model.distribute(comm).await?, request.options()).await?,
            store(comm, 1, 1, None, |_| 0u8).await?,
        );
        assert_eq!(
            refusal(loader.node_features(0, &few)),
            "the features have 1 rows, but there are 30 nodes"
        );
        let earlier = loader.epoch(0)?.try_next().await?.unwrap();
        assert!(
            refusal(earlier.feature(loader.edge_features(0, &few)?)).ends_with("from before it was added")
        );
        Ok(())
    });
}

#[test]
fn an_edge_with_no_row_of_features_fails_the_job() {
    let (model, request) = (Model::plain(3, [[0, 1], [2, 0]]), Request::plain(&[1], 0..2, 1));
    let error = failure(2, async |comm| {
        let mut loader = request.loader(comm, &model.distribute(comm).await?, request.options()).await?;
        loader.edge_features(0, &store(comm, 1, 1, None, |_| 0u8).await?)?;
        loader.epoch(0)?.try_next().await
    });
    assert!(error.ends_with("but its features have only 1 rows"), "{error}");
}
