//! The first centroids. Every random choice follows from the seed and from global row numbers.

mod masses;
mod parallel;
mod plus_plus;
pub(crate) mod reservoir;
mod sampled;
mod two_level;

use std::collections::BTreeSet;

use plus_plus::plus_plus;
use reservoir::Reservoir;
use wakeline_algorithms::{Random, Reduce, Sum};
use wakeline_core::{Kernel, Preload, Result};

use crate::assign::NearestEarlier;
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::kernel::Form;
use crate::lloyd::Lloyd;
use crate::real::Stored;
use crate::{Init, Resources, copier};

pub(crate) fn kernels() -> [Result<Kernel>; 4] {
    masses::kernels()
}

/// Adds what k-means++ loads beside the kernels of an iteration.
pub(crate) fn preload<T: Stored>(preload: Preload, form: Form) -> Preload {
    preload
        .with(async move |device| NearestEarlier::new(device, form).await)
        .with(Reduce::<f64, Sum>::load)
        .with_kernels(|| kernels().into_iter().chain([copier::kernel::<T>()]).collect())
}

/// The options that say where centroids start.
#[derive(Clone, Copy)]
pub(crate) struct Seeding<'a> {
    pub(crate) init: &'a Init,
    /// The size of the sample for k-means++, if the user has set it.
    pub(crate) sample_rows: Option<u64>,
    pub(crate) resources: &'a Resources,
}

impl Seeding<'_> {
    /// The first centroids of each restart, and Lloyd's algorithm to run from them. It is a collective.
    pub(crate) async fn starts<'r>(
        self,
        rows: Rows<'r>,
        k: usize,
        stream: Random,
        restarts: usize,
    ) -> Result<(Vec<Vec<f64>>, Lloyd<'r>)> {
        let resources = self.resources;
        let streams = restart_streams(stream, restarts);
        let usual_size = (32 * k as u64).max(1 << 15);
        // A sample of more than half would save less than it costs to gather and to check.
        let size = self.sample_rows.unwrap_or(if 2 * usual_size < rows.all { usual_size } else { rows.all });
        let starts = match self.init {
            Init::Given(model) => vec![model.centroids_for(&rows.form)?],
            Init::Parallel => parallel::parallel(rows, k, &streams, resources).await?,
            Init::Random => {
                let mut starts = Vec::new();
                for stream in streams {
                    starts.push(random(rows, k, stream).await?);
                }
                starts
            }
            Init::PlusPlus if size < rows.all => {
                return sampled::from_sample(rows, k, (size, stream.child(1)), &streams, resources).await;
            }
            Init::PlusPlus => {
                // The iterations use the rows that seeding has left on the device.
                let mut dataset = Dataset::new(rows, k, resources).await?;
                let (starts, _) = plus_plus(&mut dataset, k, &streams).await?;
                return Ok((starts, Lloyd::on(dataset, k).await?));
            }
        };
        Ok((starts, Lloyd::new(rows, k, resources).await?))
    }
}

/// The first two children of the seed's stream choose the rows to train on and to seed from.
fn restart_streams(stream: Random, restarts: usize) -> Vec<Random> {
    (0..restarts as u64).map(|restart| stream.child(2 + restart)).collect()
}

/// Repeats the centroids up to this many values, for when there are fewer distinct rows than centroids.
fn repeat_to(centroids: &mut Vec<f64>, len: usize) {
    while centroids.len() < len {
        centroids.extend_from_within(..centroids.len().min(len - centroids.len()));
    }
}

/// `k` different rows, drawn by weight. If fewer have any weight, they repeat.
pub(crate) async fn random(rows: Rows<'_>, k: usize, stream: Random) -> Result<Vec<f64>> {
    let chosen: Vec<_> = match rows.points.weights() {
        Some(weights) => {
            let mut reservoir = Reservoir::new(k);
            (rows.first..).zip(weights).for_each(|(row, &weight)| reservoir.draw(stream, row, weight));
            reservoir.finish(rows.ranks).await?.into_iter().map(|(row, _)| row).cycle().take(k).collect()
        }
        None => {
            // Floyd's algorithm.
            let mut chosen = BTreeSet::new();
            for last in rows.all - k as u64..rows.all {
                if !chosen.insert(stream.below(last, last + 1)) {
                    chosen.insert(last);
                }
            }
            chosen.into_iter().collect()
        }
    };
    rows.fetch(chosen.into_iter().map(Some)).await
}
