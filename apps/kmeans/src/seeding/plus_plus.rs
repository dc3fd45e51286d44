//! Greedy k-means++ with many centroids to a round.
//!
//! Greedy k-means++ draws a few rows by their weighted squared distance to the centroids so far, and takes the one that lowers the
//! inertia most. A round here draws many candidates in the same way, and takes the best of them at once. Its two passes are searches
//! for a nearest centroid, as in an iteration. There are about log₂ k + 5 rounds, with the arithmetic of five iterations in all.

use wakeline_algorithms::Random;
use wakeline_core::{Buffer, Result};
use wakeline_formats::host_memory::with_room;

use super::masses::{Candidate, Masses};
use super::repeat_to;
use crate::assign::{NearestCentroid, NearestEarlier};
use crate::copier::Copier;
use crate::dataset::Dataset;
use crate::real::to_f64;

/// The size of one round.
struct Round {
    /// The most centroids that it adds.
    places: usize,
    /// The candidates that it draws on average.
    candidates: usize,
}

impl Round {
    /// After `chosen` of `k` centroids.
    fn after(chosen: usize, k: usize) -> Self {
        let left = k - chosen;
        // The centroids double at first. Then a round takes half of what is left, since a cluster that the last rounds miss gets none.
        let places = chosen.min((left / 2).max(left.min(k / 32)).max(1));
        // The last clusters hold little of the mass, so it takes a draw for every few centroids to hit them.
        let candidates = (3 * places).max(chosen / 3).max(8.min(2 * k));
        Self { places, candidates }
    }

    /// The most candidates that it takes. At twice their size, they fit the room that a layout leaves for `k` centroids.
    fn limit(&self) -> usize {
        self.candidates + self.candidates / 4 + 4
    }
}

struct Seeder<'a> {
    masses: Masses<'a>,
    copier: Copier<'a>,
    nearest_earlier: NearestEarlier,
}

/// One set of centroids for each stream, and the weighted squared distances of all rows to the first set. The dataset has room for
/// `k` centroids. It is a collective.
pub(crate) async fn plus_plus(
    dataset: &mut Dataset<'_>,
    k: usize,
    streams: &[Random],
) -> Result<(Vec<Vec<f64>>, f64)> {
    let max_candidates = (1..k).map(|chosen| Round::after(chosen, k).limit()).max().unwrap_or(1);
    let mut seeder = Seeder {
        masses: Masses::new(dataset, max_candidates).await?,
        copier: Copier::new(dataset).await?,
        nearest_earlier: NearestEarlier::new(dataset.rows.ranks.device(), dataset.rows.form).await?,
    };
    let mut starts = Vec::new();
    let mut costs = Vec::new();
    for &stream in streams {
        starts.push(seeder.seed(dataset, k, stream).await?);
        costs.push(seeder.masses.total);
    }
    drop(seeder);
    dataset.trim().await?;
    Ok((starts, costs[0]))
}

impl Seeder<'_> {
    async fn seed(&mut self, dataset: &mut Dataset<'_>, k: usize, stream: Random) -> Result<Vec<f64>> {
        let rows = dataset.rows;
        let dims = rows.form.dims;
        let first = rows.points.draw(rows.ranks, 1, stream.child(0)).await?.originals().next();
        let mut centroids = with_room(k * dims)?;
        centroids.extend(rows.fetch([first.map(|row| rows.first + row)].into_iter()).await?);
        self.masses.add_centroids(dataset, &dataset.upload(&centroids)?, true).await?;

        let mut number = 0;
        while centroids.len() < k * dims && self.masses.total > 0.0 {
            number += 1;
            let round = Round::after(centroids.len() / dims, k);
            let candidates =
                self.masses.draw(dataset, stream.child(number), round.candidates, round.limit()).await?;
            if candidates.is_empty() {
                continue;
            }
            let Some(best) = self.choose(dataset, &candidates, round.places, k).await? else { break };
            let values = rows.ranks.queue.download(&best)?;
            self.masses.add_centroids(dataset, &best, false).await?;
            centroids.extend(to_f64(rows.form.real(), &values.await?)?);
            drop(best);
            // The next round's buffers have other sizes.
            dataset.trim().await?;
        }
        repeat_to(&mut centroids, k * dims);
        Ok(centroids)
    }

    /// The values of up to `places` of the candidates, unless none would lower the inertia.
    async fn choose(
        &mut self,
        dataset: &mut Dataset<'_>,
        candidates: &[Candidate],
        places: usize,
        k: usize,
    ) -> Result<Option<Buffer<u8>>> {
        let rows: Vec<_> = candidates.iter().map(|candidate| candidate.row).collect();
        let values = self.copier.rows(dataset, &rows).await?;
        let gains = self.masses.gains(dataset, &values).await?;

        let order = best_first(&gains);
        if order.is_empty() {
            return Ok(None);
        }
        let ordered = self.copier.centroids(&values, order.clone())?;
        let rivals = self.nearest_earlier.run(&dataset.rows.ranks.queue, dataset.centroids(&ordered)).await?;
        drop(ordered);
        let mut merits: Vec<_> = order.iter().map(|&at| gains[at as usize]).collect();
        let distances: Vec<_> = order.iter().map(|&at| candidates[at as usize].distance).collect();
        yield_to_rivals(&mut merits, &distances, &rivals);

        // Rounding in the rivals' distances depends on the device, so rank 0 chooses for all.
        let ranks = dataset.rows.ranks;
        let best = worth_a_centroid(&merits, self.masses.total, places, k);
        let best = best.into_iter().filter(|_| ranks.rank == 0).map(|at| f64::from(order[at as usize]));
        let best = ranks.concatenate(&best.collect::<Vec<_>>()).await?;
        let mut best: Vec<_> = best.into_iter().map(|at| at as u32).collect();
        best.sort_unstable();
        self.copier.centroids(&values, best).map(Some)
    }
}

/// The best of the candidates, which were drawn when the rows had this `total` mass.
///
/// If a few distant clusters held most of that, nearly all the candidates are theirs, and one of each is enough. So once a round has
/// taken a tenth of the mass, it ends at the first candidate that would take less than a tenth of a centroid's share of the rest.
fn worth_a_centroid(merits: &[f64], total: f64, places: usize, k: usize) -> Vec<u32> {
    let mut rest = total;
    let is_worth_it = |&at: &u32| {
        let merit = merits[at as usize];
        let is_worth_it = rest > 0.9 * total || merit >= 0.1 * rest / k as f64;
        rest -= merit;
        is_worth_it
    };
    best_first(merits).into_iter().take(places).take_while(is_worth_it).collect()
}

/// The positions of the values above zero, from the greatest down. Equal ones stay in order.
fn best_first(values: &[f64]) -> Vec<u32> {
    let mut order: Vec<_> = (0..values.len() as u32).filter(|&at| values[at as usize] > 0.0).collect();
    order.sort_by(|&one, &other| values[other as usize].total_cmp(&values[one as usize]));
    order
}

/// Candidates in one cluster have divided its gain, though any one of them would get nearly all. So each, from the last to the first,
/// hands its nearest better rival the share of its gain that the rival would have got in its absence. That is taken to be the share of
/// the candidate's own squared distance, among `distances`, that the rival removes. The best of a cluster then stands out alone.
fn yield_to_rivals(gains: &mut [f64], distances: &[f64], rivals: &[NearestCentroid]) {
    for at in (1..gains.len()).rev() {
        let kept = gains[at] * (rivals[at].distance / distances[at]).min(1.0);
        gains[rivals[at].label as usize] += gains[at] - kept;
        gains[at] = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_are_few_and_their_candidates_fit_the_room_for_the_centroids() {
        for k in (2..300).chain([1024, 16_384, 100_000, 1 << 22]) {
            let mut chosen = 1;
            let mut rounds = 0;
            let mut searched = 1;
            while chosen < k {
                let round = Round::after(chosen, k);
                assert!(round.limit() <= 2 * k + 6, "{k}");
                chosen += round.places;
                rounds += 1;
                searched += round.candidates + round.places;
            }
            assert_eq!(chosen, k);
            assert!(rounds <= k.ilog2() + 7, "{k}: {rounds}");
            assert!(k < 100 || searched <= 6 * k, "{k}: {searched}");
        }
    }
}
