//! k-means on every backend, against a serial Lloyd's algorithm in `f64`.

#[cfg(feature = "cuda")]
mod cuda;
mod edges;
mod files;
mod fits;
mod large_k;
mod models;
mod on_device;
mod oracle;
mod outliers;
mod prefetch;
mod samples;
mod seeding;

use wakeline::{Result, Selection};
use wakeline_kmeans::{Fit, KMeans, Points};
use wakeline_tests::{backends, on_ranks, within_deadline};

/// Fits on this many ranks, each with a shard. Returns rank 0's result, which all must share, and all the labels.
fn fit(
    backend: &Selection,
    ranks: usize,
    points: &Points,
    kmeans: impl Fn() -> KMeans<'static> + Sync,
) -> Result<(Fit, Vec<u32>)> {
    let all = on_ranks(backend, ranks, async |comm| {
        let (own, labels) =
            (points.shard(comm.rank(), ranks)?, std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
        let theirs = labels.clone();
        let collect = move |first, some: &[u32]| {
            let mut all = theirs.lock().unwrap();
            assert_eq!(first, all.len() as u64);
            all.extend_from_slice(some);
            Ok(())
        };
        let fit = kmeans().on_labels(collect).fit(&comm, &own).await?;
        Ok((fit, std::mem::take(&mut *labels.lock().unwrap())))
    })?;
    let shared =
        |fit: &Fit| (fit.model.centroids().to_vec(), fit.inertia, fit.iterations, fit.empty_clusters);
    assert!(all.iter().all(|(fit, _)| shared(fit) == shared(&all[0].0)));
    Ok((all[0].0.clone(), all.into_iter().flat_map(|(_, labels)| labels).collect()))
}

/// For tests of arithmetic, which the simulator shares with the reference backend.
fn on_real_backends(test: impl Fn(&Selection) -> Result<()>) {
    for backend in backends().iter().filter(|backend| backend.simulation().is_none()) {
        println!("on {}", backend.backend());
        within_deadline(|| test(backend)).unwrap();
    }
}

#[track_caller]
fn assert_close(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance * expected.abs(), "{found} is not {expected}");
}
