//! k-means‖. A few passes each draw many candidates at once, by their weighted squared distance to those so far. The candidates are
//! weighted by the rows that they attract, and clustered in their turn.

use wakeline_algorithms::Random;
use wakeline_core::Result;

use super::reservoir::Reservoir;
use super::{plus_plus, random};
use crate::assign::Assigner;
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::lloyd::{Lloyd, Rules};
use crate::search::NearestOutputs;
use crate::{Empty, Model, Points, Resources};

const ROUNDS: usize = 4;
/// Each round draws this many candidates for each centroid.
const OVERSAMPLING: usize = 2;
/// The iterations of Lloyd's algorithm on the candidates.
const ITERATIONS: u64 = 10;

/// One set of centroids for each stream.
pub(crate) async fn parallel(
    rows: Rows<'_>,
    k: usize,
    streams: &[Random],
    resources: &Resources,
) -> Result<Vec<Vec<f64>>> {
    let each = (OVERSAMPLING * k).min((Model::MAX_K - 1) / ROUNDS);
    let most = (1 + ROUNDS * each).min(rows.all.try_into().unwrap_or(usize::MAX));
    let mut dataset = Dataset::new(rows, most, resources).await?;
    let mut assigner = Assigner::new(&dataset, most).await?;
    let mut drawn = Vec::new();
    let mut all = Vec::new();
    for &stream in streams {
        drawn.push(draw(&mut dataset, &mut assigner, each, most, stream).await?);
    }
    drop(assigner);
    dataset.close().await?;

    for (candidates, &stream) in drawn.into_iter().zip(streams) {
        let own = candidates.shard(rows.ranks.rank, rows.ranks.count)?;
        let rows = rows.part(&own).await?;
        let mut dataset = Dataset::new(rows, k, resources).await?;
        let start = plus_plus(&mut dataset, k, &[stream.child(u64::MAX)]).await?.0.swap_remove(0);
        let rules = Rules { max_iter: ITERATIONS, tol: 0.0, empty: Empty::Keep, is_balanced: false };
        all.push(Lloyd::on(dataset, k).await?.refine(&start, rules).await?);
    }
    Ok(all)
}

/// The candidates, with their weights, the same on all ranks.
async fn draw(
    dataset: &mut Dataset<'_>,
    assigner: &mut Assigner<'_>,
    each: usize,
    most: usize,
    stream: Random,
) -> Result<Points> {
    let rows = dataset.rows;
    let dims = dataset.rows.form.dims;
    let mut candidates = random(rows, 1, stream).await?;
    for round in 0.. {
        let count = candidates.len() / dims;
        let stream = stream.child(round as u64);
        let mut reservoir = Reservoir::new(if round < ROUNDS { each.min(most - count) } else { 0 });
        let mut weights = vec![0.0; count];
        let mut take = |first: u64, labels: &[u32], distances: &[f64]| {
            for (row, (&label, distance)) in (first..).zip(labels.iter().zip(distances)) {
                weights[label as usize] += rows.points.weight(row);
                reservoir.draw(stream, rows.first + row, rows.points.weight(row) * distance);
            }
            Ok(())
        };
        dataset
            .find_nearest(assigner, &dataset.upload(&candidates)?, None, NearestOutputs::on_host(&mut take))
            .await?;
        let winners = reservoir.finish(rows.ranks).await?;
        if !winners.is_empty() {
            candidates.extend(rows.fetch(winners.into_iter().map(|(row, _)| Some(row))).await?);
            continue;
        }
        rows.ranks.sum(&mut weights).await?;
        let heaviest = weights.iter().copied().fold(0.0, f64::max);
        let points = rows.centroids_as_points(&candidates);
        return points?.with_weights(weights.iter().map(|weight| weight / heaviest).collect());
    }
    unreachable!("the last round draws none")
}
