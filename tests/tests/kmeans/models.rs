//! Predicting, transforming and saving.

use wakeline::Error;
use wakeline_kmeans::{DType, Init, KMeans, Metric, Model, Resources};
use wakeline_tests::{on_every_backend, on_ranks, refusal};

use crate::assert_close;
use crate::oracle::Data;

#[test]
fn labels_costs_and_distances_are_those_of_the_oracle() {
    on_every_backend(|backend| {
        for (k, metric) in [(3, Metric::Cosine), (70, Metric::L2)] {
            let data = Data {
                metric,
                weights: Some((0..250).map(f64::from).collect()),
                ..Data::blobs(9, 250, 18, 3, DType::F32)
            };
            let centroids = Data::blobs(10, k, 18, 3, DType::F32).values;
            let model = Model::new(centroids.clone(), 18)?
                .with_metric(metric)
                .with_resources(Resources::new().batch_rows(100));
            let of_ranks = on_ranks(backend, 2, async |comm| {
                let (own, mut distances) = (data.points().shard(comm.rank(), 2)?, Vec::new());
                let collect = |first, some: &[f64]| {
                    assert_eq!(first as usize * k, distances.len());
                    distances.extend_from_slice(some);
                    Ok(())
                };
                model.transform(&comm, &own, collect).await?;
                Ok((model.predict(comm.device(), &own).await?, model.cost(&comm, &own).await?, distances))
            })?;

            data.assert_nearest(&[&of_ranks[0].0[..], &of_ranks[1].0].concat(), &centroids);
            of_ranks.iter().for_each(|(_, cost, _)| assert_close(*cost, data.assign(&centroids).1, 1e-6));
            let distances = [&of_ranks[0].2[..], &of_ranks[1].2].concat();
            assert_eq!(distances.len(), 250 * k);
            for (distance, cost) in distances.into_iter().zip(data.costs(&centroids).concat()) {
                assert_close(distance, if metric == Metric::L2 { cost.sqrt() } else { cost }, 2e-6);
            }
        }
        Ok(())
    });
}

#[test]
fn a_fit_that_is_cut_short_has_saved_its_centroids_and_no_labels() {
    let (folder, points) = (tempfile::tempdir().unwrap(), Data::blobs(11, 400, 4, 5, DType::F32).points());
    let ([centroids, labels], device) =
        (["c.npy", "l.npy"].map(|name| folder.path().join(name)), wakeline::open("reference").unwrap());
    let kmeans = || KMeans::new(5).init(Init::Random);
    let mut stopped = kmeans()
        .save_centroids(&centroids)
        .save_labels(&labels)
        .on_iteration(|_| Err(Error::Data("stop".into())));

    assert_eq!(refusal(pollster::block_on(stopped.fit(&device, &points))), "stop");

    let after_one = pollster::block_on(kmeans().max_iter(1).fit(&device, &points)).unwrap();
    assert_eq!(Model::load(&centroids).unwrap().centroids(), after_one.model.centroids());
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_model_that_does_not_suit_the_rows_is_refused() {
    let (device, points) =
        (wakeline::open("reference").unwrap(), Data::new([1.0, 2.0], 2, DType::F32).points());
    let refused = |model: Model| refusal(pollster::block_on(model.predict(&device, &points)));
    assert_eq!(
        refused(Model::new(vec![1.0], 1).unwrap()),
        "the centroids have 1 values each, and the rows have 2"
    );
    assert!(refused(Model::new(vec![1.0, 1e30], 2).unwrap()).starts_with("centroid 0 has a value of 1e30"));
    assert_eq!(
        refusal(Model::new(vec![0.0, 1.0, f64::NAN, 2.0], 2)),
        "row 1: column 0 of the centroids is NaN"
    );
}

/// The host ranks this many centroids in 16-bit integers where it can, and then in floats.
#[test]
fn close_calls_among_many_centroids_are_exact_at_any_scale() {
    let k = 101;
    let device = wakeline::open("reference").unwrap();
    let cases = [
        (DType::F32, 17, 1.0),
        (DType::F32, 64, 1e-15),
        (DType::F32, 33, 1e12),
        (DType::F64, 20, 1e-140),
        (DType::F64, 35, 1e100),
    ];
    for (seed, (stored, dims, scale)) in (0..).zip(cases) {
        let mut random = wakeline_tests::Random::new(seed);
        // The lengths differ a hundredfold, and one centroid is far out.
        let length =
            |centroid: usize| scale * if centroid == 7 { 1e4 } else { [1.0, 0.01, 0.3][centroid % 3] };
        let values = random.values(k * dims).into_iter().enumerate();
        let centroids = Data::new(values.map(|(at, value)| value * length(at / dims)), dims, stored).values;
        // Most rows are near one centroid. The others are nearly halfway between two.
        let mut values = Vec::new();
        for row in 0..600 {
            let [one, other] = [0, 1].map(|_| &centroids[random.below(k) * dims..][..dims]);
            let share = if row % 4 > 0 { 0.1 } else { 0.5 + random.values(1)[0] * 0.1f64.powi(2 + row % 5) };
            values.extend(one.iter().zip(other).map(|(one, other)| one + share * (other - one)));
        }
        let data = Data::new(values, dims, stored);
        let model = Model::new(centroids.clone(), dims).unwrap();

        let labels =
            wakeline_tests::within_deadline(|| pollster::block_on(model.predict(&device, &data.points())));

        data.assert_nearest(&labels.unwrap(), &centroids);
    }
}
