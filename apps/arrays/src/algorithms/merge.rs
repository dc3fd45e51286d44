//! Sample sort by regular sampling: divides a vector's sorted blocks into buckets, each of which can then be sorted by itself.
//!
//! Equal keys are ordered by their block and then by their place. So the sort is stable, and many equal keys make no bucket too large.

use std::cmp::Ordering;
use std::ops::Range;

use wakeline_core::Result;

use super::Side;
use super::lookup::search;
use crate::array::Layout;
use crate::expr::{Scalar, view_along};
use crate::math::concatenate;
use crate::storage::runs;
use crate::{Array, Expr};

/// A bucket's size differs from its aim by less than one part in this many.
const OVERSAMPLING: usize = 8;

/// About the most buckets of a shard. Each takes a part of every block, so more would make the parts too many and too small.
const MAX_BUCKETS: usize = 16;

pub(super) struct Buckets {
    /// For each bucket, the part of the vector that it takes of each block.
    parts: Vec<Vec<Range<usize>>>,
    layout: Layout,
}

struct Sample {
    key: Scalar,
    block: usize,
    /// In the vector.
    position: usize,
}

impl Buckets {
    /// Each of the `blocks` of `keys` is sorted. The buckets keep about the division of the keys. Those of a very long vector are
    /// longer than a block.
    pub(super) async fn new(keys: &Array, blocks: &[Range<usize>]) -> Result<Self> {
        let devices = keys.devices();
        let weights: Vec<_> = match &keys.0.layout {
            Layout::Copied => vec![1],
            Layout::Rows(bounds) => bounds.windows(2).map(|own| (own[1] - own[0]) as u64).collect(),
        };
        let even_share = keys.len() / weights.len();
        let max_len = devices.block_len().max(even_share / MAX_BUCKETS);
        let stride = (max_len.min(even_share) / (OVERSAMPLING * blocks.len())).max(1);
        let samples = sorted_samples(keys, blocks, stride).await?;

        // Of each block, a bucket has less than a stride beyond what its samples stand for.
        let max_samples = if stride == 1 { max_len } else { max_len / stride - blocks.len() };
        let shares = Layout::by_weights(samples.len(), &weights);
        let mut splitters = Vec::new();
        let mut owners = Vec::new();
        for shard in 0..weights.len() {
            let share = shares.rows(shard, samples.len());
            for run in runs(share.len(), max_samples) {
                splitters.push(&samples[share.start + run.start]);
                owners.push(shard);
            }
        }

        let starts = cut(keys, blocks, &splitters).await?;
        let count = splitters.len();
        let part = |bucket: usize, block: usize| {
            let end =
                if bucket + 1 == count { blocks[block].end } else { starts[block * count + bucket + 1] };
            starts[block * count + bucket]..end
        };
        let parts: Vec<Vec<_>> =
            (0..count).map(|bucket| (0..blocks.len()).map(|block| part(bucket, block)).collect()).collect();
        let mut rows = vec![0; weights.len()];
        for (bucket, owner) in parts.iter().zip(owners) {
            rows[owner] += bucket.iter().map(Range::len).sum::<usize>();
        }
        Ok(Self { parts, layout: Layout::of_rows(rows) })
    }

    /// The elements of the keys, or of a vector that goes with them, bucket after bucket.
    pub(super) async fn regroup(&self, vector: &Array) -> Result<Array> {
        let node = Expr::from(vector).0?;
        let parts = self.parts.iter().flatten().filter(|part| !part.is_empty());
        let views =
            parts.map(|part| view_along(&node, 0, part.start, 1, part.len())).collect::<Result<Vec<_>>>()?;
        concatenate(views, 0).eval_as(self.layout.clone()).await
    }

    /// Where each bucket is after [`regroup`](Self::regroup). Each has at least its splitter.
    pub(super) fn blocks(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let block = |bucket: &Vec<Range<usize>>| {
            let start = end;
            end += bucket.iter().map(Range::len).sum::<usize>();
            start..end
        };
        self.parts.iter().map(block).collect()
    }
}

/// The order of a sort: the two zeros are equal, and NaNs are equal and last.
fn compare(left: Scalar, right: Scalar) -> Ordering {
    if let (Scalar::Integer(left), Scalar::Integer(right)) = (left, right) {
        return left.cmp(&right);
    }
    let [left, right] = [left, right].map(|key| key.to_complex().re);
    left.partial_cmp(&right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
}

/// The first key of each block and every `stride`-th after it, on every rank.
async fn sorted_samples(keys: &Array, blocks: &[Range<usize>], stride: usize) -> Result<Vec<Sample>> {
    let node = Expr::from(keys).0?;
    let of_block = |block: &Range<usize>| {
        view_along(&node, 0, block.start, stride as isize, block.len().div_ceil(stride))
    };
    let all = concatenate(blocks.iter().map(of_block).collect::<Result<Vec<_>>>()?, 0);
    let values = all.eval_as(Layout::Copied).await?.to_scalars().await?;
    let places = blocks
        .iter()
        .enumerate()
        .flat_map(|(block, all)| all.clone().step_by(stride).map(move |position| (block, position)));
    let mut samples: Vec<_> =
        places.zip(values).map(|((block, position), key)| Sample { key, block, position }).collect();
    samples.sort_by(|left, right| compare(left.key, right.key));
    Ok(samples)
}

/// For each block and each splitter, the position of the block's first key that is not before the splitter.
async fn cut(keys: &Array, blocks: &[Range<usize>], splitters: &[&Sample]) -> Result<Vec<usize>> {
    let devices = keys.devices();
    let values: Vec<_> = splitters.iter().map(|splitter| splitter.key).collect();
    let mut starts = vec![0; blocks.len() * splitters.len()];
    for own in 0..devices.own().len() {
        let elements = keys.elements(devices.first() + own);
        for (number, block) in blocks.iter().enumerate().filter(|(_, block)| elements.contains(&block.start))
        {
            let sorted = keys.alone(own, block.start - elements.start..block.end - elements.start);
            let wanted = Array::of_scalars(sorted.devices(), keys.dtype(), &values).await?;
            let before = search(&sorted, &wanted, Side::Left).await?.to_vec_agreed::<i64>().await?;
            let through = search(&sorted, &wanted, Side::Right).await?.to_vec_agreed::<i64>().await?;
            for (at, splitter) in splitters.iter().enumerate() {
                starts[number * splitters.len() + at] = match number.cmp(&splitter.block) {
                    Ordering::Less => block.start as i64 + through[at],
                    Ordering::Equal => splitter.position as i64,
                    Ordering::Greater => block.start as i64 + before[at],
                };
            }
        }
    }
    Ok(devices.sum_over_ranks(starts).await?.into_iter().map(|start| start as usize).collect())
}
