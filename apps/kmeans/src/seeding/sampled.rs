//! k-means++ on a sample that is not blind to small, distant clusters.
//!
//! A uniform sample misses them, and so promises a lower inertia than the first iteration finds on all rows. If that happens, one
//! pass samples the rows that are far from every centroid, by their share of the inertia. They join the sample with weights that undo
//! that bias, and it is seeded again.

use wakeline_algorithms::Random;
use wakeline_core::Result;

use super::plus_plus;
use super::reservoir::Reservoir;
use crate::Resources;
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::lloyd::Lloyd;

/// The inertia may exceed the sample's by this share. A sample of the default size is off by about a third of it.
const TOLERATED_EXCESS: f64 = 0.02;
/// A row is far if its squared distance is this many times the sample's mean.
const FAR: f64 = 8.0;
/// A round can uncover clusters that larger and farther ones hid. Another follows only if it left this share of the inertia at most.
const PROGRESS: f64 = 0.9;
const MAX_ROUNDS: usize = 4;

/// This rank's sampled rows in order, each with a weight. One from the uniform sample weighs 1.
type WeightedRows = Vec<(u64, f64)>;

/// One set of centroids for each stream, and Lloyd's algorithm on all `rows`, ready to run from the first set. `random` chooses
/// the sample of `size` rows.
pub(crate) async fn from_sample<'a>(
    rows: Rows<'a>,
    k: usize,
    (size, random): (u64, Random),
    streams: &[Random],
    resources: &Resources,
) -> Result<(Vec<Vec<f64>>, Lloyd<'a>)> {
    let uniform = rows.points.draw(rows.ranks, size, random).await?;
    let mut points = uniform.points()?;
    let mut sample: WeightedRows = uniform.originals().map(|row| (row, 1.0)).collect();
    let mut previous = f64::INFINITY;
    for round in 1.. {
        let sampled = rows.part(&points).await?;
        let mut dataset = Dataset::new(sampled, k, resources).await?;
        let (starts, cost) = plus_plus(&mut dataset, k, streams).await?;
        dataset.close().await?;
        let mut lloyd = Lloyd::new(rows, k, resources).await?;
        let inertia = lloyd.try_start(&starts[0]).await? / rows.form.metric.cost();
        let unit = lloyd.total_weight() / size as f64;
        if inertia <= (1.0 + TOLERATED_EXCESS) * cost * unit
            || inertia > PROGRESS * previous
            || round == MAX_ROUNDS
        {
            return Ok((starts, lloyd));
        }
        let places = (size as usize).div_ceil(4);
        let far = sample_far_rows(
            &mut lloyd,
            &starts[0],
            &sample,
            FAR * cost / size as f64,
            places,
            random.child(round as u64),
        )
        .await?;
        if far.mass < TOLERATED_EXCESS / 2.0 * inertia {
            return Ok((starts, lloyd));
        }
        lloyd.close().await?;

        sample = far.near_rows;
        sample.extend(far.drawn.into_iter().map(|(row, weight)| (row, weight / unit)));
        sample.sort_by_key(|&(row, _)| row);
        let (originals, weights) = sample.iter().copied().unzip();
        points = rows.points.subset(originals)?.with_weights(weights)?;
        previous = inertia;
    }
    unreachable!("the last round returns")
}

struct FarRows {
    /// Their part of the inertia, over all ranks.
    mass: f64,
    /// Each with the weight of the rows that it stands for.
    drawn: WeightedRows,
    /// What is left of the sample without the far ones.
    near_rows: WeightedRows,
}

/// A pass that draws up to `places` of the rows whose squared distance is above `threshold`. It is a collective.
async fn sample_far_rows(
    lloyd: &mut Lloyd<'_>,
    start: &[f64],
    sample: &[(u64, f64)],
    threshold: f64,
    places: usize,
    random: Random,
) -> Result<FarRows> {
    let rows = lloyd.dataset.rows;
    let mut reservoir = Reservoir::new(places + 1);
    let mut mass = 0.0;
    let mut near_rows = Vec::new();
    let mut sample = sample.iter().copied().peekable();
    let mut take = |first: u64, _: &[u32], distances: &[f64]| {
        for (row, &distance) in (first..).zip(distances).filter(|&(_, &distance)| distance > threshold) {
            mass += rows.points.weight(row) * distance;
            reservoir.draw(random, rows.first + row, rows.points.weight(row) * distance);
        }
        while let Some(entry) = sample.next_if(|&(row, _)| row < first + distances.len() as u64) {
            near_rows.extend((distances[(entry.0 - first) as usize] <= threshold).then_some(entry));
        }
        Ok(())
    };
    lloyd.find_nearest_to_start(start, &mut take).await?;
    let chances = reservoir.chances(rows.ranks, random).await?;
    let own = |(row, chance): (u64, f64)| {
        let row = row.checked_sub(rows.first).filter(|&row| row < rows.points.rows())?;
        Some((row, rows.points.weight(row) / chance))
    };
    let mass = rows.ranks.gather(mass).await?.iter().sum();
    Ok(FarRows { mass, drawn: chances.into_iter().filter_map(own).collect(), near_rows })
}
