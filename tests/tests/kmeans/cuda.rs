//! Tensor cores, 16-bit copies, and sizes that only a card can take.

use wakeline::{Error, Result, Selection, Space};
use wakeline_kmeans::{
    Assignment, DType, Init, KMeans, Metric, Model, Points, Residency, Resources, Source, kernels,
};
use wakeline_tests::{Random, backends, on_ranks, skip, within_deadline};

use crate::fits::check_iterations;
use crate::oracle::Data;
use crate::{assert_close, fit};

/// Runs a test with each kind of tensor core that the card has.
fn on_tensor_cores(test: impl Fn(&Selection, Resources) -> Result<()>) {
    for card in backends().iter().filter(|backend| backend.backend() == "cuda") {
        let capability = card.devices()[0].capabilities.compute_capability;
        for (assignment, is_there) in
            [(Assignment::Wgmma, capability == 90), (Assignment::Mma, capability >= 80)]
        {
            println!("by {assignment}");
            is_there
                .then(|| within_deadline(|| test(card, Resources::new().assignment(assignment))).unwrap());
        }
    }
}

#[test]
fn nvrtc_compiles_every_source_for_old_and_new_cards() {
    for (stored, dims, assignment, card) in
        [(DType::F16, 128, Assignment::Wgmma, 90), (DType::F64, 301, Assignment::Mma, 80)]
    {
        for kernel in kernels(stored, dims, assignment) {
            match wakeline::cuda::compile(&kernel, card) {
                Err(why @ Error::Unavailable { .. }) => return skip("nvrtc", why),
                cubin => assert_eq!(cubin.unwrap()[..4], *b"\x7fELF"),
            }
        }
    }
}

#[test]
fn every_type_and_shape_follows_the_oracle() {
    use DType::*;
    on_tensor_cores(|card, resources| {
        for (seed, (stored, dims, k)) in (0..).zip([
            (F32, 128, 300),
            (F32, 3, 600),
            (F16, 72, 33),
            (F64, 301, 20),
            (U8, 64, 257),
            (I8, 513, 1),
        ]) {
            let mut data = Data::blobs(seed, 1300, dims, 9, stored);
            data.metric = if seed % 3 == 2 { Metric::Cosine } else { Metric::L2 };
            check_iterations(card, 1 + seed as usize % 2, &data, k, 2, &resources.clone().batch_rows(700))?;
        }
        Ok(())
    });
}

/// Each makes the 16-bit copies useless in its own way.
#[test]
fn labels_are_exact_whatever_the_copies_lose() {
    let (rows, dims, k) = (1500, 64, 90);
    let noise = Random::new(1).values(rows * dims);
    let cases: [&dyn Fn(usize, usize, f64) -> f64; 6] = [
        // Few far blobs, with more centroids in each than a record holds, and then with fewer.
        &|row, _, noise| noise + 1e4 * (row % 2) as f64,
        &|row, column, noise| noise + 1e3 * ((row % 15 * (column + 3)) % 7) as f64,
        // Rows that overflow `f16`, and rows that underflow it.
        &|row, _, noise| noise * if row % 50 == 7 { 1e15 } else { 1.0 },
        &|row, _, noise| noise * if row % 3 == 1 { 1e-12 } else { 1.0 },
        // One column that drowns the others, and values too small for their squares to be in `f16`.
        &|row, column, noise| if column == 5 { 1e6 * (row % 4) as f64 } else { noise },
        &|_, _, noise| 1e-15 * noise,
    ];
    on_tensor_cores(|card, resources| {
        for make in cases {
            let data = Data::new(
                noise.iter().enumerate().map(|(at, &noise)| make(at / dims, at % dims, noise)),
                dims,
                DType::F32,
            );
            let kmeans = || {
                KMeans::new(k).init(data.init(data.first_rows(k))).max_iter(2).resources(resources.clone())
            };
            let (fit, labels) = fit(card, 1, &data.points(), kmeans)?;
            data.assert_nearest(&labels, fit.model.centroids());
            assert_close(fit.inertia, data.assign(fit.model.centroids()).1, 1e-6);
        }
        let mut data = Data::blobs(2, rows, dims, 3, DType::F32);
        data.values[dims + 9] = f64::NAN;
        let failed =
            fit(card, 1, &data.points(), || KMeans::new(k).init(Init::Random).resources(resources.clone()));
        assert_eq!(failed.unwrap_err().to_string(), "row 1: column 9 is NaN");
        Ok(())
    });
}

#[test]
fn copies_alone_give_the_labels_of_whole_rows_with_fewer_uploads() {
    on_tensor_cores(|card, resources| {
        for (blobs, metric, budget, is_all) in
            [(1, Metric::L2, 85, true), (70, Metric::Cosine, 85, true), (70, Metric::L2, 50, false)]
        {
            let weights = Random::new(3).values(200_000).iter().map(|value| value + 1.0).collect();
            let points = Points::blobs(200_000, 128, blobs, 4)?.with_weights(weights)?;
            let run = |residency, budget: u64| {
                let (device, mut labels) = (card.open(0)?, Vec::new());
                device.set_budget(Space::Device, Some(budget << 20));
                let kmeans = KMeans::new(100).init(Init::Random).max_iter(12).tol(0.0).metric(metric);
                let mut kmeans =
                    kmeans.resources(resources.clone().residency(residency)).on_labels(|_, some| {
                        labels.extend_from_slice(some);
                        Ok(())
                    });
                let fit = pollster::block_on(kmeans.fit(&device, &points))?;
                drop(kmeans);
                Ok::<_, Error>((fit, labels, device.counters().bytes_uploaded))
            };
            let [whole, rows, copies] =
                [run(Residency::Auto, 1000)?, run(Residency::Rows, budget)?, run(Residency::Auto, budget)?];

            assert_eq!(
                (whole.0.resident_rows, copies.0.sketched_rows > 0, copies.0.sketched_rows == 200_000),
                (200_000, true, is_all)
            );
            assert!(copies.1 == whole.1 && rows.1 == whole.1);
            assert_close(copies.0.inertia, whole.0.inertia, 1e-9);
            assert!(copies.2 < rows.2, "{} bytes, and {} with rows", copies.2, rows.2);
        }
        Ok(())
    });
}

/// Row `n` has `n % 250` in every column but the last, and there its number of the seven stretches that the rows make.
struct Striped;

const STRIPED_ROWS: u64 = 7 * 250 * 1250;

impl Source for Striped {
    fn rows(&self) -> u64 {
        STRIPED_ROWS
    }

    fn dims(&self) -> usize {
        2048
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&self, first_row: u64, bytes: &mut [u8]) -> Result<()> {
        for (row, bytes) in (first_row..).zip(bytes.chunks_mut(2048)) {
            bytes.fill((row % 250) as u8);
            bytes[2047] = (row / (STRIPED_ROWS / 7)) as u8;
        }
        Ok(())
    }
}

#[test]
fn more_than_2_to_the_32_values_work_even_in_one_batch() {
    for card in backends()
        .iter()
        .filter(|card| card.backend() == "cuda" && card.devices()[0].capabilities.memory_bytes > 60 << 30)
    {
        let start =
            Model::new((0..250).flat_map(|stripe| [f64::from(stripe); 2048]).collect(), 2048).unwrap();
        for resources in [Resources::new(), Resources::new().assignment(Assignment::Portable)] {
            let kmeans = || {
                KMeans::new(250)
                    .init(Init::Given(start.clone()))
                    .resources(resources.clone().batch_rows(1 << 21))
            };
            let (fit, labels) = within_deadline(|| fit(card, 1, &Points::new(Striped)?, kmeans)).unwrap();
            // The last column has a mean of 3 and a variance of 4.
            assert!(
                (0..).zip(labels).all(|(row, label)| label == row % 250)
                    && fit.model.centroids()[2047] == 3.0
            );
            assert_close(fit.inertia, 4.0 * STRIPED_ROWS as f64, 1e-9);
        }
    }
}

#[test]
fn seeding_groups_and_rows_in_buffers_work_on_tensor_cores() {
    let k = 300;
    let data = Data::separate_blobs(1, 40 * k, 64, k);
    on_tensor_cores(|card, resources| {
        let resources = resources.batch_rows(500);
        for resources in [resources.clone(), resources.clone().device_memory(3_200_000)] {
            let (seeded, labels) =
                fit(card, 1, &data.points(), || KMeans::new(k).resources(resources.clone()))?;
            assert!(labels == labels[..k].repeat(40) && seeded.empty_clusters == 0, "{seeded:?}");
        }

        let skewed = Data::heavy_tailed(2, 3000, 64);
        let (balanced, labels) =
            fit(card, 2, &skewed.points(), || KMeans::new(100).balanced(true).resources(resources.clone()))?;
        skewed.assert_nearest(&labels, balanced.model.centroids());
        assert!(balanced.imbalance < 1.5, "{balanced:?}");

        // After one value, the rows are not aligned for the kernels' wide loads.
        for skipped in [0, 1] {
            on_ranks(card, 1, async |comm| {
                let queue = comm.device().queue()?;
                let values =
                    std::iter::repeat_n(0.0, skipped).chain(data.values.iter().map(|&value| value as f32));
                let mut parts =
                    queue.upload_new(Vec::from_iter(values))?.split(&[skipped, data.values.len()])?;
                let points = Points::from_buffer(parts.pop().unwrap(), 64).await?;
                let mut labels = comm.device().alloc(40 * k)?;
                KMeans::new(k)
                    .resources(resources.clone())
                    .labels_into(&mut labels)
                    .fit(&comm, &points)
                    .await?;
                let labels = queue.download(&labels)?.await?;
                assert_eq!(*labels, labels[..k].repeat(40));
                Ok(())
            })?;
        }
        Ok(())
    });
}

/// The batches are large enough for the second search, which takes tight clusters about centres of their own.
#[test]
fn labels_are_exact_among_many_centroids_in_tight_clusters() {
    let rows = 280_000;
    let dims = 64;
    let k = 16_384;
    let noise = Random::new(1).values(rows * dims);
    // A quarter of the rows are loose. The others are in tight clusters, of which the first has a far tighter one in it.
    let value = |at: usize, clusters: usize| {
        let row = at / dims;
        let cluster = row / 4 % clusters;
        let centre = 3.0 * noise[cluster * dims + at % dims] + 1.0;
        let radius = if cluster == 0 && row % 64 == 1 { 1e-5 } else { 1e-2 };
        if row.is_multiple_of(4) { 10.0 * noise[at] } else { centre + radius * noise[at] }
    };
    on_tensor_cores(|card, resources| {
        for (clusters, stored, metric) in [(2, DType::F32, Metric::L2), (5, DType::F64, Metric::Cosine)] {
            let mut data = Data::new((0..rows * dims).map(|at| value(at, clusters)), dims, stored);
            data.metric = metric;
            let start = data.init(data.first_rows(k));
            let run = |batch_rows| {
                let device = card.open(0)?;
                let mut labels = device.alloc(rows)?;
                let kmeans =
                    KMeans::new(k).init(start.clone()).metric(metric).max_iter(0).labels_into(&mut labels);
                let fit = pollster::block_on(
                    kmeans.resources(resources.clone().batch_rows(batch_rows)).fit(&device, &data.points()),
                )?;
                let downloaded = device.counters().bytes_downloaded;
                Ok::<_, Error>((fit, device.queue()?.download(&labels)?.wait()?.to_vec(), downloaded))
            };

            // Batches of the second size are too small for a second search, and compare a crowded row with every centroid.
            let [(fit, labels, downloaded), (_, rescanned, least_downloaded)] = [run(rows)?, run(100_000)?];

            assert!(labels == rescanned);
            assert!(downloaded >= least_downloaded + 4 * rows as u64, "a second search reads the labels");
            let some = (0..rows).step_by(499);
            let mut checked = Data::new(
                some.clone().flat_map(|row| data.values[row * dims..][..dims].to_vec()),
                dims,
                stored,
            );
            checked.metric = metric;
            checked.assert_nearest(&Vec::from_iter(some.map(|row| labels[row])), fit.model.centroids());
        }
        Ok(())
    });
}
