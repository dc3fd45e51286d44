//! Cases that have tripped other libraries, bad input, and faults.

use wakeline::comm::InProcess;
use wakeline::sim::{Fault, Simulation};
use wakeline::{Error, Result};
use wakeline_kmeans::{DType, Empty, Init, KMeans, Metric, Points, Residency, Resources};
use wakeline_tests::{Random, on_every_backend, on_ranks, refusal, seeds, within_deadline};

use crate::oracle::Data;
use crate::{fit, on_real_backends};

const INITS: [Init; 3] = [Init::PlusPlus, Init::Parallel, Init::Random];

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

#[test]
fn points_far_from_the_origin_lose_nothing() {
    on_real_backends(|backend| {
        // Also in rows that are long enough for a matrix product.
        for dims in [1, 20] {
            let data = Data::new(
                [0.0, 1.0, 10.0, 11.0].iter().flat_map(|offset| vec![1e6 + offset; dims]),
                dims,
                DType::F32,
            );
            for (ranks, init) in (1..).zip(INITS) {
                let (fit, _) = fit(backend, ranks, &data.points(), || KMeans::new(2).init(init.clone()))?;
                assert_eq!(fit.inertia, dims as f64);
            }
        }
        Ok(())
    });
}

#[test]
fn close_calls_between_far_clusters_are_settled_exactly() {
    let near = Data::blobs(6, 600, 24, 1, DType::F64).values;
    let data = Data::new(
        near.iter().enumerate().map(|(at, value)| value / 60.0 + [-3e4, 3e4][at / 24 % 2]),
        24,
        DType::F32,
    );
    on_real_backends(|backend| {
        let (fit, labels) = fit(backend, 1, &data.points(), || {
            KMeans::new(10).init(data.init(data.first_rows(10))).max_iter(2)
        })?;
        data.assert_nearest(&labels, fit.model.centroids());
        crate::assert_close(fit.inertia, data.assign(fit.model.centroids()).1, 1e-9);
        assert_eq!(fit.rechecked > 0.4, backend.backend() == "reference");
        Ok(())
    });
}

#[test]
fn two_equal_centres_part() {
    let data = Data::new([0.0, 0.0, 10.0], 1, DType::F32);
    on_every_backend(|backend| {
        for (start, empty) in [
            (0.0, Empty::Split),
            (0.0, Empty::Keep),
            (10.0, Empty::Split),
            (5.0, Empty::Keep),
            (99.0, Empty::Split),
        ] {
            let (fit, _) = fit(backend, 2, &data.points(), || {
                KMeans::new(2).init(data.init(vec![start; 2])).empty(empty)
            })?;
            assert_eq!((sorted(fit.model.centroids()), fit.inertia), (vec![0.0, 10.0], 0.0));
        }
        Ok(())
    });
}

#[test]
fn an_empty_cluster_takes_the_farthest_row_or_keeps_its_centroid() {
    let data = Data {
        weights: Some(vec![1.0, 3.0, 2.0, 0.0, 1.0]),
        ..Data::new([0.0, 4.0, -9.0, 50.0, 7.0], 1, DType::F64)
    };
    on_real_backends(|backend| {
        let after_one = |empty| {
            let kmeans = || KMeans::new(3).init(data.init(vec![0.0, 500.0, 600.0])).max_iter(1).empty(empty);
            fit(backend, 3, &data.points(), kmeans)
                .map(|(fit, _)| (fit.model.centroids().to_vec(), fit.empty_clusters))
        };
        assert_eq!(after_one(Empty::Split)?, (vec![3.0, -9.0, 7.0], 0));
        let (centroids, empty) = after_one(Empty::Keep)?;
        assert!((centroids[0] - 1.0 / 7.0).abs() < 1e-15 && centroids[1..] == [500.0, 600.0] && empty == 2);
        Ok(())
    });
}

#[test]
fn ties_go_to_the_lowest_index() {
    let data = Data::new([1.0; 40].into_iter().chain([3.0; 20]), 20, DType::F32);
    let centroids: Vec<_> =
        (0..70).flat_map(|centroid| [[9.0, 4.0, 2.0, 0.0][(centroid / 6 + 1) % 4]; 20]).collect();
    on_real_backends(|backend| {
        let (_, labels) = fit(backend, 1, &data.points(), || {
            KMeans::new(70).init(data.init(centroids.clone())).max_iter(0)
        })?;
        assert_eq!(labels, [6, 6, 0]);
        Ok(())
    });
}

#[test]
fn more_clusters_than_distinct_rows_leave_some_empty_and_all_finite() {
    on_every_backend(|backend| {
        for (turn, init) in INITS.iter().cycle().take(4).enumerate() {
            let (stored, metric) =
                ([DType::F32, DType::F64][turn % 2], [Metric::L2, Metric::Cosine][turn / 2]);
            let data = Data { metric, ..Data::new([0.1, 0.7, 1.3, 0.1, -0.3, 0.9].repeat(37), 2, stored) };
            let (fit, _) = fit(backend, 2, &data.points(), || {
                KMeans::new(6).init(init.clone()).metric(metric).tol(0.0)
            })?;
            assert!(fit.iterations < 6 && fit.empty_clusters == 3 && fit.inertia < 1e-10, "{fit:?}");
            assert!(fit.model.centroids().iter().all(|centre| centre.abs() <= 1.31));
        }
        Ok(())
    });
}

#[test]
fn a_vast_row_leaves_no_trace_in_the_cluster_that_it_leaves() {
    let noise = Random::new(5).values(200);
    let near = || noise.iter().enumerate().map(|(row, noise)| noise + [0.0, 10.0][row % 2]);
    let heavy = Data {
        weights: Some([vec![0.01; 200], vec![1e15]].concat()),
        ..Data::new(near().chain([30.0]), 1, DType::F64)
    };
    on_real_backends(|backend| {
        for data in [
            Data::new(near().chain([1e17]), 1, DType::F32),
            Data::new(near().chain([1e20]), 1, DType::F64),
            heavy.clone(),
        ] {
            let (fit, labels) = fit(backend, 1, &data.points(), || {
                KMeans::new(3).init(data.init(vec![0.0, 10.0, -1000.0])).tol(0.0)
            })?;
            let means = data.means(&labels, fit.model.centroids());
            assert_eq!(fit.empty_clusters, 0);
            fit.model
                .centroids()
                .iter()
                .zip(means)
                .for_each(|(&found, mean)| crate::assert_close(found, mean, 1e-6));
        }
        Ok(())
    });
}

#[test]
fn the_first_bad_row_is_named_on_every_rank() {
    on_every_backend(|backend| {
        for (value, init, cause) in [
            (f64::NAN, Init::PlusPlus, "is NaN"),
            (f64::NEG_INFINITY, Init::Random, "is -inf"),
            (2f64.powi(70), Init::Parallel, "is 1.1805916207174113e21, and distances overflow beyond 5.8e17"),
        ] {
            let mut data = Data::blobs(7, 300, 3, 2, DType::F32);
            [171, 172, 290].into_iter().for_each(|row| data.values[3 * row + 2] = value);
            let (points, resources) = (data.points(), Resources::new().batch_rows(30));
            let said = on_ranks(backend, 3, async |comm| {
                let mut kmeans = KMeans::new(4).init(init.clone()).resources(resources.clone());
                Ok(refusal(kmeans.fit(&comm, &points.shard(comm.rank(), 3)?).await))
            })?;
            assert_eq!(said, vec![format!("row 171: column 2 {cause}"); 3]);
        }
        Ok(())
    });
}

#[test]
fn what_cannot_be_fitted_is_refused_with_the_numbers() {
    let (backend, data) = (
        wakeline::Selection::new("reference").unwrap(),
        Data::new([1.0, 2.0, 0.0, 0.0, 3.0, 4.0], 2, DType::F32),
    );
    let refused = |kmeans: fn(&Data) -> KMeans<'static>| {
        refusal(within_deadline(|| fit(&backend, 2, &data.points(), || kmeans(&data))))
    };
    assert_eq!(refused(|_| KMeans::new(4)), "k is 4, and there are only 3 rows");
    assert_eq!(refused(|_| KMeans::new(0)), "k must be from 1 to 4194304, not 0");
    assert_eq!(
        refused(|_| KMeans::new(1).tol(f64::NAN)),
        "the tolerance must be a number from 0 up, not NaN"
    );
    assert_eq!(
        refused(|data| KMeans::new(2).init(data.init(vec![0.0; 2]))),
        "k is 2, and 1 centroids were given"
    );
    assert_eq!(
        refused(|_| KMeans::new(1).metric(Metric::Cosine)),
        "row 1: it is all zeros, so it has no cosine with anything"
    );
    assert_eq!(refusal(Points::from_vec(vec![1u8; 5], 2)), "5 values do not make whole rows of 2");
    assert_eq!(refusal(data.points().with_weights(vec![1.0])), "1 weights were given for 3 rows");
    let tiny = Data::new([0.0, 4e-25], 1, DType::F32).points();
    assert!(
        refusal(fit(&backend, 1, &tiny, || KMeans::new(2)))
            .ends_with("so their distances underflow: scale them up")
    );
    let weightless = data.points().with_weights(vec![0.0; 3]).unwrap();
    assert_eq!(refusal(fit(&backend, 2, &weightless, || KMeans::new(1))), "no row has a weight above zero");

    let different =
        on_ranks(&backend, 2, async |comm| KMeans::new(1 + comm.rank()).fit(&comm, &data.points()).await);
    assert_eq!(
        refusal(different),
        "mismatched collectives: ranks 0 and 1 were given different options for k-means"
    );
    let different = on_ranks(&backend, 2, async |comm| {
        KMeans::new(1).fit(&comm, &Points::from_vec(vec![1u8; 6], 2 + comm.rank())?).await
    });
    assert!(refusal(different).contains("the rows of ranks 0 and 1 differ"));
}

#[test]
fn with_a_fault_at_any_step_the_fit_ends_and_gives_no_wrong_result() {
    let points = Data::blobs(8, 60, 3, 2, DType::F32).points();
    let run = |sim: &Simulation| {
        let (resources, mut outcome) = (Resources::new().batch_rows(15).residency(Residency::Off), None);
        let rank = async |comm: wakeline::comm::Communicator| -> Result<f64> {
            let mut kmeans = KMeans::new(2).init(Init::Random).max_iter(2).resources(resources.clone());
            Ok(kmeans.fit(&comm, &points.shard(comm.rank(), 2)?).await?.inertia)
        };
        let job = async {
            outcome = Some(InProcess::new().run(vec![sim.device()?, sim.device()?], rank));
            Ok(())
        };
        within_deadline(|| sim.run(job)).expect("no memory is freed in flight");
        outcome.unwrap()
    };
    for seed in seeds(1) {
        let clean = Simulation::new(seed);
        let right = run(&clean).unwrap();
        for &fault in Fault::ALL {
            for nth in (1..=clean.chances(fault)).step_by(if fault == Fault::Launch { 1 } else { 7 }) {
                let sim = Simulation::new(seed);
                sim.inject(fault, nth);
                let is_named = |error: &Error| {
                    ["injected", "out of "].iter().any(|cause| error.to_string().contains(cause))
                };
                let outcome = run(&sim);
                assert!(
                    outcome.as_ref().map_or_else(is_named, |found| *found == right),
                    "{fault:?} {nth}: {outcome:?}"
                );
            }
        }
    }
}
