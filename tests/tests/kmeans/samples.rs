//! Public point sets, against scikit-learn's results.

use wakeline_formats::RowFile;
use wakeline_kmeans::{DType, Init, KMeans, Model, Points, Residency, Resources};
use wakeline_tests::{backends, files_of, within_deadline};

use crate::{assert_close, fit};

fn first_rows(file: &RowFile, k: usize) -> Vec<f64> {
    let mut bytes = vec![0; k * file.dims() * file.dtype().size()];
    file.read(0, &mut bytes).unwrap();
    match file.dtype() {
        DType::F64 => bytemuck::pod_collect_to_vec(&bytes),
        DType::F32 => bytemuck::pod_collect_to_vec::<u8, f32>(&bytes).into_iter().map(f64::from).collect(),
        _ => bytes.into_iter().map(f64::from).collect(),
    }
}

fn every_point_set_reaches_its_inertia(ranks: usize) {
    for (path, expected) in files_of("points") {
        let (points, k) = (Points::open(&path).unwrap(), expected["k"].as_u64().unwrap() as usize);
        assert!(
            expected["init_rows"].as_array().unwrap().iter().map(|row| row.as_u64().unwrap()).eq(0..k as u64)
        );
        let start = Model::new(first_rows(&RowFile::open(&path).unwrap(), k), points.dims()).unwrap();
        let kmeans = |resources: &Resources| {
            KMeans::new(k).init(Init::Given(start.clone())).tol(0.0).resources(resources.clone())
        };

        for backend in backends() {
            println!("{} on {}", path.display(), backend.backend());
            let run = |resources: &Resources, iterations| {
                within_deadline(|| fit(&backend, ranks, &points, || kmeans(resources).max_iter(iterations)))
            };
            // The refusal says what the least budget is. From there, the greatest that still forces ten batches.
            let refused = run(&Resources::new().device_memory(0), 0).unwrap_err().to_string();
            let least: u64 = refused.rsplit(' ').next().unwrap().parse().unwrap();
            let row_bytes = (points.dims() * points.dtype().size()) as u64;
            let budget = least + points.rows() / ranks as u64 / 11 * (3 * row_bytes + 80);
            let (tight, mut all_labels) = (Resources::new().device_memory(budget), Vec::new());

            for (resources, streams) in
                [(Resources::new(), false), (tight.clone(), true), (tight.prefetch(false), true)]
            {
                if backend.simulation().is_some() && all_labels.len() == 2 {
                    continue;
                }
                let (fit, labels) = run(&resources, 300).unwrap();
                assert_eq!((fit.batches >= 10, fit.resident_rows == 0), (streams, streams), "{fit:?}");
                assert_close(fit.inertia, expected["lloyd_inertia"].as_f64().unwrap(), 1e-5);
                assert_eq!(Some(fit.iterations), expected["lloyd_iterations"].as_u64());
                all_labels.push(labels);
            }
            assert!(all_labels.iter().all(|labels| *labels == all_labels[0]));
        }
    }
}

#[test]
fn every_point_set_reaches_its_inertia_on_one_rank() {
    every_point_set_reaches_its_inertia(1);
}

#[test]
fn every_point_set_reaches_its_inertia_on_three_ranks() {
    every_point_set_reaches_its_inertia(3);
}

#[test]
fn ten_starts_by_either_method_come_close_to_scikit_learns_best() {
    let reference = wakeline::Selection::new("reference").unwrap();
    for (path, expected) in
        files_of("points").into_iter().filter(|(path, _)| !path.to_string_lossy().ends_with("bin"))
    {
        let (points, k) = (Points::open(&path).unwrap(), expected["k"].as_u64().unwrap() as usize);
        for init in [Init::PlusPlus, Init::Parallel] {
            let kmeans = || {
                KMeans::new(k)
                    .init(init.clone())
                    .restarts(10)
                    .resources(Resources::new().residency(Residency::Rows))
            };
            let (fit, _) = within_deadline(|| fit(&reference, 1, &points, kmeans)).unwrap();
            assert!(
                fit.inertia < 1.03 * expected["kmeanspp_best_inertia"].as_f64().unwrap(),
                "{} {fit:?}",
                path.display()
            );
        }
    }
}
