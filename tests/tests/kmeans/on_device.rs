//! Rows, labels and distances in buffers.

use std::sync::Arc;

use wakeline::{Device, Result};
use wakeline_kmeans::{DType, Init, KMeans, Metric, Model, Points, Residency, Resources};
use wakeline_tests::{on_every_backend, on_ranks, within_deadline};

use crate::oracle::Data;
use crate::{assert_close, fit, on_real_backends};

fn singles(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}

async fn upload(device: &Device, data: &Data) -> Result<Points> {
    Points::from_buffer(device.queue()?.upload_new(singles(&data.values))?, data.dims).await
}

#[test]
fn rows_in_a_buffer_give_the_fit_of_the_same_rows_on_the_host() {
    let mut data = Data::blobs(1, 300, 8, 5, DType::F32);
    data.weights = Some((0..300).map(|row| f64::from(row % 4)).collect());
    fn options<'a>(case: usize) -> KMeans<'a> {
        let kmeans = KMeans::new(5).max_iter(3);
        match case {
            0 => kmeans.resources(Resources::new().batch_rows(70)),
            1 => kmeans
                .metric(Metric::Cosine)
                .resources(Resources::new().batch_rows(70).residency(Residency::Off)),
            2 => kmeans.train_rows(200).seeding_rows(90),
            _ => kmeans.balanced(true).restarts(2),
        }
    }
    on_real_backends(|backend| {
        for case in 0..4 {
            let (expected, expected_labels) = fit(backend, 2, &data.points(), || options(case))?;
            let found = on_ranks(backend, 2, async |comm| {
                let device = comm.device();
                let all = upload(device, &data).await?.with_weights(data.weights.clone().unwrap())?;
                let mut labels = device.alloc(150)?;
                let fit =
                    options(case).labels_into(&mut labels).fit(&comm, &all.shard(comm.rank(), 2)?).await?;
                Ok((fit, device.queue()?.download(&labels)?.await?.to_vec()))
            })?;
            assert_eq!(found[1].0.model.centroids(), expected.model.centroids(), "case {case}");
            assert_eq!([&found[0].1[..], &found[1].1].concat(), expected_labels, "case {case}");
        }
        Ok(())
    });
}

#[test]
fn a_buffer_is_used_where_it_lies_and_its_rows_never_cross_the_link() {
    let data = Data::blobs(2, 20_000, 32, 6, DType::F32);
    let bytes = 4 * data.values.len() as u64;
    on_real_backends(|backend| {
        on_ranks(backend, 1, async |comm| {
            let device = comm.device();
            let queue = device.queue()?;
            let buffer = Arc::new(queue.upload_new(singles(&data.values))?);
            let points = Points::from_buffer(buffer.clone(), 32).await?;
            let mut labels = device.alloc(20_000)?;
            queue.event()?.await?;
            // There is no room for a second copy of the rows.
            device.set_budget(wakeline::Space::Device, Some(bytes + bytes / 2));
            let before = device.counters();

            let fit = KMeans::new(6)
                .max_iter(3)
                .seeding_rows(500)
                .labels_into(&mut labels)
                .fit(device, &points)
                .await?;

            let after = device.counters();
            assert!(after.bytes_uploaded - before.bytes_uploaded < bytes / 20);
            assert!(after.bytes_downloaded - before.bytes_downloaded < bytes / 3);
            assert_eq!(fit.resident_rows, 20_000);
            data.assert_nearest(&queue.download(&labels)?.await?, fit.model.centroids());
            assert_eq!(*queue.download(&*buffer)?.await?, singles(&data.values));
            Ok(())
        })
        .map(drop)
    });
}

#[test]
fn labels_and_distances_are_left_in_buffers_from_rows_at_any_alignment() {
    let mut data = Data::blobs(3, 200, 8, 4, DType::F32);
    for (metric, skipped) in [(Metric::L2, 0), (Metric::Cosine, 1)] {
        data.metric = metric;
        let centroids = data.first_rows(7);
        let model = Model::new(centroids.clone(), 8).unwrap().with_metric(metric);
        let model = model.with_resources(Resources::new().batch_rows(60));
        let costs = data.costs(&centroids);
        on_every_backend(|backend| {
            on_ranks(backend, 1, async |comm| {
                let device = comm.device();
                let queue = device.queue()?;
                let padded = queue.upload_new([vec![f32::NAN; skipped], singles(&data.values)].concat())?;
                let rows = padded.split(&[skipped, data.values.len()])?.pop().unwrap();
                let mut labels = device.alloc(200)?;
                let mut distances = device.alloc(200)?;

                let points = Points::from_buffer(rows, 8).await?;
                model.predict_into(device, &points, &mut labels, Some(&mut distances)).await?;

                let labels = queue.download(&labels)?.await?;
                data.assert_nearest(&labels, &centroids);
                for (row, &found) in queue.download(&distances)?.await?.iter().enumerate().skip(7) {
                    let cost = costs[row][labels[row] as usize];
                    assert_close(found, if metric == Metric::L2 { cost.sqrt() } else { cost }, 1e-4);
                }
                Ok(())
            })
            .map(drop)
        });
    }
}

#[test]
fn buffers_that_do_not_suit_are_refused_with_the_cause() {
    let refusals = async || {
        let device = wakeline::open("reference")?;
        let other = wakeline::open("reference")?;
        let mut data = Data::blobs(4, 50, 3, 2, DType::F32);
        let points = upload(&device, &data).await?;
        let model = Model::new(data.first_rows(2), 3)?;
        let kmeans = || KMeans::new(2).init(Init::Random);
        data.values[3 * 41 + 2] = f64::INFINITY;
        let mut too_few = device.alloc(49)?;
        let errors = [
            Points::from_buffer(device.alloc::<u8>(7)?, 3).await.err(),
            kmeans().fit(&other, &points).await.err(),
            kmeans().labels_into(&mut too_few).fit(&device, &points).await.err(),
            model.predict_into(&device, &points, &mut other.alloc(50)?, None).await.err(),
            model
                .predict_into(&device, &points, &mut device.alloc(50)?, Some(&mut device.alloc(51)?))
                .await
                .err(),
            KMeans::new(2).fit(&device, &upload(&device, &data).await?).await.err(),
        ];
        Ok::<_, wakeline::Error>(errors.map(|error| error.unwrap().to_string()))
    };
    let expected = [
        "7 values do not make whole rows of 3",
        "the points are in a buffer of another device",
        "the buffer for the labels has 49 elements, and there are 50 rows",
        "the buffer for the labels is on another device",
        "the buffer for the distances has 51 elements",
        "row 41: column 2 is inf",
    ];
    let found = within_deadline(|| pollster::block_on(refusals())).unwrap();
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.contains(expected), "{found}");
    }
}
