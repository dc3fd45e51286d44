//! The first centroids. Every random choice follows from the seed and from global row numbers.

mod parallel;
mod plus_plus;
pub(crate) mod reservoir;
mod sampled;

use std::collections::BTreeSet;

pub(crate) use parallel::parallel;
pub(crate) use plus_plus::plus_plus;
use reservoir::Reservoir;
pub(crate) use sampled::from_sample;
use wakeline_algorithms::Random;
use wakeline_core::Result;

use crate::frame::Rows;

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
