//! Two-level and balanced fits.

use wakeline::Selection;
use wakeline_kmeans::{DType, Fit, Init, KMeans, Metric, Residency, Resources};
use wakeline_tests::{Random, within_deadline};

use crate::oracle::Data;
use crate::{assert_close, fit, on_real_backends};

/// A fit whose labels, inertia and imbalance the oracle has confirmed.
fn checked_fit(
    backend: &Selection,
    ranks: usize,
    data: &Data,
    kmeans: impl Fn() -> KMeans<'static> + Sync,
) -> Fit {
    let (fit, labels) =
        within_deadline(|| fit(backend, ranks, &data.points(), || kmeans().metric(data.metric))).unwrap();
    data.assert_nearest(&labels, fit.model.centroids());
    assert!((fit.inertia - data.assign(fit.model.centroids()).1).abs() <= 1e-5 * fit.inertia + 1e-9);
    assert_close(fit.imbalance, data.imbalance(&labels, fit.model.k()), 1e-9);
    fit
}

fn reference() -> Selection {
    Selection::new("reference").unwrap()
}

#[test]
fn a_two_level_fit_has_exact_labels_and_nearly_the_inertia_of_a_flat_one() {
    for data in [Data::blobs(1, 1500, 6, 30, DType::F32), Data::heavy_tailed(2, 1500, 2)] {
        let flat = checked_fit(&reference(), 1, &data, || KMeans::new(64));
        let two_level = checked_fit(&reference(), 2, &data, || KMeans::new(64).two_level(true));
        assert_eq!((two_level.iterations, two_level.empty_clusters), (1, 0));
        assert!(two_level.inertia < 1.1 * flat.inertia, "{two_level:?} {flat:?}");
    }
}

#[test]
fn a_group_whose_distances_underflow_does_not_fail_the_fit() {
    let values = Random::new(3).values(600).into_iter().enumerate();
    let data = Data::new(
        values.map(|(at, value)| if at < 240 { 1e-20 * value } else { 10.0 + value }),
        2,
        DType::F32,
    );
    for is_balanced in [false, true] {
        let kmeans = || KMeans::new(16).two_level(true).balanced(is_balanced);
        let (fit, _) = within_deadline(|| fit(&reference(), 1, &data.points(), kmeans)).unwrap();
        assert_close(fit.inertia, data.assign(fit.model.centroids()).1, 1e-5);
    }
}

#[test]
fn splits_of_a_grid_with_repeats_do_not_depend_on_the_ranks() {
    let mut random = Random::new(4);
    let data = Data::new((0..2000).map(|_| 0.1 * random.below(15) as f64), 2, DType::F64);
    let inertia = |ranks| {
        let kmeans = || KMeans::new(36).balanced(true);
        within_deadline(|| fit(&reference(), ranks, &data.points(), kmeans)).unwrap().0.inertia
    };
    assert_close(inertia(3), inertia(1), 1e-9);
}

#[test]
fn balanced_clusters_are_even_on_heavy_tails_in_few_and_in_many_dimensions() {
    for dims in [1, 3, 24] {
        let data = Data::heavy_tailed(dims as u64, 1500, dims);
        let plain = checked_fit(&reference(), 1, &data, || KMeans::new(64));
        let balanced = checked_fit(&reference(), 1, &data, || KMeans::new(64).balanced(true));
        assert!(plain.imbalance > 2.0 && balanced.imbalance < 1.5, "{dims}: {plain:?} {balanced:?}");
    }
}

#[test]
fn a_balanced_fit_is_the_same_for_any_ranks_backend_and_budget() {
    let mut data = Data::heavy_tailed(5, 400, 5);
    data.weights = Some(Random::new(6).values(400).iter().map(|value| (value + 0.8).max(0.0)).collect());
    let kmeans = || KMeans::new(9).balanced(true).max_iter(4);
    let expected = checked_fit(&reference(), 1, &data, kmeans);
    assert!(expected.imbalance < 1.5, "{expected:?}");
    on_real_backends(|backend| {
        let streaming = Resources::new().batch_rows(60).residency(Residency::Off);
        let found = checked_fit(backend, 3, &data, || kmeans().resources(streaming.clone()));
        for (found, expected) in found.model.centroids().iter().zip(expected.model.centroids()) {
            assert!((found - expected).abs() < 1e-4, "{found} is not {expected}");
        }
        Ok(())
    });
}

#[test]
fn given_centroids_are_balanced_in_all_the_iterations() {
    let data = Data::heavy_tailed(8, 600, 4);
    // All but the first are far from every row.
    let start = data.init((0..12 * 4).map(|at| 1e6 * f64::from(at / 4)).collect());
    let fit = checked_fit(&reference(), 2, &data, || {
        KMeans::new(12).init(start.clone()).balanced(true).max_iter(6)
    });
    assert!(fit.iterations > 1 && fit.imbalance < 1.5 && fit.empty_clusters == 0, "{fit:?}");
}

/// Any options, on rows that are few, that repeat, or that have no weight.
#[test]
fn two_levels_give_k_centroids_and_exact_labels_for_random_small_cases() {
    let mut random = Random::new(11);
    for case in 0..40 {
        let rows = 1 + random.below(60);
        let k = 1 + random.below(rows);
        let dims = 1 + random.below(4);
        let distinct = [1, 3, rows][case % 3].min(rows);
        let stored = [DType::F32, DType::F64, DType::U8, DType::F16][random.below(4)];
        let mut data = Data::blobs(case as u64, distinct, dims, 2, stored);
        data.values = data.values.iter().copied().cycle().take(rows * dims).collect();
        if case % 4 == 0 {
            data.weights = Some((0..rows).map(|row| ((row + 1) % 3) as f64).collect());
        }
        if case % 5 == 0 && dims > 1 && distinct > 3 && k < rows / 2 {
            data.metric = Metric::Cosine;
        }
        let init = [Init::PlusPlus, Init::Parallel, Init::Random][random.below(3)].clone();
        let max_iter = [0, 1, 300][random.below(3)];
        let is_balanced = random.below(2) == 0;
        let restarts = 1 + random.below(2);
        println!("case {case}: {rows} × {dims} of {stored:?}, k {k}, {init:?}, balanced {is_balanced}");

        let fit = checked_fit(&reference(), 1 + case % 2 * 2, &data, || {
            let kmeans = KMeans::new(k).two_level(true).balanced(is_balanced);
            kmeans.init(init.clone()).max_iter(max_iter).restarts(restarts)
        });
        assert_eq!(fit.model.k(), k);
    }
}
