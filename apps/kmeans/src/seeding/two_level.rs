//! A start for a large k: the rows are divided into groups, and each group is clustered by itself.
//!
//! With g groups an iteration costs a g-th of one on all centroids. Only one group is on the device at a time, so rows that do not fit
//! it together still cross the link once for all their iterations.
//!
//! For the least inertia, all the rows are seeded as usual, since that finds out where centroids are needed. The seeds are then
//! grouped, and each row follows its nearest. For balance, the rows are grouped directly, and a group's centroids go by its weight.

use wakeline_algorithms::Random;
use wakeline_core::Result;
use wakeline_formats::host_memory::with_room;

use super::{Seeding, repeat_to, restart_streams};
use crate::dataset::Dataset;
use crate::frame::Rows;
use crate::lloyd::{Lloyd, Rules};
use crate::ranks::rounded;
use crate::search::NearestOutputs;
use crate::{Init, Model, Points};

/// With this many, all the groups' iterations together cost less than the one on all centroids that follows them.
const MAX_GROUPS: usize = 32;
/// The most iterations of each fit. Balanced ones seldom come to rest.
const MAX_ITERATIONS: u64 = 20;
/// The sample from which the groups are found has this many rows for each.
const SAMPLE_ROWS_A_GROUP: u64 = 1024;

impl Seeding<'_> {
    /// As [`starts`](Self::starts), by two levels of fits under these rules.
    pub(crate) async fn two_level_starts<'r>(
        self,
        rows: Rows<'r>,
        k: usize,
        rules: Rules,
        stream: Random,
        restarts: usize,
    ) -> Result<(Vec<Vec<f64>>, Lloyd<'r>)> {
        // A budget that is too small for all the centroids is refused before the groups are fitted.
        Dataset::lay_out(rows, k, self.resources).await?;
        let rules = Rules { max_iter: rules.max_iter.min(MAX_ITERATIONS), ..rules };
        let mut starts = Vec::new();
        for stream in restart_streams(stream, restarts) {
            starts.push(if rules.is_balanced {
                self.fit_groups_of_rows(rows, k, rules, stream).await?
            } else {
                self.fit_groups_of_seeds(rows, k, rules, stream).await?
            });
        }
        Ok((starts, Lloyd::new(rows, k, self.resources).await?))
    }

    /// The centroids, in the order of their seeds.
    async fn fit_groups_of_seeds(
        self,
        rows: Rows<'_>,
        k: usize,
        rules: Rules,
        stream: Random,
    ) -> Result<Vec<f64>> {
        let ranks = rows.ranks;
        let dims = rows.form.dims;
        let (mut starts, mut lloyd) = self.starts(rows, k, stream.child(0), 1).await?;
        let mut centroids = starts.swap_remove(0);
        let mut seed_of_row = Vec::new();
        let mut take = |_, labels: &[u32], _: &[f64]| {
            seed_of_row.extend_from_slice(labels);
            Ok(())
        };
        lloyd.find_nearest_to_start(&centroids, &mut take).await?;
        lloyd.close().await?;

        let seeds = rows.centroids_as_points(&centroids)?.shard(ranks.rank, ranks.count)?;
        let own = self.divide(rows.part(&seeds).await?, k, rules, stream.child(1)).await?;
        let group_of_seed = ranks.concatenate(&Vec::from_iter(own.into_iter().map(f64::from))).await?;
        let groups =
            members(rows, k, seed_of_row.into_iter().map(|seed| group_of_seed[seed as usize] as u32));

        for (number, group) in groups.into_iter().enumerate() {
            let points = subset(rows, group)?;
            let group = rows.part(&points).await?;
            if group.all == 0 {
                continue;
            }
            let is_own = |seed: &usize| group_of_seed[*seed] as usize == number;
            let places: Vec<_> = (0..k).filter(is_own).map(|seed| seed * dims..(seed + 1) * dims).collect();
            let start: Vec<_> = places.iter().flat_map(|place| &centroids[place.clone()]).copied().collect();
            let lloyd = Lloyd::new(group, places.len(), self.resources).await?;
            for (place, moved) in places.into_iter().zip(lloyd.refine(&start, rules).await?.chunks(dims)) {
                centroids[place].copy_from_slice(moved);
            }
        }
        Ok(centroids)
    }

    /// The centroids, one group after another.
    async fn fit_groups_of_rows(
        self,
        rows: Rows<'_>,
        k: usize,
        rules: Rules,
        stream: Random,
    ) -> Result<Vec<f64>> {
        let groups = members(rows, k, self.divide(rows, k, rules, stream.child(0)).await?.into_iter());
        let weight_of = |group: &[u64]| group.iter().map(|&row| rows.points.weight(row)).sum();
        let mut sizes: Vec<_> = groups.iter().map(|group| [weight_of(group), group.len() as f64]).collect();
        rows.ranks.sum(sizes.as_flattened_mut()).await?;

        let len = k * rows.form.dims;
        let mut centroids = with_room(len)?;
        for ((number, group), share) in (1..).zip(groups).zip(apportion(k, &sizes)) {
            if share == 0 {
                continue;
            }
            let points = subset(rows, group)?;
            let seeding = Self { sample_rows: self.sample_rows.map(|size| size.max(share as u64)), ..self };
            let (starts, lloyd) =
                seeding.starts(rows.part(&points).await?, share, stream.child(number), 1).await?;
            centroids.extend(lloyd.refine(&starts[0], rules).await?);
        }
        repeat_to(&mut centroids, len);
        Ok(centroids)
    }

    /// The group of each of this rank's rows, for a fit of `k` centroids. The groups are always balanced, or one could have nearly all.
    async fn divide(self, rows: Rows<'_>, k: usize, rules: Rules, stream: Random) -> Result<Vec<u32>> {
        let count = group_count(k);
        let size = rows.all.min(SAMPLE_ROWS_A_GROUP * count as u64);
        let sample = rows.points.sample(rows.ranks, size, stream.child(0)).await?;
        let seeding = Self { init: &Init::Random, ..self };
        let (starts, lloyd) = seeding.starts(rows.part(&sample).await?, count, stream, 1).await?;
        let centroids = lloyd.refine(&starts[0], Rules { is_balanced: true, ..rules }).await?;

        let mut groups = Vec::new();
        let mut take = |_, labels: &[u32], _: &[f64]| {
            groups.extend_from_slice(labels);
            Ok(())
        };
        let model = Model::fitted(centroids, &rows.form, self.resources);
        model.find_nearest(rows, NearestOutputs::on_host(&mut take)).await?;
        Ok(groups)
    }
}

fn group_count(k: usize) -> usize {
    k.isqrt().min(MAX_GROUPS)
}

/// This rank's rows in each group, but for those that have no weight.
fn members(rows: Rows<'_>, k: usize, group_of_row: impl Iterator<Item = u32>) -> Vec<Vec<u64>> {
    let mut groups = vec![Vec::new(); group_count(k)];
    for (row, group) in (0..).zip(group_of_row).filter(|&(row, _)| rows.points.weight(row) > 0.0) {
        groups[group as usize].push(row);
    }
    groups
}

/// Some of this rank's rows, with their weights.
fn subset(rows: Rows<'_>, group: Vec<u64>) -> Result<Points> {
    if !rows.form.is_weighted {
        return rows.points.subset(group);
    }
    let weights = group.iter().map(|&row| rows.points.weight(row)).collect();
    rows.points.subset(group)?.with_weights(weights)
}

/// Divides `k` centroids among groups with these weights and numbers of rows, by Adams's method: each that has rows gets one, and
/// the next always goes where a centroid has the most weight. None gets more than it has rows, so the total may be less.
fn apportion(k: usize, sizes: &[[f64; 2]]) -> Vec<usize> {
    let mut shares = vec![0; sizes.len()];
    for _ in 0..k {
        let open = (0..sizes.len()).filter(|&group| (shares[group] as f64) < sizes[group][1]);
        let Some(heaviest) = open.max_by_key(|&group| rounded(sizes[group][0] / shares[group] as f64)) else {
            break;
        };
        shares[heaviest] += 1;
    }
    shares
}

#[test]
fn centroids_go_by_weight_and_no_group_gets_more_than_its_rows() {
    assert_eq!(apportion(10, &[[60.0, 60.0], [0.0, 0.0], [30.0, 30.0], [0.01, 1.0]]), [6, 0, 3, 1]);
    assert_eq!(apportion(10, &[[1000.0, 2.0], [5.0, 50.0]]), [2, 8]);
    assert_eq!(apportion(10, &[[1.0, 2.0], [5.0, 3.0]]), [2, 3]);
}
