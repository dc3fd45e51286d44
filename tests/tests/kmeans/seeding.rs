//! Starts, restarts and samples.

use wakeline::Selection;
use wakeline_kmeans::{DType, Init, KMeans, Residency, Resources};
use wakeline_tests::{Random, on_every_backend, within_deadline};

use crate::oracle::Data;
use crate::{assert_close, fit, on_real_backends};

/// Eight tight clusters on a line, of which the last has only two rows.
fn far_clusters() -> Data {
    let noise = Random::new(1).values(2 * 702);
    Data::new(noise.iter().enumerate().map(|(at, noise)| noise + 1000.0 * (at / 200) as f64), 2, DType::F32)
}

#[test]
fn both_careful_starts_find_every_far_cluster_out_of_core() {
    let (data, resources) = (far_clusters(), Resources::new().batch_rows(90).residency(Residency::Off));
    on_every_backend(|backend| {
        for init in [Init::PlusPlus, Init::Parallel] {
            let (fit, labels) = fit(backend, 2, &data.points(), || {
                KMeans::new(8).init(init.clone()).max_iter(0).resources(resources.clone())
            })?;
            assert!(
                fit.inertia < 2.0 * 702.0 && labels.chunk_by(|one, next| one == next).count() == 8,
                "{fit:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_start_is_the_same_for_any_ranks_backend_and_budget() {
    let mut data = Data::blobs(2, 500, 5, 4, DType::F32);
    let reference = Selection::new("reference").unwrap();
    for (turn, init) in [Init::PlusPlus, Init::Parallel, Init::Random, Init::Random].into_iter().enumerate() {
        data.weights =
            (turn % 3 == 0).then(|| Random::new(3).values(500).iter().map(|value| value.abs()).collect());
        let kmeans = |seed, resources| {
            KMeans::new(6)
                .init(init.clone())
                .seed(seed)
                .max_iter(0)
                .train_rows(400)
                .seeding_rows(250)
                .resources(resources)
        };
        let start = |backend, ranks, seed, resources: Resources| {
            fit(backend, ranks, &data.points(), || kmeans(seed, resources.clone()))
                .map(|(fit, _)| fit.model.centroids().to_vec())
        };
        let expected = within_deadline(|| start(&reference, 1, 5, Resources::new())).unwrap();
        assert_ne!(within_deadline(|| start(&reference, 1, 6, Resources::new())).unwrap(), expected);
        on_real_backends(|backend| {
            let found = fit(backend, 3, &data.points(), || {
                kmeans(5, Resources::new().batch_rows(40).residency(Residency::Off))
            })?
            .0;
            found
                .model
                .centroids()
                .iter()
                .zip(&expected)
                .for_each(|(&found, &expected)| assert_close(found, expected, 1e-6));
            Ok(())
        });
    }
}

#[test]
fn rounds_of_many_centroids_give_each_blob_one_in_and_out_of_core() {
    let k = 150;
    let data = Data::separate_blobs(7, 8 * k, 16, k);
    let start = |backend: &Selection, ranks, resources: Resources| {
        fit(backend, ranks, &data.points(), || KMeans::new(k).max_iter(0).resources(resources.clone()))
    };
    let (expected, labels) =
        within_deadline(|| start(&Selection::new("reference")?, 1, Resources::new())).unwrap();
    assert_eq!(labels, labels[..k].repeat(8));
    assert_eq!((expected.empty_clusters, expected.seeding_seconds > 0.0), (0, true));
    assert_close(expected.imbalance, 1.0, 1e-12);

    on_real_backends(|backend| {
        for (ranks, residency) in [(2, Residency::Auto), (3, Residency::Off)] {
            let found = start(backend, ranks, Resources::new().batch_rows(170).residency(residency))?.0;
            assert_eq!(found.model.centroids(), expected.model.centroids());
        }
        Ok(())
    });
}

#[test]
fn a_round_spends_no_centroids_twice_on_the_distant_blobs_that_hold_most_of_the_mass() {
    let reference = Selection::new("reference").unwrap();
    for (seed, (k, ratio)) in (0..).zip([(16, 2.0), (16, 3.0), (32, 1.5), (12, 10.0), (60, 1.3)]) {
        let data = Data::receding_blobs(seed, 20 * k, k, ratio);
        for is_two_level in [false, true] {
            let kmeans = || KMeans::new(k).seed(seed).two_level(is_two_level);
            let (fit, labels) = within_deadline(|| fit(&reference, 1, &data.points(), kmeans)).unwrap();
            assert!(labels == labels[..k].repeat(20) && fit.empty_clusters == 0, "{ratio}: {fit:?}");
        }
    }
}

#[test]
fn seeding_keeps_within_the_least_budget_that_it_accepts() {
    let data = Data::blobs(4, 600, 48, 9, DType::F64);
    for case in 0..4 {
        let device = wakeline::open("reference").unwrap();
        let kmeans =
            || KMeans::new([3, 90, 90, 90][case]).max_iter(2).two_level(case == 2).balanced(case == 3);
        let run = |resources| {
            within_deadline(|| pollster::block_on(kmeans().resources(resources).fit(&device, &data.points())))
        };
        let refusal = run(Resources::new().device_memory(0)).unwrap_err().to_string();
        let least: u64 = refusal.rsplit(' ').next().unwrap().parse().unwrap();
        let unlimited = run(Resources::new()).unwrap();

        // A little more makes batches of a few rows, and not of one.
        device.set_budget(wakeline::Space::Device, Some(least + 20_000));
        assert_close(run(Resources::new()).unwrap().inertia, unlimited.inertia, 1e-9);
    }
}

#[test]
fn a_default_fit_is_as_good_as_one_from_greedy_seeding_a_centroid_at_a_time() {
    let k = 40;
    let device = wakeline::open("reference").unwrap();
    for data in [Data::blobs(1, 500, 6, k, DType::F32), Data::heavy_tailed(2, 500, 4)] {
        let inertia = |kmeans: KMeans<'_>| {
            pollster::block_on(kmeans.tol(0.0).fit(&device, &data.points())).unwrap().inertia
        };
        // One fit's inertia varies by about 1%, so it takes many seeds to tell that much.
        let ours: f64 = within_deadline(|| (0..16).map(|seed| inertia(KMeans::new(k).seed(seed))).sum());
        let from_greedy = |seed| inertia(KMeans::new(k).init(data.init(data.greedy_start(k, seed))));
        let theirs: f64 = within_deadline(|| (0..16).map(from_greedy).sum());
        assert!(ours < 1.01 * theirs, "{ours} against {theirs}");
    }
}

#[test]
fn seeding_out_of_core_takes_a_few_passes_and_in_core_one_upload() {
    let data = Data::blobs(3, 4000, 32, 50, DType::F32);
    let passes = |residency| {
        let device = wakeline::open("reference").unwrap();
        let mut kmeans = KMeans::new(512).max_iter(2).resources(Resources::new().residency(residency));
        within_deadline(|| pollster::block_on(kmeans.fit(&device, &data.points()))).unwrap();
        device.counters().bytes_uploaded as f64 / (4 * data.values.len()) as f64
    };
    assert!((1.0..1.3).contains(&passes(Residency::Auto)));
    assert!((10.0..36.0).contains(&passes(Residency::Off)));
}

#[test]
fn rows_are_drawn_by_weight_and_by_squared_distance() {
    let data =
        Data { weights: Some(vec![1.0, 0.0, 3.0, 4.0]), ..Data::new([0.0, 1.0, 2.0, 3.0], 1, DType::F64) };
    let device = wakeline::open("reference").unwrap();
    let count = |k, init: Init, is_counted: &dyn Fn(&[f64]) -> bool| {
        let start = |seed| {
            pollster::block_on(
                KMeans::new(k).init(init.clone()).seed(seed).max_iter(0).fit(&device, &data.points()),
            )
            .unwrap()
        };
        within_deadline(|| (0..400).filter(|&seed| is_counted(start(seed).model.centroids())).count())
    };
    for init in [Init::Random, Init::PlusPlus] {
        assert!((115..185).contains(&count(1, init, &|start| {
            assert_ne!(start, [1.0]);
            start == [2.0]
        })));
    }
    // Half of the starts are from 3. The masses of 0 and 2 are then 9 and 3, so both are candidates, and 0 lowers the inertia more.
    assert!((165..235).contains(&count(2, Init::PlusPlus, &|start| start == [3.0, 0.0])));
    assert_eq!(count(2, Init::PlusPlus, &|start| start == [3.0, 2.0]), 0);
}

#[test]
fn restarts_keep_the_best_and_give_its_labels() {
    let data = far_clusters();
    on_real_backends(|backend| {
        let inertias = std::sync::Arc::new(std::sync::Mutex::new([0.0; 6]));
        let (fit, labels) = fit(backend, 2, &data.points(), || {
            let inertias = inertias.clone();
            KMeans::new(8).init(Init::Random).restarts(6).tol(0.0).on_iteration(move |step| {
                inertias.lock().unwrap()[step.restart] = step.inertia;
                Ok(())
            })
        })?;
        let inertias = *inertias.lock().unwrap();
        assert!(inertias.iter().any(|&inertia| inertia > 1.5 * fit.inertia), "{inertias:?}");
        assert_close(fit.inertia, inertias.into_iter().fold(f64::INFINITY, f64::min), 1e-6);
        data.assert_nearest(&labels, fit.model.centroids());
        Ok(())
    });
}

#[test]
fn a_fit_on_a_sample_labels_and_costs_all_the_rows() {
    let data = Data::new((0..3000).map(f64::from), 1, DType::F32);
    on_every_backend(|backend| {
        let (fit, labels) = fit(backend, 3, &data.points(), || KMeans::new(1).train_rows(30))?;
        // One row from each hundred.
        assert!(fit.model.centroids()[0] != 1499.5 && (fit.model.centroids()[0] - 1499.5).abs() < 25.0);
        assert_eq!((labels, fit.resident_rows), (vec![0; 3000], 10));
        assert_close(fit.inertia, data.assign(fit.model.centroids()).1, 1e-12);
        Ok(())
    });
}

#[test]
fn a_sample_favours_no_position_and_goes_by_weight() {
    let reference = Selection::new("reference").unwrap();
    let mean_of = |data: &Data, size| {
        within_deadline(|| fit(&reference, 3, &data.points(), || KMeans::new(1).train_rows(size)))
            .unwrap()
            .0
            .model
            .centroids()[0]
    };
    let mut data = Data::new([0.0, 1.0, 1.0].repeat(10_000), 1, DType::F64);
    assert_close(mean_of(&data, 20_000), 2.0 / 3.0, 0.02);

    data.weights = Some(
        (0..30_000)
            .map(|row| [(9, 3.0), (29_000, 1.0)].iter().find(|own| own.0 == row).map_or(0.0, |own| own.1))
            .collect(),
    );
    assert_eq!(mean_of(&data, 100), 0.25);
}
