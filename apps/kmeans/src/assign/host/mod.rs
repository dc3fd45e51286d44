//! The host's own functions for `nearest`, `distances` and `nearest_earlier`.
//!
//! `nearest` ranks the centroids by products, in 16-bit integers where that is faster and then in floats. Each way labels the rows whose
//! two best are farther apart than its error could make them. The last rows are done by squared differences.

mod lanes;
#[cfg(target_arch = "x86_64")]
mod quantized;
mod ranking;

use std::sync::atomic::{AtomicUsize, Ordering};

use lanes::{Job, sweep, vectorize};
use ranking::Ranking;
use wakeline_core::host::map_parallel;
use wakeline_core::lang::Float;
use wakeline_core::{Element, HostArgs};

use super::exact::NearestCentroid;
use crate::kernel::{Shape, VALUE_TYPES};
use crate::real::widen;

/// The rows of one task.
const GRAIN: usize = 1024;
/// With fewer values in a row, the search costs more than the sums, and the exact form has the simpler search.
const MIN_DIMS: usize = 16;

/// Takes a kernel's slice, whose length follows it.
fn slice<'a, T: Element>(args: &mut HostArgs<'a>) -> &'a [T] {
    (args.read(), args.value::<u64>()).0
}

/// The rows of a launch, in any stored type.
struct HostRows<'a, R> {
    shape: Shape,
    dims: usize,
    values: &'a [u8],
    factors: &'a [R],
}

impl<'a, R: Float> HostRows<'a, R> {
    /// Takes the arguments up to the factors.
    fn take(args: &mut HostArgs<'a>) -> Self {
        let _span = args.value::<u64>();
        let shape = args.value::<Shape>();
        Self { shape, dims: shape.dims as usize, values: slice(args), factors: slice(args) }
    }

    #[inline]
    fn read(&self, row: usize, into: &mut [R]) {
        let stored = VALUE_TYPES[self.shape.dtype as usize].0;
        widen(stored, &self.values[row * self.dims * stored.size()..], into);
        if self.shape.is_cosine != 0 {
            let factor = self.factors[row];
            into.iter_mut().for_each(|value| *value = *value * factor);
        }
    }

    fn new_row(&self) -> Vec<R> {
        vec![R::ZERO; self.dims]
    }
}

/// Fills a panel with these rows less `centre`, if there is one. Spare lanes keep what they had.
#[inline(always)]
fn pack<R: Float, const W: usize>(
    rows: &HostRows<'_, R>,
    which: impl Iterator<Item = usize>,
    centre: &[R],
    row: &mut [R],
    panel: &mut [[R; W]],
) {
    for (lane, number) in (0..W).zip(which) {
        rows.read(number, row);
        panel.iter_mut().zip(&*row).for_each(|(lanes, &value)| lanes[lane] = value);
    }
    for (lanes, &middle) in panel.iter_mut().zip(centre) {
        lanes.iter_mut().for_each(|value| *value = *value - middle);
    }
}

struct Nearest<'a, R> {
    rows: &'a HostRows<'a, R>,
    centroids: &'a [R],
    ranking: Option<&'a Ranking<'a, R>>,
    first: usize,
    labels: &'a mut [u32],
    rechecked: &'a AtomicUsize,
}

impl<R: Float> Job<R> for Nearest<'_, R> {
    #[inline(always)]
    fn run<const W: usize, const FMA: bool>(self) {
        let Self { rows, centroids, ranking, first, labels, rechecked } = self;
        let mut row = rows.new_row();
        let mut panel = vec![[R::ZERO; W]; rows.dims];
        let mut doubtful = Vec::from_iter(0..labels.len());
        if let Some(ranking) = ranking {
            doubtful = ranking.label::<W, FMA>(rows, first, doubtful, labels);
            rechecked.fetch_add(doubtful.len(), Ordering::Relaxed);
        }

        for some in doubtful.chunks(W) {
            pack(rows, some.iter().map(|row| first + row), &[], &mut row, &mut panel);
            let mut best = [R::GREATEST; W];
            let mut winners = [0; W];
            sweep::<R, W, FMA, true>(
                &panel,
                centroids,
                #[inline(always)]
                |centroid, distances| {
                    for lane in 0..W {
                        winners[lane] =
                            if distances[lane] < best[lane] { centroid as u32 } else { winners[lane] };
                        best[lane] = if distances[lane] < best[lane] { distances[lane] } else { best[lane] };
                    }
                },
            );
            some.iter().zip(winners).for_each(|(&row, winner)| labels[row] = winner);
        }
    }
}

pub(super) fn nearest<R: Float>(args: &mut HostArgs<'_>) {
    let rows = &HostRows::<R>::take(args);
    let centroids = slice(args);
    let labels = args.write::<u32>();
    let _len = args.value::<u64>();
    let centre = slice(args);
    let ranking = (rows.dims >= MIN_DIMS).then(|| Ranking::new(centroids, centre));
    let rechecked = &AtomicUsize::new(0);
    map_parallel(labels.chunks_mut(GRAIN).enumerate(), |(task, labels)| {
        vectorize(Nearest {
            rows,
            centroids,
            ranking: ranking.as_ref(),
            first: task * GRAIN,
            labels,
            rechecked,
        });
    });
    args.write::<f64>().iter_mut().for_each(|count| *count += rechecked.load(Ordering::Relaxed) as f64);
}

struct AllDistances<'a, R> {
    rows: &'a HostRows<'a, R>,
    centroids: &'a [R],
    first: usize,
    results: &'a mut [f64],
}

impl<R: Float> Job<R> for AllDistances<'_, R> {
    #[inline(always)]
    fn run<const W: usize, const FMA: bool>(self) {
        let Self { rows, centroids, first, results } = self;
        let k = rows.shape.k as usize;
        let mut row = rows.new_row();
        let mut panel = vec![[R::ZERO; W]; rows.dims];
        for (start, results) in (first..).step_by(W).zip(results.chunks_mut(W * k)) {
            pack(rows, start..start + results.len() / k, &[], &mut row, &mut panel);
            sweep::<R, W, FMA, true>(&panel, centroids, |centroid, distances| {
                results
                    .chunks_exact_mut(k)
                    .zip(distances)
                    .for_each(|(results, &distance)| results[centroid] = distance.cast::<f64>());
            });
        }
    }
}

pub(super) fn distances<R: Float>(args: &mut HostArgs<'_>) {
    let rows = &HostRows::<R>::take(args);
    let centroids = slice(args);
    let results = args.write::<f64>();
    let tasks = results.chunks_mut(GRAIN * rows.shape.k as usize).enumerate();
    map_parallel(tasks, |(task, results)| {
        vectorize(AllDistances { rows, centroids, first: task * GRAIN, results })
    });
}

struct NearestEarlier<'a, R> {
    centroids: &'a [R],
    dims: usize,
    first: usize,
    results: &'a mut [NearestCentroid],
}

impl<R: Float> Job<R> for NearestEarlier<'_, R> {
    #[inline(always)]
    fn run<const W: usize, const FMA: bool>(self) {
        let Self { centroids, dims, first, results } = self;
        let mut panel = vec![[R::ZERO; W]; dims];
        for (start, results) in (first..).step_by(W).zip(results.chunks_mut(W)) {
            let end = start + results.len();
            for (lane, row) in centroids[start * dims..end * dims].chunks(dims).enumerate() {
                panel.iter_mut().zip(row).for_each(|(lanes, &value)| lanes[lane] = value);
            }
            let mut best = [R::GREATEST; W];
            let mut winners = [0; W];
            sweep::<R, W, FMA, true>(
                &panel,
                &centroids[..end * dims],
                #[inline(always)]
                |centroid, distances| {
                    for lane in 0..W {
                        let wins = (centroid < start + lane) & (distances[lane] < best[lane]);
                        winners[lane] = if wins { centroid as u32 } else { winners[lane] };
                        best[lane] = if wins { distances[lane] } else { best[lane] };
                    }
                },
            );
            for (lane, result) in results.iter_mut().enumerate() {
                *result = NearestCentroid { distance: best[lane].cast(), label: winners[lane], unused: 0 };
            }
        }
    }
}

pub(super) fn nearest_earlier<R: Float>(args: &mut HostArgs<'_>) {
    // Later tasks are longer, so small ones share the work better.
    const ROWS: usize = 128;
    let dims = args.value::<Shape>().dims as usize;
    let centroids = slice::<R>(args);
    map_parallel(args.write().chunks_mut(ROWS).enumerate(), |(task, results)| {
        vectorize(NearestEarlier { centroids, dims, first: task * ROWS, results })
    });
}
