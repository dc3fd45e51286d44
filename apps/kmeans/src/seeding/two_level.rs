//! A start for a large k: the rows are divided into groups, and each group is clustered by itself.
//!
//! With g groups an iteration costs a g-th of one on all centroids. Only one group is on the device at a time, so rows that do not fit
//! it together still cross the link once for all their iterations.

use wakeline_algorithms::Random;
use wakeline_core::Result;

use super::{Seeding, repeat_to, restart_streams};
use crate::frame::Rows;
use crate::lloyd::{Lloyd, Rules};
use crate::ranks::rounded;
use crate::search::NearestOutputs;
use crate::{Init, Model};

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
        let rules = Rules { max_iter: rules.max_iter.min(MAX_ITERATIONS), ..rules };
        let mut starts = Vec::new();
        for stream in restart_streams(stream, restarts) {
            let groups = self.divide(rows, k.isqrt().min(MAX_GROUPS), rules, stream.child(0)).await?;
            starts.push(self.fit_groups(rows, groups, k, rules, stream.child(1)).await?);
        }
        Ok((starts, Lloyd::new(rows, k, self.resources).await?))
    }

    async fn fit(self, rows: Rows<'_>, k: usize, rules: Rules, stream: Random) -> Result<Vec<f64>> {
        let (starts, mut lloyd) = self.starts(rows, k, stream, 1).await?;
        lloyd.run(&starts[0], rules, &mut |_| Ok(())).await?;
        let centroids = lloyd.centroids().await?;
        lloyd.close().await?;
        Ok(centroids)
    }

    /// This rank's rows in each group, but for those that have no weight. The groups are always balanced, or one could have nearly all.
    async fn divide(
        self,
        rows: Rows<'_>,
        count: usize,
        rules: Rules,
        stream: Random,
    ) -> Result<Vec<Vec<u64>>> {
        let size = rows.all.min(SAMPLE_ROWS_A_GROUP * count as u64);
        let sample = rows.points.sample(rows.ranks, size, stream.child(0)).await?;
        let sample = Rows::new(rows.ranks, &sample, rows.form.metric).await?;
        let rules = Rules { is_balanced: true, ..rules };
        let centroids = Self { init: &Init::Random, ..self }.fit(sample, count, rules, stream).await?;

        let mut groups = vec![Vec::new(); count];
        let mut take = |first: u64, labels: &[u32], _: &[f64]| {
            for (row, &label) in (first..).zip(labels).filter(|&(row, _)| rows.points.weight(row) > 0.0) {
                groups[label as usize].push(row);
            }
            Ok(())
        };
        let model = Model::fitted(centroids, &rows.form, self.resources);
        model.find_nearest(rows, NearestOutputs::on_host(&mut take)).await?;
        Ok(groups)
    }

    /// All the groups' centroids, one group after another.
    async fn fit_groups(
        self,
        rows: Rows<'_>,
        groups: Vec<Vec<u64>>,
        k: usize,
        rules: Rules,
        stream: Random,
    ) -> Result<Vec<f64>> {
        let weights_of = |group: &[u64]| Vec::from_iter(group.iter().map(|&row| rows.points.weight(row)));
        let mut sizes: Vec<_> =
            groups.iter().map(|group| [weights_of(group).iter().sum(), group.len() as f64]).collect();
        rows.ranks.sum(sizes.as_flattened_mut()).await?;

        let len = k * rows.form.dims;
        let mut centroids = Vec::with_capacity(len);
        for ((number, group), share) in (0..).zip(groups).zip(apportion(k, &sizes)) {
            if share == 0 {
                continue;
            }
            let weights = rows.form.is_weighted.then(|| weights_of(&group));
            let mut points = rows.points.subset(group)?;
            if let Some(weights) = weights {
                points = points.with_weights(weights)?;
            }
            let group = Rows::new(rows.ranks, &points, rows.form.metric).await?;
            let seeding = Self { sample_rows: self.sample_rows.map(|size| size.max(share as u64)), ..self };
            centroids.extend(seeding.fit(group, share, rules, stream.child(number)).await?);
        }
        repeat_to(&mut centroids, len);
        Ok(centroids)
    }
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
