//! Evens out the clusters' weights: the lightest give up their centroids, to split the heaviest.
//!
//! The parts of a split start at the cluster's mean, plus small offsets of one length in random directions. So they divide that
//! cluster's rows about evenly, and take hardly any from other clusters.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bytemuck::{Pod, Zeroable};
use wakeline_algorithms::Random;
use wakeline_core::lang::*;
use wakeline_core::{Buffer, Kernel, Result, View};

use super::Lloyd;
use super::means::Cluster;
use crate::ranks::rounded;
use crate::real::with_real;

/// An offset is this share of the deviation within clusters.
const OFFSET_SHARE: f64 = 1.0 / 1024.0;
/// The most parts of one split. Tensor cores cannot tell them apart, and hand on only so many close calls for a row. It also limits
/// the centroids that are spent in vain on a cluster of equal rows.
const MAX_PARTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Value, Pod, Zeroable)]
#[repr(C)]
struct Split {
    /// That of the cluster that is split, which is the first of its parts.
    weight: f64,
    /// Its stretch of the list of parts.
    start: u32,
    end: u32,
}

/// An item takes one column of a split. It replaces the parts' sums by those of a single row, at the place for that part's centroid.
/// Parts come in opposite pairs, so that two always halve the cluster.
#[kernel]
fn split_sums<R: Float>(
    item: Item,
    stream: Random,
    offset: f64,
    centre: &[R],
    splits: &[Split],
    parts: &[u32],
    sums: &[Relaxed<f64>],
) {
    let dims = centre.len();
    let width = dims + 2;
    let split = splits[item.index() / dims];
    let column = item.index() % dims;
    let mean = sums[parts[split.start as usize] as usize * width + column].load() / split.weight;
    // A smaller offset would be lost when the centroid is rounded.
    let least =
        (4.0 * R::EPSILON.cast::<f64>()).max(1e-12) * (mean.abs() + centre[column].cast::<f64>().abs());
    // Uneven steps, from a little off the mean, keep the rows of a grid off the planes between parts, where rounding would decide.
    let jitter = stream.child(u64::from(split.start));
    let offset = offset.max(least) * (1.0 + jitter.child(0).uniform::<f64>(column as u64));
    let middle = mean + offset * jitter.child(1).uniform::<f64>(column as u64) / 4.0;
    for nth in 0..split.end - split.start {
        let first = parts[(split.start + nth) as usize] as usize * width;
        let direction = stream.child(u64::from(split.start + nth / 2));
        let is_up = (direction.bits(column as u64) + u64::from(nth)).is_multiple_of(2);
        sums[first + column].store(if is_up { middle + offset } else { middle - offset });
        if column == 0 {
            sums[first + dims].store(1.0);
            sums[first + dims + 1].store(1.0);
        }
    }
}

pub(super) fn kernel<R: Float>() -> Result<Kernel> {
    split_sums::<R>::definition()
}

/// The splits and the list of their parts.
///
/// Imbalance is the sum of the squared weights. Dissolving a cluster of weight w adds about 2 w times the mean weight to that, and
/// making p + 1 parts of a cluster in place of p takes off w² / (p (p + 1)). The best such trades are made while they lower it.
fn plan(clusters: &[Cluster]) -> (Vec<Split>, Vec<u32>) {
    let mean = clusters.iter().map(|cluster| cluster.weight).sum::<f64>() / clusters.len() as f64;
    let size = |cluster: u32| {
        let Cluster { weight, rows, .. } = clusters[cluster as usize];
        if rows > 0 { weight.max(0.0) / mean } else { 0.0 }
    };
    // What one more part would gain, if the cluster has the rows for it.
    let offer = |cluster: u32, parts: usize| {
        let gain = size(cluster).powi(2) / (parts * (parts + 1)) as f64;
        (parts < MAX_PARTS.min(clusters[cluster as usize].rows as usize))
            .then(|| (rounded(gain), Reverse(cluster)))
    };
    let all = 0..clusters.len() as u32;
    let mut offers: BinaryHeap<_> = all.clone().filter_map(|cluster| offer(cluster, 1)).collect();
    let mut lightest: Vec<_> = all.filter(|&cluster| rounded(size(cluster)) < rounded(1.0)).collect();
    lightest.sort_by_key(|&cluster| rounded(size(cluster)));

    let mut gifts = vec![Vec::new(); clusters.len()];
    for giver in lightest {
        // A cluster that is being split cannot be dissolved too.
        let is_worthwhile =
            |&(gain, _): &(u64, _)| gain > rounded(2.0 * size(giver)) && gifts[giver as usize].is_empty();
        let Some((_, Reverse(taker))) = offers.pop().filter(is_worthwhile) else { break };
        gifts[taker as usize].push(giver);
        offers.extend(offer(taker, gifts[taker as usize].len() + 1));
    }

    let mut splits = Vec::new();
    let mut parts = Vec::new();
    for (taker, gifts) in (0..).zip(gifts).filter(|(_, gifts)| !gifts.is_empty()) {
        let start = parts.len() as u32;
        parts.push(taker);
        parts.extend(gifts);
        splits.push(Split { weight: clusters[taker as usize].weight, start, end: parts.len() as u32 });
    }
    (splits, parts)
}

impl Lloyd<'_> {
    /// Makes the splits in this pass's sums, and says whether there were any. `variance` is that of a column within the clusters.
    pub(super) async fn balance(&mut self, clusters: &[Cluster], variance: f64) -> Result<bool> {
        let (splits, parts) = plan(clusters);
        if splits.is_empty() {
            return Ok(false);
        }
        let form = self.dataset.rows.form;
        let queue = &self.dataset.rows.ranks.queue;
        // A few distant rows can make up most of the variance.
        let offset = OFFSET_SHARE * variance.sqrt().min(self.dataset.typical.unwrap_or(f64::INFINITY));
        let stream = Random::new(self.passes);
        let items = splits.len() * form.dims;
        let splits: Buffer<Split> = queue.upload_new(splits)?;
        let parts = queue.upload_new(parts)?;
        with_real!(form.real(), |R| {
            let kernel = split_sums::<R>::load(queue.device()).await?;
            let centre = View::from(&*self.dataset.centre).cast::<R>()?;
            kernel.launch(queue, items, stream, offset, centre, &splits, &parts, &mut self.sums)?;
        });
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(weight: f64, rows: f64) -> Cluster {
        Cluster { weight, rows: rows as u32, ..Cluster::zeroed() }
    }

    #[test]
    fn the_lightest_clusters_split_the_heaviest_that_have_the_rows() {
        let even = [9.0, 10.0, 12.0].map(|weight| cluster(weight, weight));
        assert_eq!(plan(&even), (vec![], vec![]));

        let uneven = [1.0, 40.0, 0.0, 10.0, 9.0, 0.0].map(|weight| cluster(weight, weight));
        assert_eq!(plan(&uneven), (vec![Split { weight: 40.0, start: 0, end: 4 }], vec![1, 2, 5, 0]));

        let heavy_row = [cluster(100.0, 1.0), cluster(0.0, 0.0), cluster(2.0, 2.0)];
        assert_eq!(plan(&heavy_row), (vec![Split { weight: 2.0, start: 0, end: 2 }], vec![2, 1]));
    }
}
