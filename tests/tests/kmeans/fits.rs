//! Iterations, for every type, metric and way of holding the rows.

use std::sync::{Arc, Mutex};

use wakeline::{Result, Selection, Space};
use wakeline_kmeans::{DType, Empty, Fit, Init, KMeans, Metric, Points, Residency, Resources};
use wakeline_tests::{Random, on_every_backend, on_every_device, on_ranks, seeds};

use crate::oracle::Data;
use crate::{assert_close, fit, on_real_backends};

/// Follows a fit iteration by iteration. Each is checked from the centroids that the fit itself began it with, so that rounding does
/// not add up.
pub(crate) fn check_iterations(
    backend: &Selection,
    ranks: usize,
    data: &Data,
    k: usize,
    iterations: u64,
    resources: &Resources,
) -> Result<(Fit, Vec<u32>)> {
    let seen = Arc::new(Mutex::new(std::collections::BTreeMap::new()));
    let (found, labels) = fit(backend, ranks, &data.points(), || {
        let seen = seen.clone();
        let kmeans = KMeans::new(k)
            .init(data.init(data.first_rows(k)))
            .max_iter(iterations)
            .tol(0.0)
            .empty(Empty::Keep);
        kmeans.metric(data.metric).resources(resources.clone()).on_iteration(move |step| {
            let centroids = step.model()?.centroids().to_vec();
            seen.lock().unwrap().insert(step.number, (step.inertia, centroids));
            Ok(())
        })
    })?;

    let (seen, mut centroids) = (seen.lock().unwrap(), data.first_rows(k));
    assert!(
        seen.keys().copied().eq(1..=found.iterations) && (found.converged || found.iterations == iterations)
    );
    for (inertia, moved) in seen.values() {
        let (labels, expected) = data.assign(&centroids);
        assert_close(*inertia, expected, 10.0 * data.rounding());
        let (means, peak) =
            (data.means(&labels, &centroids), moved.iter().fold(0.0, |peak, value| value.abs().max(peak)));
        assert!(
            moved.iter().zip(&means).all(|(moved, mean)| (moved - mean).abs() <= data.rounding() * peak),
            "{moved:?} {means:?}"
        );
        centroids.clone_from(moved);
    }
    data.assert_nearest(&labels, found.model.centroids());
    assert_close(found.inertia, data.assign(found.model.centroids()).1, 10.0 * data.rounding());
    Ok((found, labels))
}

#[test]
fn every_type_follows_the_oracle_with_both_metrics_and_with_weights() {
    on_real_backends(|backend| {
        for (seed, stored) in (0..).zip([DType::F16, DType::F32, DType::F64, DType::U8, DType::I8]) {
            let mut data = Data::blobs(seed, 700, 19, 5, stored);
            check_iterations(backend, 1, &data, 7, 3, &Resources::new().batch_rows(300))?;

            data.weights = Some(
                Random::new(seed).values(700).iter().map(|value| (3.0 * value + 2.0).max(0.0)).collect(),
            );
            data.metric =
                if stored == DType::F16 || stored == DType::I8 { Metric::L2 } else { Metric::Cosine };
            check_iterations(
                backend,
                2,
                &data,
                7,
                3,
                &Resources::new().batch_rows(100).residency(Residency::Off),
            )?;
        }
        Ok(())
    });
}

#[test]
fn random_shapes_ranks_and_budgets_follow_the_oracle() {
    on_every_backend(|backend| {
        let salt =
            backend.simulation().map_or(backend.backend().len() as u64, |simulation| 50 + simulation.seed());
        for seed in seeds(4) {
            let mut random = Random::new(100 * salt + seed);
            let (k, dims) =
                (1 + random.below([4, 80][seed as usize % 2]), 1 + random.below([40, 5][seed as usize % 2]));
            let data = Data::blobs(seed, k + 1 + random.below(900), dims, 6, DType::F32);
            let budget = (20_000 + 40 * k * (dims + 4) + random.below(8 * data.values.len() + 1)) as u64;
            let resources =
                Resources::new().batch_rows(20 + random.below(200)).device_memory(budget).prefetch(seed != 2);
            check_iterations(backend, 1 + random.below(4), &data, k, 4, &resources)?;
        }
        Ok(())
    });
}

#[test]
fn one_cluster_can_have_nearly_all_of_a_long_batch() {
    let mut data = Data::blobs(3, 20_000, 2, 1, DType::F32);
    data.values[..2].fill(1000.0);
    on_real_backends(|backend| check_iterations(backend, 1, &data, 2, 2, &Resources::new()).map(drop));
}

#[test]
fn prefetch_and_a_second_run_change_no_bit() {
    let (data, resources) =
        (Data::blobs(1, 1500, 20, 4, DType::F32), Resources::new().batch_rows(100).device_memory(120_000));
    on_every_backend(|backend| {
        let run = |prefetch| {
            let kmeans = || {
                KMeans::new(6).init(Init::Random).max_iter(4).resources(resources.clone().prefetch(prefetch))
            };
            let (fit, labels) = fit(backend, 1, &data.points(), kmeans)?;
            assert!((1..1500).contains(&fit.resident_rows));
            Ok::<_, wakeline::Error>((fit.model.centroids().to_vec(), fit.inertia, labels))
        };
        assert!(run(true)? == run(false)? && run(true)? == run(true)?);
        Ok(())
    });
}

#[test]
fn only_rows_that_do_not_fit_are_uploaded_again_and_the_budgets_hold() {
    let (rows, row_bytes) = (4000, 4 * 32);
    let points = Data::blobs(2, rows, 32, 3, DType::F32).points();
    on_every_device(async |device| {
        for (budget, resident) in [(4_000_000, 4000..4001), (400_000, 1..3200), (60_000, 0..1)] {
            device.set_budget(Space::Device, Some(budget));
            let resources = Resources::new().batch_rows(200).host_memory(100_000);
            let mut uploaded = Vec::new();
            let mut kmeans =
                KMeans::new(5).max_iter(4).tol(0.0).init(Init::Random).resources(resources).on_iteration(
                    |_| {
                        assert!(device.counters().pinned_bytes_in_use <= 100_000);
                        uploaded.push(device.counters().bytes_uploaded);
                        Ok(())
                    },
                );
            let before = device.counters().bytes_uploaded;
            let fit = kmeans.fit(&device, &points).await?;
            drop(kmeans);

            assert!(resident.contains(&fit.resident_rows) && fit.iterations == 4, "{fit:?}");
            // Beside the rows there are the centroids, and up to three batches of a pass that never comes.
            let least = (rows as u64 + 4 * (rows as u64 - fit.resident_rows)) * row_bytes;
            let found = device.counters().bytes_uploaded - before;
            assert!(
                (least..least + 1000 + 3 * 200 * row_bytes).contains(&found),
                "{found} for {least}: {uploaded:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn an_iteration_has_one_allreduce() {
    let (points, backend) =
        (Data::blobs(4, 600, 8, 9, DType::F32).points(), Selection::new("reference").unwrap());
    let allreduces = |iterations| {
        let job = async |comm: wakeline::comm::Communicator| {
            let tracing = comm.device().trace()?;
            let mut kmeans = KMeans::new(12).init(Init::Random).tol(0.0).max_iter(iterations);
            assert_eq!(kmeans.fit(&comm, &points.shard(comm.rank(), 2)?).await?.iterations, iterations);
            let spans = tracing.finish().await?;
            let count = |start| spans.spans().iter().filter(|span| span.name.starts_with(start)).count();
            Ok([count("allreduce"), count("send")])
        };
        wakeline_tests::within_deadline(|| on_ranks(&backend, 2, job)).unwrap()[0]
    };
    let [few, more] = [2, 5].map(allreduces);
    assert_eq!([more[0] - few[0], more[1] - few[1]], [3, 0]);
}

#[test]
fn pinned_rows_give_what_ordinary_ones_do_with_no_staging() {
    let data = Data::blobs(5, 900, 6, 4, DType::F32);
    on_every_device(async |device| {
        let mut pinned = device.alloc_pinned(data.values.len())?;
        pinned.iter_mut().zip(&data.values).for_each(|(own, &value)| *own = value as f32);
        let mut kmeans =
            KMeans::new(4).max_iter(3).resources(Resources::new().batch_rows(100).residency(Residency::Off));
        let (pinned, ordinary) = (Points::from_pinned(pinned, 6)?.shard(1, 2)?, data.points().shard(1, 2)?);
        assert_eq!(
            kmeans.fit(&device, &pinned).await?.model.centroids(),
            kmeans.fit(&device, &ordinary).await?.model.centroids()
        );
        Ok(())
    });
}

#[test]
fn it_stops_by_the_tolerance_as_scikit_learn_does() {
    // The variance is 25.25. The centroids go from 0 and 1 to 0 and 22/3, then to 0.5 and 10.5, and then stay.
    let data = Data::new([0.0, 1.0, 10.0, 11.0], 1, DType::F64);
    let (first, second) = ((19.0f64 / 3.0).powi(2) / 25.25, (0.25 + (10.5 - 22.0f64 / 3.0).powi(2)) / 25.25);
    on_real_backends(|backend| {
        for (tol, iterations) in
            [(1.001 * first, 1), (0.999 * first, 2), (1.001 * second, 2), (0.999 * second, 3), (0.0, 3)]
        {
            let (fit, labels) =
                fit(backend, 2, &data.points(), || KMeans::new(2).init(data.init(vec![0.0, 1.0])).tol(tol))?;
            assert_eq!((fit.iterations, fit.converged, labels), (iterations, true, vec![0, 0, 1, 1]));
        }
        Ok(())
    });
}

#[test]
fn a_fit_can_be_sent_to_another_thread() {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let task = runtime.spawn(async {
        let (device, points) = (wakeline::open("reference")?, Points::from_vec(vec![1u8, 3], 1)?);
        let model = KMeans::new(1).fit(&device, &points).await?.model;
        model.cost(&device, &points).await
    });
    assert_eq!(wakeline_tests::within_deadline(|| runtime.block_on(task)).unwrap(), Ok(2.0));
}
