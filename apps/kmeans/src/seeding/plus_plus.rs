//! Greedy k-means++. Each centroid is the best of a few rows, drawn by their weighted squared distance to the centroids so far.
//!
//! It takes a pass for each centroid, and the host keeps a few numbers for each row.

use wakeline_algorithms::Random;
use wakeline_core::Result;

use crate::Resources;
use crate::assign::Distances;
use crate::dataset::Dataset;
use crate::frame::Rows;

/// There are 2 + ln k trials, as in scikit-learn, and never more than this.
const MAX_TRIALS: usize = 20;
/// A later trial must win by this share. Two can be equal but for the order of a sum, which depends on the number of ranks.
const MARGIN: f64 = 1e-9;

/// One set of centroids for each stream, and the weighted squared distances of all rows to the first set.
pub(crate) async fn plus_plus(
    rows: Rows<'_>,
    k: usize,
    streams: &[Random],
    resources: &Resources,
) -> Result<(Vec<Vec<f64>>, f64)> {
    let trials = (2 + (k as f64).ln() as usize).min(MAX_TRIALS);
    let mut dataset = Dataset::new(rows, trials, resources).await?;
    let kernel = Distances::new(&dataset, trials).await?;
    let mut all = Vec::new();
    for &stream in streams {
        all.push(seed(&mut dataset, &kernel, k, trials, stream).await?);
    }
    let cost = all[0].1;
    dataset.close().await?;
    Ok((all.into_iter().map(|(centroids, _)| centroids).collect(), cost))
}

async fn seed(
    dataset: &mut Dataset<'_>,
    kernel: &Distances,
    k: usize,
    trials: usize,
    stream: Random,
) -> Result<(Vec<f64>, f64)> {
    let rows = dataset.rows;
    let count = dataset.rows.points.rows() as usize;
    let weights: Vec<_> = (0..count as u64).map(|row| rows.points.weight(row)).collect();
    let weight_of_ranks = rows.ranks.gather(weights.iter().sum::<f64>()).await?;
    // Each row's weighted squared distance to its nearest centroid, and what that would be after each trial.
    let mut masses = vec![f64::INFINITY; count];
    let mut tried = vec![0.0; count * trials];
    let mut centroids = Vec::new();
    let mut mass_of_ranks = vec![0.0];

    for step in 0..k {
        // At first, and once every row has a centroid on it, only the weights count.
        let is_by_weight = mass_of_ranks.iter().all(|&mass| mass == 0.0);
        let (own, of_ranks) =
            if is_by_weight { (&weights, &weight_of_ranks) } else { (&masses, &mass_of_ranks) };
        let trials = if is_by_weight { 1 } else { trials };
        let stream = stream.child(step as u64);
        let drawn = locate(
            own,
            of_ranks,
            rows.ranks.rank,
            (0..trials as u64).map(|trial| stream.uniform::<f64>(trial)),
        );
        let candidates = rows.fetch(drawn.into_iter().map(|row| Some(rows.first + row? as u64))).await?;

        let mut sums = [0.0; MAX_TRIALS];
        let mut take = |first: u64, distances: &mut [f64]| {
            let first = first as usize;
            let mut own = [0.0; MAX_TRIALS];
            let of_rows =
                distances.chunks_exact(trials).zip(tried[first * trials..].chunks_exact_mut(trials));
            for (((distances, tried), &mass), &weight) in of_rows.zip(&masses[first..]).zip(&weights[first..])
            {
                for ((tried, sum), distance) in tried.iter_mut().zip(&mut own).zip(distances) {
                    *tried = if weight * distance < mass { weight * distance } else { mass };
                    *sum += *tried;
                }
            }
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
            Ok(())
        };
        dataset.find_distances(kernel, &dataset.upload(&candidates)?, &mut take).await?;

        let sums = rows.ranks.gather(sums).await?;
        let total = |trial: usize| sums.iter().map(|sums| sums[trial]).sum::<f64>();
        let best = (1..trials)
            .fold(0, |best, trial| if total(trial) < (1.0 - MARGIN) * total(best) { trial } else { best });
        masses.iter_mut().zip(tried.chunks_exact(trials)).for_each(|(mass, tried)| *mass = tried[best]);
        mass_of_ranks = sums.iter().map(|sums| sums[best]).collect();
        centroids.extend_from_slice(&candidates[best * rows.form.dims..][..rows.form.dims]);
    }
    Ok((centroids, mass_of_ranks.iter().sum()))
}

/// For each share of the whole mass, the row at which that is reached, if it is this rank's.
fn locate(
    masses: &[f64],
    of_ranks: &[f64],
    rank: usize,
    shares: impl Iterator<Item = f64>,
) -> Vec<Option<usize>> {
    const BLOCK: usize = 256;
    /// The position at which `target` is reached, and what is left of it there. Rounding never leads to one with no mass.
    fn find(masses: &[f64], mut target: f64) -> (usize, f64) {
        let last = masses.iter().rposition(|&mass| mass > 0.0).unwrap_or(0);
        for (position, &mass) in masses[..last].iter().enumerate() {
            if target < mass {
                return (position, target);
            }
            target -= mass;
        }
        (last, target)
    }
    let (of_blocks, total): (Vec<f64>, f64) =
        (masses.chunks(BLOCK).map(|block| block.iter().sum()).collect(), of_ranks.iter().sum());
    let row_at = |share: f64| {
        let (owner, target) = find(of_ranks, share * total);
        (owner == rank && !masses.is_empty()).then(|| {
            let (block, target) = find(&of_blocks, target);
            block * BLOCK + find(masses.chunks(BLOCK).nth(block).expect("it was summed"), target).0
        })
    };
    shares.map(row_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_of_the_mass_falls_on_one_row_of_one_rank_and_never_on_one_without() {
        let masses = [0.0, 1.0, 0.0, 3.0, 0.0];
        let shares = [0.0, 0.49, 0.5, 0.62, 0.63, 1.0];
        assert_eq!(
            locate(&masses, &[4.0, 4.0, 0.0], 1, shares.into_iter()),
            [None, None, Some(1), Some(1), Some(3), Some(3)]
        );
    }
}
